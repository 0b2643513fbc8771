"""The search for the scorecard with the smallest certificate. The bound covers every code, so it is free."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np

from .._base.alignment import warn_of_row_order
from .._base.checks import Floats, Indices, probability
from .._matrix.data import CHUNK, EVERY, Data
from ..solvers.options import Options
from ..solvers.route import fitter_for
from ..structures import L1, Kernels, Structure
from ..structures.base import checked
from .binomial import binomial_limit
from .cells import coding_groups
from .code import Code, scorecard_certificate
from .losses import class_signs
from .scorecard import Scorecard

MOST_COLUMNS = 48  # in a starting support
POOL = 256  # columns that the search may use
TOTALS = 4096  # thresholds lie within this of 0
EFFORT = 2e8  # row visits in the integer search; a count, so that the result does not depend on the machine
CALL_COST = 12000  # of one trial, in row visits


@dataclass(frozen=True)
class Card:
    points: Indices  # one per column of the pool
    offset: int
    errors: int
    nats: float


class Search:
    def __init__(self, columns: Floats, pool: Indices, signs: Floats, code: Code, delta: float) -> None:
        self.columns, self.pool, self.signs, self.code, self.delta = columns, pool, signs, code, delta
        self.n, self.positive = len(signs), (signs > 0).astype(np.intp)
        self.positives, self.spent = int(self.positive.sum()), 0
        self.spreads = np.maximum(columns.std(1), 1e-300)

    def bound(self, card: Card) -> float:
        return binomial_limit(card.errors, self.n, card.nats - log(self.delta))

    def totals(self, points: Indices) -> Floats:
        used = np.flatnonzero(points)
        return points[used] @ self.columns[used]

    def threshold(self, totals: Floats) -> tuple[int, int]:
        """The offset with the fewest errors, and their number."""
        self.spent += self.n + CALL_COST
        bins = (np.clip(totals, -TOTALS, TOTALS) + (TOTALS + 0.5)).astype(np.intp)
        lowest = int(bins.min())
        bins += bins
        bins += self.positive - 2 * lowest
        counts = np.bincount(bins, minlength=(int(bins.max()) | 1) + 1)
        errors = np.cumsum(np.concatenate([[self.n - self.positives], counts[1::2] - counts[::2]]))
        offsets = TOTALS - lowest - np.flatnonzero(errors == errors.min())
        return int(offsets[np.abs(offsets + 0.5).argmin()]), int(errors.min())

    def card(self, points: Indices, found: tuple[int, int] | None = None) -> Card:
        offset, errors = found or self.threshold(self.totals(points))
        used = np.flatnonzero(points)
        return Card(points, offset, errors, self.code.nats(self.pool[used], points[used], offset))

    def refit(self, support: Indices) -> tuple[Floats, Floats]:
        """A nearly unpenalised logistic fit, and how much each coefficient matters to it."""
        Z = np.vstack([self.columns[support], np.ones(self.n)])
        Z[:-1] = (Z[:-1] - Z[:-1].mean(1, keepdims=True)) / self.spreads[support, None]
        coef = np.zeros(len(Z))
        for _ in range(12):
            misses = 1 / (1 + np.exp(np.clip(self.signs * (coef @ Z), -40, 40)))
            scaled = Z * np.sqrt(misses * (1 - misses))
            covariance = np.linalg.inv(scaled @ scaled.T + np.eye(len(Z)))
            step = covariance @ (Z @ (misses * self.signs) - coef)
            coef += step / max(1, np.abs(step).max() / 4)
            if np.abs(step).max() < 0.05:
                break
        return coef[:-1] / self.spreads[support], (coef**2 / covariance.diagonal())[:-1]

    def rounded(self, support: Indices, coef: Floats) -> Card:
        cards, largest = [], max(np.abs(coef).max(), 1e-300)
        for size in np.geomspace(1, 256, 17):
            points = np.zeros(len(self.pool), np.int64)
            points[support] = np.round(coef / largest * size)
            cards.append(self.card(points))
        return min(cards, key=self.bound)

    def starts(self, supports: list[Indices]) -> Iterator[Card]:
        """Each support refitted and rounded; then the largest, losing its weakest column step by step."""
        for support in supports:
            yield self.rounded(support, self.refit(support)[0])
        support = max(supports, key=len)
        while len(support):
            coef, importance = self.refit(support)
            yield self.rounded(support, coef)
            support = support[np.argsort(importance)[1 + len(support) // 16 :]]

    def descend(self, card: Card, rng: np.random.Generator) -> Card:
        """Changes one column's points at a time, with errors and code length traded at the bound's own rate."""
        rate, limit = max(card.errors, 1) / self.n, min(self.bound(card), 1 - 1e-9)
        errors_per_nat = 1 / max(log(limit * (1 - rate) / max(rate * (1 - limit), 1e-12)), 0.01) if rate < 1 else 1
        totals, improved = self.totals(card.points), True
        while improved and self.spent < EFFORT:
            improved = False
            for j in rng.permutation(len(self.pool)).tolist():
                own = int(card.points[j])
                stride = max(abs(own) // 4, 2) if own else int(np.clip(totals.std() / self.spreads[j] / 6, 2, TOTALS))
                for step in dict.fromkeys([-own, 1, -1, stride, -stride] if own else [1, -1, stride, -stride]):
                    trial = totals + step * self.columns[j]
                    found = self.threshold(trial)
                    if found[1] > card.errors + errors_per_nat * (16 if own else -1):
                        continue
                    points = card.points.copy()
                    points[j] += step
                    other = self.card(points, found)
                    if other.errors - card.errors < errors_per_nat * (card.nats - other.nats) - 1e-9:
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
        return self.rounded(support, self.refit(support)[0])

    def run(self, supports: list[Indices]) -> Card:
        rng = np.random.default_rng(0)
        distinct = {card.points.tobytes(): card for card in self.starts(supports)}
        best, self.spent = self.card(np.zeros(len(self.pool), np.int64)), 0
        for card in sorted(distinct.values(), key=self.bound)[:5]:
            best = min(best, card, self.descend(card, rng), key=self.bound)
        idle = 0
        while self.spent < EFFORT and idle < 25:
            other = min(best, self.descend(self.shaken(best, rng), rng), key=self.bound)
            best, idle = other, idle + 1 if other is best else 0
        return best


def _supports(data: Data, signs: Floats, structure: Structure, reachable: Indices) -> Iterator[Indices]:
    """The largest coefficients along the structure's path, and along the Lasso's."""
    weights = np.full(data.d, np.inf)
    weights[reachable] = 1
    for penalty in dict.fromkeys([structure, L1() if len(reachable) == data.d else L1(weights)]):
        solver = fitter_for(data.array, signs, penalty, None, Options("logistic", standardize=True)).solver
        for alpha in solver.alpha_max * np.geomspace(0.8, 2e-3, 14) if solver.alpha_max else ():
            sizes = np.abs(solver.solve(alpha, 1e-2, 200).coef.dense())
            yield np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), MOST_COLUMNS)]
            if np.count_nonzero(sizes) > MOST_COLUMNS:
                break


def fit_certified(X: Any, y: Any, structure: Structure, *, delta: float = 0.05) -> Scorecard:
    """The classifier with the smallest certificate that a search finds, trained on all the rows.

    It refits on supports along the path, rounds to small integers and improves those. The result is a
    `Scorecard`, with `coef`, `intercept`, `certificate` and `predict`. Scale the features to about [-1, 1]
    first, by constants that do not come from these rows. The search is deterministic.
    """
    delta = probability(delta, "delta")
    structure, family, data = checked(structure)._with_sample(X)
    if isinstance(structure, Kernels):
        raise ValueError("fit_certified needs a structure over columns; for Kernels, use solve and then certify")
    warn_of_row_order(data.row_labels, y=y)
    signs, classes = class_signs(y, data.n, None)
    if data.column_norms().max() > 1e100:
        raise data.too_large()
    reachable = family.reachable  # type: ignore[attr-defined]
    supports = [support for support in _supports(data, signs, structure, reachable) if len(support)]
    room = int(np.clip(16 * CHUNK // data.n, MOST_COLUMNS, POOL))
    wanted = np.concatenate([*supports, reachable if len(reachable) <= room else reachable[:0]])
    pool = np.sort(np.array(list(dict.fromkeys(wanted.tolist()))[:room], np.int64))
    coef, intercept = np.zeros(data.d), 1.0 if signs.sum() > 0 else -1.0
    if supports:
        search = Search(np.ascontiguousarray(data.raw(EVERY, pool).T), pool, signs, Code(family), delta)
        card = search.run(
            [np.flatnonzero(np.isin(pool, support)) for support in supports if np.isin(support, pool).any()]
        )
        coef[pool], intercept = 2 * card.points, 2.0 * card.offset + 1
    certificate = scorecard_certificate(coef, intercept, family, data, signs, delta)
    return Scorecard(
        coef,
        intercept,
        certificate,
        classes,
        _named_points(coef, structure, family, data),
        structure,
        data.names,
    )


def _named_points(coef: Floats, structure: Structure, family: Any, data: Data) -> dict[Any, dict[Any, int]]:
    used, named = np.flatnonzero(coef), dict[Any, dict[Any, int]]()
    columns = used.tolist() if data.names is None else [data.names[j] for j in used]
    groups = (
        structure._operator_names(Code(family).home[used], data.names) if coding_groups(family) is family else columns
    )
    for group, column, value in zip(groups, columns, coef[used].tolist(), strict=True):
        named.setdefault(group, {})[column] = int(value)
    return named
