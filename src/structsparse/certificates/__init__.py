"""Risk certificates: bounds on a model's error on new data that hold for models fitted on the same rows."""

from .api import certify
from .fitting import fit_certified
from .result import Certificate
from .scorecard import Scorecard

__all__ = ["Certificate", "Scorecard", "certify", "fit_certified"]
