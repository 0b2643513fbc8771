"""The coverage of `Fit.intervals`, and the family-wise error, power and coverage of `split_inference`.

With --data, the limits on real data are compared with R's, which interval-fits.json holds.
"""

from harness import table  # isort: skip

import argparse
import json
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import expit, ndtr

import structsparse as ss
from designs import autoregressive

LEVEL = 0.05
SIZE, TRUE = 3, 3  # columns in a group, and groups with an effect
ROWS_PER_UNIT = 5
MAX_DIFFERENCE = 1e-6  # from R's limits, as a share of their width


class Model(NamedTuple):
    loss: str | ss.losses.BaseLoss
    draw: Callable[[Generator, np.ndarray], object]  # y from the scores
    effect: float  # the standard deviation of a true group's part of the scores
    has_units: bool = False
    robust: bool | None = None


def shared(rng: Generator, n: int) -> np.ndarray:
    """Normal noise with a correlation of 0.5 within a unit."""
    return (rng.standard_normal(n) + rng.standard_normal(n // ROWS_PER_UNIT).repeat(ROWS_PER_UNIT)) / np.sqrt(2)


def lifetimes(rng: Generator, scores: np.ndarray, chances: np.ndarray) -> ss.Survival:
    times, ends = -np.log(chances) * np.exp(-scores), rng.exponential(3, len(scores))
    return ss.Survival(np.ceil(50 * np.minimum(times, ends)), times < ends)


def uniforms(rng: Generator, n: int) -> np.ndarray:
    return ndtr(shared(rng, n))


MODELS = {
    "normal": Model("squared", lambda rng, f: f + rng.standard_normal(len(f)), 0.6),
    "unequal variance": Model("squared", lambda rng, f: rng.normal(f, 0.3 + 0.7 * np.abs(f)), 0.6, robust=True),
    "normal, in units": Model("squared", lambda rng, f: f + shared(rng, len(f)), 0.6, True),
    "two classes": Model("logistic", lambda rng, f: rng.random(len(f)) < expit(f), 1.0),
    "two classes, in units": Model("logistic", lambda rng, f: uniforms(rng, len(f)) < expit(f), 1.0, True),
    "counts": Model("poisson", lambda rng, f: rng.poisson(np.exp(f)), 0.5),
    "overdispersed counts": Model(
        "poisson", lambda rng, f: rng.poisson(np.exp(f + 1) * rng.gamma(2, 0.5, len(f))), 0.5
    ),
    "negative binomial": Model(
        ss.losses.NegativeBinomial(2), lambda rng, f: rng.poisson(rng.gamma(2, np.exp(f + 1) / 2)), 0.5
    ),
    "Gamma": Model("gamma", lambda rng, f: rng.gamma(2, np.exp(f)), 0.5),
    "Tweedie": Model(
        ss.losses.Tweedie(1.5), lambda rng, f: rng.gamma(rng.poisson(2 * np.exp(f / 2)), np.exp(f / 2) / 2), 0.5
    ),
    "survival": Model("cox", lambda rng, f: lifetimes(rng, f, rng.random(len(f))), 0.6),
    "survival, in units": Model("cox", lambda rng, f: lifetimes(rng, f, uniforms(rng, len(f))), 0.6, True),
}


def sample(rng: Generator, model: Model, n: int, groups: int) -> tuple[np.ndarray, object, np.ndarray, dict]:
    """X, y, the true coefficients, and the options that the model needs."""
    X, coef = autoregressive(rng, n, groups * SIZE), np.zeros((groups, SIZE))
    if model.has_units:
        X = (X + autoregressive(rng, n // ROWS_PER_UNIT, groups * SIZE).repeat(ROWS_PER_UNIT, 0)) / np.sqrt(2)
    covariance = 0.5 ** np.abs(np.arange(SIZE) - np.arange(SIZE)[:, None])
    for group in rng.choice(groups, TRUE, replace=False):
        part = rng.standard_normal(SIZE)
        coef[group] = model.effect * part / np.sqrt(part @ covariance @ part)
    options = {"row_groups": np.arange(n) // ROWS_PER_UNIT if model.has_units else None, "robust": model.robust}
    return X, model.draw(rng, X @ coef.ravel()), coef.ravel(), options


def covers(lower: np.ndarray, upper: np.ndarray, coef: np.ndarray) -> np.ndarray:
    return ((lower <= coef) & (coef <= upper))[~np.isnan(lower)]


def fixed_rows(names: list[str], runs: int) -> Iterator[list[str | float]]:
    for name in names:
        rng, model, hits = np.random.default_rng(0), MODELS[name], []
        for _ in range(runs):
            X, y, coef, options = sample(rng, model, 200, TRUE)
            fit = ss.solve(X, y, ss.L1(), 0, loss=model.loss)
            plain = {"robust": False, "row_groups": np.arange(len(X))}
            hits.append([covers(*fit.intervals(X, y, **each).T, coef).mean() for each in (options, plain)])
        yield [name, *(f"{share:.3f}" for share in np.mean(hits, 0))]


def split_rows(names: list[str], runs: int, splits: int, groups: int) -> Iterator[list[str | float]]:
    for name in names:
        rng, model, results, hits, false_hits = np.random.default_rng(0), MODELS[name], [], [], []
        for _ in range(runs):
            X, y, coef, options = sample(rng, model, 400, groups)
            structure = ss.Groups(np.arange(groups * SIZE) // SIZE)
            found = ss.split_inference(X, y, structure, loss=model.loss, splits=splits, rng=rng, **options)
            is_true, is_found = coef[::SIZE] != 0, found.pvalues <= LEVEL
            results.append([is_found[~is_true].any(), is_found[is_true].mean()])
            hits += covers(np.where(coef != 0, found.lower, np.nan), found.upper, coef).tolist()
            false_hits += covers(np.where(coef == 0, found.lower, np.nan), found.upper, coef).tolist()
        yield [name, *(f"{share:.3f}" for share in (*np.mean(results, 0), np.mean(hits), np.mean(false_hits)))]


def differences(folder: Path) -> dict[str, float]:
    """The largest distance from R's limits, as a share of their width."""
    references = json.loads(Path(__file__).with_name("interval-fits.json").read_text())
    pbc, births, claims = (np.load(folder / f"{name}.npz") for name in ("pbc", "birthwt", "insurance"))
    X, times = pbc["X"], np.c_[pbc["time"], pbc["event"]]

    def fixed(X: np.ndarray, y: np.ndarray, loss: str, offset: np.ndarray | None = None) -> np.ndarray:
        return ss.solve(X, y, ss.L1(), 0, loss=loss, offset=offset).intervals(X, y, offset=offset)

    chosen = ss.solve(X[::2], times[::2], ss.L1(), 0.1, loss=ss.losses.Cox(ties="breslow"), standardize=True)
    assert chosen.selected.tolist() == references["pbc, split"]["selected"]
    found = {
        "pbc": fixed(X, times, "cox"),
        "birthwt": fixed(births["X"][:, 6:], births["y_binary"], "logistic"),
        "insurance": fixed(claims["X"], claims["y"], "poisson", claims["offset"]),
        "pbc, split": chosen.refit(X[1::2], times[1::2]).intervals(X[1::2], times[1::2])[chosen.selected],
    }
    expected = {name: np.array(references[name]["limits"]) for name in found}
    return {name: np.max(np.abs(found[name] - ends) / np.diff(ends)) for name, ends in expected.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--only", choices=["fixed", "split", "R"])
    parser.add_argument("--data", type=Path, help="the folder of pbc.npz, birthwt.npz and insurance.npz")
    parser.add_argument("--runs", type=int, default=50, help="of split_inference; a fixed model gets twice as many")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--groups", type=int, default=100)
    given = parser.parse_args()
    warnings.filterwarnings("ignore", "y varies more")
    if given.data and given.only in (None, "R"):
        gaps = differences(given.data)
        table(["Data", "Distance from R's limits, in widths"], ([name, f"{gap:.1e}"] for name, gap in gaps.items()))
        if not all(gap <= MAX_DIFFERENCE for gap in gaps.values()):
            raise SystemExit("The limits are not R's.")
    if given.only in (None, "fixed"):
        rows = fixed_rows(given.models, 2 * given.runs)
        table(["y, 200 x 9", "coverage of 95% limits", "with the model's variance alone"], rows)
    if given.only in (None, "split"):
        rows = split_rows(given.models, given.runs, given.splits, given.groups)
        heads = ["family-wise error", "power", "coverage, true groups", "coverage, false groups"]
        table([f"y, 400 x {SIZE * given.groups}, {given.splits} splits", *heads], rows)
