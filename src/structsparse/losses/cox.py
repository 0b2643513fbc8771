"""Cox's proportional hazards."""

from __future__ import annotations

from dataclasses import dataclass, field
from threading import Lock

import numpy as np
from numpy.typing import ArrayLike

from structsparse_ext._solver.loss import CoxLoss, LateCoxLoss, RiskSets

from .. import limits
from .._base.checks import Floats, Indices, choice, format_some, frozen, labels
from .._base.stored import Stored
from .base import NORMALIZED_NOISE, BaseLoss, BoundLoss, Labels, Rows
from .survival import durations, survival

MIN_WEIGHT = 1e-100  # a lighter row is left out, since a risk set's squared weight must stay in range
SCRATCH_LOCK = Lock()  # the fits of a path share one loss, with its scratch space, and any thread may read them


@dataclass(frozen=True, eq=False)
class BaselineHazard(Stored):
    """The hazard of a row whose score is 0, by Breslow's estimator, or Efron's under his ties.

    Attributes
    ----------
    strata : ndarray or None
        Their labels; None if y had none.
    codes, jump_times, log_jumps : ndarray
        It jumps by exp(log_jumps[k]) at jump_times[k], in the stratum strata[codes[k]].

    Examples
    --------
    >>> import structsparse as ss
    >>> fit = ss.solve([[0.0]] * 4, [[1, 1], [2, 0], [3, 1], [4, 0]], ss.L1(), 1.0, loss=ss.losses.Cox())
    >>> fit.baseline_hazard.cumulative().round(6).tolist()
    [0.25, 0.75]
    """

    strata: Labels | None
    codes: Indices
    jump_times: Floats
    log_jumps: Floats

    @property
    def times(self) -> Floats:
        """The distinct times of the events."""
        return np.unique(self.jump_times)

    def cumulative(self, times: ArrayLike | None = None) -> Floats:
        """At `times`, by default those of the events; with strata, a row for each."""
        hazards = np.exp(self._log_cumulative(times))
        return hazards[0] if self.strata is None else hazards

    def survival(self, scores: Floats, times: ArrayLike | None, strata: ArrayLike | None) -> Floats:
        """The chance of no event up to and including each time, with a row for each score."""
        logs = self._log_cumulative(times)
        what = "the number of rows times the number of times"
        limits.require(len(scores) * logs.shape[1], limits.DENSE_ENTRIES, what, "pass fewer times")
        # In logarithms, so that columns far from zero cancel.
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(scores[:, None] + logs[self._codes_of(strata, len(scores))]))

    def _log_cumulative(self, times: ArrayLike | None) -> Floats:
        times = self.times if times is None else durations(np.atleast_1d(times), "times")
        count = 1 if self.strata is None else len(self.strata)
        limits.require(count * len(times), limits.DENSE_ENTRIES, "the number of strata times the number of times")
        logs = np.empty((count, len(times)))
        ends = np.searchsorted(self.codes, np.arange(count + 1))
        for code in range(count):
            own = slice(ends[code], ends[code + 1])
            totals = np.append(-np.inf, np.logaddexp.accumulate(self.log_jumps[own]))
            logs[code] = totals[np.searchsorted(self.jump_times[own], times, "right")]
        return logs

    def _codes_of(self, strata: ArrayLike | None, n: int) -> Indices:
        if (strata is None) != (self.strata is None):
            raise ValueError("strata must be given, one for each row, if and only if y had them in the fit")
        if strata is None or self.strata is None:
            return np.zeros(n, np.int64)
        distinct, codes = labels(strata, "strata", n)
        known = {label: code for code, label in enumerate(self.strata.tolist())}
        if unseen := [label for label in distinct.tolist() if label not in known]:
            raise ValueError(f"strata has labels that the fit has not seen: {format_some(unseen)}")
        return np.array([known[label] for label in distinct.tolist()])[codes]


