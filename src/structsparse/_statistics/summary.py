"""What the bounds and the sampler need of some rows, in forms that merge."""

from dataclasses import dataclass, replace
from math import hypot, sqrt
from typing import NamedTuple, cast

import numpy as np

from .. import limits
from .._base.checks import Floats, Indices
from .._base.threads import spans
from .._matrix.chunks import chunk_of
from .._matrix.data import Data
from .._sampler.plans import signed_sums
from .._sampler.signs import Signs
from ..structures.base import Spectra, Structure, lp_norm
from ..structures.linear import LinearFamily


@dataclass(frozen=True)
class Needs:
    spectra: bool = False
    row_norms: float | None = None  # the exponent p
    center: bool = False


@dataclass(frozen=True)
class Summary:
    """With centring, `hs` is taken about `anchor`, the mean under the squared multipliers, of total `weight`."""

    n: int
    hs: Floats
    row_norm: float
    grams: list[tuple[Indices, Floats]]
    means: Floats
    anchor: Floats
    weight: float

    @classmethod
    def of(cls, data: Data, family: LinearFamily, needs: Needs) -> "Summary":
        means, weight = np.zeros(data.d), 0.0
        anchor = means
        if needs.center:
            squares = np.ones(data.n) if data.multipliers is None else data.multipliers**2
            means, weight = data.weighted_means(np.full(data.n, 1 / data.n)), float(squares.sum())
            anchor = means if data.multipliers is None or not weight else data.weighted_means(squares / weight)
        data = data.like(data.array, anchor)
        hs = family.hs_norms(data)
        row_norm = 0.0 if needs.row_norms is None else lp_norm(family.row_norms(data, needs.row_norms), 2)
        spectral = needs.spectra and not needs.center and not family.unpenalized
        grams = family.gram_blocks(data, hs, limits.STREAMED_GROUP_SIZE) if spectral else []
        return cls(data.n, hs, row_norm, grams, means, anchor, weight)

    def merge(self, other: "Summary", family: LinearFamily) -> "Summary":
        n, weight = self.n + other.n, self.weight + other.weight
        hs, anchor = np.hypot(self.hs, other.hs), self.anchor
        if other.weight:
            apart = other.anchor - self.anchor
            hs = np.hypot(hs, family.operator_norms(apart * sqrt(self.weight * other.weight / weight)))
            anchor = anchor + apart * (other.weight / weight)

        def share(part: Floats, operators: Indices) -> Floats:
            return ((part[operators] / np.maximum(hs[operators], 1e-300)) ** 2)[:, None, None]

        grams = [
            (operators, mine * share(self.hs, operators) + theirs * share(other.hs, operators))
            for (operators, mine), (_, theirs) in zip(self.grams, other.grams, strict=True)
        ]
        means = self.means + (other.means - self.means) * (other.n / n)
        return Summary(n, hs, hypot(self.row_norm, other.row_norm), grams, means, anchor, weight)

    def about_the_means(self, family: LinearFamily) -> "Summary":
        return replace(
            self, hs=np.hypot(self.hs, family.operator_norms((self.anchor - self.means) * sqrt(self.weight)))
        )

    def spectra(self, family: LinearFamily) -> Spectra:
        usable = self.grams and 1e-290 < self.hs.max() < np.inf
        return family.spectra_from(self.hs, self.grams) if usable else Spectra.of_traces(self.hs)


class Totals(NamedTuple):
    """All that a pass with signs gathers from some rows."""

    summary: Summary
    sums: Floats  # the signed sums, as (columns, draws)
    ones: Floats  # those of a column of ones, through which the means enter

    @classmethod
    def of(cls, data: Data, family: LinearFamily, needs: Needs, signs: Signs) -> "Totals":
        summary = Summary.of(data, family, needs)
        return cls(summary, all_signed_sums(data, signs), ones_sums(data.n, data.first_row, data.multipliers, signs))

    def merge(self, other: "Totals", family: LinearFamily) -> "Totals":
        """The result takes over the memory of `other.sums`."""
        sums = np.add(self.sums, other.sums, out=other.sums)
        return Totals(self.summary.merge(other.summary, family), sums, self.ones + other.ones)

    def centred(self) -> Floats:
        """The signed sums about the means, which are zeros without centring."""
        means = self.summary.means
        return self.sums - np.outer(means, self.ones) if means.any() else self.sums

    def dual_norms(self, family: LinearFamily, p: float) -> Floats:
        return family.draws_of(self.centred(), p)


def linear_family(structure: Structure, width: int) -> LinearFamily:
    """Kernels, whose family is not one, are refused before their rows come in chunks."""
    return cast(LinearFamily, structure._family(width))


def all_signed_sums(data: Data, signs: Signs, workers: int = 1) -> Floats:
    """(columns, draws), which add up over chunks of rows."""
    scale = np.ones(data.d)
    if signs.rounds == 1:
        return signed_sums(data, signs, 0, scale, workers)[:, : signs.draws]
    sums = np.empty((data.d, signs.draws))
    for round, draws in enumerate(spans(signs.draws, signs.per_round)):
        sums[:, draws] = signed_sums(data, signs, round, scale, workers)[:, : draws.stop - draws.start]
    return sums


def ones_sums(n: int, first_row: int, multipliers: Floats | None, signs: Signs) -> Floats:
    return all_signed_sums(chunk_of(np.ones((n, 1)), first_row, multipliers), signs)[0]
