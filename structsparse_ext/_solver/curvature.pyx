"""Each group's block of the quadratic model, in the form that its step needs.

A block of correlated columns is factored into its eigenbasis, if the penalty allows that. Any other gets its
diagonal, raised until a step is sure to descend. Blocks only shape the steps, so they may lag behind the weights.
"""
cimport cython
from libc.math cimport copysign, fabs, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from structsparse_ext._simd cimport ss_hash
from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.iterate cimport Iterate
from structsparse_ext._solver.kernels cimport Kernels, short_dot, solver_kernels, sums_of
from structsparse_ext._solver.penalty cimport Curvature, Penalty
from structsparse_ext._solver.runtime cimport Arena, address, copy_of

import numpy as np

cdef const Kernels* simd = solver_kernels()

cdef enum:
    MAX_FACTORED = 512  # rows or columns, whichever are fewer
    FACTORED_AT_ONCE = 100  # a larger block waits, since its factorisation costs as much as many sweeps
    SIDE_PER_SWEEP = 4  # of such a block, for each sweep that it waits
    MAX_WIDE = 1 << 22  # entries of a block with more columns than rows
    ENTRIES_AT_ONCE = MAX_FACTORED * MAX_FACTORED  # in the Gram matrices of a batch
    POWER_STEPS = 12
    PIECES = 4

cdef double FLOAT32_NOISE = 1e-6  # of a diagonal entry; adding it covers the rounding in the others
cdef double EIGENVALUE_NOISE = 1e-13  # of the largest
cdef double RANK_CUT = 1e-7
cdef double TINY = 1e-100
# A step descends if its curvature is over half the true one; the rest is a margin for the power iteration.
cdef double RELAXATION = 1.7
cdef double ROTATION_COST = 10  # per entry of the eigenvectors, in entries of a column
cdef double MAX_SLOWDOWN = 5
cdef double WORTH_A_GRAM = 3  # the largest eigenvalue of a block's correlations, from which inner steps pay

include "eigen.pxi"


