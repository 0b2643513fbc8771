"""The losses. `solve` takes one by its name, or as an object from here; or a subclass of `Loss` of the user's own."""

from .base import BaseLoss
from .base import BoundLoss as BoundLoss  # for the solvers; like Point and LOSSES, it is not public
from .base import Point as Point
from .cox import BaselineHazard, Cox
from .custom import Loss
from .hinge import SmoothHinge
from .huber import Huber
from .logistic import Logistic
from .multinomial import Multinomial
from .poisson import Poisson
from .squared import Squared

_DEFAULTS = Squared(), Logistic(), Poisson(), Multinomial(), Cox(), Huber(), SmoothHinge()
LOSSES: dict[str, BaseLoss] = {loss.name: loss for loss in _DEFAULTS}

__all__ = [
    "BaseLoss",
    "BaselineHazard",
    "Cox",
    "Huber",
    "Logistic",
    "Loss",
    "Multinomial",
    "Poisson",
    "SmoothHinge",
    "Squared",
]
