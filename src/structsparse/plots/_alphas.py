"""Plots against alpha."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, Indices, flag, integer, warn
from .._base.report import confidence
from .._base.types import MatrixLike
from ..certificates import certify
from ..fitting import Path
from ..fitting.summary import _members
from ..structures import Kernels
from ._drawing import PLAIN, UNNAMED, axes, counted, legend, log_axis, require, sample_line, short, style

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

    from ..estimators.cross_validation import CrossValidated

CROSS_VALIDATED = "a fitted GroupLassoCV, GroupLassoClassifierCV or GroupLassoCoxCV"


def _alpha_axis(ax: Axes, alphas: Floats) -> None:
    if alphas.min() > 0:
        log_axis(ax)
    elif alphas.max() > 0:  # linear only between 0 and the next alpha
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min(), linscale=0.3)
        ax.set_xlim(0, alphas.max())
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("alpha")


def _ascending(fits: Path) -> Path:
    if not len(fits):
        raise ValueError("fits is an empty path: there is nothing to plot")
    return Path(tuple(sorted(fits, key=lambda fit: fit.alpha)))


def _choice(ax: Axes, estimator: CrossValidated) -> dict[Artist, str]:
    """The line at the chosen alpha, and its name. A refitted copy has left the grid, and gets none."""
    if estimator.alpha_ not in estimator.alphas_:
        return {}
    line = ax.axvline(estimator.alpha_, color="black", linestyle="--", linewidth=1)
    return {line: f"alpha = {estimator.alpha_:.3g}: {counted(len(estimator.selected_groups_), 'group')}"}


def _paths(fits: Path | CrossValidated) -> list[Path]:
    """One, or one for each class against the rest."""
    if isinstance(fits, Path):
        return [_ascending(fits)]
    require(fits, "fits", hasattr(fits, "cv_mean_"), f"a Path or {CROSS_VALIDATED}")
    if not fits._paths:
        raise ValueError("fits was saved by an earlier version, which kept no path; fit it again")
    if not all(each.converged for each in fits._paths):
        warn("some fits on the estimator's path did not converge; raise max_iter or cv_tol")
    return [_ascending(each) for each in fits._paths]


def _coefficients(paths: list[Path], ranking: Indices, scaled: bool) -> tuple[Floats, Indices]:
    """A column for each coefficient that is ever used, and the best rank among the groups that hold it."""
    first = paths[0][0]
    width = first._coef.shape[-1]
    ranks = np.full(width, len(ranking))
    for rank, members in enumerate(_members(first, ranking)):
        ranks[members] = np.minimum(ranks[members], rank)
    curves = []
    columns = []
    for each in paths:
        coefs = each.sparse_coefs
        used = np.unique(coefs.indices[coefs.data != 0])
        columns.append(used % width)
        curves.append(coefs[:, used].toarray() * (first._stds("a path")[used % width] if scaled else 1))
    return np.hstack(curves), ranks[np.concatenate(columns)]


def path(fits: Path | CrossValidated, ax: Axes | None = None, *, top: int = 10, coefficients: bool = False) -> Axes:
    """Each group's norm along a path, on the scale that was penalised.

    Parameters
    ----------
    fits : Path or estimator
        Of a fitted CV estimator, the path on all rows is drawn down to half of `best_alpha_`.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default a new figure.
    top : int
        How many groups are named: those with the most area under their curve, or for an estimator the largest
        at the alpha that it chose. The others are grey.
    coefficients : bool
        Draw the signed coefficients instead, each in the colour of the first named group that holds it.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was drawn on.

    Raises
    ------
    ValueError
        For the coefficients of `Kernels`, which belong to rows.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 8))
    >>> y = X[:, :5] @ [2, -2, 1, 1, 0.6] + rng.standard_normal(100)
    >>> groups = ss.Groups.from_sizes({"dose": 2, "diet": 2, "age": 1, "site": 3})
    >>> ax = ss.plots.path(ss.path(X, y, groups, standardize=True), top=3)
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['dose', 'diet', 'age', '1 other']
    """
    paths = _paths(fits)
    top = integer(top, "top", 0)
    alphas = paths[0].alphas
    setting = paths[0][0].setting
    if flag(coefficients, "coefficients") and isinstance(setting.structure, Kernels):
        raise ValueError("coefficients=True needs columns, but the coefficients of Kernels belong to rows")
    scaled = bool(setting.standardize) and setting.facts is not None  # released pickles have no spreads
    used = np.unique(np.concatenate([fit.selected for each in paths for fit in each]))
    norms = np.hypot.reduce(
        [[(fit.penalized_norms if scaled else fit.group_norms)[used] for fit in each] for each in paths]
    )
    chosen = np.zeros(len(alphas), bool) if isinstance(fits, Path) else alphas == fits.alpha_
    order = np.lexsort((-norms.sum(0), -norms[chosen].sum(0)))
    named = used[order[:top]]
    curves, ranks = _coefficients(paths, named, scaled) if coefficients else (norms, np.argsort(order))

    names = short(setting.structure._operator_names(named, setting.column_names))
    ax = axes(ax, entries=names)
    marker = "o" if alphas[0] == alphas[-1] else ""
    if (unnamed := ranks >= len(named)).any():
        ax.plot(alphas, curves[:, unnamed], marker=marker, **UNNAMED)
    entries: dict[Artist, str] = {}
    for rank, name in enumerate(names):
        # The largest lie on top. A group whose columns all went to others keeps its place in the legend.
        ax.plot(alphas, curves[:, ranks == rank], marker=marker, zorder=2 + 1 / (rank + 2), **style(rank))
        entries[sample_line(style(rank))] = name
    if others := len(used) - len(named):
        entries[sample_line(UNNAMED)] = counted(others, "other")
    if not isinstance(fits, Path):
        entries |= _choice(ax, fits)
    if entries:
        legend(ax, list(entries), list(entries.values()))
    _alpha_axis(ax, alphas)
    outputs = setting.outputs or len(paths)
    what = "coefficient" if coefficients else "group norm" + f" over {outputs} outputs" * (outputs > 1)
    ax.set_ylabel("standardized " * scaled + what)
    return ax


def cross_validation(estimator: CrossValidated, ax: Axes | None = None) -> Axes:
    """A CV estimator's mean score, one standard error over the folds either side, and the alpha it chose.

    Parameters
    ----------
    estimator : GroupLassoCV, GroupLassoClassifierCV or GroupLassoCoxCV
        A fitted one.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was drawn on.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((80, 40))
    >>> y = X[:, 0] - X[:, 1] + rng.standard_normal(80)
    >>> ss.plots.cross_validation(ss.GroupLassoCV(groups=2).fit(X, y)).get_xlabel()
    'alpha'
    """
    require(estimator, "estimator", hasattr(estimator, "cv_mean_"), CROSS_VALIDATED)
    ax = axes(ax)
    alphas, mean, error = estimator.alphas_, estimator.cv_mean_, estimator.cv_stderr_
    entries: dict[Artist, str] = {
        ax.plot(alphas, mean, color="C0")[0]: "mean over folds",
        ax.fill_between(alphas, mean - error, mean + error, color="C0", alpha=0.2, linewidth=0): "one standard error",
    }
    entries |= _choice(ax, estimator)
    legend(ax, list(entries), list(entries.values()))
    _alpha_axis(ax, alphas)
    scoring = estimator.scoring or f"minus {estimator.fits_[0].setting.loss_function.score_name}"
    ax.set_ylabel(f"{scoring if isinstance(scoring, str) else 'score'} (higher is better)").set(**PLAIN)
    return ax


def certificates(fits: Path, X: MatrixLike, y: ArrayLike, ax: Axes | None = None, **options: object) -> Axes:
    """The certificate and the training error along a path.

    Parameters
    ----------
    fits : Path
        The models, whose certificates all hold at once.
    X, y : array_like
        The rows, as for `certify`.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default a new figure.
    **options
        Passed on to `certify`, such as `delta` and `rng`.

    Returns
    -------
    matplotlib.axes.Axes
        The one that was drawn on.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((1000, 5))
    >>> y = X[:, :3] @ [3, 2, 1] + rng.standard_normal(1000) > 0
    >>> ax = ss.plots.certificates(ss.path(X, y, ss.L1(), loss="logistic", n_alphas=12), X, y, rng=0)
    >>> ax.get_legend().get_texts()[0].get_text()
    '95% certificate'
    """
    require(fits, "fits", isinstance(fits, Path), "a Path")
    ordered = _ascending(fits)
    results = certify(ordered, X, y, **options)  # type: ignore[call-overload]
    ax = axes(ax)
    handles = [
        ax.plot(ordered.alphas, [result.bound for result in results])[0],
        ax.plot(ordered.alphas, [result.training_error for result in results])[0],
        ax.axhline(results[0].constant_error, color="0.5", linestyle=":"),
    ]
    measured = "hold-out error" if results[0].method == "holdout" else "training error"
    legend(ax, handles, [f"{confidence(results[0].delta)} certificate", measured, "best constant"])
    _alpha_axis(ax, ordered.alphas)
    ax.set(ylabel=results[0].loss, ylim=(0, None))
    return ax
