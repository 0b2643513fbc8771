# The `structure_` functions of cython_api.pxd. None of them takes the GIL, so their memory is the C library's.
from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport floor, isnan, nextafter
from libc.stdint cimport INT64_MAX, uintptr_t
from libc.stdio cimport snprintf
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy

from structsparse_ext._latent cimport Bracket, Effort, Latent, bracket_norm, find_nearest, find_step, lay_out_latent
from structsparse_ext._partition cimport find_shares, partition_of, ss_partition, ss_partition_kernels
from structsparse_ext._sampler cimport limits_of
from structsparse_ext._simd cimport SS_FLOAT32, SS_INT8, SS_UINT8
from structsparse_ext._solver.cancel cimport Watch
from structsparse_ext._support cimport Block, reciprocal_power_of_two, take_doubles, take_indices


cdef extern from "solver/atomics.h" nogil:
    void ss_add(int64_t* counter, int64_t amount)
    bint ss_replace(int64_t* counter, int64_t old, int64_t value)

cdef const ss_partition_kernels* disjoint = <const ss_partition_kernels*>select_kernels().partition

cdef double DEFAULT_TOL = 1e-6
cdef double SMALLEST = DBL_MIN * DBL_EPSILON  # the least positive float64
cdef double LEAST_SIZE = 1e-300  # of a step or a radius, in the unit of a vector's largest entry
cdef double MARGIN_GROWTH = 4
cdef double PRINTED_UP = 1.01  # so that a bound is still one in three digits
cdef double MAX_INDEX = 2.0**48  # no array is longer, and no count of bytes overflows below it

cdef enum:
    DEFAULT_MAX_ITER = 20000
    MESSAGE_BYTES = 200

cdef enum Role:  # of a column, which has the highest that any of its groups gives it
    UNCOVERED
    DROPPED
    PENALIZED
    FREE


cdef struct Groups:
    void* memory  # that holds all the arrays; NULL until groups are set
    int64_t width
    ss_sets sets  # a scale is 0 for the weights 0 and inf
    double* weights
    int64_t* roles
    bint overlap, has_free
    double rounding  # a bound on the relative error of a norm that is computed from its parts
    ss_partition partition  # unless they overlap
    Latent latent  # if they do
    double* v  # the penalised entries of a vector, in the unit of the largest
    double* x
    double* per_group  # four doubles for each


cdef struct Structure:
    int64_t busy
    Groups groups
    double tol
    int64_t max_iter
    Pace pace
    Summary summary
    bint has_summary
    void* work  # the sampler's, kept for the next call
    int64_t work_bytes
    char message[MESSAGE_BYTES]


cdef void* structure_new() noexcept nogil:
    cdef Structure* self = <Structure*>calloc(1, sizeof(Structure))
    if self != NULL:
        self.tol = DEFAULT_TOL
        self.max_iter = DEFAULT_MAX_ITER
    return self


cdef void structure_free(void* structure) noexcept nogil:
    cdef Structure* self = <Structure*>structure
    if self != NULL:
        free(self.groups.memory)
        free(self.work)
        free(self)


cdef Py_ssize_t structure_message(void* structure, char* buffer, Py_ssize_t size) noexcept nogil:
    cdef Structure* self = <Structure*>structure
    cdef size_t room = 0 if buffer == NULL or size < 0 else size
    if self == NULL:
        return snprintf(buffer, room, "%s", "structure is NULL")
    if not ss_replace(&self.busy, 0, 1):
        return snprintf(buffer, room, "%s", "structure is in use by another call")
    cdef Py_ssize_t length = snprintf(buffer, room, "%s", self.message)
    ss_add(&self.busy, -1)
    return length


cdef Structure* enter(void* structure) noexcept nogil:
    # Returns NULL if the handle is NULL or busy. Otherwise the call must end in `leave`.
    cdef Structure* self = <Structure*>structure
    if self == NULL or not ss_replace(&self.busy, 0, 1):
        return NULL
    self.message[0] = 0
    self.pace.work = 0
    self.pace.stopped = False
    return self


