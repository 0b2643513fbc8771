"""The group Lasso solver: working sets, compiled block descent, and a duality gap from the data itself."""

from math import inf, prod

import numpy as np

from .._checks import Floats, Indices
from ..structures.sets import SetFamily
from .base import LinearSolver, Patience, Solution
from .design import Design
from .losses import Loss, Point
from .newton import newton_seconds, newton_step
from .screening import Screen
from .working_set import WorkingSet

FIRST_GROUPS = 16  # a working set starts with this many, and at most doubles
HISTORY = 3  # solutions from which a path's next is extrapolated
ACCELERATE = True


class BlockSolver(LinearSolver):
    """Proximal Newton: minimise the loss's quadratic model on a working set, then search along the step.

    The state is the latent vector `x`, its `coef` and `point`, the loss's negative `gradient` by column,
    which is an estimate where `exact` is False, and each group's score, norm(gradient) / weight.
    """

    def __init__(self, design: Design, family: SetFamily, loss: Loss, null: Point, ridge: float, q: float) -> None:
        super().__init__(design, family, loss, null, ridge, q)
        self.sets = self.blocks = family
        self.always = np.zeros(0, np.int64)
        if len(free := self.free.columns) or family.unpenalized:
            # All unpenalised columns form one block, after the groups.
            self.blocks = SetFamily(
                design.d,
                np.r_[family.starts, family.starts[-1] + len(free)],
                np.r_[family.members, free],
                np.r_[np.where(family.weights > 0, family.weights, inf), 0],
            )
            self.always = np.array([family.count] if len(free) else [], np.int64)
        self.working_set = WorkingSet(design, self.blocks, loss.fit_intercept, ridge)
        self.screen = Screen(design, self.blocks, loss.weights)
        # A fixed random order decorrelates neighbouring groups, and keeps a sweep the same map.
        self.turn = np.random.default_rng(0).permutation(self.blocks.count)
        self.x = np.zeros(len(self.blocks.members))
        self.x[len(family.members) :] = self.first_coef[free]
        self.coef, self.point, self.gradient = self.first_coef.copy(), self.first_point, self.first_gradient.copy()
        self.exact = np.ones(design.d, bool)
        self.screen.anchor(self.point.pull, self.gradient + 2 * ridge * self.coef)
        self._score()
        self.history = [(self.alpha_max, self.x.copy(), self.scores)]
        self.needs_newton = False

    def start_from(self, coef: Floats, latent: Floats | None) -> None:
        latent = self.sets.any_latent(coef) if latent is None else latent
        self.x[: len(latent)] = np.where(self.blocks.weights[self.sets.owners] < inf, latent, 0)
        self.x[len(latent) :] = (coef - self.sets.assemble(self.x[: len(latent)]))[self.free.columns]
        self.coef = self.blocks.assemble(self.x)
        self.point = self.point_at(self.coef)
        self._settle()
        self.gradient = self.design.correlate(self.point.pull) - 2 * self.ridge * self.coef
        self._score()
        self.history = []

    def _score(self) -> None:
        self.scores = self.blocks.operator_norms(self.gradient)
        self.scores[self.always] = 0
        self.sizes = self.blocks.penalties(self.x)

    def _gap(self, alpha: float, dual_norm: float) -> tuple[float, float]:
        squares = float(self.coef @ self.coef) if self.ridge else 0.0
        return self.gap(self.point, alpha, float(self.sizes.sum()), dual_norm, squares)

    def _objective(self, alpha: float, point: Point, sizes: Floats, coef: Floats) -> float:
        return point.value + alpha * float(sizes.sum()) + (self.ridge * float(coef @ coef) if self.ridge else 0)

    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        guess, expected = self._extrapolate(alpha)
        sweeps, patience, gap, shrink = 0, Patience(8), inf, 0.0
        if guess is None and self.exact.all():
            gap, shrink = self._gap(alpha, float(self.scores.max()))
        self.used_newton = False
        while gap > tol and sweeps < max_iter:
            groups, entering, complete = self._choose(alpha, expected)
            at = self.blocks.kernel.positions(groups)
            columns = self._columns(at)
            # A set that will change again is not worth solving precisely.
            goal = tol if guess is not None or not entering else max(tol, gap * (1e-3 if complete else 0.05))
            sweeps += self._solve_on(groups, at, columns, alpha, min(goal, 0.1), guess, max_iter - sweeps, gap)
            guess = expected = None
            values = self.gradient[columns] + 2 * self.ridge * self.coef[columns]
            self.gradient, exact = self.screen.correlations(self.point.pull, columns, values, alpha)
            self.exact[:] = exact is None
            if exact is not None:
                self.exact[exact] = True
            if self.ridge:
                self.gradient -= 2 * self.ridge * self.coef
            self._score()
            gap, shrink = self._gap(alpha, float(self.scores.max()))
            if self.separates or patience.exhausted(gap, self._objective(alpha, self.point, self.sizes, self.coef)):
                break
        self.needs_newton = self.used_newton
        self.history = [*(old for old in self.history[1 - HISTORY :] if old[0] > alpha), (alpha, self.x.copy(), self.scores)]
        latent = self.sets.with_free(self.x[: len(self.sets.members)].copy(), self.coef)
        return Solution(self.coef.copy(), latent, self.point, gap, shrink, sweeps)

    def _extrapolate(self, alpha: float) -> tuple[Floats | None, Floats | None]:
        """The latent vector and the scores that the last solutions predict, if alpha continues their path."""
        if len(self.history) < 2:
            return None, None
        (before, older, old_scores), (last, x, scores) = self.history[-2:]
        ahead = (last - alpha) / (before - last)
        if not 0 < ahead < 4:
            return None, None
        guess = x + ahead * (x - older)
        if len(self.history) == HISTORY:
            alphas = [old[0] for old in self.history]
            curved = sum(prod((alpha - b) / (a - b) for b in alphas if b != a) * old for a, old, _ in self.history)
            guess = np.where(self.history[0][1] != 0, curved, guess)
        guess[x == 0] = 0
        return guess, scores + ahead * (scores - old_scores)

    def _choose(self, alpha: float, expected: Floats | None) -> tuple[Indices, bool, bool]:
        """The nonzero groups and the worst others; whether any other enters, and whether all violators do."""
        scores = self.scores if expected is None else expected
        active = np.flatnonzero(self.sizes)
        margin = 0.99 if expected is not None else 0.97
        candidates = np.flatnonzero((scores > margin * alpha) & (self.sizes == 0))
        violators, room = int((scores[candidates] > alpha).sum()), max(FIRST_GROUPS, len(active))
        if len(candidates) > room:
            candidates = candidates[np.argpartition(-scores[candidates], room)[:room]]
        groups = np.concatenate([active, candidates, self.always])
        if not len(groups):
            groups = np.array([self.scores.argmax()])
        return groups[np.argsort(self.turn[groups])], violators > 0, violators <= room

    def _columns(self, at: Indices) -> Indices:
        columns = self.blocks.members[at]
        if not self.blocks.overlaps and not self.design.data.by_rows:
            return columns
        used = np.zeros(self.design.d, bool)
        used[columns] = True
        return np.flatnonzero(used)

    def _refresh(self, columns: Indices) -> None:
        self.gradient[columns] = self.design.correlate(self.point.pull, columns)
        if self.ridge:
            self.gradient[columns] -= 2 * self.ridge * self.coef[columns]

    def _settle(self) -> None:
        if len(self.always):
            before = self.coef[self.free.columns]
            self.point = self.settle(self.point, self.coef)
            self.x[len(self.sets.members) :] += self.coef[self.free.columns] - before

    def _solve_on(
        self,
        groups: Indices,
        at: Indices,
        columns: Indices,
        alpha: float,
        goal: float,
        guess: Floats | None,
        most_sweeps: int,
        gap: float,
    ) -> int:
        """Brings the gap of the problem on `groups` to `goal`, and leaves the gradient exact on `columns`."""
        quadratic, start = self.loss.is_quadratic, None if guess is None else guess[at]

        def evaluate() -> float:
            self._settle()
            self._refresh(columns)
            self._score()
            return self._gap(alpha, float(self.scores[groups].max()))[0]

        if start is not None and not quadratic:  # the model is best where it is made
            self._move(at, columns, start, alpha, 1)
            gap, start = evaluate(), None
        elif len(stale := columns[~self.exact[columns]]):
            self._refresh(stale)
        sweeps, caution, patience = 0, 0.7, Patience(4)
        while sweeps < most_sweeps and (gap > goal or not sweeps):
            model = self.working_set.model(groups, at, alpha, self.x, self.gradient, self.point, not quadratic)
            target = goal * caution if quadratic else max(goal * caution, gap * min(0.1, 3 * gap) if gap < inf else 0)
            allowed = min(self._sweeps_worth_a_newton_step(groups, columns), most_sweeps - sweeps)
            new, count, outcome = model.descend(start, target * self.null.value, allowed, ACCELERATE)
            sweeps, start = sweeps + count, None
            self._move(at, columns, new, alpha, 30)
            gap = evaluate()
            if outcome != "done" and not quadratic:
                self.working_set.forget_curvatures()
            if outcome == "done" and target <= goal:
                caution /= 2
            while outcome != "done" and gap > goal and sweeps < most_sweeps and self._newton(columns, alpha):
                sweeps, previous, gap = sweeps + 1, gap, evaluate()
                if gap > previous / 10:
                    break
            if gap <= goal or self.separates:
                break
            if patience.exhausted(gap, self._objective(alpha, self.point, self.sizes, self.coef)):
                break
        return sweeps

    def _newton_seconds(self, groups: Indices) -> float:
        plain = not self.ridge and not len(self.always)
        return newton_seconds(self.design.n, int(self.blocks.sizes[groups].sum()), len(groups), plain)

    def _sweeps_worth_a_newton_step(self, groups: Indices, columns: Indices) -> int:
        """Sweeping as long as a step would take costs at most twice the better choice."""
        entries = self.design.data.column_counts[columns].sum() if self.design.data.is_sparse else self.design.n * len(columns)
        sweep_seconds = 2e-6 + 3e-7 * len(groups) + (2e-9 if self.design.data.is_sparse else 5e-10) * entries
        worth = self._newton_seconds(groups) / sweep_seconds
        return int(min(max(worth / (4 if self.needs_newton or self.used_newton else 1), 5) + 5, 1000))

    def _newton(self, columns: Indices, alpha: float) -> bool:
        groups = np.concatenate([np.flatnonzero(self.sizes), self.always])
        if not len(groups) or self._newton_seconds(groups) == inf:
            return False
        self.used_newton = True
        weights, centered = self.point.curvature, self.loss.fit_intercept and not self.loss.is_quadratic
        new = newton_step(self.design, self.blocks, groups, self.x, self.gradient, alpha, weights, centered, self.ridge)
        return self._move(self.blocks.kernel.positions(groups), columns, new, alpha, 8)

    def _move(self, at: Indices, columns: Indices, new: Floats, alpha: float, tries: int) -> bool:
        """Goes to `new`, or the first of its halvings that does not raise the objective."""
        blocks, old = self.blocks, self.x[at]
        if not np.isfinite(new).all():
            return False
        members, factors = blocks.members[at], 1 if blocks.factors is None else blocks.factors[at]
        step = np.bincount(members, (new - old) * factors, self.design.d)
        moving = columns[step[columns] != 0]
        change = self.design.times(moving, step[moving])
        ceiling = self._objective(alpha, self.point, self.sizes, self.coef) * (1 + 1e-14)
        for _ in range(tries):
            self.x[at] = new
            point, sizes = self.loss.moved(self.point, change), blocks.penalties(self.x)
            coef = np.bincount(members, new * factors, self.design.d)
            if self._objective(alpha, point, sizes, coef) <= ceiling:
                self.point, self.sizes, self.coef = point, sizes, coef
                return True
            new, change = (new + old) / 2, change / 2
        self.x[at] = old
        return False
