"""Ways to stop a fit from outside. The callback belongs to the thread, so that no layer need pass it down."""
from libc.stdint cimport int64_t

cdef extern from "solver/atomics.h" nogil:
    int64_t ss_load(int64_t* counter)
    void ss_add(int64_t* counter, int64_t amount)

cdef extern from "Python.h" nogil:
    ctypedef struct Py_tss_t
    Py_tss_t* PyThread_tss_alloc()
    int PyThread_tss_create(Py_tss_t* key)
    void* PyThread_tss_get(Py_tss_t* key)
    int PyThread_tss_set(Py_tss_t* key, void* value)

cdef Py_tss_t* watches = PyThread_tss_alloc()
if watches == NULL or PyThread_tss_create(watches):
    raise MemoryError("no thread-local storage is left")


class Cancelled(BaseException):
    """Like KeyboardInterrupt, it passes through handlers of ordinary errors."""


cdef Watch* exchange_watch(Watch* watch) noexcept nogil:
    # Returns the thread's earlier one. Either may be NULL.
    cdef Watch* earlier = <Watch*>PyThread_tss_get(watches)
    PyThread_tss_set(watches, watch)
    return earlier


cdef int check_cancelled() except -1 nogil:
    cdef Watch* watch = <Watch*>PyThread_tss_get(watches)
    if watch == NULL or watch.cancel == NULL:
        return 0
    exchange_watch(NULL)  # the callback may itself fit something
    cdef int stop = watch.cancel(watch.context)
    exchange_watch(watch)
    if stop:
        with gil:
            raise Cancelled()
    return 0


def poll():
    """Raises Cancelled if this thread's callback asks for that."""
    with nogil:
        check_cancelled()


cdef int is_stopped(void* flag) noexcept nogil:
    return ss_load(<int64_t*>flag) != 0


cdef class Switch:
    """Lets one thread cancel the fits of others, which Ctrl-C does not reach."""

    cdef int64_t stopped

    def stop(self):
        ss_add(&self.stopped, 1)

    def run(self, function, task):
        """function(task) on this thread. A fit within it raises Cancelled once `stop` has been called."""
        cdef Watch watch = Watch(is_stopped, &self.stopped)
        cdef Watch* earlier = exchange_watch(&watch)
        try:
            return function(task)
        finally:
            exchange_watch(earlier)
