"""A dense design, in any order. It holds up to three things beside X, each only once it is needed:

- the columns that have been swept, in float32;
- float64 copies of the columns in use, where X does not hold them contiguously;
- a sketch of all of X in 8 bits, for screening.

A matrix of bytes has only the copies, which are bytes too. The sweeps read those, or its own contiguous columns.
"""
cimport cython
from libc.math cimport fabs, frexp, ldexp, rint, sqrt
from libc.stdint cimport int64_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy, memset

from structsparse_ext._matrix cimport Matrix, View, entry, item_size, read
from structsparse_ext._simd cimport SS_BYTE, SS_FLOAT32, SS_FLOAT64, ss_item_size
from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.kernels cimport (
    SS_FLOAT_PADDING, SS_VECTORS, ByteCache, Kernels, Runs, pieces_of, solver_kernels,
)
from structsparse_ext._solver.rows cimport dense_by_rows
from structsparse_ext._solver.runtime cimport Arena, Task, Team, address
from structsparse_ext._solver.sketch cimport Sketch

import numpy as np

cdef const Kernels* simd = solver_kernels()

cdef extern from "compiler.h" nogil:
    void PREFETCH_FAR(const void* address)

include "products.pxi"

cdef enum:
    TILE_COLUMNS = 8  # gathered together, since neighbours share cache lines
    TILE_ROWS = 256
    ROWS_AHEAD = 16  # no processor foresees a stride of a whole row
    LINE_ENTRIES = 8  # of float64, in a cache line
    GATHER_COST = 8  # of one column of a row-major matrix, in columns of a pass over its rows
    BYTE_GATHER_COST = 24
    SKETCH_COST = 6  # columns of the sketch that are read in the time of one of X
    IDLE_PRODUCTS = 4
    MIN_CHECKS = 4  # that repay building the sketch

cdef double NEAR_ORIGIN = 2  # spreads; a column whose mean is nearer is cached without a shift
cdef double SPARSE_COPY_COST = 3  # it makes a product with one vector as it does with eight
cdef double PRODUCT_TIME = 0.03  # nanoseconds, of a multiplication for a Gram matrix
cdef double TILE_TIME = 1  # of an entry that is gathered for it
cdef double MAX_BYTE_SCALE = 1e9  # more takes rows of next to no weight, and they must not overflow

cdef enum Form:  # of a column's values
    WIDE  # float64
    NARROW  # float32 or bytes
    STRIDED  # only the matrix has them
    FORMS

cdef struct Column:
    # The design's column is (values - shift) * factor, exactly.
    const char* values  # contiguous; NULL if only the matrix has it
    double shift, factor
    int64_t last_use  # in the count of products
    bint narrow
    bint copied  # `values` is ours
    bint filled  # the cache has it,
    bint exact  # without rounding


