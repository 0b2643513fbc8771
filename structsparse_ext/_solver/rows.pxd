cimport cython
from libc.stdint cimport int32_t, int64_t

from structsparse_ext._matrix cimport View
from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.kernels cimport Rows


@cython.final
cdef class RowDesign(Design):
    cdef Rows rows
    cdef double pairs  # of entries that share a row
    cdef double* lanes  # scratch: for each piece, SS_VECTORS numbers for each column and for the constant

    cdef void finish(self, const int32_t* starts, const int32_t* columns, const double* values) noexcept


cdef Design dense_by_rows(Design design, const View* X, const double* means, const double* scale)
cdef Design sparse_by_rows(Design design, const View* by_columns, const double* shifts, const View* by_rows)
