/* Passes over contiguous runs of a dense matrix. Sums are float64 whatever the input. */
#include "kernels.h"
#include "entries.h"

#define STREAMS 8        /* rows read at once. Far apart, they keep more loads in flight than one stream does. */
#define STREAM_AHEAD 512 /* bytes; hardware prefetch stops at page boundaries */
#define RUN_AHEAD 2048   /* the same for a type stream */

INLINE void moments_down_as(const char *x, int type, int64_t n, double shift, double scale, const double *w,
                            const double *u, double *out) {
    enum { DEPTH = 2 }; /* independent sums hide the latency of an addition */
    const int item = ss_item_size(type);
    doubles sum[DEPTH], squares[DEPTH], dot[DEPTH];
    int64_t i = 0;
    UNROLL for (int k = 0; k < DEPTH; k++) sum[k] = squares[k] = dot[k] = dfill(0);
    for (; i + DEPTH * DOUBLES <= n; i += DEPTH * DOUBLES) {
        UNROLL for (int k = 0; k < DEPTH * DOUBLES * item; k += LINE_BYTES) PREFETCH(x + i * item + RUN_AHEAD + k);
        const char *const vectors[DEPTH] = {x, x + DOUBLES * item};
        doubles entries[DEPTH];
        read_runs(vectors, DEPTH, type, i, DOUBLES, entries);
        UNROLL for (int k = 0; k < DEPTH; k++) {
            const int64_t at = i + k * DOUBLES;
            const doubles v = (entries[k] - shift) * scale;
            const doubles weighted = w ? v * dload(w + at) : v;
            sum[k] += weighted;
            squares[k] += weighted * v;
            if (u) dot[k] += v * dload(u + at);
        }
    }
    out[0] = dsum(sum[0] + sum[1]);
    out[1] = dsum(squares[0] + squares[1]);
    out[2] = dsum(dot[0] + dot[1]);
    for (; i < n; i++) {
        const double v = (read_one(x + i * item, type) - shift) * scale, weighted = w ? v * w[i] : v;
        out[0] += weighted;
        out[1] += weighted * v;
        if (u) out[2] += v * u[i];
    }
}

/* v = (x - shift) * scale;  out = w @ v, w @ v**2, u @ v.  NULL means ones for w and zeros for u. */
static void moments_down(const char *x, int type, int64_t n, double shift, double scale, const double *w,
                         const double *u, double *out) {
#define MOMENTS_DOWN(type) moments_down_as(x, type, n, shift, scale, w, u, out)
    FOR_ITS_TYPE(MOMENTS_DOWN, type);
}

/* Adds `rows` rows, `gap` apart, from row `first` on. */
INLINE void moments_rows(const char *x, int type, int rows, int64_t first, int64_t gap, int64_t stride, int64_t d,
                         const double *shift, const double *scale, const double *w, const double *u, double *out) {
    const char *row[STREAMS];
    double weight[STREAMS], other[STREAMS];
    UNROLL for (int r = 0; r < rows; r++) {
        row[r] = x + (first + r * gap) * stride;
        weight[r] = w ? w[first + r * gap] : 1;
        other[r] = u ? u[first + r * gap] : 0;
    }
    EACH_VECTOR(0, d, {
        const doubles centre = dread(shift + i, count), factor = dread(scale + i, count);
        doubles sum = dread(out + i, count), squares = dread(out + d + i, count);
        doubles dot = u ? dread(out + 2 * d + i, count) : dfill(0);
        doubles entries[STREAMS];
        if (fetches(type, i))
            UNROLL for (int r = 0; r < rows; r++) PREFETCH(row[r] + i * ss_item_size(type) + STREAM_AHEAD);
        read_runs(row, rows, type, i, count, entries);
        UNROLL for (int r = 0; r < rows; r++) {
            const doubles v = (entries[r] - centre) * factor;
            const doubles weighted = w ? v * weight[r] : v;
            sum += weighted;
            squares += weighted * v;
            if (u) dot += v * other[r];
        }
        dwrite(out + i, sum, count);
        dwrite(out + d + i, squares, count);
        if (u) dwrite(out + 2 * d + i, dot, count);
    });
}

