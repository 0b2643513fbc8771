/* Running l_p norms. */
#ifndef SS_POOL_H
#define SS_POOL_H

#include <math.h>
#include <stdint.h>

#include "compiler.h"

#define POOL_STEP 64

/* ratio **= p / 2. Whole p, the usual case, avoids pow. */
INLINE void half_power(double *restrict ratio, int count, double p) {
    double result[POOL_STEP];
    if (p > 128 || p != (int)p) {
        for (int i = 0; i < count; i++) ratio[i] = pow(ratio[i], p / 2);
        return;
    }
    if ((int)p % 2) for (int i = 0; i < count; i++) result[i] = sqrt(ratio[i]);
    else for (int i = 0; i < count; i++) result[i] = 1;
    for (int bits = (int)p / 2; bits; bits /= 2) {
        if (bits % 2) for (int i = 0; i < count; i++) result[i] *= ratio[i];
        if (bits > 1) for (int i = 0; i < count; i++) ratio[i] *= ratio[i];
    }
    for (int i = 0; i < count; i++) ratio[i] = result[i];
}

/* Adds sqrt(factor * squares) to running l_p norms, held as sqrt(top) * total**(1/p) against overflow. */
static void pool(const double *restrict squares, double factor, int64_t n, double p, double *restrict top,
                 double *restrict total) {
    if (isinf(p)) {
        for (int64_t i = 0; i < n; i++) top[i] = factor * squares[i] > top[i] ? factor * squares[i] : top[i];
        return;
    }
    for (; n > 0; n -= POOL_STEP) {
        int count = n < POOL_STEP ? (int)n : POOL_STEP;
        double ratio[POOL_STEP];
        for (int i = 0; i < count; i++) {
            double v = factor * squares[i], high = v > top[i] ? v : top[i], low = v > top[i] ? top[i] : v;
            ratio[i] = low / (high > 0 ? high : 1);
        }
        half_power(ratio, count, p);
        for (int i = 0; i < count; i++) {
            double v = factor * squares[i], grown = total[i] * ratio[i] + 1, kept = total[i] + ratio[i];
            total[i] = v > top[i] ? grown : kept;
            top[i] = v > top[i] ? v : top[i];
        }
        squares += count, top += count, total += count;
    }
}

#endif
