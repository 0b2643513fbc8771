cdef struct Time:
    # The rows of one stratum that share a time. All sums are relative to exp(peak), so none can overflow.
    int64_t first, stop, deaths
    bint opens_stratum
    double peak  # the highest score at risk
    double death_weight
    double hazard, squares  # sums of mass / risk and mass / risk**2 over its terms of the likelihood,
    double own_hazard, own_squares  # and those that its own deaths see under Efron's rule


@cython.final
cdef class CoxLoss(Loss):
    """Minus the log partial likelihood, less `saturated`.

    `rows` lists those of some weight, by stratum and then by time. rows[starts[t]:starts[t + 1]] share a time, and
    `opens` marks each stratum's first. `events` is 0 or 1 for each of `rows`. The loss ignores a shift of the
    scores, so the solver may centre X as for an intercept, and that stays 0.
    """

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
            if at_risk and time.peak != time[1].peak:
                at_risk *= exp(time[1].peak - time.peak)
            dying = 0
            for i in range(time.first, time.stop):
                self.risks[i] *= self.weights[self.rows[i]]
                dying += self.events[i] * self.risks[i]
                at_risk += (1 - self.events[i]) * self.risks[i]
            time.hazard = time.squares = time.own_hazard = time.own_squares = 0
            count = time.deaths if self.efron else time.deaths > 0
            for i in range(count):
                staying = 1 - <double>i / count
                self.masses[terms] = mass = time.death_weight / count
                self.risk_sums[terms] = at_risk + staying * dying
                inverse = 1 / self.risk_sums[terms]
                hazard = mass * inverse
                time.hazard += hazard
                time.squares += hazard * inverse
                time.own_hazard += hazard * staying
                time.own_squares += hazard * inverse * staying * staying
                terms += 1
            at_risk = 0 if time.opens_stratum else at_risk + dying
        return total + simd.weighted_logs(self.masses, 0, self.risk_sums, terms)

    cdef int evaluate(self, Point* point) except -1 nogil:
        cdef double hazard = 0, squares = 0, factor, risk, expected
        cdef int64_t t, i, row
        cdef const Time* time
        point.value = max(self.fill_hazards(point.scores) - self.saturated, 0)
        point.intercepts[0] = 0
        point.balanced = True
        memset(point.residual, 0, self.n * sizeof(double))
        memset(point.curvature, 0, self.n * sizeof(double))
        for t in range(self.time_count):
            time = &self.times[t]
            if time.opens_stratum:
                hazard = squares = 0
            elif time.peak != self.times[t - 1].peak:
                factor = exp(time.peak - self.times[t - 1].peak)
                hazard *= factor
                squares *= factor * factor
            for i in range(time.first, time.stop):
                row = self.rows[i]
                risk = self.risks[i]
                expected = risk * (hazard + (time.own_hazard if self.events[i] else time.hazard))
                point.residual[row] = self.events[i] * self.weights[row] - expected
                expected -= risk * risk * (squares + (time.own_squares if self.events[i] else time.squares))
                point.curvature[row] = max(expected, 0)
            hazard += time.hazard
            squares += time.squares
        return 0

    def log_hazards(self, scores):
        """For each time, the logarithm of the baseline hazard's jump; minus infinity where no one died."""
        out = np.empty(self.time_count)
        cdef double* values = <double*>address(out, np.float64, self.time_count)
        cdef int64_t t
        self.fill_hazards(<double*>address(scores, np.float64, self.n))
        for t in range(self.time_count):
            values[t] = log(self.times[t].hazard) - self.times[t].peak
        return out
