"""The least loss on at most k groups: swaps from the path, then branch and bound for as long as it is cheap."""

import numpy as np

from ..._base.checks import Floats
from ...structures.sets import SetFamily
from ..methods.base import LinearMethod, relative
from ..solutions import Diagnosis, Solution, Solutions
from ..solver import Direct
from .branching import BranchAndBound
from .supports import Choice, Support, Supports
from .swaps import Swaps


def _ridge_bound(supports: Supports, best: Support, k: int) -> float:
    """By Fenchel's inequality a column lowers the dual value by z**2 / (4 ridge) at most, and only k groups can."""
    method, family = supports.method, supports.family
    if not supports.ridge:
        return 0.0
    point = method.point_at(best.coef)
    squares = method.design.feasible(method.design.correlate(point.residual)) ** 2
    by_group = np.bincount(family.owners, squares[family.members], family.count)[supports.candidates]
    gain = (np.sort(by_group)[-k:].sum() + squares[family.free].sum()) / (4 * supports.ridge)
    dual_scales = np.geomspace(1e-3, 1, 50).tolist()
    return max(0.0, *(method.loss.dual_value(point, dual_scale) - dual_scale**2 * gain for dual_scale in dual_scales))


def _search(supports: Supports, k: int, start: Floats | None, max_iter: int) -> tuple[Choice, float, bool]:
    """The best choice found, a lower bound on the loss of all, and whether all were covered."""
    swaps = Swaps(supports, k)
    best = swaps.best(start)
    tree = BranchAndBound(supports, k, best, max_iter)
    lower, complete = tree.run(_ridge_bound(supports, best, k))
    return (tree.best if complete else swaps.improved(tree.best)).groups, lower, complete


def _latent(family: SetFamily, support: Support) -> Floats:
    """A column that several chosen groups share goes to the first of them."""
    positions = family.kernel.positions(np.array(support.groups, np.int64))
    columns, first = np.unique(family.members[positions], return_index=True)
    latent = np.zeros(len(family.members))
    latent[positions[first]] = np.where(np.isin(columns, family.free), 0, support.coef[columns])
    return family.with_free(latent, support.coef)


def best_subset(solver: Direct, k: int, start: Floats | None, max_iter: int) -> tuple[Solutions, bool]:
    """Also whether every choice was covered. The k largest groups of `start` are one more start for the swaps."""
    method = solver.method
    assert isinstance(method, LinearMethod)
    supports = Supports(method)
    with solver.threads():
        if 0 < k < len(supports.candidates) and method.yardstick:
            groups, lower, complete = _search(supports, k, start, max_iter)
        else:
            groups, lower, complete = tuple(supports.candidates[:k].tolist()), None, True
        best, point, separating = supports.hard_fit(groups, supports.empty)
    gap = relative(best.value - (best.lower if lower is None else lower), method.yardstick)
    solution = Solution.of(best.coef, _latent(supports.family, best), point, gap, 0.0, supports.fits + 1)
    solution.diagnosis = Diagnosis(separating)
    return method.units.back(Solutions.of([solution], False)), complete
