/* A C extension: a logistic Lasso path without the GIL, which gives up after so many seconds of processor time. */
#define PY_SSIZE_T_CLEAN
#include <structsparse.h>
#include <time.h>

static structsparse_api ss;

static double now(void) { return (double)clock() / CLOCKS_PER_SEC; }

static int is_late(void *deadline) { return now() >= *(double *)deadline; }

/* logistic_path(X, y, seconds, alphas, coefs): all are C-ordered float64 arrays, and the last two are filled in. */
static PyObject *logistic_path(PyObject *module, PyObject *arguments) {
    Py_buffer X, y, alphas, coefs;
    double seconds;
    if (!PyArg_ParseTuple(arguments, "y*y*dw*w*", &X, &y, &seconds, &alphas, &coefs)) return NULL;
    const Py_ssize_t n = y.len / sizeof(double), count = alphas.len / sizeof(double);
    const Py_ssize_t d = n ? X.len / y.len : 0;
    double deadline = now() + seconds;
    char message[400] = "the shapes must be (n, d), (n,), (count,) and (count, d)";
    int status = STRUCTSPARSE_BAD_ARGUMENT;

    if (X.len == d * y.len && coefs.len == d * alphas.len) {
        Py_BEGIN_ALLOW_THREADS
        structsparse_solver *solver = ss.solver_new();
        status = ss.solver_set_dense(solver, X.buf, STRUCTSPARSE_FLOAT64, n, d, d, 1);
        if (!status) status = ss.solver_set_response(solver, STRUCTSPARSE_LOSS_LOGISTIC, y.buf, n, 1, NULL, NULL);
        if (!status) status = ss.solver_set_cancel(solver, is_late, &deadline);
        if (!status) status = ss.solver_path(solver, count, 0.01, alphas.buf, coefs.buf, NULL, NULL);
        ss.solver_message(solver, message, sizeof message);
        ss.solver_free(solver);
        Py_END_ALLOW_THREADS
    }

    PyBuffer_Release(&X);
    PyBuffer_Release(&y);
    PyBuffer_Release(&alphas);
    PyBuffer_Release(&coefs);
    if (status == STRUCTSPARSE_OK) Py_RETURN_NONE;
    return PyErr_Format(status == STRUCTSPARSE_CANCELLED ? PyExc_TimeoutError : PyExc_ValueError, "%s", message);
}

static PyMethodDef methods[] = {{"logistic_path", logistic_path, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "timed_path", .m_methods = methods};

PyMODINIT_FUNC PyInit_timed_path(void) { return structsparse_import(&ss) ? NULL : PyModule_Create(&definition); }
