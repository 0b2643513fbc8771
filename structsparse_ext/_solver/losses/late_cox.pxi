# Cox's loss where a row is at risk on (start, time]. The places of interval_sums.pxi are the times with deaths, one
# stratum after another, and a row covers those at which it is at risk.
#
# Under Efron's rule the k-th of d tied deaths has the sum of risks R - (k / d) D, where D is that of the dying. This
# is at least R / d, so the subtraction is harmless.

cdef double SHARED_RANGE = 100  # on each side of one score, within which one unit keeps all squared risks in range


cdef struct EfronTie:
    int64_t place, first, stop  # the last two among the deaths

cdef struct TieSums:
    # Over a tie's terms, with c = k / d and s the term's sum of risks.
    double spared  # of mass * c / s, which is the hazard that the dying do not meet
    double cross  # of mass * c / s**2
    double square  # of mass * c**2 / s**2


@cython.final
cdef class RiskSets:
    """Who is at risk at each time with deaths, among n rows.

    The first four arguments are those of `CoxLoss`. `entries` and `times` have the interval of each of `rows`.
    """

    cdef IntervalSums sums
    cdef int64_t[::1] dead  # the rows, by place
    cdef int64_t[::1] bounds  # dead[bounds[t]:bounds[t + 1]] die at place t
    cdef int8_t[::1] is_at_risk  # at some place

    def __init__(self, const int64_t[::1] rows, const int64_t[::1] starts, opens, const double[::1] events,
                 const double[::1] entries, const double[::1] times, int64_t n):
        cdef const int8_t* is_opening = <int8_t*>address(opens, np.bool_, len(starts) - 1)
        cdef int64_t[::1] firsts = np.zeros(n, np.int64), stops = np.zeros(n, np.int64)
        cdef double[::1] place_times = np.empty(len(starts))
        cdef int64_t places = 0, deaths = 0, opened = 0, t, i
        self.dead = np.empty(np.count_nonzero(events), np.int64)
        self.bounds = np.zeros(len(starts), np.int64)
        self.is_at_risk = np.zeros(n, np.int8)
        for t in range(len(starts) - 1):
            if is_opening[t]:
                opened = places
            for i in range(starts[t], starts[t + 1]):
                if events[i]:
                    self.dead[deaths] = rows[i]
                    deaths += 1
            if deaths > self.bounds[places]:
                place_times[places] = times[starts[t]]
                places += 1
                self.bounds[places] = deaths
            for i in range(starts[t], starts[t + 1]):
                firsts[rows[i]] = opened + count_up_to(&place_times[opened], places - opened, entries[i])
                stops[rows[i]] = places
        for i in range(n):
            self.is_at_risk[i] = firsts[i] < stops[i]
        self.sums = IntervalSums(firsts, stops, places)


cdef inline int64_t count_up_to(const double* ascending, int64_t length, double value) noexcept nogil:
    # A bisection whose only branch is the loop's.
    cdef int64_t low = 0, half
    while length > 1:
        half = length >> 1
        low += half * (ascending[low + half - 1] <= value)
        length -= half
    return low + (length > 0 and ascending[low] <= value)


