/* From coordinates to dual norms. A lane is a vector, so the sets' shapes do not matter. */
#include <math.h>

#include "kernels.h"
#include "vec.h"

INLINE void square_rows_(const char *const *rows, int single, int64_t stride, int64_t d, double *lanes,
                         double *totals) {
    vec total = vfill(0);
    int64_t j = 0;
    if (stride == (single ? 4 : 8))
        for (; j + 4 <= d; j += 4) {
            vec v[4];
            UNROLL for (int r = 0; r < 4; r++) {
                PREFETCH(rows[r] + j * stride + 512);
                v[r] = read4(rows[r], j, single);
                v[r] = vmul(v[r], v[r]);
            }
            vtranspose(v);
            UNROLL for (int r = 0; r < 4; r++) vstore(lanes + 4 * (j + r), v[r]);
            total = vadd(total, vadd(vadd(v[0], v[1]), vadd(v[2], v[3])));
        }
    for (; j < d; j++) {
        vec v = gather4(rows, j * stride, single);
        v = vmul(v, v);
        vstore(lanes + 4 * j, v);
        total = vadd(total, v);
    }
    vstore(totals, total);
}

/* lanes = (four rows ** 2).T;  totals = lanes.sum(0) */
static void square_rows(const char *const *rows, int single, int64_t stride, int64_t d, double *lanes,
                        double *totals) {
    if (single) square_rows_(rows, 1, stride, d, lanes, totals);
    else square_rows_(rows, 0, stride, d, lanes, totals);
}

/* sums[g] = scales[g]**2 * factors[g]**2 @ lanes[members of g], unless sums is NULL;  top = sums.max(0) */
static void sum_sets(const double *lanes, const ss_sets *sets, double *sums, double *top) {
    const int64_t *members = sets->members;
    const double *factors = sets->factors;
    vec best = vfill(0), sum = vfill(0);
    int64_t k = 0;
    for (int64_t g = 0; g < sets->count; g++) {
        int64_t stop = sets->starts[g + 1];
        if (!sets->cumulative) sum = vfill(0);
        if (factors)
            for (; k < stop; k++) sum = vfma(vload(lanes + 4 * members[k]), vfill(factors[k] * factors[k]), sum);
        for (; k + 2 <= stop; k += 2)
            sum = vadd(sum, vadd(vload(lanes + 4 * members[k]), vload(lanes + 4 * members[k + 1])));
        if (k < stop) sum = vadd(sum, vload(lanes + 4 * members[k++]));
        vec scaled = vmul(sum, vfill(sets->scales[g] * sets->scales[g]));
        if (sums) vstore(sums + 4 * g, scaled);
        best = vmax(best, scaled);
    }
    vstore(top, best);
}

#define POOL_STEP 64

/* ratio **= p / 2. Whole p, the usual case, avoids pow. */
INLINE void half_power(double *restrict ratio, int count, double p) {
    double result[POOL_STEP];
    if (p > 128 || p != (int)p) {
        for (int i = 0; i < count; i++) ratio[i] = pow(ratio[i], p / 2);
        return;
    }
    if ((int)p % 2) for (int i = 0; i < count; i++) result[i] = sqrt(ratio[i]);
    else for (int i = 0; i < count; i++) result[i] = 1;
    for (int bits = (int)p / 2; bits; bits /= 2) {
        if (bits % 2) for (int i = 0; i < count; i++) result[i] *= ratio[i];
        if (bits > 1) for (int i = 0; i < count; i++) ratio[i] *= ratio[i];
    }
    for (int i = 0; i < count; i++) ratio[i] = result[i];
}

/* Adds sqrt(factor * squares) to running l_p norms, held as sqrt(top) * total**(1/p) against overflow. */
static void pool(const double *restrict squares, double factor, int64_t n, double p, double *restrict top,
                 double *restrict total) {
    if (isinf(p)) {
        for (int64_t i = 0; i < n; i++) top[i] = factor * squares[i] > top[i] ? factor * squares[i] : top[i];
        return;
    }
    for (; n > 0; n -= POOL_STEP) {
        int count = n < POOL_STEP ? (int)n : POOL_STEP;
        double ratio[POOL_STEP];
        for (int i = 0; i < count; i++) {
            double v = factor * squares[i], high = v > top[i] ? v : top[i], low = v > top[i] ? top[i] : v;
            ratio[i] = low / (high > 0 ? high : 1);
        }
        half_power(ratio, count, p);
        for (int i = 0; i < count; i++) {
            double v = factor * squares[i], grown = total[i] * ratio[i] + 1, kept = total[i] + ratio[i];
            total[i] = v > top[i] ? grown : kept;
            top[i] = v > top[i] ? v : top[i];
        }
        squares += count, top += count, total += count;
    }
}
