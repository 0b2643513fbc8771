/* Rows into buckets: buckets[block, bucket of row] += sign of row * row.
 *
 * Dense buckets lie as [panel][block][bucket][PANEL], so that a row updates whole cache lines. Entries are shifted,
 * scaled and squared in float64, and only then rounded to reals. */
#ifndef SS_SCATTER_H
#define SS_SCATTER_H

#include "codes.h"
#include "reals.h"

#define ROWS_AHEAD 32   /* prefetch distance across rows, whose short pieces the hardware does not foresee */
#define BYTES_AHEAD 384 /* and down columns */
#define STAGED_ROWS 16
#define STAGED_BYTES 4096

/* Two panels of buckets fill the L2 of most processors that stop at AVX2, so there the rows go past it. They then wait
 * in L1, which keeps only a few of them. */
#if VECTOR_BYTES == 32
#define PREFETCH_ROW(at, stride) PREFETCH_ONCE((at) + 8 * (stride))
#else
#define PREFETCH_ROW(at, stride) PREFETCH_FAR((at) + ROWS_AHEAD * (stride))
#endif

#define FOUR_SIGNS(bits) (bits) & 1 ? -1 : 1, (bits) & 2 ? -1 : 1, (bits) & 4 ? -1 : 1, (bits) & 8 ? -1 : 1
#define SIXTEEN_SIGNS(bits) FOUR_SIGNS(bits), FOUR_SIGNS(bits + 1), FOUR_SIGNS(bits + 2), FOUR_SIGNS(bits + 3)
static const real SIGNS[] = {SIXTEEN_SIGNS(0), SIXTEEN_SIGNS(4), SIXTEEN_SIGNS(8), SIXTEEN_SIGNS(12)};

/* The codes of `count` rows from `first` on. They are hashed once if all the rows fit, and otherwise each time. */
static const ss_code *codes_of(ss_sampler *sampler, int64_t first, int64_t count) {
    if (first + count <= sampler->coded) return sampler->codes + first;
    const int extends = first == sampler->coded && first + count <= sampler->capacity;
    ss_code *codes = sampler->codes + (extends ? first : 0);
    const uint64_t key = sampler->key, row = sampler->first_row + first, size = sampler->size;
    for (int64_t i = 0; i < count; i++) codes[i] = ss_code_of(ss_hash(key, row + i), size);
    sampler->coded = extends ? first + count : 0;
    return codes;
}

/* Some rows of a strip, and their buckets. */
typedef struct {
    int64_t first, count, size;
    const ss_code *codes; /* from row `first` on */
    reals *buckets;
    /* For gather.h, the rows are stored in the place of the buckets, as [vector of the strip][height]. */
    const ss_code *origin; /* the code of the strip's first row if they are, and otherwise NULL */
    int64_t height;
} batch;

INLINE void add_row(batch rows, int64_t i, const reals *x, int panels) {
    if (rows.origin) {
        reals *row = rows.buckets + (rows.codes - rows.origin) + i;
        UNROLL for (int k = 0; k < panels * PARTS; k++) row[k * rows.height] = x[k];
        return;
    }
    const ss_code code = rows.codes[i];
    UNROLL for (int b = 0; b < SS_BLOCKS; b++) {
        reals *line = (reals *)((char *)(rows.buckets + b * rows.size * PARTS) + 8 * (size_t)code.bucket[b]);
        const reals sign = fill(SIGNS[code.signs + b]);
        UNROLL for (int k = 0; k < panels * PARTS; k++)
            line[k / PARTS * SS_BLOCKS * rows.size * PARTS + k % PARTS] += x[k] * sign;
    }
}

