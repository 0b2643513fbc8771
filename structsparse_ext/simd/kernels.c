/* Compiled once per instruction set, which SS_BUILD names. */
#include "kernels.h"

#include "hadamard.h"
#include "products.h"
#include "reductions.h"

#define TABLE_(build) const ss_kernels ss_##build = {#build,
#define TABLE(build) TABLE_(build)

TABLE(SS_BUILD)
    moments_down, moments_across, dots, combine, expand, narrow, square_rows, sum_sets, pool,
    scatter, spread, pack, gather, transform, fold,
};
