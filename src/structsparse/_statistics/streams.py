"""Samples that are read once, a chunk of rows at a time: large memory maps and Dask arrays."""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any, TypeVar, cast

import numpy as np

from .. import limits
from .._base.checks import Floats
from .._base.threads import ordered_map, spans
from .._matrix.chunks import FAN_IN, chunk_of, require_matrix, row_chunks, trees
from .._matrix.converted import Converted, needs_converting
from .._matrix.data import CHUNK, Data
from .._sampler.signs import Signs
from ..structures.base import Spectra, Structure, checked
from ..structures.linear import LinearFamily
from .sample import SampleStatistics
from .summary import Needs, Summary, Totals, all_signed_sums, linear_family, ones_sums

Part = TypeVar("Part", Summary, Totals)
TILE = 2 * CHUNK  # signed sums in one task
WIDEST_MAP = 4096  # columns; 4096 signed sums of that many take 134 MB


class Stream(SampleStatistics):
    """Everything announced through `expect` comes from one pass."""

    family: LinearFamily

    def __init__(self, X: Any, shape: tuple[int, int], structure: Structure, workers: int = 1) -> None:
        self.X, (self.n, self.d), self.workers = X, shape, workers
        self.structure = checked(structure)._resolve(self.d, None)
        self.family = linear_family(self.structure, self.d)
        self.view_as(False, None)
        self.expect()

    def view_as(self, center: bool, multipliers: Floats | None) -> None:
        self.center, self.multipliers = center, multipliers

    def expect(self, *, spectra: bool = False, row_norms: float | None = None, signs: Signs | None = None) -> None:
        self.needs = Needs(spectra, row_norms, self.center)

    def _multipliers(self, rows: slice) -> Floats | None:
        return None if self.multipliers is None else self.multipliers[rows]

    def _summarise(self) -> Summary:
        """A pass without signs."""
        raise NotImplementedError

    def _totals(self, signs: Signs) -> Totals:
        """A pass with signs."""
        raise NotImplementedError

    @cached_property
    def summary(self) -> Summary:
        return self._summarise().about_the_means(self.family)

    @cached_property
    def hs(self) -> Floats:
        return self.summary.hs

    @cached_property
    def spectra(self) -> Spectra:
        return self.summary.spectra(self.family)

    def row_norm(self, p: float) -> float:
        return self.summary.row_norm

    def draw(self, signs: Signs, p: float) -> Floats:
        totals = self._totals(signs)
        self.summary = totals.summary.about_the_means(self.family)
        return totals.dual_norms(self.family, p)

    def _column_sums(self, signs: Signs) -> Floats:
        return self._totals(signs).centred()


