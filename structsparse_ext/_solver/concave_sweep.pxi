# The model under a concave penalty. Its `estimate` is the largest distance of a group from stationarity.

# One model brings that distance down to this share at most. Nearer to the rounding of float32, Anderson's proposals
# would wander along dependent columns, where no penalty holds a flat group back.
cdef double CONCAVE_GAIN = 1e-4
cdef double LONG_LEAP = 0.01  # of the squared distance from x0


cdef inline double slope_in(Model model, int64_t b, double norm) noexcept nogil:
    cdef int64_t first = model.iterate.starts[b]
    if model.keeps_tangent:
        norm = norm_of(model.x0 + first, model.iterate.starts[b + 1] - first)
    return concave_slope(model.shape, norm, model.thresholds[b])


cdef double concave_penalty(Model model, const double* x) noexcept nogil:
    cdef const int64_t* starts = model.iterate.starts
    cdef double total = 0, norm
    cdef int64_t b
    for b in range(model.count):
        norm = norm_of(x + starts[b], starts[b + 1] - starts[b])
        if norm and model.keeps_tangent:
            total += slope_in(model, b, norm) * norm
        elif norm:
            total += concave_value(model.shape, norm, model.thresholds[b])
    return total


cdef double check_proposal(Model model) noexcept nogil:
    # Returns the gain that rounding could fake for Anderson's proposal. A long leap magnifies the errors in the images
    # that it combines, so its own image is computed afresh.
    cdef const Hessian* hessian = &model.hessian
    cdef double leap = 0, travelled = 0, scale
    cdef int64_t i
    for i in range(model.size):
        scale = hessian.variances[i] + hessian.masses[hessian.outputs[i]] * hessian.means[i] * hessian.means[i]
        leap += scale * (model.other.x[i] - model.state.x[i]) * (model.other.x[i] - model.state.x[i])
        travelled += scale * (model.state.x[i] - model.x0[i]) * (model.state.x[i] - model.x0[i])
    if leap > LONG_LEAP * travelled:
        model.image_of(model.other.x, model.other.image)
    return VALUE_NOISE * leap


cdef void concave_sweep(Model model, double* step) noexcept nogil:
    # Each group takes the block penalty's own step, with the slope at its present norm as the threshold.
    cdef const int64_t* starts = model.iterate.starts
    cdef double* gradient = model.scratch
    cdef double* new = model.scratch + model.penalty.widest
    cdef const double* x
    cdef Tally unused = Tally(1, 0, 0)
    cdef double norm, slope, distance, inverse, length
    cdef int64_t b, first, size, group
    model.estimate = 0
    add_coupling(&model.state, 1, model.length * model.loss.is_coupled)
    for b in range(model.count):
        first = starts[b]
        size = starts[b + 1] - first
        group = model.iterate.groups[b]
        x = model.state.x + first
        model.slopes(first, size, first + (LOOKAHEAD if size == 1 else size), gradient)
        norm = norm_of(x, size)
        slope = slope_in(model, b, norm)
        distance = subgradient_distance(model.penalty, group, x, gradient, norm, slope)
        model.estimate = max(model.estimate, distance)
        if distance and size == 1:
            inverse = 1 / model.hessian.variances[first]
            new[0] = x[0] + gradient[0] * inverse
            length = feasible_size(model.penalty.positive, model.iterate.positions[first], new[0]) - slope * inverse
            new[0] = copysign(max(length, 0), new[0])
        elif not (distance and model.penalty.step(
            group, model.blocks + b, slope / model.penalty.weights[group] if slope else 0, x, gradient, &unused, new
        )):
            memset(step + first, 0, size * sizeof(double))
            continue
        model.move(&model.state, first, size, new, step)
    add_coupling(&model.state, -1, model.length * model.loss.is_coupled)
