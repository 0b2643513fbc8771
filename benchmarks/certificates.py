"""Certificates on four public data sets: delta = 0.05, 80% of the rows, mean of 20 splits. Needs --data."""

from harness import data_folder, duration, table, timed  # isort: skip

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import structsparse as ss

# Published: the best PAC-Bayes bound in Biggs and Guedj (AISTATS 2023), for a randomised classifier.
PUBLISHED_AND_TARGET = {
    "adult": (0.211, 0.200),
    "mushroom": (0.055, 0.015),
    "spambase": (0.306, 0.130),
    "krvskp": (0.164, 0.110),
}
SPLITS = 20


def scaled(name: str, X: np.ndarray) -> np.ndarray:
    """By constants, not by statistics of the rows."""
    if name == "adult":
        X[:, X.max(0) > 1] /= [100, 1.5e6, 16, 1e5, 5e3, 100]
    if name == "spambase":
        caps = np.r_[np.ones(54), 9, 9, 9]
        X = np.minimum(np.log1p(X), caps) / caps
    return X


def row(name: str, folder: Path) -> list[Any]:
    data = np.load(folder / f"{name}.npz")
    X, y, groups, results = scaled(name, data["X"]), data["y"], ss.Groups(data["groups"]), []
    for seed in range(SPLITS):
        train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [int(0.8 * len(y))])
        seconds, card = timed(partial(ss.fit_certified, X[train], y[train], groups))
        held = ss.certify(card, X[test], y[test], method="holdout")
        results.append([card.certificate.bound, held.training_error, held.bound, np.count_nonzero(card.coef), seconds])
    (bound, error, limit, columns, _), (published, target) = np.mean(results, 0), PUBLISHED_AND_TARGET[name]
    goal = f"{target:.3f}" + ", MISSED" * bool(bound > target)
    return [
        name,
        published,
        goal,
        *(f"{value:.4f}" for value in (bound, error, limit)),
        columns,
        duration(np.max(results, 0)[-1]),
    ]


if __name__ == "__main__" and (folder := data_folder()):
    header = [
        "Data",
        "Published",
        "Target",
        "Certificate",
        "Test error",
        "Hold-out limit",
        "Columns",
        "Slowest fit",
    ]
    table(header, (row(name, folder) for name in PUBLISHED_AND_TARGET))
