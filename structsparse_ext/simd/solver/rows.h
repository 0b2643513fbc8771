/* Products with a CSR matrix, for SS_VECTORS vectors at once. One entry times all their numbers is one operation. */
#include "lanes.h"
#include "table.h"

enum { PARTS = SS_VECTORS / DOUBLES };

/* outs[v][first:last] += rows[first:last] @ coefs[:, v] + constants[v], for v < number */
static void rows_times(const ss_rows *rows, int64_t first, int64_t last, const double *coefs, const double *constants,
                       int64_t number, double *const *outs) {
    const int32_t *columns = rows->columns;
    const double *values = rows->values;
    for (int64_t i = first; i < last; i += DOUBLES) {
        const int count = last - i < DOUBLES ? (int)(last - i) : DOUBLES;
        doubles sums[PARTS][DOUBLES];
        ROLLED for (int r = 0; r < DOUBLES; r++) {
            doubles sum[PARTS];
            UNROLL for (int p = 0; p < PARTS; p++) sum[p] = dload(constants + p * DOUBLES);
            for (int64_t k = r < count ? rows->starts[i + r] : 0; r < count && k < rows->starts[i + r + 1]; k++)
                UNROLL for (int p = 0; p < PARTS; p++)
                    sum[p] += dload(coefs + (int64_t)columns[k] * SS_VECTORS + p * DOUBLES) * values[k];
            UNROLL for (int p = 0; p < PARTS; p++) sums[p][r] = sum[p];
        }
        UNROLL for (int p = 0; p < PARTS; p++) {
            dtranspose(sums[p]);
            UNROLL for (int k = 0; k < DOUBLES; k++)
                if (p * DOUBLES + k < number) {
                    double *out = outs[p * DOUBLES + k] + i;
                    dwrite(out, dread(out, count) + sums[p][k], count);
                }
        }
    }
}

/* sums[:, v] += vectors[v][first:last] @ rows[first:last], and totals[v] += the sum of those entries */
static void rows_correlate(const ss_rows *rows, int64_t first, int64_t last, const double *const *vectors,
                           int64_t number, double *sums, double *totals) {
    const int32_t *columns = rows->columns;
    const double *values = rows->values;
    doubles total[PARTS];
    UNROLL for (int p = 0; p < PARTS; p++) total[p] = dload(totals + p * DOUBLES);
    for (int64_t i = first; i < last; i += DOUBLES) {
        const int count = last - i < DOUBLES ? (int)(last - i) : DOUBLES;
        doubles entries[PARTS][DOUBLES];
        UNROLL for (int p = 0; p < PARTS; p++) {
            UNROLL for (int k = 0; k < DOUBLES; k++)
                entries[p][k] = p * DOUBLES + k < number ? dread(vectors[p * DOUBLES + k] + i, count) : dfill(0);
            dtranspose(entries[p]);
        }
        ROLLED for (int r = 0; r < count; r++) {
            const int64_t stop = rows->starts[i + r + 1];
            doubles entry[PARTS];
            UNROLL for (int p = 0; p < PARTS; p++) {
                entry[p] = entries[p][r];
                total[p] += entry[p];
            }
            for (int64_t k = rows->starts[i + r]; k < stop; k++) {
                double *sum = sums + (int64_t)columns[k] * SS_VECTORS;
                const double value = values[k];
                UNROLL for (int p = 0; p < PARTS; p++)
                    dstore(sum + p * DOUBLES, dload(sum + p * DOUBLES) + entry[p] * value);
            }
        }
    }
    UNROLL for (int p = 0; p < PARTS; p++) dstore(totals + p * DOUBLES, total[p]);
}
