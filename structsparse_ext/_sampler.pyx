"""Signed sums of rows, many draws at a time, folded into dual norms column by column."""
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.float cimport FLT_MAX
from libc.math cimport INFINITY, NAN, expm1, fabs, frexp, hypot, isfinite, log, pow, sqrt
from libc.stdint cimport int32_t, int64_t, uint16_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset

from structsparse_ext._matrix cimport DENSE, Matrix, View, as_dense, entry, item_size, read, start_of
from structsparse_ext._sets cimport Sets, set_length, times
from structsparse_ext._simd cimport (
    SS_BLOCKS, SS_CHUNK_ROWS, SS_FLOAT64, SS_LINE, SS_MAX_STRIP, SS_SHORT_COLUMN, Run, optional, select_kernels,
    ss_code, ss_dense, ss_hash, ss_kernels, ss_sampler, ss_sampler_kernels, ss_sets, ss_share, ss_sink,
    ss_sparse_column, ss_strip,
)
from structsparse_ext._solver.kernels cimport Kernels, Runs, solver_kernels
from structsparse_ext._support cimport (
    Block, Pace, is_stopped, largest_of, reciprocal_power_of_two, take, take_doubles, take_indices,
)

import numpy as np

cdef extern from "sampler/sinks.h" nogil:
    bint ss_are_few(int64_t rows, int64_t size)

    enum:
        SS_FEW_ROWS
        SS_RUNNING_SLOTS
        SS_RUNNING_STEP

    ctypedef struct ss_part:
        int64_t first, count
        int32_t slot
        char opens, closes

    ctypedef struct ss_member:
        double factor
        int64_t place

    ctypedef struct ss_slab_sink:
        ss_sink sink
        int64_t width, slab, slots
        void* held
        const int64_t* starts
        const ss_part* parts
        const ss_member* members

cdef const ss_kernels* simd = select_kernels()

BLOCKS = SS_BLOCKS
CHUNK_ROWS = SS_CHUNK_ROWS
RUNNING_STEP = SS_RUNNING_STEP
SHORT_COLUMN = SS_SHORT_COLUMN
STRIP = SS_MAX_STRIP

cdef enum:
    FOLD_STEP = 64  # the kernels fold draws in multiples of this
    CACHED_SIZE = 1024  # the largest block at which two panels of buckets stay in L2
    CODED_ROWS = 4 * SS_CHUNK_ROWS  # rows whose hashes are kept


cdef class Scratch:
    """Memory, aligned to cache lines, that lives as long as this object."""

    cdef void* newest  # each allocation starts with the address of the one before

    cdef void* empty(self, int64_t size) except NULL:
        cdef char* block = <char*>PyMem_Malloc(size + 2 * SS_LINE)
        if block == NULL:
            raise MemoryError
        (<void**>block)[0] = self.newest
        self.newest = block
        return block + 2 * SS_LINE - 1 - (<uintptr_t>block - 1) % SS_LINE

    cdef void* zeros(self, int64_t size) except NULL:
        return memset(self.empty(size), 0, size)

    def __dealloc__(self):
        cdef void* block
        while self.newest != NULL:
            block = self.newest
            self.newest = (<void**>block)[0]
            PyMem_Free(block)


cdef aligned_room(int64_t size, void** start):
    # Large memory, and its owner. NumPy asks for huge pages, which saves thousands of page faults.
    room = np.empty(size + SS_LINE, np.uint8)
    cdef uintptr_t address = room.ctypes.data
    start[0] = <void*>(address + SS_LINE - address % SS_LINE)
    return room


include "sampler/plans.pxi"
include "sampler/slabs.pxi"
include "sampler/rounding.pxi"
include "sampler/limits.pxi"
include "sampler/requests.pxi"


def row_hashes(uint64_t key, uint64_t first_row, int64_t count):
    """The 16 bits that each block takes from each row's hash, as (BLOCKS, count)."""
    result = np.empty((SS_BLOCKS, count), np.uint16)
    cdef uint16_t[:, ::1] out = result
    cdef int64_t i, block
    for i in range(count):
        for block in range(SS_BLOCKS):
            out[block, i] = <uint16_t>(ss_hash(key, first_row + i) >> 16 * block)
    return result


