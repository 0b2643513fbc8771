/* The dual norm of a sum of groups that overlap in any way, bracketed by reweighting, with draws as lanes.
 *
 * A *leaf* is a group of one row, and takes as much of it as gives it the load `cut`. Each other group claims a part of
 * what is left of its rows, in proportion to weight**2 / eta. A group's *load* is the length of its parts over its weight.
 * The largest load bounds the dual norm from above, and the vector beta = what is left / (the sum of the claims) bounds
 * it from below. So neither end rests on convergence, nor on how eta and the cut are chosen.
 * The weights lie within 1e+-40, and the draws are near 1 or below. */
#ifndef SS_OVERLAPS_H
#define SS_OVERLAPS_H

#include "forests.h"

#define LEAST_ETA 1e-30     /* beside their sum; a zero would never recover */
#define LEAST_SQUARE 1e-280 /* added to each sum of squares, so that underflow can only widen the bracket */
#define LEAST_WIDTH 1e-60   /* above what that adds to the upper end */
#define MOST_PUSH 0.6       /* a push x multiplies eta by (1 + x) / (1 - x) */

enum {
    BUNDLE = PARTS < (int)HELD ? PARTS : (int)HELD, /* vectors that go on together, until their slowest lane is done */
    REWEIGHTINGS = 1 << 14,
    STREAK_STEPS = 32, /* a power of two */
};

#define EACH_BUNDLED UNROLL for (int j = 0; j < BUNDLE; j++)

/* Each array has a bundle for every group. Only the first two are read out of order. */
typedef struct {
    reals *claims;
    reals *sizes; /* of beta in the group: first the sum of squares, then its root times the weight */
    reals *inverse_etas;
    reals *history; /* what the next push needs of the last steps */
} reweighting;

/* Adds the squares of beta to `sizes`, its product with what is left to `inner`, and the leaves' norms to `leaves`. */
INLINE void split_rows(const ss_held_sink *to, const reals *z, const reals *cut, reweighting state, reals *inner,
                       reals *leaves) {
    const int64_t *owners = to->overlap->owners, *firsts = to->overlap->firsts;
    const int64_t members = to->overlap->starts[to->overlap->count];
    const real *leaf_weights = to->leaf_weights;
    for (int64_t row = 0; firsts[row] < members; row++) {
        const int64_t first = firsts[row], stop = firsts[row + 1];
        reals total[BUNDLE], square[BUNDLE];
        EACH_BUNDLED total[j] = fill(0);
        ROLLED for (int64_t k = first; k < stop; k++) EACH_BUNDLED total[j] += state.claims[owners[k] * BUNDLE + j];
        EACH_BUNDLED {
            const reals left = larger(z[row * HELD + j] - cut[j] * leaf_weights[row], fill(0)), beta = left / total[j];
            square[j] = beta * beta;
            inner[j] += left * beta;
            leaves[j] += leaf_weights[row] * beta;
        }
        ROLLED for (int64_t k = first; k < stop; k++) EACH_BUNDLED state.sizes[owners[k] * BUNDLE + j] += square[j];
    }
}

INLINE void set_claim(reweighting state, int64_t at, double weight, reals inverse_eta) {
    state.inverse_etas[at] = smaller(inverse_eta, fill(1 / LEAST_ETA));
    state.claims[at] = weight * weight * state.inverse_etas[at];
    state.sizes[at] = fill(LEAST_SQUARE);
}

/* A push that doubles while a group's load stays on one side of the mean; `streak` is +-2**k after k such steps.
 * A group that holds the lower end down by next to nothing gets none, as its fall would only unsettle its neighbours. */
INLINE reals streak_push(reals *streak, reals group_load, reals mean_load, reals size, reals negligible) {
    const reals excess = (group_load - mean_load) / (group_load + mean_load), zero = fill(0);
    const reals side = where_above(excess, zero, fill(1), fill(-1));
    const reals matters = where_above(-excess * size, negligible, fill(1), larger(side, zero));
    const reals gain = larger(*streak * side, zero) * matters;
    *streak = side * larger(2 * gain, fill(2));
    return larger(gain - 1, zero) * excess;
}

/* The plain step makes eta the group's share of the norm, which is slow where its load hardly depends on eta.
 * Streaks close most brackets in ten steps, but can circle. Nesterov's momentum takes over from them, and starts again
 * at every power of two. */
