/* Passes over contiguous runs of a dense matrix. Sums are float64 whatever the input. */
#include "kernels.h"
#include "vec.h"

#define AHEAD 1024 /* bytes; hardware prefetch stops at page boundaries */

INLINE void moments_down_(const char *x, int single, int64_t n, double shift, double scale,
                          const double *w, const double *u, double *out) {
    vec sum[2], squares[2], dot[2], c = vfill(shift), s = vfill(scale);
    int64_t i = 0;
    UNROLL for (int k = 0; k < 2; k++) sum[k] = squares[k] = dot[k] = vfill(0);
    for (; i + 8 <= n; i += 8) {
        PREFETCH(x + i * (single ? 4 : 8) + 2 * AHEAD);
        UNROLL for (int k = 0; k < 2; k++) {
            vec v = vmul(vsub(read4(x, i + 4 * k, single), c), s);
            vec weighted = w ? vmul(v, vload(w + i + 4 * k)) : v;
            sum[k] = vadd(sum[k], weighted);
            squares[k] = vfma(weighted, v, squares[k]);
            if (u) dot[k] = vfma(v, vload(u + i + 4 * k), dot[k]);
        }
    }
    out[0] = vsum(vadd(sum[0], sum[1]));
    out[1] = vsum(vadd(squares[0], squares[1]));
    out[2] = vsum(vadd(dot[0], dot[1]));
    for (; i < n; i++) {
        double v = (read1(x, i, single) - shift) * scale, weighted = w ? v * w[i] : v;
        out[0] += weighted;
        out[1] += weighted * v;
        if (u) out[2] += v * u[i];
    }
}

/* v = (x - shift) * scale;  out = w @ v, w @ v**2, u @ v.  NULL means ones for w and zeros for u. */
static void moments_down(const char *x, int single, int64_t n, double shift, double scale, const double *w,
                         const double *u, double *out) {
    if (single) moments_down_(x, 1, n, shift, scale, w, u, out);
    else moments_down_(x, 0, n, shift, scale, w, u, out);
}

INLINE void moments_rows(const char *x, int single, int rows, int64_t stride, int64_t d, const double *shift,
                         const double *scale, const double *w, const double *u, int64_t i, double *out) {
    double weight[4], other[4];
    UNROLL for (int r = 0; r < rows; r++) weight[r] = w ? w[i + r] : 1, other[r] = u ? u[i + r] : 0;
    int64_t j = 0;
    x += i * stride;
    for (; j + 4 <= d; j += 4) {
        vec sum = vload(out + j), squares = vload(out + d + j), dot = vload(out + 2 * d + j);
        UNROLL for (int r = 0; r < rows; r++) {
            PREFETCH(x + r * stride + j * (single ? 4 : 8) + (stride <= 8 * AHEAD ? 4 * stride : AHEAD));
            vec v = vmul(vsub(read4(x + r * stride, j, single), vload(shift + j)), vload(scale + j));
            vec weighted = w ? vmul(v, vfill(weight[r])) : v;
            sum = vadd(sum, weighted);
            squares = vfma(weighted, v, squares);
            if (u) dot = vfma(v, vfill(other[r]), dot);
        }
        vstore(out + j, sum);
        vstore(out + d + j, squares);
        if (u) vstore(out + 2 * d + j, dot);
    }
    for (; j < d; j++)
        for (int r = 0; r < rows; r++) {
            double v = (read1(x + r * stride, j, single) - shift[j]) * scale[j];
            out[j] += weight[r] * v;
            out[d + j] += weight[r] * v * v;
            out[2 * d + j] += other[r] * v;
        }
}

/* moments_down of every column of a row-major matrix, added to the three rows of out. */
static void moments_across(const char *x, int single, int64_t n, int64_t stride, int64_t d,
                           const double *shift, const double *scale, const double *w, const double *u,
                           double *out) {
    int64_t i = 0;
    for (; i + 4 <= n; i += 4) {
        if (single) moments_rows(x, 1, 4, stride, d, shift, scale, w, u, i, out);
        else if (w || u) moments_rows(x, 0, 4, stride, d, shift, scale, w, u, i, out);
        else moments_rows(x, 0, 4, stride, d, shift, scale, 0, 0, i, out);
    }
    for (; i < n; i++) moments_rows(x, single, 1, stride, d, shift, scale, w, u, i, out);
}

