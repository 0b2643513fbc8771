"""The one place that chooses a method for a norm."""

from ..structures.linear import LinearFamily
from ..structures.own import OwnFamily
from ..structures.sets import SetFamily
from ..structures.sum_of_groups import SumFamily
from ..structures.wedge import WedgeFamily, WedgeProximal
from .base import Method
from .checked import OwnStep, PowerOfCone
from .exact import DisjointGroups, PowerOfGroups, SparseDisjointGroups, Tree, WedgeLevels
from .reweighted import MatrixReweighting, Reweighting, SumReweighting


def method_for(family: LinearFamily, q: float) -> Method:
    if isinstance(family, OwnFamily):
        return OwnStep(family, q)
    family.require_norm()
    if isinstance(family, SumFamily):
        if family.sparse_group_form is not None:
            return SparseDisjointGroups(family, family.sparse_group_form)
        return Tree(family, q) if family.is_tree else SumReweighting(family, q)
    if isinstance(family, WedgeFamily) and q == 1:
        return WedgeLevels(WedgeProximal(family, 1.0))
    if isinstance(family, SetFamily) and family.partition is not None:
        if q == 1 or family.count == 1:
            return DisjointGroups(family, family.partition)
        if q >= 2:
            return PowerOfGroups(family, q)
    if q <= 2:
        return (MatrixReweighting if family.mixes_columns else Reweighting)(family, q)
    if isinstance(family, SetFamily) and not family.overlaps:
        return PowerOfCone(family, q)
    raise ValueError(f"this norm has no closed form, and is computed only for q <= 2, got q = {q:g}")
