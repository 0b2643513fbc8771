/* From squared norms of sets to each draw's l_p norm, for a finite p. It is held as sqrt(top) * total**(1/p).
 *
 * In float32, `top` is a reference that follows the draw's largest square only loosely, and `largest` holds its
 * reciprocal. So the usual step takes no division and no scalar power. docs/appendix/sampler.md bounds its error. */
#ifndef SS_POWERS_H
#define SS_POWERS_H

#include "pool.h"
#include "reals.h"

#ifdef SS_SINGLE
#define LARGEST_P 65536 /* beyond it, one rounding of a square could take its power out of float32's range */
#define WAYS 4          /* vectors whose polynomials are interleaved, which hides their latency */
#define STEP 8          /* vectors that are compared with their references at once */
#define STAGE 64        /* vectors that go through one stage of a fractional power before the next */

#if VECTOR_BYTES
typedef uint32_t patterns __attribute__((vector_size(VECTOR_BYTES)));
#else
typedef uint32_t patterns;
#endif

INLINE patterns as_pattern(reals a) { patterns v; memcpy(&v, &a, sizeof v); return v; }
INLINE reals as_reals(patterns a) { reals v; memcpy(&v, &a, sizeof v); return v; }

/* Chebyshev interpolants, highest power first: of log2(1 + m) / m for 1 + m within a factor sqrt(2) of 1, and of 2**f
 * for |f| <= 1/2. */
static const real LOG2[] = {0.16818659f, -0.26796386f, 0.29611957f, -0.35952446f, 0.4806131f, -0.7213602f, 1.4426966f};
static const real EXP2[] = {0.0013390863f, 0.009676032f, 0.05550357f, 0.24022107f, 0.6931472f, 1.0000001f};

#define FRACTION_BITS 23
#define BIAS 127
#define ONE_BITS 0x3f800000u
#define ROOT_HALF_BITS 0x3f3504f3u
#define WHOLE 0x1.8p23f /* adding it rounds to a whole number, which the sum's lowest bits then hold */
#define WHOLE_BITS 0x4b400000u

/* x = exponent * log2(x), or -BIAS if that is less, for WAYS vectors of x >= 0. */
INLINE void scaled_logarithms(reals *x, real exponent) {
    reals whole[WAYS], small[WAYS], y[WAYS];
    UNROLL for (int j = 0; j < WAYS; j++) {
        /* x = 2**whole * (1 + small) */
        const patterns biased = (as_pattern(x[j]) + (ONE_BITS - ROOT_HALF_BITS)) >> FRACTION_BITS;
        small[j] = as_reals(as_pattern(x[j]) + ONE_BITS - (biased << FRACTION_BITS)) - 1;
        whole[j] = as_reals(biased + WHOLE_BITS) - (WHOLE + BIAS);
        y[j] = fill(LOG2[0]);
    }
    UNROLL for (size_t i = 1; i < sizeof LOG2 / sizeof(real); i++)
        UNROLL for (int j = 0; j < WAYS; j++) y[j] = y[j] * small[j] + LOG2[i];
    UNROLL for (int j = 0; j < WAYS; j++) x[j] = larger((y[j] * small[j] + whole[j]) * exponent, fill(-BIAS));
}

/* x = 2**x, for WAYS vectors of x from -BIAS to BIAS. Results below 2**-126 may become 0. */
INLINE void exponentials(reals *x) {
    reals rounded[WAYS], small[WAYS], y[WAYS];
    UNROLL for (int j = 0; j < WAYS; j++) {
        rounded[j] = x[j] + (WHOLE + BIAS);
        small[j] = x[j] - (rounded[j] - (WHOLE + BIAS));
        y[j] = fill(EXP2[0]);
    }
    UNROLL for (size_t i = 1; i < sizeof EXP2 / sizeof(real); i++)
        UNROLL for (int j = 0; j < WAYS; j++) y[j] = y[j] * small[j] + EXP2[i];
    UNROLL for (int j = 0; j < WAYS; j++) x[j] = as_reals(as_pattern(rounded[j]) << FRACTION_BITS) * y[j];
}

/* total += STEP vectors of x */
INLINE void add_widened(const reals *x, double *total) {
    real terms[STEP * LANES];
    UNROLL for (int j = 0; j < STEP; j++) fstore(terms + j * LANES, x[j]);
    UNROLL for (int j = 0; j < STEP * LANES; j += DOUBLES) dstore(total + j, dload(total + j) + widen(terms + j));
}

