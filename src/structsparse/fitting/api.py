"""`solve`, `path`, and the functions that choose alpha."""

from __future__ import annotations

from dataclasses import replace
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.alignment import order_for
from .._base.checks import Floats, choice, finite_array, integer, nonnegative, nonnegative_vector, number
from .._base.frames import Names, entry_names
from .._base.types import Integer, MatrixLike, Seed
from ..losses import BaseLoss
from ..solvers.options import MAX_ITER, ModelOptions, Options, Standardize
from ..solvers.support import MAX_GROUPS, NOISE, PATH, RADIUS
from ..structures.base import Structure
from .constrained import fit_in_ball, fit_on_groups
from .fit import Fit
from .fitter import Fitter, fit_path, fitter_for
from .noise import choose_alpha
from .paths import Path
from .prepare import Call, prepare


def alpha_max(
    X: MatrixLike,
    y: ArrayLike,
    structure: Structure,
    *,
    loss: str | BaseLoss = "squared",
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    ridge: float = 0.0,
    standardize: Standardize = False,
    q: float = 1,
    workers: Integer = 1,
    offset: ArrayLike | None = None,
    positive: bool | ArrayLike = False,
    mix: float = 1.0,
    penalty: str = "lasso",
    gamma: float | None = None,
) -> float:
    """The smallest alpha at which all penalised coefficients are zero.

    For the hinge, absolute and quantile losses it takes a few fits, and may be a little too large. `Entropy` and
    `mix=0` set no coefficient to zero, and are refused.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Samples as rows, of any kind that `solve` takes.
    y : array_like of shape (n,) or (n, outputs)
        A value or a label for each row.
    structure : Structure
        It defines the norm.
    loss, fit_intercept, sample_weight, offset, positive : optional
        The loss and the model, as in `solve`.
    ridge, standardize, q, mix, penalty, gamma : optional
        The penalty, as in `solve`.
    workers : int, default 1
        Threads, with -1 for all cores.

    Returns
    -------
    float
        The alpha at which the default `path` begins.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> X = np.array([[1.0, 1.0], [1.0, -1.0], [-1.0, 1.0], [-1.0, -1.0]])
    >>> y = X @ [3.0, 1.0]
    >>> round(ss.alpha_max(X, y, ss.L1()), 6)
    3.0
    """
    options = Options.of(
        loss, fit_intercept, standardize, ridge, q, workers, positive, mix, penalty, gamma, duals=False
    )
    return fitter_for(X, y, structure, sample_weight, options, offset=offset).alpha_max


