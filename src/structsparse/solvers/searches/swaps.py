"""Good supports without a proof: those of the path, improved by adding groups and by exchanging them."""

import numpy as np

from ..._base.checks import Floats, Indices
from ..methods.hessian import Hessian
from ..methods.linear_systems import upper_root
from ..methods.unpenalized import MAX_FACTORED
from .supports import Choice, Support, Supports

PATH = np.geomspace(1, 1e-3, 30)[1:]  # of alpha_max
PATH_TOL = 1e-3
PATH_SWEEPS = 1000
POOL_COLUMNS = 256  # of the groups outside a support, that are forecast together
TRIALS = 3  # of the moves with the best forecasts, that are fitted
GAIN = 1e-10  # of the empty model's loss; a move must gain more
DAMPING = 1e-10  # of the Hessian's diagonal
MOST_MOVES_PER_GROUP = 10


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


def improved(supports: Supports, current: Support, k: int) -> Support:
    """Adds groups until there are k, and then exchanges one at a time for as long as the loss falls."""
    least_gain = GAIN * supports.method.yardstick
    for _ in range(MOST_MOVES_PER_GROUP * k):
        trials = map(supports.fit, _moves(supports, current, k))
        better = next((trial for trial in trials if trial.value < current.value - least_gain), None)
        if better is None:
            break
        current = better
    return current


def _pool(supports: Supports, current: Support, gradient: Floats) -> Indices:
    """The groups outside the support along which the loss is steepest."""
    family, spreads = supports.family, supports.method.design.spreads
    gradient = supports.method.design.feasible(gradient)
    slopes = np.divide(gradient, spreads, out=np.zeros(len(spreads)), where=supports.useful & (spreads > 0))
    steepness = family.part_norms(slopes[family.members])
    outside = np.setdiff1d(supports.candidates, current.groups)
    if supports.method.design.positive is not None:  # the forecasts know nothing of signs
        outside = outside[steepness[outside] > 0]
    outside = outside[np.argsort(-steepness[outside], kind="stable")]
    return outside[: max(np.searchsorted(np.cumsum(supports.sizes[outside]), POOL_COLUMNS, "right"), TRIALS)]


def _moves(supports: Supports, current: Support, k: int) -> list[Choice]:
    """The neighbours that are best for the loss's quadratic model, which for least squares is the loss."""
    method, point, coef = supports.method, current.point, current.coef
    gradient = method.design.correlate(point.residual) - 2 * method.terms.ridge * coef
    pool = _pool(supports, current, gradient).tolist()
    bases = [current.groups]
    if len(current.groups) == k:
        bases = [current.groups[:place] + current.groups[place + 1 :] for place in range(k)]
    columns = supports.columns([*current.groups, *pool])
    if not pool or not point.curvature.any():
        return []
    if len(columns) > MAX_FACTORED:
        return [(*base, pool[0]) for base in bases]
    hessian = Hessian(method.design, method.loss, point, columns).dense() + 2 * method.terms.ridge * np.eye(
        len(columns)
    )
    right = gradient[columns] + hessian @ coef[columns]
    norming = np.maximum(hessian.diagonal(), 1e-200) ** -0.5
    hessian = hessian * np.outer(norming, norming)
    places = [np.searchsorted(columns, supports.members(group)) for group in pool]
    kept = (np.searchsorted(columns, supports.columns(base)) for base in bases)
    gains = np.array([_gains(hessian, right * norming, base, places) for base in kept])
    order = np.argsort(-gains, axis=None, kind="stable")[:TRIALS].tolist()
    return [(*bases[move // len(pool)], pool[move % len(pool)]) for move in order]


def _gains(hessian: Floats, right: Floats, base: Indices, groups: list[Indices]) -> Floats:
    """right @ inverse(hessian) @ right, on the columns of `base` together with those of each group."""
    factor = upper_root(hessian[np.ix_(base, base)] + DAMPING * np.eye(len(base))).T if len(base) else np.eye(0)
    solved = np.linalg.solve(factor, np.column_stack([hessian[base], right[base]]))
    explained, fitted = solved[:, :-1].T, solved[:, -1]
    left = right - explained @ fitted
    gains = np.full(len(groups), fitted @ fitted)
    sizes = np.array([len(group) for group in groups])
    for size in np.unique(sizes).tolist():
        alike = np.flatnonzero(sizes == size)
        at = np.array([groups[place] for place in alike.tolist()])
        schur = hessian[at[:, :, None], at[:, None, :]] - explained[at] @ explained[at].transpose(0, 2, 1)
        steps = np.linalg.solve(schur + DAMPING * np.eye(size), left[at][..., None])[..., 0]
        gains[alike] += (steps * left[at]).sum(1)
    return gains
