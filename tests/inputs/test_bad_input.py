"""Each call gives the right answer or a clear error, whatever it is handed."""

import inspect
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import structsparse as ss
import structsparse_ext as ext
import twins

X = np.random.default_rng(0).standard_normal((20, 4))
Y = np.arange(20) % 2
GROUPS = ss.Groups([0, 0, 1, 1])
FIT = ss.solve(X, Y, GROUPS, 0.01, loss="logistic")
PRECOMPUTED = ss.Kernels("precomputed")

ON_DATA = {
    "hs_norms": lambda X, s: ss.hs_norms(X, s),
    "dual_norm": lambda X, s: ss.dual_norm(X, s),
    "hadamard": lambda X, s: ss.rademacher_complexity(X, s, draws=1, rng=0).upper(0.1),
    "centred": lambda X, s: ss.rademacher_complexity(X, s, draws=1, center=True, rng=0).estimate,
    "iid": lambda X, s: ss.rademacher_complexity(X, s, draws=8, method="iid", rng=0).estimate,
    "compare": lambda X, s: list(ss.bounds.compare(X, s, draws=1, rng=0).bounds.values()),
    "accumulator": lambda X, s: ss.Accumulator(s, draws=1, rng=0).add(X).complexity().estimate,
    "alpha_max": lambda X, s: ss.alpha_max(X, Y, s),
    "path": lambda X, s: ss.path(X, Y, s, n_alphas=2, eps=0.5, tol=1e-9, loss="logistic").decision_function(X),
    "noise_alpha": lambda X, s: ss.noise_alpha(X, Y, s, 0.5, rng=0, n_alphas=3),
    "predict": lambda X, s: FIT.decision_function(X),
    "certify": lambda X, s: ss.certify(FIT, X, Y, structure=s, sampled=False).training_error,
    "fit_certified": lambda X, s: ss.fit_certified(X, Y, s).certificate.n,
}
STRUCTURES = [
    GROUPS,
    ss.L1([1, np.inf, 0, 1]),
    ss.Groups([[0, 2]], uncovered="drop"),
    ss.Wedge(),
    ss.Operators([np.eye(4)]),
    ss.SumOfGroups([[0, 1, 2], [2, 3]]),
]


@pytest.mark.kernels
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ON_DATA)
def test_data_that_is_not_finite(name, bad):
    spoiled = X.copy()
    spoiled[7, 1] = bad
    for structure in STRUCTURES:
        for layout in ("C", "float32 F", "CSR", "CSC"):
            with pytest.raises(
                ValueError, match=f"[Xz] contains {'NaN' if bad != bad else 'infinity'} at row 7, column 1"
            ):
                ON_DATA[name](twins.LAYOUTS[layout](spoiled), structure)


def unaligned(A):
    out = np.zeros(A.size * 8 + 1, np.uint8)[1:].view(float).reshape(A.shape)
    out[:] = A
    return out


FORMS = twins.LAYOUTS | {
    "unaligned": unaligned,
    "list": lambda A: A.tolist(),
    "masked": np.ma.masked_array,
    "long double": lambda A: A.astype(np.longdouble),
    "half": lambda A: A.astype(np.float16),
    "BSR": sparse.bsr_array,
    "LIL": sparse.lil_matrix,
}


@given(
    name=st.sampled_from(sorted(ON_DATA)),
    form=st.sampled_from(sorted(FORMS)),
    structure=st.sampled_from([GROUPS, *STRUCTURES[2:]]),
    seed=st.integers(0, 999),
)
def test_any_form_of_the_data_gives_the_same_answer(name, form, structure, seed):
    A = twins.exact_in_float32(np.random.default_rng(seed), 20, 4)
    assert_allclose(ON_DATA[name](FORMS[form](A), structure), ON_DATA[name](A, structure), rtol=1e-4, atol=1e-4)


@given(
    name=st.sampled_from(sorted(ON_DATA)),
    structure=st.sampled_from(STRUCTURES),
    exponents=st.lists(st.sampled_from([-320, -300, -160, 0, 0, 160, 300, 307]), min_size=4, max_size=4),
    form=st.sampled_from(["C", "F", "CSR"]),
)
def test_extreme_values(name, structure, exponents, form):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ss.ConvergenceWarning)
        try:
            assert not np.isnan(ON_DATA[name](FORMS[form](X * 10.0 ** np.array(exponents)), structure)).any()
        except ValueError as error:
            assert "rescale" in str(error)


