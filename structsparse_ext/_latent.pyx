"""The norm of overlapping groups at q = 1, its proximal step and the projection onto its ball, each with a proof.

All three rest on weights eta, one for each set. With C = sum(eta * operator**2) and z = v / (C + step), the vector
x = C * z is a sum of parts, one in each set, whose norms add up to eta @ images. The *images* are the lengths of z
under the operators, and the largest is the dual norm of z. At the best weights no image is above 1, and each set with a
positive weight has the image 1. The norm itself is the case step = 0.

*Balancing* finds those weights fast, with exact zeros, but can stall on sets that are nearly alike and takes no care of
extreme scales. *Reweighting*, which multiplies each weight by its image, then takes over. No result rests on either
having converged.
"""
from libc.math cimport INFINITY, exp, fabs, isfinite, log, sqrt
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy, memset

from structsparse_ext._sets cimport Sets, set_length, times
from structsparse_ext._simd cimport ss_sets
from structsparse_ext._support cimport Block, Pace, is_stopped, largest_of, take_doubles, take_indices

import numpy as np

include "latent/gaps.pxi"
include "latent/momentum.pxi"
include "latent/balancing.pxi"

cdef double BALANCED_STEPS = 1e-8  # of the longest step; balancing would lose a shorter one in rounding
cdef double FLOOR_SHARE = 0.5  # of a bracket's width, for the sum of the floors that keep C positive at step 0
cdef double NORM_FLOOR = 1e-30  # of the largest weight, in reweighting
cdef double STEP_FLOOR = 1e-250  # the same for steps; it leaves room for the whole range of penalty weights
cdef double SETTLED = 0.1  # of its distance from the radius: a norm that moves less in a round is taken as known
cdef double PRUNING = 1e-3  # a part is tried as 0 if its share of the norm is below this times its slack in the dual
cdef double PRUNING_ROOM = 0.5  # of the goal, left for what pruning adds
cdef double STEP_RTOL = 1e-7  # of the last Newton step onto an ellipsoid; its square is at rounding
cdef double RETREAT = 0.01  # the least share of a step that is kept when it is shortened

cdef enum:
    STEPS_PER_CHECK = 5
    MAX_NEWTON_STEPS = 100


cdef void lay_out_latent(Latent* latent, Block* block, const ss_sets* sets, int64_t width) noexcept nogil:
    latent.sets = sets
    latent.width = width
    lay_out_momentum(&latent.momentum, block, sets.count)
    latent.best = take_doubles(block, sets.count)
    latent.eta = take_doubles(block, sets.count)
    latent.drift = take_doubles(block, sets.count)
    latent.images = take_doubles(block, sets.count)
    latent.sizes = take_doubles(block, sets.count)
    latent.unsettled = take_indices(block, sets.count)
    latent.covariance = take_doubles(block, width)
    latent.z = take_doubles(block, width)
    latent.x = take_doubles(block, width)


cdef bint may_go_on(Latent* latent, Effort effort) noexcept nogil:
    cdef int64_t work = latent.sets.starts[latent.sets.count]
    return latent.rounds + latent.reweightings < effort.max_iter and not is_stopped(latent.pace, work)


cdef double find_images(Latent* latent, const double* z) noexcept nogil:
    # Returns the dual norm of z.
    cdef int64_t g
    for g in range(latent.sets.count):
        latent.images[g] = times(latent.sets.scales[g], set_length(latent.sets, z, g))
    return largest_of(latent.images, latent.sets.count)


cdef void divide(Latent* latent, double step) noexcept nogil:
    cdef double total
    cdef int64_t j
    for j in range(latent.width):
        total = latent.covariance[j] + step
        latent.z[j] = latent.v[j] / total if latent.v[j] else 0


cdef double find_sizes(Latent* latent, const double* eta) noexcept nogil:
    # The images of z, and the norms of the parts of x. Returns the sum of those.
    cdef int64_t g
    find_images(latent, latent.z)
    for g in range(latent.sets.count):
        latent.sizes[g] = eta[g] * latent.images[g]
    return dot(eta, latent.images, latent.sets.count)


cdef double evaluate(Latent* latent, const double* eta, double step) noexcept nogil:
    # Returns a bound on the norm of x.
    add_weights(latent, eta, 0, latent.covariance)
    divide(latent, step)
    return find_sizes(latent, eta)


# The norm.

