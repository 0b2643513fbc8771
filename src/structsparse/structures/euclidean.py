"""The l2 norm: one operator, the identity."""

import numpy as np

from .base import Structure
from .sets import SetFamily


class Euclidean(Structure):
    """The l2 norm.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.norm([3.0, 4.0], ss.Euclidean()), 4)
    5.0
    """

    def _build(self, width: int) -> SetFamily:
        return SetFamily(width, np.array([0, width]), np.arange(width), np.ones(1))
