"""Every setting, with every loss, on every kind of X: the fit proves its gap, or the table of refusals has it."""

import re
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import structsparse as ss
from structsparse.fitting import operators
from structsparse.solvers.support import REFUSALS

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 6))
SCORES = X[:, 0] - X[:, 1] + RNG.standard_normal(60)
RESPONSES = {
    "squared": SCORES,
    "logistic": SCORES > 0,
    "multinomial": np.digitize(SCORES, [-0.7, 0.7]),
    "cox": ss.Survival(np.exp(-SCORES), np.arange(60) % 4 > 0),
}
CONTAINERS = {
    "sparse": sparse.csc_array,
    "operator": aslinearoperator,
    "dask": lambda X: da.from_array(X, (30, 6)),
}
PAIRS = [0, 0, 1, 1, 2, 2]
GROUPS = ss.Groups(PAIRS)
SETTINGS = {
    "lasso": {"structure": ss.L1()},
    "groups": {},
    "overlap": {"structure": ss.Groups([[0, 1, 2], [2, 3, 4], [4, 5]])},
    "sparse groups": {"structure": ss.SparseGroups(PAIRS, 0.5)},
    "tree": {"structure": ss.Tree([-1, 0, 0, -1, 3, 3])},
    "wedge": {"structure": ss.Wedge()},
    "kernels": {"structure": ss.Kernels([ss.kernels.Linear()])},
    "entropy": {"structure": ss.Entropy()},
    "q": {"q": 1.5},
    "positive": {"positive": True},
    "mix": {"mix": 0.5},
    "mix with a free group": {"mix": 0.5, "structure": ss.Groups(PAIRS, [0, 1, 1])},
    "mix with q": {"mix": 0.5, "q": 1.5},
    "standardize": {"standardize": True},
    "orthonormal": {"standardize": "groups"},
    "mcp": {"penalty": "mcp", "mix": 0.5},
    "radius": {"alpha": None, "radius": 0.5},
    "orthonormal radius": {"alpha": None, "radius": 0.5, "standardize": "groups"},
    "max_groups": {"alpha": None, "max_groups": 1},
    "noise": {"alpha": "noise"},
}
REASONS = "|".join({re.escape(refusal.reason) for refusal in REFUSALS})


def fit_or_none(given, loss, setting):
    arguments = {"structure": GROUPS, "alpha": 0.05, "loss": loss, "tol": 1e-7} | SETTINGS[setting]
    try:
        return ss.solve(given, RESPONSES[loss], **arguments)
    except ValueError as error:
        if not re.search(f"cannot be combined with .*: ({REASONS})$", str(error)):
            raise
        return None


@pytest.mark.parametrize("loss", RESPONSES)
@pytest.mark.parametrize("setting", SETTINGS)
def test_each_container_gives_the_dense_fit_or_a_listed_refusal(setting, loss, monkeypatch):
    monkeypatch.setattr(operators, "WRITTEN_OUT", 0)
    dense = fit_or_none(X, loss, setting)
    for name, container in CONTAINERS.items():
        fit = fit_or_none(container(X), loss, setting)
        assert (fit is None) == (dense is None) or (name == "dask" and fit is None)
        if fit is not None:
            assert fit.converged and dense.converged
            read = ss.Fit.predict_proba if loss == "multinomial" else ss.Fit.decision_function
            assert_allclose(read(fit, X), read(dense, X), atol=1e-2, err_msg=name)


@pytest.mark.parametrize("setting", ["mix with a free group", "mix with q", "radius", "sparse groups", "tree"])
def test_these_compose_with_dask_and_several_outputs(setting):
    assert fit_or_none(CONTAINERS["dask"](X), "multinomial", setting).converged


def test_the_manual_prints_the_table_of_refusals():
    manual = (Path(__file__).parents[2] / "docs/reference/models.md").read_text(encoding="utf-8")
    printed = manual.split("| This | Does not go with | Because |\n|---|---|---|\n")[1].split("\n\n")[0]
    assert printed.splitlines() == [f"| {one} | {'; '.join(others)} | {reason} |" for one, others, reason in REFUSALS]