@cython.final
cdef class Curvatures:
    """A block is diagonal if its columns' summed squared correlations average below about `weak_correlation`."""

    def __init__(self, Design design, Penalty penalty, Iterate iterate, double weak_correlation):
        self.design = design
        self.penalty = penalty
        self.iterate = iterate
        self.weak_correlation = weak_correlation
        self.relaxation = RELAXATION
        self.damping = FLOAT32_NOISE
        self.epoch = 1
        self.slowdown = 1
        self.largest_factored = FACTORED_AT_ONCE
        self.arena = Arena()
        if penalty.widest > 1:
            self.records = <Record*>self.arena.zeros(penalty.sets.count * sizeof(Record))
            self.pending = self.arena.indices(penalty.sets.count)
            self.vectors = self.arena.floats(PIECES * design.padded * design.outputs)
            self.numbers = self.arena.doubles(PIECES * 3 * penalty.widest)
            self.gram_room = min(penalty.sets.starts[penalty.sets.count] * penalty.widest, ENTRIES_AT_ONCE)
            self.grams = <double*>self.arena.take(self.gram_room * sizeof(double))

    cdef void restart(self, bint is_same) noexcept nogil:
        # Later steps are those of a new object. `is_same` says that the next problem has the same Hessian.
        if not is_same or self.penalty.widest > FACTORED_AT_ONCE:
            self.epoch += 1
        self.relaxation = RELAXATION
        self.largest_factored = FACTORED_AT_ONCE
        self.least_deferred = 0

    cdef void forget(self, bint diverged) noexcept nogil:
        self.epoch += 1
        if diverged:
            self.relaxation = max(0.8 * self.relaxation, 1)

    cdef void note_sweeps(self, int64_t sweeps) noexcept nogil:
        # Once all the sweeps so far have cost about as much as a factorisation would, large blocks get one too.
        if 0 < self.least_deferred <= SIDE_PER_SWEEP * sweeps and self.largest_factored < MAX_FACTORED:
            self.largest_factored = MAX_FACTORED
            self.epoch += 1

    cdef int update(self, const Hessian* hessian, Curvature* curvatures, double* values) except -1 nogil:
        # Describes the working set's groups of several members. `values` has room for one number a member.
        cdef const int64_t* starts = self.iterate.starts
        cdef int64_t b
        if self.penalty.widest == 1:
            return 0
        self.hessian = hessian
        self.pending_count = 0
        self.slowdown = 1
        for b in range(self.iterate.group_count):
            if starts[b + 1] - starts[b] > 1 and self.records[self.iterate.groups[b]].epoch != self.epoch:
                self.pending[self.pending_count] = b
                self.pending_count += 1
        if self.pending_count:
            self.compute_pending()
        for b in range(self.iterate.group_count):
            if starts[b + 1] - starts[b] > 1:
                self.describe(b, curvatures + b, values + starts[b])
        return 0

    cdef void describe(self, int64_t b, Curvature* curvature, double* values) noexcept nogil:
        cdef const Record* record = &self.records[self.iterate.groups[b]]
        cdef int64_t size = self.iterate.starts[b + 1] - self.iterate.starts[b], k
        cdef const double* variances = self.hessian.variances + self.iterate.starts[b]
        cdef double growth = sums_of(simd, variances, size).total / record.trace
        cdef double inflation = max(record.largest / self.relaxation, 1)
        if record.rank:
            for k in range(min(record.rank + 1, size)):
                values[k] = growth * record.values[k]
        else:
            for k in range(size):
                values[k] = inflation * variances[k]
            if self.form_of(size) == LARGE:
                self.slowdown = max(self.slowdown, sqrt(inflation))
        curvature[0] = Curvature(record.rank, values, record.matrix, NULL, growth)
        if record.has_gram:
            curvature.gram = record.matrix

    cdef Form form_of(self, int64_t size) noexcept nogil:
        cdef int64_t rows = self.design.n * self.design.outputs
        if size <= min(rows, self.largest_factored):
            return SQUARE
        if self.penalty.rotates and rows <= self.largest_factored and size * rows <= MAX_WIDE:
            return WIDE
        return LARGE

    cdef int compute_pending(self) except -1 nogil:
        # In batches whose Gram matrices fit the scratch, since most blocks will not keep theirs.
        cdef int64_t done = 0, entries, work, size, side, b
        while done < self.pending_count:
            self.batch = self.pending + done
            self.batch_count = entries = work = 0
            while done < self.pending_count:
                b = self.pending[done]
                size = self.iterate.starts[b + 1] - self.iterate.starts[b]
                side = min(size, self.design.n * self.design.outputs)
                if self.largest_factored < side <= MAX_FACTORED:
                    self.least_deferred = min(self.least_deferred or side, side)
                self.records[self.iterate.groups[b]].gram = NULL
                if self.form_of(size) == SQUARE:
                    if entries + size * size > self.gram_room:
                        break
                    self.records[self.iterate.groups[b]].gram = self.grams + entries
                    entries += size * size
                work += <int64_t>(size * min(size, MAX_FACTORED) * self.design.column_cost / 2)
                self.batch_count += 1
                done += 1
            self.design.team.run(measure_piece, <void*>self, min(self.batch_count, PIECES), work)
            self.complete_batch()
        return 0

    cdef void measure(self, int64_t b, int64_t piece) noexcept nogil:
        # Gives a block that is to be factored a rank, and any other its largest correlation.
        cdef Record* record = &self.records[self.iterate.groups[b]]
        cdef int64_t first = self.iterate.starts[b], size = self.iterate.starts[b + 1] - first, k, other
        cdef float* vector = self.vectors + piece * self.design.padded * self.design.outputs
        cdef double* scratch = self.numbers + piece * 3 * self.penalty.widest
        cdef double* gram = record.gram
        cdef double correlation = 0
        record.epoch = self.epoch
        record.trace = sums_of(simd, self.hessian.variances + first, size).total
        record.rank = size if self.form_of(size) == WIDE else 0
        if gram:
            self.fill_gram(first, size, vector, gram)
            for k in range(size):
                scratch[k] = 1 / gram[k * size + k]
                for other in range(k):
                    correlation += 2 * (gram[k * size + other] * scratch[k]) * (gram[k * size + other] * scratch[other])
            if self.penalty.rotates and correlation >= self.correlation_worth_rotating(size) * size:
                record.rank = size
        if not record.rank:
            record.largest = self.power_iteration(first, size, gram, vector, scratch)
            record.has_gram = gram != NULL and not self.penalty.rotates and record.largest > WORTH_A_GRAM

    cdef double correlation_worth_rotating(self, int64_t size) noexcept nogil:
        # Rotations save sweeps, but on short columns they take as long as the rest of a step.
        cdef double slowdown = 1 + ROTATION_COST * (size + ROTATION_COST) / (self.design.column_cost + 1)
        return self.weak_correlation * min(slowdown, MAX_SLOWDOWN)

    cdef int complete_batch(self) except -1 nogil:
        cdef int64_t i, b, size, side
        cdef bint factors = False
        cdef Record* record
        for i in range(self.batch_count):
            b = self.batch[i]
            record = &self.records[self.iterate.groups[b]]
            size = self.iterate.starts[b + 1] - self.iterate.starts[b]
            side = min(size, self.design.n * self.design.outputs)
            if (record.rank or record.has_gram) and record.matrix == NULL:
                record.matrix = <double*>self.arena.take(side * size * sizeof(double))
                record.values = <double*>self.arena.take((side + 1) * sizeof(double))
            if record.has_gram:
                memcpy(record.matrix, record.gram, size * size * sizeof(double))
            self.factorisations += record.rank > 0
            if record.rank and record.gram and size <= MAX_SMALL:
                factor_small(record.gram, size, record.values, record.matrix)
            else:
                factors |= record.rank > 0
        if factors:
            with gil:
                self.factor_batch()
        return 0

    cdef void fill_gram(self, int64_t first, int64_t size, float* vector, double* gram) noexcept nogil:
        cdef const Hessian* hessian = self.hessian
        cdef const int64_t* columns = hessian.columns + first
        cdef const double* multipliers = hessian.multipliers + first
        cdef const double* means = hessian.means + first
        cdef const int64_t* outputs = hessian.outputs + first
        cdef double mass, norming, entry
        cdef int64_t k, other
        for k in range(size):
            # Whatever the column's scale, the float32 vector is of order 1.
            norming = self.design.stds[columns[k]] * hessian.factors[first + k] + TINY
            entry = multipliers[k] / norming
            self.design.cached_add(columns + k, 1, &entry, hessian.weights, vector)
            if self.design.outputs == 1:
                self.design.cached_dots(columns, columns, k, vector, gram + k * size)
            for other in range(k if self.design.outputs > 1 else 0):
                gram[k * size + other] = 0
                if outputs[other] == outputs[k]:
                    self.design.cached_dots(columns + other, columns + other, 1, vector, gram + k * size + other)
            self.design.cached_clear(columns[k], vector)
            mass = hessian.masses[outputs[k]]
            for other in range(k):
                entry = hessian.unit * norming * (gram[k * size + other] * multipliers[other])
                if outputs[other] == outputs[k]:
                    entry -= mass * means[k] * means[other]
                if hessian.loadings:
                    entry -= hessian.loadings[first + k] * hessian.loadings[first + other]
                gram[k * size + other] = gram[other * size + k] = entry
            entry = hessian.variances[first + k]
            gram[k * size + k] = entry + self.damping * (entry + mass * means[k] * means[k])

    cdef void block_times(self, int64_t first, int64_t size, float* vector, double* v, double* out) noexcept nogil:
        # out = block @ v, from the columns; overwrites v. Several outputs go uncentred, which can only raise it.
        cdef const Hessian* hessian = self.hessian
        cdef const int64_t* columns = hessian.columns + first
        cdef double drift = 0
        cdef int64_t k
        for k in range(size):
            drift += hessian.means[first + k] * v[k]
            v[k] *= hessian.multipliers[first + k]
        self.design.cached_add(columns, size, v, hessian.weights, vector)
        self.design.cached_dots(columns, columns, size, vector, out)
        memset(vector, 0, self.design.padded * self.design.outputs * sizeof(float))
        for k in range(size):
            out[k] *= hessian.unit * hessian.multipliers[first + k]
            if self.design.outputs == 1:
                out[k] -= hessian.masses[0] * hessian.means[first + k] * drift

    cdef double power_iteration(self, int64_t first, int64_t size, const double* gram, float* vector,
                                double* scratch) noexcept nogil:
        # The largest eigenvalue of the block's correlations, roughly. `gram` is the block, or NULL.
        cdef double* norming = scratch
        cdef double* probe = scratch + size
        cdef double* image = probe + size
        cdef double length, noise
        cdef int64_t k, _steps
        for k in range(size):
            noise = (ss_hash(0, k) >> 11) * 2.0 ** -53
            norming[k] = 1 / sqrt(self.hessian.variances[first + k])
            image[k] = noise - 0.25
        for _steps in range(POWER_STEPS):
            length = sqrt(simd.dot(image, image, size))
            if not length > 0:
                return 1
            for k in range(size):
                probe[k] = image[k] / length * norming[k]
            if gram:
                simd.expand(gram, size, size, probe, image)
            else:
                self.block_times(first, size, vector, probe, image)
            for k in range(size):
                image[k] *= norming[k]
        return sqrt(simd.dot(image, image, size))

    cdef int factor_batch(self) except -1:
        cdef int64_t i, b, size
        by_size = {}
        for i in range(self.batch_count):
            b = self.batch[i]
            size = self.iterate.starts[b + 1] - self.iterate.starts[b]
            if self.records[self.iterate.groups[b]].rank:
                if self.form_of(size) == WIDE:
                    self.factor_wide(b)
                elif size > MAX_SMALL:
                    by_size.setdefault(size, []).append(b)
        for size, places in by_size.items():
            self.factor_alike(places, size)
        return 0

    cdef int factor_alike(self, list places, int64_t size) except -1:
        cdef int64_t count = len(places), area = size * size, i, k, entry
        cdef Record* record
        grams = np.empty((count, size, size))
        cdef double* entries = <double*>address(grams, np.float64, count * area)
        for i in range(count):
            memcpy(entries + i * area, self.records[self.iterate.groups[places[i]]].gram, area * sizeof(double))
        eigenvalues, eigenvectors = map(np.ascontiguousarray, np.linalg.eigh(grams))
        cdef const double* values = <double*>address(eigenvalues, np.float64, count * size)
        cdef const double* vectors = <double*>address(eigenvectors, np.float64, count * area)
        for i in range(count):
            record = &self.records[self.iterate.groups[places[i]]]
            for k in range(size):
                record.values[k] = max(values[k], EIGENVALUE_NOISE * values[size - 1])
                for entry in range(size):
                    record.matrix[k * size + entry] = vectors[entry * size + k]
            values += size
            vectors += area
        return self.design.team.count_work(count * area * size)

    cdef int factor_wide(self, int64_t b) except -1:
        # A block with more columns than rows, through the rows' Gram matrix.
        cdef const Hessian* hessian = self.hessian
        cdef Record* record = &self.records[self.iterate.groups[b]]
        cdef int64_t first = self.iterate.starts[b], size = self.iterate.starts[b + 1] - first, k
        cdef int64_t outputs = self.design.outputs, padded = self.design.padded, length = outputs * padded
        cdef double norming, coef
        cached = np.zeros((size, outputs, padded), np.float32)
        cdef float* entries = <float*>address(cached, np.float32, size * length)
        normings = np.empty(size)
        for k in range(size):
            normings[k] = norming = self.design.stds[hessian.columns[first + k]] * hessian.factors[first + k] + TINY
            coef = hessian.multipliers[first + k] / norming
            self.design.cached_add(hessian.columns + first + k, 1, &coef, NULL, entries + k * length)
        block = cached * normings[:, None, None]
        means = copy_of(hessian.means + first, size, np.float64)
        block[np.arange(size), copy_of(hessian.outputs + first, size, np.int64)] -= means[:, None]
        if hessian.weights:
            block *= np.sqrt(copy_of(hessian.weights, length, np.float32)).reshape(outputs, padded)
        block = block[:, :, :self.design.n].reshape(size, -1) * sqrt(hessian.unit)
        values, vectors = np.linalg.eigh(block.T @ block)
        floor = RANK_CUT * values.max() + TINY
        kept = values > floor
        rest = floor + 2 * max([ridge_of(hessian, i) * hessian.factors[i] ** 2 for i in range(first, first + size)])
        rows = np.ascontiguousarray((block @ (vectors[:, kept] / np.sqrt(values[kept]))).T)
        values = np.append(values[kept] + rest, rest)
        record.rank = len(rows)
        record.largest = 1
        memcpy(record.values, address(values, np.float64, record.rank + 1), values.nbytes)
        memcpy(record.matrix, address(rows, np.float64, record.rank * size), rows.nbytes)
        return self.design.team.count_work(size * length * length)


cdef void measure_piece(void* job, int64_t piece) noexcept nogil:
    cdef int64_t i = piece
    while i < (<Curvatures>job).batch_count:
        (<Curvatures>job).measure((<Curvatures>job).batch[i], piece)
        i += PIECES
