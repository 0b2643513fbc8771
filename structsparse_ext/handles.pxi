# The `solver_` functions of cython_api.pxd. They cross from C to structsparse.fitting.handle, and back. Only a new
# response and its fit, which callers repeat thousands of times, can go to the handle's compiled loop without Python.
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_Occurred, PyErr_SetInterrupt
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcmp, memcpy

from structsparse_ext._solver.cancel cimport Watch, exchange_watch
from structsparse_ext._solver.refit cimport Refit

from structsparse_ext._solver.cancel import Cancelled


cdef extern from "solver/atomics.h" nogil:
    bint ss_replace(int64_t* counter, int64_t old, int64_t value)

cdef enum:
    MAX_SHORT_FIT = 1 << 18  # entries of X; a longer fit is sure to release the GIL, which costs it next to nothing


# `fit_on`, for a caller that looks for its exception itself.
ctypedef int (*Unchecked)(void*, double, double*, double*, double*) noexcept nogil

cdef struct Response:
    # The handle's own arrays, as its loop takes them.
    int loss
    Py_ssize_t n, d
    double* y
    double* weights
    double* offset


cdef class Handle:
    cdef object solver  # None until the first call
    cdef Watch watch
    cdef bytes message
    cdef bint has_message
    cdef int64_t is_busy
    # The solver's loop for one response after another. `refit` is NULL if it has none.
    cdef void* loop
    cdef Refit refit
    cdef Response response
    cdef bint is_unfitted  # the response
    cdef bint is_replaced  # since the solver was last called

    cdef bint replace_response(self, int loss, const double* y, Py_ssize_t n, const double* weights,
                               const double* offset) noexcept nogil:
        # Returns whether the loop can take it.
        cdef Response own = self.response
        cdef size_t size = own.n * sizeof(double)
        if not (self.refit and y and loss == own.loss and n == own.n):
            return False
        if (weights == NULL) != (own.weights == NULL) or (offset == NULL) != (own.offset == NULL):
            return False
        if weights and memcmp(weights, own.weights, size):
            return False
        memcpy(own.y, y, size)
        if offset:
            memcpy(own.offset, offset, size)
        self.is_unfitted = self.is_replaced = True
        self.has_message = False
        return True

    cdef int fit(self, double alpha, double* coef, double* intercept, double* gap) except -1 nogil:
        # Returns whether the loop has made the fit. One that is stopped halfway is of no further use.
        cdef Refit refit = self.refit
        self.refit = NULL
        cdef bint is_solved = refit(self.loop, self.response.y, self.response.offset, alpha, coef, intercept, gap)
        self.refit = refit
        self.is_unfitted = self.has_message = False
        return is_solved

    cdef tuple call_solver(self, str method, tuple arguments):
        # Gives a status and a message.
        if self.solver is None:
            # The checks, units and routes are those of `solve`, and so lie in the layer above this one.
            from structsparse.fitting.handle import SolverHandle

            self.solver = SolverHandle()
        if self.is_replaced:
            self.solver.forget_fit()
        self.is_replaced = False
        self.refit = NULL
        status, message = self.solver.call(method, *arguments)
        if method != "alpha_max":
            self.is_unfitted = method == "set_response" and status == OK
        if self.solver.loop is not None:
            self.response = Response(
                self.solver.loss, len(self.solver.y), self.solver.d, entries_of(self.solver.y),
                entries_of(self.solver.sample_weight), entries_of(self.solver.offset),
            )
            loop = self.solver.loop
            self.loop = <void*>loop
            self.refit = <Refit><uintptr_t>loop.refit
        return status, message

    cdef tuple solve(self, tuple arguments):
        cdef uintptr_t alphas, coef, intercept, gap
        cdef bint is_solved = False
        alphas, count, coef, intercept, gap = arguments
        if count == 1 and alphas != 0 and self.refit != NULL and self.is_unfitted:
            with nogil:
                is_solved = self.fit((<double*>alphas)[0], <double*>coef, <double*>intercept, <double*>gap)
        return (OK, "") if is_solved else self.call_solver("solve", arguments)

    cdef int report(self, error) noexcept:
        # Returns the status for an exception.
        status, message = FAILED, repr(error)
        if isinstance(error, KeyboardInterrupt):
            PyErr_SetInterrupt()  # Python raises it again once the caller returns
            status, message = CANCELLED, "the fit was interrupted"
        elif isinstance(error, Cancelled):
            status, message = CANCELLED, "the callback cancelled the fit"
        elif isinstance(error, MemoryError):
            status, message = NO_MEMORY, "memory ran out"
        if self.solver is not None:
            self.solver.loop = None
        return self.conclude(status, message)

    cdef int conclude(self, int status, str message) noexcept:
        self.message = message.encode(errors="replace")
        self.has_message = True
        return status


