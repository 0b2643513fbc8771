"""`solve_many`. The compiled loop takes Y a stretch at a time, and any fit that it leaves goes the way of `solve`."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from threading import local
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.alignment import integer_columns, is_integer, order_for
from .._base.checks import (
    ConvergenceWarning,
    Floats,
    Indices,
    finite_array,
    format_some,
    is_sparse,
    nonnegative,
    nonnegative_vector,
    plain_array,
    real_array,
    warn,
)
from .._base.frames import Names, column_names, entry_names, index_of, is_tabular
from .._base.lazy import is_dask
from .._base.progress import with_progress
from .._base.stored import changed
from .._base.threads import ordered_map, spans
from .._base.types import Integer, MatrixLike
from .._matrix.data import Data
from .._matrix.inputs import checked_matrix
from .._matrix.linear_operators import is_linear_operator
from ..losses import BaseLoss
from ..losses.base import Labels
from ..solvers.batch import BatchSolver
from ..solvers.options import MAX_ITER, Options
from ..solvers.problem import Response, pose
from ..solvers.route import on_rows
from ..solvers.solutions import Solutions
from ..solvers.support import BATCH, DASK, EXCLUDE, OPERATOR, SEVERAL, require_supported
from ..structures.base import Structure
from .batch import Batch
from .facts import Facts
from .fitter import Fitter
from .kept import kept_columns
from .prepare import Call, Prepared, Sample

STRETCH_ENTRIES = 2**18  # of Y, which may have to be converted
MIN_STRETCH = 8  # fits; so many share a pass over X
STRETCHES_PER_WORKER = 4
PROGRESS_STEPS = 100
Excluded = ArrayLike | Sequence[Hashable | Sequence[Hashable]] | None


def solve_many(
    X: MatrixLike,
    Y: MatrixLike,
    structure: Structure,
    alpha: ArrayLike,
    *,
    exclude: Excluded = None,
    loss: str | BaseLoss = "squared",
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    ridge: float = 0.0,
    standardize: bool = False,
    q: float = 1,
    tol: float = 1e-6,
    max_iter: Integer = MAX_ITER,
    progress: bool = False,
    duals: bool = False,
    workers: Integer = 1,
    offset: ArrayLike | None = None,
    positive: bool | ArrayLike = False,
    mix: float = 1.0,
) -> Batch:
    """`solve` for each column of Y on one X, sharing the work on X where it can. Each fit has its own proved gap.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Samples as rows: a dense, sparse or memory-mapped matrix, or a table.
    Y : array_like of shape (n, fits)
        A column of values or labels for each fit. It may be sparse, or a table.
    structure : Structure
        Any but `Kernels` and `Entropy`. Each fit selects its own groups, unlike several responses in `solve`.
    alpha : float or array_like of shape (fits,)
        The weight of the norm, for all the fits or for each.
    exclude : array_like, optional
        For each fit, what it may not use: a column of X by position or name, a list or a mask of them, or None.
        Their coefficients are 0. With Y = X, `exclude=range(d)` regresses each column on the others.
    loss : str or an object from `losses`, default "squared"
        Any but the multinomial and the Cox loss. Each column has its own two labels, for a loss that takes them.
    fit_intercept, sample_weight, ridge, standardize, q, positive, mix, tol, max_iter : optional
        As in `solve`, and the same for all the fits. `standardize` cannot be "groups".
    progress : bool, default False
        Show a bar. It needs the `progress` extra.
    duals : bool, default False
        True keeps each `Fit.dual`, which takes as much memory as Y. The gaps are the same.
    workers : int, default 1
        Threads, with -1 for all cores. A fit's bits depend neither on their number nor on its place in Y.
    offset : float or array_like of shape (n,) or (n, fits), optional
        Added to the scores of all the fits, or of each.

    Returns
    -------
    Batch
        The fits, in the order of the columns of Y.

    Raises
    ------
    ValueError
        Where `solve` would. The message names a column of Y that is at fault.

    Warns
    -----
    ConvergenceWarning
        Once, for all the fits that have `converged=False`.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> X = np.random.default_rng(0).standard_normal((200, 4))
    >>> X[:, 1] += X[:, 0]
    >>> neighbours = ss.solve_many(X, X, ss.L1(), 0.3, exclude=range(4))
    >>> [fit.selected.tolist() for fit in neighbours]
    [[1], [0], [], []]
    """
    model = loss, fit_intercept, standardize, ridge, q, workers, positive, mix, "lasso", None
    options = Options.of(*model, tol, max_iter, progress, duals)
    call = Call(X, cast(ArrayLike, Y), structure, sample_weight, options, offset, BATCH)
    batch, failure = fit_many(call, alpha, exclude)
    if failure:
        warn(failure, ConvergenceWarning)
    return batch


class Stretch(NamedTuple):
    found: Solutions
    nulls: Floats
    classes: Labels | None
    failures: dict[int, str]


def fit_many(call: Call, alpha: ArrayLike, exclude: Excluded) -> tuple[Batch, str | None]:
    """With one message for all the fits that did not converge."""
    options, fitter = call.options, ManyFitter(call, alpha, exclude)
    n, fits = fitter.Y.shape
    count = max(PROGRESS_STEPS * options.progress, STRETCHES_PER_WORKER * options.workers * (options.workers > 1), 1)
    length = min(-(-fits // count), max(STRETCH_ENTRIES // n, MIN_STRETCH))
    fitted = ordered_map(fitter.fits, spans(fits, length), options.workers)
    stretches = list(with_progress(fitted, "solve_many", fits, "fit", options.progress, lambda each: len(each.found)))
    parts, nulls, classes, _ = zip(*stretches, strict=True)
    found, failures = Solutions.joined(parts), {k: text for each in stretches for k, text in each.failures.items()}
    converged = np.ones(fits, bool)
    converged[list(failures)] = False
    public = fitter.alphas, found.intercepts, found.gaps.copy(), converged, found.n_iter, fitter.names
    labels = np.concatenate(classes) if options.loss_function.kind == "classes" else None
    duals = None if found.duals is None else np.asarray(found.duals)
    setting = changed(fitter.setting, kept=kept_columns(fitter.solver.problem, found.coefs, fits, has_one_y=False))
    batch = Batch(*public, found.coefs, found.latents, found.losses, np.concatenate(nulls), labels, duals, setting)
    if not failures:
        return batch, None
    where = f"{len(failures)} of {fits} fits did not converge, in the columns {format_some(fitter.labels(failures))}"
    return batch, f"{where} of Y. In the first, {failures[min(failures)]}"


class ManyFitter:
    """Its `fits` may run on several threads at once."""

    def __init__(self, call: Call, alpha: ArrayLike, exclude: Excluded) -> None:
        function = call.options.loss_function
        kinds = {DASK: is_dask(call.X), OPERATOR: is_linear_operator(call.X), SEVERAL: function.has_relative_scores}
        require_supported({kind: kind for kind, holds in kinds.items() if holds} | {BATCH: BATCH})
        call = call.in_memory()
        Y, offset = call.y, call.offset
        sample = Sample.of(call._replace(options=replace(call.options, workers=1)))
        self.sample = sample._replace(features=sample.features | ({} if exclude is None else {EXCLUDE: EXCLUDE}))
        self.names = column_names(Y, "Y")
        self.Y = _responses(Y, sample.data.n, function.kind == "classes")
        self.alphas = _alphas(alpha, self.Y.shape[1], self.names)
        self.starts, self.barred = _barred(exclude, self.Y.shape[1], self.names, sample.data)
        self.offsets = None if offset is None else _offsets(offset, self.Y.shape, self.names)
        if call.options.duals:
            what = "the number of entries in the dual points"
            limits.require(sample.data.n * len(self.alphas), limits.DENSE_ENTRIES, what, "use duals=False")
        problem, self.setting = self.sample.posed(self._response(0), ())
        self.solver = BatchSolver(problem, len(self.alphas), offset is not None)
        self.own = local()

    def labels(self, fits: Iterable[int]) -> list[Hashable]:
        return [k if self.names is None else self.names[k] for k in fits]

    @contextmanager
    def _naming(self, k: int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"column {self.labels([k])[0]!r} of Y: {error}") from error

    def _block(self, span: slice) -> Labels:
        return self.Y[:, span].toarray() if is_sparse(self.Y) else self.Y[:, span]

    def _response(self, k: int) -> Response:
        rows = self.sample.rows._replace(offset=None if self.offsets is None else self.offsets[:, k])
        with self._naming(k):
            y = self._block(slice(k, k + 1))[:, 0]
            return Response.of(self.sample.options.loss_function, y, rows, self.sample.given_weights)

    def fits(self, span: slice) -> Stretch:
        if not hasattr(self.own, "loop"):
            self.own.loop = self.solver.loop()
        block, classes = self._block(span), None
        if self.sample.options.loss_function.kind == "classes":
            block, classes = _coded(block)
        left, nulls = list(range(block.shape[1])), np.empty((block.shape[1], 2))
        if self.own.loop is not None:
            offsets = None if self.offsets is None else self.offsets[:, span]
            starts, values = self.starts[span.start : span.stop + 1], block.astype(float, copy=False)
            found, nulls = self.solver.solve(self.own.loop, values, offsets, self.alphas[span], starts, self.barred)
            if not (left := np.flatnonzero(np.isnan(found.gaps)).tolist()):
                return Stretch(found, nulls, classes, {})
        parts = []
        failures: dict[int, str] = {}
        for done, k in zip([-1, *left], [*left, len(nulls)], strict=True):
            if done + 1 < k:
                parts.append(found.part(done + 1, k))
            if k < len(nulls):
                part, nulls[k], failure = self._alone(span.start + k)
                parts.append(part)
                failures |= {span.start + k: failure} if failure else {}
        return Stretch(Solutions.joined(parts), nulls, classes, failures)

    def _alone(self, k: int) -> tuple[Solutions, tuple[float, float], str | None]:
        """One fit, with its loss and curvature without features, and why it did not converge."""
        sample, response = self.sample, self._response(k)
        with self._naming(k):
            data = self.solver.problem.linear[0].by_columns
            problem = pose(data, sample.family, response, sample.options, sample.positive)
            problem.linear[0].bar(self.barred[self.starts[k] : self.starts[k + 1]])
            fitter = Fitter(Prepared(on_rows(problem), self.setting, replace(sample.options, progress=False)))
            fits, facts = fitter.fits(self.alphas[k : k + 1]), Facts.of(problem, False)
        return fits.found, (facts.null_loss, facts.curvature), fitter.failure(fits)


def _responses(Y: Any, n: int, has_labels: bool) -> Any:
    """An array, or a CSC matrix. Its values are checked as they are fitted."""
    if is_sparse(Y):
        Y = checked_matrix(Y, "Y").tocsc()
    elif has_labels:
        Y = plain_array(Y, "Y")
    elif not (type(Y) is np.ndarray and Y.dtype.kind in "biu"):
        Y = real_array(Y, "Y")
    if Y.ndim != 2 or Y.shape[0] != n or not Y.shape[1]:
        raise ValueError(f"Y must have a row for each row of X ({n}) and a column for each fit, got shape {Y.shape}")
    return Y


def _coded(block: Labels) -> tuple[Floats, Labels | None]:
    """1 for each column's larger label, 0 for its smaller and NaN for any other; and those labels."""
    codes, classes = np.full(block.shape, np.nan), None
    with suppress(TypeError):  # `solve` says what is wrong with labels that have no order
        ordered = block.astype(object) if block.dtype.kind in "SUT" else block
        classes = np.stack([ordered.min(0), ordered.max(0)], 1).astype(block.dtype)
        codes[block == classes[:, 0]] = 0
        codes[block == classes[:, 1]] = 1
        if block.dtype.kind == "f":
            codes[np.isinf(block)] = np.nan
    return codes, classes


