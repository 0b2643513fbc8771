"""What the user chose, checked once; and the constants that only tests and benchmarks change."""

from dataclasses import dataclass

from numpy.typing import ArrayLike

from .._base.checks import Floats, choice, flag, integer, nonnegative, number, positive, vector
from .._base.threads import worker_count
from ..losses import LOSSES

MAX_ITER = 100_000


@dataclass(frozen=True)
class Options:
    """The arguments of `path` that do not depend on the sample."""

    loss: str = "squared"
    fit_intercept: bool = True
    standardize: bool = False
    ridge: float = 0.0
    q: float = 1
    tol: float = 1e-6
    max_iter: int = MAX_ITER
    progress: bool = False
    duals: bool = True
    workers: int = 1

    def __post_init__(self) -> None:
        choice(self.loss, "loss", LOSSES)
        vars(self).update(
            fit_intercept=flag(self.fit_intercept, "fit_intercept"),
            standardize=flag(self.standardize, "standardize"),
            ridge=nonnegative(self.ridge, "ridge"),
            q=number(self.q, "q", 1, 2, "[]"),
            tol=positive(self.tol, "tol"),
            max_iter=integer(self.max_iter, "max_iter"),
            progress=flag(self.progress, "progress"),
            duals=flag(self.duals, "duals"),
            workers=worker_count(self.workers),
        )


@dataclass
class Tuning:
    """The accelerations. None of them changes what a fit proves."""

    anderson: bool = True
    extrapolation: bool = True  # of the solutions and the scores, along the path
    screening: bool = True
    newton: bool = True
    covariances: bool = True
    weak_correlation: float = 0.4  # a column's summed squared correlations in its group, below which a diagonal will do
    long_jump: float = 32  # a ratio of alphas, from which a rough path is laid between them


TUNING = Tuning()


def checked_weights(sample_weight: ArrayLike, n: int, name: str = "sample_weight") -> Floats:
    weights = vector(sample_weight, name, n)
    if weights.min() < 0:
        raise ValueError(f"{name} must not be negative, got {weights.min()} at index {weights.argmin()}")
    return weights


def normalized_weights(sample_weight: ArrayLike | None, n: int) -> Floats | None:
    """They sum to 1, or are None if they are equal."""
    if sample_weight is None:
        return None
    weights = checked_weights(sample_weight, n)
    if not weights.any():
        raise ValueError("sample_weight is all zero: at least one weight must be positive")
    weights = weights / weights.max()
    return None if weights.min() == 1 else weights / weights.sum()
