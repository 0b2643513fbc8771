"""Branch and bound over supports. No subset of some groups has a smaller loss than all of them together.

A node splits in two: with its most promising group, and without it. Those of exactly k groups are all the choices that
matter. The search goes on only while counted work shows that it can finish.
"""

from math import comb, inf

import numpy as np

from structsparse_ext._solver.subset import SquaresNode

from .forecast import forecast
from .nodes import FittedNode, model_root, squares_root
from .supports import CALL_WORK, GRAM_WORK, Support, Supports

TIE = 1e-12  # of the yardstick; a branch that could gain no more is cut
FACTOR_ENTRIES = 2**21
HELD_BYTES = 2**26  # by the nodes that wait, or as many as X has
WORK_PER_ITERATION = 1e4  # times max_iter is the reach: the most work that a proof may be expected to take
# These are shares of the reach.
ALLOWANCE = 0.04  # is spent before the first forecast, since a better choice shrinks the tree
CAP = 4  # ends a search that the forecasts misjudged
HOPELESS = 10  # see `_is_worth_bounding`
# A forecast follows so many nodes at each depth, and each later one twice as many.
FIRST_BEAM = 8
FORECAST_SPACING = 3  # the work done grows so many times between two
CHEAP_BOUND = 7e7  # the work of a fit on all groups that is made for the gap alone
PAIR_WORK = 5000  # of a node of least squares that misses one group, and of its parent, whatever their widths
ROW_WORK = 20  # of the same, for each row
BOUND_SHARE = 0.5  # of a whole fit's work; a bound's fit stops once it is too low to cut


