# The sampled complexity of a structure's handle, and its limits.

cdef int structure_sample(
    void* structure, const void* X, int data_type, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step,
    Py_ssize_t column_step, unsigned long long key, Py_ssize_t draws, double* estimate, double* standard_error,
    double* samples,
) noexcept nogil:
    cdef Structure* self = enter(structure)
    cdef int[4] types = [SS_FLOAT64, SS_FLOAT32, SS_INT8, SS_UINT8]  # in the order of DataType
    cdef Request request
    if self == NULL:
        return BAD_ARGUMENT
    self.has_summary = False
    cdef int status = check_width(self, d) or check_sample(self, X, data_type, n, draws)
    if status == OK:
        request.X = dense_view(X, types[data_type], n, d, row_step, column_step)
        request.sets = self.groups.sets
        request.key = key
        request.draws = draws
        request.capacity = request.sets.starts[request.sets.count]
        request.may_round = True
        status = sample_of(self, &request, samples)
    if status == OK:
        self.has_summary = True
        write(estimate, self.summary.estimate)
        write(standard_error, self.summary.standard_error)
    return leave(self, status)


cdef int check_sample(Structure* self, const void* X, int data_type, Py_ssize_t n, Py_ssize_t draws) noexcept nogil:
    if X == NULL:
        return refuse(self, BAD_ARGUMENT, "X is NULL")
    if not FLOAT64 <= data_type <= UINT8:
        return refuse(self, BAD_ARGUMENT, "data_type must be FLOAT64, FLOAT32, INT8 or UINT8, got %.0f", data_type)
    if not 1 <= n < MAX_INDEX:
        return refuse(self, BAD_ARGUMENT, "n must be at least 1 and below 2^48, got %.0f", n)
    if not is_draws(draws):
        return refuse(self, BAD_ARGUMENT, "draws must be a power of two from 256 to 32768, got %.0f", draws)
    return OK


cdef int sample_of(Structure* self, const Request* request, double* samples) noexcept nogil:
    cdef int64_t draws_bytes = request.draws * sizeof(double), needed = draws_bytes + sampling_bytes(request), k
    if needed > self.work_bytes:
        free(self.work)
        self.work = malloc(needed)
        self.work_bytes = 0 if self.work == NULL else needed
    if self.work == NULL:
        return refuse(self, NO_MEMORY, "memory ran out")
    cdef double* found = <double*>self.work
    if not measure(request, found + request.draws, &self.pace, found, &self.summary):
        return cancelled(self) if self.pace.stopped else refuse_matrix(self, &request.X)
    if self.groups.has_free:  # the ball is unbounded
        self.summary.estimate = INFINITY
        self.summary.standard_error = 0
        for k in range(request.draws):
            found[k] = INFINITY
    if samples != NULL:
        memcpy(samples, found, draws_bytes)
    return OK


cdef int refuse_matrix(Structure* self, const View* X) noexcept nogil:
    cdef int64_t i, j
    for j in range(X.d):
        for i in range(X.n):
            if not isfinite(entry(X, i, j)):
                return refuse(self, NOT_FINITE, "X contains NaN or infinity, at row %.0f, column %.0f", i, j)
    return refuse(self, NOT_FINITE, "X is too large: the complexity would overflow float64; rescale it")


cdef int structure_limits(void* structure, double delta, double* lower, double* upper) noexcept nogil:
    cdef Structure* self = enter(structure)
    cdef double low = INFINITY, high = INFINITY
    if self == NULL:
        return BAD_ARGUMENT
    if not self.has_summary:
        return leave(self, refuse(self, BAD_ARGUMENT, "there are no draws: call structure_sample first"))
    if not 0 < delta < 1:
        return leave(self, refuse(self, BAD_ARGUMENT, "delta must lie in (0, 1), got %g", delta))
    if not self.groups.has_free:
        low, high = limits_of(&self.summary, delta)
    write(lower, low)
    write(upper, high)
    return leave(self, OK)
