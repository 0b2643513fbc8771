"""The block solver's loop over alphas, without the GIL.

Each round minimises the loss's quadratic model on a working set, searches along that step, and computes the
duality gap from the design itself, in float64. With z the gradient of minus the loss and the ridge, and
s = min(1, alpha / dual_norm(z)), the dual point is s * residual, and

    gap = loss.excess(s) + alpha * norm - s * z @ coef + (1 - s)**2 * ridges @ coef**2

This form subtracts no large numbers, however much of y the unpenalised columns explain.
"""
cimport cython
from libc.math cimport INFINITY, ceil, fabs, log2, pow, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from structsparse_ext._simd cimport ss_sets
from structsparse_ext._solver.cancel cimport check_cancelled
from structsparse_ext._solver.cholesky cimport Cholesky
from structsparse_ext._solver.curvature cimport Curvatures
from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.hessian cimport MAX_KEPT, KeptHessian, fill_time
from structsparse_ext._solver.iterate cimport Iterate
from structsparse_ext._solver.kernels cimport SS_VECTORS, Kernels, short_dot, solver_kernels, sums_of
from structsparse_ext._solver.lanes cimport MAX_PASSES, Lanes, Stretch, pass_time
from structsparse_ext._solver.loss cimport Loss, Point
from structsparse_ext._solver.model cimport DIVERGED, DONE, Concave, Model
from structsparse_ext._solver.newton cimport Newton, Quadratic
from structsparse_ext._solver.patience cimport Patience, idle_rounds
from structsparse_ext._solver.penalty cimport Penalty, Ridges, fill_ridges, size_of
from structsparse_ext._solver.records cimport Records
from structsparse_ext._solver.runtime cimport Arena, address, copy_of
from structsparse_ext._solver.screening cimport Gradient

import numpy as np

cdef const Kernels* simd = solver_kernels()

include "costs.pxi"

cdef enum:
    MIN_ROOM = 8  # for new groups in a working set; or GROWTH times the nonzero ones,
    GROWTH = 2
    FIRST_ENTRIES = 1 << 15  # or as many as hold this much of X, whose sweeps cost less than one more round
    ROUNDS_TO_GROW = 3  # that are expected while more groups want in than there is room for
    MAX_INTERMEDIATE_ALPHAS = 20
    TALL_HALVINGS = 3  # of alpha, between those; otherwise there is one
    VERY_TALL = 10  # rows per column
    DEEP = 200  # a ratio of alphas, over which the Hessian is likely to be needed often
    STEP_HALVINGS = 30
    NEWTON_HALVINGS = 8
    IDLE_ROUNDS = 8  # that may pass without progress, on the whole problem
    IDLE_MODELS = 4  # and on one working set
    MAX_FAILED_MINIMIZATIONS = 20  # points in a row at which rounding hides the best unpenalised coefficients
    SLOW_SWEEPS = 12  # for one model, after which a dominant component is looked for
    SLOW_MODELS = 3  # in a row, after which a Newton step is taken

cdef double SLOW_GAIN = 0.8  # of the gap; a model that leaves more of it is slow
cdef double MARGIN = 0.97  # of alpha: groups that score this much join the working set,
cdef double MARGIN_AHEAD = 0.99  # or are expected to score this much
cdef double FURTHEST_AHEAD = 4  # in lengths of the last step of alpha
cdef double FAR = 1.5  # a ratio of alphas; a nearer one is extrapolated, and needs few sweeps
cdef double WILD = 100  # yardsticks; a larger loss is mostly that of wild residuals
cdef double MARGIN_SHARE = 0.5  # of tol, which is then spent on aiming below alpha
cdef double ROUGH_GAP = 0.05  # on the way to a far alpha, times the share of alpha_max; longer steps need less care
cdef double MAX_STEP = 1e100
cdef double OBJECTIVE_NOISE = 1e-14
cdef double MAX_KEPT_ERROR = 1e-3  # of a group's threshold
cdef double MIN_LANE_TOL = 1e-8  # who asks for less wants more digits than a gap of second order leaves
cdef double FINE_GAP = 1e-10  # who asks for less wants more digits than one float32 step has, so there are two

include "kept.pxi"


