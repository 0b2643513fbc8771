"""The penalty interface: a sum of norms, one for each group of members. A member stands for a column, times a factor.

A penalty supplies a group's `value`, its `score` (the dual norm) and a `step`. Two things hold for all of them: a
group of one member costs its weight times the member's size, and a weight of 0 on any other means no penalty at all.

Each penalty is a file in penalties/. The shortest way to a new one is `ProxPenalty`, which derives the score and the
step from a dual norm and a proximal operator.
"""
cimport cython
from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.stdint cimport int8_t, int64_t
from libc.string cimport memcpy, memset

from structsparse_ext._sets cimport Sets, member, set_length, times
from structsparse_ext._solver.kernels cimport Kernels, short_dot, solver_kernels
from structsparse_ext._solver.runtime cimport address

import numpy as np

cdef const Kernels* simd = solver_kernels()

cdef int MAX_SCORE_STEPS = 100
cdef double SCORE_TOLERANCE = 1e-14


cdef struct Excess:
    # How far a vector lies outside a multiple of the dual ball, and minus its derivative in that multiple.
    double value, slope


cdef class Penalty:
    """`sets` holds the groups, with the reciprocals of `weights` as their scales."""

    def __init__(self, Sets sets, weights):
        self.sets = sets.sets
        self.width = sets.width
        self.weights = <double*>address(weights, np.float64, self.sets.count)
        cdef int64_t group
        for group in range(self.sets.count):
            self.widest = max(self.widest, size_of(&self.sets, group))
        scratch = np.empty(3 * (self.widest + 1))
        self.scratch = <double*>address(scratch, np.float64, len(scratch))
        self.owner = [sets, weights, scratch]

    cdef double value(self, int64_t group, const double* x) noexcept nogil:
        return 0

    cdef double score(self, int64_t group, const double* by_column) noexcept nogil:
        # A norm of the group's entries that grows with each one's size, as screening needs.
        return 0

    cdef bint step(self, int64_t group, const Curvature* curvature, double alpha, const double* x,
                   const double* gradient, Tally* tally, double* new) noexcept nogil:
        # new = argmin(D @ curvature @ D / 2 - gradient @ D + alpha * value(x + D)), and adds x to the tally.
        # Returns False, and leaves `new` alone, if x is zero and stays so.
        return False

    # The same three for all the groups at once. They share the scratch, so a penalty serves one caller at a time.

    def values(self, x):
        """Each group's value, for an x with one entry a member."""
        cdef const double* entries = <double*>address(x, np.float64, self.sets.starts[self.sets.count])
        cdef double[::1] out = np.empty(self.sets.count)
        cdef int64_t group
        for group in range(self.sets.count):
            out[group] = self.value(group, entries + self.sets.starts[group])
        return np.asarray(out)

    def scores(self, by_column):
        """Each group's score, which is 0 without a penalty."""
        cdef const double* entries = <double*>address(by_column, np.float64, self.width)
        cdef double[::1] out = np.empty(self.sets.count)
        cdef int64_t group
        for group in range(self.sets.count):
            out[group] = self.score(group, entries) if self.weights[group] else 0
        return np.asarray(out)

    def stepped(self, diagonal, double alpha, x, gradient):
        """x after one step in each group, on a diagonal model. The arrays have one entry a member."""
        cdef int64_t members = self.sets.starts[self.sets.count], group, first
        cdef const double* values = <double*>address(diagonal, np.float64, members)
        cdef const double* old = <double*>address(x, np.float64, members)
        cdef const double* slopes = <double*>address(gradient, np.float64, members)
        out = np.zeros(members)
        cdef double* new = <double*>address(out, np.float64, members)
        cdef Tally tally = Tally(1, 0, 0)
        cdef Curvature curvature
        for group in range(self.sets.count):
            first = self.sets.starts[group]
            curvature = Curvature(0, values + first, NULL, NULL, 1)
            self.step(group, &curvature, alpha, old + first, slopes + first, &tally, new + first)
        return out


include "penalties/group.pxi"
include "penalties/diagonal.pxi"
include "penalties/sparse_group.pxi"
include "penalties/prox.pxi"
include "penalties/tree.pxi"