cdef class Fold(Scratch):
    """Turns the columns `start` to `stop` of the signed sums into the squared norms of index sets.

    Column c adds factors[k] * column**2 to set owners[k], for k in starts[c]:starts[c + 1]. Set g has its
    first and last column at spans[g]. A set that lies within the range is pooled and frees its
    slot; the others are left for a `Pool` to join. With `running`, one factor per column, there is a single
    set instead, pooled with that factor after every column. The sums are float32 if `single`.
    A fold that is `crowded` takes all of a plan's columns, in slabs if its sets overlap, and leaves no set unfinished.
    """

    cdef ss_slab_sink slabs
    cdef ss_sink* sink  # the start of `slabs`, whose rest only a crowded fold uses
    cdef object room  # a crowded fold's sums and columns
    cdef readonly bint single
    cdef bint crowded
    cdef int64_t draws, stop
    cdef const int64_t[:, ::1] spans
    cdef Slots slots
    cdef object owner

    def __init__(self, int64_t draws, double p, int64_t start, int64_t stop, const int64_t[::1] starts,
                 const int64_t[::1] owners, const double[::1] factors, const int64_t[:, ::1] spans,
                 const double[::1] running, bint single, bint crowded):
        cdef int64_t padded = (draws + FOLD_STEP - 1) // FOLD_STEP * FOLD_STEP
        cdef int64_t row_bytes = padded * (sizeof(float) if single else sizeof(double))
        self.sink = &self.slabs.sink
        self.owner = starts, running
        self.draws = draws
        self.stop = stop
        self.spans = spans
        self.single = single
        self.crowded = crowded
        self.sink.draws = padded
        self.sink.p = p
        self.sink.starts = &starts[0]
        self.sink.first_share = starts[start]
        self.sink.running = optional(running)
        cdef int64_t slots = self.share_out(start, stop, &owners[0], &factors[0], spans)
        if running is not None:
            self.sink.sums = self.zeros(SS_RUNNING_SLOTS * row_bytes)
        elif crowded and starts[stop] >= SLAB_SHARES * stop:
            self.room = use_slabs(&self.slabs, self, stop, slots, row_bytes)
        elif crowded:
            self.room = aligned_room(slots * row_bytes, &self.sink.sums)
        else:
            self.sink.sums = self.empty(slots * row_bytes)
        self.sink.largest = self.zeros(row_bytes)
        if p != INFINITY:
            self.sink.top = <double*>self.zeros(2 * padded * sizeof(double))
            self.sink.total = self.sink.top + padded

    cdef int64_t share_out(self, int64_t start, int64_t stop, const int64_t* owners, const double* factors,
                           const int64_t[:, ::1] spans) except -1:
        # Writes the sink's shares, and returns how many slots they use.
        cdef const int64_t* starts = self.sink.starts
        cdef int64_t highest = 0, k
        cdef ss_share* shares = <ss_share*>self.empty((starts[stop] - starts[start]) * sizeof(ss_share))
        self.sink.shares = shares
        self.slots.lowest = spans.shape[0]
        for k in range(starts[start], starts[stop]):
            self.slots.lowest = min(self.slots.lowest, owners[k])
            highest = max(highest, owners[k])
        self.slots.count = max(highest + 1 - self.slots.lowest, 0)
        self.slots.of = <int64_t*>self.empty(2 * self.slots.count * sizeof(int64_t))
        self.slots.free = self.slots.of + self.slots.count
        return assign_slots(&self.slots, start, stop, starts, owners, factors, &spans[0, 0], shares)

    def add(self, int64_t start, const double[:, ::1] columns):
        """Folds finished columns, given as rows, from column `start` on; float64 only."""
        cdef Scratch scratch = Scratch()
        cdef double* column = <double*>scratch.zeros(self.sink.draws * sizeof(double))
        cdef int64_t c
        with nogil:
            for c in range(columns.shape[0]):
                memcpy(column, &columns[c, 0], self.draws * sizeof(double))
                simd.sampler64.fold_finished(column, self.sink, start + c)

    cdef widened(self, const void* reals, int64_t first):
        result = np.empty(self.draws)
        cdef double[::1] out = result
        cdef int64_t j
        for j in range(self.draws):
            out[j] = read(<const char*>reals, first + j, self.single)
        return result