class MappedStream(Stream):
    """Reading a row-major file by tiles of columns would read it from disk once per tile."""

    def draw(self, signs: Signs, p: float) -> Floats:
        if self.d <= WIDEST_MAP and self.d * signs.draws <= limits.DENSE_ENTRIES:
            return super().draw(signs, p)
        # One pass would hold too many signed sums, so it is tiles of columns after all.
        array = np.asarray(self.X)
        data = Converted(array) if needs_converting(array) else Data(array)
        data.center, data.multipliers = self.center, self.multipliers
        samples, self.hs = self.family.sample(data, signs, p, self.workers)
        return samples

    def _summarise(self) -> Summary:
        return self._merged(lambda data: Summary.of(data, self.family, self.needs))

    def _totals(self, signs: Signs) -> Totals:
        limits.require(self.d * signs.draws, limits.DENSE_ENTRIES, "draws times columns")
        return self._merged(lambda data: Totals.of(data, self.family, self.needs, signs))

    def _merged(self, of_chunk: Callable[[Data], Part]) -> Part:
        def read(rows: slice) -> Part:
            return of_chunk(chunk_of(self.X[rows], rows.start, self._multipliers(rows)))

        parts = ordered_map(read, spans(self.n, 3 * CHUNK // self.d), self.workers)
        return reduce(lambda total, part: total.merge(part, self.family), parts)


class DaskStream(Stream):
    def __init__(self, X: Any, structure: Structure) -> None:
        require_matrix(X)
        super().__init__(X, X.shape, structure)

    def _summarise(self) -> Summary:
        return self._graph(None)[0].compute()[1]

    def _totals(self, signs: Signs) -> Totals:
        from dask import compute

        (_, summary), tiles, ones = compute(*self._graph(signs))
        return Totals(summary, np.vstack(tiles), ones)

    def draw(self, signs: Signs, p: float) -> Floats:
        """The norms are taken in tasks of a few draws each, so that no worker holds all the signed sums."""
        from dask import compute, delayed

        summary, sums, ones = self._graph(signs)
        tolerance = self.family.tolerance
        pieces = [
            delayed(_norms)(p, tolerance, summary, draws, ones, *(delayed(_draws)(tile, draws) for tile in sums))
            for draws in spans(signs.draws, max(2 * TILE // self.d, 16))
        ]
        (_, gathered), *samples = compute(summary, *pieces)
        self.summary = gathered.about_the_means(self.family)
        return np.concatenate(samples)

    def _graph(self, signs: Signs | None) -> tuple[Any, list[Any], Any]:
        """Delayed: the summary, the signed sums by tiles of columns, and with centring those of the ones."""
        from dask import delayed

        # Families hold compiled objects, so each worker rebuilds its own from the structure.
        structure, needs, shared_signs = (
            delayed([value], traverse=False) for value in (self.structure, self.needs, signs)
        )
        chunks = [(block, rows.start, self._multipliers(rows)) for rows, block in row_chunks(self.X)]
        reductions: list[Any] = [(_merge, [delayed(_summarise)(structure, needs, *chunk) for chunk in chunks])]
        if signs is None:
            return trees(*reductions)[0], [], None
        for tile in spans(self.d, TILE // signs.draws):
            reductions.append((_add, [delayed(_tile_sums)(shared_signs, tile, *chunk) for chunk in chunks]))
        if self.center:
            reductions.append((_add, [delayed(_ones)(shared_signs, *chunk) for chunk in chunks]))
        # With few rows, keeping X takes less memory than keeping every tile's partial sums.
        summary, *sums = trees(*reductions, in_step=self.n > FAN_IN * signs.draws)
        ones = sums.pop() if self.center else np.zeros(signs.draws)
        return summary, sums, ones


Summarised = tuple[Structure, Summary]


def _summarise(
    structure: list[Structure], needs: list[Needs], block: Floats, first_row: int, multipliers: Floats | None
) -> Summarised:
    data = chunk_of(block, first_row, multipliers)
    return structure[0], Summary.of(data, linear_family(structure[0], data.d), needs[0])


def _merge(first: Summarised, second: Summarised) -> Summarised:
    structure, summary = first
    return structure, summary.merge(second[1], linear_family(structure, len(summary.means)))


def _tile_sums(signs: list[Signs], columns: slice, block: Floats, first_row: int, multipliers: Floats | None) -> Floats:
    return all_signed_sums(chunk_of(block[:, columns], first_row, multipliers), signs[0])


def _ones(signs: list[Signs], block: Floats, first_row: int, multipliers: Floats | None) -> Floats:
    return ones_sums(block.shape[0], first_row, multipliers, signs[0])


def _add(first: Floats, second: Floats) -> Floats:
    with np.errstate(all="ignore"):  # the summary reports data that is not finite
        return first + second


def _draws(sums: Floats, draws: slice) -> Floats:
    return sums[:, draws].copy()


def _norms(p: float, tolerance: float, summarised: Summarised, draws: slice, ones: Floats, *tiles: Floats) -> Floats:
    structure, summary = summarised
    family = cast(LinearFamily, structure._family(len(summary.means)).within(tolerance))
    return Totals(summary, np.vstack(tiles), ones[draws]).dual_norms(family, p)
