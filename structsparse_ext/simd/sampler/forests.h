/* The dual norm of a forest: the least t at which the proximal step of size t leaves nothing of any tree.
 *
 * A tree's *excess* is the length that reaches its root, less t times the root's weight. It is convex and falling in t.
 * Newton's method only proposes points, and the result rests on the excess's sign at two of them.
 * docs/appendix/sampler.md counts the roundings of that sign. */
#ifndef SS_FORESTS_H
#define SS_FORESTS_H

#include <float.h>

#include "reals.h"
#include "sinks.h"

#ifdef SS_SINGLE
#define WIDTH ((real)SS_SINGLE_WIDTH)
#define LARGEST_REAL FLT_MAX
#define LEAST_LENGTH 0x1p-70f /* below the root of any positive real */
#else
#define WIDTH SS_DOUBLE_WIDTH
#define LARGEST_REAL DBL_MAX
#define LEAST_LENGTH 0x1p-540
#endif

enum {
    HELD = 4, /* vectors in a tile of draws */
    HELD_DRAWS = HELD * LANES,
    PLAIN_STEPS = 12, /* of Newton's method; after them every other step bisects */
    MOST_STEPS = 5000, /* enough to bisect across the whole range of float64 */
};

#define EACH_HELD UNROLL for (int j = 0; j < HELD; j++)

/* The excess at t for HELD vectors of draws, whose first rows are at `rows`, and minus its derivative.
 * Without `slope`, only the excess's sign is right. */
INLINE void find_excess(const ss_held_sink *to, const ss_tree *tree, const reals *const *rows, const reals *t,
                        reals *excess, reals *slope) {
    const real *leaf_weight = (const real *)to->leaf_weights + tree->first_leaf;
    int64_t at = 0;
    for (const ss_node *node = to->nodes + tree->first_node;; node++) {
        reals *below = (reals *)to->scratch + 2 * HELD * node->slot, squares[HELD], products[HELD];
        EACH_HELD {
            squares[j] = below[j];
            below[j] = fill(0);
            if (slope) products[j] = below[HELD + j];
            if (slope) below[HELD + j] = fill(0);
        }
        ROLLED for (const int64_t stop = at + node->rows * HELD; at < stop; at += HELD) {
            const reals weight = fill(*leaf_weight++);
            EACH_HELD {
                const reals left = larger(rows[j][at] - t[j] * weight, fill(0));
                squares[j] += left * left;
                if (slope) products[j] += left * weight;
            }
        }
        const reals weight = fill((real)node->weight);
        const int is_root = node == to->nodes + tree->root;
        if (is_root && !slope) {
            EACH_HELD excess[j] = squares[j] - (t[j] * weight) * (t[j] * weight);
            return;
        }
        EACH_HELD {
            const reals length = root(squares[j]);
            excess[j] = length - t[j] * weight;
            if (slope) slope[j] = weight + products[j] / larger(length, fill(LEAST_LENGTH));
        }
        if (is_root) return;
        reals *above = (reals *)to->scratch + 2 * HELD * node->parent_slot;
        EACH_HELD {
            const reals left = larger(excess[j], fill(0));
            above[j] += left * left;
            if (slope) above[HELD + j] += left * slope[j];
        }
    }
}

/* The tree's first row in one vector of the held draws. */
INLINE const reals *first_row(const ss_held_sink *to, const ss_tree *tree, int64_t vector) {
    return (const reals *)to->held + (vector / HELD * to->pitch + tree->first_row) * HELD + vector % HELD;
}

/* Raises HELD of the `vectors` of `largest` to the tree's dual norm. A draw that is still 0 starts at `start`. */
OUTLINED void raise_to_tree(const ss_held_sink *to, const ss_tree *tree, reals *largest, const int64_t *vectors,
                            reals start) {
    const reals *rows[HELD];
    reals low[HELD], high[HELD], t[HELD], guess[HELD], excess[HELD], slope[HELD];
    EACH_HELD {
        rows[j] = first_row(to, tree, vectors[j]);
        low[j] = largest[vectors[j]];
        high[j] = fill(INFINITY);
        t[j] = where_above(low[j], fill(0), low[j], start);
    }
    for (int step = 0; step < MOST_STEPS; step++) {
        int is_open = 0, overflowed = 0;
        find_excess(to, tree, rows, t, excess, slope);
        EACH_HELD {
            low[j] = where_above(excess[j], fill(0), t[j], low[j]);
            high[j] = where_above(excess[j], fill(0), high[j], smaller(t[j], high[j]));
            guess[j] = smaller(larger(t[j] + excess[j] / slope[j], low[j]), high[j]);
            /* Aiming just short of the root makes this point and the next the ends of the bracket. */
            const reals near = low[j] * (1 + WIDTH);
            reals aim = guess[j] * (1 - WIDTH / 2);
            /* Where squares underflow, the excess is a staircase, along which Newton's method would creep. */
            if (step >= PLAIN_STEPS && step % 2)
                aim = where_above(fill(INFINITY), high[j], (low[j] + high[j]) / 2, aim);
            t[j] = larger(aim, near);
            is_open |= any_above(high[j], near);
            overflowed |= any_above(excess[j], fill(LARGEST_REAL));
        }
        if (overflowed) break;
        if (is_open) continue;
        EACH_HELD largest[vectors[j]] = guess[j];
        return;
    }
    EACH_HELD largest[vectors[j]] = fill(INFINITY);
}

/* Takes a complete tree into the maximum, in the held tiles from `tile` to `stop`. */
static void settle_tree(const ss_held_sink *to, const ss_tree *tree, int64_t tile, int64_t stop) {
    reals *largest = (reals *)to->sink.largest + to->first / LANES, start = fill(0);
    int64_t raised[2 * HELD];
    int count = 0;
    for (int64_t first = tile * HELD; first < stop * HELD; first += HELD) {
        if (!any_above(largest[first], fill(0))) {
            /* This is the first tree, and other draws' results are a better start than 0. */
            int64_t vectors[HELD];
            EACH_HELD vectors[j] = first + j;
            raise_to_tree(to, tree, largest, vectors, start);
            start = fill(0);
            EACH_HELD start += largest[first + j] * (real)(1.0 / HELD);
            continue;
        }
        /* Most trees raise few draws, and one test rules the others out. */
        const reals *rows[HELD], *row = first_row(to, tree, first);
        reals t[HELD], excess[HELD];
        EACH_HELD rows[j] = row + j;
        EACH_HELD t[j] = largest[first + j];
        find_excess(to, tree, rows, t, excess, NULL);
        EACH_HELD {
            raised[count] = first + j;
            count += any_above(excess[j], fill(0));
        }
        if (count < HELD) continue;
        count -= HELD;
        raise_to_tree(to, tree, largest, raised + count, fill(0));
    }
    for (int j = count; count && j < HELD; j++) raised[j] = raised[0];
    if (count) raise_to_tree(to, tree, largest, raised, fill(0));
}

#endif
