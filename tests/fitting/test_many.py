"""`solve_many` against `solve`, against gaps recomputed in NumPy, and against itself in another order."""

import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import structsparse as ss
from structsparse.fitting.many import ManyFitter
from structsparse.solvers.batch import BatchSolver
from structsparse.solvers.options import TUNING
from structsparse_ext._solver.cancel import Cancelled, Switch

N, D, FITS = 60, 24, 11
LABELS = np.arange(D) // 4
STRUCTURES = {
    "lasso": ss.L1(),
    "weighted": ss.L1(np.r_[0, 0, np.inf, np.linspace(0.5, 2, D - 3)]),
    "groups": ss.Groups(LABELS),
    "free group": ss.Groups(LABELS, [0, 1, 1, 2, 1, 1]),
    "overlap": ss.Groups([list(range(j, j + 6)) for j in range(0, D - 5, 3)]),
    "sparse groups": ss.SparseGroups(LABELS, l1_ratio=0.4),
    "tree": ss.Tree([-1 if j % 6 == 0 else j - 1 - j % 2 * (j % 6 > 1) for j in range(D)]),
}
LOSSES = ["squared", "logistic", "poisson", "huber", "smooth_hinge"]


def sample(loss="squared", n=N, d=D, fits=FITS, shared=0.5):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d)) + shared * rng.standard_normal((n, 1)) + np.arange(d) % 3
    scores = (X - X.mean(0)) @ (rng.standard_normal((d, fits)) * (rng.random((d, fits)) < 4 / d)) / 2
    noisy = scores + rng.standard_normal((n, fits))
    if loss == "poisson":
        return X, rng.poisson(np.exp(scores / 2) * np.arange(1, fits + 1))
    if loss == "huber":
        noisy[3, ::2] += 500
    return X, noisy > 0 if loss in ("logistic", "smooth_hinge") else noisy * np.arange(1, fits + 1) + 5


@pytest.fixture
def routes(monkeypatch):
    """A function that gives the numbers of fits so far on the Gram matrix, on the rows and alone."""
    loops, alone = [], []
    loop, fit_alone = BatchSolver.loop, ManyFitter._alone
    monkeypatch.setattr(BatchSolver, "loop", lambda self: loops.append(found := loop(self)) or found)
    monkeypatch.setattr(ManyFitter, "_alone", lambda self, k: alone.append(k) or fit_alone(self, k))
    names = "fits_on_gram", "fits_on_rows"
    return lambda: (*(sum(each.batch_counts[name] for each in loops if each) for name in names), len(alone))


def assert_like_solve(X, Y, structure, alphas, offset=None, **options):
    batch = ss.solve_many(X, Y, structure, alphas, tol=1e-10, duals=True, offset=offset, **options)
    assert batch.converged.all() and batch.gaps.max() <= 1e-10 and batch.coefs.any()
    for k in (0, 5, Y.shape[1] - 1):
        own = offset[:, k] if np.ndim(offset) == 2 else offset
        fit, best = batch[k], ss.solve(X, Y[:, k], structure, batch.alphas[k], tol=1e-12, offset=own, **options)
        for name in "coef", "intercept", "dual", "group_norms", "deviance":
            assert_allclose(getattr(fit, name), getattr(best, name), rtol=1e-3, atol=1e-3, err_msg=name)
        assert_allclose(fit.null_deviance, best.null_deviance)
        assert_allclose(fit.setting.facts.curvature, best.setting.facts.curvature)
        assert_array_equal(fit.classes, best.classes)
    return batch


def assert_same_bits(batch, other, order=slice(None)):
    for name in "coefs", "intercepts", "gaps", "n_iter":
        assert_array_equal(getattr(batch, name)[order], getattr(other, name), name)


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_and_structure_is_compiled_and_right_in_any_order(loss, structure, routes):
    X, Y = sample(loss)
    # With overlap, three of the responses with a wild y need Newton steps, which the batch leaves to `solve`.
    hard = 3 if (loss, structure) == ("huber", "overlap") else 0
    alphas, structure = np.geomspace(0.3, 0.02, FITS), STRUCTURES[structure]
    batch = ss.solve_many(X, Y, structure, alphas, loss=loss)
    assert routes()[2] <= hard
    order = np.random.default_rng(0).permutation(FITS)[:9]
    assert_same_bits(batch, ss.solve_many(X, Y[:, order], structure, alphas[order], loss=loss, workers=2), order)
    assert_like_solve(X, Y, structure, alphas, loss=loss)


