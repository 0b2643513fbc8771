/* The float64 products that gaps rest on. Entries are centred one by one, so a large mean does not cancel. */
#ifndef SS_EXACT_H
#define SS_EXACT_H

#include "entries.h"
#include "table.h"

enum { RUNS_AT_ONCE = 4, SHORT_RUN_BYTES = 16384, FETCH_AHEAD_BYTES = 1024 };

INLINE const char *run_at(const ss_runs *runs, int64_t c) {
    return runs->at ? runs->at[c] : runs->base + c * runs->stride;
}

typedef struct {
    const char *run[RUNS_AT_ONCE], *ahead[RUNS_AT_ONCE];
    doubles shift[RUNS_AT_ONCE];
} batch;

/* A short run ends before the hardware's prefetcher gets going, so it fetches for the batch after it. */
INLINE batch batch_at(const ss_runs *runs, int64_t first, int width, int64_t bytes) {
    batch b;
    UNROLL for (int c = 0; c < width; c++) {
        int64_t next = first + c + RUNS_AT_ONCE < runs->count ? first + c + RUNS_AT_ONCE : first;
        b.run[c] = run_at(runs, first + c);
        b.ahead[c] = bytes <= SHORT_RUN_BYTES ? run_at(runs, next) : b.run[c] + FETCH_AHEAD_BYTES;
        b.shift[c] = dfill(runs->shifts ? runs->shifts[first + c] : 0);
    }
    return b;
}

/* x[c] = the vector of run c at entry i, centred */
INLINE void centred(const batch *b, int width, int type, const double *along, int64_t i, int count, doubles *x) {
    if (fetches(type, i)) UNROLL for (int c = 0; c < width; c++) PREFETCH_FAR(b->ahead[c] + i * ss_item_size(type));
    read_runs(b->run, width, type, i, count, x);
    UNROLL for (int c = 0; c < width; c++) x[c] -= along ? dread(along + i, count) : b->shift[c];
}

INLINE void dots_(const ss_runs *runs, int64_t first, int width, int type, const double *along, const double *v,
                  double *out) {
    const int64_t n = runs->length;
    const batch b = batch_at(runs, first, width, n * ss_item_size(type));
    doubles even[RUNS_AT_ONCE], odd[RUNS_AT_ONCE], x[RUNS_AT_ONCE];
    int64_t j = 0;
    UNROLL for (int c = 0; c < width; c++) even[c] = odd[c] = dfill(0);
    for (; j + 2 * DOUBLES <= n; j += 2 * DOUBLES) {
        centred(&b, width, type, along, j, DOUBLES, x);
        UNROLL for (int c = 0; c < width; c++) even[c] += x[c] * dload(v + j);
        centred(&b, width, type, along, j + DOUBLES, DOUBLES, x);
        UNROLL for (int c = 0; c < width; c++) odd[c] += x[c] * dload(v + j + DOUBLES);
    }
    EACH_VECTOR(j, n,
        centred(&b, width, type, along, i, count, x);
        UNROLL for (int c = 0; c < width; c++) even[c] += x[c] * dread(v + i, count);
    );
    UNROLL for (int c = 0; c < width; c++) out[first + c] = dsum(even[c] + odd[c]);
}

INLINE void combine_(const ss_runs *runs, int64_t first, int width, int type, const double *along, const double *a,
                     int64_t start, int64_t stop, double *out) {
    const batch b = batch_at(runs, first, width, (stop - start) * ss_item_size(type));
    doubles factor[RUNS_AT_ONCE], x[RUNS_AT_ONCE];
    UNROLL for (int c = 0; c < width; c++) factor[c] = dfill(a[first + c]);
    EACH_VECTOR(start, stop,
        doubles sum = dread(out + i, count);
        centred(&b, width, type, along, i, count, x);
        UNROLL for (int c = 0; c < width; c++) sum += x[c] * factor[c];
        dwrite(out + i, sum, count);
    );
}

/* CALL(width, type, along) handles `width` runs from c on, and is compiled for each kind of runs. */
#define FOR_ITS_KIND(CALL, width)                                                            \
    if (runs->along && runs->type & SS_BYTE) CALL(width, ANY_BYTE(runs->type), runs->along); \
    else if (runs->type & SS_BYTE) CALL(width, ANY_BYTE(runs->type), NULL);                  \
    else if (runs->along && runs->type) CALL(width, SS_FLOAT32, runs->along);                \
    else if (runs->along) CALL(width, SS_FLOAT64, runs->along);                              \
    else if (runs->type) CALL(width, SS_FLOAT32, NULL);                                      \
    else CALL(width, SS_FLOAT64, NULL)

#define FOR_EACH_RUN(CALL)                                                                   \
    int64_t c = first;                                                                       \
    for (; c + RUNS_AT_ONCE <= last; c += RUNS_AT_ONCE) { FOR_ITS_KIND(CALL, RUNS_AT_ONCE); } \
    for (; c < last; c++) { FOR_ITS_KIND(CALL, 1); }

/* out[first:last] = runs[first:last] @ v */
OUTLINED void dots(const ss_runs *runs, int64_t first, int64_t last, const double *v, double *out) {
#define DOTS(width, type, along) dots_(runs, c, width, type, along, v, out)
    FOR_EACH_RUN(DOTS)
}

/* out[start:stop] += a[first:last] @ runs[first:last, start:stop] */
OUTLINED void combine(const ss_runs *runs, int64_t first, int64_t last, const double *a, int64_t start, int64_t stop,
                      double *out) {
#define COMBINE(width, type, along) combine_(runs, c, width, type, along, a, start, stop, out)
    FOR_EACH_RUN(COMBINE)
}

static double dot(const double *a, const double *b, int64_t n) {
    doubles even = dfill(0), odd = dfill(0);
    int64_t j = 0;
    for (; j + 2 * DOUBLES <= n; j += 2 * DOUBLES) {
        even += dload(a + j) * dload(b + j);
        odd += dload(a + j + DOUBLES) * dload(b + j + DOUBLES);
    }
    EACH_VECTOR(j, n, even += dread(a + i, count) * dread(b + i, count););
    return dsum(even + odd);
}

/* weights @ abs(a) */
static double weighted_sizes(const double *a, const double *weights, int64_t n) {
    doubles total = dfill(0);
    EACH_VECTOR(0, n, total += dabs(dread(a + i, count)) * dread(weights + i, count););
    return dsum(total);
}

/* a = clip(a + factor * b, lower, upper) */
static void clipped_step(double *a, double factor, const double *b, const double *lower, const double *upper,
                         int64_t n) {
    EACH_VECTOR(0, n,
        doubles moved = dread(a + i, count) + dread(b + i, count) * factor;
        dwrite(a + i, dmin(dmax(moved, dread(lower + i, count)), dread(upper + i, count)), count);
    );
}

/* out = sum(a), sum(abs(a)), max(abs(a)) */
static void sums(const double *a, int64_t n, double *out) {
    doubles total = dfill(0), sizes = dfill(0), peak = dfill(0);
    double lanes[DOUBLES];
    EACH_VECTOR(0, n,
        doubles v = dread(a + i, count);
        total += v;
        sizes += dabs(v);
        peak = dmax(peak, dabs(v));
    );
    out[0] = dsum(total);
    out[1] = dsum(sizes);
    out[2] = 0;
    dstore(lanes, peak);
    for (int k = 0; k < DOUBLES; k++) out[2] = lanes[k] > out[2] ? lanes[k] : out[2];
}

#endif
