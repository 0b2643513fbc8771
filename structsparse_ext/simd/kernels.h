/* The inner loops, as one table per instruction set. Each is documented where it is defined. */
#ifndef SS_KERNELS_H
#define SS_KERNELS_H

#include <stdint.h>

#include "partition/table.h"
#include "sampler/table.h"
#include "solver/table.h"

#define SS_MAX_ORDERS 40  /* of `power_sums` */
#define SS_MAX_LANES 8    /* float64 lanes of the widest build */
#define SS_ROW_BLOCK 2048 /* rows of a column-major matrix whose norms are found together */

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
    const ss_partition_kernels *partition;
    const ss_sampler_kernels *sampler32, *sampler64;
    void (*moments_down)(const char *, int, int64_t, double, double, const double *, const double *, double *);
    void (*moments_across)(const char *, int, int64_t, int64_t, int64_t, const double *, const double *,
                           const double *, const double *, double *);
    void (*dots)(const char *const *, const char *const *, int64_t, int, const double *, int64_t, double *);
    void (*combine)(const char *const *, const char *const *, int64_t, int, const double *, const double *,
                    int64_t, double *);
    void (*row_norms)(const ss_dense *, const ss_sets *, double, double *, double *, int64_t);
    void (*pool)(const double *, double, int64_t, double, double *, double *);
    void (*power_sums)(const double *, int64_t, double, int, double *);
} ss_kernels;

/* The best table for this CPU, or the one named by STRUCTSPARSE_SIMD; NULL if that one cannot run. */
const ss_kernels *ss_select(void);

#endif
