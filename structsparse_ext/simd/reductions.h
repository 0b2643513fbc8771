/* From the rows of a dense matrix to their dual norms. A lane is a row, so the sets' shapes do not matter. */
#include "kernels.h"
#include "entries.h"
#include "pool.h"

#define ROW_AHEAD 512     /* bytes */
#define COLUMNS_AT_ONCE 8 /* streams that a column-major matrix is read in */
#define MIN_SQUARE 1e-100

/* The norm that a pool holds, or NaN if squares may have left the float64 range. `all` is the sum of those. */
INLINE double norm_or_nan(double top, double total, double all, double p) {
    if (!(all < INFINITY && MIN_SQUARE < top && top < INFINITY)) return NAN;
    return isinf(p) ? sqrt(top) : sqrt(top) * pow(total, 1 / p);
}

/* The pools of DOUBLES rows. */
typedef struct { doubles top, total, all; } pools;

static pools pool_lanes(pools held, doubles sum, double factor, double p) {
    double squares[DOUBLES], top[DOUBLES], total[DOUBLES];
    dstore(squares, sum);
    dstore(top, held.top);
    dstore(total, held.total);
    pool(squares, factor, DOUBLES, p, top, total);
    return (pools){dload(top), dload(total), held.all};
}

INLINE pools close_set(pools held, doubles sum, double scale, double p) {
    if (!isinf(p)) return pool_lanes(held, sum, scale * scale, p);
    held.top = dmax(held.top, sum * (scale * scale));
    return held;
}

/* v[k] = entry j + k of each row, for k < count. The rows' entries are adjacent. */
INLINE void read_across(const char *const *rows, int type, int64_t j, int count, doubles *v) {
    if (fetches(type, j))
        UNROLL for (int r = 0; r < DOUBLES; r++) PREFETCH(rows[r] + j * ss_item_size(type) + ROW_AHEAD);
    read_runs(rows, DOUBLES, type, j, count, v);
    dtranspose(v);
}

/* For an infinite p, and sets that are runs of columns, one after another to the last: the sums stay in a register. */
INLINE pools pool_runs(const char *const *rows, int type, int64_t d, const ss_sets *sets) {
    pools held = {dfill(0), dfill(0), dfill(0)};
    doubles sum = dfill(0);
    const int64_t *stop = sets->starts + 1;
    const double *scale = sets->scales;
    EACH_VECTOR(0, d, {
        doubles v[DOUBLES];
        read_across(rows, type, i, count, v);
        UNROLL for (int k = 0; k < DOUBLES; k++) {
            if (k >= count) break;
            sum += v[k] * v[k];
            if (i + k + 1 < *stop) continue;
            held.all += sum;
            held = close_set(held, sum, *scale++, INFINITY);
            stop++;
            if (!sets->cumulative) sum = dfill(0);
        }
    });
    return held;
}

/* squares = (rows[:height] ** 2).T;  returns their sum. Lanes past `height` are overwritten by the next column. */
INLINE doubles square_rows(const char *const *rows, int type, int64_t stride, int64_t d, int height,
                           double *squares) {
    const int64_t whole = stride == ss_item_size(type) ? d - d % DOUBLES : 0;
    doubles all = dfill(0);
    for (int64_t j = 0; j < whole; j += DOUBLES) {
        doubles v[DOUBLES], sum = dfill(0);
        read_across(rows, type, j, DOUBLES, v);
        UNROLL for (int k = 0; k < DOUBLES; k++) {
            dstore(squares + (j + k) * height, v[k] * v[k]);
            sum += v[k] * v[k];
        }
        all += sum;
    }
    for (int64_t j = whole; j < d; j++) {
        double lanes[DOUBLES];
        UNROLL for (int r = 0; r < DOUBLES; r++) lanes[r] = read_one(rows[r] + j * stride, type);
        const doubles v = dload(lanes);
        dstore(squares + j * height, v * v);
        all += v * v;
    }
    return all;
}