INLINE void reweight(const ss_overlap *groups, reweighting state, const reals *inner, const reals *norm, int step) {
    const double negligible = (groups->ratio - 1) / (2 * groups->count);
    int start = STREAK_STEPS;
    while (2 * start <= step) start *= 2;
    const double momentum = step > start ? (step - start) / (step - start + 3.0) : 0;
    reals mean_load[BUNDLE];
    EACH_BUNDLED mean_load[j] = inner[j] / norm[j];
    for (int64_t g = 0; g < groups->count; g++)
        EACH_BUNDLED {
            const int64_t at = g * BUNDLE + j;
            const reals size = state.sizes[at];
            reals *history = state.history + at, push;
            if (step < STREAK_STEPS)
                push = streak_push(history, size * state.inverse_etas[at], mean_load[j], size, norm[j] * negligible);
            else {
                const reals share = size / norm[j], last = step > start ? *history : share;
                push = momentum * (share - last) / (share + last);
                *history = share;
            }
            push = smaller(larger(push, fill(-MOST_PUSH)), fill(MOST_PUSH));
            set_claim(state, at, groups->weights[g], norm[j] * (1 - push) / (size * (1 + push)));
        }
}

/* The geometric mean of each bracket's ends, for a bundle of draws whose first row is at z. */
static void bracket_bundle(const ss_held_sink *to, const reals *z, reals *out) {
    const ss_overlap *groups = to->overlap;
    const int64_t length = groups->count * BUNDLE;
    reals *scratch = to->scratch, low[BUNDLE], high[BUNDLE];
    const reweighting state = {scratch, scratch + length, scratch + 2 * length, scratch + 3 * length};
    double total_weight = 0;
    EACH_BUNDLED low[j] = fill(0);
    EACH_BUNDLED high[j] = fill(INFINITY);
    for (int64_t g = 0; g < groups->count; g++) total_weight += groups->weights[g];
    /* The first split is by weight. */
    for (int64_t g = 0; g < groups->count; g++)
        EACH_BUNDLED {
            set_claim(state, g * BUNDLE + j, groups->weights[g], fill(total_weight / groups->weights[g]));
            state.history[g * BUNDLE + j] = fill(0);
        }
    for (int step = 0; step < REWEIGHTINGS; step++) {
        reals inner[BUNDLE], norm[BUNDLE], leaves[BUNDLE], cut[BUNDLE], worst[BUNDLE];
        EACH_BUNDLED inner[j] = norm[j] = leaves[j] = fill(0);
        /* Above the lower end, the cut either closes the bracket or raises that end past it. */
        EACH_BUNDLED worst[j] = cut[j] = low[j] * ((1 + groups->ratio) / 2);
        split_rows(to, z, cut, state, inner, leaves);
        for (int64_t g = 0; g < groups->count; g++)
            EACH_BUNDLED {
                const int64_t at = g * BUNDLE + j;
                state.sizes[at] = groups->weights[g] * root(state.sizes[at]);
                norm[j] += state.sizes[at];
                worst[j] = larger(state.sizes[at] * state.inverse_etas[at], worst[j]);
            }
        int is_open = 0;
        EACH_BUNDLED {
            /* A lane that is done stays as it is, so that no draw depends on its neighbours. */
            const reals enough = low[j] * groups->ratio + LEAST_WIDTH;
            const reals below = (inner[j] + cut[j] * leaves[j]) / (norm[j] + leaves[j]);
            low[j] = where_above(high[j], enough, larger(below, low[j]), low[j]);
            high[j] = where_above(high[j], enough, smaller(worst[j], high[j]), high[j]);
            is_open |= any_above(high[j], low[j] * groups->ratio + LEAST_WIDTH);
            out[j] = root(low[j] * high[j]);
        }
        if (!is_open) return;
        reweight(groups, state, inner, norm, step);
    }
    EACH_BUNDLED out[j] = fill(INFINITY);
}

/* Brackets the held tiles from `tile` to `stop`. One failure decides the call, so the rest is then left out. */
static void settle_overlap(const ss_held_sink *to, int64_t tile, int64_t stop) {
    reals *largest = (reals *)to->sink.largest + to->first / LANES;
    const reals *held = to->held;
    for (int64_t vector = tile * HELD; vector < stop * HELD; vector += BUNDLE)
        if (vector && any_above(largest[vector - 1], fill(LARGEST_REAL)))
            EACH_BUNDLED largest[vector + j] = fill(INFINITY);
        else
            bracket_bundle(to, held + vector / HELD * to->pitch * HELD + vector % HELD, largest + vector);
}

#endif
