/* What the folds and the code that lays out their memory agree on. */
#ifndef SS_SINKS_H
#define SS_SINKS_H

#include "table.h"

/* Dense columns with few rows need no buckets, which would be nearly all empty. */
#define SS_FEW_ROWS 64
#define SS_BUCKETS_PER_ROW 16
static inline int ss_are_few(int64_t rows, int64_t size) {
    return rows <= SS_FEW_ROWS && rows * SS_BUCKETS_PER_ROW <= size;
}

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

/* The dual norm of a sum of groups' norms is found from many columns at once, which are held until then.
 *
 * A *row* holds each draw's l2 norm of some columns: of a leaf, or of those that a node has and its children lack.
 * A *node* is a root, or a group that has children. */
#define SS_HELD_STEP 64          /* draws are held in multiples of this */
#define SS_HELD_BYTES 256        /* in the widest build's tile of one row */
#define SS_SINGLE_WIDTH 0x1p-18  /* a draw's bracket in a forest, relative to its lower end */
#define SS_DOUBLE_WIDTH 0x1p-44

typedef struct {
    int64_t row;
    int64_t first_tree, stop_tree; /* those that are complete with this column */
    char opens, closes;            /* whether it is the row's first column, and its last */
} ss_held_column;

/* A tree's nodes and rows are consecutive. A node comes right after its descendants, and its rows after theirs. */
typedef struct {
    int64_t first_node, root;
    int64_t first_leaf, first_row; /* among the forest's weights of rows, and among the rows that are held */
} ss_tree;

typedef struct {
    double weight;
    int64_t rows;
    int32_t slot, parent_slot; /* of the scratch memory in which its children add up, and its parent's do */
} ss_node;

/* Groups that overlap in any way. Each row is one column. */
typedef struct {
    int64_t count;
    const int64_t *starts, *members; /* group g has the rows members[starts[g]:starts[g + 1]] */
    const int64_t *firsts, *owners;  /* row r is in the groups owners[firsts[r]:firsts[r + 1]] */
    const double *weights;
    double ratio; /* that the ends of a draw's bracket may have */
} ss_overlap;

/* A sink with neither `out` nor `starts` is the start of this. It takes the draws from `first` to `stop`, and raises
 * `largest` to their dual norms, not to the squares. A draw that cannot be found becomes infinite. */
typedef struct {
    ss_sink sink;
    int64_t first, stop;
    int64_t pitch; /* rows from one tile of draws to the next */
    void *held;    /* [tile][row] */
    void *scratch; /* zeros: two tiles for each slot of a forest, or one for each row and three for each group */
    const ss_held_column *columns;
    const ss_tree *trees;
    const ss_node *nodes;
    const void *leaf_weights;  /* reals, one for each row; 0 for a node's own columns */
    const ss_overlap *overlap; /* if not NULL, it takes the place of the trees; float64 only */
} ss_held_sink;

#endif
