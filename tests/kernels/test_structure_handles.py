"""The `structure_` functions of the compiled interface, through ctypes."""

import ctypes
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hadamard
import structsparse as ss
import structsparse_ext as ext
import twins
from structsparse._sampler.signs import draw_key
from structsparse_ext import ctypes_api as api

CANCEL = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)


def flat(groups):
    return np.cumsum([0, *map(len, groups)]), np.concatenate(groups)


def windows(d, size, stride):
    return [np.arange(first, min(first + size, d)) for first in range(0, d, stride)]


class Handle:
    def __init__(self, groups=None, weights=None):
        self.address = api.structure_new()
        if groups is not None:
            starts, members = flat(groups)
            self("set_groups", int(members.max()) + 1, len(groups), starts, members, weights)

    def __del__(self):
        api.structure_free(self.address)

    def outcome(self, name, *arguments):
        pointers = [each.ctypes if isinstance(each, np.ndarray) else each for each in arguments]
        status = getattr(api, "structure_" + name)(self.address, *pointers)
        text = ctypes.create_string_buffer(300)
        assert api.structure_message(self.address, text, len(text)) == len(text.value)
        return status, text.value.decode()

    def __call__(self, name, *arguments):
        assert self.outcome(name, *arguments) == (api.OK, "")

    def norm(self, v):
        ends = np.empty(2)
        self("norm", v, len(v), ends, ends[1:])
        return ends

    def moved(self, name, v, size):
        out = np.empty(len(v))
        self(name, v, len(v), size, out)
        return out

    def sample(self, X, seed, draws=4096):
        moments, samples = np.empty(2), np.empty(draws)
        self("sample", *matrix(X), draw_key(seed), draws, moments, moments[1:], samples)
        return *moments, samples

    def limits(self, delta):
        ends = np.empty(2)
        self("limits", delta, ends, ends[1:])
        return ends


def matrix(X):
    return X, "dfbB".index(X.dtype.char), *X.shape, *(stride // X.itemsize for stride in X.strides)


def scattered(d, count, size, rng):
    return [*(rng.choice(d, size, replace=False) for _ in range(count)), np.arange(d)]


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("dtype", "layout"), [("d", "C"), ("d", "strided"), ("f", "F"), ("f", "reversed"), ("b", "C"), ("B", "F")]
)
def test_draws_and_limits_are_those_of_python(dtype, layout, rng):
    X = twins.LAYOUTS[layout](rng.uniform(0, 100, (150, 70)).astype(dtype))
    groups = windows(70, 10, 3)
    weights = np.r_[np.inf, rng.uniform(0.5, 2, len(groups) - 1)]
    handle, expected = Handle(groups, weights), ss.rademacher_complexity(X, ss.Groups(groups, weights), rng=1)
    estimate, stderr, samples = handle.sample(X, 1)
    assert_array_equal(samples, expected.samples)
    assert_allclose([estimate, stderr], [expected.estimate, expected.stderr], rtol=1e-13)
    for delta in (0.3, 1e-3, 1e-300):  # at the last, the deterministic bound is the tighter
        assert_allclose(handle.limits(delta), [expected.lower(delta), expected.upper(delta)], rtol=1e-12)
    exact = 2 / 150 * twins.dual_norms(hadamard.signs(150, 4096, 1) @ X, twins.projections(groups, 70, weights))
    assert 0 < np.sqrt(np.mean((samples - exact) ** 2)) < expected._allowance
    assert np.abs(samples / exact - 1).max() > 1e-9  # so float32 ran


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("n", "d", "count", "size", "draws", "scale"),
    [
        (33_000, 20, 3, 5, 512, 1),  # the buckets are set aside
        (30, 60, 200, 9, 32768, 1),  # too many sets are open, so the columns are kept
        (30, 60, 200, 9, 32768, 1e-200),
        (30, 140, 100, 9, 32768, 1),  # there are too many columns for that, so the sets go in batches
        (30, 300, 500, 280, 256, 1),  # one plan of the plain routine has no room for so many members
        (70, 60, 20, 9, 4096, 1e300),
        (70, 60, 20, 9, 4096, 1e-305),
        (1, 1, 0, 0, 256, 1),
    ],
)
def test_every_route_stays_in_its_workspace_and_agrees_with_python(n, d, count, size, draws, scale, rng):
    X, groups = rng.standard_normal((n, d)), scattered(d, count, size, rng)
    weights = np.sqrt([len(group) for group in groups])
    expected = hadamard.in_float64(X, ss.Groups(groups, weights), draws=draws, method="hadamard", rng=2)
    X *= scale
    handle = Handle(groups, weights)
    assert_allclose(handle.sample(X, 2, draws)[2] / scale, expected.samples, rtol=1e-5)
    assert_allclose(handle.limits(0.05) / scale, [expected.lower(0.05), expected.upper(0.05)], rtol=1e-3)
    out, room = np.empty(draws), api.workspace_size(n, d, len(groups), draws)
    work = np.full(room + 16, np.nan)
    sets = [each.ctypes for each in (*flat(groups), weights)]
    status = api.rademacher_draws(
        X.ctypes, n, d, d, 1, len(groups), *sets, draw_key(2), draws, out.ctypes, work[1:].ctypes
    )
    assert status == api.OK and np.isnan(work[0]) and np.isnan(work[room + 1 :]).all()
    assert_allclose(out / scale, expected.samples, rtol=1e-11)


