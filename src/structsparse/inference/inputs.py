"""X as the functions take it: in memory, with a table's factors as indicators, and ready to be halved."""

from typing import TYPE_CHECKING, NamedTuple

from numpy.typing import ArrayLike

from .._base.checks import Indices, format_some, plain_array
from .._base.factors import NUMBER, Coding
from .._base.frames import Names, require_same_row_order, row_labels
from .._base.lazy import in_memory, rows_in_memory
from .._base.types import MatrixLike
from .._matrix.linear_operators import is_linear_operator
from .._matrix.repeats import checked_row_groups
from ..fitting.defaults import adapted_options, naming_columns, refuse_survival_table, require_even_responses
from ..fitting.prepare import Call, checked_problem
from ..solvers.problem import Problem
from ..structures.base import Structure, checked
from ..structures.levels import over_levels
from .halves import folds_of

if TYPE_CHECKING:
    from ..fitting.folds import Folds


def encoded(X: MatrixLike, structure: Structure, **per_row: object) -> tuple[MatrixLike, Structure, Coding | None]:
    """The matrix loses the table's index, so the arguments `per_row` are compared with it here."""
    if is_linear_operator(X):
        raise TypeError("X is a LinearOperator, whose rows cannot be resampled; pass it as a dense or sparse matrix")
    X = in_memory(X, "X")
    if (coding := Coding.of(X)) is None:
        return X, structure, None
    require_same_row_order(row_labels(X), **per_row)
    return coding.matrix(X), over_levels(checked(structure), coding), coding


class Halvable(NamedTuple):
    problem: Problem
    folds: "Folds"
    names: Names | None  # of the matrix's columns
    coding: Coding | None
    groups: Indices | None  # of each row, if some unit has several


def halvable(call: Call, row_groups: ArrayLike | None) -> Halvable:
    """With the defaults and the checks of the estimators."""
    table, y, weights, offset, row_groups = rows_in_memory(
        X=call.X, y=call.y, sample_weight=call.sample_weight, offset=call.offset, row_groups=row_groups
    )
    require_same_row_order(row_labels(table), row_groups=row_groups)
    X, structure, coding = encoded(table, call.structure, y=y, sample_weight=weights, offset=offset)
    structure = checked(structure)._with_default_weights()
    columns = None if coding is None else coding.columns  # without factors, `checked_problem` matches the mask
    options = adapted_options(call.options, structure, coding, len(columns or ()), columns)
    if options.loss_function.kind == "numbers":
        refuse_survival_table(y, "pass loss='cox'")
        _refuse_text(y)
    with naming_columns(None if coding is None else coding.names):
        problem, setting = checked_problem(call := Call(X, y, structure, weights, options, offset))
    folds = folds_of(problem, setting, call)
    if options.standardize is True and options.loss_function.is_least_squares and setting.outputs:
        require_even_responses(folds.y, folds.offset, folds.weights, setting.response_names)
    names = setting.feature_names if coding is None else coding.names
    return Halvable(problem, folds, names, coding, checked_row_groups(row_groups, table, len(folds.y), y))


def _refuse_text(y: ArrayLike) -> None:
    values = plain_array(y, "y")
    cells = dict.fromkeys(cell for cell in values.ravel().tolist() if isinstance(cell, str))
    if cells and not any(NUMBER.fullmatch(cell.strip()) for cell in cells):
        loss = "logistic" if len(cells) <= 2 else "multinomial"
        raise ValueError(f"y holds text ({format_some(list(cells), 3)}), not numbers; for classes, pass loss={loss!r}")
