"""How sure a selection is: its stability under resampling, and p-values for each group."""

from .pvalues import group_pvalues
from .results import GroupPValues, Stability
from .stability import stability_selection

__all__ = ["GroupPValues", "Stability", "group_pvalues", "stability_selection"]
