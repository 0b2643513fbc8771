/* Compiled twice per instruction set, which SS_BUILD names: in float64, and with SS_SINGLE in float32. */
#include "table.h"

#include "fold.h"
#include "sparse.h"

#ifdef SS_SINGLE
const ss_sampler_kernels SS_NAMED(ss_sampler32_, SS_BUILD) = {
#else
#include "pairs.h"

const ss_sampler_kernels SS_NAMED(ss_sampler64_, SS_BUILD) = {
    .fold_finished = fold_finished,
    .bucket_ones = bucket_ones,
    .bucket_pairs = bucket_pairs,
    .finish_pairs = finish_pairs,
#endif
    .real_bytes = sizeof(real),
    .sample_strip = sample_strip,
    .sample_sparse = sample_sparse,
};
