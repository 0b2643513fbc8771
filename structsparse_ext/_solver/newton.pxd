cimport cython
from libc.stdint cimport int64_t

from structsparse_ext._solver.cholesky cimport Cholesky
from structsparse_ext._solver.hessian cimport KeptHessian
from structsparse_ext._solver.penalty cimport Penalty
from structsparse_ext._solver.runtime cimport Arena


cdef struct Quadratic:
    # Its Hessian is share * (the kept one) + diag(2 * ridges).
    double share
    const double* ridges  # per column; NULL for zeros
    const double* origin  # per member
    const double* gradient  # per column: minus its gradient at the origin

cdef struct Unknown:
    # A member in which the penalty is smooth.
    int64_t position, slot
    double factor
    double direction  # its share of its group's l2 norm, with its sign
    double reach  # the length of the step at which it is set to zero
    bint has_corner  # it may not change its sign

cdef struct Part:
    # The unknowns of one group.
    int64_t group, first, stop
    double norm  # 0 unless the penalty has an l2 norm of them
    double threshold


@cython.final
cdef class Newton:
    cdef Penalty penalty
    cdef KeptHessian hessian
    cdef Cholesky factor
    cdef Arena arena
    cdef int64_t capacity
    # The problem in hand, divided by the Hessian's multiplier.
    cdef const int64_t* groups
    cdef int64_t group_count
    cdef double alpha
    cdef double* x
    cdef bint has_ridge
    cdef double* ridges  # per slot of the Hessian, with the next three
    cdef double* slopes  # minus the quadratic's gradient
    cdef double* image  # the Hessian times `step`
    cdef double* moved  # the Hessian times some other vector
    # The support.
    cdef Unknown* unknowns
    cdef Part* parts
    cdef int64_t size, part_count
    cdef bint is_curved  # the penalty has a Hessian
    cdef double* errors  # per unknown, with the next five: minus the objective's gradient
    cdef double* step
    cdef double* left
    cdef double* search
    cdef double* curved
    cdef double* change
    # The factor.
    cdef int64_t version  # of the Hessian that it is for
    cdef int64_t* factored  # per row: its member's position, or -1
    cdef int64_t* rows  # per member: one more than its row, or 0
    cdef int64_t* row_slots  # scratch per row, with the next two
    cdef double* row_factors
    cdef double* right
    cdef double* factored_curvatures  # per group: threshold / norm when it was factored
    cdef int64_t wasted  # iterations since it was new, beyond the first of each solve
    # Scratch.
    cdef const char** addresses
    cdef double* coefs
    cdef int64_t listed
    cdef double* gathered
    cdef double* ones
    # What `minimize` reports.
    cdef double gain  # the fall in the objective
    cdef double time  # in nanoseconds, by counted work
    cdef int64_t steps

    cdef int allocate(self) except -1 nogil
    cdef int minimize(self, const int64_t* groups, int64_t count, double alpha, Quadratic quadratic, double* x,
                      double precision) except -1 nogil
    cdef inline int64_t slot_of(self, int64_t position) noexcept nogil
    cdef inline double entry(self, int64_t slot, int64_t other) noexcept nogil
    cdef inline void list_row(self, int64_t slot, double coef, double* out) noexcept nogil
    cdef void add_listed(self, double* out) noexcept nogil
    cdef bint enter(self, double precision) noexcept nogil
    cdef bint enter_group(self, int64_t group, double precision) noexcept nogil
    cdef double list_support(self) noexcept nogil
    cdef void clear_factor(self) noexcept nogil
    cdef void drop_from_factor(self) noexcept nogil
    cdef inline double even_curvature(self, const Part* part, const Unknown* unknown) noexcept nogil
    cdef int extend_factor(self) except -1 nogil
    cdef void curve(self, const double* vector, double* image, double* out) noexcept nogil
    cdef void solve_system(self, double share_left) noexcept nogil
    cdef double first_corner(self) noexcept nogil
    cdef double rise_at(self, double length) noexcept nogil
    cdef int take_step(self) noexcept nogil
