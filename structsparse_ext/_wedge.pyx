"""The wedge norm's proximal step in a diagonal metric."""
from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t

import numpy as np

cdef int NEWTON_STEPS = 200
cdef double LAST_STEP = 1e-9  # relative; its square is below rounding
cdef double TIE = 1e-14  # per column; a smaller excess is rounding, and splits no block


cdef double secular_root(const double* target, const double* metric, int64_t count, double goal) noexcept nogil:
    # The least t >= 0 with norm(target / (metric * t + 1)) <= goal. The reciprocal of that norm is
    # concave in t, so Newton's method rises to the root from the largest of the entries' own roots.
    cdef double root = 0
    cdef double total, slope, inverse, term, step
    cdef int64_t k, _iteration
    for k in range(count):
        root = max(root, (fabs(target[k]) / goal - 1) / metric[k])
    for _iteration in range(NEWTON_STEPS):
        total = 0
        slope = 0
        for k in range(count):
            inverse = 1 / (metric[k] * root + 1)
            term = (target[k] * inverse) * (target[k] * inverse)
            total += term
            slope += term * metric[k] * inverse
        if total <= goal * goal:
            break
        step = total * (sqrt(total) / goal - 1) / slope
        root += step
        if step <= LAST_STEP * root:
            break
    return root


def wedge_levels(const double[::1] target, const double[::1] metric):
    """The lambda for which x = target * lambda / (metric * lambda + 1) minimises
    sum(metric * x**2) / 2 - target @ x + norm(x).

    That is an isotonic problem with separable convex costs. A block is given its best common level; the
    prefix that most wants to rise from there lies above it, and the rest does not, so each is solved alone.
    """
    cdef int64_t width = target.shape[0]
    result = np.empty(width)
    cdef double[::1] out = result
    cdef int64_t[::1] stops = np.empty(width, np.int64)  # a stack of the ends of the open blocks
    cdef int64_t depth = 0
    cdef int64_t first = 0
    cdef int64_t stop, cut, k
    cdef double level, ratio, excess, most
    stops[0] = width
    with nogil:
        while depth >= 0:
            stop = stops[depth]
            level = secular_root(&target[first], &metric[first], stop - first, sqrt(<double>(stop - first)))
            cut = stop
            excess = 0
            most = TIE * (stop - first)
            for k in range(first, stop - 1):
                ratio = target[k] / (metric[k] * level + 1)
                excess += ratio * ratio - 1
                if excess > most:
                    most = excess
                    cut = k + 1
            if cut < stop:
                depth += 1
                stops[depth] = cut
            else:
                out[first:stop] = level
                first = stop
                depth -= 1
    return result
