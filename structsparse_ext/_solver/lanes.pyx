"""A path on a tall design, several alphas to each pass over X. No sweep reads the rows.

Each alpha has a lane. A pass evaluates the loss and its gradient in all of them, for little more than the cost of one.
Between passes each lane minimises its quadratic model on the one kept Hessian, which may be that of another alpha.
When a lane is done, the next alpha takes it.

The last pass of an alpha proves its gap. With u the last step's change of the scores, the dual point is

    residual - (the model's Hessian in the scores) @ u

Its correlations are the model's gradient at its minimum, so it is feasible but for rounding, and its gap is of second
order in u. The proof does not rely on that: the correlations are computed from X, and the point is shrunk to fit.
"""
cimport cython
from libc.math cimport INFINITY, fabs, log, sqrt
from libc.stdint cimport int8_t, int64_t
from libc.string cimport memcpy, memset

from structsparse_ext._solver.cancel cimport check_cancelled
from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.hessian cimport fill_time
from structsparse_ext._solver.iterate cimport Iterate, factor_of
from structsparse_ext._solver.kernels cimport SS_VECTORS, Kernels, solver_kernels, sums_of
from structsparse_ext._solver.loss cimport Loss, Point
from structsparse_ext._solver.newton cimport Newton, Quadratic
from structsparse_ext._solver.penalty cimport feasible_size, fill_ridges, size_of
from structsparse_ext._solver.records cimport Records
from structsparse_ext._solver.runtime cimport Arena

cdef const Kernels* simd = solver_kernels()

cdef enum:
    ANCHORS = 3  # earlier alphas that a prediction extrapolates from,
    ANCHOR_SPACING = 2  # so many apart
    FIRST_REACH = 4
    MIN_REACH = 3
    STUCK = 5  # passes at one alpha, after which the next Hessian is taken there
    GRACE = 12  # alphas; the lanes give up once they have lost the time that so many would take without them
    ROW_TIME = 3  # nanoseconds, to evaluate the loss in one lane
    COUPLED_ROW_TIME = 12

cdef double ENTRY_TIME = 0.6  # nanoseconds, to read an entry of X twice for all the lanes
cdef double FURTHEST = 0.4  # of the last alpha whose gradient is known; a smaller one waits
cdef double MAX_WEIGHTS = 25  # the sum of the sizes of an extrapolation's weights
cdef double WANTED = 0.9  # of alpha. Once a group scores this much, it is admitted,
cdef double WELCOME = 0.7  # with all that score this much, since the Hessian grows fastest by many columns at once
cdef double MAX_SECANT = 8
cdef double NEAR = 100  # times tol; predictions start only from points whose steps gain less
cdef double SHORTEST = 0.1  # share of a step that is tried next, if that has raised the objective
cdef double ROUGH = 1e-3  # the precision of a step that no proof rests on
cdef double PROOF_SHARE = 0.5  # of tol; a proof is tried if its gap is expected below that
cdef double SHRINK_SHARE = 0.05  # of tol, which shrinking the dual point may cost
cdef double MIN_GAP_PER_GAIN = 0.01
cdef double MIN_FREE_PIVOT = 1e-6  # of an unpenalised column's curvature, were that even over the rows
cdef double MAX_LEAK = 1e-14  # of a dual point's size, in its correlation with such a column
cdef double FREE_PRECISION = 1e-13
cdef double ROUNDING = 1e-15
cdef double LOG_RANGE = 50  # covers the logarithms in a conjugate's terms
cdef double OBJECTIVE_NOISE = 1e-12


cdef double pass_time(Design design, Loss loss, int64_t lanes) noexcept nogil:
    return ENTRY_TIME * design.d * design.column_cost + lanes * design.n * (
        COUPLED_ROW_TIME if loss.is_coupled else ROW_TIME
    )


