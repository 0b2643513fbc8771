"""A Newton step on the nonzero groups, for problems on which sweeps converge slowly."""

from collections.abc import Callable

import numpy as np

from ..._base.checks import Floats, Indices, Mask, sum_by
from ..._base.threads import spans
from ..._matrix.data import CHUNK
from ...losses import BoundLoss, Point
from ...structures.membership import offsets
from ...structures.sets import SetFamily
from ..design import Design

LARGEST_SYSTEM = 1400  # three such matrices take 47 MB; a larger system is solved by conjugate gradients
MOST_BOUNDS = 100  # that one step may reach
MOST_ITERATIVE_BOUNDS = 2
Inverse = Callable[[Floats], Floats]


def conjugate_gradients(times: Inverse, diagonal: Floats | None, right: Floats, rtol: float, most: int) -> Floats:
    from scipy.sparse.linalg import LinearOperator, cg

    shape = len(right), len(right)
    norming = np.ones(len(right)) if diagonal is None else diagonal**-0.5
    operator = LinearOperator(shape, lambda v: norming * times(norming * v), dtype=float)
    return norming * cg(operator, norming * right, rtol=rtol, atol=1e-16, maxiter=most)[0]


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
    inverse: Inverse, gradient: Floats, starts: Indices, directions: Floats, room: Floats, most: int
) -> tuple[Floats, list[int]]:
    """Towards inverse(gradient), subject to directions[g] @ step[g] >= -room[g] in each group g.

    A bound that is reached stays active, so the quadratic only falls. Returns the step and those groups.
    """
    step = np.zeros(len(gradient))
    goal = inverse(gradient)
    reached: list[int] = []
    responses: list[Floats] = []
    for _ in range(most):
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


class Support:
    """The members where the penalty is smooth: those of the nonzero groups, less the zeros at a corner.

    An l1 term makes a corner, and so does a sign constraint.
    """

    def __init__(
        self, blocks: SetFamily, l1_weights: Floats | None, positive: Mask | None, x: Floats, alpha: float
    ) -> None:
        corners = np.zeros(len(x), bool) if l1_weights is None else l1_weights > 0
        if positive is not None:
            corners |= positive[blocks.members]
        norms = blocks.part_norms(x)
        moving = ((norms > 0) | (blocks.weights == 0))[blocks.owners]
        self.at = np.flatnonzero(moving & ((x != 0) | ~corners))
        self.corners = corners[self.at]
        sizes = np.bincount(blocks.owners[self.at])
        groups = np.flatnonzero(sizes)
        self.sizes = sizes[groups]
        self.owners = np.repeat(np.arange(len(groups)), self.sizes)
        self.starts = offsets(self.sizes)
        self.columns = blocks.members[self.at]
        self.x = x[self.at]
        self.factors = np.ones(len(self.at)) if blocks.factors is None else blocks.factors[self.at]
        self.thresholds = alpha * blocks.weights[groups]
        self.lengths = np.where(self.thresholds > 0, norms[groups], np.inf)
        self.directions = self.x / self.lengths[self.owners]
        self.penalty_curvature = (self.thresholds / self.lengths)[self.owners]  # across a group's direction
        self.l1_slopes = None if l1_weights is None else alpha * l1_weights[self.at] * np.sign(self.x)

    def across(self, v: Floats) -> Floats:
        """The part of v that is orthogonal to each group's direction."""
        return v - self.directions * np.add.reduceat(self.directions * v, self.starts[:-1])[self.owners]

    def step(self, inverse: Inverse, gradient: Floats, most_bounds: int) -> Floats:
        """The members' new values. A group, or a member under an l1 term, stops where it reaches zero."""
        slope = gradient[self.columns] * self.factors - self.thresholds[self.owners] * self.directions
        starts, directions, room = self.starts, self.directions, self.lengths
        if self.l1_slopes is not None:
            slope -= self.l1_slopes
            bounded = self.corners | ((self.sizes == 1) & (self.thresholds > 0))[self.owners]
            starts = np.arange(len(slope) + 1)
            directions = np.sign(self.x)
            room = np.where(bounded, np.abs(self.x), np.inf)
        step, reached = bounded_step(inverse, slope, starts, directions, room, most_bounds)
        new = self.x + step
        for g in reached:
            new[starts[g] : starts[g + 1]] = 0
        new[self.corners & (new * self.x < 0)] = 0  # by rounding
        return new


