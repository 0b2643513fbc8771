# MCP and SCAD: a concave function of each group's l2 norm. It lies below its tangent, which is a group Lasso whose
# thresholds are its slopes, so a step of the block penalty at those thresholds descends (Zou and Li, 2008).

cdef inline double concave_slope(const Concave* shape, double norm, double threshold) noexcept nogil:
    norm *= shape.stretch
    if norm <= shape.knee * threshold:
        return threshold
    return max(shape.gamma * threshold - norm, 0) / (shape.gamma - shape.knee)


cdef inline double concave_value(const Concave* shape, double norm, double threshold) noexcept nogil:
    cdef double capped = min(norm, shape.gamma * threshold / shape.stretch)
    cdef double beyond = max(capped - shape.knee * threshold / shape.stretch, 0)
    if norm == 0:  # the threshold may be infinite
        return 0
    return threshold * capped - (shape.stretch * beyond) * beyond / (2 * (shape.gamma - shape.knee))


cdef inline double concave_curvature(const Concave* shape, double norm, double threshold) noexcept nogil:
    # Minus the second derivative.
    if shape.knee * threshold < norm * shape.stretch < shape.gamma * threshold:
        return shape.stretch / (shape.gamma - shape.knee)
    return 0


cdef inline double norm_of(const double* x, int64_t size) noexcept nogil:
    return fabs(x[0]) if size == 1 else sqrt(short_dot(x, x, size))


cdef inline double subgradient_distance(Penalty penalty, int64_t group, const double* x, const double* gradient,
                                        double norm, double slope) noexcept nogil:
    # From a group's negative gradient to the subdifferential of slope * norm(x), with its sign constraints.
    cdef int64_t first = penalty.sets.starts[group], k
    cdef double ratio = slope / norm if norm else 0, squares = 0, error
    for k in range(penalty.sets.starts[group + 1] - first):
        error = gradient[k] - ratio * x[k]
        if not (penalty.positive and penalty.positive[first + k] and x[k] == 0 and error < 0):
            squares += error * error
    return sqrt(squares) if norm else max(sqrt(squares) - slope, 0)
