ctypedef struct Watch:
    int (*cancel)(void* context) noexcept nogil
    void* context


cdef Watch* exchange_watch(Watch* watch) noexcept nogil
cdef int check_cancelled() except -1 nogil
