"""Proximal gradient steps at one alpha, without the GIL unless the design or the norm is written in Python.

A step takes one product with the design and one with its transpose. It starts from a point *ahead* of the last: that of
Anderson's extrapolation while the gap falls quickly, and otherwise that of FISTA with restarts. Scores are linear, so
those of such a point need no product. The gradient there also estimates the gap; the caller proves it.
"""
cimport cython
from libc.math cimport INFINITY, fabs, log, sqrt
from libc.stdint cimport int8_t, int64_t
from libc.string cimport memcpy, memset

from structsparse_ext._solver.cancel cimport check_cancelled
from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.kernels cimport Kernels, Runs, short_dot, solver_kernels, sums_of
from structsparse_ext._solver.loss cimport Loss, Point
from structsparse_ext._solver.runtime cimport Arena, Team, address, copy_of
from structsparse_ext._steps cimport Step

import numpy as np

cdef const Kernels* simd = solver_kernels()

include "secants.pxi"

cdef enum:
    MAX_TRIALS = 60
    CLOSELY_WATCHED = 20  # steps; after each so many, looks at the gap are one step further apart
    MAX_STEPS_PER_LOOK = 10
    STRETCH = 20  # steps, after which extrapolation must have gained
    FIRST_PAUSE = 40  # steps of FISTA before extrapolation is tried again; it doubles each time

cdef double LENGTHEN = 0.97  # of the Lipschitz estimate, at each step of FISTA; a step that is too long costs a product
cdef double LENGTHEN_STRETCH = 0.9  # the same for a stretch of extrapolated steps, which must be of one size
cdef double OVERSHOOT = 1.5  # of the Lipschitz estimate, that such a step may meet; below 2 it still descends
cdef double LEAST_SHORTENING = 1.2
cdef double MOST_SHORTENING = 10
cdef double STEP_ACCURACY = 0.02  # of the last move, for a proximal step that is itself iterative
cdef double STRETCH_GAIN = 0.5  # of the gap
cdef double START_MAGNIFICATION = 8  # a start may be extrapolated along the path
cdef double RISE = 1e-3  # of tol; an inexact step may raise the objective by this much
cdef double OBJECTIVE_NOISE = 1e-14
cdef double FASTEST_GAIN = 3  # by which a step divides the gap; the steps that it must still take need no estimate


@cython.final
cdef class CalledDesign(Design):
    """A design whose products are Python functions."""

    cdef object product
    cdef object transposed_product

    def __init__(self, int64_t n, stds, Team team, int64_t outputs, times, correlate):
        super().__init__(n, stds, team, outputs)
        self.product = times
        self.transposed_product = correlate

    cdef int correlate(self, const int64_t* columns, int64_t count, const double* vector, double* out) except -1 nogil:
        with gil:
            found = self.transposed_product(copy_of(vector, self.n * self.outputs, np.float64))
            memcpy(out, address(found, np.float64, self.d), self.d * sizeof(double))
        return True

    cdef int add_product(self, const int64_t* columns, int64_t count, const double* coefs, double* out) except -1 nogil:
        cdef const double* scores
        cdef int64_t i
        with gil:
            found = self.product(copy_of(columns, count, np.int64), copy_of(coefs, count, np.float64))
            scores = <double*>address(found, np.float64, self.n * self.outputs)
            for i in range(self.n * self.outputs):
                out[i] += scores[i]
        return 0


cdef struct Place:
    double* x  # the variables in focus, and then the scores, so that one loop combines both
    double* coef
    Point point