class Newton:
    def __init__(
        self, design: Design, loss: BoundLoss, blocks: SetFamily, l1_weights: Floats | None, ridge: float
    ) -> None:
        self.design = design
        self.loss = loss
        self.blocks = blocks
        self.l1_weights = l1_weights
        self.ridge = ridge

    def step(self, x: Floats, gradient: Floats, point: Point, alpha: float) -> Floats | None:
        support = Support(self.blocks, self.l1_weights, self.design.positive, x, alpha)
        size = len(support.at)
        count = len(support.sizes)
        if not size or not point.curvature.any():
            return None
        # The n x n form needs a penalty that curves across every group's direction, and no other.
        by_rows = size > max(1.3 * self.design.n, count) and not self.ridge and support.thresholds.all()
        if max(self.design.n if by_rows else size, count) > LARGEST_SYSTEM or not self.loss.has_diagonal_hessian:
            x[support.at] = support.step(self._iterative_inverse(support, point), gradient, MOST_ITERATIVE_BOUNDS)
            return x
        means = np.zeros(size)
        if self.loss.fit_intercept and not self.loss.is_quadratic:
            distinct, which = np.unique(support.columns, return_inverse=True)
            means = self.design.correlate(point.curvature, distinct)[which] / point.curvature.sum()
        if by_rows:
            inverse = _row_inverse(support, self.design, means, point.curvature)
        else:
            inverse = self._column_inverse(support, self.design.gram(support.columns, means, point.curvature))
        x[support.at] = support.step(inverse, gradient, MOST_BOUNDS)
        return x

    def _column_inverse(self, support: Support, hessian: Floats) -> Inverse:
        """From the Gram matrix of the support's columns, which it overwrites."""
        if self.ridge:
            hessian += (support.columns[:, None] == support.columns) * (2 * self.ridge)
        if self.blocks.factors is not None:
            hessian *= support.factors[:, None] * support.factors
        for g in np.flatnonzero(support.sizes > 1).tolist():
            block = slice(support.starts[g], support.starts[g + 1])
            direction = support.directions[block]
            hessian[block, block] -= support.penalty_curvature[block.start] * direction[:, None] * direction
        hessian.flat[:: len(hessian) + 1] += support.penalty_curvature * (support.sizes > 1)[support.owners]
        return cholesky_inverse(hessian)

    def _iterative_inverse(self, support: Support, point: Point) -> Inverse:
        design = self.design
        distinct, which = np.unique(support.columns, return_inverse=True)
        variances = point.curvature.sum() * design.spreads[support.columns] ** 2 + 2 * self.ridge
        diagonal = variances * support.factors**2 + support.penalty_curvature * (1 - support.directions**2) + 1e-100

        def hessian_times(v: Floats) -> Floats:
            coefs = sum_by(which, v * support.factors)
            curved = design.correlate(self.loss.hessian_times(point, design.times(distinct, coefs)), distinct)
            curved += 2 * self.ridge * coefs
            return (
                curved[which] * support.factors + support.penalty_curvature * support.across(v) + 1e-10 * diagonal * v
            )

        return lambda right: conjugate_gradients(hessian_times, diagonal, right, 1e-4, 300)


def _row_inverse(support: Support, design: Design, means: Floats, weights: Floats) -> Inverse:
    """Woodbury's identity across the groups' directions, and a Schur complement along them."""
    from scipy import sparse

    columns, factors, starts, owners = support.columns, support.factors, support.starts, support.owners
    directions, curvature = support.directions, support.penalty_curvature
    distinct, first, which = np.unique(columns, return_index=True, return_inverse=True)
    inner = np.eye(design.n)
    along = np.zeros((len(support.sizes), design.n))
    for span in spans(len(columns), CHUNK // 2 // design.n):
        block = design.weighted_columns(columns[span], means[span], weights)
        block *= (factors[span] / np.sqrt(curvature[span]))[:, None]
        inner += block.T @ block
        mix = directions[span] * np.sqrt(curvature[span])
        along += sparse.csc_array((mix, owners[span], np.arange(len(mix) + 1)), (len(along), len(mix))) @ block
    scaled = along / np.sqrt(curvature[starts[:-1], None])
    inner -= scaled.T @ scaled
    along = along.T
    roots = np.sqrt(weights)
    solve_inner = cholesky_inverse(inner, 1e-15)
    responses = solve_inner(along)
    solve_along = cholesky_inverse(along.T @ responses)

    def inverse(right: Floats) -> Floats:
        coefs = sum_by(which, support.across(right) / curvature * factors)
        image = solve_inner((design.times(distinct, coefs) - means[first] @ coefs) * roots)
        radial = solve_along(np.add.reduceat(directions * right, starts[:-1]) - along.T @ image)
        image = (image + responses @ radial) * roots
        back = (design.correlate(image, distinct)[which] - means * image.sum()) * factors
        return support.across(right - back) / curvature + directions * radial[owners]

    return inverse
