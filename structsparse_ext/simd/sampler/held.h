/* The fold for sums of groups' norms, which holds rows until a tree is complete. */
#ifndef SS_HELD_H
#define SS_HELD_H

#include "forests.h"

#ifndef SS_SINGLE
#include "overlaps.h"
#endif

INLINE int is_held(const ss_sink *sink) { return !sink->out && !sink->starts; }

/* Whether the sink wants any of `size` draws from `first` on. */
INLINE int takes(const ss_sink *sink, int64_t first, int64_t size) {
    const ss_held_sink *to = (const ss_held_sink *)sink;
    return !is_held(sink) || (first < to->stop && to->first < first + size);
}

/* Adds `size` finished draws of column c, from draw `first` on, to its row, and settles what that completes. */
static void hold_row(const reals *column, const ss_held_sink *to, int64_t c, int64_t first, int64_t size) {
    const ss_held_column place = to->columns[c];
    const int64_t start = first > to->first ? first : to->first;
    const int64_t end = first + size < to->stop ? first + size : to->stop;
    const int64_t tile = (start - to->first) / HELD_DRAWS, stop = (end - to->first) / HELD_DRAWS;
    const int64_t step = to->pitch * HELD;
    reals *row = (reals *)to->held + tile * step + place.row * HELD;
    column += (start - first) / LANES;
    for (int64_t k = tile; k < stop; k++, row += step, column += HELD)
        if (place.opens && place.closes) EACH_HELD row[j] = larger(column[j], -column[j]);
        else if (place.opens) EACH_HELD row[j] = column[j] * column[j];
        else if (place.closes) EACH_HELD row[j] = root(row[j] + column[j] * column[j]);
        else EACH_HELD row[j] += column[j] * column[j];
#ifndef SS_SINGLE
    if (to->overlap && place.stop_tree) {
        settle_overlap(to, tile, stop);
        return;
    }
#endif
    for (int64_t tree = place.first_tree; tree < place.stop_tree; tree++) settle_tree(to, to->trees + tree, tile, stop);
}

#endif