cdef int leave(Structure* self, int status) noexcept nogil:
    ss_add(&self.busy, -1)
    return status


cdef int refuse(
    Structure* self, int status, const char* text, double first=0, double second=0, double third=0
) noexcept nogil:
    # The text may have formats for up to three doubles.
    snprintf(self.message, MESSAGE_BYTES, text, first, second, third)
    return status


cdef int cancelled(Structure* self) noexcept nogil:
    return refuse(self, CANCELLED, "the callback cancelled the call")


cdef inline void write(double* out, double value) noexcept nogil:
    if out != NULL:
        out[0] = value


# Setting up.

cdef int structure_set_option(void* structure, int option, double value) noexcept nogil:
    cdef Structure* self = enter(structure)
    return BAD_ARGUMENT if self == NULL else leave(self, choose(self, option, value))


cdef int choose(Structure* self, int option, double value) noexcept nogil:
    if option == OPTION_TOL:
        if not 0 < value < 1:
            return refuse(self, BAD_ARGUMENT, "tol must lie in (0, 1), got %g", value)
        self.tol = value
    elif option == OPTION_MAX_ITER:
        if not (1 <= value < INFINITY and value == floor(value)):
            return refuse(self, BAD_ARGUMENT, "max_iter must be a whole number from 1 up, got %g", value)
        self.max_iter = <int64_t>value if value < MAX_INDEX else INT64_MAX
    else:
        return refuse(self, BAD_ARGUMENT, "option must be OPTION_TOL or OPTION_MAX_ITER, got %.0f", option)
    return OK


cdef int structure_set_cancel(
    void* structure, int (*cancel)(void* context) noexcept nogil, void* context
) noexcept nogil:
    cdef Structure* self = enter(structure)
    if self == NULL:
        return BAD_ARGUMENT
    self.pace.watch = Watch(cancel, context)
    return leave(self, OK)


cdef int structure_set_groups(
    void* structure, Py_ssize_t d, Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members,
    const double* weights,
) noexcept nogil:
    cdef Structure* self = enter(structure)
    return BAD_ARGUMENT if self == NULL else leave(self, replace_groups(self, d, m, starts, members, weights))


cdef int replace_groups(
    Structure* self, Py_ssize_t d, Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members,
    const double* weights,
) noexcept nogil:
    cdef Groups groups
    cdef Block block = Block(0, 0)
    cdef int status = check_outline(self, d, m, starts, members, weights)
    if status != OK:
        return status
    memset(&groups, 0, sizeof(Groups))
    groups.width = d
    groups.sets.count = m
    groups.overlap = starts[m] > d
    lay_out_groups(&groups, &block, starts[m])
    groups.memory = malloc(block.used)
    if groups.memory == NULL:
        return refuse(self, NO_MEMORY, "memory ran out")
    block = Block(<uintptr_t>groups.memory, 0)
    lay_out_groups(&groups, &block, starts[m])
    copy_groups(&groups, starts, members, weights)
    status = find_roles(self, &groups)
    if status != OK:
        free(groups.memory)
        return status
    free(self.groups.memory)
    self.groups = groups
    self.groups.latent.sets = &self.groups.sets
    self.groups.latent.v = groups.v
    self.groups.latent.pace = &self.pace
    if not groups.overlap:
        self.groups.partition = partition_of(m, groups.sets.starts, groups.sets.members, groups.weights)
    self.has_summary = False
    return OK


