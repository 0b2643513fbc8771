"""The losses. `solve` takes one by its name, or as an object from here; or a subclass of `Loss` of the user's own."""

from collections.abc import Iterable

from .._base.checks import choice
from .base import BaseLoss
from .base import BoundLoss as BoundLoss  # for the solvers; like Point and LOSSES, it is not public
from .base import Point as Point
from .binomial import Binomial, NegativeBinomial
from .cox import BaselineHazard, Cox
from .custom import Loss
from .hinge import Hinge, SmoothHinge
from .huber import Huber
from .logistic import Logistic
from .multinomial import Multinomial
from .poisson import Poisson
from .quantile import Absolute, Quantile
from .squared import Squared
from .tweedie import Gamma, Tweedie

_DEFAULTS = Squared(), Logistic(), Poisson(), Multinomial(), Cox(), Huber(), SmoothHinge(), Hinge(), Absolute()
LOSSES: dict[str, BaseLoss] = {loss.name: loss for loss in (*_DEFAULTS, Gamma(), Tweedie(), Binomial())}
_WITH_PARAMETER = {Quantile.name: "Quantile(tau)", NegativeBinomial.name: "NegativeBinomial(theta)"}


def named(name: object, argument: str, names: Iterable[str] = LOSSES) -> BaseLoss:
    if isinstance(name, str) and name in _WITH_PARAMETER:
        raise ValueError(f"the {name} loss needs its parameter: pass loss=structsparse.losses.{_WITH_PARAMETER[name]}")
    return LOSSES[choice(name, argument, names)]


__all__ = [
    "Absolute",
    "BaseLoss",
    "BaselineHazard",
    "Binomial",
    "Cox",
    "Gamma",
    "Hinge",
    "Huber",
    "Logistic",
    "Loss",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "Quantile",
    "SmoothHinge",
    "Squared",
    "Tweedie",
]