/* For any sets, from the result of `square_rows`. */
static pools pool_squares(const double *squares, int height, doubles all, const ss_sets *sets, double p) {
    const int64_t *members = sets->members;
    const double *factors = sets->factors;
    pools held = {dfill(0), dfill(0), all};
    doubles sum = dfill(0);
    int64_t k = 0;
    for (int64_t g = 0; g < sets->count; g++) {
        const int64_t stop = sets->starts[g + 1];
        if (!sets->cumulative) sum = dfill(0);
        if (factors)
            for (; k < stop; k++) sum += dload(squares + height * members[k]) * (factors[k] * factors[k]);
        for (; k + 2 <= stop; k += 2)
            sum += dload(squares + height * members[k]) + dload(squares + height * members[k + 1]);
        if (k < stop) sum += dload(squares + height * members[k++]);
        held = close_set(held, sum, sets->scales[g], p);
    }
    return held;
}

static int are_runs(const ss_sets *sets, int64_t d) {
    int runs = !sets->factors && sets->starts[sets->count] == d;
    for (int64_t k = 0; runs && k < d; k++) runs = sets->members[k] == k;
    for (int64_t g = 0; runs && g < sets->count; g++) runs = sets->starts[g] < sets->starts[g + 1];
    return runs;
}

/* Up to DOUBLES rows at a time. Far apart, they keep more loads in flight than neighbours do. */
static void norms_by_rows(const ss_dense *X, const ss_sets *sets, double p, double *out, double *work, int64_t room) {
    const int item = ss_item_size(X->type);
    const int runs = isinf(p) && X->column_stride == item && are_runs(sets, X->d);
    const int height = runs || (room - DOUBLES) / X->d >= DOUBLES ? DOUBLES : (int)((room - DOUBLES) / X->d);
    const int64_t turns = (X->n + height - 1) / height;
    const int neighbours = X->row_stride == item; /* they share cache lines */
    const int64_t apart = neighbours ? 1 : turns;
    for (int64_t turn = 0; turn < turns; turn++) {
        const int64_t first = neighbours ? turn * height : turn;
        const char *rows[DOUBLES];
        for (int r = 0; r < DOUBLES; r++)
            rows[r] = X->values + (r < height && first + r * apart < X->n ? first + r * apart : first) * X->row_stride;
        pools held;
        if (runs) {
#define POOL_RUNS(type) pool_runs(rows, type, X->d, sets)
            held = FOR_ITS_TYPE(POOL_RUNS, X->type);
        } else {
#define SQUARE_ROWS(type) square_rows(rows, type, X->column_stride, X->d, height, work)
            const doubles sum = FOR_ITS_TYPE(SQUARE_ROWS, X->type);
            held = pool_squares(work, height, sum, sets, p);
        }
        double top[DOUBLES], total[DOUBLES], all[DOUBLES];
        dstore(top, held.top);
        dstore(total, held.total);
        dstore(all, held.all);
        for (int r = 0; r < height && first + r * apart < X->n; r++)
            out[first + r * apart] = norm_or_nan(top[r], total[r], all[r], p);
    }
}

/* Some columns of one set, over a block of rows, and those to be read after them. */
typedef struct {
    const char *at[COLUMNS_AT_ONCE], *next[COLUMNS_AT_ONCE];
    double factors[COLUMNS_AT_ONCE];
    int count, opens;
    double closing; /* if positive, top = maximum(top, closing * sums) */
} column_batch;

/* sums += factors @ columns**2;  returns the total of the new sums */
INLINE double add_columns(const column_batch *batch, int type, int64_t n, double *sums, double *top) {
    const column_batch b = *batch;
    doubles all = dfill(0);
    EACH_VECTOR(0, n, {
        doubles sum = b.opens ? dfill(0) : dread(sums + i, count);
        ROLLED for (int c = 0; c < b.count; c++) {
            const doubles v = read_entries(b.at[c], type, i, count);
            if (fetches(type, i)) PREFETCH_FAR(b.next[c] + i * ss_item_size(type));
            sum += v * b.factors[c] * v;
        }
        all += sum;
        dwrite(sums + i, sum, count);
        if (b.closing > 0) dwrite(top + i, dmax(dread(top + i, count), sum * b.closing), count);
    });
    return dsum(all);
}

