/* structsparse for C and C++ extension modules. docs/reference/compiled.md describes each function.
 *
 * Nothing is linked. With the GIL, call structsparse_import(&api) once; after that, any thread may call api's
 * functions, with the GIL or without it. A module built with this header works with this release and all later ones.
 */
#ifndef STRUCTSPARSE_H
#define STRUCTSPARSE_H

#include <Python.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

enum structsparse_status {
    STRUCTSPARSE_OK = 0,
    STRUCTSPARSE_BAD_ARGUMENT = 1,
    STRUCTSPARSE_BAD_GROUPS = 2,
    STRUCTSPARSE_NOT_FINITE = 3,
    STRUCTSPARSE_NOT_CONVERGED = 4,
    STRUCTSPARSE_CANCELLED = 5,
    STRUCTSPARSE_NO_MEMORY = 6,
    STRUCTSPARSE_FAILED = 7
};

enum structsparse_data_type {
    STRUCTSPARSE_FLOAT64 = 0,
    STRUCTSPARSE_FLOAT32 = 1,
    STRUCTSPARSE_INT8 = 2,
    STRUCTSPARSE_UINT8 = 3
};

enum structsparse_loss {
    STRUCTSPARSE_LOSS_SQUARED = 0,
    STRUCTSPARSE_LOSS_LOGISTIC = 1,
    STRUCTSPARSE_LOSS_POISSON = 2,
    STRUCTSPARSE_LOSS_MULTINOMIAL = 3,
    STRUCTSPARSE_LOSS_COX = 4,
    STRUCTSPARSE_LOSS_COX_BRESLOW = 5,
    STRUCTSPARSE_LOSS_HUBER = 6,
    STRUCTSPARSE_LOSS_SMOOTH_HINGE = 7
};

enum structsparse_option {
    STRUCTSPARSE_OPTION_FIT_INTERCEPT = 0,
    STRUCTSPARSE_OPTION_STANDARDIZE = 1,
    STRUCTSPARSE_OPTION_POSITIVE = 2,
    STRUCTSPARSE_OPTION_RIDGE = 3,
    STRUCTSPARSE_OPTION_MIX = 4,
    STRUCTSPARSE_OPTION_L1_RATIO = 5,
    STRUCTSPARSE_OPTION_TOL = 6,
    STRUCTSPARSE_OPTION_MAX_ITER = 7,
    STRUCTSPARSE_OPTION_WORKERS = 8,
    STRUCTSPARSE_OPTION_HUBER_DELTA = 9,
    STRUCTSPARSE_OPTION_HINGE_WIDTH = 10
};

typedef struct structsparse_solver structsparse_solver;
typedef struct structsparse_structure structsparse_structure;

