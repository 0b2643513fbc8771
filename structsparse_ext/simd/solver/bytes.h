/* The float32 arithmetic of the sweeps and of screening, on bytes. They are converted in registers, so they need
 * neither a float32 cache nor a sketch. A run is read to its last entry and no further. */
#include "entries.h"
#include "table.h"

enum { BYTE_RUNS = 4 };

/* Up to BYTE_RUNS runs, read as x - shift, and as many that will be read soon. */
typedef struct {
    const char *run[BYTE_RUNS], *ahead[BYTE_RUNS];
    float shift[BYTE_RUNS];
    int count, type;
    int64_t length;
} byte_batch;

/* CALL(width, type) handles `width` runs of the batch from c on. */
#define FOR_ITS_BYTES(CALL, width, type) \
    ((type) == SS_INT8 ? CALL(width, SS_INT8) : (type) == SS_UINT8 ? CALL(width, SS_UINT8) : CALL(width, SS_BOOL))
#define FOR_THE_BATCH(CALL)                                 \
    if (b->count == BYTE_RUNS) {                            \
        const int c = 0;                                    \
        FOR_ITS_BYTES(CALL, BYTE_RUNS, b->type);            \
    } else {                                                \
        int c = 0;                                          \
        if (b->count >= 2) FOR_ITS_BYTES(CALL, 2, b->type); \
        c = b->count - 1;                                   \
        if (b->count % 2) FOR_ITS_BYTES(CALL, 1, b->type);  \
    }

INLINE void batch_dots_(const byte_batch *b, int first, int width, int type, const float *v, float *out) {
    const int depth = width == 1 ? 4 : 2; /* independent sums hide the latency of an addition */
    const int64_t n = b->length;
    floats sum[BYTE_RUNS][4];
    int64_t i = 0;
    UNROLL for (int c = 0; c < width; c++) UNROLL for (int k = 0; k < 4; k++) sum[c][k] = ffill(0);
    ROLLED for (; i + depth * FLOATS <= n; i += depth * FLOATS)
        UNROLL for (int c = 0; c < width; c++) {
            PREFETCH_FAR(b->ahead[first + c] + i);
            UNROLL for (int k = 0; k < depth; k++) {
                const int64_t at = i + k * FLOATS;
                sum[c][k] += (floats_of_bytes(b->run[first + c] + at, type) - b->shift[first + c]) * fload(v + at);
            }
        }
    ROLLED for (; i + FLOATS <= n; i += FLOATS)
        UNROLL for (int c = 0; c < width; c++)
            sum[c][0] += (floats_of_bytes(b->run[first + c] + i, type) - b->shift[first + c]) * fload(v + i);
    UNROLL for (int c = 0; c < width; c++) {
        const floats pair = sum[c][0] + sum[c][1];
        out[first + c] = fsum(depth == 2 ? pair : pair + (sum[c][2] + sum[c][3]));
    }
}

/* out = runs @ v */
OUTLINED void batch_dots(const byte_batch *b, const float *v, float *out) {
#define BATCH_DOTS(width, type) batch_dots_(b, c, width, type, v, out)
    FOR_THE_BATCH(BATCH_DOTS)
    for (int c = 0; c < b->count; c++)
        ROLLED for (int64_t i = b->length - b->length % FLOATS; i < b->length; i++)
            out[c] += ((float)read_byte(b->run[c] + i, b->type) - b->shift[c]) * v[i];
}

INLINE void batch_add_(const byte_batch *batch, int first, int width, int type, const float *a, const float *w,
                       float *out) {
    const byte_batch b = *batch; /* a copy, which the compiler knows that `out` cannot change */
    floats factor[BYTE_RUNS];
    UNROLL for (int c = 0; c < width; c++) factor[c] = ffill(a[first + c]);
    ROLLED for (int64_t i = 0; i + FLOATS <= b.length; i += FLOATS) {
        floats sum = w ? ffill(0) : fload(out + i);
        if (fetches(type, i)) UNROLL for (int c = 0; c < width; c++) PREFETCH_FAR(b.ahead[first + c] + i);
        UNROLL for (int c = 0; c < width; c++)
            sum += (floats_of_bytes(b.run[first + c] + i, type) - b.shift[first + c]) * factor[c];
        fstore(out + i, w ? sum * fload(w + i) + fload(out + i) : sum);
    }
}

/* out += w * (a @ runs), with NULL for weights of 1 */
OUTLINED void batch_add(const byte_batch *b, const float *a, const float *w, float *out) {
#define BATCH_ADD(width, type) batch_add_(b, c, width, type, a, w, out)
    FOR_THE_BATCH(BATCH_ADD)
    ROLLED for (int64_t i = b->length - b->length % FLOATS; i < b->length; i++) {
        float sum = 0;
        ROLLED for (int c = 0; c < b->count; c++)
            sum += ((float)read_byte(b->run[c] + i, b->type) - b->shift[c]) * a[c];
        out[i] += w ? sum * w[i] : sum;
    }
}

/* The sweeps. These three do what their namesakes in cached.h do. */

