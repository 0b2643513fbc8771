"""The least loss on at most k groups: swaps from the path, then branch and bound for as long as it is cheap."""

import numpy as np

from ..._base.checks import Floats
from ...structures.sets import SetFamily
from ..methods.base import LinearMethod, relative
from ..solutions import Answer, Diagnosis, Solution, Solutions
from ..solver import Direct
from .branching import BranchAndBound
from .supports import Choice, Support, Supports
from .swaps import improved, path_supports

STARTS = 2  # of the path's supports, the best ones


def _ridge_bound(supports: Supports, best: Support, k: int) -> float:
    """By Fenchel's inequality a column lowers the dual value by z**2 / (4 ridge) at most, and only k groups can."""
    method, family = supports.method, supports.family
    if not method.terms.ridge:
        return 0.0
    squares = method.design.feasible(method.design.correlate(best.point.residual)) ** 2
    by_group = np.bincount(family.owners, squares[family.members], family.count)[supports.candidates]
    gain = (np.sort(by_group)[-k:].sum() + squares[family.free].sum()) / (4 * method.terms.ridge)
    dual_scales = np.geomspace(1e-3, 1, 50).tolist()
    return max(method.loss.dual_value(best.point, dual_scale) - dual_scale**2 * gain for dual_scale in dual_scales)


def _search(supports: Supports, k: int, start: Floats | None, max_iter: int) -> tuple[Support, float, bool]:
    """The best support found, a lower bound on the loss of all, and whether all were covered."""
    if k == 0 or k >= len(supports.candidates):
        only = supports.fit(supports.candidates[:k].tolist())
        return only, only.lower, True
    starts = sorted(path_supports(supports, k), key=lambda support: support.value)[:STARTS]
    starts.append(supports.fit([]))
    if start is not None:
        starts.append(supports.fit(supports.largest(start[supports.family.members], k)))
    visited: set[Choice] = set()
    best = min((improved(supports, each, k, visited) for each in starts), key=lambda support: support.value)
    tree = BranchAndBound(supports, k, best, max_iter)
    lower, complete = tree.run(_ridge_bound(supports, best, k))
    if tree.groups != best.groups:
        best = supports.fit(tree.groups)
        if not complete:
            best = improved(supports, best, k, visited)
    return best, lower, complete


def _latent(family: SetFamily, support: Support) -> Floats:
    """A column that several chosen groups share goes to the first of them."""
    positions = family.kernel.positions(np.array(support.groups, np.int64))
    columns, first = np.unique(family.members[positions], return_index=True)
    latent = np.zeros(len(family.members))
    latent[positions[first]] = np.where(np.isin(columns, family.free), 0, support.coef[columns])
    return family.with_free(latent, support.coef)


def best_subset(solver: Direct, k: int, start: Floats | None, max_iter: int) -> tuple[Answer, bool]:
    """Also whether every choice was covered. The k largest groups of `start` are one more start for the swaps."""
    method = solver.method
    assert isinstance(method, LinearMethod)
    supports = Supports(method)
    with solver.threads():
        best, lower, complete = _search(supports, k, start, max_iter)
    gap = relative(best.value - lower, method.yardstick)
    solution = Solution.of(best.coef, _latent(supports.family, best), best.point, gap, 0.0, supports.fits)
    solution.diagnosis = Diagnosis(best.separating)
    return method.units.back(Solutions.of([solution], False))[0], complete
