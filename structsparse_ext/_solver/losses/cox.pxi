# The rows are held from the last time back, so that a risk set is a running sum. Each death has one term of the
# likelihood. The loops over rows treat the deaths as if none were tied, and the ties are put right afterwards.

cdef double SCORE_RANGE = 30  # of the highest score at risk, within one stretch
cdef double LEAST_RISK = 1e-300  # a censored row's sum may be next to nothing, and has no mass


cdef struct Stretch:
    # Rows of one stratum, whose risks are relative to exp(shift) so that none can overflow.
    int64_t first, stop
    double shift
    double fade  # exp(the shift of the stretch before - its own), or 0 if it opens its stratum

cdef struct Tie:
    # Several deaths at one time. They come after those who were censored then.
    int64_t first, stop
    double step  # the share of them that leaves the risk set with each term; 0 under Breslow's rule


cdef class PartialLikelihood(Loss):
    """Minus the log partial likelihood, less `saturated`.

    It ignores a shift of the scores, so the solver may centre X as for an intercept, and that stays 0.
    """

    cdef double saturated

    def __init__(self, weights, double saturated):
        super().__init__(weights, 1, True, False)
        self.is_coupled = self.corrects_residual = True
        self.saturated = saturated

    cdef void add_deviations(self, const double* column, double* out) noexcept nogil:
        # After `prepare`: adds to each death its weight, times its entry less the mean entry of its risk set.
        pass

    def score_residuals(self, scores, columns):
        """Each row's share of each column's product with the residuals (Lin and Wei), as (columns, rows)."""
        out = np.empty(columns.shape)
        cdef int64_t count = len(columns), n = self.n, i, k
        cdef Point point = self.point_on(scores, scores, scores, np.zeros(1))
        cdef const double* given = <double*>address(columns, np.float64, count * n)
        cdef double* shares = <double*>address(out, np.float64, count * n)
        with nogil:
            self.prepare(&point)
            for k in range(count):
                self.curve(given + k * n, shares + k * n)
                for i in range(k * n, (k + 1) * n):
                    shares[i] = -shares[i]
                self.add_deviations(given + k * n, shares + k * n)
        return out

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


