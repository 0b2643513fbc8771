"""The group Lasso solver's variables and its working set, updated at the cost of that set alone."""
from libc.math cimport sqrt
from libc.stdint cimport int64_t

from structsparse_ext._sets cimport Sets, set_length, times

import numpy as np


cdef class Iterate:
    """Works in place on the arrays it is given.

    `x` has an entry per member, and `coef` is its sum by column. `gradient` is the loss's negative
    gradient, and `exact` marks where it is more than an estimate. Per group, `scores` holds
    norm(gradient) / weight, and `sizes` weight * norm(x); `norm` is their sum, and `squares` is coef @ coef.
    """

    def __init__(self, Sets sets, weights, turn, x, coef, gradient, exact, scores, sizes):
        self.owner, self.sets, self.weights, self.turn = sets, sets.sets, weights, turn
        self.x, self.coef, self.gradient, self.exact = x, coef, gradient, exact.view(np.int8)
        self.scores, self.sizes, self.earlier_scores = scores, sizes, np.zeros(len(scores))
        self.history, self.step = np.zeros((2, len(x))), np.zeros(len(coef))
        self.marked = np.zeros(max(len(coef), len(scores)), np.int8)
        self.working, self.positions = np.empty(len(scores), np.int64), np.empty(len(x), np.int64)
        self.used = np.empty(len(coef), np.int64)

    @property
    def groups(self):
        return np.asarray(self.working)[:self.group_count]

    @property
    def at(self):
        """The positions of the working set's members."""
        return np.asarray(self.positions)[:self.member_count]

    @property
    def columns(self):
        return np.asarray(self.used)[:self.column_count]

    def choose(self, double alpha, double margin, double ahead, int64_t least_room, double growth):
        """Makes the working set: the nonzero and unpenalised groups, and those that score highest.

        Scores are extrapolated by `ahead` times their last change. Returns how many groups violate
        optimality at zero, and for how many there was room.
        """
        cdef int64_t count = self.sets.count, active = 0, found = 0, violators = 0, room, i, g, k
        cdef double[::1] expected = self.step if self.step.shape[0] >= count else np.zeros(count)
        cdef double score, least = 0
        for g in range(count):
            score = self.scores[g] + (ahead * (self.scores[g] - self.earlier_scores[g]) if ahead else 0)
            self.marked[g] = self.sizes[g] > 0 or (
                self.weights[g] == 0 and self.sets.starts[g + 1] > self.sets.starts[g]
            )
            active += self.marked[g]
            if not self.marked[g] and score > margin * alpha:
                self.working[found], expected[found] = g, score
                found += 1
                violators += score > alpha
        room = max(least_room, <int64_t>(growth * active))
        if found > room:
            least = np.partition(expected[:found], found - room)[found - room]
        for i in range(found):
            self.marked[self.working[i]], expected[i] = expected[i] >= least, 0
        self.group_count = self.member_count = self.column_count = 0
        for i in range(count):
            g = self.turn[i]
            if self.marked[g]:
                self.marked[g], self.working[self.group_count] = False, g
                self.group_count += 1
                for k in range(self.sets.starts[g], self.sets.starts[g + 1]):
                    self.positions[self.member_count] = k
                    self.member_count += 1
        for i in range(self.member_count):
            self.marked[self.sets.members[self.positions[i]]] = True
        for k in range(self.coef.shape[0]):  # in increasing order, which reads the data fastest
            if self.marked[k]:
                self.marked[k], self.used[self.column_count] = False, k
                self.column_count += 1
        return violators, room

    def advance(self, double ahead, tuple quadratic):
        """Files the present solution, and extrapolates the working set's members from it and the last two.

        `quadratic` holds their weights, newest first. Members that were zero get the linear `ahead`.
        """
        result = np.empty(self.member_count)
        cdef double[::1] out = result
        cdef double new = quadratic[0], old = quadratic[1], oldest = quadratic[2], x
        cdef int64_t i, k
        for i in range(self.member_count):
            k = self.positions[i]
            x = self.x[k]
            if x == 0:
                out[i] = 0
            elif oldest and self.history[1, k]:
                out[i] = new * x + old * self.history[0, k] + oldest * self.history[1, k]
            else:
                out[i] = x + ahead * (x - self.history[0, k])
            self.history[1, k], self.history[0, k] = self.history[0, k], x
        self.earlier_scores[:] = self.scores
        return result

    def nonzeros(self, bint latent):
        """The shape of x or of coef, and the places and values of its nonzero entries."""
        cdef int64_t count = self.member_count if latent else self.column_count, found = 0, i
        cdef const int64_t* candidates = (&self.positions[0] if latent else &self.used[0]) if count else NULL
        cdef double[::1] source = self.x if latent else self.coef
        for i in range(count):
            found += source[candidates[i]] != 0
        places, values = np.empty(found, np.int64), np.empty(found)
        cdef int64_t[::1] place = places
        cdef double[::1] value = values
        found = 0
        for i in range(count):
            if source[candidates[i]] != 0:
                place[found], value[found] = candidates[i], source[candidates[i]]
                found += 1
        return (source.shape[0],), places, values

    def stale_columns(self):
        """The working set's columns whose gradient is only an estimate."""
        cdef int64_t i
        return [self.used[i] for i in range(self.column_count) if not self.exact[self.used[i]]]

    def score(self, bint everywhere):
        """Updates the scores, of all groups or of the working set's; returns the largest of those."""
        cdef int64_t i, g
        cdef double largest = 0
        with nogil:
            for i in range(self.sets.count if everywhere else self.group_count):
                g = i if everywhere else self.working[i]
                self.scores[g] = (
                    times(self.sets.scales[g], set_length(&self.sets, &self.gradient[0], g)) if self.weights[g] else 0
                )
                largest = max(largest, self.scores[g])
        return largest

    def displacement(self, const double[::1] new):
        """The columns whose coefficients change if the working set's members become `new`, and by how much."""
        columns, changes = np.empty(self.column_count, np.int64), np.empty(self.column_count)
        cdef int64_t[::1] moving = columns
        cdef double[::1] change = changes
        cdef int64_t i, k, count = 0
        for i in range(self.member_count):
            k = self.positions[i]
            self.step[self.sets.members[k]] += (new[i] - self.x[k]) * (self.sets.factors[k] if self.sets.factors else 1)
        for i in range(self.column_count):
            moving[count], change[count] = self.used[i], self.step[self.used[i]]
            count += change[count] != 0
            self.step[self.used[i]] = 0
        return columns[:count], changes[:count]

    def exchange(self, double[::1] values):
        """Swaps `values` with the working set's members, and updates all that depends on x."""
        cdef int64_t b, g, i, k
        cdef double total
        self.norm = self.squares = 0
        for i in range(self.column_count):
            self.coef[self.used[i]] = 0
        i = 0
        for b in range(self.group_count):
            g, total = self.working[b], 0
            for k in range(self.sets.starts[g], self.sets.starts[g + 1]):
                self.x[k], values[i] = values[i], self.x[k]
                self.coef[self.sets.members[k]] += self.x[k] * (self.sets.factors[k] if self.sets.factors else 1)
                total += self.x[k] * self.x[k]
                i += 1
            self.sizes[g] = self.weights[g] * sqrt(total)
            self.norm += self.sizes[g]
        for i in range(self.column_count):
            self.squares += self.coef[self.used[i]] * self.coef[self.used[i]]
