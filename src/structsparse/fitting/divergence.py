"""The divergence of the fitted values, which is the degrees of freedom.

It is trace(H / (H + P)) for the Hessians H of the loss and P of the penalty (Vaiter et al., 2012). The unknowns are the
nonzero entries of the groups' parts, times their columns' standard deviations. On the scale that was penalised, a
group's norm is sqrt(b @ M @ b), where M is the identity, or under standardize="groups" the columns' correlations.
"""

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.checks import Indices
from .._base.lazy import rows_in_memory
from .._base.types import MatrixLike
from .._matrix.linear_operators import is_linear_operator
from .._matrix.nonzeros import SparseRows
from .._matrix.scores import all_scores
from ..solvers.options import Options
from ..solvers.shapes import SHAPES
from ..structures import L1
from ..structures.sets import SetFamily
from ..structures.sum_of_groups import SumFamily
from .freedom import (
    Entries,
    counted_family,
    group_lengths,
    intercept_count,
    mean_curvature,
    own_entries,
    penalized_entries,
    ridge_curvatures,
    score_count,
    slopes_of,
    trace_of_ratio,
    uncorrelated_divergence,
)
from .kept import KeptColumns
from .prepare import Call, checked_problem
from .record import Record
from .refit import matrix_for

OTHER_SAMPLE = 1e-4  # of the loss without features; more than float32 data or summed chunks can explain
STIFFEST = 1e7  # a norm's curvature over the loss's; with more, rounding would hide the direction along its vector


def degrees_of_freedom(fit: Record) -> float:
    facts = fit._facts("df")
    if fit._rank is not None:
        return float(fit._rank * score_count(fit) + intercept_count(fit))
    family = counted_family(fit, "df")
    if (count := correlated_divergence(fit)) is None:
        count = uncorrelated_divergence(fit, facts, family)
    return float(min(count + intercept_count(fit), facts.rows * score_count(fit)))


def correlated_divergence(fit: Record) -> float | None:
    """Without the intercept, and None if the fit's columns were not kept. The fit remembers it, also in a pickle."""
    if "_divergence" not in vars(fit) and (kept := fit.setting.kept) is not None:
        vars(fit)["_divergence"] = _trace(fit, counted_family(fit, "df"), kept, False)
    return vars(fit).get("_divergence")


def divergence_of(
    fit: Record, X: MatrixLike, y: ArrayLike, weights: ArrayLike | None, offset: ArrayLike | None
) -> float:
    setting = fit.setting
    facts = fit._facts("divergence")
    family = counted_family(fit, "divergence")
    if not fit.setting.loss_function.is_likelihood:
        raise ValueError(f"divergence needs a likelihood, and the {fit.loss} loss is none")
    if fit.radius is not None or fit.max_groups is not None:
        raise ValueError("divergence needs a fit at a given alpha, and not one with radius or max_groups")
    if is_linear_operator(X):
        raise TypeError("divergence needs X in memory, and cannot take a LinearOperator")
    X, y, weights, offset = rows_in_memory(X=X, y=y, sample_weight=weights, offset=offset)
    matrix = matrix_for(fit, X, weights, offset, "divergence")
    options = Options(setting.loss_function, setting.fit_intercept)
    problem, _ = checked_problem(Call(matrix, y, L1(), weights, options, offset))
    loss, coefs = problem.loss, SparseRows.of([fit._coef])
    if loss.outputs != setting.outputs:
        raise ValueError("divergence needs the y that the model was fitted on")
    scores = all_scores(problem.data, coefs)[0] - coefs.times(problem.linear[0].means, loss.outputs or 1).T
    value = loss.in_user_units(loss.at(scores.ravel() * loss.unit).value)
    if not abs(value - (fit._mean_loss or 0)) <= OTHER_SAMPLE * facts.null_loss:
        raise ValueError("divergence needs the X, y, sample_weight and offset that the model was fitted on")
    entries = own_entries(fit, family)
    count = len(_unknowns(family, entries)[0])
    limits.require(count, limits.SPECTRUM_SIDE, "for divergence, the number of nonzero coefficients")
    limits.require(count * loss.n, limits.DENSE_ENTRIES, "for divergence, the rows times those coefficients")
    kept = KeptColumns(problem, np.unique(entries.columns), sees_loss=True, is_shared=False, copies=True)
    return (_trace(fit, family, kept, True) or 0.0) + intercept_count(fit)


def _unknowns(family: SetFamily, entries: Entries) -> tuple[Indices, Indices]:
    """Each unknown's first entry, and each entry's unknown. Only in a sum of norms do groups share an unknown."""
    keys = entries.cells if isinstance(family, SumFamily) else np.arange(len(entries.cells))
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def _trace(fit: Record, family: SetFamily, kept: KeptColumns, is_bent: bool) -> float | None:
    """None past the limits. A concave penalty counts as its tangent, unless it `is_bent`."""
    setting = fit.setting
    entries = own_entries(fit, family)
    firsts, unknowns = _unknowns(family, entries)
    groups, columns, cells = entries.groups[firsts], entries.columns[firsts], entries.cells[firsts]
    if len(firsts) > limits.SPECTRUM_SIDE or not np.isin(columns, kept.columns).all():
        return None
    if not len(firsts):
        return 0.0
    places, outputs = kept.columns.searchsorted(columns), cells % (setting.outputs or 1)
    stds, same_output = kept.stds[places], outputs == outputs[:, None]
    if kept.loss is None:
        others = (setting.outputs or 1) - score_count(fit)  # 1 where a common shift of the scores changes nothing
        coupling = np.where(same_output, 1, -others / score_count(fit)) * mean_curvature(fit, fit._facts("df"))
        hessian = kept.gram[places][:, places] * coupling
    else:
        hessian = kept.hessian(places, outputs, entries.values[firsts] * stds)
    if fit._orthonormal is None:
        metric = np.equal.outer(cells, cells).astype(float)  # overlapping parts add up before they are squared
    else:  # unpenalised columns are only standardised
        groups = np.where(family.weights[groups] > 0, groups, -1 - np.arange(len(groups)))
        metric = ((groups == groups[:, None]) & same_output) * kept.gram[places][:, places]
    # An unknown is this times its value on the scale that was penalised.
    units = np.ones(len(stds)) if setting.standardize else stds
    roots = np.sqrt(ridge_curvatures(fit, family, columns)) / units
    penalty = metric * roots * roots[:, None]
    penalized = entries._replace(values=entries.values * (stds / units)[unknowns])
    stiffest = np.sqrt(STIFFEST * hessian.diagonal().max())
    # A norm bends across its own vector, and a concave penalty also along it.
    lengths = group_lengths(penalized_entries(fit, family), family.count)
    slopes = slopes_of(fit, family, lengths) * (np.bincount(entries.groups, minlength=family.count) > 1)
    bends = np.zeros(family.count)
    if is_bent and setting.gamma is not None:
        bends = SHAPES[setting.penalty](setting.gamma).concavity(lengths, fit.alpha * setting.mix * family.weights)
    for group in np.flatnonzero(slopes + bends).tolist():
        own = entries.groups == group
        at, direction = unknowns[own], penalized.values[own] / lengths[group]
        block = np.ix_(at, at)
        gradient = metric[block] @ direction
        along = np.outer(gradient, gradient)
        root = min(np.sqrt(slopes[group]) / np.sqrt(lengths[group]), stiffest * np.abs(direction * units[at]).max())
        across = root / units[at]
        penalty[block] += (
            np.outer(across, across) * (metric[block] - along) - bends[group] * along / units[at] / units[at, None]
        )
    return trace_of_ratio(hessian + penalty, hessian)
