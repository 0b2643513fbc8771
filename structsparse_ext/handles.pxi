# The `solver_` functions of cython_api.pxd. They only cross from C to structsparse.fitting.handle, and back.
from cpython.exc cimport PyErr_SetInterrupt
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

from structsparse_ext._solver.cancel cimport Watch, exchange_watch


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


cdef int call(void* solver, str method, tuple arguments) noexcept:
    if solver == NULL:
        return BAD_ARGUMENT
    cdef Handle handle = <Handle>solver
    cdef Watch* earlier = exchange_watch(&handle.watch)
    try:
        status, message = solver_of(handle).call(method, *arguments)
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
