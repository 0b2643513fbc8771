"""The solver behind cython_api.pxd, called through ctypes as compiled code would call it."""

import _thread
import ctypes
import operator
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import loss_twins
import structsparse as ss
import twins
from structsparse.fitting.handle import SolverHandle
from structsparse_ext import ctypes_api as api

CANCEL = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
DATA_TYPES = {"float64": api.FLOAT64, "float32": api.FLOAT32, "int8": api.INT8, "uint8": api.UINT8}
GROUPS = [[0, 1, 2], [2, 3, 4], [5], [6, 7]]
LOSSES = {
    "squared": (api.LOSS_SQUARED, 1),
    "responses": (api.LOSS_SQUARED, 3),
    "logistic": (api.LOSS_LOGISTIC, 1),
    "poisson": (api.LOSS_POISSON, 1),
    "multinomial": (api.LOSS_MULTINOMIAL, 3),
    "efron": (api.LOSS_COX, 3),
    "breslow": (api.LOSS_COX_BRESLOW, 3),
    "huber": (api.LOSS_HUBER, 1),
    "hinge": (api.LOSS_SMOOTH_HINGE, 1),
}


class Solver:
    def __init__(self, X=None, y=None, loss="squared", groups=None, weights=None, sample_weight=None, offset=None):
        self.handle = api.solver_new()
        self.X = X
        self.outputs = 3 if loss in loss_twins.SEVERAL else 1
        if sparse.issparse(X):
            layout = X.indices, X.indptr, X.indices.itemsize, *X.shape, X.format == "csr"
            assert self("set_sparse", X.data, DATA_TYPES[X.dtype.name], *layout) == api.OK
        elif X is not None:
            steps = (stride // X.itemsize for stride in X.strides)
            assert self("set_dense", X, DATA_TYPES[X.dtype.name], *X.shape, *steps) == api.OK
        if y is not None:
            code, width = LOSSES[loss]
            y = np.array(y, float, order="C")
            assert self("set_response", code, y, len(y), width, sample_weight, offset) == api.OK
            y[:] = np.nan  # it was copied
        if groups is not None:
            starts = np.cumsum([0, *map(len, groups)])
            assert self("set_groups", len(groups), starts, np.concatenate(groups), weights) == api.OK

    def __call__(self, function, *arguments):
        arguments = [each.ctypes if isinstance(each, np.ndarray) else each for each in arguments]
        return getattr(api, f"solver_{function}")(self.handle, *arguments)

    def __del__(self):
        api.solver_free(self.handle)

    @property
    def message(self):
        text = ctypes.create_string_buffer(self("message", None, 0) + 1)
        self("message", text, len(text))
        return text.value.decode()

    def results(self, count):
        shapes = (count, self.outputs * self.X.shape[1]), (count, self.outputs), (count,)
        return [np.full(shape, np.nan) for shape in shapes]

    def solve(self, alphas, status=api.OK):
        results = self.results(len(alphas))
        assert self("solve", np.array(alphas, float), len(alphas), *results) == status, self.message
        return results

    def assert_path_is(self, expected):
        count = len(expected)
        alphas, results = np.empty(count), self.results(count)
        assert self("path", count, 0.01, alphas, *results) == api.OK, self.message
        wanted = expected.alphas, expected.coefs, expected.intercepts, expected.gaps
        for found, value in zip([alphas, *results], wanted, strict=True):
            assert_array_equal(found.ravel(), value.ravel())


@pytest.fixture
def data(rng):
    X = rng.standard_normal((60, 8)) + 1
    return X, loss_twins.response("squared", X, rng)


@pytest.mark.parametrize("name", LOSSES)
def test_every_loss_gives_the_bits_of_path(name, data, rng):
    X = data[0]
    y = loss_twins.response(name, X, rng)
    weights = np.array([1, 2, 0, 0.5])
    rows = {
        "sample_weight": rng.uniform(0.5, 2, 60),
        "offset": rng.normal(0, 0.1, (60, 3) if name in loss_twins.SEVERAL else 60),
    }
    solver = Solver(X, y, name, GROUPS, weights, **rows)
    assert solver("set_option", api.OPTION_HUBER_DELTA, 0.4) == solver("set_option", api.OPTION_HINGE_WIDTH, 0.5) == 0
    solver.assert_path_is(ss.path(X, y, ss.Groups(GROUPS, weights), loss=loss_twins.LOSSES[name], n_alphas=6, **rows))


@pytest.mark.parametrize(
    "convert",
    [
        *(twins.LAYOUTS[name] for name in ("F", "strided", "reversed")),
        *(lambda X, kind=kind: X.astype(kind) for kind in ("float32", "int8", "uint8")),
        sparse.csr_array,
        lambda X: sparse.csc_array(X.astype(np.float32)),
        lambda X: sparse.csr_array((X.ravel(), np.tile(np.arange(8), 60), np.arange(0, 481, 8))),
    ],
)
def test_every_layout_gives_the_bits_of_path(convert, data):
    X, y = convert(np.abs(data[0]).round()), data[1]
    Solver(X, y).assert_path_is(ss.path(X, y, ss.L1(), n_alphas=5))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("fit_intercept", False),
        ("standardize", True),
        ("positive", True),
        ("ridge", 0.1),
        ("mix", 0.5),
        ("tol", 1e-2),
        ("workers", 2),
        ("l1_ratio", 0.3),
    ],
)
def test_every_option_gives_the_bits_of_path(name, value, data):
    X, y = data
    solver = Solver(X, y, groups=GROUPS)
    solver.solve([0.1])  # an option starts afresh
    assert solver("set_option", getattr(api, f"OPTION_{name.upper()}"), value) == api.OK
    if name == "l1_ratio":
        solver.assert_path_is(ss.path(X, y, ss.SparseGroups(GROUPS, value), n_alphas=5))
    else:
        solver.assert_path_is(ss.path(X, y, ss.Groups(GROUPS), n_alphas=5, **{name: value}))