INLINE byte_batch batch_of(const ss_byte_cache *cache, const int64_t *columns, const int64_t *next, int64_t left) {
    byte_batch b = {.count = left < BYTE_RUNS ? (int)left : BYTE_RUNS, .type = cache->type, .length = cache->length};
    for (int c = 0; c < b.count; c++) {
        b.run[c] = cache->at[columns[c]];
        b.ahead[c] = cache->at[next[c]];
        b.shift[c] = (float)cache->shifts[columns[c]];
    }
    return b;
}

static void byte_dots(const ss_byte_cache *cache, const int64_t *columns, const int64_t *next, int64_t count,
                      const float *v, double *out) {
    for (int64_t k = 0; k < count; k += BYTE_RUNS) {
        const byte_batch b = batch_of(cache, columns + k, next + k, count - k);
        float sums[BYTE_RUNS];
        batch_dots(&b, v, sums);
        for (int c = 0; c < b.count; c++) out[k + c] = sums[c] * cache->scales[columns[k + c]];
    }
}

static void byte_add(const ss_byte_cache *cache, const int64_t *columns, int64_t count, const double *a,
                     const float *w, float *out) {
    for (int64_t k = 0; k < count; k += BYTE_RUNS) {
        const byte_batch b = batch_of(cache, columns + k, columns + k, count - k);
        float factors[BYTE_RUNS];
        for (int c = 0; c < b.count; c++) factors[c] = (float)(a[k + c] * cache->scales[columns[k + c]]);
        batch_add(&b, factors, w, out);
    }
}

static void byte_moments(const ss_byte_cache *cache, int64_t column, int64_t next, const float *w, const float *v,
                         double *out) {
    const char *x = cache->at[column], *ahead = cache->at[next];
    const float shift = (float)cache->shifts[column];
    const double scale = cache->scales[column];
    floats sum[2] = {ffill(0), ffill(0)}, squares[2] = {ffill(0), ffill(0)}, product[2] = {ffill(0), ffill(0)};
    int64_t i = 0;
    for (; i + 2 * FLOATS <= cache->length; i += 2 * FLOATS) {
        PREFETCH_FAR(ahead + i);
        UNROLL for (int k = 0; k < 2; k++) {
            const floats entries = floats_of_bytes(x + i + k * FLOATS, cache->type) - shift;
            const floats weighted = entries * fload(w + i + k * FLOATS);
            sum[k] += weighted;
            squares[k] += weighted * entries;
            product[k] += entries * fload(v + i + k * FLOATS);
        }
    }
    float totals[3] = {fsum(sum[0] + sum[1]), fsum(squares[0] + squares[1]), fsum(product[0] + product[1])};
    ROLLED for (; i < cache->length; i++) {
        const float entry = (float)read_byte(x + i, cache->type) - shift;
        totals[0] += entry * w[i];
        totals[1] += entry * w[i] * entry;
        totals[2] += entry * v[i];
    }
    out[0] = totals[0] * scale;
    out[1] = totals[1] * scale * scale;
    out[2] = totals[2] * scale;
}

/* Screening. Both give out = v @ X[:, first : first + count], uncentred. A term passes through at most
 * SS_BYTE_DEPTH + 2 * FLOATS roundings in float32; the rest of the sum is in float64. */

static void byte_rows_product(const ss_runs *rows, int64_t first, int64_t count, const float *v, double *out) {
    enum { ROWS_LEAD = 2 * BYTE_RUNS };
    float sums[SS_BYTE_STRIP];
    memset(out, 0, count * sizeof(double));
    for (int64_t top = 0; top < rows->count; top += SS_BYTE_DEPTH) {
        const int64_t stop = rows->count - top < SS_BYTE_DEPTH ? rows->count : top + SS_BYTE_DEPTH;
        memset(sums, 0, count * sizeof(float));
        for (int64_t i = top; i < stop; i += BYTE_RUNS) {
            byte_batch b = {.count = stop - i < BYTE_RUNS ? (int)(stop - i) : BYTE_RUNS, .type = rows->type,
                            .length = count};
            for (int c = 0; c < b.count; c++) {
                b.run[c] = rows->base + (i + c) * rows->stride + first;
                b.ahead[c] = b.run[c] + ROWS_LEAD * rows->stride;
            }
            batch_add(&b, v + i, NULL, sums);
        }
        for (int64_t j = 0; j < count; j++) out[j] += sums[j];
    }
}

static void byte_columns_product(const ss_runs *columns, int64_t first, int64_t count, const float *v, double *out) {
    const int64_t n = columns->length, step = SS_BYTE_DEPTH * FLOATS;
    memset(out, 0, count * sizeof(double));
    for (int64_t j = 0; j < count; j += BYTE_RUNS)
        for (int64_t top = 0; top < n; top += step) {
            byte_batch b = {.count = count - j < BYTE_RUNS ? (int)(count - j) : BYTE_RUNS, .type = columns->type,
                            .length = n - top < step ? n - top : step};
            float sums[BYTE_RUNS];
            for (int c = 0; c < b.count; c++) {
                b.run[c] = columns->base + (first + j + c) * columns->stride + top;
                b.ahead[c] = b.run[c] + (top + step < n ? step : BYTE_RUNS * columns->stride - top);
            }
            batch_dots(&b, v + top, sums);
            for (int c = 0; c < b.count; c++) out[j + c] += sums[c];
        }
}