/* Among STEP vectors of draws, each square that is over `headroom` times its reference becomes the reference. */
OUTLINED void raise_references(const real *sums, real factor, real headroom, const ss_sink *sink, int64_t first) {
    real *inverse = (real *)sink->largest + first;
    double *top = sink->top + first, *total = sink->total + first;
    for (int j = 0; j < STEP * LANES; j++) {
        const real square = sums[j] * factor;
        if (!(square * inverse[j] > headroom)) continue;
        inverse[j] = 1 / square;
        if (total[j] != 0) total[j] *= pow(top[j] * inverse[j], sink->p / 2);
        top[j] = 1.0 / inverse[j];
    }
}

/* x = STEP vectors of squares over their references, which are raised as needed. */
INLINE void find_ratios(const real *sums, real factor, real headroom, const ss_sink *sink, int64_t first, reals *x) {
    const reals *squares = (const reals *)sums, *inverse = (const reals *)((real *)sink->largest + first);
    reals peak = fill(0);
    UNROLL for (int j = 0; j < STEP; j++) {
        x[j] = squares[j] * factor * inverse[j];
        peak = larger(peak, x[j]);
    }
    if (!any_above(peak, fill(headroom))) return;
    raise_references(sums, factor, headroom, sink, first);
    UNROLL for (int j = 0; j < STEP; j++) x[j] = squares[j] * factor * inverse[j];
}

/* For p = 1, 2, 3 or 4. */
INLINE void pool_by_roots(const real *sums, real factor, real headroom, const ss_sink *sink, int64_t first,
                          int64_t size) {
    const int p = (int)sink->p;
    for (int64_t i = 0; i < size; i += STEP * LANES) {
        reals x[STEP];
        find_ratios(sums + i, factor, headroom, sink, first + i, x);
        if (p == 1) UNROLL for (int j = 0; j < STEP; j++) x[j] = root(x[j]);
        else if (p == 3) UNROLL for (int j = 0; j < STEP; j++) x[j] *= root(x[j]);
        else if (p == 4) UNROLL for (int j = 0; j < STEP; j++) x[j] *= x[j];
        add_widened(x, sink->total + first + i);
    }
}

/* Each stage has its own loop. In one loop, the chain of dependent steps would be too long for its turns to overlap. */
INLINE void pool_by_polynomials(const real *sums, real factor, real headroom, const ss_sink *sink, int64_t first,
                                int64_t size) {
    const real exponent = (real)(sink->p / 2);
    for (int64_t i = 0; i < size; i += STAGE * LANES) {
        const int count = size - i < STAGE * LANES ? (int)(size - i) / LANES : STAGE;
        reals x[STAGE];
        ROLLED for (int j = 0; j < count; j += STEP)
            find_ratios(sums + i + j * LANES, factor, headroom, sink, first + i + j * LANES, x + j);
        ROLLED for (int j = 0; j < count; j += WAYS) scaled_logarithms(x + j, exponent);
        ROLLED for (int j = 0; j < count; j += WAYS) exponentials(x + j);
        ROLLED for (int j = 0; j < count; j += STEP) add_widened(x + j, sink->total + first + i + j * LANES);
    }
}

static void pool_floats(const real *sums, real factor, const ss_sink *sink, int64_t first, int64_t size) {
    const double p = sink->p;
    /* A ratio of (1 + 8 / p)**16 has a power below exp(64), which float32 holds. */
    real headroom = (real)(1 + 8 / p);
    UNROLL for (int k = 0; k < 4; k++) headroom *= headroom;
    if (sink->top[first] == 0)
        for (int64_t j = first; j < first + size; j++) {
            sink->top[j] = 0x1p-126;
            ((real *)sink->largest)[j] = 0x1p126f;
        }
    if (p == 1 || p == 2 || p == 3 || p == 4) pool_by_roots(sums, factor, headroom, sink, first, size);
    else pool_by_polynomials(sums, factor, headroom, sink, first, size);
}
#endif

/* Pools sqrt(factor * sums) into `size` draws from `first` on. That is a multiple of 8 vectors. */
static void pool_reals(const real *sums, double factor, const ss_sink *sink, int64_t first, int64_t size) {
#ifdef SS_SINGLE
    if (sink->p <= LARGEST_P) {
        pool_floats(sums, (real)factor, sink, first, size);
        return;
    }
#endif
    double wide[POOL_STEP];
    for (int64_t i = 0; i < size; i += POOL_STEP) {
        const int count = size - i < POOL_STEP ? (int)(size - i) : POOL_STEP;
        for (int k = 0; k < count; k++) wide[k] = sums[i + k];
        pool(wide, factor, count, sink->p, sink->top + first + i, sink->total + first + i);
    }
}

#endif
