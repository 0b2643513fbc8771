# Confidence limits for the mean T of a draw F, from independent blocks of pairwise independent draws.
#
# F is a seminorm of a vector of fair signs: a maximum of linear forms no longer than the *sensitivity*.
# Failure probabilities are given as nats = ln(1 / delta), so that no share of one underflows.
# docs/appendix/confidence.md has the proofs.

cdef double VARIANCE_SHARE = 0.1  # of delta, spent on the bound on the variance
cdef double BERNSTEIN_SHARE = 0.1  # of delta, where all the draws are independent
cdef double NEWTON_TOL = 1e-15
cdef double OUTWARDS = 1 + 2.0**-42  # a bound can equal the truth, so rounding must not lower it

cdef enum:
    REFINEMENTS = 3  # any number is valid, and more gain next to nothing
    NEWTON_STEPS = 60  # any number is valid
    SHORT_SUM = 1024
    MOMENT_ORDERS = 32


cdef double mean_power(const double* values, int64_t n, double shift, double scale, int power) noexcept nogil:
    # mean(((values - shift) * scale) ** power), for a power of 1 or 2, by Kahan's sum of short sums.
    cdef int64_t first = 0
    cdef double total = 0, lost = 0, term, grown
    cdef double moments[3]
    while first < n:
        simd.moments_down(<Run>&values[first], SS_FLOAT64, min(SHORT_SUM, n - first), shift, scale, NULL, NULL, moments)
        term = moments[power - 1] - lost
        grown = total + term
        lost = grown - total - term
        total = grown
        first += SHORT_SUM
    return total / n


cdef void summarize(
    const double* samples, int64_t count, int64_t size, double top, double factor, Summary* summary
) noexcept nogil:
    # The moments of factor * samples, which are `count` blocks of `size`, none of them above `top`.
    # They are taken near 1, where squares cannot overflow.
    cdef double norming = reciprocal_power_of_two(top), mean = 0, variance = 0, block_variance
    cdef double means[SS_BLOCKS]
    cdef int64_t k
    summary.blocks.count = count
    summary.blocks.size = size
    for k in range(count):
        means[k] = mean_power(samples + k * size, size, 0, norming, 1)
        mean += means[k] / count
    for k in range(count):
        block_variance = mean_power(samples + k * size, size, means[k] / norming, norming, 2)
        variance += (block_variance + (means[k] - mean) * (means[k] - mean)) / count
        summary.blocks.means[k] = means[k] / norming * factor
        summary.blocks.deviations[k] = sqrt(block_variance) / norming * factor
    summary.estimate = mean / norming * factor
    summary.standard_error = sqrt(variance / max(count * size - 1, 1)) / norming * factor


def block_moments(const double[:, ::1] blocks, double top, double factor):
    """Of factor * blocks: the mean, its standard error, and each block's mean and standard deviation."""
    cdef Summary summary
    cdef int64_t count = blocks.shape[0]
    if not 0 < count <= SS_BLOCKS:
        raise ValueError(f"there must be 1 to {SS_BLOCKS} blocks")
    summarize(&blocks[0, 0], count, blocks.shape[1], top, factor, &summary)
    means = copied(summary.blocks.means, count)
    return summary.estimate, summary.standard_error, means, copied(summary.blocks.deviations, count)


cdef double largest_moment_bound(const double* hs, int64_t count) noexcept nogil:
    # A bound on E max(norm(A e)) from the operators' Hilbert-Schmidt norms alone: the moments of each are at most
    # those of one Gaussian.
    cdef double top = largest_of(hs, count), bound = 1 + sqrt(2 * log(count)), normal_moment = 1
    cdef double sums[MOMENT_ORDERS]
    cdef int k
    if top == 0 or top == INFINITY:
        return top
    simd.power_sums(hs, count, top, MOMENT_ORDERS, sums)
    for k in range(MOMENT_ORDERS):
        normal_moment *= 2 * k + 1
        bound = min(bound, pow(sums[k] * normal_moment, 0.5 / (k + 1)))
    return top * bound * OUTWARDS


def rank_one_bound(const double[::1] hs):
    """The moment bound at p = inf, if nothing is known of the operators but these Hilbert-Schmidt norms."""
    return largest_moment_bound(&hs[0], hs.shape[0])


cdef inline double odds_against(double nats, int64_t blocks) noexcept nogil:
    # delta**(-1 / blocks) - 1: the odds against an event that all the blocks meet with probability delta.
    return expm1(nats / blocks)


cdef double product_limit(const double* means, int64_t count, double error, double odds) noexcept nogil:
    # The least U >= max(means) with prod(U - mean + offset) >= (offset * (1 + odds))**count.
    # `error` bounds the standard deviation of a block's mean, and offset = error / sqrt(odds).
    cdef double offset = error / sqrt(odds), scale = offset * (1 + odds), top = largest_of(means, count)
    cdef double root = 1, product, slope, factor, step
    cdef int64_t k, _steps
    # prod(root + gap) = 1 is convex in the root, so Newton's method never steps below it.
    for _steps in range(NEWTON_STEPS):
        product = 1
        slope = 0
        for k in range(count):
            factor = root + (top - means[k]) / scale
            product *= factor
            slope += 1 / factor
        step = (1 - 1 / product) / slope
        if step < NEWTON_TOL:
            break
        root -= step
        if root * scale <= offset:
            return top
    return top + root * scale - offset