cdef class Pool(Scratch):
    """Running l_p norms, one per draw, held as sqrt(top) * total**(1/p)."""

    cdef double* top
    cdef double* total
    cdef int64_t draws
    cdef double p
    cdef dict open_sums  # of the sets that the folds so far have begun and not finished

    def __init__(self, int64_t draws, double p):
        self.open_sums = {}
        self.draws = draws
        self.p = p
        self.top = <double*>self.zeros(draws * sizeof(double))
        self.total = NULL if p == INFINITY else <double*>self.zeros(draws * sizeof(double))

    def add(self, const double[::1] squares):
        simd.pool(&squares[0], 1, self.draws, self.p, self.top, self.total)

    def add_fold(self, Fold fold):
        """Adds the sets that end in the fold, which takes no more columns. A plan's folds must come in order."""
        cdef const float* singles = <const float*>fold.sink.largest
        cdef double* top = self.top
        cdef int64_t j
        fold.room = None  # or two batches of sets would have their memory at once
        if self.p != INFINITY:
            self.add(squared(fold.sink.top, fold.sink.total, self.draws, self.p))
        elif fold.single:
            for j in range(self.draws):
                top[j] = max(top[j], singles[j])
        else:
            simd.pool(<const double*>fold.sink.largest, 1, self.draws, INFINITY, top, NULL)
        for j in range(0 if fold.crowded else fold.slots.count):
            if fold.slots.of[j] >= 0:
                self.join(fold, fold.slots.lowest + j, fold.slots.of[j])

    cdef join(self, Fold fold, int64_t g, int64_t slot):
        # Adds the fold's part of set g to that of the earlier folds, in float64.
        cdef double[::1] sums = fold.widened(fold.sink.sums, slot * fold.sink.draws), earlier
        cdef int64_t j
        if g in self.open_sums:
            earlier = self.open_sums.pop(g)
            for j in range(self.draws):
                sums[j] += earlier[j]
        if fold.spans[g, 1] < fold.stop:
            simd.pool(&sums[0], 1, self.draws, self.p, self.top, self.total)
        else:
            self.open_sums[g] = sums.base

    def squared_norms(self):
        return squared(self.top, self.total, self.draws, self.p)

    def take_norms(self, double[::1] out):
        """Writes the norms, and empties the pool."""
        cdef double[::1] pooled = None if self.p == INFINITY else self.squared_norms()
        cdef const double* squares = self.top if pooled is None else &pooled[0]
        cdef int64_t j
        for j in range(self.draws):
            out[j] = sqrt(squares[j])
        memset(self.top, 0, self.draws * sizeof(double))
        if self.total != NULL:
            memset(self.total, 0, self.draws * sizeof(double))


cdef copied(const double* values, int64_t count):
    result = np.empty(count)
    cdef double[::1] out = result
    memcpy(&out[0], values, count * sizeof(double))
    return result


cdef squared(const double* top, const double* total, int64_t draws, double p):
    if p == INFINITY:
        return copied(top, draws)
    with np.errstate(all="ignore"):  # a pass that leaves the range is found out afterwards, and repeated
        return copied(top, draws) * copied(total, draws) ** (2 / p)


cdef int64_t panels_for(
    const ss_sampler_kernels* kernels, const ss_sampler* sampler, const View* X, int64_t columns
) noexcept nogil:
    # Longer pieces of rows are read faster, which matters once there is a row for every other bucket.
    cdef bint is_wide = X.row_stride != item_size(X) and columns > SS_LINE // kernels.real_bytes
    return 2 if is_wide and sampler.size <= min(CACHED_SIZE, 2 * X.n) else 1


cdef void sample_dense(
    const ss_sampler_kernels* kernels, ss_sampler* sampler, int64_t panels, const View* X, const int64_t* columns,
    int64_t count, const double* shift, const double* scale, const double* multipliers, double* squares,
    const ss_sink* sink, int64_t start,
) noexcept nogil:
    # As `Hadamard.run`, in strips of so many panels. `shift` and `multipliers` may be NULL.
    cdef int64_t width = panels * SS_LINE // kernels.real_bytes, first = 0, j
    cdef ss_strip strip
    strip.multipliers = multipliers
    strip.rows = X.n
    strip.row_stride = X.row_stride
    strip.type = X.type
    while first < count:
        strip.count = <int>min(width, count - first)
        for j in range(strip.count):
            strip.column[j] = X.values + columns[first + j] * X.column_stride
            strip.shift[j] = shift[first + j] if shift else 0
            strip.scale[j] = scale[first + j]
        kernels.sample_strip(sampler, &strip, sink, start + first)
        memcpy(squares + first, strip.squares, strip.count * sizeof(double))
        first += strip.count


