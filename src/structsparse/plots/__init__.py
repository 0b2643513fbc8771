"""Plots. Each takes an optional Axes and returns the Axes that it drew on. They need the `plot` extra."""

from ._alphas import certificates, cross_validation, path
from ._bounds import bounds
from ._effects import effects
from ._forest import summary
from ._rankings import kernel_weights, pvalues, stability
from ._survival import survival

__all__ = [
    "bounds",
    "certificates",
    "cross_validation",
    "effects",
    "kernel_weights",
    "path",
    "pvalues",
    "stability",
    "summary",
    "survival",
]
