/* Reading entries of any type as float64, and bytes as float32 too. Both are exact.
 *
 * A kernel passes these functions a constant type, or ANY_BYTE(type): one copy of its loop then serves all three
 * kinds of bytes, at the cost of a branch. */
#ifndef SS_ENTRIES_H
#define SS_ENTRIES_H

#include "entry_types.h"
#include "lanes.h"

#define ANY_BYTE(type) ((type) | SS_BYTE)

/* CALL(type), compiled for float64, for float32 and for bytes. */
#define FOR_ITS_TYPE(CALL, type) \
    ((type) == SS_FLOAT64 ? CALL(SS_FLOAT64) : (type) == SS_FLOAT32 ? CALL(SS_FLOAT32) : CALL(ANY_BYTE(type)))

INLINE int read_byte(const char *p, int type) {
    return type == SS_INT8 ? *(const int8_t *)p : type == SS_UINT8 ? *(const uint8_t *)p : *p != 0;
}

INLINE double read_real(const char *p, int single) { return single ? *(const float *)p : *(const double *)p; }

INLINE double read_one(const char *p, int type) { return type & SS_BYTE ? read_byte(p, type) : read_real(p, type); }

#if VECTOR_BYTES && defined(__SSE2__)
#include <immintrin.h>

/* `count` bytes in the first lanes, with those of a bool made 0 or 1. */
INLINE __m128i load_bytes(const char *p, int type, int count) {
    int32_t few = 0;
    if (count < 8) memcpy(&few, p, count);
    const __m128i bytes = count < 8    ? _mm_cvtsi32_si128(few)
                          : count == 8 ? _mm_loadl_epi64((const __m128i *)p)
                                       : _mm_loadu_si128((const __m128i *)p);
    return type == SS_BOOL ? _mm_min_epu8(bytes, _mm_set1_epi8(1)) : bytes;
}

#define EXTENDED(prefix, lane, count)                                             \
    (type == SS_INT8    ? prefix##_cvtepi8_##lane(load_bytes(p, SS_INT8, count))  \
     : type == SS_UINT8 ? prefix##_cvtepu8_##lane(load_bytes(p, SS_UINT8, count)) \
                        : prefix##_cvtepu8_##lane(load_bytes(p, SS_BOOL, count)))

#if VECTOR_BYTES == 64
INLINE floats floats_of_bytes(const char *p, int type) { return _mm512_cvtepi32_ps(EXTENDED(_mm512, epi32, FLOATS)); }
INLINE doubles doubles_of_bytes(const char *p, int type) {
    return _mm512_cvtepi64_pd(EXTENDED(_mm512, epi64, DOUBLES));
}
#elif VECTOR_BYTES == 32
INLINE floats floats_of_bytes(const char *p, int type) { return _mm256_cvtepi32_ps(EXTENDED(_mm256, epi32, FLOATS)); }
INLINE doubles doubles_of_bytes(const char *p, int type) { return _mm256_cvtepi32_pd(EXTENDED(_mm, epi32, DOUBLES)); }
#else
/* Each byte fills its lane, and a shift leaves the top one. */
INLINE __m128i extended(const char *p, int type, int count) {
    const __m128i bytes = load_bytes(p, type, count), pairs = _mm_unpacklo_epi8(bytes, bytes);
    const __m128i fours = _mm_unpacklo_epi16(pairs, pairs);
    return type == SS_INT8 ? _mm_srai_epi32(fours, 24) : _mm_srli_epi32(fours, 24);
}
INLINE floats floats_of_bytes(const char *p, int type) { return _mm_cvtepi32_ps(extended(p, type, FLOATS)); }
INLINE doubles doubles_of_bytes(const char *p, int type) { return _mm_cvtepi32_pd(extended(p, type, DOUBLES)); }
#endif

#elif VECTOR_BYTES && defined(SS_NEON) && defined(__AARCH64EL__)
/* Each of `count` bytes at the top of its lane, from where a fixed-point conversion takes it. */
INLINE uint8x16_t raised(const char *p, int type, int count) {
    enum { NONE = 255 };
    const uint8x16_t four = {NONE, NONE, NONE, 0, NONE, NONE, NONE, 1, NONE, NONE, NONE, 2, NONE, NONE, NONE, 3};
    const uint8x16_t two = {NONE, NONE, NONE, NONE, NONE, NONE, NONE, 0, NONE, NONE, NONE, NONE, NONE, NONE, NONE, 1};
    uint32_t few = 0;
    memcpy(&few, p, count);
    const uint8x16_t bytes = vqtbl1q_u8((uint8x16_t)vdupq_n_u32(few), count == FLOATS ? four : two);
    return type == SS_BOOL ? vminq_u8(bytes, vdupq_n_u8(1)) : bytes;
}
INLINE floats floats_of_bytes(const char *p, int type) {
    const uint8x16_t lanes = raised(p, type, FLOATS);
    return type == SS_INT8 ? vcvtq_n_f32_s32((int32x4_t)lanes, 24) : vcvtq_n_f32_u32((uint32x4_t)lanes, 24);
}
INLINE doubles doubles_of_bytes(const char *p, int type) {
    const uint8x16_t lanes = raised(p, type, DOUBLES);
    return type == SS_INT8 ? vcvtq_n_f64_s64((int64x2_t)lanes, 56) : vcvtq_n_f64_u64((uint64x2_t)lanes, 56);
}

#else
INLINE floats floats_of_bytes(const char *p, int type) {
    float lanes[FLOATS];
    for (int k = 0; k < FLOATS; k++) lanes[k] = (float)read_byte(p + k, type);
    return fload(lanes);
}
INLINE doubles doubles_of_bytes(const char *p, int type) {
    double lanes[DOUBLES];
    for (int k = 0; k < DOUBLES; k++) lanes[k] = read_byte(p + k, type);
    return dload(lanes);
}
#endif

/* The end of a run is rare, and a copy of this in every loop would be slow to compile. */
OUTLINED doubles first_bytes(const char *p, int type, int count) {
    char bytes[DOUBLES] = {0};
    for (int k = 0; k < count && k < DOUBLES; k++) bytes[k] = p[k];
    return doubles_of_bytes(bytes, type);
}

/* `dread` from entry i of a run of this type. */
INLINE doubles read_entries(const char *p, int type, int64_t i, int count) {
    if (type & SS_BYTE) return count == DOUBLES ? doubles_of_bytes(p + i, type) : first_bytes(p + i, type, count);
    if (type == SS_FLOAT64) return dread((const double *)p + i, count);
    if (count == DOUBLES) return widen((const float *)p + i);
    float lanes[DOUBLES] = {0};
    for (int k = 0; k < count; k++) lanes[k] = ((const float *)p)[i + k];
    return widen(lanes);
}

/* v[c] = read_entries(runs[c], ...), for c < width. The kinds of bytes are told apart once for them all. */
INLINE void read_runs(const char *const *runs, int width, int type, int64_t i, int count, doubles *v) {
#define READ_RUNS(type) UNROLL for (int c = 0; c < width; c++) v[c] = read_entries(runs[c], type, i, count)
    if (!(type & SS_BYTE) || count != DOUBLES) READ_RUNS(type);
    else if (type == SS_INT8) READ_RUNS(SS_INT8);
    else if (type == SS_UINT8) READ_RUNS(SS_UINT8);
    else READ_RUNS(SS_BOOL);
}

/* Whether the vector at entry i should prefetch. Many vectors of bytes share a line, and one request is enough. */
INLINE int fetches(int type, int64_t i) { return !(type & SS_BYTE) || i % LINE_BYTES == 0; }

#endif