OPTIONS = {
    "no intercept": {"fit_intercept": False},
    "standardize": {"standardize": True, "ridge": 0.02},
    "weights": {"sample_weight": np.arange(N) % 4},
    "positive": {"positive": np.arange(D) > 3, "mix": 0.6},
    "offset": {"offset": np.sin(np.arange(N))},
    "offsets": {"offset": np.sin(np.outer(np.arange(N), np.arange(FITS))), "fit_intercept": False},
}


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("loss", LOSSES[:4])
def test_the_options_of_solve(loss, options, routes):
    X, Y = sample(loss)
    for structure in "lasso", "free group":
        assert_like_solve(X, Y, STRUCTURES[structure], 0.05, loss=loss, **OPTIONS[options])
    assert routes()[2] <= (FITS // 2 if loss == "huber" else 2)  # its residuals are far beyond delta, which is slow


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, np.float32, np.int8, sparse.csr_array, sparse.csc_matrix, lambda X: X.repeat(2, 1)[:, ::2]],
)
def test_every_layout(convert, loss):
    X, Y = sample(loss)
    X = np.where(X > 1, X, 0)
    X[:, ::2] = X[:, ::2].round()  # float32 holds these exactly, which changes how a design reads them
    batch = assert_like_solve(X := convert(X), Y, ss.L1(), 0.03, loss=loss)
    assert_same_bits(batch, ss.solve_many(X, Y[:, 7:8], ss.L1(), 0.03, loss=loss, tol=1e-10), [7])


