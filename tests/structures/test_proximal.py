"""`prox` and `project` against cvxpy and the laws of convex analysis, and their arguments."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import structsparse as ss
import twins
from structsparse_ext._latent import LatentNorm

D = 9
INF = np.inf
PARTITION = [[4, 0], [1, 2, 7], [3], [5, 6]]  # column 8 is in no group
WINDOWS = [[0, 1, 2], [2, 3, 4], [4, 5, 6], [6, 7, 0], [1, 5]]
TREE = [list(range(8)), [0, 1, 2, 3], [0, 1], [5, 6], [6]]
SPLIT_CONE = np.array([[1, 2, 5, 0, 0, 0, 0, 0, 0], [0, 0, 0, 4, 1, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1, 1, 3, 9.0]])


def latent(operators, free=()):
    """A twin maps (b, q) to the norm and the constraints that define it."""

    def twin(b, q):
        parts = [cp.Variable(M.shape[1]) for M in operators]
        total = sum(M @ part for M, part in zip(operators, parts, strict=True))
        paid = np.setdiff1d(np.arange(D), free)
        return cp.norm(cp.hstack([cp.norm(part) for part in parts]), q), [b[paid] == total[paid]]

    return twin


def summed(groups, weights, l1=0.0, zero=()):
    def twin(b, q):
        norm = sum(weight * cp.norm(b[group]) for group, weight in zip(groups, weights, strict=True))
        return norm + cp.norm1(cp.multiply(l1, b)), [b[j] == 0 for j in zero]

    return twin


def of_kind(kind):
    case = twins.make_case(kind, D, np.random.default_rng(1))
    return case.structure, latent(case.operators)


CASES = {kind: of_kind(kind) for kind in twins.KINDS} | {
    "l1 with 0 and inf": (
        ss.L1([0, INF, 1, 2, 3, 1, 1, 0.5, 1]),
        latent(twins.projections([[j] for j in range(2, D)], D, [1, 2, 3, 1, 1, 0.5, 1]), [0]),
    ),
    "groups with 0 and inf": (
        ss.Groups(PARTITION, [2, 0.5, INF, 0], uncovered="drop"),
        latent(twins.projections(PARTITION[:2], D, [2, 0.5]), [5, 6]),
    ),
    "overlap with 0 and inf": (
        ss.Groups(WINDOWS, [1, 2, INF, 0.5, 0], uncovered="drop"),
        latent(twins.projections([WINDOWS[g] for g in (0, 1, 3)], D, [1, 2, 0.5]), [1, 5]),
    ),
    "split cone": (ss.Cone(SPLIT_CONE), latent([np.diag(np.sqrt(mu / mu.sum())) for mu in SPLIT_CONE])),
    "sparse groups": (
        ss.SparseGroups(PARTITION, 0.25, [2, 1, INF, 0], uncovered="unpenalized"),
        summed(PARTITION[:2], [1.5, 0.75], np.r_[np.full(8, 0.25), 0], [3]),
    ),
    "sparse overlap": (
        ss.SparseGroups(WINDOWS, 0.5, uncovered="drop"),
        summed(WINDOWS, [0.5] * 5, np.full(D, 0.5), [8]),
    ),
    "tree": (ss.SumOfGroups(TREE, [1, 2, 1, 0, 1], uncovered="unpenalized"), summed(TREE, [1, 2, 1, 0, 1])),
    "sum": (
        ss.SumOfGroups([*WINDOWS, [3]], [1, 2, 1, 0.5, 0, INF], uncovered="unpenalized"),
        summed(WINDOWS, [1, 2, 1, 0.5, 0], zero=[3]),
    ),
}
ROUTES = {
    ("euclidean", 3): "PartitionProximal",
    ("groups with 0 and inf", 1): "PartitionProximal",
    ("l1", 1): "PartitionProximal",
    ("groups", 1.5): "Reweighting",
    ("groups with 0 and inf", 2): "DisjointProximal",
    ("weighted l1", 3): "DisjointProximal",
    ("groups", INF): "DisjointProximal",
    ("split cone", 4): "DisjointProximal",
    ("split cone", INF): "DisjointProximal",
    ("overlap with 0 and inf", 1.5): "Reweighting",
    ("overlap with 0 and inf", 1): "Balancing",
    ("cone", 1): "Balancing",
    ("cone", 2): "Reweighting",
    ("wedge", 1): "WedgeProximal",
    ("wedge", 1.5): "Reweighting",
    ("operators", 1.5): "MatrixReweighting",
    ("sparse groups", 1): "PartitionProximal",
    ("tree", 1): "TreeProximal",
    ("sum", 1): "DualAscent",
}
SETTINGS = list(dict.fromkeys([*((name, 1) for name in CASES), *ROUTES]))
QUICK = ["groups with 0 and inf", "sparse groups", "wedge", "tree", "sum", "overlap with 0 and inf"]
FULL_NORMS = ["weighted l1", "groups", "overlap", "cone", "wedge", "operators"]
OPERATIONS = [ss.prox, ss.project]


def by_cvxpy(b, objective, constraints):
    cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL)
    return b.value


@pytest.mark.parametrize(("name", "q"), SETTINGS)
def test_against_cvxpy(name, q, rng):
    structure, twin = CASES[name]
    v = 2 * rng.standard_normal(D)
    b = cp.Variable(D)
    norm, constraints = twin(b, q)
    distance = cp.sum_squares(b - v) / 2
    x = ss.prox(v, structure, 0.6, q=q)
    assert_allclose(x, by_cvxpy(b, distance + 0.6 * norm, constraints), atol=3e-4)
    radius = ss.norm(x, structure, q=q)
    nearest = ss.project(v, structure, radius, q=q)
    assert_allclose(nearest, by_cvxpy(b, distance, [*constraints, norm <= radius]), atol=3e-4)
    assert_allclose(nearest, x, atol=3e-5)
    assert 0 < radius * (1 - 3e-6) <= ss.norm(nearest, structure, q=q) <= radius


@pytest.mark.parametrize(("name", "q"), ROUTES)
def test_the_routes(name, q):
    assert type(CASES[name][0]._for_vectors(D, None, None).plain_proximal(q)).__name__ == ROUTES[name, q]


vectors = st.lists(st.integers(-40, 40), min_size=D, max_size=D).map(lambda entries: np.array(entries) / 8)
sizes = st.sampled_from([0.01, 0.5, 1, 3, 10])


@given(vectors, st.sampled_from(FULL_NORMS), sizes)
def test_the_residual_is_a_subgradient(v, name, step):
    structure = CASES[name][0]
    x = ss.prox(v, structure, step)
    slack = 1e-5 * np.linalg.norm(v)
    assert ss.dual_norm(v - x, structure) <= step + slack
    assert (v - x) @ x == pytest.approx(step * ss.norm(x, structure), abs=slack * np.linalg.norm(v))


@given(vectors, sizes)
def test_moreaus_identity(v, step):
    """The dual of the l_q norm of the groups, at weights w, is their l_p norm at weights 1 / w."""
    labels, weights = np.arange(D) // 2, np.array([1, 2, 0.5, 1, 3])
    for q, p, atol in ((1, INF, 1e-12), (2, 2, 1e-12), (3, 1.5, 5e-5)):
        x = ss.prox(v, ss.Groups(labels, weights), step, q=q)
        assert_allclose(x + ss.project(v, ss.Groups(labels, 1 / weights), step, q=p), v, atol=atol)


@given(vectors, vectors, st.sampled_from(QUICK), sizes, st.sampled_from(OPERATIONS))
def test_firm_nonexpansiveness(u, v, name, size, operation):
    x, y = operation(np.array([u, v]), CASES[name][0], size)
    assert (x - y) @ (x - y) <= (x - y) @ (u - v) + 1e-5 * (u @ u + v @ v)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("name", QUICK)
def test_rows_types_and_out(name, operation, rng):
    structure = CASES[name][0]
    rows = rng.standard_normal((4, D)) * [[3], [0.01], [0], [1]]
    rows.flags.writeable = False
    expected = np.array([operation(row.tolist(), structure, 0.7) for row in rows])
    assert_array_equal(operation(rows, structure, 0.7), expected)
    assert_array_equal(operation(np.asfortranarray(rows), structure, 0.7), expected)
    for out in (np.empty((4, D)), np.empty((D, 4)).T, np.empty((4, 2 * D))[:, ::2]):
        assert operation(rows, structure, 0.7, out=out) is out
        assert_array_equal(out, expected)
        out[:] = rows
        assert_array_equal(operation(out, structure, 0.7, out=out), expected)
    shifted = np.r_[rows.ravel(), 0]
    assert_array_equal(operation(shifted[:-1].reshape(4, D), structure, 0.7, out=shifted[1:].reshape(4, D)), expected)
    single = operation(rows.astype(np.float32), structure, 0.7)
    assert single.dtype == np.float32
    assert_allclose(single, expected, atol=1e-5)
    if operation is ss.project:
        assert max(ss.norm(row, structure) for row in single) <= 0.7


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("name", [*QUICK, "operators"])
@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_any_scale(name, operation, scale, rng):
    structure, v = CASES[name][0], rng.standard_normal(D)
    assert_allclose(operation(v * scale, structure, 0.4 * scale) / scale, operation(v, structure, 0.4), atol=1e-5)


@pytest.mark.parametrize(("name", "q"), SETTINGS)
def test_the_ends_of_the_range(name, q, rng):
    structure, v = CASES[name][0], rng.standard_normal(D)
    kept = ss.prox(v, structure, 0, q=q)
    free = ss.prox(v, structure, 1e308, q=q)
    assert ((kept == v) | (kept == 0)).all() and ((free == v) | (free == 0)).all()
    assert ss.norm(kept, structure, q=q) < INF and ss.norm(free, structure, q=q) == 0
    assert_array_equal(ss.project(v, structure, 0, q=q), free)
    for radius in (INF, 1e3):
        assert_array_equal(ss.project(v, structure, radius, q=q), kept)
    for tiny in (1e-20, 1e-305):
        assert_allclose(ss.prox(v, structure, tiny, q=q), kept, atol=1e-6)
        small = ss.project(v, structure, tiny, q=q)
        assert_allclose(small, free, atol=1e-15)
        assert ss.norm(small, structure, q=q) <= tiny


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize("scale", [1e-308, 1e-312])
def test_a_subnormal_ball_holds_the_result(name, scale, rng):
    structure = CASES[name][0]
    v = 3 * rng.standard_normal(D)
    nearest = ss.project(scale * v, structure, scale)
    assert ss.norm(nearest, structure) <= scale
    assert np.abs(nearest - scale * ss.project(v, structure, 1.0)).max() <= 1e-4 * scale


@pytest.mark.parametrize("operation", [*OPERATIONS, lambda v, s, _, **options: ss.decompose(v, s, **options).upper])
def test_max_iter_may_be_any_size(operation, rng):
    arguments = rng.standard_normal(D), CASES["overlap"][0], 0.5
    assert_array_equal(operation(*arguments, max_iter=10**30), operation(*arguments))


def test_a_small_ball_far_away():
    assert_allclose(ss.project([1e17, -1e17, 3], ss.L1(), 1), [0.5, -0.5, 0], rtol=1e-13)


@pytest.mark.parametrize("kind", [ss.Groups, ss.SumOfGroups])
def test_groups_become_exactly_zero(kind):
    structure, v = kind([[0, 1], [1, 2], [2, 3], [3, 4]]), np.array([5, 4, 0.1, 0.2, 0.1])
    for x in (ss.prox(v, structure, 1), ss.project(v, structure, 4)):
        assert (x != 0).tolist() == [True, True, False, False, False]


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("name", ["overlap", "sum", "operators"])
def test_the_stated_distance_holds_when_steps_run_out(name, operation, rng):
    structure, v = CASES[name][0], 2 * rng.standard_normal(D)
    best = operation(v, structure, 1.0)
    for max_iter in (1,) if name == "overlap" else (1, 6):  # a step there is many sweeps
        with pytest.warns(ss.ConvergenceWarning, match="raise max_iter") as caught:
            x = operation(v, structure, 1.0, max_iter=max_iter)
        stated = float(str(caught[0].message).split("within ")[1].split()[0])
        assert 0 < np.linalg.norm(x - best) <= stated * np.linalg.norm(v)
        assert operation is ss.prox or ss.norm(x, structure) <= 1
    assert np.linalg.norm(operation(v, structure, 1.0, tol=0.01) - best) <= 0.01 * np.linalg.norm(v)
    with pytest.warns(ss.ConvergenceWarning):
        ss.prox(v, structure, 1.0, tol=1e-12)


def test_labels_are_matched():
    v = pd.Series({"c": 0.5, "a": 3.0, "b": 4.0})
    groups = ss.Groups({"first": ["a", "b"], "second": ["c"]})
    assert_allclose(ss.prox(v, groups, 1), [0, 2.4, 3.2])
    assert_allclose(ss.project(v.to_frame().T, groups, 2.5), [[0, 1.5, 2]])


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize("bad", [np.nan, INF])
def test_bad_entries_are_named_and_leave_the_input_whole(name, operation, bad):
    for column in (0, 3, 5, 8):
        v = np.ones((2, D))
        v[1, column] = bad
        for out in (None, v):
            with pytest.raises(ValueError, match=rf"v contains .* at index \(1, {column}\)"):
                operation(v, CASES[name][0], 0.5, out=out)
        assert (v[0] == 1).all()


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([1, 2], ss.Kernels([ss.kernels.Linear()]), 1), {}, "Kernels is on functions"),
        (([1, 2], ss.Entropy(), 1), {}, "Entropy is not a norm"),
        (([1, 2], "l1", 1), {}, "structure must be"),
        (([1, 2], ss.L1(), -1), {}, "(step|radius) must lie"),
        (([1, 2], ss.L1(), np.nan), {}, "(step|radius) must lie"),
        (([], ss.L1(), 1), {}, "not empty"),
        ((np.ones((2, 2, 2)), ss.L1(), 1), {}, "a vector or a matrix"),
        ((sparse.eye_array(2), ss.L1(), 1), {}, "v must be dense"),
        (([1j, 2], ss.L1(), 1), {}, "real numbers"),
        (([1, 2], ss.Groups([0, 0, 1]), 1), {}, "wrong width"),
        (([1, 2], ss.SumOfGroups([0, 1]), 1), {"q": 2}, "only for q = 1"),
        (([1, 2], ss.Operators([np.ones((2, 1))]), 1), {}, "Condition 6"),
        (([1, 2], ss.L1(), 1), {"tol": 0}, "tol must"),
        (([1, 2], ss.L1(), 1), {"max_iter": 0}, "max_iter must"),
        (([1, 2], ss.L1(), 1), {"out": [0, 0]}, "out must be a NumPy array"),
        (([1, 2], ss.L1(), 1), {"out": np.empty(3)}, "out must have the shape"),
        (([1, 2], ss.L1(), 1), {"out": np.empty(2, np.float32)}, "out must have the type"),
        (([1, 2], ss.L1(), 1), {"out": np.broadcast_to(0.0, 2)}, "read-only"),
    ],
)
def test_bad_arguments(operation, arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        operation(*arguments, **options)


@pytest.mark.parametrize("q", [2, 50])
def test_weights_far_apart(q):
    """A step that wipes out the heavy column still shrinks the light ones as if they were alone."""
    v = np.array([1.0, 3, 4])
    alone = ss.prox(v[1:], ss.L1(), 1, q=q)
    assert_allclose(ss.prox(v, ss.L1([1e90, 1e-90, 1e-90]), 1e90, q=q), [0, *alone], atol=1e-12)


def compiled(v, structure):
    return LatentNorm(structure._family(len(v)).finite_kernel, v)


@pytest.mark.parametrize("share", [0.5, 0.05])
def test_long_chains_of_windows_need_no_reweighting(share, rng):
    v = rng.standard_normal(3000)
    windows = ss.Groups([range(j, j + 10) for j in range(0, 2991, 5)])
    step = share * ss.dual_norm(v, windows)
    x = ss.prox(v, windows, step, max_iter=100)
    assert ss.dual_norm(v - x, windows) == pytest.approx(step, rel=1e-7)
    radius = (v - x) @ x / step
    assert ss.norm(x, windows) == pytest.approx(radius, rel=2e-6)
    assert np.linalg.norm(ss.project(v, windows, radius, max_iter=200) - x) <= 4e-6 * np.linalg.norm(v)
    norm = compiled(v, windows)
    for call, size in [(norm.step, step), (norm.nearest, radius)]:
        assert call(size, 1e-4, 200)[1] <= 1e-4
        assert norm.work[0] > 0 and norm.work[1] <= 1  # a first bracket, from equal weights, counts as one


def test_reweighting_takes_the_steps_that_balancing_would_lose(rng):
    """So short a step takes `step` times the norm's gradient off v, and the projection moves along that too."""
    v = rng.standard_normal(60)
    windows = ss.Groups([range(j, j + 10) for j in range(51)])
    norm, step = compiled(v, windows), 1e-9
    x, distance = norm.step(step, 1e-10, 5000)
    assert distance <= 1e-10 and norm.work[0] == 0 < norm.work[1]
    assert ss.dual_norm((v - x) / step, windows) == pytest.approx(1, rel=0.01)
    assert (v - x) @ v / step == pytest.approx(ss.norm(v, windows), rel=0.01)


