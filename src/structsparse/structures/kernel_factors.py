"""Kernels of low rank as features: a linear kernel's own columns, or a pivoted Cholesky factor."""

import numpy as np

from structsparse_ext._matrix import peak
from structsparse_ext._solver.pivoting import extend_factor

from .._base.checks import Floats, Indices, is_sparse
from .._matrix.data import reciprocal_power_of_two
from .grams import EPS, Gram
from .kernel_spaces import Functions, KernelSpaces
from .linear_gram import LinearGram
from .sets import SetFamily

CUT = 1e-13  # a factor is complete when this share of the largest diagonal entry is left
NOISE = 100 * CUT  # a remainder further below zero is not from rounding
FIRST_LOOK = 8  # the rank at which hopeless kernels are first looked for, and then at its doublings
USUAL_RANK = 32  # there is room for so many rows of a factor at first
PROBE_MARGIN = 8  # standard deviations of an entry of the remainder's product with a random vector
DAMPING = 1e-10  # relative to a kernel's variance


class FactoredKernels(KernelSpaces):
    """Kernel j is F.T @ F, where F holds the rows `spans[j]` of features + means[:, None].

    What is cut off a positive semidefinite matrix is one too, so its diagonal bounds it: that is `blur`.
    """

    def __init__(
        self, grams: list[Gram], fit_intercept: bool, weights: Floats | None, factors: list[Floats], blur: Floats
    ) -> None:
        super().__init__(grams, fit_intercept)
        self.ranks = np.array([len(factor) for factor in factors])
        self.starts: Indices = np.append(0, np.cumsum(self.ranks))
        self.spans = list(map(slice, self.starts[:-1].tolist(), self.starts[1:].tolist()))
        self.features = features = np.concatenate(factors)
        self.weights = np.full(grams[0].n, 1 / grams[0].n) if weights is None else weights
        self.roots = None if weights is None else np.sqrt(weights * len(weights))
        self.means = features @ self.weights if fit_intercept else np.zeros(len(features))
        features -= self.means[:, None]
        for j, columns in self.linear.items():
            if fit_intercept:
                self.means[self.spans[j]] += columns.shift * columns.root
            else:
                features[self.spans[j]] += columns.shift[:, None] * columns.root
        self.unit = float(reciprocal_power_of_two(peak(features.ravel())))
        features *= self.unit
        self.means *= self.unit
        self.blur = blur * self.unit
        self.covariance_factors: dict[int, Floats] = {}

    def as_groups(self) -> tuple[Floats, SetFamily]:
        """The features as a column-major matrix, and a group of its columns per kernel."""
        width = len(self.features)
        return self.features.T, SetFamily(width, self.starts, np.arange(width), np.ones(len(self.spans)))

    # These take several fits at once, along the first axis, so that the features are read once for all.

    def norms(self, vectors: Floats) -> Floats:
        """Of each kernel's part of vectors that have an entry for each feature."""
        return np.sqrt(np.add.reduceat(vectors**2, self.starts[:-1], -1))

    def slopes(self, coefs: Floats, used: Indices) -> Floats:
        """The features' coefficients that dual coefficients stand for. Those of the kernels not `used` are zero."""
        slopes = np.zeros((len(coefs), len(self.features)))
        for j in used.tolist():
            span, own = self.spans[j], coefs[:, j]
            if columns := self.linear.get(j):
                slopes[:, span] = [columns.slopes(coef) * (columns.root * self.unit) for coef in own]
            else:
                slopes[:, span] = own @ self.features[span].T + own.sum(1, keepdims=True) * self.means[span]
        return slopes

    def dual_coefficients(self, mix: Floats, residuals: Floats, missing: Floats, used: Indices) -> Floats:
        """mix * residuals, plus the least coefficients that add `missing` to its slopes."""
        from scipy.linalg.lapack import dpotrs

        coefs = np.zeros((len(mix), *self.blur.shape))
        for j in used.tolist():
            own = dpotrs(self._covariance_factor(j), missing[:, self.spans[j]].T)[0].T @ self.features[self.spans[j]]
            own *= self.weights
            np.add(own, mix[:, j, None] * residuals, out=coefs[:, j])
        for coef in coefs:
            self.balance(coef)
        return coefs

    def _covariance_factor(self, j: int) -> Floats:
        """Of kernel j's features. Damping keeps the last pivots from asking for huge coefficients."""
        from scipy.linalg.lapack import dpotrf

        if j not in self.covariance_factors:
            weighted = self.features[self.spans[j]] if self.roots is None else self.features[self.spans[j]] * self.roots
            covariances = weighted @ weighted.T / len(self.weights)
            variances = covariances.reshape(-1)[:: len(covariances) + 1]
            damping = variances if j in self.linear else variances.sum()  # a linear kernel is exact, however small
            variances += np.where(damping > 1e-290, DAMPING * damping, 1)
            self.covariance_factors[j] = dpotrf(covariances)[0]
        return self.covariance_factors[j]

    def functions(self, coefs: Floats, slopes: Floats) -> list[Functions]:
        values, offsets = slopes @ self.features, (slopes @ self.means).tolist()
        return list(map(self._with_error_bounds, coefs, values, offsets, self.norms(slopes)))