@cython.final
cdef class LateCoxLoss(PartialLikelihood):
    """As `CoxLoss`, for rows that enter late."""

    cdef RiskSets sets
    cdef IntervalSums sums
    cdef const int64_t* dead
    cdef int64_t tie_count
    cdef bint efron
    cdef EfronTie* ties
    cdef TieSums* tie_sums
    cdef Fades* fades  # NULL while the scores are near each other, and otherwise `own_fades`
    cdef Fades own_fades
    cdef double* nodes
    # For each row.
    cdef double* own_weights  # 0 if it is never at risk
    cdef double* deaths  # the weight, if it died
    cdef double* risks
    cdef double* hazards  # the sum of mass / (sum of risks), over the terms that it is at risk for
    cdef double* scratch
    # For each place.
    cdef double* masses  # the weight of its deaths; 0 for one of `ties`, whose terms are taken one by one
    cdef double* shifts  # its risks are relative to exp(shift)
    cdef double* jumps  # the sum over its terms of mass / (sum of risks)
    cdef double* squares  # the same of mass / (sum of risks)**2
    # For each death in one of `ties`.
    cdef double* tie_masses
    cdef double* tie_fades  # from the row's unit to its place's
    cdef double* tie_risks  # its term's sum of risks
    cdef double* dying  # a number for each tie

    def __init__(self, RiskSets sets, bint efron, double saturated, weights):
        super().__init__(weights, saturated)
        cdef int64_t places = sets.sums.places, deaths = len(sets.dead), most_ties = min(places, deaths - places)
        self.sets, self.sums, self.dead, self.efron = sets, sets.sums, &sets.dead[0], efron
        self.ties = <EfronTie*>self.arena.take(most_ties * sizeof(EfronTie))
        self.tie_sums = <TieSums*>self.arena.take(most_ties * sizeof(TieSums))
        self.dying = self.arena.doubles(most_ties)
        self.nodes = self.arena.doubles(self.sums.node_count)
        self.own_weights = self.arena.doubles(self.n)
        self.deaths = <double*>self.arena.zeros(self.n * sizeof(double))
        self.risks = self.arena.doubles(self.n)
        self.hazards = self.arena.doubles(self.n)
        self.scratch = self.arena.doubles(self.n)
        self.masses = self.arena.doubles(places)
        self.shifts = self.arena.doubles(places)
        self.jumps = self.arena.doubles(places)
        self.squares = self.arena.doubles(places)
        self.tie_masses = self.arena.doubles(most_ties)
        self.tie_fades = self.arena.doubles(deaths if efron and most_ties else 0)
        self.tie_risks = self.arena.doubles(deaths if efron and most_ties else 0)
        self.weigh()

    cdef void weigh(self) noexcept:
        cdef int64_t first, stop, t, i
        for i in range(self.n):
            self.own_weights[i] = self.weights[i] * self.sets.is_at_risk[i]
        for t in range(self.sums.places):
            first, stop = self.sets.bounds[t], self.sets.bounds[t + 1]
            self.masses[t] = 0
            for i in range(first, stop):
                self.deaths[self.dead[i]] = self.weights[self.dead[i]]
                self.masses[t] += self.weights[self.dead[i]]
            if self.efron and stop - first > 1:
                self.ties[self.tie_count] = EfronTie(t, first, stop)
                self.tie_masses[self.tie_count] = self.masses[t] / (stop - first)
                self.masses[t] = 0
                self.tie_count += 1

    cdef double fill_risks(self, const double* scores) except? -1 nogil:
        # Chooses the units. Returns the weighted sum, over the deaths, of the place's shift less the row's score.
        cdef double* risks = self.risks
        cdef double anchor = scores[self.dead[0]], total = 0, below
        cdef bint is_near = True
        cdef int64_t t, i
        for i in range(self.n):
            risks[i] = scores[i] - anchor
            risks[i] = risks[i] if self.own_weights[i] else 0
        for i in range(self.n):
            is_near &= fabs(risks[i]) <= SHARED_RANGE
        if is_near:
            self.fades = NULL
            for t in range(self.sums.places):
                self.shifts[t] = anchor
            total = -simd.dot(self.deaths, risks, self.n)
            simd.exponentials(risks, 0, self.n, risks)
            for i in range(self.n):
                risks[i] *= self.own_weights[i]
            return total
        if self.own_fades.slots == NULL:
            self.own_fades.targets = self.arena.doubles(self.sums.link_count)
            self.own_fades.sources = self.arena.doubles(self.sums.link_count)
            self.own_fades.slots = self.arena.doubles(SLOTS * self.n)
        self.fades = &self.own_fades
        for i in range(self.n):
            risks[i] = scores[i] if self.own_weights[i] else anchor
        self.sums.find_fades(risks, self.nodes, self.fades)
        memcpy(self.shifts, self.nodes, self.sums.places * sizeof(double))
        memcpy(risks, self.own_weights, self.n * sizeof(double))
        for t in range(self.sums.places):
            for i in range(self.sets.bounds[t], self.sets.bounds[t + 1]):
                below = self.shifts[t] - scores[self.dead[i]]
                total += self.deaths[self.dead[i]] * below
                if self.tie_count:
                    self.tie_fades[i] = exp(-below)
        return total

    cdef void sum_over_risk_sets(self, const double* values) noexcept nogil:
        # Fills the places among `nodes`, and `dying`.
        cdef double total
        cdef int64_t t, i
        self.sums.sum_at_places(values, self.nodes, self.fades)
        for t in range(self.tie_count):
            total = 0
            for i in range(self.ties[t].first, self.ties[t].stop):
                total += values[self.dead[i]] * (1 if self.fades == NULL else self.tie_fades[i])
            self.dying[t] = total

    cdef void sum_over_terms(self, double* out, bint squared) noexcept nogil:
        # The transpose of that, or if `squared` of its entries' squares.
        cdef double own
        cdef int64_t t, i
        self.sums.sum_at_rows(self.nodes, out, self.fades, squared)
        for t in range(self.tie_count):
            own = self.dying[t]
            for i in range(self.ties[t].first, self.ties[t].stop):
                out[self.dead[i]] += own if self.fades == NULL else faded(own, self.tie_fades[i], squared)

    cdef double fill_terms(self, const double* scores) except? -1 nogil:
        # Fills all that depends on the scores. Returns minus the log partial likelihood.
        cdef double total = self.fill_risks(scores), inverse
        cdef int64_t t
        self.sum_over_risk_sets(self.risks)
        for t in range(self.sums.places):
            inverse = 1 / self.nodes[t]
            self.jumps[t] = self.masses[t] * inverse
            self.squares[t] = self.jumps[t] * inverse
        total += simd.weighted_logs(self.masses, 0, self.nodes, self.sums.places)
        if self.tie_count:
            total += self.fill_ties()
        memcpy(self.nodes, self.jumps, self.sums.places * sizeof(double))
        for t in range(self.tie_count):
            self.dying[t] = -self.tie_sums[t].spared
        self.sum_over_terms(self.hazards, False)
        return total

    cdef double fill_ties(self) noexcept nogil:
        # Returns the sum of mass * log(sum of risks) over their terms.
        cdef double* masses = self.scratch
        cdef double step, share, inverse, hazard, jump, square, mass, at_risk, dying
        cdef int64_t terms = 0, t, k
        cdef EfronTie tie
        cdef TieSums sums
        for t in range(self.tie_count):
            tie, sums = self.ties[t], TieSums(0, 0, 0)
            mass, at_risk, dying = self.tie_masses[t], self.nodes[tie.place], self.dying[t]
            step, jump, square = 1.0 / (tie.stop - tie.first), 0, 0
            for k in range(tie.stop - tie.first):
                share = k * step
                masses[terms] = mass
                self.tie_risks[terms] = at_risk - share * dying
                inverse = 1 / self.tie_risks[terms]
                terms += 1
                hazard = mass * inverse
                jump += hazard
                sums.spared += share * hazard
                square += hazard * inverse
                sums.cross += share * hazard * inverse
                sums.square += share * share * hazard * inverse
            self.jumps[tie.place], self.squares[tie.place], self.tie_sums[t] = jump, square, sums
        return simd.weighted_logs(masses, 0, self.tie_risks, terms)

    cdef int evaluate(self, Point* point) except -1 nogil:
        cdef double* squares = self.scratch
        cdef double expected
        cdef int64_t i
        point.value = max(self.fill_terms(point.scores) - self.saturated, 0)
        point.intercepts[0] = 0
        point.intercept_optimal = True
        memcpy(self.nodes, self.squares, self.sums.places * sizeof(double))
        for i in range(self.tie_count):
            self.dying[i] = self.tie_sums[i].square - 2 * self.tie_sums[i].cross
        self.sum_over_terms(squares, True)
        for i in range(self.n):
            expected = self.risks[i] * self.hazards[i]
            point.residual[i] = self.deaths[i] - expected
            point.curvature[i] = max(expected - self.risks[i] * self.risks[i] * squares[i], 0)
        return 0

    cdef int prepare(self, const Point* point) except -1 nogil:
        self.fill_terms(point.scores)
        return 0

    cdef void curve(self, const double* change, double* out) noexcept nogil:
        # Each term adds mass * share * (change - the risk set's mean change) to each row of its risk set.
        cdef double* means = self.scratch
        cdef double at_risk, dying
        cdef int64_t place, i
        for i in range(self.n):
            means[i] = self.risks[i] * change[i]
        self.sum_over_risk_sets(means)
        for i in range(self.tie_count):
            place = self.ties[i].place
            at_risk, dying = self.nodes[place], self.dying[i]
            self.dying[i] = self.tie_sums[i].square * dying - self.tie_sums[i].cross * at_risk
            self.nodes[place] -= self.tie_sums[i].cross / self.squares[place] * dying
        for i in range(self.sums.places):
            self.nodes[i] *= self.squares[i]
        self.sum_over_terms(means, False)
        for i in range(self.n):
            out[i] = self.risks[i] * (self.hazards[i] * change[i] - means[i])

    cdef void add_deviations(self, const double* column, double* out) noexcept nogil:
        cdef double mass
        cdef int64_t i, t
        for i in range(self.n):
            self.scratch[i] = self.risks[i] * column[i]
        self.sum_over_risk_sets(self.scratch)
        # Each place gets the sum, over its terms, of the mass times the mean entry.
        for t in range(self.sums.places):
            self.nodes[t] *= self.jumps[t]
        for t in range(self.tie_count):
            self.nodes[self.ties[t].place] -= self.tie_sums[t].spared * self.dying[t]
        for t in range(self.sums.places):
            mass = 0
            for i in range(self.sets.bounds[t], self.sets.bounds[t + 1]):
                mass += self.deaths[self.dead[i]]
            for i in range(self.sets.bounds[t], self.sets.bounds[t + 1]):
                out[self.dead[i]] += self.deaths[self.dead[i]] * (column[self.dead[i]] - self.nodes[t] / mass)

    cdef Loss twin(self):
        return LateCoxLoss(self.sets, self.efron, self.saturated, self.owner[0])

    def log_hazards(self, scores):
        """For each time with deaths, the logarithm of the baseline hazard's jump."""
        self.fill_terms(<double*>address(scores, np.float64, self.n))
        cdef int64_t places = self.sums.places
        return np.log(copy_of(self.jumps, places, np.float64)) - copy_of(self.shifts, places, np.float64)
