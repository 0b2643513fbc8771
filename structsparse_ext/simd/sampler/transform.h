/* The Walsh-Hadamard transform of each block of each column, in three stages.
 *
 * The first levels empty the buckets into columns, whose lanes are draws. The middle ones run on one column in L1.
 * The last three run in registers, on the way into the sink: see fold.h. */
#ifndef SS_TRANSFORM_H
#define SS_TRANSFORM_H

#include "reals.h"

#define USUAL_SIZE 1024 /* that of the default draws; as a constant it saves the address arithmetic */

enum {
    FIRST = LANES > 8 ? LANES : 8, /* the radix of the first stage */
    LAST = 8,
};

/* log2(radix) levels. Those in the mask `by_product` subtract as a - 1 * b, which gives the same bits and puts the
 * idle multipliers to work. */
INLINE void butterflies(reals *v, int radix, int by_product) {
    const reals one = pin(fill(1));
    UNROLL for (int level = 0; level < 4; level++)
        UNROLL for (int k = 0; k < radix; k++) {
            const int step = 1 << level;
            if (k + step >= radix || k & step) continue;
            const reals a = v[k], b = v[k + step];
            v[k] = a + b;
            v[k + step] = by_product & step ? a - one * b : a - b;
        }
}

/* Of one vector from each of FIRST buckets. v[j * LANES + c] is then vector j of column c. */
INLINE void first_levels_of(reals *v) {
    butterflies(v, FIRST, 2 | 8);
    UNROLL for (int k = 0; k < FIRST; k += LANES) transpose(v + k);
}

/* The same of FIRST lines of buckets, whose vectors are left zero. */
INLINE void first_levels(reals *lines, reals *v) {
    UNROLL for (int k = 0; k < FIRST; k++) {
        v[k] = pin(lines[k * PARTS]);
        lines[k * PARTS] = fill(0);
    }
    first_levels_of(v);
}

/* What four levels make of a 1 in bucket b, as row b, and of a -1, as row b + 16. */
#define FOUR(s, a, b) s, s * a, s * b, s * a * b
#define IMAGE(s, a, b, c, d) {{FOUR(s, a, b), FOUR(s * c, a, b), FOUR(s * d, a, b), FOUR(s * c * d, a, b)}}
#define FOUR_IMAGES(s, c, d) IMAGE(s, 1, 1, c, d), IMAGE(s, -1, 1, c, d), IMAGE(s, 1, -1, c, d), IMAGE(s, -1, -1, c, d)
#define ALL_IMAGES(s) FOUR_IMAGES(s, 1, 1), FOUR_IMAGES(s, -1, 1), FOUR_IMAGES(s, 1, -1), FOUR_IMAGES(s, -1, -1)
static const union {
    real lanes[16];
    reals vectors[16 / LANES];
} IMAGES[32] = {ALL_IMAGES(1), ALL_IMAGES(-1)};

/* The first stage's image of the sign and the bucket in the lowest 16 bits of a hash: FIRST / LANES vectors. */
INLINE const reals *image_of(uint64_t bits) { return IMAGES[(bits & (FIRST - 1)) | (bits >> 11 & 16)].vectors; }

/* Adds `value` to the buckets that `bits` names, in blocks whose first stage is done. */
INLINE void add_image(real *blocks, uint64_t size, uint64_t bits, real value) {
    const reals factor = fill(value);
    UNROLL for (int b = 0; b < SS_BLOCKS; b++, bits >>= 16) {
        reals *run = (reals *)(blocks + b * size + (bits & (size - FIRST)));
        UNROLL for (int j = 0; j < FIRST / LANES; j++) run[j] += image_of(bits)[j] * factor;
    }
}

/* Vectors from one column to the next. The odd one spreads the columns over the cache's sets. */
INLINE int64_t pitch(int64_t size) { return size / LANES + 1; }

INLINE void store_columns(const reals *v, int64_t size, reals *columns) {
    UNROLL for (int k = 0; k < FIRST; k++) columns[k % LANES * pitch(size) + k / LANES] = v[k];
}

/* The first stage for LANES columns in one block of a panel. */
INLINE void spread(reals *lines, int64_t size, reals *columns) {
    ROLLED for (int64_t i = 0; i < size; i += FIRST, lines += FIRST * PARTS, columns += FIRST / LANES) {
        reals v[FIRST];
        first_levels(lines, v);
        store_columns(v, size, columns);
    }
}

/* log2(radix) levels of `count` vectors, the first of them between vectors `step` apart. */
INLINE void pass(reals *column, int64_t count, int64_t step, int radix) {
    ROLLED for (reals *chunk = column; chunk < column + count; chunk += radix * step)
        ROLLED for (reals *at = chunk; at < chunk + step; at++) {
            reals v[16];
            UNROLL for (int k = 0; k < radix; k++) v[k] = pin(at[k * step]);
            butterflies(v, radix, 2);
            UNROLL for (int k = 0; k < radix; k++) at[k * step] = v[k];
        }
}

static void middle_levels(reals *column, int64_t size) {
    if (size == USUAL_SIZE) {
        pass(column, USUAL_SIZE / LANES, FIRST / LANES, USUAL_SIZE / FIRST / LAST);
        return;
    }
    const int64_t count = size / LANES;
    int64_t step = FIRST / LANES;
    for (; 8 * step * LAST <= count; step *= 8) pass(column, count, step, 8);
    if (4 * step * LAST == count) pass(column, count, step, 4);
    if (2 * step * LAST == count) pass(column, count, step, 2);
}

static void last_levels(reals *column, int64_t size) { pass(column, size / LANES, size / LANES / LAST, LAST); }

#endif
