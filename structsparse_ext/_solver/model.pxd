cimport cython
from libc.stdint cimport int64_t

from structsparse_ext._solver.anderson cimport Anderson, State
from structsparse_ext._solver.curvature cimport Curvatures, Hessian
from structsparse_ext._solver.design cimport Design
from structsparse_ext._solver.iterate cimport Iterate
from structsparse_ext._solver.loss cimport Loss, Point
from structsparse_ext._solver.penalty cimport Curvature, Penalty, Tally
from structsparse_ext._solver.runtime cimport Arena


cdef struct Concave:
    # With the threshold l, the slope is l up to a norm of knee * l, and falls linearly to 0 at gamma * l.
    double gamma, knee
    double stretch  # takes a norm to the units of a threshold


cdef enum Outcome:
    DONE
    UNFINISHED
    DIVERGED  # some curvature is too small


@cython.final
cdef class Model:
    cdef Design design
    cdef Loss loss
    cdef Penalty penalty
    cdef Iterate iterate
    cdef Curvatures curvatures
    cdef Anderson anderson
    cdef Arena arena, member_arena
    cdef bint accelerates
    cdef const Concave* shape  # NULL if the penalty is convex
    cdef bint keeps_tangent  # the tangent at x0 stands in for the concave penalty
    cdef int64_t length, capacity, size, count
    cdef double alpha, loss_value
    cdef Hessian hessian
    # Per row.
    cdef float* weights
    cdef float* inverse_weights
    cdef float* residual_change
    cdef double* reference  # the curvature that the blocks were computed for
    cdef double* score_change  # scratch for a coupled loss, with the next
    cdef double* curved
    # Per member.
    cdef double* x0
    cdef double* g0
    cdef double* block_values
    cdef double* stds
    cdef double* changes  # scratch, with the next
    cdef int64_t* changed
    # Per group.
    cdef Curvature* blocks
    cdef double* thresholds
    # A dominant component; see deflation.pxi.
    cdef float* component  # per row
    cdef double* loadings  # per member
    cdef double share_left  # 0 unless it is deflated
    cdef double along  # loadings @ (x - x0)
    cdef double pull_cost  # the gap's growth with the distance of the multiplier from that
    cdef int64_t searched_size  # of the working set in which it was last looked for
    # The descent.
    cdef State state, other
    cdef double* drifts  # per output: means @ (x - x0)
    cdef double* moved  # per column: the change of its coefficient, under a ridge
    cdef double* scratch
    cdef double estimate, noise
    cdef int64_t sweeps
    cdef int64_t panels  # in all the sweeps so far

    cdef int reserve(self) except -1 nogil
    cdef int build(self, double alpha, const double* gradient, const Point* point) except -1 nogil
    cdef int build_at(self, double alpha, const double* gradient, const Point* point, const double* x,
                      const Point* there) except -1 nogil
    cdef int try_deflation(self, double alpha, const double* gradient, const Point* point) except -1 nogil
    cdef void stop_deflation(self) noexcept nogil
    cdef int gather(self, double alpha, const double* gradient) except -1 nogil
    cdef int reweigh(self, const Point* point, const Point* there) except -1 nogil
    cdef void measure_members(self, int64_t first) noexcept nogil
    cdef int finish(self, const Point* point) except -1 nogil
    cdef void rough_scores(self, const double* x, const double* scores, double* out) noexcept nogil
    cdef int descend(self, const double* start, double target, int64_t most_sweeps) except -1 nogil
    cdef double better_of(self, double value, double allowance) noexcept nogil
    cdef void image_of(self, const double* x, float* image) noexcept nogil
    cdef void track(self, const double* x) noexcept nogil
    cdef double value(self, State* state) noexcept nogil
    cdef inline void slopes(self, int64_t first, int64_t size, int64_t ahead, double* out) noexcept nogil
    cdef inline void move(self, State* state, int64_t first, int64_t size, const double* new,
                          double* step) noexcept nogil
    cdef inline double step_one(self, int64_t b, int64_t i, Tally* tally, double* step) noexcept nogil
    cdef inline double step_group(self, int64_t b, int64_t first, int64_t size, Tally* tally,
                                  double* step) noexcept nogil
    cdef void sweep(self, double* step) noexcept nogil
