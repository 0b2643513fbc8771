"""The problem that every solver is given, and the cell that makes one.

The objective is mean loss + alpha * ((1 - l1_ratio) * sum(sqrt(size) * norm(group)) + l1_ratio * sum(abs(coef))),
with a free intercept. Group g is the columns starts[g]:starts[g + 1] of X, and its norm spans all the outputs.
Cox's loss has Breslow's ties and no intercept. MCP and SCAD bend each group's term, with the gammas of `GAMMAS`.
For kernels, X is a stack of kernel matrices K, a group is one kernel's c, and the norm is sum(sqrt(c @ K @ c)).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

import structsparse as ss

if TYPE_CHECKING:
    from pandas import DataFrame

Matrix = np.ndarray | sparse.spmatrix

GAMMAS = {"mcp": 3, "scad": 4}  # the defaults of structsparse and of grpreg
# Tweedie's power is 1.5, in structsparse and in glum.
GLMS = ("gamma", "tweedie", "negative_binomial", "binomial")
LOSS_OBJECTS = {"cox": ss.losses.Cox("breslow"), "negative_binomial": ss.losses.NegativeBinomial(1)}
CORNER_GROUPS = 3
CORNER_ROWS = 5000  # at most; with many fewer, a rare class could be lost


def by_columns(X: Matrix) -> Matrix:
    return X.tocsc() if sparse.issparse(X) else np.asfortranarray(X)


def starts_of(sizes: np.ndarray | list[int]) -> np.ndarray:
    return np.r_[0, np.cumsum(sizes)]


@dataclass
class Workload:
    X: Matrix
    y: np.ndarray  # values, counts or classes from 0; a column for each response; or the columns time and event
    starts: np.ndarray
    loss: str = "squared"
    offset: np.ndarray | None = None  # for counts
    # With overlap, X is original[:, members]: the copy that the peers and the referee need.
    original: np.ndarray | None = None
    members: np.ndarray | None = None
    l1_ratio: float = 0.0
    penalty: str = "lasso"
    # For a tree whose nodes are the columns in preorder. The norm is then the sum of the subtrees' norms.
    subtree_sizes: np.ndarray | None = None
    max_groups: int | None = None
    # The next two are shares of alpha_max.
    path_end: float = 1e-2
    single_alpha: float = 1 / 20
    path_length: int = 100
    # Python's estimators get the table in place of X, which holds its numbers and the indicators of its factors.
    table: "DataFrame | None" = None
    standardize: bool | str = False  # in cross-validation

    @property
    def has_kernels(self) -> bool:
        return self.X.ndim == 3

    @property
    def is_lasso(self) -> bool:
        return len(self.sizes) == self.starts[-1]

    @property
    def shape_text(self) -> str:
        """Of X as a user holds it, without the copies of columns that overlapping groups share."""
        held = self.X if self.original is None else self.original
        return " x ".join(map(str, np.shape(held))) + (", sparse" if sparse.issparse(held) else "")

    @property
    def megabytes(self) -> float:
        arrays = (self.X.data, self.X.indices, self.X.indptr) if sparse.issparse(self.X) else (self.X,)
        return sum(array.nbytes for array in arrays) / 1e6

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    @cached_property
    def labels(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def weights(self) -> np.ndarray:
        return np.ones(len(self.sizes)) if self.has_kernels else np.sqrt(self.sizes)

    @cached_property
    def subtrees(self) -> list[np.ndarray]:
        return [np.arange(node, node + size) for node, size in enumerate(self.subtree_sizes)]

    @cached_property
    def responses(self) -> np.ndarray:
        """y in two dimensions, with classes as their indicators."""
        return np.eye(self.y.max() + 1)[self.y] if self.loss == "multinomial" else self.y.reshape(len(self.y), -1)

    @cached_property
    def outputs(self) -> int:
        return 1 if self.loss == "cox" else self.responses.shape[1]

    @cached_property
    def alpha_max(self) -> float:
        return ss.alpha_max(**self.arguments())

    def alphas(self, task: str) -> np.ndarray:
        shares = np.geomspace(1, self.path_end, self.path_length) if task == "path" else np.array([self.single_alpha])
        return self.alpha_max * shares

    def structure(self) -> ss.Structure:
        """A new one each time, so that making it is timed."""
        if self.has_kernels:
            return ss.Kernels("precomputed")
        if self.subtree_sizes is not None:
            return ss.SumOfGroups(self.subtrees)
        if self.members is not None:
            return ss.Groups(np.split(self.members, self.starts[1:-1]), "sqrt_size", uncovered="drop")
        if self.is_lasso:
            return ss.L1()
        if self.l1_ratio:
            return ss.SparseGroups(self.labels, self.l1_ratio, self.weights)
        return ss.Groups(self.labels, self.weights)

    def outcomes(self) -> np.ndarray | ss.Survival:
        return ss.Survival(self.y[:, 0], self.y[:, 1] > 0) if self.loss == "cox" else self.y

    def arguments(self) -> dict[str, Any]:
        """The problem, as the functions of structsparse take it."""
        return {
            "X": self.X if self.original is None else self.original,
            "y": self.outcomes(),
            "structure": self.structure(),
            "loss": LOSS_OBJECTS.get(self.loss, self.loss),
            "offset": self.offset,
            "penalty": self.penalty,
        }

    def corner(self) -> "Workload":
        """A small problem of the same kind, on the first few groups."""
        starts = self.starts[: CORNER_GROUPS + 1]
        if self.has_kernels:
            return replace(self, X=self.X[:CORNER_GROUPS], starts=starts)
        rows = slice(None, None, math.ceil(len(self.y) / CORNER_ROWS))
        return replace(
            self,
            X=by_columns(self.X[rows, : starts[-1]]),
            y=self.y[rows].copy(),
            starts=starts,
            offset=None if self.offset is None else self.offset[rows].copy(),
            original=None,
            members=None,
            subtree_sizes=None if self.subtree_sizes is None else np.arange(CORNER_GROUPS, 0, -1),
            max_groups=self.max_groups and 1,
            table=None if self.table is None else self.table.iloc[rows, :CORNER_GROUPS],
        )


@dataclass(frozen=True)
class Cell:
    """Makes a workload: from a file in the folder of real data if it names one, and otherwise from a seed."""

    build: Callable[[Path], Workload] | Callable[[int], Workload]
    file: str | None = None

    def is_at_hand(self, folder: Path | None) -> bool:
        return self.file is None or (folder is not None and (folder / self.file).is_file())

    def make(self, seed: int = 0, folder: Path | None = None) -> Workload:
        return self.build(seed if self.file is None else folder / self.file)

    def then(self, change: Callable[[Workload], Workload]) -> "Cell":
        return Cell(lambda source: change(self.build(source)), self.file)

    def but(self, **fields: object) -> "Cell":
        return self.then(lambda work: replace(work, **fields))
