cdef double LEAST_SHARE = 1e-200  # a smaller one is taken as 0, so that no quotient overflows


@cython.final
cdef class BinomialLoss(MeanLoss):
    """y * log(1 + exp(-g)) + failures * log(1 + exp(g)), less its least value.

    For shares, `theta` is 0, the failures are 1 - y and g is the score. For the negative binomial they are `theta`, and
    g is the score less log(theta). binomial.h describes the arrays.
    """

    cdef double theta
    cdef double latest  # the value at the last call of `derivatives`
    cdef double* trials
    cdef double* shares
    cdef double* logits

    def __init__(self, y, double theta, weights, bint fit_intercept):
        super().__init__(weights, fit_intercept)
        self.theta = theta
        self.highest = INFINITY if theta else 1
        self.trials = self.arena.doubles(self.n)
        self.shares = self.arena.doubles(self.n)
        self.logits = self.arena.doubles(self.n)
        self.take(<double*>address(y, np.float64, self.n))

    cdef bint take(self, const double* y) noexcept nogil:
        cdef double mean = simd.dot(self.weights, y, self.n), mean_failures = self.theta, failures, rarer, trials
        cdef int64_t i
        for i in range(0 if self.theta else self.n):
            mean_failures += self.weights[i] * (1 - y[i])
        # This makes the curvature 1 in the model without features.
        self.slope_unit = 1 / mean + 1 / mean_failures if mean and mean_failures else 1
        for i in range(self.n):
            failures = self.theta if self.theta else 1 - y[i]
            rarer = min(y[i], failures)
            trials = y[i] + failures
            self.trials[i] = copysign(self.weights[i] * trials * self.slope_unit, failures - y[i])
            self.shares[i] = rarer / trials if rarer > LEAST_SHARE * trials else 0
            self.logits[i] = log(rarer / max(y[i], failures)) if self.shares[i] else 0
        if self.theta:
            self.centre_on(log(mean), -log(self.theta))
        else:
            self.centre_on(log(mean / mean_failures), 0)
        return 1 / MODERATE < min(mean, mean_failures) and mean < MODERATE

    cdef void moments(self, Point* point, bint is_new, double shift, double* out) noexcept nogil:
        simd.binomial_moments(
            point.scores if is_new else NULL, point.intercepts[0] + self.shift, shift, self.trials, self.shares, self.n,
            point.curvature, out,
        )

    cdef double finish(self, Point* point, double shift) noexcept nogil:
        return simd.binomial_derivatives(
            point.scores, point.intercepts[0] + self.shift, shift, self.trials, self.shares, self.logits, self.n,
            point.residual, point.curvature,
        )

    cdef int derivatives(self, Point* point) except -1 nogil:
        self.moments(point, True, 0, NULL)
        self.latest = self.finish(point, 0)
        return 0

    cdef double value(self, const Point* point) except? -1 nogil:
        # Since then the intercept has moved too little to lower it by more than rounding.
        return self.latest

    cdef int evaluate(self, Point* point) except -1 nogil:
        return 0 if evaluate_by_series(self, point) else Loss.evaluate(self, point)

    cdef double dual_value(self, const Point* point, double dual_scale) except? -1 nogil:
        cdef double unshifted = simd.binomial_dual(
            point.residual, dual_scale, self.trials, self.shares, self.logits, self.n
        )
        return unshifted + self.tilt(point, dual_scale)

    cdef void bound_residuals(self, double* lower, double* upper) noexcept nogil:
        cdef double never, always  # the residuals if the rarer outcome has a chance of 0, and of 1
        cdef int64_t i
        for i in range(self.n):
            never = self.trials[i] * self.shares[i]
            always = self.trials[i] * (self.shares[i] - 1)
            lower[i] = min(never, always)
            upper[i] = max(never, always)
