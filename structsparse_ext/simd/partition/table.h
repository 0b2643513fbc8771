/* The group Lasso norm and its proximal step, for groups that hold each column once. */
#ifndef SS_PARTITION_H
#define SS_PARTITION_H

#include <stdint.h>

typedef struct {
    int64_t count;
    int64_t size; /* of every group, if they are alike and `members` is NULL; otherwise 0 */
    const int64_t *starts;
    const int64_t *members; /* NULL for 0, 1, 2, ... */
    const double *weights;  /* in [0, inf] */
    int even;               /* the weights are all alike, and only the first few are read */
    double lightest;        /* the least positive weight */
    double heaviest;        /* the largest finite one */
} ss_partition;

/* Vectors hold floats if `single`, and otherwise doubles. The arithmetic is always in doubles. */
typedef struct {
    /* sum(weights * lengths); NaN unless v is finite */
    double (*norm)(const ss_partition *, const void *v, int single);
    void (*lengths)(const ss_partition *, const void *v, int single, double *out);
    /* `out` may be v. Returns 0, with `out` partly written, unless v is finite. */
    int (*shrink)(const ss_partition *, const void *v, int single, double step, void *out);
} ss_partition_kernels;

#endif
