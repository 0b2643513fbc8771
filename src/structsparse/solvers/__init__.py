"""Penalised fits, each with the duality gap that proves its accuracy."""

from .api import alpha_max, noise_alpha, path, solve
from .reading.summary import Summary, Term
from .results import Fit, Path

__all__ = ["Fit", "Path", "Summary", "Term", "alpha_max", "noise_alpha", "path", "solve"]
