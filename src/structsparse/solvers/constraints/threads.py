"""The fitter's threads, for a search that calls its solver directly."""

from contextlib import AbstractContextManager

from ..._base.threads import helped
from ..fitter import LEAST_SHARED_ENTRIES, Fitter


def threads(fitter: Fitter) -> AbstractContextManager[None]:
    design = fitter.problem.design
    team = design.team if design and design.data.entries >= LEAST_SHARED_ENTRIES else None
    return helped(team, fitter.options.workers)