def _alphas(alpha: ArrayLike, fits: int, names: Names | None) -> Floats:
    if not np.ndim(alpha):
        return np.full(fits, nonnegative(alpha, "alpha"))
    alphas = nonnegative_vector(alpha, "alpha", fits, "column of Y")
    order = order_for(entry_names(alpha), names, "alpha", "the columns of Y")
    return alphas.copy() if order is None else alphas[order]


def _offsets(offset: ArrayLike, shape: tuple[int, int], names: Names | None) -> Floats:
    values = finite_array(offset, "offset")
    if values.shape not in ((), shape[:1], shape):
        raise ValueError(f"offset must have the shape {shape[:1]}, or {shape} like Y; got {values.shape}")
    order = order_for(column_names(offset, "offset"), names, "offset", "the columns of Y")
    return np.broadcast_to(values.T, shape[::-1]).T if order is None else values[:, order]


def _barred(exclude: Any, fits: int, names: Names | None, data: Data) -> tuple[Indices, Indices]:
    """Fit k may not use the columns barred[starts[k]:starts[k + 1]]."""
    if exclude is None:
        return np.zeros(fits + 1, np.int64), np.zeros(0, np.int64)
    order = order_for(index_of(exclude), names, "exclude", "the columns of Y") if is_tabular(exclude) else None
    entries = _unlabelled(exclude, data)
    is_sequence = isinstance(entries, list | tuple | range) or (isinstance(entries, np.ndarray) and entries.ndim > 0)
    if not is_sequence or len(entries) != fits:
        raise ValueError(f"exclude must be a sequence with one entry per column of Y ({fits})")
    lists = [_listed(_unlabelled(entries[k], data), data.d) for k in (range(fits) if order is None else order)]
    columns = [column for each in lists for column in each]
    if all(map(is_integer, columns)):
        barred = integer_columns(np.array(columns, np.int64), data.names, "exclude")
    else:
        places = {name: j for j, name in enumerate(data.names or ())}
        barred = np.array([places.get(column, -1) for column in columns], np.int64)
    if len(wrong := np.flatnonzero((barred < 0) | (barred >= data.d))):
        unknown = format_some([columns[i] for i in wrong])
        raise ValueError(f"exclude must hold names of columns of X, or positions from 0 to {data.d - 1}; got {unknown}")
    return np.cumsum([0, *map(len, lists)], dtype=np.int64), barred


def _unlabelled(entries: Any, data: Data) -> Any:
    """A table or a series as an array. A mask is put into the order of the columns of X."""
    if not is_tabular(entries):
        return entries
    values = plain_array(entries, "exclude")
    order = order_for(entry_names(entries), data.names, "exclude") if values.dtype == bool else None
    return values if order is None else values[..., order]


def _listed(entry: Any, d: int) -> Sequence[Hashable]:
    if not isinstance(entry, list | tuple | range | set | np.ndarray):
        return [] if entry is None else [entry]
    values = np.array(list(entry))
    if d > 2 and values.shape == (d,) and values.dtype.kind in "iuf" and values.min() >= 0 and values.max() <= 1:
        raise ValueError("exclude has a 0 or a 1 for each column of X; as a mask it must have the dtype bool")
    return np.flatnonzero(values).tolist() if values.dtype == bool and values.shape == (d,) else list(entry)
