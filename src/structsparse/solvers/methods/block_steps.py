"""The proximal step of a norm that splits into blocks, for all its blocks at once."""

import numpy as np

from ..._base.checks import Floats
from ...structures.linear import LinearFamily
from ...structures.steps import Proximal, metric_for

EVEN = 2  # the step costs no more in a metric


class BlockSteps(Proximal):
    """The variables are the members of the family's block form, and then the unpenalised columns."""

    def __init__(self, family: LinearFamily, curvatures: Floats) -> None:
        assert family.block_form is not None
        self.family = family
        self.sets, self.l1_weights = sets, _ = family.block_form
        self.count = len(sets.members)
        self.paying = (sets.weights > 0) & (sets.weights < np.inf)
        self.weights = np.where(self.paying, sets.weights, 0)
        self.is_plain = self.count == sets.width and sets.is_ordered and sets.factors is None and not family.unpenalized
        steepest = np.zeros(sets.count)
        np.maximum.at(steepest, sets.owners, curvatures[sets.members] * self._factors**2)
        # The step is exact only if a block's members share one metric.
        metric = metric_for(np.append(steepest, curvatures[family.free]), EVEN)
        self.block_metric = metric if isinstance(metric, float) else metric[: sets.count]
        super().__init__(metric if isinstance(metric, float) else np.append(metric[sets.owners], metric[sets.count :]))

    @property
    def _factors(self) -> Floats | float:
        return 1.0 if self.sets.factors is None else self.sets.factors

    def to_coef(self, x: Floats) -> Floats:
        if self.is_plain:
            return x
        coef = self.sets.assemble(x[: self.count])
        coef[self.family.free] += x[self.count :]
        return coef

    def from_gradient(self, z: Floats) -> Floats:
        return z if self.is_plain else np.append(z[self.sets.members] * self._factors, z[self.family.free])

    def variables(self, beta: Floats) -> Floats:
        return self.from_latent(self.sets.any_latent(beta), beta)

    def from_latent(self, latent: Floats, beta: Floats) -> Floats:
        """From a decomposition over the block form's sets."""
        members = latent * self.paying[self.sets.owners]
        return np.append(members, (beta - self.sets.assemble(members))[self.family.free])

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        x = point.copy()
        members = x[: self.count]
        if self.l1_weights is not None:
            cuts = radius * self.l1_weights / np.broadcast_to(self.metric, len(x))[: self.count]
            members -= np.clip(members, -cuts, cuts)
        cuts = radius * self.weights / self.block_metric
        norms = self.sets.part_norms(members)
        kept = np.divide(norms - cuts, norms, out=np.zeros(len(norms)), where=self.paying & (norms > cuts))
        members *= kept[self.sets.owners]
        return x

    def value(self, x: Floats) -> float:
        members = x[: self.count]
        l1_term = 0.0 if self.l1_weights is None else self.l1_weights @ np.abs(members)
        return float(self.weights @ self.sets.part_norms(members) + l1_term)

    def to_latent(self, x: Floats) -> Floats:
        return x[: self.count] if self.sets is self.family else self.to_coef(x)

    def dual_bound(self, z: Floats, x: Floats, alpha: float) -> float:
        return self.family.vector_dual_norm(z, np.inf)