@cython.final
cdef class Lanes:
    """For one output, and no more members than `newton` takes. It has `width` lanes, of three numbers a row each."""

    def __init__(self, Newton newton, double yardstick, int64_t width):
        self.newton = newton
        self.penalty = newton.penalty
        self.hessian = newton.hessian
        self.design = newton.hessian.design
        self.loss = newton.hessian.loss
        self.yardstick = yardstick
        self.width = width
        self.gap_per_gain = 1
        self.arena = Arena()
        cdef int64_t n = self.design.n, d = self.design.d, groups = self.penalty.sets.count, group, k
        cdef int64_t members = self.penalty.sets.starts[groups]
        for k in range(width):
            self.lanes[k].point.scores = <double*>self.arena.take(n * sizeof(double))
            self.lanes[k].point.residual = <double*>self.arena.take(n * sizeof(double))
            self.lanes[k].point.intercepts = self.arena.doubles(1)
            self.lanes[k].spare = <double*>self.arena.take(n * sizeof(double))
            self.lanes[k].coef = self.arena.doubles(d)
            self.lanes[k].correlations = self.arena.doubles(d)
            self.lanes[k].changes = self.arena.doubles(d)
        for k in range(HISTORY):
            self.history[k].x = self.arena.doubles(members)
            self.history[k].next = self.arena.doubles(members)
            self.history[k].gradient = self.arena.doubles(d)
        self.groups = self.arena.indices(groups)
        self.is_listed = <int8_t*>self.arena.zeros(groups)
        self.columns = self.arena.indices(members)
        self.every = self.arena.indices(d)
        for k in range(d):
            self.every[k] = k
        self.free = self.arena.indices(members)
        for group in range(groups):
            for k in range(self.penalty.sets.starts[group], self.penalty.sets.starts[group + 1]):
                if self.penalty.weights[group] == 0 and self.design.stds[self.penalty.sets.members[k]]:
                    self.free[self.free_count] = k
                    self.free_count += 1
        self.curvature = self.arena.doubles(n)
        self.newest_curvature = self.arena.doubles(n)
        self.by_column = self.arena.doubles(d)
        self.coef = self.arena.doubles(d)
        self.lane_ridges = self.arena.doubles(d)
        self.last = self.arena.doubles(members)
        self.last_gradient = self.arena.doubles(d)

    cdef inline Entry* entry(self, int64_t index) noexcept nogil:
        return &self.history[(index + HISTORY) % HISTORY]

    cdef int64_t solve(self, Stretch stretch, int64_t first, double last_alpha, Iterate iterate, const Point* point,
                       Records records) except -1 nogil:
        # Goes on from `iterate`, the solution at `last_alpha`, whose loss is `point`, for as long as it succeeds.
        # Leaves `iterate` at the last solution that it has recorded, and returns the index of the next alpha.
        cdef Entry* entry = self.entry(first - 1)
        cdef Lane* renewing
        cdef Point solved
        cdef int64_t k
        self.stretch = stretch
        self.first = self.started = self.recorded = first
        entry.alpha, entry.intercept, entry.mass = last_alpha, point.intercepts[0], 0
        entry.has_gradient = entry.is_near = True
        memcpy(entry.x, iterate.x, self.penalty.sets.starts[self.penalty.sets.count] * sizeof(double))
        self.design.correlate(self.every, self.design.d, point.residual, entry.gradient)
        for k in range(self.penalty.sets.count):
            if iterate.nonzero[k] or self.penalty.weights[k] == 0 or self.design.has_whole_gram:
                self.list_group(k)
        self.saved = 0
        self.reach = FIRST_REACH
        self.renew(point)
        entry.mass = self.hessian.mass
        if not self.resolves_free_columns():
            return first
        for k in range(self.width):
            self.lanes[k].index = -1
        while self.fill_lanes():
            check_cancelled()
            renewing = self.lane_to_renew_at()
            self.run_pass(renewing)
            if renewing and renewing.objective <= self.entry(renewing.index).objective:
                self.renew(&renewing.point)
            for k in range(self.width):
                if self.lanes[k].index >= 0 and self.lanes[k].proves:
                    self.finish_proof(&self.lanes[k])
                elif self.lanes[k].index >= 0:
                    self.take_step(&self.lanes[k])
            while self.recorded < self.started and self.entry(self.recorded).is_solved:
                entry = self.entry(self.recorded)
                iterate.go_to(entry.next)
                solved.value, solved.intercepts = entry.value, &entry.best_intercept
                records.add(iterate, &solved, entry.gap, entry.dual_scale, entry.passes)
                self.recorded += 1
                self.fits += 1
                self.saved += stretch.rival_time + stretch.rival_column_time * iterate.column_count
            if self.recorded < self.started and self.entry(self.recorded).passes >= MAX_PASSES:
                break
            if self.saved < -GRACE * (stretch.rival_time + stretch.rival_column_time * iterate.column_count):
                break
        return self.recorded

    cdef int resolves_free_columns(self) except -1 nogil:
        # Whether the unpenalised columns are far enough from dependent that a dual point which is orthogonal to each
        # of them, to rounding, is orthogonal to their span. It uses up the factor.
        cdef int64_t size = self.free_count, i, k
        cdef const int64_t* members = self.penalty.sets.members
        cdef double* row
        cdef double std, min_pivot
        if size == 0:
            return True
        self.newton.clear_factor()
        self.newton.factor.reserve(size)
        for i in range(size):
            row = self.hessian.row(members[self.free[i]])
            for k in range(i + 1):
                self.newton.factor.pending[k] = row[self.hessian.slots[members[self.free[k]]] - 1]
            std = self.design.stds[members[self.free[i]]]
            min_pivot = MIN_FREE_PIVOT * self.hessian.mass * std * std
            if not self.newton.factor.append(1, &min_pivot):
                self.newton.factor.clear()
                return False
        self.newton.factor.clear()
        return True

    # The models

    cdef void assemble(self, const double* x, double* coef) noexcept nogil:
        cdef int64_t k
        memset(coef, 0, self.design.d * sizeof(double))
        for k in range(self.penalty.sets.starts[self.penalty.sets.count]):
            coef[self.penalty.sets.members[k]] += x[k] * factor_of(&self.penalty.sets, k)

    cdef const double* subtract_ridge(self, double alpha, const double* x, double* gradient) noexcept nogil:
        # Returns the ridges at this alpha, or NULL if there are none.
        cdef int64_t j
        if not fill_ridges(self.ridges, alpha, self.design.d, self.lane_ridges):
            return NULL
        self.assemble(x, self.coef)
        for j in range(self.design.d):
            gradient[j] -= 2 * self.lane_ridges[j] * self.coef[j]
        return self.lane_ridges

    cdef void list_group(self, int64_t group) noexcept nogil:
        cdef int64_t k
        if self.is_listed[group] or self.penalty.weights[group] == INFINITY or not size_of(&self.penalty.sets, group):
            return
        self.is_listed[group] = True
        self.groups[self.group_count] = group
        self.group_count += 1
        for k in range(self.penalty.sets.starts[group], self.penalty.sets.starts[group + 1]):
            self.columns[self.member_count] = self.penalty.sets.members[k]
            self.member_count += 1

    cdef void admit(self, const double* gradient, double level) noexcept nogil:
        cdef double best = 0
        cdef int64_t group
        for group in range(self.penalty.sets.count):
            if not self.is_listed[group]:
                best = max(best, self.penalty.score(group, gradient))
        for group in range(self.penalty.sets.count if best > WANTED * level else 0):
            if not self.is_listed[group] and self.penalty.score(group, gradient) > WELCOME * level:
                self.list_group(group)

    cdef int renew(self, const Point* point) except -1 nogil:
        self.hessian.move_to(point)
        self.hessian.keep(self.columns, self.member_count)
        self.wasted = 0
        self.saved -= fill_time(self.design, self.loss, 0, min(self.member_count, self.design.d))
        return 0

    cdef int step(self, Lane* lane, const double* last, const double* last_gradient, double precision) except -1 nogil:
        # Takes `next` to the minimum of the model at the entry's x. The Hessian is scaled to the curvature along the
        # way there from `last`, or if that is NULL to the curvature's sum.
        cdef Entry* entry = self.entry(lane.index)
        cdef double* change = lane.changes
        cdef double along = 0, modelled = 0
        cdef int64_t j, k
        memcpy(self.by_column, entry.gradient, self.design.d * sizeof(double))
        cdef const double* ridges = self.subtract_ridge(entry.alpha, entry.x, self.by_column)
        self.admit(self.by_column, entry.alpha)
        self.hessian.keep(self.columns, self.member_count)
        lane.share = entry.mass / self.hessian.mass
        if last:
            self.assemble(last, self.coef)
            for k in range(self.hessian.count):
                j = self.hessian.columns[k]
                change[k] = lane.coef[j] - self.coef[j]
                along += change[k] * (last_gradient[j] - entry.gradient[j])
            for k in range(self.hessian.count):
                modelled += change[k] * simd.dot(self.hessian.row(self.hessian.columns[k]), change, self.hessian.count)
            if along > 0 and modelled > 0:
                lane.share = min(max(along / modelled, lane.share), lane.share * MAX_SECANT)
        self.newton.minimize(
            self.groups, self.group_count, entry.alpha, Quadratic(lane.share, ridges, entry.x, self.by_column),
            entry.next, precision,
        )
        self.saved -= self.newton.time
        if self.loss.fit_intercept:
            self.assemble(entry.x, self.by_column)
            self.assemble(entry.next, self.coef)
            lane.point.intercepts[0] = entry.intercept
            for k in range(self.hessian.count):
                j = self.hessian.columns[k]
                lane.point.intercepts[0] -= self.hessian.means[j] * (self.coef[j] - self.by_column[j])
        return 0

    cdef int fill_lanes(self) except -1 nogil:
        # Gives the next alphas to the idle lanes. Returns how many lanes are busy.
        cdef int64_t anchor = self.started - 1, busy = 0, k
        cdef Entry* entry
        cdef Lane* lane
        while not self.entry(anchor).is_near:
            anchor -= 1
        for k in range(self.width):
            lane = &self.lanes[k]
            if (
                lane.index < 0
                and self.started < min(self.stretch.count, self.recorded + HISTORY // 2, anchor + self.reach + 1)
                and self.stretch.alphas[self.started] >= FURTHEST * self.entry(anchor).alpha
            ):
                lane.index, lane.ahead, lane.proves = self.started, self.started - anchor, False
                entry = self.entry(self.started)
                entry.alpha, entry.objective, entry.passes = self.stretch.alphas[self.started], INFINITY, 0
                entry.has_gradient = entry.is_near = entry.is_solved = False
                self.predict(lane, anchor)
                self.started += 1
            busy += lane.index >= 0
        return busy

    cdef int predict(self, Lane* lane, int64_t anchor) except -1 nogil:
        # The same extrapolation in log(alpha) of x and of its gradient gives a point and its gradient, exactly so for
        # a quadratic loss. The model there then finds where groups enter and leave.
        cdef int64_t index = lane.index
        cdef Entry* entry = self.entry(index)
        cdef Entry* known[ANCHORS]
        cdef double weights[ANCHORS]
        cdef int64_t members = self.penalty.sets.starts[self.penalty.sets.count], count = 0, i, j, k
        cdef double size = INFINITY
        while count < ANCHORS and anchor >= max(self.first - 1, self.started - HISTORY + 1):
            known[count] = self.entry(anchor)
            if known[count].is_near:
                count += 1
                anchor -= ANCHOR_SPACING - 1
            anchor -= 1
        count += 1
        while not size <= MAX_WEIGHTS:
            count -= 1
            size = 0
            for i in range(count):
                weights[i] = 1
                for k in range(count):
                    if k != i:
                        weights[i] *= log(entry.alpha / known[k].alpha) / log(known[i].alpha / known[k].alpha)
                size += fabs(weights[i])
        memcpy(entry.next, self.entry(index - 1).next if index > self.first else known[0].x, members * sizeof(double))
        memset(entry.gradient, 0, self.design.d * sizeof(double))
        memset(entry.x, 0, members * sizeof(double))
        entry.intercept = 0
        for i in range(count):
            entry.intercept += weights[i] * known[i].intercept
            for j in range(self.design.d):
                entry.gradient[j] += weights[i] * known[i].gradient[j]
            for k in range(members):
                entry.x[k] += weights[i] * known[i].x[k]
        entry.mass = known[0].mass
        self.step(lane, NULL, NULL, ROUGH)
        return 0

    # A pass

    cdef Lane* lane_to_renew_at(self) noexcept nogil:
        # Once the passes that may be due to an old Hessian have cost as much as a new one: a lane that is stuck, or
        # else the newest.
        cdef Lane* chosen = NULL
        cdef int64_t best = -1, rank, k
        if self.wasted < fill_time(self.design, self.loss, 0, self.hessian.count):
            return NULL
        for k in range(self.width):
            if self.lanes[k].index >= 0 and not self.lanes[k].proves:
                rank = self.entry(self.lanes[k].index).passes // STUCK * self.stretch.count + self.lanes[k].index
                if rank > best:
                    chosen, best = &self.lanes[k], rank
        return chosen

    cdef int run_pass(self, Lane* renewing) except -1 nogil:
        # Takes each lane's scores to its `next`, and correlates its residual, or in a proof its dual point.
        cdef Lane* busy[SS_VECTORS]
        cdef double* inputs[SS_VECTORS]
        cdef double* outputs[SS_VECTORS]
        cdef int64_t count = 0, j, k, slot
        cdef Lane* lane
        self.passes += 1
        for k in range(self.width):
            lane = &self.lanes[k]
            if lane.index < 0:
                continue
            busy[count] = lane
            inputs[count] = lane.changes
            outputs[count] = lane.spare if lane.proves else lane.point.scores
            memset(outputs[count], 0, self.design.n * sizeof(double))
            count += 1
            self.assemble(self.entry(lane.index).next, self.coef)
            for slot in range(self.hessian.count):
                j = self.hessian.columns[slot]
                lane.changes[slot] = self.coef[j] - lane.coef[j] if lane.proves else self.coef[j]
            memcpy(lane.coef, self.coef, self.design.d * sizeof(double))
        self.saved -= pass_time(self.design, self.loss, count)
        self.design.add_products(self.hessian.columns, self.hessian.count, <const double**>inputs, count, outputs)
        for k in range(count):
            lane = busy[k]
            self.evaluate(lane, self.newest_curvature if lane == renewing else self.curvature)
            inputs[k] = lane.spare if lane.proves else lane.point.residual
            outputs[k] = lane.correlations
        return self.design.correlate_several(self.every, self.design.d, <const double**>inputs, count, outputs)

    cdef int evaluate(self, Lane* lane, double* curvature) except -1 nogil:
        # Leaves the point at `next`. In a proof it leaves the dual point in `spare`.
        cdef Entry* entry = self.entry(lane.index)
        cdef Point* point = &lane.point
        cdef int64_t n = self.design.n, group, i, j, k
        cdef double norm = 0, slack
        point.curvature = curvature
        if lane.proves:
            self.hessian.curve(lane.spare, curvature)
            slack = self.loss.correct_residual(point, self.hessian.scores, lane.spare, curvature, lane.share)
            if not self.loss.has_conjugate:
                lane.dual_value = point.value + simd.dot(point.residual, point.scores, n) - slack
            for i in range(n):
                point.scores[i] += lane.spare[i]
            point.residual, lane.spare = lane.spare, point.residual
        self.loss.evaluate(point)
        if not lane.proves:
            lane.mass = sums_of(simd, curvature, n).total
        for k in range(self.group_count):
            group = self.groups[k]
            norm += self.penalty.value(group, entry.next + self.penalty.sets.starts[group])
        lane.ridge_term = 0
        for j in range(self.design.d if fill_ridges(self.ridges, entry.alpha, self.design.d, self.lane_ridges) else 0):
            lane.ridge_term += self.lane_ridges[j] * lane.coef[j] * lane.coef[j]
        lane.objective = point.value + entry.alpha * norm + lane.ridge_term if point.intercept_optimal else INFINITY
        entry.passes += 1
        self.evaluations += 1
        if entry.passes > 2:
            self.wasted += pass_time(self.design, self.loss, self.width) / self.width * (entry.passes - 2)
        return 0

    cdef int take_step(self, Lane* lane) except -1 nogil:
        # After a pass that found the gradient. It also decides whether the next one is a proof.
        cdef Entry* entry = self.entry(lane.index)
        cdef int64_t members = self.penalty.sets.starts[self.penalty.sets.count], k
        cdef double goal = self.stretch.tol * self.yardstick, length
        cdef bint had_gradient = entry.has_gradient
        if not (lane.objective < INFINITY and lane.objective <= entry.objective * (1 + OBJECTIVE_NOISE)):
            if not had_gradient:
                entry.passes = MAX_PASSES
            # To the minimum of the parabola that starts as the model did, within limits.
            length = lane.gain / (lane.objective - entry.objective + 2 * lane.gain)
            length = length if length > SHORTEST else SHORTEST
            for k in range(members if had_gradient else 0):
                entry.next[k] = entry.x[k] + length * (entry.next[k] - entry.x[k])
            lane.gain *= length
            lane.point.intercepts[0] = entry.intercept
            return 0
        entry.objective, entry.intercept, entry.mass = lane.objective, lane.point.intercepts[0], lane.mass
        entry.has_gradient = True
        entry.x, self.last = self.last, entry.x
        entry.gradient, self.last_gradient = self.last_gradient, entry.gradient
        memcpy(entry.x, entry.next, members * sizeof(double))
        memcpy(entry.gradient, lane.correlations, self.design.d * sizeof(double))
        cdef double precision = SHRINK_SHARE * goal / (lane.objective - lane.point.value * self.loss.has_conjugate)
        precision = FREE_PRECISION if self.free_count else min(precision, ROUGH)
        self.step(lane, self.last if had_gradient else NULL, self.last_gradient, precision)
        lane.gain = self.newton.gain
        entry.is_near |= lane.gain <= NEAR * goal
        if not had_gradient and not entry.is_near:
            self.reach = max(min(self.reach, lane.ahead - 1), MIN_REACH)
        elif not had_gradient and lane.ahead == self.reach and lane.gain <= NEAR * goal / 4:
            self.reach += 1 + self.reach // 2
        lane.proves = lane.gain * self.gap_per_gain <= PROOF_SHARE * goal
        return 0

    cdef int finish_proof(self, Lane* lane) except -1 nogil:
        cdef Entry* entry = self.entry(lane.index)
        cdef Point dual = lane.point
        cdef int64_t n = self.design.n, group, i, j
        cdef double dual_norm = 0, dual_scale, gap, score, size = sums_of(simd, lane.spare, n).absolute
        cdef double* out = self.stretch.duals + lane.index * n
        dual.residual = lane.spare
        self.subtract_ridge(entry.alpha, entry.next, lane.correlations)
        for group in range(self.penalty.sets.count):
            score = self.penalty.score(group, lane.correlations) if self.penalty.weights[group] else 0
            dual_norm = dual_norm if score <= dual_norm else score
        for i in range(self.free_count):
            j = self.penalty.sets.members[self.free[i]]
            score = feasible_size(self.penalty.positive, self.free[i], lane.correlations[j])
            if not score <= MAX_LEAK * size * self.design.stds[j]:
                dual_norm = INFINITY
        dual_scale = 1 if dual_norm <= entry.alpha else entry.alpha / dual_norm
        # The dual objective is concave, and at least 0 at 0.
        gap = lane.objective + dual_scale * dual_scale * lane.ridge_term
        gap -= self.loss.dual_value(&dual, dual_scale) if self.loss.has_conjugate else dual_scale * lane.dual_value
        gap = max(gap, 0) if gap == gap else INFINITY
        if 0 < lane.gain and gap < INFINITY:
            score = max(min(gap / lane.gain, 100 * self.gap_per_gain), MIN_GAP_PER_GAIN)
            if gap > SHRINK_SHARE * self.stretch.tol * self.yardstick or score < self.gap_per_gain:
                self.gap_per_gain = sqrt(self.gap_per_gain * score)
        gap += ROUNDING * (lane.objective + size * (LOG_RANGE + fabs(dual.intercepts[0])))
        lane.proves = False
        if not gap <= self.stretch.tol * self.yardstick:
            self.failed_proofs += 1
            return 0
        entry.value, entry.best_intercept, entry.is_near = lane.point.value, lane.point.intercepts[0], True
        entry.gap, entry.dual_scale, entry.is_solved = gap / self.yardstick, dual_scale, True
        for i in range(n if self.stretch.duals else 0):
            out[i] = dual_scale * dual.residual[i]
        lane.index = -1
        return 0
