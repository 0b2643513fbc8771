/* The products of exact.h with several vectors at once, which read each entry of X once for them all. */
#ifndef SS_SEVERAL_H
#define SS_SEVERAL_H

#include "exact.h"

enum {
    VECTORS_AT_ONCE = 4,
    TILE = VECTOR_BYTES == 64 ? 4 : 2, /* runs, or vectors along one run; the sums must fit the registers */
    MAX_STRETCH = 384,                 /* entries of each vector that stay in the first cache while the runs pass */
    RUNS_IN_BLOCK = 16,
};

/* CALL(type, along) is compiled for each kind of runs. */
#define FOR_THEIR_KIND(CALL)                                                          \
    if (runs->along && runs->type & SS_BYTE) CALL(ANY_BYTE(runs->type), runs->along); \
    else if (runs->type & SS_BYTE) CALL(ANY_BYTE(runs->type), NULL);                  \
    else if (runs->along && runs->type) CALL(SS_FLOAT32, runs->along);                \
    else if (runs->along) CALL(SS_FLOAT64, runs->along);                              \
    else if (runs->type) CALL(SS_FLOAT32, NULL);                                      \
    else CALL(SS_FLOAT64, NULL)

INLINE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

/* A tile that reaches past the last run or vector repeats that one, and does not store the repeats. */
INLINE void dots_tile(const ss_runs *runs, int64_t first, int64_t last, int type, const double *along, int64_t start,
                      int64_t stop, const double *const *vectors, int64_t number, double *const *outs) {
    enum { SUMS = TILE * VECTORS_AT_ONCE };
    const double *vector[VECTORS_AT_ONCE];
    doubles sums[SUMS], x[TILE];
    double totals[SUMS];
    batch b;
    UNROLL for (int c = 0; c < TILE; c++) {
        const int64_t run = lesser(first + c, last - 1);
        b.run[c] = run_at(runs, run);
        b.ahead[c] = run_at(runs, lesser(run + 2 * TILE, runs->count - 1));
        b.shift[c] = dfill(runs->shifts ? runs->shifts[run] : 0);
    }
    UNROLL for (int v = 0; v < VECTORS_AT_ONCE; v++) vector[v] = vectors[lesser(v, number - 1)];
    UNROLL for (int k = 0; k < SUMS; k++) sums[k] = dfill(0);
    EACH_VECTOR(start, stop,
        centred(&b, TILE, type, along, i, count, x);
        UNROLL for (int v = 0; v < VECTORS_AT_ONCE; v++) {
            const doubles other = dread(vector[v] + i, count);
            UNROLL for (int c = 0; c < TILE; c++) sums[v * TILE + c] += x[c] * other;
        }
    );
    UNROLL for (int k = 0; k < SUMS; k += DOUBLES) dstore(totals + k, dsums(sums + k));
    if (number >= VECTORS_AT_ONCE && first + TILE <= last) {
        UNROLL for (int v = 0; v < VECTORS_AT_ONCE; v++) {
            double *restrict out = outs[v] + first;
            UNROLL for (int c = 0; c < TILE; c++) out[c] += totals[v * TILE + c];
        }
        return;
    }
    for (int v = 0; v < lesser(number, VECTORS_AT_ONCE); v++)
        for (int c = 0; c < lesser(last - first, TILE); c++) outs[v][first + c] += totals[v * TILE + c];
}

/* outs[v][first:last] += runs[first:last] @ vectors[v], for v < number */
static void dots_several(const ss_runs *runs, int64_t first, int64_t last, const double *const *vectors, int64_t number,
                         double *const *outs) {
    const int64_t n = runs->length, stretches = n / MAX_STRETCH + 1, stretch = (n / stretches / 8 + 1) * 8;
#define DOTS_TILES(type, along)                                   \
    for (int64_t start = 0; start < n; start += stretch)          \
        for (int64_t c = first; c < last; c += TILE)              \
            for (int64_t v = 0; v < number; v += VECTORS_AT_ONCE) \
                dots_tile(runs, c, last, type, along, start,     \
                          lesser(start + stretch, n), vectors + v, number - v, outs + v)
    FOR_THEIR_KIND(DOTS_TILES);
}

