/* exp and log on vectors: libm's take one number at a time. Both are good to a few ulps. */
#ifndef SS_ELEMENTARY_H
#define SS_ELEMENTARY_H

#include "lanes.h"
#include "table.h"

#define LOG_2_HIGH 0x1.62e42fee00000p-1 /* its products with exponents are exact */
#define LOG_2_LOW 0x1.a39ef35793c76p-33
#define LOG2_E 0x1.71547652b82fep+0
#define ROOT_HALF_BITS UINT64_C(0x3fe6a09e667f3bcd)
#define ONE_BITS UINT64_C(0x3ff0000000000000)
#define ROUNDER 0x1.8p52    /* adding it leaves the nearest whole number in the low bits */
#define MAX_POWER 300.  /* past it, either way, exp is taken as constant; its square is still a normal number */
#define SERIES_RANGE 0.01 /* of a score's distance from its best value; inside it a deviance's terms cancel */

/* The polynomial with 2 * pairs coefficients, lowest first. Its two halves are independent, which halves the wait. */
INLINE doubles polynomial(const double *coefficients, int pairs, doubles x) {
    const doubles square = x * x;
    doubles even = dfill(coefficients[2 * pairs - 2]), odd = dfill(coefficients[2 * pairs - 1]);
    UNROLL for (int k = pairs - 2; k >= 0; k--) {
        even = even * square + coefficients[2 * k];
        odd = odd * square + coefficients[2 * k + 1];
    }
    return odd * x + even;
}

INLINE doubles exponential(doubles power) {
    static const double reciprocal_factorials[] = {
        1., 1., 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880, 1. / 3628800,
        1. / 39916800, 1. / 479001600, 1. / 6227020800,
    };
    doubles x = dmax(dmin(power, dfill(MAX_POWER)), dfill(-MAX_POWER));
    doubles shifted = x * LOG2_E + ROUNDER;
    doubles exponent = shifted - ROUNDER;
    doubles rest = x - exponent * LOG_2_HIGH - exponent * LOG_2_LOW;
    doubles series = polynomial(reciprocal_factorials, 7, rest);
    return as_doubles(as_words(series) + (as_words(shifted) << 52));
}

/* log(x), for a positive normal x that lost `lost` to rounding */
INLINE doubles logarithm(doubles x, doubles lost) {
    static const double odd_reciprocals[] = {
        2., 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15, 2. / 17, 2. / 19,
    };
    /* x = 2**exponent * m, with m between sqrt(1 / 2) and sqrt(2); then log(m) = 2 * atanh((m - 1) / (m + 1)) */
    words biased = (as_words(x) + (ONE_BITS - ROOT_HALF_BITS)) >> 52;
    doubles m = as_doubles(as_words(x) - (biased << 52) + ONE_BITS);
    doubles exponent = as_doubles(biased + as_words(dfill(ROUNDER))) - (ROUNDER + 1023);
    doubles ratio = (m - 1 + dselect(WHERE(m == x), lost, dfill(0))) / (m + 1);
    doubles series = polynomial(odd_reciprocals, 5, ratio * ratio);
    return exponent * LOG_2_HIGH + (series * ratio + exponent * LOG_2_LOW);
}

/* log(1 + x), for -1 < x <= 1 */
INLINE doubles log_one_plus(doubles x) { return logarithm(1 + x, x - ((1 + x) - 1)); }

/* size * (exp(x) - 1 - x), where `term` is size * exp(x). */
INLINE doubles above_tangent(doubles term, doubles size, doubles x) {
    static const double series[] = {1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040};
    const words is_near = WHERE(dabs(x) < SERIES_RANGE) & WHERE(size > 0);
    return dselect(is_near, size * x * x * polynomial(series, 3, x), term - size - size * x);
}

INLINE double greatest_lane(doubles values) {
    double lanes[DOUBLES];
    dstore(lanes, values);
    for (int k = 1; k < DOUBLES; k++) lanes[0] = lanes[k] > lanes[0] ? lanes[k] : lanes[0];
    return lanes[0];
}

/* out = exp(values + shift), which may be in place */
static void exponentials(const double *values, double shift, int64_t n, double *out) {
    EACH_VECTOR(0, n, dwrite(out + i, exponential(dread(values + i, count) + shift), count););
}

/* weights @ log(base + values), for a base of 0 or 1. Where the weight is 0, so may the sum be. */
static double weighted_logs(const double *weights, double base, const double *values, int64_t n) {
    doubles total = dfill(0);
    EACH_VECTOR(0, n,
        doubles value = dread(values + i, count);
        doubles sum = base + value;
        total += dread(weights + i, count) * logarithm(dmax(sum, dfill(1e-300)), value - (sum - base));
    );
    return dsum(total);
}

#endif
