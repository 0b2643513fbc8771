"""Least squares on a Gram matrix that many fits share, so that a fit reads X only for its products with y.

The rounds are those of path.pyx. Each packs the working set's block, sweeps on it in float64, and leaves to `Newton`
what sweeps would be slow to finish.

With c = y @ design and the Gram matrix G, both weighted, the gradient is z = c - G @ coef. Each of their entries is a
sum of n products, and z adds at most d of them. So with e = (n + d + 32) * 2**-52, and M = norm(y) + sizes @ abs(coef),
z[j] errs by at most e * sizes[j] * M, and the loss and z @ coef by at most e * M**2. The gap allows for all three.
"""
cimport cython
from libc.math cimport INFINITY, copysign, fabs, pow, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from structsparse_ext._solver.hessian cimport MAX_KEPT, KeptHessian
from structsparse_ext._solver.iterate cimport Iterate, factor_of
from structsparse_ext._solver.kernels cimport SS_VECTORS, Kernels, Runs, pieces_of, solver_kernels, sums_of
from structsparse_ext._solver.loss cimport Loss, Point
from structsparse_ext._solver.newton cimport Newton, Quadratic
from structsparse_ext._solver.patience cimport Patience, idle_rounds
from structsparse_ext._solver.penalty cimport Curvature, Tally, feasible_size
from structsparse_ext._solver.runtime cimport Arena
from structsparse_ext._solver.screening cimport Gradient
from structsparse_ext._solver.settled cimport SettledDesign

cdef const Kernels* simd = solver_kernels()

cdef extern from "solver/atomics.h" nogil:
    int64_t ss_load(int64_t* counter)
    bint ss_replace(int64_t* counter, int64_t old, int64_t value)
    void ss_yield()

cdef enum State:
    EMPTY
    CLAIMED  # some thread is computing it
    READY

cdef enum:
    MIN_ROOM = 8  # for new groups in a working set; or as many as are nonzero
    IDLE_ROUNDS = 3  # without progress, after which the rows take over
    SLOW_ROUNDS = 8  # that lower the objective, but not the gap, as where Newton's method fails
    MIN_SWEEPS = 3  # before their rate is believed
    SHORT_ROW = 24  # entries; a call to a kernel costs more than it saves on fewer

cdef double MARGIN = 0.97  # of alpha: groups that score this much join the working set
cdef double ROUGH = 0.1  # of the gap, which is the goal on a working set that will change again
cdef double NEWTON_SWEEPS = 25  # that take as long as Newton's method does from near the solution
cdef double RELAXATION = 1.7  # a step descends if its curvature is over half the true one
cdef double MAX_ERROR = 1e-3  # of a group's threshold
cdef double EPSILON = 2.0 ** -52
cdef double TINY = 1e-100


@cython.final
cdef class SharedGram:
    """A row is computed when a fit first needs it, by that fit's thread. Its bits do not depend on which or when."""

    def __init__(self, int64_t d):
        self.arena = Arena()
        self.d = d
        self.stride = (pieces_of(d, 8) | 1) * 8
        self.matrix = <double*>self.arena.take(d * self.stride * sizeof(double))
        self.means = self.arena.doubles(d)
        self.states = self.arena.indices(d)

    cdef int require(self, const int64_t* columns, int64_t count, SettledDesign design, Loss loss) except -1 nogil:
        cdef int64_t claimed[SS_VECTORS]
        cdef int64_t first = 0, number, state, k
        while first < count:
            if ss_load(self.states + columns[first]) == READY:
                first += 1
                continue
            number = 0
            for k in range(first, count):
                if number < SS_VECTORS and ss_replace(self.states + columns[k], EMPTY, CLAIMED):
                    claimed[number] = columns[k]
                    number += 1
            # A pass over a dense X costs little more for other rows too, and later fits may need them.
            for k in range(0 if design.only_bounds or not number else self.d):
                if number == SS_VECTORS:
                    break
                if ss_load(self.states + k) == EMPTY and ss_replace(self.states + k, EMPTY, CLAIMED):
                    claimed[number] = k
                    number += 1
            if not number:
                ss_yield()
                continue
            state = EMPTY
            try:
                self.fill(claimed, number, design, loss)
                state = READY
            finally:  # after Ctrl-C no thread may be left waiting
                for k in range(number):
                    ss_replace(self.states + claimed[k], CLAIMED, state)
        return 0

    cdef int fill(self, const int64_t* columns, int64_t count, SettledDesign design, Loss loss) except -1 nogil:
        cdef double* rows[SS_VECTORS]
        cdef double* vector
        cdef double one = 1, mean
        cdef int64_t v, i
        for v in range(count):
            vector = <double*>memset(design.vectors + v * design.n, 0, design.n * sizeof(double))
            design.passed.add_product(columns + v, 1, &one, vector)
            mean = simd.dot(loss.weights, vector, design.n) if loss.fit_intercept else 0
            for i in range(design.n):
                vector[i] = loss.weights[i] * (vector[i] - mean)
            self.means[columns[v]] = mean
            rows[v] = self.matrix + columns[v] * self.stride
        return design.correlate_all(count, rows)