@given(st.lists(st.integers(1, 10**6), min_size=3, max_size=3), st.integers(8, 14), st.integers(0, 3))
def test_a_workspace_serves_all_smaller_sizes(sizes, bits, which):
    smaller = [*sizes, 2**bits]
    larger = [size * (1 + (k == which)) for k, size in enumerate(smaller)]
    assert api.workspace_size(*sizes, 0) <= api.workspace_size(*smaller) <= api.workspace_size(*larger)


def test_the_limits_cover_the_enumerated_complexity(rng):
    X, groups = rng.standard_normal((12, 9)) * rng.lognormal(0, 1, 9), windows(9, 4, 2)
    exact = 2 / 12 * twins.dual_norms(twins.all_signs(12) @ X, twins.projections(groups, 9)).mean()
    handle, limits = Handle(groups), []
    for seed in range(200):
        handle.sample(X, seed, 256)
        limits.append(handle.limits(0.2))
    lower, upper = np.transpose(limits)
    assert np.mean(lower > exact) <= 0.2 and np.mean(upper < exact) <= 0.2 and np.mean(upper - lower) < 0.3 * exact


def test_free_dropped_and_zero_columns_in_the_sampler(rng):
    X, groups = rng.standard_normal((20, 4)), windows(4, 2, 2)
    handle = Handle(groups, np.array([0.0, 1]))
    assert handle.sample(X, 0)[0] == np.inf and (handle.limits(0.1) == np.inf).all()
    for handle, data in [(Handle(groups), X * 0), (Handle(groups, np.full(2, np.inf)), X)]:
        assert not handle.sample(data, 0)[2].any() and not handle.limits(0.1).any()
    X[7, 1] = np.nan
    weights = np.array([np.inf, 1])
    outcome = Handle(groups, weights).outcome("sample", *matrix(X), 0, 256, 0, 0, 0)
    assert outcome == (api.NOT_FINITE, "X contains NaN or infinity, at row 7, column 1")
    with pytest.raises(ValueError, match="NaN"):
        ext.rademacher_draws(X, *flat(groups), weights, 0)


@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([1, 1e-200, 1e200]), st.floats(0.01, 1.2))
def test_norms_steps_and_projections_are_those_of_python_and_optimal(seed, overlap, scale, share):
    rng = np.random.default_rng(seed)
    groups = scattered(12, 5, 4, rng) if overlap else np.split(rng.permutation(12), [1, 2, 5, 9, 10])
    weights = rng.choice([0, np.inf, 0.5, 1, 1, 3], 6)
    structure, handle, v = ss.Groups(groups, weights), Handle(groups, weights), rng.standard_normal(12)
    assert handle.norm(v)[1] == pytest.approx(ss.norm(v, structure), rel=2e-6)
    kept = ss.prox(v, structure, 0.0)  # without the dropped columns
    found = ss.decompose(kept, structure, tol=1e-9)
    lower, upper = handle.norm(kept * scale) / scale
    assert lower <= found.upper and found.lower <= upper <= lower * (1 + 1.1e-6)
    step, radius, goal = share * 2, share * found.upper, 3e-6 * np.linalg.norm(v)
    assert np.linalg.norm(handle.moved("prox", v * scale, step * scale) / scale - ss.prox(v, structure, step)) <= goal
    nearest = handle.moved("project", v * scale, radius * scale)
    assert handle.norm(nearest)[0 if overlap else 1] <= radius * scale
    nearest /= scale
    assert np.linalg.norm(nearest - ss.project(v, structure, radius)) <= goal
    # The residual of a projection attains the ball's support function at the result.
    paying = np.flatnonzero(weights > 0)
    residual = kept - nearest
    dual = max((np.linalg.norm(residual[groups[g]]) / weights[g] for g in paying), default=0)
    assert residual @ nearest == pytest.approx(radius * dual, abs=1e-5 * (v @ v))


