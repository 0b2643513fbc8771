"""The multiplicative iteration on operator weights behind every norm that has no closed form."""

from collections.abc import Callable, Iterator
from typing import Any

from structsparse_ext._latent import Reweighter

from .._base.checks import Floats


def reweight(
    evaluate: Callable[[Floats], tuple[Floats, Any]], start: Floats, floor: float, normalize: bool = True
) -> Iterator[Any]:
    """Iterate `weights, outcome = evaluate(weights)` with momentum on the logarithms, yielding outcomes.

    No weight falls below `floor` times the largest, since a zero never recovers. The momentum restarts
    when it opposes the step. Callers take their bounds from each outcome, so none rests on convergence.
    """
    reweighter = Reweighter(start, floor, normalize)
    while True:
        proposed, outcome = evaluate(reweighter.weights())
        yield outcome
        reweighter.advance(proposed)
