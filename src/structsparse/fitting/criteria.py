"""Information criteria, and the choice of a fit by one."""

from collections.abc import Sequence
from math import inf, lgamma, log

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import choice, finite_array, nonnegative, warn
from ..structures.sets import SetFamily
from .divergence import degrees_of_freedom
from .freedom import score_count
from .misfit import misfit, observations
from .record import Record

CRITERIA = ("aic", "bic", "ebic")
MAX_DF = 0.5  # of the observations; every criterion falls without end as a fit comes to interpolate them
EDGE = 1.5  # a ratio to that limit; df moves in jumps, so within it a least value may be only a step on the way down
NEGLIGIBLE = 1.0  # a difference between two values of a criterion


def criterion(fit: Record, name: str, gamma: float = 1.0, df: float | None = None) -> float:
    if not fit.setting.loss_function.is_likelihood:
        raise ValueError(f"{name} needs a likelihood, and the {fit.loss} loss is none; use cross-validation")
    facts = fit._facts(name)
    size = observations(fit, facts)
    if not (1 + 1e-9 < facts.weight < inf or 1 < size == facts.rows):
        raise ValueError(
            f"{name} counts sample_weight as repeated rows, but it adds up to {facts.weight:.3g}; "
            "scale it to add up to the number of observations"
        )
    df = degrees_of_freedom(fit) if df is None else df
    value = misfit(fit, facts) + df * (2 if name == "aic" else log(max(size, 1)))
    return value + 2 * gamma * _log_choices(fit) if name == "ebic" else value


def _choices(fit: Record) -> tuple[int, int]:
    """How many groups may be selected or not, and how many of those are."""
    norms = fit.group_norms
    family = fit.structure._family(fit._coef.shape[-1])
    optional = np.ones(len(norms), bool)
    if isinstance(family, SetFamily):
        optional = (family.weights < np.inf) & (family.sizes > 0)
        optional &= np.bincount(family.owners, ~np.isin(family.members, family.free), family.count) > 0
        optional = optional[: len(norms)]
    return int(optional.sum()), int(np.count_nonzero(norms[optional]))


def _log_choices(fit: Record) -> float:
    """Of the number of ways to select so many groups."""
    count, chosen = _choices(fit)
    return lgamma(count + 1) - lgamma(chosen + 1) - lgamma(count - chosen + 1)


def _may_fall_further(ordered: Sequence[Record], values: Sequence[float]) -> bool:
    """At smaller alphas. It may stay flat for a long way before a group in small units enters."""
    last = ordered[-1]
    if last.alpha in (0, ordered[0].alpha):
        return False
    count, chosen = _choices(last)
    doubled = max(sum(fit.alpha >= 2 * last.alpha for fit in ordered) - 1, 0)
    return chosen < count or values[doubled] - values[-1] > NEGLIGIBLE


def default_max_df(fit: Record) -> float:
    return MAX_DF * fit._facts("df").rows * score_count(fit)


def least(name: str, values: Sequence[float], counts: Sequence[float], limit: float, is_default: bool) -> int:
    """The place of the least value among the fits whose degrees of freedom, `counts`, are within the limit."""
    allowed = [place for place, df in enumerate(counts) if df <= limit]
    if not allowed:
        raise ValueError(f"no fit of the path has df <= {limit:g}; in Path.select, raise max_df, or add larger alphas")
    best = min(allowed, key=values.__getitem__)
    beyond = min(value for value, df in zip(values, counts, strict=True) if df <= EDGE * limit)
    is_a_step = counts[best] > limit / EDGE and beyond < values[best]
    if is_default and (is_a_step or best == allowed[-1] < len(values) - 1):
        raise ValueError(
            f"{name} still falls at df = {limit:g}, half the rows, beyond which it rewards interpolating them; "
            f"use {'' if name == 'ebic' else 'ebic or '}cross-validation, or set max_df in Path.select"
        )
    return best


def best_index(fits: Sequence[Record], name: str, gamma: float, max_df: float | None, dfs: ArrayLike | None) -> int:
    choice(name, "criterion", CRITERIA)
    gamma = nonnegative(gamma, "gamma")
    given = None if dfs is None else finite_array(dfs, "dfs")
    if given is not None and (given.shape != (len(fits),) or given.min() < 0):
        raise ValueError(f"dfs must hold a number of at least 0 for each of the {len(fits)} fits")
    order = sorted(range(len(fits)), key=lambda place: -fits[place].alpha)  # a tie goes to the larger penalty
    ordered = [fits[place] for place in order]
    values = [criterion(fits[place], name, gamma, None if given is None else given[place]) for place in order]
    counts = [degrees_of_freedom(fit) for fit in ordered] if given is None else given[order].tolist()
    limit = default_max_df(ordered[0])
    if max_df is not None:
        limit = max_df if max_df == inf else nonnegative(max_df, "max_df")
    best = least(name, values, counts, limit, max_df is None)
    if best == len(ordered) - 1 and _may_fall_further(ordered, values):
        raise ValueError(
            f"{name} still falls at the path's smallest alpha, {ordered[best].alpha:.3g}, so its minimum lies beyond; "
            "lengthen the path, as with eps=1e-4, and use standardize=True if the columns' units differ"
        )
    if not ordered[best].converged:
        warn(f"the fit that {name} selects, at alpha = {ordered[best].alpha:.3g}, did not converge")
    return order[best]
