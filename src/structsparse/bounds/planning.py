"""How many rows a study needs, forecast from a pilot sample."""

from __future__ import annotations

from math import inf, sqrt

from .._base.checks import positive
from ..complexity import rademacher_complexity
from ..formulas import risk, sample_size
from ..structures.base import Structure

MIN_PILOT = 20  # rows
OVERLAP_RTOL = 0.1  # any rtol gets the true complexity; at this one the brackets move it by under 1%


def estimate_sample_size(
    X: object,
    structure: Structure,
    *,
    target: float,
    radius: float = 1.0,
    lipschitz: float = 1.0,
    delta: float | None = 0.05,
    q: float = 1,
    rng: object = None,
) -> int:
    """An estimate of the rows at which Theorem 1 bounds the risk by the training loss plus `target`.

    The theorem is that of Maurer and Pontil (2012). This takes the pilot's complexity to fall as 1 / sqrt(n), and
    inverts `formulas.risk` with `sharp=True`. **It is not a bound:** a pilot can miss rare large rows.

    Parameters
    ----------
    X, structure, q, rng
        As in `rademacher_complexity`. X is the pilot: at least 20 rows, drawn and scaled as the study's will be.
    target : float
        The excess to reach, for a loss in [0, 1].
    radius, lipschitz : float
        The largest norm of a model, and the Lipschitz constant of the loss.
    delta : float or None
        The probability that the theorem fails. None plans for lipschitz * radius * complexity <= target alone.

    Returns
    -------
    int
        The estimated number of rows.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> ss.estimate_sample_size(np.eye(25), ss.Euclidean(), target=0.11, delta=None)  # 2 / sqrt(n)
    331
    """
    slope = positive(radius, "radius") * positive(lipschitz, "lipschitz")
    pilot = rademacher_complexity(X, structure, q=q, rng=rng)
    if pilot.n < MIN_PILOT:
        raise ValueError(f"X has {pilot.n} rows, too few to forecast from: a pilot needs at least {MIN_PILOT}")
    if pilot.estimate == inf:
        raise ValueError("structure has a weight of 0, so its complexity is infinite for any number of rows")
    if pilot.is_surrogate:  # the rows grow with the square of whatever it overstates
        pilot = rademacher_complexity(X, structure, q=q, rtol=OVERLAP_RTOL, rng=rng)

    def excess(n: int) -> float:
        term = slope * pilot.estimate * sqrt(pilot.n / n)
        return term if delta is None else risk(empirical=0, lipschitz=1, rademacher=term, n=n, delta=delta, sharp=True)

    return sample_size(excess, target=target)
