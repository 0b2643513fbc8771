"""What is added to the loss beside the norm."""

from dataclasses import dataclass

import numpy as np

from .._base.checks import Floats
from .._base.stored import changed
from ..losses import BoundLoss
from ..structures.base import Family
from .options import Options
from .shapes import SHAPES, Shape


def ridge_term(ridges: Floats | float, coef: Floats) -> float:
    return float((ridges * coef) @ coef) if isinstance(ridges, np.ndarray) or ridges else 0.0


@dataclass(frozen=True)
class Terms:
    """In a method's units, the objective is loss + alpha * norm + ridges @ coef**2.

    Each column has `ridge`, which may be a vector. Under `mix` the penalised ones also have
    alpha * `ridge_per_alpha`, and where mix is 0 that is all that alpha weighs.
    """

    q: float = 1
    ridge: Floats | float = 0.0
    ridge_per_alpha: float = 0.0
    has_norm: bool = True
    shape: Shape | None = None  # of a concave function of each group's norm, in the place of the norm
    prior: Floats | None = None  # of the relative entropy, in the place of the norm

    @classmethod
    def of(cls, options: Options, loss: BoundLoss) -> "Terms":
        """In the units of the loss, but of the user's columns."""
        ridge = options.ridge * (loss.slope_unit / loss.unit)
        ridge_per_alpha = (1 - options.mix) / (2 * options.norm_share) / loss.unit
        shape = None if options.gamma is None else SHAPES[options.penalty](options.gamma)
        return cls(options.q, ridge, ridge_per_alpha, options.mix > 0, shape)

    @property
    def has_fixed_ridge(self) -> bool:
        return bool(self.ridge.any() if isinstance(self.ridge, np.ndarray) else self.ridge)

    @property
    def has_ridge(self) -> bool:
        return bool(self.ridge_per_alpha) or self.has_fixed_ridge

    def scaled(self, unit: float) -> "Terms":
        """For columns, and so for alphas, that are multiplied by `unit`."""
        if not self.has_ridge:
            return self
        return changed(self, ridge=self.ridge * unit * unit, ridge_per_alpha=self.ridge_per_alpha * unit)

    def ridges(self, alpha: float, family: Family) -> Floats | float:
        """One number if all the columns have the same."""
        growth = alpha * self.ridge_per_alpha if self.ridge_per_alpha else 0.0
        if not (growth and len(family.free)):
            return self.ridge + growth
        ridges = np.full(family.width, self.ridge + growth)
        ridges[family.free] = np.broadcast_to(self.ridge, family.width)[family.free]
        return ridges