@pytest.mark.parametrize(("n", "loss"), [(60, "squared"), (60, "logistic"), (5000, "squared")])
@pytest.mark.parametrize("mix", [1, 0.5])
def test_calls_may_come_with_alphas_in_any_order(n, loss, mix, rng):
    """The tall problem runs on covariances."""
    X = rng.standard_normal((n, 8))
    y = loss_twins.response(loss, X, rng)
    solver = Solver(X, y, loss)
    solver("set_option", api.OPTION_MIX, mix)
    largest = np.empty(1)
    assert solver("alpha_max", largest) == api.OK
    assert largest[0] == ss.alpha_max(X, y, ss.L1(), loss=loss, mix=mix)

    def objective(coef, intercept, alpha):
        penalty = mix * np.abs(coef).sum() + (1 - mix) / 2 * coef @ coef
        return loss_twins.value(loss, y, X @ coef + intercept) + alpha * penalty

    for shares in [rng.uniform(0.01, 1, 12), [0.02], [2], [0.5], [0], [0.3, 0.3], [0.9, 0.001]]:
        alphas = largest * shares
        for alpha, coef, intercept, gap in zip(alphas, *solver.solve(alphas), strict=True):
            best = ss.solve(X, y, ss.L1(), alpha, loss=loss, mix=mix, tol=1e-10)
            excess = objective(coef, intercept, alpha) - objective(best.coef, best.intercept, alpha)
            assert excess <= gap * objective(np.zeros(8), 0, 0) + 1e-14 and gap <= 1e-6


def test_a_fit_goes_on_from_the_last_or_from_a_start(data):
    X, y = data[0] + 3 * data[0][:, :1], data[1]
    solver = Solver(X, y)
    solver("set_option", api.OPTION_MAX_ITER, 1)
    first_gap = solver.solve([0.01], api.NOT_CONVERGED)[2][0]
    assert "max_iter = 1 was reached" in solver.message
    gap = np.empty(1)
    for _ in range(10):
        solver("solve", np.array([0.01]), 1, None, None, gap)
    assert gap[0] < first_gap
    best = ss.solve(X, y, ss.L1(), 0.01, tol=1e-10).coef
    solver("set_option", api.OPTION_MAX_ITER, 1)
    assert solver("start", best) == api.OK
    assert_allclose(solver.solve([0.01])[0][0], best, atol=1e-6)
    assert solver.message == ""


def test_a_callback_cancels_its_own_solver_alone(data):
    X, y = data
    solver, calls = Solver(X, y), []

    @CANCEL
    def cancel(context):
        calls.append(context)
        ss.solve(X, y, ss.L1(), 0.01)  # which is not watched
        return len(calls) == 5

    assert solver("set_cancel", cancel, 1234) == api.OK
    alphas = np.geomspace(0.3, 0.003, 20)
    assert np.isnan(solver.solve(alphas, api.CANCELLED)[0]).all()
    expected = ss.path(X, y, ss.L1(), alphas=alphas)
    assert calls == [1234] * 5
    assert_array_equal(solver.solve(alphas)[0], expected.coefs)
    assert solver("set_cancel", None, None) == api.OK
    calls.clear()
    solver.solve(alphas)
    assert calls == []


