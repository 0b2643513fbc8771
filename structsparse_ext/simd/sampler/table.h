/* The Hadamard sampler's inner loops, as one table per instruction set and precision.
 *
 * A *real* is the table's float32 or float64. `size`, the buckets in a block, is a power of two up to 8192,
 * from 64 in float64 and 128 in float32. All scratch memory is aligned to 64 bytes.
 * Each function is documented where it is defined. */
#ifndef SS_SAMPLER_TABLE_H
#define SS_SAMPLER_TABLE_H

#include <stdint.h>

#include "../entry_types.h"

#define SS_BLOCKS 4          /* independent blocks of draws; each takes 16 bits of a row's hash */
#define SS_LINE 64           /* bytes. A *panel* is as many columns as there are reals in a line. */
#define SS_MAX_STRIP 32      /* columns in two panels of float32 */
#define SS_CHUNK_ROWS 32768  /* rows that one float32 bucket sum may span */
#define SS_SHORT_COLUMN 256  /* stored entries up to which a sparse column's sums are reals throughout */

/* SplitMix64 at position `row`. In each 16 bits, the top one is a sign and the low ones a bucket. */
static inline uint64_t ss_hash(uint64_t key, uint64_t row) {
    uint64_t z = key + (row + 1) * UINT64_C(0x9E3779B97F4A7C15);
    z = (z ^ (z >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    z = (z ^ (z >> 27)) * UINT64_C(0x94D049BB133111EB);
    return z ^ (z >> 31);
}

/* A dense matrix. Strides are in bytes. */
typedef struct {
    const char *values;
    int64_t n, d, row_stride, column_stride;
    int type;
} ss_dense;

/* A row's hash, ready for addressing: 8 times its bucket in each block, and its place in a table of signs. */
typedef struct { uint16_t bucket[SS_BLOCKS], signs; } ss_code;

/* Up to two panels of dense columns, read as (x - shift) * scale * multiplier. */
typedef struct {
    const char *column[SS_MAX_STRIP];
    double shift[SS_MAX_STRIP], scale[SS_MAX_STRIP];
    double squares[SS_MAX_STRIP]; /* the result: each column's sum of squares */
    const double *multipliers;    /* one per row, or NULL */
    int64_t rows, row_stride;
    int count, type;
} ss_strip;

/* One sparse column of float32 (`single`) or float64 entries, read in the same way. */
typedef struct {
    const char *values, *indices;
    const double *multipliers;
    int64_t rows, stored;
    int single, wide;
    double shift, scale;
} ss_sparse_column;

/* A column's part in one set: sums[slot] += factor * column**2. */
typedef struct {
    double factor;
    int32_t slot;
    char opens, closes; /* whether it is the set's first column, and its last */
} ss_share;

/* Where signed sums go: into the rows of `out`, or else into the squared norms of sets. */
typedef struct {
    double *out;
    int64_t draws;
    const int64_t *starts; /* column c has the shares from starts[c] to starts[c + 1], */
    const ss_share *shares;
    int64_t first_share;   /* of which this one is shares[0] */
    const double *running; /* if not NULL, the sums are pooled after every column, times its entry here */
    void *sums;            /* reals, [slot][draw] */
    double p;
    void *largest;       /* reals, [draw]: the pool if p is infinite, */
    double *top, *total; /* and otherwise; see `pool` */
} ss_sink;

/* The signs, and one thread's memory for them. */
typedef struct {
    uint64_t key, first_row;
    int64_t size;
    void *buckets;  /* zeros: SS_BLOCKS * size lines for each panel of a strip */
    void *aside;    /* as many again, for float32 sums of more than SS_CHUNK_ROWS rows; otherwise NULL */
    void *columns;  /* size + SS_MAX_STRIP / 2 lines */
    ss_code *codes; /* room for `capacity` rows: all of them, or at least SS_CHUNK_ROWS */
    int64_t capacity, coded; /* the first `coded` hold the codes from `first_row` on */
    double *sparse; /* for sparse data, in the place of `buckets`: SS_BLOCKS * size zeros */
    double *ones;   /* for shifted sparse data: as many, from `bucket_ones`, */
    double weight;  /* and its result */
} ss_sampler;

typedef struct {
    int real_bytes;
    void (*sample_strip)(ss_sampler *, ss_strip *, const ss_sink *, int64_t);
    double (*sample_sparse)(const ss_sampler *, const ss_sparse_column *, const ss_sink *, int64_t);
    /* The rest are in the float64 tables only. */
    void (*fold_finished)(const double *, const ss_sink *, int64_t);
    double (*bucket_ones)(const ss_sampler *, const double *, int64_t);
    void (*bucket_pairs)(ss_sampler *, const ss_dense *, int64_t, double *);
    void (*finish_pairs)(double *, int64_t);
} ss_sampler_kernels;

#endif