/* Runs are too short for the hardware's prefetcher, so each product may fetch the runs that come `next`. */
INLINE void fetch(const char *const *next, int count, int64_t bytes) {
    UNROLL for (int c = 0; c < count; c++) PREFETCH_FAR(next[c] + bytes);
}

INLINE void dots_(const char *const *x, const char *const *next, int count, int single, const double *v, int64_t n,
                  double *out) {
    const int depth = count == 1 ? 4 : 2; /* independent sums hide the latency of an addition */
    const int line = single ? 16 : 8, step = line > 4 * depth ? line : 4 * depth;
    vec sum[5][4];
    int64_t i = 0;
    UNROLL for (int c = 0; c < count; c++) UNROLL for (int k = 0; k < 4; k++) sum[c][k] = vfill(0);
    for (; i + step <= n; i += step) {
        if (next) UNROLL for (int k = 0; k < step; k += line) fetch(next, count, (i + k) * (single ? 4 : 8));
        UNROLL for (int k = 0; k < step / 4; k++) {
            vec other = vload(v + i + 4 * k);
            UNROLL for (int c = 0; c < count; c++)
                sum[c][k % depth] = vfma(read4(x[c], i + 4 * k, single), other, sum[c][k % depth]);
        }
    }
    for (; i + 4 <= n; i += 4)
        UNROLL for (int c = 0; c < count; c++) sum[c][0] = vfma(read4(x[c], i, single), vload(v + i), sum[c][0]);
    UNROLL for (int c = 0; c < count; c++) {
        vec pairs = vadd(sum[c][0], sum[c][1]);
        double total = vsum(depth == 2 ? pairs : vadd(pairs, vadd(sum[c][2], sum[c][3])));
        for (int64_t k = i; k < n; k++) total += read1(x[c], k, single) * v[k];
        out[c] = total;
    }
}

INLINE void combine4(const char *const *run, const vec *factor, int count, int single, const double *w, int64_t i,
                     double *out) {
    vec first = read4(run[0], i, single);
    vec sum = w ? vmul(first, factor[0]) : vfma(first, factor[0], vload(out + i));
    UNROLL for (int c = 1; c < count; c++) sum = vfma(read4(run[c], i, single), factor[c], sum);
    vstore(out + i, w ? vfma(sum, vload(w + i), vload(out + i)) : sum);
}

INLINE void combine_(const char *const *x, const char *const *next, int count, int single, const double *a,
                     const double *w, int64_t n, double *out) {
    const int line = single ? 16 : 8;
    const char *run[5];
    vec factor[5];
    int64_t i = 0;
    UNROLL for (int c = 0; c < count; c++) run[c] = x[c], factor[c] = vfill(a[c]);
    for (; i + line <= n; i += line) {
        if (next) fetch(next, count, i * (single ? 4 : 8));
        UNROLL for (int k = 0; k < line; k += 4) combine4(run, factor, count, single, w, i + k, out);
    }
    for (; i + 4 <= n; i += 4) combine4(run, factor, count, single, w, i, out);
    for (; i < n; i++)
        for (int c = 0; c < count; c++) out[i] += read1(run[c], i, single) * a[c] * (w ? w[i] : 1);
}

/* Runs go five at a time, which fills the registers; CALL(width, single) handles runs c to c + width. */
#define IN_BATCHES(CALL)                                                   \
    for (int64_t c = 0; c < count; c += 5) switch (count - c) {            \
        case 1: if (single) CALL(1, 1); else CALL(1, 0); break;            \
        case 2: if (single) CALL(2, 1); else CALL(2, 0); break;            \
        case 3: if (single) CALL(3, 1); else CALL(3, 0); break;            \
        case 4: if (single) CALL(4, 1); else CALL(4, 0); break;            \
        default: if (single) CALL(5, 1); else CALL(5, 0);                  \
    }

/* out[c] = x[c] @ v. `next` is NULL, or has `count` runs like x. */
static void dots(const char *const *x, const char *const *next, int64_t count, int single, const double *v,
                 int64_t n, double *out) {
#define DOTS(width, kind) dots_(x + c, next ? next + c : 0, width, kind, v, n, out + c)
    IN_BATCHES(DOTS)
}

/* out += w * sum(a[c] * x[c]), with NULL as ones */
static void combine(const char *const *x, const char *const *next, int64_t count, int single, const double *a,
                    const double *w, int64_t n, double *out) {
#define COMBINE(width, kind) combine_(x + c, next ? next + c : 0, width, kind, a + c, w, n, out)
    IN_BATCHES(COMBINE)
}
