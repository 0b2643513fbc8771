/* The fold for more open sets than the cache holds. A set's sums are fetched once for each slab of columns, and not
 * once for each member. The terms and their order are those of fold.h, and so are the roundings. */
#ifndef SS_SLABS_H
#define SS_SLABS_H

#include "powers.h"
#include "sinks.h"
#include "transform.h"

enum { TILE = 8, TILE_DRAWS = TILE * LANES };
enum { PARTS_AHEAD = 4, MEMBERS_AHEAD = 8 }; /* prefetch distances */

INLINE void prefetch_tile(const reals *tile) {
    UNROLL for (size_t k = 0; k < sizeof(reals[TILE]); k += SS_LINE) PREFETCH((const char *)tile + k);
}

/* Adds the held columns to the sets of one slab, in one tile of draws. */
static void fold_tile(const ss_slab_sink *to, int64_t slab, int64_t tile) {
    const reals *held = (const reals *)to->held + tile * (to->slab + 1) * TILE;
    reals *largest = (reals *)to->sink.largest + tile * TILE, *slots = (reals *)to->sink.sums + tile * to->slots * TILE;
    const ss_part *stop = to->parts + to->starts[slab + 1];
    const ss_member *last = to->members + to->sink.starts[to->width] - 1;
    for (const ss_part *part = to->parts + to->starts[slab]; part < stop; part++) {
        const ss_member *member = to->members + part->first, *end = member + part->count;
        reals sum[TILE], *sums = slots + part->slot * TILE;
        if (stop - part > PARTS_AHEAD) prefetch_tile(slots + part[PARTS_AHEAD].slot * TILE);
        if (part->opens) UNROLL for (int j = 0; j < TILE; j++) sum[j] = fill(0);
        else UNROLL for (int j = 0; j < TILE; j++) sum[j] = sums[j];
        ROLLED for (; member < end; member++) {
            /* The next parts' members follow this one's. The processor cannot foresee where a part ends. */
            if (last - member >= MEMBERS_AHEAD) prefetch_tile(held + member[MEMBERS_AHEAD].place * TILE);
            const reals factor = fill((real)member->factor), *column = held + member->place * TILE;
            UNROLL for (int j = 0; j < TILE; j++) {
                const reals v = pin(column[j]);
                sum[j] += v * factor * v;
            }
        }
        if (part->closes && isinf(to->sink.p)) {
            UNROLL for (int j = 0; j < TILE; j++) largest[j] = larger(sum[j], largest[j]);
            continue;
        }
        UNROLL for (int j = 0; j < TILE; j++) sums[j] = sum[j];
        if (part->closes) pool_reals((const real *)sums, 1, &to->sink, tile * TILE_DRAWS, TILE_DRAWS);
    }
}

/* Holds `size` finished draws of column c, from draw `first` on. A slab's last column folds those draws of all. */
static void hold(const reals *column, const ss_slab_sink *to, int64_t c, int64_t first, int64_t size) {
    const int64_t place = c % to->slab, start = first / TILE_DRAWS, stop = (first + size) / TILE_DRAWS;
    for (int64_t tile = start; tile < stop; tile++, column += TILE) {
        reals *held = (reals *)to->held + (tile * (to->slab + 1) + place) * TILE;
        UNROLL for (size_t k = 0; k < sizeof(reals[TILE]); k += SS_LINE) PREFETCH_FAR((char *)(held + 2 * TILE) + k);
        UNROLL for (int j = 0; j < TILE; j++) held[j] = pin(column[j]);
    }
    if (place + 1 == to->slab || c + 1 == to->width)
        for (int64_t tile = start; tile < stop; tile++) fold_tile(to, c / to->slab, tile);
}

#endif
