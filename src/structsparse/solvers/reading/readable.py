"""The attributes and methods by which a `Fit` and a `Path` are read. Each is computed only when it is asked for."""

from functools import cached_property
from typing import TYPE_CHECKING, cast

from numpy.typing import ArrayLike

from ..._base.checks import Floats
from ..._base.types import MatrixLike
from .criteria import best_fit, criterion
from .facts import Facts, unavailable
from .freedom import degrees_of_freedom
from .summary import Summary, penalized_norms, summarize

if TYPE_CHECKING:
    from ..results import Fit, Path


class ReadableFit:
    @property
    def _fit(self) -> "Fit":
        return cast("Fit", self)

    def _facts(self, what: str) -> Facts:
        if (facts := self._fit.setting.facts) is None:
            raise unavailable(what)
        return facts

    def _spreads(self, what: str) -> Floats:
        spreads = self._facts(what).spreads
        assert spreads is not None
        return spreads

    @property
    def deviance(self) -> float:
        """Twice the loss above that of a perfect fit, summed over the rows: for least squares, the sum of squares."""
        weight = self._facts("deviance").weight
        assert self._fit._mean_loss is not None
        return 2 * weight * max(self._fit._mean_loss, 0.0)

    @property
    def null_deviance(self) -> float:
        """That of the model with only the intercept and the offset."""
        facts = self._facts("null_deviance")
        return 2 * facts.weight * max(facts.null_loss, 0.0)

    @cached_property
    def df(self) -> float:
        """An estimate of the degrees of freedom, which include the intercept.

        It is the divergence of the fitted values if the selected columns are taken to be uncorrelated: the number of
        nonzero coefficients for the Lasso, and Yuan and Lin's estimate for orthonormal groups. On correlated groups
        it tends to be too large; `divergence` takes X, and is exact.
        """
        return degrees_of_freedom(self._fit, self._facts("df"))

    def divergence(
        self, X: MatrixLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None, offset: ArrayLike | None = None
    ) -> float:
        """The degrees of freedom with the columns' correlations, which `df` lacks since a fit keeps no X.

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
        (2.6, 2.0)
        """
        from .divergence import divergence_of  # which needs the solvers, as they need this module

        return divergence_of(self._fit, X, y, sample_weight, offset)

    @property
    def aic(self) -> float:
        """Minus twice the log likelihood, plus 2 * df. For "poisson" and "cox" it lacks a constant of y."""
        return criterion(self._fit, "aic")

    @property
    def bic(self) -> float:
        """As `aic`, with log(n) * df. For "cox", n counts the events."""
        return criterion(self._fit, "bic")

    @property
    def ebic(self) -> float:
        """`bic`, plus twice the log of the number of ways to select so many of the penalised groups."""
        return criterion(self._fit, "ebic")

    @property
    def penalized_norms(self) -> Floats:
        """`group_norms` on the scale that was penalised: under `standardize` they do not depend on X's units."""
        return penalized_norms(self._fit)

    def summary(self) -> Summary:
        """The selected groups and their coefficients, by name.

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
        df is the divergence of the fitted values, with the selected columns taken to be uncorrelated.
        """
        setting = self._fit.setting
        return summarize([self._fit], setting.column_names or setting.structure._known_names(), setting.classes)

    def refit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> "Fit":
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
            The loss, the intercept and `positive` carry over. Under `SparseGroups` and `SumOfGroups`, which select
            within groups, the columns that were zero stay so.

        Raises
        ------
        ValueError
            For `Kernels`, `Operators` and `Entropy`, which select no columns.

        Examples
        --------
        >>> import numpy as np, structsparse as ss
        >>> X = np.array([[1.0, 1], [-1, 1], [1, -1], [-1, -1]])
        >>> y = X @ [3, 0.5]
        >>> ss.solve(X, y, ss.L1(), 1.0).refit(X, y).coef.round(6).tolist()
        [3.0, 0.0]
        """
        from .refit import refitted  # which needs the solvers, as they need this module

        return refitted(self._fit, X, y, sample_weight, offset)


class ReadablePath:
    @property
    def _path(self) -> "Path":
        return cast("Path", self)

    @property
    def deviances(self) -> Floats:
        return self._path._each("deviance")

    @property
    def dfs(self) -> Floats:
        return self._path._each("df")

    @property
    def aic(self) -> Floats:
        return self._path._each("aic")

    @property
    def bic(self) -> Floats:
        return self._path._each("bic")

    @property
    def ebic(self) -> Floats:
        return self._path._each("ebic")

    def select(
        self, criterion: str = "bic", *, gamma: float = 1.0, max_df: float | None = None, dfs: ArrayLike | None = None
    ) -> "Fit":
        """The fit with the least information criterion.

        Parameters
        ----------
        criterion : str
            "aic", "bic", or "ebic", the extended BIC, which suits many groups.
        gamma : float
            The weight of the term that "ebic" adds to "bic".
        max_df : float, optional
            Fits with more degrees of freedom are passed over. By default that is half the rows, since every
            criterion falls without end as a fit comes to interpolate them.
        dfs : array_like, optional
            The degrees of freedom of each fit, in place of its `df`; such as its `divergence`.

        Returns
        -------
        Fit
            One of the path's; of equals, that with the largest alpha.

        Raises
        ------
        ValueError
            If the loss is no likelihood, or the fits have no `df`; or if the criterion still falls at the end of the
            path or at the default `max_df`, so that no minimum was found.

        Examples
        --------
        >>> import numpy as np, structsparse as ss
        >>> X = np.sin(np.outer(np.arange(200), [1, 2, 3, 4, 5]))
        >>> ss.path(X[:, :4], X @ [2, 0, 0, 0, 1], ss.L1(), eps=1e-4).select("bic").selected_names
        [0]
        """
        return best_fit(self._path.fits, criterion, gamma, max_df, dfs)
