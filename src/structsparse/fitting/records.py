"""The fits along a stretch of alphas, which stay as the solver's arrays until one of them is asked for."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Generic, TypeVar

import numpy as np

from .._base.cached import cached_property
from .._base.checks import Floats, frozen
from .._base.stored import changed
from .._base.types import MatrixLike
from .._matrix.linear_operators import data_of
from .._matrix.scores import all_scores
from ..losses import BaselineHazard
from ..solvers.solutions import Solutions
from .record import NO_DUAL, Record
from .setting import Setting

Kind = TypeVar("Kind", bound=Record)


@dataclass
class Records(Generic[Kind]):
    """The coefficients in `found` have the shape that a fit reports. `setting` may be changed before any is read."""

    kind: type[Kind]
    alphas: Floats
    found: Solutions
    converged: list[bool]
    setting: Setting
    baselines: Sequence[BaselineHazard | partial[BaselineHazard]] | None = None

    def __len__(self) -> int:
        return len(self.alphas)

    def __iter__(self) -> Iterator[Kind]:
        return iter(self.each)

    def __getitem__(self, index: int) -> Kind:
        return self.each[index]

    @cached_property
    def each(self) -> list[Kind]:
        """They skip `__init__`, in which a small path would spend most of its time."""
        found, nothing = self.found, [None] * len(self)
        coefs = found.coefs.rows()
        columns: dict[str, Iterable[object]] = {
            "alpha": self.alphas.tolist(),
            "intercept": frozen(found.intercepts) if found.intercepts.ndim > 1 else found.intercepts.tolist(),
            "gap": found.gaps.tolist(),
            "dual": [NO_DUAL] * len(self) if found.duals is None else found.duals,
            "converged": self.converged,
            "n_iter": found.n_iter.tolist(),
            "stationarity": [diagnosis.stationarity for diagnosis in found.diagnoses],
            "setting": [self.setting] * len(self),
            "_coef": coefs,
            "_latent": coefs if found.latents is found.coefs else found.latents.rows(),
            "_kernel_norms": nothing if found.norms is None else frozen(found.norms),
            "_mean_loss": found.losses.tolist(),
            "_orthonormal": nothing if found.orthonormal is None else found.orthonormal.rows(),
            "_baseline": self.baselines or nothing,
        }
        records = [object.__new__(self.kind) for _ in coefs]
        named = map(zip, repeat(tuple(columns)), zip(*columns.values(), strict=True))
        for record, fields in zip(records, named, strict=True):
            object.__setattr__(record, "__dict__", dict(fields))
        return records

    def part(self, first: int, stop: int) -> "Records[Kind]":
        """Without the baseline hazards, or a share in the other fits' coefficients."""
        span = slice(first, stop)
        return Records(self.kind, self.alphas[span], self.found.part(first, stop), self.converged[span], self.setting)

    def last(self) -> Kind:
        """Only to start from: without its dual point, or its copy of the training rows."""
        end = self.part(len(self) - 1, len(self))
        end.found.duals = None
        end.setting = changed(self.setting, training_rows=None, facts=None)
        return end[0]

    def scores(self, X: MatrixLike) -> Floats:
        """As (fits, outputs, rows), without an offset. X is a bare matrix that has been checked."""
        if self.found.norms is not None:
            return np.array([fit.decision_function(X, offset=0) for fit in self])[:, None]
        scores = all_scores(data_of(X), self.found.coefs)
        scores += self.found.intercepts.reshape(len(self), -1, 1)
        return scores