typedef struct {
    const char *run[RUNS_IN_BLOCK], *ahead[RUNS_IN_BLOCK];
    double shift[RUNS_IN_BLOCK], factor[RUNS_IN_BLOCK][VECTORS_AT_ONCE];
    int count;
} block;

/* `width` vectors from entry i on, of which the last has `count` lanes. */
INLINE void combine_tile(const block *b, int type, const double *along, int64_t i, int width, int count, int64_t number,
                         double *const *outs) {
#define LANES_OF(k) ((k) == width - 1 ? count : DOUBLES)
    doubles sums[VECTORS_AT_ONCE][TILE], x[TILE];
    UNROLL for (int v = 0; v < VECTORS_AT_ONCE; v++)
        UNROLL for (int k = 0; k < width; k++)
            sums[v][k] = dread(outs[lesser(v, number - 1)] + i + k * DOUBLES, LANES_OF(k));
    ROLLED for (int c = 0; c < b->count; c++) {
        UNROLL for (int k = 0; k < width; k++) {
            const int64_t at = i + k * DOUBLES;
            if (k * DOUBLES % 8 == 0) PREFETCH_FAR(b->ahead[c] + at * ss_item_size(type));
            x[k] = read_entries(b->run[c], type, at, LANES_OF(k));
            x[k] -= along ? dread(along + at, LANES_OF(k)) : dfill(b->shift[c]);
        }
        UNROLL for (int v = 0; v < VECTORS_AT_ONCE; v++)
            UNROLL for (int k = 0; k < width; k++) sums[v][k] += x[k] * b->factor[c][v];
    }
    UNROLL for (int v = 0; v < VECTORS_AT_ONCE; v++)
        UNROLL for (int k = 0; k < width; k++)
            if (v < number) dwrite(outs[v] + i + k * DOUBLES, sums[v][k], LANES_OF(k));
}

INLINE void combine_block(const block *b, int type, const double *along, int64_t start, int64_t stop, int64_t number,
                          double *const *outs) {
    int64_t i = start;
    for (; i + TILE * DOUBLES <= stop; i += TILE * DOUBLES)
        combine_tile(b, type, along, i, TILE, DOUBLES, number, outs);
    for (; i + DOUBLES < stop; i += 2 * DOUBLES)
        combine_tile(b, type, along, i, 2, (int)lesser(stop - i - DOUBLES, DOUBLES), number, outs);
    if (i < stop) combine_tile(b, type, along, i, 1, (int)(stop - i), number, outs);
}

/* outs[v][start:stop] += coefs[v][first:last] @ runs[first:last, start:stop], for v < number */
static void combine_several(const ss_runs *runs, int64_t first, int64_t last, const double *const *coefs, int64_t start,
                            int64_t stop, int64_t number, double *const *outs) {
    block b;
    for (; first < last; first += RUNS_IN_BLOCK) {
        b.count = (int)lesser(last - first, RUNS_IN_BLOCK);
        for (int c = 0; c < b.count; c++) {
            b.run[c] = run_at(runs, first + c);
            b.ahead[c] = run_at(runs, lesser(first + c + RUNS_IN_BLOCK, runs->count - 1));
            b.shift[c] = runs->shifts ? runs->shifts[first + c] : 0;
        }
        for (int64_t v = 0; v < number; v += VECTORS_AT_ONCE) {
            for (int k = 0; k < VECTORS_AT_ONCE; k++)
                for (int c = 0; c < b.count; c++) b.factor[c][k] = coefs[lesser(v + k, number - 1)][first + c];
#define COMBINE_BLOCK(type, along) combine_block(&b, type, along, start, stop, number - v, outs + v)
            FOR_THEIR_KIND(COMBINE_BLOCK);
        }
    }
}

/* a, b = cosine * a + sine * b, cosine * b - sine * a */
static void rotate(double *a, double *b, int64_t n, double cosine, double sine) {
    EACH_VECTOR(0, n,
        const doubles first = dread(a + i, count), second = dread(b + i, count);
        dwrite(a + i, first * cosine + second * sine, count);
        dwrite(b + i, second * cosine - first * sine, count);
    );
}

#endif
