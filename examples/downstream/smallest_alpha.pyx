"""A Cython library that calls the solver, and projects for an optimiser of its own, without the GIL."""
from structsparse_ext cimport cython_api as ss

import numpy as np


def fit_within(const double[:, ::1] X, const double[::1] y, const Py_ssize_t[::1] starts, Py_ssize_t budget):
    """Lowers alpha for as long as at most `budget` coefficients are nonzero; returns alpha and them.

    Group g is the columns starts[g]:starts[g + 1].
    """
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1], m = starts.shape[0] - 1, j, used
    if m < 1 or starts[m] != d:
        raise ValueError("starts must end at the number of columns")
    cdef const Py_ssize_t[::1] members = np.arange(d)
    cdef double[::1] coef = np.zeros(d), best = np.zeros(d)
    cdef double alpha = 0, best_alpha
    cdef char message[400]
    cdef void* solver = ss.solver_new()
    with nogil:
        status = (
            ss.solver_set_dense(solver, &X[0, 0], ss.FLOAT64, n, d, d, 1)
            or ss.solver_set_response(solver, ss.LOSS_SQUARED, &y[0], y.shape[0], 1, NULL, NULL)
            or ss.solver_set_groups(solver, m, &starts[0], &members[0], NULL)
            or ss.solver_set_option(solver, ss.OPTION_TOL, 1e-10)
            or ss.solver_alpha_max(solver, &alpha)
        )
        best_alpha = alpha
        for _ in range(50 if status == ss.OK else 0):
            alpha *= 0.8
            status = ss.solver_solve(solver, &alpha, 1, &coef[0], NULL, NULL)  # it goes on from the last fit
            used = 0
            for j in range(d):
                used += coef[j] != 0
            if status != ss.OK or used > budget:
                break
            best[:] = coef
            best_alpha = alpha
        ss.solver_message(solver, message, sizeof(message))
        ss.solver_free(solver)
    if status != ss.OK:
        raise ValueError(message.decode(errors="replace"))
    return best_alpha, np.asarray(best)


def least_squares(X, y, const Py_ssize_t[::1] starts, const Py_ssize_t[::1] members, double radius, Py_ssize_t steps):
    """Projected gradient steps on sum((y - X @ coef)**2), in a ball of the groups' norm; returns coef and its norm."""
    curvature = np.linalg.norm(X, 2) ** 2
    cdef const double[:, ::1] gram = X.T @ X / curvature
    cdef const double[::1] pull = X.T @ y / curvature
    cdef Py_ssize_t d = pull.shape[0], m = starts.shape[0] - 1, i, j
    if m < 1 or starts[m] != members.shape[0]:
        raise ValueError("starts must end at the number of members")
    cdef double[::1] coef = np.zeros(d), moved = np.empty(d)
    cdef double norm = 0
    cdef char message[200]
    with nogil:
        groups = ss.structure_new()
        status = ss.structure_set_groups(groups, d, m, &starts[0], &members[0], NULL)
        while steps > 0 and status == ss.OK:
            for i in range(d):
                moved[i] = coef[i] + pull[i]
                for j in range(d):
                    moved[i] -= gram[i, j] * coef[j]
            status = ss.structure_project(groups, &moved[0], d, radius, &coef[0])
            steps -= 1
        status = status or ss.structure_norm(groups, &coef[0], d, NULL, &norm)
        ss.structure_message(groups, message, sizeof(message))
        ss.structure_free(groups)
    if status != ss.OK:
        raise ValueError(message.decode(errors="replace"))
    return np.asarray(coef), norm
