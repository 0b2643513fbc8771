"""Draws the pictures of the docs and the README, from made-up data, scikit-learn's own and the benchmarks' tables.

Usage: draw.py [FOLDER]   (by default this file's)
"""

import re
import sys
from pathlib import Path
from textwrap import fill

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_breast_cancer

import structsparse as ss

DPI = 90
PALETTE = 64  # colours, which keeps the files small
DOCS = Path(__file__).parents[1]
RACES = "Real and hard data", "Ordinary data", "Counts, survival and several outputs"
RATIO_COLUMNS = {"At equal accuracy": 0, "At each library's default tolerance": 1}


def clinical() -> Figure:
    rng = np.random.default_rng(1)
    n = 600
    patients = pd.DataFrame(
        {
            "arm": pd.Categorical(rng.choice(["placebo", "drug"], n), ["placebo", "drug"]),
            "stage": pd.Categorical(rng.choice(["I", "II", "III", "IV"], n)),
            "site": rng.choice(list("ABCDE"), n),
            "sex": rng.choice(["f", "m"], n),
            "age": rng.normal(60, 10, n),
            "albumin": rng.normal(3.5, 0.4, n),
            "weight": rng.normal(75, 12, n),
        }
    )
    stages = patients["stage"].astype(str)
    risk = stages.map({"I": 0, "II": 0.3, "III": 0.8, "IV": 1.3}) - 0.6 * (patients["arm"] == "drug")
    risk += 0.04 * (patients["age"] - 60) - 0.7 * (patients["albumin"] - 3.5)
    years = rng.exponential(8 * np.exp(-risk))
    follow_up = rng.uniform(3, 10, n)
    outcomes = ss.Survival(np.minimum(years, follow_up), years <= follow_up)
    model = ss.GroupLassoCoxCV().fit(patients, outcomes)

    figure = Figure((11, 3.8), DPI, layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[5, 4])
    ss.plots.summary(model, left)
    ss.plots.survival(model, patients, right, labels="stage " + stages).set_xlabel("years")
    return figure


def pathways() -> Figure:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 1500))
    sets = {f"pathway {k + 1}": range(5 * k, min(5 * k + 7, 1500)) for k in range(300)}
    effects = {16: 0.55, 120: 0.45, 241: 0.4, 77: 0.25}
    y = sum(size * X[:, 5 * k : 5 * k + 7].sum(axis=1) for k, size in effects.items()) + rng.standard_normal(200)
    groups = ss.Groups(sets)

    figure = Figure((11, 3.8), DPI, layout="constrained")
    left, right = figure.subplots(1, 2)
    ss.plots.stability(ss.stability_selection(X, y, groups, rng=0), left, top=12)
    ss.plots.pvalues(ss.group_pvalues(X, y, groups, rng=0), right, top=12)
    return figure


def path() -> Figure:
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    measured = [name.removeprefix("mean ").removeprefix("worst ").removesuffix(" error") for name in X.columns]
    model = ss.GroupLassoClassifierCV(measured, rule="1se").fit(X, y)

    figure = Figure((8, 3.8), DPI, layout="constrained")
    ss.plots.path(model, figure.subplots())
    return figure


def ratios(race: str) -> list[list[str]]:
    """For each case in the first table under that heading, its two ratios as they are printed."""
    page = (DOCS / "appendix" / "speed-fitting.md").read_text(encoding="utf-8")
    table = page.split(f"## {race}\n")[1].split("---|\n")[1].split("\n\n")[0]
    return [re.findall(r"\| (>?[\d.]+)x ", row) for row in table.splitlines()]


def speed() -> Figure:
    figure = Figure((11, 3.2), DPI, layout="constrained")
    for ax, (title, column) in zip(figure.subplots(1, 2, sharex=True, sharey=True), RATIO_COLUMNS.items(), strict=True):
        for place, race in enumerate(RACES):
            texts = [case[column] for case in ratios(race)]
            values = np.array([float(text.lstrip(">")) for text in texts])
            was_stopped = np.array([text.startswith(">") for text in texts])
            heights = place + np.linspace(-0.3, 0.3, len(values))
            ax.plot(values[~was_stopped], heights[~was_stopped], "o", color="C0", markersize=4)
            ax.plot(values[was_stopped], heights[was_stopped], ">", color="C1", markersize=4)
            ax.plot([np.exp(np.log(values).mean())] * 2, [place - 0.4, place + 0.4], color="black")
        ax.axvline(1, color="grey", linewidth=0.8, linestyle=":")
        ax.set(title=title, xscale="log", xlabel="the fastest peer's time over ours")
        ax.xaxis.set_major_formatter("{x:g}x")
    ax.set_xticks([0.3, 1, 3, 10, 30])
    ax.set_yticks(range(len(RACES)), [fill(race, 20) for race in RACES])
    ax.invert_yaxis()
    labels = "one path", "the peer was stopped, so at least this", "geometric mean"
    figure.legend(ax.lines[:3], labels, loc="outside lower center", ncols=3, frameon=False)
    return figure


def tutorial(name: str) -> Figure:
    """The first picture that the tutorial's own code draws."""
    names: dict[str, object] = {}
    page = (DOCS / "tutorials" / f"{name}.md").read_text(encoding="utf-8")
    with plt.rc_context({"figure.dpi": DPI}):
        for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
            exec(block, names)
            if "ss.plots." in block:
                break
    return plt.gcf()


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    figures = {draw.__name__: draw() for draw in (clinical, pathways, path, speed)}
    figures |= {f"tutorial-{name}": tutorial(name) for name in ("table", "complexity")}
    for name, figure in figures.items():
        file = folder / f"{name}.png"
        figure.savefig(file)
        plt.close(figure)
        with Image.open(file) as picture:
            picture.convert("RGB").quantize(PALETTE, Image.Quantize.MAXCOVERAGE).save(file, optimize=True)
