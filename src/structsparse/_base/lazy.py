"""Dask's lazy arrays and tables: checks their chunks, pairs their rows, and computes them within the size limit."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import limits
from .frames import PLAIN, is_dask_table, require_same_row_order

if TYPE_CHECKING:
    from dask.array import Array

Spans = list[tuple[int, int]]
# The names of the tasks of Dask's shuffles, on disk and between workers, whose rows come out in the order of arrival.
UNORDERED_TASKS = ("diskshuffle-", "shuffle-barrier-")


def is_dask(X: object) -> bool:
    return isinstance(X, getattr(sys.modules.get("dask.array"), "Array", ()))  # another thread may be importing it


def is_lazy(value: object) -> bool:
    """Whether it is a Dask array, table or column."""
    return type(value) not in PLAIN and (is_dask(value) or is_dask_table(value))


def with_known_sizes(array: "Array") -> "Array":
    """A Dask array whose chunks are counted, if they need to be. That is a pass which keeps nothing."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


def with_checked_chunks(array: "Array", name: str) -> "Array":
    """Each chunk is compared with its declared shape when it is computed, and can then be cut."""
    return array.map_blocks(_checked_chunk, name, meta=array._meta) if array.ndim else array


def _checked_chunk(chunk: NDArray[np.generic], name: str, block_info: dict[int, dict[str, Spans]]) -> object:
    spans = block_info[0]["array-location"]
    declared = tuple(int(stop - start) for start, stop in spans)
    if np.shape(chunk) != declared:
        raise ValueError(
            f"{name} declares the shape {declared} for its chunk from row {spans[0][0]}, but that has the shape "
            f"{np.shape(chunk)}; after a step that changes the sizes of chunks, call {name}.compute_chunk_sizes()"
        )
    return _sliceable(chunk) if len(declared) == 2 else chunk


def _sliceable(chunk: Any) -> Any:
    """SciPy cuts only its compressed formats, and older versions of Dask join only its matrix classes."""
    sparse = sys.modules.get("scipy.sparse")
    if sparse is None or not hasattr(sparse, "issparse") or not sparse.issparse(chunk):
        return chunk
    if chunk.format not in ("csr", "csc"):
        chunk = chunk.copy()  # the constructors check what the conversion trusts
        if chunk.format == "bsr":
            chunk.check_format()
    return sparse.csc_matrix(chunk) if chunk.format == "csc" else sparse.csr_matrix(chunk)


def in_memory(value: Any, name: str) -> Any:
    """A Dask collection as what it stands for, with its mask or its labels; anything else as it is."""
    return _within_limit(value, name).compute() if is_lazy(value) else value


def rows_in_memory(**inputs: object) -> list[Any]:
    """`in_memory` for arguments that are paired row by row, in their order. Their indexes must agree on it."""
    if lazy := {name: value for name, value in inputs.items() if is_lazy(value)}:
        inputs |= _computed(lazy, inputs)
    require_same_row_order(None, **inputs)
    return list(inputs.values())


def _computed(lazy: dict[str, object], inputs: dict[str, object]) -> dict[str, object]:
    """The `lazy` ones among the inputs, from one computation.

    Without a y they are rows to predict on, and the caller must be able to pair the predictions with them.
    """
    import dask

    if "y" not in inputs:
        require_fixed_order(inputs["X"])
    is_shuffled = require_paired_rows(**inputs)
    checked = {name: _within_limit(value, name) for name, value in lazy.items()}
    tables = [name for name in checked if not is_dask(checked[name])]
    # Dask's optimiser may give each selection of columns its own shuffle, and it treats tables apart from arrays.
    as_written = tables if is_shuffled or len(tables) < len(checked) else []
    partitions = {name: checked[name].to_delayed(optimize_graph=False) for name in as_written}
    (computed,) = dask.compute(checked | partitions, optimize_graph=not as_written)
    for name in as_written:
        computed[name] = sys.modules["dask.dataframe"].dispatch.concat(computed[name])
    return dict(computed)


def require_fixed_order(X: object) -> None:
    """For rows that each get a result."""
    if _shuffles(X):
        raise ValueError(
            "the rows of X come from a Dask shuffle, as in a merge, whose order changes each time that it is computed, "
            "so predictions could not be paired with them; call persist() or compute() on the whole table first, "
            "and take X from the result"
        )


def require_paired_rows(**inputs: object) -> bool:
    """Whether their rows come from a shuffle. That has another order each time, so they must all share it."""
    shuffles = {
        name: _shuffles(value) for name, value in inputs.items() if value is not None and not np.isscalar(value)
    }
    shuffled = next((name for name in shuffles if shuffles[name]), None)
    for name in shuffles:
        if shuffled and shuffles[name] != shuffles[shuffled]:
            raise ValueError(
                f"the rows of {shuffled} come from a Dask shuffle, as in a merge, whose order changes each time that "
                f"it is computed, and {name} does not share it, so their rows cannot be paired; "
                "call persist() on the whole table first, and take both from the result"
            )
    return shuffled is not None


def _shuffles(value: object) -> set[tuple[str, bool]]:
    """The shuffles in its graph, each with whether `value` is an array: a streamed array shares none with a table."""
    keys = value.__dask_graph__() if is_lazy(value) else ()  # type: ignore[attr-defined]
    names = {key[0] if isinstance(key, tuple) else key for key in keys}
    return {(name, is_dask(value)) for name in names if isinstance(name, str) and name.startswith(UNORDERED_TASKS)}


def _within_limit(value: Any, name: str) -> Any:
    if is_dask(value):
        value = with_checked_chunks(with_known_sizes(value), name)
        size, repair = value.size, ""
    else:
        size = len(value) * (value.shape[1] if value.ndim == 2 else 1)
        repair = "to_dask_array(lengths=True) gives an array, which fits, bounds and the sampler read in chunks"
    what = f"the size of {name}, a Dask collection that is needed in memory,"
    limits.require(size, limits.DENSE_ENTRIES, what, repair)
    return value
