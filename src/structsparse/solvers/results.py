"""Fitted models: one `Fit`, or a `Path` of them."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import limits
from .._base.alignment import warn_of_row_order
from .._base.checks import Floats, Indices, frozen
from .._base.report import Report, Rows, at_most, listing
from .._base.tables import row_labels, rows_in_memory
from .._base.types import MatrixLike
from .._matrix.linear_operators import OperatorData, data_of
from ..losses import BaselineHazard
from ..losses.base import Labels, checked_offset
from ..structures.base import Structure
from .base import Solutions, Sparse, SparseRows
from .reading.readable import ReadableFit, ReadablePath
from .setting import Setting  # released pickles look for it in this module

if TYPE_CHECKING:
    from .._base.sparse_types import CsrArray

NO_DUAL: Floats = frozen(np.empty(0))


@dataclass(frozen=True, repr=False, eq=False)
class Fit(ReadableFit, Report):
    """A minimiser of mean loss + alpha * norm(coef) + ridge * sum(coef**2), with the proof of its accuracy.

    Attributes
    ----------
    alpha : float
        The weight of the penalty.
    loss : str
        Its name.
    coef, intercept : ndarray or float
        In the original units. For `Kernels`, `coef` holds dual coefficients, (m, n). With several outputs they are
        (outputs, d) and (outputs,), and `dual` is (n, outputs).
    gap : float
        The objective is within gap * (that of the best model on the intercept and the unpenalised columns) of the
        optimum; for a robust loss, that model's wild residuals are capped. It is only an estimate where the rounding
        in X's products is: for a LinearOperator that rounds to float32, and for whole Gram matrices of kernels.
    dual : ndarray
        The dual point behind `gap`, one entry per row; dual_norm(X.T @ dual / n) <= alpha. Under `standardize` that
        holds for the scaled X, and a ridge adds a term. It is empty with duals=False.
    stationarity : float or None
        None, unless the penalty is concave. Then it is the distance from the first-order conditions, and `gap` and
        `dual` belong to the penalty's tangent at `coef`: they do not prove a global or local minimum.
    converged : bool
        Whether `gap`, and `stationarity` if there is one, reached `tol`.
    n_iter : int
        How many sweeps or steps the solver took.
    setting : Setting
        What the fits of one call share, such as their options. Its fields may change between versions.
    selected, selected_names
        The groups whose part is not zero.
    parts, group_norms
        Per group, its part and that part's l2 norm.
    structure : Structure
        The structure, matched to the columns of X.
    radius, max_groups : float, int or None
        The limit, if one stood in for alpha. `gap` is then among the models within it.
    search : str or None
        With `max_groups`, "exact" if all choices of groups were covered, and otherwise "swaps".
    deviance, null_deviance, df, aic, bic, ebic, penalized_norms
        For reading the fit, with `summary` and `refit`.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> X = np.array([[1.0, 1], [-1, 1], [1, -1], [-1, -1]])
    >>> fit = ss.solve(X, 3 * X[:, 0], ss.Groups(["dose", "age"]), 1.0)
    >>> fit.selected_names, fit.coef.round(6).tolist(), fit.converged
    (['dose'], [2.0, 0.0], True)
    """

    alpha: float
    intercept: float
    gap: float
    dual: Floats
    converged: bool
    n_iter: int
    _coef: Sparse = field(kw_only=True)
    _latent: Sparse = field(kw_only=True)
    _kernel_norms: Floats | None = field(kw_only=True)  # they need the sample
    setting: Setting = field(kw_only=True)
    _baseline: BaselineHazard | None = field(default=None, kw_only=True)
    radius: float | None = field(default=None, kw_only=True)
    max_groups: int | None = field(default=None, kw_only=True)
    search: str | None = field(default=None, kw_only=True)
    stationarity: float | None = field(default=None, kw_only=True)
    _mean_loss: float | None = field(default=None, kw_only=True)  # above that of a perfect fit
    _orthonormal: Sparse | None = field(default=None, kw_only=True)  # the parts in the groups' own bases
    _rank: int | None = field(default=None, kw_only=True)  # of a refit's columns

    @cached_property
    def coef(self) -> Floats:
        return frozen(self._coef.dense())

    @property
    def parts(self) -> Sequence[Floats]:
        if not self.setting.outputs:
            return self.structure._parts(self._latent.dense(), self._coef.shape)
        by_output = (self.structure._parts(latent, self._coef.shape[1:]) for latent in self._latents)
        return [np.array(part) for part in zip(*by_output, strict=True)]

    @property
    def _latents(self) -> Floats:
        """A row for each output."""
        return np.ascontiguousarray(self._latent.dense().reshape(-1, self.setting.outputs or 1).T)

    @property
    def group_norms(self) -> Floats:
        if self._kernel_norms is not None:
            return self._kernel_norms.copy()
        family: Any = self.structure._family(self._coef.shape[-1])
        return np.hypot.reduce([family.part_norms(latent) for latent in self._latents])

    @property
    def selected(self) -> Indices:
        return np.flatnonzero(self.group_norms)

    @property
    def selected_names(self) -> list[Hashable]:
        return self.structure._operator_names(self.selected, self.setting.column_names)

    @property
    def structure(self) -> Structure:
        return self.setting.structure

    @property
    def loss(self) -> str:
        return self.setting.loss

    @property
    def classes(self) -> Labels | None:
        """The labels in order, so that the positive one of two is last; None for a regression."""
        return self.setting.classes

    def decision_function(self, X: MatrixLike, offset: ArrayLike | None = None) -> Floats:
        """X @ coef.T + intercept + offset. As in `solve`, X may be sparse, a table or a `LinearOperator`.

        A fit that had an offset needs one here too, as in every prediction; 0 leaves it out.
        """
        setting = self.setting
        X, offset = rows_in_memory(X=X, offset=offset)
        if setting.outputs:
            return Path((self,)).decision_function(X, offset)[:, 0]
        coef = self._coef.dense()
        scores = self.structure._scores(setting.encoded(X), coef, setting.training_rows, setting.feature_names)
        return scores + self.intercept + _offset_for(X, offset, scores.shape, setting)

    def predict(self, X: MatrixLike, offset: ArrayLike | None = None) -> NDArray[Any]:
        """Values for a regression, means for "poisson", labels for a classification, and log risks for "cox"."""
        return self._predictions(self._scores_with(X, offset))

    def _scores_with(self, X: MatrixLike, offset: ArrayLike | None) -> Floats:
        """A subclass may override `decision_function` without an offset."""
        return self.decision_function(X) if offset is None else self.decision_function(X, offset)

    def _predictions(self, scores: Floats) -> Any:
        return self.setting.loss_function.predict(scores, self.classes)

    def predict_proba(self, X: MatrixLike, offset: ArrayLike | None = None) -> Floats:
        """The probability of each of `classes`."""
        return self.setting.loss_function.probabilities(self._scores_with(X, offset))

    @property
    def baseline_hazard(self) -> BaselineHazard:
        """After a Cox fit, the hazard of a row whose score is 0."""
        if self._baseline is None:
            raise ValueError("a baseline hazard needs a fit with loss='cox' and duals=True")
        return self._baseline

    def predict_survival_function(
        self,
        X: MatrixLike,
        times: ArrayLike | None = None,
        *,
        strata: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Floats:
        """Each row's chance of surviving past each of `times`, by default `baseline_hazard.times`."""
        X, strata, offset = rows_in_memory(X=X, strata=strata, offset=offset)
        warn_of_row_order(row_labels(X), strata=strata)
        return self.baseline_hazard.survival(self._scores_with(X, offset), times, strata)

    def _table(self) -> tuple[str, Rows]:
        given = {"radius": self.radius, "max_groups": self.max_groups, "search": self.search}
        intercept = listing([f"{b:.4g}" for b in np.ravel(self.intercept)]) if self.setting.outputs else self.intercept
        return f"Fit: {self.loss} loss, {self.structure!r}", [
            *[("y", self.setting.counted)] * bool(self.setting.counted),
            ("alpha", self.alpha),
            *(row for row in given.items() if row[1] is not None),
            ("selected", f"{len(self.selected)} of {len(self.group_norms)}: {listing(self.selected_names)}"),
            *[("intercept", intercept)] * self.setting.loss_function.has_intercept,
            *self._accuracy(),
        ]

    def _accuracy(self) -> Rows:
        status = "converged" if self.converged else "not proved best" if self.search == "swaps" else "NOT converged"
        gap = f"{at_most(self.gap, 2, 'e')} ({status})"
        if self.stationarity is None:
            return [("gap" if self.search else "duality gap", gap)]
        return [
            ("penalty", f"{self.setting.penalty}, gamma = {self.setting.gamma:g}; not convex"),
            ("stationarity", at_most(self.stationarity, 2, "e")),
            ("tangent's gap", gap),
        ]


