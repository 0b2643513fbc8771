"""Good supports without a proof: those of the path, improved by adding groups and by exchanging them."""

import numpy as np

from ..._base.checks import Floats, Indices
from ..._base.threads import spans
from ..._matrix.data import CHUNK
from ..methods.hessian import Hessian
from ..methods.unpenalized import MAX_FACTORED
from .supports import Choice, Support, Supports

PATH = np.geomspace(1, 1e-3, 30)[1:]  # of alpha_max
PATH_TOL = 1e-3
PATH_SWEEPS = 1000
POOL_COLUMNS = 256  # of the groups outside a support, that are forecast together
TRIALS = 3  # of the moves with the best forecasts, that are fitted
GAIN = 1e-10  # of the empty model's loss; a move must gain more
DAMPING = 1e-10  # of the Hessian's diagonal
MAX_MOVES_PER_GROUP = 10


def path_supports(supports: Supports, k: int) -> list[Support]:
    """The k largest groups of each fit, until the path has twice as many."""
    method = supports.method
    choices: dict[Choice, None] = {}
    for alpha in (method.alpha_max * PATH).tolist() if method.alpha_max else []:
        groups = supports.largest(method.solve(alpha, PATH_TOL, PATH_SWEEPS).latent.dense(), 2 * k)
        if len(groups) < k:
            choices.clear()
        choices[tuple(sorted(groups[:k]))] = None
        if len(groups) == 2 * k:
            break
    return [supports.fit(groups) for groups in choices]


def improved(supports: Supports, current: Support, k: int, visited: set[Choice]) -> Support:
    """Adds groups until there are k, and then exchanges one at a time for as long as the loss falls.

    It stops at a choice that an earlier search has `visited`, since that one went on from there.
    """
    least_gain = GAIN * supports.method.yardstick
    for _ in range(MAX_MOVES_PER_GROUP * k):
        if current.groups in visited:
            break
        visited.add(current.groups)
        trials = map(supports.fit, _moves(supports, current, k))
        better = next((trial for trial in trials if trial.value < current.value - least_gain), None)
        if better is None:
            break
        current = better
    return current


def _pool(supports: Supports, current: Support, gradient: Floats) -> Indices:
    """The groups outside the support along which the loss is steepest."""
    family, stds = supports.family, supports.method.design.stds
    gradient = supports.method.design.feasible(gradient)
    slopes = np.divide(gradient, stds, out=np.zeros(len(stds)), where=supports.useful & (stds > 0))
    steepness = family.part_norms(slopes[family.members])
    outside = np.delete(supports.candidates, np.searchsorted(supports.candidates, current.groups))
    if supports.method.design.positive is not None:  # the forecasts know nothing of signs
        outside = outside[steepness[outside] > 0]
    outside = outside[np.argsort(-steepness[outside], kind="stable")]
    return outside[: max(np.searchsorted(np.cumsum(supports.sizes[outside]), POOL_COLUMNS, "right"), TRIALS)]


def _moves(supports: Supports, current: Support, k: int) -> list[Choice]:
    """The neighbours that are best for the loss's quadratic model, which for least squares is the loss."""
    method, point, coef = supports.method, current.point, current.coef
    gradient = method.design.correlate(point.residual) - 2 * method.terms.ridge * coef
    pool = _pool(supports, current, gradient)
    is_full = len(current.groups) == k
    bases = [current.groups[:i] + current.groups[i + 1 :] for i in range(k)] if is_full else [current.groups]
    columns = supports.columns([*current.groups, *pool.tolist()])
    if not len(pool) or not point.curvature.any():
        return []
    if len(columns) > MAX_FACTORED:
        return [(*base, int(pool[0])) for base in bases]
    hessian = Hessian(method.design, method.loss, point, columns).dense()
    hessian[np.diag_indices(len(columns))] += 2 * method.terms.ridge
    right = gradient[columns] + hessian @ coef[columns]
    norming = np.maximum(hessian.diagonal(), 1e-200) ** -0.5
    hessian *= norming
    hessian *= norming[:, None]
    inside = np.searchsorted(columns, current.entries.indices)
    model = _Model(hessian, right * norming, inside)
    removals = model.removals(_own_columns(supports, current)) if is_full else np.zeros((1, 0, len(columns) + 1))
    gains = np.empty((len(bases), len(pool)))
    sizes = supports.sizes[pool]
    for size in np.unique(sizes).tolist():
        entering = np.searchsorted(columns, supports.members(pool[sizes == size])).reshape(-1, size)
        gains[:, sizes == size] = model.gains(removals, entering)
    order = np.argsort(-gains, axis=None, kind="stable")[:TRIALS].tolist()
    return [(*bases[move // len(pool)], int(pool[move % len(pool)])) for move in order]


def _own_columns(supports: Supports, current: Support) -> list[Indices]:
    """For each group of the support, the positions among its columns of those that no other group holds."""
    groups = np.array(current.groups)
    positions = np.searchsorted(current.entries.indices, supports.members(groups))
    is_own = np.bincount(positions) == 1
    return [each[is_own[each]] for each in np.split(positions, np.cumsum(supports.sizes[groups])[:-1])]


class _Model:
    """right @ x - x @ hessian @ x / 2, at its best on the columns `inside`. All exchanges follow from one inverse.

    The last column of `solved` is that best x, and the others regress each column on those inside.
    """

    def __init__(self, hessian: Floats, right: Floats, inside: Indices) -> None:
        self.hessian = hessian
        self.rows = np.column_stack([hessian[inside], right[inside]])
        self.inverse = np.linalg.inv(self.rows[:, inside] + DAMPING * np.eye(len(inside)))
        self.solved = self.inverse @ self.rows
        self.slopes = right - self.solved[:, -1] @ self.rows[:, :-1]

    def removals(self, leaving: list[Indices]) -> Floats:
        """For each set of columns, rows V such that its removal adds V.T @ V to the Schur complement."""
        sizes = np.array([len(each) for each in leaving])
        removals = np.zeros((len(leaving), sizes.max(), self.solved.shape[1]))
        for size in np.unique(sizes[sizes > 0]).tolist():
            at = np.array([each for each in leaving if len(each) == size])
            values, vectors = np.linalg.eigh(self.inverse[at[:, :, None], at[:, None, :]])
            roots = np.sqrt(np.maximum(values, DAMPING))
            removals[sizes == size, :size] = vectors.swapaxes(1, 2) @ self.solved[at] / roots[..., None]
        return removals

    def gains(self, removals: Floats, entering: Indices) -> Floats:
        """Twice the gain of each removal with each row of `entering`."""
        size = entering.shape[1]
        schur = self.hessian[entering[:, :, None], entering[:, None, :]] + DAMPING * np.eye(size)
        schur -= self.rows.T[entering] @ self.solved.T[entering].swapaxes(1, 2)
        lost = removals[:, :, -1]
        gains = np.empty((len(removals), len(entering)))
        for span in spans(len(removals), CHUNK // (entering.size * max(size, removals.shape[1]))):
            freed = removals[span].swapaxes(1, 2)[:, entering]
            slopes = self.slopes[entering][..., None] + freed @ lost[span, None, :, None]
            matrices = schur + freed @ freed.swapaxes(2, 3)
            steps = slopes / np.maximum(matrices, DAMPING) if size == 1 else np.linalg.solve(matrices, slopes)
            gains[span] = (steps * slopes).sum((2, 3))
        return gains - (lost**2).sum(1, keepdims=True)