cdef void narrow(Latent* latent, const double* eta, Bracket* bracket) noexcept nogil:
    # Any decomposition bounds the norm from above, and any z bounds it from below, by duality.
    cdef double upper = evaluate(latent, eta, 0)
    cdef double lower = dot(latent.z, latent.v, latent.width) / largest_of(latent.images, latent.sets.count)
    if bracket.lower < lower < INFINITY:
        bracket.lower = lower
    if upper < bracket.upper:
        bracket.upper = upper
        memcpy(latent.best, eta, latent.sets.count * sizeof(double))


cdef Bracket first_bracket(Latent* latent) noexcept nogil:
    # From equal weights. This leaves the parts' norms in `sizes`.
    cdef Bracket bracket = Bracket(0, INFINITY)
    cdef int64_t g
    latent.rounds = 0
    latent.reweightings = 1
    for g in range(latent.sets.count):
        latent.eta[g] = 1
    narrow(latent, latent.eta, &bracket)
    return bracket


cdef inline bint is_enough(Bracket bracket, double width, double radius) noexcept nogil:
    # A positive radius only has to be told from the norm.
    if radius and not bracket.lower <= radius < bracket.upper:
        return True
    return bracket.upper - bracket.lower <= width * bracket.upper


cdef Bracket bracket_against(Latent* latent, double radius, Effort effort) noexcept nogil:
    cdef int64_t count = latent.sets.count, g
    cdef Bracket bracket = first_bracket(latent)
    cdef Schedule schedule = first_schedule()
    cdef double floor = FLOOR_SHARE * effort.goal * bracket.lower / count
    for g in range(count):
        latent.eta[g] = max(latent.sizes[g], floor)
    while floor > 0 and not is_enough(bracket, effort.goal, radius) and may_go_on(latent, effort):
        balance(latent, &schedule, 0, floor)
        narrow(latent, latent.eta, &bracket)
        if gives_up(&schedule, bracket.upper - bracket.lower):
            break
    if is_enough(bracket, effort.goal, radius) or not may_go_on(latent, effort):
        return bracket
    for g in range(count):
        latent.eta[g] = 1
    start_momentum(&latent.momentum, latent.eta, NORM_FLOOR, True)
    while not is_enough(bracket, effort.goal, radius) and may_go_on(latent, effort):
        narrow(latent, latent.momentum.weights, &bracket)
        advance(&latent.momentum, latent.sizes)
        latent.reweightings += 1
    return bracket


cdef Bracket bracket_norm(Latent* latent, Effort effort) noexcept nogil:
    # Rounding is left to the caller. The weights `best` attain the upper end.
    cdef Bracket bracket = bracket_against(latent, 0, effort)
    return Bracket(min(bracket.lower, bracket.upper), bracket.upper)


# Steps and projections.

cdef struct Search:
    bint is_projection
    double size  # the step or the radius
    Proof best
    double* out  # the result that `best` belongs to


cdef Proof judge(Latent* latent, const Search* search, double norm) noexcept nogil:
    # Forms x, whose norm is at most `norm`, and scales z to the dual norm 1. A projection's x goes to the surface.
    cdef double growth = search.size / norm if search.is_projection and norm else 1
    cdef double dual_norm = largest_of(latent.images, latent.sets.count)
    cdef int64_t j
    for j in range(latent.width):
        latent.x[j] = latent.covariance[j] * latent.z[j] * growth
        latent.z[j] /= dual_norm
    if search.is_projection:
        return prove_projection(latent.v, latent.x, latent.z, latent.width, search.size)
    return prove_step(latent.v, latent.x, latent.z, latent.width, norm, search.size)


cdef bint keep_if_better(Latent* latent, Search* search, Proof proof) noexcept nogil:
    if not proof.distance < search.best.distance:
        return False
    search.best = proof
    memcpy(search.out, latent.x, latent.width * sizeof(double))
    return True


cdef inline bint is_done(const Search* search, double goal) noexcept nogil:
    return search.best.distance <= goal or search.best.is_final


cdef double find_step(Latent* latent, double step, Effort effort, double* out) noexcept nogil:
    # Returns a bound on the distance of `out` from the true step.
    cdef Search search = Search(False, step, Proof(INFINITY, False), out)
    cdef Schedule schedule = first_schedule()
    cdef double longest = find_images(latent, latent.v), distance
    latent.rounds = latent.reweightings = 0
    memset(latent.eta, 0, latent.sets.count * sizeof(double))
    memset(out, 0, latent.width * sizeof(double))
    if longest <= step:
        return 0
    keep_if_better(latent, &search, judge(latent, &search, evaluate(latent, latent.eta, 1)))
    while step > BALANCED_STEPS * longest and not is_done(&search, effort.goal):
        if not may_go_on(latent, effort):
            break
        balance(latent, &schedule, step, 0)
        keep_if_better(latent, &search, judge(latent, &search, evaluate(latent, latent.eta, step)))
        distance = search.best.distance
        if gives_up(&schedule, distance * distance):
            break
    if not is_done(&search, effort.goal):
        reweight(latent, &search, step, effort)
    return search.best.distance


