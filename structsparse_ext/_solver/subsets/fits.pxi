# Newton's method on a few columns. It serves the many easy fits of a search, and says when one is not easy.

cdef int MAX_STEPS = 40
cdef int HALVINGS = 30
# On a parabola a step gains half its decrement. One that gains more is in an exponential tail, and is doubled.
cdef double TAIL_GAIN = 0.6
cdef int DOUBLINGS = 3
cdef double FAR_ENOUGH = 1e-7  # of the loss without features; after a smaller gain the curvature would be lost
cdef double WEAK = 1e-9  # of a column's curvature; a Gram matrix has few digits of a smaller pivot
cdef double KEPT_RATE = 0.01  # the Hessian is kept while each decrement is below this share of the last
cdef double VALUE_NOISE = 1e-13
cdef double SLOPE_NOISE = 4 * DBL_EPSILON  # of a slope's terms
# A short decrement proves nothing while the step still moves a score, since the curvature may vanish on the way.
cdef double MOVING = 0.1  # such a step is heading for infinity
cdef double STILL = 1e-3
cdef double STILL_AT_KINKS = 1e-11  # for a loss whose curvature jumps


@cython.final
cdef class SmallFits:
    """Of the loss plus ridge * sum(coefs**2), on up to `capacity` columns. `null_value` is the loss with none.

    `positive` masks the columns whose coefficients may not be negative, or is None.
    """

    cdef readonly double work
    cdef Design design
    cdef Loss loss
    cdef Arena arena
    cdef object owner
    cdef double ridge, null_value, mass
    cdef const int8_t* positive
    cdef int64_t length, capacity, count
    cdef Point point, trial
    cdef const int64_t* columns
    cdef double* coefs
    cdef double* gradient
    cdef double* step
    cdef double* hessian  # `count` rows of `count`, as is the next; only their lower triangles are used
    cdef double* factor  # with zeros in the columns that the step leaves alone
    cdef int8_t* is_held  # at its bound of zero
    cdef double* change  # of the scores
    cdef double* products  # scratch, for each column of the design

    def __init__(self, Design design, Loss loss, double ridge, positive, double null_value, int64_t capacity):
        self.design = design
        self.loss = loss
        self.ridge = ridge
        self.null_value = null_value
        self.capacity = capacity
        self.length = design.n * design.outputs
        self.arena = Arena()
        self.owner = positive
        self.positive = NULL if positive is None else <int8_t*>address(positive, np.bool_, design.d)
        self.point = self.new_point()
        self.trial = self.new_point()
        self.gradient = self.arena.doubles(capacity)
        self.step = self.arena.doubles(capacity)
        self.hessian = self.arena.doubles(capacity * capacity)
        self.factor = self.arena.doubles(capacity * capacity)
        self.is_held = <int8_t*>self.arena.zeros(capacity)
        self.change = self.arena.doubles(self.length)
        self.products = self.arena.doubles(design.d)

    cdef Point new_point(self) except *:
        cdef Point point
        point.scores = self.arena.doubles(self.length)
        point.residual = self.arena.doubles(self.length)
        point.curvature = self.arena.doubles(self.length)
        point.intercepts = self.arena.doubles(self.design.outputs)
        return point

    cpdef double step_work(self, int64_t count) noexcept:
        """Of one step on so many columns, with a new Hessian."""
        return self.loss_work() + self.hessian_work(count)

    cdef double loss_work(self) noexcept nogil:
        if self.loss.is_quadratic:
            return 500 + 4 * self.length
        if self.loss.has_conjugate or self.loss.is_coupled:
            return 500 + 20 * self.length
        return 1e5 + 100 * self.length  # a loss of the user's own, in Python

    cdef double hessian_work(self, int64_t count) noexcept nogil:
        cdef double by_row = 6 if self.loss.is_coupled else 1.5
        return count * (by_row * self.length + (count + 3) * (10 + 0.1 * self.design.column_cost))

    cdef inline bint is_bounded(self, int64_t k) noexcept nogil:
        return self.positive != NULL and self.positive[self.columns[k]]

    cdef double objective(self, Point* point, double along) except? -1 nogil:
        # Evaluates the point, whose scores are those of coefs + along * step.
        cdef double squares = 0, coef
        cdef int64_t k
        self.loss.evaluate(point)
        self.work += self.loss_work()
        self.design.team.count_work(16 * self.length)
        for k in range(self.count if self.ridge else 0):
            coef = self.coefs[k] + along * self.step[k]
            squares += coef * coef
        return point.value + self.ridge * squares if point.intercept_optimal else INFINITY

    cdef int fill_hessian(self) except -1 nogil:
        cdef int64_t n = self.design.n, first, i, k
        cdef double* column = self.change
        cdef double* curved = self.trial.scores
        cdef const double* curvature = self.point.curvature
        cdef double one = 1, mean, mass
        self.mass = sums_of(simd, curvature, self.length).total / self.design.outputs
        if self.loss.is_coupled:
            self.loss.prepare(&self.point)
        for k in range(self.count):
            memset(column, 0, self.length * sizeof(double))
            self.design.add_product(self.columns + k, 1, &one, column)
            if self.loss.is_coupled:
                self.loss.curve(column, curved)
            for first in range(0 if self.loss.is_coupled else self.design.outputs):
                first *= n
                mass = self.mass if self.design.outputs == 1 else sums_of(simd, curvature + first, n).total
                mean = simd.dot(curvature + first, column + first, n) / mass if self.loss.fit_intercept and mass else 0
                for i in range(first, first + n):
                    curved[i] = curvature[i] * (column[i] - mean)
            self.design.correlate(self.columns, k + 1, curved, self.products)
            for i in range(k + 1):
                self.hessian[k * self.count + i] = self.products[self.columns[i]]
            self.hessian[k * self.count + k] += 2 * self.ridge
        self.work += self.hessian_work(self.count)
        return 0

    cdef void fill_factor(self) noexcept nogil:
        # Cholesky's method, which passes over the columns that are held or dependent. The diagonal is inverted.
        cdef int64_t count = self.count, i, k
        cdef double* row
        cdef double pivot, std
        for k in range(count):
            row = self.factor + k * count
            for i in range(k):
                row[i] = self.hessian[k * count + i] - simd.dot(row, self.factor + i * count, i)
                row[i] *= self.factor[i * count + i]
            pivot = self.hessian[k * count + k] - simd.dot(row, row, k)
            std = self.design.stds[self.columns[k]]
            if self.is_held[k] or not pivot > WEAK * max(self.hessian[k * count + k], self.mass * std * std):
                row[k] = 0
            else:
                row[k] = 1 / sqrt(pivot)
        self.work += count * count * (4 + 0.03 * count)

    cdef double solve(self) noexcept nogil:
        # Fills the step, and returns Newton's decrement.
        cdef int64_t count = self.count, k
        cdef const double* row
        cdef double decrement
        for k in range(count):
            row = self.factor + k * count
            self.step[k] = (self.gradient[k] - simd.dot(row, self.step, k)) * row[k]
        decrement = simd.dot(self.step, self.step, count)
        for k in range(count - 1, -1, -1):
            row = self.factor + k * count
            self.step[k] *= row[k]
            add_multiple(self.step, -self.step[k], row, k)
        return decrement

    cdef double feasible_step(self, bint is_new) noexcept nogil:
        # As `solve`, but a coefficient at its bound stays there unless both its slope and its step lead away.
        cdef double decrement = 0
        cdef int64_t k
        for k in range(self.count):
            self.is_held[k] = self.is_bounded(k) and self.coefs[k] == 0 and self.gradient[k] <= 0
        if not is_new and self.positive == NULL:
            return self.solve()
        is_new = True
        while is_new:
            self.fill_factor()
            decrement = self.solve()
            is_new = False
            for k in range(self.count):
                if self.is_bounded(k) and self.coefs[k] == 0 and self.step[k] < 0:
                    self.is_held[k] = is_new = True
        return decrement

    cdef bint hides_slope(self) noexcept nogil:
        # Whether the step leaves more than rounding of the slope along a column that it passed over.
        cdef double noise = SLOPE_NOISE * sqrt(self.count) * sums_of(simd, self.point.residual, self.length).absolute
        cdef int64_t count = self.count, i, k
        cdef double slope
        for k in range(count):
            if self.factor[k * count + k]:
                continue
            slope = self.gradient[k]
            for i in range(count):
                slope -= self.hessian[max(i, k) * count + min(i, k)] * self.step[i]
            if not (self.is_bounded(k) and self.coefs[k] == 0):
                slope = fabs(slope)
            if not slope <= noise * self.design.stds[self.columns[k]]:
                return True
        return False

    cdef int try_step(self, double along, double* value) except -1 nogil:
        # Takes so much of the step, or as much as keeps the signs, unless that raises the objective.
        cdef int64_t k
        for k in range(self.count):
            if self.is_bounded(k) and self.step[k] < 0:
                along = min(along, self.coefs[k] / -self.step[k])
        memcpy(self.trial.scores, self.point.scores, self.length * sizeof(double))
        memcpy(self.trial.intercepts, self.point.intercepts, self.design.outputs * sizeof(double))
        add_multiple(self.trial.scores, along, self.change, self.length)
        cdef double found = self.objective(&self.trial, along)
        if not found <= value[0] * (1 + VALUE_NOISE):
            return False
        value[0] = found
        self.point, self.trial = self.trial, self.point
        for k in range(self.count):
            if self.is_bounded(k) and self.step[k] < 0 and self.coefs[k] / -self.step[k] <= along:
                self.coefs[k] = 0
            else:
                self.coefs[k] += along * self.step[k]
        return True

    cdef int advance(self, double* value, double decrement) except -1 nogil:
        # The line search. Returns whether it moved.
        cdef double before = value[0]
        cdef int power
        for power in range(HALVINGS):
            if self.try_step(ldexp(1, -power), value):
                break
        else:
            return False
        if power == 0 and before - value[0] > TAIL_GAIN * decrement:
            for power in range(DOUBLINGS):
                if before - value[0] < FAR_ENOUGH * self.null_value:
                    break
                before = value[0]
                self.try_step(ldexp(1, power), value)
        return True

    cdef double start(self) except? -1 nogil:
        # Evaluates the coefficients, or zeros if those are better.
        cdef double value = INFINITY
        cdef int is_retry
        memset(self.step, 0, self.count * sizeof(double))
        for is_retry in range(2):
            if is_retry:
                memset(self.coefs, 0, self.count * sizeof(double))
            memset(self.point.scores, 0, self.length * sizeof(double))
            memset(self.point.intercepts, 0, self.design.outputs * sizeof(double))
            self.design.add_product(self.columns, self.count, self.coefs, self.point.scores)
            value = self.objective(&self.point, 0)
            if value <= self.null_value:
                break
        return value

    cdef int descend(self, double* value, double tolerance, double goal, bint proves) except -1 nogil:
        cdef double still = self.loss.resolution * (STILL if self.loss.has_exact_curvature else STILL_AT_KINKS)
        cdef double decrement = INFINITY, previous, move
        cdef int64_t steps, k
        for steps in range(MAX_STEPS + (self.count if self.positive else 0)):
            if value[0] < goal:
                break
            self.design.correlate(self.columns, self.count, self.point.residual, self.products)
            for k in range(self.count):
                self.gradient[k] = self.products[self.columns[k]] - 2 * self.ridge * self.coefs[k]
            previous = decrement
            if steps:
                decrement = self.feasible_step(False)
            if not steps or not (self.loss.is_quadratic or decrement < KEPT_RATE * previous):
                self.fill_hessian()
                decrement = self.feasible_step(True)
            if decrement <= tolerance and not proves:
                break
            memset(self.change, 0, self.length * sizeof(double))
            self.design.add_product(self.columns, self.count, self.step, self.change)
            self.work += 0.5 * self.count * self.design.column_cost
            if decrement <= tolerance:
                move = sums_of(simd, self.change, self.length).peak
                if move <= still or self.loss.is_quadratic:
                    return not self.hides_slope()
                if move > MOVING:
                    break
            if not self.advance(value, decrement):
                break
        return False

    def fit(self, columns, coefs, double tolerance, double goal, bint proves):
        """Improves feasible `coefs` in place, until the decrement is below `tolerance` or the objective below `goal`.

        Returns the objective, and whether it is the least. That is found out only if it `proves`.
        """
        if len(columns) > self.capacity:
            raise ValueError(f"expected at most {self.capacity} columns, got {len(columns)}")
        self.count = len(columns)
        self.columns = <int64_t*>address(columns, np.int64, self.count)
        self.coefs = <double*>address(coefs, np.float64, self.count)
        cdef double value
        cdef bint is_optimal
        with nogil:
            value = self.start()
            is_optimal = self.descend(&value, tolerance, goal, proves)
        return value, is_optimal
