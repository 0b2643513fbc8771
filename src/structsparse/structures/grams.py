"""One kernel's Gram matrix on a sample, stored or computed on demand, with cheap checks of its validity."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from .._base.checks import Floats, finite_array, frozen, is_sparse, real_array
from .._base.threads import spans
from .._matrix.data import CHUNK, EVERY, Data
from ..kernels import Gaussian, Linear, Polynomial

SLACK = 1e-5  # relative to the diagonal; passes matrices that were computed in float32
PROBED_ROWS = 192
TILE = 512
BUILT_IN = (Linear, Polynomial, Gaussian)  # these are positive semidefinite, and computed in float64
EPS = float(np.finfo(float).eps)
FLOAT32_ERROR = 4 * float(np.finfo(np.float32).eps)  # what is allowed for an entry that was computed in float32
MAX_COUNT = 2**20  # whole numbers up to this are taken as exact, though float32 holds them
MIN_NEGATIVE = 1e-12  # an eigenvalue nearer to 0, in units of the diagonal, may be the eigensolver's own rounding
# For signs s and an error E of at most c * sqrt(K_ii K_kk) in each entry, the root mean square of s @ E @ s is at
# most this times c * trace(K), also after centring and multipliers of at most 1. See docs/appendix/confidence.md.
FORM_ERROR = 11**0.5


def indefinite(name: str) -> ValueError:
    return ValueError(
        f"{name} is indefinite: a Gram matrix must be positive semidefinite; "
        "if rounding has spoilt it, compute it in float64 from centred columns"
    )


def asymmetric(name: str) -> ValueError:
    return ValueError(f"{name} is not symmetric, as a Gram matrix must be")


def require_gram(square: Floats, name: str) -> None:
    size = max(square.max(), -square.min())
    if size == 0:
        return
    square = square / size
    if (square - square.T).max() > SLACK:  # each difference comes with its negative
        raise asymmetric(name)
    square.flat[:: len(square) + 1] += SLACK
    try:
        np.linalg.cholesky(square)
    except np.linalg.LinAlgError:
        raise indefinite(name) from None


@lru_cache(1)
def _probes(n: int) -> Floats:
    return frozen(np.random.default_rng(0).standard_normal((2, n)))


class Gram(ABC):
    n: int
    name: str
    centring_error = 0.0  # bounds the root mean square of how far centred rounding moves signs @ K @ signs

    @abstractmethod
    def block(self, rows: slice, columns: slice) -> Floats:
        """Float64, with contiguous rows; possibly a view."""

    @abstractmethod
    def diagonal(self) -> Floats: ...

    def validate(self) -> None:  # noqa: B027
        """Runs the checks that were put off. Factoring does without them, since it ends with a sharper one."""

    def unchecked_diagonal(self) -> Floats:
        return self.diagonal()

    def row(self, index: int) -> Floats:
        """Unchecked."""
        return self.block(slice(0, self.n), slice(index, index + 1))[:, 0]

    def sample(self, rows: slice) -> Floats:
        """A principal submatrix, unchecked."""
        return self.block(rows, rows)

    @cached_property
    def rounding(self) -> float:
        """How far entry (i, k) is taken to be from the kernel's, over sqrt(K_ii K_kk); 0 for a sound float64 matrix.

        The values decide and not their type, since a matrix may have been widened, or read from a text file.
        """
        square = self.sample(slice(0, self.n, -(-self.n // PROBED_ROWS)))
        size = square.diagonal().max()
        if not size > 0:
            return 0.0
        are_counts = size <= MAX_COUNT and (square == np.rint(square)).all()
        with np.errstate(over="ignore"):
            least = FLOAT32_ERROR if not are_counts and (square == square.astype(np.float32)).all() else 0.0
        square = square / size
        square /= square.diagonal().mean()
        try:
            np.linalg.cholesky(square + MIN_NEGATIVE * np.eye(len(square)))
        except np.linalg.LinAlgError:  # only rounding makes an eigenvalue negative, and it shows the size of that
            return max(least, -float(np.linalg.eigvalsh(square)[0]))
        return least

    def probe(self) -> tuple[Floats, Floats] | None:
        """A random vector and its image; None for a matrix that is positive semidefinite by construction."""
        vector = _probes(self.n)[0]
        return vector, self.times(vector)

    def shifted(self) -> "Gram":
        """The Gram matrix of the features less some constant vector, where that saves digits."""
        return self

    def square(self, coef: Floats) -> float:
        return float(coef @ self.times(coef))

    def upper_tiles(self, height: int = TILE, width: int = TILE) -> Iterator[tuple[slice, slice, Floats]]:
        """Tiles that cover the upper triangle. The first of each band starts on the diagonal."""
        for rows in spans(self.n, height):
            for start in range(rows.start, self.n, width):
                columns = slice(start, min(start + width, self.n))
                yield rows, columns, self.block(rows, columns)

    def times(self, right: Floats) -> Floats:
        out = np.zeros(right.shape)
        for rows, columns, tile in self.upper_tiles():
            out[rows] += tile @ right[columns]
            if rows != columns:
                out[columns] += tile.T @ right[rows]
        return out

    def dense(self) -> Floats:
        out = np.empty((self.n, self.n))
        for rows, columns, tile in self.upper_tiles():
            out[columns, rows], out[rows, columns] = tile.T, tile
        return out


def _probed(matrix: Floats) -> Floats:
    """The two probes times the matrix."""
    width = matrix.shape[1]
    return Data(matrix).moments(np.zeros(width), np.ones(width), *_probes(len(matrix)))[::2]


def stored_grams(X: object, stack: Sequence[Floats]) -> list[Gram]:
    """`stack` has the matrices of X. Broadcasting often interleaves their entries, and then one pass reads them all."""
    images: Sequence[Floats | None] = [None] * len(stack)
    if isinstance(X, np.ndarray) and X.dtype == stack[0].dtype:
        for interleaved in (X.transpose(1, 2, 0), X.T):
            if interleaved.flags.c_contiguous:
                n = len(interleaved)
                images = list(_probed(np.asarray(interleaved).reshape(n, -1)).reshape(2, n, -1).transpose(2, 0, 1))
                break
    return [StoredGram(matrix, f"X[{j}]", images[j]) for j, matrix in enumerate(stack)]


class StoredGram(Gram):
    def __init__(self, matrix: Floats, name: str, images: Floats | None = None) -> None:
        self.n, self.name = len(matrix), name
        self.matrix = matrix if matrix.strides[1] <= matrix.strides[0] else matrix.T
        # u @ K @ v = v @ K @ u for random u and v shows symmetry and finiteness in one pass.
        probes = _probes(self.n)
        images = _probed(self.matrix) if images is None else images
        if not np.isfinite(images).all():
            Data(matrix, name).require_finite()
            raise ValueError(f"{name} is too large: results would overflow float64; rescale it")
        if abs(probes[0] @ images[1] - probes[1] @ images[0]) > SLACK / 10 * np.abs(self.matrix.diagonal()).sum():
            raise asymmetric(name)
        if self.matrix.diagonal().min() < -SLACK * self.matrix.diagonal().max():
            raise indefinite(name)
        self.image = images[0]
        self.validated = False

    def validate(self) -> None:
        if not self.validated:
            require_gram(self.sample(slice(0, self.n, -(-self.n // PROBED_ROWS))), self.name)
            self.validated = True

    def unchecked_diagonal(self) -> Floats:
        return np.maximum(self.matrix.diagonal(), 0, dtype=np.float64)

    def row(self, index: int) -> Floats:
        return self.matrix[index]

    def sample(self, rows: slice) -> Floats:
        return self.matrix[rows, rows].astype(np.float64)

    def probe(self) -> tuple[Floats, Floats]:
        return _probes(self.n)[0], self.image

    def block(self, rows: slice, columns: slice) -> Floats:
        self.validate()
        tile = self.matrix[rows, columns]
        return tile if tile.dtype == np.float64 and tile.strides[1] == 8 else np.ascontiguousarray(tile, np.float64)

    def diagonal(self) -> Floats:
        self.validate()
        return self.unchecked_diagonal()

    def dense(self) -> Floats:
        return self.block(EVERY, EVERY)


def evaluate(kernel: Callable[[Any, Any], Any], left: Any, right: Any, name: str) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        values = kernel(left, right)
    values = real_array(values.toarray() if hasattr(values, "toarray") else values, name)
    if values.shape != (left.shape[0], right.shape[0]):
        raise ValueError(
            f"{name} must map {left.shape[0]} and {right.shape[0]} rows to a matrix, got shape {values.shape}"
        )
    return finite_array(values, f"the Gram matrix of {name}")


class ComputedGram(Gram):
    def __init__(self, kernel: Callable[[Any, Any], Any], rows: Any, name: str) -> None:
        self.kernel, self.rows, self.name, self.n = kernel, rows, name, rows.shape[0]
        if type(kernel) in BUILT_IN:
            self.rounding = 0.0

    def block(self, rows: slice, columns: slice) -> Floats:
        tile = evaluate(self.kernel, self.rows[rows], self.rows[columns], self.name)
        if rows.start == columns.start == 0:
            side = min(*tile.shape, PROBED_ROWS)
            require_gram(tile[:side, :side], self.name)
        return tile

    def row(self, index: int) -> Floats:
        return evaluate(self.kernel, self.rows, self.rows[index : index + 1], self.name)[:, 0]

    def probe(self) -> tuple[Floats, Floats] | None:
        return None if type(self.kernel) in BUILT_IN else super().probe()

    def diagonal(self) -> Floats:
        if hasattr(self.kernel, "diag"):
            height = TILE if is_sparse(self.rows) else CHUNK // self.rows.shape[1]
            with np.errstate(over="ignore"):
                pieces = [self.kernel.diag(self.rows[rows]) for rows in spans(self.n, height)]
        else:
            pieces = [self.block(rows, rows).diagonal() for rows in spans(self.n, 8)]
        diagonal = finite_array(np.concatenate(pieces), f"the diagonal of {self.name}")
        if diagonal.min() < -SLACK * diagonal.max():
            raise indefinite(self.name)
        return np.maximum(diagonal, 0)


def _centring(gram: Gram) -> tuple[Floats, float]:
    """The centred Gram matrix is K[i, k] - offsets[i] - offsets[k]. Returns the offsets, and its `centring_error`."""
    shares = np.full(gram.n, 1 / gram.n)
    diagonal = gram.diagonal()
    means = gram.times(shares)
    grand_mean = shares @ means
    mean_diagonal = shares @ diagonal
    if grand_mean > (1 + SLACK) * mean_diagonal:
        raise indefinite(gram.name)
    is_flat = grand_mean >= (1 - SLACK) * mean_diagonal
    if is_flat and all((tile == diagonal[0]).all() for _, _, tile in gram.upper_tiles()):  # a constant centres exactly
        return diagonal / 2, 0.0
    # The means are sums within tiles and then over tiles, and three of them enter each entry.
    roundings = 2 * min(gram.n, TILE + gram.n / TILE) + 8
    return means - grand_mean / 2, FORM_ERROR * (gram.rounding + roundings * EPS) * mean_diagonal * gram.n


class AdjustedGram(Gram):
    """The Gram matrix of features that are centred, then multiplied row by row."""

    def __init__(self, source: Gram, center: bool, multipliers: Floats | None) -> None:
        self.source, self.n, self.name = source, source.n, source.name
        self.multipliers = np.ones(self.n) if multipliers is None else multipliers
        self.offsets, error = _centring(source) if center else (np.zeros(self.n), 0.0)
        self.centring_error = error * float(np.abs(self.multipliers).max()) ** 2

    def block(self, rows: slice, columns: slice) -> Floats:
        tile = self.source.block(rows, columns) - self.offsets[rows, None]
        tile -= self.offsets[columns]
        tile *= self.multipliers[rows, None]
        tile *= self.multipliers[columns]
        return tile

    def diagonal(self) -> Floats:
        return np.maximum(self.source.diagonal() - 2 * self.offsets, 0) * self.multipliers**2
