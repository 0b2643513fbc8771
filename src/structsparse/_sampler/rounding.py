"""When the sampler may use float32. The compiled bounds on its errors are proved in docs/appendix/sampler.md."""

from structsparse_ext._sampler import MIN_SIZE, MIN_WORK, RoundingErrors

from .._matrix.data import Data
from .signs import HadamardSigns


class RoundedSigns(HadamardSigns):
    """The same signs, which may be sampled in float32.

    Code that does so adds to `allowance` a bound on the root mean square of the draws' errors, in any block.
    """

    allowance = 0.0


def is_worthwhile(signs: HadamardSigns, data: Data) -> bool:
    """Whether float32 can run, and has enough work to save time."""
    return signs.size >= MIN_SIZE and data.d * signs.draws + (0 if data.is_sparse else data.n * data.d) > MIN_WORK


class Rounding(RoundingErrors):
    """How far float32 can move the draws, if it adds up at most `longest_sum` squares."""

    def __init__(self, signs: HadamardSigns, data: Data, longest_sum: int) -> None:
        terms = int(data.column_counts.max()) if data.is_sparse and not data.shift.any() else data.n
        super().__init__(
            signs.key, data.first_row, signs.size, signs.rounds, data.n, data.is_sparse, terms, longest_sum
        )
