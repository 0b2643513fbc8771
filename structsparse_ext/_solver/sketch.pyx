"""A dense design in 8 bits an entry. Its products are within a proved distance of the true ones.

A matrix of bytes is its own sketch, and only float32 sums stand between its products and the true ones.
"""
cimport cython
from libc.stdint cimport int8_t, int64_t

from structsparse_ext._simd cimport SS_BOOL, SS_BYTE
from structsparse_ext._solver.kernels cimport (
    SS_BYTE_DEPTH, SS_BYTE_STRIP, SS_SKETCH_PANEL, SS_SKETCH_RANGE, SS_SKETCH_ROWS, Kernels, Runs, Sums, pieces_of,
    solver_kernels, sums_of,
)
from structsparse_ext._solver.runtime cimport Arena, Team

cdef const Kernels* simd = solver_kernels()

cdef enum:
    BUILT_AT_ONCE = 8 * SS_SKETCH_PANEL
    MAX_BYTE = 255
    MIN_STRIP = 512  # bytes of a row; shorter pieces are read slowly
    STRIPS = 4  # that the rows are cut into, if they are long enough

# In steps: an entry is off by half of one. The second term is for a float32 sum, with room for all other rounding.
cdef double ENTRY_ERROR = 0.5 + SS_SKETCH_RANGE * (SS_SKETCH_ROWS + 64) * 2.0 ** -24
# The same for a matrix of bytes, in units of the largest entry that its type can hold.
cdef double BYTE_ERROR = (SS_BYTE_DEPTH + 64) * 2.0 ** -24
cdef double TINY = 1e-300


@cython.final
cdef class Sketch:
    def __init__(self, Team team, int64_t n, int64_t d):
        self.team = team
        self.n = n
        self.d = d
        self.width = SS_SKETCH_PANEL
        self.arena = Arena()
        self.steps = self.arena.doubles(d)
        self.uncertainty = self.arena.doubles(d)
        self.vector = self.arena.floats(n)
        self.products = self.arena.doubles(pieces_of(d, SS_SKETCH_PANEL) * SS_SKETCH_PANEL)

    cdef int build(self, Runs source, bint by_rows, const double* scale) except -1 nogil:
        # Of source * scale, where the runs are all the matrix's rows or all its columns, centred.
        cdef int64_t j
        self.source = source
        self.by_rows = by_rows
        self.in_place = source.type & SS_BYTE
        if self.in_place:
            return self.borrow_bytes(scale)
        self.entries = <int8_t*>self.arena.take(pieces_of(self.d, SS_SKETCH_PANEL) * SS_SKETCH_PANEL * self.n)
        self.team.run(build_piece, <void*>self, pieces_of(self.d, BUILT_AT_ONCE), 3 * self.n * self.d)
        for j in range(self.d):
            self.steps[j] *= scale[j]
            self.uncertainty[j] = ENTRY_ERROR * self.steps[j]
        return 0

    cdef int borrow_bytes(self, const double* scale) except -1 nogil:
        cdef double error = BYTE_ERROR * (1 if self.source.type == SS_BOOL else MAX_BYTE)
        cdef int64_t j
        self.means = self.source.along if self.by_rows else self.source.shifts
        if self.by_rows:
            self.width = min(pieces_of(self.d, STRIPS * MIN_STRIP) * MIN_STRIP, SS_BYTE_STRIP)
        for j in range(self.d):
            self.steps[j] = scale[j]
            self.uncertainty[j] = error * scale[j]
        return 0

    cdef double estimate(self, const double* vector, double* out) except -1 nogil:
        # As `Design.estimate`, by Hoelder's inequality: the size is the vector's l1 norm.
        cdef Sums sums = sums_of(simd, vector, self.n)
        cdef double peak = sums.peak + TINY, norming = 1 / peak
        cdef int64_t i, j
        for i in range(self.n):
            self.vector[i] = <float>(vector[i] * norming)
        self.team.run(multiply_piece, <void*>self, pieces_of(self.d, self.width), self.n * self.d // 4)
        for j in range(self.d if self.in_place else 0):
            self.products[j] -= self.means[j] * (sums.total * norming)
        for j in range(self.d):
            out[j] = self.products[j] * peak * self.steps[j]
        return sums.absolute

    cdef void build_from(self, int64_t first) noexcept nogil:
        cdef int64_t count = min(BUILT_AT_ONCE, self.d - first)
        if self.by_rows:
            simd.sketch_rows(&self.source, first, count, self.steps, self.entries)
        else:
            simd.sketch_columns(&self.source, first, count, self.steps, self.entries)

    cdef void multiply_from(self, int64_t first) noexcept nogil:
        cdef int64_t count = min(self.width, self.d - first)
        if self.in_place and self.by_rows:
            simd.byte_rows_product(&self.source, first, count, self.vector, self.products + first)
        elif self.in_place:
            simd.byte_columns_product(&self.source, first, count, self.vector, self.products + first)
        else:
            simd.sketch_product(self.entries + first * self.n, self.vector, self.n, self.products + first)


cdef void build_piece(void* job, int64_t piece) noexcept nogil:
    (<Sketch>job).build_from(piece * BUILT_AT_ONCE)


cdef void multiply_piece(void* job, int64_t piece) noexcept nogil:
    (<Sketch>job).multiply_from(piece * (<Sketch>job).width)
