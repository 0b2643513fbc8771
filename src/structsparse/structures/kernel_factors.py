"""Kernels of low rank as features: a linear kernel's own columns, or a pivoted Cholesky factor."""

import numpy as np

from .._base.checks import Floats, Indices, is_sparse
from .._matrix.data import reciprocal_power_of_two
from .grams import EPS, Gram
from .kernel_spaces import Functions, KernelSpaces
from .linear_gram import LinearGram
from .sets import SetFamily

CUT = 1e-13  # a factor is complete when this share of the largest diagonal entry is left
NOISE = 100 * CUT  # a remainder further below zero is not from rounding
MAX_RANK = 256  # of one kernel
ROWS_PER_RANK = 4  # at least; so the factors take a fraction of the memory of whole matrices
FIRST_LOOK = 8  # the rank at which hopeless kernels are first looked for, and then at its doublings
PROBE_MARGIN = 8  # standard deviations of an entry of the remainder's product with a random vector
DAMPING = 1e-10  # relative to a kernel's variance


class FactoredKernels(KernelSpaces):
    """Kernel j is F.T @ F with F = factors[j] + means[j][:, None], whose rows from ranks[j] on are zero.

    What is cut off a positive semidefinite matrix is one too, so its diagonal bounds it: that is `blur`.
    """

    def __init__(
        self, grams: list[Gram], fit_intercept: bool, weights: Floats | None, factors: Floats, blur: Floats
    ) -> None:
        super().__init__(grams, fit_intercept)
        count, width, n = factors.shape
        self.used = np.asarray(factors.any(2))
        self.used[:, 0] = True  # no group is empty
        self.weights = np.full(n, 1 / n) if weights is None else weights
        self.means = factors @ self.weights if fit_intercept else np.zeros((count, width))
        factors -= self.means[:, :, None]
        for j, features in self.linear.items():
            shift = features.shift * features.root
            if fit_intercept:
                self.means[j, : len(shift)] += shift
            else:
                factors[j, : len(shift)] += shift[:, None]
            self.used[j, : len(shift)] = True
        self.unit = float(reciprocal_power_of_two(max(factors.max(), -factors.min())))
        factors *= self.unit
        self.means *= self.unit
        self.factors = factors
        self.blur = blur * self.unit
        self.inverses = self._damped_inverses(weights)

    def _damped_inverses(self, weights: Floats | None) -> Floats:
        """Of the features' covariances. Damping keeps the last pivots from asking for huge coefficients."""
        weighted = self.factors if weights is None else self.factors * np.sqrt(weights * len(weights))
        covariances = weighted @ weighted.transpose(0, 2, 1) / len(self.weights)
        variances = np.einsum("jkk->jk", covariances)
        damping = np.repeat(variances.sum(1, keepdims=True), variances.shape[1], 1)
        damping[list(self.linear)] = variances[list(self.linear)]  # exact, however small
        norming = np.divide(1, np.sqrt(damping), out=np.zeros(damping.shape), where=damping > 1e-290)
        scales = norming[:, :, None] * norming[:, None, :]
        return np.linalg.inv(covariances * scales + DAMPING * np.eye(variances.shape[1])) * scales

    def as_groups(self) -> tuple[Floats, SetFamily]:
        """The features as a column-major matrix, and a group of its columns per kernel."""
        starts: Indices = np.r_[0, np.cumsum(self.used.sum(1))]
        width = int(starts[-1])
        return self.factors[self.used].T, SetFamily(width, starts, np.arange(width), np.ones(len(self.used)))

    # These take several fits at once, so that the factors are read once for all: the axes are kernel, fit, entry.

    def correlations(self, vectors: Floats) -> Floats:
        """With each kernel's features; `vectors` may be the same for all kernels. With an intercept they sum to 0."""
        return vectors @ self.factors.transpose(0, 2, 1)

    def slopes(self, coefs: Floats) -> Floats:
        """The features' coefficients that dual coefficients stand for."""
        slopes = self.correlations(coefs) + self.means[:, None] * coefs.sum(2, keepdims=True)
        for j, features in self.linear.items():
            for coef, row in zip(coefs[j], slopes[j], strict=True):
                row[: len(features.shift)] = features.slopes(coef) * (features.root * self.unit)
        return slopes

    def dual_coefficients(self, mix: Floats, residuals: Floats, missing: Floats) -> Floats:
        """mix * residuals, plus the least coefficients that add `missing` to its slopes."""
        coefs = missing @ self.inverses @ self.factors
        for j in np.flatnonzero(mix.any((1, 2))).tolist():
            coefs[j] *= self.weights
            coefs[j] += mix[j] * residuals
        for coef in coefs.transpose(1, 0, 2):
            self.balance(coef)
        return coefs

    def functions(self, coefs: Floats, slopes: Floats) -> list[Functions]:
        by_fit = slopes.transpose(1, 0, 2).reshape(-1, self.means.size)
        values = by_fit @ self.factors.reshape(self.means.size, -1)
        offsets = (by_fit @ self.means.ravel()).tolist()
        return list(
            map(self._with_error_bounds, coefs.transpose(1, 0, 2), values, offsets, np.linalg.norm(slopes, axis=2).T)
        )


