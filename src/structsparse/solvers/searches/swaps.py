"""Good supports without a proof. Exchanges of groups are found on the loss's quadratic model, and then fitted."""

import numpy as np

from structsparse_ext._solver.subset import Exchanges

from ..._base.checks import Floats, Indices
from ...losses import Point
from ...structures.base import NO_COLUMNS
from ..methods.unpenalized import MAX_FACTORED
from .supports import COMPARED, GRAM_WORK, Choice, Support, Supports

PATH = np.geomspace(1, 1e-3, 15)[1:]  # of alpha_max
PATH_TOL = 1e-3
PATH_SWEEPS = 1000
POOL_COLUMNS = 256  # of the groups outside a support, that are modelled together
MIN_POOL = 3  # groups
GAIN = 1e-10  # of the yardstick; a move must gain more
MAX_MOVES_PER_GROUP = 10
MAX_STEPS_PER_GROUP = 20  # of a walk on one model
PATIENCE = 1e6  # the work that a walk may do without a record
# New starts are made until so many have reached the best support, or until the search has done so much work.
AGREEING = 2
AGREEING_IF_INEXACT = 4
RESTART_WORK = 5e7
MIN_TRIALS = 3  # of single exchanges, where the model is not the loss
MAX_TRIALS = 60
OPTIMISM = 3  # times the model's gain for a group is hoped for, until that gain has been fitted
FITTED_OPTIMISM = 1.2


