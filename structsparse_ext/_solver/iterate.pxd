cimport cython
from libc.stdint cimport int8_t, int64_t, uint64_t

from structsparse_ext._simd cimport ss_sets
from structsparse_ext._solver.penalty cimport Penalty
from structsparse_ext._solver.runtime cimport Arena


@cython.final
cdef class Iterate:
    cdef Penalty penalty
    cdef Arena arena
    cdef ss_sets sets
    cdef int64_t width
    cdef double* x  # one entry per member
    cdef double* coef  # x summed by column, with its factors
    cdef double* ridges  # per column, the weight of its squared coefficient; NULL if there is no ridge
    cdef double norm, ridge_term  # the penalty of x, and ridges @ coef**2
    cdef int8_t* nonzero  # per group
    cdef double* earlier[2]  # x at the last two alphas

    # The working set: its b-th group has the members starts[b]:starts[b + 1]. x is zero outside it.
    cdef int8_t* working  # per group
    cdef int64_t group_count, member_count, column_count
    cdef int64_t* groups  # in the order of a sweep
    cdef int64_t* starts
    cdef int64_t* positions  # of the members, in x
    cdef int64_t* columns  # that the members stand for, each once

    cdef uint64_t shuffles

    # From `displace`: the columns whose coefficients would change, and by how much.
    cdef int64_t moved_count
    cdef int64_t* moved
    cdef double* changes
    cdef double* by_column  # scratch, left zero
    cdef double* ranked  # scratch, with the next two
    cdef int64_t* candidates
    cdef double* values

    cdef void start(self, const double* x) noexcept nogil
    cdef void go_to(self, const double* x) noexcept nogil
    cdef int64_t choose(self, const double* scores, double least, int64_t room) noexcept nogil
    cdef void list_working_set(self) noexcept nogil
    cdef void read(self, double* values) noexcept nogil
    cdef void write(self, const double* values) noexcept nogil
    cdef void sum_ridge_term(self) noexcept nogil
    cdef double aligned(self, const double* gradient) noexcept nogil
    cdef void displace(self, const double* values) noexcept nogil
    cdef void extrapolate(self, double ahead, const double* parabola, double* values) noexcept nogil


cdef inline double factor_of(const ss_sets* sets, int64_t position) noexcept nogil:
    return sets.factors[position] if sets.factors else 1