@given(
    name=st.sampled_from(sorted(ON_DATA)),
    layout=st.sampled_from(["csr", "csc", "coo"]),
    part=st.integers(0, 2),
    place=st.integers(0, 4),
    value=st.sampled_from([-1, 99, 2**31 - 1, None]),
)
def test_malformed_sparse_matrices(name, layout, part, place, value):
    A = sparse.coo_matrix(X).asformat(layout)
    attribute = ("row", "col", "data")[part] if layout == "coo" else ("indices", "indptr", "data")[part]
    if value is None or attribute == "data":
        setattr(A, attribute, getattr(A, attribute)[:-1])
    else:
        getattr(A, attribute)[place] = value
    with pytest.raises(ValueError, match="malformed"):
        ON_DATA[name](A, GROUPS)


ERRORS = {
    "X is empty": lambda: ss.hs_norms(X[:0], GROUPS),
    "X must be two-dimensional": lambda: ss.hs_norms(X[0], GROUPS),
    "X must hold real numbers": lambda: ss.hs_norms(X * 1j, GROUPS),
    "X has masked": lambda: ss.hs_norms(np.ma.masked_less(X, 0), GROUPS),
    "X is not a rectangular": lambda: ss.hs_norms([[1, 2], [3]], GROUPS),
    "3 columns, but groups has 4": lambda: ss.solve(X[:, :3], Y, GROUPS, 1),
    "4 columns, but weights has 2": lambda: ss.norm(X[0], ss.L1([1, 2])),
    "z contains NaN at index 1": lambda: ss.dual_norm([0, np.nan, 0, 0], GROUPS),
    "beta contains infinity": lambda: ss.norm([0, np.inf, 0, 0], GROUPS),
    "groups contains NaN": lambda: ss.Groups([0, np.nan]),
    "groups has a missing label": lambda: ss.Groups(["a", None]),
    "groups mixes": lambda: ss.Groups(["a", 1]),
    "groups is empty": lambda: ss.Groups([]),
    "group 1 is empty": lambda: ss.Groups([[0], []]),
    "negative": lambda: ss.Groups([[0, -1]]),
    "more than once": lambda: ss.Groups([[0, 0]]),
    "group 1 lists a column more than once": lambda: ss.Groups([np.arange(3), np.array([2, 1, 2])]),
    "group 1 has a negative": lambda: ss.Groups([np.arange(3), np.array([-1])]),
    "group 0 is empty": lambda: ss.Groups([np.arange(0), np.arange(3)]),
    "no column index or name": lambda: ss.Groups([[0, 1.5]]),
    "column index 4": lambda: ss.hs_norms(X, ss.Groups([range(5)])),
    "in no group: 3": lambda: ss.hs_norms(X, ss.Groups([range(3)])),
    "weights must not be negative": lambda: ss.Groups([0, 1], [1, -1]),
    "weights must have one entry per group": lambda: ss.Groups([0, 1], [1]),
    "weights names groups that do not exist": lambda: ss.Groups([0, 1], {2: 1}),
    r"delta must lie in \(0, 1\)": lambda: ss.rademacher_complexity(X, GROUPS).upper(1),
    "q must lie": lambda: ss.dual_norm(X, GROUPS, q=0.5),
    "multipliers must have one entry per row": lambda: ss.rademacher_complexity(X, GROUPS, multipliers=[1]),
    "y contains NaN at index 0": lambda: ss.solve(X, Y * np.nan, GROUPS, 1),
    "y contains infinity": lambda: ss.solve(X, Y + np.inf, GROUPS, 1, loss="logistic"),
    "y must hold two classes": lambda: ss.solve(X, np.arange(20), GROUPS, 1, loss="logistic"),
    "sample_weight contains infinity at index 0": lambda: ss.solve(X, Y, GROUPS, 1, sample_weight=Y + np.inf),
    "sample_weight must not be negative": lambda: ss.solve(X, Y, GROUPS, 1, sample_weight=-Y),
    "alpha must lie": lambda: ss.solve(X, Y, GROUPS, -1),
    "Condition 6": lambda: ss.norm(np.ones(3), ss.Operators([np.ones((3, 3)), np.diag([1, 0, 0])])),
    "violate Condition 6": lambda: ss.solve(X, Y, ss.Operators([sparse.csr_array(X.T[:, :3])]), 1),
    "extreme_points must not be negative": lambda: ss.Cone([[1, -1]]),
    r"X\[0\] is not symmetric": lambda: ss.hs_norms([np.eye(999) + np.eye(999, k=997) / 2], PRECOMPUTED),
    r"X\[1\] is indefinite": lambda: ss.hs_norms([np.eye(2), [[1, 2], [2, 1]]], PRECOMPUTED),
    r"kernels\[0\] is indefinite": lambda: ss.rademacher_complexity(X, ss.Kernels([lambda A, B: np.tanh(A @ B.T)])),
    r"shape \(m, n, n\)": lambda: ss.hs_norms(np.eye(3), PRECOMPUTED),
}


