/* The Poisson loss, on vectors. */
#include "elementary.h"

/* The highest score of a row that has weight. */
static double highest(const double *scores, const double *weights, int64_t n) {
    const doubles lowest = dfill(-1e308);
    doubles peak = lowest;
    EACH_VECTOR(0, n,
        peak = dmax(peak, dselect(WHERE(dread(weights + i, count) > 0), dread(scores + i, count), lowest));
    );
    return greatest_lane(peak);
}

/* The means are factor times what `curvature` holds. Fills the residual and the curvature, and returns the loss less
   that of the saturated model. `logs` is log(y), with 0 for a count of 0. */
static double poisson_derivatives(const double *scores, double intercept, double factor, const double *y,
                                  const double *logs, const double *weights, int64_t n, double *residual,
                                  double *curvature) {
    doubles total = dfill(0);
    EACH_VECTOR(0, n,
        const doubles weight = dread(weights + i, count), counts = dread(y + i, count);
        const doubles mean = dread(curvature + i, count) * factor;
        const doubles u = dread(scores + i, count) + intercept - dread(logs + i, count);
        dwrite(residual + i, weight * (counts - mean), count);
        dwrite(curvature + i, weight * mean, count);
        total += weight * above_tangent(mean, counts, u);
    );
    return dsum(total);
}

/* With t = dual_scale * residual and m = weights * y - t:  t @ (logs - 1) - m @ log(m / (weights * y)), where a count
   of 0 is read as 1 in that quotient. */
static double poisson_dual(const double *residual, double dual_scale, const double *y, const double *logs,
                           const double *weights, int64_t n) {
    const doubles tiny = dfill(1e-300);
    doubles total = dfill(0);
    EACH_VECTOR(0, n,
        const doubles slope = dread(residual + i, count) * dual_scale, weight = dread(weights + i, count);
        const doubles counts = weight * dread(y + i, count);
        const words is_positive = WHERE(counts > 0);
        const doubles change = -slope / dselect(is_positive, counts, dmax(weight, tiny));
        const doubles base = dselect(is_positive, dfill(1), dfill(0)), ratio = base + change;
        total += slope * (dread(logs + i, count) - 1);
        total -= (counts - slope) * logarithm(dmax(ratio, tiny), change - (ratio - base));
    );
    return dsum(total);
}
