cdef enum:
    MEMORY = 8  # secants

cdef double DAMPING = 1e-9
cdef double MAX_MIX = 1e4  # a larger one comes from moves that differ only by rounding, as where the loss is flat


@cython.final
cdef class Secants:
    """Anderson's extrapolation in float64. A secant is the change, between two steps, of their moves and their ends.

    An end has `length` entries, and a move only the first `size` of them.
    """

    cdef int64_t size, length
    cdef int64_t count  # of the secants since they were last forgotten
    cdef bint has_last
    cdef double* last_move
    cdef double* moves[MEMORY]
    cdef double* ends[MEMORY]
    cdef double gram[MEMORY][MEMORY]
    cdef Arena arena

    def __init__(self, int64_t size, int64_t length):
        cdef int64_t slot
        self.arena = Arena()
        self.last_move = <double*>self.arena.take(size * sizeof(double))
        for slot in range(MEMORY):
            self.moves[slot] = <double*>self.arena.take(size * sizeof(double))
            self.ends[slot] = <double*>self.arena.take(length * sizeof(double))

    cdef void forget(self) noexcept nogil:
        self.count = 0
        self.has_last = False

    cdef void add(self, const double* move, const double* end, const double* last_end) noexcept nogil:
        cdef int64_t newest = self.count % MEMORY, k
        cdef double* moves = self.moves[newest]
        cdef double* ends = self.ends[newest]
        if self.has_last:
            for k in range(self.size):
                moves[k] = move[k] - self.last_move[k]
            for k in range(self.length):
                ends[k] = end[k] - last_end[k]
            self.count += 1
            for k in range(min(self.count, MEMORY)):
                self.gram[k][newest] = self.gram[newest][k] = simd.dot(moves, self.moves[k], self.size)
        memcpy(self.last_move, move, self.size * sizeof(double))
        self.has_last = True

    cdef double extrapolate(self, double* end) noexcept nogil:
        # Adds to the last end the mix of the secants that best cancels the last move. Returns its l1 norm.
        cdef int64_t held = min(self.count, MEMORY), i, j, k
        cdef Runs ends = Runs(<const char**>self.ends, NULL, 0, held, self.length, NULL, NULL, False)
        cdef double system[MEMORY][MEMORY]
        cdef double mix[MEMORY]
        cdef double total = 0, factor
        memcpy(system, self.gram, sizeof(system))
        for i in range(held):
            mix[i] = -simd.dot(self.last_move, self.moves[i], self.size)
        for i in range(held):
            system[i][i] += DAMPING * self.gram[i][i]
            if not system[i][i] > 0:
                self.count = 0
                return 0
            for j in range(i + 1, held):
                factor = system[j][i] / system[i][i]
                mix[j] -= factor * mix[i]
                for k in range(i, held):
                    system[j][k] -= factor * system[i][k]
        for i in range(held - 1, -1, -1):
            mix[i] = (mix[i] - short_dot(&system[i][i] + 1, &mix[i] + 1, held - 1 - i)) / system[i][i]
            total += fabs(mix[i])
        if not 0 < total < MAX_MIX:
            self.count = 0
            return 0
        simd.combine(&ends, 0, held, mix, 0, self.length, end)
        return total
