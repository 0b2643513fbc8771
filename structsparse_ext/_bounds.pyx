"""The arithmetic of the bounds. docs/appendix/tightest.md proves each step and each rounding allowance."""
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport M_PI, erf, exp, fabs, frexp, ldexp, log, log1p, pow, sqrt, tanh
from libc.stdint cimport int64_t
from libc.string cimport memset

from structsparse_ext._solver.kernels cimport Kernels, short_dot, solver_kernels

import numpy as np

cdef const Kernels* simd = solver_kernels()
cdef double ROUNDOFF = 2.0 ** -53

include "bounds/gaussian.pxi"
include "bounds/moments.pxi"
include "bounds/quadratic.pxi"
