# The public binary interface. docs/cython-api.md describes it.
#
# Entry (i, j) of a matrix is X[i * row_step + j * column_step]. Group g of m holds the columns
# members[starts[g]:starts[g + 1]] and has the penalty weight weights[g]. The functions trust groups that
# `check_groups` has passed. None allocates or keeps state: `work` has `workspace_size` doubles.

cdef enum Status:
    OK = 0
    BAD_ARGUMENT = 1
    BAD_GROUPS = 2
    NOT_FINITE = 3
    NOT_CONVERGED = 4


cdef Py_ssize_t workspace_size(Py_ssize_t n, Py_ssize_t d, Py_ssize_t m, Py_ssize_t draws) noexcept nogil

cdef int check_groups(
    Py_ssize_t d, Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    int partition, double* work,
) noexcept nogil

cdef int hs_norms(
    const double* X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    double* out, double* work,
) noexcept nogil

cdef int dual_norm(
    const double* z, Py_ssize_t d,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    double* out,
) noexcept nogil

cdef int dual_norms(
    const double* Z, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    double* out, double* work,
) noexcept nogil

cdef int rademacher_draws(
    const double* X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    unsigned long long key, Py_ssize_t draws, double* out, double* work,
) noexcept nogil

cdef int group_prox(
    double* x, Py_ssize_t d,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    double radius,
) noexcept nogil

cdef int lasso_curvatures(
    const double* X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members,
    double* out, double* work,
) noexcept nogil

cdef int lasso_sweep(
    const double* X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    const double* curvatures, double alpha, double* coef, double* residual, double* work,
) noexcept nogil

cdef int lasso_gap(
    const double* X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    const double* y, double alpha, const double* coef, double* residual, double* gap, double* work,
) noexcept nogil

cdef int lasso_fit(
    const double* X, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
    Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
    const double* y, double alpha, double tol, Py_ssize_t max_sweeps, double* coef, double* gap, double* work,
) noexcept nogil