@pytest.mark.parametrize(("loss", "on_gram"), [("squared", True), ("squared", False), ("logistic", False)])
@pytest.mark.parametrize("size", [1, 8, 110])
def test_hard_fits_on_a_large_matrix_do_not_depend_on_those_before(loss, on_gram, size, monkeypatch):
    monkeypatch.setattr(TUNING, "covariances", on_gram)
    X, Y = sample(loss, 300, 440, 4, shared=1.5)
    structure, alphas = ss.Groups(np.arange(440) // size), np.array([0.004, 0.1, 0.01, 0.03])
    batch = ss.solve_many(X, Y, structure, alphas, loss=loss)
    assert_same_bits(batch, ss.solve_many(X, Y[:, ::-1], structure, alphas[::-1], loss=loss), slice(None, None, -1))


@pytest.mark.parametrize("tol", [1e-2, 1e-6, 1e-13])
@pytest.mark.parametrize("far", [0, 1e6])
def test_a_gap_from_the_gram_matrix_holds_on_the_rows(tol, far, routes):
    X, Y = sample(shared=3)
    X = X * np.geomspace(1, 30, D) + far
    batch = ss.solve_many(X, Y, ss.L1(), 0.2, tol=tol, duals=True)
    assert routes()[0] == (0 if tol < 1e-12 else FITS)
    X, Y, duals = (np.asarray(each, np.longdouble) for each in (X, Y.T, [fit.dual for fit in batch]))
    X, Y = X - X.mean(0), Y - Y.mean(1, keepdims=True)
    assert np.abs(duals @ X / N).max() <= 0.2 * (1 + 1e-9)
    primal = np.mean((Y - batch.coefs @ X.T) ** 2, 1) / 2 + 0.2 * np.abs(batch.coefs).sum(1)
    gaps = (primal - np.mean(duals * Y - duals**2 / 2, 1)) / (Y.var(1) / 2)
    assert (gaps <= batch.gaps + 1e-13).all() and (batch.gaps <= tol).all()
    assert_allclose(gaps, batch.gaps, rtol=1e-4, atol=1e-10)


def test_gaps_are_relative_to_what_solve_takes():
    """At a loose tol the gap is large enough to be compared: its divisor is capped, and follows the free columns."""
    X, Y = sample("huber")
    weights = STRUCTURES["weighted"].weights
    batch = ss.solve_many(X, Y, ss.L1(weights), 0.05, loss="huber", tol=1e-2, duals=True)

    def losses(residuals):
        return np.where(np.abs(residuals) < 1.35, residuals**2 / 2, 1.35 * (np.abs(residuals) - 1.35 / 2))

    for y, fit in zip(Y.T, batch, strict=True):
        first = losses(y - ss.solve(X, y, ss.L1(weights), 1e9, loss="huber").predict(X))
        yardstick = np.minimum(first, 100 * max(np.sort(first)[N // 2 - 1], 1.35**2 / 2)).mean()
        primal = losses(y - fit.predict(X)).mean() + 0.05 * weights[3:] @ np.abs(fit.coef[3:])
        assert_allclose((primal - np.mean(fit.dual * y - fit.dual**2 / 2)) / yardstick, fit.gap, 1e-4, 1e-11)


class Quartic(ss.losses.Loss):
    def value(self, y, scores):
        return (scores - y) ** 4

    def gradient(self, y, scores):
        return 4 * (scores - y) ** 3


@pytest.mark.parametrize(
    ("structure", "options"), [(ss.L1(), {"loss": Quartic()}), (ss.Wedge(), {}), (ss.L1(), {"mix": 0, "workers": 2})]
)
def test_what_the_loop_cannot_take_is_fitted_alone(structure, options, routes):
    X, Y = sample(fits=6)
    assert_like_solve(X[:, :6], Y / 20, structure, 0.002, **options)
    assert routes() == (0, 0, 6)


def test_odd_fits_take_their_places_among_the_others(routes):
    X, Y = sample()
    Y[:, 2], Y[:, 5], Y[:, 6] = 7, Y[:, 5] * 1e-80, 0
    alphas = np.r_[0, 0.1, 0.1, 1e9, 0.1, 1e-81, np.full(4, 0.1), 0]
    batch = assert_like_solve(X, Y, ss.L1(), alphas)
    assert routes()[2] == 3 and batch.intercepts[2] == 7 and not batch.coefs[[2, 3, 6]].any()
    assert_array_equal(batch.coefs[5], ss.solve(X, Y[:, 5], ss.L1(), 1e-81, tol=1e-10).coef)


@pytest.mark.parametrize("structure", ["lasso", "weighted", "groups", "overlap", "tree"])
@pytest.mark.parametrize(("loss", "mix"), [("squared", 1), ("squared", 0.5), ("squared", 0), ("logistic", 1)])
def test_an_excluded_column_is_as_good_as_zero(structure, loss, mix):
    X, Y = sample(loss, fits=5)
    exclude, structure = [0, None, [5, 1, 9], range(4, 8), {20}], STRUCTURES[structure]
    options = {"loss": loss, "mix": mix, "tol": 1e-10}
    batch = ss.solve_many(X, Y, structure, 0.01, exclude=exclude, **options)
    mask = np.array([np.isin(np.arange(D), each) for each in (0, [], [1, 5, 9], range(4, 8), 20)])
    assert not batch.coefs[mask].any()
    for y, barred, fit in zip(Y.T, mask, batch, strict=True):
        assert_allclose(fit.coef, ss.solve(X * ~barred, y, structure, 0.01, **options).coef, atol=2e-3)
    backwards = ss.solve_many(X, Y[:, ::-1], structure, 0.01, exclude=mask[::-1], **options)
    assert_same_bits(batch, backwards, slice(None, None, -1))


def test_neighbourhoods_of_a_sparse_matrix_and_of_a_table():
    X = np.maximum(sample()[0] - 1, 0)
    expected = ss.solve_many(X, X, ss.L1(), np.linspace(0.02, 0.1, D), exclude=range(D))
    assert expected.coefs.any() and not expected.coefs.diagonal().any()
    matrix = sparse.csr_array(X)
    assert_allclose(
        ss.solve_many(matrix, matrix, ss.L1(), expected.alphas, exclude=range(D)).coefs, expected.coefs, atol=1e-6
    )
    table = pd.DataFrame(X).add_prefix("x")
    alphas, exclude = (pd.Series(each, table.columns)[::-1] for each in (expected.alphas, table.columns))
    for given in exclude, table.columns:
        batch = ss.solve_many(table, table, ss.L1(), alphas, exclude=given)
        assert_allclose(batch.coefs, expected.coefs, atol=1e-6)
    assert batch.response_names == tuple(table) and batch[3].selected_names[0].startswith("x")
    assert "x23" in repr(batch) and len(repr(batch).splitlines()) == 8


def test_tables_of_offsets_and_masks_are_matched_by_label():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((N, 5))).add_prefix("x")
    Y, offset = (pd.DataFrame(rng.standard_normal((N, 3))).add_prefix("y") for _ in range(2))
    mask = pd.DataFrame(np.tri(3, 5, dtype=bool), Y.columns, X.columns)
    expected = ss.solve_many(X, Y, ss.L1(), 1e-4, offset=offset.to_numpy(), exclude=mask.to_numpy())
    assert_array_equal(expected.coefs == 0, mask)
    rows = [mask.loc[name] for name in Y]
    for exclude in mask.iloc[::-1, ::-1], [row[::-1] for row in rows], [X.columns[row] for row in rows]:
        assert_same_bits(ss.solve_many(X, Y, ss.L1(), 1e-4, offset=offset.iloc[:, ::-1], exclude=exclude), expected)
    with pytest.raises(ValueError, match="must have the dtype bool"):
        ss.solve_many(X, Y, ss.L1(), 0.1, exclude=mask.to_numpy(int))


def test_each_column_has_its_own_labels(routes):
    X, Y = sample("logistic", fits=2)
    table = pd.DataFrame({"a": np.where(Y[:, 0], "yes", "no"), "b": np.where(Y[:, 1], 7, -2)})
    batch = ss.solve_many(X, table, ss.L1(), 0.05, loss="logistic")
    assert_same_bits(batch, ss.solve_many(X, Y, ss.L1(), 0.05, loss="logistic"))
    assert [set(fit.predict(X)) for fit in batch] == [{"yes", "no"}, {7, -2}] and routes() == (0, 4, 0)


@pytest.mark.parametrize("column", [0, 9])
@pytest.mark.parametrize(
    ("loss", "value", "message"),
    [
        ("squared", np.nan, "NaN at index 4"),
        ("huber", np.inf, "infinity at index 4"),
        ("poisson", -1, "must not be negative"),
        ("logistic", 0.5, "two classes"),
        ("smooth_hinge", np.nan, "NaN"),
    ],
)
def test_a_bad_column_is_named(loss, value, message, column):
    X, Y = sample(loss)
    Y = Y.astype(float)
    Y[4, column] = value
    with pytest.raises(ValueError, match=f"column {column} of Y: .*{message}"):
        ss.solve_many(X, Y, ss.L1(), 0.1, loss=loss, workers=2)
    with pytest.raises(ValueError, match=f"column 'y{column}' of Y"):
        ss.solve_many(X, pd.DataFrame(Y).add_prefix("y"), ss.L1(), 0.1, loss=loss)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.full((N, D), np.nan)}, "^X contains NaN"),
        ({"X": aslinearoperator(np.ones((N, D)))}, "solve_many cannot be combined with a LinearOperator"),
        ({"Y": np.ones(N)}, "Y must have a row for each row of X"),
        ({"Y": np.ones((N, 0))}, "Y must have"),
        ({"alpha": [1, 2]}, "alpha must have one entry per column of Y"),
        ({"alpha": -np.ones(FITS)}, "alpha must not be negative"),
        ({"exclude": 3}, "one entry per column of Y"),
        ({"exclude": [D] * FITS}, "positions from 0 to 23; got 24"),
        ({"exclude": [-1] * FITS}, "got -1"),
        ({"exclude": ["age"] * FITS}, "got 'age'"),
        ({"exclude": range(FITS), "structure": ss.Operators([np.eye(D)])}, "exclude cannot be combined"),
        ({"offset": np.ones(FITS)}, "offset must have the shape"),
        ({"loss": "cox"}, "solve_many cannot be combined with loss='cox'"),
        ({"loss": "multinomial"}, "solve_many cannot be combined with several outputs"),
    ],
)
def test_bad_arguments(change, message):
    X, Y = sample()
    with pytest.raises(ValueError, match=message):
        ss.solve_many(**{"X": X, "Y": Y, "structure": ss.L1(), "alpha": 0.1} | change)


