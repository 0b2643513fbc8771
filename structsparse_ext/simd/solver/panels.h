/* The float32 products of cached.h with several vectors at once, which lie `stride` apart. */
#include "several.h"

INLINE void cached_dots_tile(const float *const *table, const int64_t *columns, int width, int64_t count,
                             const float *vectors, int64_t stride, int64_t left, int64_t n, int64_t number,
                             double *out) {
    const float *x[TILE], *vector[VECTORS_AT_ONCE];
    floats sums[TILE][VECTORS_AT_ONCE];
    UNROLL for (int v = 0; v < VECTORS_AT_ONCE; v++) vector[v] = vectors + lesser(v, left - 1) * stride;
    UNROLL for (int c = 0; c < width; c++) {
        x[c] = table[columns[lesser(c, count - 1)]];
        UNROLL for (int v = 0; v < VECTORS_AT_ONCE; v++) sums[c][v] = ffill(0);
    }
    for (int64_t i = 0; i < n; i += FLOATS)
        UNROLL for (int v = 0; v < VECTORS_AT_ONCE; v++) {
            const floats other = fload(vector[v] + i);
            UNROLL for (int c = 0; c < width; c++) sums[c][v] += fload(x[c] + i) * other;
        }
    UNROLL for (int c = 0; c < width; c++)
        UNROLL for (int v = 0; v < VECTORS_AT_ONCE; v++)
            if (c < count && v < left) out[c * number + v] = fsum(sums[c][v]);
}

/* out = table[columns] @ vectors.T, of shape (count, number) */
static void cached_dots_several(const float *const *table, const int64_t *columns, int64_t count, const float *vectors,
                                int64_t stride, int64_t number, int64_t n, double *out) {
    for (int64_t v = 0; v < number; v += VECTORS_AT_ONCE)
        for (int64_t c = 0; c < count; c += TILE) {
#define CACHED_DOTS_TILE(width) \
    cached_dots_tile(table, columns + c, width, count - c, vectors + v * stride, stride, number - v, n, number, \
                     out + c * number + v)
            if (count - c == 1) CACHED_DOTS_TILE(1);
            else CACHED_DOTS_TILE(TILE);
        }
}

INLINE void cached_add_tile(const float *const *x, int count, const float (*factors)[VECTORS_AT_ONCE], int64_t i,
                            int width, const float *weights, int64_t stride, int64_t left, float *out) {
    floats sums[VECTORS_AT_ONCE][2];
    UNROLL for (int v = 0; v < VECTORS_AT_ONCE; v++)
        UNROLL for (int k = 0; k < width; k++) sums[v][k] = fload(x[0] + i + k * FLOATS) * factors[0][v];
    ROLLED for (int c = 1; c < count; c++)
        UNROLL for (int v = 0; v < VECTORS_AT_ONCE; v++)
            UNROLL for (int k = 0; k < width; k++) sums[v][k] += fload(x[c] + i + k * FLOATS) * factors[c][v];
    UNROLL for (int v = 0; v < VECTORS_AT_ONCE; v++)
        UNROLL for (int k = 0; k < width; k++) {
            const int64_t at = v * stride + i + k * FLOATS;
            if (v < left) fstore(out + at, fload(out + at) + (weights ? sums[v][k] * fload(weights + at) : sums[v][k]));
        }
}

/* out += weights * (coefs.T @ table[columns]), for at most SS_PANEL columns. `coefs` has the shape (count, number),
   and `weights` is NULL or laid out as `out`. */
static void cached_add_several(const float *const *table, const int64_t *columns, int64_t count, const double *coefs,
                               const float *weights, int64_t stride, int64_t number, int64_t n, float *out) {
    const float *x[SS_PANEL];
    float factors[SS_PANEL][VECTORS_AT_ONCE];
    for (int c = 0; c < count; c++) x[c] = table[columns[c]];
    for (int64_t v = 0; v < number && count; v += VECTORS_AT_ONCE) {
        int64_t i = 0;
        for (int c = 0; c < count; c++)
            for (int k = 0; k < VECTORS_AT_ONCE; k++)
                factors[c][k] = (float)coefs[c * number + lesser(v + k, number - 1)];
#define CACHED_ADD_TILE(width, weights) \
    cached_add_tile(x, (int)count, (const float (*)[VECTORS_AT_ONCE])factors, i, width, weights, stride, number - v, \
                    out + v * stride)
        for (; !weights && i + 2 * FLOATS <= n; i += 2 * FLOATS) CACHED_ADD_TILE(2, NULL);
        for (; weights && i + 2 * FLOATS <= n; i += 2 * FLOATS) CACHED_ADD_TILE(2, weights + v * stride);
        if (i < n) CACHED_ADD_TILE(1, weights ? weights + v * stride : NULL);
    }
}
