"""The inverse question: how many rows a bound needs."""

from __future__ import annotations

from collections.abc import Callable

from .._base.checks import positive
from ._arguments import TooFewRows

MAX_ROWS = 2**100


def sample_size(bound: Callable[..., float], *, target: float, **arguments: object) -> int:
    """The smallest n at which a bound is at most `target`.

    Parameters
    ----------
    bound : callable
        A function with the keyword `n`, which must not grow with n. The search starts at the first n for which
        the formulas that it calls are defined. Covering numbers grow: invert a bound on the risk that uses one.
    target : float
        The value to reach, which is positive.
    **arguments
        The other arguments of `bound`.

    Returns
    -------
    int
        The number of rows.

    Raises
    ------
    ValueError
        If the bound is still above `target` at n = 2**100.

    Examples
    --------
    >>> import structsparse as ss
    >>> ss.formulas.sample_size(ss.formulas.expected_finite_family, target=0.1, x_bound=1, count=1000)
    17137
    """
    if not callable(bound):
        raise TypeError(f"bound must be a function of n, such as formulas.expected_finite_family, got {bound!r}")
    target = positive(target, "target")

    def is_defined(n: int) -> bool:
        try:
            bound(n=n, **arguments)
        except TooFewRows:
            return False
        return True

    start = _first(is_defined, 1)
    n = _first(lambda n: bound(n=n, **arguments) <= target, start)
    if not (value := bound(n=n, **arguments)) <= target:
        first = bound(n=start, **arguments)
        raise ValueError(
            f"the bound never falls to target = {target:g}: it is {first:g} at n = {start}, and {value:g} at n = 2**100"
        )
    return n


def _first(holds: Callable[[int], bool], start: int) -> int:
    """The least n from `start` on at which a lasting condition holds, or else MAX_ROWS."""
    too_few, enough = start - 1, start
    while not holds(enough):
        if enough == MAX_ROWS:
            return enough
        too_few, enough = enough, min(2 * enough, MAX_ROWS)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if holds(middle) else (middle, enough)
    return enough
