"""Random data matrices of the kinds that people fit."""

from statistics import NormalDist

import numpy as np
from numpy.random import Generator
from scipy import sparse
from scipy.special import expit


def autoregressive(rng: Generator, n: int, d: int, rho: float = 0.5, order: str = "F") -> np.ndarray:
    """Neighbouring columns have correlation rho. The order decides the values as well as their layout."""
    X = rng.standard_normal((d, n)).T if order == "F" else rng.standard_normal((n, d))
    for j in range(1, d):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    return X


def equicorrelated(rng: Generator, n: int, d: int, rho: float) -> np.ndarray:
    common = rng.standard_normal((n, 1))
    return np.sqrt(rho) * common + np.sqrt(1 - rho) * rng.standard_normal((n, d))


def with_factors(rng: Generator, n: int, d: int, rho: float, factors: int = 1) -> np.ndarray:
    """Hidden factors make up the share rho of the variance. Loadings are normal, or all 1 for a single factor."""
    own = rng.standard_normal((n, d))
    hidden = np.sqrt(rho / factors) * rng.standard_normal((n, factors))
    common = hidden if factors == 1 else hidden @ rng.standard_normal((factors, d))
    return common + np.sqrt(1 - rho) * own


def genotypes(rng: Generator, n: int, d: int) -> np.ndarray:
    """Counts of the minor allele, whose frequency is 1% to 50%, on two haplotypes with linkage."""
    frequencies = np.exp(rng.uniform(np.log(0.01), np.log(0.5), d))
    thresholds = np.array([NormalDist().inv_cdf(frequency) for frequency in frequencies])
    haplotypes = [autoregressive(rng, n, d, 0.95) < thresholds for _ in range(2)]
    return np.add(*haplotypes, dtype=float)


def genes(rng: Generator, d: int) -> np.ndarray:
    """The starts of groups of 1 to 40 columns."""
    starts = np.r_[0, np.cumsum(rng.integers(1, 41, d))]
    return np.r_[starts[starts < d], d]


def one_hot(rng: Generator, n: int, factors: int) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Indicators of all levels, and each factor's start. Levels follow Zipf's law; a hidden variable links factors."""
    sizes = np.exp(rng.uniform(np.log(2), np.log(200), factors)).astype(int)
    starts = np.r_[0, np.cumsum(sizes)]
    hidden = rng.standard_normal(n)
    columns = np.empty((n, factors), dtype=int)
    for factor, size in enumerate(sizes):
        scores = 0.7 * hidden + 0.7 * rng.standard_normal(n)
        quantiles = scores.argsort().argsort() / n
        shares = rng.permutation(1 / np.arange(1, size + 1))
        columns[:, factor] = starts[factor] + np.searchsorted(shares.cumsum() / shares.sum(), quantiles)
    row_starts = factors * np.arange(n + 1)
    return sparse.csr_matrix((np.ones(columns.size), columns.ravel(), row_starts), shape=(n, starts[-1])), starts


def rating_factors(rng: Generator, n: int, sizes: np.ndarray) -> sparse.csr_matrix:
    """Indicators of dependent factors with so many levels each, as in a tariff. The first levels are the commonest."""
    skewed = expit(1.7 * with_factors(rng, n, len(sizes), 0.3)) ** 2
    columns = (skewed * sizes).astype(int) + (np.cumsum(sizes) - sizes)
    row_starts = len(sizes) * np.arange(n + 1)
    return sparse.csr_matrix((np.ones(columns.size), columns.ravel(), row_starts), shape=(n, sizes.sum()))


def splines(rng: Generator, n: int, variables: int, size: int) -> np.ndarray:
    """`size` cubic B-splines on even knots for each of some correlated normal variables."""
    points = autoregressive(rng, n, variables, 0.7)
    in_knots = (points - points.min(0)) / np.ptp(points, axis=0) * (size - 3) + 1
    distances = np.abs(in_knots[:, :, None] - np.arange(size))
    basis = (np.maximum(2 - distances, 0) ** 3 - 4 * np.maximum(1 - distances, 0) ** 3) / 6
    return basis.reshape(n, -1)


def text(rng: Generator, n: int, vocabulary: int, topics: int = 20) -> sparse.csr_matrix:
    """Unit tf-idf rows of documents on one topic each. Words follow Zipf's law, and those never used are dropped."""
    rates = np.exp(1.2 * rng.standard_normal((topics, vocabulary))) / (np.arange(vocabulary) + 10) ** 1.1
    cumulative = np.cumsum(rates / rates.sum(1, keepdims=True), axis=1)
    subjects = rng.integers(topics, size=n)
    lengths = np.exp(rng.normal(4.4, 0.6, n)).astype(int) + 5
    documents = [
        cumulative[topic].searchsorted(rng.random(size)) for topic, size in zip(subjects, lengths, strict=True)
    ]
    words = np.minimum(np.concatenate(documents), vocabulary - 1)
    X = sparse.csr_matrix((np.ones(len(words)), (np.repeat(np.arange(n), lengths), words)), shape=(n, vocabulary))
    document_counts = np.bincount(X.indices, minlength=vocabulary)
    X.data *= (np.log((1 + n) / (1 + document_counts)) + 1)[X.indices]
    row_norms = np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1]))
    X.data /= np.repeat(row_norms, np.diff(X.indptr))
    return X[:, np.flatnonzero(document_counts)]


def gaussian_kernels(points: np.ndarray, width: int) -> np.ndarray:
    """A kernel matrix for each column, on the `width` columns from it on. Width 1 gives ranks near 20."""
    count = points.shape[1]
    squares = np.array([np.subtract.outer(column, column) ** 2 for column in points.T])
    return np.array([np.exp(-squares[(j + np.arange(width)) % count].mean(0) / 2) for j in range(count)])