@pytest.fixture
def ctrl_c():
    """Python's own handler, which it does not install in a background job: that inherits an ignored SIGINT."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_cancels_and_still_reaches_python(data, monkeypatch):
    solver = Solver(*data)
    monkeypatch.setattr("structsparse.fitting.handle.poll", lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        solver.solve([0.1], api.CANCELLED)
        threading.Event().wait(1)
    assert solver.message == "the fit was interrupted"


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_outlasts_the_next_handles_of_a_compiled_loop(data):
    X, y = data
    used = Solver(X, y)
    used.solve([0.1])
    made = []
    calls = [_thread.interrupt_main, partial(api.solver_free, used.handle), api.solver_new]
    used.handle = None
    with pytest.raises(KeyboardInterrupt):
        made.extend(map(operator.call, calls))  # as in compiled code, no bytecode runs between the calls
        threading.Event().wait(1)
    assert made[-1] is not None
    api.solver_free(made[-1])


def test_a_solver_refuses_a_second_caller(data):
    solver, statuses = Solver(*data), []
    cancel = CANCEL(lambda _: statuses.append(solver("set_option", api.OPTION_TOL, 0.1)) or 0)
    solver("set_cancel", cancel, None)
    solver.solve([0.1])
    assert set(statuses) == {api.BAD_ARGUMENT}


def test_threads_each_have_a_solver(data):
    X, y = data
    expected = ss.path(X, y, ss.L1(), n_alphas=10)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: Solver(X, y).assert_path_is(expected), range(16)))


def indices(*values):
    return np.array(values, np.intp)


ROOM = np.ones(1000)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("set_dense", None, api.FLOAT64, 5, 5, 5, 1), "X is NULL"),
        (("set_dense", ROOM, 9, 5, 5, 5, 1), "data_type must be"),
        (("set_dense", ROOM, api.FLOAT64, -5, 5, 5, 1), "n must be"),
        (("set_sparse", ROOM, api.FLOAT64, indices(0), indices(0, 1), 2, 1, 1, 1), "index_bytes must be"),
        (("set_sparse", ROOM, api.FLOAT64, indices(0), indices(0, -1), 8, 1, 1, 1), "pointers must begin"),
        (("set_response", 99, ROOM, 60, 1, None, None), "loss must be"),
        (("set_response", api.LOSS_LOGISTIC, ROOM, 60, 2, None, None), "width must be 1"),
        (("set_response", api.LOSS_COX, ROOM, 60, 1, None, None), "width must be 2 or 3"),
        (("set_response", api.LOSS_MULTINOMIAL, np.arange(60.0), 60, 3, None, None), "labels 0 to width - 1"),
        (("set_response", api.LOSS_SQUARED, None, 60, 1, None, None), "y is NULL"),
        (("set_groups", 2, indices(0, 2, 1), indices(0, 1), None), "starts must begin"),
        (("set_groups", 2, indices(0, 0, 1), indices(0), None), "is empty"),
        (("set_groups", 1, indices(0, 2), indices(1, 1), None), "more than once"),
        (("set_groups", 1, indices(0, 1), indices(0), -ROOM), "weights must not be negative"),
        (("set_option", 99, 1), "option must be"),
        (("set_option", api.OPTION_TOL, np.nan), "tol"),
        (("set_option", api.OPTION_MAX_ITER, 1.5), "max_iter"),
        (("set_option", api.OPTION_POSITIVE, 2), "positive must be 0 or 1"),
        (("start", ROOM * np.inf), "coef contains NaN or infinity"),
        (("alpha_max", None), "out is NULL"),
        (("solve", -ROOM, 1, None, None, None), "alphas must not be negative"),
        (("solve", ROOM, 10**12, None, None, None), "count"),
        (("path", 0, 0.1, None, None, None, None), "count"),
        (("path", 5, 2.0, None, None, None, None), "eps"),
    ],
)
def test_a_bad_call_says_why_and_changes_nothing(call, message, data):
    solver = Solver(*data)
    assert solver(*call) == (api.BAD_GROUPS if call[0] == "set_groups" else api.BAD_ARGUMENT)
    assert message in solver.message
    solver.assert_path_is(ss.path(*data, ss.L1(), n_alphas=2))


def test_parts_that_do_not_fit_together_are_refused_by_the_fit(data):
    X, y = data
    malformed = sparse.csr_array(X)
    malformed.indices[3] = 99
    for solver, message in [
        (Solver(None, y), "X is not set"),
        (Solver(X), "y is not set"),
        (Solver(X, y[:-1]), "y must have"),
        (Solver(X, y, groups=[[0, 99]]), "99"),
        (Solver(malformed, y), "malformed"),
    ]:
        assert solver("solve", ROOM, 1, None, None, None) == api.BAD_ARGUMENT
        assert message in solver.message


def test_a_null_solver_and_a_short_buffer():
    api.solver_free(None)
    assert api.solver_set_option(None, api.OPTION_TOL, 1) == api.solver_set_cancel(None, None, None) == api.BAD_ARGUMENT
    text = ctypes.create_string_buffer(b"x" * 9)
    assert api.solver_message(None, text, 7) == len("solver is NULL")
    assert text.raw == b"solver\0xx\0"


@pytest.mark.plain_build
def test_a_matrix_is_borrowed_and_a_freed_solver_leaves_nothing(rng):
    X = rng.standard_normal((2000, 500))
    Solver(X, X[:, 0]).solve([0.5])
    tracemalloc.start()
    solver = Solver(X, X[:, 0])
    solver("alpha_max", np.empty(1))
    peak = tracemalloc.get_traced_memory()[1]
    solver.solve([0.5])
    del solver
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert peak < X.nbytes / 10 and left < 20_000


def test_the_plain_routines_have_handles_too(rng):
    z, out = rng.standard_normal(4), np.empty(1)
    groups = [each.ctypes for each in (indices(0, 1, 4), indices(0, 1, 2, 3), np.array([100.0, 2]))]
    assert api.dual_norm(z.ctypes, 4, 2, *groups, out.ctypes) == api.OK
    assert_allclose(out, np.linalg.norm(z[1:]) / 2)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_many_fits_have_the_bits_of_solve_many(loss, data, rng):
    X, _ = data
    Y = np.asfortranarray(rng.poisson(1, (len(X), 5)).clip(0, 1 if loss == "logistic" else 9), float)
    weights, offset, alphas = rng.random(len(X)), rng.random(len(X)), np.linspace(0.01, 0.05, 5)
    solver = Solver(X, groups=GROUPS)
    found = solver.results(5)
    arguments = LOSSES[loss][0], Y, 5, 1, len(X), weights, offset, alphas, indices(0, -1, 2, 7, -1), *found
    assert solver("solve_many", *arguments) == api.OK
    options = {"loss": loss, "sample_weight": weights, "offset": offset, "exclude": [0, None, 2, 7, None]}
    batch = ss.solve_many(X, Y, ss.Groups(GROUPS), alphas, **options)
    for array, expected in zip(found, (batch.coefs, batch.intercepts, batch.gaps), strict=True):
        assert_array_equal(array.ravel(), expected.ravel())
    Y[3, 2] = np.nan
    assert solver("solve_many", *arguments) == api.BAD_ARGUMENT and "column 2 of Y" in solver.message


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_new_response_keeps_the_work_on_the_matrix(loss, data, rng, monkeypatch):
    X, _ = data
    n, code = len(X), LOSSES[loss][0]
    solver, made, new_fitter = Solver(X, groups=GROUPS), [], SolverHandle._new_fitter
    monkeypatch.setattr(SolverHandle, "_new_fitter", lambda *arguments: made.append(1) or new_fitter(*arguments))
    solver("set_option", api.OPTION_TOL, 1e-10)

    def check(weights, has_offset, alphas=(0.03,)):
        y, offset = rng.poisson(3, n).astype(float), rng.random(n) if has_offset else None
        assert solver("set_response", code, y, n, 1, weights, offset) == api.OK
        coefs, intercepts, gaps = solver.solve(alphas)
        fit = ss.solve(X, y, ss.Groups(GROUPS), 0.03, loss=loss, sample_weight=weights, offset=offset, tol=1e-10)
        assert_allclose(np.r_[coefs[0], intercepts[0]], np.r_[fit.coef, fit.intercept], atol=1e-4)
        assert gaps[0] <= 1e-10 and solver.message == ""

    first, second = rng.random((2, n))
    for count, weights in enumerate([None, first, second, None], 1):
        for has_offset in False, False, False, True, True, False:
            check(weights, has_offset)
        assert len(made) == count
    check(None, False, [0.03, 0.01])
    check(None, False)
    assert solver("set_response", code, np.full(n, np.nan), n, 1, None, None) == api.OK
    solver.solve([0.03], api.BAD_ARGUMENT)
    assert "y contains NaN" in solver.message
    check(None, False)
    solver("set_response", code, np.arange(n, dtype=float), n, 1, None, None)
    cancel = CANCEL(lambda _: 1)
    solver("set_cancel", cancel, None)
    solver.solve([0.03], api.CANCELLED)
    solver("set_cancel", None, None)
    check(None, False)
    solver("set_option", api.OPTION_POSITIVE, 1)
    solver("set_response", code, np.exp(-X[:, 0]), n, 1, None, None)
    assert solver.solve([0.03])[0].min() == 0
