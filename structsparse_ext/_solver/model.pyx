"""Block coordinate descent on the loss's quadratic model, over the working set, in float32.

With D = x - x0, it minimises  -g0 @ D + D @ hessian @ D / 2 + alpha * penalty(x).  g0 is exact, so float32 errs
only in proportion to the step. The intercepts are minimised out by centring the columns with the model's weights.
"""
cimport cython
from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from structsparse_ext._solver.anderson cimport Anderson, State
from structsparse_ext._solver.curvature cimport Curvatures, Hessian, ridge_of
from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.iterate cimport Iterate, factor_of
from structsparse_ext._solver.kernels cimport SS_PANEL, Kernels, pieces_of, short_dot, solver_kernels, sums_of
from structsparse_ext._solver.loss cimport Loss, Point
from structsparse_ext._solver.penalty cimport Curvature, Penalty, Tally, feasible_size
from structsparse_ext._solver.runtime cimport Arena

cdef const Kernels* simd = solver_kernels()

cdef enum:
    MIN_CAPACITY = 64
    LOOKAHEAD = 3  # single columns between the one that is read and the one that is fetched
    MEMBERS_PER_PIECE = 16
    IDLE_SWEEPS = 40  # that may pass without progress, before rounding is blamed
    GROUP_WORK = 256  # of a group's step, in entries read

cdef double STALE = 0.2  # the relative change in the row weights at which the blocks are computed again
# The least curvature of a row, relative to its own residual and to the mean one. The first bounds a step; the second
# only keeps float32 in range, since an outlying row multiplies it by the square of its size.
cdef double MIN_CURVATURE = 1e-6
cdef double MIN_WEIGHT = 1e-18
cdef double MIN_VARIANCE = 1e-6  # of a column, relative to its mean square: float32 leaves less in doubt
cdef double FREE_DAMPING = 1e-12  # of an unpenalised column's curvature, were that even over the rows
cdef double VALUE_NOISE = 2e-6  # of the quadratic term
cdef double GREATEST_GAIN = 1e-6  # float32 cannot bring the estimated gap below this share of the first one
cdef double OBJECTIVE_NOISE = 1e-14
cdef double TINY = 1e-100

include "coupling.pxi"
include "deflation.pxi"
include "weights.pxi"
include "penalties/concave.pxi"
include "concave_sweep.pxi"


cdef void damp_unpenalized(Model model) noexcept nogil:
    # Once such a column separates some rows, its step would be the ratio of two rounding errors.
    cdef double least
    cdef int64_t b, i
    for b in range(model.count):
        if model.penalty.weights[model.iterate.groups[b]] == 0:
            for i in range(model.iterate.starts[b], model.iterate.starts[b + 1]):
                least = FREE_DAMPING * model.hessian.masses[model.hessian.outputs[i]] * model.stds[i] * model.stds[i]
                model.hessian.variances[i] = max(model.hessian.variances[i], least)