def test_reweighting_finishes_where_balancing_stalls():
    """Twenty windows share each of a few large entries, and pass weight to each other slowly."""
    windows, reweightings = ss.Groups([range(j, j + 20) for j in range(81)]), []
    for seed in (0, 1, 10, 11):
        rng = np.random.default_rng(seed)
        v = rng.standard_normal(100) * rng.lognormal(0, 3, 100)
        v /= np.abs(v).max()
        norm = compiled(v, windows)
        lower, upper, _ = norm.bracket(1e-7, 20_000)
        for_norm = norm.work[1]
        x, distance = norm.nearest(0.9 * upper, 1e-4, 20_000)
        reweightings.append((for_norm, norm.work[1]))
        assert upper - lower <= 1e-6 * upper and distance <= 1e-4
        assert (v - x) @ x == pytest.approx(ss.dual_norm(v - x, windows) * 0.9 * upper, rel=1e-3)
    assert (np.max(reweightings, axis=0) > 1).all()


def test_the_short_cut_for_vectors_gives_what_the_checked_route_gives(rng):
    tree, v = ss.Tree([-1, 0, 0, 1, -1], [1, 1, np.inf, 1, 0]), rng.standard_normal(10)[::2]
    for structure in (tree, ss.Groups([0, 0, 1, 1, 2]), ss.L1()):
        first, before = ss.prox(v, structure, 0.3), v.copy()
        assert "last compiled step" in structure._cache
        assert_array_equal(ss.prox(v, structure, 0.3), first)
        assert_array_equal(v, before)
        with pytest.raises(ValueError, match="v contains NaN"):
            ss.prox(v * np.nan, structure, 0.3)
    assert_allclose(ss.prox(v, structure, 0.3, q=2), v * (1 - 0.3 / np.linalg.norm(v)))
    assert len(ss.prox(v[:3], structure, 0.3)) == 3


@pytest.mark.parametrize("seed", range(5))
def test_the_rows_of_a_forest_shrink_from_the_leaves_up(seed):
    rng = np.random.default_rng(seed)
    weights = rng.uniform(0.1, 2, 60)
    tree = ss.Tree([rng.integers(-1, j) for j in range(60)], weights)
    rows = rng.standard_normal((6, 60)) * (rng.random((6, 60)) < 0.8)
    expected = rows.copy()
    for group, weight in zip(map(list, tree.members[::-1]), weights[::-1], strict=True):
        lengths = np.linalg.norm(expected[:, group], axis=1, keepdims=True)
        expected[:, group] *= 1 - 0.4 * weight / np.maximum(lengths, 0.4 * weight)
    assert_allclose(ss.prox(rows, tree, 0.4), expected, atol=1e-14)
    for row, dual_norm in zip(rows, ss.dual_norm(rows, tree), strict=True):
        assert not ss.prox(row, tree, dual_norm).any() and ss.prox(row, tree, dual_norm * (1 - 1e-11)).any()
