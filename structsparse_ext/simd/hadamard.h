/* The Hadamard sampler: rows into buckets, then a Walsh-Hadamard transform of each column.
 *
 * Buckets lie as [panel][block][bucket][SS_PANEL], so that a row updates whole cache lines. `spread` does
 * the first three levels and turns a panel into columns; `transform` and `fold` finish a column in L1.
 * `size` is the number of buckets in a block, a power of two from 64 up. */
#include "kernels.h"
#include "vec.h"

#define ROWS_AHEAD 24
#define USUAL_SIZE 1024 /* that of the default draws; as a constant it saves the address arithmetic */

/* Columns j to j + 3 of row i, whose squares are added to `squares`. */
INLINE vec read_tile(const ss_tile *tile, const char *first, int64_t offset, int j, vec multiplier, vec *squares,
                     int single, int adjacent, int plain) {
    vec x = adjacent ? read4(first + offset, j, single) : gather4(tile->column + j, offset, single);
    if (!plain) x = vmul(vmul(vsub(x, vload(tile->shift + j)), vload(tile->scale + j)), multiplier);
    *squares = vfma(x, x, *squares);
    return x;
}

INLINE void scatter_(ss_tile *tile, uint64_t key, int64_t size, double *buckets, int single, int adjacent,
                     int plain) {
    static const double signs[2] = {1, -1};
    const int width = tile->panels * SS_PANEL, item = single ? 4 : 8;
    const int64_t stride = tile->row_stride, rows = tile->rows, first_row = tile->first_row;
    const double *multipliers = tile->multipliers;
    const char *first = tile->column[0], *lines[SS_MAX_TILE];
    int line_count = 0;
    /* Column-major tiles are streams, which the hardware prefetches. */
    for (int j = 0; j < width && stride != item; j++)
        if (!j || j == width - 1 || (uintptr_t)tile->column[j] - (uintptr_t)lines[line_count - 1] >= 64)
            lines[line_count++] = tile->column[j];

    for (int64_t i = 0; i < rows; i++) {
        uint64_t hash = ss_hash(key, first_row + i);
        double *target[SS_BLOCKS];
        vec sign[SS_BLOCKS], multiplier = vfill(multipliers ? multipliers[i] : 1);
        UNROLL for (int b = 0; b < SS_BLOCKS; b++) {
            target[b] = buckets + (b * size + (hash >> 16 * b & (size - 1))) * SS_PANEL;
            sign[b] = vfill(signs[hash >> (16 * b + 15) & 1]);
        }
        if (i + ROWS_AHEAD < rows)
            for (int k = 0; k < line_count; k++) PREFETCH_FAR(lines[k] + (i + ROWS_AHEAD) * stride);
        for (int panel = 0; panel < width; panel += SS_PANEL) {
            vec x[2];
            UNROLL for (int h = 0; h < 2; h++) {
                vec squares = vload(tile->squares + panel + 4 * h);
                x[h] = read_tile(tile, first, i * stride, panel + 4 * h, multiplier, &squares, single, adjacent, plain);
                vstore(tile->squares + panel + 4 * h, squares);
            }
            UNROLL for (int b = 0; b < SS_BLOCKS; b++) {
                double *line = target[b] + panel * SS_BLOCKS * size;
                UNROLL for (int h = 0; h < 2; h++) vstore(line + 4 * h, vfma(x[h], sign[b], vload(line + 4 * h)));
            }
        }
    }
}

INLINE void pack_(ss_tile *tile, double *lines, int single, int adjacent, int plain) {
    const int64_t stride = tile->row_stride, rows = tile->rows;
    const double *multipliers = tile->multipliers;
    const char *first = tile->column[0];
    vec squares[2] = {vfill(0), vfill(0)};
    for (int64_t i = 0; i < rows; i++) {
        vec multiplier = vfill(multipliers ? multipliers[i] : 1);
        UNROLL for (int h = 0; h < 2; h++)
            vstore(lines + i * SS_PANEL + 4 * h,
                   read_tile(tile, first, i * stride, 4 * h, multiplier, squares + h, single, adjacent, plain));
    }
    UNROLL for (int h = 0; h < 2; h++) vstore(tile->squares + 4 * h, squares[h]);
}

