"""The arithmetic of tests and limits: efficient scores, corrections for leverage, and the counts of the step-down."""
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport fabs
from libc.stdint cimport int64_t
from libc.string cimport memset

from structsparse_ext._matrix cimport DENSE, Matrix, View, entry, index_at, start_of, value_at
from structsparse_ext._solver.kernels cimport Kernels, solver_kernels

from threading import Lock

import numpy as np

cdef const Kernels* simd = solver_kernels()

include "inference/scores.pxi"
include "inference/step_down.pxi"
