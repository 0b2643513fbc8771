"""The loss's quadratic model on a whole working set, by proximal points and semismooth Newton steps.

Among nearly collinear groups, such as the channels of a spectrum, the weight has to move from one group to its
neighbour. Sweeps do that very slowly, and a Newton step on the nonzero groups sees only a small neighbourhood of each
norm. This is the augmented Lagrangian method of Li, Sun and Toh (2018), which needs neither.

A proximal point minimises the model plus sum((x - centre)**2 / steps) / 2. With g the model's negative gradient, it is
the x(v) = prox(centre + steps * g(v)) at which x(v) = v. That v minimises a convex function with the gradient
H @ (v - x(v)), so Newton's method with a line search finds it.
"""

import numpy as np

from structsparse_ext._solver.cancel import poll

from ..._base.checks import Floats, Indices, Mask, sum_by
from ...structures.blocks import BlockForm
from ...structures.membership import offsets
from ...structures.sets import SetFamily
from .hessian import Hessian
from .member_hessian import MemberHessian

FIRST_STEP = 1e3  # over a group's curvature
MAX_STEP = 1e13
GROWTH = 10
MAX_NEWTON_STEPS = 150
INNER_SHARE = 0.3  # of the move to a proximal point, to which that point is found
GAIN = 1e-4  # of the first error in the optimality conditions, at which the method stops
ROUNDING = 1e-14  # of the gradient
SEARCH_STEPS = 30
SEARCH_SHARE = 0.1  # of the first slope along a Newton step, at which the line search stops


class ProximalPoints:
    """`working` lists whole groups of `blocks` by their members' positions, in increasing order."""

    def __init__(
        self, blocks: SetFamily, l1_weights: Floats | None, positive: Mask | None, working: Indices, alpha: float
    ) -> None:
        groups, self.owners = np.unique(blocks.owners[working], return_inverse=True)
        self.columns = blocks.members[working]
        self.distinct, self.which = np.unique(self.columns, return_inverse=True)
        self.factors = np.ones(len(working)) if blocks.factors is None else blocks.factors[working]
        # The working set as blocks of its own, with alpha in their weights.
        starts = offsets(np.bincount(self.owners))
        self.sets = SetFamily(blocks.width, starts, self.columns, alpha * blocks.weights[groups])
        cuts = None if l1_weights is None else alpha * l1_weights[working]
        self.penalty = BlockForm(self.sets, cuts).penalty(positive)

    def _prox(self, point: Floats, steps: Floats) -> Floats:
        return self.penalty.stepped(1 / steps, 1.0, np.zeros(len(point)), point / steps)

    def minimize(self, hessian: Hessian, ridges: Floats, start: Floats, by_column: Floats) -> tuple[Floats, bool]:
        """The new members, and whether they are near the minimum. `by_column` is the negative gradient at `start`."""
        matrix = MemberHessian.of(hessian, ridges, self.which, self.factors)
        curvatures = (sum_by(self.owners, np.abs(matrix.diagonal())) / np.bincount(self.owners))[self.owners] + 1e-100
        gradient = by_column[self.columns] * self.factors
        norming = curvatures**-0.5
        plain = (self._prox(start + gradient / curvatures, 1 / curvatures) - start) * curvatures
        goal = max(GAIN * np.linalg.norm(plain * norming), ROUNDING * np.linalg.norm(gradient * norming))
        centre = v = start
        step = FIRST_STEP
        for _ in range(MAX_NEWTON_STEPS):
            poll()
            steps = step / curvatures
            x = self._prox(centre + steps * gradient, steps)
            slopes = matrix.times(v - x)
            error, move = np.linalg.norm(slopes * norming), np.linalg.norm((x - centre) / steps * norming)
            if error + move <= goal:
                return x, True
            if error <= max(INNER_SHARE * move, goal / 2):
                centre, step = x, min(GROWTH * step, MAX_STEP)
                continue
            direction = x - v + self._correction(matrix, x, slopes, steps)
            image = matrix.times(direction)
            length = self._search(centre + steps * gradient, steps, v, direction, image)
            if not length:
                break
            v, gradient = v + length * direction, gradient - length * image
        return centre, False

    def _correction(self, matrix: MemberHessian, x: Floats, slopes: Floats, steps: Floats) -> Floats:
        """The inverse Jacobian of the proximal step is the identity plus `steps` times the penalty's Hessian at x."""
        correction = np.zeros(len(x))
        if (moving := x != 0).any():
            lengths = self.sets.part_norms(x)[self.owners[moving]]
            across = self.sets.weights[self.owners[moving]] / lengths
            owners = np.unique(self.owners[moving], return_inverse=True)[1]
            across[np.bincount(owners)[owners] == 1] = 0
            along = np.sqrt(across) * x[moving] / lengths
            correction[moving] = matrix.restricted(moving).inverse(across + 1 / steps[moving], along, owners)(
                slopes[moving]
            )
        return correction

    def _search(self, point: Floats, steps: Floats, v: Floats, direction: Floats, image: Floats) -> float:
        """A length at which the slope, which rises with it, is nearly 0 or still below."""

        def slope(length: float) -> float:
            return float(image @ (v + length * direction - self._prox(point - length * steps * image, steps)))

        first = slope(0)
        if not first < 0:
            return 0.0
        low, high, length = 0.0, 1.0, 1.0
        for _ in range(SEARCH_STEPS):
            found = slope(length)
            if abs(found) <= -SEARCH_SHARE * first or (found < 0 and length == 1):
                return length
            low, high = (length, high) if found < 0 else (low, length)
            length = (low + high) / 2
        return low
