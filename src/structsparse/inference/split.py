"""Selection on one half of the rows, and tests and limits on the other."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.checks import Floats, Indices, Mask, flag, integer, plain_array, probability
from .._base.factors import Coding
from .._base.report import Report, Rows, at_most, listing
from .._base.threads import ordered_map, spans, worker_count
from .._base.types import MatrixLike, Seed
from .._sampler.signs import draw_key
from ..fitting import Fit, Summary
from ..fitting.fitter import Fitter
from ..fitting.intervals import limits_of
from ..fitting.prepare import Call, prepare
from ..fitting.refit import refitted, selected_columns
from ..fitting.summary import summarize
from ..losses import BaseLoss
from ..losses.survival import survival
from ..solvers.options import Options
from ..structures import L1, Structure
from ..structures.grouping import Grouping
from ..structures.sets import SetFamily, is_sets
from .halves import ALPHAS_PER_COUNT, halves, rows_of, strata_of
from .inputs import halvable
from .results import LEVEL, SHOWN, rest

if TYPE_CHECKING:
    from ..fitting.folds import Folds

STEPS = 0.9 ** np.arange(90)  # of alpha_max
PATIENCE = 10  # alphas without a better AIC
ROWS_PER_COLUMN = 2.5
EVENTS_PER_COLUMN = 4
# Bias grows as columns / events, and a standard error shrinks only as the root of 1 / events.
COLUMNS_PER_ROOT = 2
REFIT_REMEDY = "that fit gives only the limits, and not the p-values. If a factor has rare levels, merge them"


@dataclass(frozen=True, repr=False, eq=False)
class SplitInference(Report):
    """Family-wise p-values for each group given the others, and limits for the coefficients of one selection.

    Both are asymptotic, except for least squares with independent normal noise of one variance.

    Attributes
    ----------
    pvalues : ndarray
        One for each group, pooled over the splits and already adjusted for all the groups.
    names : tuple
        The groups' names, in the same order.
    frequencies : ndarray
        The share of the splits that selected each group. Below a half, its p-value is 1.
    crowded_out : tuple
        The names of the groups that were next to enter in most splits, but had more columns than the rows could test.
    coef, lower, upper : ndarray
        From the first split, in the shape of `fit.coef`, and NaN for the columns that it did not select. A level's
        are against its reference, and a class's against the first. An undetermined one is NaN, within infinite limits.
    level : float
        The coverage of each pair of limits by itself.
    fit : Fit
        The first split's unpenalised fit.
    held_out : ndarray of int
        The rows of that fit, which took no part in its selection.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 8))
    >>> found = ss.split_inference(X, 2 * X[:, 2] + rng.standard_normal(100), ss.L1(), splits=3, rng=0)
    >>> found.significant_names(), bool(found.lower[2] < 2 < found.upper[2])
    ([2], True)
    """

    pvalues: Floats
    names: tuple[Hashable, ...]
    frequencies: Floats
    crowded_out: tuple[Hashable, ...]
    lower: Floats
    upper: Floats
    level: float
    fit: Fit
    held_out: Indices

    @property
    def coef(self) -> Floats:
        """Midway between the limits."""
        return np.where(np.isinf(self.lower), np.nan, self.lower) / 2 + self.upper / 2

    def significant(self, level: float = LEVEL) -> Indices:
        """The groups whose p-value is at most `level`."""
        return np.flatnonzero(self.pvalues <= probability(level, "level"))

    def significant_names(self, level: float = LEVEL) -> list[Hashable]:
        """The names of `significant(level)`."""
        return [self.names[group] for group in self.significant(level)]

    def summary(self) -> Summary:
        """The coefficients of `fit` by name, with their limits."""
        names = self.fit.setting.column_names
        found = summarize([self.fit], names, self.fit.classes, np.stack([self.lower, self.upper], -1), self.level)
        rows = found.counted or f"{len(self.held_out)} rows"
        widened = "" if self.fit.setting.loss_function.is_least_squares else "; the limits are widened against bias"
        return replace(found, counted=f"{rows}, which the first split held out{widened}")

    def _table(self) -> tuple[str, Rows]:
        shown = np.lexsort((-self.frequencies, self.pvalues))[:SHOWN]
        rows = [(self.names[g], at_most(self.pvalues[g], 3), f"{self.frequencies[g]:.0%}") for g in shown]
        title = f"Split inference: {len(self.significant())} of {len(self.names)} groups at or below {LEVEL:g}"
        return title, [("group", "p-value", "selected"), *rows]

    def _notes(self) -> Sequence[str]:
        lacking = [self.names[group] for group in np.setdiff1d(self.significant(), self.fit.selected)]
        return [
            *rest(len(self.names), SHOWN),
            *[f"No limits, as the first split's model leaves them out: {listing(lacking)}."] * bool(lacking),
            *[f"Too few rows to test, in most splits: {listing(self.crowded_out)}."] * bool(self.crowded_out),
            "Family-wise p-values given the other groups, pooled over the splits. summary() has the limits.",
            "They assume that the model is right, and that each selection keeps the groups that have an effect.",
            "They are exact for least squares with independent normal noise of one variance, and otherwise asymptotic.",
        ]


def split_inference(
    X: MatrixLike,
    y: ArrayLike,
    structure: Structure,
    *,
    loss: str | BaseLoss = "squared",
    level: float = 0.95,
    splits: int = 20,
    row_groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    robust: bool | None = None,
    rng: Seed = None,
    workers: int = 1,
) -> SplitInference:
    """Select groups on half of the rows, and test them and estimate their coefficients on the other half.

    A split selects by AIC along a standardised path, among the models that the other half has the rows to fit. There
    each selected group gets a score test given the others, times the number of tests. A group's p-value is twice the
    median over the splits (Meinshausen, Meier and Buhlmann, 2009). It assumes that the selections keep every group
    that has an effect: if one is missed, a group that is correlated with it can be found in its place.

    The limits are those of the first split, so they are for the model that it selected, whichever that is. They and the
    p-values are asymptotic, except for least squares with independent normal noise of one variance. Other losses have
    two guards against bias. Let m count a half's events, rows of a rarer class or rows with y above 0. The model for
    the limits has at most 2 sqrt(m) columns, and the variances of its p coefficients are multiplied by m / (m - p).

    Parameters
    ----------
    X, y, structure
        As for `stability_selection`, with `Groups`, `SparseGroups`, `SumOfGroups`, `Tree` or `L1`. A group of weight 0
        is in every model, and is tested too.
    loss : str or loss object
        A likelihood: not the Huber, hinge, absolute or quantile losses.
    level : float
        The coverage of each pair of limits.
    splits : int
        How many times the rows are halved. Classes and events are divided evenly.
    row_groups : array_like, optional
        The patient or other unit of each row. Whole units are then split, and variances are robust.
    sample_weight, offset, fit_intercept
        As for `path`. A row goes to one half with all its weight, so with weights the variances are robust.
    robust : bool, optional
        As in `Fit.intervals`.
    rng : int or numpy.random.Generator, optional
        A seed or a `numpy.random.Generator`. Fix it beforehand: a search among seeds voids the result.
    workers : int
        Threads, with -1 for all cores. The result is the same for any number.

    Returns
    -------
    SplitInference
        `pvalues`, `names`, `coef`, `lower`, `upper` and `summary()`.

    Raises
    ------
    ValueError
        If the loss is no likelihood, or the rows are plainly dependent, or too few to test what is selected.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> rng = np.random.default_rng(0)
    >>> age, noise = rng.standard_normal((2, 200))
    >>> X = np.c_[age, age + rng.standard_normal(200)]
    >>> ss.split_inference(X, age + noise, ss.Groups(["age", "grey hair"]), rng=0).significant_names()
    ['age']
    """
    level = probability(level, "level")
    limits.require(splits := integer(splits, "splits"), limits.DRAWS, "splits")
    workers = worker_count(workers)
    options = Options(loss, fit_intercept, True, duals=False)
    if not (options.loss_function.is_likelihood and isinstance(structure, Grouping | L1)):
        raise ValueError(f"split_inference needs a likelihood, and groups or L1; got {loss!r} and {structure!r}")
    robust = (sample_weight is not None or None) if robust is None else flag(robust, "robust")
    _, folds, names, coding, groups = halvable(Call(X, y, structure, sample_weight, options, offset), row_groups)
    units = np.arange(len(folds.y)) if groups is None else groups
    strata = strata_of(folds, True, units)
    room, events = _room(folds, sum(len(stratum) // 2 for stratum in strata))
    weights = None if sample_weight is None else plain_array(sample_weight, "sample_weight").astype(float)

    def call_on(rows: Indices) -> Call:
        own = [None if each is None else each[rows] for each in (weights, folds.offset)]
        return Call(folds.X[rows], folds.y[rows], folds.setting.structure, own[0], folds.options, own[1])

    def run(pair: tuple[Indices, Indices]) -> tuple[Floats, Mask, Fit, Indices]:
        (tested, estimated, crowded), rows = _selection(call_on(pair[0]), coding, room, events), np.sort(pair[1])
        pvalues = _pvalues(tested, call_on(rows), None if groups is None else groups[rows], robust)
        return pvalues, crowded, estimated, rows

    parts = (rows_of(half, units) for half in halves(strata, splits, draw_key(rng)))
    try:
        outcomes = list(ordered_map(run, zip(parts, parts, strict=True), workers))
    except ValueError as error:
        raise ValueError(f"half of the rows cannot be fitted: {error}") from error
    pvalues, crowded, (fit, *_), (rows, *_) = zip(*outcomes, strict=True)
    labels = tuple(fit.structure._operator_names(np.arange(len(pvalues[0])), names))
    untested = tuple(labels[group] for group in np.flatnonzero(np.mean(crowded, 0) > 0.5))
    # Of any p-values, the k-th smallest times their number over k is one too.
    rank = (splits + 1) // 2
    pooled = np.fmin(np.sort(pvalues, axis=0)[rank - 1] * splits / rank, 1)
    call = call_on(rows)
    fit = replace(fit, setting=replace(fit.setting, feature_names=names))
    fit = refitted(Fit, fit, cast("MatrixLike", call.X), call.y, call.sample_weight, call.offset, REFIT_REMEDY)
    if coding is not None:
        fit = replace(fit, setting=replace(fit.setting, feature_names=None, coding=coding.recounted(folds.X[rows])))
    lower, upper = np.moveaxis(limits_of(fit, call, None if groups is None else groups[rows], robust, level), -1, 0)
    if events < np.inf and (count := np.sum(upper > lower, -1).max()):  # Fisher's information promises too much
        margins = (upper - lower) / 2 * (np.sqrt(events / (events - count)) - 1)
        lower, upper = lower - margins, upper + margins
    return SplitInference(pooled, labels, np.isfinite(pvalues).mean(0), untested, lower, upper, level, fit, rows)


def _room(folds: Folds, units: int) -> tuple[int, float]:
    """How many columns a half with so many units can test; and its events, which are inf for least squares."""
    y, events = folds.y if folds.weights is None else folds.y[folds.weights > 0], np.inf
    if (function := folds.setting.loss_function).kind == "survival":
        events = survival(y).events.sum()
    elif folds.setting.classes is not None:
        events = np.sort(np.unique(y, return_counts=True)[1])[:-1].mean()
    elif not function.is_least_squares:  # rare counts and shares tell no more than rare classes
        events = int(np.count_nonzero(y))
        if function.name == "binomial":
            events = min(events, int(np.count_nonzero(y.astype(float) < 1)))
    if (room := int(min(units / ROWS_PER_COLUMN, events / 2 / EVENTS_PER_COLUMN))) < 1:
        raise ValueError("X has too few rows, row groups, events or rows of a class for half of them to test a column")
    return room, events / 2


def _free_coefficients(fit: Fit, coding: Coding | None) -> int:
    """A whole factor has one fewer than its levels."""
    columns = selected_columns(fit)
    if coding is None:
        return len(columns)
    is_whole = np.bincount(coding.owners[columns], minlength=len(coding.sizes)) == coding.sizes
    return len(columns) - int(np.count_nonzero(is_whole & coding.is_factor))


def _selection(call: Call, coding: Coding | None, room: int, events: float) -> tuple[Fit, Fit, Mask]:
    """The fits of least AIC to test and to estimate, and the groups that lacked room.

    AIC keeps more than it needs, as a screen should.
    """
    if isinstance(weights := call.sample_weight, np.ndarray):  # AIC must count the rows
        call = call._replace(sample_weight=weights / weights.mean())
    fitter = Fitter(prepare(call))
    alphas = (fitter.alpha_max or 1) * STEPS
    fits: list[Fit] = []
    values: list[float] = []
    for fit in (fit for span in spans(len(alphas), ALPHAS_PER_COUNT) for fit in fitter.fits(alphas[span])):
        if (count := _free_coefficients(fit, coding)) > room:
            if not fits:
                raise ValueError(f"the unpenalised groups have {count} columns, and it can test only {room}")
            break
        fits.append(fit)
        values.append(fit.aic)
        if np.argmin(values) < len(values) - PATIENCE:
            break
    best = fits[np.argmin(values)]
    most = COLUMNS_PER_ROOT * np.sqrt(events)
    is_small = [each is fits[0] or _free_coefficients(each, coding) <= most for each in fits]
    small = fits[np.argmin(np.where(is_small, values, np.inf))]
    return best, small, (fit.group_norms > 0) & (best.group_norms == 0) & (best is fits[-1])


def _pvalues(fit: Fit, call: Call, units: Indices | None, robust: bool | None) -> Floats:
    """Times the number of tests, and inf for the groups that were not selected."""
    from ..fitting.wald import Wald  # it loads SciPy, which importing the package must not

    wald, family = Wald(fit, call, selected_columns(fit), units, robust), fit.structure._family(fit.coef.shape[-1])
    assert isinstance(family, SetFamily)
    is_own = np.isin(family.owners, selected := fit.selected)
    if is_sets(family):  # sets that overlap cover for each other, so each is tested by the columns that it alone brings
        is_own &= np.bincount(family.members, is_own)[family.members] == 1
    pvalues = np.full(len(fit.group_norms), np.inf)
    pvalues[selected] = [len(selected) * wald.pvalue(family.members[is_own & (family.owners == g)]) for g in selected]
    return pvalues
