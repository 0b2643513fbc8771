# The public binary interface. docs/reference/compiled.md describes it.
#
# Entry (i, j) of a matrix is X[i * row_step + j * column_step]. Group g of m holds the columns
# members[starts[g]:starts[g + 1]] and has the penalty weight weights[g].

cdef enum Status:
    OK = 0
    BAD_ARGUMENT = 1
    BAD_GROUPS = 2
    NOT_FINITE = 3
    NOT_CONVERGED = 4
    CANCELLED = 5
    NO_MEMORY = 6
    FAILED = 7


# Plain routines. They trust groups that `check_groups` has passed. None allocates or keeps state: `work` has
# `workspace_size` doubles.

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


# The solver of `structsparse.solve`, behind a handle. These functions allocate, and check all that they can: after
# any status but OK, `solver_message` says why. They need not be called with the GIL, and take it for short spells.

cdef enum DataType:
    FLOAT64 = 0
    FLOAT32 = 1
    INT8 = 2
    UINT8 = 3

cdef enum Loss:
    LOSS_SQUARED = 0
    LOSS_LOGISTIC = 1
    LOSS_POISSON = 2
    LOSS_MULTINOMIAL = 3
    LOSS_COX = 4
    LOSS_COX_BRESLOW = 5
    LOSS_HUBER = 6
    LOSS_SMOOTH_HINGE = 7

cdef enum Option:
    OPTION_FIT_INTERCEPT = 0
    OPTION_STANDARDIZE = 1
    OPTION_POSITIVE = 2
    OPTION_RIDGE = 3
    OPTION_MIX = 4
    OPTION_L1_RATIO = 5
    OPTION_TOL = 6
    OPTION_MAX_ITER = 7
    OPTION_WORKERS = 8
    OPTION_HUBER_DELTA = 9
    OPTION_HINGE_WIDTH = 10


cdef void* solver_new() noexcept nogil

cdef void solver_free(void* solver) noexcept nogil

# X is borrowed until it is replaced or the solver is freed, and must not change. All other inputs are copied.
cdef int solver_set_dense(
    void* solver, const void* X, int data_type, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step, Py_ssize_t column_step,
) noexcept nogil

cdef int solver_set_sparse(
    void* solver, const void* values, int data_type, const void* indices, const void* pointers, int index_bytes,
    Py_ssize_t n, Py_ssize_t d, int by_rows,
) noexcept nogil

cdef int solver_set_response(
    void* solver, int loss, const double* y, Py_ssize_t n, Py_ssize_t width,
    const double* sample_weight, const double* offset,
) noexcept nogil

cdef int solver_set_groups(
    void* solver, Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members, const double* weights,
) noexcept nogil

cdef int solver_set_option(void* solver, int option, double value) noexcept nogil

cdef int solver_set_cancel(void* solver, int (*cancel)(void* context) noexcept nogil, void* context) noexcept nogil

cdef int solver_alpha_max(void* solver, double* out) noexcept nogil

cdef int solver_start(void* solver, const double* coef) noexcept nogil

cdef int solver_solve(
    void* solver, const double* alphas, Py_ssize_t count, double* coefs, double* intercepts, double* gaps,
) noexcept nogil

cdef int solver_path(
    void* solver, Py_ssize_t count, double eps, double* alphas, double* coefs, double* intercepts, double* gaps,
) noexcept nogil

cdef int solver_solve_many(
    void* solver, int loss, const double* Y, Py_ssize_t count, Py_ssize_t row_step, Py_ssize_t column_step,
    const double* sample_weight, const double* offset, const double* alphas, const Py_ssize_t* exclude,
    double* coefs, double* intercepts, double* gaps,
) noexcept nogil

cdef Py_ssize_t solver_message(void* solver, char* buffer, Py_ssize_t size) noexcept nogil


# A norm of groups behind a handle, with its proximal step, its ball and its complexity. These functions check their
# arguments and never take the GIL. After any status but OK, `structure_message` says why.

cdef void* structure_new() noexcept nogil

cdef void structure_free(void* structure) noexcept nogil

cdef int structure_set_groups(
    void* structure, Py_ssize_t d, Py_ssize_t m, const Py_ssize_t* starts, const Py_ssize_t* members,
    const double* weights,
) noexcept nogil

cdef int structure_set_option(void* structure, int option, double value) noexcept nogil

cdef int structure_set_cancel(
    void* structure, int (*cancel)(void* context) noexcept nogil, void* context,
) noexcept nogil

cdef int structure_norm(void* structure, const double* v, Py_ssize_t d, double* lower, double* upper) noexcept nogil

cdef int structure_prox(void* structure, const double* v, Py_ssize_t d, double step, double* out) noexcept nogil

cdef int structure_project(void* structure, const double* v, Py_ssize_t d, double radius, double* out) noexcept nogil

cdef int structure_sample(
    void* structure, const void* X, int data_type, Py_ssize_t n, Py_ssize_t d, Py_ssize_t row_step,
    Py_ssize_t column_step, unsigned long long key, Py_ssize_t draws, double* estimate, double* standard_error,
    double* samples,
) noexcept nogil

cdef int structure_limits(void* structure, double delta, double* lower, double* upper) noexcept nogil

cdef Py_ssize_t structure_message(void* structure, char* buffer, Py_ssize_t size) noexcept nogil
