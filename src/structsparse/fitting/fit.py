"""`Fit`: a fitted model, and the ways to read it. Each is computed only when it is asked for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._base.checks import Floats
from .._base.lazy import rows_in_memory
from .._base.report import Report, Rows, at_most, listing
from .._base.types import MatrixLike
from ..losses import BaselineHazard
from .criteria import criterion
from .divergence import correlated_divergence, degrees_of_freedom, divergence_of
from .intervals import RowOptions, intervals_of
from .record import DEFERRED, Record
from .refit import refitted
from .summary import Summary, penalized_norms, summarize


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Record, Report):
    """A minimiser of mean loss + alpha * norm(coef) + ridge * sum(coef**2), with the proof of its accuracy.

    Attributes
    ----------
    alpha : float
        The weight of the penalty.
    loss : str
        The name of the loss.
    coef, intercept : ndarray or float
        In the original units. For `Kernels`, `coef` holds dual coefficients, (m, n). With several outputs they are
        (outputs, d) and (outputs,), and `dual` is (n, outputs).
    gap : float
        A bound on how far the objective is above the least possible. It is a share of the objective of the best model
        on the intercept and the unpenalised columns, whose wild residuals are capped under a robust loss. Its allowance
        for rounding is an estimate for a `LinearOperator` that rounds to float32, for whole Gram matrices of kernels,
        and on a path with far more rows than columns.
    dual : ndarray
        The dual point behind `gap`, one entry per row; dual_norm(X.T @ dual / n) <= alpha. Under `standardize` that
        holds for the scaled X, and a ridge adds a term. It is empty with duals=False, and with `max_groups`.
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

    def __getstate__(self) -> dict[str, object]:
        if (kept := self.setting.kept) is not None and not kept.is_shared:
            correlated_divergence(self)
        return super().__getstate__() | {name: getattr(self, name) for name in DEFERRED}

    def predict(self, X: MatrixLike, offset: ArrayLike | None = None) -> NDArray[Any]:
        """Values for a regression, or means if its loss has a link; labels for classes; and log risks for "cox"."""
        return self._predictions(self.decision_function(X, offset))

    def _predictions(self, scores: Floats) -> NDArray[Any]:
        return self.setting.loss_function.predict(scores, self.classes)

    def predict_proba(self, X: MatrixLike, offset: ArrayLike | None = None) -> Floats:
        """The probability of each of `classes`."""
        return self.setting.loss_function.probabilities(self.decision_function(X, offset))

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
        return self.baseline_hazard.survival(self.decision_function(X, offset), times, strata)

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

    @cached_property
    def df(self) -> float:
        """An estimate of the degrees of freedom, with the intercept: the divergence of the fitted values.

        For the Lasso that is the rank of the selected columns. MCP and SCAD count as their tangents. Past the limits
        that the manual states, the columns are taken to be uncorrelated, which tends to make it too large. Except after
        a `refit`, it is refused for q above 1, `Wedge`, `Cone`, `Operators`, `Kernels`, `Entropy` and a `Norm`.
        """
        return degrees_of_freedom(self)

    def divergence(
        self, X: MatrixLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None, offset: ArrayLike | None = None
    ) -> float:
        """`df` from the sample itself, for a fit that has not kept its columns. It counts the bend of MCP or SCAD.

        It is the sum over the rows of the derivative of the fitted mean in that row's y. For least squares with
        normal noise and a convex penalty, that is Stein's unbiased estimate of the degrees of freedom.

        Parameters
        ----------
        X, y, sample_weight, offset
            Those of this fit, in memory.

        Returns
        -------
        float
            With the intercept.

        Raises
        ------
        ValueError
            If the sample gives another loss than the fit's own, or the fit has no `df`, no likelihood or no alpha.

        Examples
        --------
        >>> import numpy as np, structsparse as ss
        >>> X = np.array([[1.0, 1], [-1, -1], [1, 1], [-1, -1]])
        >>> y = [3, -3, 2, -2]
        >>> fit = ss.solve(X, y, ss.Groups(["twins", "twins"]), 1.0)
        >>> round(fit.df, 1), round(fit.divergence(X, y), 1)
        (2.0, 2.0)
        """
        return divergence_of(self, X, y, sample_weight, offset)

    @property
    def aic(self) -> float:
        """Minus twice the log likelihood, plus 2 * df. For "cox" and losses with a link it lacks a constant of y."""
        return criterion(self, "aic")

    @property
    def bic(self) -> float:
        """As `aic`, with log(n) * df. For "cox", n counts the events."""
        return criterion(self, "bic")

    @property
    def ebic(self) -> float:
        """`bic`, plus twice the log of the number of ways to select so many of the penalised groups."""
        return criterion(self, "ebic")

    @property
    def penalized_norms(self) -> Floats:
        """`group_norms` on the scale that was penalised: under `standardize` they do not depend on X's units."""
        return penalized_norms(self)

    def intervals(self, X: MatrixLike, y: ArrayLike, level: float = 0.95, **options: Unpack[RowOptions]) -> Floats:
        """Wald limits for each coefficient by itself, for a likelihood that was fitted without a penalty.

        They are exact for least squares with normal noise of one variance, and otherwise asymptotic.

        Parameters
        ----------
        X, y
            Those of this fit. For a `refit`, they must have taken no part in selecting its groups.
        level : float
            The coverage.
        **options
            `sample_weight` and `offset`, if the fit had them, and the following.
        row_groups : array_like, optional
            The patient or other unit of each row. Variances are then robust.
        robust : bool, optional
            Estimate the variances from the rows' own residuals, by a sandwich, and not from the model. By default that
            is done for weights that are not whole numbers, and for counts that plainly vary more than the model allows.

        Returns
        -------
        ndarray of shape (d, 2), or (outputs, d, 2)
            Of the coefficients that `summary` shows, which lie midway. These differ from `coef` for factors, classes
            and interactions: a level's is against its reference, and a class's against the first. The limits are NaN
            for a column that is not in the model, and infinite for one that the rows do not determine.

        Raises
        ------
        ValueError
            If the fit has a penalty, or these rows selected its groups; use `split_inference` then. Also if the loss is
            no likelihood, or these are not the rows of the fit.

        Examples
        --------
        >>> import structsparse as ss
        >>> X, y = [[0.0], [0.0], [1.0], [1.0]], [1, 2, 6, 7]
        >>> ss.solve(X, y, ss.L1(), 0).intervals(X, y).round(2).tolist()
        [[1.96, 8.04]]
        """
        return intervals_of(self, X, y, level, **options)

    def summary(
        self, X: MatrixLike | None = None, y: ArrayLike = (), level: float = 0.95, **options: Unpack[RowOptions]
    ) -> Summary:
        """The selected groups and their coefficients, by name.

        Parameters
        ----------
        X, y, level, **options
            As for `intervals`, to show the limits.

        Returns
        -------
        Summary
            It prints as a table, renders in a notebook, and has `to_dict`.

        Examples
        --------
        >>> import numpy as np, structsparse as ss
        >>> X = np.array([[2.0, 1], [-2, 1], [2, -1], [-2, -1]])
        >>> ss.solve(X, 1 + 3 * X[:, 0], ss.Groups(["dose", "age"]), 4.0).summary()
        squared loss, alpha = 4: 1 of 2 groups selected
          group  column  coef  standardized
          dose   0       2     4
        Intercept: 1
        Deviance: 16, from 144 without features; estimated df: 2
        """
        limits = None if X is None else self.intervals(X, y, level, **options)
        if limits is not None and (by_term := getattr(self.setting.coding, "summary", None)):
            return cast(Summary, by_term([self], self.classes, limits, level))  # they are of a formula's contrasts
        return summarize(
            [self], self.setting.column_names or self.structure._known_names(), self.classes, limits, level
        )

    def refit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Fit:
        """The fit without penalty or ridge on the selected groups, which undoes their shrinkage.

        Parameters
        ----------
        X, y : array_like
            The rows of this fit, or others with the same columns.
        sample_weight, offset : array_like, optional
            As in `solve`; needed if this fit had them.

        Returns
        -------
        Fit
            With alpha = 0, and zeros for all other columns. Its `gap` is among the models on the selected ones.
            The loss, the intercept and `positive` carry over. Under `SparseGroups`, `SumOfGroups` and `Tree`, which
            select within groups, the columns that were zero stay so.

        Raises
        ------
        ValueError
            For `Kernels`, `Operators`, `Entropy` and a `Norm`, which select no columns.

        Examples
        --------
        >>> import numpy as np, structsparse as ss
        >>> X = np.array([[1.0, 1], [-1, 1], [1, -1], [-1, -1]])
        >>> y = X @ [3, 0.5]
        >>> ss.solve(X, y, ss.L1(), 1.0).refit(X, y).coef.round(6).tolist()
        [3.0, 0.0]
        """
        return refitted(Fit, self, X, y, sample_weight, offset)
