"""The penalty from the noise: how often it selects on pure noise, and how it compares with 5-fold CV."""

from harness import data_folder, duration, table, timed, versus  # isort: skip

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from scipy.special import expit
from sklearn.model_selection import KFold, StratifiedKFold

import structsparse as ss
from structsparse.fitting.noise import Noise

N, D, SIZE, LEVEL, RUNS = 200, 1000, 5, 0.05, 1000
PROBLEMS = 20
OTHER_RUNS, REAL_RUNS, REAL_SPLITS, RELAX = 200, 10, 4, 0.25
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


def simulated(case: str, score: np.ndarray) -> tuple[np.ndarray, Any, dict[str, np.ndarray]]:
    """y for these scores, which have a column for each output; its loss; and its weights or offset."""
    n, first = len(score), score[:, 0]
    mean, mixing = np.exp(first), rng.gamma(2, 0.5, n)
    exposure, trials = rng.lognormal(0, 1, n), rng.integers(1, 50, n)
    time, end, start = rng.exponential(1 / mean), rng.exponential(1, n), rng.exponential(0.5, n)
    claims = rng.poisson(mean / 2)
    return {
        "counts": (rng.poisson(mean * mixing), "poisson", {}),
        "counts, variance 20 times the mean": (rng.poisson(4 * mean * rng.gamma(0.2, 5, n)), "poisson", {}),
        "counts with exposures": (rng.poisson(exposure * mean * mixing), "poisson", {"offset": np.log(exposure)}),
        "negative binomial": (rng.poisson(mean * mixing), ss.losses.NegativeBinomial(2), {}),
        "Gamma": (mean * mixing, "gamma", {}),
        "Tweedie": (rng.gamma(2 * claims), ss.losses.Tweedie(1.5), {}),
        "binomial shares": (rng.binomial(trials, expit(first - 2)) / trials, "binomial", {"sample_weight": trials}),
        "Cox": (np.c_[np.minimum(time, end), time <= end], "cox", {}),
        "Cox, late entry": (ss.Survival(start + np.minimum(time, end), time <= end, start=start), "cox", {}),
        "classes": (np.argmax(score + rng.gumbel(size=score.shape), axis=1), "multinomial", {}),
        "responses": (score + rng.standard_t(4, score.shape), "squared", {}),
        "Huber": (first + rng.standard_t(2, n), "huber", {}),
        "quantile 0.8": (first + rng.standard_t(2, n), ss.losses.Quantile(0.8), {}),
        "hinge": (2 * first + rng.logistic(size=n) > 0, "hinge", {}),
    }[case]


OTHER_CASES = (
    *("counts", "counts, variance 20 times the mean", "counts with exposures", "negative binomial", "Gamma", "Tweedie"),
    *("binomial shares", "Cox", "Cox, late entry", "classes", "responses", "Huber", "quantile 0.8", "hinge"),
)


def with_signal(X: np.ndarray, groups: ss.Groups, true: np.ndarray, size: float, case: str) -> np.ndarray:
    outputs = 3 if case in ("classes", "responses") else 1
    parts = [X[:, groups.members[g]] @ rng.standard_normal((groups.sizes[g], outputs)) for g in true]
    return sum(size * (part - part.mean(0)) / (part - part.mean(0)).std() for part in parts)


