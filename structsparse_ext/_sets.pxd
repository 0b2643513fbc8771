from libc.math cimport INFINITY, fabs, hypot, pow, sqrt
from libc.stdint cimport int64_t

from structsparse_ext._simd cimport ss_sets


cdef class Sets:
    cdef ss_sets sets
    cdef int64_t width
    cdef readonly bint moderate
    cdef object owner


cdef inline double times(double scale, double size) noexcept nogil:
    # An unpenalised set has an infinite scale, and no size where the vector is zero.
    return 0 if scale == 0 or size == 0 else scale * size


cdef inline double member(const ss_sets* sets, const double* z, int64_t k) noexcept nogil:
    return z[sets.members[k]] * sets.factors[k] if sets.factors else z[sets.members[k]]


cdef inline double set_length(const ss_sets* sets, const double* z, int64_t g) noexcept nogil:
    # The l2 norm of set g's own members, rescaled where the squares leave the float64 range.
    cdef int64_t k, first = sets.starts[g], stop = sets.starts[g + 1]
    cdef double total = 0, peak = 0, value
    if stop - first == 1:
        return fabs(member(sets, z, first))
    for k in range(first, stop):
        value = member(sets, z, k)
        total += value * value
    if 1e-280 < total < INFINITY or total != total:
        return sqrt(total)
    for k in range(first, stop):
        peak = max(peak, fabs(member(sets, z, k)))
    if peak == 0 or peak == INFINITY:
        return peak
    total = 0
    for k in range(first, stop):
        value = member(sets, z, k) / peak
        total += value * value
    return peak * sqrt(total)


cdef inline double shrink_set(
    const ss_sets* sets, int64_t g, double radius, double relaxation, double* point, double* shares, double* filled
) noexcept nogil:
    # Set g adds `relaxation` times the point to its shares, keeps as much as its ball holds, and takes the change off
    # the point. Returns that change's squared length, and leaves the shares' length over the radius in `filled`.
    cdef int64_t k, first = sets.starts[g], stop = sets.starts[g + 1]
    cdef const int64_t* members = sets.members
    cdef double total = 0, change = 0, length, taken, value, share
    for k in range(first, stop):
        value = relaxation * point[members[k]] + shares[k]
        total += value * value
    length = sqrt(total)
    if not 1e-280 < total < INFINITY:
        length = 0
        for k in range(first, stop):
            length = hypot(length, relaxation * point[members[k]] + shares[k])
    taken = radius / length if length > radius else 1
    filled[0] = 1 if length > radius else length / radius
    for k in range(first, stop):
        share = (relaxation * point[members[k]] + shares[k]) * taken
        value = share - shares[k]
        change += value * value
        shares[k] = share
        point[members[k]] -= value
    return change


cdef struct Pooled:
    # An l_p norm in the making: top * total**(1/p).
    double top, total


cdef inline void add_to_pool(Pooled* pooled, double value, double p) noexcept nogil:
    if value > pooled.top:
        if p != INFINITY:
            pooled.total = pooled.total * pow(pooled.top / value, p) + 1
        pooled.top = value
    elif p != INFINITY and 0 < value < INFINITY:
        pooled.total += pow(value / pooled.top, p)


cdef inline double pooled_norm(const Pooled* pooled, double p) noexcept nogil:
    return pooled.top if p == INFINITY else pooled.top * pow(pooled.total, 1 / p)