cdef double find_nearest(Latent* latent, double radius, Effort effort, double* out) noexcept nogil:
    # The same for the projection. But for rounding, `out` is in the ball however early the search ends.
    cdef double length = sqrt(dot(latent.v, latent.v, latent.width))
    cdef Bracket norm = bracket_against(latent, radius, Effort(effort.goal / length, effort.max_iter))
    cdef double kept = min(radius / norm.upper, 1), longest = find_images(latent, latent.v)
    cdef int64_t j
    for j in range(latent.width):
        out[j] = kept * latent.v[j]
        latent.z[j] = latent.v[j] / longest
    # No point of the ball is further from the projection than from v.
    cdef Search search = Search(True, radius, Proof((1 - kept) * length, False), out)
    # A multiple of v is also good enough where the radius is below rounding.
    cdef Proof scaled = prove_projection(latent.v, out, latent.z, latent.width, radius)
    if scaled.distance < search.best.distance:
        search.best = scaled
    if not is_done(&search, effort.goal):
        balance_to_surface(latent, &search, longest, (1 - kept) * longest / 2, effort)
    if not is_done(&search, effort.goal):
        reweight(latent, &search, longest, effort)
    return search.best.distance


cdef void balance_to_surface(Latent* latent, Search* search, double longest, double step, Effort effort) noexcept nogil:
    # The projection is the step whose result has the norm `radius`. The secant method looks for it, and moves on
    # whenever balancing has made the norm clear enough.
    cdef double radius = search.size, last_step = longest, last_norm = 0, before = INFINITY
    cdef Schedule schedule = first_schedule()
    cdef double slope = 0, norm, distance
    memset(latent.eta, 0, latent.sets.count * sizeof(double))
    while step > BALANCED_STEPS * longest and may_go_on(latent, effort):
        balance(latent, &schedule, step, 0)
        norm = evaluate(latent, latent.eta, step)
        keep_if_better(latent, search, judge(latent, search, norm))
        distance = search.best.distance
        if is_done(search, effort.goal) or gives_up(&schedule, distance * distance):
            return
        if not fabs(norm - before) < SETTLED * fabs(norm - radius):
            before = norm
            continue
        if (norm - last_norm) * (step - last_step) < 0:  # the norm falls with the step, unless it was not yet clear
            slope = (norm - last_norm) / (step - last_step)
        if not slope:
            return
        last_step = step
        last_norm = norm
        before = INFINITY
        step = max(step - (norm - radius) / slope, SETTLED * step)
        if step >= longest:
            step = longest - (longest - last_step) * min(radius / norm, 0.5)


cdef void reweight(Latent* latent, Search* search, double step, Effort effort) noexcept nogil:
    # The ball is a union of ellipsoids, one for each eta. A projection goes onto one, and then picks a better.
    cdef int64_t count = latent.sets.count, age = 0, g
    cdef double best_step = 0, norm, total
    if not may_go_on(latent, effort):
        return
    for g in range(count):
        latent.eta[g] = 1
    evaluate(latent, latent.eta, 0)
    start_momentum(&latent.momentum, latent.sizes, STEP_FLOOR, search.is_projection)
    while not is_done(search, PRUNING_ROOM * effort.goal) and may_go_on(latent, effort):
        memcpy(latent.eta, latent.momentum.weights, count * sizeof(double))
        if search.is_projection:
            total = 0
            for g in range(count):
                total += latent.eta[g]
            for g in range(count):
                latent.eta[g] = latent.eta[g] / total * search.size
            step = onto_ellipsoid(latent, search.size, step)
            norm = find_sizes(latent, latent.eta)
        else:
            norm = evaluate(latent, latent.eta, step)
        if age % STEPS_PER_CHECK == 0 and keep_if_better(latent, search, judge(latent, search, norm)):
            memcpy(latent.best, latent.eta, count * sizeof(double))
            best_step = step
        for g in range(count):
            latent.sizes[g] /= norm if search.is_projection else 1
        advance(&latent.momentum, latent.sizes)
        latent.reweightings += 1
        age += 1
    if best_step:
        prune(latent, search, best_step, effort.goal)


