"""One view of dense, CSR and CSC matrices, and the passes over their columns."""
from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs, frexp, ldexp, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from structsparse_ext._simd cimport (
    SS_BOOL, SS_FLOAT32, SS_FLOAT64, SS_INT8, SS_MAX_ORDERS, SS_UINT8, Run, optional, select_kernels, ss_kernels,
)
from structsparse_ext._solver.kernels cimport Sums, solver_kernels, sums_of

import numpy as np

cdef const ss_kernels* simd = select_kernels()
INSTRUCTION_SET = simd.name.decode()

cdef dict ENTRY_TYPES = {"d": SS_FLOAT64, "f": SS_FLOAT32, "b": SS_INT8, "B": SS_UINT8, "?": SS_BOOL}

cdef extern from "compiler.h" nogil:
    void PREFETCH(const void*)

ctypedef fused Index:
    int32_t
    int64_t

cdef enum:
    BATCH = 20  # runs handed to a kernel at once
    LEAD = 5  # runs between the one being read and the one being fetched
    TILE = 16
    SIFTED = 64  # entries whose destinations are prefetched before they are moved
    WORK_BETWEEN_SIGNAL_CHECKS = 1 << 24


cdef const char* address(array) except? NULL:
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES)
    cdef const char* start = <const char*>buffer.buf
    PyBuffer_Release(&buffer)
    return start


