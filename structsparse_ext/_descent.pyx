"""Block coordinate descent, with Anderson acceleration, on a quadratic model plus a group penalty.

With D = x - x0, V the centred columns of the members, and W the rows' weights, it minimises

    -g0 @ D + (V @ D) @ W @ (V @ D) / 2 + ridge * norm(D summed by column)**2 + sum(thresholds * norm(x_g))

Each block is minimised exactly, for the curvature that `Curvatures` holds for it.
"""
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport fabs, sqrt
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy, memset

from structsparse_ext._block cimport dot, shrink_block
from structsparse_ext._columns cimport LOOKAHEAD, Column, Columns
from structsparse_ext._iterate cimport Iterate
from structsparse_ext._simd cimport Run, select_kernels, ss_kernels

import numpy as np

cdef const ss_kernels* simd = select_kernels()

cdef enum:
    MEMORY = 8  # iterates that Anderson acceleration combines
    WORK_BETWEEN_SIGNAL_CHECKS = 1 << 24


cdef class Curvatures:
    """Per group: eigenvalues, one more for all other directions, and the eigenvectors as rows.

    A diagonal curvature has no eigenvectors and no extra value; its rank is stored as 0.
    """

    cdef uintptr_t[:, ::1] table
    cdef list owners

    def __init__(self, int64_t count):
        self.table, self.owners = np.zeros((count, 2), np.uintp), []

    def store(self, const int64_t[::1] groups, records, int64_t rank):
        cdef int64_t k, length = records.shape[1]
        cdef const double[::1] padded = np.concatenate([records.ravel(), np.zeros(3)])  # for `expand`
        self.owners.append(padded)
        for k in range(groups.shape[0]):
            self.table[groups[k], 0], self.table[groups[k], 1] = <uintptr_t>&padded[k * length], rank


cdef inline double long_dot(const double* a, const double* b, int64_t count) noexcept nogil:
    cdef double total
    simd.dots(<Run*>&a, NULL, 1, False, b, count, &total)
    return total


@cython.final
cdef class Anderson:
    """Combines the last iterates so that their residuals cancel as far as they can."""

    cdef int64_t size, length, count
    cdef double[:, ::1] residuals, images
    cdef double gram[MEMORY][MEMORY]

    def __init__(self, int64_t size, int64_t length):
        self.size, self.length, self.count = size, length, 0
        self.residuals, self.images = np.empty((MEMORY, size)), np.empty((MEMORY, length))

    cdef double* next_residual(self) noexcept nogil:
        return &self.residuals[self.count % MEMORY, 0]

    cdef bint propose(self, const double* image, double* out) noexcept nogil:
        cdef int64_t slot = self.count % MEMORY, held = min(self.count + 1, MEMORY), i, j, k
        cdef Run runs[MEMORY]
        cdef double system[MEMORY][MEMORY]
        cdef double mix[MEMORY]
        cdef double total = 0, factor
        memcpy(&self.images[slot, 0], image, self.length * sizeof(double))
        self.count += 1
        for i in range(held):
            runs[i] = <Run>&self.residuals[i, 0]
        simd.dots(runs, NULL, held, False, &self.residuals[slot, 0], self.size, self.gram[slot])
        for i in range(held):
            self.gram[i][slot], mix[i] = self.gram[slot][i], 1
        memcpy(system, self.gram, sizeof(system))
        for i in range(held):
            system[i][i] += 1e-10 * self.gram[i][i]
            if held < 2 or not system[i][i] > 0:
                return False
            for j in range(i + 1, held):
                factor = system[j][i] / system[i][i]
                mix[j] -= factor * mix[i]
                for k in range(i, held):
                    system[j][k] -= factor * system[i][k]
        for i in range(held - 1, -1, -1):
            mix[i] = (mix[i] - dot(&system[i][i] + 1, &mix[i] + 1, held - 1 - i)) / system[i][i]
            total += mix[i]
        for i in range(held):
            mix[i], runs[i] = mix[i] / total, <Run>&self.images[i, 0]
        memset(out, 0, self.length * sizeof(double))
        simd.combine(runs, NULL, held, False, mix, NULL, self.length, out)
        return True


