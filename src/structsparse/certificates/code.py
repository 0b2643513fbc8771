"""A prefix code for scorecards. Its weights, exp(-nats), sum to at most 1 over all scorecards.

A scorecard is sign(2 * points @ x + 2 * offset + 1), for integer points and offset. The code names the
columns with points, either one by one or group first; then a scale; then each number, from a
distribution with that scale and a heavy tail.
"""

from math import log

import numpy as np
from numpy.typing import NDArray

from .._base.checks import Floats, Indices, Mask
from .._matrix.data import Data
from ..structures.base import Family
from .binomial import binomial_limit, class_limits, log_choose
from .cells import coding_groups, subset_nats
from .losses import minority_share
from .models import rounded_scores
from .result import ERROR_RATE, FIXED, IID, MEAN_CLASS_ERROR, Certificate, mean_limit

SCALES = 2.0 ** np.arange(-1, 9)[:, None]


def size_nats(sizes: Indices) -> Floats:
    """For sizes 0, 1, 2, ... at each scale c: the decrements of (1 + size / c)**-3, which sum to 1."""
    return -np.log((1 + sizes / SCALES) ** -3 - (1 + (sizes + 1) / SCALES) ** -3)


class Code:
    def __init__(self, family: Family) -> None:
        groups = coding_groups(family)
        # Each column counts in one group only; the last place is for columns in none.
        self.home = np.full(family.width, groups.count)
        np.minimum.at(self.home, groups.members, groups.owners)
        self.sizes, self.width = np.bincount(self.home), family.width
        self.groups = int(np.count_nonzero(self.sizes))

    def support_nats(self, columns: Indices) -> float:
        by_column = subset_nats(self.width, len(columns))
        if self.groups == self.width:
            return by_column
        used = list(set(self.home[columns].tolist()))
        available = int(self.sizes[used].sum())
        by_group = (
            subset_nats(self.groups, len(used)) + log(available - len(used) + 1) + log_choose(available, len(columns))
        )
        return min(by_column, by_group) + log(2)

    def nats(self, columns: Indices, points: Indices, offset: int) -> float:
        """`points` are those of `columns`, and none is 0."""
        sizes = np.append(np.abs(points) - 1, offset if offset >= 0 else -offset - 1)
        return (
            self.support_nats(columns) + float(size_nats(sizes).sum(1).min()) + len(sizes) * log(2) + log(len(SCALES))
        )


def scorecard_certificate(
    coef: Floats,
    intercept: float,
    family: Family,
    data: Data,
    signs: Floats,
    classes: NDArray[np.generic],
    delta: float,
    balanced: bool,
    astray: Mask | bool = False,
) -> Certificate:
    """Rows that tie, or that rounding could make tie, and those that are `astray`, count as errors."""
    used = np.flatnonzero(coef)
    if (coef % 2).any() or intercept % 2 != 1:
        raise ValueError("model is no scorecard: its coefficients must be even and its intercept odd")
    nats = Code(family).nats(used, (coef[used] // 2).astype(np.int64), int(intercept // 2))
    (scores, slack, _), _ = rounded_scores(data, used, coef[used], intercept)
    doubtful = (signs * scores <= 2 * slack) | astray
    wrong = (signs * scores <= 0) | astray
    errors = int(doubtful.sum())
    limits = class_limits(doubtful, (signs > 0).astype(np.int64), 2, nats - log(delta))
    if balanced:
        bound = mean_limit(limits)
        rates = [float(wrong[rows].mean()) for rows in (signs < 0, signs > 0) if rows.any()]
        facts = MEAN_CLASS_ERROR, sum(rates) / len(rates), 0.5
    else:
        bound = binomial_limit(errors, data.n, nats - log(delta))
        facts = ERROR_RATE, float(wrong.mean()), minority_share(signs)
    terms = {"errors": errors, "code_nats": nats, "columns": len(used)}
    class_bounds = dict(zip(classes.tolist(), limits, strict=True))
    return Certificate(bound, "scorecard", delta, data.n, *facts, 1.0, terms, (IID, FIXED), class_bounds)
