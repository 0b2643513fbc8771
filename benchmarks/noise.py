"""The penalty from the noise: how often it selects on pure noise, and how it compares with 5-fold CV."""

from harness import duration, table, timed, versus  # isort: skip

from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

import structsparse as ss
from structsparse.fitting.noise import Noise

N, D, SIZE, LEVEL, RUNS = 200, 1000, 5, 0.05, 1000
PROBLEMS = 20
CASES = [("squared", 0.5, 0), ("squared", 0.15, 0), ("logistic", 1.0, 0), ("squared", 0.5, 0.5)]
GROUPS = ss.Groups(np.arange(D) // SIZE, np.ones(D // SIZE))
rng = np.random.default_rng(0)


def pure_noise(case: str) -> bool:
    X, y, structure, loss = rng.standard_normal((N, D)), rng.standard_normal(N), GROUPS, case.split(",")[0]
    if "unequal" in case:
        y *= np.exp(X[:, 0] / 2)
    if loss == "logistic":
        y = y > (1.28 if "10%" in case else 0)
    if "indicator" in case:
        X, structure = (np.arange(N)[:, None] < 18) * 1.0, ss.L1()
    return ss.noise_alpha(X, y, structure, LEVEL, loss=loss, rng=rng) < ss.alpha_max(X, y, structure, loss=loss)


def rate_rows() -> Iterator[list[Any]]:
    allowed, rare = (
        LEVEL + 2 * np.sqrt(LEVEL * (1 - LEVEL) / RUNS),
        "logistic, 10% positive, one rare indicator",
    )
    for case in (
        "squared, equal variance",
        "squared, unequal variance",
        "logistic, balanced",
        "logistic, 10% positive",
        rare,
    ):
        rate = np.mean([pure_noise(case) for _ in range(RUNS)])
        yield [case, f"{rate:.3f}", f"{allowed:.3f}" + ", MISSED" * bool(rate > allowed)]
    with mock.patch.object(Noise, "by_permutation", lambda self, pull: 0.0):
        yield [
            "the same, without the permutation test",
            f"{np.mean([pure_noise(rare) for _ in range(RUNS)]):.3f}",
            "",
        ]


def one_problem(loss: str, size: float, correlation: float) -> np.ndarray:
    X = rng.standard_normal((N + 2000, D))
    if correlation:
        X = (1 - correlation) ** 0.5 * X + correlation**0.5 * rng.standard_normal((len(X), 1))
    # With coefficients of one sign, every column shares in the signal if the columns are correlated.
    signal = X[:, : 3 * SIZE] @ rng.choice([size] if correlation else [-size, size], 3 * SIZE)
    y = signal + rng.standard_normal(len(X)) if loss == "squared" else signal + rng.logistic(size=len(X)) > 0
    fixed, crossed = (
        (ss.GroupLasso, ss.GroupLassoCV) if loss == "squared" else (ss.GroupLassoClassifier, ss.GroupLassoClassifierCV)
    )
    results = []
    folds = (KFold if loss == "squared" else StratifiedKFold)(5)
    for model in (fixed(GROUPS, "noise", standardize=False), crossed(GROUPS, cv=folds, standardize=False)):
        seconds, found = timed(partial(model.fit, X[:N], y[:N]))[0], np.array(model.selected_groups_)
        results.append(
            [
                (found < 3).sum(),
                (found >= 3).sum(),
                np.mean((model.predict(X[N:]) * 1.0 - y[N:]) ** 2),
                seconds,
            ]
        )
    return np.array(results)


def signal_rows() -> Iterator[list[Any]]:
    for loss, size, correlation in CASES:
        noise, crossed = np.mean([one_problem(loss, size, correlation) for _ in range(PROBLEMS)], 0)
        pairs = [f"{ours:.3g} / {theirs:.3g}" for ours, theirs in zip(noise[:3], crossed[:3], strict=True)]
        yield [
            f"{loss}, coefficients {size}" + f", correlation {correlation}" * bool(correlation),
            *pairs,
            f"{duration(noise[3])} / {duration(crossed[3])}",
            versus(crossed[3] / noise[3], 5),
        ]


if __name__ == "__main__":
    table(["Pure noise", "Selects anything", "Allowed"], rate_rows())
    table(
        ["Noise rule / CV", "True groups of 3", "False groups", "Test error", "Time", "Ratio (target)"],
        signal_rows(),
    )
