from libc.stdint cimport int64_t

from structsparse_ext._solver.runtime cimport Arena


cdef struct Point:
    # A loss at some scores. The first three have n entries for each output in turn.
    double* scores  # without the intercepts
    double* residual  # minus the gradient in the scores
    double* curvature  # the Hessian's diagonal, or a stand-in for it
    double* intercepts  # one per output
    double value
    bint intercept_optimal  # each output's residual sums to 0, or need not

cdef struct Binding:
    # A score is (the user's - origin) * unit, and a residual is the user's times `slope_unit`.
    double origin, unit, slope_unit


cdef class Loss:
    cdef readonly int64_t n, outputs
    cdef readonly bint is_quadratic, fit_intercept
    cdef readonly bint is_coupled  # the Hessian is not diagonal, and `curve` multiplies by it
    cdef bint has_conjugate  # `dual_value` is exact, and not only right to first order
    cdef readonly bint corrects_residual  # `correct_residual` gives dual points
    cdef readonly bint rebinds  # it has a `rebind`
    cdef double* bounds  # the least residual of each row, and then the greatest
    cdef double resolution  # the change of a score over which the loss may bend; at most 1
    cdef bint has_exact_curvature  # a row's is the derivative of its residual, for any short step
    cdef const double* weights
    cdef Arena arena
    cdef object owner

    cdef const double* hold(self, array, int64_t length) except NULL
    cdef int derivatives(self, Point* point) except -1 nogil
    cdef double value(self, const Point* point) except? -1 nogil
    cdef double dual_value(self, const Point* point, double dual_scale) except? -1 nogil
    cdef double excess(self, const Point* point, double dual_scale) except? -1 nogil
    cdef int evaluate(self, Point* point) except -1 nogil
    cdef int prepare(self, const Point* point) except -1 nogil
    cdef void curve(self, const double* change, double* out) noexcept nogil
    cdef Loss twin(self)
    cdef void bound_residuals(self, double* lower, double* upper) noexcept nogil
    cdef double correct_residual(self, Point* point, const double* kept_scores, const double* change,
                                 const double* curved, double share) except? -1 nogil
    cdef bint rebind(self, const double* y, const double* offset, Binding* binding) noexcept nogil
    cdef double capped_value(self, const Point* point) noexcept nogil
    cdef int fit_one_intercept(self, Point* point, int64_t output) except -1 nogil
    cdef Point point_on(self, scores, residual, curvature, intercepts) except *
