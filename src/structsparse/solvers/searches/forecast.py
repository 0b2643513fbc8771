"""An estimate of the work in a tree of branch and bound, from a sample of its nodes."""

from collections.abc import Callable
from heapq import heappop, heappush
from random import Random

from structsparse_ext._solver.subset import SquaresNode

MAX_POWER = 3  # see `_size`


def _size(node: SquaresNode, root: SquaresNode, cutoff: float) -> float:
    """A guess at its subtree, up to a factor. That grows with the groups left, and with the room below the cutoff."""
    return float(node.count * (cutoff - node.lower) / (cutoff - root.lower)) ** min(node.missing, MAX_POWER)


def forecast(
    root: SquaresNode, cutoff: float, work_of: Callable[[SquaresNode], float], beam: int, ceiling: float
) -> float:
    """The sum of `work_of` over the nodes below `cutoff`, or some part of it that is above `ceiling`.

    Of the nodes with each number of chosen groups only `beam` are followed, and each stands for others by its weight.
    They are drawn by priority sampling, which is unbiased whatever the guesses at their sizes. The seed is the beam.
    """
    random = Random(beam)
    level = [(1.0, root)]
    total = 0.0
    while level:
        drawn: list[tuple[float, float, float, SquaresNode]] = []
        for weight, first in level:
            chain = [first]
            while chain and (node := chain.pop()).lower < cutoff:
                total += weight * work_of(node)
                if total > ceiling:
                    return total
                if node.missing > 1:
                    *chain, taken = node.split(cutoff)
                    if taken.lower < cutoff:
                        draw = 1 - random.random()
                        heappush(drawn, (weight * _size(taken, root, cutoff) / draw, draw, weight, taken))
                    if len(drawn) > beam + 1:
                        heappop(drawn)
        threshold = heappop(drawn)[0] if len(drawn) > beam else 0.0
        level = [(max(weight, threshold / _size(node, root, cutoff)), node) for _, _, weight, node in drawn]
    return total
