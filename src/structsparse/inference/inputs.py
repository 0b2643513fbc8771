"""X as both functions take it: in memory, and with a table's factors as indicators."""

from .._base.alignment import require_same_row_order
from .._base.factors import Coding
from .._base.frames import row_labels
from .._base.lazy import in_memory
from .._base.types import MatrixLike
from .._matrix.linear_operators import is_linear_operator
from ..structures.base import Structure, checked
from ..structures.levels import over_levels


def encoded(X: MatrixLike, structure: Structure, **per_row: object) -> tuple[MatrixLike, Structure, Coding | None]:
    """The matrix loses the table's index, so the arguments `per_row` are compared with it here."""
    if is_linear_operator(X):
        raise TypeError("X is a LinearOperator, whose rows cannot be resampled; pass it as a dense or sparse matrix")
    X = in_memory(X, "X")
    if (coding := Coding.of(X)) is None:
        return X, structure, None
    require_same_row_order(row_labels(X), **per_row)
    return coding.matrix(X), over_levels(checked(structure), coding), coding
