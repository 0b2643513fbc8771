# The exact minimiser of a quadratic plus a multiple of the l2 norm, in the quadratic's eigenbasis.
from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t


cdef inline double dot(const double* a, const double* b, int64_t count) noexcept nogil:
    cdef double total = 0
    cdef int64_t k
    for k in range(count):
        total += a[k] * b[k]
    return total


cdef inline bint shrink_block(
    double* u, const double* curvatures, int64_t count, double threshold, double* length
) noexcept nogil:
    # u = argmin(x @ (curvatures * x) / 2 - u @ x + threshold * norm(x)); returns whether that is nonzero.
    # `length` holds a guess at norm(x), and receives it. The root of sum((u / (c * length + t))**2) = 1
    # comes from Newton's method on the reciprocal square root, which is concave and nearly linear.
    cdef double radius = length[0], total, slope, inverse, term, step
    cdef int64_t k, _iteration
    if dot(u, u, count) <= threshold * threshold:
        length[0] = 0
        return False
    if count == 1:
        radius = (fabs(u[0]) - threshold) / curvatures[0]
    elif threshold == 0:
        radius = 1
    else:
        for _iteration in range(100):
            total = slope = 0
            for k in range(count):
                inverse = 1 / (curvatures[k] * radius + threshold)
                term = u[k] * inverse * u[k] * inverse
                total += term
                slope += term * curvatures[k] * inverse
            step = total * (sqrt(total) - 1) / slope
            radius = max(radius + step, 0)
            if fabs(step) <= 1e-7 * radius:
                break
    for k in range(count):
        u[k] *= radius / (curvatures[k] * radius + threshold)
    length[0] = radius
    return radius > 0
