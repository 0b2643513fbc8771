# Coordinate descent on the weights: each in turn goes where its set's image is 1, or to its floor if the image stays
# below 1 there.

cdef double BALANCED = 1e-14  # an image this near 1 is left alone
cdef double DAMPING = 0.3  # steps are 2 - DAMPING times Newton's, which speeds up chains of overlapping sets
cdef double MAX_LEAP = 1e10  # times a round's move
cdef double PROGRESS = 0.5  # balancing has stalled unless the gap falls to this share within PATIENCE rounds

cdef enum:
    LOCAL_SWEEPS = 19
    ROUNDS_PER_LEAP = 3
    PATIENCE = 10
    BOOST = 4
    MAX_BOOST = 64
    MAX_STALLS = 24
    STALLS_PER_CYCLE = 4


cdef struct Schedule:
    # Two sets that share their largest entries pass weight to each other slowly. A stall is therefore followed by one
    # round with `boost` times less damping and as many times more sweeps. Each further stall in a row raises that.
    int64_t boost, last_boost, age, stalls
    double gap  # at the last check


cdef inline Schedule first_schedule() noexcept nogil:
    return Schedule(1, 1, 0, 0, INFINITY)


cdef inline double relaxation_in(const Schedule* schedule) noexcept nogil:
    # Long steps overshoot, which hides the drift that `leap` follows. So after a stall most rounds take Newton's own.
    if schedule.boost == 1 and schedule.stalls % STALLS_PER_CYCLE:
        return 1
    return 2 - DAMPING / schedule.boost


cdef bint gives_up(Schedule* schedule, double gap) noexcept nogil:
    # To be called after each round.
    schedule.boost = 1
    if schedule.age % PATIENCE == 0:
        if not gap < PROGRESS * schedule.gap:
            schedule.boost = min(BOOST * schedule.last_boost, MAX_BOOST)
            schedule.stalls += 1
        schedule.last_boost = schedule.boost
        schedule.gap = gap
    schedule.age += 1
    return schedule.stalls == MAX_STALLS


cdef inline double squared_entry(const ss_sets* sets, int64_t g, int64_t k) noexcept nogil:
    cdef double value = sets.scales[g] * sets.factors[k] if sets.factors else sets.scales[g]
    return value * value


cdef inline void add_weight(const ss_sets* sets, int64_t g, double change, double* totals) noexcept nogil:
    cdef int64_t k
    for k in range(sets.starts[g], sets.starts[g + 1]):
        totals[sets.members[k]] += change * squared_entry(sets, g, k)


cdef void add_weights(const Latent* latent, const double* eta, double step, double* totals) noexcept nogil:
    # totals = C + step
    cdef int64_t j, g
    for j in range(latent.width):
        totals[j] = step
    for g in range(latent.sets.count):
        if eta[g]:
            add_weight(latent.sets, g, eta[g], totals)


cdef void balance(Latent* latent, const Schedule* schedule, double step, double floor) noexcept nogil:
    # One round sweeps all sets, and then some times those that were off.
    cdef const ss_sets* sets = latent.sets
    cdef double* totals = latent.covariance
    cdef int64_t count = 0, g, i, _sweeps
    cdef double relaxation = relaxation_in(schedule)
    memcpy(latent.drift, latent.eta, sets.count * sizeof(double))
    add_weights(latent, latent.eta, step, totals)
    for g in range(sets.count):
        latent.unsettled[count] = g
        count += sets.scales[g] != 0 and rebalance(sets, g, 1, floor, latent.v, totals, latent.eta + g)
    for _sweeps in range(LOCAL_SWEEPS * schedule.boost):
        for i in range(count):
            g = latent.unsettled[i]
            rebalance(sets, g, relaxation, floor, latent.v, totals, latent.eta + g)
        if is_stopped(latent.pace, count * (sets.starts[sets.count] // sets.count + 1)):
            break
    latent.rounds += 1
    if latent.rounds % ROUNDS_PER_LEAP == 0:
        leap(latent, step, floor)


cdef void leap(Latent* latent, double step, double floor) noexcept nogil:
    # Weight that passes between sets does so at a nearly constant rate, until one of them has none. This follows the
    # last round's move until a weight reaches its floor, or the objective would rise again.
    cdef double* eta = latent.eta
    cdef double* drift = latent.drift
    cdef double length = MAX_LEAP
    cdef int64_t g
    for g in range(latent.sets.count):
        drift[g] = eta[g] - drift[g] if eta[g] > floor else 0
        if drift[g] < 0:
            length = min(length, (floor - eta[g]) / drift[g])
    cdef double here = slope_at(latent, step, floor, 0)
    if not here < 0:
        return
    cdef double there = slope_at(latent, step, floor, length)
    if not there <= 0:
        length *= here / (here - there)
    for g in range(latent.sets.count if length > 0 else 0):
        eta[g] = max(eta[g] + length * drift[g], floor)


cdef double slope_at(Latent* latent, double step, double floor, double length) noexcept nogil:
    # Of sum(v**2 / (C + step)) + sum(eta), which balancing minimises, along the drift.
    cdef double* moved = latent.sizes
    cdef double slope = 0
    cdef int64_t g
    for g in range(latent.sets.count):
        moved[g] = max(latent.eta[g] + length * latent.drift[g], floor)
    add_weights(latent, moved, 0, latent.covariance)
    divide(latent, step)
    find_images(latent, latent.z)
    for g in range(latent.sets.count):
        slope += latent.drift[g] * (1 - latent.images[g]) * (1 + latent.images[g])
    return slope


cdef inline bint rebalance(
    const ss_sets* sets, int64_t g, double relaxation, double floor, const double* v, double* totals, double* eta
) noexcept nogil:
    # One Newton step on the reciprocal of the set's image, which is nearly linear in eta. Returns whether it moved.
    cdef double squares = 0, slope = 0, inverse, term, excess, moved
    cdef int64_t k
    for k in range(sets.starts[g], sets.starts[g + 1]):
        inverse = 1 / totals[sets.members[k]]
        term = v[sets.members[k]] * inverse
        term *= term * squared_entry(sets, g, k)
        squares += term
        slope += term * squared_entry(sets, g, k) * inverse
    excess = sqrt(squares) - 1
    if not slope > 0 or fabs(excess) < BALANCED or (excess < 0 and eta[0] <= floor):
        return False
    moved = max(eta[0] + relaxation * excess * squares / slope, floor)
    add_weight(sets, g, moved - eta[0], totals)
    eta[0] = moved
    return True