cdef double onto_ellipsoid(Latent* latent, double radius, double step) noexcept nogil:
    # The step at which z @ C @ z = radius, and that z. Newton's method, on the concave 1 / sqrt(z @ C @ z).
    cdef double squares, slope, term, excess, change
    cdef int64_t j, _steps
    add_weights(latent, latent.eta, 0, latent.covariance)
    for _steps in range(MAX_NEWTON_STEPS):
        divide(latent, step)
        squares = slope = 0
        for j in range(latent.width):
            term = latent.covariance[j] * latent.z[j] * latent.z[j]
            squares += term
            slope += term / (latent.covariance[j] + step)
        excess = sqrt(squares / radius) - 1
        change = squares / slope * excess if slope > 0 else 0
        if fabs(change) <= STEP_RTOL * step:
            step += change
            break
        if fabs(excess) <= STEP_RTOL * STEP_RTOL or (excess < 0 and step <= TINY):
            break
        step = max(step + change, RETREAT * step, TINY)
    divide(latent, step)
    return step


cdef void prune(Latent* latent, Search* search, double step, double goal) noexcept nogil:
    # Reweighting's weights only tend to 0. They become true zeros if that keeps the proof.
    cdef double norm = evaluate(latent, latent.best, step), dual_norm = largest_of(latent.images, latent.sets.count)
    cdef int64_t g
    for g in range(latent.sets.count):
        if latent.sizes[g] / norm < PRUNING * (1 - latent.images[g] / dual_norm):
            latent.best[g] = 0
    add_weights(latent, latent.best, 0, latent.covariance)
    cdef Proof proof = judge(latent, search, dot(latent.best, latent.images, latent.sets.count))
    if proof.distance <= max(goal, search.best.distance):
        search.best = proof
        memcpy(search.out, latent.x, latent.width * sizeof(double))


# For Python.

cdef allocate(Block* block):
    # Gives a block that was measured its memory, and returns the owner of that.
    cdef unsigned char[::1] memory = np.empty(block.used, np.uint8)
    block[0] = Block(<uintptr_t>&memory[0], 0)
    return memory


cdef copied(const double* values, int64_t count):
    cdef double[::1] out = np.empty(count)
    memcpy(&out[0], values, count * sizeof(double))
    return out.base


cdef int has_signal(void* context) noexcept nogil:
    # It leaves the exception of a signal's handler set.
    with gil:
        return check_signals()


cdef extern from "Python.h":
    int check_signals "PyErr_CheckSignals"()


cdef class LatentNorm:
    """One vector v, as `Latent` describes it, under the operators `sets`."""

    cdef Latent latent
    cdef Pace pace
    cdef object owner

    def __init__(self, Sets sets, const double[::1] v):
        assert sets.moderate and v.shape[0] == sets.width
        cdef Block block = Block(0, 0)
        lay_out_latent(&self.latent, &block, &sets.sets, sets.width)
        self.owner = sets, v, allocate(&block)
        lay_out_latent(&self.latent, &block, &sets.sets, sets.width)
        self.latent.v = &v[0]
        self.latent.pace = &self.pace
        self.pace.watch.cancel = has_signal

    @property
    def work(self):
        """The rounds of balancing and the reweightings that the last call took."""
        return self.latent.rounds, self.latent.reweightings

    cdef int raise_if_stopped(self) except -1:
        return -1 if self.pace.stopped else 0

    def bracket(self, double width, int64_t max_iter):
        """The norm's lower and upper bound, before rounding, and the weights that attain the upper."""
        cdef Bracket bracket
        with nogil:
            bracket = bracket_norm(&self.latent, Effort(width, max_iter))
        self.raise_if_stopped()
        return bracket.lower, bracket.upper, copied(self.latent.best, self.latent.sets.count)

    def step(self, double step, double goal, int64_t max_iter):
        """The proximal step, and a bound on its distance from the true one."""
        cdef double[::1] out = np.empty(self.latent.width)
        with nogil:
            distance = find_step(&self.latent, step, Effort(goal, max_iter), &out[0])
        self.raise_if_stopped()
        return out.base, distance

    def nearest(self, double radius, double goal, int64_t max_iter):
        """The same for the projection."""
        cdef double[::1] out = np.empty(self.latent.width)
        with nogil:
            distance = find_nearest(&self.latent, radius, Effort(goal, max_iter), &out[0])
        self.raise_if_stopped()
        return out.base, distance