def other_loss_rows(cases: tuple[str, ...] = OTHER_CASES) -> Iterator[list[Any]]:
    """Half of the columns are normal, and half are indicators of a tenth of the rows."""
    groups, allowed = ss.Groups(np.arange(60) // 3), LEVEL + 2 * np.sqrt(LEVEL * (1 - LEVEL) / OTHER_RUNS)

    def selected(case: str, size: float) -> np.ndarray:
        X = np.c_[rng.standard_normal((300, 30)), rng.random((300, 30)) < 0.1]
        y, loss, more = simulated(case, with_signal(X, groups, np.array([0, 1, 19]), size, case))
        return ss.solve(X, y, groups, "noise", loss=loss, standardize=True, **more).group_norms > 0

    for case in cases:
        rate = np.mean([selected(case, 0).any() for _ in range(OTHER_RUNS)])
        found = np.mean([selected(case, 0.5) for _ in range(PROBLEMS)], 0)
        yield [case, f"{rate:.3f}" + ", MISSED" * bool(rate > allowed), found[[0, 1, 19]].sum(), found[2:19].sum()]


def trial(X: np.ndarray, y: np.ndarray, n: int, groups: ss.Groups, loss: str, true: np.ndarray) -> list[float]:
    """The fall in test loss of the rule, its relaxed fit and CV; the true and other groups of both; and their times."""
    train, test = np.split(rng.permutation(len(X)), [n])
    fixed, crossed, options = {
        "cox": (ss.GroupLassoCox, ss.GroupLassoCoxCV, {}),
        "multinomial": (ss.GroupLassoClassifier, ss.GroupLassoClassifierCV, {}),
    }.get(loss, (ss.GroupLasso, ss.GroupLassoCV, {"loss": loss}))
    options |= {"groups": groups, "standardize": False, "tol": 1e-4}
    models = fixed(alpha="noise", relax=RELAX, **options), crossed(n_alphas=30, **options)
    seconds, (relaxed, by_folds) = zip(*(timed(partial(each.fit, X[train], y[train])) for each in models), strict=True)
    empty, plain = (fixed(alpha=alpha, **options).fit(X[train], y[train]) for alpha in (1e6, relaxed.alpha_))

    def test_loss(model: Any) -> float:
        scores, nothing = model.fits_[0].decision_function(X[test]), np.zeros((len(test), 1))
        return ss.solve(nothing, y[test], ss.L1(), 1.0, loss=loss, offset=scores, fit_intercept=False).deviance

    chosen = [np.isin(each.fits_[0].selected, true) for each in (relaxed, by_folds)]
    gains = [test_loss(empty) - test_loss(each) for each in (plain, relaxed, by_folds)]
    return [*gains, *(each.sum() for each in chosen), *((~each).sum() for each in chosen), *seconds]


def real_rows(folder: Path) -> Iterator[list[Any]]:
    def loaded(name: str) -> tuple[np.ndarray, ss.Groups, Any]:
        data = np.load(folder / f"{name}.npz")
        X = (data["X"] - data["X"].mean(0)) / np.maximum(data["X"].std(0), 1e-12)
        return X, ss.Groups(data["groups"] if "groups" in data else np.arange(X.shape[1]), "sqrt_size"), data

    def row(label: str, trials: list[list[float]]) -> list[Any]:
        gains, true, others, seconds = np.split(np.mean(trials, 0), [3, 5, 7])
        counts = "{:.1f} / {:.1f}".format(*true) * bool(true.any()), "{:.2f} / {:.1f}".format(*others)
        return [label, *(f"{gain / gains[2]:.2f}" for gain in gains[:2]), *counts, f"{seconds[1] / seconds[0]:.1f}x"]

    for name in "dna", "krvskp":
        X, groups, _ = loaded(name)
        common = [g for g, columns in enumerate(groups.members) if np.abs(X[:, columns]).max() < 4]
        for case, size in ("counts", 0.4), ("Cox", 0.4), ("classes", 0.5):
            trials = []
            for _ in range(REAL_RUNS):
                true = rng.choice(common, 3, replace=False)
                y, loss, _ = simulated(case, with_signal(X, groups, true, size, case))
                trials.append(trial(X, y, 400, groups, loss, true))
            yield row(f"{name}, {case}", trials)
    for name, loss, n in (
        ("dna", "multinomial", 1000),
        ("pbc", "cox", 200),
        ("rotterdam", "cox", 1000),
        ("yeast", "squared", 400),
    ):
        X, groups, data = loaded(name)
        y = np.c_[data["time"], data["event"]] if loss == "cox" else data["Y" if "Y" in data else "y"]
        yield row(f"{name}, its own y", [trial(X, y, n, groups, loss, np.empty(0)) for _ in range(REAL_SPLITS)])


if __name__ == "__main__":
    table(["Pure noise", "Selects anything", "Allowed"], rate_rows())
    table(
        ["Noise rule / CV", "True groups of 3", "False groups", "Test error", "Time", "Ratio (target)"],
        signal_rows(),
    )
    table(["y", "Selects anything in pure noise", "True groups of 3", "Others"], other_loss_rows())
    if folder := data_folder():
        table(["Design, y", "Gain", "Relaxed", "True groups, rule / CV", "Others", "Speed"], real_rows(folder))
