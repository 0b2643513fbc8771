"""A fitted model by name: its groups, its coefficients and their ratios."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from .._base.checks import Floats, Indices, format_some
from .._base.frames import Names
from .._base.report import Report, Rows, cell, listing
from ..losses.base import Labels
from ..structures import Entropy, Kernels
from ..structures.linear import LinearFamily
from ..structures.sets import SetFamily
from .divergence import correlated_divergence
from .freedom import group_lengths, penalized_entries
from .record import Record

DF_NOTE = "df takes the selected columns to be uncorrelated, so it may be too large; Fit.divergence is exact."
REFIT_NOTE = "Refitted: df is the rank of the columns. On the rows that selected them, effects tend to be too large."
GROUP_NOTE = "The largest are by standardised size. by_column(group) lists a group's coefficients, by_column() all."
LIMITS_NOTE = "lower and upper are {:g}% Wald limits of each {} by itself; asymptotic, unless for normal least squares."
LEVEL_NOTE = "A level's coef is against its reference, unlike in coef_."
INTERACTION_NOTE = "A term that interacts is averaged over the other variables, and is not its effect where they are 0."
CURVE = "see plots.effects"
NOT_CONVERGED = "The fit did NOT converge."
MAX_PRINTED = 500  # coefficients
MAX_BY_COLUMN = 60  # coefficients; more are printed by group, if the groups have MIN_GROUP_SIZE of them on average
MIN_GROUP_SIZE = 3
MAX_GROUPS_IN_A_CELL = 2
MAX_TERMS_IN_A_CELL = 3
MAX_ZEROS = 12  # after the 1 of a ratio


class Term(NamedTuple):
    """One coefficient of a `Summary`.

    Attributes
    ----------
    name : hashable
        Its column, or its position if the columns have no names. A factor's level is "factor[level]".
    groups : tuple
        The selected groups that it belongs to.
    output : hashable
        Its class, or the name or position of its response, if there are several; otherwise None.
    coef : float
        In the original units. A level's is against `reference`, and a multinomial class's against the first class.
    standardized : float or None
        `coef` times the column's standard deviation, or its root mean square without an intercept.
    ratio : float or None
        The odds, rate or hazard ratio, exp(`coef`).
    reference : hashable
        For a level, the name of the one that it is compared with: the first of a declared order, or the commonest.
    rows : int or None
        For a level, how many rows had it, whatever their weights.
    lower, upper : float or None
        The limits of `coef`, if the summary has any.
    """

    name: Hashable
    groups: tuple[Hashable, ...]
    output: Hashable
    coef: float
    standardized: float | None
    ratio: float | None
    reference: Hashable
    rows: int | None = None
    lower: float | None = None
    upper: float | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Report):
    """The selected groups and their coefficients. It has limits only where these are valid.

    Attributes
    ----------
    loss, alpha, converged
        As in `Fit`.
    groups : tuple
        The names of the selected groups, from the largest down.
    group_norms : ndarray
        Their norms, on the scale that was penalised.
    group_count : int
        How many groups there are in all.
    terms : tuple of Term
        A `Term` for each coefficient of those groups that is not zero, and for the other levels of its factor.
    ratio_name : str or None
        "odds ratio", "rate ratio" or "hazard ratio"; None if the loss has none.
    classes : tuple
        A classifier's labels. The odds are of the last of two; or of each against the first, or the rest.
    outputs, intercepts : tuple
        The classes or responses, or (None,) for one score; and their scores at the reference levels where all numbers
        are 0. There are none for the Cox loss, or if the fit has neither an intercept nor a selected factor.
    deviance, null_deviance, df : float or None
        As in `Fit`, and None where it has none. One against the rest, they are sums.
    is_refit : bool
        Whether it is of a `refit`, whose `df` is a rank.
    fit_intercept : bool
        Whether the fit had an intercept of its own.
    counted : str
        For survival times, the numbers of rows, events and strata that were read from y.
    sees_correlations : bool
        Whether `df` does. Past its limits, it takes the columns to be uncorrelated.
    level : float or None
        That of the terms' limits, if they have any.
    is_by_group : bool
        Whether it prints a row for each group, as a long one does by default. See `by_group` and `by_column`.
    curves : tuple
        A name and a standardised size for each curve or large interaction of a formula. These have no `terms`.
    has_interactions : bool
        Whether any of a formula's are selected. The terms within those are then averages.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> X = np.array([[1.0, 1], [-1, 1], [1, -1], [-1, -1]])
    >>> summary = ss.solve(X, 3 * X[:, 0], ss.Groups(["dose", "age"]), 1.0).summary()
    >>> summary.groups, round(summary.terms[0].coef, 6)
    (('dose',), 2.0)
    """

    loss: str
    alpha: float
    converged: bool
    groups: tuple[Hashable, ...]
    group_norms: Floats
    group_count: int
    terms: tuple[Term, ...]
    ratio_name: str | None
    classes: tuple[Hashable, ...]
    outputs: tuple[Hashable, ...]
    intercepts: tuple[float, ...]
    deviance: float | None
    null_deviance: float | None
    df: float | None
    is_refit: bool = False
    fit_intercept: bool = True
    counted: str = ""
    sees_correlations: bool = False
    level: float | None = None
    is_by_group: bool = False
    curves: tuple[tuple[Hashable, float], ...] = ()
    has_interactions: bool = False

    def by_group(self) -> Summary:
        """The same summary, printed with a row for each group: its norm, its size and its largest coefficients."""
        return replace(self, is_by_group=True)

    def by_column(self, *groups: Hashable) -> Summary:
        """The summary with only the `terms` of these groups, if any are named, printed with a row for each."""
        if unknown := [name for name in groups if name not in self.groups]:
            raise ValueError(f"groups must be among the selected ones, and these are not: {format_some(unknown)}")
        terms = tuple(term for term in self.terms if not groups or set(groups).intersection(term.groups))
        return replace(self, terms=terms, is_by_group=False)

    def to_dict(self) -> dict[str, object]:
        """The attributes, as plain Python values.

        Returns
        -------
        dict
            Tuples and arrays become lists, and each term a dict, so that `pandas.DataFrame(found["terms"])` is a table.

        Examples
        --------
        >>> import structsparse as ss
        >>> found = ss.solve([[1.0], [-1.0]], [3.0, -3.0], ss.Groups(["dose"]), 1.0).summary().to_dict()
        >>> found["groups"], round(found["terms"][0]["coef"], 6)
        (['dose'], 2.0)
        """
        return {name: _plain(value) for name, value in vars(self).items()}

    def _table(self) -> tuple[str, Rows]:
        title = f"{self.loss} loss, alpha = {self.alpha:.4g}: {len(self.groups)} of {self.group_count} groups selected"
        if not self.terms:
            rows = list(zip(self.groups, self.group_norms.tolist(), strict=True))
            return title, [("group", "norm"), *rows] if rows else []
        if self.is_by_group:
            return title, [("group", "norm", "coefs", "largest"), *self._group_rows()]
        curves = (Term(name, (name,), None, cast(float, CURVE), size, None, None) for name, size in self.curves)
        terms = (*curves, *self.terms[:MAX_PRINTED])
        columns: dict[str | None, Sequence[object]] = {
            "group": [_group_cell(term.groups) for term in terms],
            "column": [term.name for term in terms],
            "response" if self.loss == "squared" else "class": [term.output for term in terms],
            "rows": [term.rows for term in terms],
            "coef": ["reference" if self._is_reference(term) else term.coef for term in terms],
            "standardized": [None if self._is_reference(term) else term.standardized for term in terms],
            self.ratio_name: [None if term.ratio is None else ratio_text(term.ratio) for term in terms],
            "lower": [self._limit(term, term.lower) for term in terms],
            "upper": [self._limit(term, term.upper) for term in terms],
        }
        shown = {name: cells for name, cells in columns.items() if name and any(each is not None for each in cells)}
        body = zip(*(["" if each is None else each for each in cells] for cells in shown.values()), strict=True)
        return title, [tuple(shown), *body]

    def _limit(self, term: Term, limit: float | None) -> float | str | None:
        if limit is None or self._is_reference(term):
            return None
        with np.errstate(over="ignore"):
            return ratio_text(float(np.exp(limit))) if self.ratio_name else limit

    def _group_rows(self) -> Rows:
        cells: dict[Hashable, list[str]] = {name: [] for name in self.groups}
        for term in sorted(self.terms, key=lambda term: -abs(term.standardized or term.coef)):
            output = "" if term.output is None else f" ({term.output})"
            for name in () if self._is_reference(term) else term.groups:
                cells[name].append(f"{term.name}{output} {term.coef:+.3g}")
        cells |= {name: [CURVE] for name, _ in self.curves if name in cells}
        rows = zip(cells.items(), self.group_norms.tolist(), strict=True)
        return [(name, norm, len(own), ", ".join(own[:MAX_TERMS_IN_A_CELL])) for (name, own), norm in rows if own]

    def _is_reference(self, term: Term) -> bool:
        is_first_class = self.loss == "multinomial" and term.output == self.outputs[0]
        return is_first_class or (term.reference is not None and term.name == term.reference)

    def _notes(self) -> Sequence[str]:
        notes = [GROUP_NOTE] * self.is_by_group
        listed = () if self.is_by_group else self.terms
        has_levels = any(term.reference is not None for term in self.terms)
        if len(listed) > MAX_PRINTED:
            notes.append(f"... and {len(self.terms) - MAX_PRINTED} more, which to_dict() has.")
        if len(listed) > MAX_PRINTED or any(len(term.groups) > MAX_GROUPS_IN_A_CELL for term in listed):
            notes.append(f"Groups: {listing([cell(name) for name in self.groups], MAX_PRINTED)}")
        if self.counted:
            notes.append(f"Fitted on {self.counted}.")
        if self.intercepts:
            pairs = zip(self.outputs, self.intercepts, strict=True)
            values = ", ".join(cell(b) + ("" if k is None else f" ({cell(k)})") for k, b in pairs)
            notes.append(f"Intercept{' at the reference levels' * has_levels}: {values}")
        if self.deviance is not None:
            df = "" if self.df is None else f"; estimated df: {self.df:.4g}"
            notes.append(f"Deviance: {self.deviance:.6g}, from {self.null_deviance:.6g} without features{df}")
        if self.level:
            notes.append(LIMITS_NOTE.format(100 * self.level, self.ratio_name or "coef"))
        elif self.df is not None and (self.is_refit or not self.sees_correlations):
            notes.append(REFIT_NOTE if self.is_refit else DF_NOTE)
        if has_levels:
            notes.append(LEVEL_NOTE)
        if self.has_interactions and self.terms:
            notes.append(INTERACTION_NOTE)
        if self.ratio_name and listed:
            levels = ", or for a level" * has_levels
            notes.append(f"A ratio is exp(coef), for one unit of its column{levels}.{self._odds()}")
        return notes + [NOT_CONVERGED] * (not self.converged)

    def _odds(self) -> str:
        if not self.classes:
            return ""
        which = "each class" if len(self.outputs) > 1 else repr(self.classes[-1])
        against = "the rest" if self.loss == "logistic" and len(self.outputs) > 1 else repr(self.classes[0])
        return f" The odds are of {which} against {against}."


def _group_cell(groups: Sequence[Hashable]) -> str:
    more = len(groups) - MAX_GROUPS_IN_A_CELL
    return ", ".join(map(str, groups[:MAX_GROUPS_IN_A_CELL])) + f" and {more} more" * (more > 0)


def ratio_text(ratio: float) -> str:
    """With more digits near 1, where a column's unit is small."""
    zeros = int(np.clip(-np.log10(abs(ratio - 1) or 1), 1, MAX_ZEROS))
    return f"{ratio:.{3 + zeros}g}"


