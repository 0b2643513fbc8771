"""Branch and bound over supports. No subset of some groups has a smaller loss than all of them together.

A node has chosen some groups and may add others from a list. Its child i adds entry i, and keeps only the
entries after it. The list starts with the groups that look best, so the children's bounds rise quickly.
Where there are more columns than rows those bounds are 0, and the search is plain enumeration.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from math import comb, inf

import numpy as np

from ..._base.checks import Floats, Indices
from ..._base.threads import spans
from ..._matrix.data import CHUNK
from ..methods.linear_systems import triangle_of
from ..methods.spectrum import FLAT_ROUNDING, MEAN_ROUNDING
from ..methods.unpenalized import MAX_FACTORED
from .supports import Choice, Support, Supports

TIE = 1e-12  # of the empty model's loss; a branch that could gain no more is cut
DEEPEST = 200  # groups; past it the recursion is not begun
FACTOR_ENTRIES = 2**22
FACTOR_OPERATIONS = 2e11
# Work is counted in the units of max_iter, so that the result does not depend on the machine.
OPERATIONS_PER_UNIT = 2e5
NODE_UNITS = 4
FIT_UNITS = 30
ITERATIVE_FIT_UNITS = 200


@dataclass
class Budget:
    left: float

    def spend(self, units: float, operations: float) -> None:
        self.left -= units + operations / OPERATIONS_PER_UNIT


class Node(ABC):
    """`chosen` groups, and the `rest` that may be added."""

    chosen: Choice
    rest: Indices

    @abstractmethod
    def additions(self) -> tuple[Floats, Floats]:
        """The loss with each one of `rest` added, and a lower bound on each."""

    @abstractmethod
    def bounds(self) -> Iterator[float]:
        """Sorts `rest`. Then for each i, a lower bound on the loss with all of rest[i:] added."""

    @abstractmethod
    def child(self, place: int) -> "Node": ...


@dataclass
class FittedNode(Node):
    """For any loss: each number is a fit."""

    supports: Supports
    budget: Budget
    chosen: Choice
    rest: Indices

    def _fit(self, added: list[int]) -> Support:
        fit = self.supports.fit([*self.chosen, *added])
        loss = self.supports.method.loss
        units = FIT_UNITS if loss.has_diagonal_hessian else ITERATIVE_FIT_UNITS
        self.budget.spend(units, units * loss.size * (len(fit.entries.indices) + 2) ** 2)
        return fit

    def additions(self) -> tuple[Floats, Floats]:
        values, lowers = np.full(len(self.rest), inf), np.zeros(len(self.rest))
        for place, group in enumerate(self.rest.tolist()):
            if self.budget.left > 0:
                fit = self._fit([group])
                values[place], lowers[place] = fit.value, fit.lower
        return values, lowers

    def bounds(self) -> Iterator[float]:
        for place in range(len(self.rest)):
            added = self.rest[place:].tolist()
            count = len(self.supports.columns([*self.chosen, *added]))
            # A first child's groups are all of its parent's, whose bound it inherits.
            yield self._fit(added).lower if place and _is_informative(self.supports, count) else 0.0

    def child(self, place: int) -> Node:
        return FittedNode(self.supports, self.budget, (*self.chosen, int(self.rest[place])), self.rest[place + 1 :])


@dataclass
class SquaresNode(Node):
    """For least squares: the loss is sum((target - columns @ coef)**2) / 2, with the chosen groups projected out.

    `matrix` holds the columns of `rest`, group by group, and then the target. They started with length 1,
    and what is left of one below `rounding` is no direction.
    """

    budget: Budget
    chosen: Choice
    rest: Indices
    sizes: Indices
    matrix: Floats
    rounding: float

    def additions(self) -> tuple[Floats, Floats]:
        target = self.matrix[:, -1]
        starts = np.cumsum(self.sizes) - self.sizes
        gains = np.zeros(len(self.rest))
        for size in set(self.sizes.tolist()):
            alike = np.flatnonzero(self.sizes == size)
            bases = _bases(self.matrix.T[starts[alike, None] + np.arange(size)], self.rounding)
            gains[alike] = ((bases @ target) ** 2).sum(1)
        self.budget.spend(NODE_UNITS, 10 * len(target) * (self.sizes**2).sum())
        values = np.maximum(target @ target - gains, 0) / 2
        return values, values

    def bounds(self) -> Iterator[float]:
        """One QR of the columns in reverse gives them all. Dependent columns only widen its spans."""
        order = np.argsort(self.additions()[0], kind="stable")[::-1]
        ranks = np.argsort(order)
        columns = np.argsort(np.repeat(ranks, self.sizes), kind="stable")
        triangle = np.asarray(np.linalg.qr(self.matrix[:, np.append(columns, -1)], mode="r"))
        self.budget.spend(NODE_UNITS, 2 * self.matrix.size * len(triangle))
        self.rest, self.sizes = self.rest[order[::-1]], self.sizes[order[::-1]]
        self.matrix = np.column_stack([triangle[:, -2::-1], triangle[:, -1]])
        tails = np.append(np.cumsum(triangle[::-1, -1] ** 2)[::-1], 0) / 2
        counts = np.cumsum(self.sizes[::-1])[::-1]
        return iter(tails[np.minimum(counts, len(triangle))].tolist())

    def child(self, place: int) -> Node:
        stop = int(self.sizes[: place + 1].sum())
        matrix = _projected(self.matrix[:, stop - self.sizes[place] : stop], self.matrix[:, stop:], self.rounding)
        chosen = (*self.chosen, int(self.rest[place]))
        return SquaresNode(self.budget, chosen, self.rest[place + 1 :], self.sizes[place + 1 :], matrix, self.rounding)


def _bases(blocks: Floats, rounding: float) -> Floats:
    """Orthonormal rows with the span of each block's rows, and zeros for those that are dependent."""
    if blocks.shape[1] == 1:
        lengths = np.linalg.norm(blocks, axis=2, keepdims=True)
        return blocks / np.where(lengths > rounding, lengths, inf)
    _, singular, vectors = np.linalg.svd(blocks, full_matrices=False)
    return vectors * (singular > rounding)[..., None]


