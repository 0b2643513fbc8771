"""The loss interface, and the built-in losses.

A loss supplies `derivatives` and `value`. The intercepts and a dual value come from those, unless it knows better.
"""
cimport cython
from libc.math cimport INFINITY, copysign, fabs
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from structsparse_ext._solver.kernels cimport Kernels, solver_kernels, sums_of
from structsparse_ext._solver.runtime cimport address, copy_of

import numpy as np

cdef const Kernels* simd = solver_kernels()

cdef int MOST_INTERCEPT_STEPS = 300
cdef double LINEAR_STEP = 1e-8  # its square is below rounding
cdef double FIRST_REACH = 2  # the longest step of an intercept; it doubles while the root stays beyond it


cdef class Loss:
    """A convex, nonnegative mean loss of `outputs` scores for each row. `weights` has one per row, and sums to 1."""

    def __init__(self, weights, int64_t outputs, bint fit_intercept, bint is_quadratic):
        self.n = len(weights)
        self.outputs = outputs
        self.fit_intercept = fit_intercept
        self.is_quadratic = is_quadratic
        self.owner = [weights]
        self.weights = <double*>address(weights, np.float64, self.n)

    cdef int derivatives(self, Point* point) except -1 nogil:
        # Fills the residual and the curvature, at the scores plus the intercepts.
        with gil:
            raise NotImplementedError

    cdef double value(self, const Point* point) except? -1 nogil:
        with gil:
            raise NotImplementedError

    cdef double dual_value(self, const Point* point, double shrink) except? -1 nogil:
        # At most minus the conjugate at shrink * residual. This one needs only convexity and a loss of at least 0.
        return shrink * (point.value + simd.dot(point.residual, point.scores, self.n * self.outputs))

    cdef int evaluate(self, Point* point) except -1 nogil:
        # Fills all but the scores. The intercepts come in as a guess, and leave as the best.
        cdef int64_t output
        self.derivatives(point)
        point.balanced = True
        for output in range(self.outputs if self.fit_intercept else 0):
            if not self.balance(point, output):
                point.balanced = False
        point.value = self.value(point)
        return 0

    cdef int balance(self, Point* point, int64_t output) except -1 nogil:
        # Newton's method for one intercept, kept inside a bracket; returns whether it converged.
        # A loss that couples its outputs must solve for all of them at once, in its own `evaluate`.
        cdef double* residual = point.residual + output * self.n
        cdef double* curvature = point.curvature + output * self.n
        cdef double* intercept = point.intercepts + output
        cdef double low = -INFINITY, high = INFINITY, reach = FIRST_REACH, previous = 0, excess, step
        cdef int64_t i, _steps
        for _steps in range(MOST_INTERCEPT_STEPS):
            excess = sums_of(simd, residual, self.n).total
            if excess == 0:
                return True
            step = excess / sums_of(simd, curvature, self.n).total
            if self.is_quadratic or fabs(step) < LINEAR_STEP:
                intercept[0] += step
                for i in range(self.n):
                    residual[i] -= step * curvature[i]
                return True
            if excess > 0:
                low = intercept[0]
            else:
                high = intercept[0]
            # In an exponential tail Newton's steps keep one length, however far off the root is.
            if not fabs(step) < reach or (step * previous > 0 and fabs(step) > 0.9 * fabs(previous)):
                previous = step
                step = copysign(reach, excess)
                reach *= 2
            else:
                previous = step
            intercept[0] = intercept[0] + step if low < intercept[0] + step < high else (low + high) / 2
            self.derivatives(point)
        return False

    cdef Point point_on(self, scores, residual, curvature, intercepts) except *:
        cdef Point point
        point.scores = <double*>address(scores, np.float64, self.n * self.outputs)
        point.residual = <double*>address(residual, np.float64, self.n * self.outputs)
        point.curvature = <double*>address(curvature, np.float64, self.n * self.outputs)
        point.intercepts = <double*>address(intercepts, np.float64, self.outputs)
        return point

    def at(self, scores, intercepts):
        """The value, residual and curvature, and whether the intercepts were found. They are updated in place."""
        residual = np.empty(len(scores))
        curvature = np.empty(len(scores))
        cdef Point point = self.point_on(scores, residual, curvature, intercepts)
        with nogil:
            self.evaluate(&point)
        return point.value, residual, curvature, point.balanced

    def dual_at(self, scores, residual, double value, double shrink):
        """A lower bound on minus the conjugate at shrink * residual, for a point from `at`."""
        intercepts = np.zeros(self.outputs)
        cdef Point point = self.point_on(scores, residual, residual, intercepts)
        point.value = value
        return self.dual_value(&point, shrink)