cdef class Hadamard(Scratch):
    """One thread's sampler of BLOCKS * size draws, over `rows` rows read as (x - shift) * scale * multiplier.

    Its buckets and transform are float32 if `single`.
    """

    cdef ss_sampler sampler
    cdef const ss_sampler_kernels* kernels
    cdef const double[::1] multipliers
    cdef int64_t rows, panels

    def __init__(self, uint64_t key, int64_t size, bint single, int64_t rows, uint64_t first_row,
                 const double[::1] multipliers=None):
        if size & (size - 1) or not (128 if single else 64) <= size <= 8192:
            raise ValueError("size must be a power of two up to 8192, from 64 in float64 and from 128 in float32")
        self.kernels = simd.sampler32 if single else simd.sampler64
        self.rows = rows
        self.multipliers = multipliers
        self.sampler.key = key
        self.sampler.size = size
        self.sampler.first_row = first_row
        self.sampler.columns = self.empty((size + SS_MAX_STRIP // 2) * SS_LINE)

    cdef reserve(self, int64_t panels):
        cdef int64_t size = panels * SS_BLOCKS * self.sampler.size * SS_LINE
        if self.sampler.codes == NULL:
            self.sampler.capacity = min(self.rows, CODED_ROWS)
            self.sampler.codes = <ss_code*>self.empty(self.sampler.capacity * sizeof(ss_code))
        if panels > self.panels:
            self.sampler.buckets = self.zeros(size)
            if self.kernels == simd.sampler32 and self.rows > SS_CHUNK_ROWS:
                self.sampler.aside = self.zeros(size)
            self.panels = panels

    def run(self, Matrix matrix, const int64_t[::1] columns, const double[::1] shift,
            const double[::1] scale, double[::1] squares, Fold fold=None, int64_t start=0,
            double[:, ::1] out=None):
        """Samples `columns` of a dense or CSC matrix, into `fold` from `start` on, or into the rows of `out`.

        `squares` receives each column's sum of squares. All arrays follow the order of `columns`.
        The fold has this sampler's precision.
        """
        cdef ss_sink rows
        cdef const ss_sink* sink = &rows
        if fold is None:
            memset(&rows, 0, sizeof(ss_sink))
            rows.out = &out[0, 0]
            rows.draws = out.shape[1]
        else:
            sink = fold.sink
        if matrix.view.layout == DENSE:
            self.run_dense(&matrix.view, columns, &shift[0], &scale[0], &squares[0], sink, start)
        else:
            self.run_sparse(&matrix.view, columns, &shift[0], &scale[0], &squares[0], sink, start)

    cdef run_dense(self, const View* X, const int64_t[::1] columns, const double* shift, const double* scale,
                   double* squares, const ss_sink* sink, int64_t start):
        cdef int64_t count = columns.shape[0], panels = panels_for(self.kernels, &self.sampler, X, count)
        cdef const double* multipliers = optional(self.multipliers)
        if X.n != self.rows:  # the kernels plan their memory once, for these rows
            raise ValueError("the matrix must have the sampler's rows")
        self.reserve(0 if ss_are_few(X.n, self.sampler.size) else panels)
        with nogil:
            sample_dense(
                self.kernels, &self.sampler, panels, X, &columns[0], count, shift, scale, multipliers, squares, sink,
                start,
            )

    cdef run_sparse(self, const View* X, const int64_t[::1] columns, const double* shift, const double* scale,
                    double* squares, const ss_sink* sink, int64_t start):
        cdef int64_t size = SS_BLOCKS * self.sampler.size * sizeof(double), j, first
        cdef ss_sparse_column column
        column.multipliers = optional(self.multipliers)
        column.rows = X.n
        column.single = X.single
        column.wide = X.wide
        if self.sampler.sparse == NULL:
            self.sampler.sparse = <double*>self.zeros(size)
        for j in range(columns.shape[0]):
            if shift[j] != 0 and self.sampler.ones == NULL:
                self.sampler.ones = <double*>self.zeros(size)
                with nogil:
                    self.sampler.weight = simd.sampler64.bucket_ones(&self.sampler, column.multipliers, X.n)
        with nogil:
            for j in range(columns.shape[0]):
                first = start_of(X, columns[j])
                column.values = X.values + first * item_size(X)
                column.indices = X.indices + first * (sizeof(int64_t) if X.wide else sizeof(int32_t))
                column.stored = start_of(X, columns[j] + 1) - first
                column.shift = shift[j]
                column.scale = scale[j]
                squares[j] = self.kernels.sample_sparse(&self.sampler, &column, sink, start + j)


cdef class Forms(Hadamard):
    """Sums of quadratic forms in the signs, in float64. The sampler's rows are the columns of one tile at a time."""

    cdef uint64_t origin
    cdef double* tables

    def __init__(self, uint64_t key, int64_t size, uint64_t first_row, int64_t widest):
        if widest > CODED_ROWS:
            raise ValueError("the tiles are too wide")
        Hadamard.__init__(self, key, size, False, widest, first_row)
        self.reserve(1)
        self.origin = first_row
        self.tables = <double*>self.zeros(SS_BLOCKS * size * sizeof(double))

    def add(self, Matrix tile, int64_t row, int64_t column):
        """Adds the entries above a matrix's diagonal, from its dense tile that starts at (row, column)."""
        cdef ss_dense dense = as_dense(&tile.view)
        self.sampler.first_row = self.origin + column
        self.sampler.coded = 0
        with nogil:
            self.kernels.bucket_pairs(&self.sampler, &dense, row - column, self.tables)

    def take(self):
        """The sum of sign[i] * sign[k] * entry[i, k] for each draw, over the entries added since the last call."""
        cdef int64_t draws = SS_BLOCKS * self.sampler.size
        self.kernels.finish_pairs(self.tables, self.sampler.size)
        result = copied(self.tables, draws)
        memset(self.tables, 0, draws * sizeof(double))
        return result


include "sampler/grams.pxi"
include "sampler/held.pxi"
include "sampler/forests.pxi"