def factored(grams: list[Gram], fit_intercept: bool, weights: Floats | None, most: int) -> FactoredKernels | None:
    """None if a rank is above `most`, or a matrix is not what its factor says."""
    if any(isinstance(gram, LinearGram) and len(gram.features.shift) > most for gram in grams):
        return None
    factors = []
    blur = np.zeros((len(grams), grams[0].n))
    for j, gram in enumerate(grams):
        if isinstance(gram, LinearGram):
            rows = gram.features.rows
            factors.append(
                np.ascontiguousarray((rows.toarray() if is_sparse(rows) else rows).T, float) * gram.features.root
            )
        elif found := _pivoted_cholesky(gram, most):
            factors.append(found[0])
            blur[j] = np.sqrt(found[1])
        else:
            return None
    return FactoredKernels(grams, fit_intercept, weights, factors, blur)


def _pivoted_cholesky(gram: Gram, most: int) -> tuple[Floats, Floats] | None:
    """A factor, as rows, and the diagonal that it leaves."""
    diagonal = gram.unchecked_diagonal()
    size = float(diagonal.max())
    if not (1e-280 < size < 1e280 or size == 0):
        return None
    left, cut = diagonal.copy(), CUT * size
    factor = np.zeros((0, gram.n))
    rank, pivot = 0, size
    while pivot > cut:
        if rank == most:
            return None
        before, stop = rank, min(max(2 * rank, FIRST_LOOK), most)
        if stop > len(factor):
            factor = np.concatenate([factor, np.empty((min(max(stop, USUAL_RANK), most) - rank, gram.n))])
        rank = extend_factor(gram.row, factor[:stop], left, rank, cut)
        earlier, pivot = pivot, float(left.max())
        if not left.min() >= -NOISE * size:
            return None
        # A look costs more than many steps, so it is for a kernel that at its latest rate would not finish.
        is_slow = pivot > cut and pivot * (pivot / earlier) ** ((most - rank) / (rank - before)) > cut
        if is_slow and _rank_exceeds(gram, most, cut):
            return None
    factor = factor[:rank] if rank else np.zeros((1, gram.n))  # no group is empty
    remainder = np.abs(left) + (rank + 2) * EPS * diagonal  # each step rounds, whatever it leaves
    return (factor, remainder) if _reproduces(gram, factor, remainder) else None


def _rank_exceeds(gram: Gram, most: int, cut: float) -> bool:
    """Judged on a few more rows than `most`, which is far cheaper than finding out on all."""
    from scipy.linalg.lapack import dpstrf

    count = min(most + most // 4 + 1, gram.n)
    stride = gram.n // count
    return bool(dpstrf(gram.sample(slice(0, stride * count, stride)), tol=cut)[2] > most)


def _reproduces(gram: Gram, factor: Floats, remainder: Floats) -> bool:
    """An indefinite matrix can hide anything off the diagonal; its product with a random vector cannot."""
    if (probed := gram.probe()) is None:
        return True
    probe, image = probed
    allowed = PROBE_MARGIN * np.sqrt(remainder.max()) * np.sqrt(remainder.sum())
    return bool(np.abs(image - factor @ probe @ factor).max() <= allowed)
