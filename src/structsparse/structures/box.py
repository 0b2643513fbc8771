"""The box penalty, which is not a norm and so is not a structure."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from .._base.alignment import order_for
from .._base.checks import Floats, finite_array, vector
from .._base.frames import Names, entry_names


def _in_order(end: ArrayLike, names: Names | None, name: str) -> Floats:
    order = order_for(entry_names(end), names, name, "the labels of beta")
    return finite_array(end, name) if order is None else finite_array(end, name)[..., order]


def box_penalty(beta: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> float:
    """The least sum(beta**2 / lambda + lambda) / 2 over lower <= lambda <= upper.

    This is **not a norm**: it is sum(lower) / 2 at beta = 0, and it gives no exact zeros. No bound here
    applies to it; certify a model fitted with it in the l1 norm, which is never larger.

    Parameters
    ----------
    beta : array_like of shape (d,)
        The vector.
    lower, upper : float or array_like of shape (d,)
        The ends of the box, with 0 < lower <= upper.

    Returns
    -------
    float
        The penalty.

    Examples
    --------
    >>> import structsparse as ss
    >>> ss.box_penalty([0.0, 1.5], 1.0, 2.0)
    2.0
    """
    names = entry_names(beta) or entry_names(lower) or entry_names(upper)
    low, high = _in_order(lower, names, "lower"), _in_order(upper, names, "upper")
    beta = vector(beta, "beta")
    for name, end in (("lower", low), ("upper", high)):
        if end.shape not in ((), beta.shape):
            raise ValueError(f"{name} must be a number or have one entry per entry of beta, got shape {end.shape}")
    if not ((low > 0) & (low <= high)).all():
        raise ValueError("the box needs 0 < lower <= upper")
    best = np.clip(np.abs(beta), low, high)
    with np.errstate(over="ignore"):
        return float(np.sum(beta * (beta / best) + best) / 2)
