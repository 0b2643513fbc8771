"""What the fits of one call keep of the columns in use, so that `df` sees their correlations without X.

Most fits are never asked, and a Gram matrix costs far more than a copy. So a small copy is kept, and the work put off.
"""

from bisect import bisect
from typing import cast

import numpy as np

from structsparse_ext._matrix import used_columns
from structsparse_ext._solver.dense import DenseDesign

from .. import limits
from .._base.cached import cached_property
from .._base.checks import Floats, Indices
from .._base.stored import State, Stored
from .._base.threads import spans
from .._matrix.data import CHUNK, EVERY, Data
from .._matrix.nonzeros import SparseRows
from ..losses.cox import SCRATCH_LOCK
from ..solvers.problem import Problem
from ..structures.sets import SetFamily

MAX_ENTRIES = 2**21  # of the copy: 16 MB
FREE_COLUMNS = 64  # their Gram matrix costs about as much as a copy of them
COLUMNS_PER_FIT = 2  # and so many more are a small share of a path's work
ENTRIES_PER_FIT = 2**18  # of a copy that is kept where the Gram matrix would have been cheap


class KeptColumns(Stored):
    """Standardised. With `loss`, it gives each fit's own Hessian; without, that of one curvature for all rows.

    A pickle holds no rows. It has the Gram matrix if that `is_shared`, and otherwise each fit brings its `df`.
    """

    def __init__(self, problem: Problem, columns: Indices, sees_loss: bool, is_shared: bool, copies: bool) -> None:
        design, function = problem.linear[0].stored, problem.options.loss_function
        assert design is not None
        self.columns = columns
        self.stds = design.user_stds()[columns]
        self.weights = problem.loss.weights
        self.loss = problem.loss if sees_loss and function.is_likelihood and not function.is_least_squares else None
        self.is_shared = is_shared and self.loss is None
        if design.data.is_sparse:
            self.means = design.means[columns]
            self.scale = 1 / np.where(self.stds > 0, self.stds, np.inf)
            if copies:
                self.copy = Data(design.by_columns.array[:, columns])
            else:
                self.gram = self._gram_of(design.by_columns, columns)
        elif copies:
            self.means, self.scale = np.zeros(len(columns)), np.ones(len(columns))
            self.copy = Data(cast(DenseDesign, design.compiled).standardized(columns))
        else:
            self.gram = cast(DenseDesign, design.compiled).standardized_gram(columns, self.weights)

    def __getstate__(self) -> State:
        if not self.is_shared:
            return {"columns": self.columns[:0], "is_shared": False}
        return {name: getattr(self, name) for name in ("columns", "stds", "gram", "loss", "is_shared")}

    @cached_property
    def gram(self) -> Floats:
        return self._gram_of(self.copy, np.arange(len(self.columns)))

    def _gram_of(self, data: Data, columns: Indices) -> Floats:
        gram = data.grams(columns[None], self.means[None], self.scale[None], self.weights)[0]
        return gram / data.n if self.weights is None else gram

    def hessian(self, places: Indices, outputs: Indices, values: Floats) -> Floats:
        """Of `loss`, in the user's units, at these coefficients of the kept columns `places` in these outputs."""
        loss = self.loss
        assert loss is not None
        distinct, at = np.unique(places, return_inverse=True)
        block = ((self.copy.raw(EVERY, distinct) - self.means[distinct]) * self.scale[distinct]).T
        owns = outputs[:, None] == np.arange(loss.outputs or 1)
        hessian = np.empty((len(at), len(at)))
        with SCRATCH_LOCK:
            point = loss.at(((owns.T * values) @ block[at]).ravel() * loss.unit)
            for span in spans(len(at), CHUNK // loss.size):
                changes = owns[span, :, None] * block[at[span], None]
                curved = loss.hessian_times(point, changes.reshape(-1, loss.size)).reshape(-1, loss.n) @ block.T
                hessian[span] = curved.reshape(*changes.shape[:2], -1)[:, outputs, at]
        return hessian * (loss.unit / loss.slope_unit)


def kept_columns(problem: Problem, coefs: SparseRows, fits: int, has_one_y: bool = True) -> KeptColumns | None:
    """Those of as many of the first `coefs` as the limits allow. The work is a small share of that of so many fits."""
    design, family, terms = problem.design and problem.design.stored, problem.column_family, problem.terms
    if design is None or not isinstance(family, SetFamily) or terms.q != 1 or terms.prior is not None:
        return None
    data, cheap = design.by_columns, FREE_COLUMNS + COLUMNS_PER_FIT * (fits - 1)

    def used(count: int) -> Indices:
        return used_columns(coefs.indices[: coefs.pointers[count]], data.d)

    def entries(columns: Indices) -> int:
        return int(data.column_counts[columns].sum()) if data.is_sparse else data.n * len(columns)

    def is_too_many(columns: Indices) -> bool:
        return len(columns) > limits.SPECTRUM_SIDE or (len(columns) > cheap and entries(columns) > MAX_ENTRIES)

    count = len(coefs.pointers) - 1
    if is_too_many(columns := used(count)):
        columns = used(bisect(range(count), False, key=lambda first: is_too_many(used(first))) - 1)
    if not len(columns) or not (family.factors is None or family.is_surrogate):
        return None
    room = MAX_ENTRIES if len(columns) > cheap else min(ENTRIES_PER_FIT * fits, MAX_ENTRIES)
    sees_loss = has_one_y and data.n * len(columns) <= room
    return KeptColumns(problem, columns, sees_loss, count > 1 or not has_one_y, entries(columns) <= room)