def factored(grams: list[Gram], fit_intercept: bool, weights: Floats | None) -> FactoredKernels | None:
    """None if the ranks are too high to pay, or a matrix is not what its factor says."""
    n = grams[0].n
    most = min(n // ROWS_PER_RANK, MAX_RANK)
    linear = {j: gram.features for j, gram in enumerate(grams) if isinstance(gram, LinearGram)}
    widths = [len(features.shift) for features in linear.values()]
    others = [j for j in range(len(grams)) if j not in linear]
    if max(widths, default=1) > most:
        return None
    found = _pivoted_cholesky([grams[j] for j in others], n, most)
    if found is None:
        return None
    cholesky, remainders = found
    factors = np.zeros((len(grams), max([cholesky.shape[1], 1, *widths]), n))
    blur = np.zeros((len(grams), n))
    factors[others, : cholesky.shape[1]] = cholesky
    blur[others] = np.sqrt(remainders)
    for j, features in linear.items():
        rows = features.rows.toarray() if is_sparse(features.rows) else features.rows
        factors[j, : rows.shape[1]] = rows.T * features.root
    return FactoredKernels(grams, fit_intercept, weights, factors, blur)


def _pivoted_cholesky(grams: list[Gram], n: int, most: int) -> tuple[Floats, Floats] | None:
    """Factors, as (kernels, rank, n), and the diagonals that they leave. All kernels take each step together."""
    diagonals = np.array([gram.unchecked_diagonal() for gram in grams]).reshape(len(grams), n)
    peaks = diagonals.max(1)
    if not ((peaks < 1e280) & ((peaks > 1e-280) | (peaks == 0))).all():
        return None
    left = diagonals.copy()
    every = np.arange(len(grams))
    steps = np.zeros((min(most, 4 * FIRST_LOOK), len(grams), n))
    for rank in range(most + 1):
        pivots = left.argmax(1)
        sizes = left[every, pivots]
        going = sizes > CUT * peaks
        if not going.any():
            break
        if rank == most:
            return None
        if rank >= FIRST_LOOK and rank.bit_count() == 1:
            worst = int((left.sum(1) / np.where(going, peaks, np.inf)).argmax())
            if _rank_exceeds(grams[worst], most, CUT * peaks[worst]):
                return None
        if rank == len(steps):
            steps = np.concatenate([steps, np.zeros_like(steps[: most - rank])])
        step = steps[rank]
        for j in np.flatnonzero(going).tolist():
            step[j] = grams[j].row(int(pivots[j]))
        step -= (steps[:rank, every, pivots].T.copy()[:, None, :] @ steps[:rank].transpose(1, 0, 2))[:, 0]
        step *= (going / np.sqrt(np.where(going, sizes, 1)))[:, None]
        with np.errstate(over="ignore"):
            left -= step * step
        if not (left.min(1) >= -NOISE * peaks).all():
            return None
    factors = steps[:rank].transpose(1, 0, 2)
    remainders = np.abs(left) + (rank + 2) * EPS * diagonals  # each step rounds, whatever it leaves
    if not all(map(_reproduces, grams, factors, remainders)):
        return None
    return factors, remainders


def _rank_exceeds(gram: Gram, most: int, cut: float) -> bool:
    """Judged on a few more rows than `most`, which is far cheaper than finding out on all."""
    from scipy.linalg.lapack import dpstrf

    count = most + most // 4 + 1
    stride = gram.n // count
    return bool(dpstrf(gram.sample(slice(0, stride * count, stride)), tol=cut)[2] > most)


def _reproduces(gram: Gram, factor: Floats, remainder: Floats) -> bool:
    """An indefinite matrix can hide anything off the diagonal; its product with a random vector cannot."""
    if (probed := gram.probe()) is None:
        return True
    probe, image = probed
    allowed = PROBE_MARGIN * np.sqrt(remainder.max()) * np.sqrt(remainder.sum())
    return bool(np.abs(image - factor @ probe @ factor).max() <= allowed)
