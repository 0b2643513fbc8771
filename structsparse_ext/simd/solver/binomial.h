/* The logistic loss on shares, on vectors. A row is stated by its rarer outcome, whose chance keeps its digits.
   `shares` is that outcome's, and `logits` its log odds, or 0 for a share of 0. `trials` includes the row's weight, and
   is negative if that outcome is failure. */
#include "elementary.h"
#include "logistic.h"

INLINE doubles with_sign_of(doubles signs, doubles values) {
    return as_doubles(as_words(values) ^ (as_words(signs) & (UINT64_C(1) << 63)));
}

/* As `logistic_moments`, with the odds of the rarer outcome. */
static void binomial_moments(const double *scores, double intercept, double shift, const double *trials,
                             const double *shares, int64_t n, double *odds, double *out) {
    const double rise = exp(shift), fall = 1 / rise;
    doubles sums[MOMENTS];
    UNROLL for (int k = 0; k < MOMENTS; k++) sums[k] = dfill(0);
    if (scores)
        EACH_VECTOR(0, n,
            const doubles logit = with_sign_of(dread(trials + i, count), dread(scores + i, count) + intercept);
            dwrite(odds + i, exponential(logit), count);
        );
    if (!out) return;
    EACH_VECTOR(0, n,
        const doubles signed_trials = dread(trials + i, count);
        const doubles shifted = shifted_odds(dread(odds + i, count), -signed_trials, rise, fall);
        const doubles other = 1 / (1 + shifted), chance = shifted * other, variance = chance * other;
        const doubles curvature = dabs(signed_trials) * variance, skew = signed_trials * variance * (other - chance);
        sums[0] += signed_trials * (dread(shares + i, count) - chance);
        sums[1] += curvature;
        sums[2] += skew;
        sums[3] += curvature * (1 - 6 * variance);
        sums[4] += skew * (1 - 12 * variance);
    );
    UNROLL for (int k = 0; k < MOMENTS; k++) out[k] = dsum(sums[k]);
}

/* The relative entropy of a share from the chance whose log odds are higher by a small u. The coefficients are the
   cumulants of one trial. */
INLINE doubles entropy_series(doubles share, doubles u) {
    const doubles variance = share * (1 - share), skew = 1 - 2 * share;
    doubles series = (1 + variance * (120 * variance - 30)) * (1. / 720);
    series = series * u + skew * (1 - 12 * variance) * (1. / 120);
    series = series * u + (1 - 6 * variance) * (1. / 24);
    series = series * u + skew * (1. / 6);
    return (series * u + 0.5) * variance * u * u;
}

/* From those odds, which `curvature` holds, fills the residual and the curvature at intercept + shift. Returns the
   loss less that of the saturated model. */
static double binomial_derivatives(const double *scores, double intercept, double shift, const double *trials,
                                   const double *shares, const double *logits, int64_t n, double *residual,
                                   double *curvature) {
    const double rise = exp(shift), fall = 1 / rise;
    doubles total = dfill(0);
    EACH_VECTOR(0, n,
        const doubles signed_trials = dread(trials + i, count), share = dread(shares + i, count);
        const doubles odds = shifted_odds(dread(curvature + i, count), -signed_trials, rise, fall);
        const doubles other = 1 / (1 + odds), chance = odds * other;
        const doubles logit = with_sign_of(signed_trials, dread(scores + i, count) + intercept);
        const doubles u = logit + with_sign_of(signed_trials, dfill(shift)) - dread(logits + i, count);
        const doubles clipped = dmax(logit - MAX_POWER, dfill(0)); /* what the odds' logarithm lacks */
        const doubles far = log_one_plus((1 - share) * odds - share) + clipped - share * u;
        const words is_near = WHERE(dabs(u) < SERIES_RANGE) & WHERE(share > 0);
        dwrite(residual + i, signed_trials * (share - chance), count);
        dwrite(curvature + i, dabs(signed_trials) * chance * other, count);
        total += dabs(signed_trials) * dselect(is_near, entropy_series(share, u), far);
    );
    return dsum(total);
}

/* With t = dual_scale * residual / trials:  abs(trials) @ (t * logits - the relative entropy of shares - t from
   shares), where a share of 0 is read as 1 in a quotient. */
static double binomial_dual(const double *residual, double dual_scale, const double *trials, const double *shares,
                            const double *logits, int64_t n) {
    const doubles tiny = dfill(1e-300);
    doubles total = dfill(0);
    EACH_VECTOR(0, n,
        const doubles signed_trials = dread(trials + i, count), share = dread(shares + i, count);
        const doubles slope = with_sign_of(signed_trials, dread(residual + i, count) * dual_scale);
        const doubles rarer = dabs(signed_trials) * share, commoner = dabs(signed_trials) * (1 - share);
        const words is_positive = WHERE(share > 0);
        const doubles change = -slope / dmax(dselect(is_positive, rarer, commoner), tiny);
        const doubles base = dselect(is_positive, dfill(1), dfill(0)), ratio = base + change;
        total += slope * dread(logits + i, count);
        total -= (rarer - slope) * logarithm(dmax(ratio, tiny), change - (ratio - base));
        total -= (commoner + slope) * log_one_plus(dmax(slope / dmax(commoner, tiny), dfill(0x1p-53 - 1)));
    );
    return dsum(total);
}