cdef int check_outline(
    Structure* self, Py_ssize_t d, Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members,
    const double* weights,
) noexcept nogil:
    # All that can be checked without memory.
    cdef Py_ssize_t g
    if not (1 <= d < MAX_INDEX and 1 <= m < MAX_INDEX):
        return refuse(self, BAD_GROUPS, "d and m must be at least 1 and below 2^48, got %.0f and %.0f", d, m)
    if starts == NULL or members == NULL:
        return refuse(self, BAD_GROUPS, "starts is NULL" if starts == NULL else "members is NULL")
    if starts[0] != 0:
        return refuse(self, BAD_GROUPS, "starts must begin at 0, got %.0f", starts[0])
    for g in range(m):
        if not (starts[g] < starts[g + 1] < MAX_INDEX and starts[g + 1] - starts[g] <= d):
            return refuse(self, BAD_GROUPS, "starts must give each group 1 to d members, but not group %.0f", g)
        if weights != NULL and not (weights[g] == 0 or is_weight(weights[g])):
            return refuse(
                self, BAD_GROUPS, "weights must be 0, inf or between 1e-40 and 1e40, got %g at index %.0f",
                weights[g], g,
            )
    if starts[m] < d:
        return refuse(self, BAD_GROUPS, "the groups must cover the %.0f columns, but have %.0f members", d, starts[m])
    return OK


cdef void lay_out_groups(Groups* groups, Block* block, int64_t members) noexcept nogil:
    cdef int64_t m = groups.sets.count
    groups.sets.starts = take_indices(block, m + 1)
    groups.sets.members = take_indices(block, members)
    groups.sets.scales = take_doubles(block, m)
    groups.weights = take_doubles(block, m)
    groups.roles = take_indices(block, groups.width)
    groups.v = take_doubles(block, groups.width)
    groups.x = take_doubles(block, groups.width)
    if groups.overlap:
        lay_out_latent(&groups.latent, block, &groups.sets, groups.width)
    else:
        groups.per_group = take_doubles(block, 4 * m)


cdef void copy_groups(
    Groups* groups, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights
) noexcept nogil:
    cdef int64_t m = groups.sets.count, largest = 0, g
    cdef double* scales = <double*>groups.sets.scales
    memcpy(<int64_t*>groups.sets.starts, starts, (m + 1) * sizeof(int64_t))
    memcpy(<int64_t*>groups.sets.members, members, starts[m] * sizeof(int64_t))
    for g in range(m):
        groups.weights[g] = 1 if weights == NULL else weights[g]
        scales[g] = 1 / groups.weights[g] if groups.weights[g] else 0
        groups.has_free |= groups.weights[g] == 0
        largest = max(largest, starts[g + 1] - starts[g])
    groups.rounding = (largest / 2.0 + 64 + (m if groups.overlap else 0)) * DBL_EPSILON / 2


cdef int find_roles(Structure* self, Groups* groups) noexcept nogil:
    # This also checks the members.
    cdef const ss_sets* sets = &groups.sets
    cdef double* holders = groups.x  # the last group that held each column
    cdef int64_t g, k, j, role
    for j in range(groups.width):
        groups.roles[j] = UNCOVERED
        holders[j] = -1
    for g in range(sets.count):
        role = PENALIZED if sets.scales[g] else DROPPED if groups.weights[g] else FREE
        for k in range(sets.starts[g], sets.starts[g + 1]):
            j = sets.members[k]
            if not 0 <= j < groups.width:
                return refuse(self, BAD_GROUPS, "group %.0f has the column %.0f, but d is %.0f", g, j, groups.width)
            if holders[j] == g:
                return refuse(self, BAD_GROUPS, "group %.0f lists column %.0f more than once", g, j)
            holders[j] = g
            groups.roles[j] = max(groups.roles[j], role)
    for j in range(groups.width):
        if groups.roles[j] == UNCOVERED:
            return refuse(self, BAD_GROUPS, "the groups must cover the columns, but column %.0f is in none", j)
    return OK


cdef int check_width(Structure* self, Py_ssize_t d) noexcept nogil:
    if self.groups.memory == NULL:
        return refuse(self, BAD_ARGUMENT, "the groups are not set: call structure_set_groups first")
    if d != self.groups.width:
        return refuse(self, BAD_ARGUMENT, "d is %.0f, but the groups have %.0f columns", d, self.groups.width)
    return OK