/* For rows whose entries are adjacent, from `at` on. `plain` says that there is no shift, scale or multiplier. */
INLINE void scatter_rows_as(ss_strip *strip, batch rows, const char *at, int64_t stride, int single, int plain,
                            int panels) {
    const int bytes = panels * PANEL * (single ? 4 : 8);
    const double *multipliers = strip->multipliers;
    doubles squares[2 * PARTS * HALVES];
    UNROLL for (int k = 0; k < panels * PARTS * HALVES; k++) squares[k] = dload(strip->squares + k * DOUBLES);
    for (int64_t i = 0; i < rows.count; i++, at += stride) {
        UNROLL for (int k = 0; k < bytes; k += SS_LINE) PREFETCH_ROW(at + k, stride);
        PREFETCH_ROW(at + bytes - 1, stride);
        const doubles multiplier = dfill(!plain && multipliers ? multipliers[rows.first + i] : 1);
        reals x[2 * PARTS];
        UNROLL for (int k = 0; k < panels * PARTS; k++) {
            doubles halves[HALVES];
            UNROLL for (int h = 0; h < HALVES; h++) {
                const int c = k * LANES + h * DOUBLES;
                doubles v = read_entries(at, single, c, DOUBLES);
                if (!plain) v = (v - dload(strip->shift + c)) * dload(strip->scale + c) * multiplier;
                squares[k * HALVES + h] += v * v;
                halves[h] = v;
            }
            x[k] = plain && single && sizeof(real) == 4 ? load((const real *)at + k * LANES) : narrow(halves);
        }
        add_row(rows, i, x, panels);
    }
    UNROLL for (int k = 0; k < panels * PARTS * HALVES; k++) dstore(strip->squares + k * DOUBLES, squares[k]);
}

/* Calls a function whose last arguments are `single` and `plain`, with constants for them. */
#define SPECIALISED(CALL) (single ? (plain ? CALL(1, 1) : CALL(1, 0)) : (plain ? CALL(0, 1) : CALL(0, 0)))

static void scatter_rows(ss_strip *strip, batch rows, const char *at, int64_t stride, int single, int plain) {
#define TWO_PANELS(...) scatter_rows_as(strip, rows, at, stride, __VA_ARGS__, 2)
#define ONE_PANEL(...) scatter_rows_as(strip, rows, at, stride, __VA_ARGS__, 1)
    if (strip->count > PANEL) SPECIALISED(TWO_PANELS);
    else SPECIALISED(ONE_PANEL);
}

/* For any layout: a few rows at a time are copied together. */
static void scatter_staged(ss_strip *strip, batch rows, int plain) {
    double staged[STAGED_ROWS][2 * PANEL] = {{0}};
    const int single = strip->type == SS_FLOAT32;
    const int64_t stride = strip->row_stride, stop = rows.first + rows.count;
    for (; rows.first < stop; rows.first += STAGED_ROWS, rows.codes += STAGED_ROWS) {
        rows.count = stop - rows.first < STAGED_ROWS ? stop - rows.first : STAGED_ROWS;
        for (int c = 0; c < strip->count; c++) {
            const char *at = strip->column[c] + rows.first * stride;
            if (!c || c == strip->count - 1 || (uintptr_t)strip->column[c] / 32 != (uintptr_t)strip->column[c - 1] / 32)
                for (int i = 0; i < STAGED_ROWS; i++) PREFETCH_FAR(at + (i + ROWS_AHEAD) * stride);
            if (single) for (int i = 0; i < rows.count; i++) staged[i][c] = read_real(at + i * stride, 1);
            else for (int i = 0; i < rows.count; i++) staged[i][c] = read_real(at + i * stride, 0);
        }
        scatter_rows(strip, rows, (const char *)staged, sizeof staged[0], 0, plain);
    }
}

/* For one panel of contiguous columns, which are transposed LANES rows at a time. That divides `rows.count`. */
INLINE void scatter_columns(ss_strip *strip, batch rows, int single, int plain) {
    const int item = single ? 4 : 8;
    const double *multipliers = strip->multipliers;
    doubles squares[PANEL];
    UNROLL for (int c = 0; c < PANEL; c++) squares[c] = dfill(0);
    for (int64_t i = 0; i < rows.count; i += LANES) {
        reals lines[LANES][PARTS];
        doubles multiplier[HALVES];
        UNROLL for (int h = 0; h < HALVES; h++)
            multiplier[h] = !plain && multipliers ? dload(multipliers + rows.first + i + h * DOUBLES) : dfill(1);
        UNROLL for (int part = 0; part < PARTS; part++) {
            reals x[LANES];
            UNROLL for (int k = 0; k < LANES; k++) {
                const int c = part * LANES + k;
                const char *at = strip->column[c] + (rows.first + i) * item;
                UNROLL for (int line = 0; line < LANES * item; line += SS_LINE) PREFETCH(at + BYTES_AHEAD + line);
                doubles halves[HALVES];
                UNROLL for (int h = 0; h < HALVES; h++) {
                    doubles v = read_entries(at, single, h * DOUBLES, DOUBLES);
                    if (!plain) v = (v - strip->shift[c]) * strip->scale[c] * multiplier[h];
                    squares[c] += v * v;
                    halves[h] = v;
                }
                x[k] = plain && single && sizeof(real) == 4 ? load((const real *)at) : narrow(halves);
            }
            transpose(x);
            UNROLL for (int k = 0; k < LANES; k++) lines[k][part] = x[k];
        }
        ROLLED for (int k = 0; k < LANES; k++) add_row(rows, i + k, lines[k], 1);
    }
    UNROLL for (int c = 0; c < PANEL; c++) strip->squares[c] += dsum(squares[c]);
}

