"""The routines for other libraries, from Python."""

import importlib
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import structsparse as ss
import structsparse_ext as ext
import twins
from structsparse_ext import cython_api

HERE = Path(__file__).parents[1]
MAX_COMPILED_BYTES = 9_000_000


def flat(groups, weights):
    return np.cumsum([0, *map(len, groups)]), np.concatenate(groups), weights


@pytest.mark.kernels
@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
@pytest.mark.parametrize("layout", ["C", "F", "strided", "reversed"])
def test_measurements(layout, scale, rng):
    X, groups = rng.standard_normal((23, 21)), twins.overlapping_groups(21, rng)
    weights = np.r_[np.inf, rng.uniform(0.5, 2, len(groups) - 1)]
    given, sets, operators = (
        twins.LAYOUTS[layout](X * scale),
        flat(groups, weights),
        twins.projections(groups, 21, weights),
    )
    assert_allclose(ext.hs_norms(given, *sets) / scale, twins.hs_norms(X, operators))
    assert_allclose(ext.dual_norms(given, *sets) / scale, twins.dual_norms(X, operators))
    assert_allclose(ext.dual_norm(X[0] * scale, *sets) / scale, twins.dual_norms(X[0], operators)[0])
    key = int(np.random.default_rng(3).integers(2**64, dtype=np.uint64))
    assert_allclose(
        ext.rademacher_draws(given, *sets, key) / scale,
        ss.rademacher_complexity(X, ss.Groups(groups, weights), rng=3).samples,
    )


@pytest.mark.kernels
@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize(("n", "d", "draws"), [(1, 1, 256), (61, 300, 256), (33000, 9, 512), (40, 3, 32768)])
def test_the_workspace_serves_tall_and_wide_data(n, d, draws, layout, rng):
    X, groups = twins.LAYOUTS[layout](rng.standard_normal((n, d))), twins.overlapping_groups(d, rng)
    sets, operators = flat(groups, np.ones(len(groups))), twins.projections(groups, d)
    assert_allclose(ext.dual_norms(X, *sets), twins.dual_norms(X, operators), rtol=1e-12)
    key = int(np.random.default_rng(3).integers(2**64, dtype=np.uint64))
    sums = ss.signed_sums(X, draws=draws, method="hadamard", rng=3)
    assert_allclose(ext.rademacher_draws(X, *sets, key, draws), 2 / n * twins.dual_norms(sums, operators), rtol=1e-10)


@pytest.mark.kernels
@pytest.mark.parametrize("layout", ["C", "F"])
def test_fitting(layout, rng):
    X = twins.LAYOUTS[layout](rng.standard_normal((40, 12)) + 1)
    y, groups, weights = (
        twins.response(X, rng, "squared"),
        np.split(rng.permutation(12), [1, 5, 9]),
        np.array([1, 2, 0.5, np.inf]),
    )
    sets, plain = (
        flat(groups, weights),
        ss.solve(X, y, ss.Groups(groups, weights), 0.1, fit_intercept=False, tol=1e-11),
    )
    coef, gap, converged = ext.lasso_fit(X, *sets, y, 0.1, 1e-11)
    assert converged and gap <= 1e-11 and ext.lasso_gap(X, *sets, y, 0.1, plain.coef) < 1e-10
    assert_allclose(coef, plain.coef, atol=1e-6)
    swept, residual = ext.lasso_sweep(X, *sets, ext.lasso_curvatures(X, *sets[:2]), 0.1, np.zeros(12), y)
    assert_allclose(residual, y - X @ swept)
    assert ext.lasso_fit(X, *sets, y, 0.1, max_sweeps=1)[1:] == (
        ext.lasso_gap(X, *sets, y, 0.1, swept),
        False,
    )
    # A minimiser is a fixed point of the proximal gradient step.
    assert_allclose(ext.group_prox(coef + X.T @ (y - X @ coef) / 40, *sets, 0.1), coef, atol=1e-6)


def test_the_instruction_set_follows_the_environment():
    assert ext.INSTRUCTION_SET in ("avx512", "avx2", "neon", "portable")
    for wanted, expected in [
        ("portable", "instruction set: portable"),
        ("sse9", "STRUCTSPARSE_SIMD must be"),
    ]:
        code, environment = (
            "import structsparse; structsparse.show_config()",
            os.environ | {"STRUCTSPARSE_SIMD": wanted},
        )
        result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
        assert expected in result.stdout + result.stderr


def test_the_instruction_set_is_chosen_once():
    """The solver's modules load on first use, and must take the kernels that were chosen at import."""
    code = """if True:
        import os, sys, structsparse_ext
        assert "structsparse_ext._solver.model" not in sys.modules
        os.environ["STRUCTSPARSE_SIMD"] = "sse9"
        import structsparse_ext._solver.model
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.plain_build
def test_only_one_module_holds_the_kernels():
    """The dispatcher, which refers to every table, is the only code that holds the name of this variable."""
    names = [module.name for module in pkgutil.walk_packages(ext.__path__, "structsparse_ext.")]
    files = {name: Path(importlib.import_module(name).__file__) for name in names}
    compiled = {name: file.read_bytes() for name, file in files.items() if file.suffix in (".so", ".pyd")}
    assert "structsparse_ext._solver.path" in compiled
    assert [name for name, code in compiled.items() if b"STRUCTSPARSE_SIMD" in code] == ["structsparse_ext._simd"]
    assert sum(map(len, compiled.values())) <= MAX_COMPILED_BYTES


def test_exported_signatures_stay_as_released():
    """Compiled callers check these strings at import. Functions may be added, never changed."""
    found = {name + ": " + repr(capsule).split('"')[1] for name, capsule in cython_api.__pyx_capi__.items()}
    assert set((HERE / "reference" / "cython_api.txt").read_text().splitlines()) <= found
    declarations = (Path(ext.get_include()).parent / "cython_api.pxd").read_text()
    assert "cimport" not in declarations and "cdef class" not in declarations
    assert re.findall(r"(\w+) = (\d)", declarations)[:5] == [
        ("OK", "0"),
        ("BAD_ARGUMENT", "1"),
        ("BAD_GROUPS", "2"),
        ("NOT_FINITE", "3"),
        ("NOT_CONVERGED", "4"),
    ]
