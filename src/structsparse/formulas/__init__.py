"""The statements of Maurer and Pontil (2012) and of Zhang's regularization slides, as functions of numbers.

Each returns the printed statement, corrected where it was wrong and not clipped to [0, 1]; `sharp=True`
gives a tighter valid one. Complexities carry the paper's factor 2/n, so they are twice the slides'.
Logarithms are natural. docs/reference/theorems.md has the corrections, and docs/appendix/theory.md the proofs.
"""

from .complexity import (
    contraction,
    expected_finite_family,
    expected_second_moment,
    rademacher_entropy,
    rademacher_l1,
    rademacher_lp,
)
from .covering import log_cover_entropy, log_cover_l0, log_cover_l1, log_cover_lp
from .generalization import (
    binomial_upper,
    covering_margin_alpha,
    covering_margin_risk,
    margin_risk,
    ramp,
    risk,
    stability,
)
from .inverse import sample_size
from .suprema import (
    expected_lp,
    expected_lp_finite_family,
    expected_norm,
    expected_supremum,
    expected_supremum_moments,
    expected_supremum_split,
)
from .tails import bounded_difference_tail, gaussian_tail_integral, norm_deviation_tail, norm_tail

__all__ = [
    "binomial_upper",
    "bounded_difference_tail",
    "contraction",
    "covering_margin_alpha",
    "covering_margin_risk",
    "expected_finite_family",
    "expected_lp",
    "expected_lp_finite_family",
    "expected_norm",
    "expected_second_moment",
    "expected_supremum",
    "expected_supremum_moments",
    "expected_supremum_split",
    "gaussian_tail_integral",
    "log_cover_entropy",
    "log_cover_l0",
    "log_cover_l1",
    "log_cover_lp",
    "margin_risk",
    "norm_deviation_tail",
    "norm_tail",
    "rademacher_entropy",
    "rademacher_l1",
    "rademacher_lp",
    "ramp",
    "risk",
    "sample_size",
    "stability",
]
