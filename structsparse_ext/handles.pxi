# The `solver_` functions of cython_api.pxd. They cross from C to structsparse.fitting.handle, and back. Only a new
# response and its fit, which callers repeat thousands of times, can go to the handle's compiled loop without Python.
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_SetInterrupt
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uintptr_t
from libc.string cimport memcmp, memcpy

from structsparse_ext._solver.cancel cimport Watch, exchange_watch

from structsparse_ext._solver.cancel import Cancelled


cdef class Handle:
    cdef object solver  # None until the first call
    cdef Watch watch
    cdef bytes message

    def __init__(self):
        # No Python code may run here: a pending Ctrl-C would be raised in it, where no status can report it.
        self.message = b""


cdef object solver_of(Handle handle):
    if handle.solver is None:
        # The checks, units and routes are those of `solve`, and so lie in the layer above this one.
        from structsparse.fitting.handle import SolverHandle

        handle.solver = SolverHandle()
    return handle.solver


cdef double* entries_of(array) except? NULL:
    # Of one of the handle's own vectors, or NULL for None.
    cdef Py_buffer view
    if array is None:
        return NULL
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef double* entries = <double*>view.buf
    PyBuffer_Release(&view)
    return entries


cdef bint replace_response(solver, tuple arguments) except -1:
    # Returns whether the handle's loop can take it.
    cdef uintptr_t y, weights, offset
    loss, y, n, width, weights, offset = arguments
    cdef double* own_weights = entries_of(solver.sample_weight)
    cdef double* own_offset = entries_of(solver.offset)
    if not y or loss != solver.loss or width != 1 or n != len(solver.y):
        return False
    if (weights == 0) != (own_weights == NULL) or (offset == 0) != (own_offset == NULL):
        return False
    cdef size_t size = <size_t>n * sizeof(double)
    if weights and memcmp(<double*>weights, own_weights, size):
        return False
    memcpy(entries_of(solver.y), <double*>y, size)
    if offset:
        memcpy(own_offset, <double*>offset, size)
    solver.fitter = solver.first = None
    solver.is_unfitted = True
    return True


cdef bint refit(solver, tuple arguments) except -1:
    # Returns whether the handle's loop has made the fit.
    cdef uintptr_t alphas
    alphas, count, coefs, intercepts, gaps = arguments
    if not (count == 1 and alphas and solver.is_unfitted and solver.first is None):
        return False
    loop, solver.loop = solver.loop, None  # one that is stopped halfway is of no further use
    cdef bint is_solved = loop.refit(solver.y, solver.offset, (<double*>alphas)[0], coefs, intercepts, gaps)
    solver.loop = loop
    solver.is_unfitted = not is_solved
    return is_solved


cdef tuple run(solver, str method, tuple arguments):
    # Gives a status and a message.
    if not solver.lock.acquire(False):
        return BAD_ARGUMENT, "solver is in use by another call"
    try:
        if solver.loop is not None:
            if method == "set_response" and replace_response(solver, arguments):
                return OK, ""
            if method == "solve" and refit(solver, arguments):
                return OK, ""
        return solver.call(method, *arguments)
    except Cancelled:
        return CANCELLED, "the callback cancelled the fit"
    except MemoryError:
        return NO_MEMORY, "memory ran out"
    finally:
        solver.lock.release()


cdef int call(void* solver, str method, tuple arguments) noexcept:
    if solver == NULL:
        return BAD_ARGUMENT
    cdef Handle handle = <Handle>solver
    cdef Watch* earlier = exchange_watch(&handle.watch)
    try:
        status, message = run(solver_of(handle), method, arguments)
    except KeyboardInterrupt:
        PyErr_SetInterrupt()  # Python raises it again once the caller returns
        status, message = CANCELLED, "the fit was interrupted"
    except BaseException as error:
        status, message = FAILED, repr(error)
    finally:
        exchange_watch(earlier)
    handle.message = message.encode(errors="replace")
    return status


cdef void* new_handle() noexcept:
    cdef Handle handle = Handle()
    Py_INCREF(handle)
    return <void*>handle


cdef void* solver_new() noexcept nogil:
    with gil:
        return new_handle()


