/* The logistic loss, on vectors: libm's exp and log take one number at a time. Both are good to a few ulps. */
#include "lanes.h"
#include "table.h"

#define LOG_2_HIGH 0x1.62e42fee00000p-1 /* its products with exponents are exact */
#define LOG_2_LOW 0x1.a39ef35793c76p-33
#define LOG2_E 0x1.71547652b82fep+0
#define ROOT_HALF_BITS UINT64_C(0x3fe6a09e667f3bcd)
#define ONE_BITS UINT64_C(0x3ff0000000000000)
#define ROUNDER 0x1.8p52    /* adding it leaves the nearest whole number in the low bits */
#define LARGEST_MARGIN 300. /* past it, exp(-margin) is taken as constant; its square is still a normal number */

/* exp(-size), for size >= 0 */
INLINE doubles decay(doubles size) {
    static const double reciprocal_factorials[] = {
        1., 1., 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880, 1. / 3628800,
        1. / 39916800, 1. / 479001600, 1. / 6227020800,
    };
    doubles x = -dmin(size, dfill(LARGEST_MARGIN));
    doubles shifted = x * LOG2_E + ROUNDER;
    doubles exponent = shifted - ROUNDER;
    doubles rest = x - exponent * LOG_2_HIGH - exponent * LOG_2_LOW;
    doubles series = dfill(0);
    UNROLL for (int k = 13; k >= 0; k--) series = series * rest + reciprocal_factorials[k];
    return as_doubles(as_words(series) + (as_words(shifted) << 52));
}

/* log(x), for a positive normal x that lost `lost` to rounding */
INLINE doubles logarithm(doubles x, doubles lost) {
    /* x = 2**exponent * m, with m between sqrt(1 / 2) and sqrt(2); then log(m) = 2 * atanh((m - 1) / (m + 1)) */
    words biased = (as_words(x) + (ONE_BITS - ROOT_HALF_BITS)) >> 52;
    doubles m = as_doubles(as_words(x) - (biased << 52) + ONE_BITS);
    doubles exponent = as_doubles(biased + as_words(dfill(ROUNDER))) - (ROUNDER + 1023);
    doubles ratio = (m - 1 + dselect(WHERE(m == x), lost, dfill(0))) / (m + 1);
    doubles series = dfill(0);
    UNROLL for (int k = 19; k > 0; k -= 2) series = series * (ratio * ratio) + 2. / k;
    return exponent * LOG_2_HIGH + (series * ratio + exponent * LOG_2_LOW);
}

/* log(1 + x), for -1 < x <= 1 */
INLINE doubles log_one_plus(doubles x) { return logarithm(1 + x, x - ((1 + x) - 1)); }

/* With p = expit(-signs * (scores + shift)):  residual = weights * signs * p;  curvature = weights * p * (1 - p) */
static void logistic_derivatives(const double *scores, double shift, const double *signs, const double *weights,
                                 int64_t n, double *residual, double *curvature) {
    EACH_VECTOR(0, n,
        doubles margin = dread(signs + i, count) * (dread(scores + i, count) + shift);
        doubles odds = decay(dabs(margin));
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
        total += dread(weights + i, count) * (log_one_plus(decay(dabs(margin))) - dmin(margin, dfill(0)));
    );
    return dsum(total);
}

/* weights @ (the binary entropy of shrink * abs(residual) / weights) */
static double entropy(const double *residual, double shrink, const double *weights, int64_t n) {
    const doubles tiny = dfill(1e-300), nearly_one = dfill(1 - 0x1p-53);
    doubles total = dfill(0);
    EACH_VECTOR(0, n,
        doubles weight = dread(weights + i, count);
        doubles p = dmin(dmax(shrink * dabs(dread(residual + i, count)) / dmax(weight, tiny), tiny), nearly_one);
        total -= weight * (p * logarithm(p, dfill(0)) + (1 - p) * log_one_plus(-p));
    );
    return dsum(total);
}
