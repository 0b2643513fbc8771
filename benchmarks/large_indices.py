"""Checks an array of more than 2**31 entries. Its zeros are never written, so it takes little memory."""

from harness import table  # isort: skip

from collections.abc import Iterator
from typing import Any

import numpy as np

import structsparse as ss


def large_index_rows() -> Iterator[list[Any]]:
    """8.6 GB of float32 zeros, but for a few entries whose offsets need more than 31 bits."""
    for order in "CF":
        X = np.zeros((2**16 + 3, 2**15), np.float32, order)
        X[-1, -1], X[-2, -1] = 3, 4
        y, found = X[:, -1].astype(float), ss.rademacher_complexity(X, ss.L1(), draws=256, rng=0)
        checks = [
            ss.hs_norms(X, ss.L1())[-1] == 5,
            ss.dual_norm(X, ss.L1())[-1] == 3,
            set(np.round(found.samples * len(X) / 2)) == {1, 7},
            abs(ss.solve(X, y, ss.L1(), 1e-6).coef[-1] - 1) < 0.01,
        ]
        yield [f"{X.size:,} entries, {order} order", "right" if all(checks) else f"WRONG: {checks}"]


if __name__ == "__main__":
    table(["64-bit indices", "hs_norms, dual_norm, sampler and solver"], large_index_rows())
