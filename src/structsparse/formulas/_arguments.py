"""Checks and arithmetic that the formulas share."""

import math

from .._base.checks import integer, number


class TooFewRows(ValueError):
    """A bound is not defined for so small an n, though it is for larger ones."""


def count(value: object, name: str, low: int = 1) -> int:
    value = integer(value, name, low)
    number(value, name)  # it must fit a float
    return value


def smooth_exponent(p: object) -> float:
    p = number(p, "p", 1, ends="[]")
    if not 2 <= p < math.inf:
        raise ValueError(f"this bound needs 2 <= p < inf, got p = {p:g}")
    return p


def product(*factors: float) -> float:
    """Rounded once into the float range, so that 1e-200 * 1e-200 * 1e300 is not 0; 0 * inf is 0."""
    if 0 in factors:
        return 0.0
    mantissas, exponents = zip(*map(math.frexp, factors), strict=True)
    try:
        return math.ldexp(math.prod(mantissas), sum(exponents))
    except OverflowError:
        return math.inf
