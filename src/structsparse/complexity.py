"""The empirical Rademacher complexity of a structure's unit ball, by sampling or enumeration."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import ceil, hypot, inf, log, sqrt
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from structsparse_ext._sampler import Limits, block_moments, reported_limits

from . import limits
from ._base.checks import Floats, choice, conjugate, finite_array, flag, integer, positive, probability, vector
from ._base.frames import require_same_row_order
from ._base.report import Report, Rows, at_least, at_most
from ._base.threads import worker_count
from ._matrix.data import reciprocal_power_of_two
from ._sampler.plans import largest
from ._sampler.rounding import RoundedSigns
from ._sampler.signs import AllSigns, HadamardSigns, IndependentSigns, Signs, draw_key
from ._statistics.confidence import ReleasedBlocks
from ._statistics.moments import ROUND_UP, checked_tail
from ._statistics.sample import SampleStatistics
from ._statistics.sources import sample_of
from .structures import Euclidean
from .structures.base import Structure
from .structures.multiple_kernels import KernelFamily

PILOT_DRAWS = 4096
FORECAST_SLACK = 4  # how far the pilot may overstate the draws that are needed
# With rtol, attempt j = 1, 2, ... gives each limit 3/8 * (1/4)**(j - 1) of delta. All these shares add up to 1.
FIRST_SHARE = 3 / 8
SHARE_DECAY = 1 / 4
BRACKET_SHARE = 1 / 8  # of rtol, or of 1: the width of the bracket on a draw that has no exact form
CENTRING_SHARE = 0.02  # of delta, spent on the rounding of a centred Gram matrix
SURROGATE_NOTE = (
    "The sampled value is a surrogate: it bounds the complexity from above. "
    "For groups that overlap in part, give rademacher_complexity an rtol to get the true value."
)


@dataclass(frozen=True, repr=False, eq=False)
class Complexity(Report):
    """Draws of (2/n) * dual_norm(signs @ X), whose expectation is the complexity.

    `estimate` and `stderr` are estimates. `upper` and `lower` are bounds that hold with the stated
    probability over the draws, provided that the seed was not chosen by its outcome.
    If `is_surrogate`, the quantity sampled is an upper bound on the complexity: so it is for a sum of groups
    that overlap in part, without `rtol`.
    With a `tail`, the draws are those of the listed operators, and the limits hold for the whole family.

    Attributes
    ----------
    estimate, stderr : float
        The mean of the draws, and its standard error.
    samples : ndarray
        The draws.
    method : str
        "hadamard", "iid" or "exact".
    n : int
        The number of rows.
    q, tail : float
        As they were given.
    is_surrogate : bool
        Whether the draws only bound the dual norm from above.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> found = ss.rademacher_complexity(np.eye(4), ss.Euclidean())
    >>> found.method, round(found.lower(0.05), 6), round(found.upper(0.05), 6)
    ('exact', 1.0, 1.0)
    """

    estimate: float
    stderr: float
    samples: Floats
    method: str
    n: int
    q: float
    is_surrogate: bool
    tail: float = field(default=0.0, kw_only=True)
    _block_means: Floats = field(kw_only=True)  # independent of one another
    _block_deviations: Floats | None = field(default=None, kw_only=True)  # None in pickles of version 0.1
    _sensitivity: float = field(kw_only=True)  # a draw is a maximum of linear forms no longer than this
    _ceiling: float = field(kw_only=True)  # a deterministic bound
    _allowance: float = field(default=0.0, kw_only=True)  # for float32 or a bracket: see docs/appendix/sampler.md
    _centring: float = field(default=0.0, kw_only=True)  # for centred Gram matrices: see docs/appendix/confidence.md
    _share: float = field(default=1.0, kw_only=True)  # of delta, if the number of draws was chosen by their outcome

    @property
    def draws(self) -> int:
        """The number of sign vectors drawn."""
        return len(self.samples)

    def _limits(self, delta: float) -> tuple[float, float]:
        """The lower and the upper limit. Every reported limit is formed here."""
        if self.method == "exact" or self.estimate == inf:
            lower = self.estimate - self._centring - self._allowance
            upper = self.estimate + self._centring + self._allowance
        else:
            blocks = self._blocks(self._centring_error(delta))
            nats = -log(delta) - log(self._share)
            if self._centring:
                nats -= log(1 - CENTRING_SHARE)
            lower = blocks.lower(nats)
            upper = blocks.upper(nats)
        return reported_limits(lower, self._with_tail(upper), self.estimate, self._ceiling)

    def _centring_error(self, delta: float) -> float:
        """Markov's bound on the root mean square of every block's errors, which fails with its share of delta."""
        if self.method == "exact":
            return self._centring
        return float(self._centring * (len(self._block_means) / CENTRING_SHARE / self._share) ** 0.25 / delta**0.25)

    def _with_tail(self, listed: float) -> float:
        """A bound on the whole family's complexity, from one on that of the listed operators."""
        rest = 2 / self.n * sqrt(self.tail)
        return min(listed + rest, hypot(listed, self._sensitivity, rest))

    def _blocks(self, centring: float = 0.0) -> Limits | ReleasedBlocks:
        """`centring` is the allowance for a centred Gram matrix, which is never sampled in float32."""
        means = self._block_means.tolist()
        size = self.draws // len(means)
        independent = self.method == "iid" and not (centring or self._allowance)
        if self._block_deviations is None:
            return ReleasedBlocks(means, size, self._sensitivity, independent)
        deviations = self._block_deviations.tolist()
        return Limits(means, deviations, size, self._sensitivity, independent, centring or self._allowance)

    def upper(self, delta: float) -> float:
        """The complexity is at most this, with probability at least 1 - delta."""
        return self._limits(probability(delta, "delta"))[1]

    def lower(self, delta: float) -> float:
        """The complexity is at least this, with probability at least 1 - delta. It is refused if `is_surrogate`."""
        delta = probability(delta, "delta")
        if self.is_surrogate:
            raise ValueError(f"there is no lower limit. {SURROGATE_NOTE}")
        return self._limits(delta)[0]

    @overload
    def quantile(self, p: float) -> float: ...
    @overload
    def quantile(self, p: Sequence[float] | NDArray[np.floating]) -> Floats: ...
    @overload
    def quantile(self, p: ArrayLike) -> float | Floats: ...
    def quantile(self, p: ArrayLike) -> float | Floats:
        """An estimate of the draws' quantile at p, a level or an array of levels in [0, 1].

        A test or a simultaneous band that is read off it has its level only as the number of rows grows.
        """
        levels = finite_array(p, "p")
        if ((levels < 0) | (levels > 1)).any():
            raise ValueError(f"p must lie in [0, 1], got {p!r}")
        values = np.full(levels.shape, inf) if self.estimate == inf else np.quantile(self.samples, levels)
        return values if levels.ndim else float(values)

    def _table(self) -> tuple[str, Rows]:
        title = "Upper bound (surrogate) on the Rademacher complexity" if self.is_surrogate else "Rademacher complexity"
        return title, [
            ("estimate", self.estimate),
            ("standard error", self.stderr),
            ("95% upper limit", at_most(self.upper(0.05))),
            ("draws", f"{self.draws} ({self.method})"),
        ]

    def _notes(self) -> Sequence[str]:
        note = f"The estimate is for the listed operators. The bounds also cover a tail of {at_least(self.tail)}."
        return [SURROGATE_NOTE] * self.is_surrogate + [note] * bool(self.tail)


