"""The proximal step of a sum of overlapping groups' norms, by block ascent on its dual."""
cimport cython
from libc.stdint cimport int8_t, int64_t
from libc.string cimport memcpy

from structsparse_ext._sets cimport Sets, set_length, shrink_set
from structsparse_ext._simd cimport ss_sets
from structsparse_ext._solver.runtime cimport Arena, address, copy_of
from structsparse_ext._steps cimport Step

import numpy as np

cdef int MAX_ROUNDS = 20  # in one step; the next starts where it ended
cdef int LOCAL_SWEEPS = 9  # in a round, after one over all groups; they visit only those that had not settled
cdef double RELAXATION = 1.7  # of their steps; longer ones pass a change along a chain of groups sooner
cdef double INSIDE = 1 - 1e-9  # of its radius: a share this short is inside its ball


@cython.final
cdef class SumStep(Step):
    """Of sum(weights[g] * norm(x[group g])) in the plain metric. A sweep visits the groups in `order`.

    `fractions` has each member's part of its column; those of a penalised column add up to 1. Columns that are not
    reachable become 0. A step leaves a *share* for each member: what its group took off the point.
    """

    cdef Sets groups
    cdef const int64_t[::1] order
    cdef const double[::1] all_weights
    cdef const double[::1] all_fractions
    cdef const int8_t* is_reachable
    cdef double* all_shares  # over the radius
    cdef object owner
    cdef Arena arena
    # The groups' parts that are in focus, in the order of a sweep.
    cdef ss_sets sets
    cdef int64_t* columns
    cdef int64_t* places  # of each column among those in focus, or -1
    cdef int64_t* positions  # of each member among all
    cdef double* weights
    cdef double* shares
    cdef double radius  # that the shares belong to
    cdef int64_t* unsettled  # these four are scratch
    cdef double* filled
    cdef double* remainders
    cdef double* split
    cdef readonly int64_t visits  # to groups, so far

    def __init__(self, Sets groups, order, weights, fractions, is_reachable):
        cdef int64_t count = groups.sets.count, members = groups.sets.starts[count]
        self.groups = groups
        self.order = order
        self.all_weights = weights
        self.all_fractions = fractions
        self.owner = is_reachable
        self.is_reachable = <int8_t*>address(is_reachable, np.bool_, groups.width)
        self.narrows = True
        self.radius = 1
        self.arena = Arena()
        self.all_shares = <double*>self.arena.zeros(members * sizeof(double))
        self.sets.starts = <int64_t*>self.arena.zeros((count + 1) * sizeof(int64_t))
        self.sets.members = self.arena.indices(members)
        self.columns = self.arena.indices(groups.width)
        self.places = self.arena.indices(groups.width)
        self.positions = self.arena.indices(members)
        self.weights = self.arena.doubles(count)
        self.shares = self.arena.doubles(members)
        self.unsettled = self.arena.indices(count)
        self.filled = self.arena.doubles(count)
        self.remainders = self.arena.doubles(groups.width)
        self.split = self.arena.doubles(groups.width)
        self.focus(np.ones(groups.width, bool))

    def focus(self, wanted):
        cdef const int8_t* is_wanted = <int8_t*>address(wanted, np.bool_, self.groups.width)
        cdef int64_t before = self.width, j
        self.width = 0
        for j in range(self.groups.width):
            self.places[j] = self.width if is_wanted[j] else -1
            self.columns[self.width] = j
            self.width += is_wanted[j]
        self.size = self.width
        if not before == self.width == self.groups.width:
            self.gather_groups()
        return copy_of(self.columns, self.width, np.int64)

    cdef void gather_groups(self) noexcept:
        cdef const ss_sets* every = &self.groups.sets
        cdef int64_t* starts = <int64_t*>self.sets.starts
        cdef int64_t* members = <int64_t*>self.sets.members
        cdef int64_t count = 0, held = 0, i, g, k
        for k in range(starts[self.sets.count]):
            self.all_shares[self.positions[k]] = self.shares[k] / self.radius
        for i in range(self.order.shape[0]):
            g = self.order[i]
            for k in range(every.starts[g], every.starts[g + 1]):
                if self.places[every.members[k]] >= 0 and self.is_reachable[every.members[k]]:
                    members[held] = self.places[every.members[k]]
                    self.positions[held] = k
                    self.shares[held] = self.all_shares[k] * self.radius
                    held += 1
            if held > starts[count]:
                self.weights[count] = self.all_weights[g]
                count += 1
                starts[count] = held
        self.sets.count = count

    def reach(self, point, double radius, double margin, double accuracy):
        # The shares stay those of the smaller radius, so the groups that are left out have room to spare. A group
        # that has none is taken whole, or it would seem to have some in the focus.
        moved = np.array(point, np.float64)
        cdef double* x = <double*>address(moved, np.float64, self.size)
        cdef int64_t g, k
        with nogil:
            self.ascend(x, radius, margin * radius, accuracy)
            for g in range(self.sets.count):
                if self.filled[g] >= INSIDE:
                    for k in range(self.sets.starts[g], self.sets.starts[g + 1]):
                        x[self.sets.members[k]] = 1
        return moved != 0

    cdef void ascend(self, double* x, double radius, double bound, double accuracy) noexcept nogil:
        # The step at the radius `bound`, from the last shares as they would be at `radius`.
        cdef const ss_sets* sets = &self.sets
        cdef double growth = radius / self.radius
        cdef int64_t g, k, _rounds
        self.radius = radius
        for k in range(self.width):
            if not self.is_reachable[self.columns[k]]:
                x[k] = 0
        for k in range(sets.starts[sets.count]):
            self.shares[k] *= growth
            x[sets.members[k]] -= self.shares[k]
        for _rounds in range(MAX_ROUNDS):
            if self.sweep(x, bound, accuracy * accuracy):
                break
        # A group whose share is inside its ball is zero in the limit; later groups leave dust on it.
        for g in range(sets.count):
            if self.filled[g] < INSIDE:
                for k in range(sets.starts[g], sets.starts[g + 1]):
                    x[sets.members[k]] = 0

    cdef int apply(self, double* x, double radius, double accuracy) except -1 nogil:
        self.ascend(x, radius, radius, accuracy)
        return 0

    cdef bint sweep(self, double* x, double radius, double goal) noexcept nogil:
        # One round. Returns whether the squared change of the shares in a sweep over all groups was within the goal.
        # Only groups near 0 settle slowly, and they are few.
        cdef int64_t count = 0, g, i, _sweeps
        cdef double total = 0, change
        for g in range(self.sets.count):
            change = self.shrink(g, radius, 1, x)
            total += change
            self.unsettled[count] = g
            count += change * self.sets.count > goal
        self.visits += self.sets.count
        if total <= goal:
            return True
        for _sweeps in range(LOCAL_SWEEPS):
            total = 0
            for i in range(count):
                g = self.unsettled[i]
                total += self.shrink(g, radius, RELAXATION, x)
            self.visits += count
            if total <= goal / 2:
                break
        return False

    cdef inline double shrink(self, int64_t g, double radius, double relaxation, double* x) noexcept nogil:
        return shrink_set(&self.sets, g, radius * self.weights[g], relaxation, x, self.shares, self.filled + g)

    cdef double norm(self, const double* x) except? -1 nogil:
        cdef double total = 0
        cdef int64_t g
        for g in range(self.sets.count):
            total += self.weights[g] * set_length(&self.sets, x, g)
        return total

    cdef double dual_norm(self, const double* z, const double* x, double alpha) except? -1 nogil:
        # Any split of z among the groups gives a bound. The shares split all but a remainder, 0 at the optimum.
        cdef const ss_sets* sets = &self.sets
        cdef double growth = alpha / self.radius, largest = 0
        cdef int64_t g, k, j
        memcpy(self.remainders, z, self.width * sizeof(double))
        for k in range(sets.starts[sets.count]):
            self.remainders[sets.members[k]] -= growth * self.shares[k]
        for g in range(sets.count):
            for k in range(sets.starts[g], sets.starts[g + 1]):
                j = sets.members[k]
                self.split[j] = growth * self.shares[k] + self.all_fractions[self.positions[k]] * self.remainders[j]
            largest = max(largest, set_length(sets, self.split, g) / self.weights[g])
        return largest
