/* The logistic loss, on vectors. */
#ifndef SS_LOGISTIC_H
#define SS_LOGISTIC_H

#include <math.h>

#include "elementary.h"

enum { MOMENTS = 5, FACTORS_PER_LOGARITHM = 32 };

/* The odds against a row's class, if the scores rise by log(rise), where `fall` is its reciprocal. */
INLINE doubles shifted_odds(doubles odds, doubles signs, double rise, double fall) {
    return odds * dselect(WHERE(signs > 0), dfill(fall), dfill(rise));
}

/* With `scores`, first odds = exp(-signs * (scores + intercept)). Then `out` gets the sum of the residuals at a further
   `shift`, and minus its first four derivatives in that shift. */
static void logistic_moments(const double *scores, double intercept, double shift, const double *signs,
                             const double *weights, int64_t n, double *odds, double *out) {
    const double rise = exp(shift), fall = 1 / rise;
    doubles sums[MOMENTS];
    UNROLL for (int k = 0; k < MOMENTS; k++) sums[k] = dfill(0);
    if (scores)
        EACH_VECTOR(0, n,
            dwrite(odds + i, exponential(-dread(signs + i, count) * (dread(scores + i, count) + intercept)), count);
        );
    if (!out) return;
    EACH_VECTOR(0, n,
        const doubles sign = dread(signs + i, count), weight = dread(weights + i, count);
        const doubles against = shifted_odds(dread(odds + i, count), sign, rise, fall);
        const doubles right = 1 / (1 + against), missed = against * right, variance = missed * right;
        const doubles curvature = weight * variance, skew = curvature * sign * (missed - right);
        sums[0] += weight * sign * missed;
        sums[1] += curvature;
        sums[2] += skew;
        sums[3] += curvature * (1 - 6 * variance);
        sums[4] += skew * (1 - 12 * variance);
    );
    UNROLL for (int k = 0; k < MOMENTS; k++) out[k] = dsum(sums[k]);
}

/* From those odds, which `curvature` holds, fills the residual and the curvature at intercept + shift. Returns the
   loss if all rows have one weight: their probabilities are then multiplied, and few logarithms are needed. */
static double logistic_derivatives(const double *scores, double intercept, double shift, const double *signs,
                                   const double *weights, int64_t n, double *residual, double *curvature) {
    const double rise = exp(shift), fall = 1 / rise;
    doubles total = dfill(0);
    for (int64_t start = 0; start < n; start += FACTORS_PER_LOGARITHM * DOUBLES) {
        const int64_t stop = start + FACTORS_PER_LOGARITHM * DOUBLES < n ? start + FACTORS_PER_LOGARITHM * DOUBLES : n;
        doubles product = dfill(1), lack = dfill(0); /* 1 - product, with all its digits when it is small */
        EACH_VECTOR(start, stop,
            const doubles sign = dread(signs + i, count), weight = dread(weights + i, count);
            const doubles against = shifted_odds(dread(curvature + i, count), sign, rise, fall);
            const doubles right = 1 / (1 + against), missed = against * right;
            dwrite(residual + i, weight * sign * missed, count);
            dwrite(curvature + i, weight * missed * right, count);
            lack += product * dmin(missed, right);
            product *= dmax(missed, right);
            total -= dmin(sign * (dread(scores + i, count) + (intercept + shift)), dfill(0));
        );
        total -= logarithm(product, (1 - product) - lack);
    }
    return dsum(total) * weights[0];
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

#endif
