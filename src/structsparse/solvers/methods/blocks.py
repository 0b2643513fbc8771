"""The group Lasso solver: working sets, compiled block descent, and a duality gap from the data itself."""

from collections.abc import Callable
from functools import cached_property
from math import ceil, inf, log2

import numpy as np

from structsparse_ext._iterate import Iterate
from structsparse_ext._sampler import row_hashes

from ..._base.checks import Floats, Indices
from ..._matrix.data import EVERY
from ...structures.sets import SetFamily
from ..base import LinearSolver, Patience, Solution, Sparse
from ..design import Design
from ..losses import Loss, Point
from .newton import Inverse, Support, newton_seconds
from .screening import Screen
from .working_set import WorkingSet

FIRST_GROUPS = 8  # the room for new groups in a working set is this, or GROWTH times the nonzero ones
GROWTH = 2.0
FIRST_ENTRIES = 2**15  # or as many groups as hold this much of X: sweeping them costs less than one more round
LONG_JUMP = 32  # a ratio of alphas
MOST_STONES = 20
ACCELERATE = EXTRAPOLATE = True  # the benchmarks turn these off, to show what they are worth


def _lagrange(at: float, a: float, b: float, c: float) -> tuple[float, float, float]:
    """The weights of the values at a, b and c in their parabola's value `at`."""
    first, second = (at - b) / (a - b) * (at - c) / (a - c), (at - a) / (b - a) * (at - c) / (b - c)
    return first, second, 1 - first - second


