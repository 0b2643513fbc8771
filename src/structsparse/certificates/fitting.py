"""`fit_certified`: the columns that the search may use, and a `Scorecard` from what it finds."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, Indices, choice, integer, probability
from .._base.lazy import rows_in_memory
from .._base.report import at_most
from .._matrix.data import CHUNK, EVERY, Data
from .._matrix.fingerprint import Fingerprint
from ..fitting.fitter import fitter_for
from ..solvers.options import Options
from ..structures import L1, Kernels, Structure
from ..structures.base import Family, checked
from .cells import coding_groups
from .code import Code, scorecard_certificate
from .independence import require_single_rows
from .losses import class_signs, minority_share
from .scorecard import Points, Scorecard
from .search import Card, Search

MAX_COLUMNS = 48  # in a starting support
POOL = 256  # columns that the search may use
UNEVEN_SHARE = 0.4  # a smaller class than this makes the balanced objective worth a try
UNIT_PEAKS = 0.1, 10  # columns whose largest entries lie outside this are poorly served by whole points
ROUGH = Options("logistic", standardize=True, tol=1e-2, max_iter=200, duals=False)
NO_SIGNAL = "no column that the structure allows varies with y"


def fit_certified(
    X: object,
    y: ArrayLike,
    structure: Structure,
    *,
    delta: float = 0.05,
    objective: str = "error",
    max_columns: int | None = None,
    row_groups: ArrayLike | None = None,
) -> Scorecard:
    """The scorecard with the smallest certificate that a search finds, trained on all the rows.

    It refits on supports along the path, rounds to small integers and improves those. The search is deterministic.

    Parameters
    ----------
    X : array-like, sparse matrix or table
        Numbers of about [-1, 1], or indicators. Their scales, bins and levels must not come from these rows;
        `CertifiedClassifier` takes a raw table.
    y : array-like
        Two classes.
    structure : Structure
        Over the columns. Naming several columns of one group costs less than as many apart.
    delta : float
        The certificate fails with at most this probability.
    objective : {"error", "balanced"}
        What is minimised and bounded: the error rate, or the mean of the two classes' errors, which suits a rare class.
    max_columns : int, optional
        The most columns that may have points. The bound covers all cards at once, so several values may be tried.
    row_groups : array-like, optional
        The bound needs independent rows, so a table that plainly repeats its units is refused. `np.arange(n)` declares
        that each row is its own unit. For several rows to a unit, use `CertifiedClassifier`.

    Returns
    -------
    Scorecard
        With `points`, `certificate` and `predict`. If it is a constant, its `advice` says why.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> X = np.random.default_rng(0).integers(2, size=(500, 6))
    >>> y = X[:, 1] + X[:, 4] == 2
    >>> card = ss.fit_certified(X, y, ss.L1(), objective="balanced", max_columns=3)
    >>> card.columns, card.certificate.loss, card.certificate.bound < 0.1
    ((1, 4), 'mean class error', True)
    """
    delta = probability(delta, "delta")
    balanced = choice(objective, "objective", ("error", "balanced")) == "balanced"
    max_columns = POOL if max_columns is None else integer(max_columns, "max_columns")
    X, y, row_groups = rows_in_memory(X=X, y=y, row_groups=row_groups)
    structure, family, data = checked(structure)._with_sample(X)
    if isinstance(structure, Kernels):
        raise ValueError("fit_certified needs a structure over columns; for Kernels, use solve and then certify")
    signs, classes = class_signs(y, data.n, None)
    if data.column_norms().max() > 1e100:
        raise data.too_large()
    require_single_rows(row_groups, X, data.n, y)
    reachable = family.reachable  # type: ignore[attr-defined]
    weights = 1 / np.where(signs > 0, np.sum(signs > 0), np.sum(signs < 0)) if balanced else None
    pool, columns, supports = _pool(data, list(_supports(data, signs, weights, structure, reachable)), reachable)
    coef = np.zeros(data.d)
    intercept = 1.0 if signs.sum() > 0 else -1.0
    advice = f"The card is a constant: {NO_SIGNAL}. Try other columns, or their products."
    if supports:
        search = Search(columns, pool, signs, Code(family), delta, balanced, max_columns)
        card, rival = search.run(supports)
        coef[pool] = 2 * card.points
        intercept = 2.0 * card.cut.offset + 1
        advice = "" if coef.any() else _advice(search, card, rival)
    certificate = scorecard_certificate(coef, intercept, family, data, signs, classes, delta, balanced)
    points = _named_points(coef, structure, family, data)
    return Scorecard(
        coef,
        intercept,
        certificate,
        classes,
        points,
        structure,
        data.names,
        objective,
        advice,
        _fingerprint=Fingerprint.of(data),
    )


def _supports(
    data: Data, signs: Floats, row_weights: Floats | None, structure: Structure, reachable: Indices
) -> Iterator[Indices]:
    """The largest coefficients along the structure's path, and along the Lasso's."""
    weights = np.full(data.d, np.inf)
    weights[reachable] = 1
    for penalty in dict.fromkeys([structure, L1() if len(reachable) == data.d else L1(weights)]):
        fitter = fitter_for(data.array, signs, penalty, row_weights, ROUGH)
        for alpha in fitter.alpha_max * np.geomspace(0.8, 2e-3, 14)[:, None] if fitter.alpha_max else ():
            (fit,) = fitter.fits(alpha)
            assert fit.setting.facts and fit.setting.facts.stds is not None
            sizes = np.abs(fit.coef * fit.setting.facts.stds)
            yield np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), MAX_COLUMNS)]
            if np.count_nonzero(sizes) > MAX_COLUMNS:
                break


def _pool(data: Data, supports: list[Indices], reachable: Indices) -> tuple[Indices, Floats, list[Indices]]:
    """The columns to search, their values as rows, and the supports as indices among them."""
    room = int(np.clip(16 * CHUNK // data.n, MAX_COLUMNS, POOL))
    wanted = np.concatenate([*supports, reachable if len(reachable) <= room else reachable[:0]])
    pool = np.sort(np.array(list(dict.fromkeys(wanted.tolist()))[:room], np.int64))
    columns = data.raw(EVERY, pool).T
    kept, indices = np.unique(_stand_ins(columns), return_inverse=True)
    found = [np.unique(indices[np.isin(pool, support)]) for support in supports]
    return pool[kept], np.ascontiguousarray(columns[kept]), [support for support in found if len(support)]


def _stand_ins(columns: Floats) -> Indices:
    """For each column, the one that stands for it. That is itself, unless it has two values and so has a twin.

    Points on one level of a yes-or-no factor do all that points on both can. The rarer level stands for both.
    """
    twins: dict[tuple[bytes, float], list[int]] = {}
    for index, column in enumerate(columns):
        low, high = column.min(), column.max()
        if ((column == low) | (column == high)).all():
            twins.setdefault((np.packbits(column == column[0]).tobytes(), high - low), []).append(index)
    stand_ins = np.arange(len(columns))
    for indices in twins.values():
        stand_ins[indices] = indices[np.abs(columns[indices]).sum(1).argmin()]
    return stand_ins


def _advice(search: Search, constant: Card, rival: Card | None) -> str:
    """Why no card beat the constant, and what to try."""
    why = "no card that was tried has a smaller bound"
    if rival is not None:
        error = np.mean([errors / n for errors, n, _ in search.samples(rival)])
        why = (
            f"its bound is {at_most(search.bound(constant), 3)}, and the next best card, with a training error of "
            f"{error:.3g}, gets {at_most(search.bound(rival), 3)} after paying for its choice of columns and points"
        )
    repairs = []
    if not search.balanced and (share := minority_share(search.signs)) < UNEVEN_SHARE:
        repairs.append(f"objective='balanced', since only {100 * share:.2g}% of the rows are in the smaller class")
    peaks = np.abs(search.columns).max(1)
    if ((peaks > 0) & (peaks < UNIT_PEAKS[0]) | (peaks > UNIT_PEAKS[1])).any():
        repairs.append("columns that are binned or scaled to about [-1, 1], by limits fixed beforehand")
    if search.max_columns < len(search.pool):
        repairs.append("a larger max_columns")
    repairs += ["more rows", "or CertifiedClassifier, which pays for no choice"]
    return f"The card is a constant: {why}. Try {'; '.join(repairs)}."


def _named_points(coef: Floats, structure: Structure, family: Family, data: Data) -> Points:
    used, named = np.flatnonzero(coef), Points()
    columns = used.tolist() if data.names is None else [data.names[j] for j in used]
    groups = (
        structure._operator_names(Code(family).home[used], data.names) if coding_groups(family) is family else columns
    )
    for group, column, value in zip(groups, columns, coef[used].tolist(), strict=True):
        named.setdefault(group, {})[column] = int(value)
    return named
