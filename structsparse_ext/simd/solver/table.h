/* The solver's inner loops, as one table per instruction set. Each is documented where it is defined. */
#ifndef SS_SOLVER_TABLE_H
#define SS_SOLVER_TABLE_H

#include <stdint.h>

#include "../entry_types.h"

#define SS_FLOAT_PADDING 16 /* float32 vectors are padded with zeros to a multiple of this length */
#define SS_VECTORS 8        /* that a pass over X takes at once */
#define SS_PANEL 8          /* columns that a sweep takes at once for many outputs */
#define SS_SKETCH_PANEL 64  /* columns of a sketch that are stored together, row by row */
#define SS_SKETCH_RANGE 127
#define SS_SKETCH_ROWS 1024 /* the longest sum that a sketch's product takes in float32 */
#define SS_BYTE_DEPTH 128   /* the same for a product with a matrix of bytes, */
#define SS_BYTE_STRIP 4096  /* which takes up to so many columns at once */

/* Contiguous runs of entries of one type: a dense matrix's columns, or its rows. */
typedef struct {
    const char *const *at; /* each run's address, or NULL if run c is at base + c * stride */
    const char *base;
    int64_t stride, count, length;
    const double *shifts; /* subtracted from the entries: one per run, */
    const double *along;  /* or one per position in a run. Either may be NULL. */
    int type;
} ss_runs;

/* Columns of bytes, for the sweeps. Column j is (at[j] - shifts[j]) * scales[j], and its shift is a whole number. */
typedef struct {
    const char *const *at;
    const double *shifts, *scales;
    int64_t length;
    int type;
} ss_byte_cache;

/* A CSR matrix, in SciPy's usual types. */
typedef struct {
    const int32_t *starts, *columns;
    const double *values;
} ss_rows;

typedef struct {
    /* exact.h */
    void (*dots)(const ss_runs *, int64_t, int64_t, const double *, double *);
    void (*combine)(const ss_runs *, int64_t, int64_t, const double *, int64_t, int64_t, double *);
    double (*dot)(const double *, const double *, int64_t);
    double (*weighted_sizes)(const double *, const double *, int64_t);
    void (*sums)(const double *, int64_t, double *);
    void (*clipped_step)(double *, double, const double *, const double *, const double *, int64_t);
    /* several.h */
    void (*dots_several)(const ss_runs *, int64_t, int64_t, const double *const *, int64_t, double *const *);
    void (*combine_several)(const ss_runs *, int64_t, int64_t, const double *const *, int64_t, int64_t, int64_t,
                            double *const *);
    void (*rotate)(double *, double *, int64_t, double, double);
    /* rows.h */
    void (*rows_times)(const ss_rows *, int64_t, int64_t, const double *, const double *, int64_t, double *const *);
    void (*rows_correlate)(const ss_rows *, int64_t, int64_t, const double *const *, int64_t, double *, double *);
    /* strided.h */
    void (*strided_dots)(const ss_runs *, int64_t, int64_t, int64_t, const double *, double *);
    void (*strided_combine)(const ss_runs *, int64_t, int64_t, int64_t, const double *, int64_t, int64_t, double *);
    /* cached.h */
    int (*narrow)(const char *, int, int64_t, double, double, float *);
    void (*cached_dots)(const float *const *, const int64_t *, const int64_t *, int64_t, const float *, int64_t,
                        double *);
    void (*cached_add)(const float *const *, const int64_t *, int64_t, const double *, const float *, int64_t, float *);
    void (*cached_moments)(const float *, const float *, const float *, const float *, int64_t, double *);
    double (*weighted_squares)(const float *, const float *, int64_t);
    /* panels.h */
    void (*cached_dots_several)(const float *const *, const int64_t *, int64_t, const float *, int64_t, int64_t,
                                int64_t, double *);
    void (*cached_add_several)(const float *const *, const int64_t *, int64_t, const double *, const float *, int64_t,
                               int64_t, int64_t, float *);
    /* scans.h */
    int64_t (*list_above)(const double *, const double *, double, int64_t, int64_t *);
    void (*scaled_sizes)(const double *, const double *, int64_t, double *);
    void (*add_multiple)(double *, double, const double *, int64_t);
    void (*add_unstamped)(double *, const double *, const int64_t *, int64_t, int64_t);
    void (*follow_trend)(const double *, double, int64_t, double *, double *);
    /* sketch.h */
    void (*sketch_rows)(const ss_runs *, int64_t, int64_t, double *, int8_t *);
    void (*sketch_columns)(const ss_runs *, int64_t, int64_t, double *, int8_t *);
    void (*sketch_product)(const int8_t *, const float *, int64_t, double *);
    /* bytes.h */
    void (*byte_dots)(const ss_byte_cache *, const int64_t *, const int64_t *, int64_t, const float *, double *);
    void (*byte_add)(const ss_byte_cache *, const int64_t *, int64_t, const double *, const float *, float *);
    void (*byte_moments)(const ss_byte_cache *, int64_t, int64_t, const float *, const float *, double *);
    void (*byte_rows_product)(const ss_runs *, int64_t, int64_t, const float *, double *);
    void (*byte_columns_product)(const ss_runs *, int64_t, int64_t, const float *, double *);
    /* blocks.h */
    void (*project)(const double *, int64_t, int64_t, const double *, const double *, double *, double *);
    void (*expand)(const double *, int64_t, int64_t, const double *, double *);
    double (*shrink)(double *, const double *, int64_t, double, double);
    /* elementary.h */
    void (*exponentials)(const double *, double, int64_t, double *);
    double (*weighted_logs)(const double *, double, const double *, int64_t);
    /* logistic.h */
    void (*logistic_moments)(const double *, double, double, const double *, const double *, int64_t, double *,
                             double *);
    double (*logistic_derivatives)(const double *, double, double, const double *, const double *, int64_t, double *,
                                   double *);
    double (*logistic_value)(const double *, double, const double *, const double *, int64_t);
    double (*entropy)(const double *, double, const double *, int64_t);
    /* poisson.h */
    double (*highest)(const double *, const double *, int64_t);
    double (*poisson_derivatives)(const double *, double, double, const double *, const double *, const double *,
                                  int64_t, double *, double *);
    double (*poisson_dual)(const double *, double, const double *, const double *, const double *, int64_t);
    /* tweedie.h */
    void (*tweedie_terms)(const double *, double, double, double, const double *, const double *, int64_t, double *,
                          double *, double *);
    double (*tweedie_derivatives)(const double *, double, double, const double *, const double *, const double *,
                                  int64_t, double *, double *);
    double (*tweedie_dual)(const double *, double, const double *, double, double, const double *, const double *,
                           const double *, int64_t);
    /* binomial.h */
    void (*binomial_moments)(const double *, double, double, const double *, const double *, int64_t, double *,
                             double *);
    double (*binomial_derivatives)(const double *, double, double, const double *, const double *, const double *,
                                   int64_t, double *, double *);
    double (*binomial_dual)(const double *, double, const double *, const double *, const double *, int64_t);
} ss_solver_kernels;

#endif
