"""Which of the two theorems behind `tightest` are tried on a sample, by counted work."""

from collections.abc import Callable
from functools import partial
from math import inf

import numpy as np

from .. import limits
from .._matrix.data import EVERY
from .._statistics.sample import SampleStatistics
from .._statistics.streams import Stream
from ..structures.membership import offsets
from ..structures.operators import MatrixFamily
from ..structures.sets import SetFamily
from ..structures.wedge import WedgeFamily
from .gaussian import TRIES, by_gaussian
from .images import Images
from .quadratic import STEPS, by_elimination

SECOND = 1.2e9  # of work, which is counted in operations of about a nanosecond
TRIES_WORK = SECOND / 4  # further orders of the rows gain under 3%, so they get no more than this
OPERATOR_WORK = 4e5  # for an operator's singular values and its law
MAX_KEPT = 20  # rows whose signs are enumerated
MAX_PATTERN_BITS = 29  # of those sign patterns times the operators
MAX_ELIMINATED = 256  # rows
MAX_WEDGE = 512  # columns, whose prefixes are then listed
MARGIN = 1 + 2.0**-30  # for the rounding in scaling the columns, and in the last sums of positive terms


class Routes:
    """The theorems that may beat `moments` on this sample and fit the limits, with their work in all."""

    def __init__(self, sample: SampleStatistics, p: float) -> None:
        self.sample, family = sample, sample.family
        self.calls: list[Callable[[Images], float]] = []
        self.work = 0.0
        if isinstance(family, WedgeFamily) and (d := family.width) <= MAX_WEDGE:
            family = SetFamily(d, offsets(family.lengths), np.tril_indices(d)[1], np.sqrt(family.lengths))
        sets = family.blocks if isinstance(family, MatrixFamily) else family
        if p < inf or isinstance(sample, Stream) or not isinstance(sets, SetFamily):
            return
        if sets.unpenalized or not 1e-290 < sample.hs.max() < inf:
            return
        alive = sample.hs > 0
        self.sizes, self.factors = sets.sizes[alive], sets.diagonals[alive[sets.owners]]
        self.used, self.members = np.unique(sets.members[alive[sets.owners]], return_inverse=True)
        if sample.n * len(self.used) <= limits.BOUND_ENTRIES:
            self._choose(sample.n, len(self.used), len(self.sizes), float(self.sizes.mean()))

    def _choose(self, n: int, d: int, m: int, size: float) -> None:
        keep = min(n, MAX_KEPT, MAX_PATTERN_BITS - m.bit_length())
        # Summing out signs pays on few rows, the more of them the higher the operators' rank.
        if n <= min(32 * size, MAX_ELIMINATED) and m * n * n <= limits.BOUND_ENTRIES:
            each = n * n * (size / 10 + 20 + (keep < n) * STEPS * (n / 10 + 5)) + 1e4
            self._add(partial(by_elimination, keep=keep), m * each + 2**keep * (m + 8))
            if self.calls and keep == n:  # this is the complexity itself
                return
        squares = float(self.sizes @ self.sizes)
        if d < n:
            self._add_gaussian(m, n * (d * d / 4 + 25 * d + 100) + 3 * d * m * size, 2 * d * squares)
        # An operator gains by a vector of its own if the columns are many for the rows, and its own are not.
        if m > 1 and 4 * size < n and (n < 30 * d or not self.calls):
            self._add_gaussian(1, n * (squares / 4 + m * (25 * size + 100)), 2 * float(self.sizes.max()) * squares)

    def _add_gaussian(self, size: int, each_try: float, once: float) -> None:
        tries = int(np.clip(TRIES_WORK // each_try, 1, TRIES))
        once += OPERATOR_WORK * len(self.sizes) + 50 * self.sample.n * len(self.used)
        self._add(partial(by_gaussian, size=size, tries=tries), tries * each_try + once)

    def _add(self, call: Callable[[Images], float], work: float) -> None:
        if work <= limits.BOUND_WORK:
            self.calls.append(call)
            self.work += work

    def least(self) -> float:
        """The least of their bounds on T = E max norm(A e), or inf."""
        if not self.calls:
            return inf
        family, data, unit = self.sample.family, self.sample.data, float(self.sample.hs.max())
        if isinstance(family, MatrixFamily):
            data = family.lifted(data, family.stack)
        images = Images.of(data.raw(EVERY, self.used), offsets(self.sizes), self.members, self.factors, unit)
        return min(inf, *(call(images) for call in self.calls)) * MARGIN * unit
