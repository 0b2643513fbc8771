"""What the user chose, checked once; and the constants that only tests and benchmarks change."""

import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._base.alignment import order_for
from .._base.checks import (
    Floats,
    choice,
    flag,
    integer,
    nonnegative,
    nonnegative_vector,
    number,
    plain_array,
    positive,
    require_vector,
)
from .._base.frames import Names, entry_names
from .._base.threads import worker_count
from .._base.types import Integer
from ..losses import LOSSES, BaseLoss, named
from .shapes import SHAPES

Standardize = bool | Literal["groups"]
PLAIN = frozenset({str, bool, int, float, type(None)})
MAX_ITER = 100_000
MIN_MIX = 1e-100  # but for 0
MAX_GAMMA = 1e100
NO_WEIGHT = "sample_weight is all zero: at least one weight must be positive"


class ModelOptions(TypedDict, total=False):
    """The keyword arguments of `alpha_max`."""

    loss: str | BaseLoss
    fit_intercept: bool
    sample_weight: ArrayLike | None
    ridge: float
    standardize: Standardize
    q: float
    workers: Integer
    offset: ArrayLike | None
    positive: bool | ArrayLike
    mix: float
    penalty: str
    gamma: float | None


@dataclass(frozen=True)
class Options:
    """The arguments of `path` that do not depend on the sample."""

    loss: str | BaseLoss = "squared"
    fit_intercept: bool = True
    standardize: Standardize = False
    ridge: float = 0.0
    q: float = 1
    workers: int = 1
    positive: bool | ArrayLike = False
    mix: float = 1.0
    penalty: str = "lasso"
    gamma: float | None = None
    tol: float = 1e-6
    max_iter: int = MAX_ITER
    progress: bool = False
    duals: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.loss, type) and issubclass(self.loss, BaseLoss):
            raise TypeError(f"loss must be an instance, such as {self.loss.__name__}(), and not the class")
        if not isinstance(self.loss, BaseLoss):
            named(self.loss, "loss")
        vars(self).update(
            fit_intercept=flag(self.fit_intercept, "fit_intercept"),
            standardize=checked_standardize(self.standardize),
            ridge=nonnegative(self.ridge, "ridge"),
            q=number(self.q, "q", 1, ends="[]"),
            tol=positive(self.tol, "tol"),
            max_iter=min(integer(self.max_iter, "max_iter"), sys.maxsize),
            progress=flag(self.progress, "progress"),
            duals=flag(self.duals, "duals"),
            workers=worker_count(self.workers),
            mix=checked_mix(self.mix),
        )
        vars(self)["gamma"] = checked_gamma(self.penalty, self.gamma)

    @classmethod
    def of(cls, *given: Any, **named: Any) -> "Options":
        """From arguments in any of the types that users may give, which the checks turn into those above."""
        is_plain = not named and PLAIN.issuperset(map(type, given))
        return _remembered(*given) if is_plain else cls(*given, **named)

    @property
    def norm_share(self) -> float:
        """A solver's alpha is this share of the user's: that of the norm, or all of it if only the ridge is left."""
        return self.mix or 1.0

    @property
    def loss_function(self) -> BaseLoss:
        return self.loss if isinstance(self.loss, BaseLoss) else LOSSES[self.loss]


# Checking the options takes a twentieth of a small fit, and those come in thousands.
_remembered = lru_cache(maxsize=32, typed=True)(Options)


@dataclass
class Tuning:
    """The accelerations. None of them changes what a fit proves."""

    anderson: bool = True
    extrapolation: bool = True  # of the solutions and the scores, along the path
    screening: bool = True
    newton: bool = True
    kept_hessian: bool = True  # those steps are compiled, where the working set is small enough
    deflation: bool = True  # of a component that dominates the working set
    lanes: bool = True  # several alphas to a pass over a tall X
    covariances: bool = True
    weak_correlation: float = 0.4  # a column's summed squared correlations in its group, below which a diagonal will do
    long_jump: float = 32  # a ratio of alphas, from which a rough path is laid between them


TUNING = Tuning()


def checked_standardize(value: object) -> Standardize:
    if not isinstance(value, str):
        return flag(value, "standardize")
    choice(value, "standardize, if it is not True or False,", ["groups"])
    return "groups"


def checked_mix(value: object) -> float:
    mix = number(value, "mix", 0, 1, "[]")
    if 0 < mix < MIN_MIX:
        raise ValueError(f"mix must be 0 or at least {MIN_MIX:g}, got {mix}")
    return mix


def checked_gamma(penalty: str, gamma: object) -> float | None:
    """With the penalty's default in the place of None."""
    if choice(penalty, "penalty", ["lasso", *SHAPES]) == "lasso":
        if gamma is not None:
            raise ValueError("gamma applies only to penalty='mcp' or 'scad'")
        return None
    shape = SHAPES[penalty]
    if gamma is None:
        return shape.default_gamma
    return number(gamma, f"gamma, for penalty={penalty!r},", shape.least_gamma, MAX_GAMMA, "(]")


def normalized_weights(sample_weight: ArrayLike | None, n: int) -> Floats | None:
    """They sum to 1, or are None if they are equal."""
    if sample_weight is None:
        return None
    weights = nonnegative_vector(sample_weight, "sample_weight", n)
    if not weights.any():
        raise ValueError(NO_WEIGHT)
    weights = weights / weights.max()
    return None if weights.min() == 1 else weights / weights.sum()


def positive_columns(given: bool | ArrayLike, d: int, names: Names | None) -> NDArray[np.bool_] | None:
    """The mask of the columns whose coefficients may not be negative; None if there are none."""
    if isinstance(given, bool | np.bool_):
        return np.ones(d, bool) if given else None
    mask = plain_array(given, "positive")
    if mask.dtype != bool or mask.ndim != 1:
        raise TypeError(f"positive must be True, False or a boolean mask of the columns, got {mask.dtype} {mask.shape}")
    order = order_for(entry_names(given), names, "positive")
    require_vector(mask, "positive", d, "column of X")
    return None if not mask.any() else mask.copy() if order is None else mask[order]
