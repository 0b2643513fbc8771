# A multiplicative iteration on weights, with momentum on their logarithms. It restarts when it opposes the step.

cdef double TINY = 1e-300


cdef void lay_out_momentum(Momentum* momentum, Block* block, int64_t count) noexcept nogil:
    momentum.count = count
    momentum.weights = take_doubles(block, count)
    momentum.ahead = take_doubles(block, count)
    momentum.previous = take_doubles(block, count)
    momentum.current = take_doubles(block, count)


cdef void start_momentum(Momentum* momentum, const double* start, double floor, bint normalize) noexcept nogil:
    cdef int64_t g
    momentum.age = 0
    momentum.floor = floor
    momentum.normalize = normalize
    for g in range(momentum.count):
        momentum.ahead[g] = momentum.previous[g] = log(max(start[g], TINY))
    set_weights(momentum)


cdef void set_weights(Momentum* momentum) noexcept nogil:
    cdef double top = largest_of(momentum.ahead, momentum.count), least = top + log(momentum.floor)
    cdef double shift = top if momentum.normalize else 0
    cdef int64_t g
    for g in range(momentum.count):
        momentum.ahead[g] = max(momentum.ahead[g], least)
        momentum.weights[g] = exp(momentum.ahead[g] - shift)


cdef void advance(Momentum* momentum, const double* proposed) noexcept nogil:
    # `proposed` is what one plain step makes of `weights`.
    cdef const double* weights = momentum.weights
    cdef double* current = momentum.current
    cdef double least = max(momentum.floor * largest_of(proposed, momentum.count), TINY)
    cdef double drift = 0, mass = 0, agreement = 0, moved
    cdef int64_t g
    for g in range(momentum.count):
        current[g] = log(max(proposed[g], least))
        drift += weights[g] * (momentum.ahead[g] - current[g])
        mass += weights[g]
    drift = drift / mass if momentum.normalize else 0
    for g in range(momentum.count):
        current[g] += drift
        agreement += weights[g] * (current[g] - momentum.ahead[g]) * (current[g] - momentum.previous[g])
    momentum.age = 0 if agreement < 0 else momentum.age + 1
    cdef double share = momentum.age / (momentum.age + 3.0)
    for g in range(momentum.count):
        moved = share * (current[g] - momentum.previous[g])
        momentum.ahead[g] = current[g] + min(max(moved, -1), 1)
        momentum.previous[g] = current[g]
    set_weights(momentum)


cdef class Reweighter:
    """`Momentum` for Python."""

    cdef Momentum momentum
    cdef object memory

    def __init__(self, const double[::1] start, double floor, bint normalize):
        cdef Block block = Block(0, 0)
        lay_out_momentum(&self.momentum, &block, start.shape[0])
        self.memory = allocate(&block)
        lay_out_momentum(&self.momentum, &block, start.shape[0])
        start_momentum(&self.momentum, &start[0], floor, normalize)

    def weights(self):
        return copied(self.momentum.weights, self.momentum.count)

    def advance(self, const double[::1] proposed):
        assert proposed.shape[0] == self.momentum.count
        advance(&self.momentum, &proposed[0])
