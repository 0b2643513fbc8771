# The loop under a concave penalty. It stops on stationarity, and then proves the gap of the penalty's tangent.
# A group is flat where its slope is 0. The tangent does not penalise it, so a dual point must be orthogonal to it.

cdef enum:
    CONCAVE_HALVINGS = 4  # a step on a model that is not convex may lead to another valley, with a ridge between
    MIN_CONCAVE_SWEEPS = 4  # between Newton steps
    WILD_IDLE_MODELS = 100
    MAX_FLAT_STEPS = 12
    MAX_FLAT_FAILURES = 2  # at one alpha
    MAX_BOUNDED_STEPS = 8  # Newton steps in a row that end where a group reaches zero

cdef double SWEEP_MARGIN = 0.01  # of the goal, since the gap is of first order in the distance from stationarity
# Nothing holds a flat group of dependent columns, such as a factor's levels, against the rounding of float32 sweeps.
cdef double FLAT_DAMPING = 1e-3
cdef double MIN_PIVOT = 1e-8  # of a column's curvature without features; a weaker direction is left to the hooks
# Newton decrements, relative to the squared size of the residuals, as in methods/unpenalized.py.
cdef double FLAT_DONE = 1e-26
cdef double FLAT_STALLED = 1e-20  # enough, where the steps gain no more
cdef double FLAT_NEAR = 1e-12  # the objective is too coarse to judge a step from here on
cdef double SLOW_DECREMENT = 0.02  # of the last one; a step that leaves more needs a new Hessian


