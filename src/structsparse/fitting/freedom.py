"""Degrees of freedom for a fit that has not kept its columns, which are then taken to be uncorrelated.

With H the loss's Hessian in the nonzero coefficients and P the penalty's, the divergence is trace(H / (H + P))
(Vaiter et al., 2012). Here H is diagonal. P is a diagonal, less one term of rank one for each group, since a norm
does not bend along its own vector. Woodbury's identity then leaves one equation for each group.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import limits
from .._base.checks import Floats, Indices, sum_by
from .._matrix.nonzeros import Sparse
from ..solvers.shapes import SHAPES
from ..structures import Entropy, Kernels
from ..structures.sets import SetFamily
from ..structures.sum_of_groups import SumFamily
from .facts import Facts
from .record import Record

STIFFEST = 1e10  # a penalty's curvature over the loss's; a stiffer direction counts for nothing anyway
TWINS = 1e-11  # of its own curvature; a direction that has less left is a combination of the others


class Entries(NamedTuple):
    """The nonzero entries of the groups' parts."""

    groups: Indices
    columns: Indices
    cells: Indices  # which coefficient each belongs to
    values: Floats


def own_entries(fit: Record, family: SetFamily, latent: Sparse | None = None) -> Entries:
    """In the user's units, or else from another latent vector."""
    outputs = fit.setting.outputs or 1
    latent = fit._latent if latent is None else latent
    if isinstance(family, SumFamily):  # its latent vector is the coefficients
        latent = Sparse.of(family.by_output(latent.dense(), outputs)[:, family.members].T.ravel())
    places, values = latent.indices[latent.values != 0], latent.values[latent.values != 0]
    at = places // outputs
    columns = family.members[at]
    return Entries(family.owners[at], columns, columns * outputs + places % outputs, values)


def penalized_entries(fit: Record, family: SetFamily) -> Entries:
    """On the scale that was penalised."""
    entries = own_entries(fit, family, fit._orthonormal)
    if fit._orthonormal is not None:  # each group has coordinates of its own
        return entries._replace(cells=np.arange(len(entries.cells)))
    if fit.setting.standardize:
        return entries._replace(values=entries.values * fit._stds("the penalised scale")[entries.columns])
    return entries


def group_lengths(entries: Entries, count: int) -> Floats:
    """The l2 norm of each group's entries, whose squares may overflow."""
    lengths = np.zeros(count)
    np.hypot.at(lengths, entries.groups, entries.values)
    return lengths


def score_count(fit: Record) -> int:
    """Of several classes, only the differences matter."""
    return (fit.setting.outputs or 1) - fit.setting.loss_function.has_relative_scores


def intercept_count(fit: Record) -> int:
    return score_count(fit) * fit.setting.fit_intercept


def counted_family(fit: Record, what: str) -> SetFamily:
    """The fit's groups, if their penalty has a Hessian that is known here."""
    setting = fit.setting
    name = type(setting.structure).__name__
    if isinstance(setting.structure, Kernels | Entropy):
        raise ValueError(f"{what} is not estimated for {name}")
    family = setting.structure._family(fit._coef.shape[-1])
    if not isinstance(family, SetFamily) or not (family.factors is None or isinstance(family, SumFamily)):
        raise ValueError(
            f"{what} is estimated for L1, Groups, SparseGroups, SumOfGroups, Tree and Euclidean, not for {name}"
        )
    if setting.q != 1:
        raise ValueError(f"{what} is estimated only for q = 1, got q = {setting.q:g}")
    return family