class BranchAndBound:
    """`best` is the best support so far."""

    def __init__(self, supports: Supports, k: int, best: Support, max_iter: int) -> None:
        self.supports = supports
        self.k = k
        self.best = best
        self.reach = max_iter * WORK_PER_ITERATION
        method, count = supports.method, len(supports.every_column)
        self.tie = TIE * method.yardstick
        members = int(supports.sizes[supports.candidates].sum())
        self.size = members / len(supports.candidates)
        self.height = count + 1 if supports.ridge else min(method.design.n, count + 1)
        self.is_small = self.height * (members + len(method.free.columns)) <= FACTOR_ENTRIES
        self.is_squares = method.loss.is_quadratic and not method.loss.outputs and self.is_small
        self.is_squares &= method.design.positive is None
        self.root_work = GRAM_WORK * method.design.n * count * self.height
        if not self.is_squares:
            self.root_work = supports.fit_work(count)
        self.leaf_work = supports.fit_work(len(method.free.columns) + k * self.size)
        self.spare_bytes = max(HELD_BYTES, 8 * method.design.data.entries)

    @property
    def cutoff(self) -> float:
        return self.best.value - self.tie

    def run(self, lower: float) -> tuple[float, bool]:
        """From one lower bound on the loss of all supports: a better one, and whether the search was complete."""
        supports = self.supports
        if lower >= self.cutoff:
            return lower, True
        has_bound = supports.has_bound(supports.candidates.tolist()) and self._is_worth_bounding()
        plain_work = self._enumeration(self.k) + self.root_work * (has_bound or self.is_squares)
        if not has_bound and plain_work > self.reach:
            return lower, False
        root = squares_root(supports, self.k) if self.is_squares else self._fitted_root(has_bound)
        found, complete = self._explore(root, has_bound and plain_work > ALLOWANCE * self.reach)
        return max(lower, found), complete

    def _enumeration(self, missing: int) -> float:
        """The work of trying every way to add so many groups to the others of a choice."""
        count = len(self.supports.candidates) - self.k + missing
        choices, last_nodes = (float(min(comb(count, max(size, 0)), 10**30)) for size in (missing, missing - 1))
        if self.is_squares:
            return choices * self.height * self.size * (1 + self.size) + last_nodes * (
                PAIR_WORK + ROW_WORK * self.height
            )
        return choices * self.leaf_work

    def _is_worth_bounding(self) -> bool:
        """A costly fit on all groups is not made if the best choice has several groups that no bound could keep in.

        Those are the weakest, for as long as they are together worth much less than all the groups outside.
        """
        if not CHEAP_BOUND < self.root_work <= self.reach:
            return self.root_work <= CHEAP_BOUND
        supports, family, design = self.supports, self.supports.family, self.supports.method.design
        point, slopes = supports.slopes(self.best)
        curvatures = (point.curvature.sum() / design.outputs * design.stds**2 + 2 * supports.ridge).clip(1e-200)
        outside = min((design.feasible(slopes) ** 2 / curvatures)[supports.every_column].sum() / 2, self.best.value)
        worths = np.bincount(family.owners, (curvatures * self.best.coef**2)[family.members] / 2, family.count)
        doubtful = int((np.cumsum(np.sort(worths[list(self.best.groups)])) < outside / 2).sum())
        return self._enumeration(doubtful) <= HOPELESS * self.reach

    def _fitted_root(self, has_bound: bool) -> FittedNode:
        """It branches on the best choice first, and otherwise by the groups' sizes in the fit on all."""
        supports, best = self.supports, self.best
        whole = supports.fit(supports.candidates.tolist(), best) if has_bound else supports.empty
        ranked = [supports.largest(fit.coef[supports.family.members], supports.family.count) for fit in (best, whole)]
        first = [group for group in ranked[0] if group in best.groups]
        order = np.array(list(dict.fromkeys([*first, *ranked[1], *supports.candidates.tolist()])))
        return FittedNode(supports, (), order, self.k, whole.lower, whole)

    def _explore(self, root: SquaresNode | FittedNode, looks_ahead: bool) -> tuple[float, bool]:
        """Depth first. It returns a lower bound on the loss of all choices, and whether no node was left."""
        supports = self.supports
        least, spent, beam = inf, 0.0, FIRST_BEAM
        next_look = ALLOWANCE * self.reach if looks_ahead else inf
        if isinstance(root, FittedNode) and self.k * self.root_work > next_look:  # no choice would be reached
            next_look = 0
        most_held = self.spare_bytes // max(root.bytes, 1) if isinstance(root, SquaresNode) else inf
        waiting: list[SquaresNode | FittedNode] = [root]
        supports.work = supports.easy_work = CALL_WORK
        while waiting:
            node = waiting[-1]
            if node.lower >= self.cutoff or not node.missing:
                least = min(least, waiting.pop().lower)
                if node.lower < self.cutoff:
                    self._offer(node)
                continue
            if (done := spent + supports.work) > CAP * self.reach or len(waiting) >= most_held:
                break
            if done > next_look:
                if not self._can_finish(root, beam, self.reach + 2 * done):
                    break
                next_look, beam = max(FORECAST_SPACING * done, ALLOWANCE * self.reach), 2 * beam
            spent += node.work if isinstance(node, SquaresNode) else 0
            for child in waiting.pop().split(self.cutoff):
                if child.lower < self.cutoff:
                    waiting.append(child)
                else:
                    least = min(least, child.lower)
        return min([least, *(node.lower for node in waiting)]), not waiting

    def _offer(self, leaf: SquaresNode | FittedNode) -> None:
        fit = leaf.start if isinstance(leaf, FittedNode) else self.supports.fit(leaf.chosen, self.best)
        if fit.value < self.cutoff:
            self.best = fit

    def _can_finish(self, root: SquaresNode | FittedNode, beam: int, ceiling: float) -> bool:
        """Fits are too dear to sample, so the quadratic model's tree stands in for theirs."""
        supports = self.supports
        if isinstance(root, SquaresNode):
            tree, cutoff = root, self.cutoff
        else:
            # Where fits turn out to be hard, the search must still end well before the cap.
            ceiling = min(ceiling, (CAP - 1) * self.reach * supports.easy_work / supports.work)
            if not self.is_small:
                return self._enumeration(self.k) <= ceiling
            tree, cutoff = model_root(supports, self.best, root.start, root.rest, self.k)

        def work_of(node: SquaresNode) -> float:
            if tree is root:
                return node.work
            if node.missing == 1:
                return node.count * self.leaf_work
            return BOUND_SHARE * supports.fit_work(node.width + len(node.chosen) * self.size)

        beam = max(min(beam, self.spare_bytes // (4 * max(tree.bytes, 1))), 1)
        return forecast(tree, cutoff, work_of, beam, ceiling) <= ceiling
