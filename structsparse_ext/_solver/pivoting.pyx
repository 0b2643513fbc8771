"""The steps of a pivoted Cholesky factorisation, which reads only the pivots' rows of its matrix."""
from libc.math cimport sqrt
from libc.stdint cimport int64_t

from structsparse_ext._solver.kernels cimport Kernels, Runs, solver_kernels
from structsparse_ext._solver.runtime cimport address

import numpy as np

cdef const Kernels* simd = solver_kernels()


def extend_factor(row_of, factor, remainder, int64_t rank, double cut):
    """Fills the rows of `factor` from `rank` on, while `remainder` has an entry above `cut`. Returns the new rank.

    `row_of(i)` is row i of the matrix, and `remainder` is the diagonal of the matrix less factor.T @ factor.
    """
    cdef int64_t n = len(remainder), stop = len(factor), pivot, i
    multipliers = np.empty(stop)
    cdef double* by_row = <double*>address(multipliers, np.float64, stop)
    cdef double* rows = <double*>address(factor, np.float64, stop * n)
    cdef double* left = <double*>address(remainder, np.float64, n)
    cdef Runs earlier = Runs(NULL, <const char*>rows, n * sizeof(double), stop, n, NULL, NULL, False)
    cdef double* row
    cdef double scale
    while rank < stop:
        pivot = remainder.argmax()
        if not left[pivot] > cut:
            break
        factor[rank] = row_of(pivot)
        with nogil:
            row = rows + rank * n
            for i in range(rank):
                by_row[i] = -rows[i * n + pivot]
            simd.combine(&earlier, 0, rank, by_row, 0, n, row)
            scale = 1 / sqrt(left[pivot])
            for i in range(n):
                row[i] *= scale
                left[i] -= row[i] * row[i]
        rank += 1
    return rank
