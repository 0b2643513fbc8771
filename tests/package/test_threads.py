"""Threads that share structures, data and results, or that meet in the first import. They matter most without a GIL."""

import io
import pickle
import re
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from types import ModuleType

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import structsparse as ss

pytestmark = pytest.mark.threads
THREADS = 4
N, D = 40, 12
OVERLAPPING = [range(j, j + 4) for j in range(0, D - 3, 2)]
STRUCTURES = {
    "L1": ss.L1,
    "disjoint": lambda: ss.Groups(np.arange(D) // 3),
    "overlapping": lambda: ss.Groups(OVERLAPPING),
    "sparse groups": lambda: ss.SparseGroups(np.arange(D) // 3, 0.5),
    "sum of groups": lambda: ss.SumOfGroups(OVERLAPPING),
    "wedge": ss.Wedge,
    "operators": lambda: ss.Operators(list(np.random.default_rng(0).standard_normal((3, D, 5)))),
    "kernels": lambda: ss.Kernels([ss.kernels.Linear(), ss.kernels.Gaussian(3.0)]),
}


@pytest.fixture(autouse=True)
def frequent_switches():
    """With a GIL, threads would otherwise finish these short calls in turn."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def at_once(calls):
    barrier = Barrier(len(calls))

    def run(call):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))


def assert_as_if_alone(calls, make, rounds=3):
    """Each round shares a new object, whose caches are still empty."""
    expected = [call(make()) for call in calls]
    for _ in range(rounds):
        shared = make()
        found = at_once([lambda call=call, shared=shared: call(shared) for call in calls * 2])
        for one, other in zip(found, expected * 2, strict=True):
            assert_array_equal(one, other)


def run_python(code):
    done = subprocess.run([sys.executable, "-W", "error", "-c", code], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free-threaded Python")
def test_no_compiled_module_turns_the_gil_on():
    code = """if True:
        import importlib, pkgutil, sys, structsparse_ext
        for module in pkgutil.walk_packages(structsparse_ext.__path__, "structsparse_ext."):
            if module.module_finder.find_spec(module.name).origin.endswith((".so", ".pyd")):
                print(importlib.import_module(module.name).__name__)
        print(sys._is_gil_enabled())
    """
    *modules, enabled = run_python(code)
    assert "structsparse_ext._solver.path" in modules and enabled == "False"


def test_threads_make_the_first_calls():
    """Names load on first use, so these threads import the library and SciPy side by side."""
    code = """if True:
        import sys, numpy as np, structsparse as ss
        from concurrent.futures import ThreadPoolExecutor
        sys.setswitchinterval(1e-5)
        X = np.random.default_rng(0).standard_normal((20, 4))
        calls = [
            lambda: ss.solve(X, X[:, 0], ss.L1(), 0.1).gap,
            lambda: ss.path(X, X[:, 0] > 0, ss.Groups([0, 0, 1, 1]), loss="logistic", n_alphas=3).alphas[0],
            lambda: ss.rademacher_complexity(X, ss.Wedge(), rng=0).estimate,
            lambda: ss.Accumulator(ss.L1(), rng=0).add(X).complexity().estimate,
            lambda: ss.bounds.compare(X, ss.L1(), rng=0) is not None,
            lambda: ss.losses.Huber(2.0).delta,
            lambda: ss.Fit.__name__,
            lambda: ss.Certificate.__name__,
            lambda: ss.norm(X[0], ss.SumOfGroups([[0, 1, 2], [2, 3]])),
            lambda: sum(ss.hs_norms(X.tolist(), ss.L1())[0] for _ in range(300)),
        ]
        with ThreadPoolExecutor(len(calls)) as pool:
            print(list(pool.map(lambda call: call(), calls)) == [call() for call in calls])
    """
    assert run_python(code) == ["True"]


def test_no_module_asks_for_a_lazy_name_while_it_loads():
    """It would hold its import lock and wait for the package's, while another thread may do the reverse."""
    package, asked = Path(ss.__file__).parent, set()
    for file in package.rglob("*.py"):
        dots = len(file.relative_to(package).parts)
        asked.update(re.findall(rf"^from \.{{{dots}}} import (.*)", file.read_text(encoding="utf-8"), re.M))
    names = sorted({name for line in asked for name in line.split(", ")})
    assert "limits" in names
    assert run_python(f"import structsparse as ss; print(*(name for name in {names} if name not in vars(ss)))") == []


@pytest.mark.parametrize("module", ["scipy.sparse", "dask.array", "dask.dataframe"])
def test_another_thread_is_halfway_through_an_import(module, monkeypatch):
    X = [[3.0, 0.0], [4.0, 1.0]]
    expected = ss.solve(X, [1, 2], ss.L1(), 0.1).coef
    monkeypatch.setitem(sys.modules, module, ModuleType(module))
    assert ss.hs_norms(X, ss.L1()).tolist() == [5, 1]
    assert_array_equal(ss.solve(X, [1, 2], ss.L1(), 0.1).coef, expected)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array], ids=["dense", "CSR"])
