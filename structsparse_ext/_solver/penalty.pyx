"""The penalty interface: a sum of norms, one for each group of members. A member stands for a column, times a factor.

A penalty supplies a group's `value`, its `score` (the dual norm) and a `step`. Two things hold for all of them: a
group of one member costs its weight times the member's size, and a weight of 0 on any other means no penalty at all.
"""
cimport cython
from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.stdint cimport int8_t, int64_t
from libc.string cimport memcpy, memset

from structsparse_ext._sets cimport Sets, member, set_length, times
from structsparse_ext._solver.kernels cimport Kernels, short_dot, solver_kernels
from structsparse_ext._solver.runtime cimport address

import numpy as np

cdef const Kernels* simd = solver_kernels()

cdef int MOST_SCORE_STEPS = 100
cdef double SCORE_TOLERANCE = 1e-14
cdef int MOST_INNER_STEPS = 20
cdef double INNER_TOLERANCE = 0.01  # of the first step's squared length


cdef class Penalty:
    """`sets` holds the groups, with the reciprocals of `weights` as their scales."""

    def __init__(self, Sets sets, weights):
        self.sets = sets.sets
        self.width = sets.width
        self.weights = <double*>address(weights, np.float64, self.sets.count)
        cdef int64_t group
        for group in range(self.sets.count):
            self.widest = max(self.widest, size_of(&self.sets, group))
        scratch = np.empty(3 * (self.widest + 1))
        self.scratch = <double*>address(scratch, np.float64, len(scratch))
        self.owner = [sets, weights, scratch]

    cdef double value(self, int64_t group, const double* x) noexcept nogil:
        return 0

    cdef double score(self, int64_t group, const double* by_column) noexcept nogil:
        # A norm of the group's entries that grows with each one's size, as screening needs.
        return 0

    cdef bint step(self, int64_t group, const Curvature* curvature, double alpha, const double* x,
                   const double* gradient, Tally* tally, double* new) noexcept nogil:
        # new = argmin(D @ curvature @ D / 2 - gradient @ D + alpha * value(x + D)), and adds x to the tally.
        # Returns False, and leaves `new` alone, if x is zero and stays so.
        return False


@cython.final
cdef class GroupPenalty(Penalty):
    """sum(weights[g] * norm(x_g))"""

    def __init__(self, Sets sets, weights):
        super().__init__(sets, weights)
        self.rotates = True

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


cdef struct Excess:
    # norm(soft_threshold(z, score * l1_weights)) - score * weight, and minus its derivative in the score.
    double value, slope


@cython.final
cdef class SparseGroupPenalty(Penalty):
    """sum(l2_weights[g] * norm(x_g)) + l1_weights @ abs(x), where the members that `positive` marks are not negative.

    `weights` are the l2 weights, but for a group of one, whose l1 weight is 0 and counted there. A larger group
    with a positive l1 weight has a positive l2 weight.
    """

    cdef const double* l1_weights

    def __init__(self, Sets sets, weights, l1_weights, positive=None):
        super().__init__(sets, weights)
        self.owner += [l1_weights, positive]
        if positive is not None:
            self.positive = <int8_t*>address(positive, np.bool_, self.sets.starts[self.sets.count])
        self.l1_weights = <double*>address(l1_weights, np.float64, self.sets.starts[self.sets.count])

    cdef double value(self, int64_t group, const double* x) noexcept nogil:
        cdef const double* l1 = self.l1_weights + self.sets.starts[group]
        cdef double squares = 0, total = 0
        cdef int64_t k
        for k in range(size_of(&self.sets, group)):
            squares += x[k] * x[k]
            total += l1[k] * fabs(x[k])
        return total + self.weights[group] * sqrt(squares)

    cdef inline Excess excess(self, int64_t group, const double* z, double score) noexcept nogil:
        cdef const double* l1 = self.l1_weights + self.sets.starts[group]
        cdef double squares = 0, slope = 0, left
        cdef int64_t k
        for k in range(size_of(&self.sets, group)):
            left = max(feasible_size(self.positive, self.sets.starts[group] + k, z[k]) - score * l1[k], 0)
            squares += left * left
            slope += left * l1[k]
        left = sqrt(squares)
        return Excess(left - score * self.weights[group], self.weights[group] + (slope / left if left else 0))

    cdef double score(self, int64_t group, const double* by_column) noexcept nogil:
        # The root of the excess, which is convex and falling: Newton's method climbs to it from below.
        cdef int64_t first = self.sets.starts[group], size = size_of(&self.sets, group), k, _steps
        cdef double length = set_length(&self.sets, by_column, group), score = 0
        cdef Excess excess = Excess(0, 0)
        if self.weights[group] == INFINITY:
            return 0
        if not 0 < length < INFINITY:
            return length
        for k in range(size):
            self.scratch[k] = member(&self.sets, by_column, first + k) / length
        for _steps in range(MOST_SCORE_STEPS):
            excess = self.excess(group, self.scratch, score)
            if excess.value <= SCORE_TOLERANCE * score * excess.slope:
                return length * score * (1 + size * SCORE_TOLERANCE)
            score += excess.value / excess.slope
        return length * (score + excess.value / self.weights[group])

    cdef bint step(self, int64_t group, const Curvature* curvature, double alpha, const double* x,
                   const double* gradient, Tally* tally, double* new) noexcept nogil:
        cdef int64_t size = size_of(&self.sets, group), k, _steps
        cdef double length = sqrt(short_dot(x, x, size)), first_change, change
        cdef double* moved = self.scratch
        cdef double* slope = moved + size
        cdef double* last = slope + size
        cdef Excess excess = self.excess(group, gradient, alpha)
        if length == 0 and excess.value <= 0:
            return False
        if self.weights[group]:
            tally.worst = max(tally.worst, 1 + excess.value / excess.slope / alpha)
            tally.penalty += alpha * self.value(group, x)
            tally.aligned += short_dot(gradient, x, size)
        first_change = self.diagonal_step(group, curvature.values, alpha, x, gradient, &length, new)
        # One diagonal step falls short where columns are correlated; further ones need only the block itself.
        for _steps in range(MOST_INNER_STEPS if curvature.gram else 0):
            for k in range(size):
                moved[k] = new[k] - x[k]
            simd.expand(curvature.gram, size, size, moved, slope)
            for k in range(size):
                slope[k] = gradient[k] - curvature.gram_scale * slope[k]
            memcpy(last, new, size * sizeof(double))
            change = self.diagonal_step(group, curvature.values, alpha, last, slope, &length, new)
            if change <= INNER_TOLERANCE * first_change:
                break
        return True

    cdef double diagonal_step(self, int64_t group, const double* diagonal, double alpha, const double* x,
                              const double* gradient, double* length, double* new) noexcept nogil:
        # Exact: a soft threshold, then the group's shrinkage. Returns the step's squared length.
        cdef const double* l1 = self.l1_weights + self.sets.starts[group]
        cdef int64_t size = size_of(&self.sets, group), k
        cdef double change = 0, target, excess
        for k in range(size):
            target = diagonal[k] * x[k] + gradient[k]
            excess = feasible_size(self.positive, self.sets.starts[group] + k, target) - alpha * l1[k]
            new[k] = copysign(max(excess, 0), target)
        length[0] = simd.shrink(new, diagonal, size, alpha * self.weights[group], length[0])
        for k in range(size):
            change += diagonal[k] * (new[k] - x[k]) * (new[k] - x[k])
        return change
