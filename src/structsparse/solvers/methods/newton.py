"""A Newton step on the nonzero groups, for problems on which sweeps converge slowly."""

import numpy as np

from ..._base.checks import Floats, Indices, Mask, sum_by
from ..._base.threads import spans
from ..._matrix.data import CHUNK
from ...losses import BoundLoss, Point
from ...structures.membership import offsets
from ...structures.sets import SetFamily
from ..designs.stored import Design
from .hessian import Hessian
from .linear_systems import Inverse, cholesky_inverse, conjugate_gradients
from .member_hessian import MAX_SYSTEM, MemberHessian

MAX_BOUNDS = 100  # that one step may reach
MAX_ITERATIVE_BOUNDS = 2
ITERATIVE_RTOL = 1e-4
MAX_PRODUCTS = 300
ITERATIVE_DAMPING = 1e-10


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
        self.groups = groups = np.flatnonzero(sizes)
        self.sizes = sizes[groups]
        self.owners = np.repeat(np.arange(len(groups)), self.sizes)
        self.starts = offsets(self.sizes)
        self.columns = blocks.members[self.at]
        self.distinct, self.which = np.unique(self.columns, return_inverse=True)
        self.x = x[self.at]
        self.factors = np.ones(len(self.at)) if blocks.factors is None else blocks.factors[self.at]
        self.thresholds = alpha * blocks.weights[groups]
        self.lengths = np.where(self.thresholds > 0, norms[groups], np.inf)
        self.directions = self.x / self.lengths[self.owners]
        self.penalty_curvature = (self.thresholds / self.lengths)[self.owners]  # across a group's direction
        self.bends = np.zeros(len(groups))  # minus the penalty's curvature along that direction, if it is concave
        self.l1_slopes = None if l1_weights is None else alpha * l1_weights[self.at] * np.sign(self.x)

    def across(self, v: Floats) -> Floats:
        """The part of v that is orthogonal to each group's direction."""
        return v - self.directions * np.add.reduceat(self.directions * v, self.starts[:-1])[self.owners]

    def penalty_hessian(self) -> tuple[Floats, Floats]:
        """It is diag(the first), less outer(the second, the second) within each group."""
        across = self.penalty_curvature * (self.sizes > 1)[self.owners]
        return across, np.sqrt(across + self.bends[self.owners]) * self.directions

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


def newton_step(
    design: Design, loss: BoundLoss, point: Point, support: Support, gradient: Floats, ridges: Floats | float
) -> Floats:
    """The new values of the support's members. Under a concave penalty the step need not descend."""
    hessian = Hessian(design, loss, point, support.distinct)
    ridges = np.broadcast_to(ridges, design.d)[support.distinct]
    size, count = len(support.at), len(support.sizes)
    # The n x n form needs a penalty that curves across every group's direction, and no other.
    by_rows = (
        size > max(1.3 * design.n, count) and not (ridges.any() or support.bends.any()) and support.thresholds.all()
    )
    if by_rows and hessian.has_blocks and design.outputs == 1 and max(design.n, count) <= MAX_SYSTEM:
        inverse = _row_inverse(support, design, hessian.weighted_means()[support.which], point.curvature)
    elif MemberHessian.is_affordable(hessian, size, count):
        matrix = MemberHessian.of(hessian, ridges, support.which, support.factors)
        inverse = matrix.inverse(*support.penalty_hessian(), support.owners)
    else:
        return support.step(_iterative_inverse(support, hessian, ridges), gradient, MAX_ITERATIVE_BOUNDS)
    return support.step(inverse, gradient, MAX_BOUNDS)


def _iterative_inverse(support: Support, hessian: Hessian, ridges: Floats) -> Inverse:
    which, factors, owners = support.which, support.factors, support.owners
    across, along = support.penalty_hessian()
    diagonal = (hessian.rough_diagonal + 2 * ridges)[which] * factors**2 + across * (1 - support.directions**2) + 1e-100

    def times(vector: Floats) -> Floats:
        coefs = sum_by(which, vector * factors)
        curved = (hessian.times(coefs) + 2 * ridges * coefs)[which] * factors
        return (
            curved + (across + ITERATIVE_DAMPING * diagonal) * vector - along * sum_by(owners, along * vector)[owners]
        )

    return lambda right: conjugate_gradients(times, diagonal, right, ITERATIVE_RTOL, MAX_PRODUCTS)[0]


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
