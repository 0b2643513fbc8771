"""Stability selection with complementary pairs. docs/appendix/inference.md proves its bound."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from fractions import Fraction
from math import inf, isqrt, nextafter
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.checks import (
    ConvergenceWarning,
    Indices,
    Mask,
    flag,
    format_some,
    integer,
    number,
    positive,
    sum_by,
    warn,
)
from .._base.progress import with_progress
from .._base.threads import ordered_map, worker_count
from .._base.types import MatrixLike, Seed
from .._sampler.signs import draw_key
from ..fitting.api import checked_alphas, grid
from ..fitting.prepare import Call
from ..losses import BaseLoss
from ..solvers.options import MAX_ITER, Options, Standardize
from ..solvers.problem import Problem
from ..structures import Norm, Structure
from ..structures.grouping import Grouping
from ..structures.sets import SetFamily
from ..structures.sum_of_groups import SumFamily
from .halves import Choice, Race, halves, mismatched_halves, rows_of, strata_of
from .inputs import halvable
from .results import Stability

if TYPE_CHECKING:
    from ..fitting.folds import Folds

MIN_HALF = 2  # rows or row groups
SHUFFLED_HALVES = 24, 60  # at least and at most; in between, half as many as the true ones
REFUTATION_LEVEL = 0.001  # for all the groups together
FAVOUR_ALLOWANCE = 2  # times the fair chance, since the assumption is over new X too, and the shuffles keep this one


def stability_selection(
    X: MatrixLike,
    y: ArrayLike,
    structure: Structure,
    *,
    threshold: float = 0.75,
    expected_false: float | None = None,
    max_groups: int | None = None,
    pairs: int = 50,
    stratify: bool = True,
    row_groups: ArrayLike | None = None,
    rng: Seed = None,
    workers: int = 1,
    progress: bool = False,
    alphas: ArrayLike | None = None,
    n_alphas: int = 100,
    eps: float = 1e-2,
    loss: str | BaseLoss = "squared",
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    ridge: float = 0.0,
    standardize: Standardize = True,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    offset: ArrayLike | None = None,
    positive: bool | ArrayLike = False,
    mix: float = 1.0,
    penalty: str = "lasso",
    gamma: float | None = None,
) -> Stability:
    """Find the groups that are selected again and again, when the rows are split in half at random.

    Each half follows its own path, and chooses the first `max_groups` groups to enter. Among p competing groups,
    the expected number of false selections is at most max_groups**2 / ((2 * threshold - 1) * p). This is the
    bound of Meinshausen and Buhlmann, which Shah and Samworth proved for any number of complementary pairs. It
    assumes independent rows of one distribution, and that a half chooses no false group with a chance above
    max_groups / p. A false group that is correlated with a true one, or favoured by its weight, can break that. So
    some further halves are fitted to a shuffled y. If they favour a group beyond chance, the bound is inf.

    Parameters
    ----------
    X, y, structure
        As for `path`. X may also be a table with text or categorical columns, as for the estimators. Groups
        that were given no weight get sqrt(size); `Groups(labels, 1)` gives each the weight 1.
    threshold : float
        The frequency from which a group is selected; above 0.5, and at most 1.
    expected_false : float, optional
        The bound to aim for, 1 by default. `max_groups` is the largest that meets it, but at least 1.
    max_groups : int, optional
        In place of `expected_false`, how many groups each half may choose.
    pairs : int
        How many times the rows are split. Each split gives two halves.
    stratify : bool
        Give both halves the same number of each class, or of events for "cox". Other losses ignore it.
    row_groups : array-like, optional
        The patient or other unit of each row. Whole units are then split. Without it, a table that plainly repeats its
        units is refused; `np.arange(n)` declares that each row is its own.
    rng : int or numpy.random.Generator, optional
        A seed or a `numpy.random.Generator`.
    workers : int
        Threads, with -1 for all cores. Each holds a copy of half of X. The result is the same for any number.
    progress : bool
        Show a bar.
    alphas, n_alphas, eps
        Each half's path, by default from its own `alpha_max` down. The bound does not cover `alphas` that were chosen
        by looking at the data.
    loss, fit_intercept, sample_weight, ridge, standardize, tol, max_iter, offset, positive, mix, penalty, gamma
        As for `path`, but each half standardises its columns by default, unless the structure is `Kernels`. A row goes
        to one half with all its weight.

    Returns
    -------
    Stability
        `frequencies`, `names`, `selected`, `selected_names`, `bound`, `assumptions` and `refutation`.

    Raises
    ------
    ValueError
        If `structure` is a `Norm` or `Entropy`, no group is penalised, the rows are too few to halve or plainly
        dependent, or no half can be fitted.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((200, 60))
    >>> y = X[:, 0] - X[:, 4] + rng.standard_normal(200)
    >>> found = ss.stability_selection(X, y, ss.Groups(np.arange(60) // 3), max_groups=2, pairs=10, rng=0)
    >>> found.selected_names, round(found.bound, 2)
    ([0, 1], 0.4)
    """
    threshold = number(threshold, "threshold", 0.5, 1, "(]")
    limits.require(pairs := integer(pairs, "pairs"), limits.DRAWS, "pairs")
    stratify = flag(stratify, "stratify")
    progress = flag(progress, "progress")
    workers = worker_count(workers)
    steps = grid(n_alphas, eps) if alphas is None else np.sort(checked_alphas(alphas))[::-1]
    options = Options(loss, fit_intercept, standardize, ridge, tol=tol, max_iter=max_iter, duals=False)
    options = replace(options, positive=positive, mix=mix, penalty=penalty, gamma=gamma)
    if options.mix == 0:
        raise ValueError("mix=0 is a ridge, which keeps every group; stability selection needs mix > 0")
    if isinstance(structure, Norm):
        raise ValueError(f"stability_selection needs groups to choose among, and a Norm ({structure!r}) names none")
    problem, folds, columns, coding, groups = halvable(
        Call(X, y, structure, sample_weight, options, offset), row_groups
    )
    free, candidates, has_constant = _roles(problem, folds)
    count = int(candidates.sum())
    margin = 2 * Fraction(repr(threshold)) - 1  # exact, so that a bound that is met exactly counts as met
    max_groups = _most_groups(max_groups, expected_false, margin, count)
    units = np.arange(len(folds.y)) if groups is None else groups
    unit = "row" if groups is None else "row group"
    strata = strata_of(folds, stratify, units)
    if (size := sum(len(stratum) // 2 for stratum in strata)) < MIN_HALF:
        raise ValueError(f"X has too few {unit}s to halve: each half would have {size}, and needs {MIN_HALF}")
    if any(len(stratum) == 1 for stratum in strata):
        warn(f"y has a single {unit} of some class, or a single event or censored time; it is in no half-sample")

    names = folds.setting.structure._operator_names(np.arange(len(free)), columns)
    race = Race(folds, columns, candidates, max_groups, steps, alphas is None)
    key = draw_key(rng)
    choices = ordered_map(race.on, (rows_of(half, units) for half in halves(strata, pairs, key)), workers)
    counts = _tally(with_progress(choices, "stability", 2 * pairs, "half", progress), len(free))
    shuffles = int(np.clip(pairs // 2 * 2, *SHUFFLED_HALVES))
    choices = ordered_map(race.on_mismatched, mismatched_halves(strata, units, shuffles, key), workers)
    false_counts = np.zeros(len(free), np.int64)
    for choice in with_progress(choices, "shuffled y", shuffles, "half", progress):
        false_counts += choice.groups
    refutation = _refutation(false_counts, shuffles, max_groups, count, names)
    return Stability(
        frequencies=np.where(free, 1.0, counts / (2 * pairs)),
        names=tuple(names),
        bound=inf if refutation else _rounded_up(min(max_groups**2 / (margin * count), Fraction(count))),
        assumptions=_assumptions(unit, max_groups, count, len(strata) > 1, has_constant, coding is not None),
        threshold=threshold,
        max_groups=max_groups,
        pairs=pairs,
        candidates=count,
        unpenalized=np.flatnonzero(free),
        mean_groups=float(counts.sum() / (2 * pairs)),
        refutation=refutation,
    )


def _refutation(counts: Indices, shuffles: int, max_groups: int, candidates: int, names: list[Hashable]) -> str:
    """Why the halves with a shuffled y, which chose the groups so many times, rule the bound out; or nothing."""
    from scipy.special import bdtrc

    chances = bdtrc(counts - 1, shuffles, min(FAVOUR_ALLOWANCE * max_groups / candidates, 1))
    favoured = np.flatnonzero(chances < REFUTATION_LEVEL / candidates)
    if not len(favoured):
        return ""
    favoured = favoured[np.argsort(-counts[favoured], kind="stable")]
    return (
        f"with y shuffled, so that every group is false, the half-samples still favoured "
        f"{format_some([names[group] for group in favoured])}: "
        f"the first was chosen in {counts[favoured[0]]} of {shuffles}, "
        f"but the bound assumes a chance of at most {max_groups}/{candidates}. A group's weight, its units or the "
        "correlation of its columns can do that"
    )


def _roles(problem: Problem, folds: Folds) -> tuple[Mask, Mask, bool]:
    """The groups that are in every fit, those that compete, and whether any is left out for being constant."""
    structure = folds.setting.structure
    family = problem.column_family
    if not isinstance(family, SetFamily):
        return np.zeros(family.count, bool), np.ones(family.count, bool), False
    count = len(structure.names) if isinstance(structure, Grouping) else family.count

    def holds(columns: Mask) -> Mask:
        return ((sum_by(family.owners, columns[family.members], family.count) > 0) & (family.weights < inf))[:count]

    costless = np.isin(np.arange(family.width), family.free)
    paying = np.isin(np.arange(family.width), family.reachable) & ~costless
    varying = folds.stds > 0
    free = holds(costless & varying)
    if not isinstance(family, SumFamily):  # there, a free column puts all its groups into the fit
        free &= family.weights == 0
    if not (candidates := holds(paying & varying) & ~free).any():
        raise ValueError("there is nothing to select: every group is unpenalised, dropped or constant")
    return free, candidates, bool((holds(paying) & ~candidates & ~free).any())


def _most_groups(max_groups: int | None, expected_false: float | None, margin: Fraction, count: int) -> int:
    if max_groups is None:
        target = Fraction(1 if expected_false is None else repr(positive(expected_false, "expected_false")))
        if (most := isqrt(int(target * margin * count))) == 0 and expected_false is not None:
            warn(f"expected_false = {expected_false:g} is out of reach with {count} groups; see the result's bound")
        return min(max(most, 1), count)
    if expected_false is not None:
        raise ValueError("give max_groups or expected_false, not both: with the threshold, each fixes the other")
    if (max_groups := integer(max_groups, "max_groups")) > count:
        raise ValueError(f"max_groups must be at most the number of competing groups ({count}), got {max_groups}")
    return max_groups


def _rounded_up(exact: Fraction) -> float:
    return float(exact) if Fraction(repr(float(exact))) >= exact else nextafter(float(exact), inf)


def _assumptions(
    unit: str, max_groups: int, count: int, stratified: bool, has_constant: bool, has_factors: bool
) -> tuple[str, ...]:
    given = ", given the size of each class" if stratified else ""
    return (
        f"the {unit}s are independent and identically distributed",
        f"a half-sample chooses no false group with a chance above {max_groups}/{count}{given}",
        "the options were not chosen by looking at the data",
        *["the groups that are constant here are so in every sample"] * has_constant,
        *["the factors have the same levels in every sample"] * has_factors,
    )


def _tally(choices: Iterable[Choice], groups: int) -> Indices:
    """How many halves chose each group. Warns once of those without a fit, and once of those that did not converge."""
    counts = np.zeros(groups, np.int64)
    fitted = []
    failures = []
    for choice in choices:
        counts += choice.groups
        fitted.append(choice.fitted)
        if choice.failure:
            failures.append(choice.failure)
    nothing = "nothing to fit, as with a single class, no event or a constant y"
    if not any(fitted):
        raise ValueError(f"y leaves every half-sample with {nothing}")
    if not all(fitted):
        warn(f"{fitted.count(False)} of the {len(fitted)} half-samples have {nothing}; they count as choosing no group")
    if failures:
        which = f"{len(failures)} of the {len(fitted)} half-samples"
        warn(f"{which} stopped short; in the first, {failures[0]}", ConvergenceWarning)
    return counts
