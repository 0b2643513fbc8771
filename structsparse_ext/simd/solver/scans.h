/* Passes over all the columns or groups, of which a wide path makes several for each alpha. */
#include "lanes.h"
#include "table.h"

enum { SCANNED_AT_ONCE = 32 };

/* Lists the indices at which a + b is not at most `limit`, and returns their number. `b` may be NULL. */
static int64_t list_above(const double *a, const double *b, double limit, int64_t n, int64_t *out) {
    int64_t found = 0;
    for (int64_t start = 0; start < n; start += SCANNED_AT_ONCE) {
        const int64_t stop = start + SCANNED_AT_ONCE < n ? start + SCANNED_AT_ONCE : n;
        if (stop - start == SCANNED_AT_ONCE) {
            doubles below = dfill(1);
            UNROLL for (int k = 0; k < SCANNED_AT_ONCE; k += DOUBLES) {
                const doubles sum = b ? dload(a + start + k) + dload(b + start + k) : dload(a + start + k);
                below = dselect(WHERE(sum <= limit), below, dfill(0));
            }
            if (dsum(below) == DOUBLES) continue;
        }
        for (int64_t i = start; i < stop; i++) {
            out[found] = i;
            found += !((b ? a[i] + b[i] : a[i]) <= limit);
        }
    }
    return found;
}

/* out = scales * abs(a), and 0 wherever the scale is */
static void scaled_sizes(const double *a, const double *scales, int64_t n, double *out) {
    EACH_VECTOR(0, n,
        const doubles scale = dread(scales + i, count);
        dwrite(out + i, dselect(WHERE(scale > 0), scale * dabs(dread(a + i, count)), dfill(0)), count);
    );
}

/* a += factor * b */
static void add_multiple(double *a, double factor, const double *b, int64_t n) {
    EACH_VECTOR(0, n, dwrite(a + i, dread(a + i, count) + dread(b + i, count) * factor, count););
}

/* a += b, but not where the stamp is `version` */
static void add_unstamped(double *restrict a, const double *b, const int64_t *stamps, int64_t version, int64_t n) {
    for (int64_t i = 0; i < n; i++) a[i] += stamps[i] == version ? 0 : b[i];
}

/* expected = now + ahead * (now - earlier), and then earlier = now */
static void follow_trend(const double *now, double ahead, int64_t n, double *restrict earlier,
                         double *restrict expected) {
    for (int64_t i = 0; i < n; i++) {
        expected[i] = now[i] + ahead * (now[i] - earlier[i]);
        earlier[i] = now[i];
    }
}
