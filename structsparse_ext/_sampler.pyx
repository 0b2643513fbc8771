"""Signed sums of rows, many draws at a time, folded into dual norms column by column."""
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint16_t, uint64_t, uintptr_t

from structsparse_ext._matrix cimport DENSE, Matrix, View, index_at, item_size, start_of, value_at
from structsparse_ext._simd cimport (
    SS_BLOCKS, SS_MAX_TILE, SS_PAD, SS_PANEL, optional, select_kernels, ss_hash, ss_kernels, ss_route, ss_sum, ss_term,
    ss_tile,
)

import numpy as np

cdef const ss_kernels* simd = select_kernels()

BLOCKS = SS_BLOCKS

cdef enum:
    FEW_ROWS = 2  # rows per bucket up to which gathering beats scattering


cdef aligned_zeros(int64_t count):
    buffer = np.zeros(count + 8)
    cdef int64_t skip = (64 - <uintptr_t>buffer.ctypes.data % 64) % 64 // 8
    return buffer[skip:skip + count]


def row_hashes(uint64_t key, uint64_t first_row, int64_t count):
    """The 16 bits that each block takes from each row's hash, as (BLOCKS, count)."""
    result = np.empty((SS_BLOCKS, count), np.uint16)
    cdef uint16_t[:, ::1] out = result
    cdef int64_t i, block
    for i in range(count):
        for block in range(SS_BLOCKS):
            out[block, i] = <uint16_t>(ss_hash(key, first_row + i) >> 16 * block)
    return result


cdef class Pool:
    """Running l_p norms, one per draw."""

    cdef double[::1] top, total
    cdef double p

    def __init__(self, int64_t draws, double p):
        self.top, self.total, self.p = aligned_zeros(draws), np.zeros(draws), p

    def add(self, const double[::1] squares):
        simd.pool(&squares[0], 1, self.top.shape[0], self.p, &self.top[0], &self.total[0])

    def squared_norms(self):
        top = np.asarray(self.top)
        return top if self.p == INFINITY else top * np.asarray(self.total) ** (2 / self.p)


