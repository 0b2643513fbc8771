"""What every structure provides.

A `Structure` is what the user describes. Bound to a number of columns (or to a sample, for kernels) it
gives a `Family`: the operators themselves, with the operations that the layers above are written in.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._base.alignment import require_columns
from .._base.cached import cached_property
from .._base.checks import Floats, Indices, vector
from .._base.frames import Names
from .._base.stored import State, Stored
from .._matrix.data import Data
from .._matrix.linear_operators import OperatorData, data_of
from .._sampler.signs import Signs

NO_COLUMNS: Indices = np.zeros(0, np.int64)
NOT_COMPARED = ("_cache", "_labels", "_in_order", "_any_case", "_weighted")  # none of them changes the norm


@dataclass
class Spectra:
    """What is known of the eigenvalues of A.T @ A, for each operator's A = M.T @ X.T."""

    hs: Floats  # Hilbert-Schmidt norms
    op: Floats  # upper bounds on the operator norms
    # Pairs of operator indices and rows of upper bounds on their eigenvalues, divided by hs**2.
    shares: list[tuple[Indices, Floats]] = field(default_factory=list)

    @classmethod
    def of_traces(cls, hs: Floats) -> Spectra:
        return cls(hs, hs.copy())

    def add(self, operators: Indices, grams: Floats) -> None:
        """Record Gram matrices that were divided by their traces."""
        shares = np.maximum(np.linalg.eigvalsh(grams), 0) + 4 * np.finfo(float).eps
        self.shares.append((operators, shares))
        self.op[operators] = self.hs[operators] * np.sqrt(np.minimum(shares[:, -1], 1))


class Bracket(NamedTuple):
    lower: float
    upper: float
    parts: Sequence[Floats]
    steps: int = 0


class Family(ABC):
    count: int
    width: int
    free = NO_COLUMNS  # columns that cost nothing
    unpenalized = False  # some direction has norm 0, so the unit ball is unbounded
    is_surrogate = False  # the operators only bound the dual norm from above
    tolerance = 0.0  # each draw is within a factor 1 + tolerance of the dual norm

    @property
    def draws_are_bounds(self) -> bool:
        """Whether `sample` only bounds the dual norm from above."""
        return self.is_surrogate

    def within(self, tolerance: float) -> Family:
        """The same family, whose draws are bracketed if they would otherwise be bounds."""
        return self

    def sensitivity(self, hs: Floats) -> float:
        """A bound on the dual norm of the columns' norms, where that can be below the largest of `hs`."""
        return np.inf

    def draws_of(self, sums: Floats, p: float) -> Floats:
        """The draws of `sample`, from signed sums that are held as (columns, draws)."""
        return self.row_norms(Data(sums.T), p)

    def check_exponent(self, p: float) -> None:  # noqa: B027
        """Raise if the norm is not defined for this dual exponent."""

    def require_norm(self) -> None:  # noqa: B027
        """Raise if only the dual norm is available. Norms and fits call it; the sampler and the bounds do not."""

    def penalized_only(self) -> Family:
        """The family without the operators of weight 0."""
        return self

    @abstractmethod
    def parts(self, latent: Floats) -> Sequence[Floats]: ...

    @abstractmethod
    def hs_norms(self, data: Data, workers: int = 1) -> Floats: ...

    @abstractmethod
    def spectra(self, data: Data, hs: Floats) -> Spectra: ...

    @abstractmethod
    def row_norms(self, data: Data, p: float, workers: int = 1) -> Floats:
        """The l_p norm of the operators' images of each sample."""

    @abstractmethod
    def sample(self, data: Data, signs: Signs, p: float, workers: int) -> tuple[Floats, Floats]:
        """The dual norm of each signed sum of the samples, and `hs_norms`."""

    @abstractmethod
    def dual_norm(self, z: Floats, p: float, workers: int) -> float | Floats:
        """Of a checked array: one vector, or many."""

    @abstractmethod
    def decompose(self, beta: Floats, q: float, tol: float, max_iter: int) -> Bracket: ...


