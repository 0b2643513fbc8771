/* From columns of signed sums to the sink. */
#ifndef SS_FOLD_H
#define SS_FOLD_H

#include "gather.h"
#include "held.h"
#include "powers.h"
#include "scatter.h"
#include "slabs.h"
#include "transform.h"

/* What happens to sum = sums + factor * column**2. */
enum {
    UNFINISHED = 1, /* the column still lacks its last levels */
    OPENS = 2,      /* `sums` counts as zero */
    WEIGHTED = 4,   /* `factor` is not 1 */
    STORES = 8,     /* sums = sum */
    RAISES = 16,    /* largest = maximum(largest, sum), or of (earlier + sum) * running if it is also stored */
};

typedef struct {
    const reals *column, *earlier;
    reals *sums, *largest;
    real factor, running;
} folding;

INLINE void fold_as(folding f, int64_t size, int mode) {
    const int64_t step = size / LANES / LAST;
    ROLLED for (int64_t i = 0; i < step; i++) {
        reals v[LAST];
        UNROLL for (int k = 0; k < LAST; k++) v[k] = pin(f.column[i + k * step]);
        if (mode & UNFINISHED) butterflies(v, LAST, 0);
        UNROLL for (int k = 0; k < LAST; k++) {
            const int64_t at = i + k * step;
            const reals scaled = mode & WEIGHTED ? v[k] * f.factor : v[k];
            const reals sum = mode & OPENS ? scaled * v[k] : scaled * v[k] + f.sums[at];
            if (mode & STORES) f.sums[at] = sum;
            if (mode & RAISES)
                f.largest[at] = larger(mode & STORES ? (f.earlier[at] + sum) * f.running : sum, f.largest[at]);
        }
    }
}

/* A loop for each mode, so that none tests it. A factor of 1 is worth its own only at the usual size. */
static void fold(folding f, int64_t size, int mode) {
#define CASE(size, mode) case mode: fold_as(f, size, mode); return;
#define CASES(size, mode) CASE(size, mode | STORES) CASE(size, mode | RAISES) CASE(size, mode | STORES | RAISES)
#define ALL_CASES(size, mode) CASES(size, mode) CASES(size, mode | OPENS)
    if (size == USUAL_SIZE) switch (mode) {
        ALL_CASES(USUAL_SIZE, UNFINISHED) ALL_CASES(USUAL_SIZE, UNFINISHED | WEIGHTED)
    }
    switch (mode | WEIGHTED) { ALL_CASES(size, UNFINISHED | WEIGHTED) ALL_CASES(size, WEIGHTED) }
}

/* Follows the fold of column c into a running sum. */
static void carry_on(const ss_sink *sink, int64_t c, int64_t first, int64_t size) {
    const int64_t slot = sink->draws / LANES;
    reals *latest = (reals *)sink->sums + first / LANES, *earlier = latest + slot, *whole = earlier + slot;
    if (!isinf(sink->p)) {
        for (int64_t i = 0; i < size / LANES; i++) whole[i] = earlier[i] + latest[i];
        pool_reals((const real *)whole, sink->running[c], sink, first, size);
    }
    if ((c + 1) % SS_RUNNING_STEP == 0) move_buckets(latest, earlier, size / LANES);
}

/* Gives `size` draws of column c, from draw `first` on, to each set that holds it. */
static void share_out(const reals *column, int unfinished, const ss_sink *sink, int64_t c, int64_t first,
                      int64_t size) {
    if (is_held(sink)) {
        hold_row(column, (const ss_held_sink *)sink, c, first, size);
        return;
    }
    if (!sink->shares) {
        hold(column, (const ss_slab_sink *)sink, c, first, size);
        return;
    }
    const double running = sink->running ? sink->running[c] : 1;
    for (int64_t k = sink->starts[c]; k < sink->starts[c + 1]; k++) {
        const ss_share share = sink->shares[k - sink->first_share];
        const int pools = share.closes || sink->running, raises = pools && isinf(sink->p);
        real *sums = (real *)sink->sums + share.slot * sink->draws + first;
        const reals *earlier = sink->running ? (const reals *)(sums + sink->draws) : NULL;
        reals *largest = (reals *)((real *)sink->largest + first);
        const folding f = {column, earlier, (reals *)sums, largest, share.factor, running};
        fold(f, size,
             unfinished * UNFINISHED | share.opens * OPENS | (share.factor != 1) * WEIGHTED | raises * RAISES |
                 (!raises || sink->running) * STORES);
        if (sink->running) carry_on(sink, c, first, size);
        else if (pools && !raises) pool_reals(sums, 1, sink, first, size);
    }
}

