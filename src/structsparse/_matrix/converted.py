"""An array of a type that the kernels cannot read, converted a piece at a time."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .._base.checks import Floats, Indices, real_array
from .._base.threads import spans
from .chunks import chunk_of
from .data import CHUNK, EVERY, Data
from .inputs import holds_bytes

PIECE = 2 * CHUNK  # entries converted at once
MIN_COLUMNS = 8  # in a piece, however tall


class Converted(Data):
    """Only the methods that the sampler calls work, since there is no compiled `matrix` of the whole array."""

    def __init__(self, array: NDArray[np.generic]) -> None:
        real_array(array[:1, :1], "X")  # refuses types that are not real
        super().__init__(array)

    def _chunks(self, rows: slice = EVERY) -> Iterator[tuple[slice, Data]]:
        start, stop, _ = rows.indices(self.n)
        for span in spans(stop - start, PIECE // self.d):
            yield span, chunk_of(self.array[rows][span], start + span.start, None)

    def moments(
        self,
        shift: Floats,
        scale: Floats,
        weights: Floats | None = None,
        vector: Floats | None = None,
        workers: int = 1,
    ) -> Floats:
        total = np.zeros((3, self.d))
        with np.errstate(all="ignore"):
            for rows, chunk in self._chunks():
                of_rows = [None if values is None else values[rows] for values in (weights, vector)]
                total += chunk.moments(shift, scale, of_rows[0], of_rows[1], workers)
        return total

    def peaks(self, columns: Indices, shift: Floats) -> Floats:
        peaks = np.zeros(len(columns))
        for _, chunk in self._chunks():
            np.maximum(peaks, chunk.peaks(columns, shift), out=peaks)
        return peaks

    def times(self, right: Floats, rows: slice = EVERY) -> Floats:
        return np.concatenate([chunk.times(right) for _, chunk in self._chunks(rows)])

    def column_pieces(self, columns: Indices, step: int) -> Iterator[tuple[slice, Data, Indices]]:
        for span in spans(len(columns), min(step, max(PIECE // self.n, MIN_COLUMNS))):
            chosen = columns[span]
            yield span, self.like(self.raw(EVERY, chosen), self.shift[chosen]), np.arange(len(chosen))


def needs_converting(array: NDArray[np.generic]) -> bool:
    return not (holds_bytes(array) or (array.dtype.char in "fd" and array.dtype.isnative and array.flags.aligned))
