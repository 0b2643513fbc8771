@cython.final
cdef class GroupPenalty(Penalty):
    """sum(weights[g] * norm(x_g))"""

    def __init__(self, Sets sets, weights):
        super().__init__(sets, weights)
        self.rotates = self.has_plain_norms = True

    cdef double value(self, int64_t group, const double* x) noexcept nogil:
        return times(self.weights[group], sqrt(short_dot(x, x, size_of(&self.sets, group))))

    cdef double score(self, int64_t group, const double* by_column) noexcept nogil:
        return times(self.sets.scales[group], set_length(&self.sets, by_column, group))

    cdef bint step(self, int64_t group, const Curvature* curvature, double alpha, const double* x,
                   const double* gradient, Tally* tally, double* new) noexcept nogil:
        cdef int64_t size = size_of(&self.sets, group), k
        cdef double threshold = alpha * self.weights[group], length = 0, slope = 0, aligned = 0
        for k in range(size):
            length += x[k] * x[k]
            slope += gradient[k] * gradient[k]
            aligned += gradient[k] * x[k]
        if length == 0 and slope <= threshold * threshold:
            return False
        length = sqrt(length)
        if threshold:
            tally.worst = max(tally.worst, sqrt(slope) / threshold)
            tally.penalty += threshold * length
            tally.aligned += aligned
        if curvature.rank:
            self.step_in_eigenbasis(curvature, size, threshold, length, x, gradient, new)
            return True
        for k in range(size):
            new[k] = curvature.values[k] * x[k] + gradient[k]
        simd.shrink(new, curvature.values, size, threshold, length)
        return True

    cdef void step_in_eigenbasis(self, const Curvature* curvature, int64_t size, double threshold, double length,
                                 const double* x, const double* gradient, double* new) noexcept nogil:
        cdef int64_t rank = curvature.rank, k
        cdef const double* values = curvature.values
        cdef double* rotated = self.scratch
        cdef double* slopes = rotated + size + 1
        cdef double* outside = slopes + size + 1
        cdef double outside_length = 0
        simd.project(curvature.vectors, rank, size, x, gradient, rotated, slopes)
        if rank < size:  # what lies outside the eigenvectors is one more coordinate
            for k in range(rank):
                new[k] = values[rank] * rotated[k] + slopes[k]
            simd.expand(curvature.vectors, rank, size, new, outside)
            for k in range(size):
                outside[k] = values[rank] * x[k] + gradient[k] - outside[k]
            outside_length = sqrt(simd.dot(outside, outside, size))
            rotated[rank] = outside_length
        for k in range(rank):
            rotated[k] = values[k] * rotated[k] + slopes[k]
        if not simd.shrink(rotated, values, rank + (rank < size), threshold, length):
            memset(new, 0, size * sizeof(double))
            return
        simd.expand(curvature.vectors, rank, size, rotated, new)
        for k in range(size if outside_length else 0):
            new[k] += outside[k] * (rotated[rank] / outside_length)
