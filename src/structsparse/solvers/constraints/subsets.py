"""The least loss on at most k groups: swaps from the path, then branch and bound for as long as it is cheap."""

from dataclasses import replace

import numpy as np

from ..._base.checks import ConvergenceWarning, Floats, some, warn
from ...structures.sets import SetFamily
from ..base import LinearSolver, Solution, Solutions, relative
from ..fitter import Fitter
from ..results import Fit
from .branching import BranchAndBound
from .supports import Support, Supports
from .swaps import improved, path_supports
from .threads import threads

STARTS = 2  # of the path's supports, the best ones


def _ridge_bound(supports: Supports, best: Support, k: int) -> float:
    """By Fenchel's inequality a column lowers the dual value by z**2 / (4 ridge) at most, and only k groups can."""
    solver, family = supports.solver, supports.family
    if not solver.terms.ridge:
        return 0.0
    squares = solver.design.feasible(solver.design.correlate(best.point.residual)) ** 2
    by_group = np.bincount(family.owners, squares[family.members], family.count)[supports.candidates]
    gain = (np.sort(by_group)[-k:].sum() + squares[family.free].sum()) / (4 * solver.terms.ridge)
    shrinks = np.geomspace(1e-3, 1, 50).tolist()
    return max(solver.loss.dual_value(best.point, shrink) - shrink**2 * gain for shrink in shrinks)


def _search(supports: Supports, k: int, start: Floats | None, max_iter: int) -> tuple[Support, float, bool]:
    """The best support found, a lower bound on the loss of all, and whether all were covered."""
    if k == 0 or k >= len(supports.candidates):
        only = supports.fit(supports.candidates[:k].tolist())
        return only, only.lower, True
    starts = sorted(path_supports(supports, k), key=lambda support: support.value)[:STARTS]
    starts.append(supports.fit([]))
    if start is not None:
        starts.append(supports.fit(supports.largest(start[supports.family.members], k)))
    best = min((improved(supports, each, k) for each in starts), key=lambda support: support.value)
    tree = BranchAndBound(supports, k, best, max_iter)
    lower, complete = tree.run(_ridge_bound(supports, best, k))
    if tree.groups != best.groups:
        best = supports.fit(tree.groups)
        if not complete:
            best = improved(supports, best, k)
    return best, lower, complete


def _latent(family: SetFamily, support: Support) -> Floats:
    """A column that several chosen groups share goes to the first of them."""
    positions = family.kernel.positions(np.array(support.groups, np.int64))
    columns, first = np.unique(family.members[positions], return_index=True)
    latent = np.zeros(len(family.members))
    latent[positions[first]] = np.where(np.isin(columns, family.free), 0, support.coef[columns])
    return family.with_free(latent, support.coef)


def fit_on_groups(fitter: Fitter, k: int, start: Floats | None) -> Fit:
    """`start` holds coefficients, whose k largest groups are one more start for the swaps."""
    solver = fitter.solver
    assert isinstance(solver, LinearSolver)
    supports = Supports(solver)
    with threads(fitter):
        best, lower, complete = _search(supports, k, start, fitter.options.max_iter)
    solver.separating = best.separating
    gap = relative(best.value - lower, solver.yardstick)
    solution = Solution.of(best.coef, _latent(supports.family, best), best.point, gap, 0.0, supports.fits)
    (fit,) = fitter.to_fits(np.zeros(1), Solutions.of([solution], False))
    if best.separating:
        names = fitter.column_names
        columns = [
            j if names is None else names[j] for j in sorted({j % fitter.problem.data.d for j in best.separating})
        ]
        warn(
            f"{fitter.setting.loss_function.divergence}, on some rows or all, by the columns {some(columns)}, "
            "so those have no finite best coefficients; the gap holds; use ridge > 0",
            ConvergenceWarning,
        )
    elif complete and not fit.converged:
        warn(f"the fits on some supports did not converge, which leaves a gap of {gap:.3g}", ConvergenceWarning)
    return replace(fit, max_groups=k, search="exact" if complete else "swaps")