class Swaps:
    """`successors` has the move from each choice met so far, since searches from different starts soon merge."""

    def __init__(self, supports: Supports, k: int) -> None:
        self.supports = supports
        self.method = supports.method
        self.k = k
        self.least_gain = (GAIN if self.method.loss.is_quadratic else COMPARED) * self.method.yardstick
        self.successors: dict[Choice, Support] = {}
        self.is_exact = self.method.loss.is_quadratic and self.method.design.positive is None  # the model is the loss
        self.path_slopes = self.method.first_gradient

    def best(self, start: Floats | None) -> Support:
        """From the path, from no groups, from the largest groups of `start`, and then from halves of the best."""
        supports = self.supports
        starts = [self._from_path(), supports.fit([], supports.empty, False)]
        if start is not None:
            starts.append(supports.fit(supports.largest(start[supports.family.members], self.k), supports.empty, False))
        found = list(map(self.improved, starts))
        random = np.random.default_rng(0)
        enough = AGREEING if self.is_exact else AGREEING_IF_INEXACT
        while True:
            best = min(found, key=lambda support: support.value)
            agreeing = sum(other.value <= best.value + self.least_gain for other in found)
            if agreeing >= enough or supports.work > RESTART_WORK:
                return supports.fit(best.groups, best)
            banned, kept = np.array_split(random.permutation(np.array(best.groups, np.int64)), 2)
            found.append(self.improved(self._better(self._fit(kept, best), banned)))

    def _from_path(self) -> Support:
        """The best of the k largest groups of each fit, until the path has twice as many."""
        supports, method, k = self.supports, self.method, self.k
        choices: dict[Choice, None] = {(): None}
        for alpha in (method.alpha_max * PATH).tolist() if method.alpha_max else []:
            solution = method.solve(alpha, PATH_TOL, PATH_SWEEPS)
            groups = supports.largest(solution.latent.dense(), 2 * k)
            if len(groups) < k:
                choices.clear()
            choices[tuple(sorted(groups[:k]))] = None
            if len(groups) == 2 * k:
                self.path_slopes = method.design.correlate(solution.point.residual)
                break
        return min((supports.fit(groups, supports.empty, False) for groups in choices), key=lambda fit: fit.value)

    def improved(self, current: Support) -> Support:
        """Where moves lead from it, for as long as they lower the loss."""
        for _ in range(MAX_MOVES_PER_GROUP * self.k):
            groups = current.groups
            current = self.successors[groups] = self.successors.get(groups) or self._better(current)
            if current.groups == groups:
                break
        return current

    def _fit(self, groups: Indices, start: Support) -> Support:
        return self.supports.fit(groups.tolist(), start, False)

    def _better(self, current: Support, banned: Indices = NO_COLUMNS) -> Support:
        """A support with a lower loss and no `banned` group, or else the same one."""
        point, slopes = self.supports.slopes(current)
        slopes = self.method.design.feasible(slopes)
        inside = np.array(current.groups, np.int64)
        pool = self._pool(np.append(inside, banned), slopes)
        if not len(pool) or not point.curvature.any():
            return current
        groups = np.append(inside, pool)
        columns = self.supports.columns(groups.tolist())
        if len(columns) > MAX_FACTORED:
            return self._by_trials(current, pool[:1], np.ones(1), np.zeros((1, len(inside))))
        model = self._model(current, point, slopes, groups, columns)
        forecasts = None if self.is_exact else model.forecasts()
        walked = self._fit(groups[model.walk(self.k, self.least_gain, MAX_STEPS_PER_GROUP * self.k, PATIENCE)], current)
        if walked.value < current.value - self.least_gain and walked.groups != current.groups:
            return walked
        return current if forecasts is None else self._by_trials(current, pool, *forecasts)

    def _pool(self, excluded: Indices, slopes: Floats) -> Indices:
        """The other groups along which the loss is steepest, here or on the path.

        A group that could stand in for one inside has little slope here, but keeps it while the path shrinks that one.
        """
        supports, design = self.supports, self.method.design
        outside = np.delete(supports.candidates, np.searchsorted(supports.candidates, excluded))
        here, on_path = (
            supports.family.part_norms((design.feasible(each) * supports.norming)[supports.family.members])[outside]
            for each in (slopes, self.path_slopes)
        )
        if design.positive is not None:  # the model knows nothing of signs
            outside, here, on_path = outside[here > 0], here[here > 0], on_path[here > 0]
        steepest = np.column_stack([np.argsort(-each, kind="stable")[:POOL_COLUMNS] for each in (here, on_path)])
        outside = outside[list(dict.fromkeys(steepest.ravel().tolist()))]
        return outside[: max(np.searchsorted(np.cumsum(supports.sizes[outside]), POOL_COLUMNS, "right"), MIN_POOL)]

    def _model(self, current: Support, point: Point, slopes: Floats, groups: Indices, columns: Indices) -> Exchanges:
        supports = self.supports
        hessian = supports.hessian(point, columns)
        supports.work += 2 * PATIENCE + GRAM_WORK * self.method.loss.size * len(columns) ** 2
        norming = np.maximum(hessian.diagonal(), 1e-200) ** -0.5
        tableau = np.zeros((len(columns) + 1, len(columns) + 1))
        tableau[:-1, :-1] = hessian * norming * norming[:, None]
        tableau[-1, :-1] = (slopes[columns] + hessian @ current.coef[columns]) * norming
        starts = np.append(0, np.cumsum(supports.sizes[groups]))
        members = np.searchsorted(columns, supports.members(groups))
        fixed = np.searchsorted(columns, self.method.free.columns)
        return Exchanges(tableau, starts, members, fixed, len(current.groups), self.method.design.team)

    def _by_trials(self, current: Support, pool: Indices, gains: Floats, costs: Floats) -> Support:
        """Fits single exchanges, the most promising first. Each failure corrects the model for both of its groups.

        The model can be wrong several times over for a column with heavy tails, whose far rows it takes for ordinary.
        """
        inside = np.array(current.groups, np.int64)
        if len(inside) < self.k:
            added = self._fit(np.append(inside, pool[gains.argmax()]), current)
            return added if added.value < current.value - self.least_gain else current
        modelled_costs = np.maximum(costs.max(0), self.least_gain)
        hopes = OPTIMISM * gains
        measured: set[int] = set()
        for trial in range(min(MAX_TRIALS, costs.size)):
            nets = hopes[:, None] - costs
            j, i = divmod(int(nets.argmax()), self.k)
            if nets[j, i] <= 0 and trial >= MIN_TRIALS:
                break
            exchanged = self._fit(np.append(np.delete(inside, i), pool[j]), current)
            if exchanged.value < current.value - self.least_gain:
                return exchanged
            costs[j, i] = np.inf
            if pool[j] not in measured:
                hopes[j] = FITTED_OPTIMISM * (current.value - self._fit(np.append(inside, pool[j]), current).value)
            if inside[i] not in measured:
                cost = self._fit(np.delete(inside, i), current).value - current.value
                costs[:, i] *= max(cost, self.least_gain) / modelled_costs[i]
            measured.update((pool[j], inside[i]))
        return current