@cython.final
cdef class SquaredLoss(Loss):
    """(y - f)**2 / 2, summed over the outputs; y holds one output after another."""

    cdef const double* y

    def __init__(self, y, weights, bint fit_intercept):
        super().__init__(weights, len(y) // len(weights), fit_intercept, True)
        self.owner.append(y)
        self.y = <double*>address(y, np.float64, self.n * self.outputs)

    cdef int derivatives(self, Point* point) except -1 nogil:
        cdef int64_t n = self.n, output, first, i
        cdef double intercept
        for output in range(self.outputs):
            first = output * n
            intercept = point.intercepts[output]
            for i in range(n):
                point.residual[first + i] = self.weights[i] * (self.y[first + i] - point.scores[first + i] - intercept)
            memcpy(point.curvature + first, self.weights, n * sizeof(double))
        return 0

    cdef double value(self, const Point* point) except? -1 nogil:
        cdef int64_t n = self.n, output, i
        cdef double total = 0, intercept
        for output in range(self.outputs):
            intercept = point.intercepts[output]
            for i in range(output * n, (output + 1) * n):
                total += point.residual[i] * (self.y[i] - point.scores[i] - intercept)
        return total / 2

    cdef double dual_value(self, const Point* point, double shrink) except? -1 nogil:
        return shrink * simd.dot(point.residual, self.y, self.n * self.outputs) - shrink * shrink * point.value


@cython.final
cdef class LogisticLoss(Loss):
    """log(1 + exp(-sign * f))"""

    cdef const double* signs

    def __init__(self, signs, weights, bint fit_intercept):
        super().__init__(weights, 1, fit_intercept, False)
        self.owner.append(signs)
        self.signs = <double*>address(signs, np.float64, self.n)

    cdef int derivatives(self, Point* point) except -1 nogil:
        simd.logistic_derivatives(
            point.scores, point.intercepts[0], self.signs, self.weights, self.n, point.residual, point.curvature
        )
        return 0

    cdef double value(self, const Point* point) except? -1 nogil:
        return simd.logistic_value(point.scores, point.intercepts[0], self.signs, self.weights, self.n)

    cdef double dual_value(self, const Point* point, double shrink) except? -1 nogil:
        return simd.entropy(point.residual, shrink, self.weights, self.n)


@cython.final
cdef class PythonLoss(Loss):
    """A loss from two functions of the scores: its value, and its residual and curvature. Each call takes the GIL.

    The Hessian need not be diagonal. The curvature only shapes the steps, and a line search guards them.
    """

    cdef object value_of, derivatives_of

    def __init__(self, value_of, derivatives_of, weights, int64_t outputs, bint fit_intercept):
        super().__init__(weights, outputs, fit_intercept, False)
        self.value_of = value_of
        self.derivatives_of = derivatives_of

    cdef object full_scores(self, const Point* point):
        intercepts = copy_of(point.intercepts, self.outputs, np.float64)
        return copy_of(point.scores, self.n * self.outputs, np.float64) + intercepts.repeat(self.n)

    cdef int derivatives(self, Point* point) except -1 nogil:
        cdef int64_t length = self.n * self.outputs
        with gil:
            residual, curvature = self.derivatives_of(self.full_scores(point))
            memcpy(point.residual, address(residual, np.float64, length), length * sizeof(double))
            memcpy(point.curvature, address(curvature, np.float64, length), length * sizeof(double))
        return 0

    cdef double value(self, const Point* point) except? -1 nogil:
        with gil:
            return self.value_of(self.full_scores(point))
