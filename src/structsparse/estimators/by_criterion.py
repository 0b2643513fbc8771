"""The alpha with the least information criterion, on a grid that goes on for as long as that still falls."""

from collections.abc import Sequence

import numpy as np

from .. import limits
from .._base.checks import Floats
from ..fitting.criteria import EDGE, NEGLIGIBLE, criterion, default_max_df, least
from ..fitting.fitter import Fitter
from .alpha_grid import ALPHAS_PER_STRETCH, EPS, MAX_STRETCHES, N_ALPHAS, spread_ratio

AT_ONCE = 10  # alphas; the costliest fits of a wide X come near to interpolating it, and are never made
HALVING = 15  # steps of the grid


def alphas_down_to_best(fitters: Sequence[Fitter], name: str) -> Floats:
    """One against the rest there is a fitter for each class, and their criteria add up."""
    largest = max(fitter.alpha_max for fitter in fitters) or 1.0
    alphas = largest * EPS ** (np.arange(N_ALPHAS + MAX_STRETCHES * ALPHAS_PER_STRETCH) / (N_ALPHAS - 1))
    values: list[float] = []
    counts: list[float] = []
    for stretch in alphas.reshape(-1, AT_ONCE):
        # The criterion needs the correlations, whatever they cost.
        paths = [fitter.readable(fitter.fits(stretch), limits.PATH_LENGTH) for fitter in fitters]
        for fits in zip(*paths, strict=True):
            values.append(sum(criterion(fit, name) for fit in fits))
            counts.append(max(fit.df for fit in fits))
        last = paths[0][-1]
        if counts[-1] > EDGE * (limit := default_max_df(last)):
            break
        # The criterion can stay flat until a column in small units enters.
        ratio = 1.0 if last.setting.standardize else spread_ratio(last._stds(name))
        may_end = stretch[-1] <= alphas[N_ALPHAS - 1] / ratio
        if may_end and not (last.converged and min(values[:-HALVING]) - min(values) > NEGLIGIBLE):
            break
    return alphas[: least(name, values, counts, limit, is_default=True) + 1]
