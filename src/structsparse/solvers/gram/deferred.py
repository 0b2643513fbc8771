"""Many columns' covariances pay only once many of them are in use, which the path itself has to show."""

from collections.abc import Callable

from ..._base.checks import Floats
from ..fitter import Fitter
from ..results import Fit

STRETCH = 5  # fits between looks
# Of an entry of a column in use, in one fit, counted in the products that covariances are made of. It is about 250,
# but more columns will enter.
ROW_COST = 1000


class DeferredFitter(Fitter):
    """On the rows, until the fits that are left would cost more there than `covariances()` does."""

    def __init__(self, rows: Fitter, covariances: Callable[[], Fitter], fits: int) -> None:
        super().__init__(rows.problem, rows.solver)
        self.covariances = covariances
        self.left = fits
        self.successor: Fitter | None = None

    def fits(self, alphas: Floats) -> list[Fit]:
        fits: list[Fit] = []
        while self.successor is None and len(fits) < len(alphas):
            stretch = super().fits(alphas[len(fits) : len(fits) + STRETCH])
            fits += stretch
            self.left -= len(stretch)
            if ROW_COST * self.left * len(fits[-1]._coef.places) > self.problem.data.d**2:
                self.successor = self.covariances()
                self.successor.start_from(fits[-1])
        if self.successor is not None and len(fits) < len(alphas):
            fits += self.successor.fits(alphas[len(fits) :])
        return fits
