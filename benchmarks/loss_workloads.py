"""Seeded workloads for counts, classes, several responses and survival times, and their referee in plain NumPy.

The objective is mean loss + alpha * sum(sqrt(size) * norm(group)), where a group's norm spans all the outputs. Cox's
loss has Breslow's ties and no intercept. A cell is named loss_shape_groupsize, and its name seeds it. X is in C order.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.special import log_softmax, xlogy

from designs import autoregressive
from workloads import PATH_LENGTH

OUTPUTS = {"poisson": 1, "multinomial": 5, "mgaussian": 5, "cox": 1}
SHAPES = {"wide": (300, 3000), "tall": (10000, 100)}
PATH_ENDS = {"wide": 1 / 20, "tall": 1 / 100}  # of alpha_max; further down, a wide model is nearly saturated
TRUE_COLUMNS = 25
CELLS = [f"{loss}_{shape}_{size}" for loss in OUTPUTS for shape in SHAPES for size in (1, 5)]


@dataclass
class LossWorkload:
    X: np.ndarray
    y: np.ndarray  # counts, indicators of the classes, responses, or time and event; always two-dimensional
    loss: str
    size: int  # of every group
    path_end: float
    offset: np.ndarray | None = None  # for counts

    @property
    def outputs(self) -> int:
        return OUTPUTS[self.loss]

    @property
    def starts(self) -> np.ndarray:
        return np.arange(0, self.X.shape[1], self.size)

    @cached_property
    def null(self) -> tuple[float, np.ndarray]:
        """The loss and the residuals of the model without features."""
        intercepts = self.y.mean(0) if self.loss == "mgaussian" else np.zeros(1)
        if self.loss == "multinomial":
            intercepts = np.log(self.y.mean(0))
        elif self.loss == "poisson":
            intercepts += np.log(self.y.sum() / np.exp(self.offset).sum())
        return self.loss_at(np.tile(intercepts, (len(self.y), 1)))

    def alphas(self) -> np.ndarray:
        slopes = self.null[1].T @ self.X / len(self.y)
        return self._group_norms(slopes).max() / np.sqrt(self.size) * np.geomspace(1, self.path_end, PATH_LENGTH)

    def objectives(self, alphas: np.ndarray, coefs: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        """Relative to the model without features. `coefs` is (alphas, outputs, d)."""
        scores = np.tensordot(coefs, self.X, (2, 1)) + intercepts[:, :, None]
        losses = np.array([self.loss_at(each.T)[0] for each in scores])
        return (losses + alphas * np.sqrt(self.size) * self._group_norms(coefs).sum(-1)) / self.null[0]

    def loss_at(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean loss less the saturated model's, and the residuals. `scores` is (n, outputs), without the offset."""
        y = self.y
        if self.loss == "cox":
            return self._breslow(scores[:, 0])
        if self.loss == "mgaussian":
            return np.sum((y - scores) ** 2) / 2 / len(y), y - scores
        if self.loss == "multinomial":
            logs = log_softmax(scores, axis=1)
            return -np.sum(y * logs) / len(y), y - np.exp(logs)
        means = np.exp(scores + self.offset[:, None])
        return np.mean(xlogy(y, y / means) - y + means), y - means

    @cached_property
    def _time_ranks(self) -> np.ndarray:
        return np.unique(self.y[:, 0], return_inverse=True)[1]

    def _breslow(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        ranks, events = self._time_ranks, self.y[:, 1]
        risks = np.exp(scores)
        at_risk = np.bincount(ranks, risks)[::-1].cumsum()[::-1]
        deaths = np.bincount(ranks, events)
        hazards = deaths / at_risk
        value = -(events @ scores + xlogy(deaths, hazards).sum()) / len(scores)
        return value, (events - risks * hazards.cumsum()[ranks])[:, None]

    def _group_norms(self, coefs: np.ndarray) -> np.ndarray:
        return np.sqrt(np.add.reduceat((coefs**2).sum(-2), self.starts, axis=-1))


def _outcomes(rng: Generator, loss: str, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """y and the offset."""
    n, outputs = signal.shape
    if loss == "poisson":
        offset = np.log(rng.uniform(0.2, 3, n))
        return rng.poisson(np.exp(offset[:, None] + 0.8 * signal)).astype(float), offset
    if loss == "multinomial":
        return np.eye(outputs)[np.argmax(2.5 * signal + rng.gumbel(size=signal.shape), axis=1)], None
    if loss == "mgaussian":
        return 1 + signal + rng.standard_normal(signal.shape) / np.sqrt(3), None
    lifetimes = rng.exponential(365 / np.exp(signal[:, 0]))
    follow_ups = rng.exponential(900, n)
    days = np.ceil(np.minimum(lifetimes, follow_ups))  # whole, so that there are ties
    return np.column_stack([days, lifetimes <= follow_ups]), None


def make(name: str, seed: int = 0) -> LossWorkload:
    loss, shape, digits = name.split("_")
    size = int(digits)
    rng = np.random.default_rng([seed, *name.encode()])
    X = np.ascontiguousarray(autoregressive(rng, *SHAPES[shape]))
    blocks = np.zeros((X.shape[1] // size, size, OUTPUTS[loss]))
    true_groups = rng.choice(len(blocks), TRUE_COLUMNS // size, replace=False)
    blocks[true_groups] = rng.standard_normal(blocks[true_groups].shape)
    signal = X @ blocks.reshape(X.shape[1], -1)
    y, offset = _outcomes(rng, loss, signal / signal.std())
    return LossWorkload(X, y, loss, size, PATH_ENDS[shape], offset)