@cython.final
cdef class DenseDesign(Design):
    """(X - means) * scale. At most `most_copies` columns are copied, and `sketched` allows the sketch."""

    cdef View X
    cdef const double* means
    cdef const double* scale
    cdef bint by_rows, by_columns, sketched, bytes
    cdef int64_t gather_cost
    cdef Column* columns
    cdef float** cached
    cdef ByteCache byte_cache  # `cached`, where it points to bytes
    cdef int64_t* heights  # a cached column is zero from there on, as in a triangular matrix
    cdef bint ragged
    cdef int64_t products, last_reclaimed
    cdef double* cache_shifts  # a cached column is (x - cache_shift) * cache_scale
    cdef double* cache_scales
    cdef int64_t copies_left
    cdef int64_t gathered  # columns, since the last pass over the rows
    cdef const char** spare_copies
    cdef int64_t spare_count
    cdef Sketch sketch
    cdef Design sparse_copy  # once `for_passes` has made one
    # Scratch.
    cdef double* row_sums
    cdef int64_t* listed
    cdef int64_t listed_count
    cdef const char** addresses
    cdef double* shifts
    cdef double* numbers
    cdef double* partials
    cdef double* several  # `numbers` for each of SS_VECTORS, and then their `partials`
    cdef Arena tile_arena
    cdef double* tile
    cdef int64_t tile_columns
    cdef readonly int64_t row_passes, sketch_passes

    def __init__(self, Matrix X, means, scale, stds, Team team, int64_t most_copies, bint sketched):
        super().__init__(X.view.n, stds, team)
        self.owner += [X, means, scale]
        self.X = X.view
        self.means = <double*>address(means, np.float64, self.d)
        self.scale = <double*>address(scale, np.float64, self.d)
        self.by_columns = self.X.row_stride == item_size(&self.X) or self.n == 1
        self.by_rows = self.X.column_stride == item_size(&self.X) and not self.by_columns
        self.sketched = sketched and (self.by_rows or self.by_columns)
        self.bytes = self.X.type & SS_BYTE
        if self.bytes and not self.by_columns:  # few of them are copied, so even rows with gaps are worth a pass
            self.by_rows |= llabs(self.X.column_stride) < llabs(self.X.row_stride)
        self.gather_cost = BYTE_GATHER_COST if self.bytes else GATHER_COST
        self.column_cost = self.padded
        self.has_gram = True
        self.has_panels = not self.bytes
        self.bytes_of_data = <double>self.n * self.d * item_size(&self.X)
        self.heights = self.arena.indices(self.d)
        self.copies_left = most_copies
        self.columns = <Column*>self.arena.zeros(self.d * sizeof(Column))
        self.cached = <float**>self.arena.zeros(self.d * sizeof(float*))
        self.cache_shifts = self.arena.doubles(self.d)
        self.cache_scales = self.arena.doubles(self.d)
        self.byte_cache = ByteCache(
            <const char**>self.cached, self.cache_shifts, self.cache_scales, self.n, self.X.type
        )
        self.spare_copies = <const char**>self.arena.take(self.d * sizeof(char*))
        self.listed = <int64_t*>self.arena.take(self.d * sizeof(int64_t))
        self.addresses = <const char**>self.arena.take(self.d * sizeof(char*))
        self.shifts = <double*>self.arena.take(self.d * sizeof(double))
        self.numbers = <double*>self.arena.take(self.d * sizeof(double))
        self.partials = <double*>self.arena.take(max(partial_entries(self.n), partial_entries(self.d)) * sizeof(double))
        cdef int64_t j
        for j in range(self.d):
            self.columns[j].shift = self.means[j]
            self.columns[j].factor = self.scale[j]
            self.columns[j].narrow = self.bytes or self.by_columns and self.X.single
            if self.by_columns:
                self.columns[j].values = self.X.values + j * self.X.column_stride
            if self.scale[j] and self.stds[j]:
                self.plan_cache(j)

    cdef void plan_cache(self, int64_t j) noexcept:
        # A power of two and a round shift leave counts and float32 data exact, so their cache serves the gap too.
        cdef double spread = self.stds[j] / self.scale[j], unit
        cdef int exponent
        frexp(spread, &exponent)
        unit = ldexp(1, exponent - 1)
        self.cache_scales[j] = 1 / unit
        if self.bytes:
            self.cache_shifts[j] = rint(self.means[j])
            self.cache_scales[j] = min(1 / unit, MAX_BYTE_SCALE)
        elif fabs(self.means[j]) > NEAR_ORIGIN * spread:
            self.cache_shifts[j] = rint(self.means[j] / unit) * unit
        self.multipliers[j] = self.scale[j] * unit
        self.cached_means[j] = (self.means[j] - self.cache_shifts[j]) * self.scale[j]

    # Loading columns

    cdef int give_copy(self, int64_t j) except -1 nogil:
        # Room for a copy that `load` will fill, if any is left.
        if not (self.spare_count or self.copies_left) and self.last_reclaimed + IDLE_PRODUCTS < self.products:
            self.reclaim_copies()
        self.columns[j].last_use = self.products
        if self.spare_count:
            self.spare_count -= 1
            self.columns[j].values = self.spare_copies[self.spare_count]
        elif self.copies_left:
            self.columns[j].values = <char*>self.arena.take(self.n * (1 if self.bytes else sizeof(double)))
            self.copies_left -= 1
        self.columns[j].copied = self.columns[j].values != NULL
        return 0

    cdef void reclaim_copies(self) noexcept nogil:
        # From the columns that have not been read for a while, most of which were only ever screened.
        cdef int64_t j
        self.last_reclaimed = self.products
        for j in range(self.d):
            if self.columns[j].copied and self.columns[j].last_use + IDLE_PRODUCTS < self.products:
                self.release_copy(j)

    cdef void release_copy(self, int64_t j) noexcept nogil:
        self.spare_copies[self.spare_count] = self.columns[j].values
        self.spare_count += 1
        self.columns[j].values = NULL
        self.columns[j].copied = False

    cdef int load_listed(self, Task task) except -1 nogil:
        return self.team.run(
            task, <void*>self, pieces_of(self.listed_count, TILE_COLUMNS), GATHER_COST * self.listed_count * self.n
        )

    cdef void gather(self, const int64_t* chosen, int64_t count) noexcept nogil:
        # From the matrix into each column's copy, or else into its cache.
        cdef double tile[TILE_COLUMNS][TILE_ROWS]
        cdef int64_t places[TILE_COLUMNS]
        cdef int64_t ahead = ROWS_AHEAD * self.X.row_stride, band, top, height, i, k, j
        cdef const char* row = self.X.values
        cdef bint single = self.X.single
        for k in range(count):
            places[k] = chosen[k] * self.X.column_stride
        for band in range(pieces_of(self.n, TILE_ROWS)):
            top = band * TILE_ROWS
            height = min(TILE_ROWS, self.n - top)
            for i in range(height):
                for k in range(count):
                    PREFETCH_FAR(row + places[k] + ahead)
                    tile[k][i] = read(row + places[k], 0, single)
                row += self.X.row_stride
            for k in range(count):
                j = chosen[k]
                if self.columns[j].copied:
                    memcpy(<double*>self.columns[j].values + top, tile[k], height * sizeof(double))
                else:
                    simd.narrow(
                        <char*>tile[k], False, height, self.cache_shifts[j], self.cache_scales[j], self.cached[j] + top
                    )

    cdef void gather_bytes(self, const int64_t* chosen, int64_t count) noexcept nogil:
        cdef int64_t stride = self.X.row_stride, ahead = ROWS_AHEAD * stride, band, top, i, k
        cdef const char* source
        cdef char* copy
        for band in range(pieces_of(self.n, ROWS_AHEAD)):
            top = band * ROWS_AHEAD
            for k in range(count):
                source = self.X.values + chosen[k] * self.X.column_stride + top * stride
                copy = <char*>self.columns[chosen[k]].values + top
                for i in range(min(ROWS_AHEAD, self.n - top)):
                    PREFETCH_FAR(source + i * stride + ahead)
                    copy[i] = source[i * stride]

    cdef void fill_cache(self, int64_t j) noexcept nogil:
        cdef Column* column = &self.columns[j]
        memset(self.cached[j] + self.n, 0, (self.padded - self.n) * sizeof(float))
        column.filled = True
        column.exact = column.values != NULL and simd.narrow(
            column.values, column.narrow, self.n, self.cache_shifts[j], self.cache_scales[j], self.cached[j]
        )
        cdef int64_t height = self.n
        while height and self.cached[j][height - 1] == 0:
            height -= 1
        self.heights[j] = pieces_of(height, SS_FLOAT_PADDING) * SS_FLOAT_PADDING

    cdef int cache(self, const int64_t* columns, int64_t count) except -1 nogil:
        cdef int64_t k, j
        self.listed_count = 0
        for k in range(count):
            self.columns[columns[k]].last_use = self.products
        if self.bytes:
            return self.cache_bytes(columns, count)
        for k in range(count):
            j = columns[k]
            if self.cached[j] == NULL:
                self.cached[j] = <float*>self.arena.take(self.padded * sizeof(float))
                if self.columns[j].values == NULL:
                    self.give_copy(j)
                    self.list_column(j)
        self.load_listed(gather_piece)
        self.listed_count = 0
        for k in range(count):
            if not self.columns[columns[k]].filled:
                self.list_column(columns[k])
        self.load_listed(fill_piece)
        for k in range(self.listed_count):
            self.ragged |= 2 * self.heights[self.listed[k]] < self.n
            if self.columns[self.listed[k]].exact:
                self.read_from_cache(self.listed[k])
        return 0

    cdef int cache_bytes(self, const int64_t* columns, int64_t count) except -1 nogil:
        cdef Column* column
        cdef int64_t k
        for k in range(count):
            column = &self.columns[columns[k]]
            self.copies_left += column.values == NULL or column.copied  # the cache is not counted, nor reclaimed
            if column.values == NULL:
                self.give_copy(columns[k])
                self.list_column(columns[k])
            column.copied = False
            self.cached[columns[k]] = <float*>column.values
        return self.load_listed(gather_piece)

    cdef void read_from_cache(self, int64_t j) noexcept nogil:
        cdef Column* column = &self.columns[j]
        if column.copied:
            self.release_copy(j)
        column.values = <char*>self.cached[j]
        column.narrow = True
        column.shift = (self.means[j] - self.cache_shifts[j]) * self.cache_scales[j]
        column.factor = self.multipliers[j]

    cdef inline void list_column(self, int64_t j) noexcept nogil:
        self.listed[self.listed_count] = j
        self.listed_count += 1

    cdef int prefers_rows(self, const int64_t* columns, int64_t count, int64_t spent) except -1 nogil:
        # Whether a pass over all the rows beats gathering these columns and `spent` more. If not, copies what it can.
        cdef int64_t missing = 0, k
        self.products += 1
        for k in range(count):
            self.columns[columns[k]].last_use = self.products
            missing += self.columns[columns[k]].values == NULL
        if missing == 0:
            return False
        if self.by_rows and count - missing + self.gather_cost * (missing + spent) > self.d:
            return True
        self.gathered += missing
        self.listed_count = 0
        for k in range(count):
            if self.columns[columns[k]].values == NULL:
                self.give_copy(columns[k])
                if self.columns[columns[k]].copied:
                    self.list_column(columns[k])
        self.load_listed(gather_piece)
        return False

    # Exact products

    cdef Runs rows(self) noexcept nogil:
        return Runs(NULL, self.X.values, self.X.row_stride, self.n, self.d, NULL, self.means, self.X.type)

    cdef Runs all_columns(self) noexcept nogil:
        return Runs(NULL, self.X.values, self.X.column_stride, self.d, self.n, self.means, NULL, self.X.type)

    cdef int64_t step_of(self, const Runs* runs, int form) noexcept nogil:
        return self.X.row_stride if form == STRIDED else ss_item_size(runs.type)

    cdef Runs runs_among(self, const int64_t* columns, int64_t count, int form) noexcept nogil:
        # Those of one form; `listed` gets their places in `columns`.
        cdef const Column* column
        cdef int64_t found = 0, k
        cdef int type = self.X.type if self.bytes or form == STRIDED else SS_FLOAT32 if form == NARROW else SS_FLOAT64
        for k in range(count):
            column = &self.columns[columns[k]]
            if form == (STRIDED if column.values == NULL else NARROW if column.narrow else WIDE):
                self.listed[found] = k
                self.addresses[found] = column.values
                if form == STRIDED:
                    self.addresses[found] = self.X.values + columns[k] * self.X.column_stride
                self.shifts[found] = column.shift
                found += 1
        return Runs(self.addresses, NULL, 0, found, self.n, self.shifts, NULL, type)

    cdef int correlate(self, const int64_t* columns, int64_t count, const double* vector, double* out) except -1 nogil:
        cdef Runs runs
        cdef int64_t form, j, k
        if self.prefers_sparse_copy(columns, count):
            return self.sparse_copy.correlate(columns, count, vector, out)
        # A pass also clears the sketch's slack, which makes ever more columns doubtful. So one is made whenever
        # gathering has cost as much since the last.
        if self.prefers_rows(columns, count, 0 if self.sketch is None else self.gathered):
            self.row_passes += 1
            self.gathered = 0
            runs = self.rows()
            memset(out, 0, self.d * sizeof(double))
            combine(self.team, &runs, self.X.column_stride, vector, self.partials, out)
            for j in range(self.d):
                out[j] *= self.scale[j]
            return True
        for form in range(FORMS):
            runs = self.runs_among(columns, count, form)
            dots(self.team, &runs, self.step_of(&runs, form), vector, self.numbers)
            for k in range(runs.count):
                j = columns[self.listed[k]]
                out[j] = self.numbers[k] * self.columns[j].factor
        return False

    cdef int add_product(self, const int64_t* columns, int64_t count, const double* coefs, double* out) except -1 nogil:
        cdef Runs runs
        cdef int64_t form, k
        if self.prefers_sparse_copy(columns, count):
            return self.sparse_copy.add_product(columns, count, coefs, out)
        if self.prefers_rows(columns, count, 0):
            return self.add_product_by_rows(columns, count, coefs, out)
        for form in range(FORMS):
            runs = self.runs_among(columns, count, form)
            for k in range(runs.count):
                self.numbers[k] = coefs[self.listed[k]] * self.columns[columns[self.listed[k]]].factor
            combine(self.team, &runs, self.step_of(&runs, form), self.numbers, self.partials, out)
        return 0

    cdef int add_product_by_rows(self, const int64_t* columns, int64_t count, const double* coefs,
                                 double* out) except -1 nogil:
        cdef Runs runs = self.rows()
        cdef int64_t k
        self.row_passes += 1
        memset(self.numbers, 0, self.d * sizeof(double))
        for k in range(count):
            self.numbers[columns[k]] = coefs[k] * self.scale[columns[k]]
        if self.row_sums == NULL:
            self.row_sums = self.arena.doubles(self.n)
        dots(self.team, &runs, self.X.column_stride, self.numbers, self.row_sums)
        for k in range(self.n):
            out[k] += self.row_sums[k]
        return 0

    # Several vectors at once

    cdef int point_to_numbers(self, double** numbers) except -1 nogil:
        cdef int64_t v
        if self.several == NULL:
            self.several = <double*>self.arena.take(SS_VECTORS * (self.d + MAX_PARTS * SHORT_STRIP) * sizeof(double))
        for v in range(SS_VECTORS):
            numbers[v] = self.several + v * self.d
        return 0

    cdef inline bint has_contiguous_rows(self) noexcept nogil:
        return self.X.column_stride == item_size(&self.X)

    cdef int correlate_several(self, const int64_t* columns, int64_t count, const double** vectors, int64_t number,
                               double** outs) except -1 nogil:
        cdef double* numbers[SS_VECTORS]
        cdef Runs runs = self.rows()
        cdef int64_t form, j, k, v
        if number == 1 or (self.by_rows and not self.has_contiguous_rows()):
            return Design.correlate_several(self, columns, count, vectors, number, outs)
        self.point_to_numbers(numbers)
        if self.prefers_rows(columns, count, 0):
            self.row_passes += 1
            for v in range(number):
                memset(outs[v], 0, self.d * sizeof(double))
            combine_several(self.team, &runs, vectors, number, self.several + SS_VECTORS * self.d, outs)
            for v in range(number):
                for j in range(self.d):
                    outs[v][j] *= self.scale[j]
            return 0
        for form in range(FORMS):
            runs = self.runs_among(columns, count, form)
            for v in range(number):
                memset(numbers[v], 0, runs.count * sizeof(double))
                if form == STRIDED:
                    dots(self.team, &runs, self.X.row_stride, vectors[v], numbers[v])
            if form != STRIDED:
                dots_several(self.team, &runs, vectors, number, numbers)
            for k in range(runs.count):
                j = columns[self.listed[k]]
                for v in range(number):
                    outs[v][j] = numbers[v][k] * self.columns[j].factor
        return 0

    cdef int add_products(self, const int64_t* columns, int64_t count, const double** coefs, int64_t number,
                          double** outs) except -1 nogil:
        cdef double* numbers[SS_VECTORS]
        cdef Runs runs = self.rows()
        cdef int64_t form, k, v
        if number == 1 or (self.by_rows and not self.has_contiguous_rows()):
            return Design.add_products(self, columns, count, coefs, number, outs)
        self.point_to_numbers(numbers)
        if self.prefers_rows(columns, count, 0):
            self.row_passes += 1
            for v in range(number):
                memset(numbers[v], 0, self.d * sizeof(double))
                for k in range(count):
                    numbers[v][columns[k]] = coefs[v][k] * self.scale[columns[k]]
            return dots_several(self.team, &runs, <const double**>numbers, number, outs)
        for form in range(FORMS):
            runs = self.runs_among(columns, count, form)
            for v in range(number):
                for k in range(runs.count):
                    numbers[v][k] = coefs[v][self.listed[k]] * self.columns[columns[self.listed[k]]].factor
                if form == STRIDED:
                    combine(self.team, &runs, self.X.row_stride, numbers[v], self.partials, outs[v])
            if form != STRIDED:
                combine_several(
                    self.team, &runs, <const double**>numbers, number, self.several + SS_VECTORS * self.d, outs
                )
        return 0

    cdef Design for_passes(self):
        design = dense_by_rows(self, &self.X, self.means, self.scale)
        self.sparse_copy = None if design is self else design
        return design

    cdef bint prefers_sparse_copy(self, const int64_t* columns, int64_t count) noexcept nogil:
        cdef double cost = 0
        cdef int64_t k
        if self.sparse_copy is None:
            return False
        for k in range(count):
            cost += self.n * (1 if self.columns[columns[k]].values else self.gather_cost // 2)
        return cost > SPARSE_COPY_COST * self.sparse_copy.column_cost * self.d

    # Gram matrices

    cdef int gram(self, const int64_t* columns, int64_t first, int64_t count, const double* weights,
                  const double* centres, double* out, int64_t stride) except -1 nogil:
        # Without `centres`, the columns are standardised. Without `weights`, each is 1.
        cdef double roots[TILE_HEIGHT]
        cdef int64_t band, top, i, k
        if count > self.tile_columns:
            with gil:
                self.tile_columns = 0
                self.tile_arena = Arena()
            self.tile = <double*>self.tile_arena.take(2 * count * TILE_STRIDE * sizeof(double))
            self.tile_columns = 2 * count
        cdef Runs runs = Runs(NULL, <char*>self.tile, TILE_STRIDE * sizeof(double), count, 0, NULL, NULL, SS_FLOAT64)
        cdef Tile tile = Tile(runs, first, out, stride)
        for k in range(first, count):
            memset(out + k * stride, 0, count * sizeof(double))
        for band in range(pieces_of(self.n, TILE_HEIGHT)):
            top = band * TILE_HEIGHT
            tile.runs.length = min(self.n - top, TILE_HEIGHT)
            for i in range(tile.runs.length):
                roots[i] = sqrt(weights[top + i]) if weights else 1
            self.fill_band(columns, count, top, centres, roots, self.tile, TILE_STRIDE)
            self.team.run(
                gram_piece, &tile, pieces_of(count - first, SS_VECTORS), (count - first) * count * TILE_HEIGHT // 8
            )
        return 0

    def standardized_gram(self, const int64_t[::1] columns, weights):
        """Like `standardized`, it reads what the solver has gathered, and changes nothing that a later fit sees."""
        cdef int64_t count = columns.shape[0], a, b
        result = np.empty((count, count))
        cdef double[:, ::1] out = result
        cdef const double* given = NULL
        if weights is not None:
            given = <double*>address(weights, np.float64, self.n)
        with nogil:
            self.gram(&columns[0], 0, count, given, NULL, &out[0, 0], count)
            for a in range(count):
                for b in range(a + 1):
                    out[b, a] = out[a, b] = out[a, b] if given else out[a, b] / self.n
        return result

    def standardized(self, const int64_t[::1] columns):
        """A copy of these columns, (n, columns)."""
        result = np.empty((columns.shape[0], self.n))
        cdef double[:, ::1] out = result
        cdef double ones[TILE_HEIGHT]
        cdef int64_t count = columns.shape[0], piece, first, band, i
        with nogil:
            for i in range(TILE_HEIGHT):
                ones[i] = 1
            for piece in range(pieces_of(count, TILE_COLUMNS)):
                first = piece * TILE_COLUMNS
                for band in range(pieces_of(self.n, TILE_HEIGHT)):
                    i = band * TILE_HEIGHT
                    self.fill_band(
                        &columns[first], min(count - first, TILE_COLUMNS), i, NULL, ones, &out[first, i], self.n
                    )
        return result.T

    cdef void fill_band(self, const int64_t* columns, int64_t count, int64_t top, const double* centres,
                        const double* roots, double* out, int64_t stride) noexcept nogil:
        cdef int64_t length = min(self.n - top, TILE_HEIGHT), step = TILE_HEIGHT, i = 0, k
        for k in range(count):
            if self.by_rows and (self.bytes or self.columns[columns[k]].values == NULL):
                step = ROWS_AHEAD  # so that a row's cache lines serve all the columns
        while i < length:
            for k in range(count):
                self.fill_tile(columns[k], top + i, min(step, length - i), centres, roots + i, out + k * stride + i)
            i += step

    cdef void fill_tile(self, int64_t j, int64_t top, int64_t height, const double* centres, const double* roots,
                        double* out) noexcept nogil:
        cdef const Column* column = &self.columns[j]
        cdef const char* source = self.X.values + top * self.X.row_stride + j * self.X.column_stride
        cdef double shift = column.shift, factor = column.factor, centre = 0
        cdef int64_t step = self.X.row_stride, i
        cdef const double* wide
        cdef const float* narrow
        if centres:
            centre = centres[j]
        elif self.stds[j]:
            factor /= self.stds[j]
        if column.values and not column.narrow:
            wide = <const double*>column.values + top
            for i in range(min(height, self.n - top - height) // LINE_ENTRIES):
                PREFETCH_FAR(wide + height + i * LINE_ENTRIES)
            for i in range(height):
                out[i] = ((wide[i] - shift) * factor - centre) * roots[i]
        elif column.values and not self.bytes:
            narrow = <const float*>column.values + top
            for i in range(height):
                out[i] = ((narrow[i] - shift) * factor - centre) * roots[i]
        elif self.X.type == SS_FLOAT64:
            for i in range(height):
                PREFETCH_FAR(source + (i + ROWS_AHEAD) * step)
                out[i] = (((<const double*>(source + i * step))[0] - shift) * factor - centre) * roots[i]
        else:
            for i in range(height):
                out[i] = ((entry(&self.X, top + i, j) - shift) * factor - centre) * roots[i]

    cdef double gram_time(self, int64_t first, int64_t count) noexcept nogil:
        return <double>self.n * (TILE_TIME * count + PRODUCT_TIME * (count - first) * (count + first) / 2)

    # The sketch

    cdef int prepare_estimates(self, int64_t unknown, int64_t checks) except -1 nogil:
        if not self.sketched or self.sparse_copy is not None or SKETCH_COST * unknown < self.d:
            return False
        if self.sketch is None and checks >= MIN_CHECKS:
            with gil:
                self.sketch = Sketch(self.team, self.n, self.d)
            self.sketch.build(self.rows() if self.by_rows else self.all_columns(), self.by_rows, self.scale)
            self.uncertainty = self.sketch.uncertainty
        return self.sketch is not None

    cdef double estimate(self, const double* vector, double* out) except -1 nogil:
        self.sketch_passes += 1
        return self.sketch.estimate(vector, out)

    # The cache

    cdef inline int64_t height(self, const int64_t* columns, int64_t count) noexcept nogil:
        cdef int64_t height = 0, k
        if not self.ragged:
            return self.padded
        for k in range(count):
            height = max(height, self.heights[columns[k]])
        return height

    cdef void cached_dots(self, const int64_t* columns, const int64_t* ahead, int64_t count, const float* vector,
                          double* out) noexcept nogil:
        if self.bytes:
            simd.byte_dots(&self.byte_cache, columns, ahead, count, vector, out)
            return
        simd.cached_dots(<const float**>self.cached, columns, ahead, count, vector, self.height(columns, count), out)

    cdef void cached_add(self, const int64_t* columns, int64_t count, const double* coefs, const float* weights,
                         float* out) noexcept nogil:
        if self.bytes:
            simd.byte_add(&self.byte_cache, columns, count, coefs, weights, out)
            return
        simd.cached_add(<const float**>self.cached, columns, count, coefs, weights, self.height(columns, count), out)

    cdef void cached_dots_several(self, const int64_t* columns, int64_t count, const float* vectors, int64_t number,
                                  double* out) noexcept nogil:
        if self.bytes or number == 1:
            Design.cached_dots_several(self, columns, count, vectors, number, out)
            return
        simd.cached_dots_several(
            <const float**>self.cached, columns, count, vectors, self.padded, number, self.height(columns, count), out
        )

    cdef void cached_add_several(self, const int64_t* columns, int64_t count, const double* coefs,
                                 const float* weights, int64_t number, float* out) noexcept nogil:
        if self.bytes or number == 1:
            Design.cached_add_several(self, columns, count, coefs, weights, number, out)
            return
        simd.cached_add_several(
            <const float**>self.cached, columns, count, coefs, weights, self.padded, number,
            self.height(columns, count), out,
        )

    cdef void cached_moments(self, int64_t column, int64_t ahead, const float* weights, const float* vector,
                             double* out) noexcept nogil:
        if self.bytes:
            simd.byte_moments(&self.byte_cache, column, ahead, weights, vector, out)
        else:
            simd.cached_moments(self.cached[column], self.cached[ahead], weights, vector, self.padded, out)
        out[0] *= self.multipliers[column]
        out[1] *= self.multipliers[column] * self.multipliers[column]
        out[2] *= self.multipliers[column]


cdef void gather_piece(void* job, int64_t piece) noexcept nogil:
    cdef int64_t first = piece * TILE_COLUMNS
    cdef int64_t count = min(TILE_COLUMNS, (<DenseDesign>job).listed_count - first)
    if (<DenseDesign>job).bytes:
        (<DenseDesign>job).gather_bytes((<DenseDesign>job).listed + first, count)
    else:
        (<DenseDesign>job).gather((<DenseDesign>job).listed + first, count)


cdef void fill_piece(void* job, int64_t piece) noexcept nogil:
    cdef int64_t k
    for k in range(piece * TILE_COLUMNS, min((piece + 1) * TILE_COLUMNS, (<DenseDesign>job).listed_count)):
        (<DenseDesign>job).fill_cache((<DenseDesign>job).listed[k])