cdef double std_limit(double observed, double shortfall, double largest_mean) noexcept nogil:
    # The largest s = sd(F) with s**2 <= observed**2 + shortfall * sd((F - T)**2), at sensitivity 1.
    # sd((F - T)**2) is at most 2 * (s + 1), and at most max(2, T) * s.
    cdef double by_flips = shortfall + sqrt(shortfall * shortfall + 2 * shortfall + observed * observed)
    cdef double half = shortfall * max(2, largest_mean) / 2
    return min(by_flips, half + hypot(half, observed))


cdef double shortfall_of(const Blocks* blocks, double nats) noexcept nogil:
    return sqrt(odds_against(nats - log(VARIANCE_SHARE), blocks.count) / blocks.size)


cdef double limit_on(const Blocks* blocks, double side, double nats) noexcept nogil:
    # The upper limit for side = 1, and for side = -1 the lower: minus the upper limit of -F.
    cdef double unit = blocks.sensitivity  # in this unit no square overflows
    cdef int64_t count = blocks.count, k, _refinements
    cdef double[SS_BLOCKS] means = [0, 0, 0, 0]
    if unit == INFINITY:
        return side * INFINITY
    for k in range(count):
        means[k] = side * blocks.means[k]
    if unit == 0:
        return side * largest_of(means, count)
    # Rounding moves a block's mean, and its root mean square about any point, by at most the allowance.
    cdef double allowance = blocks.allowance / unit
    for k in range(count):
        means[k] = means[k] / unit + allowance
    cdef double odds = odds_against(nats - log(1 - VARIANCE_SHARE), count), shortfall = shortfall_of(blocks, nats)
    cdef double std = 1  # a bound on the standard deviation of F
    cdef double limit = product_limit(means, count, std / sqrt(blocks.size), odds), observed, largest
    for _refinements in range(REFINEMENTS):
        # Only a T between the largest mean and the limit is in question.
        observed = 0
        for k in range(count):
            observed = max(observed, hypot(blocks.deviations[k] / unit, limit - means[k]))
        largest = max(fabs(limit), fabs(largest_of(means, count)))
        std = min(std, std_limit(observed + 2 * allowance, shortfall, largest))
        limit = product_limit(means, count, std / sqrt(blocks.size), odds)
    return side * limit * unit


cdef double mean_of(const Blocks* blocks) noexcept nogil:
    cdef double mean = 0
    cdef int64_t k
    for k in range(blocks.count):
        mean += blocks.means[k] / blocks.count
    return mean


cdef double upper_limit(const Blocks* blocks, double nats) noexcept nogil:
    if not blocks.independent:
        return limit_on(blocks, 1, nats)
    # Four blocks pay a power of 1 / delta where Bernstein's inequality pays its logarithm.
    cdef double rate = (nats - log(BERNSTEIN_SHARE)) / (blocks.size * blocks.count), bernstein = INFINITY
    if rate < 3:
        bernstein = (mean_of(blocks) + blocks.sensitivity * sqrt(2 * rate)) / (1 - rate / 3)
    return min(limit_on(blocks, 1, nats - log(1 - BERNSTEIN_SHARE)), bernstein)


cdef bint hides_allowance(const Blocks* blocks) noexcept nogil:
    # Whether the allowance is within its share of the margin that the upper limit would have without rounding.
    cdef double width = blocks.allowance / MARGIN_SHARE, nats = -log(MARGIN_DELTA)
    # No draws bring the limit closer than this, and it takes no iteration to find.
    cdef double least = min(2 * shortfall_of(blocks, nats), 1) * sqrt(odds_against(nats, blocks.count) / blocks.size)
    cdef Blocks exact = blocks[0]
    exact.allowance = 0
    return width <= blocks.sensitivity * least or width <= upper_limit(&exact, nats) - mean_of(blocks)


cpdef (double, double) reported_limits(double lower, double upper, double estimate, double ceiling) noexcept nogil:
    """Limits as users see them: rounded outwards, and no looser than 0 and a deterministic bound."""
    return max(lower / OUTWARDS, 0), max(min(upper * OUTWARDS, ceiling), estimate * OUTWARDS)


cdef (double, double) limits_of(const Summary* summary, double delta) noexcept nogil:
    cdef double lower = limit_on(&summary.blocks, -1, -log(delta)), upper = upper_limit(&summary.blocks, -log(delta))
    return reported_limits(lower, upper, summary.estimate, summary.ceiling)


cdef class Limits:
    """`Blocks` for Python."""

    cdef Blocks blocks

    def __init__(self, means, deviations, int64_t size, double sensitivity, bint independent, double allowance):
        if not 0 < len(means) == len(deviations) <= SS_BLOCKS:
            raise ValueError(f"there must be 1 to {SS_BLOCKS} blocks")
        for k in range(len(means)):
            self.blocks.means[k] = means[k]
            self.blocks.deviations[k] = deviations[k]
        self.blocks.count = len(means)
        self.blocks.size = size
        self.blocks.sensitivity = sensitivity
        self.blocks.independent = independent
        self.blocks.allowance = allowance

    def upper(self, double nats):
        return upper_limit(&self.blocks, nats)

    def lower(self, double nats):
        return limit_on(&self.blocks, -1, nats)

    def hides_allowance(self):
        return hides_allowance(&self.blocks)