@pytest.mark.parametrize("message", ERRORS)
def test_errors_name_the_cause(message):
    with pytest.raises(ValueError, match=message):
        ERRORS[message]()


SETS = {"starts": np.array([0, 2, 4]), "members": np.arange(4), "weights": np.ones(2)}
SENSIBLE = SETS | {
    **dict.fromkeys(["z", "x", "beta", "coef"], X[0]),
    **dict.fromkeys(["y", "residual"], Y * 1.0),
    **dict.fromkeys(["hs", "curvatures"], np.ones(2)),
    **dict.fromkeys(["n", "d", "count"], 50),
    **dict.fromkeys(["support", "errors", "key"], 3),
    **{
        "X": X,
        "structure": GROUPS,
        "model": FIT,
        "p": 3,
        "q": 1.5,
        "groups": [0, 0, 1, 1],
        "extreme_points": X**2,
        "matrices": [X.T],
    },
    **{"kernels": "precomputed", "bound": lambda n: 1 / n},
}
FUNCTIONS = [
    *(ss.hs_norms, ss.dual_norm, ss.norm, ss.decompose, ss.rademacher_complexity, ss.box_penalty),
    *(ss.solve, ss.path, ss.alpha_max, ss.noise_alpha, ss.certify, ss.fit_certified),
    *(ss.L1, ss.Groups, ss.SumOfGroups, ss.Cone, ss.Operators, ss.Kernels, ss.Accumulator),
    *(getattr(ss.bounds, name) for name in ss.bounds.__all__[1:]),
    *(getattr(ss.formulas, name) for name in ss.formulas.__all__),
    *(getattr(ext, name) for name in ext.__all__[1:] if name != "get_include"),
]
ODD = [
    *(
        None,
        "text",
        True,
        -1,
        0,
        0.5,
        3,
        1e-320,
        1e308,
        np.nan,
        np.inf,
        10**400,
        1j,
        [],
        [[]],
        [-1, 9],
        {},
        object(),
    ),
    *(
        np.array(1.0),
        np.array([0, 9, 4]),
        np.array([3, 2, 1, 4]),
        np.zeros(4),
        np.full(20, 1e308),
        X.T,
        X[None],
        X[:, ::2],
        X.astype(">f4"),
    ),
    *(np.ma.masked_less(X, 0), sparse.csr_array(X), np.array(["a"] * 4)),
]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda f: f"{f.__module__}.{f.__name__}")
@given(data=st.data())
def test_odd_arguments(function, data):
    parameters = {name: p for name, p in inspect.signature(function).parameters.items() if p.kind != p.VAR_KEYWORD}
    arguments = {name: SENSIBLE.get(name, 0.25) for name, p in parameters.items() if p.default is p.empty}
    arguments |= {"n_alphas": 3} if "n_alphas" in parameters else {}
    arguments[data.draw(st.sampled_from(sorted(parameters)))] = ODD[data.draw(st.integers(0, len(ODD) - 1))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ss.ConvergenceWarning)
        try:
            result = function(**arguments)
        except (TypeError, ValueError) as error:
            assert len(str(error)) > 8
        except OverflowError:
            assert function.__module__.startswith("structsparse_ext")  # Python's own word on C integers
        else:
            assert "nan" not in repr(result)
