"""The arithmetic of the bounds. In docs/appendix, theory.md and tightest.md prove each step and each allowance."""
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport erf, exp, fabs, frexp, ldexp, log, log1p, pow, sqrt, tanh
from libc.stdint cimport int64_t
from libc.string cimport memset

from structsparse_ext._solver.kernels cimport Kernels, short_dot, solver_kernels

import numpy as np

cdef const Kernels* simd = solver_kernels()
cdef double ROUNDOFF = 2.0 ** -53

include "bounds/gaussian.pxi"
include "bounds/moments.pxi"
include "bounds/quadratic.pxi"
