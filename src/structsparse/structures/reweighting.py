"""The multiplicative iteration on operator weights behind every norm that has no closed form."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._base.checks import Floats

TINY = 1e-300


def reweight(
    evaluate: Callable[[Floats], tuple[Floats, Any]], start: Floats, floor: float, normalize: bool = True
) -> Iterator[Any]:
    """Iterate `weights, outcome = evaluate(weights)` with momentum on the logarithms, yielding outcomes.

    No weight falls below `floor` times the largest, since a zero never recovers. The momentum restarts
    when it opposes the step. Callers take their bounds from each outcome, so none rests on convergence.
    """
    ahead = previous = np.log(np.maximum(start, TINY))
    age = 0
    while True:
        ahead = np.maximum(ahead, ahead.max() + np.log(floor))
        weights = np.exp(ahead - ahead.max() if normalize else ahead)
        proposed, outcome = evaluate(weights)
        yield outcome
        current = np.log(np.maximum(proposed, max(floor * proposed.max(), TINY)))
        if normalize:
            current += (weights @ (ahead - current)) / weights.sum()
        moved = current - previous
        age = 0 if (weights * (current - ahead)) @ moved < 0 else age + 1
        ahead, previous = current + np.clip(age / (age + 3) * moved, -1, 1), current
