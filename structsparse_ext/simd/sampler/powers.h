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
#define WAYS 8          /* vectors whose polynomials are interleaved, which hides their latency */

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

/* x **= exponent, for x >= 0 whose powers are below 2**127. Those below 2**-126 may become 0. */
INLINE void fractional_powers(reals *x, real exponent) {
    reals small[WAYS], y[WAYS];
    UNROLL for (int j = 0; j < WAYS; j++) {
        /* x = 2**k * (1 + small), and k takes the place of x. */
        const patterns biased = (as_pattern(x[j]) + (ONE_BITS - ROOT_HALF_BITS)) >> FRACTION_BITS;
        small[j] = as_reals(as_pattern(x[j]) + ONE_BITS - (biased << FRACTION_BITS)) - 1;
        x[j] = as_reals(biased + WHOLE_BITS) - (WHOLE + BIAS);
        y[j] = fill(LOG2[0]);
    }
    UNROLL for (size_t i = 1; i < sizeof LOG2 / sizeof(real); i++)
        UNROLL for (int j = 0; j < WAYS; j++) y[j] = y[j] * small[j] + LOG2[i];
    UNROLL for (int j = 0; j < WAYS; j++) {
        /* The power is 2**k * 2**small, and 2**k takes the place of x. */
        const reals logarithm = larger((y[j] * small[j] + x[j]) * exponent, fill(-BIAS));
        const reals rounded = logarithm + (WHOLE + BIAS);
        small[j] = logarithm - (rounded - (WHOLE + BIAS));
        x[j] = as_reals(as_pattern(rounded) << FRACTION_BITS);
        y[j] = fill(EXP2[0]);
    }
    UNROLL for (size_t i = 1; i < sizeof EXP2 / sizeof(real); i++)
        UNROLL for (int j = 0; j < WAYS; j++) y[j] = y[j] * small[j] + EXP2[i];
    UNROLL for (int j = 0; j < WAYS; j++) x[j] *= y[j];
}

/* x **= p / 2 */
INLINE void half_powers(reals *x, double p) {
    if (p == 1) UNROLL for (int j = 0; j < WAYS; j++) x[j] = root(x[j]);
    else if (p == 3) UNROLL for (int j = 0; j < WAYS; j++) x[j] *= root(x[j]);
    else if (p == 4) UNROLL for (int j = 0; j < WAYS; j++) x[j] *= x[j];
    else if (p != 2) fractional_powers(x, (real)(p / 2));
}

/* Among WAYS vectors of draws, each square that is over `headroom` times its reference becomes the reference. */
OUTLINED void raise_references(const real *sums, real factor, real headroom, const ss_sink *sink, int64_t first) {
    real *inverse = (real *)sink->largest + first;
    double *top = sink->top + first, *total = sink->total + first;
    for (int j = 0; j < WAYS * LANES; j++) {
        const real square = sums[j] * factor;
        if (!(square * inverse[j] > headroom)) continue;
        inverse[j] = 1 / square;
        if (total[j] != 0) total[j] *= pow(top[j] * inverse[j], sink->p / 2);
        top[j] = 1.0 / inverse[j];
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
    for (int64_t i = 0; i < size; i += WAYS * LANES) {
        const reals *squares = (const reals *)(sums + i), *inverse = (const reals *)((real *)sink->largest + first + i);
        double *total = sink->total + first + i;
        reals x[WAYS], peak = fill(0);
        UNROLL for (int j = 0; j < WAYS; j++) {
            x[j] = squares[j] * factor * inverse[j];
            peak = larger(peak, x[j]);
        }
        if (any_above(peak, fill(headroom))) {
            raise_references(sums + i, factor, headroom, sink, first + i);
            UNROLL for (int j = 0; j < WAYS; j++) x[j] = squares[j] * factor * inverse[j];
        }
        half_powers(x, p);
        real powers[WAYS * LANES];
        UNROLL for (int j = 0; j < WAYS; j++) fstore(powers + j * LANES, x[j]);
        UNROLL for (int j = 0; j < WAYS * LANES; j += DOUBLES) dstore(total + j, dload(total + j) + widen(powers + j));
    }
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
