"""How sure a selection is: its stability under resampling, p-values for each group, and limits after it."""

from .pvalues import group_pvalues
from .results import GroupPValues, Stability
from .split import SplitInference, split_inference
from .stability import stability_selection

__all__ = ["GroupPValues", "SplitInference", "Stability", "group_pvalues", "split_inference", "stability_selection"]