typedef struct {
    /* Plain routines, which allocate nothing and keep no state. */
    Py_ssize_t (*workspace_size)(Py_ssize_t n, Py_ssize_t d, Py_ssize_t m, Py_ssize_t draws);
    int (*check_groups)(
        Py_ssize_t d, Py_ssize_t m, const Py_ssize_t *starts, const Py_ssize_t *members, const double *weights,
        int partition, double *work);
    int (*hs_norms)(
        const double *X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step, Py_ssize_t m,
        const Py_ssize_t *starts, const Py_ssize_t *members, const double *weights, double *out, double *work);
    int (*dual_norm)(
        const double *z, Py_ssize_t d, Py_ssize_t m, const Py_ssize_t *starts, const Py_ssize_t *members,
        const double *weights, double *out);
    int (*dual_norms)(
        const double *Z, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step, Py_ssize_t m,
        const Py_ssize_t *starts, const Py_ssize_t *members, const double *weights, double *out, double *work);
    int (*rademacher_draws)(
        const double *X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step, Py_ssize_t m,
        const Py_ssize_t *starts, const Py_ssize_t *members, const double *weights, unsigned long long key,
        Py_ssize_t draws, double *out, double *work);
    int (*group_prox)(
        double *x, Py_ssize_t d, Py_ssize_t m, const Py_ssize_t *starts, const Py_ssize_t *members,
        const double *weights, double radius);
    int (*lasso_curvatures)(
        const double *X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step, Py_ssize_t m,
        const Py_ssize_t *starts, const Py_ssize_t *members, double *out, double *work);
    int (*lasso_sweep)(
        const double *X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step, Py_ssize_t m,
        const Py_ssize_t *starts, const Py_ssize_t *members, const double *weights, const double *curvatures,
        double alpha, double *coef, double *residual, double *work);
    int (*lasso_gap)(
        const double *X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step, Py_ssize_t m,
        const Py_ssize_t *starts, const Py_ssize_t *members, const double *weights, const double *y, double alpha,
        const double *coef, double *residual, double *gap, double *work);
    int (*lasso_fit)(
        const double *X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step, Py_ssize_t m,
        const Py_ssize_t *starts, const Py_ssize_t *members, const double *weights, const double *y, double alpha,
        double tol, Py_ssize_t max_sweeps, double *coef, double *gap, double *work);

    /* The solver. X is borrowed until it is replaced or the solver is freed; all other inputs are copied. */
    structsparse_solver *(*solver_new)(void);
    void (*solver_free)(structsparse_solver *solver);
    int (*solver_set_dense)(
        structsparse_solver *solver, const void *X, int data_type, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step,
        Py_ssize_t column_step);
    int (*solver_set_sparse)(
        structsparse_solver *solver, const void *values, int data_type, const void *indices, const void *pointers,
        int index_bytes, Py_ssize_t n, Py_ssize_t d, int by_rows);
    int (*solver_set_response)(
        structsparse_solver *solver, int loss, const double *y, Py_ssize_t n, Py_ssize_t width,
        const double *sample_weight, const double *offset);
    int (*solver_set_groups)(
        structsparse_solver *solver, Py_ssize_t m, const Py_ssize_t *starts, const Py_ssize_t *members,
        const double *weights);
    int (*solver_set_option)(structsparse_solver *solver, int option, double value);
    int (*solver_set_cancel)(structsparse_solver *solver, int (*cancel)(void *context), void *context);
    int (*solver_alpha_max)(structsparse_solver *solver, double *out);
    int (*solver_start)(structsparse_solver *solver, const double *coef);
    int (*solver_solve)(
        structsparse_solver *solver, const double *alphas, Py_ssize_t count, double *coefs, double *intercepts,
        double *gaps);
    int (*solver_path)(
        structsparse_solver *solver, Py_ssize_t count, double eps, double *alphas, double *coefs, double *intercepts,
        double *gaps);
    Py_ssize_t (*solver_message)(structsparse_solver *solver, char *buffer, Py_ssize_t size);
    int (*solver_solve_many)(
        structsparse_solver *solver, int loss, const double *Y, Py_ssize_t count, Py_ssize_t row_step,
        Py_ssize_t column_step, const double *sample_weight, const double *offset, const double *alphas,
        const Py_ssize_t *exclude, double *coefs, double *intercepts, double *gaps);

    /* A norm of groups, which are copied. These functions never take the GIL. */
    structsparse_structure *(*structure_new)(void);
    void (*structure_free)(structsparse_structure *structure);
    int (*structure_set_groups)(
        structsparse_structure *structure, Py_ssize_t d, Py_ssize_t m, const Py_ssize_t *starts,
        const Py_ssize_t *members, const double *weights);
    int (*structure_set_option)(structsparse_structure *structure, int option, double value);
    int (*structure_set_cancel)(structsparse_structure *structure, int (*cancel)(void *context), void *context);
    int (*structure_norm)(
        structsparse_structure *structure, const double *v, Py_ssize_t d, double *lower, double *upper);
    int (*structure_prox)(structsparse_structure *structure, const double *v, Py_ssize_t d, double step, double *out);
    int (*structure_project)(
        structsparse_structure *structure, const double *v, Py_ssize_t d, double radius, double *out);
    int (*structure_sample)(
        structsparse_structure *structure, const void *X, int data_type, Py_ssize_t n, Py_ssize_t d,
        Py_ssize_t row_step, Py_ssize_t column_step, unsigned long long key, Py_ssize_t draws, double *estimate,
        double *standard_error, double *samples);
    int (*structure_limits)(structsparse_structure *structure, double delta, double *lower, double *upper);
    Py_ssize_t (*structure_message)(structsparse_structure *structure, char *buffer, Py_ssize_t size);
} structsparse_api;

