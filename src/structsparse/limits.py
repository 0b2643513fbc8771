"""Sizes past which work is refused, before anything is allocated for it."""

ENUMERATION_ROWS = 24
DRAWS = 2**24
DENSE_ENTRIES = 2**28  # of any one dense array that is built: 2 GB
GRAM_SIDE = 8192  # of a square matrix that is factored: 512 MB
SPECTRUM_SIDE = 2048  # past it `bounds.moments` uses an operator's trace, not its eigenvalues
STREAMED_GROUP_SIZE = 256  # the same, for rows that arrive in chunks
BOUND_ENTRIES = 2**24  # of an array that `bounds.tightest` builds; past it, or past the next, a theorem is left out
BOUND_WORK = 10**10  # of one theorem, in operations of about a nanosecond
STREAMED_COLUMNS = 2048  # in the working set of a fit on a Dask array: each task holds their Gram matrix
SPLINE_DF = 200
PATH_LENGTH = 100_000
GMT_BYTES = 2**27  # after decompression


def require(size: int, limit: int, what: str, repair: str = "") -> None:
    if size > limit:
        raise ValueError(f"{what} is {size:,}, past the limit of {limit:,}{'; ' if repair else ''}{repair}")
