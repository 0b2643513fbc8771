/* Compiled once per instruction set, which SS_BUILD names. */
#include "table.h"

#include "binomial.h"
#include "blocks.h"
#include "bytes.h"
#include "cached.h"
#include "exact.h"
#include "logistic.h"
#include "panels.h"
#include "poisson.h"
#include "rows.h"
#include "scans.h"
#include "several.h"
#include "sketch.h"
#include "strided.h"
#include "tweedie.h"

const ss_solver_kernels SS_NAMED(ss_solver_, SS_BUILD) = {
    .dots = dots,
    .combine = combine,
    .dot = dot,
    .weighted_sizes = weighted_sizes,
    .sums = sums,
    .clipped_step = clipped_step,
    .dots_several = dots_several,
    .combine_several = combine_several,
    .rotate = rotate,
    .rows_times = rows_times,
    .rows_correlate = rows_correlate,
    .strided_dots = strided_dots,
    .strided_combine = strided_combine,
    .narrow = narrow,
    .cached_dots = cached_dots,
    .cached_add = cached_add,
    .cached_moments = cached_moments,
    .weighted_squares = weighted_squares,
    .cached_dots_several = cached_dots_several,
    .cached_add_several = cached_add_several,
    .list_above = list_above,
    .scaled_sizes = scaled_sizes,
    .add_multiple = add_multiple,
    .add_unstamped = add_unstamped,
    .follow_trend = follow_trend,
    .sketch_rows = sketch_rows,
    .sketch_columns = sketch_columns,
    .sketch_product = sketch_product,
    .byte_dots = byte_dots,
    .byte_add = byte_add,
    .byte_moments = byte_moments,
    .byte_rows_product = byte_rows_product,
    .byte_columns_product = byte_columns_product,
    .project = project,
    .expand = expand,
    .shrink = shrink,
    .exponentials = exponentials,
    .weighted_logs = weighted_logs,
    .logistic_moments = logistic_moments,
    .logistic_derivatives = logistic_derivatives,
    .logistic_value = logistic_value,
    .entropy = entropy,
    .highest = highest,
    .poisson_derivatives = poisson_derivatives,
    .poisson_dual = poisson_dual,
    .tweedie_terms = tweedie_terms,
    .tweedie_derivatives = tweedie_derivatives,
    .tweedie_dual = tweedie_dual,
    .binomial_moments = binomial_moments,
    .binomial_derivatives = binomial_derivatives,
    .binomial_dual = binomial_dual,
};
