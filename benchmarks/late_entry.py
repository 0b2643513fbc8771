"""Times Cox fits with `start` beside those on the same rows without, and unpenalised ones beside R's coxph.

R takes part if there is a $RSCRIPT, or Rscript. Arguments name the cells to run; by default, all.
"""

from harness import SelfTimed, duration, race, table, versus  # isort: skip

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import structsparse as ss
from r_session import RSCRIPT
from targets import LATE_OVER_PLAIN

MAX_R_ENTRIES = 500_000  # of X, which keeps the comparison short and leaves out the wide cell
COXPH = """
library(survival)
given <- commandArgs(TRUE)
rows <- matrix(readBin(given[1], "double", file.size(given[1]) / 8), as.integer(given[2]), byrow = TRUE)
X <- rows[, -(1:3)]
y <- Surv(rows[, 1], rows[, 2], rows[, 3])
seconds <- system.time(fit <- coxph(y ~ X, timefix = FALSE))[["elapsed"]]
cat(sprintf("%.17g", c(seconds, fit$concordance[["concordance"]], coef(fit))))
"""


class Cell(NamedTuple):
    rows: int
    columns: int
    visits: int  # rows for each patient; with one, the patients enter late
    per_unit: float | None = None  # times are rounded to so many steps in a typical lifetime

    def sample(self) -> tuple[np.ndarray, ss.Survival]:
        rng = np.random.default_rng(0)
        shape = 4 * self.rows // self.visits, self.visits  # more than enough, since a patient's rows end at the event
        X = rng.standard_normal((*shape, 5))
        waits = rng.exponential(np.exp(-X @ [0.5, -0.5, 0.3, 0.3, -0.2]))
        lengths = rng.uniform(0, 3 / self.visits, shape)
        events = waits < lengths
        edges = np.c_[rng.uniform(0, 3, shape[0]) * (self.visits == 1), np.minimum(waits, lengths)].cumsum(axis=1)
        if self.per_unit:
            edges = np.ceil(edges * self.per_unit)
        start, time = edges[:, :-1], edges[:, 1:]
        kept = np.flatnonzero((events.cumsum(axis=1) == events) & (start < time))[: self.rows]
        X = np.c_[X.reshape(-1, 5)[kept], rng.standard_normal((len(kept), self.columns - 5))]
        return X, ss.Survival(time.flat[kept], events.flat[kept], start=start.flat[kept])


CELLS = {
    "entry_small": Cell(500, 20, 1),
    "entry_wide": Cell(500, 2000, 1),
    "entry": Cell(5000, 50, 1),
    "entry_tied": Cell(5000, 50, 1, 30),
    "entry_tall": Cell(100_000, 20, 1),
    "visits": Cell(5000, 50, 10),
    "visits_tall": Cell(100_000, 20, 10, 365),
}


def beside_plain(name: str) -> list[str]:
    X, y = CELLS[name].sample()
    groups = ss.Groups(np.arange(X.shape[1]) // 5)
    eps = 0.01 if len(X) > X.shape[1] else 0.2
    paths = [partial(ss.path, X, each, groups, eps=eps, loss="cox") for each in (y, ss.Survival(y.time, y.event))]
    late, plain = race(*paths, budget=0.5)
    verdict = f"{late / plain:.2f}x" + ", MISSED" * (late > LATE_OVER_PLAIN * plain)
    return [name, "{} x {}".format(*X.shape), duration(late), duration(plain), verdict]


def beside_r(name: str) -> list[str]:
    X, y = CELLS[name].sample()
    answers = {}

    def ours() -> None:
        model = ss.GroupLassoCox(alpha=0).fit(X, y)
        answers["ours"] = np.r_[model.score(X, y), model.coef_]  # coxph computes the concordance too

    def theirs() -> SelfTimed:
        with tempfile.TemporaryDirectory() as folder:
            np.c_[y.start, y.time, y.event, X].tofile(file := Path(folder, "rows"))
            printed = subprocess.check_output([RSCRIPT, "-e", COXPH, file, str(len(X))], text=True)
        seconds, *answers["theirs"] = map(float, printed.split())
        return SelfTimed(seconds, None)

    own, other = race(ours, theirs, rounds=5)
    errors = np.abs(answers["ours"] - answers["theirs"])
    return [name, duration(own), duration(other), versus(other / own), f"{errors[1:].max():.0e}", f"{errors[0]:.0e}"]


def main() -> None:
    names = sys.argv[1:] or list(CELLS)
    table(["Path", "X", "With start", "Without", f"Ratio (at most {LATE_OVER_PLAIN})"], map(beside_plain, names))
    if shutil.which(RSCRIPT):
        rows = (beside_r(name) for name in names if CELLS[name].rows * CELLS[name].columns <= MAX_R_ENTRIES)
        table(["No penalty", "Ours", "coxph", "Faster by", "Coefficients differ", "Concordance differs"], rows)


if __name__ == "__main__":
    main()
