"""Proximal Newton steps on the columns in use, for operators on which gradient steps are slow."""

from bisect import bisect
from math import inf, log

import numpy as np

from ..._base.checks import Floats, Indices
from ...losses import Point
from ...structures.base import NO_COLUMNS
from ..solutions import Start
from .base import LinearMethod
from .hessian import Hessian
from .linear_systems import upper_root
from .working_model import SolverFor, WorkingModel

MAX_COLUMNS = 2048
ENTRIES_PER_LENGTH = 64  # of a Hessian, per row and column of X; a sweep over more would cost more than a step
MAX_SWEEPS = 1000
FIRST_STEPS = 50  # at one alpha, before a Hessian is begun; most operators never need so many
MIN_PAUSE = 5  # gradient steps between Newton steps; it doubles whenever the gap has not halved
STRETCH = 10  # gradient steps that are taken at a time, unless a Newton step may be due earlier
STAKE = 0.5  # of the products that gradient steps would still take, which may go into a Hessian
DAMPING = 1e-12  # of the curvature at the start, which keeps the Hessian definite


class WorkingNewton:
    """Holds the loss's Hessian on some columns, from two products for each.

    A gradient step earns the right to measure one column, so the products at most double if Newton's steps are no help.
    """

    def __init__(self, method: LinearMethod, solver_for: SolverFor) -> None:
        self.method = method
        self.solver_for = solver_for
        design = method.design
        self.most = min(MAX_COLUMNS, int((ENTRIES_PER_LENGTH * (method.loss.size + design.d)) ** 0.5))
        self.credit = 0
        self.columns = NO_COLUMNS
        self.hessian: Floats = np.empty((0, 0))
        self.measured_at = method.null

    def covers(self, coef: Floats, point: Point, worth: float) -> bool:
        """Extends the Hessian to the columns in use, if that has been earned and takes at most `worth` of them."""
        used = np.flatnonzero(coef)
        if not 0 < len(used) <= self.most:
            return False
        new = np.setdiff1d(used, self.columns)
        budget = min(self.credit, worth)
        if len(new) > budget:
            return False
        kept = np.isin(self.columns, used) | (len(self.columns) + len(new) <= self.most)
        if not kept.any() or (not self.method.loss.is_quadratic and len(used) <= budget):
            kept[:] = False
            new = used
            self.measured_at = point
        self._measure(kept.nonzero()[0], new)
        return True

    def _measure(self, kept: Indices, new: Indices) -> None:
        columns = np.append(self.columns[kept], new)
        hessian = np.empty((len(columns), len(columns)))
        hessian[: len(kept), : len(kept)] = self.hessian[np.ix_(kept, kept)]
        hessian[len(kept) :] = Hessian(self.method.design, self.method.loss, self.measured_at, columns).last_rows(
            len(new)
        )
        hessian[:, len(kept) :] = hessian[len(kept) :].T
        self.columns = columns
        self.hessian = hessian
        self.credit -= len(new)

    def least(
        self, coef: Floats, latent: Floats, point: Point, alpha: float, ridges: Floats | float, accuracy: float
    ) -> tuple[Floats, Floats]:
        """The penalised minimum of the quadratic model about `coef`, and its decomposition."""
        from scipy.linalg import solve_triangular

        method, design, columns = self.method, self.method.design, self.columns
        typical = method.null.curvature.sum() * design.stds[columns] ** 2
        root = upper_root(self.hessian + np.diag(DAMPING * (typical + self.hessian.diagonal())))
        targets = solve_triangular(root, design.correlate(point.residual, columns), trans="T") + root @ coef[columns]
        model = WorkingModel(root, targets, columns, method.family, 1, ridges, design.positive)
        return model.least(alpha, Start(coef, latent), accuracy, self.solver_for, MAX_SWEEPS)[:2]


class Schedule:
    """When to take a Newton step, at one alpha."""

    def __init__(self, newton: WorkingNewton | None, tol: float) -> None:
        self.newton = newton
        self.tol = tol
        self.next = MIN_PAUSE if newton and len(newton.columns) else FIRST_STEPS
        self.pause = MIN_PAUSE
        self.last_gap = inf  # the least at a Newton step
        self.steps = [0]
        self.gaps = [1.0]  # the least so far, after so many steps

    def stretch(self, steps: int) -> int:
        """The gradient steps to take before the next look."""
        return STRETCH if self.newton is None else min(max(self.next - steps, MIN_PAUSE), STRETCH)

    def is_due(self, steps: int, gap: float) -> bool:
        """Takes note of the gap."""
        if self.newton is None:
            return False
        self.newton.credit += steps - self.steps[-1]
        self.steps.append(steps)
        self.gaps.append(min(gap, self.gaps[-1]))
        return steps >= self.next and self.gaps[-1] > self.tol

    def prepare(self, coef: Floats, point: Point) -> bool:
        """Whether the Hessian is worth its cost, and so is ready for a step that is due."""
        if self.newton is None or not self.newton.covers(coef, point, STAKE * self._steps_to_go()):
            return False
        self.pause = MIN_PAUSE if self.gaps[-1] < self.last_gap / 2 else 2 * self.pause
        self.next = self.steps[-1] + self.pause
        self.last_gap = self.gaps[-1]
        return True

    def _steps_to_go(self) -> float:
        """At the rate of the later half of the steps so far."""
        half = bisect(self.steps, self.steps[-1] // 2) - 1
        fall = log(self.gaps[half] / self.gaps[-1])
        return (self.steps[-1] - self.steps[half]) * log(self.gaps[-1] / self.tol) / fall if fall else inf
