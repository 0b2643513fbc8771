/* The float32 arithmetic of the sweeps. Every length is a multiple of SS_FLOAT_PADDING. */
#include "lanes.h"
#include "table.h"

enum { COLUMNS_AT_ONCE = 5, VECTORS_IN_LINE = SS_FLOAT_PADDING / FLOATS };

/* Only rows of next to no weight can be larger, and they must not overflow. */
#define MAX_CACHED 1e12

INLINE int narrow_(const char *x, int single, int64_t n, double shift, double scale, float *restrict out) {
    int64_t rounded = 0;
    for (int64_t i = 0; i < n; i++) {
        double value = ((single ? ((const float *)x)[i] : ((const double *)x)[i]) - shift) * scale;
        double capped = value > MAX_CACHED ? MAX_CACHED : value;
        out[i] = (float)(capped < -MAX_CACHED ? -MAX_CACHED : capped);
        rounded |= out[i] != value;
    }
    return !rounded;
}

/* out = float32((x - shift) * scale), for any n; returns whether that lost nothing. */
static int narrow(const char *x, int single, int64_t n, double shift, double scale, float *out) {
    return single ? narrow_(x, 1, n, shift, scale, out) : narrow_(x, 0, n, shift, scale, out);
}

INLINE void cached_dots_(const float *const *table, const int64_t *columns, const int64_t *next, int width,
                         const float *v, int64_t n, double *out) {
    const int depth = width <= 2 ? 4 : 2; /* independent sums hide the latency of an addition */
    const int step = depth * FLOATS > SS_FLOAT_PADDING ? depth * FLOATS : SS_FLOAT_PADDING;
    const float *x[COLUMNS_AT_ONCE], *ahead[COLUMNS_AT_ONCE];
    floats sum[COLUMNS_AT_ONCE][4];
    int64_t i = 0;
    UNROLL for (int c = 0; c < width; c++) {
        x[c] = table[columns[c]];
        ahead[c] = table[next[c]];
        UNROLL for (int k = 0; k < 4; k++) sum[c][k] = ffill(0);
    }
    for (; i + step <= n; i += step)
        UNROLL for (int k = 0; k < step / FLOATS; k++) {
            floats other = fload(v + i + k * FLOATS);
            UNROLL for (int c = 0; c < width; c++) {
                if (k % VECTORS_IN_LINE == 0) PREFETCH_FAR(ahead[c] + i + k * FLOATS);
                sum[c][k % depth] += fload(x[c] + i + k * FLOATS) * other;
            }
        }
    for (; i < n; i += FLOATS)
        UNROLL for (int c = 0; c < width; c++) {
            PREFETCH_FAR(ahead[c] + i);
            sum[c][0] += fload(x[c] + i) * fload(v + i);
        }
    UNROLL for (int c = 0; c < width; c++) {
        floats pair = sum[c][0] + sum[c][1];
        out[c] = fsum(depth == 2 ? pair : pair + (sum[c][2] + sum[c][3]));
    }
}

INLINE void cached_add_(const float *const *table, const int64_t *columns, int width, const double *a, const float *w,
                        int64_t n, float *out) {
    const float *x[COLUMNS_AT_ONCE];
    floats factor[COLUMNS_AT_ONCE];
    UNROLL for (int c = 0; c < width; c++) {
        x[c] = table[columns[c]];
        factor[c] = ffill((float)a[c]);
    }
    for (int64_t line = 0; line < n; line += SS_FLOAT_PADDING)
        UNROLL for (int k = 0; k < VECTORS_IN_LINE; k++) {
            int64_t i = line + k * FLOATS;
            floats sum = w ? fload(x[0] + i) * factor[0] : fload(x[0] + i) * factor[0] + fload(out + i);
            UNROLL for (int c = 1; c < width; c++) sum += fload(x[c] + i) * factor[c];
            fstore(out + i, w ? sum * fload(w + i) + fload(out + i) : sum);
        }
}

/* CALL(width) handles `width` columns from c on. */
#define FOR_EACH_COLUMN(CALL)                                                    \
    for (int64_t c = 0; c < count; c += COLUMNS_AT_ONCE) switch (count - c) {    \
        case 1: CALL(1); break;                                                  \
        case 2: CALL(2); break;                                                  \
        case 3: CALL(3); break;                                                  \
        case 4: CALL(4); break;                                                  \
        default: CALL(COLUMNS_AT_ONCE);                                          \
    }

/* out = table[columns] @ v, while table[next] is fetched. */
static void cached_dots(const float *const *table, const int64_t *columns, const int64_t *next, int64_t count,
                        const float *v, int64_t n, double *out) {
#define CACHED_DOTS(width) cached_dots_(table, columns + c, next + c, width, v, n, out + c)
    FOR_EACH_COLUMN(CACHED_DOTS)
}

/* out += w * (a @ table[columns]), with NULL for weights of 1 */
static void cached_add(const float *const *table, const int64_t *columns, int64_t count, const double *a,
                       const float *w, int64_t n, float *out) {
#define CACHED_ADD(width)                                                 \
    if (w) cached_add_(table, columns + c, width, a + c, w, n, out);      \
    else cached_add_(table, columns + c, width, a + c, NULL, n, out)
    FOR_EACH_COLUMN(CACHED_ADD)
}

/* out = w @ x, w @ x**2, v @ x, while `next` is fetched. */
static void cached_moments(const float *x, const float *next, const float *w, const float *v, int64_t n, double *out) {
    floats sum[VECTORS_IN_LINE], squares[VECTORS_IN_LINE], product[VECTORS_IN_LINE];
    UNROLL for (int k = 0; k < VECTORS_IN_LINE; k++) sum[k] = squares[k] = product[k] = ffill(0);
    for (int64_t line = 0; line < n; line += SS_FLOAT_PADDING) {
        PREFETCH_FAR(next + line);
        UNROLL for (int k = 0; k < VECTORS_IN_LINE; k++) {
            int64_t i = line + k * FLOATS;
            floats weighted = fload(x + i) * fload(w + i);
            sum[k] += weighted;
            squares[k] += weighted * fload(x + i);
            product[k] += fload(x + i) * fload(v + i);
        }
    }
    UNROLL for (int k = 1; k < VECTORS_IN_LINE; k++) {
        sum[0] += sum[k];
        squares[0] += squares[k];
        product[0] += product[k];
    }
    out[0] = fsum(sum[0]);
    out[1] = fsum(squares[0]);
    out[2] = fsum(product[0]);
}

/* w @ x**2, summed in float64, with NULL for weights of 1 */
static double weighted_squares(const float *x, const float *w, int64_t n) {
    doubles sum[2] = {dfill(0), dfill(0)};
    for (int64_t i = 0; i < n; i += 2 * DOUBLES)
        UNROLL for (int k = 0; k < 2; k++) {
            doubles v = widen(x + i + k * DOUBLES);
            sum[k] += (w ? v * widen(w + i + k * DOUBLES) : v) * v;
        }
    return dsum(sum[0] + sum[1]);
}
