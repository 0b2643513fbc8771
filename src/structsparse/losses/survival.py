"""Survival times as people hold them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, Indices, labels, plain_array, some, vector
from .._base.factors import NUMBER
from .._base.tables import column_names
from .base import Labels

TIME_WORDS = {"time", "duration"}
EVENT_WORDS = {"event", "status", "died", "dead", "death"}
ENTRY_WORDS = {"start", "tstart", "entry"}
EVENT_CODING = "the events in y, its second column, must be 1 for an event and 0 for a censored time"


class Survival(NamedTuple):
    times: Floats
    events: Floats  # 1, or 0 if the row is censored
    strata: Labels | None  # their labels, sorted
    codes: Indices  # each row's place among those


def survival(y: ArrayLike, n: int | None = None) -> Survival:
    """From the columns time, event and optionally stratum; or from a record array of event and time."""
    columns = _columns(y)
    _refuse_words(columns[1])
    times = vector(columns[0], "the times in y", n)
    events = vector(columns[1], "the events in y", n)
    if times.min() < 0:
        raise ValueError(f"the times in y must not be negative, got {times.min()} at row {times.argmin()}")
    if (wrong := (events != 0) & (events != 1)).any():
        raise ValueError(f"{EVENT_CODING}; got {some(np.unique(events[wrong]).tolist())}")
    if len(columns) == 2:
        return Survival(times, events, None, np.zeros(len(times), np.int64))
    return Survival(times, events, *labels(columns[2], "the strata in y", n))


def _refuse_words(events: Labels) -> None:
    """Only the user knows which word is the event."""
    if events.dtype.kind not in "OUT":
        return
    texts = dict.fromkeys(cell for cell in events.tolist() if isinstance(cell, str))
    if words := [text for text in texts if not NUMBER.fullmatch(text.strip())]:
        raise ValueError(f"{EVENT_CODING}; got the text {some(words)}. Code it so, as by `column == label_of_an_event`")


def _columns(y: ArrayLike) -> list[Labels]:
    """Time, event and any stratum. Their names, where they are the usual ones, come before their order."""
    if isinstance(y, np.ndarray) and y.dtype.names:
        columns, names = [y[name] for name in y.dtype.names], y.dtype.names
        order = [1, 0, 2] if columns[0].dtype == bool else [0, 1, 2]  # the first is scikit-survival's
    else:
        array = plain_array(y, "y")
        columns, names = (list(array.T) if array.ndim == 2 else [array]), column_names(y) or ()
        order = [0, 1, 2]
    if len(columns) not in (2, 3):
        raise ValueError(
            f"y must have the columns time, event and optionally stratum for the cox loss, got {len(columns)} column(s)"
        )
    order = order[: len(columns)]
    words = [str(name).lower() for name in names]
    if late := ENTRY_WORDS.intersection(words):
        raise ValueError(f"y has a column {min(late)!r}, but the cox loss does not support late entry")
    for place, usual in enumerate((TIME_WORDS, EVENT_WORDS)):
        if len(found := [index for index, word in enumerate(words) if word in usual]) == 1:
            order.remove(found[0])
            order.insert(place, found[0])
    return [columns[index] for index in order]
