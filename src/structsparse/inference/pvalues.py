"""Family-wise p-values for each group's association with y."""

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.alignment import require_same_row_order
from .._base.checks import choice, integer
from .._base.lazy import rows_in_memory
from .._base.threads import worker_count
from .._base.types import MatrixLike, Seed
from .._sampler.signs import draw_key
from ..losses import BaseLoss
from ..structures import L1, Euclidean, Structure
from ..structures.base import checked
from ..structures.grouping import Grouping
from ..structures.sets import SetFamily
from .inputs import encoded
from .resampling import Pairs, Permutations, kept_by_pairing
from .responses import Response, response
from .results import GroupPValues
from .step_down import Roots, step_down

METHODS = ("auto", "permutation", "paired")
# "auto" pairs from so many rows on, if the pairs keep so much of y's variance.
MIN_ROWS_TO_PAIR = 1000
MIN_KEPT = 0.9


def group_pvalues(
    X: MatrixLike,
    y: ArrayLike,
    structure: Structure,
    *,
    draws: int = 4096,
    method: str = "auto",
    loss: str | BaseLoss | None = None,
    rng: Seed = None,
    workers: int = 1,
) -> GroupPValues:
    """Test each group for association with y, with the chance of any false finding controlled.

    Suppose that the rows are independent and identically distributed. Take any set of groups whose columns,
    together, are independent of y. The chance that one of them gets a p-value of at most alpha is at most alpha,
    for any sample size, distribution, overlap and correlation.

    The association is marginal: no model is fitted, and a group that is only correlated with a cause of y is
    associated with y too. A group's statistic grows with its columns' squared correlations with y.

    Parameters
    ----------
    X : array_like, sparse matrix or table
        Dense, sparse or a table, with samples as rows. The columns' units do not matter. A text or categorical column
        becomes an indicator for each level, and these stay together.
    y : array_like
        Numbers, a matrix of several responses, class labels, or survival times.
    structure : Structure
        `Groups`, `SparseGroups`, `SumOfGroups`, `L1` or `Euclidean`. Weights do not matter, except that a group of
        weight inf is not tested.
    draws : int
        How many versions of the sample are compared, with the observed one. "paired" rounds it up to a power of two,
        and to at least 64.
    method : str
        "permutation" shuffles y. "paired" swaps rows of low and high y, which is far faster on many rows, but loses
        power if y is skewed or unbalanced; it takes one response or two classes, without strata. "auto" pairs from 1000
        rows on, if the pairs keep 90% of y's variance.
    loss : str or loss object
        Only says how to read y, as in `solve`: "multinomial" for classes coded as numbers, and "cox" for times and
        events. By default text, booleans and a categorical column are classes, a `Survival` or a record array is
        survival, and the rest is numbers.
    rng : int or numpy.random.Generator, optional
        A seed or a `numpy.random.Generator`.
    workers : int
        Threads, with -1 for all cores. The result is the same for any number.

    Returns
    -------
    GroupPValues
        `pvalues`, `names`, `statistics` and `method`.

    Raises
    ------
    ValueError
        If the structure has no groups of columns, or `method` cannot take this y.

    Examples
    --------
    >>> import numpy as np, structsparse as ss
    >>> X = np.random.default_rng(0).standard_normal((80, 6))
    >>> y = np.where(X[:, 0] + X[:, 1] > 0, "ill", "well")
    >>> groups = ss.Groups({"liver": [0, 1, 2], "kidney": [3, 4], "heart": [4, 5]})
    >>> ss.group_pvalues(X, y, groups, rng=0).significant_names(0.001)
    ['liver']
    """
    from scipy.sparse import csr_array

    limits.require(draws := integer(draws, "draws", 2), limits.DRAWS, "draws")
    choice(method, "method", METHODS)
    workers = worker_count(workers)
    if not isinstance(checked(structure), Grouping | L1 | Euclidean):
        raise ValueError(
            "group_pvalues needs groups of columns: Groups, SparseGroups, SumOfGroups, L1 or Euclidean; "
            f"got {type(structure).__name__}"
        )
    X, y = rows_in_memory(X=X, y=y)
    X, structure, _ = encoded(X, structure, y=y)
    structure, family, data = structure._with_sample(X)
    assert isinstance(family, SetFamily)
    if data.n < 2:
        raise ValueError("X must have at least 2 rows, got 1")
    require_same_row_order(data.row_labels, y=y)
    found = response(y, loss, data.n)
    resampling = (Pairs if _pairs(method, found) else Permutations)(data, found, draws, draw_key(rng))

    count = len(structure.names) if isinstance(structure, Grouping) else family.count
    live = (family.owners < count) & (family.weights[family.owners] < np.inf) & resampling.varies[family.members]
    tested, owners = np.unique(family.owners[live], return_inverse=True)
    pvalues = np.ones(count)
    statistics = np.full(count, -np.inf)
    if len(tested):
        members = csr_array((np.ones(len(owners)), (owners, family.members[live])), (len(tested), data.d))
        pvalues[tested], statistics[tested] = step_down(Roots(resampling, members, workers))
    names = tuple(structure._operator_names(np.arange(count), data.names))
    return GroupPValues(pvalues, names, statistics, resampling.method, resampling.draws, found.kind)


def _pairs(method: str, found: Response) -> bool:
    """Whether to pair. The order of y plays no part, so the choice tells nothing about any association."""
    n, outputs = found.scores.shape
    can_pair = outputs == 1 and found.strata is None
    if method == "paired" and not can_pair:
        several = "more than two classes" if found.kind == "classes" else "several responses"
        raise ValueError(f"method='paired' cannot take {several if outputs > 1 else 'strata'}; use 'permutation'")
    if method != "auto":
        return method == "paired"
    return can_pair and n >= MIN_ROWS_TO_PAIR and kept_by_pairing(found.scores[:, 0]) >= MIN_KEPT
