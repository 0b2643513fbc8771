cimport cython
from libc.stdint cimport int64_t

from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.iterate cimport Iterate
from structsparse_ext._solver.penalty cimport Penalty
from structsparse_ext._solver.runtime cimport Arena


@cython.final
cdef class Gradient:
    cdef Design design
    cdef Penalty penalty
    cdef Iterate iterate
    cdef Arena arena
    cdef bint screens
    cdef const double* residual  # the present one
    cdef double* anchor  # the residual that the estimates are for
    cdef double* correlations  # residual @ design
    cdef double* values  # the same, less the ridge's gradient
    cdef double* scores  # per group
    cdef double* scales  # see `plain_scales`
    cdef double* slack  # per group: how far its score may be from the true one
    cdef const double* weights  # of the rows
    cdef double* widths  # per group: the score of its columns' spreads
    cdef int64_t skipped  # checks in a row that have not needed X
    cdef double* reach  # per group: the slack that a unit change of the residual adds
    cdef int64_t* stamps  # per column: the last residual for which it was exact
    cdef int64_t version, complete_version, anchor_version
    cdef int64_t checks, columns_read
    cdef int64_t* listed  # scratch: columns,
    cdef int64_t* doubtful  # groups,
    cdef double* change  # rows,
    cdef double* estimates  # and columns again

    cdef double* plain_scales(self) except? NULL
    cdef void set_residual(self, const double* residual) noexcept nogil
    cdef void set_exact(self, const double* correlations) noexcept nogil
    cdef double on_working_set(self) except -1 nogil
    cdef double everywhere(self, double alpha, int64_t checks_ahead) except -1 nogil
    cdef inline int64_t list_column(self, int64_t j, int64_t count) noexcept nogil
    cdef int64_t list_group(self, int64_t group, int64_t count) noexcept nogil
    cdef int read_listed(self, int64_t count) except -1 nogil
    cdef int read_all(self) except -1 nogil
    cdef void mark_complete(self) noexcept nogil
    cdef void subtract_ridge(self) noexcept nogil
    cdef bint skip_by_bound(self, double alpha) noexcept nogil
    cdef double estimate_the_rest(self) except -1 nogil
    cdef double rescore(self, int64_t group) noexcept nogil
    cdef void rescore_all(self) noexcept nogil
