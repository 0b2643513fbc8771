# The hinge and the quantiles' losses, and the smooth loss by which the method of multipliers reaches them.

cdef double CORNER_DAMPING = 0.003  # as DAMPING; few rows lie within a narrow corner, and the rest must not drown them
cdef double MIN_DAMPING = 1e-7
cdef double DAMPING_FACTOR = 5
cdef double VALUE_NOISE = 1e-13
cdef double WILD_RESIDUAL = 100  # medians of the residuals' sizes
cdef double MAX_ROW_LOSS = 1e4  # weighted; a larger one would hide the other rows' changes in the sum's rounding
cdef double MAX_GROWTH = 100  # of a score, in one step towards a y that is further off than that
cdef double DENSITY = 0.15  # of normal residuals at their median, times their `spread`


@cython.final
cdef class CornerLoss(Loss):
    """The largest u * (y - f) over low <= u <= high, where low <= 0 <= high and each row's interval has length 1.

    Its residual is a subgradient. Its curvature is what a typical sample has on average, and is no use for steps.
    """

    cdef const double* y
    cdef const double* low
    cdef const double* high

    def __init__(self, y, low, high, weights, bint fit_intercept):
        super().__init__(weights, 1, fit_intercept, False)
        self.has_conjugate = True
        self.has_exact_curvature = False
        self.y = self.hold(y, self.n)
        self.low = self.hold(low, self.n)
        self.high = self.hold(high, self.n)

    cdef inline double row_loss(self, int64_t i, double error) noexcept nogil:
        return max(self.low[i] * error, self.high[i] * error)

    cdef inline double slope_of(self, int64_t i, double residual) noexcept nogil:
        # A row's u. At an end of the interval it is exact, since a wild y would magnify any rounding.
        if residual >= self.weights[i] * self.high[i]:
            return self.high[i]
        return self.low[i] if residual <= self.weights[i] * self.low[i] else residual / self.weights[i]

    cdef int evaluate(self, Point* point) except -1 nogil:
        # The rows at the corner all take the same share of their intervals, which makes the residuals sum to 0.
        cdef double share = 0, tied = 0, error, slope
        cdef int64_t i
        if self.fit_intercept:
            point.intercepts[0] = self.best_intercept(point)
        point.intercept_optimal = True
        point.value = self.value(point)
        for i in range(self.n):
            error = self.y[i] - point.scores[i] - point.intercepts[0]
            share -= self.weights[i] * (self.high[i] if error > 0 else self.low[i])
            tied += self.weights[i] * (error == 0)
        for i in range(self.n):
            error = self.y[i] - point.scores[i] - point.intercepts[0]
            if error:
                slope = self.high[i] if error > 0 else self.low[i]
            elif self.fit_intercept and tied and point.value:
                slope = max(min(self.low[i] + share / tied, self.high[i]), self.low[i])
            else:
                slope = 0
            point.residual[i] = self.weights[i] * slope
            point.curvature[i] = self.weights[i] * DENSITY
        return 0

    cdef double best_intercept(self, Point* point) noexcept nogil:
        # A weighted quantile of y - scores. The point's residual and curvature serve as scratch.
        cdef double level = 0
        cdef int64_t count = 0, i
        for i in range(self.n):
            level += self.weights[i] * self.high[i]
            if self.weights[i]:
                point.residual[count] = self.y[i] - point.scores[i]
                point.curvature[count] = self.weights[i]
                count += 1
        return weighted_quantile(point.residual, point.curvature, count, level)

    cdef double value(self, const Point* point) except? -1 nogil:
        cdef double total = 0
        cdef int64_t i
        for i in range(self.n):
            total += self.weights[i] * self.row_loss(i, self.y[i] - point.scores[i] - point.intercepts[0])
        return total

    cdef double dual_value(self, const Point* point, double dual_scale) except? -1 nogil:
        return dual_scale * simd.dot(point.residual, self.y, self.n)

    def row_losses(self, scores):
        """At scores that include the intercept."""
        cdef const double* f = <double*>address(scores, np.float64, self.n)
        out = np.empty(self.n)
        cdef double* losses = <double*>address(out, np.float64, self.n)
        cdef int64_t i
        for i in range(self.n):
            losses[i] = self.row_loss(i, self.y[i] - f[i])
        return out

    def slack(self, scores, residual, double dual_scale):
        """That of the Fenchel-Young inequality between dual_scale * residual and the scores, with their intercept."""
        cdef const double* f = <double*>address(scores, np.float64, self.n)
        cdef const double* r = <double*>address(residual, np.float64, self.n)
        cdef double total = 0, error, slope
        cdef int64_t i
        for i in range(self.n):
            error = self.y[i] - f[i]
            slope = dual_scale * self.slope_of(i, r[i])
            total += self.weights[i] * ((self.high[i] if error > 0 else self.low[i]) - slope) * error
        return total

    def spread(self, scores):
        """Half the mean size of y - scores, with the wild ones capped; 1 if they are all 0."""
        cdef const double* f = <double*>address(scores, np.float64, self.n)
        scratch = np.empty(2 * self.n)
        cdef double* sizes = <double*>address(scratch, np.float64, 2 * self.n)
        cdef double* weights = sizes + self.n
        cdef double mass = 0, total = 0, cap
        cdef int64_t count = 0, i
        for i in range(self.n):
            if self.weights[i] and self.y[i] != f[i]:
                sizes[count] = fabs(self.y[i] - f[i])
                weights[count] = self.weights[i]
                mass += self.weights[i]
                count += 1
        if not count:
            return 1.0
        cap = WILD_RESIDUAL * weighted_quantile(sizes, weights, count, mass / 2)
        for i in range(count):
            total += weights[i] * min(sizes[i], cap)
        return total / 2


