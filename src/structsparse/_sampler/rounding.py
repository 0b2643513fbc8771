"""How far float32 arithmetic can move the draws. docs/sampler.md has the proof."""

from dataclasses import dataclass
from math import inf, sqrt

import numpy as np

from structsparse_ext._sampler import BLOCKS, CHUNK_ROWS, SHORT_COLUMN, crowding

from .._base.checks import Floats
from .._matrix.data import Data
from .signs import ROUND_SHIFT, HadamardSigns

UNIT = 2.0**-24  # float32's unit roundoff
# The allowance for rounding may take this share of the distance from the estimate to the upper limit at this delta.
MARGIN_SHARE = 0.05
MARGIN_DELTA = 0.05
MIN_SIZE = 128  # draws in a block; smaller blocks are sampled in float64
SPARE_ROUNDINGS = 2  # one covers the float64 arithmetic, and one underflow
SQUARE_ROUNDINGS = 4  # of a weighted square, beside the additions
MAX_MEMBERS = 2.0**35  # times the root of the rows; beyond it, underflow could exceed its rounding
MIN_WORK = 2**17  # entries and signed sums; with fewer, float32 saves less time than its allowance takes
FEW_TERMS = 64  # rows up to which their buckets are not worth counting


class RoundedSigns(HadamardSigns):
    """The same signs, which may be sampled in float32.

    Code that does so adds to `allowance` a bound on the root mean square of the draws' errors, in any block.
    """

    allowance = 0.0


def is_worthwhile(signs: HadamardSigns, data: Data) -> bool:
    """Whether float32 can run, and has enough work to save time."""
    return signs.size >= MIN_SIZE and data.d * signs.draws + (0 if data.is_sparse else data.n * data.d) > MIN_WORK


@dataclass(frozen=True)
class Rounding:
    """Bounds on the error of a column's signed sums, relative to its l2 norm, and on that of their norms."""

    worst: float  # of any one draw
    typical: float  # of the root mean square over a block
    relative: float  # of a dual norm, from its sums of squares

    @classmethod
    def of(cls, signs: HadamardSigns, data: Data, longest_sum: int) -> "Rounding":
        """`longest_sum` is the most squares that are added up in float32."""
        shared = signs.size.bit_length() + SPARE_ROUNDINGS  # the cast to float32, and each level of the transform
        relative = _growth((longest_sum + SQUARE_ROUNDINGS) / 2 + 1)
        if data.is_sparse:
            terms = data.n if data.shift.any() else int(data.column_counts.max())
            short = _in_one_bucket(min(terms, SHORT_COLUMN), shared)
            # Longer columns have float64 buckets.
            fullest = terms if terms <= SHORT_COLUMN else min(_crowding(signs, data)[2], terms)
            worst, typical = (max(short, _growth(shared) * sqrt(count)) for count in (terms, fullest))
            return cls(worst, typical, relative)
        if data.n <= FEW_TERMS:
            worst = _in_one_bucket(data.n, shared)
            return cls(worst, worst, relative)
        shared += (data.n - 1) // CHUNK_ROWS
        depths, deepest, fullest = _crowding(signs, data)
        unit = _growth(shared + fullest) / (shared + fullest)
        worst = unit * (sqrt(depths) + shared * sqrt(data.n))
        return cls(worst, unit * (sqrt(deepest) + shared * sqrt(fullest)), relative)

    def allowance(self, hs: Floats, p: float, largest_draw: float) -> float:
        """A bound on the root mean square of the draws' errors, in any block."""
        top = float(hs.max())
        if top == 0:
            return 0.0
        ratios = hs / top
        l2_norm = sqrt(ratios @ ratios)
        lp_norm = 1.0 if p == inf else float(np.sum(ratios**p)) ** (1 / p)
        return top * min(self.worst * lp_norm, self.typical * max(lp_norm, l2_norm)) + self.relative * largest_draw

    def is_promising(self, signs: HadamardSigns, rows: int, sets: int, members: int, p: float) -> bool:
        """A forecast of whether the allowance will be within its share, for equal sets of Gaussian columns."""
        if members * sqrt(rows) > MAX_MEMBERS:
            return False
        block = signs.draws / BLOCKS
        pooled = sets ** min(2 / p, 1)  # how many sets a draw averages over
        # In units of the sensitivity: the limits' bound on a draw's standard deviation, then the allowance.
        std = 3.3 / sqrt(block) + 0.3 / sqrt(members / sets * pooled)
        allowance = min(self.worst, self.typical * sqrt(sets / pooled)) + self.relative
        return allowance <= MARGIN_SHARE * std / sqrt(block)


def _growth(roundings: float) -> float:
    """A bound on the relative error that this many roundings make."""
    return roundings * UNIT / (1 - roundings * UNIT) if roundings * UNIT < 1 else inf


def _in_one_bucket(terms: int, shared: int) -> float:
    """The bound for any one draw, if all of a column's terms might be added one after another."""
    depths = terms * (terms + 1) * (2 * terms + 1) / 6
    return _growth(shared + terms) / (shared + terms) * (sqrt(depths) + shared * sqrt(terms))


def _crowding(signs: HadamardSigns, data: Data) -> tuple[float, ...]:
    """`crowding`, at the worst of the rounds."""
    firsts = range(data.first_row, signs.rounds << ROUND_SHIFT, 1 << ROUND_SHIFT)
    return tuple(map(max, zip(*[crowding(signs.key, signs.size, first, data.n) for first in firsts], strict=True)))