def _plain(value: object) -> object:
    if isinstance(value, Term):
        return {name: _plain(each) for name, each in value._asdict().items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [_plain(each) for each in value] if isinstance(value, tuple) else value


def penalized_norms(fit: Record) -> Floats:
    norms = fit.group_norms
    if not fit.setting.standardize:
        return norms
    family = fit.structure._family(fit._coef.shape[-1])
    assert isinstance(family, LinearFamily)
    if isinstance(family, SetFamily):
        return group_lengths(penalized_entries(fit, family), family.count)[: len(norms)]
    return family.part_norms(family.rescaled(fit._latent.dense(), fit._stds("the penalised scale"), 1.0))


def summarize(
    fits: Sequence[Record],
    names: Names | None,
    classes: Labels | None,
    limits: Floats | None = None,
    level: float | None = None,
) -> Summary:
    """Of one fit, or of one for each class against the rest."""
    first = fits[0]
    setting = first.setting
    labels = () if classes is None else tuple(classes.tolist())
    outputs = labels or setting.response_names or tuple(range(setting.outputs))
    if not setting.outputs and len(fits) == 1:
        outputs = (None,)
    has_stds = setting.facts is not None
    norms = np.hypot.reduce([penalized_norms(fit) if has_stds else fit.group_norms for fit in fits])
    selected = np.flatnonzero(np.any([fit.group_norms for fit in fits], axis=0))
    selected = selected[np.argsort(-norms[selected], kind="stable")]
    groups = first.structure._operator_names(selected, names)
    terms = () if isinstance(first.structure, Kernels) else _terms(fits, names, outputs, selected, groups, limits)
    deviance, null_deviance, df = (_total(fits, name) for name in ("deviance", "null_deviance", "df"))
    return Summary(
        first.loss,
        first.alpha,
        all(fit.converged for fit in fits),
        tuple(groups),
        norms[selected],
        len(norms),
        terms,
        setting.loss_function.ratio_name,
        labels,
        outputs,
        _intercepts(fits),
        deviance,
        null_deviance,
        df,
        is_refit=first._rank is not None,
        fit_intercept=setting.fit_intercept,
        counted=setting.counted,
        sees_correlations=all(not len(fit.selected) or correlated_divergence(fit) is not None for fit in fits),
        level=None if limits is None else level,
        is_by_group=limits is None
        and len(groups) > 1
        and len(terms) > max(MAX_BY_COLUMN, MIN_GROUP_SIZE * len(groups)),
    )


def _intercepts(fits: Sequence[Record]) -> tuple[float, ...]:
    """They take up what the terms leave out, so that the summary gives the fit's own predictions."""
    setting = fits[0].setting
    intercepts = np.ravel([fit.intercept for fit in fits])
    has_any = setting.fit_intercept
    if setting.coding is not None and setting.loss_function.has_intercept:
        references = np.unique(setting.coding.references[setting.coding.references >= 0])
        coefs = np.vstack([fit._coef.dense() for fit in fits])
        intercepts = intercepts + coefs[:, references].sum(1)
        has_any = has_any or bool(coefs[:, setting.coding.references >= 0].any())
    if setting.loss_function.has_relative_scores:
        intercepts = intercepts - intercepts[0]
    return tuple(intercepts.tolist()) if has_any else ()


def _total(fits: Sequence[Record], name: str) -> float | None:
    with suppress(ValueError):  # the fit's own attribute says why it has none
        return float(sum(getattr(fit, name) for fit in fits))
    return None


def _members(fit: Record, selected: Indices) -> list[Indices]:
    """The columns of each selected group; none for operators that mix them."""
    if isinstance(fit.structure, Entropy):
        return list(selected[:, None])
    family = fit.structure._family(fit._coef.shape[-1])
    if isinstance(family, SetFamily):
        return [family.members[family.starts[g] : family.starts[g + 1]] for g in selected.tolist()]
    parts = fit.parts
    wide = fit._coef.shape[-1:]
    return [np.flatnonzero(parts[g]) if np.shape(parts[g]) == wide else selected[:0] for g in selected.tolist()]


def _terms(
    fits: Sequence[Record],
    names: Names | None,
    outputs: Sequence[Hashable],
    selected: Indices,
    groups: list[Hashable],
    limits: Floats | None,
) -> tuple[Term, ...]:
    setting = fits[0].setting
    coefs = np.vstack([fit._coef.dense() for fit in fits])
    ends = None if limits is None else limits.reshape(*coefs.shape, 2)
    shown = coefs != 0 if ends is None else ~np.isnan(ends[..., 0])
    references = counts = np.full(coefs.shape[1], -1)
    if (coding := setting.coding) is not None:
        shown = np.logical_or.reduceat(shown, coding.starts[:-1], axis=1)[:, coding.owners]
        references, counts = coding.references, coding.counts
        coefs = coefs - np.where(references < 0, 0, coefs[:, references])
    if setting.loss_function.has_relative_scores:
        coefs = coefs - coefs[0]
        shown = shown | shown[0]
    with np.errstate(over="ignore"):
        ratios = np.exp(coefs)
    stds = setting.facts.stds if setting.facts and setting.facts.has_exact_stds else None
    owners: dict[int, list[Hashable]] = {}
    for name, members in zip(groups, _members(fits[0], selected), strict=True):
        for column in members.tolist():
            owners.setdefault(column, []).append(name)
    for column in np.flatnonzero(shown.any(0)).tolist():
        owners.setdefault(column, [])
    labels: Sequence[Hashable] = range(coefs.shape[1]) if names is None else names
    return tuple(
        Term(
            labels[j],
            tuple(own),
            outputs[k],
            float(coefs[k, j]),
            None if stds is None else float(coefs[k, j] * stds[j]),
            float(ratios[k, j]) if setting.loss_function.ratio_name else None,
            None if references[j] < 0 else labels[references[j]],
            None if counts[j] < 0 else int(counts[j]),
            *() if ends is None else ends[k, j].tolist(),
        )
        for j, own in owners.items()
        for k in np.flatnonzero(shown[:, j]).tolist()
    )
