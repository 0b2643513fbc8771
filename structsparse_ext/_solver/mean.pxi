cdef double MAX_START = 200  # the kernels' exp ends at 300
cdef double MAX_REBOUND_SHIFT = 14  # a larger one is left to `bind`, which sees the offset too


cdef class MeanLoss(Loss):
    """The loss of a model for the mean of y. It chooses its own units, in `take`, for a first y as for later ones."""

    cdef readonly double origin, slope_unit  # as in a `Binding`
    cdef double shift  # the kernels see the scores plus this
    cdef double lowest, highest  # of y
    cdef double lowest_start, highest_start  # of what the kernels see in the model without features or an intercept

    def __init__(self, weights, bint fit_intercept):
        super().__init__(weights, 1, fit_intercept, False)
        self.has_conjugate = self.corrects_residual = self.rebinds = True
        self.highest = self.highest_start = INFINITY
        self.lowest_start = -INFINITY

    def reaches(self, offsets):
        """Whether the model without features is within the range of the kernels."""
        if self.fit_intercept:
            return np.ptp(offsets) <= self.highest_start - self.lowest_start
        return self.lowest_start <= offsets.min() + self.shift and offsets.max() + self.shift <= self.highest_start

    cdef bint take(self, const double* y) noexcept nogil:
        # Fills the loss's arrays and units from a valid y. Returns whether that is moderate, and has a best intercept.
        return False

    cdef void centre_on(self, double origin, double shift) noexcept nogil:
        # `origin` is the link of y's mean, and the kernels are to see the user's scores plus `shift`.
        self.origin = origin if self.fit_intercept else 0
        self.shift = self.origin + shift

    cdef double tilt(self, const Point* point, double dual_scale) noexcept nogil:
        # What the shift adds to a dual value. With an intercept the residuals add up to 0.
        if self.fit_intercept or not self.shift:
            return 0
        return -dual_scale * self.shift * sums_of(simd, point.residual, self.n).total

    cdef bint rebind(self, const double* y, const double* offset, Binding* binding) noexcept nogil:
        cdef int64_t i
        for i in range(self.n):
            if not self.lowest <= y[i] <= self.highest:
                return False
        if not self.take(y) or (not self.fit_intercept and fabs(self.shift) > MAX_REBOUND_SHIFT):
            return False
        binding[0] = Binding(self.origin, 1, self.slope_unit)
        return True
