"""Survival times: `Survival`, which says what each column is, and the plain forms that can mean only one thing."""

from __future__ import annotations

import re
from copy import copy
from datetime import timedelta
from types import EllipsisType
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._base.alignment import are_positions
from .._base.checks import Floats, Indices, format_some, labels, nonnegative_vector, plain_array, vector
from .._base.columns import columns_of
from .._base.factors import NUMBER
from .._base.frames import column_names, require_same_row_order, row_labels
from .._base.lazy import in_memory, is_lazy
from .._base.report import Report, Rows
from .base import Labels

# These match a whole name, in lower case and with an underscore between its words.
TIME = re.compile("time|duration")
EVENT = re.compile("event|status|died|dead|death")
STRATUM = re.compile("stratum|strata")
ENTRY = re.compile("(t|time|age|age_at)?_?(start|entry|enter|begin)_?(time|age|date)?")
NO_EVENT = re.compile(
    r"c|surv|survival|.*((?<!li)cens(?!us)|cnsr|zensi|alive|living|survive|survivor|surviving|eventfree).*"
    r"|(.*_)?(cen|no|not|non|without|free|lost|ltfu|withdrawn|ongoing|active|retained|still)(_.*)?"
)
OWN_FIELDS = [("event", "time", *rest) for rest in (["stratum"], ["start"], ["stratum", "start"])]
MAX_SINGLE_SHARE = 0.9  # of the rows; if more are alone in their strata, the column is taken for an identifier
ROUNDING = 1e-13  # of a time; some hundreds of rounding errors
ASK = "say what each column is with structsparse.Survival(time, event, start=..., strata=...)"

Key = ArrayLike | slice | tuple[ArrayLike | slice, EllipsisType]


class Survival(Report):
    """The y of the Cox loss, with nothing left to guess.

    It is cut by rows as an array is, so scikit-learn's splitters and searches take it. `numpy.asarray` gives
    scikit-survival's record array.

    Parameters
    ----------
    time : array_like of shape (n,)
        When each row had its event or was censored. Time deltas are counted in days.
    event : array_like of shape (n,)
        1 or True for an event, and 0 or False for a censored time. A column with a name like "censored" or "alive"
        is refused, since it may be coded either way: pass `(censored == 0).rename("event")`.
    start : array_like of shape (n,), optional
        A row is at risk on (start, time]. Use it for late entry, or for a patient whose columns change, with a row for
        each interval. Cross-validation then takes the patients as `row_groups`. Starts and times that differ only by
        rounding are then made equal.
    strata : array_like of shape (n,), optional
        Labels of any type. Each stratum has a baseline hazard of its own.

    Attributes
    ----------
    time, event, start, strata : ndarray or None
        Read-only copies of the arguments; `event` is boolean.

    Examples
    --------
    >>> import structsparse as ss
    >>> y = ss.Survival([5, 3, 8, 2], [1, 0, 1, 1], strata=["a", "a", "b", "b"])
    >>> y
    Survival times
      rows    4
      events  3
      strata  2
    >>> y[2:].time.tolist()
    [8.0, 2.0]
    """

    __module__ = "structsparse"

    def __init__(
        self, time: ArrayLike, event: ArrayLike, *, start: ArrayLike | None = None, strata: ArrayLike | None = None
    ) -> None:
        given = {"time": time, "event": event, "start": start, "strata": strata}
        if lazy := [name for name, column in given.items() if is_lazy(column)]:
            raise ValueError(
                f"{lazy[0]} is a Dask collection, whose rows need not come out in the order of those of X; "
                "compute the whole table once, and take X and the columns of Survival from the result"
            )
        require_same_row_order(None, **given)
        _require_event_name(str(getattr(event, "name", "")), "event is")
        self._row_labels = next((index for index in map(row_labels, given.values()) if index is not None), None)
        self.time = durations(time, "time").copy()
        self.event = _events(event, "event")
        self.start = None if start is None else _starts(start, time)
        self.strata = None if strata is None else _strata(strata, "strata").copy()
        for name in given:
            if (column := getattr(self, name)) is not None and len(column) != len(self):
                raise ValueError(f"{name} must have one entry per time ({len(self)}), got {len(column)}")
        if self.start is not None:
            starts, self.time = _tied(np.array([self.start, self.time]))
            self.start = _starts(starts, self.time)
        self.__post_init__()

    @property
    def shape(self) -> tuple[int]:
        """The number of rows, as the shape of a vector."""
        return (len(self),)

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, key: Key) -> Self:
        rows = np.ravel(np.arange(len(self))[key])  # type: ignore[index]
        part = copy(self)
        part._restore({name: None if column is None else column[rows] for name, column in vars(self).items()})
        return part

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[np.void]:
        if dtype is not None and np.dtype(dtype).kind not in "VO":
            raise ValueError("a Survival holds times and events, which only the cox loss takes; pass loss='cox'")
        columns = {"event": self.event, "time": self.time, "stratum": self.strata, "start": self.start}
        fields = {name: column for name, column in columns.items() if column is not None}
        types = [(name, column.dtype) for name, column in fields.items()]
        return np.asarray(np.rec.fromarrays(list(fields.values()), types))

    def _table(self) -> tuple[str, Rows]:
        rows = [("rows", len(self)), ("events", int(self.event.sum()))]
        if self.strata is not None:
            rows.append(("strata", len(np.unique(self.strata))))
        return "Survival times" + ("" if self.start is None else ", with late entry"), rows


