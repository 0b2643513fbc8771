"""int8, uint8 and bool matrices give what their float64 copies give, and are not copied."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import structsparse as ss
import twins
from structsparse._matrix.byte_products import byte_products
from structsparse._matrix.data import Data
from structsparse._statistics import sources
from structsparse.fitting.fitter import fitter_for
from structsparse.solvers.designs.stored import Design
from structsparse.solvers.options import Options
from structsparse.solvers.reductions import cross_products as products

TYPES = [np.int8, np.uint8, np.bool_]
LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "every other column": lambda X: np.repeat(X.view(np.uint8), 2, 1).view(X.dtype)[:, ::2],
    "every other row": lambda X: np.asfortranarray(np.repeat(X.view(np.uint8), 2, 0)).view(X.dtype)[::2],
    "reversed": lambda X: X.view(np.uint8)[::-1, ::-1].copy().view(X.dtype)[::-1, ::-1],
    "inner block": lambda X: np.pad(X.view(np.uint8), 3, constant_values=77).view(X.dtype)[3:-3, 3:-3],
}
every_type = pytest.mark.parametrize("dtype", TYPES)
every_layout = pytest.mark.parametrize("layout", LAYOUTS)


def any_bytes(rng, shape, dtype, layout="C"):
    """Half zeros and half any byte, for a bool too, and the float64 copy."""
    raw = rng.integers(0, 256, shape, np.uint8) * rng.integers(0, 2, shape, np.uint8)
    X = LAYOUTS[layout](raw.view(dtype))
    X.flags.writeable = False
    return X, (raw != 0 if dtype is np.bool_ else raw.view(dtype)).astype(float)


def trait(X, rng):
    y = X[:, :7] @ rng.standard_normal(7)
    return y / y.std() + rng.standard_normal(len(y))


def in_sevens(d):
    return ss.Groups(np.arange(d) // 7, weights=np.ones(-(-d // 7)))


@pytest.mark.kernels
@every_type
@every_layout
@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (301, 77), (19, 2100), (2100, 19)])
def test_products_against_numpy(shape, layout, dtype, rng):
    X, copy = any_bytes(rng, shape, dtype, layout)
    n, d = shape
    data = Data.of(X, keep_bytes=True)
    assert data.array is X
    weights, vector = rng.dirichlet(np.ones(n)), rng.standard_normal(n)
    design = Design(data, weights, n > 1, False, vector)
    twin = (copy - (n > 1) * (weights @ copy)) * design.unit
    assert_allclose(design.null_gradient, vector @ twin, atol=1e-11)
    assert_allclose(design.stds, np.sqrt(weights @ twin**2), atol=1e-12)
    for count in (1, d // 30 + 1, d // 2 + 1, d):  # copied, read where they lie, and read by rows
        columns, coefs = rng.choice(d, count, replace=False), rng.standard_normal(count)
        assert_allclose(design.times(columns, coefs), twin[:, columns] @ coefs, atol=1e-11)
        assert_allclose(design.correlate(vector, columns), vector @ twin[:, columns], atol=1e-11)
        assert_allclose(design.weighted_columns(columns, np.zeros(count), np.ones(n)), twin[:, columns].T, atol=1e-12)
        assert_allclose(data.matrix.combine(columns, coefs), copy[:, columns] @ coefs, atol=1e-9)
        assert_array_equal(data.peaks(columns, np.ones(d)), np.abs(copy - 1).max(0)[columns])


@pytest.mark.kernels
@every_type
@every_layout
@pytest.mark.parametrize("shape", [(3, 2), (333, 75)])
def test_the_sampler_and_the_row_norms(shape, layout, dtype, rng):
    X, copy = any_bytes(rng, shape, dtype, layout)
    n, d = shape
    assert_array_equal(*(ss.signed_sums(A, draws=256, rng=0) for A in (X, copy)))
    for structure in (in_sevens(d), ss.Groups(rng.permutation(d) // 5)):
        assert_allclose(*(ss.hs_norms(A, structure) for A in (X, copy)), rtol=1e-13)
        family = structure._with_sample(X)[1]
        for p in (np.inf, 3):
            assert_allclose(family.row_norms(Data(X), p), family.row_norms(Data(copy), p), rtol=1e-13)
        for options in ({"draws": 256}, {"draws": 2048, "center": True, "multipliers": rng.standard_normal(n)}):
            ours, theirs = (
                ss.rademacher_complexity(A, structure, method="hadamard", rng=0, **options) for A in (X, copy)
            )
            assert_allclose([*ours.samples, ours.upper(0.1)], [*theirs.samples, theirs.upper(0.1)], 1e-6, 1e-9)
    assert (ours._allowance > 0) == (n > 3)  # float32 ran


@pytest.mark.kernels
@pytest.mark.parametrize("layout", ["C", "F"])
def test_more_rows_than_one_chunk_of_the_sampler(layout, rng):
    X, copy = any_bytes(rng, (33_001, 9), np.int8, layout)
    multipliers = rng.standard_normal(len(X))
    found = [ss.rademacher_complexity(A, ss.L1(), draws=512, multipliers=multipliers, rng=0) for A in (X, copy)]
    assert_allclose(found[0].samples, found[1].samples, rtol=1e-6)


def true_gap(X, y, fit, weights):
    """Of least squares with `in_sevens`, from the coefficients alone."""

    def norms(vector):
        return np.sqrt(np.bincount(np.arange(len(vector)) // 7, vector**2))

    residual = y - X @ fit.coef - fit.intercept
    value = weights @ residual**2 / 2 + fit.alpha * norms(fit.coef).sum()
    residual -= weights @ residual
    residual *= min(1, fit.alpha / norms((weights * residual) @ X).max())
    centred = y - weights @ y
    return (value - weights @ (residual * (centred - residual / 2))) / (weights @ centred**2 / 2)


@pytest.mark.kernels
@every_type
@every_layout
@pytest.mark.parametrize("weighted", [False, True])
def test_gaps_are_true(weighted, layout, dtype, rng):
    X, copy = any_bytes(rng, (203, 700), dtype, layout)
    y, weights = trait(copy, rng), 1 + weighted * rng.random(203)
    weights /= weights.sum()
    given = weights if weighted else None
    fitter = fitter_for(X, y, in_sevens(700), given, Options(tol=1e-8))
    alphas = fitter.alpha_max * np.geomspace(0.9, 0.2, 12)
    fits = fitter.fits(alphas)
    assert (fitter.solver.problem.design.compiled.sketch_passes > 0) == (layout in ("C", "F", "inner block"))
    assert all(true_gap(copy, y, fit, weights) <= fit.gap + 1e-12 <= 1.001e-8 for fit in fits)
    # Wrong sweeps would still converge, but slowly.
    theirs = ss.path(copy, y, in_sevens(700), alphas=alphas, sample_weight=given, tol=1e-8)
    assert sum(fit.n_iter for fit in fits) <= 1.25 * sum(fit.n_iter for fit in theirs)


@pytest.mark.kernels
@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize("shape", [(2200, 70), (30, 17_000)])
def test_screening_far_from_zero_where_float32_cancels(shape, layout, rng):
    X = LAYOUTS[layout](255 - (rng.random(shape) < 0.2).astype(np.uint8))
    y, weights = trait(X, rng), np.full(len(X), 1 / len(X))
    fitter = fitter_for(X, y, in_sevens(shape[1]), None, Options(tol=1e-8))
    fits = fitter.fits(fitter.alpha_max * np.geomspace(0.9, 0.1, 8))
    assert fitter.solver.problem.design.compiled.sketch_passes
    assert all(true_gap(X.astype(float), y, fit, weights) <= fit.gap + 1e-10 <= 1.1e-8 for fit in fits)


@pytest.mark.kernels
@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
@every_type
def test_other_losses(dtype, loss, layout, rng):
    X, copy = any_bytes(rng, (157, 40), dtype, layout)
    y = np.digitize(trait(copy, rng), [0] if loss == "logistic" else [-1, 1])
    options = {"loss": loss, "n_alphas": 4, "eps": 0.2, "tol": 1e-11, "standardize": True}
    ours, theirs = (ss.path(A, y, in_sevens(40), **options) for A in (X, copy))
    assert_allclose(ours.decision_function(X), theirs.decision_function(copy), atol=1e-4)
    assert sum(fit.n_iter for fit in ours) <= 1.25 * sum(fit.n_iter for fit in theirs)


@pytest.mark.parametrize("kind", twins.KINDS)
def test_every_structure(kind, rng):
    X, copy = any_bytes(rng, (40, 12), TYPES[twins.KINDS.index(kind) % 3])
    structure, y = twins.make_case(kind, 12, rng).structure, trait(copy, rng)

    def results(A):
        largest = ss.alpha_max(A, y, structure)
        fit = ss.solve(A, y, structure, largest / 3, tol=1e-11)
        explicit = ss.rademacher_complexity(A, structure, method="iid", draws=64, rng=0)
        return [largest, ss.bounds.moments(A, structure), *explicit.samples, *fit.predict(A)]

    assert_allclose(results(X), results(copy), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"standardize": "groups"}, {"fit_intercept": False}, {"positive": True, "mix": 0.5}, {"penalty": "mcp"}],
    ids=str,
)
def test_options_with_constant_and_repeated_columns(options, rng):
    X = rng.integers(0, 3, (60, 14), np.int8)
    X[:, 1], X[:, 2], X[:, 9] = 0, 2, X[:, 8]
    y = trait(X, rng)
    ours, theirs = (ss.solve(A, y, in_sevens(14), 0.05, tol=1e-11, **options) for A in (X, X.astype(float)))
    assert_allclose(ours.predict(X), theirs.predict(X.astype(float)), atol=1e-4)


@pytest.mark.parametrize("weight", [0, 1e-20, 1e-100])
def test_a_column_that_varies_only_in_a_row_of_next_to_no_weight(weight, rng):
    X = rng.integers(0, 3, (50, 14), np.uint8)
    X[:, 3] = np.r_[255, np.zeros(49)]
    y, weights = trait(X[:, 4:], rng), np.r_[weight, np.ones(49)]
    options = {"sample_weight": weights, "standardize": True, "tol": 1e-10}
    ours, theirs = (ss.solve(A, y, in_sevens(14), 0.05, **options) for A in (X, X.astype(float)))
    assert_allclose(ours.predict(X[1:]), theirs.predict(X[1:]), atol=1e-4)


@pytest.mark.parametrize("standardize", [False, True])
def test_noise_alpha(standardize, rng):
    X, copy = any_bytes(rng, (80, 21), np.int8)
    y = trait(copy, rng)
    assert_allclose(*(ss.noise_alpha(A, y, in_sevens(21), rng=0, standardize=standardize) for A in (X, copy)))


@pytest.mark.parametrize("peak", [64, 65, 128])
def test_cross_products_are_exact_on_both_sides_of_the_limit_of_float32(peak, rng):
    block = (rng.integers(0, 2, (4096, 9)) - peak).astype(np.int8)
    others = rng.standard_normal((2, 4096))
    square, sides = byte_products(block, others)
    assert_array_equal(square, block.T.astype(np.int64) @ block.astype(np.int64))
    assert_allclose(sides, others @ block.astype(float))


@every_type
def test_tall_paths_go_through_covariances(dtype, rng, monkeypatch):
    blocks = []
    monkeypatch.setattr(products, "byte_products", lambda *both: blocks.append(1) or byte_products(*both))
    X, copy = any_bytes(rng, (5000, 21), dtype)
    y = trait(copy, rng)
    fits = ss.path(X, y, in_sevens(21), n_alphas=10, tol=1e-8)
    assert len(blocks) == 2
    assert all(true_gap(copy, y, fit, np.full(5000, 1 / 5000)) <= 1e-8 for fit in fits)


@pytest.mark.parametrize("layout", ["C", "F", "every other column"])
def test_workers_change_no_bit(layout, rng):
    X, copy = any_bytes(rng, (300, 1100), np.uint8, layout)
    y = trait(copy, rng)
    assert_array_equal(*(ss.path(X, y, in_sevens(1100), n_alphas=8, eps=0.3, workers=k).coefs for k in (1, 2)))


def test_a_mask_is_still_refused():
    with pytest.raises(ValueError, match="mask"):
        ss.hs_norms(np.ma.masked_equal(np.eye(3, dtype=np.int8), 1), ss.L1())


def test_kernels_and_made_up_rows_do_not_compute_in_bytes(rng):
    from sklearn.linear_model import LogisticRegression

    X, copy = any_bytes(rng, (60, 7), np.int8)
    y = trait(copy, rng)
    kernels = [lambda A, B: A @ B.T]
    ours, theirs = (ss.MultipleKernelRegressor(kernels, alpha=0.01).fit(A, y).predict(A) for A in (X, copy))
    assert_allclose(ours, theirs)
    model = LogisticRegression().fit(copy, y > 0)
    assert_allclose(*(ss.certify(model, A, y > 0, structure=ss.L1()).bound for A in (X, copy)))


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def tall():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (16_000, 1050), np.uint8)
    return X, trait(X, rng), in_sevens(1050)


def read_only_map(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", "r")


@pytest.mark.parametrize(
    ("layout", "dtype", "mapped"),
    [("C", np.int8, False), ("F", np.bool_, True), ("C", np.uint8, True), ("every other column", np.bool_, False)],
)
def test_nothing_is_copied(layout, dtype, mapped, tall, tmp_path):
    X, y, groups = tall
    X = LAYOUTS[layout](X.view(dtype))
    X = read_only_map(X, tmp_path) if mapped else X
    alpha = ss.alpha_max(X, y, groups) / 2
    calls = [
        lambda: ss.hs_norms(X, groups),
        lambda: ss.rademacher_complexity(X, groups, center=True, rng=0),
        lambda: ss.signed_sums(X, draws=256, rng=0),
        lambda: ss.solve(X, y, groups, alpha).predict(X),
        lambda: ss.path(X, y, groups, n_alphas=3, eps=0.3).predict(X),
    ]
    for call in calls:
        assert peak_bytes(call) < X.nbytes / 2
    # These convert blocks of a fixed size, and two of them are as large as this X.
    assert peak_bytes(lambda: ss.bounds.compare(X, groups, draws=256, rng=0)) < 1.2 * X.nbytes
    assert peak_bytes(lambda: ss.Accumulator(groups, draws=256, rng=0).add(X)) < 1.2 * X.nbytes


def test_a_large_map_is_streamed_as_bytes(tall, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "LARGE_MAP", 0)
    X, _, groups = tall
    X = read_only_map(X, tmp_path)
    assert isinstance(sources.sample_of(X, groups), sources.MappedStream)
    assert peak_bytes(lambda: ss.hs_norms(X, groups)) < X.nbytes / 10


@pytest.mark.parametrize(("layout", "share"), [("C", 1.75), ("F", 0.5)])
def test_a_working_set_of_all_the_columns_is_held_as_bytes_or_not_at_all(layout, share, tall):
    X, y, groups = tall
    X, fits = LAYOUTS[layout](X), []
    assert peak_bytes(lambda: fits.append(ss.solve(X, y > 0, groups, 1e-4, loss="logistic"))) < share * X.nbytes
    assert fits[0].coef.all()


@pytest.mark.filterwarnings("ignore:the score still improves")
def test_estimators_keep_the_bytes(tall):
    X, y, groups = tall
    model, search = ss.GroupLasso(groups, alpha=0.1), ss.GroupLassoCV(groups, alphas=[0.2, 0.1], cv=2)
    assert peak_bytes(lambda: model.fit(X, y).predict(X)) < 0.75 * X.nbytes
    assert peak_bytes(lambda: search.fit(X, y)) < 1.5 * X.nbytes  # a fold's rows are copied, as bytes
    assert_allclose(
        model.predict(X[:99]),
        ss.solve(X.astype(float), y, model.structure_, 0.1, standardize=True).predict(X[:99]),
        atol=1e-3,
    )
