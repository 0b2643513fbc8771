"""Several outputs as one problem: column k * d + j is column j of X in output k, and each group spans the outputs."""

from functools import cached_property

import numpy as np

from structsparse_ext._solver import design as compiled

from ..._base.checks import Floats
from .stored import Design


class RepeatedDesign(Design):
    """It has the products of a design, but no blocks or Gram matrices."""

    def __init__(self, one: Design, outputs: int, null_residual: Floats) -> None:
        self.one = one
        self._set_shape(one.data, outputs, one.positive)
        self.team = one.team
        self.unit = one.unit
        self.means = np.tile(one.means, outputs)
        self.scale = np.tile(one.scale, outputs)
        self.stds = np.tile(one.stds, outputs)
        self.null_gradient = self.correlate(null_residual)

    @property
    def stored(self) -> Design:
        return self.one

    @cached_property
    def compiled(self) -> compiled.Design:
        return compiled.RepeatedDesign(self.one.compiled, self.one.stds, self.outputs)