cdef void solver_free(void* solver) noexcept nogil:
    if solver != NULL:
        with gil:
            Py_DECREF(<object>solver)


cdef int solver_set_dense(
    void* solver, const void* X, int data_type, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
) noexcept nogil:
    with gil:
        return call(solver, "set_dense", (<uintptr_t>X, data_type, n, d, row_step, column_step))


cdef int solver_set_sparse(
    void* solver, const void* values, int data_type, const void* indices, const void* pointers, int index_bytes,
    Py_ssize_t n, Py_ssize_t d, int by_rows,
) noexcept nogil:
    with gil:
        return call(
            solver, "set_sparse",
            (<uintptr_t>values, data_type, <uintptr_t>indices, <uintptr_t>pointers, index_bytes, n, d, by_rows),
        )


cdef int solver_set_response(
    void* solver, int loss, const double* y, Py_ssize_t n, Py_ssize_t width,
    const double* sample_weight, const double* offset,
) noexcept nogil:
    with gil:
        return call(solver, "set_response", (loss, <uintptr_t>y, n, width, <uintptr_t>sample_weight, <uintptr_t>offset))


cdef int solver_set_groups(
    void* solver, Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
) noexcept nogil:
    with gil:
        return call(solver, "set_groups", (m, <uintptr_t>starts, <uintptr_t>members, <uintptr_t>weights))


cdef int solver_set_option(void* solver, int option, double value) noexcept nogil:
    with gil:
        return call(solver, "set_option", (option, value))


cdef int solver_set_cancel(void* solver, int (*cancel)(void* context) noexcept nogil, void* context) noexcept nogil:
    if solver == NULL:
        return BAD_ARGUMENT
    with gil:
        (<Handle>solver).watch = Watch(cancel, context)
    return OK


cdef int solver_alpha_max(void* solver, double* out) noexcept nogil:
    with gil:
        return call(solver, "alpha_max", (<uintptr_t>out,))


cdef int solver_start(void* solver, const double* coef) noexcept nogil:
    with gil:
        return call(solver, "start", (<uintptr_t>coef,))


cdef int solver_solve(
    void* solver, const double* alphas, Py_ssize_t count, double* coefs, double* intercepts, double* gaps,
) noexcept nogil:
    with gil:
        return call(
            solver, "solve", (<uintptr_t>alphas, count, <uintptr_t>coefs, <uintptr_t>intercepts, <uintptr_t>gaps)
        )


cdef int solver_path(
    void* solver, Py_ssize_t count, double eps, double* alphas, double* coefs, double* intercepts, double* gaps,
) noexcept nogil:
    with gil:
        return call(
            solver, "path", (count, eps, <uintptr_t>alphas, <uintptr_t>coefs, <uintptr_t>intercepts, <uintptr_t>gaps)
        )


cdef int solver_solve_many(
    void* solver, int loss, const double* Y, Py_ssize_t count, Py_ssize_t row_step, Py_ssize_t column_step,
    const double* sample_weight, const double* offset, const double* alphas, const Py_ssize_t* exclude,
    double* coefs, double* intercepts, double* gaps,
) noexcept nogil:
    with gil:
        return call(
            solver, "solve_many",
            (
                loss, <uintptr_t>Y, count, row_step, column_step, <uintptr_t>sample_weight, <uintptr_t>offset,
                <uintptr_t>alphas, <uintptr_t>exclude, <uintptr_t>coefs, <uintptr_t>intercepts, <uintptr_t>gaps,
            ),
        )


cdef Py_ssize_t solver_message(void* solver, char* buffer, Py_ssize_t size) noexcept nogil:
    with gil:
        return copy_text(b"solver is NULL" if solver == NULL else (<Handle>solver).message, buffer, size)


cdef Py_ssize_t copy_text(bytes text, char* buffer, Py_ssize_t size) noexcept:
    # Like snprintf, this cuts the message to fit the buffer, and returns its full length.
    cdef Py_ssize_t kept = min(len(text), size - 1)
    if buffer != NULL and kept >= 0:
        memcpy(buffer, <const char*>text, kept)
        buffer[kept] = 0
    return len(text)
