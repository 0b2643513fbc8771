from libc.stdint cimport int32_t, int64_t

from structsparse_ext._simd cimport ss_dense


cdef enum Layout:
    DENSE
    CSR
    CSC

cdef struct View:
    Layout layout
    const char* values
    bint single  # float32
    int64_t n, d
    int64_t row_stride, column_stride  # bytes; dense only
    const char* starts  # sparse only, as are the next two
    const char* indices
    bint wide  # 64-bit indices


cdef class Matrix:
    cdef View view
    cdef object owner


cdef inline double read(const char* values, int64_t k, bint single) noexcept nogil:
    return (<const float*>values)[k] if single else (<const double*>values)[k]


cdef inline int64_t read_index(const char* indices, int64_t k, bint wide) noexcept nogil:
    return (<const int64_t*>indices)[k] if wide else (<const int32_t*>indices)[k]


cdef inline int64_t item_size(const View* X) noexcept nogil:
    return 4 if X.single else 8


cdef inline double entry(const View* X, int64_t i, int64_t j) noexcept nogil:
    return read(X.values + i * X.row_stride + j * X.column_stride, 0, X.single)


cdef inline ss_dense as_dense(const View* X) noexcept nogil:
    return ss_dense(X.values, X.n, X.d, X.row_stride, X.column_stride, X.single)


cdef inline int64_t start_of(const View* X, int64_t major) noexcept nogil:
    return read_index(X.starts, major, X.wide)


cdef inline int64_t index_at(const View* X, int64_t k) noexcept nogil:
    return read_index(X.indices, k, X.wide)


cdef inline double value_at(const View* X, int64_t k) noexcept nogil:
    return read(X.values, k, X.single)
