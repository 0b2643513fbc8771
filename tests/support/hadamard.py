"""The sampler's sign vectors, from their definition, and checks of its two precisions."""

import numpy as np
import pytest

import structsparse as ss
from structsparse._sampler.rounding import Rounding


def popcount(values):
    return sum(values >> k & 1 for k in range(13))


def codes(n, draws, seed):
    """Each block's buckets and signs of the rows, as two arrays of shape (blocks, n)."""
    key, size = np.random.default_rng(seed).integers(2**64, dtype=np.uint64), min(draws // 4, 8192)
    bits = []
    for round in range(draws // size // 4):
        z = key + np.arange((round << 44) + 1, (round << 44) + n + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        z = (z ^ z >> np.uint64(31)).view(np.int64)
        bits += [z >> 16 * block & 0xFFFF for block in range(4)]
    return np.array(bits) % size, 1.0 - 2 * (np.array(bits) >> 15)


def signs(n, draws, seed):
    """Shape (draws, n)."""
    numbers = np.arange(min(draws // 4, 8192))
    parities = 1.0 - 2 * (popcount(numbers) & 1)
    blocks = zip(*codes(n, draws, seed), strict=True)
    return np.vstack([parities[numbers[:, None] & buckets] * flips for buckets, flips in blocks])


def in_float64(X, structure, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rounding, "is_promising", lambda *arguments: False)
        found = ss.rademacher_complexity(X, structure, **options)
    assert found._allowance == 0
    return found


def margin(result):
    return result._blocks().upper(-np.log(0.05)) - result.estimate


def assert_within_allowance(found, exact):
    """`found` ran in float32, and each of its blocks is as near to `exact` as it claims."""
    assert 0 < found._allowance <= 0.05 * margin(found)
    errors = ((found.samples - exact) / found._allowance).reshape(-1, 4, min(found.draws // 4, 8192))
    assert np.mean(errors**2, axis=(0, 2)).max() <= 1
