/* A C extension: proved limits on the Rademacher complexity of groups that may overlap, without the GIL. */
#define PY_SSIZE_T_CLEAN
#include <structsparse.h>

enum { DRAWS = 4096 };

static structsparse_api ss;

/* limits(X, d, starts, members, key, delta) gives (lower, estimate, upper). X is C-ordered float32 with d columns, and
 * the groups are intp arrays. */
static PyObject *limits(PyObject *module, PyObject *arguments) {
    Py_buffer X, starts, members;
    Py_ssize_t d;
    unsigned long long key;
    double delta, lower, estimate, upper;
    if (!PyArg_ParseTuple(arguments, "y*ny*y*Kd", &X, &d, &starts, &members, &key, &delta)) return NULL;
    const Py_ssize_t index_bytes = sizeof(Py_ssize_t), m = starts.len / index_bytes - 1, *bounds = starts.buf;
    char message[200] = "d must be positive, and starts must end at the number of members";
    int status = STRUCTSPARSE_BAD_ARGUMENT;

    if (d > 0 && m > 0 && bounds[m] == members.len / index_bytes) {
        const Py_ssize_t n = X.len / (Py_ssize_t)sizeof(float) / d;
        Py_BEGIN_ALLOW_THREADS
        structsparse_structure *groups = ss.structure_new();
        status = ss.structure_set_groups(groups, d, m, bounds, members.buf, NULL);
        if (!status)
            status = ss.structure_sample(
                groups, X.buf, STRUCTSPARSE_FLOAT32, n, d, d, 1, key, DRAWS, &estimate, NULL, NULL);
        if (!status) status = ss.structure_limits(groups, delta, &lower, &upper);
        ss.structure_message(groups, message, sizeof message);
        ss.structure_free(groups);
        Py_END_ALLOW_THREADS
    }

    PyBuffer_Release(&X);
    PyBuffer_Release(&starts);
    PyBuffer_Release(&members);
    if (status != STRUCTSPARSE_OK) return PyErr_Format(PyExc_ValueError, "%s", message);
    return Py_BuildValue("ddd", lower, estimate, upper);
}

static PyMethodDef methods[] = {{"limits", limits, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "complexity_limits", .m_methods = methods};

PyMODINIT_FUNC PyInit_complexity_limits(void) {
    return structsparse_import(&ss) ? NULL : PyModule_Create(&definition);
}
