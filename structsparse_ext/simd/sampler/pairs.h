/* Quadratic forms in the signs. Entry (i, k) of a matrix belongs in bucket a_i ^ a_k, with the sign s_i * s_k.
 *
 * A panel of rows i is scattered by k, as if they were columns of dense data, and each then moves by its a_i. After the
 * first stage of the transform, the low bits of that move are a pattern of signs, and the high bits an xor of the
 * position. */
#include "scatter.h"
#include "transform.h"

#define SHORT_ROW 192 /* entries up to which a row is not worth its share of a pass over the buckets */

/* Adds the entries above the diagonal in a strip of a tile's rows, and left of column `stop`, one at a time.
 * The first row meets the diagonal in column `diagonal`. */
static void add_pairs(const ss_sampler *sampler, const ss_strip *rows, int64_t diagonal, int64_t stop, double *tables) {
    const uint64_t key = sampler->key, first_row = sampler->first_row, size = sampler->size;
    uint64_t row_bits[PANEL];
    for (int c = 0; c < rows->count; c++) row_bits[c] = ss_hash(key, first_row + diagonal + c);
    for (int64_t k = diagonal < 0 ? 0 : diagonal; k < stop; k++) {
        const uint64_t bits = ss_hash(key, first_row + k);
        for (int c = 0; c < rows->count && diagonal + c < k; c++)
            add_image(tables, size, bits ^ row_bits[c], read_real(rows->column[c] + k * rows->row_stride, rows->type));
    }
}

/* Empties the buckets into `tables`. The panel holds `count` rows from `row` on, counted like the hash's. */
static void move_pairs(const ss_sampler *sampler, uint64_t row, int count, double *tables) {
    enum { RUN = FIRST / LANES };
    const int64_t size = sampler->size;
    for (int block = 0; block < SS_BLOCKS; block++)
        for (int part = 0; part < PARTS; part++) {
            reals *lines = (reals *)sampler->buckets + block * size * PARTS + part, images[LANES][RUN];
            uint64_t moves[LANES];
            for (int k = 0; k < LANES; k++) {
                const uint64_t bits = ss_hash(sampler->key, row + part * LANES + k) >> 16 * block;
                for (int j = 0; j < RUN; j++)
                    images[k][j] = part * LANES + k < count ? image_of(bits)[j] : fill(0);
                moves[k] = bits & (size - FIRST);
            }
            ROLLED for (int64_t i = 0; i < size; i += FIRST) {
                reals v[FIRST];
                first_levels(lines + i * PARTS, v);
                UNROLL for (int k = 0; k < FIRST; k++) {
                    reals *run = (reals *)(tables + block * size + (i ^ moves[k % LANES]));
                    run[k / LANES] += v[k] * images[k % LANES][k / LANES];
                }
            }
        }
}

/* Adds a tile's entries above the diagonal to `tables`, [block][bucket], whose first stage is done. The tile's columns
 * are the sampler's rows, and its first row meets the diagonal in column `diagonal`, which may lie outside it.
 * Its rows are contiguous. */
static void bucket_pairs(ss_sampler *sampler, const ss_dense *tile, int64_t diagonal, double *tables) {
    for (int64_t first = 0; first < tile->n && diagonal + first + 1 < tile->d; first += PANEL) {
        const int count = tile->n - first < PANEL ? (int)(tile->n - first) : PANEL;
        const int64_t meets = diagonal + first, clear = meets + PANEL < 0 ? 0 : meets + PANEL;
        ss_strip rows = {.rows = tile->d, .row_stride = tile->column_stride, .count = count, .type = tile->type};
        for (int c = 0; c < count; c++) {
            rows.column[c] = tile->values + (first + c) * tile->row_stride;
            rows.scale[c] = 1;
        }
        const int is_short = tile->d - clear <= SHORT_ROW;
        add_pairs(sampler, &rows, meets, is_short ? tile->d : clear, tables);
        if (is_short) continue;
        const ss_code *codes = codes_of(sampler, 0, tile->d);
        prepare(&rows);
        scatter_batch(&rows, (batch){clear, tile->d - clear, sampler->size, codes + clear, sampler->buckets, NULL, 0});
        move_pairs(sampler, sampler->first_row + meets, count, tables);
    }
}

/* The other stages of the tables' transform. */
static void finish_pairs(double *tables, int64_t size) {
    for (int block = 0; block < SS_BLOCKS; block++) {
        middle_levels((reals *)(tables + block * size), size);
        last_levels((reals *)(tables + block * size), size);
    }
}