class BlockSolver(LinearSolver):
    """Proximal Newton: minimise the loss's quadratic model on a working set, then search along the step.

    `Iterate` describes the arrays, which it shares with this class.
    """

    resolution = 0.0  # a rise in the objective that rounding could explain, beyond its last digits

    def __init__(self, design: Design, family: SetFamily, loss: Loss, null: Point, ridge: float, q: float) -> None:
        super().__init__(design, family, loss, null, ridge, q)
        self.sets = self.blocks = family
        if family.unpenalized:  # all unpenalised columns form one block, after the groups
            self.blocks = SetFamily(
                design.d,
                np.r_[family.starts, family.starts[-1] + len(self.free.columns)],
                np.r_[family.members, self.free.columns],
                np.r_[np.where(family.weights > 0, family.weights, inf), 0],
            )
        blocks = self.blocks
        group_entries = design.data.entries / design.d * len(blocks.members) / blocks.count
        self.least_room = max(FIRST_GROUPS, int(FIRST_ENTRIES / (group_entries + 1000)))
        self.working_set = WorkingSet(design, blocks, loss.fit_intercept, ridge)
        self.screen = Screen(design, blocks, loss.weights)
        self.x = np.concatenate([np.zeros(len(family.members)), self.first_coef[self.free.columns]])
        self.coef, self.point, self.gradient = self.first_coef.copy(), self.first_point, self.first_gradient.copy()
        self.exact, self.sizes = np.ones(design.d, bool), np.zeros(blocks.count)
        # A fixed, scattered order decorrelates neighbouring groups, and keeps a sweep the same map.
        turn = np.argsort(row_hashes(0, 0, blocks.count)[0], kind="stable")
        arrays = self.x, self.coef, self.gradient, self.exact, np.zeros(blocks.count), self.sizes
        self.state = Iterate(blocks.kernel, blocks.weights, turn, *arrays)
        self.state.score(True)
        self._anchor()
        self.solved = [self.alpha_max]  # the last alphas, newest first
        self.complete = True  # the gradient is exact on all columns
        self.needed_newton = self.used_newton = False

    def start_from(self, coef: Floats, latent: Floats | None) -> None:
        latent = self.sets.any_latent(coef) if latent is None else latent
        self.x[: len(latent)] = np.where(self.blocks.weights[self.sets.owners] < inf, latent, 0)
        self.x[len(latent) :] = (coef - self.sets.assemble(self.x[: len(latent)]))[self.free.columns]
        self.coef[:], self.sizes[:] = self.blocks.assemble(self.x), self.blocks.penalties(self.x)
        self.point = self.point_at(self.coef)
        self.gradient[:] = self._correlations(None) - 2 * self.ridge * self.coef
        self.state.score(True)
        self.solved, self.settled = [], not len(self.free.columns)

    def _anchor(self) -> None:
        if self.screen.active:
            self.screen.anchor(self.point.residual, self.gradient + 2 * self.ridge * self.coef)

    def _gap(self, alpha: float, dual_norm: float) -> tuple[float, float]:
        return self.gap(self.point, alpha, self.state.norm, dual_norm, self.state.squares)

    def _objective(self, alpha: float, point: Point) -> float:
        return point.value + alpha * self.state.norm + self.ridge * self.state.squares

    def iterate(self, alpha: float, tol: float, max_iter: int) -> Solution:
        if not self.solved and self._objective(alpha, self.point) > self.null.value:  # a start worse than none
            self.start_from(self.first_coef, None)
            self.solved = [self.alpha_max]
        spent = 0
        for stone in self._stepping_stones(alpha):
            if (allowed := (max_iter - spent) // 2) and not self.separates:
                spent += self._descend_to(stone, max(tol, 0.05 * stone / self.alpha_max), allowed).n_iter
        solution = self._descend_to(alpha, tol, max_iter - spent)
        solution.n_iter += spent
        return solution

    def _stepping_stones(self, alpha: float) -> list[float]:
        """A long jump in alpha lets in far too many groups, so it is made as a short, rough path."""
        if not self.solved or self.solved[0] < LONG_JUMP * alpha:
            return []
        steps = min(ceil(log2(self.solved[0]) - log2(alpha)), MOST_STONES)
        return np.geomspace(self.solved[0], max(alpha, self.solved[0] / 2**steps), steps + 1)[1:-1].tolist()

    def _descend_to(self, alpha: float, tol: float, max_iter: int) -> Solution:
        state, solved = self.state, self.solved
        ahead = (solved[0] - alpha) / (solved[1] - solved[0]) if len(solved) > 1 and EXTRAPOLATE else 0.0
        ahead = ahead if 0 < ahead < 4 else 0.0
        violators, room = state.choose(alpha, 0.99 if ahead else 0.97, ahead, self.least_room, GROWTH)
        guess: Floats | None = state.advance(ahead, _lagrange(alpha, *solved) if len(solved) == 3 else (0, 0, 0))
        sweeps, patience, gap, shrink = 0, Patience(8), inf, 0.0
        if not ahead:
            guess = None
            state.exchange(self.x[state.at])
            if self.exact.all():
                gap, shrink = self._gap(alpha, state.score(True))
        self.needed_newton, self.used_newton = self.used_newton, False
        while gap > tol:
            # A set that will change again is not worth solving precisely.
            lasting = guess is not None or not violators or state.group_count == self.blocks.count
            goal = tol if lasting else max(tol, gap * (1e-3 if violators <= room else 0.05))
            sweeps += self._solve_on_working_set(alpha, min(goal, 0.1), guess, max_iter - sweeps, gap)
            gap, shrink = self._gap(alpha, self._check_the_rest(alpha))
            if (
                gap <= tol
                or sweeps >= max_iter
                or self.separates
                or patience.exhausted(gap, self._objective(alpha, self.point))
            ):
                break
            guess, (violators, room) = None, state.choose(alpha, 0.97, 0, self.least_room, GROWTH)
        self.solved = [alpha, *(earlier for earlier in solved[:2] if earlier > alpha)]
        coef, latent = Sparse(*state.nonzeros(False)), Sparse(*state.nonzeros(True))
        if self.sets.unpenalized:
            latent = Sparse.of(self.sets.with_free(self.x[: len(self.sets.members)].copy(), self.coef))
        return Solution(coef, latent, self.point, gap, shrink, sweeps)

    def _check_the_rest(self, alpha: float) -> float:
        """Extends the gradient from the working set to all columns; returns the dual norm, if above alpha."""
        columns = self.state.columns
        if not self.complete:
            self.gradient[:], exact = self.screen.complete(self.point.residual, columns, self.gradient[columns], alpha)
            self.exact[:] = exact is None
            if exact is None:
                self._anchor()
            else:
                self.exact[exact] = True
        return self.state.score(True)

    def _correlations(self, columns: Indices | None) -> Floats:
        return self.design.correlate(self.point.residual, columns, True)

    def _refresh(self, columns: Indices | None) -> None:
        values, at = self._correlations(columns), EVERY if columns is None else columns
        self.gradient[at] = values - 2 * self.ridge * self.coef[at] if self.ridge else values
        self.exact[at] = True

    def _evaluate(self, alpha: float) -> float:
        """The gap of the problem on the working set."""
        if len(free := self.free.columns):
            before = self.coef[free]
            self.point = self.settle(self.point, self.coef)
            self.x[len(self.sets.members) :] += self.coef[free] - before
            self.state.exchange(self.x[self.state.at])
        # The check of the other columns usually follows, and a sparse matrix is read fastest in one go.
        everything = self.design.data.is_sparse and self.loss.is_quadratic
        self._refresh(None if everything else self.state.columns)
        self.complete = everything or self.state.column_count == self.design.d
        return self._gap(alpha, self.state.score(False))[0]

    def _solve_on_working_set(
        self, alpha: float, goal: float, start: Floats | None, most_sweeps: int, gap: float
    ) -> int:
        """Brings the gap on the working set to `goal`, and leaves the gradient exact there."""
        quadratic = self.loss.is_quadratic
        if not self.state.group_count:
            return 1
        if start is not None and not quadratic:  # the model is best where it is made
            self._move(start, alpha, 1)
            gap, start = self._evaluate(alpha), None
        elif stale := self.state.stale_columns():
            self._refresh(np.array(stale, np.int64))
        sweeps, caution, patience = 0, 0.7, Patience(4)
        while sweeps < most_sweeps and gap > goal:
            model = self.working_set.model(self.state, alpha, self.point, not quadratic)
            target = goal * caution if quadratic else max(goal * caution, min(gap, 1) * min(0.1, 3 * gap))
            allowed = min(self._sweeps_worth_a_newton_step(), most_sweeps - sweeps)
            new, count, outcome = model.descend(start, target * self.null.value, allowed, ACCELERATE)
            sweeps, start = sweeps + count, None
            self._move(new, alpha, 30)
            gap = self._evaluate(alpha)
            if outcome == "diverged" or (outcome == "unfinished" and not quadratic):
                self.working_set.forget_curvatures(exact_from_now=outcome == "diverged")
            if outcome == "done" and target <= goal:
                caution /= 2
            while outcome != "done" and gap > goal and sweeps < most_sweeps and self._newton(alpha):
                sweeps, previous, gap = sweeps + 1, gap, self._evaluate(alpha)
                if gap > previous / 10:
                    break
            if gap <= goal or self.separates or patience.exhausted(gap, self._objective(alpha, self.point)):
                break
        return sweeps

    def _newton_seconds(self, members: int, groups: int) -> float:
        return newton_seconds(self.design.n, members, groups, not self.ridge and not len(self.free.columns))

    @cached_property
    def _column_seconds(self) -> float:
        """What a column adds to a sweep."""
        data = self.design.data
        return (2e-9 if data.is_sparse else 5e-10) * data.entries / data.d

    def _sweeps_worth_a_newton_step(self) -> int:
        """Sweeping for as long as a step would take costs at most twice the better choice."""
        state = self.state
        sweep_seconds = 2e-6 + 3e-7 * state.group_count + self._column_seconds * state.member_count
        worth = self._newton_seconds(state.member_count, state.group_count) / sweep_seconds
        return int(min(max(worth / (4 if self.needed_newton or self.used_newton else 1), 5) + 5, 1000))

    def _newton(self, alpha: float) -> bool:
        blocks, working = self.blocks, self.state.groups
        moving = (self.sizes[working] > 0) | (blocks.weights[working] == 0)
        groups = working[moving]
        if not len(groups) or self._newton_seconds(int(blocks.sizes[groups].sum()), len(groups)) == inf:
            return False
        self.used_newton = True
        new, support = np.zeros(self.state.member_count), Support(blocks, groups, self.x, alpha)
        new[np.repeat(moving, blocks.sizes[working])] = support.step(self._newton_inverse(support), self.gradient)
        return self._move(new, alpha, 8)

    def _newton_inverse(self, support: Support) -> Inverse:
        centered = self.loss.fit_intercept and not self.loss.is_quadratic
        return support.inverse_on(self.design, self.point.curvature, centered, self.ridge)

    def _line(self, new: Floats) -> Callable[[float], Point]:
        """Gives the point at a share of the way to `new`, once the state has moved there."""
        change = self.design.times(*self.state.displacement(new))
        return lambda share: self.loss.moved(self.point, change if share == 1 else share * change)

    def _move(self, new: Floats, alpha: float, tries: int) -> bool:
        """Goes to `new`, or to the first of its halvings that does not raise the objective."""
        if not np.abs(new).max() < 1e100:
            return False
        line, ceiling = self._line(new), self._objective(alpha, self.point) * (1 + 1e-14) + self.resolution
        for halvings in range(tries):
            self.state.exchange(new)
            point = line(0.5**halvings)
            if self._objective(alpha, point) <= ceiling:
                self.point = point
                return True
            self.state.exchange(new)
            new = (new + self.x[self.state.at]) / 2
        return False
