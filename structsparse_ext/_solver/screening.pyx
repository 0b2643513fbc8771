"""The loss's negative gradient in the coefficients, and the groups' scores: its dual norm in each of them.

It is exact on the working set. Elsewhere the design estimates how it changes with the residual, and each group
carries a slack that covers the estimates' errors since it was last read. A group is read again only when its
score plus its slack could pass alpha, so the dual norm is always proved.
"""
cimport cython
from libc.math cimport sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from structsparse_ext._sets cimport member, times
from structsparse_ext._simd cimport ss_sets
from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.iterate cimport Iterate
from structsparse_ext._solver.kernels cimport Kernels, solver_kernels
from structsparse_ext._solver.loss cimport Loss
from structsparse_ext._solver.penalty cimport Penalty, feasible_size, size_of
from structsparse_ext._solver.runtime cimport Arena

cdef const Kernels* simd = solver_kernels()

# Of alpha. Where scores are not estimated, those that are near are read too, for the next working set's sake.
cdef double NEARLY_DOUBTFUL = 0.9
cdef double TINY = 1e-300  # a row of no weight has no residual
cdef double SPREAD_MARGIN = 1.05  # for the rounding in the spreads
cdef int COLUMNS_PER_DOUBT = 64  # with more in doubt than that, the sketch is the cheaper way
cdef int LONG_SKIP = 6  # checks; so many through the sketch cost one pass over X


