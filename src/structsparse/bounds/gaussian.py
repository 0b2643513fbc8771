"""Bounds on T = E max norm(A e) by a Gaussian vector that is above the signed sum in the convex order."""

from itertools import product

import numpy as np

from structsparse_ext._bounds import covariance_root, expected_largest_norm

from .._base.checks import Floats
from .._base.threads import spans
from .images import Images

GOLDEN = (5**0.5 - 1) / 2  # its multiples give an order that parts neighbouring rows
RIDGES = (0.015, 0.0, 0.06)  # in average rows per column
TRIES = 2 * len(RIDGES)
POWER_STEPS = 8
STRONG_FACTOR = 0.5  # its least share of the columns' squares


def _singular_values(images: Images, tries: int) -> list[Floats]:
    """Of each operator on the Gaussian vector. Every order of the rows and every ridge is valid, so a few are tried."""
    n, d = images.columns.shape
    shuffled = np.argsort(np.arange(n) * GOLDEN % 1)
    squares = np.einsum("ij,ij->i", images.columns, images.columns)
    orders = shuffled, shuffled[np.argsort(squares[shuffled], kind="stable")]
    roots = (
        covariance_root(images.columns, order, ridge * d / n) for ridge, order in [*product(RIDGES, orders)][:tries]
    )
    best = min(roots, key=lambda root: sum(np.vdot(block, block) ** 3 for block in images.blocks(root)))
    return [np.asarray(np.linalg.svd(block, compute_uv=False), float) for block in images.blocks(best)]


def by_parts(images: Images, size: int, tries: int) -> float:
    """One Gaussian vector for each run of `size` operators. Short runs have narrower ones, but pay a union bound."""
    return expected_largest_norm([_singular_values(images.part(run), tries) for run in spans(images.count, size)])


def by_gaussian(images: Images, size: int, tries: int) -> float:
    """`by_parts`, or if it is less, the sum of its bounds for one strong common factor and for the rest."""
    bound, columns = by_parts(images, size, tries), images.columns
    scores = columns[:, np.abs(columns).sum(0).argmax()]
    for _ in range(POWER_STEPS):
        scores = columns @ (scores @ columns)
        scores /= np.linalg.norm(scores)
    loadings = scores @ columns
    if images.count == 1 or loadings @ loadings < STRONG_FACTOR * np.vdot(columns, columns):
        return bound
    largest = max(float(np.linalg.norm(block)) for block in images.blocks(loadings[None]))
    factor = Images.of(scores[:, None], np.arange(2), np.arange(1), np.array([largest]))
    rest = Images.of(columns - np.outer(scores, loadings), images.starts, images.members, images.factors)
    return min(bound, by_parts(factor, 1, tries) + by_parts(rest, size, tries))
