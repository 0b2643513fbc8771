/* The first stage for no more rows than a block has buckets.
 *
 * Most buckets then hold one row or none. So each row is stored once, in the place of four updates of the buckets, and
 * the first stage fetches it. The rows that share a bucket are first added up, in their order, in a spare row. So the
 * sums are those of the buckets, bit for bit. */
#ifndef SS_GATHER_H
#define SS_GATHER_H

#include "scatter.h"
#include "transform.h"

/* A bucket is sign * row. Rows are named by their offsets in bytes. */
typedef struct {
    uint32_t row;
    float sign;
} source;

/* spare = earlier + next.sign * next.row */
typedef struct {
    uint32_t spare, earlier;
    source next;
} merger;

/* All of it lies in the memory of the buckets, whose first zeros say that it has not been planned. */
typedef struct {
    int64_t *planned, *counts; /* the counts are those of each block's mergers */
    source *sources;           /* [block][bucket] */
    merger *mergers;           /* [block][row] */
    reals *rows;               /* [vector of a strip][height]: the strip's rows, one of zeros, and the spare ones */
    int64_t height;
} gathering;

INLINE int gathers(int64_t rows, int64_t size) { return rows <= size; }

/* The plan takes at most 1.5 size + 1 lines, and so do the rows of each panel. A panel's buckets have 4 size. */
static gathering lay_out_gathering(const ss_sampler *sampler, int64_t rows) {
    gathering plan = {.planned = sampler->buckets, .height = rows + 1 + rows / 2};
    plan.counts = plan.planned + 1;
    plan.sources = (source *)((char *)sampler->buckets + SS_LINE);
    plan.mergers = (merger *)(plan.sources + SS_BLOCKS * sampler->size);
    plan.rows = (reals *)(plan.mergers + SS_BLOCKS * rows);
    return plan;
}

static void plan_gathering(gathering plan, const ss_code *codes, int64_t rows, int64_t size) {
    const uint32_t zeros = (uint32_t)(rows * sizeof(reals));
    for (int block = 0; block < SS_BLOCKS; block++) {
        source *sources = plan.sources + block * size;
        uint32_t last_spare = zeros;
        for (int64_t k = 0; k < size; k++) sources[k] = (source){zeros, 1};
        for (int64_t i = 0; i < rows; i++) {
            source next = {(uint32_t)(i * sizeof(reals)), (float)SIGNS[codes[i].signs + block]};
            source *bucket = sources + codes[i].bucket[block] / 8;
            if (bucket->row == zeros) {
                *bucket = next;
                continue;
            }
            const uint32_t spare = bucket->row > zeros ? bucket->row : (last_spare += sizeof(reals));
            next.sign *= bucket->sign;
            plan.mergers[block * rows + plan.counts[block]++] = (merger){spare, bucket->row, next};
            bucket->row = spare;
        }
    }
    *plan.planned = 1;
}

/* Stores a strip's rows, and finds its squares. */
static void store_rows(ss_sampler *sampler, ss_strip *strip, gathering plan) {
    const ss_code *codes = codes_of(sampler, 0, strip->rows);
    if (!*plan.planned) plan_gathering(plan, codes, strip->rows, sampler->size);
    prepare(strip);
    scatter_any(strip, (batch){0, strip->rows, sampler->size, codes, plan.rows, codes, plan.height});
}

/* The columns that follow a strip of a row-major matrix. The next strip is likely to have them, so they are fetched
 * while this one is transformed, when the memory would be idle. */
typedef struct {
    const char *row;       /* the next to fetch */
    int64_t stride, bytes; /* from one row to the next, and in a row */
    int64_t rows;          /* to fetch at a time; 0 if the strip's columns are not adjacent */
} sequel;

static sequel sequel_of(const ss_strip *strip) {
    const int64_t item = ss_item_size(strip->type), bytes = strip->count * item;
    const int64_t turns = strip->count * SS_BLOCKS;
    const char *end = strip->column[strip->count - 1] + item;
    const int adjacent = strip->count >= PANEL && end - strip->column[0] == bytes;
    /* The line in which the strip's row ends has just been read. */
    return (sequel){end + SS_LINE - 1, strip->row_stride, bytes, adjacent ? (strip->rows + turns - 1) / turns : 0};
}

/* To be called for each block of each of the strip's columns. */
INLINE void fetch_some(sequel *next) {
    ROLLED for (int64_t i = 0; i < next->rows; i++, next->row += next->stride)
        ROLLED for (int64_t k = 0; k < next->bytes; k += SS_LINE) PREFETCH_FAR(next->row + k);
}

#define STORED(offset) (*(reals *)(stored + (offset)))

/* As `spread`, for one vector of a strip's columns. */
INLINE void gather(gathering plan, int64_t rows, int vector, int block, int64_t size, reals *columns) {
    char *stored = (char *)(plan.rows + vector * plan.height);
    const merger *step = plan.mergers + block * rows, *stop = step + plan.counts[block];
    for (; step < stop; step++)
        STORED(step->spare) = STORED(step->earlier) + STORED(step->next.row) * (real)step->next.sign;
    const source *sources = plan.sources + block * size;
    ROLLED for (int64_t i = 0; i < size; i += FIRST, columns += FIRST / LANES) {
        reals v[FIRST];
        UNROLL for (int k = 0; k < FIRST; k++) v[k] = STORED(sources[i + k].row) * (real)sources[i + k].sign;
        first_levels_of(v);
        store_columns(v, size, columns);
    }
}

#endif
