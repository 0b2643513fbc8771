"""Cells so far from the rest that cross-validation would return a wrong model, such as codes for missing values."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from structsparse_ext._matrix import quartiles

from .._base.checks import Floats, Indices
from .._base.frames import Names
from .._base.threads import spans
from .._matrix.data import CHUNK, EVERY, Data
from .._matrix.nonzeros import SparseRows
from .._matrix.scores import all_scores
from ..fitting import Fit
from ..fitting.folds import Folds
from ..losses.binomial import Binomial
from .alpha_grid import MATERIAL, mean_scores

# A cell is wild if it lies so many times as far from the median as any ordinary one.
MIN_JUMP_IN_X = 200
MIN_JUMP_PER_COLUMN = 10  # if that is more, since among many heavy tails some jump by chance
MIN_OUTLIER_JUMP = 50  # for a cell of X that also throws the prediction for its row far out
MIN_JUMP_IN_Y = 50  # less, since no coefficient can shrink a wild y away
MAX_WILD_SHARE = 0.1  # of the cells that differ from the median
SAMPLED_ROWS = 64
MIN_DEVIATIONS = 10  # of the training rows' predictions, by which that of an outlying test row is off their mean
MAX_OUTLIERS = 2  # in a fold
MAX_LOST_GAIN = 0.25  # of what the best alpha gains on the other rows
REPAIR = "replace it, if it is a code for a missing value, or transform the column"


class Cell(NamedTuple):
    row: int
    column: int
    value: float

    def described(self, names: Names | None) -> str:
        name: Hashable = self.column if names is None else names[self.column]
        return f"X: column {name!r} holds {self.value:.10g} at row {self.row}"


def _wild_row(values: Floats, weights: Floats | None, min_jump: int) -> int | None:
    """The row of the farthest value, if a few values lie beyond such a jump. Rows without weight do not count."""
    rows = np.arange(len(values)) if weights is None else np.flatnonzero(weights)
    distances = np.abs(values[rows] / 2 - np.median(values[rows] / 2))
    ordered = np.sort(distances[distances > 0])
    tail = ordered[-int(MAX_WILD_SHARE * len(ordered)) - 1 :]
    return int(rows[distances.argmax()]) if (tail[1:] / min_jump > tail[:-1]).any() else None


def _sampled_rows(n: int) -> slice:
    return slice(None, None, -(-n // SAMPLED_ROWS))


def require_no_wild_cell(problem: Folds, names: Names | None, response_names: Names | None) -> None:
    """Such a cell sets its column's scale, so the column drops out of every fit that trains on it."""
    loss = problem.setting.loss_function
    # A robust loss is there to take a wild y, and no share is wild.
    if loss.kind == "numbers" and loss.is_likelihood and not isinstance(loss, Binomial):
        for index, values in enumerate(np.asarray(problem.y, float).reshape(len(problem.y), -1).T):
            if (row := _wild_row(values, problem.weights, MIN_JUMP_IN_Y)) is not None:
                where = (
                    "y" if problem.y.ndim == 1 else f"y: column {response_names[index] if response_names else index!r}"
                )
                raise ValueError(
                    f"{where} holds {values[row]:.10g} at row {row}, over {MIN_JUMP_IN_Y} times as far out as its "
                    f"ordinary values, so it would decide the fit; {REPAIR}, or use loss='huber'"
                )
    facts = problem.setting.facts
    if facts is None or facts.stds is None:
        return
    data = Data(problem.X)
    used = np.flatnonzero(problem.stds)
    min_jump = max(MIN_JUMP_IN_X, MIN_JUMP_PER_COLUMN * len(used))
    # No cell is farther from the mean than the standard deviation over the root of its row's weight. That bounds
    # the interquartile range of a column with a wild cell, and only columns within the bound are read whole.
    least_weight = 1 / data.n if problem.weights is None else problem.weights[problem.weights > 0].min()
    max_ranges = facts.stds * min(4 / np.sqrt(least_weight) / min_jump, 0.5)
    for span in spans(len(used), CHUNK // SAMPLED_ROWS):
        lower, upper = quartiles(data.raw(_sampled_rows(data.n), used[span]))
        for column in used[span][(upper > lower) & (upper - lower < max_ranges[used[span]])].tolist():
            _require_tame_column(problem, column, min_jump, names)


def _require_tame_column(problem: Folds, column: int, min_jump: int, names: Names | None) -> None:
    values = Data(problem.X).raw(EVERY, np.array([column]))[:, 0]
    if (row := _wild_row(values, problem.weights, min_jump)) is not None:
        raise ValueError(
            f"{Cell(row, column, values[row]).described(names)}, over {min_jump} times as far out as its "
            f"ordinary values, which the fit could then not tell apart; {REPAIR}"
        )


def outlying_cells(problem: Folds, fits: list[Fit], train: Indices, test: Indices, names: Names | None) -> list[Cell]:
    """For the test rows whose predictions lie far outside those of the training rows, the cell that adds the most.

    There is a fit for each target. Kernels have no such cells, and a wild one is refused.
    """
    if not len(problem.stds):
        return []
    data = Data(problem.X)
    with np.errstate(all="ignore"):
        scores = all_scores(data, SparseRows.of([fit._coef for fit in fits])).reshape(-1, data.n).T
        distances = np.abs(scores[test] - scores[train].mean(0)).max(1) / scores[train].std(0).max()
    cells = []
    for index in np.argsort(-distances)[:MAX_OUTLIERS]:
        if distances[index] > MIN_DEVIATIONS:
            row = int(test[index])
            values = data.raw(slice(row, row + 1))[0]
            coef = np.vstack([fit.coef for fit in fits])
            usual = np.median(data.raw(_sampled_rows(data.n)), axis=0)
            column = int(np.abs(coef * (values - usual)).max(0).argmax())
            _require_tame_column(problem, column, MIN_OUTLIER_JUMP, names)
            cells.append(Cell(row, column, values[column]))
    return cells


def decides_alpha(scores: Floats, without: Floats) -> bool:
    """Whether the alpha with the best `scores` is a poor one `without` the outlying rows. Both are (folds, alphas)."""
    means = mean_scores(without)
    best = means.max()
    if best == -np.inf:
        return False
    lost = best - means[mean_scores(scores).argmax()]
    return bool(lost > max(MAX_LOST_GAIN * (best - means[0]), MATERIAL * abs(best)))
