cdef struct Time:
    # The rows of one stratum that share a time. All sums are relative to exp(peak), so none can overflow.
    int64_t first, stop, deaths
    bint opens_stratum
    double peak  # the highest score at risk
    double fade  # exp(peak - the peak of the time before), or 0 if it opens its stratum
    double death_weight
    # Sums over its terms of the likelihood, where under Efron's rule only a share of its own deaths is staying:
    double hazards[2]  # of mass / risk, times that share to the power 0 and 1
    double squares[3]  # of mass / risk**2, likewise
    double change_at_risk, change_dying  # scratch for `curve`


@cython.final
cdef class CoxLoss(Loss):
    """Minus the log partial likelihood, less `saturated`.

    `rows` lists those of some weight, by stratum and then by time. rows[starts[t]:starts[t + 1]] share a time, and
    `opens` marks each stratum's first. `events` is 0 or 1 for each of `rows`. The loss ignores a shift of the
    scores, so the solver may centre X as for an intercept, and that stays 0.
    """

    cdef tuple arguments
    cdef const int64_t* rows
    cdef const double* events
    cdef Time* times
    cdef int64_t row_count, time_count
    cdef bint efron
    cdef double saturated
    cdef double* risks  # scratch: per row, and then per term of the likelihood
    cdef double* masses
    cdef double* risk_sums

    def __init__(self, rows, starts, opens, events, bint efron, double saturated, weights):
        super().__init__(weights, 1, True, False)
        self.is_coupled = self.corrects_residual = True
        self.arguments = rows, starts, opens, events, efron, saturated, weights
        self.row_count = len(rows)
        self.time_count = len(opens)
        self.owner.append(rows)
        self.rows = <int64_t*>address(rows, np.int64, self.row_count)
        self.events = self.hold(events, self.row_count)
        self.efron = efron
        self.saturated = saturated
        self.times = <Time*>self.arena.zeros(self.time_count * sizeof(Time))
        self.risks = self.arena.doubles(self.row_count)
        self.masses = self.arena.doubles(self.row_count)
        self.risk_sums = self.arena.doubles(self.row_count)
        cdef const int64_t* start = <int64_t*>address(starts, np.int64, self.time_count + 1)
        cdef const int8_t* opening = <int8_t*>address(opens, np.bool_, self.time_count)
        cdef int64_t t, i
        for t in range(self.time_count):
            self.times[t].first = start[t]
            self.times[t].stop = start[t + 1]
            self.times[t].opens_stratum = opening[t]
            for i in range(start[t], start[t + 1]):
                self.times[t].deaths += self.events[i] > 0
                self.times[t].death_weight += self.events[i] * self.weights[self.rows[i]]

    cdef double fill_risks(self, const double* scores) noexcept nogil:
        # Each row's exp(score - peak). Returns the deaths' weighted sum of peak - score.
        cdef double peak = -INFINITY, total = 0
        cdef int64_t t, i
        cdef Time* time
        for t in range(self.time_count - 1, -1, -1):
            time = &self.times[t]
            for i in range(time.first, time.stop):
                peak = max(peak, scores[self.rows[i]])
            for i in range(time.first, time.stop):
                self.risks[i] = scores[self.rows[i]] - peak
                total -= self.events[i] * self.weights[self.rows[i]] * self.risks[i]
            time.peak = peak
            peak = -INFINITY if time.opens_stratum else peak
        simd.exponentials(self.risks, 0, self.row_count, self.risks)
        return total

    cdef double fill_hazards(self, const double* scores) noexcept nogil:
        # From the last time back, as the risk set grows. Returns minus the log partial likelihood.
        cdef double total = self.fill_risks(scores), at_risk = 0, dying, staying, mass, hazard, inverse
        cdef int64_t terms = 0, count, t, i
        cdef Time* time
        for t in range(self.time_count - 1, -1, -1):
            time = &self.times[t]
            time.fade = 0 if time.opens_stratum else 1
            if time.fade and time.peak != self.times[t - 1].peak:
                time.fade = exp(time.peak - self.times[t - 1].peak)
            dying = 0
            for i in range(time.first, time.stop):
                self.risks[i] *= self.weights[self.rows[i]]
                dying += self.events[i] * self.risks[i]
                at_risk += (1 - self.events[i]) * self.risks[i]
            time.hazards[0] = time.hazards[1] = time.squares[0] = time.squares[1] = time.squares[2] = 0
            count = time.deaths if self.efron else time.deaths > 0
            for i in range(count):
                staying = 1 - <double>i / count
                self.masses[terms] = mass = time.death_weight / count
                self.risk_sums[terms] = at_risk + staying * dying
                inverse = 1 / self.risk_sums[terms]
                hazard = mass * inverse
                time.hazards[0] += hazard
                time.hazards[1] += hazard * staying
                time.squares[0] += hazard * inverse
                time.squares[1] += hazard * inverse * staying
                time.squares[2] += hazard * inverse * staying * staying
                terms += 1
            at_risk = (at_risk + dying) * time.fade
        return total + simd.weighted_logs(self.masses, 0, self.risk_sums, terms)

    cdef int evaluate(self, Point* point) except -1 nogil:
        cdef double hazard = 0, squares = 0, risk, expected
        cdef int64_t t, i, row, died
        cdef const Time* time
        point.value = max(self.fill_hazards(point.scores) - self.saturated, 0)
        point.intercepts[0] = 0
        point.intercept_optimal = True
        memset(point.residual, 0, self.n * sizeof(double))
        memset(point.curvature, 0, self.n * sizeof(double))
        for t in range(self.time_count):
            time = &self.times[t]
            hazard *= time.fade
            squares *= time.fade * time.fade
            for i in range(time.first, time.stop):
                row = self.rows[i]
                risk = self.risks[i]
                died = <int64_t>self.events[i]
                expected = risk * (hazard + time.hazards[died])
                point.residual[row] = self.events[i] * self.weights[row] - expected
                point.curvature[row] = max(expected - risk * risk * (squares + time.squares[2 * died]), 0)
            hazard += time.hazards[0]
            squares += time.squares[0]
        return 0

    cdef int prepare(self, const Point* point) except -1 nogil:
        self.fill_hazards(point.scores)
        return 0

    cdef void curve(self, const double* change, double* out) noexcept nogil:
        # Each term adds mass * share * (change - the risk set's mean change) to each row of its risk set.
        cdef double at_risk = 0, hazard = 0, mean = 0, dying, weighted
        cdef double means[2]
        cdef int64_t t, i, died
        cdef Time* time
        for t in range(self.time_count - 1, -1, -1):
            time = &self.times[t]
            dying = 0
            for i in range(time.first, time.stop):
                weighted = self.risks[i] * change[self.rows[i]]
                dying += self.events[i] * weighted
                at_risk += (1 - self.events[i]) * weighted
            time.change_at_risk = at_risk
            time.change_dying = dying
            at_risk = (at_risk + dying) * time.fade
        memset(out, 0, self.n * sizeof(double))
        for t in range(self.time_count):
            time = &self.times[t]
            hazard *= time.fade
            mean *= time.fade
            for died in range(2):
                means[died] = mean + time.change_at_risk * time.squares[died]
                means[died] += time.change_dying * time.squares[died + 1]
            for i in range(time.first, time.stop):
                died = <int64_t>self.events[i]
                out[self.rows[i]] = self.risks[i] * ((hazard + time.hazards[died]) * change[self.rows[i]] - means[died])
            hazard += time.hazards[0]
            mean = means[0]

    cdef Loss twin(self):
        return CoxLoss(*self.arguments)

    cdef double correct_residual(self, Point* point, const double* kept_scores, const double* change,
                                 const double* curved, double share) except? -1 nogil:
        # Each term of the likelihood is a log-sum-exp, whose dual points are distributions on its risk set. The
        # correction takes its softmax p to p * (1 + e), with e = share * (kept softmax / p) * (change - its kept mean).
        # The slack is their relative entropy, at most (1 + max(abs(e))) * p @ e**2 / 2 while abs(e) <= 1. The ratio of
        # the softmaxes is at most exp of the range of the scores' differences.
        cdef double low = INFINITY, high = -INFINITY, least = INFINITY, most = -INFINITY, moved, ratio, largest
        cdef int64_t i
        for i in range(self.n):
            if self.weights[i]:
                moved = point.scores[i] - kept_scores[i]
                low, high = min(low, moved), max(high, moved)
                least, most = min(least, change[i]), max(most, change[i])
                point.residual[i] -= share * curved[i]
        ratio = share * exp(high - low)
        largest = ratio * (most - least)
        if not largest <= 1:
            return INFINITY
        return (1 + largest) / 2 * ratio * share * fabs(simd.dot(change, curved, self.n))

    def log_hazards(self, scores):
        """For each time, the logarithm of the baseline hazard's jump; minus infinity where no one died."""
        out = np.empty(self.time_count)
        cdef double* values = <double*>address(out, np.float64, self.time_count)
        cdef int64_t t
        self.fill_hazards(<double*>address(scores, np.float64, self.n))
        for t in range(self.time_count):
            values[t] = log(self.times[t].hazards[0]) - self.times[t].peak
        return out