def choose_signs(method: str, draws: int, n: int, rng: Any) -> Signs:
    method = choice(method, "method", ("auto", "hadamard", "iid", "exact"))
    limits.require(draws := integer(draws, "draws"), limits.DRAWS, "draws")
    key = draw_key(rng)
    if method == "iid":
        return IndependentSigns(draws, key)
    sampled = HadamardSigns(draws, key)
    if method == "exact" or (method == "auto" and n <= min(sampled.draws.bit_length(), limits.ENUMERATION_ROWS)):
        limits.require(n, limits.ENUMERATION_ROWS, "the number of rows to enumerate", "use method='hadamard'")
        return AllSigns(n)
    return sampled


def measure(
    sample: SampleStatistics, signs: Signs, q: float, sharp: bool, unit: float = 1.0, tail: float = 0.0
) -> Complexity:
    """In float32 where its allowance is a small share of the margin, and otherwise in float64."""
    if sample.family.tolerance or not isinstance(signs, HadamardSigns):
        return _measure(sample, signs, q, sharp, unit, tail)
    result = _measure(sample, RoundedSigns(signs.draws, signs.key), q, sharp, unit, tail)
    if not result._allowance:
        return result
    blocks = result._blocks()
    if isinstance(blocks, Limits) and blocks.hides_allowance():
        return result
    return _measure(sample, signs, q, sharp, unit, tail)


