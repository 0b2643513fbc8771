/* The logistic loss, on vectors. */
#include "elementary.h"

/* With p = expit(-signs * (scores + shift)):  residual = weights * signs * p;  curvature = weights * p * (1 - p) */
static void logistic_derivatives(const double *scores, double shift, const double *signs, const double *weights,
                                 int64_t n, double *residual, double *curvature) {
    EACH_VECTOR(0, n,
        doubles margin = dread(signs + i, count) * (dread(scores + i, count) + shift);
        doubles odds = exponential(-dabs(margin));
        doubles larger = 1 / (1 + odds);
        doubles smaller = odds * larger;
        doubles missed = dselect(WHERE(margin > 0), smaller, larger);
        dwrite(residual + i, dread(weights + i, count) * dread(signs + i, count) * missed, count);
        dwrite(curvature + i, dread(weights + i, count) * smaller * larger, count);
    );
}

/* weights @ log(1 + exp(-signs * (scores + shift))) */
static double logistic_value(const double *scores, double shift, const double *signs, const double *weights,
                             int64_t n) {
    doubles total = dfill(0);
    EACH_VECTOR(0, n,
        doubles margin = dread(signs + i, count) * (dread(scores + i, count) + shift);
        total += dread(weights + i, count) * (log_one_plus(exponential(-dabs(margin))) - dmin(margin, dfill(0)));
    );
    return dsum(total);
}

/* weights @ (the binary entropy of dual_scale * abs(residual) / weights) */
static double entropy(const double *residual, double dual_scale, const double *weights, int64_t n) {
    const doubles tiny = dfill(1e-300), nearly_one = dfill(1 - 0x1p-53);
    doubles total = dfill(0);
    EACH_VECTOR(0, n,
        doubles weight = dread(weights + i, count);
        doubles p = dmin(dmax(dual_scale * dabs(dread(residual + i, count)) / dmax(weight, tiny), tiny), nearly_one);
        total -= weight * (p * logarithm(p, dfill(0)) + (1 - p) * log_one_plus(-p));
    );
    return dsum(total);
}
