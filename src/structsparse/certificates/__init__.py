"""Risk certificates: bounds on a model's error on new data that hold for models fitted on the same rows."""

from .api import certify
from .result import Certificate
from .scorecard import Scorecard
from .search import fit_certified

__all__ = ["Certificate", "Scorecard", "certify", "fit_certified"]
