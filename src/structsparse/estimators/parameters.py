"""The parameters that several estimators share, with their types and defaults. `fit` checks their values.

Each estimator is a dataclass over some of these, which gives it the plain constructor that scikit-learn asks for.
Positional parameters come in the reverse order of its bases.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Protocol, TypeAlias

from numpy.typing import ArrayLike

from .._base.types import Seed
from ..solvers.options import MAX_ITER, Standardize
from ..structures import Structure
from .scoring import Scorer

TOL = 1e-9


class Splitter(Protocol):
    """One of scikit-learn's, or one like them."""

    @property
    def split(self) -> object: ...


class LabelWeights(Protocol):
    """A dict with keys of any type. `Mapping[Hashable, float]` would reject a dict[str, float]."""

    def items(self) -> Iterable[tuple[Hashable, float]]: ...


ClassWeight: TypeAlias = str | LabelWeights | None
GroupsLike: TypeAlias = Structure | int | Iterable[object] | ArrayLike | None
Folding: TypeAlias = int | Splitter | Iterable[object] | None


@dataclass(eq=False, repr=False)
class GroupParameters:
    groups: GroupsLike = None
    _: KW_ONLY
    formula: str | None = None
    weights: ArrayLike | LabelWeights | tuple[str | float, LabelWeights] | None = None
    uncovered: str = "error"
    ridge: float = 0.0
    q: float = 1
    standardize: Standardize = True
    tol: float = TOL
    max_iter: int = MAX_ITER
    workers: int = 1
    positive: bool | ArrayLike = False
    mix: float = 1.0
    penalty: str = "lasso"
    gamma: float | None = None
    relax: float | None = None


@dataclass(eq=False, repr=False)
class AlphaParameters:
    alpha: float | str = 0.01
    _: KW_ONLY
    warm_start: bool = False


@dataclass(eq=False, repr=False, kw_only=True)
class NoiseParameters:
    noise_level: float = 0.05
    random_state: Seed = 0


@dataclass(eq=False, repr=False, kw_only=True)
class SearchParameters:
    alphas: ArrayLike | None = None
    n_alphas: int | None = None
    eps: float | None = None
    cv: Folding = None
    scoring: str | Scorer | None = None
    rule: str = "best"
    n_jobs: int | None = None
    cv_tol: float = 1e-6
    progress: bool = False
    random_state: Seed = 0
