# When to give up: rounding stops a solver before a gap of 0 does.

cdef struct Patience:
    # The best gap and objective so far, and for how long neither has improved.
    double gap, objective
    int idle


cdef inline int idle_rounds(Patience* patience, double gap, double objective) noexcept nogil:
    cdef double noise = 1e-14
    patience.idle += 1
    if gap < 0.9 * patience.gap:
        patience.gap = gap
        patience.idle = 0
    if objective + noise * abs(objective) < patience.objective:  # rounding can make it negative
        patience.objective = objective
        patience.idle = 0
    return patience.idle
