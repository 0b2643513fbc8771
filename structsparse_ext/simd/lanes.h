/* Vectors as wide as the build's registers. They take the usual operators, and a kernel asks for its lane count. */
#ifndef SS_LANES_H
#define SS_LANES_H

#include <stdint.h>
#include <string.h>

#include "compiler.h"

#if !defined(__GNUC__) || defined(SS_SCALAR)
#define VECTOR_BYTES 0 /* MSVC has no generic vectors, and gets one lane */
#elif defined(SS_AVX512)
#define VECTOR_BYTES 64
#elif defined(SS_AVX2)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#if VECTOR_BYTES
typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t words __attribute__((vector_size(VECTOR_BYTES)));
#define WHERE(comparison) ((words)(comparison))
#else
typedef double doubles;
typedef float floats;
typedef uint64_t words;
#define WHERE(comparison) ((words)0 - (words)(comparison))
#endif

enum { DOUBLES = sizeof(doubles) / sizeof(double), FLOATS = sizeof(floats) / sizeof(float), LINE_BYTES = 64 };

INLINE doubles dfill(double a) { return a - (doubles){0}; }
INLINE floats ffill(float a) { return a - (floats){0}; }
INLINE doubles dload(const double *p) { doubles v; memcpy(&v, p, sizeof v); return v; }
INLINE floats fload(const float *p) { floats v; memcpy(&v, p, sizeof v); return v; }
INLINE void dstore(double *p, doubles v) { memcpy(p, &v, sizeof v); }
INLINE void fstore(float *p, floats v) { memcpy(p, &v, sizeof v); }
INLINE words as_words(doubles a) { words v; memcpy(&v, &a, sizeof v); return v; }
INLINE doubles as_doubles(words a) { doubles v; memcpy(&v, &a, sizeof v); return v; }

INLINE doubles dselect(words where, doubles a, doubles b) {
    return as_doubles((where & as_words(a)) | (~where & as_words(b)));
}

/* The functions that end in _first touch only the first `count` lanes, and read zeros into the others.
   `dsums` takes as many vectors as there are lanes, and gives each one's sum in its lane. */
#if VECTOR_BYTES == 64
#include <immintrin.h>

INLINE __mmask8 first_lanes(int count) { return (__mmask8)((1u << count) - 1); }
INLINE doubles dload_first(const double *p, int count) { return _mm512_maskz_loadu_pd(first_lanes(count), p); }
INLINE void dstore_first(double *p, doubles v, int count) { _mm512_mask_storeu_pd(p, first_lanes(count), v); }
INLINE doubles widen(const float *p) { return _mm512_cvtps_pd(_mm256_loadu_ps(p)); }
INLINE doubles dmax(doubles a, doubles b) { return _mm512_max_pd(a, b); }
INLINE doubles dmin(doubles a, doubles b) { return _mm512_min_pd(a, b); }
INLINE double dsum(doubles v) { return _mm512_reduce_add_pd(v); }
INLINE float fsum(floats v) { return _mm512_reduce_add_ps(v); }
INLINE doubles dsums(const doubles *v) {
    doubles pairs[4], fours[2];
    UNROLL for (int k = 0; k < 4; k++)
        pairs[k] = _mm512_unpacklo_pd(v[2 * k], v[2 * k + 1]) + _mm512_unpackhi_pd(v[2 * k], v[2 * k + 1]);
    UNROLL for (int k = 0; k < 2; k++)
        fours[k] = _mm512_shuffle_f64x2(pairs[2 * k], pairs[2 * k + 1], 0x88) +
                   _mm512_shuffle_f64x2(pairs[2 * k], pairs[2 * k + 1], 0xdd);
    return _mm512_shuffle_f64x2(fours[0], fours[1], 0x88) + _mm512_shuffle_f64x2(fours[0], fours[1], 0xdd);
}

#elif VECTOR_BYTES == 32
#include <immintrin.h>

INLINE __m256i first_lanes(int count) {
    return _mm256_cmpgt_epi64(_mm256_set1_epi64x(count), _mm256_setr_epi64x(0, 1, 2, 3));
}
INLINE doubles dload_first(const double *p, int count) { return _mm256_maskload_pd(p, first_lanes(count)); }
INLINE void dstore_first(double *p, doubles v, int count) {
    for (int k = 0; k < count; k++) p[k] = v[k]; /* a masked store is slow on AMD processors */
}
INLINE doubles widen(const float *p) { return _mm256_cvtps_pd(_mm_loadu_ps(p)); }
INLINE doubles dmax(doubles a, doubles b) { return _mm256_max_pd(a, b); }
INLINE doubles dmin(doubles a, doubles b) { return _mm256_min_pd(a, b); }
INLINE double dsum(doubles v) {
    __m128d pair = _mm256_castpd256_pd128(v) + _mm256_extractf128_pd(v, 1);
    return pair[0] + pair[1];
}
INLINE float fsum(floats v) {
    __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    four += _mm_movehl_ps(four, four);
    return four[0] + four[1];
}
INLINE doubles dsums(const doubles *v) {
    doubles low = _mm256_hadd_pd(v[0], v[1]), high = _mm256_hadd_pd(v[2], v[3]);
    return _mm256_permute2f128_pd(low, high, 0x20) + _mm256_permute2f128_pd(low, high, 0x31);
}

