"""`Batch`: independent fits of many responses."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .. import limits
from .._base.checks import Floats, Indices, Mask, frozen
from .._base.frames import Names
from .._base.report import Report, Rows, at_most
from .._base.stored import changed
from .._matrix.nonzeros import SparseRows
from ..losses.base import Labels
from .fit import Fit
from .record import NO_DUAL
from .setting import Setting

if TYPE_CHECKING:
    from .._base.sparse_types import CsrArray


@dataclass(frozen=True, repr=False, eq=False)
class Batch(Report):
    """A fit for each column of Y; `batch[k]` is a `Fit`. Coefficients stay sparse until `coefs` is read.

    Attributes
    ----------
    alphas, intercepts, gaps, converged, n_iter : ndarray
        Those of the fits, with an entry for each.
    coefs, sparse_coefs : ndarray and csr_array of shape (fits, d)
        A row for each fit.
    response_names : tuple or None
        The names of the columns of Y, if it was a table.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> X = np.array([[1.0, 1], [-1, 1], [1, -1], [-1, -1]])
    >>> batch = ss.solve_many(X, X * [3, 2], ss.L1(), 1.0)
    >>> batch.coefs.round(6).tolist(), batch[1].selected_names
    ([[2.0, 0.0], [0.0, 1.0]], [1])
    """

    alphas: Floats
    intercepts: Floats
    gaps: Floats
    converged: Mask
    n_iter: Indices
    response_names: Names | None
    _coefs: SparseRows
    _latents: SparseRows
    _losses: Floats
    _nulls: Floats  # each fit's loss and curvature without features
    _classes: Labels | None
    _duals: Floats | None
    _setting: Setting

    def __len__(self) -> int:
        return len(self.alphas)

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int | np.integer) -> Fit:
        """A fit by its position."""
        if not isinstance(index, int | np.integer):
            raise TypeError(f"a batch is indexed by the position of one fit, got {index!r}")
        facts = changed(self._setting.facts, null_loss=self._nulls.item(index, 0), curvature=self._nulls.item(index, 1))
        return Fit(
            self.alphas.item(index),
            self.intercepts.item(index),
            self.gaps.item(index),
            NO_DUAL if self._duals is None else self._duals[index],
            self.converged.item(index),
            self.n_iter.item(index),
            _coef=self._coefs.row(int(index)),
            _latent=self._latents.row(int(index)),
            _kernel_norms=None,
            _mean_loss=self._losses.item(index),
            setting=changed(
                self._setting, facts=facts, classes=None if self._classes is None else self._classes[index]
            ),
        )

    @property
    def sparse_coefs(self) -> CsrArray:
        return self._coefs.part(0, len(self)).as_csr()

    @cached_property
    def coefs(self) -> Floats:
        entries = len(self) * self._coefs.shape[0]
        limits.require(entries, limits.DENSE_ENTRIES, "the number of entries in coefs", "use sparse_coefs")
        return frozen(self._coefs.dense())

    def _table(self) -> tuple[str, Rows]:
        shown = sorted({round(i * (len(self) - 1) / 5) for i in range(6)})
        names = self.response_names or range(len(self))
        rows = [(names[k], self[k].alpha, len(self[k].selected), at_most(self[k].gap, 2, "e")) for k in shown]
        title = f"Batch of {len(self)} fits, of which {self.converged.sum()} converged"
        return title, [("", "alpha", "selected", "gap"), *rows]