@cython.final
cdef class CoxLoss(PartialLikelihood):
    """For rows that are all at risk from the beginning.

    `rows` lists those of some weight, by stratum and then by time. rows[starts[t]:starts[t + 1]] share a time, and
    `opens` marks each stratum's first. `events` is 0 or 1 for each of `rows`.
    """

    cdef tuple arguments
    cdef const int64_t* starts
    cdef const int8_t* opens
    cdef int64_t count, time_count, tie_count, stretch_count, stratum_count
    cdef Tie* ties
    cdef Stretch* strata
    cdef Stretch* stretches  # the strata, or `pieces` of them
    cdef Stretch* pieces
    # For each row, in this order.
    cdef int64_t* rows
    cdef double* own_weights
    cdef double* deaths  # the weight, if it died
    cdef double* masses  # of its term; a tie's are equal
    cdef double* risks
    cdef double* squares  # mass / (its term's sum of risks)**2
    cdef double* hazards  # the sum of mass / (sum of risks), over the terms that it is at risk for
    cdef double* scratch

    def __init__(self, rows, starts, opens, events, bint efron, double saturated, weights):
        super().__init__(weights, saturated)
        self.arguments = rows, starts, opens, events, efron, saturated, weights
        self.count = len(rows)
        self.time_count = len(opens)
        self.starts = <int64_t*>address(starts, np.int64, self.time_count + 1)
        self.opens = <int8_t*>address(opens, np.bool_, self.time_count)
        self.ties = <Tie*>self.arena.take(min(self.time_count, self.count // 2) * sizeof(Tie))
        self.strata = <Stretch*>self.arena.take(np.count_nonzero(opens) * sizeof(Stretch))
        self.rows = self.arena.indices(self.count)
        self.own_weights = self.arena.doubles(self.count)
        self.deaths = self.arena.doubles(self.count)
        self.masses = self.arena.doubles(self.count)
        self.risks = self.arena.doubles(self.count)
        self.squares = self.arena.doubles(self.count)
        self.hazards = self.arena.doubles(self.count)
        self.scratch = self.arena.doubles(self.count)
        self.arrange(
            <int64_t*>address(rows, np.int64, self.count), <double*>address(events, np.float64, self.count), efron
        )

    cdef void arrange(self, const int64_t* rows, const double* events, bint efron) noexcept:
        cdef int64_t opened = 0, censored, dead, stop, t, i, at
        cdef double total
        for t in range(self.time_count - 1, -1, -1):
            censored = self.count - self.starts[t + 1]
            dead = stop = self.count - self.starts[t]
            total = 0
            for i in range(self.starts[t], self.starts[t + 1]):
                dead -= events[i] > 0
                at = dead if events[i] else censored
                censored += events[i] == 0
                self.rows[at] = rows[i]
                self.own_weights[at] = self.weights[rows[i]]
                self.deaths[at] = events[i] * self.own_weights[at]
                total += self.deaths[at]
            for i in range(dead, stop):
                self.masses[i] = total / (stop - dead)
            if stop - dead > 1:
                self.ties[self.tie_count] = Tie(dead, stop, 1.0 / (stop - dead) if efron else 0)
                self.tie_count += 1
            if self.opens[t]:
                self.strata[self.stratum_count] = Stretch(opened, stop, 0, 0)
                self.stratum_count += 1
                opened = stop

    cdef int find_stretches(self, const double* scores) except -1 nogil:
        # Of scores in the rows' order here. Unless they spread widely, each stratum is one stretch.
        cdef double middle = scores[0] if self.count else 0, peak
        cdef int64_t first, stop, t, i
        cdef bint is_near = True, opens
        cdef Stretch* last = NULL
        for i in range(self.count):
            is_near &= fabs(scores[i] - middle) <= SCORE_RANGE
        if is_near:
            self.stretches, self.stretch_count = self.strata, self.stratum_count
            for i in range(self.stratum_count):
                self.strata[i].shift = middle
            return 0
        if self.pieces == NULL:
            self.pieces = <Stretch*>self.arena.take(self.time_count * sizeof(Stretch))
        self.stretches, self.stretch_count = self.pieces, 0
        for t in range(self.time_count - 1, -1, -1):
            first, stop = self.count - self.starts[t + 1], self.count - self.starts[t]
            opens = t == self.time_count - 1 or self.opens[t + 1]
            peak = scores[first]
            for i in range(first, stop):
                peak = max(peak, scores[i])
            if opens or peak > last.shift + SCORE_RANGE:
                self.pieces[self.stretch_count] = Stretch(first, stop, peak, 0 if opens else exp(last.shift - peak))
                last = self.pieces + self.stretch_count
                self.stretch_count += 1
            last.stop = stop
        return 0

    cdef void sum_over_risk_sets(self, double* values) noexcept nogil:
        # In place: from a number for each row to their sum for each row's term.
        cdef double total = 0, before, dying
        cdef const Tie* tie = self.ties
        cdef const Tie* end = self.ties + self.tie_count
        cdef int64_t s, i, k, stop
        for s in range(self.stretch_count):
            total *= self.stretches[s].fade
            i = self.stretches[s].first
            while i < self.stretches[s].stop:
                stop = min(tie.first, self.stretches[s].stop) if tie < end else self.stretches[s].stop
                for k in range(i, stop):
                    total += values[k]
                    values[k] = total
                i = stop
                if i < self.stretches[s].stop:
                    before, dying = total, 0
                    for k in range(i, tie.stop):
                        dying += values[k]
                    for k in range(i, tie.stop):
                        values[k] = before + (1 - (k - i) * tie.step) * dying
                    total = before + dying
                    i = tie.stop
                    tie += 1

    cdef void sum_over_terms(self, double* values, bint squared) noexcept nogil:
        # The transpose of that, or if `squared` of its entries' squares.
        cdef double total = 0, own, staying, fade
        cdef int64_t ties = self.tie_count, s, i, k, first
        cdef const Tie* tie
        for s in range(self.stretch_count - 1, -1, -1):
            i = self.stretches[s].stop
            while i > self.stretches[s].first:
                first = max(self.ties[ties - 1].stop, self.stretches[s].first) if ties else self.stretches[s].first
                for k in range(i - 1, first - 1, -1):
                    total += values[k]
                    values[k] = total
                i = first
                if i > self.stretches[s].first:
                    ties -= 1
                    tie = self.ties + ties
                    own = total
                    for k in range(tie.first, i):
                        staying = 1 - (k - tie.first) * tie.step
                        own += values[k] * (staying * staying if squared else staying)
                        total += values[k]
                    for k in range(tie.first, i):
                        values[k] = own
                    i = tie.first
            fade = self.stretches[s].fade
            total *= fade * fade if squared else fade

    cdef double fill_terms(self, const double* scores) except? -1 nogil:
        # Fills `risks` and `squares`, and `hazards` with each term's own. Returns minus the log partial likelihood.
        cdef double* risks = self.risks
        cdef double* sums = self.scratch
        cdef double total, inverse
        cdef int64_t s, i
        for i in range(self.count):
            risks[i] = scores[self.rows[i]]
        self.find_stretches(risks)
        for s in range(self.stretch_count):
            total = self.stretches[s].shift
            for i in range(self.stretches[s].first, self.stretches[s].stop):
                risks[i] -= total
        total = -simd.dot(self.deaths, risks, self.count)
        simd.exponentials(risks, 0, self.count, risks)
        for i in range(self.count):
            risks[i] *= self.own_weights[i]
        memcpy(sums, risks, self.count * sizeof(double))
        self.sum_over_risk_sets(sums)
        for i in range(self.count):
            inverse = 1 / (sums[i] + LEAST_RISK)
            self.hazards[i] = self.masses[i] * inverse
            self.squares[i] = self.hazards[i] * inverse
        return total + simd.weighted_logs(self.masses, 0, sums, self.count)

    cdef int evaluate(self, Point* point) except -1 nogil:
        cdef double* squares = self.scratch
        cdef double expected
        cdef int64_t i
        point.value = max(self.fill_terms(point.scores) - self.saturated, 0)
        point.intercepts[0] = 0
        point.intercept_optimal = True
        self.sum_over_terms(self.hazards, False)
        memcpy(squares, self.squares, self.count * sizeof(double))
        self.sum_over_terms(squares, True)
        if self.count < self.n:
            memset(point.residual, 0, self.n * sizeof(double))
            memset(point.curvature, 0, self.n * sizeof(double))
        for i in range(self.count):
            expected = self.risks[i] * self.hazards[i]
            point.residual[self.rows[i]] = self.deaths[i] - expected
            point.curvature[self.rows[i]] = max(expected - self.risks[i] * self.risks[i] * squares[i], 0)
        return 0

    cdef int prepare(self, const Point* point) except -1 nogil:
        self.fill_terms(point.scores)
        self.sum_over_terms(self.hazards, False)
        return 0

    cdef void curve(self, const double* change, double* out) noexcept nogil:
        # Each term adds mass * share * (change - the risk set's mean change) to each row of its risk set.
        cdef double* means = self.scratch
        cdef int64_t i
        for i in range(self.count):
            means[i] = self.risks[i] * change[self.rows[i]]
        self.sum_over_risk_sets(means)
        for i in range(self.count):
            means[i] *= self.squares[i]
        self.sum_over_terms(means, False)
        if self.count < self.n:
            memset(out, 0, self.n * sizeof(double))
        for i in range(self.count):
            out[self.rows[i]] = self.risks[i] * (self.hazards[i] * change[self.rows[i]] - means[i])

    cdef void add_deviations(self, const double* column, double* out) noexcept nogil:
        cdef double* means = self.scratch
        cdef double mean
        cdef int64_t i, t
        for i in range(self.count):
            means[i] = self.risks[i] * column[self.rows[i]]
        self.sum_over_risk_sets(means)
        for i in range(self.count):
            means[i] *= sqrt(self.squares[i] / self.masses[i]) if self.deaths[i] else 0
        for t in range(self.tie_count):
            mean = 0
            for i in range(self.ties[t].first, self.ties[t].stop):
                mean += means[i] / (self.ties[t].stop - self.ties[t].first)
            for i in range(self.ties[t].first, self.ties[t].stop):
                means[i] = mean
        for i in range(self.count):
            out[self.rows[i]] += self.deaths[i] * (column[self.rows[i]] - means[i])

    cdef Loss twin(self):
        return CoxLoss(*self.arguments)

    def log_hazards(self, scores):
        """For each time with deaths, the logarithm of the baseline hazard's jump."""
        out = np.empty(self.time_count)
        cdef double* values = <double*>address(out, np.float64, self.time_count)
        cdef int64_t first, t
        self.fill_terms(<double*>address(scores, np.float64, self.n))
        cdef const Stretch* stretch = self.stretches
        for t in range(self.time_count - 1, -1, -1):
            first = self.count - self.starts[t + 1]
            stretch += first >= stretch.stop
            values[t] = sums_of(simd, self.hazards + first, self.starts[t + 1] - self.starts[t]).total
            values[t] = log(values[t]) - stretch.shift if values[t] else -INFINITY
        return out[out != -INFINITY]
