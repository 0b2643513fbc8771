@cython.final
cdef class SparseGroupPenalty(DiagonalPenalty):
    """sum(l2_weights[g] * norm(x_g)) + l1_weights @ abs(x), where the members that `positive` marks are not negative.

    `weights` are the l2 weights, but for a group of one, whose l1 weight is 0 and counted there. A larger group
    with a positive l1 weight has a positive l2 weight.
    """

    def __init__(self, Sets sets, weights, l1_weights, positive=None):
        super().__init__(sets, weights, positive)
        self.has_plain_norms = True
        self.owner.append(l1_weights)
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
        # norm(soft_threshold(z, score * l1_weights)) - score * weight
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
        for _steps in range(MAX_SCORE_STEPS):
            excess = self.excess(group, self.scratch, score)
            if excess.value <= SCORE_TOLERANCE * score * excess.slope:
                return length * score * (1 + size * SCORE_TOLERANCE)
            score += excess.value / excess.slope
        return length * (score + excess.value / self.weights[group])

    cdef bint step(self, int64_t group, const Curvature* curvature, double alpha, const double* x,
                   const double* gradient, Tally* tally, double* new) noexcept nogil:
        cdef int64_t size = size_of(&self.sets, group)
        cdef double length = sqrt(short_dot(x, x, size))
        cdef Excess excess = self.excess(group, gradient, alpha)
        if length == 0 and excess.value <= 0:
            return False
        if self.weights[group]:
            tally.worst = max(tally.worst, 1 + excess.value / excess.slope / alpha)
            tally.penalty += alpha * self.value(group, x)
            tally.aligned += short_dot(gradient, x, size)
        self.minimize_block(group, curvature, alpha, x, gradient, length, new)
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
