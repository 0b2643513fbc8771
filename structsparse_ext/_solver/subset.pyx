"""The arithmetic of the search for the best k groups. Its parts have a file each, in subsets/.

Work is counted in nominal nanoseconds, and never timed, so that results do not depend on the machine's speed.
"""
cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, ldexp, sqrt
from libc.stdint cimport int8_t, int64_t
from libc.string cimport memcpy, memset

from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.kernels cimport Kernels, Runs, solver_kernels, sums_of
from structsparse_ext._solver.loss cimport Loss, Point
from structsparse_ext._solver.runtime cimport Arena, Team, address

import numpy as np

cdef const Kernels* simd = solver_kernels()


cdef inline void add_multiple(double* out, double factor, const double* values, int64_t count) noexcept nogil:
    cdef Runs run = Runs(NULL, <const char*>values, 0, 1, count, NULL, NULL, False)
    simd.combine(&run, 0, 1, &factor, 0, count, out)


include "subsets/exchanges.pxi"
include "subsets/fits.pxi"
include "subsets/nodes.pxi"
