# Least squares on columns that share one dominant component, which makes each group's step undo the last one's.
#
# With b the columns' loadings on it, sweeps step by the Hessian less outer(b, b), which leaves the component only
# `share_left` of its curvature. The missing term, (b @ change)**2 / 2, is replaced by multiplier * (b @ change), and
# the multiplier follows b @ change from sweep to sweep: an augmented Lagrangian method in one dimension. The
# multiplier is one more entry of a state's x, so that Anderson's proposals combine it with the rest.

cdef enum:
    MIN_DEFLATED = 150  # members
    POWER_STEPS = 3

cdef double DOMINANT = 0.3  # of the columns' variance
cdef double LEFT = 0.03  # of the rest of their variance, which stays along the component


cdef void load_on_component(Model model) noexcept nogil:
    cdef const Hessian* hessian = &model.hessian
    cdef double centring = hessian.masses[0] * model.component_mean
    cdef int64_t i
    model.design.cached_dots(hessian.columns, hessian.columns + 1, model.size, model.component, model.loadings)
    for i in range(model.size):
        model.loadings[i] = hessian.unit * hessian.multipliers[i] * model.loadings[i] - centring * hessian.means[i]


cdef int find_component(Model model) except -1 nogil:
    # Among the members that have been gathered, by power iteration on their correlations. Returns whether it dominates.
    cdef const Hessian* hessian = &model.hessian
    cdef double* mix = model.other.x
    cdef double share = 0, curvature = 0, scale
    cdef int64_t varying = 0, i, _steps
    if model.component == NULL:
        model.component = model.arena.floats(model.length)
    for i in range(model.size):
        mix[i] = copysign(1 / model.stds[i], model.g0[i]) if model.stds[i] else 0
        varying += model.stds[i] > 0
    for _steps in range(POWER_STEPS):
        for i in range(model.size):
            model.changes[i] = mix[i] * hessian.multipliers[i]
        memset(model.component, 0, model.length * sizeof(float))
        model.design.cached_add(hessian.columns, model.size, model.changes, model.weights, model.component)
        model.component_mean = simd.dot(hessian.means, mix, model.size)
        load_on_component(model)
        curvature = simd.dot(mix, model.loadings, model.size)
        if not curvature > 0:
            return False
        share = 0
        for i in range(model.size):
            mix[i] = model.loadings[i] / sqrt(curvature) / (model.stds[i] * model.stds[i] + TINY)
            share += mix[i] * model.loadings[i] / sqrt(curvature) / varying
    if not DOMINANT < share < 1:
        return False
    model.share_left = max(LEFT * (1 - share) / share, 1e-4)
    scale = sqrt((1 - model.share_left) / curvature)
    model.component_mean *= scale
    for i in range(model.length):
        model.component[i] *= <float>scale
    return True


cdef void deflate(Model model) noexcept nogil:
    cdef double* variances = model.hessian.variances
    cdef int64_t i
    load_on_component(model)
    model.hessian.loadings = model.loadings
    model.pull_cost = 0
    for i in range(model.size):
        variances[i] = max(variances[i] - model.loadings[i] * model.loadings[i], model.share_left * variances[i])
        model.pull_cost += fabs(model.loadings[i] * model.x0[i])


cdef double update_multiplier(Model model, double* step) noexcept nogil:
    # After a sweep, of a state that has been tracked. Returns the change in the state's value.
    cdef double* multiplier = model.state.x + model.size
    cdef double change = model.share_left * (model.along - multiplier[0])
    multiplier[0] += change
    step[model.size] = change / sqrt(model.share_left)
    return change * model.along