#else
INLINE doubles dload_first(const double *p, int count) {
    double lanes[DOUBLES] = {0};
    for (int k = 0; k < count; k++) lanes[k] = p[k];
    return dload(lanes);
}
INLINE void dstore_first(double *p, doubles v, int count) {
    double lanes[DOUBLES];
    dstore(lanes, v);
    for (int k = 0; k < count; k++) p[k] = lanes[k];
}
#if VECTOR_BYTES && defined(SS_NEON)
#include <arm_neon.h>

INLINE doubles widen(const float *p) { return vcvt_f64_f32(vld1_f32(p)); }
#else
INLINE doubles widen(const float *p) {
    double lanes[DOUBLES];
    for (int k = 0; k < DOUBLES; k++) lanes[k] = p[k];
    return dload(lanes);
}
#endif
INLINE doubles dmax(doubles a, doubles b) { return dselect(WHERE(a > b), a, b); }
INLINE doubles dmin(doubles a, doubles b) { return dselect(WHERE(a < b), a, b); }
INLINE double dsum(doubles v) {
    double lanes[DOUBLES], total = 0;
    dstore(lanes, v);
    for (int k = 0; k < DOUBLES; k++) total += lanes[k];
    return total;
}
INLINE float fsum(floats v) {
    float lanes[FLOATS], total = 0;
    fstore(lanes, v);
    for (int k = 0; k < FLOATS; k++) total += lanes[k];
    return total;
}
INLINE doubles dsums(const doubles *v) {
    double lanes[DOUBLES];
    for (int k = 0; k < DOUBLES; k++) lanes[k] = dsum(v[k]);
    return dload(lanes);
}
#endif

/* Replaces each pair of vectors a = v[k] and b = v[k + step] by `low` and `high`. */
#define TRANSPOSE_ROUND(type, count, step, low, high) \
    UNROLL for (int k = 0; k < (count); k++)          \
        if (!(k & (step))) {                          \
            const type a = v[k], b = v[k + (step)];   \
            v[k] = low;                               \
            v[k + (step)] = high;                     \
        }

/* Transposes DOUBLES vectors. */
INLINE void dtranspose(doubles *v) {
#if VECTOR_BYTES == 64
    TRANSPOSE_ROUND(doubles, 8, 1, _mm512_unpacklo_pd(a, b), _mm512_unpackhi_pd(a, b))
    TRANSPOSE_ROUND(doubles, 8, 2, _mm512_shuffle_f64x2(a, b, 0x88), _mm512_shuffle_f64x2(a, b, 0xdd))
    TRANSPOSE_ROUND(doubles, 8, 4, _mm512_shuffle_f64x2(a, b, 0x88), _mm512_shuffle_f64x2(a, b, 0xdd))
#elif VECTOR_BYTES == 32
    TRANSPOSE_ROUND(doubles, 4, 1, _mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b))
    TRANSPOSE_ROUND(doubles, 4, 2, _mm256_permute2f128_pd(a, b, 0x20), _mm256_permute2f128_pd(a, b, 0x31))
#elif VECTOR_BYTES
    TRANSPOSE_ROUND(doubles, 2, 1, ((doubles){a[0], b[0]}), ((doubles){a[1], b[1]}))
#endif
}

INLINE doubles dabs(doubles a) { return dmax(a, -a); }

/* `count` lanes, which is a constant in a loop's body and a variable in its tail. */
INLINE doubles dread(const double *p, int count) { return count == DOUBLES ? dload(p) : dload_first(p, count); }

INLINE void dwrite(double *p, doubles v, int count) {
    if (count == DOUBLES) dstore(p, v);
    else dstore_first(p, v, count);
}

/* Runs the statements for each vector of start..stop, with its first entry as `i` and its lanes as `count`. */
#define EACH_VECTOR(start, stop, ...)                   \
    do {                                                \
        int64_t i = (start);                            \
        for (; i + DOUBLES <= (stop); i += DOUBLES) {   \
            const int count = DOUBLES;                  \
            __VA_ARGS__                                 \
        }                                               \
        if (i < (stop)) {                               \
            const int count = ((stop) - i) % DOUBLES;   \
            __VA_ARGS__                                 \
        }                                               \
    } while (0)

#endif
