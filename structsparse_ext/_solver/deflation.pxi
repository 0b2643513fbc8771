# Columns that share one dominant component, which makes each group's step undo the last one's.
#
# With b the columns' loadings on it, sweeps step by the Hessian less outer(b, b), which leaves the component only
# `share_left` of its curvature. The missing term, (b @ change)**2 / 2, is replaced by multiplier * (b @ change), and
# the multiplier follows b @ change from sweep to sweep: an augmented Lagrangian method in one dimension. The
# multiplier is one more entry of a state's x, so that Anderson's proposals combine it with the rest.

cdef enum:
    MIN_DEFLATED = 100  # members
    POWER_STEPS = 3

cdef double DOMINANT = 0.3  # of the columns' variance
cdef double MIN_VARIANCE_SHARE = 1e-3  # of the component's mean square; float32 leaves less in doubt
cdef double MIN_SHARE_LEFT = 1e-4
cdef double LEFT = 0.03  # of the rest of their variance, which stays along the component


cdef bint load_on_component(Model model) noexcept nogil:
    # Fills the loadings on it, under the rows' present weights. Returns whether it varies under those.
    cdef const Hessian* hessian = &model.hessian
    cdef const float* component = model.component
    cdef float* image = model.other.image
    cdef double total = 0, squares = 0
    cdef int64_t i
    for i in range(model.length):
        image[i] = component[i] * model.weights[i] if model.weights else component[i]
        total += image[i]
        squares += image[i] * component[i]
    cdef double centring = hessian.unit * total if model.loss.fit_intercept else 0
    cdef double curvature = hessian.unit * squares - centring * centring / hessian.masses[0]
    if not curvature > MIN_VARIANCE_SHARE * hessian.unit * squares:
        return False
    cdef double norming = sqrt((1 - model.share_left) / curvature)
    model.design.cached_dots(hessian.columns, hessian.columns + 1, model.size, image, model.loadings)
    for i in range(model.size):
        model.loadings[i] = hessian.unit * hessian.multipliers[i] * model.loadings[i] - centring * hessian.means[i]
        model.loadings[i] *= norming
    return True


cdef int find_component(Model model) except -1 nogil:
    # By power iteration on the correlations of the model's members. Returns whether it dominates them.
    cdef const Hessian* hessian = &model.hessian
    cdef double* mix = model.changes
    cdef double share = 0, mean
    cdef int64_t i, _steps
    if model.component == NULL:
        model.component = model.arena.floats(model.length)
    for i in range(model.size):
        mix[i] = copysign(1 / sqrt(hessian.variances[i]), model.g0[i]) if model.stds[i] else 0
    for _steps in range(POWER_STEPS):
        mean = simd.dot(hessian.means, mix, model.size)
        for i in range(model.size):
            mix[i] *= hessian.multipliers[i]
        memset(model.component, 0, model.length * sizeof(float))
        model.design.cached_add(hessian.columns, model.size, mix, NULL, model.component)
        for i in range(model.design.n):
            model.component[i] -= <float>mean
        if not load_on_component(model):
            return False
        share = 0
        for i in range(model.size):
            mix[i] = model.loadings[i] / hessian.variances[i] if model.stds[i] else 0
            share += mix[i] * model.loadings[i] / model.size
    if not DOMINANT < share < 1:
        return False
    model.share_left = max(LEFT * (1 - share) / share, MIN_SHARE_LEFT)
    return True


cdef void deflate(Model model) noexcept nogil:
    cdef double* variances = model.hessian.variances
    cdef int64_t i
    if not load_on_component(model):
        model.stop_deflation()
        return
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
