"""The functions and constants of cython_api.pxd for ctypes, and so for numba. See docs/reference/compiled.md.

Every pointer is a `c_void_p`: pass `array.ctypes`, or 0 for NULL. Nothing checks an array's type or length.
"""

import ctypes
from collections.abc import Callable

from .cython_api import __pyx_capi__ as _CAPSULES

OK = 0
BAD_ARGUMENT = 1
BAD_GROUPS = 2
NOT_FINITE = 3
NOT_CONVERGED = 4
CANCELLED = 5
NO_MEMORY = 6
FAILED = 7

FLOAT64 = 0
FLOAT32 = 1
INT8 = 2
UINT8 = 3

LOSS_SQUARED = 0
LOSS_LOGISTIC = 1
LOSS_POISSON = 2
LOSS_MULTINOMIAL = 3
LOSS_COX = 4
LOSS_COX_BRESLOW = 5
LOSS_HUBER = 6
LOSS_SMOOTH_HINGE = 7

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

_SCALARS = {
    "int": ctypes.c_int,
    "double": ctypes.c_double,
    "Py_ssize_t": ctypes.c_ssize_t,
    "unsigned PY_LONG_LONG": ctypes.c_ulonglong,
}
# Prototypes of our own, since those of `ctypes.pythonapi` are shared with every other library.
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _ctype(declaration: str) -> type:
    return ctypes.c_void_p if "*" in declaration else _SCALARS[declaration.strip()]


def _function(name: str) -> Callable[..., int]:
    """Cython names each capsule by its function's signature, such as "int (double const *, Py_ssize_t)"."""
    signature = _name_of(_CAPSULES[name])
    result, _, arguments = signature.decode().removesuffix(")").partition("(")
    argument_types = [] if arguments == "void" else [_ctype(argument) for argument in arguments.split(",")]
    prototype = ctypes.CFUNCTYPE(None if result == "void " else _ctype(result), *argument_types)
    return prototype(_address_of(_CAPSULES[name], signature))


workspace_size = _function("workspace_size")
check_groups = _function("check_groups")
hs_norms = _function("hs_norms")
dual_norm = _function("dual_norm")
dual_norms = _function("dual_norms")
rademacher_draws = _function("rademacher_draws")
group_prox = _function("group_prox")
lasso_curvatures = _function("lasso_curvatures")
lasso_sweep = _function("lasso_sweep")
lasso_gap = _function("lasso_gap")
lasso_fit = _function("lasso_fit")
solver_new = _function("solver_new")
solver_free = _function("solver_free")
solver_set_dense = _function("solver_set_dense")
solver_set_sparse = _function("solver_set_sparse")
solver_set_response = _function("solver_set_response")
solver_set_groups = _function("solver_set_groups")
solver_set_option = _function("solver_set_option")
solver_set_cancel = _function("solver_set_cancel")
solver_alpha_max = _function("solver_alpha_max")
solver_start = _function("solver_start")
solver_solve = _function("solver_solve")
solver_path = _function("solver_path")
solver_solve_many = _function("solver_solve_many")
solver_message = _function("solver_message")
structure_new = _function("structure_new")
structure_free = _function("structure_free")
structure_set_groups = _function("structure_set_groups")
structure_set_option = _function("structure_set_option")
structure_set_cancel = _function("structure_set_cancel")
structure_norm = _function("structure_norm")
structure_prox = _function("structure_prox")
structure_project = _function("structure_project")
structure_sample = _function("structure_sample")
structure_limits = _function("structure_limits")
structure_message = _function("structure_message")
