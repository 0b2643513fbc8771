cdef class ProxPenalty(DiagonalPenalty):
    """A penalty from a group's `value`, `dual_norm` and `prox`. The norm must grow with the size of each entry.

    The last two are called only for groups whose weight is positive and finite, and they may not use `scratch`.
    A group's members share one step size, so its columns should be of like scale.
    """

    cdef double dual_norm(self, int64_t group, const double* z) noexcept nogil:
        # It is never below the true value, since gaps and screening rest on it. z has one entry a member.
        return 0

    cdef void prox(self, int64_t group, double* x, double radius) noexcept nogil:
        # Replaces x by argmin(norm(b - x)**2 / 2 + radius * value(b)).
        pass

    cdef inline double feasible(self, int64_t position, double value) noexcept nogil:
        # As the norm grows with each entry, clipping before `prox` or `dual_norm` imposes the sign constraints.
        return 0 if value < 0 and self.positive and self.positive[position] else value

    cdef double score(self, int64_t group, const double* by_column) noexcept nogil:
        cdef int64_t first = self.sets.starts[group], k
        if self.weights[group] == INFINITY:
            return 0
        for k in range(size_of(&self.sets, group)):
            self.scratch[k] = self.feasible(first + k, member(&self.sets, by_column, first + k))
        return self.dual_norm(group, self.scratch)

    cdef bint step(self, int64_t group, const Curvature* curvature, double alpha, const double* x,
                   const double* gradient, Tally* tally, double* new) noexcept nogil:
        cdef int64_t first = self.sets.starts[group], size = size_of(&self.sets, group), k
        cdef double* excess = self.scratch
        cdef double norm, excess_norm
        if self.weights[group] == INFINITY:
            return False
        if self.weights[group]:
            # The proximal operator leaves the part of the gradient that lies outside the dual ball. That direction
            # estimates the score from below (one step of Dinkelbach's method), for much less than `dual_norm` costs.
            for k in range(size):
                excess[k] = self.feasible(first + k, gradient[k])
            self.prox(group, excess, alpha)
            excess_norm = self.value(group, excess)
            norm = self.value(group, x)
            if excess_norm:
                tally.worst = max(tally.worst, short_dot(gradient, excess, size) / (alpha * excess_norm))
            elif norm == 0:
                return False
            tally.penalty += alpha * norm
            tally.aligned += short_dot(gradient, x, size)
        self.minimize_block(group, curvature, alpha, x, gradient, 0, new)
        return True

    cdef double diagonal_step(self, int64_t group, const double* diagonal, double alpha, const double* x,
                              const double* gradient, double* length, double* new) noexcept nogil:
        cdef int64_t first = self.sets.starts[group], size = size_of(&self.sets, group), k
        cdef bint is_penalized = self.weights[group] > 0
        cdef double largest = 0, change = 0
        for k in range(size):
            largest = max(largest, diagonal[k])
        for k in range(size):
            new[k] = self.feasible(first + k, x[k] + gradient[k] / (largest if is_penalized else diagonal[k]))
        if is_penalized:
            self.prox(group, new, alpha / largest)
        for k in range(size):
            change += diagonal[k] * (new[k] - x[k]) * (new[k] - x[k])
        return change
