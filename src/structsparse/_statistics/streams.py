"""Samples that are read once, a chunk of rows at a time: large memory maps and Dask arrays."""

from functools import cached_property, reduce
from typing import Any

import numpy as np

from .. import limits
from .._base.checks import Floats
from .._base.threads import ordered_map, spans
from .._matrix.chunks import FAN_IN, chunk_of, require_matrix, row_chunks, tree, trees_in_step
from .._matrix.converted import Converted, needs_converting
from .._matrix.data import CHUNK, Data
from .._sampler.signs import Signs
from ..structures.base import Spectra, Structure, checked
from .sample import Sample
from .summary import Needs, Summary, all_signed_sums, centred, merged, ones_sums, sampled_norms

TILE = 2 * CHUNK  # signed sums in one task
WIDEST_MAP = 4096  # columns; the signed sums of that many take 134 MB


class Stream(Sample):
    """Everything announced through `expect` comes from one call of `_gather`."""

    family: Any

    def __init__(self, X: Any, shape: tuple[int, int], structure: Structure, workers: int = 1) -> None:
        self.X, (self.n, self.d), self.workers = X, shape, workers
        self.structure = checked(structure)._resolve(self.d, None)
        self.family = self.structure._family(self.d)
        self.view_as(False, None)
        self.expect()

    def view_as(self, center: bool, multipliers: Floats | None) -> None:
        self.center, self.multipliers = center, multipliers

    def expect(self, *, spectra: bool = False, row_norms: float | None = None, signs: Signs | None = None) -> None:
        self.needs = Needs(spectra, row_norms, self.center)

    def _multipliers(self, rows: slice) -> Floats | None:
        return None if self.multipliers is None else self.multipliers[rows]

    def _gather(self, signs: Signs | None, p: float) -> tuple[Summary, Floats | None]:
        raise NotImplementedError

    @cached_property
    def summary(self) -> Summary:
        return self._gather(None, np.inf)[0].about_the_means(self.family)

    @cached_property
    def hs(self) -> Floats:
        return self.summary.hs

    @cached_property
    def spectra(self) -> Spectra:
        return self.summary.spectra(self.family)

    def row_norm(self, p: float) -> float:
        return self.summary.row_norm

    def draw(self, signs: Signs, p: float) -> Floats:
        summary, samples = self._gather(signs, p)
        self.summary = summary.about_the_means(self.family)
        assert samples is not None
        return samples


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

    def _gather(self, signs: Signs | None, p: float) -> tuple[Summary, Floats | None]:
        summary, sums = self._read(signs)
        return summary, None if sums is None else self.family.row_norms(Data(sums.T), p)

    def _column_sums(self, signs: Signs) -> Floats:
        sums = self._read(signs)[1]
        assert sums is not None
        return sums

    def _read(self, signs: Signs | None) -> tuple[Summary, Floats | None]:
        limits.require(self.d * signs.draws if signs else 0, limits.DENSE_ENTRIES, "draws times columns")

        def read(rows: slice) -> list[Any]:
            data = chunk_of(self.X[rows], rows.start, self._multipliers(rows))
            summary = Summary.of(data, self.family, self.needs)
            return (
                [summary, all_signed_sums(data, signs), ones_sums(rows, data.multipliers, signs)]
                if signs
                else [summary]
            )

        def merge(total: list[Any], part: list[Any]) -> list[Any]:
            return [
                total[0].merge(part[0], self.family),
                *(np.add(a, b, out=a) for a, b in zip(total[1:], part[1:], strict=True)),
            ]

        summary, *sums = reduce(merge, ordered_map(read, spans(self.n, 3 * CHUNK // self.d), self.workers))
        return summary, centred(sums[0], summary.means, sums[1] if self.center else None) if sums else None


class DaskStream(Stream):
    def __init__(self, X: Any, structure: Structure) -> None:
        require_matrix(X)
        super().__init__(X, X.shape, structure)

    def _gather(self, signs: Signs | None, p: float) -> tuple[Summary, Floats | None]:
        from dask import compute, delayed

        summary, sums, ones = self._graph(signs)
        if signs is None:
            return compute(summary)[0][1], None
        pieces = [
            delayed(_norms)(p, summary, draws, ones, *(delayed(_draws)(tile, draws) for tile in sums))
            for draws in spans(signs.draws, max(2 * TILE // self.d, 16))
        ]
        (_, result), *samples = compute(summary, *pieces)
        return result, np.concatenate(samples)

    def _column_sums(self, signs: Signs) -> Floats:
        from dask import compute

        (_, summary), tiles, ones = compute(*self._graph(signs))
        return centred(np.vstack(tiles), summary.means, ones)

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
            return tree(*reductions[0]), [], None
        for tile in spans(self.d, TILE // signs.draws):
            reductions.append((_add, [delayed(_tile_sums)(shared_signs, tile, *chunk) for chunk in chunks]))
        if self.center:
            reductions.append((_add, [delayed(_ones)(shared_signs, *chunk) for chunk in chunks]))
        # With few rows, keeping X takes less memory than keeping every tile's partial sums.
        tall = self.n > FAN_IN * signs.draws
        summary, *sums = trees_in_step(*reductions) if tall else [tree(*reduction) for reduction in reductions]
        ones = sums.pop() if self.center else None
        return summary, sums, ones


Summarised = tuple[Structure, Summary]


def _summarise(
    structure: list[Structure], needs: list[Needs], block: Any, first_row: int, multipliers: Any
) -> Summarised:
    data = chunk_of(block, first_row, multipliers)
    return structure[0], Summary.of(data, structure[0]._family(data.d), needs[0])  # type: ignore[arg-type]


def _merge(*parts: Summarised) -> Summarised:
    structure, first = parts[0]
    return structure, merged(structure._family(len(first.means)), *(summary for _, summary in parts))  # type: ignore[arg-type]


def _tile_sums(signs: list[Signs], columns: slice, block: Any, first_row: int, multipliers: Any) -> Floats:
    return all_signed_sums(chunk_of(block[:, columns], first_row, multipliers), signs[0])


def _ones(signs: list[Signs], block: Any, first_row: int, multipliers: Any) -> Floats:
    return ones_sums(slice(first_row, first_row + block.shape[0]), multipliers, signs[0])


def _add(*parts: Floats) -> Floats:
    with np.errstate(all="ignore"):  # the summary reports data that is not finite
        return reduce(np.add, parts)


def _draws(sums: Floats, draws: slice) -> Floats:
    return sums[:, draws].copy()


def _norms(p: float, summarised: Summarised, draws: slice, ones: Floats | None, *tiles: Floats) -> Floats:
    structure, summary = summarised
    family: Any = structure._family(len(summary.means))
    return sampled_norms(family, p, np.vstack(tiles), summary.means, None if ones is None else ones[draws])
