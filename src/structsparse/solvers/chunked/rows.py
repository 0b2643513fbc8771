"""A Dask array, with y, the weights and the offset cut into the same chunks of rows."""

from collections.abc import Callable
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..._base.checks import Floats, finite_array, nonnegative_vector, plain_array, real_array, require_vector
from ..._base.frames import require_same_row_order
from ..._base.lazy import is_dask, require_paired_rows, with_checked_chunks, with_known_sizes
from ..._matrix.chunks import chunk_of, require_matrix, trees, with_whole_rows
from ..._matrix.data import Data
from ...losses import BaseLoss
from ...losses.base import Labels

if TYPE_CHECKING:
    from dask.array import Array
    from dask.delayed import Delayed

Shared = TypeVar("Shared")
Total = TypeVar("Total")


class Chunk(NamedTuple):
    """Some rows, as a task gets them. They are checked as they are read."""

    first_row: int
    block: object
    y: Labels
    given_weights: ArrayLike | None
    given_offset: ArrayLike | None

    def named(self, name: str) -> str:
        return f"{name} (in the chunk from row {self.first_row})"

    def data(self) -> Data:
        return chunk_of(self.block, self.first_row, None)

    def weights(self) -> Floats:
        if self.given_weights is None:
            return np.ones(len(self.y))
        return nonnegative_vector(self.given_weights, self.named("sample_weight"), len(self.y))

    def offset(self) -> Floats | float:
        return 0.0 if self.given_offset is None else finite_array(self.given_offset, self.named("offset"))


class ChunkedRows:
    def __init__(
        self, X: "Array", y: ArrayLike, sample_weight: ArrayLike | None, offset: ArrayLike | None, loss: BaseLoss
    ) -> None:
        require_matrix(X)
        require_paired_rows(X=X, y=y, sample_weight=sample_weight, offset=offset)
        require_same_row_order(None, y=y, sample_weight=sample_weight, offset=offset)
        self.X = with_whole_rows(X)
        self.n, self.d = map(int, X.shape)
        self.y = self._aligned(y, "y", loss.is_least_squares, plain_array if loss.kind == "classes" else real_array)
        self.weights = None if sample_weight is None else self._aligned(sample_weight, "sample_weight", False)
        self._has_constant_offset = np.isscalar(offset) or getattr(offset, "shape", None) == ()
        if self._has_constant_offset:
            offset = np.broadcast_to(finite_array(offset, "offset"), self.n)
        self.offset = None if offset is None else self._aligned(offset, "offset", True)

    def _aligned(
        self, given: ArrayLike, name: str, may_be_matrix: bool, read: Callable[[object, str], Labels] = real_array
    ) -> "Array":
        import dask.array as da

        values = with_checked_chunks(with_known_sizes(given), name) if is_dask(given) else read(given, name)
        is_matrix = may_be_matrix and values.ndim == 2 and values.shape[1]
        require_vector(values[:, 0] if is_matrix else values, name, self.n)
        chunks = (self.X.chunks[0], *values.shape[1:])
        if isinstance(values, np.ndarray):
            return da.from_array(values, chunks, name=False)
        return values.rechunk(chunks, method="tasks")

    def require_offset_for(self, outputs: int) -> None:
        """One number stands for every row and output, and the classes are known only after the first pass."""
        if self._has_constant_offset and outputs and self.offset is not None:
            self.offset = self.offset[:, None] * np.ones(outputs)
            vars(self).pop("_chunks", None)
        shape = (self.n, outputs) if outputs else (self.n,)
        if self.offset is not None and self.offset.shape != shape:
            per = "row of X and output" if outputs else "row of X"
            raise ValueError(f"offset must have one entry per {per}, the shape {shape}; got {self.offset.shape}")

    @cached_property
    def _chunks(self) -> list[tuple[int, list["Delayed | None"]]]:
        """The first row and the blocks of each that has rows. Unoptimised, a y made from X shares its reads."""
        sizes = self.X.chunks[0]
        blocks = [
            [None] * len(sizes) if array is None else array.to_delayed(optimize_graph=False).ravel()
            for array in (self.X, self.y, self.weights, self.offset)
        ]
        return [(stop - size, own) for size, stop, *own in zip(sizes, accumulate(sizes), *blocks, strict=True) if size]

    def total(
        self,
        task: Callable[[Chunk, Shared], Total],
        shared: Shared,
        merge: Callable[[Total, Total], Total],
        reads_X: bool = True,
    ) -> Total:
        """One pass. Tasks keep no state and are merged in a fixed order, so a lost worker changes no bit."""
        from dask import delayed

        job = delayed(_Job(task, shared), traverse=False)
        run = delayed(_Job.run)
        parts = [run(job, first, block if reads_X else None, *rest) for first, (block, *rest) in self._chunks]
        result: Total = trees((merge, parts))[0].compute()
        return result

    def lazily(self, task: Callable[[Chunk, Shared], Floats], shared: Shared, outputs: int) -> "Array":
        """A number for each row, or row and output, that is computed only on request."""
        import dask.array as da

        inputs: list[object] = []
        for array in (self.X, self.y, self.weights, self.offset):
            inputs += [array, None if array is None else "ij"[: array.ndim] if array is self.X else "ik"[: array.ndim]]
        return da.blockwise(
            _Job(task, shared).by_row,
            "io" if outputs else "i",
            *inputs,
            new_axes={"o": outputs} if outputs else None,
            align_arrays=False,
            meta=np.empty((0, outputs) if outputs else 0),
            outputs=outputs,
        )


class _Job:
    """Dask would look inside a tuple or a dataclass, and copy it into every task."""

    def __init__(self, task: Callable[[Chunk, Shared], Total], shared: Shared) -> None:
        self.task: Callable[..., object] = task
        self.shared = shared

    def run(self, first_row: int, block: object, y: Labels, weights: Floats | None, offset: Floats | None) -> object:
        return self.task(Chunk(first_row, block, y, weights, offset), self.shared)

    def by_row(self, *blocks: object, outputs: int) -> object:
        """Blocks with a second axis come in lists of one."""
        chunk = Chunk._make([0, *(block[0] if isinstance(block, list) else block for block in blocks)])
        return self.task(chunk, self.shared) if len(chunk.y) else np.empty((0, outputs) if outputs else 0)
