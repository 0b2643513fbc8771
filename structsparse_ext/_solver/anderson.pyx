"""Anderson acceleration: the combination of the last iterates whose steps cancel as far as they can."""
cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from structsparse_ext._solver.kernels cimport Kernels, Runs, short_dot, solver_kernels
from structsparse_ext._solver.runtime cimport Arena

cdef const Kernels* simd = solver_kernels()

cdef double DAMPING = 1e-9


@cython.final
cdef class Anderson:
    """For states of up to `capacity` members, and images of `length` entries."""

    def __init__(self, int64_t capacity, int64_t length):
        self.arena = Arena()
        self.length = length
        cdef int64_t slot
        for slot in range(MEMORY):
            self.slots[slot] = slot
            self.steps[slot] = <double*>self.arena.take(capacity * sizeof(double))
            self.points[slot] = <double*>self.arena.take(capacity * sizeof(double))
            self.images[slot] = <float*>self.arena.take(length * sizeof(float))

    cdef void restart(self, int64_t size) noexcept nogil:
        self.size = size
        self.count = 0

    cdef double* next_step(self) noexcept nogil:
        # Where the sweep that comes next must write its step.
        return self.steps[self.count % MEMORY]

    cdef bint propose(self, const State* state, State* out) noexcept nogil:
        # Files the state that the sweep reached, and returns whether there is a proposal.
        cdef int64_t newest = self.count % MEMORY, held = min(self.count + 1, MEMORY), slot
        cdef Runs steps = Runs(<const char**>self.steps, NULL, 0, held, self.size, NULL, NULL, False)
        cdef Runs points = Runs(<const char**>self.points, NULL, 0, held, self.size, NULL, NULL, False)
        cdef double mix[MEMORY]
        memcpy(self.points[newest], state.x, self.size * sizeof(double))
        memcpy(self.images[newest], state.image, self.length * sizeof(float))
        self.count += 1
        simd.dots(&steps, 0, held, self.steps[newest], self.gram[newest])
        for slot in range(held):
            self.gram[slot][newest] = self.gram[newest][slot]
        if held < 2 or not self.solve_for_mix(held, mix):
            return False
        memset(out.x, 0, self.size * sizeof(double))
        memset(out.image, 0, self.length * sizeof(float))
        simd.combine(&points, 0, held, mix, 0, self.size, out.x)
        simd.cached_add(<const float**>self.images, self.slots, held, mix, NULL, self.length, out.image)
        return True

    cdef bint solve_for_mix(self, int64_t held, double* mix) noexcept nogil:
        # mix = inverse(gram) @ ones, scaled to sum to 1, by elimination.
        cdef double system[MEMORY][MEMORY]
        cdef double total = 0, factor
        cdef int64_t i, j, k
        memcpy(system, self.gram, sizeof(system))
        for i in range(held):
            mix[i] = 1
        for i in range(held):
            system[i][i] += DAMPING * self.gram[i][i]
            if not system[i][i] > 0:
                return False
            for j in range(i + 1, held):
                factor = system[j][i] / system[i][i]
                mix[j] -= factor * mix[i]
                for k in range(i, held):
                    system[j][k] -= factor * system[i][k]
        for i in range(held - 1, -1, -1):
            mix[i] = (mix[i] - short_dot(&system[i][i] + 1, &mix[i] + 1, held - 1 - i)) / system[i][i]
            total += mix[i]
        for i in range(held):
            mix[i] /= total
        return True