@pytest.mark.parametrize("stride", [3, 2])
def test_the_ends_of_the_range_and_work_in_place(stride, rng):
    handle, v = Handle(windows(9, 3, stride)), rng.standard_normal(9)
    for name, size in [("prox", 0.0), ("project", np.inf), ("project", 1e308), ("project", 100.0)]:
        assert_array_equal(handle.moved(name, v, size), v)
    for name, size in [("prox", 1e308), ("project", 0.0), ("project", 5e-324)]:
        assert not handle.moved(name, v, size).any()
    assert not handle.norm(v * 0).any() and not handle.moved("project", v * 0, 1.0).any()
    assert 0.5e-100 < handle.norm(handle.moved("project", v, 1e-100))[0] <= 1e-100
    assert 0 < handle.norm(handle.moved("project", v * 1e-320, 1e-320))[0] <= 1e-320
    for name in ("prox", "project"):
        changed = v.copy()
        handle(name, changed, 9, 0.7, changed)
        assert_array_equal(changed, handle.moved(name, v, 0.7))


def test_results_that_did_not_converge_still_hold(rng):
    groups, v = windows(300, 20, 1), rng.standard_normal(300)
    handle, ends, out = Handle(groups), np.empty(2), np.empty(300)
    norm, nearest = handle.norm(v), handle.moved("project", v, 20.0)
    handle("set_option", api.OPTION_MAX_ITER, 4.0)
    assert handle.outcome("norm", v, 300, ends, ends[1:])[0] == api.NOT_CONVERGED
    assert ends[0] < norm[0] < norm[1] < ends[1]
    status, message = handle.outcome("project", v, 300, 20.0, out)
    proved = float(message.split("within ")[1].split()[0])
    assert status == api.NOT_CONVERGED and 1e-6 < np.linalg.norm(out - nearest) / np.linalg.norm(v) <= proved
    assert ss.decompose(out, ss.Groups(groups)).lower <= 20
    handle("set_option", api.OPTION_TOL, 0.5)
    assert handle.norm(v)[1] > norm[1]


def test_a_callback_cancels_and_cannot_enter_the_handle(rng):
    handle, inner = Handle(windows(4000, 40, 1)), []
    callback = CANCEL(lambda _: inner.append(handle.outcome("limits", 0.1, 0, 0)) or 1)
    handle("set_cancel", callback, 0)
    X, out = rng.standard_normal((3, 4000)), np.full(4000, 7.0)
    for call in [
        ("sample", *matrix(X), 0, 4096, 0, 0, out),
        ("norm", X, 4000, out, out),
        ("prox", X, 4000, 0.01, out),
        ("project", X, 4000, 200.0, out),
    ]:
        assert handle.outcome(*call) == (api.CANCELLED, "the callback cancelled the call")
    assert inner == [(api.BAD_ARGUMENT, "structure is in use by another call")] * 4 and (out == 7).all()
    handle("set_cancel", 0, 0)
    assert handle.sample(X, 0, 256)[0] > 0


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer")
def test_a_signal_stops_the_same_loop_in_python(rng):
    def stop(*_):
        raise TimeoutError

    structure, v = ss.Groups(windows(4000, 40, 1)), rng.standard_normal(4000) * rng.lognormal(0, 3, 4000)
    ss.dual_norm(v, structure)
    earlier = signal.signal(signal.SIGVTALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(TimeoutError) as caught:
            ss.decompose(v, structure, tol=1e-300, max_iter=10**6)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)
    assert "_latent" in str(caught.traceback[-2].path)


@pytest.mark.threads
def test_threads_with_a_handle_each_get_the_same_bits(rng):
    X, groups = rng.standard_normal((100, 200)), windows(200, 10, 5)

    def work(_):
        handle = Handle(groups)
        return np.r_[handle.sample(X, 0)[2], handle.moved("project", X[0], 5.0)]

    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(work, range(6))), [work(0)] * 6)


V, HUGE = np.ones(4), np.full((2, 4), 1.7e308)
STARTS, MEMBERS = np.array([0, 2, 4]), np.arange(4)


