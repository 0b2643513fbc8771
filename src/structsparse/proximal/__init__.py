"""Proximal operators of the structures' norms, and projections onto their balls."""

from .api import project, prox

__all__ = ["project", "prox"]
