"""Multiple kernels: the group Lasso with one reproducing kernel Hilbert space per group."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from math import hypot, sqrt
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from structsparse_ext._sampler import Pool

from .. import limits
from .._base.alignment import is_shuffled, require_columns
from .._base.checks import Floats, Indices, finite_array, real_array
from .._base.frames import Names, column_names, index_of, is_reordered, row_labels
from .._base.threads import spans
from .._matrix.data import CHUNK, Data, reciprocal_power_of_two
from .._sampler.forms import off_diagonal_forms
from .._sampler.signs import ExplicitSigns, HadamardSigns, Signs
from ..kernels import Linear, _Kernel
from .base import Bracket, Family, Spectra, Structure, lp_norm, require_width
from .grams import EPS, FORM_ERROR, SLACK, AdjustedGram, ComputedGram, Gram, evaluate, indefinite, stored_grams
from .labelled import Labelled
from .linear_gram import Features, LinearGram
from .membership import group_names

Kernel = Callable[[Any, Any], Any]
MAX_CENTRING_SHARE = 0.05  # of the centred kernels' size, that their rounding may amount to


class Kernels(Labelled):
    """The sum of the norms of f_1, ..., f_m, each in its kernel's Hilbert space.

    `kernels` is a list or a dict of callables `k(A, B)` that return the Gram matrix of two sets of rows;
    see `structsparse.kernels`. A `diag(A)` method is used where there is one. With "precomputed", X has
    shape (m, n, n), and (m, new rows, n) for predictions.

    Vectors are dual coefficients c of shape (m, n), meaning f_j = sum_i c[j, i] * k_j(x_i, .), so the norm
    functions need `X=`. A vector of length n stands for the same coefficients in every kernel.

    Parameters
    ----------
    kernels : list or dict of callables, or "precomputed"
        The keys of a dict name them.

    Examples
    --------
    >>> import structsparse as ss
    >>> kernels = ss.Kernels([ss.kernels.Linear()])
    >>> round(ss.norm([1.0, 1.0], kernels, X=[[3.0, 0.0], [0.0, 4.0]]), 4)
    5.0
    """

    kernels: tuple[Callable[[Any, Any], ArrayLike], ...] | str
    names: Names | None

    def __init__(self, kernels: Iterable[Kernel] | Mapping[Any, Kernel] | str) -> None:
        if isinstance(kernels, str) and kernels == "precomputed":
            self._set(kernels=kernels, names=None)
            return
        listed: Any = kernels if isinstance(kernels, Iterable) else [kernels]
        if not isinstance(listed, Mapping):
            listed = list(listed)
            listed = zip(group_names(index_of(kernels), len(listed), "kernels"), listed, strict=True)
        named = dict(listed)
        if not named or not all(map(callable, named.values())):
            raise ValueError("kernels must be 'precomputed' or a non-empty list or dict of callables")
        self._set(kernels=tuple(named.values()), names=tuple(named))

    def __repr__(self) -> str:
        return "Kernels('precomputed')" if self.names is None else f"Kernels({len(self.names)} kernels)"

    def _takes_standardize(self) -> bool:
        return False

    def _build(self, width: int) -> Family:
        raise ValueError("Kernels needs the whole sample in memory: pass X=, as one array and not in chunks")

    def _fits(self, width: int, names: Names | None) -> bool:
        require_columns(names, self._labels, "kernels was matched to")
        return self._in_order or not any(isinstance(k, _Kernel) and k.columns for k in self.kernels)

    def _matched(self, width: int, names: Names | None) -> Self:
        kernels = tuple(k._for_columns(names) if isinstance(k, _Kernel) else k for k in self.kernels)
        return self._changed(kernels=kernels, _labels=None if kernels == self.kernels else names, _in_order=True)

    def _with_sample(self, X: object) -> tuple[Structure, Family, Data]:
        if isinstance(self.kernels, str):
            stack = _stack(X)
            if stack[0].shape[0] != stack[0].shape[1]:
                raise ValueError(f"precomputed X must have shape (m, n, n), got {(len(stack), *stack[0].shape)}")
            data = Data(stack[0])
            data.row_labels, data.names = _sample_labels(X)
            if isinstance(X, list | tuple) and data.names and is_shuffled(data.names, index_of(X[0])):
                raise ValueError("precomputed X must have its columns in the order of its rows")
            return self, KernelFamily(stored_grams(X, stack)), data
        data = Data.of(X)
        data.require_finite()
        rows = data.array.tocsr() if data.is_sparse else data.array
        resolved = self._resolve(data.d, data.names)
        assert not isinstance(resolved.kernels, str)
        grams = [
            (LinearGram if type(k) is Linear else ComputedGram)(k, rows, f"kernels[{name!r}]")
            for name, k in zip(self.names or (), resolved.kernels, strict=True)
        ]
        return resolved, KernelFamily(list(grams)), data

    def _for_vectors(self, width: int, names: Names | None, X: object) -> Family:
        if X is None:
            return self._build(width)
        _, family, data = self._with_sample(X)
        if data.row_labels is not None and is_shuffled(names, tuple(data.row_labels.tolist())):
            raise ValueError(
                "the coefficients have the index of X in another order; pair them with its rows by label, "
                "with .loc[X.index], or by position, with .to_numpy()"
            )
        return family

    def _coefficients(self, beta: object, name: str) -> Floats:
        return finite_array(beta, name)

    def _operator_names(self, operators: Indices, columns: Names | None) -> list[Hashable]:
        return [j if self.names is None else self.names[j] for j in operators.tolist()]

    def _parts(self, latent: Floats, shape: tuple[int, ...]) -> Sequence[Floats]:
        return tuple(latent.reshape(shape))

    def _training_rows(self, data: Data) -> Floats | None:
        return None if isinstance(self.kernels, str) else data.array.copy()

    def _scores(self, X: object, coef: Floats, training_rows: Any, columns: Names | None) -> Floats:
        if isinstance(self.kernels, str):
            stack = _stack(X)
            if (len(stack), stack[0].shape[1]) != coef.shape:
                expected = f"({len(coef)}, new rows, {coef.shape[1]})"
                raise ValueError(f"precomputed X must have shape {expected}, got {(len(stack), *stack[0].shape)}")
            if is_shuffled(_sample_labels(X)[1], columns):
                raise ValueError("precomputed X must have its columns in the order of the rows that were fitted")
            return np.sum([Structure._scores(self, K, c, None, None) for K, c in zip(stack, coef, strict=True)], 0)
        scores = super()._scores(X, np.zeros(training_rows.shape[1]), None, columns)
        new = Data.of(X).array
        for j in np.flatnonzero(coef.any(1)):
            kernel = self.kernels[j]
            if type(kernel) is Linear:  # through its slopes, since its Gram matrix can lose all digits
                scores += _linear_scores(kernel, new, Features(kernel, training_rows).slopes(coef[j]))
                continue
            for rows in spans(len(scores), CHUNK // coef.shape[1]):
                scores[rows] += evaluate(kernel, new[rows], training_rows, f"kernels[{j}]") @ coef[j]
        return scores


def _linear_scores(kernel: Linear, new: Any, slopes: Floats) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        pieces = [kernel._rows(rows) @ (kernel.scale * slopes) for _, rows in Data(new).row_pieces()]
    return finite_array(np.concatenate(pieces), "the function of a Linear kernel")


def _sample_labels(X: object) -> tuple[Any, Names | None]:
    """The labels of the rows and of the columns, if precomputed matrices are tables."""
    if not isinstance(X, list | tuple):
        return None, None
    rows, columns = row_labels(X[0]), column_names(X[0])
    for j, K in enumerate(X[1:], 1):
        other_rows = row_labels(K)
        moved = rows is not None and other_rows is not None and is_reordered(rows, other_rows)
        if moved or is_shuffled(column_names(K), columns):
            raise ValueError(f"precomputed X[{j}] has the labels of X[0] in another order; reindex it")
    return rows, columns


def _stack(X: object) -> list[Floats]:
    """The matrices of an (m, ., .) array or of a list, without stacking them."""
    matrices = X if isinstance(X, list | tuple) else real_array(X, "X")
    stack = [real_array(K, "X") for K in matrices] if getattr(matrices, "ndim", 3) == 3 else []
    if not stack or any(K.ndim != 2 or K.shape != stack[0].shape or not K.size for K in stack):
        raise ValueError("precomputed X must be a non-empty array of shape (m, n, n): one matrix per kernel")
    return stack


class KernelFamily(Family):
    def __init__(self, grams: list[Gram]) -> None:
        self.grams, self.count, self.width = grams, len(grams), grams[0].n
        self.computed_entries = sum(gram.n**2 for gram in grams if isinstance(gram, ComputedGram))
        self._view: tuple[bool, Floats | None, list[Gram]] = False, None, grams

    def _seen_as(self, data: Data) -> list[Gram]:
        if not data.center and data.multipliers is None:
            return self.grams
        center, multipliers, grams = self._view
        if center != data.center or multipliers is not data.multipliers:
            grams = [gram.shifted() for gram in self.grams] if data.center else self.grams
            grams = [AdjustedGram(gram, data.center, data.multipliers) for gram in grams]
            self._view = data.center, data.multipliers, grams
        return grams

    def centring_allowance(self, data: Data, p: float) -> float:
        """A bound on the fourth root of the mean fourth power of how far centred rounding moves a draw."""
        return lp_norm(np.sqrt([gram.centring_error for gram in self._seen_as(data)]), min(p, 2))

    def hs_norms(self, data: Data, workers: int = 1) -> Floats:
        """After centring, upper bounds on them."""
        grams = self._seen_as(data)
        return np.array([hypot(lp_norm(np.sqrt(gram.diagonal()), 2), sqrt(gram.centring_error)) for gram in grams])

    def row_norms(self, data: Data, p: float, workers: int = 1) -> Floats:
        pool = Pool(self.width, p)
        for gram in self.grams:
            pool.add(gram.diagonal())
        return np.sqrt(pool.squared_norms())

    def spectra(self, data: Data, hs: Floats) -> Spectra:
        spectra = Spectra.of_traces(hs)
        if self.width <= limits.SPECTRUM_SIDE:
            for j, gram in enumerate(self._seen_as(data)):
                if spectra.hs[j] > 1e-150:
                    # Rounding moves no eigenvalue by more than this, so with it they are all upper bounds.
                    raised = gram.centring_error / FORM_ERROR / spectra.hs[j] / spectra.hs[j]
                    shares = gram.dense() / spectra.hs[j] / spectra.hs[j]
                    shares.flat[:: gram.n + 1] += raised
                    spectra.add(np.array([j]), shares[None])
                    # The sum is too large if negative eigenvalues were cut off.
                    if spectra.shares[-1][1].sum() > 1 + 10 * SLACK + gram.n * raised:
                        raise indefinite(gram.name)
        return spectra

    def sample(self, data: Data, signs: Signs, p: float, workers: int) -> tuple[Floats, Floats]:
        grams = self._seen_as(data)
        hs = np.array([lp_norm(np.sqrt(gram.diagonal()), 2) for gram in grams])
        if not hs.max() * np.sqrt(self.width) < 1e154:
            raise data.too_large()
        if self.centring_allowance(data, p) > MAX_CENTRING_SHARE * lp_norm(hs, min(p, 2)):
            raise ValueError(
                f"{max(grams, key=lambda gram: gram.centring_error).name} is too nearly constant to centre: the "
                "rounding of its entries could swamp what is left; compute it in float64, centre or rescale the "
                "columns before the kernel is applied, or leave it out"
            )
        floors = [-SLACK * gram.diagonal().sum() for gram in self.grams]
        samples = np.empty((signs.rounds, signs.per_round))
        for round in range(signs.rounds):
            pool = Pool(signs.per_round, p)
            for gram, h, floor in zip(grams, hs, floors, strict=True):
                if isinstance(signs, HadamardSigns):
                    squares = off_diagonal_forms(gram.block, gram.n, signs, round, workers) + h * h
                else:
                    assert isinstance(signs, ExplicitSigns)
                    vectors = signs.matrix(round, slice(0, self.width))
                    squares = np.einsum("ij,ij->j", vectors, gram.times(vectors))
                if squares.min() < floor:
                    raise indefinite(gram.name)
                pool.add(np.maximum(squares, 0))
            samples[round] = np.sqrt(pool.squared_norms())
        return samples.ravel()[: signs.draws], self.hs_norms(data)

    def part_norms(self, coefs: Floats, name: str) -> tuple[Floats, Floats]:
        """Each function's norm, and how much larger rounding could have hidden it to be."""
        if coefs.shape not in ((self.count, self.width), (self.width,)):
            require_width(coefs.shape[-1] if coefs.ndim else 1, self.width, "the sample")
            raise ValueError(f"{name} must have shape {(self.count, self.width)}, got {coefs.shape}")
        norms, most = np.zeros(self.count), np.zeros(self.count)
        for j, (gram, c) in enumerate(zip(self.grams, np.broadcast_to(coefs, (self.count, self.width)), strict=True)):
            gram.validate()
            if c.any():
                unit = reciprocal_power_of_two(np.abs(c).max())
                c = c * unit
                square, reach = gram.square(c), np.abs(c) @ np.sqrt(gram.diagonal())
                if square < -SLACK * reach**2:
                    raise indefinite(gram.name)
                norms[j] = np.sqrt(max(square, 0)) / unit
                most[j] = np.sqrt(max(square, 0) + ((self.width + 2) * EPS + gram.rounding) * reach**2) / unit
        return norms, most

    def dual_norm(self, z: Floats, p: float, workers: int) -> float | Floats:
        z = finite_array(z, "z")
        if z.ndim == 3:
            return np.array([self.dual_norm(one, p, workers) for one in z])
        return lp_norm(self.part_norms(z, "z")[0], p)

    def decompose(self, beta: Floats, q: float, tol: float, max_iter: int) -> Bracket:
        norms, most = self.part_norms(beta, "beta")
        return Bracket(lp_norm(np.maximum(2 * norms - most, 0), q), lp_norm(most, q), self.parts(beta))

    def parts(self, latent: Floats) -> Sequence[Floats]:
        return tuple(np.broadcast_to(latent, (self.count, self.width)).copy())
