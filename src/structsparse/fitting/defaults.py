"""What the estimators and `stability_selection` share, since both choose a model for the user."""

from dataclasses import replace

from .._base.factors import Coding
from .._base.frames import Names
from ..solvers.options import Options, positive_columns
from ..structures import Structure


def adapted_options(
    options: Options, structure: Structure, coding: Coding | None, width: int, names: Names | None
) -> Options:
    """The options for the encoded matrix of a table, which has `width` columns with these names."""
    if options.standardize is True and not structure._takes_standardize():
        options = replace(options, standardize=False)
    if not width:
        return options
    if (mask := positive_columns(options.positive, width, names)) is None:
        return replace(options, positive=False)
    return replace(options, positive=mask if coding is None else mask[coding.owners])