/* How many of the rows can be read in whole panels. Past a strip's last column lie other entries of the matrix,
 * or the gaps between them, except in its last rows. */
static int64_t readable_rows(const ss_strip *strip, batch rows) {
    const int excess = (PANEL - strip->count % PANEL) % PANEL * ss_item_size(strip->type);
    if (!excess) return rows.count;
    if (strip->row_stride <= 0) return 0;
    const int64_t count = strip->rows - (excess + strip->row_stride - 1) / strip->row_stride - rows.first;
    return count < 0 ? 0 : count < rows.count ? count : rows.count;
}

OUTLINED void scatter_batch(ss_strip *strip, batch rows) {
    const int single = strip->type == SS_FLOAT32, item = single ? 4 : 8;
    int adjacent = 1, plain = !strip->multipliers;
    for (int c = 0; c < strip->count; c++) {
        adjacent &= strip->column[c] - strip->column[0] == c * item;
        plain &= strip->shift[c] == 0 && strip->scale[c] == 1;
    }
    batch direct = rows;
    if (strip->row_stride == item && strip->count <= PANEL) {
        direct.count -= rows.count % LANES;
#define COLUMNS(...) scatter_columns(strip, direct, __VA_ARGS__)
        SPECIALISED(COLUMNS);
    } else {
        direct.count = adjacent ? readable_rows(strip, rows) : 0;
        const char *at = strip->column[0] + rows.first * strip->row_stride;
        scatter_rows(strip, direct, at, strip->row_stride, single, plain);
    }
    rows.first += direct.count;
    rows.codes += direct.count;
    rows.count -= direct.count;
    if (rows.count) scatter_staged(strip, rows, plain);
}

/* out = float32(bytes) */
OUTLINED void unpack(const char *bytes, int type, int64_t count, float *out) {
    int64_t i = 0;
    UNROLL for (; i + FLOATS <= count; i += FLOATS) fstore(out + i, floats_of_bytes(bytes + i, type));
    ROLLED for (; i < count; i++) out[i] = (float)read_byte(bytes + i, type);
}

/* out = the strip's rows from `first` on, `width` bytes apart */
INLINE void pack_rows(const ss_strip *strip, int64_t first, int64_t count, int width, int adjacent, char *out) {
    const int64_t stride = strip->row_stride;
    if (adjacent && readable_rows(strip, (batch){.first = first, .count = count}) == count) {
        const char *at = strip->column[0] + first * stride;
        for (int64_t i = 0; i < count; i++, at += stride) {
            PREFETCH_FAR(at + 2 * ROWS_AHEAD * stride);
            PREFETCH_FAR(at + 2 * ROWS_AHEAD * stride + width - 1);
            UNROLL for (int k = 0; k < 2 * PANEL; k += PANEL)
                if (k < width) memcpy(out + i * width + k, at + k, PANEL);
        }
        return;
    }
    for (int c = 0; c < strip->count; c++) {
        const char *at = strip->column[c] + first * stride;
        if (!c || c == strip->count - 1 || (uintptr_t)strip->column[c] / 32 != (uintptr_t)strip->column[c - 1] / 32)
            for (int64_t i = 0; i < count; i++) PREFETCH_FAR(at + (i + count) * stride);
        for (int64_t i = 0; i < count; i++) out[i * width + c] = at[i * stride];
    }
}

