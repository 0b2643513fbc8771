"""A matrix with its columns scaled, for the sampler."""

from collections.abc import Iterator

import numpy as np

from .._base.checks import Floats, Indices, is_sparse
from .data import CHUNK, EVERY, Data


class Scaled(Data):
    """source * scale, for a source that is known to be finite. It is computed a few columns at a time."""

    def __init__(self, source: Data, scale: Floats) -> None:
        super().__init__(source.array, source.name)
        self.source = source
        self.scale = scale

    def raw(self, rows: slice, columns: Indices | slice = EVERY) -> Floats:
        return self.source.raw(rows, columns) * self.scale[columns]

    def times(self, right: Floats, rows: slice = EVERY) -> Floats:
        scaled = right.multiply(self.scale[:, None]).tocsc() if is_sparse(right) else (right.T * self.scale).T  # type: ignore[attr-defined]
        return self.source.times(scaled, rows)

    def require_finite(self, columns: Indices | None = None) -> None:
        """The source is known to be finite, so there is nothing to check."""

    def column_pieces(self, columns: Indices, step: int) -> Iterator[tuple[slice, Data, Indices]]:
        step = step if self.is_sparse else min(step, max(CHUNK // self.n, 1))
        for span, piece, indices in self.source.column_pieces(columns, step):
            chosen = columns[span]
            if self.is_sparse:
                block = piece.array[:, indices].multiply(self.scale[chosen]).tocsc()
            else:
                block = self.raw(EVERY, chosen)
            yield span, self.like(block, self.shift[chosen]), np.arange(len(chosen))

    def column_norms(self, workers: int = 1) -> Floats:
        return np.concatenate([piece.column_norms() for _, piece, _ in self.column_pieces(np.arange(self.d), self.d)])
