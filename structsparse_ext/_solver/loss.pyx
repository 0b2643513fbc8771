"""The loss interface. The built-in losses have a file each, in losses/.

A loss supplies `derivatives` and `value`. The intercepts and a dual value come from those, unless it knows better.
"""
cimport cython
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, copysign, exp, fabs, frexp, ldexp, log, log1p, sqrt
from libc.stdint cimport int8_t, int32_t, int64_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memset

from structsparse_ext._solver.kernels cimport Kernels, Sums, solver_kernels, sums_of
from structsparse_ext._solver.runtime cimport Arena, address, copy_of

import numpy as np

cdef const Kernels* simd = solver_kernels()

cdef int MAX_INTERCEPT_STEPS = 600
cdef double LINEAR_STEP = 1e-8  # its square is below rounding
cdef double ROUNDING = 4e-15
cdef double BALANCED = 5e-16  # of the sum of a dual point's sizes
# Where a loss is linear, it is given this share of the curvature that would make every step descend. With none,
# a step could be endless; with all, the steps would be short.
cdef double DAMPING = 0.03
cdef double NUDGE_GROWTH = 1000  # of the steps that leave a point where the curvature is huge
cdef double FIRST_REACH = 2  # the longest step of an intercept; it doubles while the root stays beyond it


cdef class Loss:
    """A convex, nonnegative mean loss of `outputs` scores for each row. `weights` has one per row, and sums to 1."""

    def __init__(self, weights, int64_t outputs, bint fit_intercept, bint is_quadratic):
        self.n = len(weights)
        self.outputs = outputs
        self.fit_intercept = fit_intercept
        self.is_quadratic = is_quadratic
        self.has_exact_curvature = True
        self.resolution = 1
        self.arena = Arena()
        self.owner = [weights]
        self.weights = <double*>address(weights, np.float64, self.n)

    cdef const double* hold(self, array, int64_t length) except NULL:
        self.owner.append(array)
        return <double*>address(array, np.float64, length)

    cdef int derivatives(self, Point* point) except -1 nogil:
        # Fills the residual and the curvature, at the scores plus the intercepts.
        with gil:
            raise NotImplementedError

    cdef double value(self, const Point* point) except? -1 nogil:
        with gil:
            raise NotImplementedError

    cdef double dual_value(self, const Point* point, double dual_scale) except? -1 nogil:
        # At most minus the conjugate at dual_scale * residual. This one needs only convexity and a loss of at least 0.
        return dual_scale * (point.value + simd.dot(point.residual, point.scores, self.n * self.outputs))

    cdef double excess(self, const Point* point, double dual_scale) except? -1 nogil:
        # At least the slack in the Fenchel-Young inequality between the scores and dual_scale * residual. It is
        # convex in dual_scale, 0 at 1, and at most the loss at 0. That chord needs no subtraction, so rounding cannot
        # spoil it.
        cdef double chord = (1 - dual_scale) * point.value, aligned
        if self.is_quadratic:
            return (1 - dual_scale) * chord
        if dual_scale == 1 or not self.has_conjugate:
            return chord
        aligned = simd.dot(point.residual, point.scores, self.n * self.outputs)
        return max(min(point.value - self.dual_value(point, dual_scale) + dual_scale * aligned, chord), 0)

    cdef int evaluate(self, Point* point) except -1 nogil:
        # Fills all but the scores. The intercepts come in as a guess, and leave as the best.
        cdef int64_t output
        self.derivatives(point)
        point.intercept_optimal = True
        for output in range(self.outputs if self.fit_intercept else 0):
            if not self.fit_one_intercept(point, output):
                point.intercept_optimal = False
        point.value = self.value(point)
        return 0

    cdef int prepare(self, const Point* point) except -1 nogil:
        # Of a coupled loss: `curve` is at this evaluated point, until the loss is next used in another way.
        return 0

    cdef void curve(self, const double* change, double* out) noexcept nogil:
        # out = hessian @ change, with the intercepts kept at their best
        pass

    cdef Loss twin(self):
        # Of a coupled loss: the same with its own scratch, so that it can stay prepared at one point.
        raise NotImplementedError

    cdef void bound_residuals(self, double* lower, double* upper) noexcept nogil:
        # The domain of `dual_value`, which holds 0.
        pass

    cdef double correct_residual(self, Point* point, const double* kept_scores, const double* change,
                                 const double* curved, double share) except? -1 nogil:
        # Makes the residual a dual point near residual - share * curved, where `curved` is the Hessian at
        # `kept_scores` times `change`. A loss without a conjugate returns a bound on the slack in the Fenchel-Young
        # inequality between that and the scores. This one serves one output with a conjugate.
        cdef double* residual = point.residual
        cdef double kept
        cdef int64_t i
        if self.bounds == NULL:
            self.bounds = self.arena.doubles(2 * self.n)
            self.bound_residuals(self.bounds, self.bounds + self.n)
        simd.clipped_step(residual, -share, curved, self.bounds, self.bounds + self.n, self.n)
        cdef Sums sums = sums_of(simd, residual, self.n)
        if self.fit_intercept and fabs(sums.total) > BALANCED * sums.absolute:  # the heavier sign shrinks to match
            kept = (sums.absolute - fabs(sums.total)) / (sums.absolute + fabs(sums.total))
            for i in range(self.n):
                residual[i] *= kept if (residual[i] > 0) == (sums.total > 0) else 1
        return 0

    cdef bint rebind(self, const double* y, const double* offset, Binding* binding) noexcept nogil:
        # Takes another y and offset, which are finite and in the user's units, as `bind` would in Python. It overwrites
        # the arrays that the loss was made with, and `binding`, which comes in as the last one. `offset` is NULL if
        # the loss was bound without. It returns False for a y that is wrong or extreme, which is left to `bind`.
        return False

    cdef double capped_value(self, const Point* point) noexcept nogil:
        # As `BoundLoss.capped_value`, for a loss that rebinds.
        return point.value

    cdef int fit_one_intercept(self, Point* point, int64_t output) except -1 nogil:
        # Newton's method for one intercept, kept inside a bracket; returns whether it converged.
        # A loss that couples its outputs must solve for all of them at once, in its own `evaluate`.
        cdef double* residual = point.residual + output * self.n
        cdef double* curvature = point.curvature + output * self.n
        cdef double* intercept = point.intercepts + output
        cdef double low = -INFINITY, high = INFINITY, previous = 0, nudge = 0, excess, step, linear
        cdef double reach = FIRST_REACH * self.resolution
        cdef bint is_near
        cdef int64_t i, _steps
        cdef Sums sums
        for _steps in range(MAX_INTERCEPT_STEPS):
            sums = sums_of(simd, residual, self.n)
            excess = sums.total
            if excess == 0 or (not self.has_exact_curvature and fabs(excess) <= ROUNDING * sums.absolute):
                return True
            step = excess / sums_of(simd, curvature, self.n).total
            linear = LINEAR_STEP if self.has_exact_curvature else ROUNDING * (self.resolution + fabs(intercept[0]))
            # A stand-in for the curvature may be huge in one row, so a short step does not prove a near root.
            is_near = self.has_exact_curvature or fabs(excess) <= LINEAR_STEP * sums.absolute or high - low < 4 * linear
            if self.is_quadratic or (fabs(step) < linear and is_near):
                intercept[0] += step
                for i in range(self.n):
                    residual[i] -= step * curvature[i]
                return True
            if excess > 0:
                low = intercept[0]
            else:
                high = intercept[0]
            if fabs(step) < linear:
                nudge = max(NUDGE_GROWTH * nudge, linear)
                step = copysign(nudge, excess)
            # In an exponential tail Newton's steps keep one length, however far off the root is.
            elif not fabs(step) < reach or (step * previous > 0 and fabs(step) > 0.9 * fabs(previous)):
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
        return point.value, residual, curvature, point.intercept_optimal

    def hessian_times(self, scores, intercepts, changes):
        """Of a coupled loss, at a point from `at`. `changes` holds one or more changes of the scores, end to end."""
        cdef int64_t length = len(scores), count = len(changes) // length, k
        out = np.empty(count * length)
        cdef Point point = self.point_on(scores, scores, scores, intercepts)
        cdef const double* given = <double*>address(changes, np.float64, count * length)
        cdef double* products = <double*>address(out, np.float64, count * length)
        with nogil:
            self.prepare(&point)
            for k in range(count):
                self.curve(given + k * length, products + k * length)
        return out

    def excess_at(self, scores, residual, double value, double dual_scale, intercept=0.0):
        """What shrinking the residual adds to a duality gap, for a point from `at`."""
        intercepts = np.zeros(self.outputs) + intercept
        cdef Point point = self.point_on(scores, residual, residual, intercepts)
        point.value = value
        return self.excess(&point, dual_scale)

    def dual_at(self, scores, residual, double value, double dual_scale, intercept=0.0):
        """A lower bound on minus the conjugate at dual_scale * residual, for a point from `at`."""
        intercepts = np.zeros(self.outputs) + intercept
        cdef Point point = self.point_on(scores, residual, residual, intercepts)
        point.value = value
        return self.dual_value(&point, dual_scale)


include "rebinding.pxi"
include "mean.pxi"
include "losses/binomial.pxi"
include "losses/callbacks.pxi"
include "losses/corner.pxi"
include "losses/cox.pxi"
include "losses/hinge.pxi"
include "losses/huber.pxi"
include "losses/interval_sums.pxi"
include "losses/late_cox.pxi"
include "losses/logistic.pxi"
include "losses/multinomial.pxi"
include "losses/offset.pxi"
include "losses/poisson.pxi"
include "losses/squared.pxi"
include "losses/tweedie.pxi"