def _measure(sample: SampleStatistics, signs: Signs, q: float, sharp: bool, unit: float, tail: float) -> Complexity:
    p = conjugate(q)
    sample.family.check_exponent(p)
    labels = signs.method, sample.n, float(q), sample.family.draws_are_bounds
    if sample.family.unpenalized:
        _ = sample.hs  # bad data is still an error
        return Complexity(
            inf,
            0.0,
            np.full(signs.draws, inf),
            *labels,
            tail=tail,
            _block_means=np.zeros(1),
            _sensitivity=inf,
            _ceiling=inf,
        )
    samples = sample.draw(signs, p)
    factor = 2 / sample.n * unit
    top = largest(samples)
    if not top * factor < inf:
        raise ValueError("X is too large: the complexity would overflow float64; rescale it")
    exact = signs.method == "exact"
    estimate, stderr, means, deviations = block_moments(samples[None] if exact else signs.blocks(samples), top, factor)
    samples *= factor
    sensitivity, ceiling = sample.sensitivity_and_ceiling(p, sharp, sqrt(tail) / unit)
    centring = sample.family.centring_allowance(sample.data, p) if isinstance(sample.family, KernelFamily) else 0.0
    tolerance = sample.family.tolerance
    rounding = signs.allowance * factor if isinstance(signs, RoundedSigns) else 0.0
    return Complexity(
        estimate,
        0.0 if exact else stderr,
        samples,
        *labels,
        tail=tail,
        _block_means=means,
        _block_deviations=deviations,
        _allowance=rounding or (tolerance and tolerance * largest(np.hypot(means, deviations))),
        _centring=centring * factor,
        _sensitivity=sensitivity * factor * ROUND_UP,
        _ceiling=ceiling * factor,
    )


def _measure_to(
    rtol: float,
    delta: float,
    min_draws: int,
    may_enumerate: bool,
    is_bracketed: bool,
    attempt: Callable[[int, np.random.Generator], Complexity],
    rng: object,
) -> Complexity:
    """The first attempt whose limits at delta are within a factor 1 + rtol.

    Each attempt's size is fixed before its key is drawn. The pilot is never reported, so it costs no delta.
    """
    keys = np.random.default_rng(draw_key(rng))
    result = attempt(PILOT_DRAWS, keys)
    share = FIRST_SHARE
    while result.method != "exact" and result.estimate < inf:
        # More draws do not narrow their brackets, so those take their share of rtol beforehand.
        narrowing = replace(result, _share=share, _allowance=0.0 if is_bracketed else result._allowance)
        forecast = _draws_for(narrowing, rtol * (1 - BRACKET_SHARE * is_bracketed), delta)
        if may_enumerate:
            forecast = min(forecast, 2 ** (result.n - 1))
        # The forecast errs on the high side, so one a little past the limit is still worth an attempt.
        if forecast > FORECAST_SLACK * limits.DRAWS:
            raise ValueError(f"rtol = {rtol:g} needs draws past the limit of {limits.DRAWS:,}; raise rtol or delta")
        draws = min(max(ceil(forecast), min_draws), limits.DRAWS)
        result = replace(attempt(draws, keys), _share=share)
        lower, upper = result._limits(delta)
        if upper <= (1 + rtol) * lower:
            return result
        share *= SHARE_DECAY
        min_draws = result.draws + 1
        limits.require(min_draws, limits.DRAWS, "the number of draws that rtol needs", "raise rtol or delta")
    _room_for_sampling(result, rtol, delta)
    return result


def _room_for_sampling(result: Complexity, rtol: float, delta: float) -> float:
    """The width that rtol allows between the limits, less what no draws can remove: a tail's, and rounding's."""
    if result.estimate == inf:
        return inf
    taken = max(min(result._with_tail(result.estimate), result._ceiling) - result.estimate, 0.0)
    room = rtol * result.estimate - taken
    if taken and room <= 0:
        raise ValueError(f"tail alone keeps the limits further apart than rtol = {rtol:g}; list more operators")
    room -= 2 * result._centring_error(delta)
    if result._centring and room <= 0:
        raise ValueError(
            f"rounding in the centred Gram matrices keeps the limits further apart than rtol = {rtol:g}; "
            "raise rtol, or compute them in float64 from centred columns"
        )
    return room / (1 + rtol / 2)  # rtol is relative to the lower limit


def _draws_for(result: Complexity, rtol: float, delta: float) -> float:
    """A forecast: the width falls with the root of the number of draws, or faster."""
    room = _room_for_sampling(result, rtol, delta)
    lower, upper = replace(result, tail=0.0, _centring=0.0)._limits(delta)
    excess = (upper - lower) / room if room else float(upper > lower) * limits.DRAWS
    return result.draws * excess * excess