@cython.final
cdef class Model:
    def __init__(self, Design design, Loss loss, Penalty penalty, Iterate iterate, Curvatures curvatures,
                 bint accelerates):
        self.design = design
        self.loss = loss
        self.penalty = penalty
        self.iterate = iterate
        self.curvatures = curvatures
        self.accelerates = accelerates
        self.length = design.padded * design.outputs
        self.arena = Arena()
        self.state.image = self.arena.floats(self.length)
        self.other.image = self.arena.floats(self.length)
        self.drifts = self.arena.doubles(design.outputs)
        self.scratch = self.arena.doubles(3 * penalty.widest)
        self.moved = self.arena.doubles(design.d if iterate.ridges else 0)
        self.hessian.ridges = iterate.ridges
        self.hessian.unit = 1.0 / design.n
        self.hessian.masses = self.arena.doubles(design.outputs)
        cdef int64_t output, i
        cdef bint weighted = not loss.is_quadratic
        for i in range(design.n):
            weighted |= loss.weights[i] != loss.weights[0]
        if weighted:
            self.hessian.weights = self.weights = self.arena.floats(self.length)
            self.inverse_weights = self.arena.floats(self.length)
        if not loss.is_quadratic:
            self.residual_change = self.arena.floats(self.length)
            self.reference = self.arena.doubles(design.n * design.outputs)
        if loss.is_coupled:
            self.state.coupling = self.arena.floats(self.length)
            self.other.coupling = self.arena.floats(self.length)
            self.score_change = self.arena.doubles(design.n * design.outputs)
            self.curved = self.arena.doubles(design.n * design.outputs)
        for output in range(design.outputs):
            self.hessian.masses[output] = 1
            for i in range(design.n if weighted else 0):
                self.weights[output * design.padded + i] = <float>(loss.weights[i] * design.n)
        invert(self.weights, self.length if weighted else 0, self.inverse_weights)

    # Building the model

    cdef int reserve(self) except -1 nogil:
        # Room for the working set. Growing discards the state.
        cdef int64_t members = self.penalty.sets.starts[self.penalty.sets.count], room
        self.size = self.iterate.member_count
        self.count = self.iterate.group_count
        if self.size <= self.capacity:
            return 0
        room = min(max(2 * self.size, MIN_CAPACITY), members)
        with gil:
            self.capacity = 0
            self.anderson = self.member_arena = None
            self.member_arena = Arena()
            self.anderson = Anderson(room + 1, self.length)
        self.hessian.columns = self.member_arena.indices(room + self.penalty.widest + LOOKAHEAD)
        self.hessian.outputs = self.member_arena.indices(room)
        self.hessian.factors = self.member_arena.doubles(room)
        self.hessian.multipliers = self.member_arena.doubles(room)
        self.hessian.means = self.member_arena.doubles(room)
        self.hessian.variances = self.member_arena.doubles(room)
        self.stds = self.member_arena.doubles(room)
        self.changes = self.member_arena.doubles(room)
        self.changed = self.member_arena.indices(room)
        self.x0 = self.member_arena.doubles(room)
        self.g0 = self.member_arena.doubles(room)
        self.block_values = self.member_arena.doubles(room)
        self.loadings = self.member_arena.doubles(room)
        self.state.x = self.member_arena.doubles(room + 1)
        self.other.x = self.member_arena.doubles(room + 1)
        self.capacity = room
        room = min(room, self.penalty.sets.count)
        self.blocks = <Curvature*>self.member_arena.take(room * sizeof(Curvature))
        self.thresholds = self.member_arena.doubles(room)
        return 0

    cdef int gather(self, double alpha, const double* gradient) except -1 nogil:
        # The working set's columns and exact gradient, with the variances that they have under the sample's weights.
        cdef int64_t per_output = self.design.d // self.design.outputs, b, i, j, k
        cdef double factor, spread
        self.reserve()
        self.alpha = alpha
        self.iterate.read(self.x0)
        for i in range(self.size):
            k = self.iterate.positions[i]
            j = self.penalty.sets.members[k]
            factor = factor_of(&self.penalty.sets, k)
            spread = self.design.stds[j]
            self.hessian.columns[i] = j
            self.hessian.outputs[i] = 0 if j < per_output else j // per_output
            self.hessian.factors[i] = factor
            self.hessian.multipliers[i] = self.design.multipliers[j] * factor
            self.hessian.means[i] = self.design.cached_means[j] * factor
            self.hessian.variances[i] = (spread * spread + 2 * ridge_of(&self.hessian, i)) * factor * factor + TINY
            self.g0[i] = gradient[j] * factor
            self.stds[i] = spread * factor
        for i in range(self.penalty.widest + LOOKAHEAD):  # fetching ahead runs on into the next sweep
            self.hessian.columns[self.size + i] = self.hessian.columns[i]
        for b in range(self.count):
            self.thresholds[b] = alpha * self.penalty.weights[self.iterate.groups[b]]
        return 0

    cdef int build(self, double alpha, const double* gradient, const Point* point) except -1 nogil:
        # At the iterate, whose loss is `point`. The gradient is exact on the working set, which is cached.
        self.gather(alpha, gradient)
        if not self.loss.is_quadratic:
            self.reweigh(point, point)
        return self.finish(point)

    cdef int try_deflation(self, double alpha, const double* gradient, const Point* point) except -1 nogil:
        # Looks for a dominant component, each time that the working set has doubled. Returns whether it is new.
        if self.loss.is_coupled or self.design.outputs > 1 or self.shape or self.share_left:
            return False
        if self.iterate.member_count < max(2 * self.searched_size, MIN_DEFLATED):
            return False
        self.searched_size = self.iterate.member_count
        self.design.cache(self.iterate.columns, self.iterate.column_count)
        self.gather(alpha, gradient)
        if not self.loss.is_quadratic:
            self.reweigh(point, point)
        if not find_component(self):
            return False
        self.curvatures.forget(False)
        return True

    cdef void stop_deflation(self) noexcept nogil:
        if self.share_left:
            self.share_left = 0
            self.hessian.loadings = NULL
            self.searched_size = self.penalty.sets.starts[self.penalty.sets.count]
            self.curvatures.forget(False)

    cdef int build_at(self, double alpha, const double* gradient, const Point* point, const double* x,
                      const Point* there) except -1 nogil:
        # The same at a nearby x, whose loss is `there`. The gradient gets there by a float32 correction.
        cdef int64_t i
        self.gather(alpha, gradient)
        self.track(x)
        for i in range(self.size if self.hessian.ridges else 0):
            self.g0[i] -= 2 * ridge_of(&self.hessian, i) * self.hessian.factors[i] * self.moved[self.hessian.columns[i]]
        memcpy(self.x0, x, self.size * sizeof(double))
        self.reweigh(point, there)
        return self.finish(there)

    cdef int finish(self, const Point* point) except -1 nogil:
        if self.share_left:
            deflate(self)
        self.loss_value = point.value
        self.loss.prepare(point)
        return self.curvatures.update(&self.hessian, self.blocks, self.block_values)

    cdef int reweigh(self, const Point* point, const Point* there) except -1 nogil:
        cdef int64_t n = self.design.n, outputs = self.design.outputs, output, i
        cdef double floor = MIN_WEIGHT * sums_of(simd, there.residual, n * outputs).absolute + TINY
        cdef double stiffness = STIFFNESS if self.loss.is_coupled else 1, mass = 0, norming, least
        cdef const double* row_weights = self.loss.weights
        cdef const double* curvature
        cdef const double* before
        cdef const double* after
        cdef float* weights
        cdef float* change
        for output in range(outputs):
            self.hessian.masses[output] = stiffness * sums_of(simd, there.curvature + output * n, n).total + floor
            self.hessian.masses[output] += MIN_CURVATURE * sums_of(simd, there.residual + output * n, n).absolute
            mass += self.hessian.masses[output]
        self.hessian.unit = mass / (n * outputs)
        norming = 1 / self.hessian.unit
        for output in range(outputs):
            curvature = there.curvature + output * n
            before = point.residual + output * n
            after = there.residual + output * n
            weights = self.weights + output * self.design.padded
            change = self.residual_change + output * self.design.padded
            for i in range(n):
                least = MIN_CURVATURE * fabs(after[i]) + floor * row_weights[i]
                weights[i] = <float>((stiffness * curvature[i] + least) * norming)
            for i in range(n):
                change[i] = <float>((after[i] - before[i]) * norming)
        invert(self.weights, self.length, self.inverse_weights)
        if self.penalty.widest > 1 and distance(there.curvature, self.reference, n * outputs) > STALE * mass:
            memcpy(self.reference, there.curvature, n * outputs * sizeof(double))
            self.curvatures.forget(False)
        self.design.team.run(
            measure_piece, <void*>self, pieces_of(self.size, MEMBERS_PER_PIECE),
            <int64_t>(self.size * self.design.column_cost),
        )
        damp_unpenalized(self)
        return 0

    cdef void measure_members(self, int64_t first) noexcept nogil:
        # Their means and variances under the present weights, and what the residual's change adds to their gradient.
        cdef double moments[3]
        cdef double factor, mass, mean, squares, variance
        cdef int64_t i, j
        for i in range(first, min(first + MEMBERS_PER_PIECE, self.size)):
            j = self.hessian.columns[i]
            self.design.cached_moments(j, self.hessian.columns[i + 1], self.weights, self.residual_change, moments)
            factor = self.hessian.factors[i]
            mass = self.hessian.masses[self.hessian.outputs[i]]
            mean = moments[0] * self.hessian.unit / mass if self.loss.fit_intercept else 0
            squares = moments[1] * self.hessian.unit
            variance = max(squares - mass * mean * mean, MIN_VARIANCE * squares)
            self.hessian.means[i] = mean * factor
            self.hessian.variances[i] = (variance + 2 * ridge_of(&self.hessian, i)) * factor * factor + TINY
            self.g0[i] += moments[2] * self.hessian.unit * factor

    cdef void rough_scores(self, const double* x, const double* scores, double* out) noexcept nogil:
        # out = scores + design @ (x - the iterate), in float32.
        cdef float* image = self.other.image
        cdef double* changes = self.iterate.changes
        cdef int64_t n = self.design.n, per_output = self.design.d // self.design.outputs, output, i, j
        self.iterate.displace(x)
        memset(self.drifts, 0, self.design.outputs * sizeof(double))
        for i in range(self.iterate.moved_count):
            j = self.iterate.moved[i]
            self.drifts[0 if j < per_output else j // per_output] += changes[i] * self.design.cached_means[j]
            changes[i] *= self.design.multipliers[j]
        memset(image, 0, self.length * sizeof(float))
        self.design.cached_add(self.iterate.moved, self.iterate.moved_count, changes, NULL, image)
        for output in range(self.design.outputs):
            for i in range(n):
                out[output * n + i] = scores[output * n + i] + (image[i] - self.drifts[output])
            image += self.design.padded

    # Minimising it

    cdef int descend(self, const double* start, double target, int64_t most_sweeps) except -1 nogil:
        # From the better of x0 and `start`, which may be NULL, until the estimated gap is at most `target`.
        # Returns an `Outcome`, and leaves the result in `state` and `drifts`.
        cdef int64_t work = <int64_t>(self.size * self.design.column_cost) + self.count * GROUP_WORK
        cdef int64_t idle = 0
        cdef double best = INFINITY, value, trial
        cdef double* step
        cdef bint deflates = self.hessian.loadings != NULL
        self.state.x[self.size] = self.other.x[self.size] = 0
        memcpy(self.state.x, self.x0, self.size * sizeof(double))
        memset(self.state.image, 0, self.length * sizeof(float))
        value = self.value(&self.state)
        if start:
            memcpy(self.other.x, start, self.size * sizeof(double))
            self.image_of(start, self.other.image)
            if deflates:  # the guess is as good for the multiplier
                self.track(start)
                self.state.x[self.size] = self.other.x[self.size] = self.along
            value = self.better_of(value, 0)
        self.anderson.restart(self.size + deflates)
        self.sweeps = 0
        while True:
            step = self.anderson.next_step()
            if self.shape:
                concave_sweep(self, step)
            else:
                self.sweep(step)
            self.sweeps += 1
            self.design.team.count_work(work)
            if self.sweeps == 1:
                target = max(target, (CONCAVE_GAIN if self.shape else GREATEST_GAIN) * self.estimate)
            if self.estimate <= target:
                return DONE
            trial = self.value(&self.state)
            if not trial <= value + 10 * self.noise:
                return DIVERGED
            idle = idle + 1 if self.estimate >= best and not trial < value - self.noise else 0
            best = min(best, self.estimate)
            if self.sweeps >= most_sweeps or idle >= IDLE_SWEEPS:
                return UNFINISHED
            value = trial + (update_multiplier(self, step) if deflates else 0)
            if self.accelerates and self.anderson.propose(&self.state, &self.other):
                if deflates:  # values can be compared only under one multiplier
                    value += (self.other.x[self.size] - self.state.x[self.size]) * self.along
                    self.state.x[self.size] = self.other.x[self.size]
                value = self.better_of(value, self.noise - (check_proposal(self) if self.shape else 0))

    cdef double better_of(self, double value, double allowance) noexcept nogil:
        # Keeps the state, which has this value, or takes the other. Returns the value of the one that it leaves.
        cdef double trial = self.value(&self.other)
        if trial <= value + allowance:
            self.state, self.other = self.other, self.state
            return trial
        self.track(self.state.x)
        return value

    cdef void image_of(self, const double* x, float* image) noexcept nogil:
        cdef int64_t count = 0, i
        for i in range(self.size):
            self.changed[count] = self.hessian.columns[i]
            self.changes[count] = (x[i] - self.x0[i]) * self.hessian.multipliers[i]
            count += x[i] != self.x0[i]
        memset(image, 0, self.length * sizeof(float))
        self.design.cached_add(self.changed, count, self.changes, self.weights, image)

    cdef void track(self, const double* x) noexcept nogil:
        # The sums over x - x0 that the gradient needs beside the image. Leaves x - x0 in `changes`.
        cdef const int64_t* columns = self.hessian.columns
        cdef const double* x0 = self.x0
        cdef double* changes = self.changes
        cdef int64_t size = self.size, i
        for i in range(size):
            changes[i] = x[i] - x0[i]
        if self.design.outputs == 1:
            self.drifts[0] = simd.dot(self.hessian.means, changes, size)
        else:
            memset(self.drifts, 0, self.design.outputs * sizeof(double))
            for i in range(size):
                self.drifts[self.hessian.outputs[i]] += self.hessian.means[i] * changes[i]
        if self.hessian.loadings:
            self.along = simd.dot(self.loadings, changes, size)
        if self.hessian.ridges:
            for i in range(size):
                self.moved[columns[i]] = 0
            for i in range(size):
                self.moved[columns[i]] += self.hessian.factors[i] * changes[i]

    cdef double value(self, State* state) noexcept nogil:
        # Also tracks the state, and sets `noise` to what rounding may have added.
        cdef const double* x = state.x
        cdef const int64_t* starts = self.iterate.starts
        cdef double penalty = 0, ridge = 0, quadratic
        cdef int64_t b, i, j
        self.track(x)
        for i in range(self.size if self.hessian.ridges else 0):
            j = self.hessian.columns[i]
            ridge += self.hessian.ridges[j] * self.hessian.factors[i] * self.changes[i] * self.moved[j]
        if self.shape:
            penalty = concave_penalty(self, x)
        elif self.size == self.count:
            penalty = simd.weighted_sizes(x, self.thresholds, self.size)
        for i in range(self.size if self.penalty.positive else 0):
            if x[i] < 0 and self.penalty.positive[self.iterate.positions[i]]:
                return INFINITY
        for b in range(0 if self.shape or self.size == self.count else self.count):
            penalty += self.alpha * self.penalty.value(self.iterate.groups[b], x + starts[b])
        quadratic = self.hessian.unit * simd.weighted_squares(state.image, self.inverse_weights, self.length)
        self.noise = VALUE_NOISE * quadratic + OBJECTIVE_NOISE * (penalty + self.loss_value)
        for i in range(self.design.outputs):
            quadratic -= self.hessian.masses[i] * self.drifts[i] * self.drifts[i]
        if self.loss.is_coupled:
            quadratic += couple(self, state)
        if self.hessian.loadings:
            quadratic += (2 * x[self.size] - self.along) * self.along
        return quadratic / 2 + ridge - simd.dot(self.g0, self.changes, self.size) + penalty

    cdef inline void slopes(self, int64_t first, int64_t size, int64_t ahead, double* out) noexcept nogil:
        # Minus the model's gradient in some members, while the columns from the `ahead`-th on are fetched.
        cdef const Hessian* hessian = &self.hessian
        cdef const double* g0 = self.g0 + first
        cdef const double* means = hessian.means + first
        cdef const double* multipliers = hessian.multipliers + first
        cdef double unit = hessian.unit, centring = hessian.masses[0] * self.drifts[0]
        cdef const int64_t* outputs = hessian.outputs + first
        cdef const double* masses = hessian.masses
        cdef const double* drifts = self.drifts
        cdef bint one_output = self.design.outputs == 1
        cdef int64_t j, k, output
        self.design.cached_dots(hessian.columns + first, hessian.columns + ahead, size, self.state.image, out)
        if one_output:
            for k in range(size):
                out[k] = g0[k] + centring * means[k] - unit * multipliers[k] * out[k]
        else:
            for k in range(size):
                output = outputs[k]
                out[k] = g0[k] + masses[output] * drifts[output] * means[k] - unit * multipliers[k] * out[k]
        for k in range(size if hessian.loadings else 0):
            out[k] += hessian.loadings[first + k] * (self.along - self.state.x[self.size])
        for k in range(size if hessian.ridges else 0):
            j = hessian.columns[first + k]
            out[k] -= 2 * hessian.ridges[j] * hessian.factors[first + k] * self.moved[j]

    cdef inline void move(self, State* state, int64_t first, int64_t size, const double* new,
                          double* step) noexcept nogil:
        # Sets some members to `new`. `step` gets the changes, in units that make them comparable.
        cdef const Hessian* hessian = &self.hessian
        cdef const double* means = hessian.means + first
        cdef const double* multipliers = hessian.multipliers + first
        cdef const double* stds = self.stds + first
        cdef double* x = state.x + first
        cdef double* coefs = self.scratch + 2 * self.penalty.widest
        cdef double change, drift = 0
        cdef int64_t k
        for k in range(size if hessian.ridges else 0):
            self.moved[hessian.columns[first + k]] += hessian.factors[first + k] * (new[k] - x[k])
        for k in range(size if hessian.loadings else 0):
            self.along += hessian.loadings[first + k] * (new[k] - x[k])
        for k in range(size if self.design.outputs > 1 else 0):
            self.drifts[hessian.outputs[first + k]] += means[k] * (new[k] - x[k])
        for k in range(size):
            change = new[k] - x[k]
            x[k] = new[k]
            coefs[k] = change * multipliers[k]
            step[first + k] = change * stds[k]
            drift += means[k] * change
        if self.design.outputs == 1:
            self.drifts[0] += drift
        self.design.cached_add(hessian.columns + first, size, coefs, self.weights, state.image)

    cdef inline double step_one(self, int64_t b, int64_t i, Tally* tally, double* step) noexcept nogil:
        # A group of one member, where every penalty is a soft threshold. Returns its gain if it is unpenalised.
        cdef double threshold = self.thresholds[b], x = self.state.x[i], inverse = 1 / self.hessian.variances[i]
        cdef int64_t position = self.iterate.positions[i]
        cdef double gradient, score, new
        self.slopes(i, 1, i + LOOKAHEAD, &gradient)
        score = feasible_size(self.penalty.positive, position, gradient)
        if x == 0 and score <= threshold:
            step[i] = 0
            return 0
        new = x + gradient * inverse
        new = copysign(max(feasible_size(self.penalty.positive, position, new) - threshold * inverse, 0), new)
        self.move(&self.state, i, 1, &new, step)
        if threshold == 0:
            return gradient * (new - x)
        if score > tally.worst * threshold:
            tally.worst = score / threshold
        tally.penalty += threshold * fabs(x)
        tally.aligned += gradient * x
        return 0

    cdef inline double step_group(self, int64_t b, int64_t first, int64_t size, Tally* tally,
                                  double* step) noexcept nogil:
        cdef const double* x = self.state.x + first
        cdef double* gradient = self.scratch
        cdef double* new = self.scratch + self.penalty.widest
        cdef double gain = 0
        self.slopes(first, size, first + size, gradient)
        if not self.penalty.step(self.iterate.groups[b], self.blocks + b, self.alpha, x, gradient, tally, new):
            memset(step + first, 0, size * sizeof(double))
            return 0
        if self.thresholds[b] == 0:
            gain = short_dot(gradient, new, size) - short_dot(gradient, x, size)
        self.move(&self.state, first, size, new, step)
        return gain

    cdef void sweep(self, double* step) noexcept nogil:
        # The state must be the one that was last tracked.
        cdef const int64_t* starts = self.iterate.starts
        cdef Tally tally = Tally(1, 0, 0)
        cdef double free_gain = 0, excess
        cdef int64_t first = 0, stop = self.count, widest = SS_PANEL * self.design.outputs, b
        cdef bint takes_panels = self.design.has_panels and self.design.outputs > 1 and self.loss.is_quadratic, is_open
        add_coupling(&self.state, 1, self.length * self.loss.is_coupled)
        while first < self.count:
            if takes_panels:
                stop = first + 1
                while stop < self.count and starts[stop + 1] - starts[first] <= widest and (
                    (starts[stop] - starts[first]) % self.design.outputs == 0
                ):
                    stop += 1
            is_open = takes_panels and self.design.open_panel(
                self.hessian.columns + starts[first], starts[stop] - starts[first], self.weights, self.state.image
            )
            for b in range(first, stop):
                if starts[b + 1] == starts[b] + 1:
                    free_gain += self.step_one(b, starts[b], &tally, step)
                else:
                    free_gain += self.step_group(b, starts[b], starts[b + 1] - starts[b], &tally, step)
            if is_open:
                self.design.close_panel(self.weights, self.state.image)
                self.panels += 1
            first = stop
        add_coupling(&self.state, -1, self.length * self.loss.is_coupled)
        # The gap of the rescaled residual, from each group's gradient as the sweep found it.
        excess = 1 - 1 / tally.worst
        if self.loss.has_conjugate:
            excess *= excess
        self.estimate = tally.penalty - tally.aligned / tally.worst + excess * self.loss_value + free_gain
        if self.hessian.loadings:
            self.estimate += self.pull_cost * fabs(self.along - self.state.x[self.size])


cdef void measure_piece(void* job, int64_t piece) noexcept nogil:
    (<Model>job).measure_members(piece * MEMBERS_PER_PIECE)
