"""Every bound that applies, beside the sampled complexity."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from .._base.checks import conjugate, probability
from .._base.report import Report, Rows, at_most, confidence
from .._base.threads import worker_count
from .._sampler.signs import Signs
from .._statistics.moments import checked_tail
from .._statistics.sample import SampleStatistics
from .._statistics.sources import sample_of
from ..complexity import Complexity, choose_signs, measure
from ..formulas.suprema import largest_and_count
from ..structures.base import Structure
from . import theorems
from .routes import SECOND, Routes

SOURCES = {
    "finite_family": "Theorem 2, second",
    "second_moment": "Corollary 3",
    "dimension_free": "Theorem 2, first",
    "lq": "Theorem 11",
    "lq_finite_family": "Theorem 13",
    "lq_sharp": "Theorem 11, sharper",
    "lq_finite_family_sharp": "Theorem 13, sharper",
    "subgaussian": "closed form",
    "moments": "eigenvalues",
    "tightest": "least of all",
}
FINITE_ONLY = ("finite_family", "lq_finite_family", "lq_finite_family_sharp")


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Report):
    """`bounds` maps the name of each function in `structsparse.bounds` to its value; so does indexing.

    Attributes
    ----------
    bounds : dict
        Each bound that applies, by name.
    complexity : Complexity
        The sampled value.
    operators : int
        Their number.
    effective_operators : float
        The sum of their squared Hilbert-Schmidt norms, over the largest.
    delta : float
        The failure probability of the printed upper limit.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> found = ss.bounds.compare(np.eye(4), ss.L1())
    >>> found.operators, round(found["subgaussian"], 6)
    (4, 1.0)
    """

    bounds: dict[str, float]
    complexity: Complexity
    operators: int
    effective_operators: float
    delta: float

    def __getitem__(self, name: str) -> float:
        return self.bounds[name]

    def _multiple(self, value: float) -> str:
        return f"{value / self.complexity.estimate:.2f}x" if 0 < self.complexity.estimate < inf else "-"

    def _table(self) -> tuple[str, Rows]:
        sampled = self.complexity
        entries = [(name, value, SOURCES[name]) for name, value in sorted(self.bounds.items(), key=lambda b: -b[1])]
        if sampled.method == "exact":
            if sampled.tail:
                entries.append(("exact upper", sampled.upper(self.delta), "with the tail"))
            entries.append(("exact", sampled.estimate, f"all {sampled.draws} sign patterns"))
        else:
            entries.append(("sampled upper", sampled.upper(self.delta), f"{confidence(self.delta)} confidence"))
            entries.append(("sampled estimate", sampled.estimate, f"{sampled.draws} draws, +- {sampled.stderr:.1g}"))
        title = (
            f"Rademacher complexity: n = {sampled.n}, q = {sampled.q:g}, "
            f"{self.operators} operators ({self.effective_operators:.3g} effective)"
        )
        estimates = "exact", "sampled estimate"
        rows = [
            (name, value if name in estimates else at_most(value), self._multiple(value), source)
            for name, value, source in entries
        ]
        return title, [("", "value", "ratio", "source"), *rows]

    def _notes(self) -> Sequence[str]:
        return self.complexity._notes()


def compare(
    X: Any,
    structure: Structure,
    *,
    q: float = 1,
    draws: int = 4096,
    delta: float = 0.05,
    tail: float = 0.0,
    rng: Any = None,
    workers: int = 1,
) -> Comparison:
    """All the bounds that hold at this q, each as a multiple of the sampled complexity.

    With a `tail`, as in `dimension_free`, those that hold for a countable family. `tightest` is listed where it
    has more to try than `moments`, and its counted work is about a second's or less.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Dense, sparse, memory-mapped or Dask, with samples as rows.
    structure : Structure
        It defines the norm.
    q : float
        The norm takes the l_q norm over its parts; from 1 to inf.
    draws : int
        Rounded up to what the method needs (from 256 for "hadamard"); see `Complexity.draws`.
    delta : float
        The failure probability of the sampled upper limit.
    tail : float
        For a countable family, as in `dimension_free`.
    rng : int or numpy.random.Generator, optional
        A seed or a generator.
    workers : int
        Threads, or -1 for all cores. The result does not depend on it.

    Returns
    -------
    Comparison
        It prints as a table.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> found = ss.bounds.compare(np.eye(4), ss.L1())
    >>> min(found.bounds.values()) >= found.complexity.estimate
    True
    """
    p, delta = conjugate(q), probability(delta, "delta")
    sample = sample_of(X, structure, worker_count(workers))
    signs = choose_signs("auto", draws, sample.n, rng)
    sample.expect(spectra=True, row_norms=p, signs=signs)
    return comparison(sample, signs, q, delta, tail)


def comparison(sample: SampleStatistics, signs: Signs, q: float, delta: float, tail: float) -> Comparison:
    p, delta = conjugate(q), probability(delta, "delta")
    tail = checked_tail(tail, p)
    complexity = measure(sample, signs, q, sharp=True, tail=tail)
    calls: dict[str, tuple[Any, ...]] = {"moments": (theorems._moments, p, tail)}
    if p == inf:
        calls["finite_family"] = (theorems._finite_family,)
        calls["second_moment"] = (theorems._second_moment, tail)
        calls["dimension_free"] = (theorems._supremum, tail)
        calls["subgaussian"] = (theorems._supremum, tail, True)
    else:
        calls["lq_finite_family_sharp"] = (theorems._lq_finite_family, p, True)
    if 2 <= p < inf:
        calls["lq"] = (theorems._lq, p, tail, False)
        calls["lq_sharp"] = (theorems._lq, p, tail, True)
    calls["lq_finite_family"] = (theorems._lq_finite_family, p, False)
    work = Routes(sample, p).work
    if work <= SECOND and (work or sample.family.sensitivity(sample.hs) < inf):
        calls["tightest"] = (theorems._tightest, p, tail)
    if tail:
        calls = {name: call for name, call in calls.items() if name not in FINITE_ONLY}
    bounds = {name: theorems.evaluate(bound, sample, *arguments) for name, (bound, *arguments) in calls.items()}
    return Comparison(bounds, complexity, sample.family.count, largest_and_count(sample.hs, tail)[1], delta)
