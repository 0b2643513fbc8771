"""Which operators are written out, and the problem on one that is not."""

from dataclasses import replace

from ... import limits
from ..._base.checks import Floats
from ..._matrix.data import CHUNK, Data
from ..._matrix.linear_operators import OperatorData, Products
from ...structures import Kernels
from ...structures.base import Family, Structure
from ...structures.linear import LinearFamily
from ..options import Options
from ..problem import Problem
from ..reading.facts import Facts
from .design import OperatorDesign

WRITTEN_OUT = 4 * CHUNK  # entries up to which the solvers for matrices are the faster


def entries_for(X: object, need: str) -> Floats:
    """A LinearOperator as a matrix, for something that products alone cannot serve."""
    products = Products(X, "X")
    what = f"{need} needs the entries of X, a LinearOperator, and their number"
    limits.require(products.n * products.d, limits.DENSE_ENTRIES, what)
    return products.entries()


def matrix_or_operator(X: object, structure: Structure, options: Options) -> object:
    """X itself, unless it is small, or the fit needs its entries."""
    products = Products(X, "X")
    if products.n * products.d <= WRITTEN_OUT:
        return products.entries()
    needs = {
        f"standardize={options.standardize!r}": bool(options.standardize),
        f"penalty={options.penalty!r}": options.penalty != "lasso",
        "Kernels": isinstance(structure, Kernels),
        "a fit without rmatvec": not products.has_transpose(),
    }
    for need, is_given in needs.items():
        if is_given:
            return entries_for(X, need)
    return X


class OperatorProblem(Problem):
    data: OperatorData

    def _sample(self, structure: Structure) -> tuple[Structure, Family, Data]:
        data = OperatorData(Products(self.X, "X"))
        resolved = structure._resolve(data.d, None)
        return resolved, resolved._family(data.d), data

    def _design(self) -> OperatorDesign:
        assert isinstance(self.family, LinearFamily)
        design = OperatorDesign(self.data, self.loss, self.positive, self.family.free)
        design.null_gradient = design.correlate(self.null.residual)
        return design

    def _facts(self) -> Facts | None:
        facts = super()._facts()
        return facts and replace(facts, has_exact_spreads=False)
