"""The group Lasso norm, and the latent norm where groups overlap."""

from .._base.checks import Floats, Indices
from .grouping import Grouping
from .sets import SetFamily


class Groups(Grouping):
    """The least sum(weights[g] * norm(part_g)) over all ways to write beta as a sum of parts, one per group.

    Without overlap this is the group Lasso norm. With overlap it is eq. 1 of Maurer and Pontil (2012),
    and a model's support is a union of groups.

    Parameters
    ----------
    groups : array_like, list of lists or dict
        A label per column; a list of index lists; or a dict from names to column indices or names.
        Groups from labels are ordered by sorted label; the other forms keep their order. A Series of labels
        is matched to the columns by its index, and the index of a Series of lists names the groups.
    weights : float, array_like, dict, str or tuple, optional
        A number in [0, inf] for all groups or for each, a dict or a Series by group name, or "sqrt_size". 0 leaves a
        group unpenalised, and inf drops it. A group that is given none has 1, but sqrt(size) in the estimators,
        `stability_selection` and `split_inference`. ("sqrt_size", {"age": 0}) and (1, {"age": 0}) say what the other
        groups get.
    uncovered : str
        What to do with columns in no group: "error", "singletons" (a group for each),
        "unpenalized" (one group of weight 0) or "drop". Added groups come last.

    Examples
    --------
    >>> import structsparse as ss
    >>> round(ss.norm([3.0, 4.0, 1.0], ss.Groups(["a", "a", "b"], {"b": 2})), 4)
    7.0
    """

    def _family_of(self, width: int, starts: Indices, members: Indices, weights: Floats) -> SetFamily:
        return SetFamily(width, starts, members, weights)