def test_one_warning_names_the_fits_that_fail():
    X, Y = sample("logistic")
    Y[:, 4] = X[:, 0] > 0
    with pytest.warns(ss.ConvergenceWarning, match="1 of 11 fits .* columns 4 of Y.*separable") as caught:
        batch = ss.solve_many(X, Y, STRUCTURES["weighted"], 0.05, loss="logistic")
    assert len(caught) == 1 and np.flatnonzero(~batch.converged).tolist() == [4] and not batch[4].converged
    with pytest.warns(ss.ConvergenceWarning, match="max_iter = 1 was reached"):
        assert ss.solve_many(*sample(), ss.L1(), 0.01, max_iter=1).n_iter.max() == 1


def test_a_batch_is_frozen_pickles_and_lets_go_of_its_inputs():
    X, Y = sample()
    batch, copies = ss.solve_many(X, Y, ss.L1(), 0.1), (X.copy(), Y.copy())
    assert_array_equal(np.c_[X, Y], np.hstack(copies))
    references = weakref.ref(X), weakref.ref(Y)
    del X, Y
    gc.collect()
    assert [each() for each in references] == [None, None]
    batch.sparse_coefs.data[:] = 0
    copy = pickle.loads(pickle.dumps(batch))
    assert_array_equal(copy[-1].coef, batch.sparse_coefs.toarray()[-1])
    assert copy[-1].coef.any() and not (copy.gaps.flags.writeable or copy.coefs.flags.writeable)
    assert_allclose(copy[2].bic, ss.solve(copies[0], copies[1][:, 2], ss.L1(), 0.1).bic, rtol=1e-4)
    with pytest.raises(IndexError):
        batch[FITS]


