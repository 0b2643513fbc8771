# Which data a float type can sample, and how far float32 can move the draws. docs/appendix/sampler.md has the proof.

cdef double UNIT = 2.0**-24  # float32's unit roundoff
# The allowance for rounding may take this share of the distance from the estimate to the upper limit at this delta.
cdef double MARGIN_SHARE = 0.05
cdef double MARGIN_DELTA = 0.05
cdef double MAX_MEMBERS = 2.0**35  # times the root of the rows; beyond it, underflow could exceed its rounding
cdef double LEAST_SCALED_NORM = 1e-290  # below it, no float64 power of two may bring a norm near 1

cdef enum:
    LEAST_SIZE = 128  # draws in a block; smaller blocks are sampled in float64
    LEAST_WORK = 1 << 17  # entries and signed sums; with fewer, float32 saves less time than its allowance takes
    SPARE_ROUNDINGS = 2  # one covers the float64 arithmetic, and one underflow
    SQUARE_ROUNDINGS = 4  # of a weighted square, beside the additions
    POWER_ROUNDINGS = 170  # what the powers of a finite p are worth, in a norm
    ROUND_BIT = 44  # a hash's counter is the round above this bit and the row below it
    CROWDING_BYTES = 20  # of scratch, for each draw

MIN_SCALED_NORM = LEAST_SCALED_NORM
MIN_SIZE = LEAST_SIZE
MIN_WORK = LEAST_WORK
ROUND_SHIFT = ROUND_BIT


cpdef bint fits_diagonals(bint single, double extreme) noexcept nogil:
    """Whether operators can be applied unscaled, if `extreme` bounds their entries and the reciprocals of those."""
    return extreme < (2.0**30 if single else 1e40)


cpdef bint fits_data(
    bint single, double extreme, double rows, double members, double largest_squares, double largest_hs
) noexcept nogil:
    """Whether a pass over unscaled columns stands: nothing overflowed, and underflow stayed below rounding."""
    cdef double max_sum = 2.0**120 if single else 1e280
    cdef double min_norm = 2.0**-36 if single else 1e-70
    return largest_squares * rows * members * extreme * extreme < max_sum and largest_hs > min_norm * members


cdef struct Signs:
    uint64_t key, first_row
    int64_t size, rounds, rows


cdef struct Crowding:
    # How the rows share buckets, at the worst of the blocks and rounds. A row's *depth* is the number of rows from it
    # on that have its chunk and its bucket.
    double depths  # the sum of their squares
    double deepest  # the largest such sum over one bucket
    double fullest  # the most rows in one bucket


cdef inline double squared_depths(double count) noexcept nogil:
    return count * (count + 1) * (2 * count + 1) / 6


cdef Crowding crowding_of(const Signs* signs, void* work) noexcept nogil:
    cdef int64_t size = signs.size, draws = SS_BLOCKS * size, round, first, i, block, bucket
    cdef double* depths = <double*>work
    cdef double* filled = depths + draws
    cdef int32_t* counts = <int32_t*>(filled + draws)
    cdef Crowding worst = Crowding(0, 0, 0)
    cdef double total
    cdef uint64_t bits
    for round in range(signs.rounds):
        memset(work, 0, draws * CROWDING_BYTES)
        first = 0
        while first < signs.rows:
            for i in range(first, min(first + SS_CHUNK_ROWS, signs.rows)):
                bits = ss_hash(signs.key, (<uint64_t>round << ROUND_BIT) + signs.first_row + i)
                for block in range(SS_BLOCKS):
                    counts[block * size + <int64_t>(bits >> 16 * block & (size - 1))] += 1
            for bucket in range(draws):
                filled[bucket] += counts[bucket]
                depths[bucket] += squared_depths(counts[bucket])
                counts[bucket] = 0
            first += SS_CHUNK_ROWS
        for block in range(SS_BLOCKS):
            total = 0
            for bucket in range(block * size, (block + 1) * size):
                total += depths[bucket]
                worst.deepest = max(worst.deepest, depths[bucket])
                worst.fullest = max(worst.fullest, filled[bucket])
            worst.depths = max(worst.depths, total)
    return worst


def crowding(uint64_t key, int64_t size, uint64_t first_row, int64_t rows):
    """The fields of `Crowding`, for one round."""
    cdef Scratch scratch = Scratch()
    cdef Signs signs = Signs(key, first_row, size, 1, rows)
    cdef Crowding found = crowding_of(&signs, scratch.empty(SS_BLOCKS * size * CROWDING_BYTES))
    return found.depths, found.deepest, found.fullest


cdef struct Errors:
    # Bounds on the error of a column's signed sums, relative to its l2 norm, and on that of their norms.
    double worst  # of any one draw
    double typical  # of the root mean square over a block
    double relative  # of a dual norm, from its sums of squares


