/* Compiled once per instruction set, which SS_BUILD names. The loops are written for the compiler to vectorise.
 *
 * Groups are taken in tiles that stay in the cache, so memory is read once. A tile whose squares may have left
 * the range of doubles is done again, with each group divided by its largest entry.
 */
#include "table.h"

#include <float.h>
#include <math.h>

#include "compiler.h"

#if defined(__GNUC__) && !defined(__clang__)
#define ELEMENTWISE _Pragma("GCC ivdep") /* an output may be its input */
#else
#define ELEMENTWISE
#endif

enum {
    TILE_GROUPS = 128, /* SetFamily.rounding allows for TILE_GROUPS / SUMS additions, and those that join the SUMS */
    TILE_ENTRIES = 2048,
    SUMS = 16, /* that are kept apart, so that additions do not wait for each other */
    FEW_SUMS = 4,
    LINE = 64,    /* bytes */
    AHEAD = 4096, /* bytes; the processor's own prefetching stops at the end of each page */
};
static const double SAFE_LENGTH = 1e-130;   /* beside it, what the squares lose by underflow is below rounding */
static const double MIN_DOUBLE = 0x1p-1074;

#define EACH_SMALL_SIZE(CASE) \
    CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) \
    CASE(9) CASE(10) CASE(11) CASE(12) CASE(13) CASE(14) CASE(15)

INLINE double get(const void *v, int single, int64_t j) {
    return single ? ((const float *)v)[j] : ((const double *)v)[j];
}

INLINE void put(void *v, int single, int64_t j, double value) {
    if (single) ((float *)v)[j] = (float)value;
    else ((double *)v)[j] = value;
}

INLINE void fetch_ahead(const void *v, int single, int64_t first, int64_t count) {
    int64_t bytes = single ? sizeof(float) : sizeof(double);
    for (int64_t at = 0; at < count * bytes; at += LINE)
        PREFETCH((const void *)((uintptr_t)v + first * bytes + at + AHEAD));
}

INLINE int64_t column(const ss_partition *p, int64_t k) { return p->members ? p->members[k] : k; }
INLINE int64_t start(const ss_partition *p, int64_t g) { return p->size ? g * p->size : p->starts[g]; }
INLINE const double *weights_from(const ss_partition *p, int64_t g) { return p->weights + (p->even ? 0 : g); }

INLINE int64_t tile_count(const ss_partition *p, int64_t g) {
    int64_t most = p->count - g < TILE_GROUPS ? p->count - g : TILE_GROUPS, count = 1;
    if (start(p, g + most) - start(p, g) <= TILE_ENTRIES) return most;
    if (p->size) return p->size < TILE_ENTRIES ? TILE_ENTRIES / p->size : 1;
    while (count < most && start(p, g + count) - start(p, g) < TILE_ENTRIES) count++;
    return count;
}

