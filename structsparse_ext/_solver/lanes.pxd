cimport cython
from libc.stdint cimport int8_t, int64_t

from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.hessian cimport KeptHessian
from structsparse_ext._solver.iterate cimport Iterate
from structsparse_ext._solver.kernels cimport SS_VECTORS
from structsparse_ext._solver.loss cimport Loss, Point
from structsparse_ext._solver.newton cimport Newton
from structsparse_ext._solver.penalty cimport Penalty, Ridges
from structsparse_ext._solver.records cimport Records
from structsparse_ext._solver.runtime cimport Arena

cdef enum:
    HISTORY = 32  # alphas
    MAX_PASSES = 16  # for one alpha


cdef struct Stretch:
    # Decreasing alphas to solve. Row k of `duals` gets the k-th dual point, unless that is NULL.
    const double* alphas
    int64_t count
    double tol
    double* duals
    double rival_time, rival_column_time  # of one alpha without lanes, and for each column in use; in nanoseconds

cdef struct Entry:
    # What is known at one alpha.
    double alpha
    double* x  # the last point whose gradient is known, if there is one
    double* gradient
    double objective, intercept, mass  # the last is the sum of the curvature
    bint has_gradient, is_near, is_solved
    double* next  # the point that the coming pass evaluates, and in the end the solution
    double value, best_intercept, gap, dual_scale
    int64_t passes

cdef struct Lane:
    int64_t index  # of its alpha, or -1
    Point point
    double* spare  # per row: in a proof, the change of the scores and then the dual point
    double* coef  # at which the scores are
    double* correlations  # what the pass finds, per column
    double* changes  # what the pass adds, per kept column
    double share  # of the kept Hessian, in its last model
    int64_t ahead  # how many alphas its prediction went beyond what was known
    double gain  # that the model promised for its last step
    double mass, objective, ridge_term, dual_value
    bint proves


@cython.final
cdef class Lanes:
    cdef Design design
    cdef Loss loss
    cdef Penalty penalty
    cdef KeptHessian hessian
    cdef Newton newton
    cdef Arena arena
    cdef Ridges ridges
    cdef double yardstick
    cdef Stretch stretch
    cdef int64_t width
    cdef Lane lanes[SS_VECTORS]
    cdef Entry history[HISTORY]
    cdef int64_t first, started, recorded  # indices of alphas; the history begins just before the first
    cdef int64_t* groups  # those that the models may use
    cdef int8_t* is_listed
    cdef int64_t group_count, member_count
    cdef int64_t* columns  # of their members
    cdef int64_t* every
    cdef int64_t* free  # the unpenalised members whose columns vary
    cdef int64_t free_count
    cdef double* curvature  # scratch per row, with the next
    cdef double* newest_curvature
    cdef double* by_column  # scratch, with the next two
    cdef double* coef
    cdef double* lane_ridges
    cdef double* last  # per member, and the next per column
    cdef double* last_gradient
    cdef double gap_per_gain  # lately
    cdef double wasted  # nanoseconds, in passes that a newer Hessian might have saved
    cdef double saved  # nanoseconds, over solving without lanes
    cdef int64_t reach  # the most that a prediction may go ahead
    cdef int64_t evaluations, passes, fits, failed_proofs

    cdef inline Entry* entry(self, int64_t index) noexcept nogil
    cdef int64_t solve(self, Stretch stretch, int64_t first, double last_alpha, Iterate iterate, const Point* point,
                       Records records) except -1 nogil
    cdef int resolves_free_columns(self) except -1 nogil
    cdef void assemble(self, const double* x, double* coef) noexcept nogil
    cdef const double* subtract_ridge(self, double alpha, const double* x, double* gradient) noexcept nogil
    cdef void list_group(self, int64_t group) noexcept nogil
    cdef void admit(self, const double* gradient, double level) noexcept nogil
    cdef int renew(self, const Point* point) except -1 nogil
    cdef int step(self, Lane* lane, const double* last, const double* last_gradient, double precision) except -1 nogil
    cdef int fill_lanes(self) except -1 nogil
    cdef int predict(self, Lane* lane, int64_t anchor) except -1 nogil
    cdef int run_pass(self, Lane* renewing) except -1 nogil
    cdef int evaluate(self, Lane* lane, double* curvature) except -1 nogil
    cdef int finish_proof(self, Lane* lane) except -1 nogil
    cdef int take_step(self, Lane* lane) except -1 nogil
    cdef Lane* lane_to_renew_at(self) noexcept nogil


cdef double pass_time(Design design, Loss loss, int64_t lanes) noexcept nogil