class Structure(Stored, ABC):
    """A family of operators, which defines a norm. Structures are immutable, comparable and picklable.

    For a structure of your own, subclass `Norm`.

    Examples
    --------
    >>> import structsparse as ss
    >>> isinstance(ss.L1(), ss.Structure), ss.L1() == ss.L1()
    (True, True)
    """

    _labels: Names | None = None  # one for each column, if it was given them

    @cached_property
    def _cache(self) -> dict[Any, Any]:
        return {}

    def _set(self, **fields: object) -> None:
        for value in fields.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        vars(self).update(fields, _cache={})

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable")

    __delattr__ = __setattr__

    def __getstate__(self) -> State:
        state = vars(self).copy()  # another thread may start the cache meanwhile
        state.pop("_cache", None)
        return state

    def _restore(self, state: State) -> None:
        self._set(**state)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def __eq__(self, other: object) -> bool:
        """On arrays, labels change nothing: they tell structures apart only where both have them."""
        if type(other) is not type(self):
            return NotImplemented
        if None not in (self._labels, other._labels) and self._labels != other._labels:
            return False
        fields = vars(self).copy()  # as in __getstate__
        return all(_same(value, vars(other)[name]) for name, value in fields.items() if name not in NOT_COMPARED)

    def __hash__(self) -> int:
        return hash(repr(self))

    @abstractmethod
    def _build(self, width: int) -> Family: ...

    def _resolve(self, width: int, names: Names | None) -> Structure:
        """The same structure, with whatever depends on the columns spelled out."""
        return self

    def _has_all_weights(self) -> bool:
        """Whether every group was given its weight."""
        return False

    def _with_default_weights(self) -> Structure:
        """With sqrt(size) for each group that was given no weight. A table's factors must be spelled out first."""
        return self

    def _takes_standardize(self) -> bool:
        """Whether the coefficients belong to columns that may be rescaled."""
        return True

    def _known_names(self) -> Names | None:
        """Those of the columns, where a resolved structure has them."""
        return None

    def _family(self, width: int) -> Family:
        cached = self._cache.get("family")
        if cached is None or cached.width != width:
            cached = self._cache["family"] = self._build(width)
        return cached

    def _with_sample(self, X: object) -> tuple[Structure, Family, Data]:
        data = Data.of(X, keep_bytes=True)
        resolved = self._resolve(data.d, data.names)
        return resolved, resolved._family(data.d), data

    def _for_vectors(self, width: int, names: Names | None, X: object) -> Family:
        """The family for a norm of vectors of this width; X, where given, supplies the columns' names."""
        if X is not None:
            family = self._with_sample(X)[1]
            require_width(width, family.width, "X")
            return family
        return self._resolve(width, names)._family(width)

    def _coefficients(self, beta: object, name: str) -> Floats:
        return vector(beta, name)

    def _operator_names(self, operators: Indices, columns: Names | None) -> list[Hashable]:
        return list(operators.tolist())

    def _parts(self, latent: Floats, shape: tuple[int, ...]) -> Sequence[Floats]:
        """The parts of a model whose coefficients have this shape."""
        return self._family(shape[0]).parts(latent)

    def _training_rows(self, data: Data) -> object:
        """What a model must keep of its sample in order to predict."""
        return None

    def _scores(self, X: object, coef: Floats, training_rows: object, columns: Names | None) -> Floats:
        """A model's values on X, without its intercept."""
        data = data_of(X)
        require_width(data.d, len(coef), "the model")
        if isinstance(data, OperatorData):
            return data.products.times(coef[:, None])[:, 0]
        require_columns(data.names, columns)
        data.require_finite()
        used = np.flatnonzero(coef)
        return data.matrix.combine(used, coef[used])


def _same(left: Any, right: Any) -> bool:
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        return np.array_equal(left, right)
    if hasattr(left, "nnz") or hasattr(right, "nnz"):
        return type(left) is type(right) and left.shape == right.shape and not (left != right).nnz
    return bool(left == right)


def checked(structure: object) -> Structure:
    if not isinstance(structure, Structure):
        raise TypeError(f"structure must be a structure such as Groups(labels) or L1(), got {type(structure).__name__}")
    return structure


def require_width(found: int, expected: int, owner: str) -> None:
    if found != expected:
        raise ValueError(f"wrong width: the input has {found} columns, but {owner} has {expected}")


def lp_norm(values: Floats, p: float) -> float:
    """Of nonnegative values, without overflow."""
    top = float(values.max(initial=0))
    if p == np.inf or top in (0, np.inf):
        return top
    return top * float(np.sum((values / top) ** p) ** (1 / p))