/* CALL(single, adjacent, plain), with constants for the common cases. */
#define FOR_THIS_TILE(CALL)                                                         \
    int adjacent = 1, plain = !tile->multipliers;                                   \
    for (int j = 0; j < tile->panels * SS_PANEL; j++) {                             \
        adjacent &= tile->column[j] - tile->column[0] == j * (tile->single ? 4 : 8); \
        plain &= tile->shift[j] == 0 && tile->scale[j] == 1;                        \
    }                                                                               \
    if (tile->single && adjacent) CALL(1, 1, plain);                                \
    else if (tile->single) CALL(1, 0, plain);                                       \
    else if (adjacent && plain) CALL(0, 1, 1);                                      \
    else if (adjacent) CALL(0, 1, 0);                                               \
    else CALL(0, 0, plain)

/* buckets[block, bucket of row] += sign of row * row, for all blocks;  tile->squares += (rows ** 2).sum(0) */
static void scatter(ss_tile *tile, uint64_t key, int64_t size, double *buckets) {
#define SCATTER(...) scatter_(tile, key, size, buckets, __VA_ARGS__)
    FOR_THIS_TILE(SCATTER);
}

/* lines = the rows of a tile of one panel;  tile->squares = (rows ** 2).sum(0) */
static void pack(ss_tile *tile, double *lines) {
#define PACK(...) pack_(tile, lines, __VA_ARGS__)
    FOR_THIS_TILE(PACK);
}

INLINE void level(vec *v, int radix, int step) {
    UNROLL for (int k = 0; k < radix; k++)
        if (step < radix && !(k & step)) {
            vec a = v[k], b = v[k + step];
            v[k] = vadd(a, b);
            v[k + step] = vsub(a, b);
        }
}

INLINE void butterflies(vec *v, int radix) {
    level(v, radix, 1);
    level(v, radix, 2);
    level(v, radix, 4);
    level(v, radix, 8);
}

/* The first three levels of eight buckets of four columns, which go to their own columns. */
INLINE void spread8(vec *v, int64_t size, double *columns) {
    butterflies(v, 8);
    vtranspose(v);
    vtranspose(v + 4);
    UNROLL for (int k = 0; k < 4; k++) {
        vstore(columns + k * (size + SS_PAD), v[k]);
        vstore(columns + k * (size + SS_PAD) + 4, v[k + 4]);
    }
}

/* One block of one panel becomes SS_PANEL columns, size + SS_PAD apart. The panel is left zero. */
static void spread(double *panel, int64_t size, double *columns) {
    for (int64_t i = 0; i < size; i += 8)
        UNROLL for (int j = 0; j < SS_PANEL; j += 4) {
            vec v[8];
            UNROLL for (int k = 0; k < 8; k++) {
                v[k] = vload(panel + (i + k) * SS_PANEL + j);
                vstore(panel + (i + k) * SS_PANEL + j, vfill(0));
            }
            spread8(v, size, columns + j * (size + SS_PAD) + i);
        }
}

INLINE void gather_(const double *lines, const ss_term *buckets, int64_t size, double *columns, const char *next,
                    int64_t stride, int64_t count) {
    const int64_t share = (8 * count + size - 1) / size;
    for (int64_t i = 0; i < size; i += 8) {
        for (int64_t k = 0; k < share && count > 0; k++, count--, next += stride) PREFETCH_FAR(next);
        ROLLED for (int j = 0; j < SS_PANEL; j += 4) {
            vec v[8];
            UNROLL for (int k = 0; k < 8; k++)
                v[k] = vmul(vload(lines + buckets[i + k].line + j), vfill(buckets[i + k].sign));
            spread8(v, size, columns + j * (size + SS_PAD) + i);
        }
    }
}

