/* The dual norm of a sum of groups that overlap in any way, bracketed by reweighting, with draws as lanes.
 *
 * Each group claims a part of each of its columns, in proportion to weight**2 / eta. Any such split bounds the dual
 * norm from above, and the vector beta = z / (the sum of the claims) bounds it from below. So neither end rests on
 * convergence. The weights lie within 1e+-40, and the draws are near 1 or below. */
#ifndef SS_OVERLAPS_H
#define SS_OVERLAPS_H

#include "forests.h"

#define LEAST_ETA 1e-30     /* beside the largest; a zero would never recover */
#define LEAST_SQUARE 1e-280 /* added to each sum of squares, so that underflow can only widen the bracket */
#define LEAST_WIDTH 1e-60   /* above what that adds to the upper end */

enum {
    PAIR = 2, /* vectors that are iterated together, until their slowest lane is done */
    REWEIGHTINGS = 5000,
    SPELL = 128, /* steps. Momentum can circle, so every other spell goes without it. */
};

#define EACH_OF_PAIR UNROLL for (int j = 0; j < PAIR; j++)

/* Writes the squares of beta, and adds <z, beta> to `inner`. */
INLINE void split_rows(const ss_held_sink *to, const reals *z, const reals *claims, reals *squares, reals *inner) {
    const ss_overlap *groups = to->overlap;
    for (int64_t row = 0; groups->firsts[row] < groups->starts[groups->count]; row++) {
        reals total[PAIR];
        EACH_OF_PAIR total[j] = fill(0);
        for (int64_t k = groups->firsts[row]; k < groups->firsts[row + 1]; k++)
            EACH_OF_PAIR total[j] += claims[groups->owners[k] * PAIR + j];
        EACH_OF_PAIR {
            const reals beta = z[row * HELD + j] / total[j];
            squares[row * PAIR + j] = beta * beta;
            inner[j] += z[row * HELD + j] * beta;
        }
    }
}

/* The geometric mean of each bracket's ends, for PAIR vectors of draws whose first row is at z. */
static void bracket_pair(const ss_held_sink *to, const reals *z, reals *out) {
    const ss_overlap *groups = to->overlap;
    reals *etas = to->scratch, *claims = etas + groups->count * PAIR, *last = claims + groups->count * PAIR;
    reals *squares = last + groups->count * PAIR, low[PAIR], high[PAIR], top[PAIR];
    EACH_OF_PAIR {
        low[j] = fill(0);
        high[j] = fill(INFINITY);
        top[j] = fill(0);
    }
    /* The first split is by weight. */
    for (int64_t g = 0; g < groups->count; g++)
        EACH_OF_PAIR {
            etas[g * PAIR + j] = fill(groups->weights[g]);
            top[j] = larger(etas[g * PAIR + j], top[j]);
        }
    for (int step = 0; step < REWEIGHTINGS; step++) {
        reals inner[PAIR], norm[PAIR], worst[PAIR];
        /* Until their update, `etas` hold the reciprocals. */
        for (int64_t g = 0; g < groups->count; g++)
            EACH_OF_PAIR {
                etas[g * PAIR + j] = top[j] / larger(etas[g * PAIR + j], top[j] * LEAST_ETA);
                claims[g * PAIR + j] = groups->weights[g] * groups->weights[g] * etas[g * PAIR + j];
            }
        EACH_OF_PAIR inner[j] = norm[j] = worst[j] = top[j] = fill(0);
        split_rows(to, z, claims, squares, inner);
        for (int64_t g = 0; g < groups->count; g++) {
            reals sum[PAIR];
            EACH_OF_PAIR sum[j] = fill(LEAST_SQUARE);
            for (int64_t k = groups->starts[g]; k < groups->starts[g + 1]; k++)
                EACH_OF_PAIR sum[j] += squares[groups->members[k] * PAIR + j];
            EACH_OF_PAIR {
                const int64_t at = g * PAIR + j;
                const reals size = groups->weights[g] * root(sum[j]);
                norm[j] += size;
                worst[j] = larger(size * etas[at], worst[j]);
                /* The plain update is `size`. Momentum passes it by 3/4 of its last move, in logarithms. */
                const reals half = step && step / SPELL % 2 == 0 ? root(size / last[at]) : fill(1);
                etas[at] = size * half * root(half);
                last[at] = size;
                top[j] = larger(etas[at], top[j]);
            }
        }
        int is_open = 0;
        EACH_OF_PAIR {
            /* A lane that is done stays as it is, so that no draw depends on its neighbours. */
            const reals enough = low[j] * groups->ratio + LEAST_WIDTH;
            low[j] = where_above(high[j], enough, larger(inner[j] / norm[j], low[j]), low[j]);
            high[j] = where_above(high[j], enough, smaller(worst[j], high[j]), high[j]);
            is_open |= any_above(high[j], low[j] * groups->ratio + LEAST_WIDTH);
            out[j] = root(low[j] * high[j]);
        }
        if (!is_open) return;
    }
    EACH_OF_PAIR out[j] = fill(INFINITY);
}

/* Brackets the held tiles from `tile` to `stop`. One failure decides the call, so the rest is then left out. */
static void settle_overlap(const ss_held_sink *to, int64_t tile, int64_t stop) {
    reals *largest = (reals *)to->sink.largest + to->first / LANES;
    const reals *held = to->held;
    for (int64_t vector = tile * HELD; vector < stop * HELD; vector += PAIR)
        if (vector && any_above(largest[vector - 1], fill(LARGEST_REAL)))
            EACH_OF_PAIR largest[vector + j] = fill(INFINITY);
        else
            bracket_pair(to, held + vector / HELD * to->pitch * HELD + vector % HELD, largest + vector);
}

#endif
