"""The inverse question: how many rows a bound needs."""

from collections.abc import Callable

from .._base.checks import positive

MOST_ROWS = 2**100


def sample_size(bound: Callable[..., float], *, target: float, **arguments: object) -> int:
    """The smallest n at which a bound is at most `target`.

    Parameters
    ----------
    bound : callable
        A function with the keyword `n`, which must not grow with n.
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
    too_few, enough = 0, 1
    while not (value := bound(n=enough, **arguments)) <= target:
        if enough >= MOST_ROWS:
            raise ValueError(f"the bound never falls to target = {target:g}: it is {value:g} at n = 2**100")
        too_few, enough = enough, 2 * enough
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if bound(n=middle, **arguments) <= target else (middle, enough)
    return enough
