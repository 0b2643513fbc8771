"""The losses. A new one is a file here, and a class in `structsparse_ext._solver.loss`."""

from .base import BoundLoss, Loss, Point
from .logistic import Logistic
from .squared import Squared

LOSSES: dict[str, Loss] = {loss.name: loss for loss in (Squared(), Logistic())}

__all__ = ["LOSSES", "BoundLoss", "Loss", "Point"]