@pytest.mark.parametrize(
    ("call", "status", "message"),
    [
        (("set_groups", 0, 2, STARTS, MEMBERS, 0), api.BAD_GROUPS, "d and m must"),
        (("set_groups", 4, 2**62, STARTS, MEMBERS, 0), api.BAD_GROUPS, "d and m must"),
        (("set_groups", 4, 2, 0, MEMBERS, 0), api.BAD_GROUPS, "starts is NULL"),
        (("set_groups", 4, 2, STARTS, 0, 0), api.BAD_GROUPS, "members is NULL"),
        (("set_groups", 4, 2, STARTS + 1, MEMBERS, 0), api.BAD_GROUPS, "begin at 0"),
        (("set_groups", 4, 2, np.array([0, 4, 2]), MEMBERS, 0), api.BAD_GROUPS, "not group 1"),
        (("set_groups", 2**40, 2, STARTS, MEMBERS, 0), api.BAD_GROUPS, "must cover"),
        (("set_groups", 4, 2, STARTS, MEMBERS - 1, 0), api.BAD_GROUPS, "group 0 has the column -1"),
        (("set_groups", 4, 2, STARTS, MEMBERS // 2, 0), api.BAD_GROUPS, "column 0 more than once"),
        (("set_groups", 4, 2, STARTS, MEMBERS % 3, 0), api.BAD_GROUPS, "column 3 is in none"),
        (("set_groups", 4, 2, STARTS, MEMBERS, np.array([1, np.nan])), api.BAD_GROUPS, "at index 1"),
        (("set_option", api.OPTION_TOL, np.nan), api.BAD_ARGUMENT, "tol must"),
        (("set_option", api.OPTION_MAX_ITER, 1.5), api.BAD_ARGUMENT, "max_iter must"),
        (("set_option", api.OPTION_RIDGE, 1.0), api.BAD_ARGUMENT, "option must"),
        (("norm", 0, 4, 0, 0), api.BAD_ARGUMENT, "v is NULL"),
        (("norm", V, 3, 0, 0), api.BAD_ARGUMENT, "d is 3, but the groups have 4 columns"),
        (("norm", np.array([0, 1, np.inf, 0]), 4, 0, 0), api.NOT_FINITE, "at index 2"),
        (("norm", HUGE, 4, 0, 0), api.NOT_FINITE, "overflow"),
        (("prox", V, 4, np.inf, V), api.BAD_ARGUMENT, "step must"),
        (("prox", V, 4, 1.0, 0), api.BAD_ARGUMENT, "out is NULL"),
        (("prox", HUGE, 4, 1.0, HUGE[0, 1:]), api.BAD_ARGUMENT, "share no memory"),
        (("project", V, 4, np.nan, V), api.BAD_ARGUMENT, "radius must"),
        (("project", V * np.nan, 4, 1.0, V), api.NOT_FINITE, "at index 0"),
        (("sample", 0, api.FLOAT64, 1, 4, 4, 1, 0, 256, 0, 0, 0), api.BAD_ARGUMENT, "X is NULL"),
        (("sample", V, 4, 1, 4, 4, 1, 0, 256, 0, 0, 0), api.BAD_ARGUMENT, "data_type must"),
        (("sample", V, api.FLOAT64, 0, 4, 4, 1, 0, 256, 0, 0, 0), api.BAD_ARGUMENT, "n must"),
        (("sample", V, api.FLOAT64, 1, 4, 4, 1, 0, 300, 0, 0, 0), api.BAD_ARGUMENT, "draws must"),
        (("sample", *matrix(HUGE), 0, 256, 0, 0, 0), api.NOT_FINITE, "too large"),
        (("limits", 0.1, 0, 0), api.BAD_ARGUMENT, "call structure_sample first"),
    ],
)
def test_bad_input_gets_a_status_and_a_message_and_changes_nothing(call, status, message):
    for groups, norm in [(windows(4, 2, 2), 8**0.5), (windows(4, 4, 2), 2)]:
        handle = Handle(groups)
        found = handle.outcome(*call)
        assert found[0] == status and message in found[1]
        assert handle.norm(V)[1] == pytest.approx(norm, rel=2e-6)


def test_handles_that_are_null_or_not_ready():
    text = ctypes.create_string_buffer(10)
    assert api.structure_norm(0, V.ctypes, 4, 0, 0) == api.BAD_ARGUMENT
    assert api.structure_message(0, text, 10) == api.structure_message(0, 0, 10) == 17 and text.value == b"structure"
    api.structure_free(0)
    assert "call structure_set_groups first" in Handle().outcome("norm", V, 4, 0, 0)[1]
    handle = Handle([MEMBERS])
    handle.sample(V[None], 0)
    assert handle.outcome("limits", 1.0, 0, 0) == (api.BAD_ARGUMENT, "delta must lie in (0, 1), got 1")
    handle("set_groups", 4, 2, STARTS, MEMBERS, 0)
    assert "no draws" in handle.outcome("limits", 0.1, 0, 0)[1]
