"""A Cholesky factor that follows its matrix as unknowns come and go, for a cost of size**2 each."""
cimport cython
from libc.math cimport hypot, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from structsparse_ext._solver.kernels cimport SS_VECTORS, Kernels, Runs, pieces_of, short_dot, solver_kernels
from structsparse_ext._solver.runtime cimport Arena

cdef const Kernels* simd = solver_kernels()

cdef enum:
    BLOCK = 8  # rows whose triangle is solved one number at a time


@cython.final
cdef class Cholesky:
    """The matrix is upper.T @ upper. An unknown that is removed leaves a hole, which every solution has as 0."""

    cdef int reserve(self, int64_t capacity) except -1 nogil:
        if capacity > self.stride:
            with gil:
                grow(self, capacity)
        return 0

    cdef void clear(self) noexcept nogil:
        self.size = self.holes = 0

    cdef bint append(self, int64_t count, const double* min_pivots) noexcept nogil:
        # Takes `count` new rows of the matrix, as far as its diagonal, from `pending`. A pivot is raised to its
        # minimum, and the result says whether none had to be.
        cdef double* rows[SS_VECTORS]
        cdef int64_t size = self.size, new, other, at, i
        cdef bint is_definite = True
        cdef double pivot
        for new in range(count):
            rows[new] = self.pending + new * self.stride
        self.substitute(rows, count)
        for new in range(count):
            for other in range(new):
                at = size + other
                rows[new][at] = (rows[new][at] - simd.dot(rows[new], rows[other], at)) * self.inverses[at]
            at = size + new
            pivot = rows[new][at] - simd.dot(rows[new], rows[new], at)
            if not pivot > min_pivots[new]:
                pivot = min_pivots[new]
                is_definite = False
            rows[new][at] = sqrt(pivot)
            self.inverses[at] = 1 / rows[new][at]
        for i in range(size + count):
            for new in range(max(i - size, 0), count):
                self.upper[i * self.stride + size + new] = rows[new][i]
        self.size += count
        return is_definite

    cdef void remove(self, int64_t index) noexcept nogil:
        # Its row is rotated into those below it.
        cdef double* gone = self.upper + index * self.stride
        cdef double* row
        cdef double length
        cdef int64_t i
        for i in range(index + 1, self.size):
            if self.inverses[i] and gone[i]:
                row = self.upper + i * self.stride
                length = hypot(row[i], gone[i])
                simd.rotate(row + i + 1, gone + i + 1, self.size - i - 1, row[i] / length, gone[i] / length)
                row[i] = length
                self.inverses[i] = 1 / length
        self.inverses[index] = 0
        self.holes += 1
        while self.size and self.inverses[self.size - 1] == 0:
            self.size -= 1
            self.holes -= 1

    cdef void close_holes(self) noexcept nogil:
        # The other unknowns keep their order.
        cdef int64_t kept = 0, filled, i, j
        for i in range(self.size):
            if self.inverses[i] == 0:
                continue
            filled = kept
            for j in range(i, self.size):
                self.upper[kept * self.stride + filled] = self.upper[i * self.stride + j]
                filled += self.inverses[j] != 0
            self.inverses[kept] = self.inverses[i]
            kept += 1
        self.size = kept
        self.holes = 0

    cdef void substitute(self, double** rights, int64_t count) noexcept nogil:
        # Solves upper.T @ y = right in place, for each of `count` right sides.
        cdef int64_t size = self.size
        cdef Runs rows = Runs(NULL, <char*>self.upper, self.stride * sizeof(double), size, size, NULL, NULL, 0)
        cdef double* negated[SS_VECTORS]
        cdef const double* row
        cdef int64_t block, first, stop, v, i, j
        cdef double entry
        for v in range(count):
            negated[v] = self.negated + v * self.stride
        for block in range(pieces_of(self.size, BLOCK)):
            first = block * BLOCK
            stop = min(first + BLOCK, self.size)
            for i in range(first, stop):
                row = self.upper + i * self.stride
                for v in range(count):
                    entry = rights[v][i] * self.inverses[i]
                    rights[v][i] = entry
                    negated[v][i] = -entry
                    for j in range(i + 1, stop):
                        rights[v][j] -= entry * row[j]
            if count == 1:
                simd.combine(&rows, first, stop, negated[0], stop, self.size, rights[0])
            else:
                simd.combine_several(&rows, first, stop, <const double**>negated, stop, self.size, count, rights)

    cdef double solve(self, double* right) noexcept nogil:
        # In place. Returns the product of the right side and the solution, which is Newton's decrement.
        cdef Runs rows = Runs(NULL, NULL, self.stride * sizeof(double), self.size, 0, NULL, NULL, 0)
        cdef double* known = self.negated
        cdef int64_t block, first, stop, i
        self.substitute(&right, 1)
        cdef double decrement = simd.dot(right, right, self.size)
        for block in range(pieces_of(self.size, BLOCK) - 1, -1, -1):
            first = block * BLOCK
            stop = min(first + BLOCK, self.size)
            rows.base = <char*>(self.upper + stop)
            rows.length = self.size - stop
            simd.dots(&rows, first, stop, right + stop, known)
            for i in range(stop - 1, first - 1, -1):
                known[i] += short_dot(self.upper + i * self.stride + i + 1, right + i + 1, stop - i - 1)
                right[i] = (right[i] - known[i]) * self.inverses[i]
        return decrement


cdef int grow(Cholesky factor, int64_t capacity) except -1:
    # This is apart from `reserve`, since a function that has a Python local takes the GIL on every return.
    # An odd number of cache lines to a row keeps a column from crowding a few of the cache's sets.
    cdef int64_t stride = (pieces_of(max(capacity, factor.stride * 5 // 4), BLOCK) | 1) * BLOCK, i
    cdef Arena arena = Arena()
    cdef double* upper = <double*>arena.take(stride * stride * sizeof(double))
    cdef double* inverses = arena.doubles((1 + 2 * SS_VECTORS) * stride)
    for i in range(factor.size):
        memcpy(upper + i * stride + i, factor.upper + i * factor.stride + i, (factor.size - i) * sizeof(double))
        inverses[i] = factor.inverses[i]
    factor.arena = arena
    factor.stride = stride
    factor.upper = upper
    factor.inverses = inverses
    factor.pending = inverses + stride
    factor.negated = factor.pending + SS_VECTORS * stride
    return 0
