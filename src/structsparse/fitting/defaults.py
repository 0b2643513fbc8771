"""What the estimators and `stability_selection` share, since both choose a model for the user."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, format_some
from .._base.columns import columns_of
from .._base.factors import Coding
from .._base.frames import Names, column_names
from .._base.stored import changed
from ..losses.survival import EVENT, TIME
from ..solvers.designs.stored import DrownedColumnError
from ..solvers.options import Options, positive_columns
from ..structures import Structure

MAX_RESPONSE_RATIO = 30  # of two standard deviations; the smaller response then has 0.1% of the weight of the larger


def adapted_options(
    options: Options, structure: Structure, coding: Coding | None, width: int, names: Names | None
) -> Options:
    """The options for the encoded matrix of a table, which has `width` columns with these names."""
    if options.standardize is True and not structure._takes_standardize():
        options = changed(options, standardize=False)
    if coding is not None:
        width, names = len(coding.columns), coding.columns
    if not width:
        return options
    if (mask := positive_columns(options.positive, width, names)) is None:
        return changed(options, positive=False)
    return changed(options, positive=mask if coding is None else mask[coding.owners])


@contextmanager
def naming_columns(names: Names | None) -> Iterator[None]:
    """The solver gets a bare matrix, so an error of its own has only the index of a column."""
    try:
        yield
    except DrownedColumnError as error:
        if names is not None:
            error.args = (names[error.args[0]],)
        raise


def refuse_survival_table(y: ArrayLike, repair: str) -> None:
    """For a loss of numbers, which would take a table of times and events for several responses."""
    names = column_names(y, "y")
    if names is None or len(names) not in (2, 3):
        return
    words = [word for name in names for word in re.findall("[a-z]+", str(name).lower())]
    has_time, has_event = (any(map(usual.fullmatch, words)) for usual in (TIME, EVENT))
    has_flag = any(len(set(column.tolist())) <= 2 for column in columns_of(y, "y"))
    if has_time + has_event + has_flag >= 2:
        raise ValueError(
            f"y has the columns {format_some(names)}, which look like survival times and events; {repair}. "
            "If they are several responses, rename them or pass an array"
        )


def require_even_responses(y: ArrayLike, offset: ArrayLike | None, weights: Floats | None, names: Names | None) -> None:
    """`standardize` scales X alone, and only the user knows whether the responses share a unit that matters."""
    values = np.asarray(y, float) - (0 if offset is None else np.asarray(offset, float))
    values -= values[0 if weights is None else weights.argmax()]  # so that a constant is exactly 0
    values -= np.average(values, 0, weights)
    stds = np.hypot.reduce(values if weights is None else values * np.sqrt(weights)[:, None])
    varying = np.flatnonzero(stds)
    if not len(varying):
        return
    small, large = varying[np.argsort(stds[varying])[[0, -1]]].tolist()
    if (ratio := stds[large] / stds[small]) > MAX_RESPONSE_RATIO:
        labels = names or range(len(stds))
        raise ValueError(
            f"y: column {labels[large]!r} varies {ratio:.3g} times as much as column {labels[small]!r}, so it would "
            "decide the fit. To weigh the responses alike, divide each by its standard deviation, as scikit-learn's "
            "TransformedTargetRegressor(model, transformer=StandardScaler()) does; "
            "to take X and y in the units that they have, pass standardize=False"
        )
