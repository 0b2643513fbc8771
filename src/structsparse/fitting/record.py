"""What a fit holds, and its scores. The modules that read a fit take this, and `Fit` adds their methods."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial, reduce
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, Indices, frozen
from .._base.lazy import rows_in_memory
from .._base.types import MatrixLike
from .._matrix.linear_operators import data_of
from .._matrix.nonzeros import Sparse, SparseRows
from .._matrix.scores import all_scores
from ..losses import BaselineHazard
from ..losses.base import Labels, checked_offset
from ..structures.base import Structure
from ..structures.linear import LinearFamily
from ..structures.sets import SetFamily
from .facts import Facts
from .setting import Setting

NO_DUAL: Floats = frozen(np.empty(0))


@dataclass(frozen=True, repr=False, eq=False)
class Record:
    alpha: float
    intercept: float
    gap: float
    dual: Floats
    converged: bool
    n_iter: int
    _: KW_ONLY
    _coef: Sparse
    _latent: Sparse
    _kernel_norms: Floats | None  # they need the sample
    setting: Setting
    _baseline: BaselineHazard | None = None
    radius: float | None = None
    max_groups: int | None = None
    search: str | None = None
    stationarity: float | None = None
    _mean_loss: float | None = None  # above that of a perfect fit
    _orthonormal: Sparse | None = None  # the parts in the groups' own bases
    _rank: int | None = None  # of a refit's columns

    @cached_property
    def coef(self) -> Floats:
        return frozen(self._coef.dense())

    @property
    def parts(self) -> Sequence[Floats]:
        if not self.setting.outputs:
            return self.structure._parts(self._latent.dense(), self._coef.shape)
        by_output = (self.structure._parts(latent, self._coef.shape[1:]) for latent in self._latents)
        return [np.array(part) for part in zip(*by_output, strict=True)]

    @property
    def _latents(self) -> Floats:
        """A row for each output."""
        if not self.setting.outputs:
            return self._latent.dense()[None]
        family = self.structure._family(self._coef.shape[-1])
        assert isinstance(family, SetFamily)
        return family.by_output(self._latent.dense(), self.setting.outputs)

    @property
    def group_norms(self) -> Floats:
        if self._kernel_norms is not None:
            return self._kernel_norms.copy()
        family = cast(LinearFamily, self.structure._family(self._coef.shape[-1]))
        return reduce(np.hypot, map(family.part_norms, self._latents))

    @property
    def selected(self) -> Indices:
        return np.flatnonzero(self.group_norms)

    @property
    def selected_names(self) -> list[Hashable]:
        return self.structure._operator_names(self.selected, self.setting.column_names)

    @property
    def structure(self) -> Structure:
        return self.setting.structure

    @property
    def loss(self) -> str:
        return self.setting.loss

    @property
    def classes(self) -> Labels | None:
        """The labels in order, so that the positive one of two is last; None for a regression."""
        return self.setting.classes

    def decision_function(self, X: MatrixLike, offset: ArrayLike | None = None) -> Floats:
        """X @ coef.T + intercept + offset. As in `solve`, X may be sparse, a table or a `LinearOperator`.

        A fit that had an offset needs one here too, as in every prediction; 0 leaves it out.
        """
        setting = self.setting
        X, offset = rows_in_memory(X=X, offset=offset)
        if setting.outputs:
            return scores_of((self,), X, offset)[:, 0]
        coef = self._coef.dense()
        scores = self.structure._scores(setting.encoded(X), coef, setting.training_rows, setting.feature_names)
        return scores + self.intercept + _offset_for(offset, scores.shape, setting)

    def _facts(self, what: str) -> Facts:
        if (facts := self.setting.facts) is None:
            raise ValueError(
                f"{what} needs facts about the sample that this fit does not hold, since an earlier version of "
                "structsparse saved it; fit it again"
            )
        return facts

    def _stds(self, what: str) -> Floats:
        stds = self._facts(what).stds
        assert stds is not None
        return stds

    @property
    def deviance(self) -> float:
        """Twice the loss above that of a perfect fit, summed over the rows: for least squares, the sum of squares."""
        weight = self._facts("deviance").weight
        assert self._mean_loss is not None
        return 2 * weight * max(self._mean_loss, 0.0)

    @property
    def null_deviance(self) -> float:
        """That of the model with only the intercept and the offset."""
        facts = self._facts("null_deviance")
        return 2 * facts.weight * max(facts.null_loss, 0.0)


class _Deferred:
    """A field that may hold a call instead of its value, which is then made when the field is first read."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, record: Record | None, owner: type) -> object:
        value = None if record is None else vars(record).get(self.name)
        if isinstance(value, partial):
            value = vars(record)[self.name] = value()
        return value

    def __set__(self, record: Record, value: object) -> None:
        vars(record)[self.name] = value


DEFERRED = "dual", "_baseline"
for _name in DEFERRED:
    setattr(Record, _name, _Deferred(_name))


def _offset_for(offset: ArrayLike | None, shape: tuple[int, ...], setting: Setting) -> Floats | float:
    if offset is None:
        if setting.has_offset:
            raise ValueError("the fit had an offset, so predictions need these rows' own; offset=0 leaves it out")
        return 0.0
    return checked_offset(offset, shape)


def scores_of(fits: Sequence[Record], X: MatrixLike, offset: ArrayLike | None) -> Floats:
    """One column per fit, from one pass over X; with several outputs, (rows, fits, outputs)."""
    first = fits[0]
    X, offset = rows_in_memory(X=X, offset=offset)
    if first._kernel_norms is not None:
        return np.column_stack([fit.decision_function(X, offset) for fit in fits])
    width = first._coef.shape[-1]
    matrix = first.setting.encoded(X)
    first.structure._scores(matrix, np.zeros(width), None, first.setting.feature_names)  # checks X
    data = data_of(matrix)
    scores = all_scores(data, SparseRows.of([fit._coef for fit in fits])).transpose(2, 0, 1)
    scores = scores if first.setting.outputs else scores[:, :, 0]
    scores += np.array([fit.intercept for fit in fits])
    shifts = _offset_for(offset, (data.n, *np.shape(first.intercept)), first.setting)
    if offset is not None:
        scores += np.expand_dims(shifts, 1)
    return scores
