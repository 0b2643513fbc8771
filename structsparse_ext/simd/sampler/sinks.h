/* What the folds and the code that lays out their memory agree on. */
#ifndef SS_SINKS_H
#define SS_SINKS_H

#include "table.h"

/* A running sum has two levels, so that a term passes few roundings. Slot 0 holds the latest columns, slot 1 those
 * before them, and slot 2 is scratch. */
#define SS_RUNNING_SLOTS 3
#define SS_RUNNING_STEP 256 /* columns after which slot 0 moves into slot 1 */

/* One set's members in one slab of columns. */
typedef struct {
    int64_t first, count; /* of the slabs' `members` */
    int32_t slot;
    char opens, closes; /* whether the set has no earlier columns, and no later ones */
} ss_part;

typedef struct {
    double factor;
    int64_t place; /* of its column in the slab */
} ss_member;

/* A sink whose `shares` are NULL is the start of this. It takes the columns from 0 to `width` in order, holds a slab
 * of them, and then adds up each part in registers. A *tile* is 8 vectors of draws. The sums are [tile][slot]. */
typedef struct {
    ss_sink sink;
    int64_t width, slab, slots; /* the columns, those in a slab, and the most open sets */
    void *held;                 /* [tile][slab + 1]; the spare column spreads the tiles over the cache's sets */
    const int64_t *starts;      /* slab s has the parts from starts[s] to starts[s + 1] */
    const ss_part *parts;
    const ss_member *members;
} ss_slab_sink;

#endif
