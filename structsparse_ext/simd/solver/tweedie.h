/* The Tweedie and Gamma losses, on vectors. With fall = power - 1 and rise = 2 - power, a row's residual is a falling
   term, y * exp(-fall * f), less a rising one, exp(rise * f). The Gamma loss has a rise of 0.
   `sizes` is weights * y**rise, and `logs` is log(y); both are 0 where y is. */
#include "elementary.h"

/* falling = amounts * exp(-fall * (scores - low)) and rising = weights * exp(rise * (scores - high)). `out` gets their
   sums, then the lowest score of a row with an amount, and the highest of a row with a weight. */
static void tweedie_terms(const double *scores, double low, double high, double fall, const double *amounts,
                          const double *weights, int64_t n, double *falling, double *rising, double *out) {
    const double rise = 1 - fall;
    doubles all_falling = dfill(0), all_rising = dfill(0), lowest = dfill(1e308), highest = dfill(-1e308);
    EACH_VECTOR(0, n,
        const doubles score = dread(scores + i, count), amount = dread(amounts + i, count);
        const doubles weight = dread(weights + i, count);
        const doubles down = amount * exponential((low - score) * fall);
        const doubles up = rise ? weight * exponential((score - high) * rise) : weight;
        dwrite(falling + i, down, count);
        dwrite(rising + i, up, count);
        all_falling += down;
        all_rising += up;
        lowest = dmin(lowest, dselect(WHERE(amount > 0), score, lowest));
        highest = dmax(highest, dselect(WHERE(weight > 0), score, highest));
    );
    out[0] = dsum(all_falling);
    out[1] = dsum(all_rising);
    out[2] = -greatest_lane(-lowest);
    out[3] = greatest_lane(highest);
}

/* The two terms are `factors` times what `residual` and `curvature` hold. Fills those, and returns the loss less that
   of the saturated model. */
static double tweedie_derivatives(const double *scores, double intercept, double fall, const double *factors,
                                  const double *sizes, const double *logs, int64_t n, double *residual,
                                  double *curvature) {
    const double rise = 1 - fall, falling_factor = factors[0], rising_factor = factors[1];
    doubles all_falling = dfill(0), all_rising = dfill(0);
    EACH_VECTOR(0, n,
        const doubles falling = dread(residual + i, count) * falling_factor;
        const doubles rising = dread(curvature + i, count) * rising_factor;
        const doubles size = dread(sizes + i, count), u = dread(scores + i, count) + intercept - dread(logs + i, count);
        dwrite(residual + i, falling - rising, count);
        dwrite(curvature + i, falling * fall + rising * rise, count);
        all_falling += above_tangent(falling, size, u * -fall);
        if (rise) all_rising += above_tangent(rising, size, u * rise);
    );
    return dsum(all_falling) / fall + (rise ? dsum(all_rising) / rise : 0);
}

/* At most minus the conjugate at t = dual_scale * residual. That has no closed form, but each term's has, and any way
   of writing t as a falling term less a rising one gives a bound. The way taken is one Newton step from the terms at
   the scores, so the bound's error is of fourth order in that step. For the Gamma loss, and where y is 0, it is exact. */
static double tweedie_dual(const double *residual, double dual_scale, const double *scores, double intercept,
                           double fall, const double *sizes, const double *logs, const double *weights, int64_t n) {
    const double rise = 1 - fall;
    const doubles tiny = dfill(1e-300), zero = dfill(0), one = dfill(1);
    doubles tilt = zero, all_falling = zero, all_rising = zero;
    EACH_VECTOR(0, n,
        const doubles slope = dread(residual + i, count) * dual_scale, log_y = dread(logs + i, count);
        const words is_positive = WHERE(dread(sizes + i, count) > 0);
        const doubles size = dselect(is_positive, dread(sizes + i, count), dread(weights + i, count));
        const doubles target = slope / dmax(size, tiny);
        doubles up = one;
        if (rise) {
            const doubles u = dread(scores + i, count) + intercept - log_y;
            const doubles down = exponential(u * -fall);
            up = exponential(u * rise);
            up = (down - target * rise) * (up / (down * fall + up * rise));
            up = dmax(dmax(dselect(is_positive, up, zero), -target), tiny);
            all_rising += size * (up * logarithm(up, zero) - (up - dselect(is_positive, one, zero)));
        }
        const doubles down = dselect(is_positive, dmax(up + target, tiny), one);
        all_falling += size * (down * logarithm(down, zero) - (down - 1));
        tilt += slope * log_y;
    );
    return dsum(tilt) - dsum(all_falling) / fall - (rise ? dsum(all_rising) / rise : 0);
}