@cython.final
cdef class RoundedLoss(Loss):
    """The largest u * (target - f) - width * u**2 / 2 over a `CornerLoss`'s interval, which `recentre` sets up.

    The target is y + width * centre. But for a constant, that costs each u the square of its distance from the centre.
    """

    cdef CornerLoss exact
    cdef double* targets
    cdef double width, damping
    cdef double full_damping  # which sweeps get
    cdef double own_damping, least_value  # of the present run of calls to `at`
    cdef unsigned long long piece  # a hash of the side of the corner that each row was on, when `at` was last called

    def __init__(self, CornerLoss exact):
        super().__init__(exact.owner[0], 1, exact.fit_intercept, False)
        self.has_conjugate = True
        self.has_exact_curvature = False
        self.exact = exact
        self.targets = self.arena.doubles(self.n)

    def recentre(self, scores, residual, double width, double damping_share=1):
        """The centre is this residual's u. A wild y is brought nearer to the scores, which include the intercept."""
        cdef const double* f = <double*>address(scores, np.float64, self.n)
        cdef const double* r = <double*>address(residual, np.float64, self.n)
        cdef double reach
        cdef int64_t i
        self.width = width
        self.damping = self.own_damping = self.full_damping = max(damping_share * CORNER_DAMPING, MIN_DAMPING)
        self.least_value = INFINITY
        self.resolution = min(width, 1)
        for i in range(self.n):
            reach = MAX_ROW_LOSS / self.weights[i] + MAX_GROWTH * fabs(f[i]) if self.weights[i] else 0
            self.targets[i] = max(min(self.exact.y[i], reach), -reach) + width * self.exact.slope_of(i, r[i])

    def at(self, scores, intercepts):
        """This serves Newton steps that go on to rounding. While they descend on one quadratic piece, damping falls."""
        self.damping = self.own_damping
        value, residual, curvature, intercept_optimal = Loss.at(self, scores, intercepts)
        self.damping = self.full_damping
        cdef const double* r = <double*>address(residual, np.float64, self.n)
        cdef unsigned long long piece = 0
        cdef int64_t i
        for i in range(self.n):
            piece = 3 * piece + (r[i] < self.weights[i] * self.exact.high[i])
            piece += r[i] <= self.weights[i] * self.exact.low[i]
        cdef bint descends = value <= self.least_value * (1 + VALUE_NOISE)
        self.own_damping *= 1 / DAMPING_FACTOR if descends and piece == self.piece else DAMPING_FACTOR
        self.own_damping = max(min(self.own_damping, self.full_damping), MIN_DAMPING)
        self.piece = piece if descends else 0
        self.least_value = min(self.least_value, value)
        return value, residual, curvature, intercept_optimal

    def damped_curvature(self, scores):
        """It ends a run of calls to `at`, and has all the damping, as sweeps need. The scores include the intercept."""
        self.least_value = INFINITY
        residual, curvature, intercepts = np.empty(self.n), np.empty(self.n), np.zeros(1)
        cdef Point point = self.point_on(scores, residual, curvature, intercepts)
        self.derivatives(&point)
        return curvature

    def unrounded(self, double gap, scores, residual, double dual_scale):
        """The exact loss and gap, from this loss's gap between the scores, with their intercept, and a dual point.

        The two gaps differ only in the slack of the Fenchel-Young inequality.
        """
        cdef const double* f = <double*>address(scores, np.float64, self.n)
        cdef const double* r = <double*>address(residual, np.float64, self.n)
        cdef double value = 0, slack = 0, error, best, slope
        cdef int64_t i
        for i in range(self.n):
            error = self.targets[i] - f[i]
            best = max(min(error / self.width, self.exact.high[i]), self.exact.low[i])
            slope = dual_scale * self.exact.slope_of(i, r[i])
            slack += self.weights[i] * (best - slope) * (error - self.width * (best + slope) / 2)
            value += self.weights[i] * self.exact.row_loss(i, self.exact.y[i] - f[i])
        return value, max(gap - slack, 0) + self.exact.slack(scores, residual, dual_scale)

    cdef int derivatives(self, Point* point) except -1 nogil:
        cdef const double* low = self.exact.low
        cdef const double* high = self.exact.high
        cdef double intercept = point.intercepts[0], inverse = 1 / self.width, damping = self.damping
        cdef double free, slope, beyond
        cdef int64_t i
        for i in range(self.n):
            free = (self.targets[i] - point.scores[i] - intercept) * inverse
            slope = max(min(free, high[i]), low[i])
            beyond = fabs(free - slope)
            point.residual[i] = self.weights[i] * slope
            point.curvature[i] = self.weights[i] * inverse * (damping if beyond else 1) / (1 + 2 * beyond)
        return 0

    cdef double value(self, const Point* point) except? -1 nogil:
        cdef const double* low = self.exact.low
        cdef const double* high = self.exact.high
        cdef double intercept = point.intercepts[0], inverse = 1 / self.width, total = 0, error, slope
        cdef int64_t i
        for i in range(self.n):
            error = self.targets[i] - point.scores[i] - intercept
            slope = max(min(error * inverse, high[i]), low[i])
            total += self.weights[i] * slope * (error - self.width * slope / 2)
        return total

    cdef double dual_value(self, const Point* point, double dual_scale) except? -1 nogil:
        cdef double total = 0, slope
        cdef int64_t i
        for i in range(self.n):
            slope = dual_scale * point.residual[i]
            if slope:
                total += slope * (self.targets[i] - self.width * slope / self.weights[i] / 2)
        return total


cdef double weighted_quantile(double* values, double* weights, int64_t count, double level) noexcept nogil:
    # The least value such that the weights up to it add up to `level`, by quickselect. Both arrays are reordered.
    cdef int64_t first = 0, stop = count, below, above, i
    cdef unsigned long long state = 0
    cdef double pivot, less, equal
    while True:
        state = state * 6364136223846793005ULL + 1442695040888963407ULL  # Knuth's generator, so that no order is slow
        pivot = values[first + <int64_t>((state >> 16) % <unsigned long long>(stop - first))]
        below = i = first
        above = stop
        less = equal = 0
        while i < above:
            if values[i] < pivot:
                less += weights[i]
                values[i], values[below] = values[below], values[i]
                weights[i], weights[below] = weights[below], weights[i]
                below += 1
                i += 1
            elif values[i] > pivot:
                above -= 1
                values[i], values[above] = values[above], values[i]
                weights[i], weights[above] = weights[above], weights[i]
            else:
                equal += weights[i]
                i += 1
        if below > first and level <= less:
            stop = below
        elif above < stop and level > less + equal:
            level -= less + equal
            first = above
        else:
            return pivot