def _offset_for(X: object, offset: ArrayLike | None, shape: tuple[int, ...], setting: Setting) -> Floats | float:
    if offset is None:
        if setting.has_offset:
            raise ValueError("the fit had an offset, so predictions need these rows' own; offset=0 leaves it out")
        return 0.0
    warn_of_row_order(row_labels(X), offset=offset)
    return checked_offset(offset, shape)


def fits_from(
    alphas: Floats, solutions: Solutions, converged: NDArray[np.bool_], losses: list[float], setting: Setting
) -> list[Fit]:
    """From solutions in the user's units. A small path would spend most of its time in `Fit.__init__`."""
    coefs = latents = solutions.coefs.rows()
    if solutions.latents is not solutions.coefs:
        latents = solutions.latents.rows()
    intercepts = solutions.intercepts.tolist()
    if outputs := setting.outputs:
        coefs = [coef._replace(shape=(outputs, coef.shape[0] // outputs)) for coef in coefs]
        intercepts = list(frozen(solutions.intercepts))
        if solutions.duals is not None:
            solutions.duals = solutions.duals.reshape(len(coefs), outputs, -1).transpose(0, 2, 1)
    duals = [NO_DUAL] * len(coefs) if solutions.duals is None else list(frozen(solutions.duals))
    norms = [None] * len(coefs) if solutions.norms is None else list(frozen(solutions.norms))
    numbers = (column.tolist() for column in (alphas, solutions.gaps, converged, solutions.n_iter))
    fits = []
    for place, (alpha, gap, done, n_iter) in enumerate(zip(*numbers, strict=True)):
        fit = object.__new__(Fit)
        vars(fit).update(
            alpha=alpha,
            intercept=intercepts[place],
            gap=gap,
            dual=duals[place],
            converged=done,
            n_iter=n_iter,
            _coef=coefs[place],
            _latent=latents[place],
            _kernel_norms=norms[place],
            _mean_loss=losses[place],
            setting=setting,
        )
        fits.append(fit)
    return fits


@dataclass(frozen=True, repr=False, eq=False)
class Path(ReadablePath, Report):
    """Fits in the order of `alphas`; `path[i]` is a `Fit`. Coefficients stay sparse until `coefs` is read.

    Attributes
    ----------
    fits : tuple of Fit
        The fits themselves.
    alphas, intercepts, gaps, coefs : ndarray
        Those of the fits, with an entry or a row for each.
    deviances, dfs, aic, bic, ebic : ndarray
        Likewise; `select` chooses a fit by them.
    converged : bool
        Whether all the fits did.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> X = np.array([[1.0, 1], [-1, 1], [1, -1], [-1, -1]])
    >>> path = ss.path(X, X @ [3, 1.5], ss.L1(), alphas=[2, 1])
    >>> path.coefs.round(6).tolist(), path[0].selected_names
    ([[1.0, 0.0], [2.0, 0.5]], [0])
    """

    fits: tuple[Fit, ...]

    def __len__(self) -> int:
        return len(self.fits)

    def __iter__(self) -> Iterator[Fit]:
        return iter(self.fits)

    @overload
    def __getitem__(self, index: int | np.integer) -> Fit: ...

    @overload
    def __getitem__(self, index: slice | Sequence[int] | NDArray[np.integer | np.bool_]) -> "Path": ...

    def __getitem__(self, index: Any) -> "Fit | Path":
        """A fit by its position; or a path, by a slice, a list of positions or a mask."""
        if isinstance(index, slice):
            return Path(self.fits[index])
        if np.ndim(index) == 1:
            return Path(tuple(self.fits[place] for place in np.arange(len(self))[index]))
        return self.fits[index]

    @property
    def _first(self) -> Fit:
        if not self.fits:
            raise ValueError("the path is empty: it holds no fits")
        return self.fits[0]

    def _each(self, name: str) -> Floats:
        return np.array([getattr(fit, name) for fit in self.fits])

    @property
    def alphas(self) -> Floats:
        return self._each("alpha")

    @property
    def intercepts(self) -> Floats:
        return self._each("intercept")

    @property
    def gaps(self) -> Floats:
        return self._each("gap")

    @property
    def converged(self) -> bool:
        return all(fit.converged for fit in self.fits)

    @property
    def sparse_coefs(self) -> "CsrArray":
        """`coefs` as a CSR array, with each fit flattened to a row."""
        from scipy import sparse

        width = int(np.prod(self._first._coef.shape))
        rows = SparseRows.of([fit._coef for fit in self.fits])
        return sparse.csr_array((rows.values, rows.places, rows.pointers), shape=(len(self), width))

    @cached_property
    def coefs(self) -> Floats:
        shape = (len(self), *self._first._coef.shape)
        limits.require(int(np.prod(shape)), limits.DENSE_ENTRIES, "the number of entries in coefs", "use sparse_coefs")
        return frozen(self.sparse_coefs.toarray().reshape(shape))

    def decision_function(self, X: MatrixLike, offset: ArrayLike | None = None) -> Floats:
        """One column per fit; with several outputs, (rows, fits, outputs)."""
        first = self._first
        X, offset = rows_in_memory(X=X, offset=offset)
        if first._kernel_norms is not None:
            return np.column_stack([fit._scores_with(X, offset) for fit in self.fits])
        width = first._coef.shape[-1]
        matrix = first.setting.encoded(X)
        first.structure._scores(matrix, np.zeros(width), None, first.setting.feature_names)  # checks X
        coefs = self.sparse_coefs
        if first.setting.outputs:
            coefs = coefs.reshape(-1, width).tocsr()
        if isinstance(data := data_of(matrix), OperatorData):
            scores = data.scores(coefs)
        elif data.is_sparse:
            scores = data.times(coefs.T)
        else:
            used = np.flatnonzero(np.bincount(coefs.indices))
            dense = coefs[:, used].toarray().T
            scores = np.vstack([block @ dense for _, block in data.row_blocks(used)])
        scores = scores.reshape(data.n, len(self), *np.shape(first.intercept))
        scores += self.intercepts
        shifts = _offset_for(X, offset, (data.n, *np.shape(first.intercept)), first.setting)
        if offset is not None:
            scores += np.expand_dims(shifts, 1)
        return scores

    def predict(self, X: MatrixLike, offset: ArrayLike | None = None) -> NDArray[Any]:
        """One column per fit, as `Fit.predict` gives it."""
        scores = self.decision_function(X) if offset is None else self.decision_function(X, offset)
        return self._first._predictions(scores)

    def _table(self) -> tuple[str, Rows]:
        shown = sorted({round(i * (len(self) - 1) / 5) for i in range(6)}) if self.fits else []
        rows = [(i, self[i].alpha, len(self[i].selected), at_most(self[i].gap, 2, "e")) for i in shown]
        gap = "gap" if all(fit.stationarity is None for fit in self.fits) else "tangent's gap"
        return f"Path of {len(self)} fits", [("", "alpha", "selected", gap), *rows]