@pytest.mark.plain_build
def test_memory_does_not_grow_with_the_fits():
    X, Y = sample(n=200, d=400, fits=4000)
    Y = np.float32(Y / Y.std(0))
    tracemalloc.start()
    ss.solve_many(X, Y, ss.L1(), 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 200 * 8


def test_progress_and_cancelling(capsys):
    pytest.importorskip("tqdm")
    X, Y = sample()
    assert_same_bits(ss.solve_many(X, Y, ss.L1(), 0.1, progress=True), ss.solve_many(X, Y, ss.L1(), 0.1))
    assert f"{FITS}/{FITS}" in capsys.readouterr().err
    switch = Switch()
    switch.stop()
    with pytest.raises(Cancelled):
        switch.run(lambda _: ss.solve_many(X, Y, ss.L1(), 0.1), None)


def test_a_factor_that_overflows_leaves_no_trace_in_later_fits():
    """Groups that are wider than the rows, on one strong component, can defeat Newton's steps."""
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((30, 260)) + 5 * rng.standard_normal((30, 1))).round(1)
    Y = X[:, :3] @ rng.standard_normal((3, 8)) / 5 + rng.standard_normal((30, 8))
    structure, alphas = ss.SparseGroups(np.arange(260) // 40, l1_ratio=0.5), np.geomspace(1, 0.01, 8)
    batch = ss.solve_many(X, Y, structure, alphas)
    assert batch.converged.all()
    assert_same_bits(batch, ss.solve_many(X, Y[:, ::-1], structure, alphas[::-1]), slice(None, None, -1))
