# Independent fits of many responses on one design. A fit that is wrong, extreme or hard is left to `solve`.
from libc.math cimport NAN
from libc.stdint cimport uintptr_t

from structsparse_ext._solver.gram cimport GramDescent, SharedGram
from structsparse_ext._solver.loss cimport Binding
from structsparse_ext._solver.refit cimport Refit

cdef double MAX_WEIGHT = 1e50  # of alpha and of the ridge in the loop's units, or its reciprocal of alpha
cdef double MIN_YARDSTICK = 1e-12  # of the loss without features
cdef double MIN_RESIDUAL = 1e-12  # summed over the rows

cdef struct Strided:
    # A matrix with a column for each fit. Steps are in bytes.
    const char* values
    int64_t row_step, column_step

cdef struct Null:
    # A response's model without features.
    double value, intercept, mass, yardstick
    Binding binding


cdef Strided strided(const double[:, :] matrix):
    if matrix is None:
        return Strided(NULL, 0, 0)
    return Strided(<const char*>&matrix[0, 0], matrix.strides[0], matrix.strides[1])


@cython.final
cdef class BatchDescent(RestartedDescent):
    """The loss must rebind. `frame` has all else that the fits share, and is a `Frame` of solvers/batch.py."""

    cdef GramDescent gram  # None unless the fits share a Gram matrix
    cdef Binding binding  # of the loss as it stands
    cdef Strided responses, offsets
    cdef double tol, alpha_unit, ridge, ridge_per_alpha
    cdef int64_t max_iter
    cdef const double* scale
    cdef const double* means
    cdef object frame
    cdef double* y  # scratch per row, with the next
    cdef double* offset
    cdef double* products  # SS_VECTORS null residuals @ design
    cdef Null nulls[SS_VECTORS]
    cdef double entries_per_fit  # in the last results
    # The fit in hand.
    cdef bint is_on_rows  # and so `point` is whole
    cdef int64_t spent
    cdef int64_t fits_on_gram, fits_on_rows

    def __init__(self, SettledDesign design, Loss loss, Penalty penalty, tuning, frame, SharedGram shared):
        fixed = np.zeros(design.d) if frame.ridge else None
        per_alpha = np.zeros(design.d) if frame.ridge_per_alpha else None
        RestartedDescent.__init__(self, design, loss, penalty, tuning, frame.needs_hooks, fixed, per_alpha)
        self.frame = frame
        self.binding = Binding(0, frame.loss_unit, 1)
        self.tol = frame.tol
        self.max_iter = frame.max_iter
        self.alpha_unit = frame.alpha_unit
        self.ridge = frame.ridge
        self.ridge_per_alpha = frame.ridge_per_alpha
        self.scale = <double*>address(frame.scale, np.float64, design.d)
        self.means = <double*>address(frame.means, np.float64, design.d)
        self.y = self.arena.doubles(self.rows)
        self.offset = self.arena.doubles(self.rows)
        self.products = <double*>self.arena.take(SS_VECTORS * design.d * sizeof(double))
        if shared is not None and self.kept.is_allowed:
            self.gram = GramDescent(shared, design, loss, self.iterate, self.gradient)

    # What Python calls

    @property
    def batch_counts(self):
        counts = {"fits_on_gram": self.fits_on_gram, "fits_on_rows": self.fits_on_rows}
        if self.gram is not None:
            counts.update(rounds=self.gram.rounds, sweeps=self.gram.sweeps, newton_steps=self.gram.newton_steps)
        return counts

    def solve_many(self, Y, offsets, const double[:] alphas, const int64_t[::1] starts, barred, double[:, ::1] duals):
        """Fits each column of Y, without the columns barred[starts[k]:starts[k + 1]]. A fit that is left has no gap.

        It gives what `solve` does, and then each fit's loss and curvature without features. All is in the user's
        units, but for those of the design.
        """
        cdef int64_t count = len(alphas), first = 0, number, v, k
        cdef const int64_t* columns = <int64_t*>address(barred, np.int64, len(barred))
        cdef Records records = Records(count, 1)
        cdef double[:, ::1] nulls = np.empty((count, 2))
        cdef const Null* null
        if Y.shape != (self.rows, count) or len(starts) != count + 1:
            raise ValueError("the design, the responses and their alphas differ in shape")
        self.responses = strided(Y)
        self.offsets = strided(offsets)
        records.latents.grow(<int64_t>(1.25 * count * self.entries_per_fit) + min(self.members, MAX_KEPT))
        with nogil:
            while first < count:
                number = min(SS_VECTORS, count - first)
                self.measure_nulls(first, number)
                for v in range(number):
                    k = first + v
                    null = self.nulls + v
                    self.settled.bar(columns + starts[k], starts[k + 1] - starts[k])
                    if not self.fit(k, null, self.products + v * self.design.d, alphas[k]):
                        self.clear()
                        self.gap = NAN
                    elif duals is not None:
                        self.write_dual(k, null, &duals[k, 0])
                    self.record(null, records)
                    nulls[k, 0] = null.value / null.binding.unit / null.binding.slope_unit
                    nulls[k, 1] = null.mass * (null.binding.unit / null.binding.slope_unit)
                first += number
            self.settled.bar(NULL, 0)
        self.entries_per_fit = <double>records.latents.count / count
        return records.arrays(), np.asarray(nulls)

    @property
    def refit(self):
        cdef Refit function = refit_batch
        return <uintptr_t>function

    # Responses

    cdef bint bind(self, int64_t k) noexcept nogil:
        if not read_column(self.responses, k, self.rows, self.y):
            return False
        if self.offsets.values and not read_column(self.offsets, k, self.rows, self.offset):
            return False
        return self.loss.rebind(self.y, self.offset if self.offsets.values else NULL, &self.binding)

    cdef int measure_nulls(self, int64_t first, int64_t number) except -1 nogil:
        # One pass over X serves these responses. One that is to be left gets no yardstick.
        cdef double* products[SS_VECTORS]
        cdef Point point = self.trial
        cdef int64_t v
        check_cancelled()
        memset(point.scores, 0, self.rows * sizeof(double))
        for v in range(number):
            products[v] = self.products + v * self.design.d
            point.residual = self.settled.vectors + v * self.rows
            if not (self.bind(first + v) and self.measure_null(&point, self.nulls + v)):
                self.nulls[v].yardstick = NAN
                memset(point.residual, 0, self.rows * sizeof(double))
        self.settled.correlate_all(number, products)
        return self.design.team.count_work(number * FIRST_ENTRIES)

    cdef int measure_null(self, Point* point, Null* null) except -1 nogil:
        # Returns whether its residual is either zero or more than rounding.
        point.intercepts[0] = 0
        self.loss.evaluate(point)
        null.value = point.value
        null.intercept = point.intercepts[0]
        null.mass = sums_of(simd, point.curvature, self.rows).total
        null.yardstick = self.loss.capped_value(point)
        null.binding = self.binding
        cdef double size = sums_of(simd, point.residual, self.rows).absolute
        return point.intercept_optimal and (size > MIN_RESIDUAL or (size == 0 and point.value == 0))

    cdef bint set_ridges(self, const Binding* binding, double alpha) noexcept nogil:
        # Returns whether they are moderate.
        cdef double ridge = self.ridge * (binding.slope_unit / binding.unit)
        cdef double growth = self.ridge_per_alpha / binding.unit
        cdef double* fixed = <double*>self.ridges.fixed
        cdef double* per_alpha = <double*>self.ridges.per_alpha
        cdef int64_t j
        for j in range(self.design.d if fixed else 0):
            fixed[j] = ridge
        for j in range(self.design.d if per_alpha else 0):
            per_alpha[j] = growth
        for j in range(self.free_count if per_alpha else 0):
            per_alpha[self.free[j]] = 0
        return ridge + growth * max(alpha, 1) < MAX_WEIGHT

    # One fit

    cdef void clear(self) noexcept nogil:
        self.iterate.write(self.zeros)
        self.iterate.shuffles = self.spent = 0

    cdef int fit(self, int64_t k, const Null* null, double* products, double alpha) except -1 nogil:
        # Returns whether its gap has come down to `tol`. Of `point`, the loss and the intercept are then set.
        cdef Point origin = self.trial
        alpha *= self.alpha_unit * null.binding.slope_unit
        if not (null.yardstick >= 0 and 1 / MAX_WEIGHT < alpha < MAX_WEIGHT and self.set_ridges(&null.binding, alpha)):
            return False
        self.clear()
        self.settled.mask(products)
        self.yardstick = null.yardstick
        self.is_on_rows = False
        if null.value == 0:  # no model does better
            self.point.value, self.point.intercepts[0], self.gap, self.dual_scale = 0, null.intercept, 0, 1
            return True
        if self.gram is None or self.has_free_columns:
            if not self.start_on_rows(k, null, products):
                return False
        if self.gram is None:
            self.spent = self.descend_from_start(alpha, self.tol, self.max_iter)
        else:
            self.set_alpha(alpha)
            origin.value = null.value
            if self.gram.descend(products, &origin, alpha, self.tol * self.yardstick, self.max_iter):
                self.point.value = self.gram.value
                self.point.intercepts[0] = null.intercept + self.gram.shift
                self.gap = (max(self.gram.gap, 0) + self.gram.allowance) / self.yardstick
                self.dual_scale = self.gram.dual_scale
                self.spent = self.gram.spent
                self.fits_on_gram += 1
                return True
            self.go_on_by_rows(k, null, products, alpha)
        self.fits_on_rows += 1
        return self.gap <= self.tol and not self.has_given_up

    cdef int start_on_rows(self, int64_t k, const Null* null, const double* products) except -1 nogil:
        # Gaps are relative to what the unpenalised columns leave.
        self.bind(k)
        self.is_on_rows = True
        if not self.restart(products):
            return False
        if self.has_free_columns:
            self.yardstick = self.loss.capped_value(&self.point) + self.iterate.ridge_term
        return self.yardstick > MIN_YARDSTICK * null.yardstick

    cdef int go_on_by_rows(self, int64_t k, const Null* null, const double* products, double alpha) except -1 nogil:
        # From where the Gram matrix has left the iterate.
        cdef double* x = <double*>memcpy(self.gram.x, self.iterate.x, self.members * sizeof(double))
        if not self.is_on_rows:
            self.start_on_rows(k, null, products)
        self.go_to(x, NULL, 0)
        self.set_alpha(alpha)
        self.spent = self.gram.spent
        if self.minimize_free():
            self.spent += self.descend_to(alpha, self.tol, self.max_iter - self.spent)
        return 0

    # Results

    cdef int write_dual(self, int64_t k, const Null* null, double* dual) except -1 nogil:
        cdef Point point = self.point if self.is_on_rows else self.trial
        cdef double factor = self.dual_scale / null.binding.slope_unit
        cdef int64_t i
        if not self.is_on_rows:
            self.bind(k)
            for i in range(self.iterate.column_count):
                self.iterate.changes[i] = self.iterate.coef[self.iterate.columns[i]]
            self.drop_barred(self.iterate.changes, self.iterate.columns, self.iterate.column_count)
            memset(point.scores, 0, self.rows * sizeof(double))
            self.settled.passed.add_product(
                self.iterate.columns, self.iterate.column_count, self.iterate.changes, point.scores
            )
            point.intercepts[0] = 0
            self.loss.evaluate(&point)
        for i in range(self.rows):
            dual[i] = factor * point.residual[i]
        return 0

    cdef void drop_barred(self, double* values, const int64_t* columns, int64_t count) noexcept nogil:
        cdef int64_t i
        for i in range(count):
            values[i] = values[i] if self.design.stds[columns[i]] else 0

    cdef int record(self, const Null* null, Records records) except -1 nogil:
        # A rotation within a group may leave rounding in a barred column.
        cdef double unit = null.binding.unit, intercept = null.binding.origin + self.point.intercepts[0] / unit
        cdef Point point = Point(NULL, NULL, NULL, &intercept, self.point.value / unit / null.binding.slope_unit, True)
        cdef int64_t first = records.latents.count, kept = first, i
        records.add(self.iterate, &point, self.gap, self.dual_scale, self.spent)
        for i in range(first, records.latents.count):
            records.latents.place[kept] = records.latents.place[i]
            records.latents.value[kept] = records.latents.value[i] / unit
            kept += self.design.stds[self.penalty.sets.members[records.latents.place[i]]] != 0
        records.latents.pointer[0] = records.latents.count = kept
        return 0

    cdef int write_fit(self, double alpha, double* coef, double* intercept, double* gap) except -1 nogil:
        # Of the first response. Returns whether there is one.
        cdef const Binding* binding = &self.nulls[0].binding
        cdef double shift = 0, value
        cdef int64_t j
        self.measure_nulls(0, 1)
        if not self.fit(0, self.nulls, self.products, alpha):
            return False
        for j in range(self.design.d):
            value = self.iterate.coef[j] / binding.unit * self.scale[j]
            shift += value * self.means[j]
            if coef:
                coef[j] = value
        if intercept:
            intercept[0] = binding.origin + self.point.intercepts[0] / binding.unit - shift
        if gap:
            gap[0] = self.gap
        return True


cdef bint read_column(Strided matrix, int64_t k, int64_t n, double* out) noexcept nogil:
    # Returns whether it is finite.
    cdef const char* source = matrix.values + k * matrix.column_step
    cdef int64_t i
    for i in range(n):
        out[i] = (<const double*>(source + i * matrix.row_step))[0]
    return sums_of(simd, out, n).absolute < INFINITY


cdef int refit_batch(
    void* batch, const double* y, const double* offset, double alpha, double* coef, double* intercept, double* gap
) except -1 nogil:
    (<BatchDescent>batch).responses = Strided(<const char*>y, sizeof(double), 0)
    (<BatchDescent>batch).offsets = Strided(<const char*>offset, sizeof(double), 0)
    return (<BatchDescent>batch).write_fit(alpha, coef, intercept, gap)
