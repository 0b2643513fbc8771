# Exchanges of groups on a quadratic model. All of them follow in closed form from Goodnight's sweep operator.

cdef double MIN_PIVOT = 1e-10  # a column of which less is left depends on those in the model

cdef enum:
    BANNED_STEPS = 7  # for which a group that has left may not return
    MAX_LOCKED_STEPS = 3  # for which a group that has entered may not leave


ctypedef struct Forecast:
    double gain  # from adding one group
    double cost  # of then removing another


@cython.final
cdef class Exchanges:
    """The least of x @ hessian @ x / 2 - right @ x on the columns of a choice of groups.

    `tableau` is the Hessian, scaled to a unit diagonal, with `right` below it; only its lower triangle is used, and
    that is overwritten. Group g holds the columns members[starts[g]:starts[g + 1]], and those in `fixed` need no group.
    The first `chosen` groups are the choice to begin with.
    """

    cdef Team team
    cdef Arena arena
    cdef object owner
    cdef int64_t side, count, chosen
    cdef double work
    cdef double* tableau
    cdef const int64_t* starts
    cdef const int64_t* members
    cdef int64_t* order  # the groups, with the chosen ones first
    cdef int64_t* free_from  # per group: the step from which it may move again
    cdef int64_t* holders  # per column: the chosen groups that hold it
    cdef int8_t* is_swept
    cdef int64_t* moving  # scratch, with the rest
    cdef double* row
    cdef double* block

    def __init__(self, tableau, starts, members, fixed, int64_t chosen, Team team):
        cdef int64_t widest = min(2 * np.diff(starts).max() + 1, len(tableau)), group, column
        self.team = team
        self.arena = Arena()
        self.owner = [tableau, starts, members]
        self.side = len(tableau)
        self.count = len(starts) - 1
        self.chosen = chosen
        self.tableau = <double*>address(tableau, np.float64, self.side * self.side)
        self.starts = <int64_t*>address(starts, np.int64, self.count + 1)
        self.members = <int64_t*>address(members, np.int64, self.starts[self.count])
        self.order = self.arena.indices(self.count)
        self.free_from = self.arena.indices(self.count)
        self.holders = self.arena.indices(self.side)
        self.is_swept = <int8_t*>self.arena.zeros(self.side)
        self.moving = self.arena.indices(widest)
        self.row = self.arena.doubles(self.side)
        self.block = self.arena.doubles(widest * widest)
        for column in fixed:
            self.holders[column] = 1
        for group in range(self.count):
            self.order[group] = group
            self.hold(group, group < chosen)
        with nogil:
            self.settle()

    cdef inline double* entry(self, int64_t i, int64_t j) noexcept nogil:
        return self.tableau + max(i, j) * self.side + min(i, j)

    cdef inline double value(self) noexcept nogil:
        return self.tableau[self.side * self.side - 1] / 2

    cdef inline void hold(self, int64_t group, int64_t change) noexcept nogil:
        cdef int64_t member
        for member in range(self.starts[group], self.starts[group + 1]):
            self.holders[self.members[member]] += change

    cdef int sweep(self, int64_t column) except -1 nogil:
        # Takes the column into the model, or out of it.
        cdef double inverse = 1 / self.entry(column, column)[0]
        cdef int64_t i
        for i in range(self.side):
            self.row[i] = self.entry(i, column)[0]
        for i in range(self.side):
            add_multiple(self.tableau + i * self.side, -self.row[i] * inverse, self.row, i + 1)
        for i in range(self.side):
            self.entry(i, column)[0] = self.row[i] * fabs(inverse)
        self.entry(column, column)[0] = -inverse
        self.is_swept[column] = not self.is_swept[column]
        self.work += self.side * (10 + 0.1 * self.side)
        return self.team.count_work(self.side * self.side)

    cdef int settle(self) except -1 nogil:
        # Makes the model's columns those that are held, but for dependent ones.
        cdef int64_t column
        for column in range(self.side - 1):
            if self.is_swept[column] and not self.holders[column]:
                self.sweep(column)
        for column in range(self.side - 1):
            if self.holders[column] and not self.is_swept[column] and self.entry(column, column)[0] > MIN_PIVOT:
                self.sweep(column)
        return 0

    cdef Forecast forecast(self, int64_t entering, int64_t leaving) noexcept nogil:
        # It sweeps a copy of the few entries that matter. The caller holds `entering`, and `leaving` may be -1.
        cdef Forecast found = Forecast(0, 0)
        cdef int64_t size = 0, added, member, column, i, j, k
        cdef double* block = self.block
        cdef double pivot, factor, change
        for member in range(self.starts[entering], self.starts[entering + 1]):
            column = self.members[member]
            if self.holders[column] == 1:
                self.moving[size] = column
                size += 1
        added = size
        if leaving >= 0:
            for member in range(self.starts[leaving], self.starts[leaving + 1]):
                column = self.members[member]
                if self.holders[column] == 1 and self.is_swept[column]:
                    self.moving[size] = column
                    size += 1
        self.moving[size] = self.side - 1
        size += 1
        for i in range(size - 1):
            for j in range(i, size):
                block[i * size + j] = self.entry(self.moving[i], self.moving[j])[0]
        for k in range(size - 1):
            pivot = block[k * size + k]
            if not (pivot > MIN_PIVOT if k < added else pivot < 0):
                continue
            pivot = 1 / pivot
            for i in range(k + 1, size - 1):
                factor = block[k * size + i] * pivot
                for j in range(i, size):
                    block[i * size + j] -= factor * block[k * size + j]
            change = block[k * size + size - 1] * block[k * size + size - 1] * pivot / 2
            if k < added:
                found.gain += change
            else:
                found.cost -= change
        self.work += size * size * (2.5 + 0.05 * size)
        return found

    def forecasts(self):
        """For each group outside: what adding it gains, and a row of what it then costs to remove each chosen one."""
        cdef int64_t outside = self.count - self.chosen, i, j
        gains = np.empty(outside)
        costs = np.empty((outside, self.chosen))
        cdef double* gain_at = <double*>address(gains, np.float64, outside)
        cdef double* cost_at = <double*>address(costs, np.float64, outside * self.chosen)
        with nogil:
            for j in range(outside):
                self.hold(self.order[self.chosen + j], 1)
                gain_at[j] = self.forecast(self.order[self.chosen + j], -1).gain
                for i in range(self.chosen):
                    cost_at[j * self.chosen + i] = self.forecast(self.order[self.chosen + j], self.order[i]).cost
                self.hold(self.order[self.chosen + j], -1)
                self.team.count_work(self.side * self.side)
        return gains, costs

    cdef int move(self, int64_t k, int64_t step, double record) except -1 nogil:
        # Makes the best move that is allowed, if there is one. A gain above `record` lifts every ban.
        cdef bint is_full = self.chosen == k
        cdef int64_t best_in = -1, best_out = self.chosen, entering, leaving, i, j
        cdef double best = -INFINITY, net
        cdef Forecast found
        for j in range(self.chosen, self.count):
            entering = self.order[j]
            self.hold(entering, 1)
            for i in range(self.chosen if is_full else 1):
                leaving = self.order[i] if is_full else -1
                found = self.forecast(entering, leaving)
                net = found.gain - found.cost
                if net <= best or not net < INFINITY:
                    continue
                if is_full and net <= record and max(self.free_from[entering], self.free_from[leaving]) > step:
                    continue
                best = net
                best_in = j
                best_out = i if is_full else self.chosen
            self.hold(entering, -1)
            self.team.count_work(self.chosen * self.side)
        if best_in < 0:
            return False
        entering = self.order[best_in]
        leaving = self.order[best_out]
        self.order[best_in] = leaving
        self.order[best_out] = entering
        self.hold(entering, 1)
        if is_full:
            self.hold(leaving, -1)
            self.free_from[leaving] = step + 1 + BANNED_STEPS
            self.free_from[entering] = step + 1 + min(1 + step % MAX_LOCKED_STEPS, k - 1)
        else:
            self.chosen += 1
        self.settle()
        return True

    def walk(self, int64_t k, double least_gain, int64_t max_steps, double patience):
        """The best choice of up to k groups that a tabu search meets.

        It adds groups until there are k, and then makes the best exchange even if that is uphill. Groups that have
        just moved are left alone, so that it does not slide back. It stops after `patience` of work without a record.
        """
        best = np.arange(self.count)
        cdef int64_t* best_at = <int64_t*>address(best, np.int64, self.count)
        cdef int64_t size = self.chosen, step
        cdef double least = self.value(), deadline = self.work + patience
        with nogil:
            for step in range(max_steps):
                if not self.move(k, step, self.value() - least + least_gain):
                    break
                if self.value() < least - least_gain:
                    least = self.value()
                    size = self.chosen
                    memcpy(best_at, self.order, size * sizeof(int64_t))
                    deadline = self.work + patience
                elif self.work > deadline:
                    break
        return best[:size]
