"""What stands behind a solver handle of cython_api.pxd. It enters where `path` does: `fitter_for`, then its `fits`."""

from dataclasses import replace
from threading import Lock

import numpy as np

from structsparse_ext import ctypes_api as api
from structsparse_ext._solver.cancel import Cancelled, poll

from .. import limits
from .._base.checks import Floats, Indices, integer, number
from .._matrix.pointers import copied, dense_matrix, require_rising, sparse_matrix, view
from ..losses import BaseLoss, Cox, Huber, SmoothHinge
from ..solvers.options import Options
from ..solvers.solutions import Solutions
from ..structures import L1, Groups, SparseGroups, Structure
from .api import checked_alphas, grid
from .fitter import Fitter, fitter_for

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


class NotConverged(Exception):
    """Raised once the results are written."""


class SolverHandle:
    """Its methods take the arguments of the C functions, with pointers as addresses.

    A setter that fails changes nothing, and one that succeeds forgets the last fit.
    """

    def __init__(self) -> None:
        self.X: object = None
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
        self.lock = Lock()

    def call(self, method: str, *arguments: float) -> tuple[int, str]:
        """Runs a method, and gives its outcome as a status and a message."""
        if not self.lock.acquire(blocking=False):
            return api.BAD_ARGUMENT, "solver is in use by another call"
        try:
            getattr(self, method)(*arguments)
            if method.startswith("set_"):
                self.fitter = self.first = None
        except NotConverged as error:
            return api.NOT_CONVERGED, str(error)
        except Cancelled:
            return api.CANCELLED, "the callback cancelled the fit"
        except MemoryError:
            return api.NO_MEMORY, "memory ran out"
        except (TypeError, ValueError) as error:
            return api.BAD_GROUPS if method == "set_groups" else api.BAD_ARGUMENT, str(error)
        finally:
            self.lock.release()
        return api.OK, ""

    def set_dense(self, X: int, data_type: int, n: int, d: int, row_step: int, column_step: int) -> None:
        self.X = dense_matrix(X, data_type, n, d, row_step, column_step)
        self.d = d

    def set_sparse(
        self, values: int, data_type: int, indices: int, pointers: int, index_bytes: int, n: int, d: int, by_rows: int
    ) -> None:
        self.X = sparse_matrix(values, data_type, indices, pointers, index_bytes, n, d, bool(by_rows))
        self.d = d

    def set_response(self, loss: int, y: int, n: int, width: int, sample_weight: int, offset: int) -> None:
        if loss not in LOSSES:
            raise ValueError(f"loss must be one of the LOSS_ constants, got {loss}")
        outputs = _outputs(loss, integer(width, "width"))
        rows = (integer(n, "n"),)
        values = copied(y, "y", rows if width == 1 or loss == api.LOSS_MULTINOMIAL else (n, width))
        if loss == api.LOSS_MULTINOMIAL and not (width <= n and np.array_equal(np.unique(values), np.arange(width))):
            raise ValueError(f"y must hold each of the labels 0 to width - 1 = {width - 1}, and no others")
        weights = copied(sample_weight, "sample_weight", rows) if sample_weight else None
        self.offset = copied(offset, "offset", rows if outputs == 1 else (n, outputs)) if offset else None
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
        steps = grid(1.0, count, eps)
        fitter = self._new_fitter(count)
        values = steps * fitter.alpha_max
        if alphas:
            view(alphas, "alphas", (count,), writeable=True)[:] = values
        self._fit(fitter, values, coefs, intercepts, gaps)

    def _require_data(self) -> Floats:
        if self.X is None:
            raise ValueError("X is not set: call solver_set_dense or solver_set_sparse first")
        if self.y is None:
            raise ValueError("y is not set: call solver_set_response first")
        return self.y

    def _new_fitter(self, fits: int) -> Fitter:
        y = self._require_data()
        structure: Structure = self.groups or L1()
        if self.groups and self.l1_ratio:
            structure = SparseGroups._from_groups(self.groups, self.l1_ratio)
        options = replace(self.options, loss=self.losses[self.loss])
        fitter = fitter_for(self.X, y, structure, self.sample_weight, options, fits, self.offset)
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
        self.fitter = fitter
        self._write(fits.found, order, coefs, intercepts, gaps)
        if message := fitter.failure(fits):
            raise NotConverged(message)

    def _write(self, found: Solutions, order: Indices, coefs: int, intercepts: int, gaps: int) -> None:
        """Solution k is the caller's order[k]."""
        count = len(found)
        if coefs:
            rows = view(coefs, "coefs", (count, self.outputs * self.d), writeable=True)
            rows[:] = 0
            rows[order.repeat(np.diff(found.coefs.pointers)), found.coefs.indices] = found.coefs.values
        if intercepts:
            view(intercepts, "intercepts", found.intercepts.shape, writeable=True)[order] = found.intercepts
        if gaps:
            view(gaps, "gaps", (count,), writeable=True)[order] = found.gaps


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