/* `spread` from packed lines, for few rows: most buckets then hold one row or none, and are never formed.
 * Meanwhile `count` addresses from `next` on, `stride` bytes apart, are prefetched. */
static void gather(double *lines, const ss_route *route, int64_t size, double *columns, const char *next,
                   int64_t stride, int64_t count) {
    for (const ss_sum *sum = route->sums, *end = sum + route->count; sum < end; sum++) {
        const double *left = lines + sum->left, *right = lines + sum->right.line;
        double *to = lines + sum->to;
        vec sign = vfill(sum->right.sign);
        UNROLL for (int j = 0; j < SS_PANEL; j += 4) vstore(to + j, vfma(vload(right + j), sign, vload(left + j)));
    }
    if (size == USUAL_SIZE) gather_(lines, route->buckets, USUAL_SIZE, columns, next, stride, count);
    else gather_(lines, route->buckets, size, columns, next, stride, count);
}

INLINE void pass(double *column, int64_t size, int64_t step, int radix) {
    for (double *chunk = column; chunk < column + size; chunk += radix * step)
        for (double *at = chunk; at < chunk + step; at += 4) {
            vec v[16];
            UNROLL for (int k = 0; k < radix; k++) v[k] = vload(at + k * step);
            butterflies(v, radix);
            UNROLL for (int k = 0; k < radix; k++) vstore(at + k * step, v[k]);
        }
}

/* The levels between the first three and the last three. */
INLINE void middle_levels(double *column, int64_t size) {
    int64_t step = 8;
    if (size >= 1024) pass(column, size, 8, 16), step = 128;
    switch (size / 8 / step) {
        case 2: pass(column, size, step, 2); break;
        case 4: pass(column, size, step, 4); break;
        case 8: pass(column, size, step, 8); break;
    }
}

/* Completes the transform of a spread column of up to 8192 entries. */
static void transform(double *column, int64_t size) {
    middle_levels(column, size);
    pass(column, size, size / 8, 8);
}

INLINE void fold_(const double *column, int64_t size, int unfinished, double factor, const double *from,
                  double *to, int keep_max) {
    const int64_t step = size / 8;
    const vec f = vfill(factor);
    for (int64_t i = 0; i < step; i += 4) {
        vec v[8];
        UNROLL for (int k = 0; k < 8; k++) v[k] = vload(column + i + k * step);
        if (unfinished) butterflies(v, 8);
        UNROLL for (int k = 0; k < 8; k++) {
            vec scaled = factor == 1 ? v[k] : vmul(v[k], f);
            vec sum = from ? vfma(scaled, v[k], vload(from + i + k * step)) : vmul(scaled, v[k]);
            vstore(to + i + k * step, keep_max ? vmax(sum, vload(to + i + k * step)) : sum);
        }
    }
}

INLINE void finish(double *column, int64_t size, double factor, const double *from, double *to, int keep_max) {
    middle_levels(column, size);
    if (keep_max) fold_(column, size, 1, factor, from, to, 1);
    else if (!from) fold_(column, size, 1, factor, 0, to, 0);
    else if (factor == 1) fold_(column, size, 1, 1, from, to, 0);
    else fold_(column, size, 1, factor, from, to, 0);
}

/* sum = from + factor * column**2, with NULL as zero;  to = maximum(to, sum) if keep_max else sum.
 * An `unfinished` column is one fresh from `spread`: its last levels run here, in registers.
 * Otherwise size may be any multiple of 32. */
static void fold(double *column, int64_t size, int unfinished, double factor, const double *from, double *to,
                 int keep_max) {
    if (!unfinished) {
        fold_(column, size, 0, factor, from, to, keep_max);
        return;
    }
    if (size == USUAL_SIZE) finish(column, USUAL_SIZE, factor, from, to, keep_max);
    else finish(column, size, factor, from, to, keep_max);
}
