"""The divergence of the fitted values, from the sample itself: what `df` estimates without it.

It is trace(H / (H + P)) for the Hessians H of the loss and P of the penalty (Vaiter et al., 2012). The unknowns are the
nonzero entries of the groups' parts, in the user's units. On those a group's norm is sqrt(b @ M @ b), where M is the
identity, or the columns' variances, or under standardize="groups" their covariances.
"""

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.checks import Floats, Indices
from .._base.lazy import rows_in_memory
from .._base.types import MatrixLike
from .._matrix.linear_operators import is_linear_operator
from ..losses.base import row_weights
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
    own_entries,
    penalized_entries,
    ridge_curvatures,
    slopes_of,
    trace_of_ratio,
)
from .prepare import Call, checked_problem
from .record import Record
from .refit import matrix_for

OTHER_SAMPLE = 1e-4  # of the loss without features; more than float32 data or summed chunks can explain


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
    loss = problem.loss
    if loss.outputs != setting.outputs:
        raise ValueError("divergence needs the y that the model was fitted on")
    entries = own_entries(fit, family)
    # Each entry is an unknown of its own, except under a sum of norms, whose groups share the coefficients.
    keys = entries.cells if isinstance(family, SumFamily) else np.arange(len(entries.cells))
    _, firsts, unknowns = np.unique(keys, return_index=True, return_inverse=True)
    limits.require(len(firsts), limits.SPECTRUM_SIDE, "for divergence, the number of nonzero coefficients")
    limits.require(len(firsts) * loss.n, limits.DENSE_ENTRIES, "for divergence, the rows times those coefficients")
    outputs = setting.outputs or 1
    owners = entries.cells[firsts] % outputs
    shares = row_weights(loss.weights, loss.n)
    columns = np.empty((0, loss.n))
    if len(firsts):
        picked = problem.data.array[:, entries.columns[firsts]].T
        columns = np.array(picked.toarray() if problem.data.is_sparse else picked, np.float64, order="C")
    if loss.fit_intercept or not setting.loss_function.has_intercept:
        columns -= (columns @ shares)[:, None]
    places = owners == np.arange(outputs)[:, None]
    point = loss.at(((places * entries.values[firsts]) @ columns).ravel() * loss.unit)
    if not abs(loss.in_user_units(point.value) - (fit._mean_loss or 0)) <= OTHER_SAMPLE * facts.null_loss:
        raise ValueError("divergence needs the X, y, sample_weight and offset that the model was fitted on")
    if not len(firsts):
        return float(intercept_count(fit))

    hessian = np.empty((len(firsts), len(firsts)))
    for unknown, column in enumerate(columns):
        change = loss.hessian_times(point, np.outer(places[:, unknown], column).ravel())
        hessian[unknown] = (change.reshape(outputs, -1) @ columns.T)[owners, np.arange(len(firsts))]
    hessian *= loss.unit / loss.slope_unit
    metric = np.diag(columns**2 @ shares) if setting.standardize else np.eye(len(firsts))
    if fit._orthonormal is not None:
        groups = entries.groups[firsts]
        # Unpenalised columns are only standardised.
        groups = np.where(family.weights[groups] > 0, groups, -1 - np.arange(len(groups)))
        together = (groups == groups[:, None]) & (owners == owners[:, None])
        metric = together * ((columns * shares) @ columns.T)
    ridge = ridge_curvatures(fit, family, entries.columns[firsts])
    total = hessian + _norms_hessian(fit, family, entries, unknowns, metric)
    cells = entries.cells[firsts]
    total += ridge * (metric if fit._orthonormal is not None else (cells == cells[:, None]) * metric.diagonal())
    return trace_of_ratio(total, hessian) + intercept_count(fit)


def _norms_hessian(fit: Record, family: SetFamily, entries: Entries, unknowns: Indices, metric: Floats) -> Floats:
    """A norm bends across its own vector, and a concave penalty also along it."""
    setting = fit.setting
    lengths = group_lengths(penalized_entries(fit, family), family.count)
    slopes = slopes_of(fit, family, lengths)
    bends = np.zeros(family.count)
    if setting.gamma is not None:
        bends = SHAPES[setting.penalty](setting.gamma).concavity(lengths, fit.alpha * setting.mix * family.weights)
    hessian = np.zeros(metric.shape)
    for group in np.flatnonzero(slopes).tolist():
        own = entries.groups == group
        block = np.ix_(unknowns[own], unknowns[own])
        gradient = metric[block] @ (entries.values[own] / lengths[group])
        along = np.outer(gradient, gradient)
        if len(gradient) > 1:
            hessian[block] += slopes[group] / lengths[group] * (metric[block] - along)
        hessian[block] -= bends[group] * along
    return hessian