@cython.final
cdef class ProximalDescent:
    """Minimises loss(design @ coef) + alpha * norm(x) + ridges @ coef**2, in the `metric` of the variables.

    `is_positive` marks the columns that may not be negative, and `is_bounded` their variables. A unit of a coefficient
    adds its entry of `roundings` to the scores' error. Gaps are relative to `yardstick`, and include `allowance`.
    """

    cdef Design design
    cdef Loss loss
    cdef Step step
    cdef Secants secants
    cdef Arena arena
    cdef object owner
    cdef const double* all_metric
    cdef const double* ridges
    cdef const double* roundings
    cdef const int8_t* is_free
    cdef const int8_t* is_positive
    cdef const int8_t* is_bounded
    cdef double yardstick, allowance
    cdef int64_t rows, all_variables
    cdef bint has_ridges, has_bounds
    # The working set
    cdef int64_t size, width
    cdef int64_t* columns
    cdef int64_t* variables
    cdef double* metric
    # The steps
    cdef Place ahead, new
    cdef double* last  # the x and the scores before the present step
    cdef double* last_intercepts
    cdef double last_objective
    cdef double* gradient  # at `ahead`, of minus the loss and the ridge
    cdef bint has_gradient
    cdef bint extrapolates, is_extrapolated
    cdef int64_t steps, age, next_look, next_choice, pause
    cdef double least_estimate, earlier_estimate
    cdef double magnification  # of the rounding errors in the scores that were combined into those at `ahead`
    cdef double bend  # the loss's, along the last step
    cdef double* by_column  # these four are scratch
    cdef int64_t* used
    cdef double* slopes
    cdef double* numbers
    cdef int64_t columns_read, extrapolations
    cdef readonly double lipschitz
    cdef readonly double length, norm, objective, estimate  # of the last step

    def __init__(self, Design design, Loss loss, Step step, metric, ridges, roundings, is_free, is_positive, is_bounded,
                 double lipschitz, double yardstick, double allowance):
        if (design.n, design.outputs, design.d) != (loss.n, loss.outputs, step.width):
            raise ValueError("the design, the loss and the norm differ in shape")
        cdef int64_t d = design.d, size = step.size
        self.design = design
        self.loss = loss
        self.step = step
        self.owner = metric, ridges, roundings, is_free, is_positive, is_bounded
        self.all_metric = <double*>address(metric, np.float64, size)
        self.ridges = <double*>address(ridges, np.float64, d)
        self.roundings = <double*>address(roundings, np.float64, d)
        self.is_free = <int8_t*>address(is_free, np.bool_, d)
        self.is_positive = <int8_t*>address(is_positive, np.bool_, d)
        self.is_bounded = <int8_t*>address(is_bounded, np.bool_, size)
        self.has_ridges = ridges.any()
        self.has_bounds = is_bounded.any()
        self.lipschitz = lipschitz
        self.yardstick = yardstick
        self.allowance = allowance
        self.rows = design.n * design.outputs
        self.all_variables = size
        self.secants = Secants(size, size + self.rows)
        self.arena = Arena()
        self.columns = self.arena.indices(d)
        self.variables = self.arena.indices(size)
        self.metric = self.arena.doubles(size)
        self.allocate(&self.ahead)
        self.allocate(&self.new)
        self.last = self.arena.doubles(size + self.rows)
        self.last_intercepts = self.arena.doubles(design.outputs)
        self.gradient = self.arena.doubles(d)
        self.by_column = self.arena.doubles(d)
        self.used = self.arena.indices(d)
        self.slopes = self.arena.doubles(size)
        self.numbers = self.arena.doubles(max(d, size))

    cdef int allocate(self, Place* place) except -1:
        place.x = self.arena.doubles(self.all_variables + self.rows)
        place.coef = self.arena.doubles(self.design.d)
        place.point.residual = self.arena.doubles(self.rows)
        place.point.curvature = self.arena.doubles(self.rows)
        place.point.intercepts = self.arena.doubles(self.design.outputs)
        return 0

    # What Python calls

    def start(self, columns, x, scores, intercepts, gradient=None):
        """Goes to x, which is 0 outside the `columns` that the step has in focus. Arrays cover all the columns."""
        cdef const double* values = <double*>address(x, np.float64, self.all_variables)
        cdef const double* slopes = NULL if gradient is None else <double*>address(gradient, np.float64, self.design.d)
        cdef int64_t k
        self.size = self.secants.size = self.step.size
        self.width = self.step.width
        self.secants.length = self.size + self.rows
        memcpy(self.columns, address(columns, np.int64, self.width), self.width * sizeof(int64_t))
        for k in range(self.size):
            self.variables[k] = self.columns[k] if self.step.narrows else k
            self.metric[k] = self.all_metric[self.variables[k]]
            self.last[k] = values[self.variables[k]]
        for k in range(self.width if slopes else 0):
            self.gradient[k] = slopes[self.columns[k]]
        memcpy(self.last + self.size, address(scores, np.float64, self.rows), scores.nbytes)
        memcpy(self.last_intercepts, address(intercepts, np.float64, self.design.outputs), intercepts.nbytes)
        self.ahead.point.scores = self.ahead.x + self.size
        self.new.point.scores = self.new.x + self.size
        self.steps = self.next_look = 0
        self.pause = FIRST_PAUSE
        self.least_estimate = INFINITY
        self.begin_extrapolating()
        with nogil:
            if self.width < self.design.d:  # this also gathers the columns of a matrix that is stored by rows
                self.design.cache(self.columns, self.width)
            self.return_to_last()
        self.has_gradient = slopes != NULL
        self.magnification = START_MAGNIFICATION

    def advance(self, double alpha, double aim, double tol, int64_t most):
        """Steps towards the minimum at `aim`, until the gap at alpha seems to be within tol. Returns how many."""
        cdef int64_t taken = 0
        with nogil:
            while taken < most:
                check_cancelled()
                if self.steps:
                    self.look_ahead()
                self.take_safe_step(aim, tol)
                taken += 1
                if self.steps >= self.next_look or taken == most:
                    self.look_at_gap(alpha, tol)
                    if self.estimate <= tol:
                        break
        return taken

    def current(self):
        """The variables of all columns after the last step, the scores and the intercepts."""
        x = np.zeros(self.all_variables)
        cdef double* values = <double*>address(x, np.float64, self.all_variables)
        cdef int64_t k
        for k in range(self.size):
            values[self.variables[k]] = self.new.x[k]
        return (
            x,
            copy_of(self.new.point.scores, self.rows, np.float64),
            copy_of(self.new.point.intercepts, self.design.outputs, np.float64),
        )

    @property
    def loss_value(self):
        return self.new.point.value

    @property
    def counts(self):
        """Of the work done so far."""
        return {"columns_read": self.columns_read, "extrapolations": self.extrapolations}

    # One step

    cdef int take_safe_step(self, double alpha, double tol) except -1 nogil:
        # A step from an extrapolated point stands only if it descends.
        cdef double ceiling = self.last_objective * (1 + OBJECTIVE_NOISE) + RISE * tol * self.yardstick
        cdef double lipschitz = self.lipschitz, length = self.length
        self.take_step(alpha)
        if self.is_extrapolated and not self.objective_at(alpha) <= ceiling:
            self.lipschitz = lipschitz
            self.length = length
            self.return_to_last()
            self.take_step(alpha)
        self.last_objective = self.objective_at(alpha)
        self.steps += 1
        return self.design.team.count_work(MEMORY * (self.rows + self.size))

    cdef double objective_at(self, double alpha) noexcept nogil:
        return self.new.point.value + alpha * self.norm + self.ridge_term(self.new.coef, NULL)

    cdef int take_step(self, double alpha) except -1 nogil:
        cdef double noise, squares, bend, growth
        cdef int64_t k, _trials
        if not self.has_gradient:
            self.find_gradient()
        self.step.from_gradient(self.gradient, self.slopes)
        for k in range(self.width):
            self.numbers[k] = self.ahead.coef[k] * self.roundings[self.columns[k]]
        noise = simd.dot(self.numbers, self.numbers, self.width) * self.magnification * self.magnification
        noise = noise * sums_of(simd, self.ahead.point.curvature, self.rows).total + 1e-28
        if not self.extrapolates:
            self.lipschitz *= LENGTHEN
        for _trials in range(MAX_TRIALS):
            squares = self.try_step(alpha)
            bend = self.bend + 2 * self.ridge_term(self.new.coef, self.ahead.coef)
            if squares == 0 or bend <= (OVERSHOOT if self.extrapolates else 1) * self.lipschitz * squares + noise:
                break
            growth = bend / squares / self.lipschitz
            self.lipschitz *= max(growth, LEAST_SHORTENING) if growth < MOST_SHORTENING else MOST_SHORTENING
            self.secants.forget()
        self.length = sqrt(squares)
        self.norm = self.step.norm(self.new.x)
        return 0

    cdef int find_gradient(self) except -1 nogil:
        cdef int64_t k, j
        self.design.correlate(self.columns, self.width, self.ahead.point.residual, self.by_column)
        self.columns_read += self.width
        for k in range(self.width):
            j = self.columns[k]
            self.gradient[k] = self.by_column[j] - 2 * self.ridges[j] * self.ahead.coef[k]
        self.has_gradient = True
        return 0

    cdef double try_step(self, double alpha) except -1 nogil:
        # Fills `new` and `bend`, and returns the move's squared length.
        cdef const Point* ahead = &self.ahead.point
        cdef Point* new = &self.new.point
        cdef double* x = self.new.x
        cdef double squares = 0, bend = 0
        cdef int64_t count = 0, k
        for k in range(self.size):
            x[k] = self.ahead.x[k] + self.slopes[k] / (self.metric[k] * self.lipschitz)
        # These norms grow with each entry's size, so a step under the sign constraints is one from the clipped point.
        self.clip(x)
        self.step.apply(x, alpha / self.lipschitz, STEP_ACCURACY * self.length)
        self.clip(x)  # an inexact step may stray
        self.step.to_coef(x, self.new.coef)
        for k in range(self.width):
            if self.new.coef[k]:
                self.used[count] = self.columns[k]
                self.numbers[count] = self.new.coef[k]
                count += 1
        memset(new.scores, 0, self.rows * sizeof(double))
        self.design.add_product(self.used, count, self.numbers, new.scores)
        self.columns_read += count
        memcpy(new.intercepts, ahead.intercepts, self.design.outputs * sizeof(double))
        self.loss.evaluate(new)
        for k in range(self.rows):
            bend += (ahead.residual[k] - new.residual[k]) * (new.scores[k] - ahead.scores[k])
        self.bend = bend
        for k in range(self.size):
            squares += self.metric[k] * (x[k] - self.ahead.x[k]) * (x[k] - self.ahead.x[k])
        return squares

    cdef void clip(self, double* x) noexcept nogil:
        cdef int64_t k
        for k in range(self.size if self.has_bounds else 0):
            if self.is_bounded[self.variables[k]] and x[k] < 0:
                x[k] = 0

    cdef double ridge_term(self, const double* coef, const double* origin) noexcept nogil:
        # Of coef - origin, where NULL stands for zeros.
        cdef double total = 0, value
        cdef int64_t k
        for k in range(self.width if self.has_ridges else 0):
            value = coef[k] - origin[k] if origin else coef[k]
            total += self.ridges[self.columns[k]] * value * value
        return total

    cdef int look_at_gap(self, double alpha, double tol) except -1 nogil:
        # The gap to the residual at `ahead`, as though that were orthogonal to the unpenalised columns.
        cdef double* z = self.numbers
        cdef double squares = self.ridge_term(self.new.coef, NULL), aligned = 0, gap = INFINITY, dual_norm, scale, wait
        cdef int64_t k, j
        for k in range(self.width):
            j = self.columns[k]
            z[k] = 0 if self.is_free[j] else self.gradient[k]
            aligned += z[k] * self.new.coef[k]
            if self.is_positive[j] and z[k] < 0:
                z[k] = 0
        dual_norm = self.step.dual_norm(z, self.new.x, alpha)
        scale = alpha / dual_norm if dual_norm > alpha else 1
        if self.ahead.point.intercept_optimal:
            gap = self.loss.excess(&self.ahead.point, scale) + alpha * self.norm - scale * aligned
            # That counted the tangent at `ahead` in the place of the loss, which lies above it by about half the bend.
            gap += (1 - scale) * (1 - scale) * squares + max(self.bend, 0) / 2
        self.objective = self.objective_at(alpha)
        self.estimate = max(gap if gap < self.objective else self.objective, 0) / self.yardstick + self.allowance
        self.least_estimate = min(self.least_estimate, self.estimate)
        wait = 1 + self.steps // CLOSELY_WATCHED
        if self.estimate > tol:
            wait = max(wait, log(self.estimate / tol) / log(FASTEST_GAIN))
        self.next_look = self.steps + <int64_t>min(wait, MAX_STEPS_PER_LOOK)
        return 0

    # Where the next step starts

    cdef int look_ahead(self) except -1 nogil:
        if self.extrapolates and self.steps >= self.next_choice:
            self.extrapolates = self.least_estimate < STRETCH_GAIN * self.earlier_estimate
            self.earlier_estimate = self.least_estimate
            self.next_choice = self.steps + (STRETCH if self.extrapolates else self.pause)
            if not self.extrapolates:
                self.pause *= 2
                self.age = 0
        if self.extrapolates:
            self.extrapolate()
        else:
            self.add_momentum()
        memcpy(self.last, self.new.x, (self.size + self.rows) * sizeof(double))
        memcpy(self.last_intercepts, self.new.point.intercepts, self.design.outputs * sizeof(double))
        self.evaluate_ahead()
        # A gradient is not worth a product where the loss alone is too high, and may even have overflowed.
        if self.is_extrapolated and not self.ahead.point.value <= self.last_objective:
            self.return_to_last()
        return 0

    cdef void begin_extrapolating(self) noexcept nogil:
        self.extrapolates = True
        self.next_choice = self.steps + STRETCH
        self.earlier_estimate = self.least_estimate
        self.lipschitz *= LENGTHEN_STRETCH
        self.secants.forget()

    cdef void extrapolate(self) noexcept nogil:
        cdef int64_t k
        for k in range(self.size):
            self.numbers[k] = (self.new.x[k] - self.ahead.x[k]) * sqrt(self.metric[k])
        self.secants.add(self.numbers, self.new.x, self.last)
        memcpy(self.ahead.x, self.new.x, (self.size + self.rows) * sizeof(double))
        self.magnification = 1 + 2 * self.secants.extrapolate(self.ahead.x)
        self.is_extrapolated = self.magnification != 1
        self.extrapolations += self.is_extrapolated

    cdef void add_momentum(self) noexcept nogil:
        cdef const double* new = self.new.x
        cdef double agreement = 0, share
        cdef int64_t k
        for k in range(self.size):
            agreement += self.metric[k] * (new[k] - self.ahead.x[k]) * (new[k] - self.last[k])
        self.age = 0 if agreement < 0 else self.age + 1
        share = self.age / (self.age + 3.0)
        for k in range(self.size + self.rows):
            self.ahead.x[k] = new[k] + share * (new[k] - self.last[k])
        self.is_extrapolated = False
        self.magnification = 1
        if self.age == 0 and self.steps >= self.next_choice:  # at a restart there is no momentum to lose
            self.begin_extrapolating()

    cdef int return_to_last(self) except -1 nogil:
        self.secants.forget()
        memcpy(self.ahead.x, self.last, (self.size + self.rows) * sizeof(double))
        self.is_extrapolated = False
        self.magnification = 1
        return self.evaluate_ahead()

    cdef int evaluate_ahead(self) except -1 nogil:
        self.step.to_coef(self.ahead.x, self.ahead.coef)
        memcpy(self.ahead.point.intercepts, self.last_intercepts, self.design.outputs * sizeof(double))
        self.has_gradient = False
        return self.loss.evaluate(&self.ahead.point)
