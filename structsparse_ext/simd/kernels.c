/* Compiled once per instruction set, which SS_BUILD names. */
#include "kernels.h"

#include "hadamard.h"
#include "products.h"
#include "reductions.h"

extern const ss_solver_kernels SS_NAMED(ss_solver_, SS_BUILD);

const ss_kernels SS_NAMED(ss_, SS_BUILD) = {
    .name = SS_TEXT(SS_BUILD),
    .solver = &SS_NAMED(ss_solver_, SS_BUILD),
    .moments_down = moments_down,
    .moments_across = moments_across,
    .dots = dots,
    .combine = combine,
    .square_rows = square_rows,
    .sum_sets = sum_sets,
    .pool = pool,
    .scatter = scatter,
    .spread = spread,
    .pack = pack,
    .gather = gather,
    .transform = transform,
    .fold = fold,
};
