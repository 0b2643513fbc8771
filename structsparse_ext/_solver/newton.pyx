"""Minimises a quadratic plus the penalty, given the quadratic's Hessian as a matrix. No row of X is read.

The penalty must be a sum of groups' l2 norms and members' l1 terms, with any sign constraints. It is smooth on the
support, so Newton steps solve the problem there. A step ends where members reach zero, and others enter between steps.

Each step comes from conjugate gradients, preconditioned by a Cholesky factor that is kept from one call to the next.
For single columns that factor is exact. For groups it goes stale, and is renewed once that has cost as much.
"""
cimport cython
from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from structsparse_ext._solver.cholesky cimport Cholesky
from structsparse_ext._solver.hessian cimport KeptHessian
from structsparse_ext._solver.iterate cimport factor_of
from structsparse_ext._solver.kernels cimport SS_VECTORS, Kernels, Runs, short_dot, solver_kernels
from structsparse_ext._solver.penalty cimport Curvature, Penalty, Tally, feasible_size, size_of
from structsparse_ext._solver.runtime cimport Arena

cdef const Kernels* simd = solver_kernels()

cdef enum:
    MAX_STEPS = 200
    MAX_ITERATIONS = 30  # of conjugate gradients
    ROWS_PER_ITERATION = 24  # a new factor costs as much as one iteration for every so many rows
    ROWS_PER_HOLE = 8
    LONG_TRIES = 3  # of a step that goes past the first corner
    HALVINGS = 20
    IDLE_STEPS = 4  # in a row that do not halve the error, before rounding is blamed
    UNKNOWN_TIME = 40  # nanoseconds, of an unknown's share of a step beside the products

cdef enum Step:
    FAILED
    STOPPED  # some member reached zero
    FULL

cdef double ENTRY_TIME = 0.15  # nanoseconds, to read an entry of the Hessian or the factor
cdef double DAMPING = 1e-12  # of the diagonal; along dependent columns a step then runs to the first corner
cdef double TINY = 1e-200
cdef double FORCING = 0.03  # the share of the error that a step for groups may leave
cdef double MIN_FORCING = 1e-4
cdef double STALE = 3  # the ratio by which a group's curvature may differ from the factored one


cdef inline double l2_weight(Penalty penalty, int64_t group) noexcept nogil:
    return penalty.weights[group] if size_of(&penalty.sets, group) > 1 else 0


cdef inline double l1_weight(Penalty penalty, int64_t group, int64_t position) noexcept nogil:
    if size_of(&penalty.sets, group) == 1:
        return penalty.weights[group]
    return penalty.l1_weights[position] if penalty.l1_weights else 0


cdef inline double norm_of(Penalty penalty, int64_t group, const double* x) noexcept nogil:
    cdef const double* own = x + penalty.sets.starts[group]
    return sqrt(short_dot(own, own, size_of(&penalty.sets, group)))