def solve(
    X: MatrixLike,
    y: ArrayLike,
    structure: Structure,
    alpha: float | str | None = None,
    *,
    radius: float | None = None,
    max_groups: Integer | None = None,
    loss: str | BaseLoss = "squared",
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    ridge: float = 0.0,
    standardize: Standardize = False,
    q: float = 1,
    tol: float = 1e-6,
    max_iter: Integer = MAX_ITER,
    warm_start: Fit | ArrayLike | None = None,
    workers: Integer = 1,
    offset: ArrayLike | None = None,
    positive: bool | ArrayLike = False,
    mix: float = 1.0,
    penalty: str = "lasso",
    gamma: float | None = None,
) -> Fit:
    """Minimise mean loss + alpha * norm(coef) + ridge * sum(coef**2), with a free intercept.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Samples as rows: a dense, sparse or memory-mapped matrix, a table, a SciPy `LinearOperator` or a Dask array.
    y : array_like of shape (n,) or (n, outputs)
        A value or a label for each row. The squared loss takes several responses as columns. For the Cox loss it is
        a `Survival`, or has the columns time, event and optionally stratum.
    structure : Structure
        It defines the norm: `L1()` gives the Lasso, and `Groups(labels)` the group Lasso.
    alpha : float or "noise", optional
        The weight of the norm; from `alpha_max` up, no group is selected. "noise" is `noise_alpha` with its defaults
        and rng=0. Give exactly one of `alpha`, `radius` and `max_groups`.
    radius : float, optional
        Find the least loss with norm(coef) <= radius. For `Entropy`, it limits the relative entropy.
    max_groups : int, optional
        Search for the least loss on at most so many groups of `L1` or `Groups`. The fit's `converged` says whether its
        choice was proved best.
    loss : str or an object from `losses`, default "squared"
        "squared" is (y - f)**2 / 2. "logistic", "hinge" and "smooth_hinge" take any two labels, of which the larger is
        positive. The others are "multinomial", "poisson", "gamma", "tweedie", "binomial", "huber", "absolute" and
        "cox", and objects from `losses` such as `Quantile(tau)`. Subclass `losses.Loss` for your own.
    fit_intercept : bool, default True
        Whether the model has an intercept, which is not penalised. The Cox loss never has one.
    sample_weight : array_like of shape (n,), optional
        Nonnegative. The loss is the weighted mean, so integers act as repeated rows, except for the Cox loss under
        Efron's rule for ties.
    ridge : float, default 0
        The weight of the squared coefficients, the unpenalised ones included.
    standardize : bool or "groups", default False
        True penalises the coefficients of columns scaled to variance 1 (to mean square 1 without an intercept),
        and does not copy X. "groups" orthonormalises each group, in a copy, so that its penalty is
        weight * norm(centred X_g @ coef_g) / sqrt(n). Either way the result is in the original units.
    q : float, default 1
        The norm takes the l_q norm over its parts. From 1 to inf, but at most 2 for `Kernels`, and only 1 for
        `SparseGroups`, `SumOfGroups`, `Tree`, `Entropy` and a `Norm`.
    tol : float, default 1e-6
        The duality gap to reach, relative to the objective of the best model on the unpenalised columns.
    max_iter : int, default 100000
        The most sweeps, or steps on a `LinearOperator`, or passes over a Dask array.
    warm_start : Fit or array_like, optional
        An earlier fit, or coefficients, to start from.
    workers : int, default 1
        Threads, with -1 for all cores. The result has the same bits for any number.
    offset : float or array_like of shape (n,) or (n, outputs), optional
        Added to the scores, such as the logarithm of a count's exposure. The fit's predictions then need one too.
    positive : bool or array_like of bool, default False
        True, or a mask of the columns whose coefficients may not be negative.
    mix : float, default 1
        From 0 to 1. Below 1 the penalty is the elastic net, alpha * (mix * norm(coef) + (1 - mix) / 2 * sum(coef**2)),
        whose squares leave out the columns of weight 0.
    penalty : {"lasso", "mcp", "scad"}, default "lasso"
        "lasso" is the norm itself. The others are concave in each group's norm, with the threshold alpha * weight.
        They give a stationary point, and their `gap` does not prove a minimum: see `Fit`.
    gamma : float, optional
        The norm, in thresholds, from which a concave penalty is flat; by default 3 for "mcp" and 4 for "scad".

    Returns
    -------
    Fit
        The coefficients and the intercept, with the duality gap that they reached.

    Raises
    ------
    ValueError
        For values that are not finite, shapes that do not match, options that cannot be combined with each other or
        with this kind of X, and a `LinearOperator` whose `rmatvec` is not its adjoint.

    Warns
    -----
    ConvergenceWarning
        If `max_iter` or rounding stops the fit above `tol`, or unpenalised columns have no finite best coefficients.
        The fit is still returned, with `converged=False`.

    See Also
    --------
    path : Many alphas at once, which is faster than one by one.
    GroupLassoCV : Chooses alpha by cross-validation.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> X = np.array([[1.0, 1.0], [1.0, -1.0], [-1.0, 1.0], [-1.0, -1.0]])
    >>> y = X @ [3.0, 1.0]
    >>> fit = ss.solve(X, y, ss.L1(), alpha=2)
    >>> fit.coef.round(4).tolist(), fit.converged
    ([1.0, 0.0], True)

    A group is selected whole or not at all. Here the labels depend on the first of four:

    >>> X = np.random.default_rng(0).standard_normal((200, 8))
    >>> labels = np.where(X[:, 0] > X[:, 1], "yes", "no")
    >>> groups = ss.Groups([0, 0, 1, 1, 2, 2, 3, 3])
    >>> fit = ss.solve(X, labels, groups, alpha=0.1, loss="logistic")
    >>> fit.selected.tolist(), fit.predict([[2, 0, 0, 0, 0, 0, 0, 0]]).tolist()
    ([0], ['yes'])
    """
    amounts = {"alpha": alpha, RADIUS: radius, MAX_GROUPS: max_groups}
    given = [name for name, amount in amounts.items() if amount is not None]
    if len(given) != 1:
        error = ValueError if given else TypeError
        raise error(f"solve needs exactly one of alpha, radius and max_groups, got {' and '.join(given) or 'none'}")
    model = loss, fit_intercept, standardize, ridge, q, workers, positive, mix, penalty, gamma
    options = Options.of(*model, tol, max_iter)
    if alpha is None:
        fitter = fitter_for(X, y, structure, sample_weight, options, offset=offset, task=given[0])
        if max_groups is None:
            return fit_in_ball(fitter, nonnegative(radius, RADIUS), _started(fitter, warm_start))
        return fit_on_groups(fitter, integer(max_groups, MAX_GROUPS, 0), _started(fitter, warm_start))
    if isinstance(alpha, str):
        choice(alpha, "alpha, if it is not a number,", ["noise"])
        alpha = alpha_from_noise(Call(X, y, structure, sample_weight, options, offset), 0)
    alpha = nonnegative(alpha, "alpha")
    fitter = fitter_for(X, y, structure, sample_weight, options, 1, offset, PATH, alpha if warm_start is None else 0.0)
    _started(fitter, warm_start)
    fits = fitter.readable(fitter.fits(np.array([alpha])))
    fitter.warn_of_failure(fits)
    return fits[0]


