/* The sampler's element type, float32 under SS_SINGLE, and all that it needs of an instruction set. */
#ifndef SS_REALS_H
#define SS_REALS_H

#include <math.h>

#include "entries.h"
#include "table.h"

#ifdef SS_SINGLE
typedef float real;
typedef floats reals;
#define fill ffill
#define SUFFIXED(name) name##_ps
#define NEON(name) name##_f32
#else
typedef double real;
typedef doubles reals;
#define fill dfill
#define SUFFIXED(name) name##_pd
#define NEON(name) name##_f64
#endif

enum {
    LANES = sizeof(reals) / sizeof(real),
    HALVES = LANES / DOUBLES,        /* float64 vectors that make one of reals */
    PARTS = SS_LINE / sizeof(reals), /* vectors in a line */
    PANEL = PARTS * LANES,
};

#if VECTOR_BYTES == 64
#define WIDE(name) SUFFIXED(_mm512_##name)
#elif VECTOR_BYTES == 32
#define WIDE(name) SUFFIXED(_mm256_##name)
#endif

/* Hides a value from the compiler, which would otherwise load it twice, or drop a product with 1. */
INLINE reals pin(reals v) {
#if VECTOR_BYTES >= 32
    __asm__("" : "+v"(v));
#endif
    return v;
}

INLINE reals larger(reals a, reals b) {
#if VECTOR_BYTES >= 32
    return WIDE(max)(a, b);
#elif VECTOR_BYTES && defined(SS_NEON)
    return NEON(vmaxq)(a, b);
#elif VECTOR_BYTES
    return (reals)dselect(WHERE(a > b), (doubles)a, (doubles)b);
#else
    return a > b ? a : b;
#endif
}

/* Lane by lane, a > b ? above : otherwise. */
INLINE reals where_above(reals a, reals b, reals above, reals otherwise) {
#if VECTOR_BYTES
    return (reals)dselect(WHERE(a > b), (doubles)above, (doubles)otherwise);
#else
    return a > b ? above : otherwise;
#endif
}

INLINE reals smaller(reals a, reals b) {
#if VECTOR_BYTES >= 32
    return WIDE(min)(a, b);
#else
    return where_above(b, a, a, b);
#endif
}

INLINE int any_above(reals a, reals b) {
#if VECTOR_BYTES == 64
    return SS_NAMED(WIDE(cmp), _mask)(a, b, _CMP_GT_OQ) != 0;
#elif VECTOR_BYTES == 32
    return WIDE(movemask)(WIDE(cmp)(a, b, _CMP_GT_OQ)) != 0;
#elif VECTOR_BYTES
    const words above = WHERE(a > b);
    return (above[0] | above[1]) != 0;
#else
    return a > b;
#endif
}

INLINE reals root(reals a) {
#if VECTOR_BYTES >= 32
    return WIDE(sqrt)(a);
#else
    real lanes[LANES];
    memcpy(lanes, &a, sizeof a);
    for (int k = 0; k < LANES; k++) lanes[k] = sizeof(real) == 4 ? sqrtf((float)lanes[k]) : (real)sqrt(lanes[k]);
    memcpy(&a, lanes, sizeof a);
    return a;
#endif
}

/* HALVES vectors of float64, rounded into one. */
INLINE reals narrow(const doubles *x) {
#ifndef SS_SINGLE
    return x[0];
#elif VECTOR_BYTES == 64
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(x[0])), _mm512_cvtpd_ps(x[1]), 1);
#elif VECTOR_BYTES == 32
    return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm256_cvtpd_ps(x[0])), _mm256_cvtpd_ps(x[1]), 1);
#elif VECTOR_BYTES && defined(SS_NEON)
    return vcvt_high_f32_f64(vcvt_f32_f64(x[0]), x[1]);
#elif VECTOR_BYTES
    return (reals){(real)x[0][0], (real)x[0][1], (real)x[1][0], (real)x[1][1]};
#else
    return (real)x[0];
#endif
}

/* Lane k becomes lane k ^ step. */
INLINE reals exchange(reals v, int step) {
#if VECTOR_BYTES == 64
    const __m512 bits = (__m512)v;
    switch (step * sizeof(real)) {
        case 4: return (reals)_mm512_permute_ps(bits, 0xb1);
        case 8: return (reals)_mm512_permute_ps(bits, 0x4e);
        case 16: return (reals)_mm512_shuffle_f32x4(bits, bits, 0xb1);
        default: return (reals)_mm512_shuffle_f32x4(bits, bits, 0x4e);
    }
#elif VECTOR_BYTES == 32
    const __m256 bits = (__m256)v;
    switch (step * sizeof(real)) {
        case 4: return (reals)_mm256_permute_ps(bits, 0xb1);
        case 8: return (reals)_mm256_permute_ps(bits, 0x4e);
        default: return (reals)_mm256_permute2f128_ps(bits, bits, 1);
    }
#elif VECTOR_BYTES
    const floats bits = (floats)v;
    return (reals)(step * sizeof(real) == 4 ? (floats){bits[1], bits[0], bits[3], bits[2]}
                                            : (floats){bits[2], bits[3], bits[0], bits[1]});
#else
    return v;
#endif
}

/* Transposes LANES vectors: within 128 bits first, then between them. */
INLINE void transpose(reals *v) {
#ifndef SS_SINGLE
    dtranspose(v);
#elif VECTOR_BYTES >= 32
    TRANSPOSE_ROUND(reals, LANES, 2, WIDE(unpacklo)(a, b), WIDE(unpackhi)(a, b))
    TRANSPOSE_ROUND(reals, LANES, 1, WIDE(unpacklo)(a, b), WIDE(unpackhi)(a, b))
#if VECTOR_BYTES == 64
    TRANSPOSE_ROUND(reals, LANES, 4, _mm512_shuffle_f32x4(a, b, 0x88), _mm512_shuffle_f32x4(a, b, 0xdd))
    TRANSPOSE_ROUND(reals, LANES, 8, _mm512_shuffle_f32x4(a, b, 0x88), _mm512_shuffle_f32x4(a, b, 0xdd))
#else
    TRANSPOSE_ROUND(reals, LANES, 4, _mm256_permute2f128_ps(a, b, 0x20), _mm256_permute2f128_ps(a, b, 0x31))
#endif
#elif VECTOR_BYTES
    TRANSPOSE_ROUND(reals, LANES, 2, ((reals){a[0], b[0], a[1], b[1]}), ((reals){a[2], b[2], a[3], b[3]}))
    TRANSPOSE_ROUND(reals, LANES, 1, ((reals){a[0], b[0], a[1], b[1]}), ((reals){a[2], b[2], a[3], b[3]}))
#endif
}

INLINE reals load(const real *p) {
    reals v;
    memcpy(&v, p, sizeof v);
    return v;
}

#endif
