/* One group's step: into its eigenbasis, the exact minimiser there, and back. */
#include <math.h>

#include "lanes.h"
#include "table.h"

/* images_a = matrix @ a and images_b = matrix @ b, for a contiguous matrix of shape (rows, n). */
static void project(const double *matrix, int64_t rows, int64_t n, const double *a, const double *b, double *images_a,
                    double *images_b) {
    for (int64_t r = 0; r < rows; r += DOUBLES) {
        const int height = rows - r < DOUBLES ? (int)(rows - r) : DOUBLES;
        const double *row[DOUBLES];
        doubles sums_a[DOUBLES], sums_b[DOUBLES];
        UNROLL for (int k = 0; k < DOUBLES; k++) {
            row[k] = matrix + (r + (k < height ? k : 0)) * n;
            sums_a[k] = sums_b[k] = dfill(0);
        }
        EACH_VECTOR(0, n,
            doubles of_a = dread(a + i, count), of_b = dread(b + i, count);
            UNROLL for (int k = 0; k < DOUBLES; k++) {
                doubles entries = dread(row[k] + i, count);
                sums_a[k] += entries * of_a;
                sums_b[k] += entries * of_b;
            }
        );
        dwrite(images_a + r, dsums(sums_a), height);
        dwrite(images_b + r, dsums(sums_b), height);
    }
}

/* out = a @ matrix */
static void expand(const double *matrix, int64_t rows, int64_t n, const double *a, double *out) {
    enum { WIDE = 4 };
    int64_t j = 0;
    for (; j + WIDE * DOUBLES <= n; j += WIDE * DOUBLES) {
        doubles sum[WIDE];
        UNROLL for (int k = 0; k < WIDE; k++) sum[k] = dfill(0);
        for (int64_t r = 0; r < rows; r++)
            UNROLL for (int k = 0; k < WIDE; k++) sum[k] += dload(matrix + r * n + j + k * DOUBLES) * a[r];
        UNROLL for (int k = 0; k < WIDE; k++) dstore(out + j + k * DOUBLES, sum[k]);
    }
    EACH_VECTOR(j, n,
        doubles sum = dfill(0);
        for (int64_t r = 0; r < rows; r++) sum += dread(matrix + r * n + i, count) * a[r];
        dwrite(out + i, sum, count);
    );
}

/* Newton's method converges quadratically, so after a step this small the length is good to its square. */
#define LENGTH_TOLERANCE 1e-4
#define MAX_LENGTH_STEPS 100

/* u = argmin(x @ (curvatures * x) / 2 - u @ x + threshold * norm(x)); returns that minimiser's norm, or any
   positive number if the threshold is 0. `length` is a guess at it.

   The root of sum((u / (curvatures * length + threshold))**2) = 1 comes from Newton's method on the reciprocal
   square root, which is concave and nearly linear. */
static double shrink(double *u, const double *curvatures, int64_t n, double threshold, double length) {
    doubles squares = dfill(0);
    EACH_VECTOR(0, n, squares += dread(u + i, count) * dread(u + i, count););
    if (dsum(squares) <= threshold * threshold) {
        memset(u, 0, n * sizeof(double));
        return 0;
    }
    if (threshold == 0) {
        for (int64_t k = 0; k < n; k++) u[k] /= curvatures[k];
        return 1;
    }
    for (int steps = 0; steps < MAX_LENGTH_STEPS; steps++) {
        doubles totals = dfill(0), slopes = dfill(0);
        EACH_VECTOR(0, n,
            doubles curvature = dread(curvatures + i, count);
            doubles inverse = 1 / (curvature * length + threshold);
            doubles ratio = dread(u + i, count) * inverse;
            totals += ratio * ratio;
            slopes += ratio * ratio * curvature * inverse;
        );
        double total = dsum(totals);
        double step = total * (sqrt(total) - 1) / dsum(slopes);
        length = length + step > 0 ? length + step : 0;
        if (fabs(step) <= LENGTH_TOLERANCE * length) break;
    }
    EACH_VECTOR(0, n,
        dwrite(u + i, dread(u + i, count) * length / (dread(curvatures + i, count) * length + threshold), count);
    );
    return length;
}
