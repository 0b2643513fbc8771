"""The complexity and the bounds of rows that arrive in chunks."""

from __future__ import annotations

from bisect import bisect
from contextlib import nullcontext
from threading import RLock
from typing import Self

from . import limits
from ._base.alignment import require_columns
from ._base.checks import Floats, conjugate, flag, integer
from ._base.frames import Names
from ._base.types import Integer, MatrixLike, Seed
from ._matrix.data import Data
from ._matrix.linear_operators import Products, is_linear_operator
from ._sampler.signs import ROUND_SHIFT, HadamardSigns, Signs, draw_key
from ._statistics.moments import checked_tail
from ._statistics.streams import Stream
from ._statistics.summary import Needs, Summary, Totals, linear_family
from .bounds.comparison import Comparison, comparison
from .complexity import Complexity, measure
from .structures import Kernels, Structure
from .structures.base import checked, require_width


class Accumulator:
    """Takes rows a chunk at a time, in any order, and holds draws x columns numbers.

    With the same `rng`, `complexity()` equals `rademacher_complexity(X, ..., method="hadamard")` on all the
    rows, to float32 rounding. It can also stand for X in `hs_norms` and in the functions of `bounds`, unless
    it centres. Accumulators pickle, and merge if they were made with the same arguments and seed.
    Threads may share one: chunks that are given an `offset` are summed in parallel, and the others in turn.

    Parameters
    ----------
    structure : Structure
        It defines the norm; any but `Kernels`, `Entropy` and a `Norm`.
    q : float, default 1
        The norm takes the l_q norm over its parts; from 1 to inf.
    draws : int, default 4096
        The number of signed sums, which is rounded up as for the method "hadamard".
    center : bool, default False
        Subtract the column means of all the rows.
    spectra : bool, default True
        False skips the groups' Gram matrices; `bounds.moments` then uses their traces.
    rng : int or numpy.random.Generator, optional
        It fixes the signs. Give the same integer to accumulators that are to be merged.

    Attributes
    ----------
    structure : Structure
        As given.
    q : float
        As given.
    n : int
        The number of rows so far.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> X = np.eye(4)
    >>> here = ss.Accumulator(ss.L1(), rng=0).add(X[:3])
    >>> there = ss.Accumulator(ss.L1(), rng=0).add(X[3:], offset=3)
    >>> here.merge(there).n
    4
    >>> round(here.complexity().estimate, 6) == round(ss.rademacher_complexity(X, ss.L1()).estimate, 6)
    True
    """

    def __init__(
        self,
        structure: Structure,
        *,
        q: float = 1,
        draws: Integer = 4096,
        center: bool = False,
        spectra: bool = True,
        rng: Seed = None,
    ) -> None:
        if isinstance(checked(structure), Kernels):
            raise ValueError("Kernels needs the whole sample in memory, and cannot be accumulated")
        limits.require(draws := integer(draws, "draws"), limits.DRAWS, "draws")
        self.structure = structure
        self.q = q
        self._needs = Needs(flag(spectra, "spectra"), conjugate(q), flag(center, "center"))
        self._signs = HadamardSigns(draws, draw_key(rng))
        self._ranges: list[tuple[int, int]] = []
        self._held: tuple[Structure, Names | None, Summary, Floats, Floats] | None = None
        self._lock = RLock()  # over _ranges and _held, which are replaced together and never changed in place

    def __getstate__(self) -> dict[str, object]:
        with self._lock:
            return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _lock=RLock())

    @property
    def n(self) -> int:
        """The number of rows so far."""
        return sum(stop - start for start, stop in self._ranges)

    def add(self, X: MatrixLike, offset: Integer | None = None) -> Self:
        """Add a chunk of rows.

        Parameters
        ----------
        X : array_like of shape (rows, d)
            Dense, sparse or a table, with the columns of the first chunk. A `LinearOperator` is written out.
        offset : int, optional
            The index of its first row in the whole sample. By default it follows the last row so far.

        Returns
        -------
        Accumulator
            This one, so that calls can be chained.

        Raises
        ------
        ValueError
            If the rows overlap earlier ones, have other columns, or are not finite. Nothing is then added.
        """
        if is_linear_operator(X):
            X = Products(X, "X").entries()
        data = Data.of(X, keep_bytes=True)
        # A row's signs depend on its place, so no other chunk may come last while this one is summed.
        with self._lock if offset is None else nullcontext():
            end = self._ranges[-1][1] if self._ranges else 0
            data.first_row = end if offset is None else integer(offset, "offset", 0)
            return self._add(data)

    def _add(self, data: Data) -> Self:
        stop = data.first_row + data.n
        limits.require(stop, 2**ROUND_SHIFT, "the last row's offset")
        limits.require(data.d * self._signs.draws, limits.DENSE_ENTRIES, "draws times columns")
        self._require_same_columns(data.d, data.names)
        ranges = [(data.first_row, stop)]
        _joined(self._ranges, ranges)  # refuses an overlap before the work
        structure = self._held[0] if self._held else self.structure._resolve(data.d, data.names)
        family = linear_family(structure, data.d)
        family.check_exponent(conjugate(self.q))
        totals = Totals.of(data, family, self._needs, self._signs)
        return self._take(ranges, structure, data.names or structure._known_names(), totals)

    def merge(self, other: Accumulator) -> Self:
        """Add the rows of another accumulator.

        Parameters
        ----------
        other : Accumulator
            Made with the same arguments and seed, and holding rows at other offsets. It is left as it was.

        Returns
        -------
        Accumulator
            This one.
        """
        if not isinstance(other, Accumulator):
            raise TypeError(f"other must be an Accumulator, got {type(other).__name__}")
        mine, theirs = ((a.structure, a._needs, a._signs.draws, a._signs.key) for a in (self, other))
        if mine != theirs:
            raise ValueError("other must have the same structure, q, draws, center, spectra and rng seed")
        with other._lock:
            ranges, held = other._ranges, other._held
        if held is None:
            return self
        structure, names, summary, sums, ones = held
        return self._take(ranges, structure, names, Totals(summary, sums.copy(), ones))

    def _require_same_columns(self, width: int, names: Names | None) -> None:
        if self._held:
            require_width(width, len(self._held[3]), "the first chunk")
            require_columns(names, self._held[1], "the first chunk had")

    def _take(self, ranges: list[tuple[int, int]], structure: Structure, names: Names | None, totals: Totals) -> Self:
        with self._lock:
            self._require_same_columns(len(totals.sums), names)
            ranges = _joined(self._ranges, ranges)
            if self._held:
                structure, names = self._held[0], self._held[1] or names
                totals = Totals(*self._held[2:]).merge(totals, linear_family(structure, len(totals.sums)))
            self._ranges, self._held = ranges, (structure, names, *totals)
        return self

    def complexity(self, *, sharp: bool = False, tail: float = 0.0) -> Complexity:
        """The Rademacher complexity of the rows so far.

        Parameters
        ----------
        sharp : bool, default False
            Narrow the confidence limits with each operator's eigenvalues.
        tail : float, default 0
            As in `rademacher_complexity`, over all the rows.

        Returns
        -------
        Complexity
            The estimate, with its confidence limits.
        """
        tail = checked_tail(tail, conjugate(self.q))
        return measure(_Held(self), self._signs, self.q, flag(sharp, "sharp"), tail=tail)

    def compare(self, *, delta: float = 0.05, tail: float = 0.0) -> Comparison:
        """The bounds on the complexity of the rows so far, beside its estimate.

        Parameters
        ----------
        delta, tail : float
            As in `bounds.compare`.

        Returns
        -------
        Comparison
            It prints as a table.
        """
        return comparison(self._as_sample(self.structure), self._signs, self.q, delta, tail)

    def signed_sums(self) -> Floats:
        """As `signed_sums(X, ..., method="hadamard")` on the rows so far.

        Returns
        -------
        ndarray of shape (draws, d)
            The signs times X, for a dual norm of your own.
        """
        return _Held(self).signed_sums(self._signs)

    def _as_sample(self, structure: Structure) -> _Held:
        if structure != self.structure:
            raise ValueError("structure must be the one that the Accumulator was made with")
        if self._needs.center:
            raise ValueError("an Accumulator with center=True gives only its complexity()")
        return _Held(self)

    def __repr__(self) -> str:
        return f"Accumulator({self.structure!r}, {self.n} rows, {self._signs.draws} draws)"