def rademacher_complexity(
    X: Any,
    structure: Structure,
    *,
    q: float = 1,
    draws: int = 4096,
    rtol: float | None = None,
    delta: float = 0.05,
    method: str = "auto",
    center: bool = False,
    multipliers: ArrayLike | None = None,
    sharp: bool = False,
    tail: float = 0.0,
    rng: Any = None,
    workers: int = 1,
) -> Complexity:
    """Estimate (2/n) E dual_norm(sum_i sign_i x_i), with finite-sample confidence limits.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Dense, sparse, memory-mapped or Dask, with samples as rows. A `LinearOperator` is written out.
    structure : Structure
        It defines the norm.
    q : float
        The norm takes the l_q norm over its parts; from 1 to inf.
    draws : int
        Rounded up to what the method needs (from 256 for "hadamard"); see `Complexity.draws`.
    rtol, delta : float
        Take as many draws, and at least `draws`, as make upper(delta) <= (1 + rtol) * lower(delta).
        The limits allow for that stopping rule, and the two hold together with probability 1 - delta.
        A sum of groups that overlap in part gets its true complexity with `rtol`, and otherwise an upper bound.
    method : str
        "hadamard" gets pairwise independent draws from one pass over X; "iid" draws independently;
        "exact" enumerates, for up to 24 rows; "auto" enumerates if that takes no more draws.
    center : bool
        Subtract the column means first.
    multipliers : array_like of shape (n,), optional
        Applied to the rows after centring; residuals give a wild bootstrap.
    sharp : bool
        Also compute each operator's eigenvalues, which narrows `upper` and `lower` and costs as much
        as `bounds.moments`.
    tail : float
        For a countable family whose first operators are `structure`, a bound on the sum of the others'
        squared Hilbert-Schmidt norms, on the rows as centred and multiplied. It needs q <= 2.
    rng : int or numpy.random.Generator, optional
        A seed or a generator.
    workers : int
        Threads, or -1 for all cores. The result does not depend on it.

    Returns
    -------
    Complexity
        The estimate, its limits and the draws.

    Examples
    --------
    >>> import numpy as np
    >>> import structsparse as ss
    >>> round(ss.rademacher_complexity(np.eye(4), ss.L1()).estimate, 6)
    0.5
    """
    p, center, sharp = conjugate(q), flag(center, "center"), flag(sharp, "sharp")
    tail = checked_tail(tail, p)
    delta = probability(delta, "delta")
    rtol = None if rtol is None else positive(rtol, "rtol")
    limits.require(draws := integer(draws, "draws"), limits.DRAWS, "draws")
    sample = sample_of(X, structure, worker_count(workers))
    sample.family.check_exponent(p)
    unit = _view(sample, center, multipliers)

    def attempt(draws: int, rng: object) -> Complexity:
        signs = choose_signs(method, draws, sample.n, rng)
        sample.expect(spectra=sharp, signs=signs)
        return measure(sample, signs, q, sharp, unit, tail)

    if rtol is None:
        return attempt(draws, rng)
    may_enumerate = method == "auto" and sample.n <= limits.ENUMERATION_ROWS
    sample.family = sample.family.within(min(rtol, 1) * BRACKET_SHARE / 2)
    return _measure_to(rtol, delta, draws, may_enumerate, bool(sample.family.tolerance), attempt, rng)


def signed_sums(
    X: object,
    *,
    draws: int = 4096,
    method: str = "auto",
    center: bool = False,
    multipliers: ArrayLike | None = None,
    rng: object = None,
    workers: int = 1,
) -> Floats:
    """The (draws, columns) matrix signs @ X, for a dual norm of your own.

    The arguments are those of `rademacher_complexity`, and so are the signs: its `samples` are 2/n times
    the dual norms of these rows. So `draws` is rounded up, and few rows are enumerated, in the same way.
    Enumeration gives one of each pair of opposite sign vectors.

    Parameters
    ----------
    X : array_like of shape (n, d)
        Dense, sparse, memory-mapped or Dask, with samples as rows.
    draws, method, center, multipliers, rng, workers
        As in `rademacher_complexity`.

    Returns
    -------
    ndarray of shape (draws, d)
        One row for each vector of signs.

    Examples
    --------
    >>> import structsparse as ss
    >>> sorted(ss.signed_sums([[1.0], [3.0]]).ravel().tolist())
    [2.0, 4.0]
    """
    if hasattr(X, "_as_sample"):
        raise ValueError("X is an Accumulator, which holds its own draws: call its signed_sums()")
    sample = sample_of(X, Euclidean(), worker_count(workers))
    unit = _view(sample, flag(center, "center"), multipliers)
    signs = choose_signs(method, draws, sample.n, rng)
    limits.require(signs.draws * sample.family.width, limits.DENSE_ENTRIES, "draws times columns")
    sample.expect(signs=signs)
    return sample.signed_sums(signs, unit)


def _view(sample: SampleStatistics, center: bool, multipliers: ArrayLike | None) -> float:
    """Centre the sample and multiply its rows, by multipliers brought near 1. Returns what they were divided by."""
    if multipliers is None:
        sample.view_as(center, None)
        return 1.0
    require_same_row_order(sample.row_labels, multipliers=multipliers)
    values = vector(multipliers, "multipliers", sample.n)
    scale = float(reciprocal_power_of_two(np.abs(values).max()))
    sample.view_as(center, values * scale)
    return 1 / scale