@cython.final
cdef class ConcaveDescent(BlockDescent):
    """Finds stationary points of the same objective with MCP or SCAD on the groups' l2 norms.

    model.pxd describes the first three arguments. `stationarity` is relative to `null_slope`, and `null_mass` is the
    curvature along an intercept in the model without features. The other arguments are those of `BlockDescent`.
    """

    cdef Concave shape
    cdef KeptHessian hessian
    cdef Cholesky factor
    cdef bint is_stale  # the Hessian is to be computed again
    cdef double null_slope, null_mass
    cdef double stationarity
    cdef bint hooks_stepped  # the last Newton system was left to the hooks
    # Per group of the working set.
    cdef double* norms
    cdef double* slopes
    # Per unknown of a Newton system.
    cdef int64_t unknowns
    cdef int64_t* indices  # among the working set's members
    cdef int64_t* owners  # among its groups
    cdef int64_t* columns
    cdef double* step
    cdef double* min_pivots
    cdef int64_t* is_listed  # per column
    cdef double* gathered  # one group's gradient

    def __init__(self, double gamma, double knee, double stretch, double null_slope, double null_mass, *arguments):
        BlockDescent.__init__(self, *arguments)
        self.shape = Concave(gamma, knee, stretch)
        self.model.shape = &self.shape
        self.curvatures.damping = FLAT_DAMPING
        self.null_slope = null_slope
        self.null_mass = null_mass
        self.hessian = KeptHessian(self.design, self.loss)
        self.factor = Cholesky()
        self.kept.is_allowed = False
        self.norms = self.arena.doubles(self.penalty.sets.count)
        self.slopes = self.arena.doubles(self.penalty.sets.count)
        self.indices = self.arena.indices(self.members)
        self.owners = self.arena.indices(self.members)
        self.columns = self.arena.indices(self.members)
        self.step = self.arena.doubles(self.members)
        self.min_pivots = self.arena.doubles(self.members)
        self.is_listed = self.arena.indices(self.design.d)
        self.gathered = self.arena.doubles(self.penalty.widest)

    cdef int64_t solve_at(self, double alpha, double tol, int64_t max_iter) except -1 nogil:
        cdef int64_t spent = 0
        if self.iterate.norm == 0:  # the tangent at the empty model is the Lasso
            self.model.shape = NULL
            try:
                spent = BlockDescent.solve_at(self, alpha, tol, max_iter)
            finally:
                self.model.shape = &self.shape
            self.solved_count = 0
        spent += self.reach_stationarity(alpha, tol, max_iter - spent)
        self.note_solved(alpha)
        with gil:
            self.hooks.finish(self.stationarity)
        return spent

    cdef double objective(self, double alpha, const Point* point) noexcept nogil:
        cdef const ss_sets* sets = &self.penalty.sets
        cdef double total = 0, norm
        cdef int64_t b, group
        if not self.model.shape:
            return BlockDescent.objective(self, alpha, point)
        for b in range(self.iterate.group_count):
            group = self.iterate.groups[b]
            norm = norm_of(self.iterate.x + sets.starts[group], size_of(sets, group))
            total += concave_value(&self.shape, norm, alpha * self.penalty.weights[group])
        return point.value + total + self.iterate.ridge_term

    cdef int64_t reach_stationarity(self, double alpha, double tol, int64_t max_iter) except -1 nogil:
        # Leaves `stationarity`, `gap` and `dual_scale`, and returns the sweeps and Newton steps that it took.
        cdef Patience patience = Patience(INFINITY, INFINITY, 0)
        cdef double ahead = self.steps_ahead(alpha), goal = tol, error
        cdef int64_t spent = 0, failures = 0
        cdef bint guessed = ahead > 0, is_last, is_feasible
        self.set_alpha(alpha)
        self.choose(alpha, ahead, self.room())
        self.iterate.extrapolate(ahead, NULL, self.guess)
        while True:
            self.rounds += 1
            check_cancelled()
            spent += self.descend_on_working_set(goal, guessed, max_iter - spent)
            guessed = False
            error = self.measure(True, True)
            is_last = idle_rounds(&patience, self.stationarity, self.objective(alpha, &self.point)) >= IDLE_ROUNDS
            is_last |= spent >= max_iter
            if error <= tol or is_last:
                is_feasible = self.minimize_flat()
                failures += not is_feasible
                if self.measure(True, is_feasible) <= tol or is_last or failures >= MAX_FLAT_FAILURES:
                    return spent
                goal /= 10
            self.iterate.choose(self.gradient.scores, MARGIN * alpha, self.room())

    cdef double measure(self, bint everywhere, bint is_feasible) except -1 nogil:
        # Sets `norms`, `slopes`, `stationarity` and `gap`, and returns the larger of the last two. The gap is only
        # an estimate until the flat groups have been minimised out.
        cdef const ss_sets* sets = &self.penalty.sets
        cdef double alpha = self.alpha, dual_norm = 0, distance = 0, tangent = 0, aligned = 0, threshold, norm, slope
        cdef const double* x
        cdef int64_t b, group, size, k
        self.gradient.on_working_set()
        if everywhere:
            self.gradient.everywhere(alpha, self.alphas_left)
        for group in range(sets.count if everywhere else 0):
            if self.gradient.scores[group] > alpha and not self.iterate.working[group]:
                dual_norm = max(dual_norm, self.gradient.scores[group])
                distance = max(distance, (self.gradient.scores[group] - alpha) * self.penalty.weights[group])
        for b in range(self.iterate.group_count):
            group = self.iterate.groups[b]
            x = self.iterate.x + sets.starts[group]
            size = size_of(sets, group)
            threshold = alpha * self.penalty.weights[group]
            self.norms[b] = norm = norm_of(x, size)
            self.slopes[b] = slope = concave_slope(&self.shape, norm, threshold)
            for k in range(size):
                self.gathered[k] = self.gradient.values[sets.members[sets.starts[group] + k]]
            distance = max(distance, subgradient_distance(self.penalty, group, x, self.gathered, norm, slope))
            if 0 < slope < INFINITY:
                dual_norm = max(dual_norm, self.gradient.scores[group] * (threshold / slope))
                tangent += slope * norm
                aligned += short_dot(self.gathered, x, size)
        self.stationarity = distance / self.null_slope
        self.set_gap(dual_norm, tangent, aligned, is_feasible)
        return max(self.stationarity, self.gap)

    cdef int64_t descend_on_working_set(self, double goal, bint guessed, int64_t most) except -1 nogil:
        cdef Patience patience = Patience(INFINITY, INFINITY, 0)
        cdef double alpha = self.alpha, error, previous, target
        cdef int64_t spent = 0, bounded_steps, nonzero
        cdef int outcome
        self.design.cache(self.iterate.columns, self.iterate.column_count)
        self.model.keeps_tangent = False
        self.slow_models = 0
        error = self.measure(False, True)
        while spent < most and error > goal and self.iterate.group_count:
            self.models += 1
            target = SWEEP_MARGIN * goal * (self.stationarity / error)
            if not self.loss.is_quadratic:  # the model is only as good as it is near
                target = max(target, self.stationarity * min(0.1, 3 * self.stationarity))
            if not (guessed and not self.loss.is_quadratic and self.build_at_guess(alpha)):
                self.model.build(alpha, self.gradient.values, &self.point)
            outcome = self.model.descend(
                self.guess if guessed and self.loss.is_quadratic else NULL,
                target * self.null_slope, min(self.sweeps_before_newton(), most - spent),
            )
            guessed = False
            spent += self.model.sweeps
            self.sweeps += self.model.sweeps
            self.curvatures.note_sweeps(self.sweeps)
            if outcome == DIVERGED or (outcome != DONE and not self.loss.is_quadratic):
                self.curvatures.forget(outcome == DIVERGED)
            # The model with the tangent held fixed is convex, so a short enough step towards its minimum descends.
            self.model.keeps_tangent = not self.move(
                self.model.state.x, alpha, STEP_HALVINGS if self.model.keeps_tangent else CONCAVE_HALVINGS
            )
            # Progress is judged by stationarity, since the gap is no more than the objective however far off it is.
            previous = self.stationarity
            error = self.measure(False, True)
            self.slow_models = self.slow_models + 1 if self.stationarity > SLOW_GAIN * previous else 0
            if self.slow_models and not self.loss.is_quadratic:
                self.is_stale = True
            bounded_steps = 0
            while (outcome != DONE or self.slow_models >= SLOW_MODELS) and error > goal and spent < most:
                nonzero = self.nonzero_groups()
                previous = self.stationarity
                if not self.concave_newton_step():
                    break
                spent += 1
                error = max(self.stationarity, self.gap)
                if self.nonzero_groups() < nonzero and bounded_steps < MAX_BOUNDED_STEPS:
                    bounded_steps += 1
                elif not self.stationarity < previous / 10:
                    break
            if idle_rounds(&patience, self.stationarity, self.objective(alpha, &self.point)) >= self.idle_models():
                break
        return spent

    cdef int idle_models(self) noexcept nogil:
        # On the way down from a saddle only the objective improves, and wild residuals round that progress away.
        return WILD_IDLE_MODELS if self.point.value > WILD * self.yardstick else IDLE_MODELS

    # Newton steps. They read what `measure` left.

    cdef int64_t sweeps_before_newton(self) noexcept nogil:
        self.list_unknowns(False)
        if self.unknowns > self.hessian.capacity or self.hooks_stepped:
            return sweeps_worth_a_newton_step(self.model, False)
        return max(sweeps_worth_a_kept_step(self.model, self.unknowns), MIN_CONCAVE_SWEEPS)

    cdef inline bint is_bounded(self, int64_t index) noexcept nogil:
        return self.penalty.positive != NULL and self.penalty.positive[self.iterate.positions[index]]

    cdef void list_unknowns(self, bint only_flat) noexcept nogil:
        # The members in which the penalty is smooth. Of the flat ones that share a column, one stands for all.
        cdef int64_t count = 0, b, i, j, k
        cdef bint is_flat
        memset(self.is_listed, 0, self.design.d * sizeof(int64_t))
        for b in range(self.iterate.group_count):
            is_flat = self.slopes[b] == 0
            if not is_flat and (only_flat or self.norms[b] == 0):
                continue
            for i in range(self.iterate.starts[b], self.iterate.starts[b + 1]):
                k = self.iterate.positions[i]
                j = self.penalty.sets.members[k]
                if is_flat and (self.is_listed[j] or self.design.stds[j] == 0):
                    continue
                if self.is_bounded(i) and self.iterate.x[k] == 0:
                    continue
                self.is_listed[j] |= is_flat
                self.indices[count] = i
                self.owners[count] = b
                self.columns[count] = j
                self.min_pivots[count] = MIN_PIVOT * self.null_mass * self.design.stds[j] * self.design.stds[j]
                count += 1
        self.unknowns = count

    cdef int factor_system(self, bint is_concave) except -1 nogil:
        # The Hessian of the objective, or else of the tangent. Returns whether it is safely positive definite.
        cdef int64_t size = self.unknowns, pending = 0, i
        if size > self.hessian.capacity:
            return False
        if self.is_stale or not self.hessian.is_near(&self.point):
            self.hessian.move_to(&self.point)
            self.is_stale = False
        self.hessian.keep(self.columns, size)
        self.iterate.read(self.proposal)
        self.factor.clear()
        self.factor.reserve(size)
        self.design.team.count_work(size * size * size // 6)
        for i in range(size):
            self.fill_row(i, is_concave, self.factor.pending + pending * self.factor.stride)
            pending += 1
            if pending == SS_VECTORS or i == size - 1:
                if not self.factor.append(pending, self.min_pivots + self.factor.size):
                    return False
                pending = 0
        return True

    cdef void fill_row(self, int64_t i, bint is_concave, double* row) noexcept nogil:
        # Of the system, as far as its diagonal. `proposal` holds the iterate.
        cdef const double* kept = self.hessian.row(self.columns[i])
        cdef int64_t b = self.owners[i], k
        cdef double across, along
        for k in range(i + 1):
            row[k] = kept[self.hessian.slots[self.columns[k]] - 1]
        for k in range(i + 1 if self.iterate.ridges else 0):
            if self.columns[k] == self.columns[i]:
                row[k] += 2 * self.iterate.ridges[self.columns[i]]
        if self.slopes[b] == 0:
            return
        across = self.slopes[b] / self.norms[b] if self.iterate.starts[b + 1] > self.iterate.starts[b] + 1 else 0
        along = across + (self.curvature_of(b) if is_concave else 0)
        along *= self.proposal[self.indices[i]] / self.norms[b]
        row[i] += across
        k = i
        while k >= 0 and self.owners[k] == b:
            row[k] -= along * (self.proposal[self.indices[k]] / self.norms[b])
            k -= 1

    cdef double curvature_of(self, int64_t b) noexcept nogil:
        return concave_curvature(&self.shape, self.norms[b], self.alpha * self.penalty.weights[self.iterate.groups[b]])

    cdef double solve_system(self) noexcept nogil:
        # Leaves the iterate in `proposal` and the step in `step`, and returns Newton's decrement.
        cdef int64_t b, i
        self.iterate.read(self.proposal)
        for i in range(self.unknowns):
            b = self.owners[i]
            self.step[i] = self.gradient.values[self.columns[i]]
            if self.slopes[b]:
                self.step[i] -= self.slopes[b] * (self.proposal[self.indices[i]] / self.norms[b])
        return self.factor.solve(self.step)

    cdef bint add_step(self) noexcept nogil:
        # Adds it to `proposal`, as far as the first group or bounded member that reaches zero. Returns whether all fit.
        cdef int64_t first = 0, stop = 0, i = 0, b, index
        cdef double length = 1, approach, x
        while i < self.unknowns:
            b = self.owners[i]
            approach = 0
            while i < self.unknowns and self.owners[i] == b:
                index = self.indices[i]
                x = self.proposal[index]
                if self.is_bounded(index) and x + length * self.step[i] < 0:
                    length, first, stop = -x / self.step[i], index, index + 1
                approach -= x * self.step[i]
                i += 1
            if self.slopes[b] and length * (approach / self.norms[b]) > self.norms[b]:
                length = self.norms[b] / (approach / self.norms[b])
                first, stop = self.iterate.starts[b], self.iterate.starts[b + 1]
        for i in range(self.unknowns):
            index = self.indices[i]
            x = self.proposal[index] + length * self.step[i]
            self.proposal[index] = max(x, 0) if self.is_bounded(index) else x
        memset(self.proposal + first, 0, (stop - first) * sizeof(double))
        return stop == 0

    cdef int concave_newton_step(self) except -1 nogil:
        # Returns whether it moved, and leaves the point measured.
        cdef double objective = self.objective(self.alpha, &self.point), stationarity = self.stationarity
        self.list_unknowns(False)
        if not (self.takes_newton_steps and self.unknowns):
            return False
        self.newton_steps += 1
        self.hooks_stepped = not (self.factor_system(True) or self.factor_system(False))
        if self.hooks_stepped:
            with gil:
                gradient = copy_of(self.gradient.values, self.design.d, np.float64)
                x = self.hooks.concave_step(self.copy_of_x(), gradient, self.current(), self.alpha, *self.tangent())
                self.propose(x)
        else:
            self.solve_system()
            self.add_step()
        if not self.move(self.proposal, self.alpha, NEWTON_HALVINGS):
            return False
        self.measure(False, True)
        if self.stationarity < stationarity:
            return True
        if self.objective(self.alpha, &self.point) < objective * (1 - OBJECTIVE_NOISE):
            return True
        # It went past a corner, at a cost that the objective's rounding hides.
        memcpy(self.proposal, self.before, self.iterate.member_count * sizeof(double))
        self.move(self.proposal, self.alpha, 0)
        self.measure(False, True)
        return False

    cdef tuple tangent(self):
        # Each group's slope, and minus its second derivative.
        cdef int64_t b
        slopes = self.alpha * copy_of(self.penalty.weights, self.penalty.sets.count, np.float64)
        curvatures = np.zeros(self.penalty.sets.count)
        for b in range(self.iterate.group_count):
            slopes[self.iterate.groups[b]] = self.slopes[b]
            curvatures[self.iterate.groups[b]] = self.curvature_of(b)
        return slopes, curvatures

    # The flat groups

    cdef int minimize_flat(self) except -1 nogil:
        # Returns whether their coefficients are the best. Only the hook can tell that the best ones are infinite.
        if self.minimize_flat_by_cholesky():
            return True
        with gil:
            x, coef, slopes = self.copy_of_x(), self.copy_of_coef(), self.tangent()[0]
            return self.adopt(self.hooks.minimize_flat(x, coef, self.current(), self.alpha, slopes))

    cdef int minimize_flat_by_cholesky(self) except -1 nogil:
        # It succeeds only where the Hessian is well away from singular, so the minimum that it finds is finite.
        cdef double decrement = INFINITY, previous, size, mass
        cdef bint is_fresh = self.loss.is_quadratic
        cdef int _steps
        self.list_unknowns(True)
        if self.unknowns == 0:
            return self.bounds_hold()
        if not self.factor_system(False):
            return False
        for _steps in range(MAX_FLAT_STEPS):
            size = sums_of(simd, self.point.residual, self.rows).absolute
            mass = max(self.null_mass, sums_of(simd, self.point.curvature, self.rows).total / self.design.outputs)
            previous = decrement
            decrement = self.solve_system() * mass / (size * size * self.hessian.least_ratio(&self.point))
            if decrement < FLAT_DONE or FLAT_STALLED > decrement > previous / 2:
                return self.bounds_hold()
            if not decrement < SLOW_DECREMENT * previous and not decrement < FLAT_STALLED:
                if is_fresh:
                    return False
                is_fresh = True
                self.is_stale = True
                if not self.factor_system(False):
                    return False
                self.solve_system()
            if not (self.add_step() and self.move(self.proposal, self.alpha, 0 if decrement < FLAT_NEAR else 1)):
                return False
            self.gradient.on_working_set()
        return False

    cdef bint bounds_hold(self) noexcept nogil:
        # Whether every flat member that was held at zero has a gradient that keeps it there.
        cdef int64_t b, i, j
        for b in range(self.iterate.group_count if self.penalty.positive else 0):
            for i in range(self.iterate.starts[b], self.iterate.starts[b + 1]):
                j = self.penalty.sets.members[self.iterate.positions[i]]
                if self.slopes[b] == 0 and not self.is_listed[j] and self.gradient.values[j] > 0:
                    return False
        return True
