/* Sparse columns, one at a time, in L1.
 *
 * An entry of a short column adds its image under the first stage, which costs about as much as adding it to one
 * bucket. Other columns fill float64 buckets, and only those are rounded to reals. */
#include "fold.h"

INLINE int64_t row_of(ss_sparse_column x, int64_t k) {
    return x.wide ? ((const int64_t *)x.indices)[k] : ((const int32_t *)x.indices)[k];
}

/* Writes the first stage of a column with no shift, as [block][bucket], and returns its sum of squares. */
INLINE double add_images(const ss_sampler *sampler, ss_sparse_column x, uint64_t size) {
    const uint64_t key = sampler->key, first_row = sampler->first_row;
    real *columns = sampler->columns;
    double squares = 0;
    memset(columns, 0, SS_BLOCKS * size * sizeof(real));
    for (int64_t k = 0; k < x.stored; k++) {
        const int64_t row = row_of(x, k);
        double value = read_real(x.values + k * (x.single ? 4 : 8), x.single) * x.scale;
        if (x.multipliers) value *= x.multipliers[row];
        squares += value * value;
        add_image(columns, size, ss_hash(key, first_row + row), (real)value);
    }
    return squares;
}

/* buckets[block, bucket of row] += sign of row * value */
INLINE void add_entry(double *buckets, uint64_t size, uint64_t bits, double value) {
    const double both[2] = {value, -value};
    UNROLL for (int b = 0; b < SS_BLOCKS; b++, bits >>= 16)
        buckets[b * size + (bits & (size - 1))] += both[bits >> 15 & 1];
}

/* Adds a column to the float64 buckets, and returns its sum of squares. */
static double bucket_sparse(const ss_sampler *sampler, ss_sparse_column x) {
    const uint64_t key = sampler->key, first_row = sampler->first_row, size = sampler->size;
    /* A full column is shifted entry by entry, which avoids cancellation. The others are shifted through `ones`. */
    const int by_ones = x.shift != 0 && x.stored < x.rows;
    const double inner_shift = by_ones ? 0 : x.shift;
    double *buckets = sampler->sparse, squares = 0, weight = 0;
    for (int64_t k = 0; k < x.stored; k++) {
        const int64_t row = row_of(x, k);
        const double multiplier = x.multipliers ? x.multipliers[row] : 1;
        const double entry = read_real(x.values + k * (x.single ? 4 : 8), x.single);
        const double centred = (entry - x.shift) * x.scale * multiplier;
        add_entry(buckets, size, ss_hash(key, first_row + row), (entry - inner_shift) * x.scale * multiplier);
        squares += centred * centred;
        weight += multiplier * multiplier;
    }
    if (!by_ones) return squares;
    const double zero = -x.shift * x.scale;
    for (uint64_t k = 0; k < SS_BLOCKS * size; k += DOUBLES)
        dstore(buckets + k, dload(buckets + k) + dload(sampler->ones + k) * zero);
    /* The other rows' weight is a difference, which may cancel; the limits need at least its true value. */
    const double error_bound = x.multipliers ? (double)x.stored * 0x1p-52 * sampler->weight : 0;
    return squares + ((sampler->weight > weight ? sampler->weight - weight : 0) + error_bound) * zero * zero;
}

/* The first stage of one block of float64 buckets, which are left zero. */
static void spread_alone(double *buckets, int64_t size, reals *column) {
    ROLLED for (int64_t i = 0; i < size; i += FIRST) {
        reals v[FIRST / LANES];
        UNROLL for (int k = 0; k < FIRST / LANES; k++) {
            doubles halves[HALVES];
            UNROLL for (int h = 0; h < HALVES; h++, buckets += DOUBLES) {
                halves[h] = dload(buckets);
                dstore(buckets, dfill(0));
            }
            v[k] = narrow(halves);
            UNROLL for (int level = 0; level < 4; level++)
                if (1 << level < LANES) v[k] = v[k] * image_of(1 << level)[0] + exchange(v[k], 1 << level);
        }
        butterflies(v, FIRST / LANES, 0);
        UNROLL for (int k = 0; k < FIRST / LANES; k++) *column++ = v[k];
    }
}

/* Samples the sink's column c, and returns its sum of squares. */
static double sample_sparse(const ss_sampler *sampler, const ss_sparse_column *x, const ss_sink *sink, int64_t c) {
    const int64_t size = sampler->size;
    const int is_short = x->stored <= SS_SHORT_COLUMN && x->shift == 0;
    const double squares = !is_short             ? bucket_sparse(sampler, *x)
                           : size == USUAL_SIZE ? add_images(sampler, *x, USUAL_SIZE)
                                                : add_images(sampler, *x, size);
    for (int block = 0; block < SS_BLOCKS; block++) {
        reals *column = (reals *)sampler->columns + (is_short ? block * size / LANES : 0);
        if (!is_short) spread_alone(sampler->sparse + block * size, size, column);
        finish(column, size, sink, c, block);
    }
    return squares;
}

#ifndef SS_SINGLE
/* Adds a column of the multipliers, or of ones, to the sampler's `ones`. Returns its sum of squares. */
static double bucket_ones(const ss_sampler *sampler, const double *multipliers, int64_t rows) {
    double weight = 0;
    for (int64_t i = 0; i < rows; i++) {
        const double multiplier = multipliers ? multipliers[i] : 1;
        add_entry(sampler->ones, sampler->size, ss_hash(sampler->key, sampler->first_row + i), multiplier);
        weight += multiplier * multiplier;
    }
    return weight;
}
#endif
