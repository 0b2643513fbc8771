"""Relative entropy on the simplex. It is a penalty to fit with, and no norm."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, Indices, nonnegative_vector
from .._base.frames import Names, entry_names
from .base import require_width
from .labelled import Labelled
from .parts import SlicedParts


class Entropy(Labelled):
    """For `solve` and `path`: coefficients that are nonnegative and sum to 1, penalised by sum(b * log(b / prior)).

    With `radius`, `solve` keeps that relative entropy within a limit instead.

    `prior` has a nonnegative entry per column, and is divided by its sum; the default is uniform. A column
    whose entry is 0 is dropped. A Series is matched to the columns of a table by its index.

    Parameters
    ----------
    prior : array_like of shape (d,), optional
        Where the penalty is least.

    Examples
    --------
    >>> import structsparse as ss
    >>> fit = ss.solve([[1.0, 0.0], [0.0, 1.0], [2.0, 1.0]], [1.0, 0.0, 2.0], ss.Entropy(), 0.1)
    >>> round(float(fit.coef.sum()), 6)
    1.0
    """

    prior: Floats | None
    _what = "prior"

    def __init__(self, prior: ArrayLike | None = None) -> None:
        self._set(prior=None if prior is None else _normalized(prior), _labels=entry_names(prior))

    def __repr__(self) -> str:
        return "Entropy()" if self.prior is None else f"Entropy(prior on {len(self.prior)} columns)"

    def _reordered(self, order: Indices) -> dict[str, object]:
        assert self.prior is not None
        return {"prior": self.prior[order]}

    def _prior_for(self, width: int) -> Floats:
        if self.prior is None:
            return np.full(width, 1 / width)
        require_width(width, len(self.prior), "prior")
        return self.prior

    def _takes_standardize(self) -> bool:
        return False

    def _build(self, width: int) -> NoReturn:
        raise ValueError(
            "Entropy is not a norm, and serves only solve and path, with a number for alpha or radius. "
            "For its complexity see formulas.rademacher_entropy; to certify its fit, pass structure=L1()"
        )

    def _operator_names(self, operators: Indices, columns: Names | None) -> list[Hashable]:
        return [j if columns is None else columns[j] for j in operators.tolist()]

    def _parts(self, latent: Floats, shape: tuple[int, ...]) -> Sequence[Floats]:
        return SlicedParts(latent, np.arange(len(latent) + 1))


def _normalized(prior: ArrayLike) -> Floats:
    values = nonnegative_vector(prior, "prior")
    if not values.any():
        raise ValueError("prior is all zero: at least one entry must be positive")
    values = values / values.max()
    return values / values.sum()
