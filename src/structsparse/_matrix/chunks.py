"""Dask arrays as chunks of rows, and tree reductions over them. Dask is imported only if one is passed."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import accumulate
from typing import TYPE_CHECKING

from .._base.checks import Floats
from .._base.lazy import with_checked_chunks
from .._base.threads import spans
from .data import Data

if TYPE_CHECKING:
    from dask.array import Array
    from dask.delayed import Delayed

FAN_IN = 4


def chunk_of(block: object, first_row: int, multipliers: Floats | None) -> Data:
    data = Data.of(block, keep_bytes=True)
    data.first_row, data.multipliers = first_row, multipliers
    return data


def require_matrix(X: "Array") -> None:
    if X.ndim != 2:
        raise ValueError(f"X must be two-dimensional, got shape {X.shape}")
    if any(size != size for size in X.shape):
        raise ValueError("X has chunks of unknown size; call X.compute_chunk_sizes() first")
    if 0 in X.shape:
        raise ValueError(f"X is empty: its shape is {X.shape}")


def with_whole_rows(X: "Array") -> "Array":
    """In chunks that have all the columns."""
    X = with_checked_chunks(X, "X")
    if len(X.chunks[1]) > 1:
        largest = max(X.chunks[0]) * X.shape[1] * X.dtype.itemsize
        X = X.rechunk({0: "auto", 1: -1} if largest > 2**27 else {1: -1}, method="tasks")
    return X


def row_chunks(X: "Array") -> Iterator[tuple[slice, "Delayed"]]:
    """Each range of rows that has any, and its block with all the columns, as a Delayed."""
    X = with_whole_rows(X)
    blocks = X.to_delayed(optimize_graph=False)[:, 0]
    for size, stop, block in zip(X.chunks[0], accumulate(X.chunks[0]), blocks, strict=True):
        if size:
            yield slice(stop - size, stop), block


def trees(*reductions: tuple[Callable[..., object], list["Delayed"]], in_step: bool = False) -> list["Delayed"]:
    """Delayed, the total of each reduction: a way to merge two parts, and a part for each chunk.

    Left alone, Dask finishes one tree before the next, and so keeps every chunk. With `in_step`, each merge waits
    for a token from the other trees' parts over the same rows.
    """
    from dask import delayed

    merges, levels = zip(*reductions, strict=True)
    while len(levels[0]) > 1:
        batches = spans(len(levels[0]), FAN_IN)
        tokens = ([delayed(_token)(part) for parts in levels for part in parts[at]] for at in batches)
        gates = [delayed(_token)(*each) for each in tokens] if in_step else [None] * len(batches)
        levels = tuple(
            [delayed(_merged)(gate, merge, *parts[at]) for gate, at in zip(gates, batches, strict=True)]
            for merge, parts in zip(merges, levels, strict=True)
        )
    return [parts[0] for parts in levels]


def _token(*parts: object) -> None:
    """Stands for `parts` being done, without moving them between workers."""


def _merged(gate: None, merge: Callable[[object, object], object], *parts: object) -> object:
    return reduce(merge, parts)
