/* A centred dense matrix in 8 bits: column j is steps[j] times whole numbers, to within half a step.
   The sketch is a sequence of panels, each of shape (rows, SS_SKETCH_PANEL). */
#include <math.h>

#include "entries.h"
#include "table.h"

INLINE double entry_of(const char *x, int single, int64_t i) {
    return single ? ((const float *)x)[i] : ((const double *)x)[i];
}

/* Too small a step would have no reciprocal. */
INLINE double step_for(double peak) { return peak / SS_SKETCH_RANGE + 1e-300; }

/* The offset makes the cast's truncation a rounding to nearest. */
INLINE int8_t nearest(double value) { return (int8_t)((int32_t)(value + 128.5) - 128); }

enum { MAX_SKETCHED = 8 * SS_SKETCH_PANEL, ROWS_AHEAD = 2 };

INLINE void sketch_rows_(const ss_runs *rows, int single, int64_t first, int64_t count, double *steps, int8_t *out) {
    const int64_t n = rows->count, size = single ? 4 : 8;
    const double *restrict means = rows->along + first;
    double peaks[MAX_SKETCHED] = {0}, norming[MAX_SKETCHED];
    for (int64_t i = 0; i < n; i++) {
        const char *row = rows->base + i * rows->stride + first * size;
        for (int64_t at = 0; at < count * size; at += LINE_BYTES) PREFETCH_FAR(row + ROWS_AHEAD * rows->stride + at);
        for (int64_t j = 0; j < count; j++) {
            double distance = fabs(entry_of(row, single, j) - means[j]);
            peaks[j] = distance > peaks[j] ? distance : peaks[j];
        }
    }
    for (int64_t j = 0; j < count; j++) {
        steps[first + j] = step_for(peaks[j]);
        norming[j] = 1 / steps[first + j];
    }
    for (int64_t i = 0; i < n; i++) {
        const char *row = rows->base + i * rows->stride + first * size;
        int8_t line[MAX_SKETCHED] = {0};
        for (int64_t at = 0; at < count * size; at += LINE_BYTES) PREFETCH_FAR(row + ROWS_AHEAD * rows->stride + at);
        for (int64_t j = 0; j < count; j++) line[j] = nearest((entry_of(row, single, j) - means[j]) * norming[j]);
        for (int64_t j = 0; j < count; j += SS_SKETCH_PANEL)
            memcpy(out + (first + j) * n + i * SS_SKETCH_PANEL, line + j, SS_SKETCH_PANEL);
    }
}

/* Sketches `count` columns of a row-major matrix, at most 8 panels, from the panel that starts at column `first`. */
static void sketch_rows(const ss_runs *rows, int64_t first, int64_t count, double *steps, int8_t *out) {
    if (rows->type == SS_FLOAT32) sketch_rows_(rows, 1, first, count, steps, out);
    else sketch_rows_(rows, 0, first, count, steps, out);
}

INLINE double peak_of(const char *column, int single, int64_t n, double mean) {
    doubles peaks = dfill(0);
    double lanes[DOUBLES], peak = 0;
    int64_t i = 0;
    for (; i + DOUBLES <= n; i += DOUBLES) {
        PREFETCH_FAR(column + i * (single ? 4 : 8) + 4096);
        peaks = dmax(peaks, dabs(read_entries(column, single, i, DOUBLES) - mean));
    }
    dstore(lanes, peaks);
    for (int k = 0; k < DOUBLES; k++) peak = lanes[k] > peak ? lanes[k] : peak;
    for (; i < n; i++) {
        double distance = fabs(entry_of(column, single, i) - mean);
        peak = distance > peak ? distance : peak;
    }
    return peak;
}

enum { WORD_COLUMNS = 8, WORD_ROWS = 512 };

/* Eight columns' bytes are joined into one word a row, which saves seven scattered stores in eight. */
INLINE void sketch_columns_(const ss_runs *columns, int single, int64_t first, int64_t count, double *steps,
                            int8_t *out) {
    const int64_t n = columns->length;
    const uint16_t one = 1;
    const int little_endian = *(const char *)&one;
    for (int64_t j = first; j < first + count; j += WORD_COLUMNS) {
        int64_t width = first + count - j < WORD_COLUMNS ? first + count - j : WORD_COLUMNS;
        int8_t *to = out + j / SS_SKETCH_PANEL * SS_SKETCH_PANEL * n + j % SS_SKETCH_PANEL;
        for (int64_t c = j; c < j + width; c++)
            steps[c] = step_for(peak_of(columns->base + c * columns->stride, single, n, columns->shifts[c]));
        for (int64_t top = 0; top < n; top += WORD_ROWS) {
            int64_t height = n - top < WORD_ROWS ? n - top : WORD_ROWS;
            uint64_t joined[WORD_ROWS] = {0};
            for (int64_t c = 0; c < width; c++) {
                const char *column = columns->base + (j + c) * columns->stride;
                double mean = columns->shifts[j + c], norming = 1 / steps[j + c];
                int place = 8 * (int)(little_endian ? c : WORD_COLUMNS - 1 - c);
                for (int64_t i = 0; i < height; i++) {
                    /* Adding 1.5 * 2**52 leaves the nearest whole number in the low bits. */
                    double shifted = (entry_of(column, single, top + i) - mean) * norming + 0x1.8p52;
                    uint64_t bits;
                    memcpy(&bits, &shifted, sizeof bits);
                    joined[i] |= (bits & 255) << place;
                }
            }
            for (int64_t i = 0; i < height; i++) memcpy(to + (top + i) * SS_SKETCH_PANEL, joined + i, WORD_COLUMNS);
        }
    }
}

/* The same for a column-major matrix. */
static void sketch_columns(const ss_runs *columns, int64_t first, int64_t count, double *steps, int8_t *out) {
    if (columns->type == SS_FLOAT32) sketch_columns_(columns, 1, first, count, steps, out);
    else sketch_columns_(columns, 0, first, count, steps, out);
}

/* out = v @ panel */
static void sketch_product(const int8_t *panel, const float *v, int64_t n, double *out) {
    enum { VECTORS = SS_SKETCH_PANEL / FLOATS };
    memset(out, 0, SS_SKETCH_PANEL * sizeof(double));
    for (int64_t top = 0; top < n; top += SS_SKETCH_ROWS) {
        int64_t stop = n - top < SS_SKETCH_ROWS ? n : top + SS_SKETCH_ROWS;
        floats sum[VECTORS];
        float lanes[SS_SKETCH_PANEL];
        UNROLL for (int k = 0; k < VECTORS; k++) sum[k] = ffill(0);
        for (int64_t i = top; i < stop; i++) {
            const char *row = (const char *)panel + i * SS_SKETCH_PANEL;
            PREFETCH(row + 64 * SS_SKETCH_PANEL);
            UNROLL for (int k = 0; k < VECTORS; k++) sum[k] += floats_of_bytes(row + k * FLOATS, SS_INT8) * ffill(v[i]);
        }
        UNROLL for (int k = 0; k < VECTORS; k++) fstore(lanes + k * FLOATS, sum[k]);
        for (int j = 0; j < SS_SKETCH_PANEL; j++) out[j] += lanes[j];
    }
}
