"""Labelled input is matched by label, or refused; what could be either is read by position, with a warning."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import structsparse as ss
from twins import lists

RNG = np.random.default_rng(0)
NAMES = ["a_1", "a_2", "b_1", "b_2", "c_1"]
X = pd.DataFrame(RNG.standard_normal((40, 5)), columns=NAMES)
Y = X["a_1"] - X["b_2"] + 0.1 * RNG.standard_normal(40)
LABELS = pd.Series(list("aabbc"), NAMES)
WEIGHTS = pd.Series([1.0, 2, 3, 4, 5], NAMES)
POINTS = pd.DataFrame(RNG.random((3, 5)), columns=NAMES)
MIXING = pd.DataFrame(np.triu(np.ones((5, 5))), NAMES)
LINEAR = ss.kernels.Linear

# Each structure with labels, and its twin by position.
TWINS = {
    "Groups": (ss.Groups(LABELS, [1, 2, 3]), ss.Groups(list("aabbc"), [1, 2, 3])),
    "SumOfGroups": (ss.SumOfGroups(LABELS), ss.SumOfGroups(list("aabbc"))),
    "SparseGroups": (ss.SparseGroups(LABELS, 0.3), ss.SparseGroups(list("aabbc"), 0.3)),
    "prefixes": (ss.Groups.from_prefixes(X), ss.Groups(list("aabbc"))),
    "sparse prefixes": (ss.SparseGroups.from_prefixes(NAMES, 0.3), ss.SparseGroups(list("aabbc"), 0.3)),
    "for_columns": (ss.Groups.from_sizes([2, 3]).for_columns(X), ss.Groups.from_sizes([2, 3])),
    "L1": (ss.L1(WEIGHTS), ss.L1([1, 2, 3, 4, 5])),
    "Operators": (ss.Operators([POINTS.T, MIXING[::-1]]), ss.Operators([POINTS.to_numpy().T, MIXING.to_numpy()])),
    "Cone": (ss.Cone(POINTS), ss.Cone(POINTS.to_numpy())),
}


@given(kind=st.sampled_from(sorted(TWINS)), order=st.permutations(NAMES), again=st.permutations(NAMES))
def test_the_order_of_the_columns_does_not_matter(kind, order, again):
    labelled, plain = TWINS[kind]
    expected = ss.solve(X.to_numpy(), Y, plain, 0.1, tol=1e-10)
    fit = ss.solve(X[order], Y, pickle.loads(pickle.dumps(labelled)), 0.1, tol=1e-10)
    assert_allclose(pd.Series(fit.coef, order)[NAMES], expected.coef, atol=1e-4)
    hs = sorted(ss.hs_norms(X.to_numpy(), plain))
    for structure, table in (labelled, X[order]), (fit.structure, X[again]), (fit.structure, X[order].to_numpy()):
        assert_allclose(sorted(ss.hs_norms(table, structure)), hs)
    z = WEIGHTS.to_numpy()
    for given_X in None, X[again]:
        assert_allclose(ss.dual_norm(WEIGHTS[order], labelled, X=given_X), ss.dual_norm(z, plain))
        assert_allclose(ss.dual_norm(X[order], labelled, X=given_X), ss.dual_norm(X.to_numpy(), plain))
        assert_allclose(ss.norm(WEIGHTS[order], labelled, X=given_X), ss.norm(z, plain), rtol=1e-5)


@pytest.mark.parametrize("kind", TWINS)
@pytest.mark.filterwarnings("ignore:1 of the 5 members")
def test_a_misspelt_column_is_refused(kind):
    with pytest.raises(ValueError, match="c_one"):
        ss.hs_norms(X.rename(columns={"c_1": "c_one"}), TWINS[kind][0])


@pytest.mark.parametrize("kind", TWINS)
def test_labels_with_nothing_to_match(kind):
    """Names that came from the data are in its order. A Series may be in any."""
    labelled, plain = TWINS[kind]
    for unnamed in X.to_numpy(), pd.DataFrame(X.to_numpy()):
        fresh = pickle.loads(pickle.dumps(labelled))
        if "prefixes" in kind or kind == "for_columns":
            found = ss.hs_norms(unnamed, fresh)
        else:
            with pytest.warns(UserWarning, match="read by position"):
                found = ss.hs_norms(unnamed, fresh)
        assert_allclose(found, ss.hs_norms(unnamed, plain))


def test_a_series_of_labels_may_be_partial_or_overlap():
    long = pd.Series(list("ppqq"), ["b_1", "a_1", "b_1", "z"])
    with pytest.warns(UserWarning, match="1 of the 3 members.*'z'"):
        groups = ss.SparseGroups(long, 0.5, uncovered="unpenalized").for_columns(X)
    assert lists(groups) == {"p": [0, 2], "q": [2], "unpenalized": [1, 3, 4]}
    assert ss.norm(pd.Series([9, 0, 0, 9, 9.0], ["c_1", "a_1", "b_1", "a_2", "b_2"]), groups) == 0
    with pytest.raises(ValueError, match="in one group more than once"):
        ss.Groups(pd.Series(["p", "p"], ["a_1", "a_1"])).for_columns(X)


def test_an_index_names_groups_and_kernels():
    members = pd.DataFrame({"set": list("qqp"), "gene": list("xyz")}).groupby("set")["gene"]
    assert lists(ss.Groups(members.apply(list), {"q": 2})) == {"p": ["z"], "q": ["x", "y"]}
    assert lists(ss.Groups(members.unique())) == {"p": ["z"], "q": ["x", "y"]}
    assert lists(ss.Groups(pl.Series([[0, 1], [2]]))) == {0: [0, 1], 1: [2]}
    assert lists(ss.Groups.from_sizes(members.size())) == {"p": [0], "q": [1, 2]}
    assert lists(ss.Groups.from_sizes({7: 1, 3: 2})) == {7: [0], 3: [1, 2]}
    assert ss.Kernels(pd.Series({"line": LINEAR()})).names == ("line",)
    with pytest.raises(ValueError, match="repeated group names"):
        ss.Groups(pd.Series([[0], [1]], ["p", "p"]))


def test_a_series_of_group_weights_is_a_dict():
    assert list(ss.Groups(list("xyz"), pd.Series({"z": 5, "x": 2})).weights) == [2, 1, 5]
    assert list(ss.Groups([10, 20], pd.Series({20: 5, 10: 2})).weights) == [2, 5]
    for labels, index in (list("xyz"), list("zyX")), ([1, 2, 3], [3, 2, 7]), ([0, 1, 2], list("xyz")):
        with pytest.raises(ValueError, match="groups that do not exist"):
            ss.Groups(labels, pd.Series([1, 2, 3], index))
    with pytest.raises(ValueError, match="more than once: 'x'"):
        ss.Groups(list("xy"), pd.Series([1, 2, 3], list("xyx")))
    with pytest.warns(UserWarning, match="read by position"):
        ss.Groups([0, 1, 2], pd.Series([1, 2, 3], [1, 2, 3]))


@pytest.mark.parametrize("index", [range(5), [3, 8, 9, 20, 11]])
def test_row_numbers_are_no_labels(index):
    groups = ss.Groups(LABELS.set_axis(index), pd.Series([1, 2, 3], index[:3]))
    assert groups == TWINS["Groups"][1]
    for table in X, X.to_numpy():
        assert_allclose(ss.hs_norms(table, groups), ss.hs_norms(table, TWINS["Groups"][1]))


def test_integer_labels():
    backwards, years = X.set_axis([4, 3, 2, 1, 0], axis=1), X.set_axis([2024, 2023, 2022, 2021, 2020], axis=1)
    members = {"p": [0, 1], "q": [2, 3, 4]}
    with pytest.warns(UserWarning, match="could be positions or labels"):
        assert lists(ss.Groups(members).for_columns(backwards)) == members
    with pytest.warns(UserWarning, match="could be positions or labels"):
        ss.hs_norms(backwards, ss.Kernels([LINEAR(columns=[0])]))
    for labels, table in (LABELS.reset_index(drop=True), backwards), (LABELS.set_axis([4, 3, 2, 1, 0]), X):
        with pytest.warns(UserWarning, match="read by position"):
            assert lists(ss.Groups(labels).for_columns(table))["c"] == [4]
    assert lists(ss.Groups(members).for_columns(years)) == members
    assert lists(ss.Groups([[2020, 2024]], uncovered="drop").for_columns(years)) == {0: [4, 0]}
    by_year = ss.Groups(LABELS.set_axis(range(2020, 2025)))
    assert lists(by_year.for_columns(years))["c"] == [0]
    assert lists(by_year.for_columns(years.columns.astype(str)))["c"] == [0]
    assert lists(ss.Groups(LABELS.set_axis([4, 3, 2, 1, 0])).for_columns(range(5)))["c"] == [0]


def test_labels_tell_structures_apart():
    assert ss.L1(WEIGHTS) != ss.L1(WEIGHTS.set_axis(NAMES[::-1]))
    assert ss.L1(WEIGHTS) == ss.L1(WEIGHTS.to_numpy()) and hash(ss.L1(WEIGHTS)) == hash(ss.L1(WEIGHTS.to_numpy()))


ON_ROWS = {
    "solve y": lambda X, v: ss.solve(X, v, ss.L1(), 0.1).coef,
    "solve sample_weight": lambda X, v: ss.solve(X, Y.to_numpy(), ss.L1(), 0.1, sample_weight=v).coef,
    "alpha_max y": lambda X, v: ss.alpha_max(X, v > 1, ss.L1(), loss="logistic"),
    "sampler multipliers": lambda X, v: ss.rademacher_complexity(X, ss.L1(), multipliers=v, draws=1, rng=0).estimate,
    "signed_sums multipliers": lambda X, v: ss.signed_sums(X, multipliers=v, draws=1, rng=0),
    "kernels y": lambda X, v: ss.alpha_max([X @ X.T], v, ss.Kernels("precomputed")),
    "solve offset": lambda X, v: ss.solve(X, Y.to_numpy(), ss.L1(), 0.1, offset=v).coef,
}


@pytest.mark.parametrize("call", ON_ROWS)
def test_rows_in_another_order_are_refused(call):
    values = Y.abs()[::-1]
    expected = ON_ROWS[call](X, values.to_numpy())
    with pytest.raises(ValueError, match=rf"{call.split()[1]} has the index of X in another order.*loc\[X.index\]"):
        ON_ROWS[call](X, values)
    assert_allclose(ON_ROWS[call](X, values.loc[X.index]), ON_ROWS[call](X, Y.abs().to_numpy()))
    for index in X.index, X.index + 1:
        assert_allclose(ON_ROWS[call](X, values.set_axis(index)), expected)


def test_kernel_coefficients_in_another_order():
    with pytest.raises(ValueError, match="coefficients have the index of X in another order"):
        ss.norm(Y[::-1], ss.Kernels([LINEAR()]), X=X)


def test_weights_are_compared_with_y_where_x_has_no_index():
    with pytest.raises(ValueError, match="sample_weight has the index of y"):
        ss.alpha_max(X.to_numpy(), Y, ss.L1(), sample_weight=Y.abs()[::-1])


def test_a_start_follows_its_labels():
    options = {"structure": ss.Wedge(), "alpha": 0.01, "max_iter": 1, "tol": 1e-4}
    best = ss.solve(X, Y, ss.Wedge(), 0.01, tol=1e-12)
    assert ss.solve(X, Y, warm_start=pd.Series(best.coef, NAMES)[::-1], **options).converged
    with pytest.warns(ss.ConvergenceWarning):
        ss.solve(X, Y, warm_start=best.coef[::-1], **options)
    with pytest.raises(ValueError, match=r"labels of warm_start.*lacks 'c_1'"):
        ss.solve(X, Y, warm_start=WEIGHTS.rename({"c_1": "z"}), **options)
    close = X.add(5 * X["c_1"], axis=0)
    backwards = ss.solve(close[NAMES[::-1]], Y, ss.L1(), 0.01, tol=1e-12)
    assert ss.solve(close, Y, warm_start=backwards, **options | {"structure": ss.L1()}).converged


def test_box_ends_follow_beta():
    expected = ss.box_penalty(WEIGHTS.to_numpy(), WEIGHTS.to_numpy() / 2, WEIGHTS.to_numpy() * 0.7)
    assert ss.box_penalty(WEIGHTS, WEIGHTS[::-1] / 2, WEIGHTS[::-1] * 0.7) == expected


@pytest.mark.parametrize("groups", [TWINS["prefixes"][0], ss.Groups({"all": NAMES}).for_columns(NAMES)])
def test_a_model_fitted_on_an_array_has_the_names_of_its_groups(groups):
    fits = ss.path(X.to_numpy(), Y, groups, n_alphas=2)
    assert_allclose(fits.predict(X), fits.predict(X.to_numpy()))
    with pytest.raises(ValueError, match="same order"):
        fits.predict(X[NAMES[::-1]])


@pytest.mark.parametrize(("structure", "chunks"), [(TWINS["prefixes"][0], []), (ss.L1(), [X])])
def test_an_accumulator_keeps_names_that_its_first_chunk_lacked(structure, chunks):
    total = ss.Accumulator(structure, draws=1, rng=0).add(X.to_numpy())
    for chunk in chunks:
        total.add(chunk)
    with pytest.raises(ValueError, match="same order"):
        total.add(X[NAMES[::-1]])


def test_kernels_take_columns_by_name():
    def kernels(first, second):
        return ss.Kernels([LINEAR(columns=first), ss.kernels.Gaussian(columns=second)])

    named, backwards = kernels(["a_1"], ["b_2", "c_1"]), X[NAMES[::-1]]
    expected = ss.solve(X, Y, kernels([0], [3, 4]), 0.05).predict(X)
    fit = ss.solve(backwards, Y, named, 0.05)
    assert_allclose([fit.predict(backwards), fit.predict(backwards.to_numpy())], [expected] * 2)
    for kernel in LINEAR(columns="a_1"), LINEAR(columns=[0]):
        assert_allclose(kernel(X, backwards), np.outer(X["a_1"], X["a_1"]))
    for message, table in ("no column names", X.to_numpy()), ("'c_1', which are not", X[NAMES[:4]]):
        with pytest.raises(ValueError, match=message):
            ss.hs_norms(table, named)
    with pytest.raises(ValueError, match="same order"):
        ss.hs_norms(X, fit.structure)


def test_precomputed_tables_must_agree_in_order():
    K, structure = X @ X.T, ss.Kernels("precomputed")
    fit = ss.solve([K, K * K], Y, structure, 0.1)
    assert_allclose(fit.predict([K[::-1], (K * K)[::-1]]), fit.predict([K.to_numpy(), K.to_numpy() ** 2])[::-1])
    for call in (
        lambda: ss.hs_norms([K, K.iloc[::-1, ::-1]], structure),
        lambda: ss.hs_norms([K.iloc[:, ::-1]], structure),
        lambda: fit.predict([K.iloc[:, ::-1]] * 2),
    ):
        with pytest.raises(ValueError, match=r"precomputed X.* order"):
            call()


def test_a_dict_is_refused_where_its_keys_would_not_be_matched():
    with pytest.raises(ValueError, match=r"weights cannot be a dict; .* Series"):
        ss.L1({"a": 1.0, "b": 2.0})
    with pytest.raises(ValueError, match="X cannot be a dict"):
        ss.hs_norms({"a": [1.0, 2.0]}, ss.L1())


@pytest.mark.parametrize("method", ["refit", "divergence"])
def test_a_fit_on_factors_refuses_y_in_another_order(method):
    """The matrix of indicators has no index, so the table's must be compared before that is made."""
    table = X.assign(site=list("xy") * 20)
    (fit,) = ss.GroupLasso().fit(table, Y).fits_
    with pytest.raises(ValueError, match="y has the index of X in another order"):
        getattr(fit, method)(table, Y.iloc[::-1])