cdef class BlockDescent:
    """Minimises loss(design @ coef) + alpha * penalty(x) + ridges @ coef**2, for one alpha after another.

    `ridges` is `fixed_ridges` + alpha * `ridges_per_alpha`, where None stands for zeros. Gaps are relative to
    `yardstick`. Two factorisations stay in Python, as methods of `hooks`; path.pyi describes them and `tuning`.
    """

    cdef Design design
    cdef Loss loss
    cdef Penalty penalty
    cdef Iterate iterate
    cdef Gradient gradient
    cdef Curvatures curvatures
    cdef Model model
    cdef Arena arena
    cdef object hooks
    cdef object owner
    cdef KeptModel kept
    cdef Lanes lanes  # made when it is first wanted
    cdef Ridges ridges
    cdef double yardstick, long_jump
    cdef double alpha  # that the gap is proved for; the steps may aim a little lower
    cdef bint extrapolates, deflates, takes_newton_steps, takes_lanes, has_free_columns
    cdef int64_t rows, members, least_room, alphas_left
    cdef Point point, trial
    cdef bint unpenalized_optimal  # the residual is orthogonal to the unpenalised columns
    cdef double gap, dual_scale
    cdef double solved[3]  # the last alphas, newest first
    cdef int solved_count
    cdef int least_steps  # on a working set
    cdef int slow_models, failed_minimizations  # in a row
    cdef public int max_slow_models  # SLOW_MODELS, unless the loss's models are poor however well they are solved
    cdef public bint is_damped  # the loss's models take short steps, and so are many
    cdef double first_alpha
    cdef bint needed_newton, used_newton
    cdef double last_shrink, excess  # the loss's last excess at the present point
    cdef double* guess  # these three have an entry for each member of the working set
    cdef double* before
    cdef double* proposal
    cdef double* earlier_scores
    cdef double* expected_scores
    cdef double time  # of the last alpha, in nanoseconds by counted work
    cdef int64_t lanes_wait, lanes_pause  # alphas before the lanes are tried again, now and after their next failure
    cdef int64_t rounds, models, sweeps, deflated_sweeps, newton_steps

    def __init__(self, Design design, Loss loss, Penalty penalty, double yardstick, hooks, tuning,
                 fixed_ridges=None, ridges_per_alpha=None):
        if (design.n, design.outputs, design.d) != (loss.n, loss.outputs, penalty.width):
            raise ValueError("the design, the loss and the penalty differ in shape")
        self.design = design
        self.loss = loss
        self.penalty = penalty
        self.owner = fixed_ridges, ridges_per_alpha
        if fixed_ridges is not None:
            self.ridges.fixed = <double*>address(fixed_ridges, np.float64, design.d)
        if ridges_per_alpha is not None:
            self.ridges.per_alpha = <double*>address(ridges_per_alpha, np.float64, design.d)
        self.yardstick = yardstick
        self.hooks = hooks
        self.extrapolates = tuning.extrapolation
        self.takes_newton_steps = tuning.newton
        self.deflates = tuning.deflation
        self.takes_lanes = tuning.lanes
        self.long_jump = tuning.long_jump
        self.max_slow_models = SLOW_MODELS
        self.iterate = Iterate(penalty, fixed_ridges is not None or ridges_per_alpha is not None)
        self.gradient = Gradient(design, loss, penalty, self.iterate, tuning.screening)
        self.curvatures = Curvatures(design, penalty, self.iterate, tuning.weak_correlation)
        self.model = Model(design, loss, penalty, self.iterate, self.curvatures, tuning.anderson)
        self.kept = KeptModel(design, loss, penalty, self.iterate, tuning.newton and tuning.kept_hessian)
        cdef int64_t groups = penalty.sets.count, group
        self.rows = design.n * design.outputs
        self.members = penalty.sets.starts[groups]
        for group in range(groups):
            self.has_free_columns |= penalty.weights[group] == 0
        cdef double group_cost = design.column_cost * self.members / groups + 1000
        self.least_room = max(MIN_ROOM, <int64_t>(FIRST_ENTRIES / group_cost))
        self.arena = Arena()
        self.point = self.new_point()
        self.trial = self.new_point()
        self.guess = <double*>self.arena.take(self.members * sizeof(double))
        self.before = <double*>self.arena.take(self.members * sizeof(double))
        self.proposal = <double*>self.arena.take(self.members * sizeof(double))
        self.earlier_scores = self.arena.doubles(groups)
        self.expected_scores = self.arena.doubles(groups)

    cdef Point new_point(self) except *:
        return Point(
            self.arena.doubles(self.rows), self.arena.doubles(self.rows), self.arena.doubles(self.rows),
            self.arena.doubles(self.design.outputs), 0, False,
        )

    # What Python calls

    def start(self, x, correlations=None, double alpha=0):
        """Goes to x. If that is the solution at some alpha, `correlations` may give its residual @ design."""
        cdef const double* values = <double*>address(x, np.float64, self.members)
        cdef const double* exact = NULL
        if correlations is not None:
            exact = <double*>address(correlations, np.float64, self.design.d)
        self.iterate.shuffles = 0  # so that a start which was ignored leaves no trace in the order of the sweeps
        with nogil:
            memset(self.point.intercepts, 0, self.design.outputs * sizeof(double))
            self.go_to(values, exact, alpha)
        self.first_alpha = alpha

    cdef int go_to(self, const double* x, const double* correlations, double alpha) except -1 nogil:
        # Forgets the path so far. x must not be the iterate's own.
        cdef int64_t i
        self.iterate.start(x)
        for i in range(self.iterate.member_count):
            self.proposal[i] = x[self.iterate.positions[i]]
        memset(self.point.scores, 0, self.rows * sizeof(double))
        self.move(self.proposal, 0, 0)
        self.set_alpha(alpha)
        self.solved[0] = alpha
        self.solved_count = alpha > 0
        self.unpenalized_optimal = alpha > 0 or not self.has_free_columns
        if correlations:
            self.gradient.set_exact(correlations)
        self.gradient.read_all()
        self.gradient.rescore_all()
        return 0

    def reevaluate(self):
        """Stays where it is, after the loss has changed."""
        with nogil:
            self.loss.evaluate(&self.point)
        self.gradient.set_residual(self.point.residual)
        self.last_shrink = -1
        self.unpenalized_optimal = not self.has_free_columns

    def objective_at(self, double alpha):
        self.set_alpha(alpha)
        return self.objective(alpha, &self.point)

    def current(self):
        """Copies of the present scores, residual, curvature and intercepts, and the loss."""
        return (
            copy_of(self.point.scores, self.rows, np.float64),
            copy_of(self.point.residual, self.rows, np.float64),
            copy_of(self.point.curvature, self.rows, np.float64),
            copy_of(self.point.intercepts, self.design.outputs, np.float64),
            self.point.value,
        )

    @property
    def counts(self):
        """Of the work done so far."""
        return {
            "rounds": self.rounds, "models": self.models, "sweeps": self.sweeps, "newton_steps": self.newton_steps,
            "factorisations": self.curvatures.factorisations, "columns_read": self.gradient.columns_read,
            "kept_steps": self.kept.steps, "hessians": self.kept.newton.hessian.version if self.kept.newton else 0,
            "lane_passes": self.lanes.passes if self.lanes else 0, "lane_fits": self.lanes.fits if self.lanes else 0,
            "deflated_sweeps": self.deflated_sweeps, "panels": self.model.panels,
            "failed_proofs": self.lanes.failed_proofs if self.lanes else 0,
        }

    def solve(self, alphas, double tol, int64_t max_iter, duals=None):
        """The solutions at decreasing, positive alphas. Row k of `duals` gets the k-th dual point."""
        cdef int64_t count = len(alphas), k = 0, i, spent
        cdef const double* alpha = <double*>address(alphas, np.float64, count)
        cdef double* dual = NULL if duals is None else <double*>address(duals, np.float64, count * self.rows)
        cdef Records records = Records(count, self.design.outputs)
        with nogil:
            while k < count:
                if max_iter >= MAX_PASSES and self.prefers_lanes(count - k, tol):
                    k = self.solve_in_lanes(Stretch(alpha, count, tol, dual, 0, 0), k, records)
                    continue
                self.alphas_left = count - k - 1
                self.time = 0
                self.lanes_wait -= 1
                spent = self.solve_at(alpha[k], tol, max_iter)
                records.add(self.iterate, &self.point, self.gap, self.dual_scale, spent)
                for i in range(self.rows if dual else 0):
                    dual[k * self.rows + i] = self.dual_scale * self.point.residual[i]
                self.design.team.count_work(self.rows + self.design.d + FIRST_ENTRIES)
                k += 1
        return records.arrays()

    # Several alphas at once

    cdef int prefers_lanes(self, int64_t left, double tol) except -1 nogil:
        cdef int64_t width = lanes_that_fit(self.design)
        cdef double each, passes = PASSES_PER_ALPHA
        if not (self.takes_lanes and self.kept.is_allowed and self.loss.corrects_residual and self.model.shape == NULL):
            return False
        if not (is_tall(self.design) and width and self.members <= MAX_KEPT):
            return False
        if not self.point.value < WILD * self.yardstick:
            return False
        if left < MIN_LANE_ALPHAS or tol < MIN_LANE_TOL or self.lanes_wait > 0 or not self.solved_count:
            return False
        if self.kept.newton is None and self.time * left < 10 * pass_time(self.design, self.loss, 0):
            return False
        self.kept.prepare()
        if self.lanes is not None:
            passes = max(passes, self.lanes.evaluations / (self.lanes.fits + 1.0))
        each = pass_time(self.kept.newton.hessian.design, self.loss, width) / width + self.kept.solving_time()
        each = passes * each + self.kept.filling_time() / ALPHAS_PER_HESSIAN
        return self.time * (LANE_HEAD_START if self.lanes is None else 1) > each

    cdef int64_t solve_in_lanes(self, Stretch stretch, int64_t first, Records records) except -1 nogil:
        # Returns the index of the first alpha that they have left.
        if self.lanes is None:
            with gil:
                self.lanes = Lanes(self.kept.newton, self.yardstick, lanes_that_fit(self.design))
            self.lanes.ridges = self.ridges
        stretch.rival_time = MODELS_PER_ALPHA * exact_time(self.design, self.loss, 0)
        stretch.rival_column_time = self.design.column_cost * (
            EXACT_ENTRY_TIME * MODELS_PER_ALPHA + SWEPT_ENTRY_TIME * SWEEPS_PER_ALPHA
        )
        cdef int64_t stop = self.lanes.solve(stretch, first, self.solved[0], self.iterate, &self.point, records)
        if stop < stretch.count:
            self.lanes_pause = 1 if stop - first >= MIN_LANE_ALPHAS else 2 * self.lanes_pause + 1
            self.lanes_wait = self.lanes_pause
        if stop > first:
            memcpy(self.kept.x, self.iterate.x, self.members * sizeof(double))
            self.go_to(self.kept.x, NULL, stretch.alphas[stop - 1])
            self.unpenalized_optimal = not self.has_free_columns
        return stop

    # One alpha

    cdef int64_t solve_at(self, double alpha, double tol, int64_t max_iter) except -1 nogil:
        cdef int64_t spent = self.approach(alpha, tol, max_iter)
        return spent + self.descend_to(alpha, tol, max_iter - spent)

    cdef int64_t approach(self, double alpha, double tol, int64_t max_iter) except -1 nogil:
        # A long jump in alpha lets in far too many groups, so it is made as a short, rough path. Returns its sweeps.
        cdef double last = self.solved[0], ratio, between, rough_gap
        cdef int64_t spent = 0, steps, step
        if self.solved_count and last > FAR * alpha:
            self.kept.choose_ahead(self.gradient.scores, alpha, log2(last / alpha))
        if not self.solved_count or last < self.long_jump * alpha or self.takes_all_groups():
            return 0
        # Where there are few columns beside the rows, it matters less how many are let in.
        cdef double halvings = TALL_HALVINGS if self.design.n >= VERY_TALL * self.design.d else 1
        steps = min(<int64_t>ceil((log2(last) - log2(alpha)) / halvings), MAX_INTERMEDIATE_ALPHAS)
        if self.kept.is_allowed and self.kept.is_renewed() and last > DEEP * alpha:
            self.kept.prepare()
        ratio = max(pow(alpha / last, 1.0 / steps), pow(0.5, halvings))
        for step in range(1, steps):
            between = last * pow(ratio, step)
            if max_iter - spent >= 2:
                rough_gap = ROUGH_GAP * pow(2, 2 * (halvings - 1)) * between / max(self.first_alpha, last)
                spent += self.descend_to(between, max(tol, rough_gap), (max_iter - spent) // 2)
        return spent

    cdef bint takes_all_groups(self) noexcept nogil:
        # On a whole Hessian a group costs next to nothing, and a round costs passes over X.
        return self.kept.is_next() and self.kept.column_costs != NULL and self.kept.is_whole()

    cdef int64_t descend_to(self, double alpha, double tol, int64_t max_iter) except -1 nogil:
        # Leaves `gap` and `dual_scale`, and returns the sweeps and Newton steps that it took.
        cdef Patience patience = Patience(INFINITY, INFINITY, 0)
        cdef double ahead = self.steps_ahead(alpha), goal
        cdef double parabola[3]
        cdef int64_t spent = 0, room = self.room(), candidates = self.choose(alpha, ahead, room), checks_ahead
        cdef bint guessed = ahead > 0
        self.set_alpha(alpha)
        self.least_steps = 2 if tol < FINE_GAP else 0
        self.iterate.extrapolate(ahead, parabola if self.fit_parabola(alpha, parabola) else NULL, self.guess)
        self.needed_newton = self.used_newton
        self.used_newton = self.kept.has_failed = False
        self.kept.is_stale = True
        self.slow_models = self.failed_minimizations = 0
        self.gap = INFINITY
        if not guessed:
            self.gradient.on_working_set()
            self.measure_gap(self.gradient.everywhere(alpha, self.alphas_left))
        while self.gap > tol:
            self.rounds += 1
            check_cancelled()
            # A set that will change again is not worth solving precisely.
            if guessed or candidates == 0 or self.iterate.group_count == self.penalty.sets.count:
                goal = tol
            else:
                goal = max(tol, self.gap * (1e-3 if candidates <= room else 0.05))
            spent += self.solve_on_working_set(self.aim(tol), min(goal, 0.1), guessed, max_iter - spent)
            checks_ahead = self.alphas_left + (ROUNDS_TO_GROW if candidates > room else 0)
            self.measure_gap(self.gradient.everywhere(alpha, checks_ahead))
            if self.gap <= tol or spent >= max_iter or self.failed_minimizations >= MAX_FAILED_MINIMIZATIONS:
                break
            if idle_rounds(&patience, self.gap, self.objective(alpha, &self.point)) >= IDLE_ROUNDS:
                break
            guessed = False
            room = self.room()
            candidates = self.iterate.choose(self.gradient.scores, MARGIN * alpha, room)
        self.note_solved(alpha)
        return spent

    cdef void note_solved(self, double alpha) noexcept nogil:
        if not self.solved_count or alpha < self.solved[0]:
            self.solved[2] = self.solved[1]
            self.solved[1] = self.solved[0]
            self.solved_count = min(self.solved_count + 1, 3)
        else:
            self.solved_count = 1
        self.solved[0] = alpha

    cdef void set_alpha(self, double alpha) noexcept nogil:
        self.alpha = alpha
        fill_ridges(self.ridges, alpha, self.design.d, self.iterate.ridges)
        self.iterate.sum_ridge_term()

    cdef double aim(self, double tol) noexcept nogil:
        # Shrinking the dual point costs that share of the loss, which a wild residual makes huge. The solution at a
        # slightly smaller alpha needs no shrinking, and its gap is only that difference times its norm.
        if self.point.value < WILD * self.yardstick:
            return self.alpha
        return self.alpha * (1 - MARGIN_SHARE * min(tol, 1) / max(self.alpha * self.iterate.norm / self.yardstick, 1))

    cdef double steps_ahead(self, double alpha) noexcept nogil:
        # How far alpha lies beyond the last, in lengths of the step to that; 0 if extrapolation is no use.
        if self.solved_count < 2 or not self.extrapolates:
            return 0
        cdef double ahead = (self.solved[0] - alpha) / (self.solved[1] - self.solved[0])
        return ahead if 0 < ahead < FURTHEST_AHEAD else 0

    cdef bint fit_parabola(self, double alpha, double* weights) noexcept nogil:
        # Lagrange's weights on the last three solutions, if there are three.
        cdef double a = self.solved[0], b = self.solved[1], c = self.solved[2]
        if self.solved_count < 3:
            return False
        weights[0] = (alpha - b) / (a - b) * (alpha - c) / (a - c)
        weights[1] = (alpha - a) / (b - a) * (alpha - c) / (b - c)
        weights[2] = 1 - weights[0] - weights[1]
        return True

    cdef int64_t nonzero_groups(self) noexcept nogil:
        cdef int64_t nonzero = 0, b
        for b in range(self.iterate.group_count):
            nonzero += self.iterate.nonzero[self.iterate.groups[b]]
        return nonzero

    cdef int64_t room(self) noexcept nogil:
        if self.takes_all_groups():
            return self.penalty.sets.count
        return max(self.least_room, GROWTH * self.nonzero_groups())

    cdef int64_t choose(self, double alpha, double ahead, int64_t room) noexcept nogil:
        # The first working set at alpha, from the scores' trend along the path.
        cdef double* expected = self.expected_scores
        simd.follow_trend(self.gradient.scores, ahead, self.penalty.sets.count, self.earlier_scores, expected)
        if not ahead and self.takes_all_groups():
            return self.iterate.choose(expected, 0, room)
        return self.iterate.choose(expected, alpha * (MARGIN_AHEAD if ahead else MARGIN), room)

    cdef double objective(self, double alpha, const Point* point) noexcept nogil:
        return point.value + alpha * self.iterate.norm + self.iterate.ridge_term

    cdef int measure_gap(self, double dual_norm) except -1 nogil:
        cdef double aligned = self.iterate.aligned(self.gradient.values)
        return self.set_gap(dual_norm, self.alpha * self.iterate.norm, aligned, self.unpenalized_optimal)

    cdef int set_gap(self, double dual_norm, double penalty, double aligned, bint is_feasible) except -1 nogil:
        # `is_feasible` says that the residual is orthogonal to the unpenalised columns.
        cdef double alpha = self.alpha, objective = self.point.value + penalty + self.iterate.ridge_term, gap = INFINITY
        cdef double dual_scale = alpha / dual_norm if dual_norm > alpha else 1
        if is_feasible and self.point.intercept_optimal:
            if dual_scale != self.last_shrink:
                self.excess = self.loss.excess(&self.point, dual_scale)
                self.last_shrink = dual_scale
            gap = self.excess + (1 - dual_scale) * (1 - dual_scale) * self.iterate.ridge_term
            gap += penalty - dual_scale * aligned
        if not gap < objective:  # the dual point 0 is always feasible
            gap = objective
            dual_scale = 0
        self.dual_scale = dual_scale
        self.gap = max(gap, 0) / self.yardstick
        return 0

    # One working set

    cdef int64_t solve_on_working_set(self, double alpha, double goal, bint guessed, int64_t most) except -1 nogil:
        # Brings the gap on the working set to `goal`, and leaves the gradient exact there.
        cdef Patience patience = Patience(INFINITY, INFINITY, 0)
        cdef double share_of_goal = 0.7, target, previous, gap = self.gap
        cdef int64_t spent = 0
        cdef bint is_kept, is_done, needs_newton
        cdef int steps_owed = self.least_steps
        if self.iterate.group_count == 0:
            return 1
        if not self.kept.is_next():
            self.design.cache(self.iterate.columns, self.iterate.column_count)
        self.gradient.on_working_set()
        if self.deflates and self.is_slow() and self.model.try_deflation(alpha, self.gradient.values, &self.point):
            self.kept.yield_to_sweeps()
        self.kept.is_deflated = self.model.share_left > 0
        while spent < most and (gap > goal or steps_owed > 0) and self.failed_minimizations < MAX_FAILED_MINIMIZATIONS:
            self.models += 1
            self.time += exact_time(self.design, self.loss, self.iterate.column_count)
            steps_owed -= 1
            target = goal * share_of_goal
            if not self.loss.is_quadratic and gap < INFINITY:  # the model is only as good as it is near
                target = max(target, min(gap, 1) * min(0.1, 3 * gap))
            is_kept = self.kept.is_next()
            if is_kept:
                is_done = self.solve_kept_model(alpha, target, guessed)
                spent += 1
            else:
                is_done = self.sweep_model(alpha, target, guessed, most - spent)
                spent += self.model.sweeps
            guessed = False
            previous = gap
            gap = self.gap_towards(goal)
            # Where float32 overstates a curvature, as beside a wild cell, a model is soon done but gains little.
            self.slow_models = self.slow_models + 1 if gap > SLOW_GAIN * previous else 0
            if is_done and target <= goal:
                share_of_goal /= 2
            needs_newton = not is_done or self.slow_models >= self.max_slow_models
            if is_kept:
                self.kept.is_stale = gap > previous / 10
                # Sweeps over all the groups would be dear, so there a model that gains enough need not be finished.
                self.kept.has_failed = needs_newton and not (self.takes_all_groups() and gap < SLOW_GAIN * previous)
                continue
            while needs_newton and gap > goal and spent < most and not self.kept.is_next() and self.newton_step(alpha):
                spent += 1
                previous = gap
                gap = self.gap_towards(goal)
                if gap > previous / 10:
                    break
            if idle_rounds(&patience, gap, self.objective(alpha, &self.point)) >= IDLE_MODELS:
                break
        if self.is_damped and not (self.unpenalized_optimal or self.failed_minimizations):
            self.evaluate()
        return spent

    cdef bint is_slow(self) noexcept nogil:
        # Whether the last model took longer than a few sweeps.
        if self.kept.is_next():
            return self.kept.solving_time() > SLOW_SWEEPS * sweep_time(self.design, self.iterate)
        return self.model.sweeps > SLOW_SWEEPS

    cdef int sweep_model(self, double alpha, double target, bint guessed, int64_t most) except -1 nogil:
        # Moves towards its minimum, and returns whether its gap came down to `target`.
        cdef int outcome
        self.design.cache(self.iterate.columns, self.iterate.column_count)
        if not (guessed and not self.loss.is_quadratic and self.build_at_guess(alpha)):
            self.model.build(alpha, self.gradient.values, &self.point)
        most = min(most, sweeps_worth_a_newton_step(self.model, self.needed_newton or self.used_newton))
        outcome = self.model.descend(
            self.guess if guessed and self.loss.is_quadratic else NULL,
            target * self.yardstick, min(most, self.kept.sweeps_before_change()),
        )
        self.sweeps += self.model.sweeps
        self.time += self.model.sweeps * sweep_time(self.design, self.iterate)
        self.curvatures.note_sweeps(self.sweeps)
        self.kept.note_swept(self.model.sweeps, outcome == DONE)
        self.deflated_sweeps += self.model.sweeps if self.model.share_left else 0
        if not self.move(self.model.state.x, alpha, STEP_HALVINGS) or outcome == DIVERGED:
            self.model.stop_deflation()
        if outcome == DIVERGED or (outcome != DONE and not self.loss.is_quadratic):
            self.curvatures.forget(outcome == DIVERGED)
        return outcome == DONE

    cdef int solve_kept_model(self, double alpha, double target, bint guessed) except -1 nogil:
        # The same. An error in the optimality conditions costs the gap that share of the penalty, and of the loss
        # its square, if the loss has a conjugate.
        cdef double share = sqrt(target) if self.loss.has_conjugate else 1
        cdef double cost = alpha * self.iterate.norm + share * self.point.value
        cdef double precision = min(target * self.yardstick / cost / 4, MAX_KEPT_ERROR)
        cdef bint is_done = self.kept.descend(
            alpha, &self.point, self.gradient.values, self.guess if guessed else NULL, precision, self.proposal
        )
        self.time += self.kept.time
        return self.move(self.proposal, alpha, STEP_HALVINGS) and is_done

    cdef int build_at_guess(self, double alpha) except -1 nogil:
        # A model is best where it is made. Returns whether the guess was good enough for that.
        cdef double ceiling = self.objective(alpha, &self.point), objective
        self.model.rough_scores(self.guess, self.point.scores, self.trial.scores)
        self.evaluate_trial()
        self.iterate.read(self.before)
        self.iterate.write(self.guess)
        objective = self.objective(alpha, &self.trial)
        self.iterate.write(self.before)
        if not (objective <= ceiling and self.trial.intercept_optimal):
            return False
        self.model.build_at(alpha, self.gradient.values, &self.point, self.guess, &self.trial)
        return True

    cdef int evaluate_trial(self) except -1 nogil:
        memcpy(self.trial.intercepts, self.point.intercepts, self.design.outputs * sizeof(double))
        return self.loss.evaluate(&self.trial)

    cdef int move(self, double* values, double alpha, int tries) except -1 nogil:
        # Goes to `values`, or to the first of their halvings that does not raise the objective, and returns whether
        # there was one. With no tries it goes there in any case.
        cdef double ceiling = self.objective(alpha, &self.point) * (1 + OBJECTIVE_NOISE)
        cdef int64_t i, _halvings
        for i in range(self.iterate.member_count):
            if not fabs(values[i]) < MAX_STEP:
                return False
        self.iterate.read(self.before)
        self.iterate.displace(values)
        # The change is summed first, so that the scores are rounded once.
        memset(self.trial.scores, 0, self.rows * sizeof(double))
        self.design.add_product(self.iterate.moved, self.iterate.moved_count, self.iterate.changes, self.trial.scores)
        for i in range(self.rows):
            self.trial.scores[i] += self.point.scores[i]
        for _halvings in range(max(tries, 1)):
            self.iterate.write(values)
            self.evaluate_trial()
            if tries == 0 or self.objective(alpha, &self.trial) <= ceiling:
                self.point, self.trial = self.trial, self.point
                self.gradient.set_residual(self.point.residual)
                self.last_shrink = -1
                self.unpenalized_optimal = not self.has_free_columns
                return True
            for i in range(self.iterate.member_count):
                values[i] = (values[i] + self.before[i]) / 2
            for i in range(self.rows):
                self.trial.scores[i] = (self.trial.scores[i] + self.point.scores[i]) / 2
        self.iterate.write(self.before)
        return False

    cdef double gap_towards(self, double goal) except -1 nogil:
        # As `evaluate`, but above the goal it may be an estimate: the unpenalised columns' minimum costs many models.
        cdef double dual_norm
        if self.is_damped and not (self.unpenalized_optimal or self.failed_minimizations):
            dual_norm = self.gradient.on_working_set()
            self.set_gap(dual_norm, self.alpha * self.iterate.norm, self.iterate.aligned(self.gradient.values), True)
            if self.gap > goal:
                return self.gap
        return self.evaluate()

    cdef double evaluate(self) except -1 nogil:
        # The gap of the problem on the working set.
        if not self.unpenalized_optimal:
            with gil:
                self.minimize_unpenalized()
        self.measure_gap(self.gradient.on_working_set())
        return self.gap

    cdef int minimize_unpenalized(self) except -1:
        # A dual point must be orthogonal to the unpenalised columns, so they are minimised out exactly.
        found = self.hooks.minimize_unpenalized(self.copy_of_x(), self.copy_of_coef(), self.current())
        self.unpenalized_optimal = self.adopt(found)
        self.failed_minimizations = 0 if self.unpenalized_optimal else self.failed_minimizations + 1
        return 0

    cdef int adopt(self, found) except -1:
        # Goes to the minimum that a hook has looked for, and returns whether it was found.
        x, point, is_optimal = found
        scores, residual, curvature, intercepts, self.point.value = point
        memcpy(self.point.scores, address(scores, np.float64, self.rows), scores.nbytes)
        memcpy(self.point.residual, address(residual, np.float64, self.rows), residual.nbytes)
        memcpy(self.point.curvature, address(curvature, np.float64, self.rows), curvature.nbytes)
        memcpy(self.point.intercepts, address(intercepts, np.float64, self.design.outputs), intercepts.nbytes)
        self.propose(x)
        self.iterate.write(self.proposal)
        self.gradient.set_residual(self.point.residual)
        self.last_shrink = -1
        return bool(is_optimal)

    # Newton steps

    cdef int newton_step(self, double alpha) except -1 nogil:
        if not self.takes_newton_steps:
            return False
        with gil:
            gradient = copy_of(self.gradient.values, self.design.d, np.float64)
            working = copy_of(self.iterate.positions, self.iterate.member_count, np.int64)
            x = self.hooks.newton_step(self.copy_of_x(), working, gradient, self.current(), alpha)
            if x is None:
                return False
            self.propose(x)
        self.used_newton = True
        self.newton_steps += 1
        return self.move(self.proposal, alpha, NEWTON_HALVINGS)

    cdef object copy_of_x(self):
        return copy_of(self.iterate.x, self.members, np.float64)

    cdef object copy_of_coef(self):
        return copy_of(self.iterate.coef, self.design.d, np.float64)

    cdef int propose(self, x) except -1:
        cdef const double* values = <double*>address(x, np.float64, self.members)
        cdef int64_t i
        for i in range(self.iterate.member_count):
            self.proposal[i] = values[self.iterate.positions[i]]
        return 0


include "penalties/concave.pxi"
include "concave.pxi"
include "restart.pxi"
include "batch.pxi"
