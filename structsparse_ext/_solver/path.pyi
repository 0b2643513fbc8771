from typing import Protocol

from .._types import Floats, Indices
from .design import Design
from .gram import SharedGram
from .loss import Loss
from .penalty import Penalty
from .settled import SettledDesign

Point = tuple[Floats, Floats, Floats, Floats, float]  # scores, residual, curvature, intercepts, value
Found = tuple[tuple[Indices, Indices, Floats], Floats, Floats, Floats, Floats, Indices]

class Hooks(Protocol):
    def minimize_unpenalized(self, x: Floats, coef: Floats, point: Point) -> tuple[Floats, Point, bool]:
        """x with the best unpenalised members, the loss there, and whether they were found."""

    def newton_step(self, x: Floats, working: Indices, gradient: Floats, point: Point, alpha: float) -> Floats | None:
        """A better x on the `working` members, where the gradient is exact, if there is a step to take."""

class Tuning(Protocol):
    anderson: bool
    extrapolation: bool
    screening: bool
    newton: bool
    kept_hessian: bool
    lanes: bool
    deflation: bool
    weak_correlation: float
    long_jump: float

class BlockDescent:
    counts: dict[str, int]
    max_slow_models: int
    is_damped: bool
    def __init__(
        self,
        design: Design,
        loss: Loss,
        penalty: Penalty,
        yardstick: float,
        hooks: Hooks,
        tuning: Tuning,
        fixed_ridges: Floats | None = None,
        ridges_per_alpha: Floats | None = None,
    ) -> None: ...
    def start(self, x: Floats, correlations: Floats | None = None, alpha: float = 0) -> None: ...
    def reevaluate(self) -> None: ...
    def objective_at(self, alpha: float) -> float: ...
    def current(self) -> Point: ...
    def solve(self, alphas: Floats, tol: float, max_iter: int, duals: Floats | None = None) -> Found:
        """x as the rows of a CSR matrix; then the intercepts, losses, gaps, shrinks and iterations."""

class ConcaveDescent(BlockDescent):
    """Its hooks also have the methods of `ConcaveHooks`, in solvers/methods/concave.py."""

    def __init__(
        self, gamma: float, knee: float, stretch: float, null_slope: float, null_mass: float, *arguments: object
    ) -> None: ...

class BatchDescent(BlockDescent):
    """`frame` is a `Frame` of solvers/batch.py."""

    refit: int  # the address of its function in refit.pxd
    batch_counts: dict[str, int]
    def __init__(
        self,
        design: SettledDesign,
        loss: Loss,
        penalty: Penalty,
        tuning: Tuning,
        frame: object,
        shared: SharedGram | None,
    ) -> None: ...
    def solve_many(
        self, Y: Floats, offsets: Floats | None, alphas: Floats, starts: Indices, barred: Indices, duals: Floats | None
    ) -> tuple[Found, Floats]: ...
