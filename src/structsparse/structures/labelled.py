"""Structures that were given the labels of their columns, and follow them into any order."""

from __future__ import annotations

from typing import Self

from .._base.alignment import are_positions, is_shuffled, order_for
from .._base.checks import Floats, Indices
from .._base.frames import Names, column_names
from .base import Structure


class Labelled(Structure):
    """The defaults stand for structures without labels."""

    _what: str  # the argument that had the labels
    _in_order: bool = False  # the labels came from the data, so an array without names is taken to follow them

    def _resolve(self, width: int, names: Names | None) -> Self:
        if self._fits(width, names):
            return self
        key, resolved = self._cache.get("resolved", (None, None))
        if key != (width, names):
            resolved = self._matched(width, names)
            self._cache["resolved"] = (width, names), resolved
        return resolved

    def _fits(self, width: int, names: Names | None) -> bool:
        """Whether there is nothing to match."""
        if self._labels is None:
            return True
        return self._in_order and (names is None or names == self._labels or self._is_unnamed(names))

    def _is_unnamed(self, names: Names) -> bool:
        return are_positions(names) and set(names) != set(self._labels or ())

    def _matched(self, width: int, names: Names | None) -> Self:
        order = order_for(self._labels, names, self._what)
        fields = {} if order is None else self._reordered(order)
        return self._changed(**fields, _labels=self._labels_after(names, order is not None), _in_order=True)

    def _labels_after(self, names: Names | None, by_label: bool) -> Names | None:
        """Labels that were passed over for positions say nothing of the columns."""
        return names if by_label or names == self._labels else None

    def _known_names(self) -> Names | None:
        return self._labels

    def _scores(self, X: object, coef: Floats, training_rows: object, columns: Names | None) -> Floats:
        """A model that was fitted on an array has the columns that its structure names."""
        known = self._known_names()
        if columns is None and known is not None and is_shuffled(column_names(X), known):
            columns = known
        return super()._scores(X, coef, training_rows, columns)

    def _reordered(self, order: Indices) -> dict[str, object]:
        """The fields that change when column j is the former column order[j]."""
        raise NotImplementedError

    def _changed(self, **fields: object) -> Self:
        other = object.__new__(type(self))
        other._set(**self.__getstate__() | fields)
        return other
