"""A norm of the user's own."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.checks import Floats, frozen, nonnegative, positive, real_array
from .._base.stored import State
from .._base.threads import spans
from .._matrix.data import CHUNK, Data, reciprocal_power_of_two
from .._sampler.plans import signed_sums
from .._sampler.signs import Signs
from .base import Bracket, Structure, lp_norm
from .linear import LinearFamily
from .parts import SlicedParts
from .steps import Metric, Proximal, metric_for

VIOLATION = 1e-9  # relative; a law that fails by less may do so by rounding
PROBE_FACTOR = -0.75
EVEN = 1000  # a step in a metric costs many of the user's steps, so it pays only for curvatures further apart
MEMORY = 20  # iterates that Anderson's extrapolation combines
MAX_SPLITTINGS = 50  # in one step; the next starts where it ended


class Norm(Structure):
    """Subclass this, with `norm`, `dual_norm` and `prox`, for a norm of your own on vectors.

    Gaps and limits rest on what only the subclass can know: `norm` is a norm, and `dual_norm` is never below
    its dual. An error is raised where one of them is seen to fail. Nothing rests on `prox`: if it is wrong, the
    gap stays open, with a warning. The methods get read-only float64 arrays, scaled by powers of two at will.

    The subclass may have any attributes. Do not change them while a fit that holds it is in use.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> class Largest(ss.Norm):
    ...     def norm(self, b):
    ...         return np.abs(b).max()
    ...     def dual_norm(self, z):
    ...         return np.abs(z).sum()
    ...     def prox(self, v, step):
    ...         return v - ss.project(v, ss.L1(), step)
    >>> ss.project([3.0, -1.0], Largest(), 2.0).round(6).tolist()
    [2.0, -1.0]
    """

    @abstractmethod
    def norm(self, b: Floats) -> float:
        """The norm of a vector. It is finite, and positive unless the vector is 0."""

    @abstractmethod
    def dual_norm(self, z: Floats) -> float:
        """The largest z @ b with norm(b) <= 1."""

    @abstractmethod
    def prox(self, v: Floats, step: float) -> ArrayLike:
        """The minimiser of sum((b - v)**2) / 2 + step * norm(b), for step > 0."""

    def dual_norms(self, rows: Floats) -> ArrayLike:
        """`dual_norm` of each row of a matrix. An override is for speed, and must give the same values."""
        return [self.dual_norm(row) for row in rows]

    def l2_bound(self, width: int) -> float | None:
        """A bound on the l2 norm of the vectors of norm 1, if one is known. It narrows a complexity's limits."""
        return None

    # Unlike the built-in structures it may change, so nothing is kept from one call to the next.
    __setattr__ = object.__setattr__  # type: ignore[assignment]
    __delattr__ = object.__delattr__  # type: ignore[assignment]
    __eq__ = object.__eq__
    __hash__ = object.__hash__
    __reduce__ = object.__reduce__

    @property
    def _cache(self) -> dict[Any, Any]:  # type: ignore[override]
        return {}

    def _restore(self, state: State) -> None:
        vars(self).update(state)

    def _build(self, width: int) -> OwnFamily:
        return OwnFamily(self, width)