/* Bytes become float32 a tile at a time. That is exact, and the tile stays in L1. */
static void scatter_bytes(ss_strip *strip, batch rows) {
    const int width = strip->count > PANEL ? 2 * PANEL : PANEL, height = STAGED_BYTES / width;
    const int by_columns = strip->row_stride == 1 && width == PANEL;
    char bytes[STAGED_BYTES] = {0};
    floats aligned[STAGED_BYTES / FLOATS];
    float *entries = (float *)aligned;
    int adjacent = 1;
    ss_strip tile = *strip;
    tile.type = SS_FLOAT32;
    tile.rows = height + 1; /* so that every row is read in whole panels */
    tile.row_stride = (by_columns ? 1 : width) * sizeof(float);
    for (int c = 0; c < width; c++) /* as in `prepare`, the first column fills the panel */
        tile.column[c] = (const char *)(entries + (c < strip->count ? c : 0) * (by_columns ? height : 1));
    for (int c = 0; c < strip->count; c++) adjacent &= strip->column[c] - strip->column[0] == c;
    for (int64_t done = 0; done < rows.count; done += height) {
        const int64_t first = rows.first + done, count = rows.count - done < height ? rows.count - done : height;
        if (by_columns) {
            for (int c = 0; c < strip->count; c++) {
                for (int at = 0; at < height; at += SS_LINE) PREFETCH(strip->column[c] + first + height + at);
                unpack(strip->column[c] + first, strip->type, count, entries + c * height);
            }
        } else {
            pack_rows(strip, first, count, width, adjacent, bytes);
            unpack(bytes, strip->type, count * width, entries);
        }
        if (strip->multipliers) tile.multipliers = strip->multipliers + first;
        scatter_batch(&tile, (batch){0, count, rows.size, rows.codes + done, rows.buckets, rows.origin, rows.height});
    }
    memcpy(strip->squares, tile.squares, sizeof tile.squares);
}

static void scatter_any(ss_strip *strip, batch rows) {
    if (strip->type & SS_BYTE) scatter_bytes(strip, rows);
    else scatter_batch(strip, rows);
}

/* out = column c of the strip. Returns its sum of squares. */
static double read_column(const ss_strip *strip, int c, real *out) {
    const char *at = strip->column[c];
    double squares = 0;
    for (int64_t i = 0; i < strip->rows; i++, at += strip->row_stride) {
        double value = (read_one(at, strip->type) - strip->shift[c]) * strip->scale[c];
        if (strip->multipliers) value *= strip->multipliers[i];
        squares += value * value;
        out[i] = (real)value;
    }
    return squares;
}

/* Zeroes the squares, and fills the last panel with columns that may be read. Returns the columns in its panels. */
static int prepare(ss_strip *strip) {
    const int width = strip->count > PANEL ? 2 * PANEL : PANEL;
    for (int c = 0; c < width; c++) strip->squares[c] = 0;
    for (int c = strip->count; c < width; c++) {
        strip->column[c] = strip->column[0];
        strip->shift[c] = strip->scale[c] = 0;
    }
    return width;
}

/* to += from;  from = 0 */
static void move_buckets(reals *from, reals *to, int64_t count) {
    for (int64_t k = 0; k < count; k++) {
        to[k] += from[k];
        from[k] = fill(0);
    }
}

/* Adds a strip to the buckets, and finds its squares. Lanes past its last column get arbitrary values.
 * The proof of the rounding allowance counts these additions: see docs/appendix/sampler.md. */
static void scatter(ss_sampler *sampler, ss_strip *strip) {
    const int64_t vectors = prepare(strip) / LANES * SS_BLOCKS * sampler->size;
    const int64_t step = SS_CHUNK_ROWS;
    const int sets_aside = sampler->aside && strip->rows > step;
    for (int64_t first = 0; first < strip->rows; first += step) {
        const int64_t count = strip->rows - first < step ? strip->rows - first : step;
        if (first && sets_aside) move_buckets(sampler->buckets, sampler->aside, vectors);
        const batch rows = {first, count, sampler->size, codes_of(sampler, first, count), sampler->buckets, NULL, 0};
        scatter_any(strip, rows);
    }
    if (sets_aside) move_buckets(sampler->aside, sampler->buckets, vectors);
}

#endif