class Outcomes(NamedTuple):
    """Any survival y, as the loss and the scores read it."""

    times: Floats
    events: Floats  # 1, or 0 if the row is censored
    strata: Labels | None  # their labels, sorted
    codes: Indices  # each row's place among those
    starts: Floats | None  # a row is at risk on (start, time]

    def records(self) -> NDArray[np.void]:
        """scikit-survival's record array, with further fields for any strata and starts. Its rows can be picked."""
        strata = None if self.strata is None else self.strata[self.codes]
        return np.asarray(Survival(self.times, self.events, start=self.starts, strata=strata))


def survival(y: ArrayLike, n: int | None = None) -> Outcomes:
    """From a `Survival`, or from the columns time, event and optionally stratum."""
    y = np.asarray(y) if isinstance(y, Survival) else in_memory(y, "y")
    # The records of a Survival, which folds are cut from, were declared to hold what their names say.
    own = {name: y[name] for name in y.dtype.names} if isinstance(y, np.ndarray) and y.dtype.names in OWN_FIELDS else {}
    time, event, *rest = [own[name] for name in ("time", "event", "stratum") if name in own] or _columns(y)
    events = _events(event, "the events in y").astype(np.float64)
    times = durations(time, "the times in y", n)
    starts = _starts(own["start"], time) if "start" in own else None
    if not rest:
        return Outcomes(times, events, None, np.zeros(len(times), np.int64), starts)
    strata, codes = labels(_strata(rest[0], "the strata in y"), "the strata in y")
    if not own:
        _require_plausible(strata, codes)
    return Outcomes(times, events, strata, codes, starts)


def _are_deltas(values: Labels) -> bool:
    return values.dtype.kind == "m" or (values.dtype == object and any(isinstance(v, timedelta) for v in values.flat))


def durations(given: ArrayLike, name: str, n: int | None = None) -> Floats:
    """Times that are not negative, with time deltas in days."""
    values = plain_array(given, name)
    if _are_deltas(values):
        try:
            values = values / (timedelta(days=1) if values.dtype == object else np.timedelta64(1, "D"))
        except TypeError as error:
            raise ValueError(f"{name} must be time deltas of a fixed length, with none missing: {error}") from None
    return nonnegative_vector(values, name, n)


def _starts(start: ArrayLike, time: ArrayLike) -> Floats:
    if _are_deltas(plain_array(start, "start")) != _are_deltas(plain_array(time, "time")):
        raise ValueError("start and time must both be time deltas, or both be numbers")
    times = durations(time, "time")
    starts = durations(start, "start").copy()
    if len(starts) == len(times) and (empty := starts >= times).any():
        row, advice = empty.argmax(), f"leave out the {empty.sum()} row(s) that are never at risk, or lengthen them"
        raise ValueError(f"start must be below time, got {starts[row]} and {times[row]} at row {row}; {advice}")
    return starts


def _tied(values: Floats) -> Floats:
    """If a stop of 0.2 + 0.1 stayed above the next start of 0.3, the patient would be at risk twice at that time."""
    distinct = np.unique(values)
    firsts = distinct[np.diff(distinct, prepend=-1) > ROUNDING * distinct]
    return values if len(firsts) == len(distinct) else firsts[firsts.searchsorted(values, "right") - 1]


