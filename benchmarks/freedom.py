"""Degrees of freedom: what keeping the columns costs fits that never ask, and how near `df` is to the divergence."""

from harness import duration, table, timed  # isort: skip

from collections.abc import Iterator
from unittest import mock

import numpy as np

import designs
import structsparse as ss
from structsparse.fitting import kept
from structsparse.fitting.fitter import Fitter

MAX_COST = 0.1
PATHS = [
    (100, 20, 5, "squared", "C"),
    (200, 2000, 5, "squared", "C"),
    (1000, 5000, 1, "squared", "C"),
    (1000, 5000, 5, "squared", "F"),
    (20_000, 200, 5, "squared", "C"),
    (5000, 400, 5, "logistic", "C"),
    (50_000, 100, 5, "logistic", "C"),
    (20_000, 250, 5, "poisson", "F"),
    (50_000, 240, 20, "poisson", "sparse"),
]
SOLVES = [
    *PATHS,
    (5000, 50, 5, "squared", "F"),
    (100_000, 30, 5, "squared", "C"),
    (100_000, 30, 5, "squared", "F"),
]
SOLVE_ALPHA = 0.1  # of alpha_max
rng = np.random.default_rng(0)


def response(X: np.ndarray, loss: str) -> np.ndarray:
    signal = X[:, :20] @ rng.standard_normal(20)
    signal = (signal - signal.mean()) / signal.std()
    if loss == "cox":
        return np.c_[rng.exponential(np.exp(-signal)), rng.random(len(signal)) < 0.7]
    if loss == "multinomial":
        return np.argmax(np.outer(signal, [-1, 0, 1]) + rng.gumbel(size=(len(signal), 3)), axis=1)
    if loss == "poisson":
        return rng.poisson(np.exp(signal))
    return 2 * signal + rng.logistic(size=len(signal)) > 0 if loss == "logistic" else rng.normal(signal)


def cost_row(n: int, d: int, size: int, loss: str, order: str, is_path: bool = True) -> list[object]:
    if order == "sparse":
        X = designs.rating_factors(rng, n, np.full(d // size, size))
    else:
        X = designs.autoregressive(rng, n, d, order=order)
    y, groups, readable = response(X, loss), ss.Groups(np.arange(d) // size), Fitter.readable
    keeping, whole = [], []
    alpha = SOLVE_ALPHA * ss.alpha_max(X, y, groups, loss=loss)

    def fitted() -> ss.Path | list[ss.Fit]:
        return ss.path(X, y, groups, loss=loss) if is_path else [ss.solve(X, y, groups, alpha, loss=loss)]

    def clocked(*given: object) -> object:
        seconds, fits = timed(lambda: readable(*given))
        keeping.append(seconds)
        return fits

    with mock.patch.object(Fitter, "readable", clocked):
        while sum(whole) < 0.2 or len(whole) < 2:
            seconds, path = timed(fitted)
            whole.append(seconds)
    share = min(keeping) / (min(whole) - min(keeping))
    exact = sum(fit.summary().sees_correlations for fit in path[::10])
    cells = duration(min(whole)), f"{share:.1%}" + ", MISSED" * (share > MAX_COST), f"{exact} of {len(path[::10])}"
    return [f"{n} x {d}, {order}, groups of {size}, {loss}", *cells]


def error_rows() -> Iterator[list[object]]:
    """The largest ratio to the divergence along a path, either way."""
    for name, X in {
        "splines": designs.splines(rng, 2000, 8, 6),
        "correlation 0.9": designs.equicorrelated(rng, 2000, 48, 0.9),
    }.items():
        for loss in "squared", "logistic", "poisson", "multinomial", "cox":
            y, ratios = response(X, loss), []
            for owner, limit, value in (
                (kept, "MAX_ENTRIES", kept.MAX_ENTRIES),
                (kept, "MAX_ENTRIES", 0),
                (ss.limits, "SPECTRUM_SIDE", 0),
            ):
                with mock.patch.object(owner, limit, value):
                    path = ss.path(X, y, ss.Groups(np.arange(48) // 6), loss=loss, n_alphas=8, standardize=True)[1:]
                logs = np.log(path.dfs / [fit.divergence(X, y) for fit in path])
                ratios.append(f"{np.exp(logs[np.abs(logs).argmax()]):.2f}")
            yield [f"{name}, {loss}", *ratios]


if __name__ == "__main__":
    table(
        ["Path of 100 alphas", "Time", "Keeping the columns (target 10%)", "Fits that see correlation"],
        [cost_row(*each) for each in PATHS],
    )
    table(
        ["One solve", "Time", "Keeping the columns (target 10%)", "Fits that see correlation"],
        [cost_row(*each, is_path=False) for each in SOLVES],
    )
    table(["2000 x 48", "With the copy", "With the Gram matrix", "With neither"], error_rows())
