"""The one table of the combinations that are refused. The manual prints it.

A call has *features*, each with the words that a message uses for it. A refusal names two features.
"""

from functools import lru_cache
from typing import NamedTuple

from ..structures import L1, Entropy, Groups, Kernels, SparseGroups, Structure, SumOfGroups
from ..structures.base import Family
from ..structures.linear import LinearFamily
from ..structures.sets import SetFamily, is_sets
from .options import Options

Features = dict[str, str]
NOT_BUILT = "that is not built"


class Refusal(NamedTuple):
    feature: str
    others: tuple[str, ...]
    reason: str = NOT_BUILT


# The features' names are those that the manual shows.
DASK = "a Dask array"
COUPLED = "a loss that is not a sum over rows"
CORNER = "the hinge, absolute or quantile loss"
SEVERAL = "several outputs"
NOISE = 'alpha="noise"'
PATH = "given alphas"
RADIUS = "radius"
MAX_GROUPS = "max_groups"
BATCH = "solve_many"
EXCLUDE = "exclude"
OPERATOR = "a LinearOperator"
MIX = "mix below 1"
CONCAVE = "MCP or SCAD"
STANDARDIZE = "standardize=True"
ORTHONORMAL = 'standardize="groups"'
POSITIVE = "positive"
EXPONENT = "q above 1"
LARGE_EXPONENT = "q above 2"
SUMS = "SparseGroups, SumOfGroups or Tree"
KERNELS = "Kernels"
ENTROPY = "Entropy"
NOT_LISTED = "a structure other than L1 and Groups"
NOT_PLAIN = "a structure other than L1, Groups and Euclidean"
MIXING = "Operators, Kernels or a Norm"
ONE_OUTPUT = "Wedge, Operators, Kernels or a Norm"

REFUSALS = [
    Refusal(DASK, (COUPLED,), "it needs X in memory, since no chunk can be evaluated alone"),
    Refusal(DASK, (KERNELS,), "it needs X in memory, since a Gram matrix pairs every row with every other"),
    Refusal(ENTROPY, (STANDARDIZE, ORTHONORMAL), "coefficients that sum to 1 have no units to standardise"),
    Refusal(ENTROPY, (EXPONENT, CONCAVE, MAX_GROUPS, NOISE), "it is no norm, and sets no group to zero"),
    Refusal(ENTROPY, (MIX, SEVERAL, DASK)),
    Refusal(CORNER, (CONCAVE, MAX_GROUPS, ENTROPY, DASK)),
    Refusal(RADIUS, (MIX,), "mix divides an alpha, which a radius replaces; use ridge"),
    Refusal(RADIUS, (CONCAVE,), "they are no norms, and their shape depends on alpha"),
    Refusal(MAX_GROUPS, (EXPONENT, MIX, CONCAVE), "it has no penalty for that to change"),
    Refusal(MAX_GROUPS, (ORTHONORMAL, NOT_LISTED, DASK)),
    Refusal(CONCAVE, (EXPONENT,), "they add up a function of each group's norm, so they need q = 1"),
    Refusal(CONCAVE, (NOT_PLAIN, DASK)),
    Refusal(STANDARDIZE, (KERNELS,), "a kernel has no columns to scale; scale the kernels themselves"),
    Refusal(ORTHONORMAL, (NOT_PLAIN,), "a rotation within a group would change that norm"),
    Refusal(ORTHONORMAL, (DASK,)),
    Refusal(POSITIVE, (MIXING,), "that norm need not grow with each coefficient's size, which the gap rests on"),
    Refusal(EXPONENT, (SUMS,), "those are defined only for q = 1, as plain sums of norms"),
    Refusal(LARGE_EXPONENT, (KERNELS,)),
    Refusal(SEVERAL, (ONE_OUTPUT,)),
    Refusal(NOISE, (MIX,), "its ridge leaves signal in the residuals"),
    Refusal(NOISE, (DASK,)),
    Refusal(BATCH, (COUPLED, SEVERAL), "each fit has one column of Y"),
    Refusal(BATCH, (KERNELS, ENTROPY, ORTHONORMAL, OPERATOR, DASK)),
    Refusal(EXCLUDE, (MIXING,), "that norm ties a column's coefficient to the others"),
]


def call_features(structure: Structure, options: Options, task: str | None, is_streamed: bool) -> Features:
    """Those that need no data. `task` is PATH, RADIUS, MAX_GROUPS, NOISE or None."""
    loss = options.loss_function
    found = {
        DASK: is_streamed and DASK,
        COUPLED: not loss.sums_over_rows and f"loss={loss.name!r}, which is not a sum over rows",
        CORNER: loss.has_corner and f"the {loss.name} loss",
        MIX: options.mix < 1 and f"mix={options.mix:g}",
        CONCAVE: options.penalty != "lasso" and f"penalty={options.penalty!r}",
        STANDARDIZE: options.standardize is True and STANDARDIZE,
        ORTHONORMAL: options.standardize == "groups" and ORTHONORMAL,
        EXPONENT: options.q > 1 and f"q={options.q:g}",
        LARGE_EXPONENT: options.q > 2 and f"q above 2 (q={options.q:g})",
        task or "": task,
    }
    return {feature: words for feature, words in found.items() if words} | _kind_features(structure.__class__)


@lru_cache
def _kind_features(kind: type) -> Features:
    name = kind.__name__
    found = {
        SUMS: issubclass(kind, SparseGroups | SumOfGroups) and name,
        KERNELS: issubclass(kind, Kernels) and name,
        ENTROPY: issubclass(kind, Entropy) and name,
        NOT_LISTED: not issubclass(kind, L1 | Groups) and f"{name} (only L1 and Groups can)",
    }
    return {feature: words for feature, words in found.items() if words}


def sample_features(structure: Structure, family: Family, outputs: int, has_positive: bool) -> Features:
    """Those that are known once the structure is matched to the columns, and y is read."""
    name = type(structure).__name__
    is_plain = is_sets(family) and family.factors is None
    found = {
        SEVERAL: outputs > 0 and SEVERAL,
        POSITIVE: has_positive and POSITIVE,
        NOT_PLAIN: not is_plain and f"{name} (only L1, Groups and Euclidean can)",
        MIXING: (not isinstance(family, LinearFamily) or family.mixes_columns) and name,
        ONE_OUTPUT: not isinstance(family, SetFamily) and name,
    }
    return {feature: words for feature, words in found.items() if words}


def require_supported(features: Features) -> None:
    for feature, others, reason in REFUSALS if len(features) > 1 else ():
        if feature in features and (other := next((each for each in others if each in features), None)):
            raise ValueError(f"{features[feature]} cannot be combined with {features[other]}: {reason}")
