"""A Newton step on the nonzero groups, for problems on which sweeps converge slowly."""

from collections.abc import Callable

import numpy as np

from ..._base.checks import Floats, Indices, sum_by
from ..._base.threads import spans
from ..._matrix.data import CHUNK, EVERY
from ...structures.membership import offsets
from ...structures.sets import SetFamily
from ..design import Design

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
    return 1.2e-3 + 4e-9 * n * size + 4e-11 * (n * size * side + side**3 / 2) + 5e-9 * side**2


class Support:
    """The members of some nonzero or unpenalised groups, where the penalty is smooth."""

    def __init__(self, blocks: SetFamily, groups: Indices, x: Floats, alpha: float) -> None:
        at, self.sizes = blocks.kernel.positions(groups), blocks.sizes[groups]
        self.starts, self.columns, self.x = offsets(self.sizes), blocks.members[at], x[at]
        self.factors = np.ones(len(at)) if blocks.factors is None else blocks.factors[at]
        self.thresholds = alpha * blocks.weights[groups]
        self.lengths = np.where(self.thresholds > 0, np.sqrt(np.add.reduceat(self.x**2, self.starts[:-1])), np.inf)
        self.directions = self.x / np.repeat(self.lengths, self.sizes)
        self.bends = np.repeat(self.thresholds / self.lengths, self.sizes)  # the penalty's curvature across a direction

    def step(self, inverse: Inverse, gradient: Floats) -> Floats:
        """The members' new values."""
        slope = gradient[self.columns] * self.factors - np.repeat(self.thresholds, self.sizes) * self.directions
        step, reached = bounded_step(inverse, slope, self.starts, self.directions, self.lengths)
        new = self.x + step
        for g in reached:
            new[self.starts[g] : self.starts[g + 1]] = 0
        return new

    def inverse_on(self, design: Design, weights: Floats | None, centered: bool, ridge: float) -> Inverse:
        columns, means = self.columns, np.zeros(len(self.columns))
        if centered and weights is not None:
            means = design.correlate(weights, columns) / weights.sum()
        if by_rows(design.n, len(columns), len(self.sizes), not ridge and bool(self.thresholds.all())):
            roots = np.full(design.n, design.n**-0.5) if weights is None else np.sqrt(weights)
            return _row_inverse(self, design, means, roots)
        return self.inverse_from(design.grams(columns[None], self.factors[None], means[None], weights)[0], ridge)

    def inverse_from(self, hessian: Floats, ridge: float) -> Inverse:
        """Adds the penalties to the loss's `hessian`, in place."""
        columns, factors, directions = self.columns, self.factors, self.directions
        if ridge:
            hessian += (columns[:, None] == columns) * (2 * ridge * factors[:, None] * factors)
        for g in np.flatnonzero(self.sizes > 1).tolist():
            block = slice(self.starts[g], self.starts[g + 1])
            hessian[block, block] -= self.bends[block.start] * directions[block, None] * directions[block]
        hessian.flat[:: len(columns) + 1] += self.bends * np.repeat(self.sizes > 1, self.sizes)
        return cholesky_inverse(hessian)


def _row_inverse(support: Support, design: Design, means: Floats, roots: Floats) -> Inverse:
    """Woodbury's identity across the groups' directions, and a Schur complement along them."""
    columns, factors, starts, sizes = support.columns, support.factors, support.starts, support.sizes
    directions, bends = support.directions, support.bends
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
