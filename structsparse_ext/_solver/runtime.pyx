"""What the solver's parts run on: memory, threads and Ctrl-C."""
cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AsString, PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy, memset

from structsparse_ext._solver.cancel cimport check_cancelled

import numpy as np


cdef extern from "solver/atomics.h" nogil:
    int64_t ss_load(int64_t* counter)
    void ss_add(int64_t* counter, int64_t amount)
    bint ss_replace(int64_t* counter, int64_t old, int64_t value)
    void ss_yield()
    void ss_nap()

cdef extern from *:
    """
    #ifdef __SANITIZE_ADDRESS__
    #define SS_SANITIZED 1
    #else
    #define SS_SANITIZED 0
    #endif
    """
    const bint SS_SANITIZED

cdef enum:
    ALIGNMENT = 64
    FIRST_CHUNK = 1 << 15
    SMALL_CHUNK = 1 << 17  # up to this size, a call to NumPy would cost more than the memory
    MAX_CHUNK = 1 << 22  # from this size NumPy asks for huge pages, which cost far fewer faults
    WORK_BETWEEN_SIGNAL_CHECKS = 1 << 25  # entries read
    SPINS_BEFORE_YIELDING = 1 << 12
    SPINS_BEFORE_NAPPING = SPINS_BEFORE_YIELDING + (1 << 14)

# Comparing a dtype with a scalar type converts it first, which is slow beside a small fit.
cdef object float64 = np.float64
cdef object FLOAT64 = np.dtype(float64)


cdef void* address(array, dtype, int64_t length) except? NULL:
    # Of a contiguous array with this type and length, which the caller keeps alive.
    cdef Py_buffer view
    if not ((array.dtype is FLOAT64 and dtype is float64) or array.dtype == dtype) or array.size != length:
        raise ValueError(f"expected {length} entries of type {np.dtype(dtype)}, got {array.size} of {array.dtype}")
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef void* found = view.buf
    PyBuffer_Release(&view)
    return found


cdef object copy_of(const void* values, int64_t count, dtype):
    array = np.empty(count, dtype)
    if count:
        memcpy(address(array, dtype, count), values, array.nbytes)
    return array


@cython.final
cdef class Arena:
    """Aligned memory that is freed all at once. Its chunks come from Python or NumPy, so tracemalloc sees them."""

    def __init__(self):
        self.chunks = []
        self.next_size = FIRST_CHUNK

    cdef char* new_chunk(self, int64_t size) except NULL:
        cdef int64_t padded = size + ALIGNMENT - 1
        cdef char* start
        if size <= SMALL_CHUNK:
            chunk = PyBytes_FromStringAndSize(NULL, padded)
            start = PyBytes_AsString(chunk)
        else:
            chunk = np.empty(padded, np.uint8)
            start = <char*>address(chunk, np.uint8, padded)
        self.chunks.append(chunk)
        return start + (-<uintptr_t>start) % ALIGNMENT

    cdef void* take(self, int64_t size) except NULL nogil:
        cdef int64_t padded = (max(size, 1) + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
        if padded > self.left:
            with gil:
                # A sanitizer sees an overflow only at the end of a chunk.
                if SS_SANITIZED or padded > MAX_CHUNK // 4:
                    return self.new_chunk(size)
                while self.next_size < 2 * padded:
                    self.next_size *= 2
                self.free = self.new_chunk(self.next_size)
                self.left = self.next_size
                self.next_size = min(2 * self.next_size, MAX_CHUNK)
        self.left -= padded
        self.free += padded
        return self.free - padded

    cdef void* zeros(self, int64_t size) except NULL nogil:
        return memset(self.take(size), 0, size)

    cdef double* doubles(self, int64_t count) except NULL nogil:
        return <double*>self.zeros(count * sizeof(double))

    cdef float* floats(self, int64_t count) except NULL nogil:
        return <float*>self.zeros(count * sizeof(float))

    cdef int64_t* indices(self, int64_t count) except NULL nogil:
        return <int64_t*>self.zeros(count * sizeof(int64_t))


@cython.final
cdef class Team:
    """The calling thread, and any that `help` it. Pieces never depend on their number, so neither do results."""

    def help(self, int64_t shift):
        """Takes pieces of the team's work until `dismiss` ends this shift."""
        cdef int64_t idle = 0
        with nogil:
            ss_add(&self.helpers, 1)
            while ss_load(&self.shift) == shift:
                idle += 1
                if self.run_one():
                    ss_add(&self.helped, 1)
                    idle = 0
                elif idle > SPINS_BEFORE_NAPPING:
                    ss_nap()
                elif idle > SPINS_BEFORE_YIELDING:
                    ss_yield()
            ss_add(&self.helpers, -1)

    def dismiss(self):
        ss_add(&self.shift, 1)

    cdef bint run_one(self) noexcept nogil:
        cdef int64_t unclaimed = ss_load(&self.unclaimed)
        # The job cannot change while a claimed piece is unfinished, so it is read only after the claim.
        if unclaimed == 0 or not ss_replace(&self.unclaimed, unclaimed, unclaimed - 1):
            return False
        self.task(self.job, self.last - unclaimed)
        ss_add(&self.unfinished, -1)
        return True

    cdef int run(self, Task task, void* job, int64_t pieces, int64_t work) except -1 nogil:
        # Calls task(job, piece) for each piece. `work`, for all of them, sets how many run between signal checks.
        cdef int64_t wave = max(pieces // (1 + work // WORK_BETWEEN_SIGNAL_CHECKS), 1 + ss_load(&self.helpers))
        cdef int64_t first = 0, count, piece, spins
        while first < pieces:
            count = min(wave, pieces - first)
            if count == 1 or not ss_load(&self.helpers):
                for piece in range(first, first + count):
                    task(job, piece)
            else:
                self.task = task
                self.job = job
                self.last = first + count
                ss_add(&self.unfinished, count)
                ss_add(&self.unclaimed, count)
                spins = 0
                while ss_load(&self.unfinished):
                    spins += not self.run_one()
                    if spins > SPINS_BEFORE_YIELDING:
                        ss_yield()
            first += count
            self.count_work(work // pieces * count)
        return 0

    cdef int count_work(self, int64_t work) except -1 nogil:
        self.work += work
        if self.work > WORK_BETWEEN_SIGNAL_CHECKS:
            self.work = 0
            with gil:
                PyErr_CheckSignals()
            check_cancelled()
        return 0