cdef class Fold:
    """Turns the columns `start` to `stop` of the signed sums into the squared norms of index sets.

    Column c adds factors[k] * column**2 to set owners[k], for k in starts[c]:starts[c + 1]. Set g has its
    first and last column at spans[g]. A set that lies within the range goes into `pool` and frees its
    slot; the others are left in `unfinished()`. With `running`, one factor per column, there is a single
    set instead, pooled with that factor after every column.
    """

    cdef readonly Pool pool
    cdef int64_t draws, start, offset
    cdef const int64_t[::1] starts
    cdef const double[::1] factors, running
    cdef int64_t[::1] slots, slot_of
    cdef char[::1] opens, closes
    cdef int64_t lowest
    cdef double[::1] sums

    def __init__(self, int64_t draws, double p, int64_t start, int64_t stop, const int64_t[::1] starts,
                 const int64_t[::1] owners, const double[::1] factors, const int64_t[:, ::1] spans,
                 const double[::1] running=None):
        self.pool = Pool(draws, p)
        self.draws, self.start, self.offset = draws, start, starts[start]
        self.starts, self.factors, self.running = starts, factors, running
        cdef int64_t count = starts[stop] - self.offset, used = 0, spare = 0, highest = 0, c, k, g
        self.lowest = spans.shape[0]
        for k in range(self.offset, starts[stop]):
            self.lowest, highest = min(self.lowest, owners[k]), max(highest, owners[k])
        self.slots = np.empty(count, np.int64)
        self.opens, self.closes = np.zeros(count, np.int8), np.zeros(count, np.int8)
        self.slot_of = np.full(max(highest + 1 - self.lowest, 0), -1, np.int64)
        cdef int64_t[::1] free = np.empty(count, np.int64)
        for c in range(start, stop):
            for k in range(starts[c] - self.offset, starts[c + 1] - self.offset):
                g = owners[k + self.offset] - self.lowest
                if self.slot_of[g] < 0:
                    self.opens[k] = True
                    if spare:
                        spare -= 1
                        self.slot_of[g] = free[spare]
                    else:
                        self.slot_of[g] = used
                        used += 1
                self.slots[k] = self.slot_of[g]
                if spans[g + self.lowest, 0] >= start and spans[g + self.lowest, 1] == c:
                    self.closes[k] = True
                    free[spare] = self.slot_of[g]
                    spare += 1
                    self.slot_of[g] = -1
        self.sums = aligned_zeros(max(used, 1) * draws)

    cdef void add_column(self, int64_t c, double* column, int64_t first, int64_t size,
                         bint unfinished) noexcept nogil:
        cdef double* top = &self.pool.top[first]
        cdef double* total = &self.pool.total[first]
        cdef double* sums
        cdef const double* earlier
        cdef int64_t k, at
        if unfinished and self.starts[c + 1] - self.starts[c] > 1:
            simd.transform(column, size)
            unfinished = False
        for k in range(self.starts[c], self.starts[c + 1]):
            at = k - self.offset
            sums = &self.sums[self.slots[at] * self.draws + first]
            earlier = NULL if self.opens[at] else sums
            if self.closes[at] and self.pool.p == INFINITY:
                simd.fold(column, size, unfinished, self.factors[k], earlier, top, True)
                continue
            simd.fold(column, size, unfinished, self.factors[k], earlier, sums, False)
            if self.running is not None:
                simd.pool(sums, self.running[c], size, self.pool.p, top, total)
            elif self.closes[at]:
                simd.pool(sums, 1, size, self.pool.p, top, total)

    def add(self, int64_t start, double[:, ::1] columns):
        """Folds finished columns, given as rows, from column `start` on."""
        cdef int64_t c
        with nogil:
            for c in range(columns.shape[0]):
                self.add_column(start + c, &columns[c, 0], 0, self.draws, False)

    def unfinished(self):
        """Pairs of a set and its partial squared norms."""
        sums, slot_of = np.asarray(self.sums).reshape(-1, self.draws), np.asarray(self.slot_of)
        return [(self.lowest + g, sums[slot_of[g]]) for g in np.flatnonzero(slot_of >= 0).tolist()]


