# The loop for one problem after another on one design. It calls no hook: a fit that needs one is given up.
from structsparse_ext._solver.settled cimport SettledDesign

cdef enum:
    MAX_FREE_STEPS = 30

cdef double GIVE_UP_TIME = 2e6  # nanoseconds; until then, going on without the hook's Newton step costs less
# Newton decrements, relative to the squared size of the residuals, as in methods/unpenalized.py.
cdef double FREE_DONE = 1e-26
cdef double FREE_STALLED = 1e-20  # enough, where the steps gain no more
cdef double FREE_FAST = 0.01  # of the last one; a step that leaves more needs a new Hessian
# Of a column's curvature without features. Less means columns that are nearly collinear, or that separate the rows.
cdef double MIN_FREE_PIVOT = 1e-8


cdef class RestartedDescent(BlockDescent):
    """After `restart`, nothing of the earlier problems reaches the bits of a fit."""

    cdef SettledDesign settled
    cdef bint has_given_up
    cdef bint had_barred  # columns, in the last problem
    cdef double* zeros  # per member
    # The unpenalised columns, which are the last group.
    cdef KeptHessian free_hessian
    cdef Cholesky free_factor
    cdef bint has_free_factor
    cdef const int64_t* free
    cdef int64_t free_count
    cdef double* free_step
    cdef double* free_slopes  # per column
    cdef double null_mass

    def __init__(self, SettledDesign design, Loss loss, Penalty penalty, tuning, bint needs_hooks, fixed, per_alpha):
        BlockDescent.__init__(self, design, loss, penalty, 1, None, tuning, fixed, per_alpha)
        self.settled = design
        self.takes_newton_steps &= needs_hooks
        self.zeros = self.arena.doubles(self.members)
        if self.has_free_columns:
            self.free_count = size_of(&penalty.sets, penalty.sets.count - 1)
            self.free = penalty.sets.members + self.members - self.free_count
            self.free_hessian = KeptHessian(design, loss)
            self.free_factor = Cholesky()
            self.free_step = self.arena.doubles(self.free_count)
            self.free_slopes = self.arena.doubles(design.d)

    cdef int restart(self, const double* correlations) except -1 nogil:
        # Goes to the best model on the unpenalised columns. `correlations` are those of the residual at zero.
        cdef bint is_barred = self.settled.barred_count > 0
        cdef bint is_same = self.loss.is_quadratic and not (self.iterate.ridges or is_barred or self.had_barred)
        self.settled.settle()
        self.forget_path()
        self.curvatures.restart(is_same)
        self.has_free_factor &= is_same
        self.had_barred = is_barred
        self.has_given_up = False
        self.point.intercepts[0] = 0
        self.go_to(self.zeros, correlations, 0)
        self.null_mass = sums_of(simd, self.point.curvature, self.rows).total
        self.forget_kept_model()
        return self.minimize_free()

    cdef void forget_path(self) noexcept nogil:
        self.time = self.sweeps = self.iterate.shuffles = self.gradient.checks = self.gradient.skipped = 0
        self.used_newton = False
        self.model.stop_deflation()
        self.model.sweeps = self.model.searched_size = 0
        memset(self.iterate.earlier[0], 0, self.members * sizeof(double))
        memset(self.iterate.earlier[1], 0, self.members * sizeof(double))
        memset(self.earlier_scores, 0, self.penalty.sets.count * sizeof(double))
        if not self.loss.is_quadratic:
            memset(self.model.reference, 0, self.rows * sizeof(double))

    cdef int forget_kept_model(self) except -1 nogil:
        self.kept.yield_to_sweeps()
        self.kept.sweeps = self.kept.weight = 0
        self.kept.loyalty = FIRST_LOYALTY
        if self.kept.is_allowed:  # its first Hessian is costed differently, so no fit may be the first
            self.kept.prepare()
            self.kept.newton.hessian.move_to(&self.point)
        return 0

    cdef int64_t descend_from_start(self, double alpha, double tol, int64_t max_iter) except -1 nogil:
        # The iterate is the solution at alpha_max.
        if self.has_free_columns:
            self.gradient.read_all()
            self.gradient.rescore_all()
        self.first_alpha = self.solved[0] = sums_of(simd, self.gradient.scores, self.penalty.sets.count).peak
        self.solved_count = self.first_alpha > 0
        return self.solve_at(alpha, tol, max_iter)

    cdef int give_up(self) noexcept nogil:
        self.has_given_up = True
        self.failed_minimizations = MAX_FAILED_MINIMIZATIONS
        return False

    cdef int newton_step(self, double alpha) except -1 nogil:
        return self.takes_newton_steps and self.time > GIVE_UP_TIME and self.give_up()

    cdef double evaluate(self) except -1 nogil:
        self.minimize_free()
        self.measure_gap(self.gradient.on_working_set())
        return self.gap

    # The unpenalised columns

    cdef int minimize_free(self) except -1 nogil:
        # By Newton's method, on columns that are far from collinear. Returns whether it found their best coefficients.
        cdef double previous = INFINITY, decrement, size
        cdef int64_t first = self.members - self.free_count, i, j, _steps
        if self.unpenalized_optimal:
            return True
        for _steps in range(0 if self.has_given_up else MAX_FREE_STEPS):
            if not (self.has_free_factor or self.factor_free()):
                break
            self.design.correlate(self.free, self.free_count, self.point.residual, self.free_slopes)
            for i in range(self.free_count):
                j = self.free[i]
                self.free_step[i] = self.free_slopes[j]
                if self.iterate.ridges:
                    self.free_step[i] -= 2 * self.iterate.ridges[j] * self.iterate.coef[j]
            size = sums_of(simd, self.point.residual, self.rows).absolute
            decrement = self.free_factor.solve(self.free_step) * max(self.null_mass, self.free_hessian.mass)
            decrement = decrement / (size * size) if decrement else 0
            if decrement < FREE_DONE or previous / 2 < decrement < FREE_STALLED:
                self.unpenalized_optimal = self.point.intercept_optimal
                return self.unpenalized_optimal or self.give_up()
            self.has_free_factor = self.loss.is_quadratic or decrement < FREE_FAST * previous
            previous = decrement
            self.iterate.read(self.proposal)
            for i in range(self.iterate.member_count):
                if self.iterate.positions[i] >= first:
                    self.proposal[i] += self.free_step[self.iterate.positions[i] - first]
            if not self.move(self.proposal, self.alpha, STEP_HALVINGS):
                break
        return self.give_up()

    cdef int factor_free(self) except -1 nogil:
        cdef double least
        cdef double* row
        cdef int64_t i, j
        self.free_hessian.move_to(&self.point)
        self.free_hessian.keep(self.free, self.free_count)
        self.free_factor.clear()
        self.free_factor.reserve(self.free_count)
        for i in range(self.free_count):
            j = self.free[i]
            row = <double*>memcpy(self.free_factor.pending, self.free_hessian.row(j), (i + 1) * sizeof(double))
            if self.iterate.ridges:
                row[i] += 2 * self.iterate.ridges[j]
            if not self.design.stds[j]:  # it is barred
                row[i] = 1
            least = MIN_FREE_PIVOT * self.null_mass * self.design.stds[j] * self.design.stds[j]
            if not self.free_factor.append(1, &least):
                return False
        self.has_free_factor = True
        return True
