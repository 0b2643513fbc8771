cimport cython
from libc.stdint cimport int64_t

from structsparse_ext._solver.hessian cimport KeptHessian
from structsparse_ext._solver.iterate cimport Iterate
from structsparse_ext._solver.loss cimport Loss, Point
from structsparse_ext._solver.newton cimport Newton
from structsparse_ext._solver.penalty cimport Penalty, Tally
from structsparse_ext._solver.runtime cimport Arena
from structsparse_ext._solver.screening cimport Gradient
from structsparse_ext._solver.settled cimport SettledDesign


@cython.final
cdef class SharedGram:
    cdef Arena arena
    cdef int64_t d, stride
    cdef double* matrix  # rows of `stride`
    cdef double* means  # per row: what rounding has left of its column's mean
    cdef int64_t* states  # per row

    cdef int require(self, const int64_t* columns, int64_t count, SettledDesign design, Loss loss) except -1 nogil
    cdef int fill(self, const int64_t* columns, int64_t count, SettledDesign design, Loss loss) except -1 nogil


cdef struct Member:
    int64_t slot
    double factor
    double inverse  # of its curvature


@cython.final
cdef class GramDescent:
    cdef SharedGram shared
    cdef SettledDesign design
    cdef Loss loss
    cdef Penalty penalty
    cdef Iterate iterate
    cdef Gradient gradient
    cdef KeptHessian block
    cdef Newton newton
    cdef Arena arena
    cdef double* sizes  # per column: its rounding errors are in proportion to this
    cdef double widest_score  # of those
    cdef double* x  # per member
    cdef Member* members  # per member of the working set, with the next
    cdef double* curvatures
    cdef double* slopes  # per slot of the block: minus the gradient
    cdef double* scratch  # for one group
    cdef const char** addresses  # scratch per column, with the next
    cdef double* coefs
    # The problem in hand.
    cdef const double* products
    cdef double null_value, alpha
    cdef bint has_free_columns
    # What `descend` reports.
    cdef double value, gap, allowance, dual_scale
    cdef double shift  # of the intercept
    cdef int64_t spent
    cdef int64_t rounds, sweeps, newton_steps  # of all the fits

    cdef int descend(self, const double* products, const Point* null, double alpha, double goal,
                     int64_t most) except -1 nogil
    cdef void measure(self) noexcept nogil
    cdef int pack(self) except -1 nogil
    cdef void describe_members(self) noexcept nogil
    cdef int solve_block(self, double goal, int64_t most) except -1 nogil
    cdef int finish_by_newton(self, double goal) except -1 nogil
    cdef inline void move(self, const Member* member, double change) noexcept nogil
    cdef double sweep(self) noexcept nogil
    cdef void step_group(self, int64_t b, Tally* tally) noexcept nogil