INLINE double joined(double *sums) {
    for (int l = 0; l < SUMS / 2; l++) sums[l] += sums[l + SUMS / 2];
    for (int l = 0; l < SUMS / 4; l++) sums[l] += sums[l + SUMS / 4];
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

/* x @ x, for x = v[first:stop]. The sums start from the first squares: gcc would write zeros in halves of a vector,
 * and reading those whole stalls the processor. */
INLINE double squares(const void *v, int single, int64_t first, int64_t stop) {
    double total = 0, few[FEW_SUMS];
    int64_t j = first;
    if (stop - j >= 2 * SUMS) {
        double sums[SUMS];
        fetch_ahead(v, single, j, SUMS);
        ROLLED for (int l = 0; l < SUMS; l++) sums[l] = get(v, single, j + l) * get(v, single, j + l);
        for (j += SUMS; j + SUMS <= stop; j += SUMS) {
            fetch_ahead(v, single, j, SUMS);
            ROLLED for (int l = 0; l < SUMS; l++) sums[l] += get(v, single, j + l) * get(v, single, j + l);
        }
        ROLLED for (int l = 0; l < FEW_SUMS; l++)
            few[l] = (sums[l] + sums[l + FEW_SUMS]) + (sums[l + 2 * FEW_SUMS] + sums[l + 3 * FEW_SUMS]);
    } else if (stop - j >= FEW_SUMS) {
        ROLLED for (int l = 0; l < FEW_SUMS; l++) few[l] = get(v, single, j + l) * get(v, single, j + l);
        j += FEW_SUMS;
    } else {
        for (; j < stop; j++) total += get(v, single, j) * get(v, single, j);
        return total;
    }
    fetch_ahead(v, single, j, SUMS);
    for (; j + FEW_SUMS <= stop; j += FEW_SUMS)
        ROLLED for (int l = 0; l < FEW_SUMS; l++) few[l] += get(v, single, j + l) * get(v, single, j + l);
    for (; j < stop; j++) total += get(v, single, j) * get(v, single, j);
    return total + ((few[0] + few[2]) + (few[1] + few[3]));
}

INLINE void small_squares(const void *v, int single, int size, int64_t g, int64_t count, double *restrict out) {
    if (size > FEW_SUMS) {
        for (int64_t i = 0; i < count; i++) out[i] = squares(v, single, (g + i) * size, (g + i) * size + size);
        return;
    }
    fetch_ahead(v, single, g * size, count * size);
    for (int64_t i = 0; i < count; i++) {
        double total = 0;
        UNROLL for (int l = 0; l < size; l++) {
            double x = get(v, single, (g + i) * size + l);
            total += x * x;
        }
        out[i] = total;
    }
}

/* The l2 norms of `count` groups from g on, with no care for the range of their squares. */
INLINE void plain_lengths(const ss_partition *p, const void *v, int single, int64_t g, int64_t count,
                          double *restrict out) {
    switch (p->size) {
    case 1:
        fetch_ahead(v, single, g, count);
        for (int64_t i = 0; i < count; i++) out[i] = fabs(get(v, single, g + i));
        return;
#define CASE(size) case size: small_squares(v, single, size, g, count, out); break;
        EACH_SMALL_SIZE(CASE)
#undef CASE
    default:
        for (int64_t i = 0; i < count; i++) {
            int64_t first = start(p, g + i), stop = start(p, g + i + 1);
            if (p->members) {
                out[i] = 0;
                for (int64_t k = first; k < stop; k++)
                    out[i] += get(v, single, p->members[k]) * get(v, single, p->members[k]);
            } else {
                out[i] = squares(v, single, first, stop);
            }
        }
    }
    for (int64_t i = 0; i < count; i++) out[i] = sqrt(out[i]);
}

/* A length is peak * multiple, which need not be a double. */
typedef struct {
    double peak, multiple;
} Length;

/* The peak is NaN unless the group is finite. */
static Length careful_length(const ss_partition *p, const void *v, int single, int64_t g) {
    double peak = 0, total = 0;
    for (int64_t k = p->starts[g]; k < p->starts[g + 1]; k++) {
        double size = fabs(get(v, single, column(p, k)));
        if (!(size <= DBL_MAX)) return (Length){NAN, 1};
        peak = size > peak ? size : peak;
    }
    if (peak == 0) return (Length){0, 1};
    for (int64_t k = p->starts[g]; k < p->starts[g + 1]; k++) {
        double share = get(v, single, column(p, k)) / peak;
        total += share * share;
    }
    return (Length){peak, sqrt(total)};
}

/* weights[:count] @ values[:count] */
INLINE double tile_dot(const double *weights, const double *values, int64_t count) {
    double sums[SUMS] = {0}, rest = 0;
    int64_t i = 0;
    for (; i + SUMS <= count; i += SUMS)
        ROLLED for (int l = 0; l < SUMS; l++) sums[l] += weights[i + l] * values[i + l];
    for (; i < count; i++) rest += weights[i] * values[i];
    return joined(sums) + rest;
}

INLINE int is_zero(const ss_partition *p, const void *v, int single, int64_t g, int64_t count) {
    int64_t nonzeros = 0, stop = start(p, g + count);
    for (int64_t k = start(p, g); k < stop; k++) nonzeros += get(v, single, column(p, k)) != 0;
    return !nonzeros;
}

static double careful_norm(const ss_partition *p, const void *v, int single, int64_t g, int64_t count) {
    double terms[TILE_GROUPS], ones[TILE_GROUPS];
    for (int64_t i = 0; i < count; i++) {
        Length length = careful_length(p, v, single, g + i);
        double weight = p->weights[g + i];
        ones[i] = 1;
        terms[i] = length.peak == 0 ? 0 : weight * length.multiple * length.peak;
        if (terms[i] < DBL_MIN && length.peak > 0 && weight > 0) terms[i] += MIN_DOUBLE; /* underflow rounds up */
    }
    return tile_dot(ones, terms, count);
}

INLINE double norm_of(const ss_partition *p, const void *v, int single) {
    double lengths[TILE_GROUPS], total = 0, lost = 0;
    for (int64_t g = 0, count; g < p->count; g += count) {
        count = tile_count(p, g);
        plain_lengths(p, v, single, g, count, lengths);
        double term = tile_dot(weights_from(p, g), lengths, count);
        if (!(term > SAFE_LENGTH * p->heaviest && term <= DBL_MAX))
            term = is_zero(p, v, single, g, count) ? 0 : careful_norm(p, v, single, g, count);
        /* With what each addition loses kept aside, the error does not grow with the number of tiles. */
        double sum = total + term, taken = sum - total;
        lost += (total - (sum - taken)) + (term - taken);
        total = sum;
    }
    return total <= DBL_MAX ? total + lost : total;
}

INLINE void lengths_of(const ss_partition *p, const void *v, int single, double *out) {
    plain_lengths(p, v, single, 0, p->count, out);
    for (int64_t g = 0; g < p->count; g++) {
        if (out[g] > SAFE_LENGTH && out[g] <= DBL_MAX) continue;
        Length length = careful_length(p, v, single, g);
        out[g] = length.peak * length.multiple;
    }
}

/* Adding 0 turns -0 into 0. */
INLINE void scale_entry(const void *v, int single, int64_t j, double factor, void *out) {
    put(out, single, j, get(v, single, j) * factor + 0.0);
}

INLINE void small_scale(const void *v, int single, int size, int64_t g, int64_t count, const double *factors,
                        void *out) {
    fetch_ahead(out, single, g * size, count * size);
    ELEMENTWISE for (int64_t i = 0; i < count; i++)
        UNROLL for (int l = 0; l < size; l++) scale_entry(v, single, (g + i) * size + l, factors[i], out);
}

INLINE void scale(const ss_partition *p, const void *v, int single, int64_t g, int64_t count, const double *factors,
                  void *out) {
    switch (p->size) {
#define CASE(size) case size: small_scale(v, single, size, g, count, factors, out); return;
        EACH_SMALL_SIZE(CASE)
#undef CASE
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t first = start(p, g + i), stop = start(p, g + i + 1);
        double factor = factors[i];
        if (p->members) {
            for (int64_t k = first; k < stop; k++) scale_entry(v, single, p->members[k], factor, out);
        } else {
            int64_t j = first;
            for (; j + SUMS <= stop; j += SUMS) {
                fetch_ahead(out, single, j, SUMS);
                ELEMENTWISE ROLLED for (int l = 0; l < SUMS; l++) scale_entry(v, single, j + l, factor, out);
            }
            ELEMENTWISE for (; j < stop; j++) scale_entry(v, single, j, factor, out);
        }
    }
}

/* x - clip(x, -step * weights, step * weights) */
INLINE int soft_threshold(const ss_partition *p, const void *v, int single, int64_t g, int64_t count, double step,
                          void *out) {
    const double *weights = weights_from(p, g);
    int64_t finite = 0;
    fetch_ahead(v, single, g, count);
    fetch_ahead(out, single, g, count);
    ELEMENTWISE for (int64_t i = 0; i < count; i++) {
        double x = get(v, single, g + i), excess = fabs(x) - step * weights[i];
        finite += fabs(x) <= DBL_MAX;
        put(out, single, g + i, excess > 0 ? copysign(excess, x) : 0);
    }
    return finite == count;
}

/* The share of a group that is left. A step of 0 times a weight of inf gives NaN, and leaves nothing. */
INLINE double kept(double weight, double taken) { return weight == 0 ? 1 : taken < 1 ? 1 - taken : 0; }

INLINE int shrink_of(const ss_partition *p, const void *v, int single, double step, void *out) {
    double factors[TILE_GROUPS];
    for (int64_t g = 0, count; g < p->count; g += count) {
        count = tile_count(p, g);
        if (p->size == 1) {
            if (!soft_threshold(p, v, single, g, count, step, out)) return 0;
            continue;
        }
        const double *weights = weights_from(p, g);
        int64_t finite = 0;
        plain_lengths(p, v, single, g, count, factors);
        for (int64_t i = 0; i < count; i++) {
            finite += factors[i] <= DBL_MAX;
            factors[i] = kept(weights[i], step * weights[i] / factors[i]);
        }
        if (finite < count || step * p->lightest < SAFE_LENGTH) {
            for (int64_t i = 0; i < count; i++) {
                Length length = careful_length(p, v, single, g + i);
                if (length.peak != length.peak) return 0;
                factors[i] = kept(weights[i], step / length.peak * weights[i] / length.multiple);
            }
        }
        scale(p, v, single, g, count, factors, out);
    }
    return 1;
}

static double norm(const ss_partition *p, const void *v, int single) {
    return single ? norm_of(p, v, 1) : norm_of(p, v, 0);
}

static void lengths(const ss_partition *p, const void *v, int single, double *out) { lengths_of(p, v, single, out); }

static int shrink(const ss_partition *p, const void *v, int single, double step, void *out) {
    return single ? shrink_of(p, v, 1, step, out) : shrink_of(p, v, 0, step, out);
}

const ss_partition_kernels SS_NAMED(ss_partition_, SS_BUILD) = {.norm = norm, .lengths = lengths, .shrink = shrink};
