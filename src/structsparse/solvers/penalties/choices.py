"""Checks of the options that change the penalty, and of what they can be combined with."""

from typing import Literal

from ..._base.checks import choice, flag, number
from ...structures.base import Family, Structure
from ...structures.sets import is_sets
from .shapes import SHAPES

Standardize = bool | Literal["groups"]
LEAST_MIX = 1e-100  # but for 0
LARGEST_GAMMA = 1e100


def checked_standardize(value: object) -> Standardize:
    if not isinstance(value, str):
        return flag(value, "standardize")
    choice(value, "standardize, if it is not True or False,", ["groups"])
    return "groups"


def checked_mix(value: object) -> float:
    mix = number(value, "mix", 0, 1, "[]")
    if 0 < mix < LEAST_MIX:
        raise ValueError(f"mix must be 0 or at least {LEAST_MIX:g}, got {mix}")
    return mix


def checked_gamma(penalty: str, gamma: object, q: float) -> float | None:
    """With the penalty's default in the place of None."""
    if choice(penalty, "penalty", ["lasso", *SHAPES]) == "lasso":
        if gamma is not None:
            raise ValueError("gamma applies only to penalty='mcp' or 'scad'")
        return None
    if q != 1:
        raise ValueError(f"penalty={penalty!r} needs q = 1, got q = {q:g}")
    shape = SHAPES[penalty]
    if gamma is None:
        return shape.default_gamma
    return number(gamma, f"gamma, for penalty={penalty!r},", shape.least_gamma, LARGEST_GAMMA, "(]")


def require_groups(structure: Structure, family: Family, option: str) -> None:
    """For the options that speak of a group's columns, or of its part's norm."""
    if not is_sets(family) or family.factors is not None:
        raise ValueError(f"{option} needs L1, Groups or Euclidean, not {type(structure).__name__}")