def _joined(ranges: list[tuple[int, int]], others: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Rows that shared an offset would share their signs, and the draws would not be Rademacher sums."""
    ranges = list(ranges)
    for start, stop in others:
        at = bisect(ranges, (start, stop))
        if (at and ranges[at - 1][1] > start) or (at < len(ranges) and ranges[at][0] < stop):
            raise ValueError(
                f"rows {start} to {stop - 1} overlap rows that were already added; check each chunk's offset"
            )
        if at and ranges[at - 1][1] == start:
            ranges[at - 1] = ranges[at - 1][0], stop
        else:
            ranges.insert(at, (start, stop))
    return ranges


class _Held(Stream):
    """An accumulator's rows so far, as a stream whose pass has already been made."""

    def __init__(self, accumulator: Accumulator) -> None:
        with accumulator._lock:
            n, held = accumulator.n, accumulator._held
        if held is None:
            raise ValueError("the Accumulator is empty: add rows first")
        self.totals = Totals(*held[2:])
        self.gathered = accumulator._needs
        super().__init__(None, (n, len(self.totals.sums)), held[0])

    def expect(self, *, spectra: bool = False, row_norms: float | None = None, signs: Signs | None = None) -> None:
        if signs is not None:
            raise ValueError("an Accumulator holds its own draws: call its complexity() or compare()")
        if row_norms not in (None, self.gathered.row_norms):
            raise ValueError("this bound needs an Accumulator that was made with the same q")

    def _summarise(self) -> Summary:
        return self.totals.summary

    def _totals(self, signs: Signs) -> Totals:
        return self.totals

    def _column_sums(self, signs: Signs) -> Floats:
        return self.totals.centred().copy()
