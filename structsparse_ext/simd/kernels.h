/* The inner loops, as one table per instruction set. Each is documented where it is defined. */
#ifndef SS_KERNELS_H
#define SS_KERNELS_H

#include <stdint.h>

#include "solver/table.h"

#define SS_BLOCKS 4    /* independent blocks of draws; each takes 16 bits of a row's hash */
#define SS_PANEL 8     /* columns that share a cache line of buckets */
#define SS_MAX_TILE 64 /* columns bucketed in one pass */
#define SS_PAD 8       /* keeps power-of-two strides out of one cache set */

/* SplitMix64 at position `row`. In each 16 bits, the top one is a sign and the low ones a bucket. */
static inline uint64_t ss_hash(uint64_t key, uint64_t row) {
    uint64_t z = key + (row + 1) * UINT64_C(0x9E3779B97F4A7C15);
    z = (z ^ (z >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    z = (z ^ (z >> 27)) * UINT64_C(0x94D049BB133111EB);
    return z ^ (z >> 31);
}

/* Dense columns, read as (x - shift) * scale * multiplier. */
typedef struct {
    const char *column[SS_MAX_TILE];
    double shift[SS_MAX_TILE], scale[SS_MAX_TILE], squares[SS_MAX_TILE];
    const double *multipliers; /* one per row, or NULL */
    int64_t rows, row_stride, first_row;
    int panels, single;
} ss_tile;

/* How one block's buckets come from packed lines, each given by its offset. */
typedef struct { int64_t line; double sign; } ss_term;
typedef struct { int32_t to, left; ss_term right; } ss_sum; /* to = left + right */
typedef struct {
    ss_term *buckets;
    ss_sum *sums; /* for the buckets that hold several rows */
    int64_t count;
} ss_route;

/* Set g holds members[starts[g]:starts[g + 1]]. */
typedef struct {
    const int64_t *starts, *members;
    const double *factors; /* one per member, or NULL */
    const double *scales;  /* one per set */
    int64_t count;
    int cumulative; /* each set also holds all the sets before it */
} ss_sets;

typedef struct {
    const char *name;
    const ss_solver_kernels *solver;
    void (*moments_down)(const char *, int, int64_t, double, double, const double *, const double *, double *);
    void (*moments_across)(const char *, int, int64_t, int64_t, int64_t, const double *, const double *,
                           const double *, const double *, double *);
    void (*dots)(const char *const *, const char *const *, int64_t, int, const double *, int64_t, double *);
    void (*combine)(const char *const *, const char *const *, int64_t, int, const double *, const double *,
                    int64_t, double *);
    void (*square_rows)(const char *const *, int, int64_t, int64_t, double *, double *);
    void (*sum_sets)(const double *, const ss_sets *, double *, double *);
    void (*pool)(const double *, double, int64_t, double, double *, double *);
    void (*scatter)(ss_tile *, uint64_t, int64_t, double *);
    void (*spread)(double *, int64_t, double *);
    void (*pack)(ss_tile *, double *);
    void (*gather)(double *, const ss_route *, int64_t, double *, const char *, int64_t, int64_t);
    void (*transform)(double *, int64_t);
    void (*fold)(double *, int64_t, int, double, const double *, double *, int);
} ss_kernels;

/* The best table for this CPU, or the one named by STRUCTSPARSE_SIMD; NULL if that one cannot run. */
const ss_kernels *ss_select(void);

#endif