@dataclass(frozen=True)
class BoundCox(BoundLoss):
    likelihood: CoxLoss | LateCoxLoss = field(kw_only=True)
    offsets: Floats = field(kw_only=True)
    strata: Labels | None = field(kw_only=True)
    jump_codes: Indices = field(kw_only=True)  # this and the next describe the times with events
    jump_times: Floats = field(kw_only=True)
    event_share: float = field(kw_only=True)  # of the weight
    event_count: int = field(kw_only=True)  # this and the next are among the rows that have weight
    stratum_count: int = field(kw_only=True)  # 1 without strata

    def intercepts(self, found: Floats) -> Floats:
        return np.zeros(found.shape)

    def baseline(self, scores: Floats) -> BaselineHazard:
        with SCRATCH_LOCK:
            log_jumps = self.likelihood.log_hazards(scores + self.offsets)
        return BaselineHazard(self.strata, self.jump_codes, self.jump_times, frozen(log_jumps))


@dataclass(frozen=True)
class Cox(BaseLoss):
    """Minus the log partial likelihood, over the number of rows.

    y is a `Survival`, scikit-survival's record array, or has the columns time, event and optionally stratum. Under
    Efron's rule, tied events share their mean sample weight.

    Parameters
    ----------
    ties : str
        "efron" or "breslow".

    Examples
    --------
    >>> import structsparse as ss
    >>> fit = ss.solve([[0.0]] * 4, [[1, 1], [2, 0], [3, 1], [4, 0]], ss.L1(), 1.0, loss=ss.losses.Cox("breslow"))
    >>> fit.baseline_hazard.times.tolist()
    [1.0, 3.0]
    """

    ties: str = "efron"
    name = "cox"
    kind = "survival"
    ratio_name = "hazard ratio"
    score_name = "deviance"
    is_likelihood = True
    sums_over_rows = False
    has_intercept = False
    divergence = "the events are ordered perfectly"

    def __post_init__(self) -> None:
        choice(self.ties, "ties", ["efron", "breslow"])

    def bind(self, y: ArrayLike, rows: Rows) -> BoundLoss:
        times, events, strata, codes, entries = survival(y, rows.n)
        each = rows.each
        order = np.lexsort((times, codes))
        order = order[each[order] > MIN_WEIGHT]
        times, events, codes = times[order], events[order], codes[order]
        if not events.any():
            weighted = "" if rows.weights is None else " of positive sample_weight"
            raise ValueError(f"y has no events{weighted}: every time is censored, so the cox loss is constant")
        opens = np.append(True, codes[1:] != codes[:-1])
        if len(opens) > 1 and opens.all():
            raise ValueError("each of the strata in y has a single row, so the cox loss has no rows to compare")
        firsts = np.flatnonzero(opens | np.append(True, times[1:] != times[:-1]))
        deaths = np.add.reduceat(events, firsts)
        jumps = np.flatnonzero(deaths)
        saturated = self._saturated(deaths[jumps], np.add.reduceat(events * each[order], firsts)[jumps])
        layout = order, np.append(firsts, len(order)), opens[firsts], events
        terms = self.ties == "efron", saturated, each
        likelihood: CoxLoss | LateCoxLoss
        if entries is None:
            likelihood = CoxLoss(*layout, *terms)
        else:
            likelihood = LateCoxLoss(RiskSets(*layout, entries[order], times, rows.n), *terms)
        event_share = float(events @ each[order])
        return BoundCox(
            rows.with_offset(likelihood),
            rows.weights,
            may_diverge=True,
            residual_noise=NORMALIZED_NOISE * event_share,
            event_share=event_share,
            event_count=int(events.sum()),
            stratum_count=int(opens.sum()),
            likelihood=likelihood,
            offsets=rows.offsets(),
            strata=strata,
            jump_codes=frozen(codes[firsts[jumps]]),
            jump_times=frozen(times[firsts[jumps]]),
        )

    def _saturated(self, deaths: Floats, weights: Floats) -> float:
        """The loss if those who die at each time had all of the risk, in equal scores. No model does better."""
        from scipy.special import gammaln

        logs = np.log(weights)
        if self.ties == "efron":  # the mean of log(1 - l / deaths) over l
            logs += gammaln(deaths + 1) / deaths - np.log(deaths)
        return float(weights @ logs)
