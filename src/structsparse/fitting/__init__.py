"""Penalised fits, each with the duality gap that proves its accuracy: from the user's arguments to a `Fit`."""

from .api import alpha_max, noise_alpha, path, solve
from .batch import Batch
from .fit import Fit
from .many import solve_many
from .paths import Path
from .summary import Summary, Term

__all__ = ["Batch", "Fit", "Path", "Summary", "Term", "alpha_max", "noise_alpha", "path", "solve", "solve_many"]
