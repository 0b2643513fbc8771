"""The solver's variables and its working set. `values` always means one number for each member of that set."""
cimport cython
from libc.math cimport fabs
from libc.stdint cimport int8_t, int64_t
from libc.string cimport memchr, memset

from structsparse_ext._simd cimport ss_hash
from structsparse_ext._solver.kernels cimport Kernels, solver_kernels
from structsparse_ext._solver.penalty cimport Penalty, size_of
from structsparse_ext._solver.runtime cimport Arena

cdef const Kernels* simd = solver_kernels()


@cython.final
cdef class Iterate:
    def __init__(self, Penalty penalty, bint has_ridge):
        self.penalty = penalty
        self.sets = penalty.sets
        self.width = penalty.width
        cdef int64_t count = self.sets.count, members = self.sets.starts[count]
        self.arena = Arena()
        self.x = self.arena.doubles(members)
        self.coef = self.arena.doubles(self.width)
        if has_ridge:
            self.ridges = self.arena.doubles(self.width)
        self.nonzero = <int8_t*>self.arena.zeros(count)
        self.earlier[0] = self.arena.doubles(members)
        self.earlier[1] = self.arena.doubles(members)
        self.working = <int8_t*>self.arena.zeros(count)
        self.groups = <int64_t*>self.arena.take(count * sizeof(int64_t))
        self.starts = <int64_t*>self.arena.take((count + 1) * sizeof(int64_t))
        self.positions = <int64_t*>self.arena.take(members * sizeof(int64_t))
        self.columns = <int64_t*>self.arena.take(self.width * sizeof(int64_t))
        self.moved = <int64_t*>self.arena.take(self.width * sizeof(int64_t))
        self.changes = <double*>self.arena.take(self.width * sizeof(double))
        self.by_column = self.arena.doubles(self.width)
        self.values = <double*>self.arena.take(members * sizeof(double))
        self.candidates = <int64_t*>self.arena.take((count + 1) * sizeof(int64_t))
        self.ranked = <double*>self.arena.take(count * sizeof(double))

    cdef void start(self, const double* x) noexcept nogil:
        # Goes to zero, with the groups that x uses as the working set; `write` then takes it to x.
        cdef int64_t group, k
        for group in range(self.sets.count):
            self.nonzero[group] = False
            self.working[group] = self.penalty.weights[group] == 0
            for k in range(self.sets.starts[group], self.sets.starts[group + 1]):
                self.working[group] |= x[k] != 0
        memset(self.x, 0, self.sets.starts[self.sets.count] * sizeof(double))
        memset(self.coef, 0, self.width * sizeof(double))
        self.list_working_set()

    cdef void go_to(self, const double* x) noexcept nogil:
        # x has an entry for every member. The groups that it uses become the working set.
        cdef int64_t i
        self.start(x)
        for i in range(self.member_count):
            self.values[i] = x[self.positions[i]]
        self.write(self.values)

    cdef int64_t choose(self, const double* scores, double least, int64_t room) noexcept nogil:
        # The nonzero and unpenalised groups, and the `room` best of those that score above `least`.
        # Returns how many of those there were.
        cdef int64_t above = simd.list_above(scores, NULL, least, self.sets.count, self.candidates), found = 0, group, k
        cdef double cut = least
        for k in range(above):
            group = self.candidates[k]
            if scores[group] > least and not self.nonzero[group]:
                self.ranked[found] = scores[group]
                found += 1
        if found > room:
            cut = kth_smallest(self.ranked, found, found - room)
        for k in range(self.group_count):
            group = self.groups[k]
            self.working[group] = self.nonzero[group] | (self.penalty.weights[group] == 0)
        for k in range(above):
            self.working[self.candidates[k]] |= scores[self.candidates[k]] >= cut
        self.list_working_set()
        return found

    cdef void list_working_set(self) noexcept nogil:
        # Columns stay in the groups' own order, which reads X fastest. The groups are scattered, so that neighbours,
        # which are often correlated, do not undo each other's steps.
        cdef int64_t groups = 0, members = 0, columns = 0, group, b, k, j
        cdef const int8_t* working = self.working
        cdef const int8_t* found = <int8_t*>memchr(working, True, self.sets.count)
        while found:
            group = found - working
            found = <int8_t*>memchr(found + 1, True, self.sets.count - group - 1)
            if size_of(&self.sets, group) == 0:
                continue
            self.shuffles += 1
            b = ((ss_hash(0, self.shuffles) >> 32) * (groups + 1)) >> 32
            self.groups[groups] = group
            self.groups[groups], self.groups[b] = self.groups[b], group
            groups += 1
            for k in range(self.sets.starts[group], self.sets.starts[group + 1]):
                j = self.sets.members[k]
                if not self.by_column[j]:
                    self.by_column[j] = 1
                    self.columns[columns] = j
                    columns += 1
        for k in range(columns):
            self.by_column[self.columns[k]] = 0
        for b in range(groups):
            self.starts[b] = members
            for k in range(self.sets.starts[self.groups[b]], self.sets.starts[self.groups[b] + 1]):
                self.positions[members] = k
                members += 1
        self.starts[groups] = members
        self.group_count = groups
        self.member_count = members
        self.column_count = columns

    cdef void read(self, double* values) noexcept nogil:
        cdef int64_t i
        for i in range(self.member_count):
            values[i] = self.x[self.positions[i]]

    cdef void write(self, const double* values) noexcept nogil:
        cdef int64_t b, group, i, k
        cdef double norm = 0
        cdef bint nonzero
        for i in range(self.column_count):
            self.coef[self.columns[i]] = 0
        for b in range(self.group_count):
            group = self.groups[b]
            nonzero = False
            for i in range(self.starts[b], self.starts[b + 1]):
                k = self.positions[i]
                self.x[k] = values[i]
                self.coef[self.sets.members[k]] += values[i] * factor_of(&self.sets, k)
                nonzero |= values[i] != 0
            self.nonzero[group] = nonzero
            if nonzero and self.starts[b + 1] == self.starts[b] + 1:
                norm += self.penalty.weights[group] * fabs(values[self.starts[b]])
            elif nonzero:
                norm += self.penalty.value(group, values + self.starts[b])
        self.norm = norm
        self.sum_ridge_term()

    cdef void sum_ridge_term(self) noexcept nogil:
        cdef double total = 0
        cdef int64_t i, j
        for i in range(self.column_count if self.ridges else 0):
            j = self.columns[i]
            total += self.ridges[j] * self.coef[j] * self.coef[j]
        self.ridge_term = total

    cdef double aligned(self, const double* gradient) noexcept nogil:
        # The product of a gradient, given by column, with the coefficients of the penalised groups.
        cdef double total = 0
        cdef int64_t b, i, k
        for b in range(self.group_count):
            if self.penalty.weights[self.groups[b]] == 0:
                continue
            for i in range(self.starts[b], self.starts[b + 1]):
                k = self.positions[i]
                total += gradient[self.sets.members[k]] * factor_of(&self.sets, k) * self.x[k]
        return total

    cdef void displace(self, const double* values) noexcept nogil:
        cdef int64_t count = 0, i, j, k
        for i in range(self.member_count):
            k = self.positions[i]
            self.by_column[self.sets.members[k]] += (values[i] - self.x[k]) * factor_of(&self.sets, k)
        for i in range(self.column_count):
            j = self.columns[i]
            self.moved[count] = j
            self.changes[count] = self.by_column[j]
            count += self.by_column[j] != 0
            self.by_column[j] = 0
        self.moved_count = count

    cdef void extrapolate(self, double ahead, const double* parabola, double* values) noexcept nogil:
        # Files x as the last alpha's solution, and guesses the next. `parabola` weighs the last three, newest first;
        # it is NULL if there are fewer. Members that were lately zero go on by `ahead` times their last change.
        cdef int64_t b, i, k
        cdef double x, aligned
        for b in range(self.group_count):
            aligned = 0
            for i in range(self.starts[b], self.starts[b + 1]):
                k = self.positions[i]
                x = self.x[k]
                if x == 0:
                    values[i] = 0
                elif parabola and self.earlier[1][k] and self.earlier[0][k]:
                    values[i] = parabola[0] * x + parabola[1] * self.earlier[0][k] + parabola[2] * self.earlier[1][k]
                else:
                    values[i] = x + ahead * (x - self.earlier[0][k])
                if values[i] < 0 and self.penalty.positive and self.penalty.positive[k]:
                    values[i] = 0
                aligned += values[i] * x
                self.earlier[1][k] = self.earlier[0][k]
                self.earlier[0][k] = x
            if aligned < 0 and self.penalty.weights[self.groups[b]]:  # it would pass through zero, where it stops
                memset(values + self.starts[b], 0, (self.starts[b + 1] - self.starts[b]) * sizeof(double))


cdef double kth_smallest(double* values, int64_t count, int64_t k) noexcept nogil:
    # Hoare's selection, which reorders the values.
    cdef int64_t low = 0, high = count - 1, left, right
    cdef double pivot
    while low < high:
        pivot = values[k]
        left = low
        right = high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left += 1
                right -= 1
        if right < k:
            low = left
        if k < left:
            high = right
    return values[k]