cdef class Hadamard:
    """One thread's sampler of BLOCKS * size draws, over rows read as (x - shift) * scale * multiplier.

    It serves matrices with one number of rows.
    """

    cdef uint64_t key
    cdef int64_t size, width, first_row
    cdef const double[::1] multipliers
    cdef double[::1] buckets, columns, ones, lines
    cdef double[:, ::1] route_storage
    cdef ss_route routes[SS_BLOCKS]
    cdef double weight

    def __init__(self, uint64_t key, int64_t size, int64_t width, const double[::1] multipliers=None,
                 int64_t first_row=0):
        if size & (size - 1) or not 64 <= size <= 8192 or width % SS_PANEL or not 0 < width <= SS_MAX_TILE:
            raise ValueError("size must be a power of two from 64 to 8192, and width whole panels")
        self.key, self.size, self.width = key, size, width
        self.multipliers, self.first_row = multipliers, first_row
        self.columns = aligned_zeros(SS_PANEL * (size + SS_PAD))
        self.ones = self.buckets = self.lines = None

    def run(self, Matrix matrix, const int64_t[::1] columns, const double[::1] shift,
            const double[::1] scale, double[::1] squares, Fold fold=None, int64_t start=0,
            double[:, ::1] out=None):
        """Samples `columns` of a dense or CSC matrix, into `fold` from `start` on, or into the rows of `out`.

        `squares` receives each column's sum of squares. All arrays follow the order of `columns`.
        """
        cdef const View* X = &matrix.view
        cdef int64_t size = self.size, total = columns.shape[0], first = 0, count, panel, block, j, i
        cdef int64_t quarter = X.n // SS_BLOCKS if X.row_stride != item_size(X) else 0
        cdef bint packed = X.layout == DENSE and X.n <= FEW_ROWS * size
        cdef double* column
        cdef const char* coming
        cdef ss_tile tile
        if packed and self.lines is None:
            self.plan_routes(X.n)
        if not packed and self.buckets is None:
            self.buckets = aligned_zeros(SS_BLOCKS * size * self.width)
        if X.layout != DENSE and self.ones is None and np.any(shift):
            self.bucket_ones(X.n)
        with nogil:
            while first < total:
                count = min(SS_PANEL if packed else self.width, total - first)
                if X.layout == DENSE:
                    self.describe(&tile, X, &columns[first], count, &shift[first], &scale[first])
                    if packed:
                        simd.pack(&tile, &self.lines[0])
                    else:
                        simd.scatter(&tile, self.key, size, &self.buckets[0])
                for j in range(count):
                    squares[first + j] = tile.squares[j] if X.layout == DENSE else self.bucket_sparse(
                        X, columns[first + j], j, shift[first + j], scale[first + j]
                    )
                for block in range(SS_BLOCKS):
                    for panel in range(0, count, 8):  # SS_PANEL; Cython needs a literal step
                        if packed:  # each block fetches a quarter of the next panel
                            coming = X.values + columns[min(first + 2 * SS_PANEL, total) - 1] * X.column_stride
                            simd.gather(
                                &self.lines[0], &self.routes[block], size, &self.columns[0],
                                coming + block * quarter * X.row_stride, X.row_stride, quarter,
                            )
                        else:
                            simd.spread(
                                &self.buckets[(panel * SS_BLOCKS + block * SS_PANEL) * size], size, &self.columns[0]
                            )
                        for j in range(panel, min(panel + SS_PANEL, count)):
                            column = &self.columns[(j - panel) * (size + SS_PAD)]
                            if fold is not None:
                                fold.add_column(start + first + j, column, block * size, size, True)
                            else:
                                simd.transform(column, size)
                                for i in range(size):
                                    out[first + j, block * size + i] = column[i]
                first += count

    cdef void describe(self, ss_tile* tile, const View* X, const int64_t* columns, int64_t count,
                       const double* shift, const double* scale) noexcept nogil:
        cdef int64_t j, source
        tile.panels, tile.single = <int>((count + SS_PANEL - 1) // SS_PANEL), X.single
        tile.rows, tile.row_stride, tile.first_row = X.n, X.row_stride, self.first_row
        tile.multipliers = optional(self.multipliers)
        for j in range(tile.panels * SS_PANEL):
            source = min(j, count - 1)  # the last column fills its panel
            tile.column[j] = X.values + columns[source] * X.column_stride
            tile.shift[j], tile.scale[j], tile.squares[j] = shift[source], scale[source], 0

    cdef plan_routes(self, int64_t n):
        # The lines are the n rows, a line of zeros, and then the sums of rows that share a bucket.
        cdef int64_t block, i, zeros = n * SS_PANEL, fresh
        cdef uint64_t bits
        cdef ss_route* route
        cdef ss_term* bucket
        cdef ss_term row
        cdef ss_sum* addition
        self.lines = aligned_zeros((n + 1 + self.size) * SS_PANEL)
        self.route_storage = np.empty((SS_BLOCKS, 2 * self.size + 3 * n))
        for block in range(SS_BLOCKS):
            route, fresh = &self.routes[block], zeros + SS_PANEL
            route.buckets, route.count = <ss_term*>&self.route_storage[block, 0], 0
            route.sums = <ss_sum*>(route.buckets + self.size)
            for i in range(self.size):
                route.buckets[i] = ss_term(zeros, 1)
            for i in range(n):
                bits = ss_hash(self.key, self.first_row + i) >> 16 * block
                bucket, row = &route.buckets[bits & (self.size - 1)], ss_term(i * SS_PANEL, 1 - <int>(bits >> 14 & 2))
                if bucket.line == zeros:
                    bucket[0] = row
                    continue
                addition = &route.sums[route.count]
                addition.left, addition.right = bucket.line, ss_term(row.line, row.sign * bucket.sign)
                if bucket.line < zeros:
                    bucket.line, fresh = fresh, fresh + SS_PANEL
                addition.to = bucket.line
                route.count += 1

    cdef inline void bucket_entry(self, int64_t row, double value, double* buckets,
                                  int64_t stride) noexcept nogil:
        cdef uint64_t bits = ss_hash(self.key, self.first_row + row)
        cdef int64_t block
        for block in range(SS_BLOCKS):
            buckets[(block * self.size + <int64_t>(bits & (self.size - 1))) * stride] += (
                value * (1 - <int64_t>(bits >> 14 & 2))
            )
            bits >>= 16

    cdef bucket_ones(self, int64_t n):
        cdef int64_t i
        cdef double multiplier
        self.ones, self.weight = np.zeros(SS_BLOCKS * self.size), 0
        for i in range(n):
            multiplier = 1 if self.multipliers is None else self.multipliers[i]
            self.bucket_entry(i, multiplier, &self.ones[0], 1)
            self.weight += multiplier * multiplier

    cdef double bucket_sparse(self, const View* X, int64_t column, int64_t place, double shift,
                              double scale) noexcept nogil:
        cdef int64_t draws = SS_BLOCKS * self.size, k
        cdef double* buckets = &self.buckets[place // SS_PANEL * SS_PANEL * draws + place % SS_PANEL]
        cdef bint full = start_of(X, column + 1) - start_of(X, column) == X.n
        cdef double squares = 0, stored_weight = 0, multiplier, centred
        for k in range(start_of(X, column), start_of(X, column + 1)):
            multiplier = 1 if self.multipliers is None else self.multipliers[index_at(X, k)]
            centred = (value_at(X, k) - shift) * scale * multiplier
            self.bucket_entry(
                index_at(X, k), centred if full else value_at(X, k) * scale * multiplier, buckets, SS_PANEL
            )
            squares += centred * centred
            stored_weight += multiplier * multiplier
        if shift != 0 and not full:
            squares += max(self.weight - stored_weight, 0) * (shift * scale) * (shift * scale)
            for k in range(draws):
                buckets[k * SS_PANEL] -= shift * scale * self.ones[k]
        return squares


def bucket_pairs(const double[:, :] gram, const uint16_t[:, ::1] rows, const uint16_t[:, ::1] columns,
                 int64_t diagonal, double[:, ::1] tables):
    """tables[b, rows[b, i] ^ columns[b, k]] += gram[i, k], for k > i + diagonal; gram has contiguous rows."""
    cdef int64_t block, i, k, first, count = gram.shape[1]
    cdef uint64_t code
    cdef const uint16_t* codes
    cdef const double* row
    cdef double* table
    with nogil:
        for first in range(0, gram.shape[0], 32):  # a band stays in L2 while each table has its turn in L1
            for block in range(SS_BLOCKS):
                table, codes = &tables[block, 0], &columns[block, 0]
                for i in range(first, min(first + 32, gram.shape[0])):
                    code, row, k = rows[block, i], &gram[i, 0], max(i + diagonal + 1, 0)
                    while k + 4 <= count:
                        table[code ^ codes[k]] += row[k]
                        table[code ^ codes[k + 1]] += row[k + 1]
                        table[code ^ codes[k + 2]] += row[k + 2]
                        table[code ^ codes[k + 3]] += row[k + 3]
                        k += 4
                    while k < count:
                        table[code ^ codes[k]] += row[k]
                        k += 1


def transform_rows(double[:, ::1] rows):
    """The unnormalised Walsh-Hadamard transform of each row, in place."""
    cdef int64_t r, i, step
    cdef double low, high
    with nogil:
        for r in range(rows.shape[0]):
            step = 1
            while step < rows.shape[1]:
                for i in range(rows.shape[1]):
                    if not i & step:
                        low, high = rows[r, i], rows[r, i + step]
                        rows[r, i], rows[r, i + step] = low + high, low - high
                step *= 2
