"""Other people's compiled code: a Cython module, a C extension and numba, and the three faces of the one interface."""

import importlib
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import structsparse as ss
import structsparse_ext as ext
import twins
from structsparse._sampler.signs import draw_key
from structsparse_ext import ctypes_api, cython_api

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.plain_build


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("downstream")
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation", "--no-deps"]
    options = ["--target", folder, f"-Cbuild-dir={folder / 'build'}", "-Csetup-args=-Doptimization=0"]
    subprocess.run([*install, *options, EXAMPLES / "downstream"], env=environment, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return [importlib.import_module(name) for name in ("smallest_alpha", "timed_path", "complexity_limits")]


def test_the_cython_and_c_examples(built, rng):
    smallest_alpha, timed_path = built[:2]
    X = rng.standard_normal((50, 12))
    y = twins.response(X, rng, "squared")
    alpha, coef = smallest_alpha.fit_within(X, y, np.arange(0, 13, 3), 3)
    assert np.count_nonzero(coef) == 3
    assert_allclose(coef, ss.solve(X, y, ss.Groups.from_sizes([3] * 4), alpha, tol=1e-10).coef, atol=1e-6)
    with pytest.raises(ValueError, match="X contains NaN"):
        smallest_alpha.fit_within(X * np.nan, y, np.arange(0, 13, 3), 3)

    labels = (y > y.mean()).astype(float)
    alphas, coefs = np.empty(20), np.empty((20, 12))
    timed_path.logistic_path(X, labels, 1e6, alphas, coefs)
    expected = ss.path(X, labels, ss.L1(), loss="logistic", n_alphas=20)
    assert_array_equal(alphas, expected.alphas)
    assert_array_equal(coefs, expected.coefs)
    with pytest.raises(TimeoutError, match="cancelled"):
        timed_path.logistic_path(X, labels, 0, alphas, coefs)


WINDOWS = [np.arange(first, first + 8) for first in range(0, 57, 4)]
STARTS, MEMBERS = np.arange(0, 8 * len(WINDOWS) + 1, 8), np.concatenate(WINDOWS)


def test_a_c_caller_gets_the_limits_of_python_and_they_hold_the_enumerated_complexity(built, rng):
    X, groups = rng.standard_normal((14, 64), dtype=np.float32), ss.Groups(WINDOWS)
    lower, estimate, upper = built[2].limits(X, 64, STARTS, MEMBERS, draw_key(5), 0.01)
    expected = ss.rademacher_complexity(X, groups, rng=5)
    assert expected._allowance > 0
    assert_allclose([lower, estimate, upper], [expected.lower(0.01), expected.estimate, expected.upper(0.01)], 1e-12)
    exact = 2 / 14 * twins.dual_norms(twins.all_signs(14) @ X, twins.projections(WINDOWS, 64)).mean()
    assert 0.97 * exact < lower < exact < upper < 1.03 * exact
    X[3, 9] = np.inf
    with pytest.raises(ValueError, match="NaN or infinity, at row 3, column 9"):
        built[2].limits(X, 64, STARTS, MEMBERS, 1, 0.01)


def test_a_cython_caller_fits_in_a_ball_by_projected_gradients(built, rng):
    X = rng.standard_normal((200, 64))
    y = twins.response(X, rng, "squared")
    coef, norm = built[0].least_squares(X, y, STARTS, MEMBERS, 1.0, 300)
    expected = ss.solve(X, y, ss.Groups(WINDOWS), radius=1.0, fit_intercept=False, tol=1e-10)
    assert_allclose(coef, expected.coef, atol=1e-4)
    assert_allclose(norm, 1.0, rtol=2e-6)
    with pytest.raises(ValueError, match="radius must be at least 0, got -1"):
        built[0].least_squares(X, y, STARTS, MEMBERS, -1.0, 300)


def test_the_numba_example():
    pytest.importorskip("numba")
    # In a process of its own, since numba's threads would outlast the test.
    run = subprocess.run([sys.executable, EXAMPLES / "from_numba.py"], capture_output=True, text=True, timeout=300)
    assert run.stdout == "failures: 0\nselected in nine of ten fits: [0 1 2]\n", run.stderr


def test_the_constants_and_functions_are_the_same_in_cython_c_and_ctypes():
    declarations = (Path(ext.get_include()).parent / "cython_api.pxd").read_text()
    header = (Path(ext.get_include()) / "structsparse.h").read_text()
    constants = {name: int(value) for name, value in re.findall(r"(\w+) = (\d+)", declarations)}
    assert {name: int(value) for name, value in re.findall(r"STRUCTSPARSE_(\w+) = (\d+)", header)} == constants
    assert {name: value for name, value in vars(ctypes_api).items() if type(value) is int} == constants
    functions = set(cython_api.__pyx_capi__)
    assert set(re.findall(r"FIND_\((\w+)\);", header)) == functions
    assert {name for name, value in vars(ctypes_api).items() if callable(value) and name[0].islower()} == functions


@pytest.mark.skipif(sys.platform == "win32", reason="it calls cc")
def test_the_header_declares_the_signatures_that_are_exported(tmp_path):
    lines = ["#include <structsparse.h>", "extern structsparse_api api;"]
    for name, capsule in cython_api.__pyx_capi__.items():
        result, arguments = repr(capsule).split('"')[1].split("(", 1)
        if (handle := name.partition("_")[0]) in ("solver", "structure"):
            arguments = re.sub(r"^void \*", f"structsparse_{handle} *", arguments)
            result = result.replace("void *", f"structsparse_{handle} *")
        lines.append(f'_Static_assert(_Generic(api.{name}, {result}(*)({arguments}: 1, default: 0), "{name}");')
    (tmp_path / "check.c").write_text("\n".join(lines) + "\n")
    includes = [f"-I{ext.get_include()}", "-isystem", sysconfig.get_path("include"), "-DPy_LIMITED_API=0x030B0000"]
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        includes.pop()
    strict = ["-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only"]
    subprocess.run(["cc", *strict, *includes, tmp_path / "check.c"], check=True)