/* Set by set, for up to SS_ROW_BLOCK rows of contiguous columns, each of which is in some set. */
static void norms_by_columns(const ss_dense *X, const ss_sets *sets, double p, double *out, double *work) {
    double *sums = work, *top = work + X->n, *total = work + 2 * X->n, all = 0;
    const int64_t last = sets->starts[sets->count] - 1;
    memset(work, 0, 3 * X->n * sizeof(double));
    for (int64_t g = 0; g < sets->count; g++) {
        const int64_t start = sets->starts[g], stop = sets->starts[g + 1];
        const int64_t batches = (stop - start + COLUMNS_AT_ONCE - 1) / COLUMNS_AT_ONCE;
        const double square = sets->scales[g] * sets->scales[g];
        for (int64_t k = start, left = batches; left; left--) {
            column_batch batch;
            batch.count = (int)((stop - k) / left);
            batch.opens = k == start && !sets->cumulative;
            batch.closing = left == 1 && isinf(p) ? square : 0;
            for (int c = 0; c < batch.count; c++, k++) {
                const int64_t next = k + batch.count < last ? k + batch.count : last;
                batch.at[c] = X->values + sets->members[k] * X->column_stride;
                batch.next[c] = X->values + sets->members[next] * X->column_stride;
                batch.factors[c] = sets->factors ? sets->factors[k] * sets->factors[k] : 1;
            }
#define ADD_COLUMNS(type) add_columns(&batch, type, X->n, sums, top)
            all += FOR_ITS_TYPE(ADD_COLUMNS, X->type);
        }
        if (batches ? !isinf(p) : sets->cumulative) pool(sums, square, X->n, p, top, total);
    }
    for (int64_t i = 0; i < X->n; i++) out[i] = norm_or_nan(top[i], total[i], all, p);
}

static int cover_all(const ss_sets *sets, int64_t d, char *seen) {
    memset(seen, 0, d);
    for (int64_t k = 0; k < sets->starts[sets->count]; k++) seen[sets->members[k]] = 1;
    return !memchr(seen, 0, d);
}

/* out = each row's l_p norm over the sets, or NaN where the caller must take more care: for entries that are not
 * finite, very large or all very small. `work` has `room` doubles: at least d + SS_MAX_LANES, and at best
 * SS_MAX_LANES * (d + 1) and 3 * SS_ROW_BLOCK. */
static void row_norms(const ss_dense *X, const ss_sets *sets, double p, double *out, double *work, int64_t room) {
    const int item = ss_item_size(X->type);
    const int64_t step = room / 3 < SS_ROW_BLOCK ? room / 3 : SS_ROW_BLOCK;
    if (X->row_stride != item || X->n < 4 * DOUBLES || !cover_all(sets, X->d, (char *)work)) {
        norms_by_rows(X, sets, p, out, work, room);
        return;
    }
    for (int64_t first = 0; first < X->n; first += step) {
        ss_dense block = *X;
        block.values += first * item;
        block.n = X->n - first < step ? X->n - first : step;
        norms_by_columns(&block, sets, p, out + first, work);
    }
}

/* out[k] = sum((values / largest) ** (2 * k + 2)), for k < orders <= SS_MAX_ORDERS and values up to `largest`.
 * Terms below MIN_SQUARE are raised to it, since subnormal numbers are slow. */
static void power_sums(const double *values, int64_t n, double largest, int orders, double *out) {
    enum { DEPTH = 4 }; /* independent chains of products */
    doubles sums[SS_MAX_ORDERS];
    for (int k = 0; k < orders; k++) sums[k] = dfill(0);
    for (int64_t i = 0; i < n; i += DEPTH * DOUBLES) {
        doubles square[DEPTH], term[DEPTH];
        UNROLL for (int c = 0; c < DEPTH; c++) {
            const int64_t at = i + c * DOUBLES < n ? i + c * DOUBLES : n;
            const doubles ratio = dread(values + at, n - at < DOUBLES ? (int)(n - at) : DOUBLES) / largest;
            term[c] = square[c] = dmax(ratio * ratio, dfill(MIN_SQUARE));
        }
        for (int k = 0; k < orders; k++) {
            sums[k] += (term[0] + term[1]) + (term[2] + term[3]);
            UNROLL for (int c = 0; c < DEPTH; c++) term[c] = dmax(term[c] * square[c], dfill(MIN_SQUARE));
        }
    }
    for (int k = 0; k < orders; k++) out[k] = dsum(sums[k]);
}
