"""What stands behind a solver handle of cython_api.pxd. It enters where `path` does: `fitter_for`, then its `fits`."""

from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from structsparse_ext import ctypes_api as api
from structsparse_ext._solver.cancel import poll
from structsparse_ext._solver.path import BatchDescent

from .. import limits
from .._base.checks import Floats, Indices, integer, number
from .._matrix.nonzeros import SparseRows
from .._matrix.pointers import copied, dense_matrix, require_rising, sparse_matrix, view
from ..losses import BaseLoss, Cox, Huber, SmoothHinge
from ..solvers.batch import BatchSolver
from ..solvers.options import Options
from ..solvers.problem import Problem
from ..solvers.support import BATCH
from ..structures import L1, Groups, SparseGroups, Structure
from .api import checked_alphas, grid
from .fitter import Fitter, fitter_for
from .many import fit_many
from .prepare import Call

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

LOSSES: dict[int, str | BaseLoss] = {
    api.LOSS_SQUARED: "squared",
    api.LOSS_LOGISTIC: "logistic",
    api.LOSS_POISSON: "poisson",
    api.LOSS_MULTINOMIAL: "multinomial",
    api.LOSS_COX: "cox",
    api.LOSS_COX_BRESLOW: Cox("breslow"),
    api.LOSS_HUBER: Huber(),
    api.LOSS_SMOOTH_HINGE: SmoothHinge(),
}
FLAGS = {
    api.OPTION_FIT_INTERCEPT: "fit_intercept",
    api.OPTION_STANDARDIZE: "standardize",
    api.OPTION_POSITIVE: "positive",
}
COUNTS = {api.OPTION_MAX_ITER: "max_iter", api.OPTION_WORKERS: "workers"}
NUMBERS = {api.OPTION_RIDGE: "ridge", api.OPTION_MIX: "mix", api.OPTION_TOL: "tol"}
NO_COLUMN = -1  # in `exclude`


class NotConverged(Exception):
    """Raised once the results are written."""


