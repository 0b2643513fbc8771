"""What the solver's benchmarks aim for."""

from typing import NamedTuple


class Target(NamedTuple):
    """The least ratio of a peer's time to ours: as a geometric mean, and in the worst cell."""

    mean: float | None = None
    worst: float | None = None


NONE = Target()
ORDINARY = Target(2.5, 1)
ORDINARY_AT_DEFAULTS = Target(2)
SMALL = Target(1.5)
HARD = Target(6, 1)
HARD_AT_DEFAULTS = Target(2.3)
# At defaults, a hard cell may be lost only to a peer whose suboptimality is above FAIR_SUBOPTIMALITY.
AGAINST_A_FAIR_DEFAULT = Target(worst=1)
FAIR_SUBOPTIMALITY = 1e-5
LOSSES = Target(2, 1)
TARIFFS = Target(worst=2)
GAP = {"path": Target(8), "single": Target(4)}
CORNERS = Target(worst=3)
CONCAVE = Target(worst=2)
WIDE_SUBSETS = Target(worst=1)
LOW_RANK_KERNELS = Target(worst=1)
CV_ON_OWN_GRIDS = Target(1.5)
CV_ON_EQUAL_GRIDS = Target(worst=1.5)
ONE_FIT = Target(worst=1)
SPARSE_GROUPS = Target(10)
WORKERS = {"path": Target(1.3), "cv": Target(1.7)}

# The most that one of our times may be, as a multiple of another.
ROWS_OVER_COLUMNS = 1.25
GLM_OVER_POISSON = 1.5
SPARSE_OVER_PLAIN = 2
PROXIMAL_OVER_PLAIN = 15
LATE_OVER_PLAIN = 1.5  # Cox's loss with start times, over the same rows without

FRUITLESS_SEARCH = 0.3  # seconds that `max_groups` may spend on a branch and bound that proves nothing

# Memory beside X and the result.
MEMORY_FLOOR = 64  # MB
MEMORY_SHARE = 1.2  # of X
MEMORY_WITH_OVERLAP = 32  # MB