def noise_alpha(
    X: MatrixLike,
    y: ArrayLike,
    structure: Structure,
    level: float = 0.05,
    *,
    n_alphas: Integer = 100,
    eps: float = 1e-2,
    rng: Seed = None,
    **options: Unpack[ModelOptions],
) -> float:
    """A penalty that pure noise would pass in only about `level` of the samples, without cross-validation.

    It follows the path down for as long as alpha stays above the (1 - level) quantile of
    dual_norm(X.T @ (residuals * signs)) / n, and returns `alpha_max` if even that does not. A permutation
    test at the empty model corrects for skewed noise, such as unbalanced labels. The rule is approximate,
    and aims at selecting groups, not at the best prediction.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Samples as rows, of any kind that `solve` takes but a Dask array.
    y : array_like of shape (n,) or (n, outputs)
        As in `solve`, for any loss.
    structure : Structure
        It defines the norm.
    level : float, default 0.05
        About this share of samples of pure noise would have some group selected.
    n_alphas : int, default 100
        The number of alphas to choose from.
    eps : float, default 0.01
        The ratio of the smallest of them to `alpha_max`.
    rng : int or numpy.random.Generator, optional
        A seed or a generator, for the signs and the permutations.
    **options
        The keyword arguments of `alpha_max`.

    Returns
    -------
    float
        One of the alphas of the path.

    Raises
    ------
    ValueError
        For `mix` below 1, `Entropy` or a Dask array.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((200, 10))
    >>> y = 3 * X[:, 0] + rng.standard_normal(200)
    >>> ss.solve(X, y, ss.L1(), ss.noise_alpha(X, y, ss.L1(), 0.01, rng=0)).selected.tolist()
    [0]
    """
    level = number(level, "level", 1e-4, 1)
    if unknown := options.keys() - ModelOptions.__optional_keys__:
        raise TypeError(f"noise_alpha takes the options of alpha_max, and {min(unknown)!r} is not one of them")
    weights, offset = options.pop("sample_weight", None), options.pop("offset", None)
    return alpha_from_noise(Call(X, y, structure, weights, Options.of(**options), offset), rng, level, n_alphas, eps)


def alpha_from_noise(call: Call, rng: Seed, level: float = 0.05, n_alphas: Integer = 100, eps: float = 1e-2) -> float:
    steps = grid(n_alphas, eps)
    fitter = Fitter(prepare(call._replace(options=replace(call.options, max_iter=MAX_ITER), task=NOISE)))
    return choose_alpha(fitter.solver, fitter.setting.has_offset, fitter.alpha_max * steps, level, rng)


def grid(n_alphas: Integer, eps: float) -> Floats:
    """`n_alphas` values from 1 down to eps, evenly spaced in the logarithm."""
    limits.require(n_alphas := integer(n_alphas, "n_alphas"), limits.PATH_LENGTH, "n_alphas")
    return np.geomspace(1, number(eps, "eps", 0, 1, "(]"), n_alphas)