class SolverHandle:
    """Its methods take the arguments of the C functions, with pointers as addresses.

    A setter that fails changes nothing, and one that succeeds forgets the last fit.
    """

    def __init__(self) -> None:
        self.X: NDArray[np.generic] | csr_array | csc_array | None = None
        self.d = 0
        self.y: Floats | None = None
        self.sample_weight: Floats | None = None
        self.offset: Floats | None = None
        self.outputs = 1
        self.loss = api.LOSS_SQUARED
        self.losses = dict(LOSSES)
        self.groups: Groups | None = None
        self.l1_ratio = 0.0
        self.options = Options(duals=False)
        self.fitter: Fitter | None = None
        self.first: Floats | None = None  # a warm start, for the next fit
        self.problem: Problem | None = None  # of the last fit, for as long as only the response is replaced
        self.loop: BatchDescent | None = None  # for such responses; handles.pxi runs it

    def call(self, method: str, *arguments: float) -> tuple[int, str]:
        """Runs a method, and gives its outcome as a status and a message."""
        try:
            getattr(self, method)(*arguments)
            if method.startswith("set_"):
                self.forget_fit()
                if method != "set_response":
                    self.problem = self.loop = None
        except NotConverged as error:
            return api.NOT_CONVERGED, str(error)
        except (TypeError, ValueError) as error:
            return api.BAD_GROUPS if method == "set_groups" else api.BAD_ARGUMENT, str(error)
        return api.OK, ""

    def forget_fit(self) -> None:
        self.fitter = self.first = None

    def set_dense(self, X: int, data_type: int, n: int, d: int, row_step: int, column_step: int) -> None:
        self.X = dense_matrix(X, data_type, n, d, row_step, column_step)
        self.d = d

    def set_sparse(
        self, values: int, data_type: int, indices: int, pointers: int, index_bytes: int, n: int, d: int, by_rows: int
    ) -> None:
        self.X = sparse_matrix(values, data_type, indices, pointers, index_bytes, n, d, bool(by_rows))
        self.d = d

    def set_response(self, loss: int, y: int, n: int, width: int, sample_weight: int, offset: int) -> None:
        outputs = _outputs(_checked(loss), integer(width, "width"))
        rows = (integer(n, "n"),)
        values = copied(y, "y", rows if width == 1 or loss == api.LOSS_MULTINOMIAL else (n, width))
        if loss == api.LOSS_MULTINOMIAL and not (width <= n and np.array_equal(np.unique(values), np.arange(width))):
            raise ValueError(f"y must hold each of the labels 0 to width - 1 = {width - 1}, and no others")
        weights = copied(sample_weight, "sample_weight", rows) if sample_weight else None
        offsets = copied(offset, "offset", rows if outputs == 1 else (n, outputs)) if offset else None
        problem, loop = self.problem, None
        is_alike = loss == self.loss and self.y is not None and values.shape == self.y.shape
        is_alike &= np.array_equal(np.asarray(weights), np.asarray(self.sample_weight))
        if problem is not None and is_alike and width == 1 and self.options.workers == 1:
            loop = BatchSolver(problem, 1, bool(offset)).loop()
        self.problem, self.loop = problem if is_alike else None, loop
        self.offset = offsets
        self.sample_weight = weights
        self.y = values
        self.loss = loss
        self.outputs = outputs

    def set_groups(self, m: int, starts: int, members: int, weights: int) -> None:
        bounds = view(starts, "starts", (integer(m, "m") + 1,), np.intp)
        require_rising(bounds, "starts")
        columns = view(members, "members", (int(bounds[-1]),), np.intp)
        self.groups = Groups(np.split(columns, bounds[1:-1]), copied(weights, "weights", (m,)) if weights else None)

    def set_option(self, option: int, value: float) -> None:
        if option in FLAGS:
            if value not in (0, 1):
                raise ValueError(f"{FLAGS[option]} must be 0 or 1, got {value:g}")
            self._choose(FLAGS[option], bool(value))
        elif option in COUNTS:
            self._choose(COUNTS[option], int(value) if value.is_integer() else value)
        elif option in NUMBERS:
            self._choose(NUMBERS[option], value)
        elif option == api.OPTION_L1_RATIO:
            self.l1_ratio = number(value, "l1_ratio", 0, 1, "[]")
        elif option == api.OPTION_HUBER_DELTA:
            self.losses[api.LOSS_HUBER] = Huber(value)
        elif option == api.OPTION_HINGE_WIDTH:
            self.losses[api.LOSS_SMOOTH_HINGE] = SmoothHinge(value)
        else:
            raise ValueError(f"option must be one of the OPTION_ constants, got {option}")

    def _choose(self, name: str, value: float) -> None:
        self.options = replace(self.options, **{name: value})  # type: ignore[arg-type]

    def alpha_max(self, out: int) -> None:
        result = view(out, "out", (), writeable=True)
        result[()] = (self.fitter or self._new_fitter(1)).alpha_max

    def start(self, coef: int) -> None:
        self._require_data()
        first = copied(coef, "coef", (self.d,) if self.outputs == 1 else (self.outputs, self.d))
        if not np.isfinite(first).all():
            raise ValueError("coef contains NaN or infinity")
        self.first = first

    def solve(self, alphas: int, count: int, coefs: int, intercepts: int, gaps: int) -> None:
        limits.require(integer(count, "count"), limits.PATH_LENGTH, "count")
        values = checked_alphas(copied(alphas, "alphas", (count,)))
        self._fit(self.fitter or self._new_fitter(count), values, coefs, intercepts, gaps)

    def path(self, count: int, eps: float, alphas: int, coefs: int, intercepts: int, gaps: int) -> None:
        limits.require(integer(count, "count"), limits.PATH_LENGTH, "count")
        steps = grid(count, eps)
        fitter = self._new_fitter(count)
        values = steps * fitter.alpha_max
        if alphas:
            view(alphas, "alphas", (count,), writeable=True)[:] = values
        self._fit(fitter, values, coefs, intercepts, gaps)

    def solve_many(self, loss: int, Y: int, count: int, row_step: int, column_step: int, *addresses: int) -> None:
        sample_weight, offset, alphas, exclude, coefs, intercepts, gaps = addresses
        n, count = self._rows(), integer(count, "count")
        responses = view(Y, "Y", (n, count), strides=(8 * row_step, 8 * column_step))
        weights = view(sample_weight, "sample_weight", (n,)) if sample_weight else None
        offsets = view(offset, "offset", (n,)) if offset else None
        barred = view(exclude, "exclude", (count,), np.intp) if exclude else None
        options = replace(self.options, loss=self.losses[_checked(loss)])
        call = Call(self.X, responses, self._structure(), weights, options, offsets, BATCH)
        poll()
        excluded = None if barred is None else [None if j == NO_COLUMN else j for j in barred.tolist()]
        batch, failure = fit_many(call, view(alphas, "alphas", (count,)), excluded)
        _write(batch._coefs, batch.intercepts, batch.gaps, np.arange(count), coefs, intercepts, gaps)
        if failure:
            raise NotConverged(failure)

    def _rows(self) -> int:
        if self.X is None:
            raise ValueError("X is not set: call solver_set_dense or solver_set_sparse first")
        return int(self.X.shape[0])

    def _structure(self) -> Structure:
        if self.groups and self.l1_ratio:
            return SparseGroups._from_groups(self.groups, self.l1_ratio)
        return self.groups or L1()

    def _require_data(self) -> Floats:
        self._rows()
        if self.y is None:
            raise ValueError("y is not set: call solver_set_response first")
        return self.y

    def _new_fitter(self, fits: int) -> Fitter:
        y = self._require_data()
        options = replace(self.options, loss=self.losses[self.loss])
        fitter = fitter_for(self.X, y, self._structure(), self.sample_weight, options, fits, self.offset)
        if (fitter.setting.outputs or 1) != self.outputs:  # the caller's arrays have room for so many
            raise ValueError(f"y has {fitter.setting.outputs} classes of positive weight, but width is {self.outputs}")
        return fitter

    def _fit(self, fitter: Fitter, alphas: Floats, coefs: int, intercepts: int, gaps: int) -> None:
        self.fitter = None  # one that is stopped halfway is of no further use
        poll()
        if self.first is not None:
            fitter.start_from(self.first)
            self.first = None
        order = np.argsort(-alphas, kind="stable")
        fits = fitter.fits(alphas[order])
        self.fitter, self.problem = fitter, fitter.solver.problem
        _write(fits.found.coefs, fits.found.intercepts, fits.found.gaps, order, coefs, intercepts, gaps)
        if message := fitter.failure(fits):
            raise NotConverged(message)


