"""The true draws of a sum of groups' norms, which are found from many columns at once."""

import numpy as np

from structsparse_ext._sampler import ForestPlan, HeldFold, HeldPlan, fits_diagonals
from structsparse_ext._sets import Sets

from .._base.checks import Floats
from .._base.threads import ordered_map
from .._matrix.data import Data, reciprocal_power_of_two
from .plans import checked_norms, largest
from .rounding import RoundedSigns, Rounding, is_worthwhile
from .signs import Signs


def sample_forest(kernel: Sets, plan: ForestPlan, data: Data, signs: Signs, workers: int) -> tuple[Floats, Floats]:
    """The dual norm of each signed sum, and the Hilbert-Schmidt norms of `kernel`, the split operators."""
    count, single = len(plan.columns), False
    if isinstance(signs, RoundedSigns) and is_worthwhile(signs, data) and fits_diagonals(True, plan.extreme):
        rounding = Rounding(signs, data, plan.longest_sum)
        single = rounding.is_promising(count, count, np.inf)
    with np.errstate(all="ignore"):
        samples, squares = _run(plan, 1.0, data, signs, workers, single)
        hs = kernel.norms(np.sqrt(squares))
    if not plan.stands(single, data.n, largest(squares), largest(hs), largest(samples)):
        return sample_scaled(kernel, plan, data, signs, workers)
    data.require_finite(np.flatnonzero(squares == 0))
    if single and isinstance(signs, RoundedSigns):
        signs.allowance += plan.allowance(rounding, hs, largest(samples))
    return samples, hs


def sample_scaled(kernel: Sets, plan: HeldPlan, data: Data, signs: Signs, workers: int) -> tuple[Floats, Floats]:
    """The same in float64, with the draws brought near 1."""
    hs = checked_norms(kernel, data, workers)[1]
    unit = float(reciprocal_power_of_two(hs.max()))
    return found(_run(plan, unit, data, signs, workers, False)[0]) / unit, hs


def found(samples: Floats) -> Floats:
    if largest(samples) == np.inf:
        raise ValueError("the dual norms of these overlapping groups could not be bracketed closely enough; raise rtol")
    return samples


def _run(plan: HeldPlan, unit: float, data: Data, signs: Signs, workers: int, single: bool) -> tuple[Floats, Floats]:
    """The draws and the columns' sums of squares, of unit * data."""
    samples, squares = np.zeros((signs.rounds, signs.per_round)), np.zeros(data.d)
    width = signs.task_width(data, len(plan.columns))

    def run(task: tuple[int, slice, slice, Floats]) -> tuple[int, slice, Floats]:
        round, span, window, least = task
        fold, columns = HeldFold(plan, span, window, least, single), plan.columns[span]
        for part, piece, indices in data.column_pieces(columns, width):
            sums = signs.feed(round, piece, indices, np.full(len(indices), unit), fold, span.start + part.start)
            if round == window.start == 0:
                squares[columns[part]] = sums
        return round, window, fold.finish()

    # A wave starts from the maxima of those before it, which rule out most trees, and do not depend on `workers`.
    for wave in plan.waves(width, signs.per_round, single):
        tasks = ((round, *task, least) for round, least in enumerate(samples.copy()) for task in wave)
        for round, window, draws in ordered_map(run, tasks, workers):
            samples[round, window] = np.maximum(samples[round, window], draws)
    return samples.ravel()[: signs.draws], squares