def _events(given: ArrayLike, name: str) -> NDArray[np.bool_]:
    """Only the user knows which word or other code is the event."""
    values = plain_array(given, name)
    coding = f"{name} must be 1 for an event and 0 for a censored time"
    if values.dtype.kind in "OUT":
        texts = dict.fromkeys(cell for cell in values.ravel().tolist() if isinstance(cell, str))
        if words := [text for text in texts if not NUMBER.fullmatch(text.strip())]:
            raise ValueError(
                f"{coding}; got the text {format_some(words)}. Code it so, as in Survival(time, status == label)"
            )
    events = vector(values, name)
    if (wrong := (events != 0) & (events != 1)).any():
        codes = format_some(np.unique(events[wrong]).tolist())
        raise ValueError(f"{coding}; got {codes}. If 2 marks the event, pass Survival(time, status == 2)")
    return np.asarray(events == 1)


def _strata(given: ArrayLike, name: str) -> Labels:
    values = plain_array(given, name)
    distinct = labels(values, name)[0]
    if distinct.dtype.kind == "f" and (np.spacing(np.abs(distinct)) > 1).any():
        raise ValueError(
            f"{name} are floats so large that different codes may have been rounded to one; "
            "pass them as integers or text, in Survival(time, event, strata=...)"
        )
    return values.astype(object) if values.dtype.kind == "T" else values  # a record cannot hold NumPy's own strings


def _require_plausible(strata: Labels, codes: Indices) -> None:
    """A weight, an identifier or a second time would leave almost nobody to compare a row with."""
    if fractions := [label for label in strata.tolist() if isinstance(label, float) and not label.is_integer()]:
        raise ValueError(f"the strata in y, its third column, are fractional ({format_some(fractions, 3)}); {ASK}")
    single = int((np.bincount(codes) == 1).sum())
    if single > max(MAX_SINGLE_SHARE * len(codes), 1):
        raise ValueError(
            f"{single} of the {len(codes)} rows are alone in their strata, so the third column of y "
            f"looks like an identifier; {ASK}"
        )


def _columns(y: ArrayLike) -> list[Labels]:
    """Time, event and any stratum, each in its own type."""
    order = [0, 1, 2]
    if isinstance(y, np.ndarray) and y.dtype.names:
        columns = [y[name] for name in y.dtype.names]
        names = [] if y.dtype.names == ("f0", "f1", "f2") else list(y.dtype.names)  # NumPy's defaults say nothing
        if columns[0].dtype == bool:  # as in scikit-survival
            order = [1, 0, 2]
    elif (labelled := column_names(y, "y")) is not None:
        columns = columns_of(y, "y")
        names = [] if are_positions(labelled) else list(map(str, labelled))
    else:
        array = plain_array(y, "y")
        columns = list(array.T) if array.ndim == 2 else [array]
        names = []
    if len(columns) not in (2, 3):
        raise ValueError(
            "y must be a Survival, or have the columns time, event and optionally stratum, for the cox loss; "
            f"got {len(columns)} column(s)"
        )
    order = order[: len(columns)]
    return [columns[index] for index in (_order_by(names, order) if names else order)]


def _order_by(names: list[str], order: list[int]) -> list[int]:
    """The usual names come before the columns' order, and a name that leaves a column's role in doubt is refused."""
    words = list(map(_snake_case, names))
    if late := [name for name, word in zip(names, words, strict=True) if ENTRY.fullmatch(word)]:
        raise ValueError(f"y has a column {late[0]!r}, which may mean late entry; {ASK}")
    named: dict[int, int] = {}
    for role, usual in enumerate((TIME, EVENT, STRATUM)[: len(names)]):
        if len(found := [index for index, word in enumerate(words) if usual.fullmatch(word)]) == 1:
            named[role] = found[0]
    others = (index for index in order if index not in named.values())
    order = [named[role] if role in named else next(others) for role in range(len(names))]
    if len(names) == 3 and not STRATUM.fullmatch(words[order[2]]):
        raise ValueError(
            f"y has the columns {format_some(names)}, but a third is taken only if it is called 'stratum'; {ASK}"
        )
    _require_event_name(names[order[1]], "y has")
    return order


def _snake_case(name: str) -> str:
    return "_".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)).lower()


def _require_event_name(name: str, subject: str) -> None:
    """Data sets code a column like "cens" either way, and it keeps its name when it is negated."""
    if NO_EVENT.fullmatch(_snake_case(name)):
        raise ValueError(
            f"{subject} a column {name!r}, in which 1 may mean that there was no event. If so, invert and rename it, "
            "as in structsparse.Survival(time, (column == 0).rename('event')); if 1 marks the event, only rename it"
        )
