"""Certificates from the Rademacher complexity, with a union bound over the model's radius and intercept.

Class (j, k) holds the models with norm at most 2**(j / 4) and intercept at most 2**(k / 2 - 2), in units
of the margin or of `unit`. docs/appendix/certificates.md has the proof.
"""

from math import ceil, inf, log, log2, sqrt

import numpy as np

from .._base.checks import Floats
from .losses import RegressionLoss

RADII = range(-40, 61)
UP = 1 + 1e-12


def class_nats(j: int, k: int | None) -> float:
    """Minus the log of the class's share of delta; k is None without an intercept."""
    return log(1.5 * (abs(j) + 1) * (abs(j) + 2)) + (0 if k is None else log((k + 1) * (k + 2)))


def _terms(j: int, intercept: float | None, complexity: float, n: int, delta: float) -> dict[str, float]:
    k = None if intercept is None else max(ceil(2 * (log2(max(intercept, 0.125) * UP) + 2)), 0)
    return {
        "complexity": 2 ** (j / 4) * complexity,
        "intercept": 0.0 if k is None else 2 * 2 ** (k / 2 - 2) / sqrt(n),
        "confidence": sqrt(2 * (class_nats(j, k) - log(delta)) / n),
    }


def _least(options: list[dict[str, float]], worst: float) -> tuple[float, dict[str, float]]:
    best = min(options, key=lambda terms: sum(terms.values()), default={})
    return (min(sum(best.values()) * UP, worst) if best else worst), best


def classification(
    margins: Floats, norm: float, intercept: float | None, complexity: float, delta: float
) -> tuple[float, dict[str, float]]:
    """`margins` are lower bounds on y * f(x), `norm` is an upper bound, and `intercept` its absolute value."""
    norm = max(norm, (intercept or 0) * 2 ** (RADII[0] / 4), 1e-290)  # any larger value is as valid
    options = []
    for j in RADII if norm < 1e290 else ():
        margin = norm / 2 ** (j / 4) * UP
        with np.errstate(over="ignore"):
            ramp = float(np.clip(1 - margins / margin, 0, 1).mean())
        scaled = None if intercept is None else intercept / margin
        options.append({"ramp_loss": ramp, **_terms(j, scaled, complexity, len(margins), delta)})
    return _least(options, 1.0)


def by_class(
    margins: Floats, signs: Floats, norm: float, intercept: float | None, complexity: float, delta: float
) -> list[float]:
    """`classification` on each class's rows, which given the labels are a sample of it. The limits hold at once.

    Leaving rows out cannot raise the expected supremum of a signed sum, so `complexity`, which is that over n,
    serves for a class once it is divided by the class's share of the rows.
    """
    classes = signs < 0, signs > 0
    share = delta / sum(bool(rows.any()) for rows in classes)
    return [
        classification(margins[rows], norm, intercept, complexity / float(rows.mean()), share)[0] if rows.any() else 1.0
        for rows in classes
    ]


def regression(
    mean_loss: float,
    loss: RegressionLoss,
    norm: float,
    intercept: float | None,
    complexity: float,
    n: int,
    delta: float,
    unit: float,
) -> tuple[float, dict[str, float]]:
    scaled = None if intercept is None else intercept / unit
    if not max(norm / unit, scaled or 0) < 1e290 or complexity == inf:
        return loss.worst, {}
    first = ceil(4 * log2(max(norm / unit, 2 ** (RADII[0] / 4)) * UP))
    options = []
    for j in range(first, max(first, 0) + 1):  # a larger class can be cheaper, up to the prior's mode
        terms = _terms(j, scaled, complexity, n, delta)
        factors = {
            "complexity": loss.lipschitz * unit,
            "intercept": loss.lipschitz * unit,
            "confidence": loss.worst,
        }
        options.append({"mean_loss": mean_loss, **{name: factors[name] * value for name, value in terms.items()}})
    return _least(options, loss.worst)