@cython.final
cdef class Newton:
    """It takes groups with up to `capacity` members in all."""

    def __init__(self, Penalty penalty, KeptHessian hessian):
        self.penalty = penalty
        self.hessian = hessian
        self.factor = Cholesky()
        self.arena = Arena()
        self.capacity = hessian.capacity if penalty.has_plain_norms else 0

    cdef int allocate(self) except -1 nogil:
        cdef int64_t members = self.penalty.sets.starts[self.penalty.sets.count], k
        cdef int64_t most = min(members, self.capacity), slots = min(self.penalty.width, self.hessian.capacity)
        cdef int64_t rows = 2 * most  # with the holes
        self.ridges = self.arena.doubles(slots)
        self.slopes = self.arena.doubles(slots)
        self.image = self.arena.doubles(slots)
        self.moved = self.arena.doubles(slots)
        self.parts = <Part*>self.arena.take(most * sizeof(Part))
        self.errors = self.arena.doubles(most)
        self.step = self.arena.doubles(most)
        self.left = self.arena.doubles(most)
        self.search = self.arena.doubles(most)
        self.curved = self.arena.doubles(most)
        self.change = self.arena.doubles(most)
        self.factored = self.arena.indices(rows)
        self.rows = self.arena.indices(members)
        self.row_slots = self.arena.indices(rows)
        self.row_factors = self.arena.doubles(rows)
        self.right = self.arena.doubles(rows)
        self.factored_curvatures = self.arena.doubles(self.penalty.sets.count)
        self.addresses = <const char**>self.arena.take(most * sizeof(char*))
        self.coefs = self.arena.doubles(most)
        self.gathered = self.arena.doubles(2 * self.penalty.widest)
        self.ones = self.arena.doubles(self.penalty.widest)
        for k in range(self.penalty.widest):
            self.ones[k] = 1
        self.unknowns = <Unknown*>self.arena.take(most * sizeof(Unknown))
        return 0

    cdef int minimize(self, const int64_t* groups, int64_t count, double alpha, Quadratic quadratic, double* x,
                      double precision) except -1 nogil:
        # Over these groups, whose columns are kept. x has an entry for every member, and comes in as the start.
        # Returns whether each group's optimality condition came to hold within `precision` times its threshold.
        cdef double error, best = INFINITY, started, change, share = quadratic.share
        cdef int outcome = STOPPED, idle = 0
        cdef int64_t slot, b, position
        if self.unknowns == NULL:
            self.allocate()
        self.groups, self.group_count, self.x = groups, count, x
        self.alpha = alpha / share
        self.has_ridge = quadratic.ridges != NULL
        self.gain = self.time = self.steps = 0
        for slot in range(self.hessian.count):
            self.slopes[slot] = quadratic.gradient[self.hessian.columns[slot]] / share
            self.ridges[slot] = 2 * quadratic.ridges[self.hessian.columns[slot]] / share if self.has_ridge else 0
        for b in range(count):
            for position in range(self.penalty.sets.starts[groups[b]], self.penalty.sets.starts[groups[b] + 1]):
                if change := (quadratic.origin[position] - x[position]) * factor_of(&self.penalty.sets, position):
                    self.list_row(self.slot_of(position), change, self.slopes)
        self.add_listed(self.slopes)
        while True:
            started = self.time
            error = self.list_support()
            # Until the support's own step is taken, many members seem to want in that would only leave again.
            if (outcome == FULL or error <= precision) and self.enter(precision):
                error = self.list_support()
                best = INFINITY
            idle = idle + 1 if outcome == FULL and not error < best / 2 else 0
            best = min(best, error) if outcome == FULL else INFINITY
            if error <= precision or self.steps >= MAX_STEPS or idle >= IDLE_STEPS:
                break
            self.steps += 1
            self.drop_from_factor()
            self.extend_factor()
            self.solve_system(max(precision / error / 2, min(error, FORCING) if self.is_curved else MIN_FORCING))
            outcome = self.take_step()
            self.hessian.design.team.count_work(<int64_t>((self.time - started) / ENTRY_TIME))
            if outcome == FAILED:
                break
        self.gain *= share
        return error <= precision

    # Products with the Hessian

    cdef inline int64_t slot_of(self, int64_t position) noexcept nogil:
        return self.hessian.slots[self.penalty.sets.members[position]] - 1

    cdef inline double entry(self, int64_t slot, int64_t other) noexcept nogil:
        return self.hessian.matrix[slot * self.hessian.stride + other] + (self.ridges[slot] if slot == other else 0)

    cdef inline void list_row(self, int64_t slot, double coef, double* out) noexcept nogil:
        # Once `add_listed` has run, out has gained coef times this row.
        self.addresses[self.listed] = <char*>(self.hessian.matrix + slot * self.hessian.stride)
        self.coefs[self.listed] = coef
        self.listed += 1
        if self.has_ridge:
            out[slot] += coef * self.ridges[slot]

    cdef void add_listed(self, double* out) noexcept nogil:
        cdef Runs rows = Runs(self.addresses, NULL, 0, self.listed, self.hessian.count, NULL, NULL, 0)
        simd.combine(&rows, 0, rows.count, self.coefs, 0, rows.length, out)
        self.time += ENTRY_TIME * rows.count * rows.length
        self.listed = 0

    # The support

    cdef bint enter(self, double precision) noexcept nogil:
        # Moves each zero group or member that should not be zero. Returns whether there was one.
        cdef bint has_entered = False
        cdef double threshold, norm, factor, slope, excess, curvature
        cdef int64_t b, group, position, slot
        for b in range(self.group_count):
            group = self.groups[b]
            threshold = self.alpha * l2_weight(self.penalty, group)
            norm = norm_of(self.penalty, group, self.x) if threshold else 1
            if norm == 0:
                has_entered |= self.enter_group(group, precision)
                continue
            for position in range(self.penalty.sets.starts[group], self.penalty.sets.starts[group + 1]):
                if self.x[position]:
                    continue
                slot = self.slot_of(position)
                factor = factor_of(&self.penalty.sets, position)
                slope = self.slopes[slot] * factor
                excess = feasible_size(self.penalty.positive, position, slope)
                excess -= self.alpha * l1_weight(self.penalty, group, position)
                if excess > precision * self.alpha * (self.penalty.weights[group] or 1):
                    curvature = fabs(self.entry(slot, slot)) * factor * factor + threshold / norm + TINY
                    self.x[position] = copysign(excess / curvature, slope)
                    self.gain += excess * excess / curvature / 2
                    self.list_row(slot, -self.x[position] * factor, self.slopes)
                    self.add_listed(self.slopes)
                    has_entered = True
        return has_entered

    cdef bint enter_group(self, int64_t group, double precision) noexcept nogil:
        # Along the direction of steepest descent, which is the proximal step from zero, to the best length.
        cdef int64_t first = self.penalty.sets.starts[group], size = size_of(&self.penalty.sets, group), k, other
        cdef double* direction = self.gathered + size
        cdef Curvature identity = Curvature(0, self.ones, NULL, NULL, 1)
        cdef Tally unused = Tally(1, 0, 0)
        cdef double curvature = TINY, squares, length
        for k in range(size):
            self.gathered[k] = self.slopes[self.slot_of(first + k)] * factor_of(&self.penalty.sets, first + k)
        if not self.penalty.step(group, &identity, self.alpha, self.x + first, self.gathered, &unused, direction):
            return False
        squares = short_dot(direction, direction, size)
        if not sqrt(squares) > precision * self.alpha * self.penalty.weights[group]:
            return False
        for k in range(size):
            self.gathered[k] = direction[k] * factor_of(&self.penalty.sets, first + k)
        for k in range(size):
            for other in range(size):
                length = self.gathered[k] * self.gathered[other]
                curvature += length * self.entry(self.slot_of(first + k), self.slot_of(first + other))
        length = squares / fabs(curvature)
        self.gain += length * squares / 2
        for k in range(size):
            self.x[first + k] = length * direction[k]
            self.list_row(self.slot_of(first + k), -length * self.gathered[k], self.slopes)
        self.add_listed(self.slopes)
        return True

    cdef double list_support(self) noexcept nogil:
        # Fills `unknowns`, `parts` and `errors`. Returns the largest error of a group, relative to its threshold.
        cdef double worst = 0, squares, cut, value, error
        cdef int64_t size = 0, b, group, position
        cdef const double* stds = self.hessian.design.stds
        cdef Unknown* unknown
        cdef Part* part
        self.part_count = 0
        self.is_curved = False
        for b in range(self.group_count):
            group = self.groups[b]
            part = self.parts + self.part_count
            part[0] = Part(group, size, size, 0, self.alpha * l2_weight(self.penalty, group))
            if part.threshold:
                part.norm = norm_of(self.penalty, group, self.x)
                if part.norm == 0:
                    continue
                self.is_curved = True
            squares = 0
            for position in range(self.penalty.sets.starts[group], self.penalty.sets.starts[group + 1]):
                value = self.x[position]
                cut = self.alpha * l1_weight(self.penalty, group, position)
                unknown = self.unknowns + size
                unknown.has_corner = cut > 0 or (self.penalty.positive != NULL and self.penalty.positive[position])
                if value == 0 and (unknown.has_corner or not stds[self.penalty.sets.members[position]]):
                    continue
                unknown.position = position
                unknown.slot = self.slot_of(position)
                unknown.factor = factor_of(&self.penalty.sets, position)
                unknown.direction = value / part.norm if part.norm else 0
                error = self.slopes[unknown.slot] * unknown.factor - copysign(cut, value)
                self.errors[size] = error = error - part.threshold * unknown.direction
                squares += error * error
                size += 1
            if size > part.first:
                part.stop = size
                self.part_count += 1
                error = sqrt(squares) / (self.alpha * (self.penalty.weights[group] or 1))
                worst = worst if error <= worst else error
        self.size = size
        self.time += UNKNOWN_TIME * size
        return worst

    # The factor

    cdef void clear_factor(self) noexcept nogil:
        # All the members are cleared, since a factor that has overflowed may have lost track of some.
        if self.rows:  # the lanes borrow the factor before the first step has made these
            memset(self.rows, 0, self.penalty.sets.starts[self.penalty.sets.count] * sizeof(int64_t))
        self.factor.clear()
        self.version = self.hessian.version
        self.wasted = 0

    cdef void drop_from_factor(self) noexcept nogil:
        # The members that have left the support, and the groups whose curvature has changed too much.
        cdef int64_t kept = 0, b, i, row
        cdef double ratio, work = 0
        cdef const Part* part
        memset(self.row_slots, 0, self.factor.size * sizeof(int64_t))
        for b in range(self.part_count):
            part = self.parts + b
            ratio = self.factored_curvatures[part.group] * part.norm / part.threshold if part.norm else 1
            for i in range(part.first, part.stop if 1 / STALE < ratio < STALE else part.first):
                if row := self.rows[self.unknowns[i].position]:
                    self.row_slots[row - 1] = True
        for row in range(self.factor.size):
            if self.factored[row] >= 0 and not self.row_slots[row]:
                work += <double>(self.factor.size - row) * (self.factor.size - row)
        if self.version != self.hessian.version or (
            self.wasted + work / (2.0 * self.size * self.size) > 2 + self.size // ROWS_PER_ITERATION
        ):
            self.clear_factor()
            return
        self.time += ENTRY_TIME * work
        for row in range(self.factor.size - 1, -1, -1):
            if self.factored[row] >= 0 and not self.row_slots[row]:
                self.rows[self.factored[row]] = 0
                self.factored[row] = -1
                self.factor.remove(row)
        if ROWS_PER_HOLE * self.factor.holes > self.factor.size:
            for row in range(self.factor.size):
                if self.factored[row] >= 0:
                    self.factored[kept] = self.factored[row]
                    kept += 1
                    self.rows[self.factored[row]] = kept
            self.factor.close_holes()

    cdef inline double even_curvature(self, const Part* part, const Unknown* unknown) noexcept nogil:
        # Of an unpenalised unknown, were the rows' curvatures equal; otherwise 0. Once it separates some rows, its own
        # curvature and its slope are both rounding errors, and no corner stops a step of their ratio.
        cdef double std = self.hessian.design.stds[self.penalty.sets.members[unknown.position]] * unknown.factor
        return 0 if self.penalty.weights[part.group] else self.hessian.mass * std * std

    cdef int extend_factor(self) except -1 nogil:
        # By the unknowns that it lacks.
        cdef int64_t total = self.factor.size, pending = 0, b, i, k, row
        cdef double min_pivots[SS_VECTORS]
        cdef double curvature
        cdef const double* source
        cdef const Unknown* unknown
        cdef const Part* part
        cdef double* entries
        cdef bint is_new
        if total - self.factor.holes == self.size:
            return 0
        self.factor.reserve(self.size + self.factor.holes)
        memset(self.row_slots, 0, total * sizeof(int64_t))
        memset(self.row_factors, 0, total * sizeof(double))
        for i in range(self.size):
            if row := self.rows[self.unknowns[i].position]:
                self.row_slots[row - 1] = self.unknowns[i].slot
                self.row_factors[row - 1] = self.unknowns[i].factor
        for b in range(self.part_count):
            part = self.parts + b
            curvature = part.threshold / part.norm if part.norm else 0
            is_new = True
            for i in range(part.first, part.stop):
                is_new &= not self.rows[self.unknowns[i].position]
            if is_new:
                self.factored_curvatures[part.group] = curvature
            for i in range(part.first, part.stop):
                unknown = self.unknowns + i
                if self.rows[unknown.position]:
                    continue
                self.factored[total] = unknown.position
                self.row_slots[total] = unknown.slot
                self.row_factors[total] = unknown.factor
                source = self.hessian.matrix + unknown.slot * self.hessian.stride
                entries = self.factor.pending + pending * self.factor.stride
                for row in range(total + 1):
                    entries[row] = source[self.row_slots[row]] * self.row_factors[row] * unknown.factor
                for row in range(total + 1 if self.has_ridge else 0):
                    if self.row_slots[row] == unknown.slot:
                        entries[row] += self.ridges[unknown.slot] * self.row_factors[row] * unknown.factor
                min_pivots[pending] = DAMPING * (fabs(entries[total]) + self.even_curvature(part, unknown)) + TINY
                entries[total] += 2 * min_pivots[pending] + curvature
                # A member that joins a factored group is still near zero, and so across the group's direction.
                for k in range(part.first, i + 1 if is_new else part.first):
                    entries[total - i + k] -= curvature * unknown.direction * self.unknowns[k].direction
                total += 1
                pending += 1
                self.rows[unknown.position] = total
                self.time += total * (1 + ENTRY_TIME * total / SS_VECTORS)
                if pending == SS_VECTORS:
                    self.factor.append(pending, min_pivots)
                    pending = 0
        if pending:
            self.factor.append(pending, min_pivots)
            self.time += ENTRY_TIME * total * total / 2
        return 0

    # One step

    cdef void curve(self, const double* vector, double* image, double* out) noexcept nogil:
        # `image` gets the quadratic's Hessian times the vector, by slot, and `out` the objective's, by unknown.
        cdef const Unknown* unknowns = self.unknowns
        cdef const Part* part
        cdef double along, curvature
        cdef int64_t b, i
        memset(image, 0, self.hessian.count * sizeof(double))
        for i in range(self.size):
            self.list_row(unknowns[i].slot, vector[i] * unknowns[i].factor, image)
        self.add_listed(image)
        for i in range(self.size):
            out[i] = image[unknowns[i].slot] * unknowns[i].factor
        for b in range(self.part_count if self.is_curved else 0):
            part = self.parts + b
            if part.norm:
                along = 0
                curvature = part.threshold / part.norm
                for i in range(part.first, part.stop):
                    along += unknowns[i].direction * vector[i]
                for i in range(part.first, part.stop):
                    out[i] += curvature * (vector[i] - along * unknowns[i].direction)

    cdef void solve_system(self, double share_left) noexcept nogil:
        # Fills `step` and `image`.
        cdef int64_t size = self.size, iteration, i
        cdef double goal = share_left * share_left * simd.dot(self.errors, self.errors, size)
        cdef double decrement, previous = INFINITY, curvature, length
        memcpy(self.left, self.errors, size * sizeof(double))
        memset(self.step, 0, size * sizeof(double))
        memset(self.search, 0, size * sizeof(double))
        memset(self.image, 0, self.hessian.count * sizeof(double))
        for iteration in range(MAX_ITERATIONS):
            memset(self.right, 0, self.factor.size * sizeof(double))
            for i in range(size):
                self.right[self.rows[self.unknowns[i].position] - 1] = self.left[i]
            decrement = self.factor.solve(self.right)
            self.time += size * (UNKNOWN_TIME / 2 + ENTRY_TIME * size)
            for i in range(size):
                self.search[i] *= decrement / previous
                self.search[i] += self.right[self.rows[self.unknowns[i].position] - 1]
            previous = decrement
            self.curve(self.search, self.moved, self.curved)
            curvature = simd.dot(self.search, self.curved, size)
            # Along dependent columns the objective is linear, and the factor's damping sets the length.
            length = decrement / curvature if curvature > decrement / 100 else 1
            for i in range(size):
                self.step[i] += length * self.search[i]
                self.left[i] -= length * self.curved[i]
            for i in range(self.hessian.count):
                self.image[i] += length * self.moved[i]
            self.wasted += iteration > 0
            if not (curvature > decrement / 100 and simd.dot(self.left, self.left, size) > goal):
                return

    cdef double first_corner(self) noexcept nogil:
        # Sets each unknown's `reach`, and returns the least. A group stops where it turns back past its start.
        cdef double least = INFINITY, reach, approach, value
        cdef const Part* part
        cdef Unknown* unknown
        cdef int64_t b, i
        for b in range(self.part_count):
            part = self.parts + b
            approach = 0
            for i in range(part.first, part.stop):
                approach -= self.unknowns[i].direction * self.step[i]
            reach = part.norm / approach if approach > 0 else INFINITY
            for i in range(part.first, part.stop):
                unknown = self.unknowns + i
                value = self.x[unknown.position]
                unknown.reach = reach
                if unknown.has_corner and (self.step[i] < 0 < value or value < 0 < self.step[i]):
                    unknown.reach = min(reach, -value / self.step[i])
                least = min(least, unknown.reach)
        return least

    cdef double rise_at(self, double length) noexcept nogil:
        # The change in the objective, in a form that does not cancel. Leaves the move in `change` and `moved`.
        cdef double rise = 0, along, across, new
        cdef const Unknown* unknowns = self.unknowns
        cdef const Part* part
        cdef int64_t b, i
        for i in range(self.hessian.count):
            self.moved[i] = length * self.image[i]
        for i in range(self.size):
            self.change[i] = length * self.step[i]
            if unknowns[i].reach <= length:
                new = self.x[unknowns[i].position] + self.change[i]
                self.change[i] = -self.x[unknowns[i].position]
                self.list_row(unknowns[i].slot, -new * unknowns[i].factor, self.moved)
        self.add_listed(self.moved)
        for i in range(self.size):
            rise += self.change[i] * (self.moved[unknowns[i].slot] * unknowns[i].factor / 2 - self.errors[i])
        for b in range(self.part_count if self.is_curved else 0):
            part = self.parts + b
            along = across = 0
            for i in range(part.first, part.stop if part.norm else part.first):
                along += unknowns[i].direction * self.change[i]
            for i in range(part.first, part.stop if part.norm else part.first):
                new = self.change[i] - along * unknowns[i].direction
                across += new * new
            if across:
                along = max(along + part.norm, 0)
                rise += part.threshold * across / (sqrt(along * along + across) + along)
        return rise

    cdef int take_step(self) noexcept nogil:
        # As far as the first corner, or further if it pays to set all that pass theirs to zero. Returns a `Step`.
        cdef double corner = self.first_corner(), length = min(corner, 1), rise = self.rise_at(length), further = 1
        cdef int64_t i, _tries
        if corner < 1:
            for _tries in range(LONG_TRIES):
                if further > corner and self.rise_at(further) < min(rise, 0):
                    length = further
                    break
                further /= 2
            rise = self.rise_at(length)
        for _tries in range(HALVINGS):
            if rise < 0:
                break
            length /= 2
            rise = self.rise_at(length)
        else:
            return FAILED
        for i in range(self.size):
            self.x[self.unknowns[i].position] += self.change[i]
        for i in range(self.hessian.count):
            self.slopes[i] -= self.moved[i]
        self.gain -= rise
        return STOPPED if corner <= length else FULL
