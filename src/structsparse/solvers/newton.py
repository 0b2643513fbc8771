"""A Newton step on the nonzero groups, for problems on which sweeps converge slowly."""

from collections.abc import Callable

import numpy as np

from .._checks import Floats, Indices, sum_by
from .._data import CHUNK, EVERY
from .._threads import spans
from ..structures.membership import offsets
from ..structures.sets import SetFamily
from .design import Design

LARGEST_SYSTEM = 1400  # three such matrices take 47 MB
Inverse = Callable[[Floats], Floats]


def cholesky_inverse(matrix: Floats, damping: float = 1e-12) -> Inverse:
    """Solves with a positive semidefinite matrix, whose diagonal is raised until it can be factored."""
    from scipy.linalg.lapack import dpotrf, dpotrs

    diagonal = np.maximum(matrix.diagonal(), 1e-100)
    while damping < 10:
        np.fill_diagonal(matrix, diagonal * (1 + damping))
        factor, failed = dpotrf(matrix.T, lower=True, clean=False)
        if not failed:
            return lambda right: dpotrs(factor, right, lower=True)[0]
        damping *= 1000
    return lambda right: (right.T / diagonal).T


def bounded_step(
    inverse: Inverse, gradient: Floats, starts: Indices, directions: Floats, room: Floats
) -> tuple[Floats, list[int]]:
    """Towards inverse(gradient), subject to directions[g] @ step[g] >= -room[g] in each group g.

    A bound that is reached stays active, so the quadratic only falls. Returns the step and those groups.
    """
    step, goal, room = np.zeros(len(gradient)), inverse(gradient), room.copy()
    reached: list[int] = []
    responses: list[Floats] = []
    for _ in range(100):
        approach = -np.add.reduceat(directions * (goal - step), starts[:-1])
        approach[reached] = 0
        crossing = np.flatnonzero(approach > room)
        if not len(crossing):
            return goal, reached
        g = int(crossing[np.argmin(room[crossing] / approach[crossing])])
        share = room[g] / approach[g]
        step += share * (goal - step)
        room = np.maximum(room - share * approach, 0)
        reached.append(g)
        normal = np.zeros(len(gradient))
        normal[starts[g] : starts[g + 1]] = directions[starts[g] : starts[g + 1]]
        response = inverse(normal)
        for earlier in responses:
            response -= (earlier @ normal) * earlier
        if not response @ normal > 0:
            break
        responses.append(response / np.sqrt(response @ normal))
        goal -= response * (normal @ (goal - step) / (response @ normal))
    return step, reached


def by_rows(n: int, size: int, count: int, plain: bool) -> bool:
    """Whether the n x n form is the cheaper. It needs a `plain` problem: no ridge, every group penalised."""
    return plain and size > 1.3 * n and size > count


def newton_seconds(n: int, size: int, count: int, plain: bool) -> float:
    """A rough cost, for deciding between a step and more sweeps; infinite past the memory limit."""
    side = n if by_rows(n, size, count, plain) else size
    if max(side, count) > LARGEST_SYSTEM:
        return np.inf
    return 4e-4 + 4e-9 * n * size + 4e-11 * (n * size * side + side**3 / 2) + 5e-9 * side**2


def newton_step(
    design: Design,
    blocks: SetFamily,
    groups: Indices,
    x: Floats,
    gradient: Floats,
    alpha: float,
    weights: Floats | None,
    centered: bool,
    ridge: float,
) -> Floats:
    """The new values of the members of `groups`, which are nonzero or unpenalised."""
    at, sizes = blocks.kernel.positions(groups), blocks.sizes[groups]
    starts, columns, x = offsets(sizes), blocks.members[at], x[at]
    factors = np.ones(len(at)) if blocks.factors is None else blocks.factors[at]
    thresholds = alpha * blocks.weights[groups]
    lengths = np.where(thresholds > 0, np.sqrt(np.add.reduceat(x * x, starts[:-1])), np.inf)
    directions = x / np.repeat(lengths, sizes)
    bends = np.repeat(thresholds / lengths, sizes)  # the penalty's curvature across each direction
    means = (
        design.correlate(weights, columns) / weights.sum() if centered and weights is not None else np.zeros(len(at))
    )
    if by_rows(design.n, len(at), len(groups), not ridge and bool(thresholds.all())):
        roots = np.full(design.n, design.n**-0.5) if weights is None else np.sqrt(weights)
        inverse = _row_inverse(design, columns, factors, means, roots, starts, directions, bends)
    else:
        hessian = design.grams(columns[None], factors[None], means[None], weights)[0]
        if ridge:
            hessian += (columns[:, None] == columns) * (2 * ridge * factors[:, None] * factors)
        for g in np.flatnonzero(sizes > 1).tolist():
            block = slice(starts[g], starts[g + 1])
            hessian[block, block] -= bends[starts[g]] * directions[block, None] * directions[block]
        hessian.flat[:: len(at) + 1] += bends * np.repeat(sizes > 1, sizes)
        inverse = cholesky_inverse(hessian)
    slope = gradient[columns] * factors - np.repeat(thresholds, sizes) * directions
    step, reached = bounded_step(inverse, slope, starts, directions, lengths)
    for g in reached:
        step[starts[g] : starts[g + 1]] = -x[starts[g] : starts[g + 1]]
    return x + step


def _row_inverse(
    design: Design,
    columns: Indices,
    factors: Floats,
    means: Floats,
    roots: Floats,
    starts: Indices,
    directions: Floats,
    bends: Floats,
) -> Inverse:
    """Woodbury's identity across the groups' directions, and a Schur complement along them."""
    sizes = np.diff(starts)
    owners = np.repeat(np.arange(len(sizes)), sizes)
    distinct, first, which = np.unique(columns, return_index=True, return_inverse=True)
    inner, along = np.eye(design.n), np.zeros((design.n, len(sizes)))
    for span in spans(len(columns), CHUNK // 2 // design.n):
        block = design.block(EVERY, columns[span])
        block -= means[span]
        block *= factors[span] / np.sqrt(bends[span])
        block *= roots[:, None]
        inner += block @ block.T
        block *= directions[span] * np.sqrt(bends[span])
        cuts = np.flatnonzero(np.diff(owners[span], prepend=-1))
        along[:, owners[span][cuts]] += np.add.reduceat(block, cuts, axis=1)
    scaled = along / np.sqrt(bends[starts[:-1]])
    inner -= scaled @ scaled.T
    solve_inner = cholesky_inverse(inner, 1e-15)
    responses = solve_inner(along)
    solve_along = cholesky_inverse(along.T @ responses)

    def across(v: Floats) -> Floats:
        return (v - directions * np.add.reduceat(directions * v, starts[:-1])[owners]) / bends

    def inverse(right: Floats) -> Floats:
        coefs = sum_by(which, across(right) * factors)
        image = solve_inner((design.times(distinct, coefs) - means[first] @ coefs) * roots)
        radial = solve_along(np.add.reduceat(directions * right, starts[:-1]) - along.T @ image)
        image = (image + responses @ radial) * roots
        back = (design.correlate(image, distinct)[which] - means * image.sum()) * factors
        return across(right - back) + directions * radial[owners]

    return inverse
