from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t

from structsparse_ext._simd cimport SS_BYTE, SS_INT8, SS_UINT8, ss_dense, ss_item_size


cdef enum Layout:
    DENSE
    CSR
    CSC

cdef struct View:
    Layout layout
    const char* values
    int type  # of the entries; only a dense matrix may have bytes
    bint single  # whether that is float32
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
    return ss_item_size(X.type)


cdef inline double entry(const View* X, int64_t i, int64_t j) noexcept nogil:
    cdef const char* at = X.values + i * X.row_stride + j * X.column_stride
    if not X.type & SS_BYTE:
        return read(at, 0, X.single)
    if X.type == SS_INT8:
        return <int8_t>at[0]
    return <uint8_t>at[0] if X.type == SS_UINT8 else at[0] != 0


cdef inline ss_dense as_dense(const View* X) noexcept nogil:
    return ss_dense(X.values, X.n, X.d, X.row_stride, X.column_stride, X.type)


cdef inline int64_t start_of(const View* X, int64_t major) noexcept nogil:
    return read_index(X.starts, major, X.wide)


cdef inline int64_t index_at(const View* X, int64_t k) noexcept nogil:
    return read_index(X.indices, k, X.wide)


cdef inline double value_at(const View* X, int64_t k) noexcept nogil:
    return read(X.values, k, X.single)
