"""The search for the scorecard with the smallest certificate. The bound covers every code, so it is free."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from math import log
from typing import NamedTuple

import numpy as np

from structsparse_ext._scoring import best_offset

from .._base.checks import Floats, Indices
from .binomial import binomial_limit
from .code import Code
from .result import mean_limit

TOTALS = 4096  # thresholds lie within this of 0
EFFORT = 2e8  # row visits in the integer search; a count, so that the result does not depend on the machine
CALL_COST = 12000  # of one trial, in row visits
COST_RATIOS = 1, 0.5, 2  # tried for a balanced card: a small class's limit rises faster than its error does
MIN_SLOPE = 1e-9  # of a limit that has reached 1

Costs = tuple[float, float]  # of an error in each class


class Cut(NamedTuple):
    """A threshold on the totals, and what it gets wrong."""

    offset: int
    errors: tuple[int, int]  # among the negative rows and the positive ones

    def cost(self, costs: Costs) -> float:
        return costs[0] * self.errors[0] + costs[1] * self.errors[1]


@dataclass(frozen=True)
class Card:
    points: Indices  # one per column of the pool
    cut: Cut
    nats: float


def _errors_per_nat(errors: int, n: int, nats: float) -> float:
    """How many errors raise the limit as much as one more nat does."""
    rate = max(errors, 1) / n
    limit = min(binomial_limit(errors, n, nats), 1 - 1e-9)
    return 1 / max(log(limit * (1 - rate) / max(rate * (1 - limit), 1e-12)), 0.01) if rate < 1 else 1


class Search:
    """Among cards with points on at most `max_columns` of `columns`, which are rows here and are `pool` of X."""

    def __init__(
        self, columns: Floats, pool: Indices, signs: Floats, code: Code, delta: float, balanced: bool, max_columns: int
    ) -> None:
        self.columns = columns
        self.pool = pool
        self.signs = signs
        self.code = code
        self.delta = delta
        self.balanced = balanced
        self.max_columns = max_columns
        self.n = len(signs)
        self.positive = (signs > 0).astype(np.int64)
        self.sizes = np.bincount(self.positive).tolist()
        weights = 1 / np.array(self.sizes)[self.positive] if balanced else np.ones(self.n)
        self.weights = weights / weights.mean()
        self.stds = np.maximum(columns.std(1), 1e-300)
        self.spent = 0

    def samples(self, card: Card) -> list[tuple[int, int, float]]:
        """The errors, rows and nats of each binomial limit in the card's bound."""
        nats = card.nats - log(self.delta)
        if not self.balanced:
            return [(sum(card.cut.errors), self.n, nats)]
        return [(errors, size, nats + log(2)) for errors, size in zip(card.cut.errors, self.sizes, strict=True)]

    def bound(self, card: Card) -> float:
        return mean_limit([binomial_limit(*sample) for sample in self.samples(card)])

    def slopes(self, card: Card) -> tuple[Costs, float]:
        """In proportion, what an error in each class and a nat add to the bound of cards near this one."""
        samples = self.samples(card)
        if not self.balanced:
            return (1, 1), _errors_per_nat(*samples[0])
        per_nat = [
            max(binomial_limit(errors, n, nats + 1) - binomial_limit(errors, n, nats), MIN_SLOPE)
            for errors, n, nats in samples
        ]
        return (per_nat[0] / _errors_per_nat(*samples[0]), per_nat[1] / _errors_per_nat(*samples[1])), sum(per_nat)

    def totals(self, points: Indices) -> Floats:
        used = np.flatnonzero(points)
        return points[used] @ self.columns[used]

    def threshold(self, totals: Floats, costs: Costs) -> Cut:
        """The offset whose errors cost least."""
        self.spent += self.n + CALL_COST
        return Cut(*best_offset(totals, self.positive, costs, TOTALS))

    def card(self, points: Indices) -> Card:
        totals = self.totals(points)
        if not self.balanced:
            return self.cut_at(points, self.threshold(totals, (1, 1)))
        cuts = dict.fromkeys(self.threshold(totals, (ratio * self.sizes[1], self.sizes[0])) for ratio in COST_RATIOS)
        return min((self.cut_at(points, cut) for cut in cuts), key=self.bound)

    def cut_at(self, points: Indices, cut: Cut) -> Card:
        used = np.flatnonzero(points)
        return Card(points, cut, self.code.nats(self.pool[used], points[used], cut.offset))

    def refit(self, support: Indices) -> tuple[Floats, Floats]:
        """A nearly unpenalised logistic fit, and how much each coefficient matters to it."""
        Z = np.vstack([self.columns[support], np.ones(self.n)])
        Z[:-1] = (Z[:-1] - Z[:-1].mean(1, keepdims=True)) / self.stds[support, None]
        coef = np.zeros(len(Z))
        for _ in range(12):
            misses = 1 / (1 + np.exp(np.clip(self.signs * (coef @ Z), -40, 40)))
            scaled = Z * np.sqrt(self.weights * misses * (1 - misses))
            covariance = np.linalg.inv(scaled @ scaled.T + np.eye(len(Z)))
            step = covariance @ (Z @ (self.weights * misses * self.signs) - coef)
            coef += step / max(1, np.abs(step).max() / 4)
            if np.abs(step).max() < 0.05:
                break
        return coef[:-1] / self.stds[support], (coef**2 / covariance.diagonal())[:-1]

    def rounded(self, support: Indices, coef: Floats) -> Card:
        cards, largest = [], max(np.abs(coef).max(), 1e-300)
        for size in np.geomspace(1, 256, 17):
            points = np.zeros(len(self.pool), np.int64)
            points[support] = np.round(coef / largest * size)
            cards.append(self.card(points))
        return min(cards, key=self.bound)

    def pruned(self, support: Indices) -> Iterator[Card]:
        """The support refitted and rounded, as it loses its weakest columns step by step, once it is small enough."""
        while len(support):
            coef, importance = self.refit(support)
            if len(support) <= self.max_columns:
                yield self.rounded(support, coef)
            support = support[np.argsort(importance)[1 + len(support) // 16 :]]

    def starts(self, supports: list[Indices]) -> Iterator[Card]:
        """A card for each support; then all that the largest gives."""
        for support in supports:
            yield from islice(self.pruned(support), 1)
        yield from self.pruned(max(supports, key=len))

    def descend(self, card: Card, rng: np.random.Generator) -> Card:
        """Changes one column's points at a time, with errors and code length traded at the bound's own rate."""
        costs, cost_per_nat = self.slopes(card)
        totals, improved = self.totals(card.points), True
        while improved and self.spent < EFFORT:
            improved = False
            for j in rng.permutation(len(self.pool)).tolist():
                own = int(card.points[j])
                if not own and np.count_nonzero(card.points) >= self.max_columns:
                    continue
                stride = max(abs(own) // 4, 2) if own else int(np.clip(totals.std() / self.stds[j] / 6, 2, TOTALS))
                for step in dict.fromkeys([-own, 1, -1, stride, -stride] if own else [1, -1, stride, -stride]):
                    trial = totals + step * self.columns[j]
                    found = self.threshold(trial, costs)
                    rise = found.cost(costs) - card.cut.cost(costs)
                    if rise > cost_per_nat * (16 if own else -1):
                        continue
                    points = card.points.copy()
                    points[j] += step
                    other = self.cut_at(points, found)
                    if rise < cost_per_nat * (card.nats - other.nats - 1e-9):
                        card, totals, improved = other, trial, True
                        break
        return card

    def shaken(self, card: Card, rng: np.random.Generator) -> Card:
        points, used = card.points.copy(), np.flatnonzero(card.points)
        kind = rng.integers(3)
        if kind == 0:
            return self.card(np.round(points * rng.uniform(0.5, 2)).astype(np.int64))
        if len(used):
            points[rng.choice(used, 1 + rng.integers(2))] = 0
        if kind == 1:
            return self.card(points)
        support = np.union1d(np.flatnonzero(points), rng.choice(len(points), 4))
        return next(self.pruned(support))

    def run(self, supports: list[Indices]) -> tuple[Card, Card | None]:
        """The best card, and the best start that is not the constant."""
        rng = np.random.default_rng(0)
        distinct = {card.points.tobytes(): card for card in self.starts(supports)}
        best, self.spent = self.card(np.zeros(len(self.pool), np.int64)), 0
        ranked = sorted(distinct.values(), key=self.bound)
        for card in ranked[:5]:
            best = min(best, card, self.descend(card, rng), key=self.bound)
        idle = 0
        while self.spent < EFFORT and idle < 25:
            other = min(best, self.descend(self.shaken(best, rng), rng), key=self.bound)
            best, idle = other, idle + 1 if other is best else 0
        return best, next((card for card in ranked if card.points.any()), None)
