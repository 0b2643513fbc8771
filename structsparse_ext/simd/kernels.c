/* Compiled once per instruction set, which SS_BUILD names. */
#include "kernels.h"

#include "products.h"
#include "reductions.h"

extern const ss_solver_kernels SS_NAMED(ss_solver_, SS_BUILD);
extern const ss_partition_kernels SS_NAMED(ss_partition_, SS_BUILD);
extern const ss_sampler_kernels SS_NAMED(ss_sampler32_, SS_BUILD), SS_NAMED(ss_sampler64_, SS_BUILD);

const ss_kernels SS_NAMED(ss_, SS_BUILD) = {
    .name = SS_TEXT(SS_BUILD),
    .solver = &SS_NAMED(ss_solver_, SS_BUILD),
    .partition = &SS_NAMED(ss_partition_, SS_BUILD),
    .sampler32 = &SS_NAMED(ss_sampler32_, SS_BUILD),
    .sampler64 = &SS_NAMED(ss_sampler64_, SS_BUILD),
    .moments_down = moments_down,
    .moments_across = moments_across,
    .dots = dots,
    .combine = combine,
    .row_norms = row_norms,
    .pool = pool,
    .power_sums = power_sums,
};