def uncorrelated_divergence(fit: Record, facts: Facts, family: SetFamily) -> float:
    setting = fit.setting
    entries = penalized_entries(fit, family)
    if not len(entries.values):
        return 0.0
    _, firsts, cells = np.unique(entries.cells, return_index=True, return_inverse=True)
    columns = entries.columns[firsts]
    # Orthonormalising has already removed a penalised group's redundant directions.
    raw = (family.weights[entries.groups[firsts]] == 0) | (fit._orthonormal is None)
    shares = _independent_shares(fit, columns, raw)
    room = (facts.rows - setting.fit_intercept) * (setting.outputs or 1)
    shares *= min(room / shares.sum(), 1)  # more columns than rows are as little correlated as they can be
    stds = np.ones(len(columns)) if setting.standardize else fit._stds("df")[columns]
    unit = stds.max() or 1.0
    hessian = mean_curvature(fit, facts) / shares * (stds / unit) ** 2
    ridge = ridge_curvatures(fit, family, columns) / unit / unit
    smooth = np.maximum(hessian + ridge, np.finfo(float).tiny ** 0.25)
    plain = hessian / smooth  # what each coefficient would count without the norm

    lengths = group_lengths(entries, family.count)
    slopes = slopes_of(fit, family, lengths)
    if isinstance(family, SumFamily):  # an absolute value does not bend
        slopes[np.bincount(entries.groups, minlength=family.count) == 1] = 0
    paying = slopes[entries.groups] > 0
    used, groups = np.unique(entries.groups[paying], return_inverse=True)
    bends = np.minimum((slopes[used] / unit) / (lengths[used] * unit), STIFFEST * smooth.max())[groups]
    directions = entries.values[paying] / lengths[used][groups]
    at = cells[paying]
    overlap = np.bincount(at, minlength=1).max() > 1
    if adds := isinstance(family, SumFamily):
        stiffness = sum_by(at, bends, len(columns))
    else:  # parts that share a coefficient act like springs in series, and a free part leaves it free
        give = sum_by(at, 1 / bends, len(columns)).astype(float)
        give[cells[~paying]] = np.inf
        stiffness = 1 / give
    kept = smooth / (smooth + stiffness)
    # A redundant direction lies across its group's vector, so the direction along that vector counts whole.
    across = float(shares @ (plain * kept))
    gains = plain * kept * (1 - kept)
    if not overlap:
        left, right = (sum_by(groups, directions**2 * each[at]) for each in (kept, gains))
        return across + float(np.sum(right / left))
    if adds:
        left, right = _products(directions * np.sqrt(bends / smooth[at]), groups, at, kept, plain * kept**2)
        return across + trace_of_ratio(np.eye(len(used)) - left, right)
    return across + trace_of_ratio(*_products(directions * np.sqrt(stiffness[at]), groups, at, kept, gains))


def ridge_curvatures(fit: Record, family: SetFamily, columns: Indices) -> Floats:
    """`ridge` covers every column, and the squares of `mix` only the penalised ones."""
    setting = fit.setting
    is_mixed = ~np.isin(columns, family.free) | setting.mix_covers_all
    return 2 * setting.ridge + fit.alpha * (1 - setting.mix) * is_mixed


def mean_curvature(fit: Record, facts: Facts) -> float:
    """The variances p * (1 - p) of the classes fall about as the log loss does."""
    if fit.setting.classes is not None and fit.setting.loss_function.is_likelihood and fit.null_deviance:
        return facts.curvature * fit.deviance / fit.null_deviance
    return facts.curvature


def slopes_of(fit: Record, family: SetFamily, lengths: Floats) -> Floats:
    """Of the penalty, in each group's norm."""
    setting = fit.setting
    thresholds = fit.alpha * setting.mix * np.where(lengths > 0, family.weights, 0)
    thresholds[len(fit.group_norms) :] = 0  # the l1 terms of SparseGroups do not bend, so their slopes play no part
    if setting.gamma is None:
        return thresholds
    return SHAPES[setting.penalty](setting.gamma).slope(lengths, thresholds)


def _independent_shares(fit: Record, columns: Indices, raw: NDArray[np.bool_]) -> Floats:
    """All the k levels of a factor span only k - 1 directions beside the intercept, and so do k classes."""
    setting = fit.setting
    shares = np.ones(len(columns))
    if setting.coding is not None and (setting.fit_intercept or not setting.loss_function.has_intercept):
        owners, sizes = setting.coding.owners, setting.coding.sizes
        whole = (np.bincount(owners[np.unique(columns)], minlength=len(sizes)) == sizes) & (sizes > 1)
        shares -= raw * (whole * setting.coding.is_factor / sizes)[owners[columns]]
    return shares * (1 - 1 / setting.outputs) if setting.loss_function.has_relative_scores else shares


def _products(loads: Floats, groups: Indices, cells: Indices, *diagonals: Floats) -> list[Floats]:
    """U @ diag(each) @ U.T, where U has a row for each group."""
    from scipy import sparse

    count = int(groups.max()) + 1
    limits.require(count, limits.GRAM_SIDE, "for df, the number of selected groups that overlap")
    matrix = sparse.csr_array((loads, (groups, cells)), (count, len(diagonals[0])))
    return [(matrix.multiply(each) @ matrix.T).toarray() for each in diagonals]


def trace_of_ratio(left: Floats, right: Floats) -> float:
    """trace(right / left), where both are semidefinite. The directions in which `left` is 0 count for nothing."""
    from scipy.linalg.lapack import dpotri, dpstrf

    sizes = np.sqrt(np.where(left.diagonal() > 0, left.diagonal(), 1))
    norming = np.outer(sizes, sizes)
    factor, order, rank, _ = dpstrf(left / norming, TWINS)
    if not rank or np.array_equal(left, right):
        return float(rank)
    pivots = order[:rank] - 1
    products = np.triu(dpotri(factor[:rank, :rank])[0]) * (right / norming)[pivots][:, pivots]
    return float(2 * products.sum() - products.trace())
