"""`standardize="groups"`: the same problem on a copy of X in which the groups are orthonormal and disjoint."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..._base.checks import Floats, frozen, some, sum_by
from ..._matrix.nonzeros import Sparse, SparseRows
from ...structures.groups import Groups
from ...structures.membership import Membership
from ...structures.sets import SetFamily
from ..fitter import Fitter
from ..outputs import RepeatedDesign
from ..problem import Problem
from ..results import Fit
from .bases import Bases

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class OrthonormalFitter(Fitter):
    """`inner` fits the copy, whose columns are the groups' members. `fitter` sets up its problem."""

    def __init__(self, problem: Problem, fitter: Callable[[Problem], Fitter]) -> None:
        design = problem.design.one if isinstance(problem.design, RepeatedDesign) else problem.design
        sets = problem.setting.structure._family(problem.data.d)
        assert design is not None and isinstance(sets, SetFamily)
        self.sets = sets
        self.bases = bases = Bases(design, sets, problem.loss.weights)
        positive: bool | ArrayLike = False
        if design.positive is not None:
            positive = bounded = design.positive[sets.members]
            if len(turned := np.unique(sets.members[bounded & bases.rotated[sets.owners]])):
                raise ValueError(
                    'positive cannot be combined with standardize="groups" on the columns of a larger penalised '
                    f"group, such as {some(turned.tolist())}; use standardize=True"
                )
        width = len(sets.members)
        groups = Groups(Membership(tuple(range(sets.count)), sets.starts.copy(), np.arange(width), width), sets.weights)
        options = replace(problem.options, standardize=True, positive=positive)
        self.inner = fitter(problem.on(bases.columns(), groups, options))
        super().__init__(problem, self.inner.solver)
        self.outputs = problem.loss.outputs or 1

    @property
    def alpha_max(self) -> float:
        return self.inner.alpha_max

    @cached_property
    def to_parts(self) -> "csr_array":
        """It acts on rows of latent vectors, in which a member's outputs are neighbours."""
        from scipy import sparse

        return sparse.csr_array(sparse.kron(self.bases.to_parts().T, sparse.identity(self.outputs), "csr"))

    def start_from(self, start: Fit | ArrayLike) -> None:
        coef = self.checked_start(start).reshape(self.outputs, -1)
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(start, Fit) and start.structure == self.setting.structure:
                parts = start._latents
            else:
                parts = np.array([self.sets.any_latent(row) for row in coef])
            turned = (self.bases.from_parts() @ parts.T).T
        if np.isfinite(turned).all():
            self.inner.start_from(turned.reshape(self.inner.coef_shape))

    def fits(self, alphas: Floats) -> list[Fit]:
        from scipy import sparse

        fits = self.inner.fits(alphas)
        family = self.problem.family
        assert isinstance(family, SetFamily)
        inner = SparseRows.of([fit._latent for fit in fits])
        parts = sparse.csr_array((inner.values, inner.places, inner.pointers), (len(fits), *inner.shape))
        parts = parts @ self.to_parts
        parts.sort_indices()
        if not np.isfinite(parts.data).all():
            raise ValueError("y is too large beside X: the coefficients would overflow float64; rescale them")
        latents = SparseRows(inner.shape, parts.indptr.astype(np.int64), parts.indices.astype(np.int64), parts.data)
        coefs = SparseRows((family.width,), latents.pointers, family.members[latents.places], latents.values).summed()
        return [self._restored(*each) for each in zip(fits, coefs.rows(), latents.rows(), strict=True)]

    def _restored(self, fit: Fit, coef: Sparse, latent: Sparse) -> Fit:
        """A fit of the copy, as one of X. The copy's scores lack shift @ coef."""
        outputs, columns = np.divmod(coef.places, self.problem.data.d)
        lacking = sum_by(outputs, coef.values * self.bases.shift[columns], self.outputs)
        intercepts = self.problem.loss.intercepts((fit.intercept - lacking)[None])[0]
        baseline = fit._baseline and replace(fit._baseline, log_jumps=frozen(fit._baseline.log_jumps - lacking))
        return replace(
            fit,
            intercept=frozen(intercepts) if self.setting.outputs else intercepts.item(),  # type: ignore[arg-type]
            _coef=coef._replace(shape=self.coef_shape),
            _latent=latent,
            _orthonormal=fit._latent,
            _baseline=baseline,
            setting=self.setting,
        )

    def failure(self, fits: list[Fit]) -> str | None:
        names = self.column_names
        self.inner.column_names = tuple(j if names is None else names[j] for j in self.sets.members.tolist())
        return self.inner.failure(fits)
