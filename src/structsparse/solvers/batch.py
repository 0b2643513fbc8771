"""The compiled loops that fit one response after another on a problem's design, one loop for each thread."""

from typing import NamedTuple

import numpy as np

from structsparse_ext._solver.gram import SharedGram
from structsparse_ext._solver.path import BatchDescent

from .._base.checks import Floats, Indices
from .._base.stored import changed
from ..losses.base import Rows
from .methods.blocks import BlockMethod
from .options import TUNING
from .problem import Problem
from .route import UNIT_RANGE, method_for
from .solutions import HEALTHY, Solutions
from .terms import Terms
from .units import Units

MAX_FREE = 200  # unpenalised columns
GRAM_BYTES = 64e6  # or as many as X has
# A Gram matrix is shared if it takes fewer products than this, or if there is a fit for every so many of its rows.
CHEAP_GRAM = 2e9
COLUMNS_PER_FIT = 20
SPARSE_COST = 8  # of a stored entry in those products
MIN_COLUMN_ENTRIES = 8  # on fewer, a pass over X costs less than a few rows of the Gram matrix


class Frame(NamedTuple):
    """What the fits share. The ridges are for a loss in the user's units; `loss_unit` is the loop's own loss's."""

    tol: float
    max_iter: int
    alpha_unit: float
    ridge: Floats | float
    ridge_per_alpha: float
    scale: Floats
    means: Floats
    loss_unit: float
    needs_hooks: bool


class BatchSolver:
    """The problem's own y plays no part. `loop` gives None where each fit needs a solver of its own."""

    def __init__(self, problem: Problem, fits: int, has_offset: bool) -> None:
        self.problem = problem
        self.method = method_for(problem)
        self.rows = Rows(problem.loss.n, problem.loss.weights, problem.loss.fit_intercept, 1.0 if has_offset else None)
        self.plain = changed(problem.loss, origin=0.0, unit=1.0, slope_unit=1.0)
        data = problem.data
        work = data.entries * (SPARSE_COST if data.is_sparse else 1)
        pays = work * data.d <= CHEAP_GRAM or fits * COLUMNS_PER_FIT * data.entries >= work * data.d
        has_room = 8 * data.d**2 <= max(GRAM_BYTES, data.entries * data.array.dtype.itemsize)
        is_shared = pays and has_room and TUNING.covariances and data.entries >= MIN_COLUMN_ENTRIES * data.d
        self.gram = SharedGram(data.d) if is_shared and problem.loss.is_quadratic else None

    def loop(self) -> BatchDescent | None:
        method, options = self.method, self.problem.options
        if type(method) is not BlockMethod or not (method.loss.compiled.rebinds and options.mix):
            return None
        design, free = method.design, method.free.columns
        if len(free) > MAX_FREE or (design.positive is not None and design.positive[free].any()):
            return None
        if not UNIT_RANGE[0] < design.scale.max() < UNIT_RANGE[1]:
            return None
        # The loop overwrites its loss, which until then has a y that every loss takes.
        stand_in = np.where(np.arange(design.n) == self.rows.each.argmax(), 1, 0.5)
        try:
            loss = options.loss_function.bind(stand_in, self.rows)
        except ValueError:
            return None
        terms = Terms.of(options, self.plain).scaled(design.unit)
        units = options.norm_share * design.unit, terms.ridge, terms.ridge_per_alpha, design.scale, design.means
        frame = Frame(options.tol, options.max_iter, *units, loss.unit, method.form.takes_newton_steps)
        penalty = method.form.penalty(design.positive)
        return BatchDescent(design.settled(), loss.compiled, penalty, TUNING, frame, self.gram)

    def solve(
        self, loop: BatchDescent, Y: Floats, offsets: Floats | None, alphas: Floats, starts: Indices, barred: Indices
    ) -> tuple[Solutions, Floats]:
        """In the user's units, as `BatchDescent.solve_many` describes them."""
        assert isinstance(self.method, BlockMethod)
        duals = np.zeros(Y.shape[::-1]) if self.problem.options.duals else None
        found, nulls = loop.solve_many(Y, offsets, alphas, starts, barred, duals)
        units = Units.of_columns(self.plain, *self.problem.linear)
        return units.back(self.method.solutions(found, duals, HEALTHY)), nulls
