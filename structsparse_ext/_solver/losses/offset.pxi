cdef double MAX_REBOUND_OFFSET = 100  # `bind` knows which larger ones its loss can take


@cython.final
cdef class OffsetLoss(Loss):
    """Another loss, at the scores plus an offset."""

    cdef Loss inner
    cdef const double* offset
    cdef double* shifted

    def __init__(self, Loss inner, offset):
        super().__init__(inner.owner[0], inner.outputs, inner.fit_intercept, inner.is_quadratic)
        self.has_conjugate = inner.has_conjugate
        self.is_coupled = inner.is_coupled
        self.corrects_residual = inner.corrects_residual
        self.rebinds = inner.rebinds
        self.has_exact_curvature = inner.has_exact_curvature
        self.resolution = inner.resolution
        self.inner = inner
        self.offset = self.hold(offset, self.n * self.outputs)
        self.shifted = self.arena.doubles(self.n * self.outputs)

    cdef bint rebind(self, const double* y, const double* offset, Binding* binding) noexcept nogil:
        cdef double* own = <double*>self.offset
        cdef int64_t i
        for i in range(self.n):
            own[i] = offset[i] if offset and self.weights[i] else 0
        return sums_of(simd, own, self.n).peak < MAX_REBOUND_OFFSET and self.inner.rebind(y, NULL, binding)

    cdef Point shift(self, const Point* point) noexcept nogil:
        cdef Point there = point[0]
        cdef int64_t i
        for i in range(self.n * self.outputs):
            self.shifted[i] = point.scores[i] + self.offset[i]
        there.scores = self.shifted
        return there

    cdef int evaluate(self, Point* point) except -1 nogil:
        cdef Point there = self.shift(point)
        self.inner.evaluate(&there)
        point.value = there.value
        point.intercept_optimal = there.intercept_optimal
        return 0

    cdef int prepare(self, const Point* point) except -1 nogil:
        cdef Point there = self.shift(point)
        return self.inner.prepare(&there)

    cdef void curve(self, const double* change, double* out) noexcept nogil:
        self.inner.curve(change, out)

    cdef Loss twin(self):
        return OffsetLoss(self.inner.twin(), self.owner[1])

    cdef double correct_residual(self, Point* point, const double* kept_scores, const double* change,
                                 const double* curved, double share) except? -1 nogil:
        # The scores count only by their difference from the kept ones, in which the offset cancels.
        return self.inner.correct_residual(point, kept_scores, change, curved, share)

    cdef double dual_value(self, const Point* point, double dual_scale) except? -1 nogil:
        cdef Point there = self.shift(point)
        cdef double tilt = simd.dot(point.residual, self.offset, self.n * self.outputs)
        return self.inner.dual_value(&there, dual_scale) - dual_scale * tilt