def _projected(block: Floats, matrix: Floats, rounding: float) -> Floats:
    """What the columns of `block` leave of those of `matrix`."""
    basis = _bases(block.T[None], rounding)[0]
    return matrix - basis.T @ (basis @ matrix)


def _is_informative(supports: Supports, count: int) -> bool:
    """Whether a fit on so many columns is affordable, and can have a loss above 0."""
    method = supports.method
    affordable = count <= MAX_FACTORED and method.design.n * count**2 <= FACTOR_OPERATIONS
    return affordable and bool(method.terms.ridge or count < method.loss.size)


def _squares_root(supports: Supports, budget: Budget, groups: Indices) -> Node | None:
    """None unless the loss is least squares with one output and free signs, and the factor is small."""
    method = supports.method
    design, null = method.design, method.null
    if not method.loss.is_quadratic or method.loss.outputs or design.positive is not None:
        return None
    columns = supports.columns(groups.tolist())
    count = len(columns)
    listed = np.append(method.free.columns, supports.members(groups))
    height = count + 1 if method.terms.ridge else min(design.n, count + 1)
    if height * len(listed) > FACTOR_ENTRIES or design.n * count * height > FACTOR_OPERATIONS:
        return None
    roots = np.sqrt(null.curvature)
    target = np.divide(null.residual, roots, out=np.zeros(len(roots)), where=roots > 0)
    ridge_rows = np.sqrt(2 * method.terms.ridge) * np.eye(count if method.terms.ridge else 0, count + 1)
    blocks = (
        np.column_stack([design.block(rows, columns) * roots[rows, None], target[rows]])
        for rows in spans(design.n, max(CHUNK // count, count))
    )
    triangle = triangle_of(blocks, ridge_rows)
    lengths = np.linalg.norm(triangle[:, :-1], axis=0)
    triangle[:, :-1] /= np.where(lengths > 0, lengths, 1)
    matrix = triangle[:, np.append(np.searchsorted(columns, listed), -1)]
    distances = np.abs(design.means * design.scale)[columns] / design.stds[columns]
    rounding = FLAT_ROUNDING + MEAN_ROUNDING * float(np.linalg.norm(distances))
    if free := len(method.free.columns):
        matrix = _projected(matrix[:, :free], matrix[:, free:], rounding)
    return SquaresNode(budget, (), groups, supports.sizes[groups], matrix, rounding)


class BranchAndBound:
    """`groups` is the best choice so far, and `value` its loss."""

    def __init__(self, supports: Supports, k: int, start: Support, max_iter: int) -> None:
        self.supports = supports
        self.k = k
        self.groups = start.groups
        self.value = start.value
        self.tie = TIE * supports.method.yardstick
        self.budget = Budget(max_iter)
        self.complete = True

    def run(self, lower: float) -> tuple[float, bool]:
        """From one lower bound on the loss of all supports: a better one, and whether the search was complete."""
        supports, k = self.supports, self.k
        candidates = supports.candidates
        if self.value - max(lower, 0) <= self.tie:
            return max(lower, 0), True
        whole = None
        if _is_informative(supports, len(supports.columns(candidates.tolist()))):
            whole = supports.fit(candidates.tolist())
        lower = max(lower, whole.lower if whole else 0.0)
        if k > DEEPEST or (whole is None and comb(len(candidates), k - 1) * NODE_UNITS > self.budget.left):
            return lower, False
        root = _squares_root(supports, self.budget, candidates)
        if root is None:
            if whole is None and comb(len(candidates), k) * FIT_UNITS > self.budget.left:
                return lower, False
            root = FittedNode(supports, self.budget, (), self._by_promise(whole))
        return self._explore(root, lower), self.complete

    def _by_promise(self, whole: Support | None) -> Indices:
        """The best choice so far, and then the others by their size in the fit on all."""
        supports = self.supports
        ranked = [] if whole is None else supports.largest(whole.coef[supports.family.members], supports.family.count)
        return np.array(list(dict.fromkeys([*self.groups, *ranked, *supports.candidates.tolist()])))

    def _explore(self, node: Node, lower: float) -> float:
        """A lower bound on the loss of the node's supports, given one. Those of exactly k groups suffice."""
        missing = self.k - len(node.chosen)
        if missing == 1:
            values, lowers = node.additions()
            self.complete &= bool(values.max() < inf)
            if values.min() < self.value - self.tie:
                self.value = float(values.min())
                self.groups = tuple(sorted((*node.chosen, int(node.rest[values.argmin()]))))
            return max(lower, float(lowers.min()))
        least = inf
        for place, bound in zip(range(len(node.rest) - missing + 1), node.bounds(), strict=False):
            lower = max(lower, bound)
            if lower >= self.value - self.tie:
                return min(least, lower)
            if self.budget.left <= 0:
                self.complete = False
                return min(least, lower)
            least = min(least, self._explore(node.child(place), lower))
        return least