@cython.final
cdef class Gradient:
    def __init__(self, Design design, Loss loss, Penalty penalty, Iterate iterate, bint screens):
        self.design = design
        self.penalty = penalty
        self.iterate = iterate
        self.screens = screens
        self.arena = Arena()
        self.anchor = self.arena.doubles(design.n * design.outputs)
        self.change = self.arena.doubles(design.n * design.outputs)
        self.correlations = self.arena.doubles(design.d)
        self.values = self.arena.doubles(design.d) if iterate.ridges else self.correlations
        self.scores = self.arena.doubles(penalty.sets.count)
        self.slack = self.arena.doubles(penalty.sets.count)
        self.stamps = self.arena.indices(design.d)
        self.listed = <int64_t*>self.arena.take(design.d * sizeof(int64_t))
        self.doubtful = <int64_t*>self.arena.take(penalty.sets.count * sizeof(int64_t))
        self.weights = loss.weights
        self.widths = self.arena.doubles(penalty.sets.count)
        cdef int64_t group
        for group in range(0 if design.only_bounds else penalty.sets.count):
            if penalty.weights[group]:
                self.widths[group] = penalty.score(group, design.stds)
        self.scales = self.plain_scales()

    cdef double* plain_scales(self) except? NULL:
        # What each column's size is multiplied by for its score, if the groups are just the columns; otherwise NULL.
        cdef const ss_sets* sets = &self.penalty.sets
        cdef int64_t j
        if sets.count != self.design.d or sets.factors or self.penalty.positive or self.penalty.widest != 1:
            return NULL
        for j in range(sets.count):
            if sets.starts[j + 1] != j + 1 or sets.members[j] != j:
                return NULL
        cdef double* scales = self.arena.doubles(sets.count)
        for j in range(sets.count):
            scales[j] = sets.scales[j] if self.penalty.weights[j] else 0
        return scales

    cdef void set_residual(self, const double* residual) noexcept nogil:
        self.residual = residual
        self.version += 1

    cdef void set_exact(self, const double* correlations) noexcept nogil:
        memcpy(self.correlations, correlations, self.design.d * sizeof(double))
        self.mark_complete()

    cdef void mark_complete(self) noexcept nogil:
        self.complete_version = self.anchor_version = self.version
        memcpy(self.anchor, self.residual, self.design.n * self.design.outputs * sizeof(double))
        memset(self.slack, 0, self.penalty.sets.count * sizeof(double))

    cdef inline int64_t list_column(self, int64_t j, int64_t count) noexcept nogil:
        # Unless it is exact, appends it to the first `count` of `listed`. Returns the new count.
        if self.stamps[j] == self.version:
            return count
        self.stamps[j] = self.version
        self.listed[count] = j
        return count + 1

    cdef int64_t list_group(self, int64_t group, int64_t count) noexcept nogil:
        cdef int64_t k
        for k in range(self.penalty.sets.starts[group], self.penalty.sets.starts[group + 1]):
            count = self.list_column(self.penalty.sets.members[k], count)
        return count

    cdef int read_listed(self, int64_t count) except -1 nogil:
        if count and self.complete_version != self.version:
            self.columns_read += count
            if self.design.correlate(self.listed, count, self.residual, self.correlations):
                self.mark_complete()
        return 0

    cdef int read_all(self) except -1 nogil:
        cdef int64_t count = 0, group
        for group in range(self.penalty.sets.count):
            count = self.list_group(group, count)
        self.read_listed(count)
        self.mark_complete()
        return 0

    cdef void subtract_ridge(self) noexcept nogil:
        cdef int64_t j
        for j in range(self.design.d if self.iterate.ridges else 0):
            self.values[j] = self.correlations[j] - 2 * self.iterate.ridges[j] * self.iterate.coef[j]

    cdef double rescore(self, int64_t group) noexcept nogil:
        cdef const ss_sets* sets = &self.penalty.sets
        cdef double score
        if self.penalty.weights[group] == 0:
            score = 0
        elif size_of(sets, group) == 1:
            score = member(sets, self.values, sets.starts[group])
            score = times(sets.scales[group], feasible_size(self.penalty.positive, sets.starts[group], score))
        else:
            score = self.penalty.score(group, self.values)
        self.scores[group] = score
        return score

    cdef void rescore_all(self) noexcept nogil:
        cdef int64_t group
        self.subtract_ridge()
        if self.scales:
            simd.scaled_sizes(self.values, self.scales, self.design.d, self.scores)
            return
        for group in range(self.penalty.sets.count):
            self.rescore(group)

    cdef double on_working_set(self) except -1 nogil:
        # Makes the gradient exact there, and returns the largest score there.
        cdef int64_t count = 0, b, k
        cdef double largest = 0
        for k in range(self.iterate.column_count):
            count = self.list_column(self.iterate.columns[k], count)
        self.read_listed(count)
        self.subtract_ridge()
        for b in range(self.iterate.group_count):
            largest = max(largest, self.rescore(self.iterate.groups[b]))
        return largest

    cdef bint skip_by_bound(self, double alpha) noexcept nogil:
        # Moves the anchor without reading X, if Cauchy-Schwarz keeps nearly all the other groups below alpha.
        cdef int64_t n = self.design.n, steps = 1 if self.skipped else LONG_SKIP, group, output, i
        cdef int64_t spare = self.design.d // COLUMNS_PER_DOUBT
        cdef double size = 0, change
        if self.design.only_bounds or not self.screens:
            return False
        for output in range(self.design.outputs):
            for i in range(n):
                change = self.residual[output * n + i] - self.anchor[output * n + i]
                size += change * change / (self.weights[i] + TINY)
        size = SPREAD_MARGIN * sqrt(size)
        for group in range(self.penalty.sets.count):
            change = self.slack[group] + steps * size * self.widths[group]
            if not (self.iterate.working[group] or self.scores[group] + change <= alpha):
                spare -= size_of(&self.penalty.sets, group)
                if spare < 0:
                    return False
        simd.add_multiple(self.slack, size, self.widths, self.penalty.sets.count)
        memcpy(self.anchor, self.residual, n * self.design.outputs * sizeof(double))
        self.anchor_version = self.version
        self.skipped += 1
        return True

    cdef double estimate_the_rest(self) except -1 nogil:
        # Moves the anchor to the present residual, and returns the size of that move.
        cdef int64_t length = self.design.n * self.design.outputs, version = self.version, group, i
        cdef double size
        if self.reach == NULL:
            self.estimates = self.arena.doubles(self.design.d)
            self.reach = self.arena.doubles(self.penalty.sets.count)
            for group in range(self.penalty.sets.count):
                if self.penalty.weights[group]:
                    self.reach[group] = self.penalty.score(group, self.design.uncertainty)
        for i in range(length):
            self.change[i] = self.residual[i] - self.anchor[i]
        memcpy(self.anchor, self.residual, length * sizeof(double))
        self.anchor_version = version
        size = self.design.estimate(self.change, self.estimates)
        if not self.design.only_bounds:
            simd.add_unstamped(self.correlations, self.estimates, self.stamps, version, self.design.d)
        return size

    cdef double everywhere(self, double alpha, int64_t checks_ahead) except -1 nogil:
        # The dual norm if that is above alpha, and otherwise a number that is not. `on_working_set` comes first.
        cdef int64_t groups = self.penalty.sets.count, doubtful = 0, count = 0, group, k
        cdef int64_t unknown = self.design.d - self.iterate.column_count
        cdef double size = 0, largest = 0, limit = alpha * (NEARLY_DOUBTFUL if self.design.only_bounds else 1)
        cdef double* slack = self.slack
        cdef const double* scores = self.scores
        if self.anchor_version != self.version and not self.skip_by_bound(alpha):
            self.checks += 1
            # Coasting leaves every group nearly doubtful.
            if self.screens and not self.skipped and self.design.prepare_estimates(unknown, self.checks + checks_ahead):
                size = self.estimate_the_rest()
            else:
                self.read_all()
            self.skipped = 0
        self.rescore_all()
        if size:
            simd.add_multiple(slack, size, self.reach, groups)
        for k in range(self.iterate.group_count):
            slack[self.iterate.groups[k]] = 0
        for k in range(simd.list_above(scores, slack, limit, groups, self.doubtful)):
            group = self.doubtful[k]
            if slack[group] == 0:
                largest = max(largest, scores[group])
            else:
                self.doubtful[doubtful] = group
                doubtful += 1
        for k in range(doubtful):
            count = self.list_group(self.doubtful[k], count)
        self.read_listed(count)
        self.subtract_ridge()
        for k in range(doubtful):
            slack[self.doubtful[k]] = 0
            largest = max(largest, self.rescore(self.doubtful[k]))
        return largest
