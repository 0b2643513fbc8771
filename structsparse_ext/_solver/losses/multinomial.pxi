cdef int RESTART_STEP = 30
cdef double WEAK_PIVOT = 1e-6  # rounding over a larger pivot stays below LINEAR_STEP


@cython.final
cdef class MultinomialLoss(Loss):
    """logsumexp(f) - f[code], with an output for each class. Every class must have some weight."""

    cdef const int64_t* codes
    cdef double* shares  # each class's weight
    cdef double* probabilities
    cdef double* weighted  # those, times the rows' weights
    cdef double* by_row  # scratch, with the rest
    cdef double* totals
    cdef double* links
    cdef double* flows
    cdef double* steps

    def __init__(self, codes, int64_t classes, weights, bint fit_intercept):
        super().__init__(weights, classes, fit_intercept, False)
        self.has_conjugate = True
        self.is_coupled = True
        self.owner.append(codes)
        self.codes = <int64_t*>address(codes, np.int64, self.n)
        self.shares = self.arena.doubles(classes)
        self.probabilities = self.arena.doubles(self.n * classes)
        self.weighted = self.arena.doubles(self.n * classes)
        self.by_row = self.arena.doubles(self.n)
        self.totals = self.arena.doubles(self.n)
        self.links = self.arena.doubles(classes * classes)
        self.flows = self.arena.doubles(classes * classes)
        self.steps = self.arena.doubles(classes)
        cdef int64_t i
        for i in range(self.n):
            self.shares[self.codes[i]] += self.weights[i]

    cdef double softmax(self, const Point* point) noexcept nogil:
        # Fills the probabilities, and returns the loss.
        cdef int64_t n = self.n, i, k
        cdef double* peaks = self.by_row
        cdef double* p = self.probabilities
        cdef double total = 0, intercept
        for k in range(self.outputs):
            intercept = point.intercepts[k]
            for i in range(n):
                p[k * n + i] = point.scores[k * n + i] + intercept
                peaks[i] = max(peaks[i], p[k * n + i]) if k else p[i]
        for i in range(n):
            total += self.weights[i] * (peaks[i] - p[self.codes[i] * n + i])
        memset(self.totals, 0, n * sizeof(double))
        for k in range(self.outputs):
            for i in range(n):
                p[k * n + i] -= peaks[i]
            simd.exponentials(p + k * n, 0, n, p + k * n)
            for i in range(n):  # the sums lack 1, so that a row whose class is nearly certain keeps its digits
                self.totals[i] += p[k * n + i] - (self.codes[i] == k)
        total += simd.weighted_logs(self.weights, 1, self.totals, n)
        for i in range(n):
            self.totals[i] = 1 / (1 + self.totals[i])
        for k in range(self.outputs):
            for i in range(n):
                p[k * n + i] *= self.totals[i]
                self.weighted[k * n + i] = self.weights[i] * p[k * n + i]
        return total

    cdef void factor(self) noexcept nogil:
        # The intercepts' Hessian is a graph's Laplacian, and is eliminated as one: no subtraction can cancel.
        cdef int64_t n = self.n, classes = self.outputs, j, k, other
        cdef double* links = self.links
        cdef double degree
        for k in range(classes):
            for j in range(k + 1, classes):
                links[k * classes + j] = simd.dot(self.weighted + k * n, self.probabilities + j * n, n)
                # A separated class has next to no links, and the rounding of the right side would be divided by them.
                links[k * classes + j] += ROUNDING * min(self.shares[k], self.shares[j])
        for k in range(classes - 1):
            degree = sums_of(simd, links + k * classes + k + 1, classes - k - 1).total + 1e-300
            links[k * classes + k] = degree
            for j in range(k + 1, classes):
                for other in range(j + 1, classes):
                    links[j * classes + other] += links[k * classes + j] / degree * links[k * classes + other]

    cdef bint has_weak_pivot(self) noexcept nogil:
        cdef int64_t k
        for k in range(self.outputs - 1):
            if self.links[k * self.outputs + k] < WEAK_PIVOT:
                return True
        return False

    cdef void eliminate_flows(self) noexcept nogil:
        # What `eliminate` makes of the intercepts' slopes, for classes that are separated or nearly so. A slope is a
        # sum of flows between pairs of classes. Kept apart, the rounding of a strong pair cannot swamp a weak one.
        cdef int64_t n = self.n, classes = self.outputs, i, j, k, other
        cdef const double* links = self.links
        cdef double* flows = self.flows
        cdef double net
        memset(flows, 0, classes * classes * sizeof(double))
        for k in range(classes):
            for i in range(n):
                flows[self.codes[i] * classes + k] += self.weighted[k * n + i]
        for k in range(classes):
            for j in range(k + 1, classes):
                net = flows[k * classes + j] - flows[j * classes + k]
                flows[k * classes + j] = net * (fabs(net) * classes > ROUNDING * min(self.shares[k], self.shares[j]))
        for k in range(classes - 1):
            self.steps[k] = sums_of(simd, flows + k * classes + k + 1, classes - k - 1).total
            for j in range(k + 1, classes):
                for other in range(j + 1, classes):
                    net = links[k * classes + j] * flows[k * classes + other]
                    net -= links[k * classes + other] * flows[k * classes + j]
                    flows[j * classes + other] += net / links[k * classes + k]

    cdef void eliminate(self) noexcept nogil:
        cdef int64_t classes = self.outputs, j, k
        cdef const double* links = self.links
        cdef double* steps = self.steps
        for k in range(classes - 1):
            for j in range(k + 1, classes):
                steps[j] += links[k * classes + j] / links[k * classes + k] * steps[k]

    cdef void substitute(self) noexcept nogil:
        # After an elimination, this leaves the steps, with the last intercept held still.
        cdef int64_t classes = self.outputs, k
        cdef const double* links = self.links
        cdef double* steps = self.steps
        steps[classes - 1] = 0
        for k in range(classes - 2, -1, -1):
            steps[k] += simd.dot(links + k * classes + k + 1, steps + k + 1, classes - k - 1)
            steps[k] /= links[k * classes + k]

    cdef double newton_step(self) noexcept nogil:
        # For the intercepts. Returns the range of the steps, or 0 if only rounding is left.
        cdef double low = 0, high = 0
        cdef bint intercept_optimal = True
        cdef int64_t k
        for k in range(self.outputs):
            self.steps[k] = self.shares[k] - sums_of(simd, self.weighted + k * self.n, self.n).total
            intercept_optimal &= fabs(self.steps[k]) <= ROUNDING * self.shares[k]
        if intercept_optimal:
            return 0
        self.factor()
        if self.has_weak_pivot():
            self.eliminate_flows()
        else:
            self.eliminate()
        self.substitute()
        for k in range(self.outputs):
            low = min(low, self.steps[k])
            high = max(high, self.steps[k])
        return high - low

    cdef void restart(self, Point* point) noexcept nogil:
        # Safe steps are short, and one wild cell can put the best intercepts millions away from the guess. The middle
        # one of three rows' scores is a start that ignores such a row.
        cdef int64_t n = self.n, k
        cdef double first, second
        for k in range(self.outputs):
            first = point.scores[k * n]
            second = point.scores[k * n + n // 2]
            point.intercepts[k] = -max(min(first, second), min(max(first, second), point.scores[k * n + n - 1]))

    cdef int evaluate(self, Point* point) except -1 nogil:
        cdef int64_t n = self.n, i, k, taken
        cdef double* p = self.probabilities
        cdef double spread = 0
        for taken in range(MAX_INTERCEPT_STEPS):
            if taken == RESTART_STEP:
                self.restart(point)
            point.value = self.softmax(point)
            spread = self.newton_step() if self.fit_intercept else 0
            for k in range(self.outputs if spread else 0):  # this length is sure to descend
                point.intercepts[k] += self.steps[k] * (log1p(spread) / spread)
            if not spread >= LINEAR_STEP:
                break
        point.intercept_optimal = spread < LINEAR_STEP
        if spread and point.intercept_optimal:  # the last step is short enough to be taken to first order
            memset(self.by_row, 0, n * sizeof(double))
            for k in range(self.outputs):
                for i in range(n):
                    self.by_row[i] += p[k * n + i] * self.steps[k]
            for k in range(self.outputs):
                for i in range(n):
                    p[k * n + i] *= 1 + self.steps[k] - self.by_row[i]
        memset(self.by_row, 0, n * sizeof(double))
        for k in range(self.outputs):
            for i in range(n):
                point.residual[k * n + i] = -self.weights[i] * p[k * n + i]
                point.curvature[k * n + i] = self.weights[i] * p[k * n + i] * max(1 - p[k * n + i], 0)
                self.by_row[i] += p[k * n + i] * (self.codes[i] != k)
        for i in range(n):  # the others' sum has the digits that 1 - p would lose
            point.residual[self.codes[i] * n + i] = self.weights[i] * self.by_row[i]
        return 0

    cdef int prepare(self, const Point* point) except -1 nogil:
        self.softmax(point)
        if self.fit_intercept:
            self.factor()
        return 0

    cdef void pull(self, const double* change, const double* shifts, double* out) noexcept nogil:
        # Each row's Hessian times its change, less the classes' shifts. Changes are taken from that of the row's own
        # class, so that nothing cancels in a row whose class is nearly certain.
        cdef int64_t n = self.n, i, k
        cdef const double* p = self.probabilities
        cdef double* means = self.by_row
        cdef double* own = self.totals
        cdef double shift
        for i in range(n):
            own[i] = change[self.codes[i] * n + i] - shifts[self.codes[i]]
            means[i] = 0
        for k in range(self.outputs):
            shift = shifts[k]
            for i in range(n):
                out[k * n + i] = (change[k * n + i] - shift) - own[i]
                means[i] += p[k * n + i] * out[k * n + i]
        for k in range(self.outputs):
            for i in range(n):
                out[k * n + i] = self.weighted[k * n + i] * (out[k * n + i] - means[i])

    cdef void curve(self, const double* change, double* out) noexcept nogil:
        cdef int64_t k
        cdef double* shifts = self.steps
        memset(shifts, 0, self.outputs * sizeof(double))
        if self.fit_intercept:
            self.pull(change, shifts, out)
            for k in range(self.outputs):
                shifts[k] = sums_of(simd, out + k * self.n, self.n).total
            self.eliminate()
            self.substitute()
        self.pull(change, shifts, out)

    cdef double dual_value(self, const Point* point, double dual_scale) except? -1 nogil:
        # The entropy of the probabilities, moved part of the way to the labels.
        cdef int64_t n = self.n, i, k
        cdef double total = 0
        for k in range(self.outputs):
            for i in range(n):
                self.by_row[i] = self.weights[i] * (self.codes[i] == k) - dual_scale * point.residual[k * n + i]
                self.totals[i] = self.by_row[i] / max(self.weights[i], 1e-300)
            total -= simd.weighted_logs(self.by_row, 0, self.totals, n)
        return total
