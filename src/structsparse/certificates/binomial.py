"""Upper confidence limits on a mean of bounded terms, at failure probabilities as small as exp(-nats)."""

from collections.abc import Callable
from math import exp, lgamma, log, log1p

import numpy as np
from numpy.typing import NDArray

from .._base.checks import Indices
from ..formulas import binomial_upper

TRUSTED_NATS = 150  # up to which SciPy's inverse has been checked


def log_choose(total: int, chosen: int) -> float:
    return lgamma(total + 1) - lgamma(chosen + 1) - lgamma(total - chosen + 1)


def _first_above(mean: float, is_excluded: Callable[[float], bool]) -> float:
    low, high = mean, 1.0
    while high - low > 1e-13 * high:
        middle = (low + high) / 2
        low, high = (low, middle) if is_excluded(middle) else (middle, high)
    return high


def binomial_limit(errors: int, n: int, nats: float) -> float:
    """The Clopper-Pearson limit, rounded up."""
    if nats <= TRUSTED_NATS:
        return binomial_upper(errors=errors, n=n, delta=exp(-nats))
    allowance = 1e-15 * lgamma(n + 1) + 1e-12 * nats

    def is_excluded(p: float) -> bool:
        # Below `errors`, the binomial terms fall at least geometrically.
        ratio = errors * (1 - p) / ((n - errors + 1) * p)
        tail = log_choose(n, errors) + errors * log(p) + (n - errors) * log1p(-p) - log1p(-ratio)
        return tail + allowance <= -nats

    return _first_above(errors / n, is_excluded)


def class_limits(wrong: NDArray[np.bool_], codes: Indices, classes: int, nats: float) -> list[float]:
    """A limit on each class's error; they hold at once. `codes` are the rows' classes, and one without rows gets 1.

    Given all the labels, the rows of each class are an independent sample of it, and the number of classes that
    occur is fixed. So only those share the failure probability.
    """
    sizes = np.bincount(codes, minlength=classes).tolist()
    errors = np.bincount(codes[wrong], minlength=classes).tolist()
    nats += log(np.count_nonzero(sizes))
    return [binomial_limit(count, size, nats) if size else 1.0 for count, size in zip(errors, sizes, strict=True)]


def bounded_limit(mean: float, n: int, nats: float) -> float:
    """The largest p with kl(mean, p) <= nats / n: Hoeffding's limit for terms in [0, 1]."""

    def is_excluded(p: float) -> bool:
        divergence = (mean * log(mean / p) if mean else 0) + (1 - mean) * (log1p(-mean) - log1p(-p))
        return divergence > nats / n * (1 + 1e-9)

    return _first_above(mean, is_excluded)
