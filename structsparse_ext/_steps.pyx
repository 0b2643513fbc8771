"""A norm as the proximal loop sees it. The methods mean what they do in `Proximal`, in structures/steps.py.

A step has scratch and a warm start of its own, so it serves one caller at a time.
"""
cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from structsparse_ext._solver.runtime cimport address, copy_of

import numpy as np


cdef class Step:
    cdef int apply(self, double* x, double radius, double accuracy) except -1 nogil:
        # The proximal step, in place.
        with gil:
            raise NotImplementedError

    cdef double norm(self, const double* x) except? -1 nogil:
        with gil:
            raise NotImplementedError

    cdef double dual_norm(self, const double* z, const double* x, double alpha) except? -1 nogil:
        # An upper bound, which is tight if the last step ended at the optimum x.
        with gil:
            raise NotImplementedError

    cdef int to_coef(self, const double* x, double* coef) except -1 nogil:
        memcpy(coef, x, self.size * sizeof(double))
        return 0

    cdef int from_gradient(self, const double* z, double* slopes) except -1 nogil:
        memcpy(slopes, z, self.size * sizeof(double))
        return 0

    def focus(self, wanted):
        """Holds some columns at 0, and leaves them out of every vector. Returns the others, which include `wanted`."""
        return np.arange(self.width)

    def step(self, point, double radius, double accuracy):
        result = np.array(point, np.float64)
        cdef double* x = <double*>address(result, np.float64, self.size)
        with nogil:
            self.apply(x, radius, accuracy)
        return result

    def reach(self, point, double radius, double margin, double accuracy):
        """The columns for a focus that is likely to hold the step at `radius`: those in use at `margin` times that."""
        return self.step(point, margin * radius, accuracy) != 0

    def value(self, x):
        return self.norm(<double*>address(x, np.float64, self.size))

    def dual_bound(self, z, x, double alpha):
        return self.dual_norm(
            <double*>address(z, np.float64, self.width), <double*>address(x, np.float64, self.size), alpha
        )


@cython.final
cdef class CalledStep(Step):
    """A `Proximal` that is written in Python."""

    cdef object proximal

    def __init__(self, proximal, int64_t width):
        self.proximal = proximal
        self.width = width
        self.size = len(proximal.from_gradient(np.zeros(width)))

    cdef int apply(self, double* x, double radius, double accuracy) except -1 nogil:
        with gil:
            return store(self.proximal.step(copy_of(x, self.size, np.float64), radius, accuracy), x, self.size)

    cdef double norm(self, const double* x) except? -1 nogil:
        with gil:
            return self.proximal.value(copy_of(x, self.size, np.float64))

    cdef double dual_norm(self, const double* z, const double* x, double alpha) except? -1 nogil:
        with gil:
            return self.proximal.dual_bound(
                copy_of(z, self.width, np.float64), copy_of(x, self.size, np.float64), alpha
            )

    cdef int to_coef(self, const double* x, double* coef) except -1 nogil:
        with gil:
            return store(self.proximal.to_coef(copy_of(x, self.size, np.float64)), coef, self.width)

    cdef int from_gradient(self, const double* z, double* slopes) except -1 nogil:
        with gil:
            return store(self.proximal.from_gradient(copy_of(z, self.width, np.float64)), slopes, self.size)


cdef int store(vector, double* out, int64_t length) except -1:
    vector = np.ascontiguousarray(vector, np.float64)
    memcpy(out, address(vector, np.float64, length), length * sizeof(double))
    return 0
