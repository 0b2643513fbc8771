"""The kernels as a solver holds them, and how far that may be from the user's own."""

from math import fsum
from typing import NamedTuple

import numpy as np

from .._base.checks import Floats
from .._matrix.data import reciprocal_power_of_two
from .grams import EPS, SLACK, Gram, indefinite
from .linear_gram import LinearGram

FLAT = 0.99  # a matrix whose mean is this share of its diagonal is centred
MAX_NOISE = 1 / 16  # of a squared norm: the typical effect of coarse rounding past which a gap counts its worst case


class Functions(NamedTuple):
    """What dual coefficients stand for. Their sum on the sample is `values` + `offset`."""

    values: Floats
    offset: float
    norms: Floats
    error_bounds: Floats  # each squared norm is right to within the square of this
    errors: Floats  # and each value to within this


class KernelSpaces:
    """The kernels times `unit`**2. Entry (i, k) of kernel j is held to within blur[j, i] * blur[j, k]."""

    unit: float
    blur: Floats

    def __init__(self, grams: list[Gram], fit_intercept: bool) -> None:
        self.grams = grams
        self.fit_intercept = fit_intercept
        self.linear = {j: gram.features for j, gram in enumerate(grams) if isinstance(gram, LinearGram)}

    def error_bounds(self, vector: Floats) -> Floats:
        """Each kernel's vector @ K @ vector is right to within the square of this."""
        return self.blur @ np.abs(vector)

    def balance(self, coef: Floats) -> None:
        """Takes the rounding out of sums that should be 0, in place: a far origin would multiply it."""
        for j in self.linear if self.fit_intercept else ():
            if len(used := np.flatnonzero(coef[j])):
                coef[j, used[np.abs(coef[j, used]).argmin()]] -= fsum(coef[j].tolist())

    def _with_error_bounds(self, coef: Floats, values: Floats, offset: float, norms: Floats) -> Functions:
        error_bounds = np.einsum("jn,jn->j", self.blur, np.abs(coef))
        error_bounds[list(self.linear)] = 0  # measured on their features
        if not self.fit_intercept:  # nothing can take up the offset
            return Functions(values + offset, 0.0, norms, error_bounds, error_bounds @ self.blur)
        return Functions(values, offset, norms, error_bounds, error_bounds @ self.blur)


class FullKernels(KernelSpaces):
    """Whole matrices. A free intercept ignores a kernel's mean, which is taken out if it would swamp the rest.

    Matrix j is then K - row_means[j][:, None] - row_means[j] + jitter[j] * identity.
    """

    def __init__(self, grams: list[Gram], fit_intercept: bool, unit: float | None = None) -> None:
        super().__init__(grams, fit_intercept)
        self.n = n = grams[0].n
        self.matrices = [(gram.shifted() if fit_intercept else gram).dense() for gram in grams]
        diagonals = np.maximum([matrix.diagonal() for matrix in self.matrices], 0)
        self.row_means = np.zeros((len(grams), n))
        self.jitter = np.zeros(len(grams))
        for j, matrix in enumerate(self.matrices if fit_intercept else ()):
            if (means := matrix.mean(1)).mean() > FLAT * diagonals[j].mean() > 0:
                if matrix.min() == matrix.max():  # constant, with no rounding to allow for
                    self.row_means[j] = matrix[0] / 2
                    self.matrices[j] = np.zeros((n, n))
                    diagonals[j] = 0
                    continue
                half = means.mean() / 2
                self.row_means[j] = means - half
                self.jitter[j] = (n + 8) * EPS * means.mean()  # outweighs the entries' rounding
                self.matrices[j] = matrix - means - (means - 2 * half)[:, None]
                self.matrices[j].flat[:: n + 1] += self.jitter[j]
        traces = np.array([(matrix.diagonal() / n).sum() for matrix in self.matrices])
        self.unit = unit or float(reciprocal_power_of_two(np.sqrt(max(traces.max(), 0))))
        self.traces = traces * self.unit**2
        self.lengths = np.sqrt(diagonals) * self.unit
        self.blur = self.lengths * EPS**0.5

    def images(self, vectors: Floats) -> Floats:
        """Each kernel times each row of `vectors`, as (kernels, rows, n)."""
        images = np.array([vectors @ matrix for matrix in self.matrices]) * self.unit**2
        squares = np.einsum("jkn,kn->jk", images, vectors)
        if (wrong := squares < -SLACK * self.n * np.outer(self.traces, (vectors**2).sum(1))).any():
            raise indefinite(self.grams[int(wrong.any(1).argmax())].name)
        return images

    def norms(self, vector: Floats) -> Floats:
        return np.sqrt(np.maximum(self.images(vector[None])[:, 0] @ vector, 0))

    def mixture(self, mix: Floats) -> Floats:
        from scipy.linalg.blas import daxpy

        kernel = np.zeros((self.n, self.n))
        for j in np.flatnonzero(mix):
            daxpy(self.matrices[j].ravel("K"), kernel.ravel(), a=mix[j] * self.unit**2)
        return kernel

    def functions(self, coef: Floats) -> Functions:
        values = np.zeros(self.n)
        squares = np.zeros(len(coef))
        offset = 0.0
        for j in np.flatnonzero(coef.any(1)).tolist():
            c = coef[j]
            if features := self.linear.get(j):
                scale = features.root * self.unit
                slopes = features.slopes(c) * scale
                values += features.rows @ (slopes * scale)
                offset += features.shift @ (slopes * scale)
                squares[j] = slopes @ slopes
                continue
            image = (c @ self.matrices[j] - self.jitter[j] * c + self.row_means[j] * c.sum()) * self.unit**2
            level = self.row_means[j] @ c * self.unit**2
            values += image
            offset += level
            squares[j] = c @ image + level * c.sum()
            if squares[j] < -SLACK * (self.lengths[j] @ np.abs(c)) ** 2 < 0:
                raise indefinite(self.grams[j].name)
            # A model that leans on the rounding of a coarse matrix fits noise, so its entries are no longer trusted.
            if (rounding := self.grams[j].rounding) * np.sum((self.lengths[j] * c) ** 2) > MAX_NOISE * abs(squares[j]):
                self.blur[j] = self.lengths[j] * (EPS + rounding) ** 0.5
        return self._with_error_bounds(coef, values, offset, np.sqrt(np.maximum(squares, 0)))