class OwnFamily(LinearFamily):
    """It has no operators, and counts as one group. Its latent vector is beta itself."""

    count = 1
    mixes_columns = True

    def __init__(self, structure: Norm, width: int) -> None:
        self.structure = structure
        self.width = width
        self.name = type(structure).__name__

    def check_exponent(self, p: float) -> None:
        if p != np.inf:
            raise ValueError(f"{self.name} is a Norm of your own, which has no parts for q to act on; q must be 1")

    def refuse(self, *_: object, **__: object) -> NoReturn:
        raise ValueError(
            f"{self.name} is a Norm of your own, and this needs a structure that is a family of operators: "
            "hs_norms, the bounds, certify without method='holdout', tail, and samples that come in chunks all do"
        )

    hs_norms = spectra = gram_blocks = operator_norms = covariance = refuse

    def _size(self, method: Callable[[Floats], float], vector: Floats, what: str) -> float:
        """The subclass sees entries near 1, whose squares stay in range."""
        if not vector.any():
            return 0.0
        unit = float(reciprocal_power_of_two(np.abs(vector).max()))
        value = nonnegative(method(frozen(vector * unit)), f"the result of {self.name}.{what}")
        if not value:
            raise ValueError(f"{self.name}.{what} is 0 for a vector that is not, so it is no norm")
        return value / unit

    def norm(self, beta: Floats) -> float:
        return self._size(self.structure.norm, beta, "norm")

    def vector_dual_norm(self, z: Floats, p: float) -> float:
        return self._size(self.structure.dual_norm, z, "dual_norm") if np.isfinite(z).all() else np.nan

    def _array(self, result: ArrayLike, what: str, length: int) -> Floats:
        name = f"the result of {self.name}.{what}"
        values = real_array(result, name).astype(np.float64)
        if values.shape != (length,):
            raise ValueError(f"{name} must have the shape {(length,)}, got {values.shape}")
        if not np.isfinite(values).all():
            raise ValueError(f"{name} contains NaN or infinity")
        return values

    def step(self, v: Floats, step: float) -> Floats:
        return self._array(self.structure.prox(frozen(v.view()), step), "prox", self.width)

    def require_dual(self, z: Floats, beta: Floats, bound: float) -> None:
        """`bound` is dual_norm(z) * norm(beta)."""
        if float(z @ beta) > bound * (1 + VIOLATION):
            raise ValueError(
                f"in {self.name}, dual_norm is below the dual of norm: z @ b exceeds dual_norm(z) * norm(b)"
            )

    def require_norm(self) -> None:
        """Tries the laws on two vectors, and on the residual of a step, where the dual's inequality is tight."""
        first, second = np.random.default_rng(0).standard_normal((2, self.width))
        for what, size in (("norm", self.norm), ("dual_norm", lambda z: self.vector_dual_norm(z, np.inf))):
            if abs(size(PROBE_FACTOR * first) / size(first) / abs(PROBE_FACTOR) - 1) > VIOLATION:
                raise ValueError(f"{self.name}.{what} is no norm: its value at c * b is not abs(c) times that at b")
            if size(first + second) > (size(first) + size(second)) * (1 + VIOLATION):
                raise ValueError(f"{self.name}.{what} is no norm: it breaks the triangle inequality")
        x = self.step(first, self.vector_dual_norm(first, np.inf) / 2)
        self.require_dual(first - x, x, self.vector_dual_norm(first - x, np.inf) * self.norm(x))
        # A step beyond the dual norm ends at 0. What it leaves instead is a direction that costs too little.
        left = self.step(first, 2 * self.vector_dual_norm(first, np.inf))
        if left.any() and self.structure.norm(frozen(left)) <= VIOLATION * self.norm(first) * (left @ first) / (
            first @ first
        ):
            raise ValueError(
                f"{self.name} is no norm: it leaves a direction free, mostly along column {np.abs(left).argmax()}, "
                "which its prox keeps at any step; penalise every column"
            )
        self.require_dual(first, left, self.vector_dual_norm(first, np.inf) * self.norm(left))

    @cached_property
    def l2_bound(self) -> float | None:
        bound = self.structure.l2_bound(self.width)
        return None if bound is None else positive(bound, f"the result of {self.name}.l2_bound")

    def _of_rows(self, rows: Floats) -> Floats:
        if not np.isfinite(rows).all():
            raise ValueError("X is too large: results would overflow float64; rescale it")
        units = reciprocal_power_of_two(np.abs(rows).max(axis=1))
        scaled = frozen(np.multiply(rows, units[:, None], order="C"))
        values = self._array(self.structure.dual_norms(scaled), "dual_norms", len(rows))
        if (values < 0).any() or scaled[values == 0].any():
            raise ValueError(f"{self.name}.dual_norms is negative, or 0 for a vector that is not, so it is no norm")
        if self.l2_bound and (values > self.l2_bound * (1 + VIOLATION) * np.linalg.norm(scaled, axis=1)).any():
            raise ValueError(f"{self.name}.l2_bound is too small: dual_norm(z) exceeds it times the l2 norm of z")
        overridden = type(self.structure).dual_norms is not Norm.dual_norms
        if overridden and abs(values[-1] - self.vector_dual_norm(scaled[-1], np.inf)) > VIOLATION * values[-1]:
            raise ValueError(f"{self.name}.dual_norms differs from dual_norm on one of the rows")
        return values / units

    def row_norms(self, data: Data, p: float, workers: int = 1) -> Floats:
        data.require_finite()
        blocks = spans(data.n, CHUNK // self.width)
        norms = np.concatenate([self._of_rows(data.raw(rows) - data.shift) for rows in blocks])
        return norms if data.multipliers is None else norms * np.abs(data.multipliers)

    def sample(self, data: Data, signs: Signs, p: float, workers: int) -> tuple[Floats, Floats]:
        """There are no Hilbert-Schmidt norms to return."""
        limits.require(signs.per_round * self.width, limits.DENSE_ENTRIES, "draws times columns")
        data.require_finite()
        draws = []
        for round in range(signs.rounds):
            sums = signed_sums(data, signs, round, np.ones(data.d), workers).T[: signs.draws - round * signs.per_round]
            draws += [self._of_rows(sums[rows]) for rows in spans(len(sums), CHUNK // self.width)]
        return np.concatenate(draws), np.zeros(0)

    def largest_dual_norm(self, sizes: Floats, p: float) -> float:
        if self.l2_bound:
            return self.l2_bound * lp_norm(sizes, 2)
        blocks = spans(self.width, CHUNK // self.width)
        units = (np.eye(rows.stop - rows.start, self.width, rows.start) for rows in blocks)
        return float(sizes @ np.concatenate([self._of_rows(rows) for rows in units]))

    def latent(self, eta: Floats, z: Floats) -> Floats:
        return eta * z

    def any_latent(self, beta: Floats) -> Floats:
        return beta.copy()

    def rescaled(self, latent: Floats, scale: Floats, unit: float) -> Floats:
        return latent * scale

    def part_norms(self, latent: Floats) -> Floats:
        return np.array([lp_norm(np.abs(latent), 2)])

    def penalties(self, latent: Floats) -> Floats:
        return np.array([self.norm(latent)])

    def parts(self, latent: Floats) -> Sequence[Floats]:
        return SlicedParts(latent, np.array([0, self.width]))

    def decompose(self, beta: Floats, q: float, tol: float, max_iter: int) -> Bracket:
        return self.exactly(self.norm(beta), beta)

    def proximal(self, q: float = 1, curvatures: Floats | None = None) -> Proximal:
        return OwnProximal(self, metric_for(curvatures, EVEN))


class OwnProximal(Proximal):
    family: OwnFamily

    def __init__(self, family: OwnFamily, metric: Metric) -> None:
        super().__init__(family, 1, metric)
        self.repair = f"raise tol, or check that the prox, norm and dual_norm of {family.name} belong together"
        self.x = np.zeros(family.width)
        self.multiplier = np.zeros(family.width)  # over the radius, it is a subgradient of the norm at x

    def step(self, point: Floats, radius: float, accuracy: float) -> Floats:
        """The user's step has no metric, so Douglas-Rachford splitting supplies that, with Anderson's extrapolation."""
        if isinstance(self.metric, float):
            return self.family.step(point, radius)
        pull = self.metric * point
        if self.family.vector_dual_norm(pull, np.inf) <= radius:
            return np.zeros(len(point))
        # The parameter that suits the norm's own bend, where that is among the columns' curvatures.
        bend = radius * np.linalg.norm(self.multiplier) / np.linalg.norm(self.x) if self.x.any() else 0.0
        stiffness = float(np.clip(bend, self.metric.min(), 1))
        norming = np.sqrt(self.metric + stiffness)
        given = self.x + radius * self.multiplier / stiffness
        givens: list[Floats] = []
        moves: list[Floats] = []
        least, fallback = np.inf, given
        for _ in range(MAX_SPLITTINGS):
            x = self.family.step(given, radius / stiffness)
            move = (pull + stiffness * (2 * x - given)) / (self.metric + stiffness) - x
            if (size := float(np.linalg.norm(move))) > least and len(moves) > 1:  # a plain step never lengthens it
                given, givens, moves, least = fallback, [], [], np.inf
                continue
            self.x, self.multiplier = x, (given - x) * (stiffness / radius)
            if np.linalg.norm(move * norming) <= accuracy:
                break
            least, fallback = size, given + move
            givens, moves = [*givens[-MEMORY:], fallback], [*moves[-MEMORY:], move]
            shares = np.linalg.lstsq(np.diff(moves, axis=0).T, move, rcond=None)[0]
            given = fallback - shares @ np.diff(givens, axis=0)
        return self.x

    def dual_bound(self, z: Floats, x: Floats, alpha: float) -> float:
        dual_norm = self.family.vector_dual_norm(z, np.inf)
        self.family.require_dual(z, x, dual_norm * self.family.norm(x))
        return dual_norm