@pytest.mark.parametrize("name", STRUCTURES)
def test_a_shared_structure_and_matrix(name, layout, rng):
    dense = rng.standard_normal((N, D))
    X, y, z = layout(dense), dense[:, :3].sum(1), rng.standard_normal(N if name == "kernels" else D)
    sample = {"X": X} if name == "kernels" else {}
    calls = [
        lambda structure: ss.solve(X, y, structure, 0.2, tol=1e-4).predict(X),
        lambda structure: ss.solve(X, y > 0, structure, 0.1, loss="logistic", tol=1e-4).gap,
        lambda structure: ss.rademacher_complexity(X, structure, draws=256, rng=0, workers=2).samples,
        lambda structure: ss.dual_norm(z, structure, **sample),
        lambda structure: pickle.loads(pickle.dumps(structure)) == structure,
    ]
    assert_as_if_alone(calls, STRUCTURES[name], rounds=2)


def test_one_structure_at_several_widths(rng):
    """A structure caches only its last family, which the threads keep replacing."""
    vectors = [rng.standard_normal(width) for width in range(3, 3 + THREADS)]
    calls = [lambda structure, z=z: [ss.dual_norm(z, structure) for _ in range(50)] for z in vectors]
    assert_as_if_alone(calls, ss.Wedge)


def test_a_shared_path(rng):
    X = rng.standard_normal((N, D))
    calls = [
        lambda path: path.coefs,
        lambda path: [fit.coef for fit in path],
        lambda path: [fit.predict(X) for fit in path],
        lambda path: pickle.loads(pickle.dumps(path)).coefs,
    ]
    assert_as_if_alone(calls, lambda: ss.path(X, X[:, 0], ss.L1(), n_alphas=20), rounds=10)


def test_a_result_is_pickled_while_its_cache_fills(rng):
    """Here the pickler itself does, at a known moment, what another thread could."""
    X = rng.standard_normal((N, D))
    fit = ss.solve(X, X[:, 0], ss.L1(), 0.1)

    class Interrupted(pickle.Pickler):
        def persistent_id(self, value):
            if value is fit.setting:
                assert "coef" not in vars(fit) and fit.coef.any()

    Interrupted(file := io.BytesIO()).dump(fit)
    assert_array_equal(pickle.loads(file.getvalue()).coef, fit.coef)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_stops_the_folds_that_threads_are_fitting(rng):
    calls = []
    interrupt_at = 40

    class Counted(ss.losses.Loss):
        def value(self, y, scores):
            return (y - scores) ** 2 / 2

        def gradient(self, y, scores):
            if threading.current_thread() is not threading.main_thread():
                calls.append(None)
                if len(calls) == interrupt_at:
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                if len(calls) >= interrupt_at:
                    time.sleep(0.01)  # the main thread gets its turn
            return scores - y

    X = rng.standard_normal((60, 6))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            ss.GroupLassoCV(loss=Counted(), workers=2).fit(X, X[:, 0] + rng.standard_normal(60))
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(calls) < interrupt_at + 150  # each fold takes over a thousand
