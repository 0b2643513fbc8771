"""Plots. Each takes an optional Axes and returns the one it drew on. They need the `plot` extra."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ._base.checks import integer
from ._base.report import cell, confidence
from .bounds import Comparison
from .certificates import certify
from .solvers import Path

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LONGEST_NAME = 34
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # names are text, whatever they contain


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "plots need matplotlib: install structsparse with its 'plot' extra, structsparse[plot]"
        ) from error
    return pyplot.subplots(figsize=(8, 4.5), layout="constrained")[1]


def _require(value: Any, name: str, fitting: bool, kind: str) -> None:
    if not fitting:
        raise TypeError(f"{name} must be {kind}, got {type(value).__name__}")


def _short(name: Any) -> str:
    text = cell(name)
    return text if len(text) <= LONGEST_NAME else f"{text[: LONGEST_NAME // 2]}\u2026{text[1 - LONGEST_NAME // 2 :]}"


def _legend(ax: "Axes", handles: Sequence[Any], names: Sequence[str]) -> None:
    # The names go in afterwards, since a leading underscore would hide an entry.
    legend = ax.legend(
        handles, ["-"] * len(names), loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small"
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **PLAIN)


def _alpha_axis(ax: "Axes", alphas: Any) -> None:
    if np.min(alphas) > 0:
        ax.set_xscale("log")
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("alpha")


def path(fits: Path, ax: "Axes | None" = None, *, top: int = 10) -> "Axes":
    """Each group's norm along a path. The `top` groups with the most area under their curve are named."""
    _require(fits, "fits", isinstance(fits, Path), "a Path")
    top, ax = integer(top, "top", 0), _axes(ax)
    ordered = Path(tuple(sorted(fits, key=lambda fit: fit.alpha)))
    used = np.unique(np.concatenate([fit.selected for fit in ordered]))
    norms = np.array([fit.group_norms[used] for fit in ordered])
    ranking = np.argsort(-norms.sum(0), kind="stable")
    named, others = ranking[:top], ranking[top:]
    grey = ax.plot(ordered.alphas, norms[:, others], color="0.8", linewidth=0.6) if len(others) else []
    handles = [ax.plot(ordered.alphas, norms[:, k], linewidth=1.6)[0] for k in named]
    names = [_short(name) for name in fits[0].structure._operator_names(used[named], fits[0].setting.feature_names)]
    if len(used):
        _legend(ax, handles + grey[:1], names + [f"{len(others)} others"] * bool(grey))
    _alpha_axis(ax, ordered.alphas)
    outputs = fits[0].setting.outputs
    ax.set_ylabel(f"group norm over {outputs} outputs" if outputs > 1 else "group norm")
    return ax


def cross_validation(estimator: Any, ax: "Axes | None" = None) -> "Axes":
    """A fitted CV estimator's mean score, one standard error either side, and the alpha it chose."""
    _require(
        estimator,
        "estimator",
        hasattr(estimator, "cv_mean_"),
        "a fitted GroupLassoCV, GroupLassoClassifierCV or GroupLassoCoxCV",
    )
    ax, alphas, mean, error = _axes(ax), estimator.alphas_, estimator.cv_mean_, estimator.cv_stderr_
    handles = [
        ax.plot(alphas, mean, color="C0")[0],
        ax.fill_between(alphas, mean - error, mean + error, color="C0", alpha=0.2, linewidth=0),
        ax.axvline(estimator.alpha_, color="C3", linestyle="--"),
    ]
    chosen = f"alpha = {estimator.alpha_:.3g}: {len(estimator.selected_groups_)} groups"
    _legend(ax, handles, ["mean over folds", "one standard error", chosen])
    _alpha_axis(ax, alphas)
    scoring = estimator.scoring or estimator._criterion
    ax.set_ylabel(f"{scoring if isinstance(scoring, str) else 'score'} (higher is better)", **PLAIN)
    return ax


def bounds(comparison: Comparison, ax: "Axes | None" = None) -> "Axes":
    """The bounds of `bounds.compare` beside the sampled distribution, whose mean they bound."""
    _require(comparison, "comparison", isinstance(comparison, Comparison), "the result of bounds.compare")
    sampled = comparison.complexity
    if not 0 < sampled.estimate < np.inf:
        raise ValueError(f"comparison has nothing to plot: its complexity is {sampled.estimate}")
    ax, entries = _axes(ax), sorted(comparison.bounds.items(), key=lambda entry: entry[1])
    edges = np.linspace(sampled.samples.min() * 0.99, sampled.samples.max() * 1.01, 41)
    handles = [ax.stairs(np.histogram(sampled.samples, edges)[0], edges, fill=True, color="0.8")]
    lines = [ax.axvline(sampled.estimate, color="black")]
    lines += [ax.axvline(value, color=f"C{k}", linestyle="--") for k, (_, value) in enumerate(entries)]
    names = [f"{name}: {value / sampled.estimate:.2f}x" for name, value in entries]
    _legend(ax, [*handles, *lines], [f"{sampled.draws} draws", f"their mean: {sampled.estimate:.3g}", *names])
    ax.set(xlabel="Rademacher complexity", ylabel="draws", xlim=(0, None))
    return ax


def kernel_weights(estimator: Any, ax: "Axes | None" = None, *, top: int = 20) -> "Axes":
    """A fitted multiple-kernel estimator's `top` largest weights, averaged over classes if there are many."""
    _require(estimator, "estimator", hasattr(estimator, "kernel_weights_"), "a fitted multiple-kernel estimator")
    weights = np.atleast_2d(estimator.kernel_weights_).mean(0)
    ranking, top, ax = np.argsort(-weights, kind="stable"), integer(top, "top"), _axes(ax)
    names = [_short(name) for name in estimator.structure_._operator_names(ranking[:top], None)]
    ax.barh(range(len(names)), weights[ranking[:top]])
    if len(rest := ranking[top:]):
        ax.barh(len(names), weights[rest].sum(), color="0.7")
        names.append(f"{len(rest)} others, together")
    ax.set_yticks(range(len(names)), names, **PLAIN)
    ax.yaxis.set_inverted(True)
    ax.set_xlabel("kernel weight")
    return ax


def certificates(fits: Path, X: Any, y: Any, ax: "Axes | None" = None, **options: Any) -> "Axes":
    """The certificate and the training error along a path. `options` go to `certify`."""
    _require(fits, "fits", isinstance(fits, Path), "a Path")
    ordered = Path(tuple(sorted(fits, key=lambda fit: fit.alpha)))
    results, ax = certify(ordered, X, y, **options), _axes(ax)
    handles = [
        ax.plot(ordered.alphas, [result.bound for result in results])[0],
        ax.plot(ordered.alphas, [result.training_error for result in results])[0],
        ax.axhline(results[0].constant_error, color="0.5", linestyle=":"),
    ]
    measured = "hold-out error" if results[0].method == "holdout" else "training error"
    _legend(ax, handles, [f"{confidence(results[0].delta)} certificate", measured, "best constant"])
    _alpha_axis(ax, ordered.alphas)
    ax.set(ylabel=results[0].loss, ylim=(0, None))
    return ax
