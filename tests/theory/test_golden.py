"""High-precision reference values, computed with exact integers, mpmath and cvxpy."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import structsparse as ss
from structsparse import formulas

pytestmark = pytest.mark.kernels
GOLDEN = json.loads((Path(__file__).parents[1] / "reference" / "golden.json").read_text())


def structures(case):
    """Every way to write the case's family."""
    spec = case["structure"]
    yield ss.Operators(np.array(case["operators"]))
    if "groups" in spec:
        yield ss.Groups(spec["groups"], spec["weights"])
    if "lasso" in spec["kind"]:
        yield ss.L1(spec["weights"])
    if spec["kind"] in ("ridge", "wedge"):
        yield ss.Euclidean() if spec["kind"] == "ridge" else ss.Wedge()


@pytest.mark.parametrize("case", GOLDEN["cases"], ids=lambda case: case["id"])
def test_matrix_case(case):
    X, z, beta, expected = np.array(case["X"]), case["z"], case["beta"], case["expected"]

    def close(value, name, key=None):
        assert_allclose(value, expected[name] if key is None else expected[name][key], rtol=1e-12, err_msg=name)

    for structure in structures(case):
        close(ss.hs_norms(X, structure), "hs_norms")
        close(ss.bounds.dimension_free(X, structure), "theorem2_first")
        close(ss.bounds.finite_family(X, structure), "theorem2_second")
        close(ss.bounds.second_moment(X, structure), "corollary3_corrected")
        close(ss.bounds.subgaussian(X, structure), "closed_form_B1")
        if X.any():
            close(ss.bounds.compare(X, structure).effective_operators, "effective_count")
        for key in ("1", "1.5", "2"):
            q = float(key)
            close(ss.dual_norm(z, structure, q=q), "dual_norm_z", key)
            close(ss.dual_norm(X, structure, q=q), "dual_norm_rows", key)
            close(ss.rademacher_complexity(X, structure, q=q).estimate, "rademacher_exact", key)
            close(ss.bounds.lq_finite_family(X, structure, q=q), "theorem13", key)
            close(ss.bounds.lq_finite_family(X, structure, q=q, sharp=True), "theorem13_sharpened", key)
            close(ss.bounds.moments(X, structure, q=q), "moment_bound_B2", key)
            if q > 1:
                close(ss.bounds.lq(X, structure, q=q), "theorem11", key)
            truth, found = expected["primal_norm_beta"][key], ss.decompose(beta, structure, q=q)
            assert found.lower <= truth["upper"] and truth["lower"] <= found.upper <= truth["upper"] * (1 + 1.01e-6)
    if "omega_group" in expected:
        structure, truth = (
            ss.SumOfGroups(case["structure"]["groups"], case["structure"]["weights"]),
            expected["omega_group"],
        )
        assert_allclose(ss.norm(beta, structure), truth["norm_beta"], rtol=1e-12)
        assert truth["dual_z"]["lower"] <= ss.dual_norm(z, structure) <= truth["dual_z"]["upper"] * (1 + 1e-8)


def half(function):
    return lambda **arguments: function(**arguments) / 2


COMMON = {"eta": "delta", "gamma": "margin"}
# The function, its fixed arguments, and its names for the reference's inputs.
SCALARS = {
    "theorem1": (formulas.risk, {}, {"L": "lipschitz"}),
    "theorem1_sharpened": (formulas.risk, {"sharp": True}, {"L": "lipschitz"}),
    "eq4_corrected": (formulas.expected_second_moment, {}, {"C": "x_bound", "R2": "second_moment"}),
    "eq5": (formulas.expected_finite_family, {}, {"C": "x_bound"}),
    "theorem4_tail": (formulas.bounded_difference_tail, {}, {"B2": "squared_ranges"}),
    "lemma5": (formulas.gaussian_tail_integral, {}, {"a": "scale", "delta": "start"}),
    "lemma9_ii_tail": (formulas.norm_tail, {}, {}),
    "slides_log_cover_lp": (formulas.log_cover_lp, {}, {}),
    "slides_log_cover_entropy": (formulas.log_cover_entropy, {}, {"c": "entropy_bound"}),
    "slides_log_cover_l1": (formulas.log_cover_l1, {}, {}),
    "log_cover_lp_sharpened": (formulas.log_cover_lp, {"sharp": True}, {}),
    "log_cover_entropy_sharpened": (formulas.log_cover_entropy, {"sharp": True}, {"c": "entropy_bound"}),
    "log_cover_l1_sharpened": (formulas.log_cover_l1, {"sharp": True}, {}),
    "slides_alpha": (formulas.covering_margin_alpha, {}, {"lam": "rate"}),
    "slides_cover_margin_NOT_A_CERTIFICATE": (
        formulas.covering_margin_risk,
        {},
        {"lam": "rate", "C": "constant"},
    ),
    "slides_rademacher_lp_1_over_n": (half(formulas.rademacher_lp), {}, {}),
    "rademacher_l1_1_over_n": (half(formulas.rademacher_l1), {}, {}),
    "slides_contraction": (formulas.contraction, {}, {}),
    "ramp_corrected": (formulas.ramp, {}, {"margin": "values"}),
    "slides_margin_bound": (formulas.margin_risk, {}, {}),
    "slides_l0_log_cover": (formulas.log_cover_l0, {}, {"a": "support"}),
    "l0_log_cover_corrected": (formulas.log_cover_l0, {"sharp": True}, {"a": "support"}),
    "slides_stability": (formulas.stability, {}, {"M": "gradient_bound", "lam": "ridge"}),
    "stability_sharpened": (formulas.stability, {"sharp": True}, {"M": "gradient_bound", "lam": "ridge"}),
    "clopper_pearson_upper": (formulas.binomial_upper, {}, {"k": "errors"}),
    "box_penalty": (ss.box_penalty, {}, {"lo": "lower", "hi": "upper"}),
}


@pytest.mark.parametrize("case", GOLDEN["scalar_cases"], ids=lambda case: case["formula"])
def test_scalar_case(case):
    function, fixed, names = SCALARS[case["formula"]]
    arguments = {(COMMON | names).get(name, name): value for name, value in case["inputs"].items()}
    assert_allclose(function(**arguments, **fixed), case["expected"], rtol=1e-12)
