"""The multiplicative iteration on operator weights behind every norm that has no closed form."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from structsparse_ext._latent import Reweighter

from .._base.checks import Floats, conjugate
from .base import lp_norm

Outcome = TypeVar("Outcome")


def best_weights(eta: Floats, images: Floats, q: float, least: float) -> Floats:
    """The weights that follow `eta`, under which the parts have the sizes eta * images. They grow with the norm.

    Up to q = 2 the norm is the least of the weighted Euclidean norms, and these weights suit the parts. Beyond that
    the dual norm is the least of theirs, and these suit the dual point, whose images they are. An image counts
    as `least` times the largest if it is smaller, since its weight would be infinite at 0.
    """
    if q == 1:
        return eta * images
    if q <= 2:
        norm = lp_norm(eta * images, q)
        return (eta * images / norm) ** (2 - q) * norm
    p = conjugate(q)
    shares = images / lp_norm(images, p)
    return np.maximum(shares, least * shares.max()) ** (p - 2) * float((eta * images) @ shares)


def reweight(
    evaluate: Callable[[Floats], tuple[Floats, Outcome]], start: Floats, floor: float, normalize: bool = True
) -> Iterator[Outcome]:
    """Iterate `weights, outcome = evaluate(weights)` with momentum on the logarithms, yielding outcomes.

    No weight falls below `floor` times the largest, since a zero never recovers. The momentum restarts
    when it opposes the step. Callers take their bounds from each outcome, so none rests on convergence.
    """
    reweighter = Reweighter(start, floor, normalize)
    while True:
        proposed, outcome = evaluate(reweighter.weights())
        yield outcome
        reweighter.advance(proposed)
