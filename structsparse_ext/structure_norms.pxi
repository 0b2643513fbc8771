# The norm, the proximal step and the projection of a structure's handle.

cdef int check_vector(Structure* self, const double* v, Py_ssize_t d) noexcept nogil:
    cdef int status = check_width(self, d)
    return refuse(self, BAD_ARGUMENT, "v is NULL") if status == OK and v == NULL else status


cdef int refuse_vector(Structure* self, const double* v) noexcept nogil:
    cdef int64_t j = 0
    while j < self.groups.width - 1 and isfinite(v[j]):
        j += 1
    return refuse(self, NOT_FINITE, "v contains NaN or infinity, at index %.0f", j)


cdef double load(Groups* groups, const double* v) noexcept nogil:
    # Fills `groups.v` from a finite vector. Returns what that was multiplied by, or 0 if it has no penalised part.
    cdef double peak = 0
    cdef int64_t j
    for j in range(groups.width):
        groups.v[j] = v[j] if groups.roles[j] == PENALIZED else 0
        peak = max(peak, fabs(groups.v[j]))
    cdef double unit = reciprocal_power_of_two(peak)
    for j in range(groups.width):
        groups.v[j] *= unit
    return unit if peak else 0


cdef void unload(const Groups* groups, const double* v, double unit, double* out) noexcept nogil:
    # The penalised entries come from `groups.x`, or from v if the unit is 0.
    cdef double inverse = 1 / unit if unit else 0, value
    cdef int64_t j
    for j in range(groups.width):
        value = 0 if groups.roles[j] == DROPPED else v[j]
        if unit and groups.roles[j] == PENALIZED:
            value = groups.x[j] * inverse + 0.0  # adding 0 turns -0 into 0
            if fabs(value) <= DBL_MIN and fabs(value) * unit > fabs(groups.x[j]):  # rounding must not leave the ball
                value = nextafter(value, 0)
        out[j] = value


cdef double length_of(const Groups* groups) noexcept nogil:
    cdef double squares = 0
    cdef int64_t j
    for j in range(groups.width):
        squares += groups.v[j] * groups.v[j]
    return sqrt(squares)


cdef int structure_norm(void* structure, const double* v, Py_ssize_t d, double* lower, double* upper) noexcept nogil:
    cdef Structure* self = enter(structure)
    return BAD_ARGUMENT if self == NULL else leave(self, check_vector(self, v, d) or norm_of(self, v, lower, upper))


cdef int norm_of(Structure* self, const double* v, double* lower, double* upper) noexcept nogil:
    cdef Groups* groups = &self.groups
    cdef Bracket found = Bracket(0, 0)
    cdef double unit = 1
    if not groups.overlap:
        found.lower = found.upper = disjoint.norm(&groups.partition, v, False)
    if isnan(found.upper) or (groups.overlap and not all_finite(v, groups.width)):
        return refuse_vector(self, v)
    if groups.overlap and has_role(groups, v, DROPPED):
        found = Bracket(INFINITY, INFINITY)
    elif groups.overlap and has_role(groups, v, PENALIZED):
        unit = load(groups, v)
        found = bracket_norm(&groups.latent, Effort(self.tol - 2 * groups.rounding, self.max_iter))
    if self.pace.stopped:
        return cancelled(self)
    found = Bracket(found.lower * (1 - groups.rounding), found.upper * (1 + groups.rounding))
    cdef bint is_wide = groups.overlap and found.upper - found.lower > self.tol * found.upper
    found = Bracket(found.lower / unit, found.upper / unit)
    if found.upper == INFINITY and not has_role(groups, v, DROPPED):
        return refuse(self, NOT_FINITE, "v is too large: its norm would overflow float64")
    if found.upper < DBL_MIN and has_role(groups, v, PENALIZED):
        found = Bracket(max(found.lower - underflow(groups), 0), found.upper + underflow(groups))
    write(lower, found.lower)
    write(upper, found.upper)
    if is_wide:
        return refuse(
            self, NOT_CONVERGED, "the norm is only known to lie near [%.9g, %.9g]; raise max_iter or tol",
            found.lower, found.upper,
        )
    return OK


cdef inline double underflow(const Groups* groups) noexcept nogil:
    # A bound on the absolute error that is added where a norm is subnormal.
    return (groups.sets.count + 1) * SMALLEST


cdef bint has_role(const Groups* groups, const double* v, int64_t role) noexcept nogil:
    # Whether some nonzero entry has it.
    cdef int64_t j
    for j in range(groups.width):
        if v[j] and groups.roles[j] == role:
            return True
    return False


