"""Which LinearOperators are written out as matrices."""

from .. import limits
from .._matrix.linear_operators import WRITTEN_OUT, Products
from ..solvers.methods.working_model import among_zeros
from ..solvers.options import Options
from ..solvers.support import MAX_GROUPS, NOISE
from ..structures import Entropy, Kernels
from ..structures.base import Structure
from ..structures.linear import LinearFamily


def matrix_or_operator(X: object, structure: Structure, options: Options, task: str | None) -> object:
    """X itself, unless it is small, or the fit needs its entries."""
    products = Products(X, "X")
    if products.n * products.d <= WRITTEN_OUT:
        return products.entries()
    if isinstance(structure, Kernels | Entropy):
        return products.entries(type(structure).__name__)
    if task in (MAX_GROUPS, NOISE):
        return products.entries(task)
    needs = {
        "a refit or standardize=True": options.standardize is True,
        "standardize='groups'": options.standardize == "groups",
        f"penalty={options.penalty!r}": options.penalty != "lasso",
        "a fit without rmatvec": not products.has_transpose(),
    }
    for need, is_given in needs.items():
        if is_given:
            return _reachable_entries(products, structure, need)
    return X


def _reachable_entries(products: Products, structure: Structure, need: str) -> object:
    """Where few columns may be used, as in a refit, the others are left as zeros."""
    family = structure._resolve(products.d, None)._family(products.d)
    if not isinstance(family, LinearFamily) or 2 * len(columns := family.reachable) > products.d:
        return products.entries(need)
    what = f"{need} needs the entries of {len(columns):,} columns of X, a LinearOperator, and their number"
    limits.require(products.n * len(columns), limits.DENSE_ENTRIES, what)
    if products.has_transpose():
        products.require_adjoint()
    return among_zeros(products.columns(columns), columns, products.d)
