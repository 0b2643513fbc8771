# Duality gaps, as distances. Both objectives have curvature 1, so x is within sqrt(2 * gap) of the answer.

cdef double NOISE = 2.0**-49  # of the two terms that cancel in a gap; it is added, so that rounding proves nothing

cdef enum:
    SHORT_SUM = 16


cdef struct Proof:
    double distance  # from the true answer, at most
    bint is_final  # rounding hides any further progress


cdef double dot(const double* left, const double* right, int64_t count) noexcept nogil:
    # Kahan's sum of short sums, so that the error does not grow with the count.
    cdef double total = 0, lost = 0, term, grown
    cdef int64_t first = 0, k
    while first < count:
        term = 0
        for k in range(first, min(first + SHORT_SUM, count)):
            term += left[k] * right[k]
        term -= lost
        grown = total + term
        lost = grown - total - term if isfinite(grown) else 0
        total = grown
        first += SHORT_SUM
    return total


cdef Proof prove_step(
    const double* v, const double* x, const double* z, int64_t count, double norm, double step
) noexcept nogil:
    # For any x whose norm is at most `norm`, and any z of dual norm at most 1,
    # gap = |v - x - t * z|**2 / 2 + step * norm - t * z @ x, at the best t <= step.
    cdef double squares = dot(z, z, count)
    cdef double t = min(max(dot(z, v, count), 0) / squares, step) if squares else 0
    return proof_from(v, x, z, count, t, step * norm)


cdef Proof prove_projection(
    const double* v, const double* x, const double* z, int64_t count, double radius
) noexcept nogil:
    # For any x in the ball, gap = |v - x - t * z|**2 / 2 + t * (radius - z @ x), at the best t >= 0.
    cdef double squares = dot(z, z, count)
    cdef double t = max(dot(z, v, count) - radius, 0) / squares if squares else 0
    return proof_from(v, x, z, count, t, t * radius)


cdef Proof proof_from(
    const double* v, const double* x, const double* z, int64_t count, double t, double bound
) noexcept nogil:
    cdef double squares = 0, residual
    cdef int64_t j
    for j in range(count):
        residual = v[j] - x[j] - t * z[j]
        squares += residual * residual
    cdef double gap = squares / 2 + max(bound - t * dot(z, x, count), 0)
    return Proof(sqrt(2 * (gap + NOISE * bound)), gap <= NOISE * bound)


def step_distance(const double[::1] v, const double[::1] x, const double[::1] z, double norm, double step):
    """The fields of `prove_step`."""
    assert v.shape[0] == x.shape[0] == z.shape[0]
    cdef Proof proof = prove_step(&v[0], &x[0], &z[0], v.shape[0], norm, step)
    return proof.distance, proof.is_final


def projection_distance(const double[::1] v, const double[::1] x, const double[::1] z, double radius):
    """The fields of `prove_projection`."""
    assert v.shape[0] == x.shape[0] == z.shape[0]
    cdef Proof proof = prove_projection(&v[0], &x[0], &z[0], v.shape[0], radius)
    return proof.distance, proof.is_final
