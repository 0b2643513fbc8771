"""`Path`: the fits at several alphas."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, cast, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import limits
from .._base.checks import Floats, frozen
from .._base.report import Report, Rows, at_most
from .._base.types import MatrixLike
from .._matrix.nonzeros import SparseRows
from .criteria import best_index
from .fit import Fit
from .record import scores_of

if TYPE_CHECKING:
    from .._base.sparse_types import CsrArray


def _of_each(name: str) -> Floats:
    """A property that gathers this attribute of a path's fits. It has the type that reading it gives."""
    return cast(Floats, property(lambda path: np.array([getattr(fit, name) for fit in path.fits])))


@dataclass(frozen=True, repr=False, eq=False)
class Path(Report):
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

    alphas = _of_each("alpha")
    intercepts = _of_each("intercept")
    gaps = _of_each("gap")
    deviances = _of_each("deviance")
    dfs = _of_each("df")
    aic = _of_each("aic")
    bic = _of_each("bic")
    ebic = _of_each("ebic")

    def __len__(self) -> int:
        return len(self.fits)

    def __iter__(self) -> Iterator[Fit]:
        return iter(self.fits)

    @overload
    def __getitem__(self, index: int | np.integer) -> Fit: ...

    @overload
    def __getitem__(self, index: slice | Sequence[int] | NDArray[np.integer | np.bool_]) -> Path: ...

    def __getitem__(self, index: Any) -> Fit | Path:
        """A fit by its position; or a path, by a slice, a list of positions or a mask."""
        if isinstance(index, slice):
            return Path(self.fits[index])
        if np.ndim(index) == 1:
            return Path(tuple(self.fits[place] for place in np.arange(len(self))[index]))
        return self.fits[index]

    @property
    def _some_fits(self) -> tuple[Fit, ...]:
        if not self.fits:
            raise ValueError("the path is empty: it holds no fits")
        return self.fits

    @property
    def converged(self) -> bool:
        return all(fit.converged for fit in self.fits)

    @property
    def sparse_coefs(self) -> CsrArray:
        """`coefs` as a CSR array, with each fit flattened to a row."""
        return SparseRows.of([fit._coef for fit in self._some_fits]).as_csr()

    @cached_property
    def coefs(self) -> Floats:
        entries = len(self) * prod(self._some_fits[0]._coef.shape)
        limits.require(entries, limits.DENSE_ENTRIES, "the number of entries in coefs", "use sparse_coefs")
        return frozen(SparseRows.of([fit._coef for fit in self.fits]).dense())

    def decision_function(self, X: MatrixLike, offset: ArrayLike | None = None) -> Floats:
        """One column per fit; with several outputs, (rows, fits, outputs)."""
        return scores_of(self._some_fits, X, offset)

    def predict(self, X: MatrixLike, offset: ArrayLike | None = None) -> NDArray[Any]:
        """One column per fit, as `Fit.predict` gives it."""
        return self._some_fits[0]._predictions(self.decision_function(X, offset))

    def _table(self) -> tuple[str, Rows]:
        shown = sorted({round(i * (len(self) - 1) / 5) for i in range(6)}) if self.fits else []
        rows = [(i, self[i].alpha, len(self[i].selected), at_most(self[i].gap, 2, "e")) for i in shown]
        gap = "gap" if all(fit.stationarity is None for fit in self.fits) else "tangent's gap"
        return f"Path of {len(self)} fits", [("", "alpha", "selected", gap), *rows]

    def select(
        self, criterion: str = "bic", *, gamma: float = 1.0, max_df: float | None = None, dfs: ArrayLike | None = None
    ) -> Fit:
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
        return self.fits[best_index(self._some_fits, criterion, gamma, max_df, dfs)]
