/* Sparse columns, one at a time, in float64 buckets that stay in L1.
 *
 * An entry adds its image under the first three levels to a run of eight buckets, which costs about as much as adding
 * it to one bucket. Only the sums are rounded to reals. */
#include "fold.h"

/* runs[block] += sign of row * value * (image of the row's bucket) */
INLINE void add_entry(double *runs, uint64_t size, uint64_t bits, double value) {
    UNROLL for (int b = 0; b < SS_BLOCKS; b++, bits >>= 16) {
        doubles *run = (doubles *)(runs + b * size + (bits & (size - 8)));
        UNROLL for (int k = 0; k < 8 / DOUBLES; k++) run[k] += dload(image_of(bits) + k * DOUBLES) * value;
    }
}

/* Returns the column's sum of squares. `plain` says that there is no shift and no multiplier. */
INLINE double bucket_sparse(const ss_sampler *sampler, ss_sparse_column x, int single, int wide, int plain) {
    const uint64_t key = sampler->key, first_row = sampler->first_row, size = sampler->size;
    /* A full column is shifted entry by entry, which avoids cancellation. The others are shifted through `ones`. */
    const int by_ones = !plain && x.shift != 0 && x.stored < x.rows;
    double *runs = sampler->runs, squares = 0, weight = 0;
    for (int64_t k = 0; k < x.stored; k++) {
        const int64_t row = wide ? ((const int64_t *)x.indices)[k] : ((const int32_t *)x.indices)[k];
        const double multiplier = !plain && x.multipliers ? x.multipliers[row] : 1;
        const double entry = read_one(x.values + k * (single ? 4 : 8), single);
        const double centred = (plain ? entry : entry - x.shift) * x.scale * multiplier;
        add_entry(runs, size, ss_hash(key, first_row + row), by_ones ? entry * x.scale * multiplier : centred);
        squares += centred * centred;
        weight += multiplier * multiplier;
    }
    if (!by_ones) return squares;
    const double zero = -x.shift * x.scale;
    for (uint64_t k = 0; k < SS_BLOCKS * size / DOUBLES; k++) ((doubles *)runs)[k] += ((doubles *)sampler->ones)[k] * zero;
    return squares + (sampler->weight > weight ? sampler->weight - weight : 0) * zero * zero;
}

/* Completes the first stage of one block, whose runs are left zero. */
INLINE void narrow_runs(doubles *runs, int64_t size, reals *column) {
    enum { STEP = FIRST / DOUBLES };
    ROLLED for (int64_t i = 0; i < size; i += FIRST, runs += STEP) {
        doubles v[STEP];
        UNROLL for (int k = 0; k < STEP; k++) {
            v[k] = FIRST == 8 ? runs[k] : k ? runs[0] - runs[1] : runs[0] + runs[1];
        }
        UNROLL for (int k = 0; k < STEP; k++) runs[k] = dfill(0);
        UNROLL for (int k = 0; k < STEP; k += HALVES) *column++ = narrow(v + k);
    }
}

/* Samples the sink's column c, and returns its sum of squares. */
static double sample_sparse(const ss_sampler *sampler, const ss_sparse_column *x, const ss_sink *sink, int64_t c) {
    const int usual = !x->single && !x->wide && !x->multipliers && x->shift == 0;
    const double squares = usual ? bucket_sparse(sampler, *x, 0, 0, 1) : bucket_sparse(sampler, *x, x->single, x->wide, 0);
    for (int block = 0; block < SS_BLOCKS; block++) {
        narrow_runs((doubles *)(sampler->runs + block * sampler->size), sampler->size, sampler->columns);
        finish(sampler->columns, sampler->size, sink, c, block);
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
