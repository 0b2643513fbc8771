cdef int MAX_INNER_STEPS = 20
cdef double INNER_TOLERANCE = 0.01  # of the first step's squared length


cdef class DiagonalPenalty(Penalty):
    """The base of penalties that change under rotation, so that their steps need a diagonal model.

    The members that `positive` marks may not be negative.
    """

    def __init__(self, Sets sets, weights, positive=None):
        super().__init__(sets, weights)
        self.owner.append(positive)
        if positive is not None:
            self.positive = <int8_t*>address(positive, np.bool_, self.sets.starts[self.sets.count])

    cdef double diagonal_step(self, int64_t group, const double* diagonal, double alpha, const double* x,
                              const double* gradient, double* length, double* new) noexcept nogil:
        # Sets `new`, and returns the step's squared length. It may keep the l2 norm of x in `length`, as a first guess.
        return 0

    cdef void minimize_block(self, int64_t group, const Curvature* curvature, double alpha, const double* x,
                             const double* gradient, double length, double* new) noexcept nogil:
        cdef int64_t size = size_of(&self.sets, group), k, _steps
        cdef double* moved = self.scratch
        cdef double* slope = moved + size
        cdef double* last = slope + size
        cdef double change, first_change = self.diagonal_step(group, curvature.values, alpha, x, gradient, &length, new)
        # One diagonal step falls short where columns are correlated; further ones need only the block itself.
        for _steps in range(MAX_INNER_STEPS if curvature.gram else 0):
            for k in range(size):
                moved[k] = new[k] - x[k]
            simd.expand(curvature.gram, size, size, moved, slope)
            for k in range(size):
                slope[k] = gradient[k] - curvature.gram_scale * slope[k]
            memcpy(last, new, size * sizeof(double))
            change = self.diagonal_step(group, curvature.values, alpha, last, slope, &length, new)
            if change <= INNER_TOLERANCE * first_change:
                break