cdef double growth(double roundings) noexcept nogil:
    # A bound on the relative error that this many roundings make.
    return roundings * UNIT / (1 - roundings * UNIT) if roundings * UNIT < 1 else INFINITY


cdef double in_one_bucket(double terms, double shared) noexcept nogil:
    # The bound for any one draw, if all of a column's terms might be added one after another.
    return growth(shared + terms) / (shared + terms) * (sqrt(squared_depths(terms)) + shared * sqrt(terms))


cdef Errors errors_of(const Signs* signs, bint sparse, int64_t terms, int64_t longest_sum, void* work) noexcept nogil:
    # A column has at most `terms` entries, and at most `longest_sum` squares are added up in float32.
    cdef double relative = growth((longest_sum + SQUARE_ROUNDINGS) / 2.0 + 1), worst, typical, unit, fullest
    cdef int bits = 0
    cdef Crowding crowded
    frexp(signs.size, &bits)
    cdef double shared = bits + SPARE_ROUNDINGS  # the cast to float32, and each level of the transform
    if sparse:
        worst = in_one_bucket(min(terms, SS_SHORT_COLUMN), shared)
        # Longer columns have float64 buckets.
        fullest = terms if terms <= SS_SHORT_COLUMN else min(crowding_of(signs, work).fullest, terms)
        typical = max(worst, growth(shared) * sqrt(fullest))
        return Errors(max(worst, growth(shared) * sqrt(terms)), typical, relative)
    if terms <= SS_FEW_ROWS:  # these may add their images, which overlap across buckets
        worst = in_one_bucket(terms, shared)
        return Errors(worst, worst, relative)
    shared += (terms - 1) // SS_CHUNK_ROWS
    crowded = crowding_of(signs, work)
    unit = growth(shared + crowded.fullest) / (shared + crowded.fullest)
    worst = unit * (sqrt(crowded.depths) + shared * sqrt(terms))
    typical = unit * (sqrt(crowded.deepest) + shared * sqrt(crowded.fullest))
    return Errors(worst, typical, relative)


cdef double relative_error(const Errors* errors, double p) noexcept nogil:
    # Of a draw, from the sums of squares and their powers.
    return errors.relative if p == INFINITY else errors.relative + (1 + errors.relative) * growth(POWER_ROUNDINGS)


cdef double allowance_for(
    const Errors* errors, const double* hs, int64_t count, double p, double largest_draw
) noexcept nogil:
    # A bound on the root mean square of the draws' errors, in any block.
    cdef double top = largest_of(hs, count), squares = 0, powers = 0, ratio
    cdef int64_t g
    if top == 0:
        return 0
    for g in range(count):
        ratio = hs[g] / top
        squares += ratio * ratio
        if p != INFINITY:
            powers += pow(ratio, p)
    cdef double lp_norm = 1 if p == INFINITY else pow(powers, 1 / p)
    cdef double sums = min(errors.worst * lp_norm, errors.typical * max(lp_norm, sqrt(squares)))
    return top * sums + relative_error(errors, p) * largest_draw


cdef bint is_promising(const Errors* errors, const Signs* signs, double sets, double members, double p) noexcept nogil:
    # A forecast of whether the allowance will be within its share, for equal sets of Gaussian columns.
    if members * sqrt(signs.rows) > MAX_MEMBERS:
        return False
    cdef double block = signs.size * signs.rounds
    cdef double pooled = pow(sets, min(2 / p, 1))  # how many sets a draw averages over
    # In units of the sensitivity: the limits' bound on a draw's standard deviation, then the allowance.
    cdef double std = 3.3 / sqrt(block) + 0.3 / sqrt(members / sets * pooled)
    cdef double allowance = min(errors.worst, errors.typical * sqrt(sets / pooled)) + relative_error(errors, p)
    return allowance <= MARGIN_SHARE * std / sqrt(block)


cdef class RoundingErrors:
    """`errors_of` for Python, and what follows from them."""

    cdef Signs signs
    cdef Errors errors

    def __init__(self, uint64_t key, uint64_t first_row, int64_t size, int64_t rounds, int64_t rows, bint sparse,
                 int64_t terms, int64_t longest_sum):
        cdef Scratch scratch = Scratch()
        cdef void* work = scratch.empty(SS_BLOCKS * size * CROWDING_BYTES)
        self.signs = Signs(key, first_row, size, rounds, rows)
        with nogil:
            self.errors = errors_of(&self.signs, sparse, terms, longest_sum, work)

    def allowance(self, const double[::1] hs, double p, double largest_draw):
        return allowance_for(&self.errors, &hs[0], hs.shape[0], p, largest_draw)

    def is_promising(self, double sets, double members, double p):
        return is_promising(&self.errors, &self.signs, sets, members, p)
