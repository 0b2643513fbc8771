/* Runs whose entries are `step` bytes apart. A piece at a time is copied together, for the kernels of exact.h. */
#include "exact.h"

enum { PACKED_ENTRIES = 1024, STEPS_AHEAD = 16 };

INLINE void pack_(const char *from, int64_t step, int64_t count, int size, char *to) {
    if (-LINE_BYTES < step && step < LINE_BYTES) {
        UNROLL for (int64_t i = 0; i < count; i++) memcpy(to + i * size, from + i * step, size);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        PREFETCH_FAR(from + (i + STEPS_AHEAD) * step);
        memcpy(to + i * size, from + i * step, size);
    }
}

/* Entries start to stop of run c, or their first PACKED_ENTRIES, as one contiguous run in `room`. */
OUTLINED ss_runs packed(const ss_runs *runs, int64_t step, int64_t c, int64_t start, int64_t stop, double *room) {
    const int64_t count = stop - start < PACKED_ENTRIES ? stop - start : PACKED_ENTRIES;
#define PACK(type) pack_(run_at(runs, c) + start * step, step, count, ss_item_size(type), (char *)room)
    FOR_ITS_TYPE(PACK, runs->type);
    return (ss_runs){
        .base = (const char *)room,
        .count = 1,
        .length = count,
        .shifts = runs->shifts ? runs->shifts + c : NULL,
        .along = runs->along ? runs->along + start : NULL,
        .type = runs->type,
    };
}

static void strided_dots(const ss_runs *runs, int64_t step, int64_t first, int64_t last, const double *v, double *out) {
    double room[PACKED_ENTRIES], part;
    for (int64_t c = first; c < last; c++) out[c] = 0;
    for (int64_t start = 0; start < runs->length; start += PACKED_ENTRIES)
        for (int64_t c = first; c < last; c++) {
            const ss_runs piece = packed(runs, step, c, start, runs->length, room);
            dots(&piece, 0, 1, v + start, &part);
            out[c] += part;
        }
}

static void strided_combine(const ss_runs *runs, int64_t step, int64_t first, int64_t last, const double *a,
                            int64_t start, int64_t stop, double *out) {
    double room[PACKED_ENTRIES];
    for (; start < stop; start += PACKED_ENTRIES)
        for (int64_t c = first; c < last; c++) {
            const ss_runs piece = packed(runs, step, c, start, stop, room);
            combine(&piece, 0, 1, a + c, 0, piece.length, out + start);
        }
}
