cdef double MAX_UNSHIFTED_SCORE = 100  # up to it, no exponential is near the end of the kernels' range
cdef double MAX_LOG_FACTOR = 300
cdef double LEAST_AMOUNT = 1e-300  # of the mean


@cython.final
cdef class TweedieLoss(MeanLoss):
    """y * exp(-fall * f) / fall + exp(rise * f) / rise, less its least value; fall + rise is 1.

    The power is 1 + fall. At 2 the second term is f, and this is the Gamma loss. y is divided by its mean.
    """

    cdef double fall, rise
    cdef double* amounts  # weights * y
    cdef double* sizes  # weights * y**rise
    cdef double* logs

    def __init__(self, y, double power, weights, bint fit_intercept):
        super().__init__(weights, fit_intercept)
        self.fall = power - 1
        self.rise = 1 - self.fall
        self.lowest = 0 if self.rise else LEAST_AMOUNT
        self.lowest_start = -MAX_START
        self.highest_start = MAX_START
        self.amounts = self.arena.doubles(self.n)
        self.sizes = self.arena.doubles(self.n)
        self.logs = self.arena.doubles(self.n)
        self.take(<double*>address(y, np.float64, self.n))

    cdef bint take(self, const double* y) noexcept nogil:
        cdef double mean = simd.dot(self.weights, y, self.n), unit = mean if mean else 1, amount
        cdef int64_t i
        for i in range(self.n):
            self.amounts[i] = self.sizes[i] = self.logs[i] = 0
            if y[i] and self.weights[i]:
                amount = max(y[i] / unit, LEAST_AMOUNT)
                self.logs[i] = log(amount)
                self.amounts[i] = self.weights[i] * amount
                self.sizes[i] = self.weights[i] * (exp(self.rise * self.logs[i]) if self.rise else 1)
        self.centre_on(log(unit), -log(unit))
        self.slope_unit = unit ** -self.rise
        return 1 / MODERATE < mean < MODERATE

    cdef void fill_terms(self, Point* point, double low, double high, double* found) noexcept nogil:
        simd.tweedie_terms(
            point.scores, low, high, self.fall, self.amounts, self.weights, self.n, point.residual, point.curvature,
            found,
        )

    cdef int evaluate(self, Point* point) except -1 nogil:
        cdef double found[4]
        cdef double factors[2]
        cdef double low = 0, high = 0, log_ratio, log_factor
        self.fill_terms(point, -self.shift, -self.shift, found)
        factors[0] = factors[1] = 1
        point.intercepts[0] = 0
        if self.fit_intercept:  # it makes the two terms add up to the same
            if max(fabs(found[2]), fabs(found[3])) > MAX_UNSHIFTED_SCORE:
                low, high = found[2], found[3]
                self.fill_terms(point, low, high, found)
            log_ratio = log(found[0] / found[1])
            point.intercepts[0] = log_ratio - self.fall * low - self.rise * high
            log_factor = self.rise * (log_ratio + self.fall * (high - low))
            factors[1] = exp(min(log_factor, MAX_LOG_FACTOR))
            factors[0] = factors[1] * (found[1] / found[0])
        point.value = simd.tweedie_derivatives(
            point.scores, point.intercepts[0] + self.shift, self.fall, factors, self.sizes, self.logs, self.n,
            point.residual, point.curvature,
        )
        point.intercept_optimal = True
        return 0

    cdef double dual_value(self, const Point* point, double dual_scale) except? -1 nogil:
        cdef double unshifted = simd.tweedie_dual(
            point.residual, dual_scale, point.scores, point.intercepts[0] + self.shift, self.fall, self.sizes,
            self.logs, self.weights, self.n,
        )
        return unshifted + self.tilt(point, dual_scale)

    cdef void bound_residuals(self, double* lower, double* upper) noexcept nogil:
        cdef int64_t i
        for i in range(self.n):
            lower[i] = -INFINITY if self.rise and self.weights[i] else -self.weights[i]
            upper[i] = INFINITY if self.sizes[i] else 0