cdef class Matrix:
    """Borrows an aligned, native float32 or float64 array, a CSR or CSC matrix of the same, or an array of bytes."""

    def __init__(self, X):
        cdef View* view = &self.view
        view.n, view.d = X.shape
        view.type = ENTRY_TYPES[X.dtype.char]
        view.single = view.type == SS_FLOAT32
        if isinstance(X, np.ndarray):
            self.owner = X
            view.layout = DENSE
            view.values = address(X)
            view.row_stride, view.column_stride = X.strides
        else:
            self.owner = (X.data, X.indices, X.indptr)
            view.layout = CSR if X.format == "csr" else CSC
            view.values, view.indices, view.starts = address(X.data), address(X.indices), address(X.indptr)
            view.wide = X.indices.itemsize == 8

    def inspect_indices(self, int64_t stored):
        """'malformed', 'duplicates' or 'clean', for a sparse matrix with `stored` entries allocated."""
        cdef const View* X = &self.view
        cdef int64_t majors = X.n if X.layout == CSR else X.d, minors = X.d if X.layout == CSR else X.n
        cdef int64_t major, k, first, count
        cdef bint ordered = True, outside = False
        if start_of(X, 0) != 0:
            return "malformed"
        for major in range(majors):
            first = start_of(X, major)
            if not first <= start_of(X, major + 1) <= stored:
                return "malformed"
            count = start_of(X, major + 1) - first
            if count == 0:
                continue
            if increasing(<const int64_t*>X.indices + first, count) if X.wide else increasing(
                <const int32_t*>X.indices + first, count
            ):
                outside |= index_at(X, first) < 0 or index_at(X, first + count - 1) >= minors
                continue
            ordered = False
            for k in range(first, first + count):
                outside |= (index_at(X, k) < 0) | (index_at(X, k) >= minors)
        if outside or ordered:
            return "malformed" if outside else "clean"
        cdef int64_t[::1] seen_in = np.full(minors, -1, np.int64)
        for major in range(majors):
            for k in range(start_of(X, major), start_of(X, major + 1)):
                if seen_in[index_at(X, k)] == major:
                    return "duplicates"
                seen_in[index_at(X, k)] = major
        return "clean"

    def column_counts(self):
        """The stored entries in each column; CSR only."""
        cdef const View* X = &self.view
        result = np.zeros(X.d, np.int64)
        cdef int64_t[::1] out = result
        cdef int64_t k
        with nogil:
            for k in range(start_of(X, X.n)):
                out[index_at(X, k)] += 1
        return result

    def copy_columns(self, const int64_t[::1] columns, Matrix slab):
        """slab[:] = X[:, columns] for distinct columns, by a counting sort from CSR to CSC.

        `slab` has the types of X, and its column pointers are already right.
        """
        cdef const View* X = &self.view
        cdef const View* to = &slab.view
        cdef int64_t[::1] cursors = np.empty(X.d, np.int64)
        cdef char[::1] wanted = np.zeros(X.d, np.int8)
        cdef int64_t k
        with nogil:
            for k in range(columns.shape[0]):
                wanted[columns[k]] = True
                cursors[columns[k]] = start_of(to, k)
            if X.wide:
                sort_entries(X, <const int64_t*>X.indices, to, &wanted[0], &cursors[0])
            else:
                sort_entries(X, <const int32_t*>X.indices, to, &wanted[0], &cursors[0])

    def moments(self, const double[::1] shift, const double[::1] scale, const double[::1] weights,
                const double[::1] vector):
        """V = (X - shift) * scale; returns the rows weights @ V, weights @ V**2 and vector @ V."""
        cdef const View* X = &self.view
        cdef const double* w = optional(weights)
        cdef const double* u = optional(vector)
        result = np.zeros((3 if X.layout == DENSE else 4, X.d))
        cdef double[:, ::1] out = result
        cdef double column[3]
        cdef int64_t i, j
        with nogil:
            if X.layout != DENSE:
                sparse_moments(X, &shift[0], &scale[0], w, u, &out[0, 0])
            elif X.row_stride == item_size(X):
                for j in range(X.d):
                    simd.moments_down(
                        X.values + j * X.column_stride, X.type, X.n, shift[j], scale[j], w, u, column
                    )
                    out[0, j], out[1, j], out[2, j] = column[0], column[1], column[2]
            elif X.column_stride == item_size(X):
                simd.moments_across(
                    X.values, X.type, X.n, X.row_stride, X.d, &shift[0], &scale[0], w, u, &out[0, 0]
                )
            else:
                for i in range(X.n):
                    for j in range(X.d):
                        add_moments(
                            (entry(X, i, j) - shift[j]) * scale[j], w[i] if w else 1, u[i] if u else 0,
                            &out[0, j], X.d,
                        )
        return result if X.layout == DENSE else result[:3]

    def peaks(self, const int64_t[::1] columns, const double[::1] shift):
        """abs(X - shift)[:, columns].max(0), with infinity for NaN. Sparse columns count abs(shift) too."""
        cdef const View* X = &self.view
        result = np.zeros(X.d) if X.layout == DENSE else np.abs(shift)
        cdef double[::1] out = result
        cdef int64_t i, j, k, major
        with nogil:
            if X.layout != DENSE:
                for major in range(X.n if X.layout == CSR else X.d):
                    for k in range(start_of(X, major), start_of(X, major + 1)):
                        j = index_at(X, k) if X.layout == CSR else major
                        raise_peak(&out[j], value_at(X, k) - shift[j])
            elif X.row_stride == item_size(X):
                for k in range(columns.shape[0]):
                    for i in range(X.n):
                        raise_peak(&out[columns[k]], entry(X, i, columns[k]) - shift[columns[k]])
            else:
                for i in range(X.n):
                    for k in range(columns.shape[0]):
                        raise_peak(&out[columns[k]], entry(X, i, columns[k]) - shift[columns[k]])
        return result[np.asarray(columns)]

    def combine(self, const int64_t[::1] columns, const double[::1] coefs):
        """X[:, columns] @ coefs, for distinct columns."""
        cdef const View* X = &self.view
        cdef int64_t count = columns.shape[0], i, k, at, batch, size
        result = np.zeros(X.n)
        cdef double[::1] out = result
        cdef double[::1] dense_coefs = np.zeros(X.d) if X.layout == CSR else None
        cdef Run runs[BATCH + LEAD]
        cdef double total
        with nogil:
            if X.layout == CSR:
                for k in range(count):
                    dense_coefs[columns[k]] = coefs[k]
                for i in range(X.n):
                    total = 0
                    for at in range(start_of(X, i), start_of(X, i + 1)):
                        total += value_at(X, at) * dense_coefs[index_at(X, at)]
                    out[i] = total
            elif X.layout == CSC:
                for k in range(count):
                    for at in range(start_of(X, columns[k]), start_of(X, columns[k] + 1)):
                        out[index_at(X, at)] += value_at(X, at) * coefs[k]
            elif X.row_stride == item_size(X):
                for batch in range((count + BATCH - 1) // BATCH):
                    at = batch * BATCH
                    size = column_runs(X, &columns[at], count - at, runs)
                    simd.combine(runs, runs + LEAD, size, X.type, &coefs[at], NULL, X.n, &out[0])
            else:
                for i in range(X.n):
                    total = 0
                    for k in range(count):
                        total += entry(X, i, columns[k]) * coefs[k]
                    out[i] = total
        return result

    def row_products(self, const double[::1] weights):
        """X.T @ diag(weights) @ X, dense, at the cost of each row's pairs of entries; CSR only."""
        cdef const View* X = &self.view
        result = np.zeros((X.d, X.d))
        cdef double[:, ::1] out = result
        cdef int64_t i, j, k, at, other, work = 0
        cdef double weighted
        with nogil:
            for i in range(X.n):
                for at in range(start_of(X, i), start_of(X, i + 1)):
                    j = index_at(X, at)
                    weighted = value_at(X, at) * weights[i]
                    for other in range(start_of(X, i), at + 1):
                        out[j, index_at(X, other)] += weighted * value_at(X, other)
                    work += at - start_of(X, i)
                if work > WORK_BETWEEN_SIGNAL_CHECKS:
                    work = 0
                    with gil:
                        PyErr_CheckSignals()
            # Each pair is on one side of the diagonal, and in an unsorted row on either.
            for i in range((X.d + TILE - 1) // TILE):
                for j in range(i * TILE + 1, X.d):
                    for k in range(i * TILE, min((i + 1) * TILE, j)):
                        out[j, k] = out[k, j] = out[j, k] + out[k, j]
        return result

    def grams(self, const int64_t[:, ::1] columns, const double[:, ::1] shift, const double[:, ::1] scale,
              const double[::1] weights):
        """V.T @ diag(weights) @ V, with V = (X[:, c] - shift) * scale, for each row c of columns; CSC only."""
        cdef const View* X = &self.view
        cdef int64_t size = columns.shape[1], g, a, b, at
        result = np.empty((columns.shape[0], size, size))
        cdef double[:, :, ::1] out = result
        cdef double[::1] dense = np.zeros(X.n), sums = np.empty(size), offsets = np.empty(size)
        cdef double[::1] inner = np.empty(size)
        cdef const double* w = optional(weights)
        cdef double mass = X.n if weights is None else np.sum(weights), total
        with nogil:
            for g in range(columns.shape[0]):
                for a in range(size):
                    # A full column is shifted entry by entry, which avoids cancellation.
                    inner[a] = shift[g, a] * (start_of(X, columns[g, a] + 1) - start_of(X, columns[g, a]) == X.n)
                    offsets[a], sums[a] = (shift[g, a] - inner[a]) * scale[g, a], 0
                    for at in range(start_of(X, columns[g, a]), start_of(X, columns[g, a] + 1)):
                        total = (value_at(X, at) - inner[a]) * scale[g, a] * (w[index_at(X, at)] if w else 1)
                        dense[index_at(X, at)] = total
                        sums[a] += total
                    for b in range(a + 1):
                        total = 0
                        for at in range(start_of(X, columns[g, b]), start_of(X, columns[g, b] + 1)):
                            total += (value_at(X, at) - inner[b]) * dense[index_at(X, at)]
                        out[g, a, b] = out[g, b, a] = (
                            total * scale[g, b] - offsets[a] * sums[b] - offsets[b] * (sums[a] - mass * offsets[a])
                        )
                    for at in range(start_of(X, columns[g, a]), start_of(X, columns[g, a] + 1)):
                        dense[index_at(X, at)] = 0
        return result


def power_sums(const double[::1] values, double largest, int orders):
    """[sum((values / largest) ** (2 * k)) for k = 1, ..., orders], each term raised to at least 1e-100."""
    if not 0 < orders <= SS_MAX_ORDERS:
        raise ValueError("there are too many orders")
    result = np.empty(orders)
    cdef double[::1] out = result
    simd.power_sums(optional(values), values.shape[0], largest, orders, &out[0])
    return result


cdef inline bint increasing(const Index* indices, int64_t count) noexcept nogil:
    cdef Index descents = 0
    cdef int64_t k
    for k in range(1, count):
        descents |= indices[k] <= indices[k - 1]
    return descents == 0


cdef void sort_entries(
    const View* X, const Index* indices, const View* to, const char* wanted, int64_t* cursors
) noexcept nogil:
    cdef const Index* starts = <const Index*>X.starts
    cdef int64_t entries[SIFTED]
    cdef int64_t rows[SIFTED]
    cdef int64_t i, k, count = 0
    for i in range(X.n):
        for k in range(starts[i], starts[i + 1]):
            # Written always and kept if wanted, since a branch here could not be predicted.
            entries[count] = k
            rows[count] = i
            count += wanted[indices[k]]
            if count == SIFTED:
                move_entries(X[0], indices, to[0], entries, rows, count, cursors)
                count = 0
    move_entries(X[0], indices, to[0], entries, rows, count, cursors)


cdef void move_entries(
    View X, const Index* indices, View to, const int64_t* entries, const int64_t* rows, int64_t count, int64_t* cursors
) noexcept nogil:
    cdef int64_t targets[SIFTED]
    cdef int64_t k
    for k in range(count):
        targets[k] = cursors[indices[entries[k]]]
        cursors[indices[entries[k]]] = targets[k] + 1
        PREFETCH(to.values + targets[k] * item_size(&X))
        PREFETCH(<Index*>to.indices + targets[k])
    for k in range(count):
        (<Index*>to.indices)[targets[k]] = <Index>rows[k]
        if X.single:
            (<float*>to.values)[targets[k]] = (<const float*>X.values)[entries[k]]
        else:
            (<double*>to.values)[targets[k]] = (<const double*>X.values)[entries[k]]


cdef inline int64_t column_runs(
    const View* X, const int64_t* columns, int64_t left, Run* runs
) noexcept nogil:
    cdef int64_t k
    for k in range(BATCH + LEAD):
        runs[k] = X.values + columns[min(k, left - 1)] * X.column_stride
    return min(BATCH, left)


cdef inline void raise_peak(double* peak, double value) noexcept nogil:
    peak[0] = max(peak[0], fabs(value)) if value == value else INFINITY


cdef inline void add_moments(double value, double w, double u, double* out, int64_t d) noexcept nogil:
    out[0] += w * value
    out[d] += w * value * value
    out[2 * d] += u * value


cdef inline void add_stored(
    double value, double shift, double scale, double w, double u, double* out, int64_t d
) noexcept nogil:
    add_moments((value - shift) * scale, w, 0, out, d)
    out[2 * d] += u * value * scale
    out[3 * d] += w


cdef void sparse_moments(
    const View* X, const double* shift, const double* scale, const double* w, const double* u, double* out
) noexcept nogil:
    cdef double* stored_weight = out + 3 * X.d
    cdef double w_total = 0, u_total = 0, zero, missing
    cdef double sums[4]
    cdef int64_t i, j, k
    for i in range(X.n):
        w_total += w[i] if w else 1
        u_total += u[i] if u else 0
    for i in range(X.n if X.layout == CSR else 0):
        for k in range(start_of(X, i), start_of(X, i + 1)):
            j = index_at(X, k)
            add_stored(value_at(X, k), shift[j], scale[j], w[i] if w else 1, u[i] if u else 0, out + j, X.d)
    for j in range(X.d if X.layout == CSC else 0):
        sums[0] = sums[1] = sums[2] = sums[3] = 0
        for k in range(start_of(X, j), start_of(X, j + 1)):
            i = index_at(X, k)
            add_stored(value_at(X, k), shift[j], scale[j], w[i] if w else 1, u[i] if u else 0, sums, 1)
        for k in range(4):
            out[k * X.d + j] = sums[k]
    for j in range(X.d):
        zero = -shift[j] * scale[j]
        missing = w_total - stored_weight[j]
        if missing > 1e-14 * w_total:  # less is rounding, which a large shift would magnify
            add_moments(zero, missing, 0, out + j, X.d)
        out[2 * X.d + j] += u_total * zero


include "matrix/nonzeros.pxi"
include "matrix/spreads.pxi"
include "matrix/ties.pxi"