/* Completes one block of column c, which has had its first stage, and sends it to the sink. */
static void finish(reals *column, int64_t size, const ss_sink *sink, int64_t c, int block) {
    const int fused = sink->shares && sink->starts[c + 1] - sink->starts[c] == 1;
    if (!takes(sink, block * size, size)) return;
    middle_levels(column, size);
    if (!fused) last_levels(column, size);
    if (!sink->out) {
        share_out(column, fused, sink, c, block * size, size);
        return;
    }
    double *out = sink->out + c * sink->draws + block * size;
    for (int64_t i = 0; i < size; i++) out[i] = ((const real *)column)[i];
}

/* Each entry adds its image under the first stage, as in a short sparse column, so all the work stays in L1. */
static void sample_few_rows(ss_sampler *sampler, ss_strip *strip, const ss_sink *sink, int64_t first) {
    const int64_t size = sampler->size, rows = strip->rows;
    const ss_code *codes = codes_of(sampler, 0, rows);
    real entries[2 * PANEL][SS_FEW_ROWS], *column = sampler->columns;
    const reals zeros = pin(fill(0)); /* or the compiler would call memset, which is slow to start */
    for (int c = 0; c < strip->count; c++) strip->squares[c] = read_column(strip, c, entries[c]);
    for (int block = 0; block < SS_BLOCKS; block++) {
        if (!takes(sink, block * size, size)) continue;
        reals *runs[SS_FEW_ROWS];
        const reals *images[SS_FEW_ROWS];
        for (int64_t i = 0; i < rows; i++) {
            const uint64_t bits = ss_bits_of(codes[i], block);
            runs[i] = (reals *)(column + (bits & (size - FIRST)));
            images[i] = image_of(bits);
        }
        for (int c = 0; c < strip->count; c++) {
            UNROLL for (int64_t j = 0; j < size / LANES; j++) ((reals *)column)[j] = zeros;
            for (int64_t i = 0; i < rows; i++)
                UNROLL for (int j = 0; j < FIRST / LANES; j++) runs[i][j] += images[i][j] * entries[c][i];
            finish((reals *)column, size, sink, first + c, block);
        }
    }
}

/* Finishes one block of the sampler's LANES columns, which are the strip's from column c on. */
static void finish_lanes(const ss_sampler *sampler, const ss_strip *strip, const ss_sink *sink, int64_t first, int c,
                         int block, sequel *next) {
    for (int k = 0; k < LANES && c + k < strip->count; k++) {
        if (next) fetch_some(next);
        finish((reals *)sampler->columns + k * pitch(sampler->size), sampler->size, sink, first + c + k, block);
    }
}

static void sample_gathered(ss_sampler *sampler, ss_strip *strip, const ss_sink *sink, int64_t first) {
    const int64_t size = sampler->size;
    const gathering plan = lay_out_gathering(sampler, strip->rows);
    sequel next = sequel_of(strip);
    store_rows(sampler, strip, plan);
    for (int vector = 0; vector * LANES < strip->count; vector++)
        for (int block = 0; block < SS_BLOCKS; block++) {
            if (!takes(sink, block * size, size)) continue;
            if (size == USUAL_SIZE) gather(plan, strip->rows, vector, block, USUAL_SIZE, sampler->columns);
            else gather(plan, strip->rows, vector, block, size, sampler->columns);
            finish_lanes(sampler, strip, sink, first, vector * LANES, block, &next);
        }
}

/* The buckets are left zero. */
static void sample_scattered(ss_sampler *sampler, ss_strip *strip, const ss_sink *sink, int64_t first) {
    const int64_t size = sampler->size;
    scatter(sampler, strip);
    for (int panel = 0; panel * PANEL < strip->count; panel++)
        for (int block = 0; block < SS_BLOCKS; block++) {
            reals *lines = (reals *)sampler->buckets + (panel * SS_BLOCKS + block) * size * PARTS;
            if (!takes(sink, block * size, size)) {
                memset(lines, 0, size * SS_LINE);
                continue;
            }
            for (int part = 0; part < PARTS; part++) {
                if (size == USUAL_SIZE) spread(lines + part, USUAL_SIZE, sampler->columns);
                else spread(lines + part, size, sampler->columns);
                finish_lanes(sampler, strip, sink, first, panel * PANEL + part * LANES, block, NULL);
            }
        }
}

/* Samples a strip, whose first column is the sink's column `first`. All of a sampler's strips have the same rows. */
static void sample_strip(ss_sampler *sampler, ss_strip *strip, const ss_sink *sink, int64_t first) {
    if (ss_are_few(strip->rows, sampler->size)) sample_few_rows(sampler, strip, sink, first);
    else if (gathers(strip->rows, sampler->size)) sample_gathered(sampler, strip, sink, first);
    else sample_scattered(sampler, strip, sink, first);
}

#ifndef SS_SINGLE
/* Sends all the draws of column c, aligned and a multiple of 64, to the sink's sets. */
static void fold_finished(const double *column, const ss_sink *sink, int64_t c) {
    share_out((const reals *)column, 0, sink, c, 0, sink->draws);
}
#endif

#endif
