"""Family-wise p-values for each group's association with y."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.checks import choice, integer, labels
from .._base.frames import require_same_row_order, row_labels
from .._base.lazy import rows_in_memory
from .._base.threads import worker_count
from .._base.types import MatrixLike, Seed
from .._matrix.data import Data
from .._matrix.repeats import checked_row_groups
from .._sampler.signs import draw_key
from ..losses import BaseLoss
from ..structures import L1, Euclidean, Structure
from ..structures.base import checked
from ..structures.grouping import Grouping
from ..structures.sets import SetFamily
from .inputs import encoded
from .null_model import NullModel
from .resampling import LogRank, Pairs, Permutations, Resampling, kept_by_pairing
from .responses import Response, response
from .results import GroupPValues
from .score_flips import ScoreFlips, ScoreRoots
from .step_down import Roots, step_down

METHODS = ("auto", "permutation", "paired", "signs")
# From so many rows on, "auto" flips survival scores, and pairs the rows if that keeps so much of y's variance.
MANY_ROWS = 1000
MIN_KEPT = 0.9
SHUFFLE_COST = 60  # of a row in one permutation, in multiplications of a sparse product
SIGNS_COST = 150  # of an entry of X under Cox's score flips, in the same units


def group_pvalues(
    X: MatrixLike,
    y: ArrayLike,
    structure: Structure,
    *,
    covariates: MatrixLike | None = None,
    strata: ArrayLike | None = None,
    row_groups: ArrayLike | None = None,
    draws: int = 4096,
    method: str = "auto",
    loss: str | BaseLoss | None = None,
    rng: Seed = None,
    workers: int = 1,
) -> GroupPValues:
    """Test each group for association with y, with the chance of any false finding controlled.

    Take any set of groups whose columns, together, are independent of y. The chance that one of them gets a p-value
    of at most alpha is at most alpha, for any overlap and correlation. By "permutation" and "paired" that is exact, if
    the rows are independent and identically distributed. By "signs" it holds as the sample grows, given the covariates.

    The groups are not adjusted for each other: one that is only correlated with a cause of y is associated with y
    too. A group's statistic grows with its columns' squared correlations with y.

    Parameters
    ----------
    X : array_like, sparse matrix or table
        Dense, sparse or a table, with samples as rows. The columns' units do not matter. A text or categorical column
        becomes an indicator for each level, and these stay together.
    y : array_like
        Numbers, a matrix of several responses, class labels, or survival times.
    structure : Structure
        `Groups`, `SparseGroups`, `SumOfGroups`, `Tree`, `L1` or `Euclidean`. Weights do not matter, except that a group
        of weight inf is not tested.
    covariates : array_like or table, optional
        A few columns to adjust for, such as age and sex; a table may have factors. y is fitted on them by least
        squares, by logistic regression if it has two values, by Cox's model, or by the likelihood `loss`.
    strata : array_like, optional
        Each row's site, batch or matched set. Rows are compared within these, and a test that is exact stays so.
    row_groups : array_like, optional
        The patient or other independent unit of each row. Without it, a table that plainly repeats its units is
        refused; `np.arange(n)` declares that each row is its own unit.
    draws : int
        How many versions of the sample are compared, with the observed one. "paired" and "signs" round it up to a
        power of two, and to at least 64.
    method : str
        "permutation" shuffles y. "paired" swaps rows of low and high y, which is far faster on many rows, but loses
        power if y is skewed or unbalanced. "signs" flips the units' scores, and is fast on any y. These two take one
        response, two classes or survival times. "auto" takes "signs" for covariates or row groups. Otherwise it
        permutes; but from 1000 rows on it flips survival scores, unless X is large and very sparse, and pairs a y if
        that keeps 90% of its variance.
    loss : str or loss object
        Says how to read y, as in `solve`: "multinomial" for classes coded as numbers, "cox" for times and events, and
        "poisson" for counts given covariates. By default text, booleans and a categorical column are classes, a
        `Survival` or a record array is survival, and the rest is numbers.
    rng : int or numpy.random.Generator, optional
        A seed or a `numpy.random.Generator`.
    workers : int
        Threads, with -1 for all cores. The result is the same for any number.

    Returns
    -------
    GroupPValues
        `pvalues`, `marginal_pvalues`, `names` and `significant`. It prints what it assumes.

    Raises
    ------
    ValueError
        If the structure has no groups of columns, `method` cannot take this y, or the covariates are too many.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> X = np.random.default_rng(0).standard_normal((80, 6))
    >>> y = np.where(X[:, 0] + X[:, 1] > 0, "ill", "well")
    >>> groups = ss.Groups({"liver": [0, 1, 2], "kidney": [3, 4], "heart": [4, 5]})
    >>> ss.group_pvalues(X, y, groups, rng=0).significant_names(0.001)
    ['liver']
    >>> ss.group_pvalues(X, y, groups, covariates=X[:, 5], rng=0).exact
    False
    """
    from scipy.sparse import csr_array

    limits.require(draws := integer(draws, "draws", 2), limits.DRAWS, "draws")
    choice(method, "method", METHODS)
    workers = worker_count(workers)
    if not isinstance(checked(structure), Grouping | L1 | Euclidean):
        raise ValueError(
            "group_pvalues needs groups of columns: Groups, SparseGroups, SumOfGroups, Tree, L1 or Euclidean; "
            f"got {type(structure).__name__}"
        )
    X, y, covariates, strata, row_groups = rows_in_memory(
        X=X, y=y, covariates=covariates, strata=strata, row_groups=row_groups
    )
    require_same_row_order(row_labels(X), y=y, covariates=covariates, strata=strata, row_groups=row_groups)
    matrix, structure, _ = encoded(X, structure)
    structure, family, data = structure._with_sample(matrix)
    assert isinstance(family, SetFamily)
    if data.n < 2:
        raise ValueError("X must have at least 2 rows, got 1")
    codes = None if strata is None else labels(strata, "strata", data.n)[1]
    found = response(y, loss, data.n, codes)
    if found.strata is not None and found.strata.max() == data.n - 1:
        raise ValueError("each of the strata has a single row, so there are no rows to compare")
    groups = checked_row_groups(row_groups, X, data.n, y)
    method = _method(method, found, covariates is not None or groups is not None, data, draws)
    units = data.n if groups is None else int(groups.max()) + 1
    assumptions = [f"the {units} {'rows' if groups is None else 'row groups'} are independent"]
    resampling: Resampling
    if method == "signs":
        model = NullModel(covariates, y, loss, found, units)
        if covariates is not None:  # a patient's age and height repeat where the measurements do not
            checked_row_groups(row_groups, covariates, data.n, y, "covariates")
        resampling = ScoreFlips(data, model, groups, draws, draw_key(rng))
        assumptions += ["they are many, and none dominates", model.assumption]
    else:
        kind = Pairs if method == "paired" else LogRank if found.kind == "survival" else Permutations
        resampling = kind(data, found, draws, draw_key(rng))
        assumptions[0] += " and identically distributed" + " in each stratum" * (found.strata is not None)
        assumptions += ["a null group is independent of y" + ", and of the follow-up" * (found.kind == "survival")]

    count = len(structure.names) if isinstance(structure, Grouping) else family.count
    live = (family.owners < count) & (family.weights[family.owners] < np.inf) & resampling.varies[family.members]
    tested, owners = np.unique(family.owners[live], return_inverse=True)
    pvalues, marginal = np.ones((2, count))
    statistics = np.full(count, -np.inf)
    if len(tested):
        members = csr_array((np.ones(len(owners)), (owners, family.members[live])), (len(tested), data.d))
        if isinstance(resampling, ScoreFlips):
            roots: Roots = ScoreRoots(resampling, members, workers)
        else:
            roots = Roots(resampling, members, workers)
        pvalues[tested], marginal[tested], statistics[tested] = step_down(roots)
    names = tuple(structure._operator_names(np.arange(count), data.names))
    return GroupPValues(pvalues, names, statistics, method, resampling.draws, found.kind, marginal, tuple(assumptions))


def _method(method: str, found: Response, needs_signs: bool, data: Data, draws: int) -> str:
    """The order of y plays no part, so the choice tells nothing about any association."""
    n, outputs = found.scores.shape
    if needs_signs and method not in ("auto", "signs"):
        raise ValueError(f"method={method!r} cannot take covariates or row_groups; use 'signs'")
    if method == "paired" and (outputs > 1 or found.strata is not None):
        several = "more than two classes" if found.kind == "classes" else "several responses"
        raise ValueError(f"method='paired' cannot take {several if outputs > 1 else 'strata'}; use 'permutation'")
    if method != "auto":
        return method
    if needs_signs:
        return "signs"
    if found.kind == "survival":  # the signs read every zero, and permutations only the stored entries
        is_cheap = data.is_sparse and draws * (2 * data.entries + SHUFFLE_COST * n) < SIGNS_COST * n * data.d
        return "permutation" if n < MANY_ROWS or is_cheap else "signs"
    can_pair = outputs == 1 and found.strata is None and n >= MANY_ROWS
    return "paired" if can_pair and kept_by_pairing(found.scores[:, 0]) >= MIN_KEPT else "permutation"
