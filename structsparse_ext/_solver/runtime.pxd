cimport cython
from libc.stdint cimport int64_t

ctypedef void (*Task)(void* job, int64_t piece) noexcept nogil


@cython.final
cdef class Arena:
    cdef list chunks
    cdef char* free
    cdef int64_t left, next_size

    cdef void* take(self, int64_t size) except NULL nogil
    cdef void* zeros(self, int64_t size) except NULL nogil
    cdef double* doubles(self, int64_t count) except NULL nogil
    cdef float* floats(self, int64_t count) except NULL nogil
    cdef int64_t* indices(self, int64_t count) except NULL nogil
    cdef char* new_chunk(self, int64_t size) except NULL


@cython.final
cdef class Team:
    cdef Task task
    cdef void* job
    cdef int64_t last, unclaimed, unfinished, helpers, work
    cdef readonly int64_t shift
    cdef readonly int64_t helped  # pieces that helpers have done

    cdef int run(self, Task task, void* job, int64_t pieces, int64_t work) except -1 nogil
    cdef bint run_one(self) noexcept nogil
    cdef int count_work(self, int64_t work) except -1 nogil


cdef void* address(array, dtype, int64_t length) except? NULL
cdef object copy_of(const void* values, int64_t count, dtype)