def _write(found: SparseRows, found_intercepts: Floats, found_gaps: Floats, order: Indices, *addresses: int) -> None:
    """Solution k is the caller's order[k]."""
    coefs, intercepts, gaps = addresses
    if coefs:
        rows = view(coefs, "coefs", (len(order), prod(found.shape)), writeable=True)
        rows[:] = 0
        rows[order.repeat(np.diff(found.pointers)), found.indices] = found.values
    if intercepts:
        view(intercepts, "intercepts", found_intercepts.shape, writeable=True)[order] = found_intercepts
    if gaps:
        view(gaps, "gaps", order.shape, writeable=True)[order] = found_gaps


def _checked(loss: int) -> int:
    if loss not in LOSSES:
        raise ValueError(f"loss must be one of the LOSS_ constants, got {loss}")
    return loss


def _outputs(loss: int, width: int) -> int:
    if loss == api.LOSS_SQUARED:
        return width
    if loss == api.LOSS_MULTINOMIAL:
        return integer(width, "width, the number of classes,", 2)
    if loss in (api.LOSS_COX, api.LOSS_COX_BRESLOW):
        if width not in (2, 3):
            raise ValueError(f"width must be 2 or 3, for the columns time, event and optionally stratum; got {width}")
    elif width != 1:
        raise ValueError(f"width must be 1 for this loss, got {width}")
    return 1