cdef double* entries_of(array) except? NULL:
    # Of a contiguous vector, or NULL for None.
    cdef Py_buffer view
    if array is None:
        return NULL
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef double* entries = <double*>view.buf
    PyBuffer_Release(&view)
    return entries


cdef inline bint claim(void* solver) noexcept nogil:
    return solver != NULL and ss_replace(&(<Handle>solver).is_busy, False, True)


cdef inline void release(void* solver) noexcept nogil:
    ss_replace(&(<Handle>solver).is_busy, True, False)


cdef int call(void* solver, str method, tuple arguments) noexcept:
    if solver == NULL:
        return BAD_ARGUMENT
    cdef Handle handle = <Handle>solver
    if not claim(solver):
        return handle.conclude(BAD_ARGUMENT, "solver is in use by another call")
    cdef Watch* earlier = exchange_watch(&handle.watch)
    try:
        status, message = handle.solve(arguments) if method == "solve" else handle.call_solver(method, arguments)
        return handle.conclude(status, message)
    except BaseException as error:
        return handle.report(error)
    finally:
        exchange_watch(earlier)
        release(solver)


cdef int fit_briefly(void* solver, double alpha, double* coef, double* intercept, double* gap) noexcept nogil:
    # Without the GIL; NOT_CONVERGED leaves the fit to `call`. A thread that Python does not know can hold no
    # exception, so this is only for a small X and no callback, where none but Ctrl-C on the main thread is expected.
    cdef Response response = (<Handle>solver).response
    if not ((<Handle>solver).refit and (<Handle>solver).is_unfitted) or (<Handle>solver).watch.cancel:
        return NOT_CONVERGED
    if response.n * response.d > MAX_SHORT_FIT:
        return NOT_CONVERGED
    cdef Watch* earlier = exchange_watch(NULL)
    cdef int outcome = (<Unchecked>fit_on)(solver, alpha, coef, intercept, gap)
    exchange_watch(earlier)
    if outcome >= 0:
        return OK if outcome else NOT_CONVERGED
    with gil:
        return report_pending(<Handle>solver)


cdef int fit_on(void* solver, double alpha, double* coef, double* intercept, double* gap) except -1 nogil:
    return (<Handle>solver).fit(alpha, coef, intercept, gap)


cdef int raise_pending() except -1:
    if PyErr_Occurred():
        return -1
    raise MemoryError


cdef int report_pending(Handle handle) noexcept:
    try:
        raise_pending()
    except BaseException as error:
        return handle.report(error)


cdef void* new_handle() noexcept:
    # No Python code may run here: a pending Ctrl-C would be raised in it, where no status can report it.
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
    cdef bint is_replaced = False
    if claim(solver):
        is_replaced = width == 1 and (<Handle>solver).replace_response(loss, y, n, sample_weight, offset)
        release(solver)
    if is_replaced:
        return OK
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
    cdef int status = NOT_CONVERGED
    if count == 1 and alphas and claim(solver):
        status = fit_briefly(solver, alphas[0], coefs, intercepts, gaps)
        release(solver)
    if status != NOT_CONVERGED:
        return status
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
        if solver == NULL:
            return copy_text(b"solver is NULL", buffer, size)
        return copy_text((<Handle>solver).message if (<Handle>solver).has_message else b"", buffer, size)


cdef Py_ssize_t copy_text(bytes text, char* buffer, Py_ssize_t size) noexcept:
    # Like snprintf, this cuts the message to fit the buffer, and returns its full length.
    cdef Py_ssize_t kept = min(len(text), size - 1)
    if buffer != NULL and kept >= 0:
        memcpy(buffer, <const char*>text, kept)
        buffer[kept] = 0
    return len(text)
