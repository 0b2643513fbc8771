# The other way to minimise a quadratic model: on the kept Hessian, by `Newton`. Times are in nanoseconds.

cdef double FIRST_LOYALTY = 1.5  # sweeps slow down along a path
cdef double WEIGHING_SWEEPS = 2  # that it costs to bring the columns' moments up to date with the rows' curvatures
cdef double DEFLATED_SWEEPS = 15  # that a model is expected to take, once the first few have set the multiplier's trend
cdef double HESSIANS_PER_JUMP = 3  # from one alpha to a far one
cdef double FACTORS_PER_HESSIAN = 6  # in such a jump, as members enter and leave
cdef double SETUP_TIME = 20000
cdef double FACTOR_TIME = 0.01  # times the cube of the members


@cython.final
cdef class KeptModel:
    """It also chooses between itself and sweeps. A change has a price, and is made once it would have saved as much."""

    cdef Design design
    cdef Loss loss
    cdef Penalty penalty
    cdef Iterate iterate
    cdef Arena arena
    cdef Newton newton  # made when it is first wanted
    cdef double* x  # per member
    cdef const double* column_costs  # NULL unless `choose_ahead` applies
    cdef object owner
    cdef bint is_allowed, is_chosen
    cdef bint is_deflated  # the sweeps would be
    cdef bint has_failed  # at this alpha
    cdef bint is_stale  # the next model needs a new Hessian, unless the loss is quadratic
    cdef double saving  # that the side which is not chosen would have made
    cdef double sweeps  # that a model took when it was last swept,
    cdef double loyalty  # and the factor on that, which doubles each time that the sweeps are tried again
    cdef double weight  # the time of a model over `area`, lately; 0 before the first
    cdef double time  # of the last model
    cdef int64_t steps

    def __init__(self, Design design, Loss loss, Penalty penalty, Iterate iterate, bint is_allowed):
        self.design = design
        self.loss = loss
        self.penalty = penalty
        self.iterate = iterate
        self.is_allowed = is_allowed and penalty.has_plain_norms and design.outputs == 1
        self.loyalty = FIRST_LOYALTY
        cdef bint is_narrow = penalty.sets.starts[penalty.sets.count] <= MAX_KEPT
        if is_narrow and self.is_renewed() and not (design.has_gram or loss.is_coupled):
            self.owner = design.column_costs()
            self.column_costs = <double*>address(self.owner, np.float64, design.d)

    cdef bint is_possible(self) noexcept nogil:
        return self.is_allowed and self.iterate.member_count <= MAX_KEPT and not self.has_failed

    cdef bint is_next(self) noexcept nogil:
        return self.is_chosen and self.is_possible()

    cdef bint is_renewed(self) noexcept nogil:
        # Whether the Hessian of a tall design will be computed often, so that a sparse copy of it may pay.
        return is_tall(self.design) and not self.loss.is_quadratic

    cdef int prepare(self) except -1 nogil:
        if self.newton is None:
            with gil:
                self.arena = Arena()
                self.x = self.arena.doubles(self.penalty.sets.starts[self.penalty.sets.count])
                self.newton = Newton(
                    self.penalty, KeptHessian(self.design.for_passes() if self.is_renewed() else self.design, self.loss)
                )
        return 0

    cdef int choose_ahead(self, const double* scores, double alpha, double halvings) except -1 nogil:
        # Before a jump to alpha. Sparse rows give the whole Hessian in the time of a few sweeps, so trying those first
        # would lose most of what it saves. Their work is counted on the groups that are nonzero or want in.
        cdef const ss_sets* sets = &self.penalty.sets
        cdef int64_t groups = 0, group, k
        cdef double members = 0, cost = 0
        if not (self.column_costs and self.is_allowed) or self.is_chosen or self.loyalty > FIRST_LOYALTY:
            return 0
        for group in range(sets.count):
            if self.iterate.nonzero[group] or scores[group] > alpha:
                groups += 1
                members += size_of(sets, group)
                for k in range(sets.starts[group], sets.starts[group + 1]):
                    cost += self.column_costs[sets.members[k]]
        cdef double sweeps = max(SWEEPS_PER_ALPHA, SWEEPS_PER_HALVING * halvings)
        cdef double saving = sweeps * time_to_sweep(self.design, groups, cost) - SETUP_TIME
        saving /= HESSIANS_PER_JUMP
        saving -= FACTORS_PER_HESSIAN * members * members * (FACTOR_TIME * members + self.present_weight())
        if self.newton is None and saving < self.design.gram_time(0, self.design.d):  # the rows may need a copy
            return 0
        self.prepare()
        if self.is_whole() and saving > self.filling_time():
            self.is_chosen = True
            self.saving = 0
            self.sweeps = SWEEPS_PER_ALPHA
        return 0

    cdef bint is_whole(self) noexcept nogil:
        # Whether the Hessian costs the same for any working set.
        return self.newton is not None and self.newton.hessian.design.has_whole_gram

    cdef double area(self) noexcept nogil:
        return self.iterate.member_count * (self.iterate.member_count + 200.0)

    cdef double present_weight(self) noexcept nogil:
        return self.weight or (3 if self.penalty.widest > 1 else 1)

    cdef double solving_time(self) noexcept nogil:
        return 1000 + self.area() * self.present_weight()

    cdef double filling_time(self) noexcept nogil:
        # Of the Hessian on the working set, from nothing.
        if self.newton is None:
            return fill_time(self.design, self.loss, 0, self.iterate.column_count)
        return fill_time(self.newton.hessian.design, self.loss, 0, self.iterate.column_count)

    cdef double model_time(self) noexcept nogil:
        return self.solving_time() + (0 if self.loss.is_quadratic else self.filling_time())

    cdef double swept_time(self, double sweeps) noexcept nogil:
        return (sweeps + (0 if self.loss.is_quadratic else WEIGHING_SWEEPS)) * sweep_time(self.design, self.iterate)

    cdef double price(self) noexcept nogil:
        cdef double members = self.iterate.member_count
        return SETUP_TIME + self.filling_time() + FACTOR_TIME * members * members * members

    cdef int64_t sweeps_before_change(self) noexcept nogil:
        if not self.is_possible():
            return MAX_SWEEPS
        cdef double time = self.price() + self.model_time() - self.saving
        return <int64_t>min(max(time / sweep_time(self.design, self.iterate), 1) + 1, MAX_SWEEPS)

    cdef void note_swept(self, int64_t sweeps, bint is_done) noexcept nogil:
        if not self.is_possible():
            return
        self.saving = max(self.saving + self.swept_time(sweeps) - self.model_time(), 0)
        if self.saving >= self.price():
            self.is_chosen = True
            self.saving = 0
            self.sweeps = sweeps if is_done else 2 * sweeps

    cdef void note_solved(self) noexcept nogil:
        cdef double sweeps = min(self.sweeps, DEFLATED_SWEEPS) if self.is_deflated else self.sweeps
        cdef double swept = self.swept_time(self.loyalty * sweeps)
        self.weight = (3 * self.present_weight() + self.newton.time / self.area()) / 4
        self.saving = max(self.saving + self.time - swept, 0)
        if self.saving >= 2 * self.price():
            self.yield_to_sweeps()
            self.loyalty *= 2

    cdef void yield_to_sweeps(self) noexcept nogil:
        self.is_chosen = False
        self.saving = 0

    cdef int descend(self, double alpha, const Point* point, const double* gradient, const double* start,
                     double precision, double* out) except -1 nogil:
        # The model is that at the iterate. `start`, which may be NULL, and `out` have an entry for each member of the
        # working set. Returns whether `out` is the minimum, to this precision.
        cdef const int64_t* positions = self.iterate.positions
        cdef Quadratic quadratic = Quadratic(1, self.iterate.ridges, self.iterate.x, gradient)
        cdef int64_t i
        self.prepare()
        self.time = 0
        self.is_stale |= self.filling_time() < exact_time(self.design, self.loss, self.iterate.column_count)
        if not self.newton.hessian.version or (self.is_stale and not self.loss.is_quadratic):
            self.newton.hessian.move_to(point)
            self.time = self.filling_time() if self.newton.hessian.version > 1 else 0
        if not self.loss.is_quadratic:
            quadratic.share = sums_of(simd, point.curvature, self.design.n).total / self.newton.hessian.mass
        cdef int64_t filled = self.newton.hessian.count
        self.newton.hessian.keep(self.iterate.columns, self.iterate.column_count)
        if 0 < filled < self.newton.hessian.count:
            self.time += fill_time(self.newton.hessian.design, self.loss, filled, self.newton.hessian.count)
        # For single columns one step is exact from any start with the right signs.
        for i in range(self.iterate.member_count):
            self.x[positions[i]] = start[i] if start and self.penalty.widest > 1 else self.iterate.x[positions[i]]
        cdef bint is_solved = self.newton.minimize(
            self.iterate.groups, self.iterate.group_count, alpha, quadratic, self.x, precision
        )
        for i in range(self.iterate.member_count):
            out[i] = self.x[positions[i]]
        self.steps += self.newton.steps
        self.time += self.newton.time
        self.note_solved()
        return is_solved
