"""What `stability_selection` and `group_pvalues` return."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from .._base.checks import Floats, Indices, choice, probability, warn
from .._base.report import Report, Rows, at_most, cell, listing

SHOWN = 10  # groups in a printed table
LEVEL = 0.05
TESTS = {"permutation": "Exact permutation test", "paired": "Exact paired test", "signs": "Asymptotic score test"}
NEAR = 2  # standard errors of a frequency, over the draws of half-samples


def rest(groups: int, shown: int) -> list[str]:
    return [f"... and {groups - shown} more"] * (groups > shown)


@dataclass(frozen=True, repr=False, eq=False)
class Stability(Report):
    """How often each group was among the first to enter a path, over half-samples.

    Attributes
    ----------
    frequencies : ndarray
        For each group, the share of the half-samples that chose it.
    names : tuple
        The groups' names, in the same order.
    selected, selected_names
        The groups whose frequency is at least `threshold`.
    bound : float
        A limit on the expected number of false groups among those, under `assumptions`; inf if they were refuted.
    assumptions : tuple of str
        The conditions of `bound`, in words.
    threshold, max_groups, pairs
        As given, or as chosen.
    candidates : int
        How many groups competed: the penalised ones that are not dropped, empty or constant.
    unpenalized : ndarray of int
        The groups that are in every fit. `bound` and `max_groups` do not count them.
    mean_groups : float
        How many candidates a half-sample chose, on average.
    refutation : str
        If `bound` is inf, what the half-samples with a shuffled y showed. Otherwise it is empty.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> X = np.random.default_rng(0).standard_normal((100, 8))
    >>> found = ss.stability_selection(X, X[:, 2], ss.L1(), pairs=5, rng=0)
    >>> found.selected_names, float(found.frequencies[2]), found.bound
    ([2], 1.0, 1.0)
    """

    frequencies: Floats
    names: tuple[Hashable, ...]
    bound: float
    assumptions: tuple[str, ...]
    threshold: float
    max_groups: int
    pairs: int
    candidates: int
    unpenalized: Indices
    mean_groups: float
    refutation: str = ""

    @property
    def selected(self) -> Indices:
        return np.flatnonzero(self.frequencies >= self.threshold)

    @property
    def selected_names(self) -> list[Hashable]:
        return [self.names[group] for group in self.selected]

    def _table(self) -> tuple[str, Rows]:
        marks = dict.fromkeys(self.selected.tolist(), "selected")
        marks |= dict.fromkeys(self.unpenalized.tolist(), "unpenalised")
        shown = np.argsort(-self.frequencies, kind="stable")[:SHOWN].tolist()
        rows = [(self.names[group], float(self.frequencies[group]), marks.get(group, "")) for group in shown]
        title = f"Stability selection: {len(self.selected)} of {len(self.names)} groups reach {self.threshold:g}"
        return title, [("group", "frequency", ""), *rows]

    def _close_calls(self) -> list[str]:
        # The pairs are independent, and one's share lies in [0, 1], so its variance is at most f (1 - f).
        errors = np.sqrt(self.frequencies * (1 - self.frequencies) / self.pairs)
        near = np.flatnonzero(np.abs(self.frequencies - self.threshold) < NEAR * errors)
        names = listing([cell(self.names[group]) for group in near])
        return [f"Near the threshold, where another rng could decide otherwise (raise pairs): {names}"] * bool(
            len(near)
        )

    def _claim(self) -> list[str]:
        if self.refutation:
            return [f"There is no bound on the false selections: {self.refutation}."]
        return [
            f"Expected false selections: at most {at_most(self.bound, 3)} (Shah and Samworth), provided that",
            *(f"- {assumption}" for assumption in self.assumptions),
        ]

    def _notes(self) -> Sequence[str]:
        return [
            *rest(len(self.names), SHOWN),
            *self._close_calls(),
            f"Each of {2 * self.pairs} half-samples chose up to {self.max_groups} of {self.candidates} groups.",
            *self._claim(),
        ]


@dataclass(frozen=True, repr=False, eq=False)
class GroupPValues(Report):
    """Family-wise p-values for each group's association with y, given any covariates and strata.

    Attributes
    ----------
    pvalues : ndarray
        One for each group, already adjusted for all the groups. None is below 1 / draws.
    names : tuple
        The groups' names, in the same order.
    statistics : ndarray
        How many standard deviations each group lies above its own draws. They order groups whose p-values tie. A group
        that is dropped, empty or constant has -inf, and the p-value 1.
    method : str
        "permutation" or "paired", which are exact; or "signs", which is asymptotic.
    draws : int
        How many there were, with the observed sample as one.
    response : str
        How y was read: "numbers", "classes" or "survival".
    marginal_pvalues : ndarray
        Each group's p-value as if it were the only one tested. None in a result that version 0.2 stored.
    assumptions : tuple of str
        What the p-values rest on.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> X = np.random.default_rng(0).standard_normal((100, 8))
    >>> found = ss.group_pvalues(X, X[:, 2], ss.L1(), draws=1000, rng=0)
    >>> found.significant_names(0.001), found.method
    ([2], 'permutation')
    """

    pvalues: Floats
    names: tuple[Hashable, ...]
    statistics: Floats
    method: str
    draws: int
    response: str
    marginal_pvalues: Floats | None = None
    assumptions: tuple[str, ...] = ()

    @property
    def exact(self) -> bool:
        """Whether the level holds at any sample size, and not only as the sample grows."""
        return self.method != "signs"

    def significant(self, level: float = LEVEL, *, control: str = "fwer") -> Indices:
        """The groups that are found while an error rate is held at `level`.

        "fwer" is the chance that any is null. "fdr" is the expected share of null groups among them, by Benjamini and
        Hochberg's rule, which assumes independent or positively dependent tests. "fdr_by" is Benjamini and Yekutieli's
        stricter rule, for any dependence.
        """
        level = probability(level, "level")
        if choice(control, "control", ("fwer", "fdr", "fdr_by")) == "fwer":
            return np.flatnonzero(self.pvalues <= level)
        from scipy.stats import false_discovery_control

        if self.marginal_pvalues is None:
            raise ValueError("this result was stored without marginal_pvalues; run group_pvalues again")
        tested = np.flatnonzero(self.statistics > -np.inf)
        marginal = self.marginal_pvalues[tested]
        is_found = np.atleast_1d(false_discovery_control(marginal, method="bh" if control == "fdr" else "by")) <= level
        if (marginal[~is_found] == 1 / self.draws).any():
            warn(f"groups with the least p-value that {self.draws} draws allow are not found; raise draws")
        return tested[is_found]

    def significant_names(self, level: float = LEVEL, *, control: str = "fwer") -> list[Hashable]:
        """The names of `significant(level, control=control)`."""
        return [self.names[group] for group in self.significant(level, control=control)]

    def _table(self) -> tuple[str, Rows]:
        shown = np.lexsort((-self.statistics, self.pvalues))[:SHOWN]
        rows = [(self.names[g], at_most(self.pvalues[g], 3), f"{self.statistics[g]:.2f}") for g in shown]
        title = f"Family-wise p-values: {len(self.significant())} of {len(self.names)} groups at or below {LEVEL:g}"
        return title, [("group", "p-value", "statistic"), *rows]

    def _notes(self) -> Sequence[str]:
        return [
            *rest(len(self.names), SHOWN),
            f"{TESTS[self.method]} with {self.draws} draws, and y read as {self.response}.",
            *(f"It assumes that {each}." for each in self.assumptions),
            "It tests each group's association with y, without adjusting for the other groups.",
        ]
