/* Four doubles as one value: AVX2 intrinsics, the compiler's generic vectors, or plain C. */
#ifndef SS_VEC_H
#define SS_VEC_H

#include <stdint.h>

#include "compiler.h"

#ifdef SS_AVX2
#include <immintrin.h>

typedef __m256d vec;

INLINE vec vset(double a, double b, double c, double d) { return _mm256_setr_pd(a, b, c, d); }
INLINE vec vfill(double a) { return _mm256_set1_pd(a); }
INLINE vec vload(const double *p) { return _mm256_loadu_pd(p); }
INLINE vec vwiden(const float *p) { return _mm256_cvtps_pd(_mm_loadu_ps(p)); }
INLINE void vstore(double *p, vec a) { _mm256_storeu_pd(p, a); }
INLINE vec vadd(vec a, vec b) { return _mm256_add_pd(a, b); }
INLINE vec vsub(vec a, vec b) { return _mm256_sub_pd(a, b); }
INLINE vec vmul(vec a, vec b) { return _mm256_mul_pd(a, b); }
INLINE vec vmax(vec a, vec b) { return _mm256_max_pd(a, b); }
INLINE vec vfma(vec a, vec b, vec c) { return _mm256_fmadd_pd(a, b, c); }

INLINE void vtranspose(vec *v) {
    vec a = _mm256_unpacklo_pd(v[0], v[1]), b = _mm256_unpackhi_pd(v[0], v[1]);
    vec c = _mm256_unpacklo_pd(v[2], v[3]), d = _mm256_unpackhi_pd(v[2], v[3]);
    v[0] = _mm256_permute2f128_pd(a, c, 0x20);
    v[1] = _mm256_permute2f128_pd(b, d, 0x20);
    v[2] = _mm256_permute2f128_pd(a, c, 0x31);
    v[3] = _mm256_permute2f128_pd(b, d, 0x31);
}
#elif defined(__GNUC__)
/* Two halves of the width that SSE2 and NEON have. */
typedef double half __attribute__((vector_size(16), aligned(8), may_alias));
typedef int64_t mask __attribute__((vector_size(16)));
typedef struct { half low, high; } vec;

INLINE half hmax(half a, half b) { return (half)(((mask)(a > b) & (mask)a) | (~(mask)(a > b) & (mask)b)); }
INLINE vec vset(double a, double b, double c, double d) { return (vec){{a, b}, {c, d}}; }
INLINE vec vfill(double a) { return (vec){{a, a}, {a, a}}; }
INLINE vec vload(const double *p) { return (vec){*(const half *)p, *(const half *)(p + 2)}; }
INLINE vec vwiden(const float *p) { return (vec){{p[0], p[1]}, {p[2], p[3]}}; }
INLINE void vstore(double *p, vec a) { *(half *)p = a.low, *(half *)(p + 2) = a.high; }
INLINE vec vadd(vec a, vec b) { return (vec){a.low + b.low, a.high + b.high}; }
INLINE vec vsub(vec a, vec b) { return (vec){a.low - b.low, a.high - b.high}; }
INLINE vec vmul(vec a, vec b) { return (vec){a.low * b.low, a.high * b.high}; }
INLINE vec vmax(vec a, vec b) { return (vec){hmax(a.low, b.low), hmax(a.high, b.high)}; }
INLINE vec vfma(vec a, vec b, vec c) { return (vec){a.low * b.low + c.low, a.high * b.high + c.high}; }

INLINE void vtranspose(vec *v) {
    vec a = v[0], b = v[1], c = v[2], d = v[3];
    v[0] = (vec){{a.low[0], b.low[0]}, {c.low[0], d.low[0]}};
    v[1] = (vec){{a.low[1], b.low[1]}, {c.low[1], d.low[1]}};
    v[2] = (vec){{a.high[0], b.high[0]}, {c.high[0], d.high[0]}};
    v[3] = (vec){{a.high[1], b.high[1]}, {c.high[1], d.high[1]}};
}
#else
typedef struct { double at[4]; } vec;

#define LANEWISE(value) vec r; UNROLL for (int i = 0; i < 4; i++) r.at[i] = (value); return r

INLINE vec vset(double a, double b, double c, double d) { vec r = {{a, b, c, d}}; return r; }
INLINE vec vfill(double a) { LANEWISE(a); }
INLINE vec vload(const double *p) { LANEWISE(p[i]); }
INLINE vec vwiden(const float *p) { LANEWISE(p[i]); }
INLINE void vstore(double *p, vec a) { UNROLL for (int i = 0; i < 4; i++) p[i] = a.at[i]; }
INLINE vec vadd(vec a, vec b) { LANEWISE(a.at[i] + b.at[i]); }
INLINE vec vsub(vec a, vec b) { LANEWISE(a.at[i] - b.at[i]); }
INLINE vec vmul(vec a, vec b) { LANEWISE(a.at[i] * b.at[i]); }
INLINE vec vmax(vec a, vec b) { LANEWISE(a.at[i] > b.at[i] ? a.at[i] : b.at[i]); }
INLINE vec vfma(vec a, vec b, vec c) { LANEWISE(a.at[i] * b.at[i] + c.at[i]); }

INLINE void vtranspose(vec *v) {
    vec a = v[0], b = v[1], c = v[2], d = v[3];
    UNROLL for (int i = 0; i < 4; i++) v[i] = vset(a.at[i], b.at[i], c.at[i], d.at[i]);
}
#endif

INLINE double vsum(vec a) {
    double t[4];
    vstore(t, a);
    return (t[0] + t[1]) + (t[2] + t[3]);
}

/* Readers of float32 (`single`) or float64 data. The flag is a constant after inlining. */
INLINE double read1(const char *p, int64_t i, int single) {
    return single ? ((const float *)p)[i] : ((const double *)p)[i];
}

INLINE vec read4(const char *p, int64_t i, int single) {
    return single ? vwiden((const float *)p + i) : vload((const double *)p + i);
}

INLINE vec gather4(const char *const *p, int64_t bytes, int single) {
    return vset(read1(p[0] + bytes, 0, single), read1(p[1] + bytes, 0, single),
                read1(p[2] + bytes, 0, single), read1(p[3] + bytes, 0, single));
}

#endif