@cython.final
cdef class GramDescent:
    """It moves the loop's own iterate, and borrows the arrays of its gradient. The penalty must suit `Newton`."""

    def __init__(self, SharedGram shared, SettledDesign design, Loss loss, Iterate iterate, Gradient gradient):
        self.shared = shared
        self.design = design
        self.loss = loss
        self.penalty = iterate.penalty
        self.iterate = iterate
        self.gradient = gradient
        self.block = KeptHessian(design, loss)
        self.newton = Newton(self.penalty, self.block)
        cdef int64_t members = iterate.sets.starts[iterate.sets.count], most = min(members, MAX_KEPT), group, j
        self.arena = Arena()
        self.sizes = self.arena.doubles(design.d)
        self.x = self.arena.doubles(members)
        self.members = <Member*>self.arena.take(most * sizeof(Member))
        self.curvatures = self.arena.doubles(most)
        self.slopes = self.arena.doubles(MAX_KEPT)
        self.scratch = self.arena.doubles(2 * self.penalty.widest)
        self.addresses = <const char**>self.arena.take(design.d * sizeof(char*))
        self.coefs = self.arena.doubles(design.d)
        for j in range(design.d):  # a sparse column is centred only after its products
            self.sizes[j] = 2 * (design.stds[j] + (fabs(design.cached_means[j]) if design.only_bounds else 0))
        for group in range(iterate.sets.count):
            if self.penalty.weights[group]:
                self.widest_score = max(self.widest_score, self.penalty.score(group, self.sizes))
            else:
                self.has_free_columns = True

    cdef int descend(self, const double* products, const Point* null, double alpha, double goal,
                     int64_t most) except -1 nogil:
        # From the iterate, whose ridges are set. `null` is the loss at zero, and `products` is its residual @ design.
        # Returns whether the gap is proved to be at most `goal`. Beside unpenalised columns only the rows can prove it.
        cdef Patience patience = Patience(INFINITY, INFINITY, 0)
        cdef Patience gap_patience = patience
        cdef int64_t room, candidates, b
        cdef double objective
        self.products = products
        self.null_value = null.value
        self.alpha = alpha
        self.spent = 0
        if not self.block.version:
            self.block.move_to(null)
        self.block.forget()
        self.block.version += 1
        self.shared.require(self.iterate.columns, self.iterate.column_count, self.design, self.loss)
        while True:
            self.measure()
            if self.gap + self.allowance <= goal:
                return not self.has_free_columns
            if self.gap <= self.allowance or self.spent >= most:
                return False
            objective = self.value + alpha * self.iterate.norm + self.iterate.ridge_term
            if idle_rounds(&patience, self.gap, objective) >= IDLE_ROUNDS:
                return False
            if idle_rounds(&gap_patience, self.gap, INFINITY) >= SLOW_ROUNDS:
                return False
            room = 0
            for b in range(self.iterate.group_count):
                room += self.iterate.nonzero[self.iterate.groups[b]]
            room = max(room, MIN_ROOM)
            candidates = self.iterate.choose(self.gradient.scores, MARGIN * alpha, room)
            if self.iterate.member_count > MAX_KEPT:
                return False
            self.rounds += 1
            self.pack()
            self.solve_block(max(goal / 2, ROUGH * self.gap if candidates > room else 0), most)

    cdef void measure(self) noexcept nogil:
        # The gradient, the scores, the loss and the gap.
        cdef const double* coef = self.iterate.coef
        cdef double* correlations = self.gradient.correlations
        cdef double mass = sqrt(2 * self.null_value), explained = 0, error, dual_norm, shrunk
        cdef int64_t d = self.design.d, count = 0, j, k
        self.shift = 0
        for k in range(self.iterate.column_count):
            j = self.iterate.columns[k]
            if coef[j] and self.design.stds[j]:
                self.addresses[count] = <char*>(self.shared.matrix + j * self.shared.stride)
                self.coefs[count] = -coef[j]
                self.shift -= coef[j] * self.shared.means[j]
                mass += self.sizes[j] * fabs(coef[j])
                count += 1
        cdef Runs rows = Runs(self.addresses, NULL, 0, count, d, NULL, NULL, 0)
        memcpy(correlations, self.products, d * sizeof(double))
        simd.combine(&rows, 0, count, self.coefs, 0, d, correlations)
        self.design.mask(correlations)
        for k in range(self.iterate.column_count):
            j = self.iterate.columns[k]
            explained += coef[j] * (self.products[j] + correlations[j])
        self.value = max(self.null_value - explained / 2, 0)
        self.gradient.rescore_all()
        error = (self.design.n + d + 32) * EPSILON * mass
        dual_norm = sums_of(simd, self.gradient.scores, self.penalty.sets.count).peak + error * self.widest_score
        self.dual_scale = self.alpha / dual_norm if dual_norm > self.alpha else 1
        shrunk = 1 - self.dual_scale
        self.gap = shrunk * shrunk * (self.value + self.iterate.ridge_term)
        self.gap += self.alpha * self.iterate.norm - self.dual_scale * self.iterate.aligned(self.gradient.values)
        self.allowance = 3 * error * mass

    # One working set

    cdef int pack(self) except -1 nogil:
        # The block gains the working set's new columns, with the ridge on its diagonal.
        cdef const int64_t* columns = self.iterate.columns
        cdef int64_t count = self.iterate.column_count, first, stride, slot, other, j, k
        cdef const double* source
        cdef double* matrix
        self.shared.require(columns, count, self.design, self.loss)
        if self.block.count + self.block.missing(columns, count) > min(2 * count, MAX_KEPT):
            self.block.forget()
            self.block.version += 1
        first = self.block.count
        for k in range(count):
            if not self.block.slots[columns[k]]:
                self.block.columns[self.block.count] = columns[k]
                self.block.count += 1
                self.block.slots[columns[k]] = self.block.count
        self.block.reserve(self.block.count, first)
        matrix, stride, columns = self.block.matrix, self.block.stride, self.block.columns
        for slot in range(first, self.block.count):
            j = columns[slot]
            source = self.shared.matrix + j * self.shared.stride
            for other in range(slot + 1):
                matrix[slot * stride + other] = matrix[other * stride + slot] = source[columns[other]]
        for k in range(self.design.barred_count):
            slot = self.block.slots[self.design.barred[k]] - 1
            for other in range(self.block.count if slot >= 0 else 0):
                if slot >= first or other >= first:
                    matrix[slot * stride + other] = matrix[other * stride + slot] = 0
        for slot in range(first, self.block.count if self.iterate.ridges else first):
            matrix[slot * stride + slot] += 2 * self.iterate.ridges[columns[slot]]
        for slot in range(self.block.count):
            self.slopes[slot] = self.gradient.values[columns[slot]]
        self.describe_members()
        return 0

    cdef void describe_members(self) noexcept nogil:
        # A group's diagonal is raised by Gershgorin's bound on its correlations, so that its step is sure to descend.
        cdef const int64_t* starts = self.iterate.starts
        cdef const double* row
        cdef Member* member
        cdef double* norming = self.scratch
        cdef double largest, total
        cdef int64_t position, first, size, b, i, k
        for i in range(self.iterate.member_count):
            position = self.iterate.positions[i]
            self.x[position] = self.iterate.x[position]
            member = self.members + i
            member.slot = self.block.slots[self.penalty.sets.members[position]] - 1
            member.factor = factor_of(&self.penalty.sets, position)
            total = self.block.matrix[member.slot * (self.block.stride + 1)]
            self.curvatures[i] = fabs(total) * member.factor * member.factor + TINY
            member.inverse = 1 / self.curvatures[i]
        for b in range(self.iterate.group_count if self.penalty.widest > 1 else 0):
            first = starts[b]
            size = starts[b + 1] - first
            member = self.members + first
            largest = RELAXATION
            for i in range(size):
                norming[i] = fabs(member[i].factor) * sqrt(member[i].inverse)
            for i in range(size):
                row = self.block.matrix + member[i].slot * self.block.stride
                total = 0
                for k in range(size):
                    total += fabs(row[member[k].slot]) * norming[k]
                largest = max(largest, total * norming[i])
            for i in range(first, first + size):
                self.curvatures[i] *= largest / RELAXATION

    cdef int solve_block(self, double goal, int64_t most) except -1 nogil:
        cdef double estimate = INFINITY, previous, rate
        cdef int64_t sweeps = 0, i
        while self.spent < most:
            previous = estimate
            estimate = self.sweep()
            sweeps += 1
            self.spent += 1
            rate = min(estimate / previous, 1)
            # An estimate is of the state before its sweep.
            if estimate * (rate if sweeps > 1 else 1) <= goal and not self.has_free_columns:
                break
            if sweeps >= MIN_SWEEPS and (self.has_free_columns or not estimate * pow(rate, NEWTON_SWEEPS) <= goal):
                if self.spent < most:
                    self.finish_by_newton(goal)
                break
        self.sweeps += sweeps
        for i in range(self.iterate.member_count):
            self.iterate.values[i] = self.x[self.iterate.positions[i]]
        self.iterate.write(self.iterate.values)
        return self.design.team.count_work(self.iterate.member_count * (self.design.d + 8 * sweeps * self.block.count))

    cdef int finish_by_newton(self, double goal) except -1 nogil:
        # An error in the optimality conditions costs the gap that share of the penalty, and of the loss its square.
        cdef double penalty = goal, precision
        cdef int64_t group, slot, b
        for b in range(self.iterate.group_count):
            group = self.iterate.groups[b]
            penalty += self.alpha * self.penalty.value(group, self.x + self.penalty.sets.starts[group])
        precision = min(goal / penalty / 2, sqrt(goal / self.null_value) / 2, MAX_ERROR)
        for slot in range(self.block.count):
            self.coefs[self.block.columns[slot]] = self.slopes[slot]
        self.newton.minimize(
            self.iterate.groups, self.iterate.group_count, self.alpha, Quadratic(1, NULL, self.x, self.coefs), self.x,
            precision,
        )
        self.newton_steps += self.newton.steps
        self.spent += 1
        return 0

    cdef inline void move(self, const Member* member, double change) noexcept nogil:
        cdef const double* row = self.block.matrix + member.slot * self.block.stride
        cdef double* slopes = self.slopes
        cdef int64_t count = self.block.count, slot
        change *= member.factor
        if count > SHORT_ROW:
            simd.add_multiple(slopes, -change, row, count)
            return
        for slot in range(count):
            slopes[slot] -= change * row[slot]

    cdef double sweep(self) noexcept nogil:
        # Returns an estimate of the gap on the working set, from each group's gradient as the sweep found it.
        cdef const int64_t* starts = self.iterate.starts
        cdef const Member* member
        cdef Tally tally = Tally(1, 0, 0)
        cdef double threshold, slope, score, old, new, size, shrunk
        cdef int64_t position, b
        for b in range(self.iterate.group_count):
            if starts[b + 1] > starts[b] + 1:
                self.step_group(b, &tally)
                continue
            member = self.members + starts[b]
            position = self.iterate.positions[starts[b]]
            threshold = self.alpha * self.penalty.weights[self.iterate.groups[b]]
            slope = self.slopes[member.slot] * member.factor
            score = feasible_size(self.penalty.positive, position, slope)
            old = self.x[position]
            if old == 0 and score <= threshold:
                continue
            new = old + slope * member.inverse
            size = feasible_size(self.penalty.positive, position, new) - threshold * member.inverse
            new = copysign(max(size, 0), new)
            self.x[position] = new
            self.move(member, new - old)
            if threshold:
                tally.worst = max(tally.worst, score / threshold)
                tally.penalty += threshold * fabs(old)
                tally.aligned += slope * old
        shrunk = 1 - 1 / tally.worst
        return fabs(tally.penalty - tally.aligned) + shrunk * (fabs(tally.aligned) + shrunk * self.value)

    cdef void step_group(self, int64_t b, Tally* tally) noexcept nogil:
        cdef int64_t first = self.iterate.starts[b], size = self.iterate.starts[b + 1] - first, k
        cdef const Member* members = self.members + first
        cdef Curvature curvature = Curvature(0, self.curvatures + first, NULL, NULL, 1)
        cdef double* x = self.x + self.iterate.positions[first]
        cdef double* slopes = self.scratch
        cdef double* new = slopes + size
        for k in range(size):
            slopes[k] = self.slopes[members[k].slot] * members[k].factor
        if not self.penalty.step(self.iterate.groups[b], &curvature, self.alpha, x, slopes, tally, new):
            return
        for k in range(size):
            if new[k] != x[k]:
                self.move(members + k, new[k] - x[k])
                x[k] = new[k]
