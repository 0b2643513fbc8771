"""Penalised fits, each with the duality gap that proves its accuracy: from the user's arguments to a `Fit`."""

from .api import alpha_max, noise_alpha, path, solve
from .fit import Fit
from .paths import Path
from .summary import Summary, Term

__all__ = ["Fit", "Path", "Summary", "Term", "alpha_max", "noise_alpha", "path", "solve"]
