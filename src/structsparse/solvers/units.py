"""Between the user's units and a method's, in which the columns and the loss are near 1."""

from dataclasses import dataclass

import numpy as np

from structsparse_ext._matrix import peak

from .._base.checks import Floats, frozen
from ..losses import BoundLoss
from ..structures.linear import LinearFamily
from .designs.stored import Design
from .solutions import Solutions, Start

MAX_START = 1e30  # larger coefficients are no use as a start, and their squares could overflow
MAX_SCALE = 1e290
TOO_LARGE = "y is too large beside X: the coefficients would overflow float64; rescale them"


@dataclass
class Units:
    """The user's norm is `norm_unit` times the method's, and the user's coefficients are `scale` times its.

    `design` is None for kernels. `family` is None where the latent vector scales as the coefficients do.
    """

    loss: BoundLoss
    norm_unit: float
    scale: Floats
    design: Design | None = None
    family: LinearFamily | None = None

    def __post_init__(self) -> None:
        if self.family is None and not peak(np.ascontiguousarray(self.scale)) < MAX_SCALE:
            raise ValueError(TOO_LARGE)

    @classmethod
    def of_columns(cls, loss: BoundLoss, design: Design, family: LinearFamily) -> "Units":
        scale = design.scale
        if family.mixes_columns:  # a constant column's coefficient is tied to the others
            scale = np.where(scale > 0, scale, design.unit)
        if not peak(scale) / float(loss.unit) < MAX_SCALE:
            raise ValueError(TOO_LARGE)
        return cls(loss, design.unit, scale / loss.unit, design, family)

    def forward(self, start: Start) -> Start | None:
        """In the method's units; None if it is too large to be of use."""
        coef, latent, intercept = start.coef, None, None
        design, family = self.design, self.family
        with np.errstate(over="ignore", invalid="ignore"):
            inverse = np.divide(1, self.scale, out=np.zeros(self.scale.shape), where=self.scale > 0)
            if design is None or family is None:
                coef = coef * inverse
            else:
                inverse[np.setdiff1d(design.every, family.reachable, assume_unique=True)] = 0
                coef = design.feasible(coef * inverse)
                if start.latent is not None:
                    latent = family.rescaled(start.latent, inverse, self.loss.unit / self.norm_unit)
                if start.intercept is not None:
                    shifts = (coef * self.scale * design.means).reshape(design.outputs, -1).sum(1)
                    intercept = (start.intercept - self.loss.origin + shifts) * self.loss.unit
        dual = None if start.dual is None else start.dual * (self.loss.slope_unit / self.loss.n)
        return Start(coef, latent, intercept, dual) if np.abs(coef).max() < MAX_START else None

    def back(self, *stretches: Solutions) -> Solutions:
        """As one stretch in the user's units. It uses them up."""
        loss = self.loss
        for found in stretches:
            if isinstance(duals := found.duals, np.ndarray):
                duals *= loss.n / loss.slope_unit
                found.duals = frozen(duals.reshape(-1, loss.outputs, loss.n).swapaxes(1, 2) if loss.outputs else duals)
        found = Solutions.joined(stretches)
        found.coefs.scale(self.scale)
        if found.latents is not found.coefs:
            found.latents.scale(self._latent_scale(found.latents.shape))
        intercepts = loss.origin + found.intercepts / loss.unit
        if self.design is not None:
            intercepts -= found.coefs.times(self.design.means, loss.outputs)
        found.intercepts = loss.intercepts(intercepts)
        unit, slope_unit = float(loss.unit), float(loss.slope_unit)
        if unit != 1 or slope_unit != 1:  # floats overflow quietly
            found.losses = np.array([each / unit / slope_unit for each in found.losses.tolist()])
        if found.norms is not None:
            found.norms = found.norms * (self.norm_unit / loss.unit)
        return found

    def _latent_scale(self, shape: tuple[int, ...]) -> Floats:
        if self.family is None:
            return self.scale
        return self.family.rescaled(np.ones(shape), self.scale, self.norm_unit / self.loss.unit)
