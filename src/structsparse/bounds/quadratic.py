"""A bound on T = E max sqrt(e K e) for few rows, from the Gram matrices K. What they share costs nothing."""

from math import inf, log, sqrt

import numpy as np

from structsparse_ext._bounds import correlate, eliminate, mean_root

from .._base.checks import Floats
from ..structures.linear import UNIT_ROUNDOFF
from .images import Images

STEPS = 12
SHARP_RATE = 2.0**40  # if every sign is enumerated, the soft maximum may as well be the maximum
FIRST_RATE = 0.35
FIRST_STRETCH = 2.0
DAMPING = 0.3  # the power of each change that the rate and the stretches are asked for


def by_elimination(images: Images, keep: int) -> float:
    """The signs of the `keep` rows in which the operators differ most are enumerated; the others are summed out."""
    n, m = len(images.columns), images.count
    grams = np.array([block @ block.T for block in images.blocks(images.columns)])
    order = np.argsort(-(grams.var(0) * (1 - np.eye(n))).sum(0), kind="stable")
    grams = np.ascontiguousarray(grams[:, order[:, None], order])
    # A longer diagonal covers the rounding of the products.
    grams[:, range(n), range(n)] *= 1 + 2 * n * (np.diff(images.starts)[:, None] + 2) * UNIT_ROUNDOFF
    shared, rate, stretches = _search(grams) if keep < n else (grams[0], SHARP_RATE, np.ones((m, n)))
    constants, forms, _ = eliminate(grams, shared, rate, stretches, keep)
    return mean_root(constants, forms, keep, rate)


def _search(grams: Floats) -> tuple[Floats, float, Floats]:
    """The shared form, the rate and the stretches. Every choice is valid, so these gradient steps need no proof."""
    m, n, _ = grams.shape
    hollow = 1 - np.eye(n)
    shared, stretches = grams.mean(0), np.full((m, n), FIRST_STRETCH)
    rate = FIRST_RATE * sqrt(log(m + 1) / max(np.einsum("gij,ij->g", (grams - shared) ** 2, hollow).max(), 1e-8))
    least, best = inf, (shared, rate, stretches)
    for _ in range(STEPS):
        constants, forms, slopes = eliminate(grams, shared, rate, stretches, 1)
        total = np.logaddexp.reduce(constants) if np.isfinite(constants).all() else inf
        if not total / rate < 2 * least:  # the tangents were too steep
            rate, stretches = rate / 2, stretches * 1.5
            continue
        if total / rate < least:
            least, best = total / rate, (shared, rate, stretches)
        weights = np.exp(constants - total)
        stretches = stretches ** (1 - DAMPING) * correlate(forms, slopes) ** DAMPING
        pull = np.tensordot(weights, forms, 1) * hollow
        # At the best rate, the entropy of the weights equals the information in the signs' correlations.
        information = (
            rate * (weights @ np.einsum("gij,gij->g", forms, grams) - np.vdot(pull, shared)) - weights @ constants
        )
        shared = shared + pull / (4 * rate * max(1, np.abs(np.linalg.eigvalsh(pull)).max()))
        rate *= np.clip((total - weights @ constants) / max(information, 1e-9), 0.5, 2) ** DAMPING
    return best