/* Stores the function's address in *slot; or returns -1, with an exception set. */
static inline int structsparse_find_(PyObject *capsules, const char *name, void *slot) {
    PyObject *capsule = PyMapping_GetItemString(capsules, name);
    void *address;
    if (capsule == NULL) {
        PyErr_Format(PyExc_ImportError, "the installed structsparse is older than this module: it lacks %s", name);
        return -1;
    }
    address = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
    Py_DECREF(capsule);
    memcpy(slot, &address, sizeof address); /* ISO C has no cast from void * to a function pointer */
    return address == NULL ? -1 : 0;
}

/* Fills *api and returns 0; or returns -1, with an exception set. */
static inline int structsparse_import(structsparse_api *api) {
    PyObject *module = PyImport_ImportModule("structsparse_ext.cython_api");
    PyObject *capsules = module == NULL ? NULL : PyObject_GetAttrString(module, "__pyx_capi__");
    int failed = capsules == NULL;
#define STRUCTSPARSE_FIND_(name) failed = failed || structsparse_find_(capsules, #name, &api->name)
    STRUCTSPARSE_FIND_(workspace_size);
    STRUCTSPARSE_FIND_(check_groups);
    STRUCTSPARSE_FIND_(hs_norms);
    STRUCTSPARSE_FIND_(dual_norm);
    STRUCTSPARSE_FIND_(dual_norms);
    STRUCTSPARSE_FIND_(rademacher_draws);
    STRUCTSPARSE_FIND_(group_prox);
    STRUCTSPARSE_FIND_(lasso_curvatures);
    STRUCTSPARSE_FIND_(lasso_sweep);
    STRUCTSPARSE_FIND_(lasso_gap);
    STRUCTSPARSE_FIND_(lasso_fit);
    STRUCTSPARSE_FIND_(solver_new);
    STRUCTSPARSE_FIND_(solver_free);
    STRUCTSPARSE_FIND_(solver_set_dense);
    STRUCTSPARSE_FIND_(solver_set_sparse);
    STRUCTSPARSE_FIND_(solver_set_response);
    STRUCTSPARSE_FIND_(solver_set_groups);
    STRUCTSPARSE_FIND_(solver_set_option);
    STRUCTSPARSE_FIND_(solver_set_cancel);
    STRUCTSPARSE_FIND_(solver_alpha_max);
    STRUCTSPARSE_FIND_(solver_start);
    STRUCTSPARSE_FIND_(solver_solve);
    STRUCTSPARSE_FIND_(solver_path);
    STRUCTSPARSE_FIND_(solver_message);
    STRUCTSPARSE_FIND_(solver_solve_many);
    STRUCTSPARSE_FIND_(structure_new);
    STRUCTSPARSE_FIND_(structure_free);
    STRUCTSPARSE_FIND_(structure_set_groups);
    STRUCTSPARSE_FIND_(structure_set_option);
    STRUCTSPARSE_FIND_(structure_set_cancel);
    STRUCTSPARSE_FIND_(structure_norm);
    STRUCTSPARSE_FIND_(structure_prox);
    STRUCTSPARSE_FIND_(structure_project);
    STRUCTSPARSE_FIND_(structure_sample);
    STRUCTSPARSE_FIND_(structure_limits);
    STRUCTSPARSE_FIND_(structure_message);
#undef STRUCTSPARSE_FIND_
    Py_XDECREF(capsules);
    Py_XDECREF(module);
    return failed ? -1 : 0;
}

#ifdef __cplusplus
}
#endif

#endif