/* moments_down of every column of a row-major matrix, added to the three rows of out. */
static void moments_across(const char *x, int type, int64_t n, int64_t stride, int64_t d, const double *shift,
                           const double *scale, const double *w, const double *u, double *out) {
    const int64_t gap = n / STREAMS;
    for (int64_t i = 0; i < gap; i++) {
#define MOMENTS(type, w, u) moments_rows(x, type, STREAMS, i, gap, stride, d, shift, scale, w, u, out)
#define WEIGHTED(type) MOMENTS(type, w, u)
#define PLAIN(type) MOMENTS(type, NULL, NULL)
        if (w || u) FOR_ITS_TYPE(WEIGHTED, type);
        else FOR_ITS_TYPE(PLAIN, type);
    }
#define ONE_ROW(type) moments_rows(x, type, 1, i, 0, stride, d, shift, scale, w, u, out)
    for (int64_t i = gap * STREAMS; i < n; i++) FOR_ITS_TYPE(ONE_ROW, type);
}

/* Runs are too short for the hardware's prefetcher, so each product may fetch the runs that come `next`. */
INLINE void fetch(const char *const *next, int count, int64_t bytes) {
    UNROLL for (int c = 0; c < count; c++) PREFETCH_FAR(next[c] + bytes);
}

INLINE void dots_(const char *const *x, const char *const *next, int runs, int type, const double *v, int64_t n,
                  double *out) {
    enum { STEP = 16, DEPTH = 2 };
    const int item = ss_item_size(type);
    const int64_t whole = n - n % STEP;
    doubles sum[5][DEPTH];
    UNROLL for (int c = 0; c < runs; c++) sum[c][0] = sum[c][1] = dfill(0);
    for (int64_t i = 0; i < whole; i += STEP) {
        if (next) UNROLL for (int k = 0; k < STEP * item; k += LINE_BYTES) fetch(next, runs, i * item + k);
        UNROLL for (int k = 0; k < STEP / DOUBLES; k++) {
            const doubles other = dload(v + i + k * DOUBLES);
            UNROLL for (int c = 0; c < runs; c++)
                sum[c][k % DEPTH] += read_entries(x[c], type, i + k * DOUBLES, DOUBLES) * other;
        }
    }
    UNROLL for (int c = 0; c < runs; c++) {
        double total = dsum(sum[c][0] + sum[c][1]);
        ROLLED for (int64_t i = whole; i < n; i++) total += read_one(x[c] + i * item, type) * v[i];
        out[c] = total;
    }
}

INLINE void combine_(const char *const *x, const char *const *next, int runs, int type, const double *a,
                     const double *w, int64_t n, double *out) {
    const int item = ss_item_size(type);
    const char *run[5];
    double factor[5];
    UNROLL for (int c = 0; c < runs; c++) {
        run[c] = x[c];
        factor[c] = a[c];
    }
    EACH_VECTOR(0, n, {
        if (next && i * item % LINE_BYTES == 0) fetch(next, runs, i * item);
        const doubles before = dread(out + i, count);
        doubles sum = w ? dfill(0) : before;
        UNROLL for (int c = 0; c < runs; c++) sum += read_entries(run[c], type, i, count) * factor[c];
        dwrite(out + i, w ? sum * dread(w + i, count) + before : sum, count);
    });
}

/* Runs go five at a time, which fills the registers; CALL(width, type) handles runs c to c + width. */
#define IN_BATCHES(CALL)                                                        \
    for (int64_t c = 0; c < count; c += 5) switch (count - c) {                 \
        case 1: if (type) CALL(1, SS_FLOAT32); else CALL(1, SS_FLOAT64); break; \
        case 2: if (type) CALL(2, SS_FLOAT32); else CALL(2, SS_FLOAT64); break; \
        case 3: if (type) CALL(3, SS_FLOAT32); else CALL(3, SS_FLOAT64); break; \
        case 4: if (type) CALL(4, SS_FLOAT32); else CALL(4, SS_FLOAT64); break; \
        default: if (type) CALL(5, SS_FLOAT32); else CALL(5, SS_FLOAT64);       \
    }

/* out[c] = x[c] @ v. `next` is NULL, or has `count` runs like x. Not for bytes. */
static void dots(const char *const *x, const char *const *next, int64_t count, int type, const double *v,
                 int64_t n, double *out) {
#define DOTS(width, kind) dots_(x + c, next ? next + c : 0, width, kind, v, n, out + c)
    IN_BATCHES(DOTS)
}

/* out += w * sum(a[c] * x[c]), with NULL as ones */
static void combine(const char *const *x, const char *const *next, int64_t count, int type, const double *a,
                    const double *w, int64_t n, double *out) {
#define COMBINE(width, kind) combine_(x + c, next ? next + c : 0, width, kind, a + c, w, n, out)
    if (type & SS_BYTE) {
        int64_t c = 0;
        for (; c + 5 <= count; c += 5) COMBINE(5, ANY_BYTE(type));
        for (; c < count; c++) COMBINE(1, ANY_BYTE(type));
        return;
    }
    IN_BATCHES(COMBINE)
}
