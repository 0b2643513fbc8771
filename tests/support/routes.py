"""Which route a fitter has taken."""

from structsparse.solvers.reductions.covariances import Covariances
from structsparse.solvers.solver import Reduced, Relay


def is_on_covariances(solver):
    """Whether the latest fit came from them."""
    while isinstance(solver, Relay | Reduced):
        if isinstance(solver, Reduced) and isinstance(solver.reduction, Covariances):
            return True
        solver = solver.current if isinstance(solver, Relay) else solver.inner
    return False


def method_of(solver):
    """The loop behind the latest fit."""
    while isinstance(solver, Relay | Reduced):
        solver = solver.current if isinstance(solver, Relay) else solver.inner
    return solver.method