@cython.final
cdef class Model:
    """The model on an iterate's working set, whose b-th group holds the members starts[b]:starts[b + 1].

    Design column j is multipliers[j] * cache[j] - means[j], and spreads[j] is its size. The weights are
    `row_weights`, or `mass` / n if that is None. A state is x, then W @ (uncentred V) @ D.

    With `covariances`, cache[j] is instead column j of the design's Gram matrix, and a state ends with that times D.
    """

    cdef Columns cache
    cdef Curvatures curvatures
    cdef const int64_t* groups
    cdef int64_t* starts
    cdef int64_t* columns
    cdef double* thresholds
    cdef double* x0
    cdef double* g0
    cdef double* multipliers
    cdef double* means
    cdef double* spreads
    cdef double* factors
    cdef Column* members
    cdef const double[::1] row_weights
    cdef double[::1] moved, inverse_weights
    cdef double[:, ::1] scratch
    cdef object owner
    cdef int64_t n, size, count, work
    cdef double mass, ridge, loss, drift, estimate
    cdef bint covariances

    def __init__(self, Iterate iterate, Columns cache, Curvatures curvatures, double alpha,
                 const double[::1] multipliers, const double[::1] means, const double[::1] spreads,
                 row_weights, double mass, double ridge, double loss, bint covariances=False):
        self.covariances = covariances
        self.cache, self.curvatures, self.groups = cache, curvatures, &iterate.working[0]
        self.row_weights, self.mass, self.ridge, self.loss = row_weights, mass, ridge, loss
        self.n, self.size, self.count = cache.n, iterate.member_count, iterate.group_count
        cdef int64_t size = self.size + LOOKAHEAD, b, g, i, j, k, widest = 0
        cdef double[:, ::1] arrays = np.empty((12, size))
        self.owner = iterate, arrays
        self.starts, self.columns = <int64_t*>&arrays[0, 0], <int64_t*>&arrays[1, 0]
        self.members = <Column*>&arrays[9, 0]  # three rows
        self.thresholds, self.x0, self.g0, self.multipliers = &arrays[2, 0], &arrays[3, 0], &arrays[4, 0], &arrays[5, 0]
        self.means, self.spreads, self.factors = &arrays[6, 0], &arrays[7, 0], &arrays[8, 0]
        self.starts[0] = 0
        for b in range(self.count):
            g = self.groups[b]
            self.starts[b + 1] = self.starts[b] + iterate.sets.starts[g + 1] - iterate.sets.starts[g]
            self.thresholds[b], widest = alpha * iterate.weights[g], max(widest, self.starts[b + 1] - self.starts[b])
        for i in range(self.size):
            k = iterate.positions[i]
            j = self.columns[i] = iterate.sets.members[k]
            self.factors[i] = iterate.sets.factors[k] if iterate.sets.factors else 1
            self.x0[i], self.g0[i], self.members[i] = iterate.x[k], iterate.gradient[j] * self.factors[i], cache.at(j)
            self.multipliers[i], self.means[i] = multipliers[j] * self.factors[i], means[j] * self.factors[i]
            self.spreads[i] = spreads[j] * self.factors[i]
        for i in range(self.size, size):  # the next sweep's first columns, for prefetching
            self.members[i] = self.members[i - self.size]
        self.scratch = np.empty((5, widest + 4))
        if ridge:
            self.moved = np.zeros(cache.table.shape[0])
        if row_weights is not None:
            self.inverse_weights = np.empty(self.n)
            for k in range(self.n):
                self.inverse_weights[k] = 1 / self.row_weights[k] if self.row_weights[k] > 0 else 0

    def descend(self, const double[::1] start, double target, int64_t most_sweeps, bint accelerate=True):
        """From the better of x0 and `start`, until the model's estimated duality gap is at most `target`.

        Returns x, the number of sweeps and "done", "unfinished" or "diverged" (the curvatures are too small).
        """
        cdef int64_t size = self.size, length = size + self.n, sweeps = 0, b
        buffer = np.zeros((2, length))
        cdef double[:, ::1] states = buffer
        cdef double* state = &states[0, 0]
        cdef double* other = &states[1, 0]
        cdef Anderson anderson = Anderson(size, length)
        cdef double value, trial
        cdef bint diverged = False
        with nogil:
            memcpy(state, self.x0, size * sizeof(double))
            value = self.value(state)
            if start is not None:
                memcpy(other, state, size * sizeof(double))
                for b in range(self.count):
                    self.move(other, b, &start[self.starts[b]], NULL)
                trial = self.value(other)
                if trial < value:
                    state, other, value = other, state, trial
            while True:
                self.sweep(state, anderson.next_residual())
                sweeps += 1
                trial = self.value(state)
                diverged = not trial <= value + 1e-12 * (self.loss + fabs(value))
                if diverged or self.estimate <= target or sweeps >= most_sweeps:
                    break
                value = trial
                if accelerate and anderson.propose(state, other):
                    trial = self.value(other)
                    if trial <= value + 1e-15 * fabs(value):
                        state, other, value = other, state, trial
        outcome = "diverged" if diverged else "done" if self.estimate <= target else "unfinished"
        return buffer[0 if state == &states[0, 0] else 1, :size], sweeps, outcome

    cdef void track(self, const double* x) noexcept nogil:
        # The sums over D that the gradient needs beside the state.
        cdef int64_t k
        self.drift = 0
        for k in range(self.size):
            self.drift += self.means[k] * (x[k] - self.x0[k])
        if self.ridge:
            for k in range(self.size):
                self.moved[self.columns[k]] = 0
            for k in range(self.size):
                self.moved[self.columns[k]] += self.factors[k] * (x[k] - self.x0[k])

    cdef double value(self, const double* x) noexcept nogil:
        cdef const double* rows = x + self.size
        cdef double total = 0
        cdef double sums[3]
        cdef int64_t b, k
        self.track(x)
        for k in range(self.size):
            total -= self.g0[k] * (x[k] - self.x0[k])
        for k in range(self.size if self.ridge else 0):
            total += self.ridge * self.factors[k] * (x[k] - self.x0[k]) * self.moved[self.columns[k]]
        for b in range(self.count):
            k = self.starts[b]
            total += self.thresholds[b] * sqrt(dot(x + k, x + k, self.starts[b + 1] - k))
        if self.covariances:
            sums[1] = 0
            for k in range(self.size):
                sums[1] += self.multipliers[k] * (x[k] - self.x0[k]) * rows[self.columns[k]]
        elif self.row_weights is None:
            sums[1] = long_dot(rows, rows, self.n) * self.n / self.mass
        else:
            simd.moments_down(<Run>rows, False, self.n, 0, 1, &self.inverse_weights[0], NULL, sums)
        return total + (sums[1] - self.mass * self.drift * self.drift) / 2

    cdef void move(self, double* x, int64_t b, const double* new, double* residual) noexcept nogil:
        cdef int64_t first = self.starts[b], count = self.starts[b + 1] - first, k
        cdef double* coefs = &self.scratch[4, 0]
        cdef double change, uniform = 1 if self.covariances or self.row_weights is not None else self.mass / self.n
        cdef bint changed = False
        for k in range(count):
            change = new[k] - x[first + k]
            changed |= change != 0
            x[first + k], coefs[k] = new[k], change * self.multipliers[first + k] * uniform
            self.drift += self.means[first + k] * change
            if residual:
                residual[first + k] = change * self.spreads[first + k]
            if self.ridge:
                self.moved[self.columns[first + k]] += self.factors[first + k] * change
        if changed:
            self.cache.add(
                self.members + first, count, coefs,
                NULL if self.row_weights is None else &self.row_weights[0], x + self.size,
            )

    cdef int sweep(self, double* x, double* residual) except -1 nogil:
        cdef double* gradient = &self.scratch[0, 0]
        cdef double* new = &self.scratch[1, 0]
        cdef double worst = 1, penalty = 0, aligned = 0, gain = 0, threshold, length, pull
        cdef int64_t b, k, first, count
        self.track(x)
        for b in range(self.count):
            first, count, threshold = self.starts[b], self.starts[b + 1] - self.starts[b], self.thresholds[b]
            if self.covariances:
                for k in range(count):
                    gradient[k] = x[self.size + self.columns[first + k]]
            else:
                self.cache.dots(self.members + first, count, x + self.size, gradient)
            for k in range(count):
                gradient[k] = (
                    self.g0[first + k] - self.multipliers[first + k] * gradient[k]
                    + self.mass * self.means[first + k] * self.drift
                )
            for k in range(count if self.ridge else 0):
                gradient[k] -= 2 * self.ridge * self.factors[first + k] * self.moved[self.columns[first + k]]
            length, pull = sqrt(dot(x + first, x + first, count)), sqrt(dot(gradient, gradient, count))
            if length == 0 and pull <= threshold:
                memset(residual + first, 0, count * sizeof(double))
                continue
            self.minimise_block(b, x + first, gradient, length, new)
            if threshold > 0:
                worst = max(worst, pull / threshold)
                penalty += threshold * length
                aligned += dot(gradient, x + first, count)
            else:
                gain += dot(gradient, new, count) - dot(gradient, x + first, count)
            self.move(x, b, new, residual)
            self.work += count * (self.members[first].count + 16)
            if self.work > WORK_BETWEEN_SIGNAL_CHECKS:
                self.work = 0
                with gil:
                    PyErr_CheckSignals()
        # The gap of the rescaled residual, from each block's gradient as the sweep found it.
        self.estimate = penalty - aligned / worst + (1 - 1 / worst) * (1 - 1 / worst) * self.loss + gain
        return 0

    cdef void minimise_block(self, int64_t b, const double* x, const double* gradient, double length,
                             double* new) noexcept nogil:
        cdef int64_t count = self.starts[b + 1] - self.starts[b], k
        cdef int64_t rank = self.curvatures.table[self.groups[b], 1]
        cdef const double* values = <double*>self.curvatures.table[self.groups[b], 0]
        cdef const double* vectors = values + rank + 1
        cdef double* u = &self.scratch[2, 0]
        cdef double* inside = &self.scratch[3, 0]
        cdef double threshold = self.thresholds[b], outside = 0
        if rank == 0:
            for k in range(count):
                new[k] = values[k] * x[k] + gradient[k]
            if not shrink_block(new, values, count, threshold, &length):
                memset(new, 0, count * sizeof(double))
            return
        project(vectors, rank, count, x, u)
        project(vectors, rank, count, gradient, inside)
        for k in range(rank):
            u[k], inside[k] = values[k] * u[k] + inside[k], values[rank] * u[k] + inside[k]
        if rank < count:  # what lies outside the eigenvectors is one more coordinate
            simd.expand(vectors, rank, count, inside, new)
            for k in range(count):
                inside[k] = values[rank] * x[k] + gradient[k] - new[k]
            u[rank] = outside = sqrt(dot(inside, inside, count))
        if not shrink_block(u, values, rank + (rank < count), threshold, &length):
            memset(new, 0, count * sizeof(double))
            return
        simd.expand(vectors, rank, count, u, new)
        for k in range(count if outside else 0):
            new[k] += inside[k] * (u[rank] / outside)


cdef inline void project(
    const double* vectors, int64_t rank, int64_t count, const double* v, double* out
) noexcept nogil:
    cdef Run runs[20]
    cdef int64_t first, k
    for first in range(0, rank, 20):
        for k in range(min(20, rank - first)):
            runs[k] = <Run>(vectors + (first + k) * count)
        simd.dots(runs, NULL, min(20, rank - first), False, v, count, out + first)
