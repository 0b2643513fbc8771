"""The wedge norm, its dual, and its proximal step in a diagonal metric."""
cimport cython
from libc.math cimport fabs, frexp, ldexp, sqrt
from libc.stdint cimport int8_t, int64_t

from structsparse_ext._solver.runtime cimport address
from structsparse_ext._steps cimport Step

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


cdef void levels_in_metric(const double* target, const double* metric, int64_t width, int64_t* stops,
                           double* out) noexcept nogil:
    # The lambda for which x = target * lambda / (metric * lambda + 1) minimises
    # sum(metric * x**2) / 2 - target @ x + norm(x).
    #
    # That is an isotonic problem with separable convex costs. A block is given its best common level; the
    # prefix that most wants to rise from there lies above it, and the rest does not, so each is solved alone.
    cdef int64_t depth = 0  # in `stops`, a stack of the ends of the open blocks
    cdef int64_t first = 0
    cdef int64_t stop, cut, k
    cdef double level, ratio, excess, most
    stops[0] = width
    while depth >= 0:
        stop = stops[depth]
        level = secular_root(target + first, metric + first, stop - first, sqrt(<double>(stop - first)))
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
            for k in range(first, stop):
                out[k] = level
            first = stop
            depth -= 1


cdef double unit_of(const double* x, int64_t width) noexcept nogil:
    # A power of two that takes the largest entry near 1, so that no square overflows.
    cdef double peak = 0
    cdef int exponent = 0
    cdef int64_t k
    for k in range(width):
        peak = max(peak, fabs(x[k]))
    frexp(peak, &exponent)
    return ldexp(1, -min(max(exponent, -1022), 1022))


cdef int64_t pool(const double* x, int64_t width, int64_t* sizes, double* levels) noexcept nogil:
    # The best lambda is the root of the decreasing isotonic regression of x**2. This pools adjacent violators, and
    # returns the number of blocks.
    cdef double unit = unit_of(x, width), total
    cdef int64_t count = 0, size, k
    for k in range(width):
        total = (x[k] * unit) * (x[k] * unit)
        size = 1
        while count and levels[count - 1] * size <= total * sizes[count - 1]:
            count -= 1
            total += levels[count]
            size += sizes[count]
        levels[count] = total
        sizes[count] = size
        count += 1
    for k in range(count):
        levels[k] = sqrt(levels[k] / sizes[k]) / unit
    return count


def wedge_levels(const double[:, ::1] rows):
    """The best lambda for each row."""
    cdef double[:, ::1] out = np.empty((rows.shape[0], rows.shape[1]))
    cdef double[::1] levels = np.empty(rows.shape[1])
    cdef int64_t[::1] sizes = np.empty(rows.shape[1], np.int64)
    cdef int64_t i, block, first
    with nogil:
        for i in range(rows.shape[0]):
            first = 0
            for block in range(pool(&rows[i, 0], rows.shape[1], &sizes[0], &levels[0])):
                out[i, first:first + sizes[block]] = levels[block]
                first += sizes[block]
    return np.asarray(out)


@cython.final
cdef class WedgeStep(Step):
    """It is exact in any metric, where None is the plain one. Its focus is on a prefix of the columns."""

    cdef const double[::1] metric
    cdef bint has_metric
    cdef double[::1] levels  # these three are scratch
    cdef double[::1] target
    cdef int64_t[::1] sizes

    def __init__(self, int64_t width, metric=None):
        self.size = self.width = width
        self.narrows = True
        self.metric = metric
        self.has_metric = metric is not None
        self.levels = np.empty(width)
        self.target = np.empty(width)
        self.sizes = np.empty(width, np.int64)

    def focus(self, wanted):
        cdef const int8_t* is_wanted = <int8_t*>address(wanted, np.bool_, self.levels.shape[0])
        self.width = self.levels.shape[0]
        while self.width > 1 and not is_wanted[self.width - 1]:
            self.width -= 1
        self.size = self.width
        return np.arange(self.width)

    cdef int apply(self, double* x, double radius, double accuracy) except -1 nogil:
        cdef int64_t first = 0, block, k
        cdef double kept
        if self.has_metric:
            for k in range(self.width):
                self.target[k] = self.metric[k] * x[k] / radius
            levels_in_metric(&self.target[0], &self.metric[0], self.width, &self.sizes[0], &self.levels[0])
            for k in range(self.width):
                kept = self.metric[k] * self.levels[k]
                x[k] *= kept / (kept + 1)
            return 0
        for block in range(pool(x, self.width, &self.sizes[0], &self.levels[0])):
            kept = 1 - radius / max(self.levels[block], radius)
            for k in range(first, first + self.sizes[block]):
                x[k] *= kept
            first += self.sizes[block]
        return 0

    cdef double norm(self, const double* x) except? -1 nogil:
        cdef double total = 0
        cdef int64_t block
        for block in range(pool(x, self.width, &self.sizes[0], &self.levels[0])):
            total += self.sizes[block] * self.levels[block]
        return total

    cdef double dual_norm(self, const double* z, const double* x, double alpha) except? -1 nogil:
        # The largest root mean square of a prefix.
        cdef double unit = unit_of(z, self.width), total = 0, largest = 0
        cdef int64_t k
        for k in range(self.width):
            total += (z[k] * unit) * (z[k] * unit)
            largest = max(largest, total / (k + 1))
        return sqrt(largest) / unit