cdef int structure_prox(void* structure, const double* v, Py_ssize_t d, double step, double* out) noexcept nogil:
    cdef Structure* self = enter(structure)
    if self == NULL:
        return BAD_ARGUMENT
    if not 0 <= step < INFINITY:
        return leave(self, refuse(self, BAD_ARGUMENT, "step must be finite and at least 0, got %g", step))
    return leave(self, check_move(self, v, d, out) or prox_of(self, v, step, out))


cdef int structure_project(void* structure, const double* v, Py_ssize_t d, double radius, double* out) noexcept nogil:
    cdef Structure* self = enter(structure)
    if self == NULL:
        return BAD_ARGUMENT
    if not radius >= 0:
        return leave(self, refuse(self, BAD_ARGUMENT, "radius must be at least 0, got %g", radius))
    return leave(self, check_move(self, v, d, out) or projection_of(self, v, radius, out))


cdef int check_move(Structure* self, const double* v, Py_ssize_t d, const double* out) noexcept nogil:
    cdef int status = check_vector(self, v, d)
    cdef uintptr_t source = <uintptr_t>v, target = <uintptr_t>out
    if status != OK:
        return status
    if out == NULL:
        return refuse(self, BAD_ARGUMENT, "out is NULL")
    if 0 < max(source, target) - min(source, target) < d * sizeof(double):
        return refuse(self, BAD_ARGUMENT, "out must be v itself, or share no memory with it")
    return OK if all_finite(v, d) else refuse_vector(self, v)


cdef int prox_of(Structure* self, const double* v, double step, double* out) noexcept nogil:
    cdef Groups* groups = &self.groups
    if not groups.overlap:
        disjoint.shrink(&groups.partition, v, False, step, out)
        return OK
    cdef double unit = load(groups, v) if step else 0, length = 1, distance = 0
    if unit:
        length = length_of(groups)
        step = min(max(step * unit, LEAST_SIZE), 1 / LEAST_SIZE)
        distance = find_step(&groups.latent, step, Effort(self.tol * length, self.max_iter), groups.x)
    return finish_move(self, v, unit, distance / length, out)


cdef int projection_of(Structure* self, const double* v, double radius, double* out) noexcept nogil:
    cdef Groups* groups = &self.groups
    cdef double unit = load(groups, v), length = 1, distance = 0
    if not unit or radius == INFINITY:
        return finish_move(self, v, 0, 0, out)
    # `structure_norm` adds the underflow; only a subnormal radius feels it.
    radius = min(max(radius - underflow(groups), 0) * unit, 1 / LEAST_SIZE)
    if radius < LEAST_SIZE:
        memset(groups.x, 0, groups.width * sizeof(double))
    elif groups.overlap:
        length = length_of(groups)
        radius *= 1 - 2 * groups.rounding
        distance = find_nearest(&groups.latent, radius, Effort(self.tol * length, self.max_iter), groups.x)
    elif disjoint.norm(&groups.partition, groups.v, False) * (1 + groups.rounding) <= radius:
        unit = 0
    else:
        project_disjoint(groups, radius)
    return finish_move(self, v, unit, distance / length, out)


cdef void project_disjoint(Groups* groups, double radius) noexcept nogil:
    cdef const ss_sets* sets = &groups.sets
    cdef int64_t m = sets.count, g, k
    cdef double* ratios = groups.per_group
    cdef double* shares = ratios + m
    disjoint.lengths(&groups.partition, groups.v, False, ratios)
    for g in range(m):
        ratios[g] *= sets.scales[g]
    find_shares(ratios, groups.weights, m, radius, shares, shares + m)
    for g in range(m):
        for k in range(sets.starts[g], sets.starts[g + 1]):
            groups.x[sets.members[k]] = groups.v[sets.members[k]] * shares[g]
    # Rounding may have left it outside, as `structure_norm` sees it.
    cdef double margin = DBL_EPSILON, norm, kept
    while True:
        norm = disjoint.norm(&groups.partition, groups.x, False) * (1 + groups.rounding)
        if not norm > radius:
            return
        kept = radius / norm * max(1 - margin, 0)
        for k in range(groups.width):
            groups.x[k] *= kept
        margin *= MARGIN_GROWTH


cdef int finish_move(Structure* self, const double* v, double unit, double distance, double* out) noexcept nogil:
    if self.pace.stopped:
        return cancelled(self)
    unload(&self.groups, v, unit, out)
    if distance <= self.tol:
        return OK
    return refuse(
        self, NOT_CONVERGED,
        "the result is only known to be within %.2e of the true answer, relative to v; raise max_iter or tol",
        distance * PRINTED_UP,
    )