def checked_alphas(alphas: ArrayLike) -> Floats:
    alphas = nonnegative_vector(alphas, "alphas")
    limits.require(len(alphas), limits.PATH_LENGTH, "the length of alphas")
    return alphas


def _in_column_order(start: Fit | ArrayLike, names: Names | None, shape: tuple[int, ...]) -> Fit | ArrayLike:
    """A start follows the labels of its columns. A fit on other columns is still a start, by position."""
    if not isinstance(start, Fit):
        order = order_for(entry_names(start), names, "warm_start")
        return start if order is None else finite_array(start, "warm_start")[..., order]
    known = start.setting.feature_names
    if known is None or names is None or known == names or start.coef.shape != shape:
        return start
    place = {name: index for index, name in enumerate(known)}
    return start.coef[..., [place[name] for name in names]] if place.keys() == set(names) else start


def _started(fitter: Fitter, start: Fit | ArrayLike | None) -> Fit | ArrayLike | None:
    """Gives the fitter its start, and returns that in the order of the columns."""
    if start is not None:
        if fitter.solver.problem.design:  # the coefficients of kernels belong to rows
            start = _in_column_order(start, fitter.column_names, fitter.coef_shape)
        fitter.start_from(start)
    return start


def path(
    X: MatrixLike,
    y: ArrayLike,
    structure: Structure,
    *,
    alphas: ArrayLike | None = None,
    n_alphas: Integer = 100,
    eps: float = 1e-2,
    loss: str | BaseLoss = "squared",
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    ridge: float = 0.0,
    standardize: Standardize = False,
    q: float = 1,
    tol: float = 1e-6,
    max_iter: Integer = MAX_ITER,
    warm_start: Fit | ArrayLike | None = None,
    progress: bool = False,
    duals: bool = True,
    workers: Integer = 1,
    offset: ArrayLike | None = None,
    positive: bool | ArrayLike = False,
    mix: float = 1.0,
    penalty: str = "lasso",
    gamma: float | None = None,
) -> Path:
    """`solve` at each of `alphas`, or at `n_alphas` values from `alpha_max` down to eps * alpha_max.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Samples as rows, of any kind that `solve` takes.
    y : array_like of shape (n,) or (n, outputs)
        A value or a label for each row.
    structure : Structure
        It defines the norm.
    alphas : array_like, optional
        The penalties, in any order. The fits are computed from the largest down, each starting from the last.
    n_alphas : int, default 100
        Without `alphas`, their number. They are evenly spaced in the logarithm.
    eps : float, default 0.01
        Without `alphas`, the ratio of the last to the first. `Entropy` has no `alpha_max`, and starts near its prior.
    loss, fit_intercept, sample_weight, offset, positive : optional
        The loss and the model, as in `solve`.
    ridge, standardize, q, mix, penalty, gamma : optional
        The penalty, as in `solve`.
    tol, max_iter, warm_start, workers : optional
        As in `solve`. `tol` and `max_iter` hold for each alpha, and `warm_start` serves the largest.
    progress : bool, default False
        Show a bar. It needs the `progress` extra.
    duals : bool, default True
        False leaves each `Fit.dual` empty, which saves n numbers a fit. The gaps are the same, but a Cox fit then has
        no baseline hazard.

    Returns
    -------
    Path
        The fits, in the order of `alphas`.

    Warns
    -----
    ConvergenceWarning
        Once, for all the fits that have `converged=False`.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> X = np.array([[1.0, 1.0], [1.0, -1.0], [-1.0, 1.0], [-1.0, -1.0]])
    >>> y = X @ [3.0, 1.0]
    >>> ss.path(X, y, ss.L1(), alphas=[4, 2, 0.5]).coefs.round(4).tolist()
    [[0.0, 0.0], [1.0, 0.0], [2.5, 0.5]]
    """
    model = loss, fit_intercept, standardize, ridge, q, workers, positive, mix, penalty, gamma
    options = Options.of(*model, tol, max_iter, progress, duals)
    values = grid(n_alphas, eps) if alphas is None else checked_alphas(alphas)
    least_alpha = float(values.min()) if alphas is not None and warm_start is None else 0.0
    fitter = fitter_for(X, y, structure, sample_weight, options, len(values), offset, PATH, least_alpha)
    _started(fitter, warm_start)
    return fit_path(fitter, values * fitter.alpha_max if alphas is None else values, is_read=True)
