"""Cells on real data, deep paths, strong correlation, many outputs and tiny problems; and those of the other features.

Dense X is in C order and sparse X is CSR. As in glmnet, a path ends at alpha_max / 10000 if X has more rows than
columns, and otherwise at alpha_max / 100, unless its cell says otherwise.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy import sparse
from scipy.special import expit

import designs
import structsparse as ss
from workloads import GLMS, Cell, Matrix, Workload, starts_of

Design = Callable[[Generator], Matrix]

RATING_LEVELS = np.array([2, 3, 4, 5, 6, 8, 10, 12, 20, 30, 50, 100])
TRIALS = 10  # behind each binomial share
COLLINEAR = 1e-8  # a direction of a group that is this much weaker than its strongest is dropped
SHORT_PATH = {"path_length": 20, "path_end": 1e-2}


def _posed(X: Matrix, y: np.ndarray, loss: str, sizes: np.ndarray | int = 1) -> Workload:
    n, d = X.shape
    starts = np.arange(0, d + 1, sizes) if isinstance(sizes, int) else starts_of(sizes)
    y = y.astype(int if loss == "multinomial" else float)
    return Workload(X, y, starts, loss, path_end=1e-4 if n > d else 1e-2)


def _scaled(X: np.ndarray) -> np.ndarray:
    """The variances are 1. Nothing is centred, so an indicator keeps its zeros."""
    return np.ascontiguousarray(X / X.std(0))


def real(name: str, loss: str, *, grouped: bool = False, raw: bool = False) -> Cell:
    """Without its constant columns."""

    def build(path: Path) -> Workload:
        file = np.load(path)
        X = file["X"]
        y = np.column_stack([file["time"], file["event"]]) if loss == "cox" else file["Y" if "Y" in file else "y"]
        if grouped and "indptr" in file:
            original = _scaled(X)
            members = file["indices"]
            work = _posed(original[:, members], y, loss, np.diff(file["indptr"]))
            return replace(work, original=original, members=members)
        labels = file["groups"] if grouped else np.arange(X.shape[1])
        order = np.argsort(labels, kind="stable")
        columns = order[X.std(0)[order] > 0]
        sizes = np.unique(labels[columns], return_counts=True)[1]
        return _posed((np.ascontiguousarray if raw else _scaled)(X[:, columns]), y, loss, sizes)

    return Cell(build, f"{name}.npz")


def bundled(name: str, loss: str) -> Cell:
    """A data set that comes with scikit-learn."""

    def build(seed: int) -> Workload:
        from sklearn import datasets

        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        return _posed(_scaled(X[:, X.std(0) > 0]), y, loss)

    return Cell(build)


def _gene_from_the_others(path: Path) -> Workload:
    genes = np.load(path)["X"]
    most_variable = np.argmax(genes.var(0))
    y = genes[:, most_variable]
    return _posed(_scaled(np.delete(genes, most_variable, axis=1)), y / y.std(), "squared")


def credit_table(name: str, outcome: str) -> Cell:
    """The complete rows of a raw table. Each of its columns that varies is a group."""

    def build(path: Path) -> Workload:
        import pandas as pd

        table = pd.read_csv(path).dropna()
        classes = table.pop(outcome).to_numpy()
        coded = (pd.get_dummies(table[[column]]).to_numpy(float) for column in table)
        blocks = [block for block in coded if np.all(block.std(0) > 0)]
        sizes = np.array([block.shape[1] for block in blocks])
        return replace(_posed(np.hstack(blocks), classes == classes[0], "logistic", sizes), table=table)

    return Cell(build, f"{name}.csv")


def _outcomes(rng: Generator, loss: str, signal: np.ndarray) -> np.ndarray:
    """`signal` has a standardised column for each output."""
    n = len(signal)
    if loss == "squared":
        return np.squeeze(signal + rng.standard_normal(signal.shape) / 2)
    if loss == "multinomial":
        return np.argmax(1.5 * signal + rng.gumbel(size=signal.shape), axis=1)
    if loss == "logistic":
        return rng.random(n) < expit(2 * signal[:, 0])
    means = np.exp(signal[:, 0] / 2 - 1)
    if loss == "poisson":
        return rng.poisson(means)
    if loss == "negative_binomial":
        return rng.poisson(rng.exponential(means))
    if loss == "binomial":
        return rng.binomial(TRIALS, means / (1 + means)) / TRIALS
    if loss == "gamma":
        return rng.exponential(means)
    if loss == "tweedie":  # about a third of the rows have a claim
        return rng.gamma(rng.poisson(2 / 3 * np.sqrt(means)), 3 / 2 * np.sqrt(means))
    lifetimes = rng.exponential(np.exp(-signal[:, 0]))
    follow_ups = rng.exponential(2, n)
    return np.column_stack([np.minimum(lifetimes, follow_ups), lifetimes <= follow_ups])


def drawn(
    design: Design, sizes: np.ndarray | int = 1, true_groups: int = 10, loss: str = "squared", outputs: int = 1
) -> Cell:
    """Normal coefficients on some of the groups."""

    def build(seed: int) -> Workload:
        rng = np.random.default_rng(seed)
        X = design(rng)
        groups = _posed(X, np.empty(0), loss, sizes)
        coefs = rng.standard_normal((X.shape[1], outputs))
        coefs[~np.isin(groups.labels, rng.choice(len(groups.sizes), true_groups, replace=False))] = 0
        signal = X @ coefs
        return _posed(X, _outcomes(rng, loss, (signal - signal.mean(0)) / signal.std(0)), loss, sizes)

    return Cell(build)


def chain(n: int, d: int, rho: float = 0.5) -> Design:
    return partial(designs.autoregressive, n=n, d=d, rho=rho, order="C")


def factors(count: int, rho: float) -> Design:
    return partial(designs.with_factors, n=300, d=3000, rho=rho, factors=count)


def rating(loss: str) -> Cell:
    design = partial(designs.rating_factors, n=100_000, sizes=RATING_LEVELS)
    return drawn(design, RATING_LEVELS, 8, loss).but(path_end=1e-3)


def _binary_tree(seed: int, n: int = 300, depth: int = 10, true_columns: int = 20) -> Workload:
    """The signal is on the first nodes. X is in F order, and it and y are centred."""
    sizes = [1]
    for _ in range(depth - 1):
        sizes = [2 * len(sizes) + 1, *sizes, *sizes]
    rng = np.random.default_rng(seed)
    X = np.asfortranarray(chain(n, len(sizes))(rng))
    X -= X.mean(0)
    y = X[:, :true_columns] @ rng.standard_normal(true_columns) + rng.standard_normal(n)
    return replace(_posed(X, y - y.mean(), "squared"), subtree_sizes=np.array(sizes), **SHORT_PATH)


def _as_csr(work: Workload) -> Workload:
    return replace(work, X=sparse.csr_matrix(work.X))


def _ungrouped(work: Workload) -> Workload:
    return replace(work, starts=np.arange(work.starts[-1] + 1))


def _as_table(work: Workload) -> Workload:
    import pandas as pd

    return replace(work, table=pd.DataFrame(work.X).add_prefix("x"))


def _with_factors(work: Workload) -> Workload:
    """The table of categories whose indicators are X."""
    import pandas as pd

    codes = work.X.indices.reshape(len(work.y), -1) - starts_of(RATING_LEVELS)[:-1]
    columns = [pd.Categorical(own, range(size)) for own, size in zip(codes.T, RATING_LEVELS, strict=True)]
    return replace(work, table=pd.DataFrame(dict(enumerate(columns))).add_prefix("x"))


def _orthonormal(work: Workload) -> Workload:
    """grpreg and ncvreg always make their groups so. On this X they therefore solve the problem as it is posed."""
    bases = []
    for block in np.split(work.X - work.X.mean(0), work.starts[1:-1], axis=1):
        directions, strengths, _ = np.linalg.svd(block, full_matrices=False)
        bases.append(np.sqrt(len(work.y)) * directions[:, strengths > COLLINEAR * strengths[0]])
    return replace(work, X=np.hstack(bases), starts=starts_of([basis.shape[1] for basis in bases]))


def _kernel_for_each_column(work: Workload) -> Workload:
    n, d = work.X.shape
    return replace(work, X=designs.gaussian_kernels(work.X, 1), starts=n * np.arange(d + 1), **SHORT_PATH)


def concave(cell: Cell, penalty: str = "mcp", **fields: float) -> Cell:
    return cell.then(_orthonormal).but(penalty=penalty, **fields)


def tabled(path: str) -> Cell:
    return PATHS[path].then(_as_table).but(standardize=True)


WIDE = drawn(chain(300, 3000))
WIDE_GROUPS = drawn(chain(300, 3000), 5)
WIDE_WITH_20 = drawn(chain(300, 3000), 1, 20)
TALL = drawn(chain(5000, 200), 1, 20)

PATHS = {
    "adult_lasso": real("adult", "logistic"),
    "adult_groups": real("adult", "logistic", grouped=True),
    "adult_lasso_csr": real("adult", "logistic").then(_as_csr),
    "adult_lasso_raw": real("adult", "logistic", raw=True),
    "adult_squared": real("adult", "squared"),
    "spambase_lasso": real("spambase", "logistic"),
    "spambase_lasso_raw": real("spambase", "logistic", raw=True),
    "spambase_groups": real("spambase", "logistic", grouped=True),
    "mushroom_lasso": real("mushroom", "logistic"),
    "mushroom_groups": real("mushroom", "logistic", grouped=True, raw=True),
    "krvskp_lasso": real("krvskp", "logistic"),
    "sonar_lasso": real("sonar", "logistic"),
    "dna_multinomial": real("dna", "multinomial").but(path_end=1e-3),
    "digits_multinomial": bundled("digits", "multinomial").but(path_end=1e-3),
    "yeast_responses": real("yeast", "squared"),
    "bardet_groups": real("bardet", "squared", grouped=True),
    "bardet_lasso": real("bardet", "squared"),
    "rotterdam_cox": real("rotterdam", "cox"),
    "pbc_cox": real("pbc", "cox"),
    "p53_overlap": real("p53", "logistic", grouped=True),
    "p53_lasso": real("p53", "logistic"),
    "leukemia_overlap": real("leukemia_hallmark", "logistic", grouped=True),
    "leukemia_lasso": real("leukemia_hallmark", "logistic"),
    "leukemia_gene": Cell(_gene_from_the_others, "leukemia_hallmark.npz"),
    "diabetes_lasso": bundled("diabetes", "squared"),
    "cancer_lasso": bundled("breast_cancer", "logistic"),
    "birthwt_groups": real("birthwt", "squared", grouped=True),
    "deep_path_lasso": drawn(chain(1000, 800, 0.9), 1, 50),
    "deep_path_groups": drawn(chain(1000, 800, 0.9), 5),
    "deep_path_logistic_lasso": drawn(chain(5000, 300, 0.9), 1, 30, "logistic"),
    "neighbours_0.99_lasso": drawn(chain(300, 3000, 0.99), 1, 30),
    "five_hidden_factors_lasso": drawn(factors(5, 0.9), 1, 30),
    "five_hidden_factors_groups": drawn(factors(5, 0.9), 5),
    "weak_hidden_factor_groups": drawn(factors(1, 0.5), 5),
    "strong_hidden_factor_groups": drawn(factors(1, 0.9), 5),
    "rating_poisson": rating("poisson").then(_ungrouped),
    "rating_logistic_groups": rating("logistic"),
    "multinomial_20_classes": drawn(chain(2000, 100), 1, 20, "multinomial", 20).but(path_end=1e-2),
    "responses_100_wide": drawn(chain(200, 1000), 1, 20, outputs=100).but(path_end=0.05),
    "responses_100_tall": drawn(chain(2000, 200), 1, 20, outputs=100).but(path_end=1e-2),
    "cox_100000_rows": drawn(chain(100_000, 30), loss="cox").but(path_end=1e-3),
    "sparse_groups_wide": drawn(chain(300, 3000), 10).but(l1_ratio=0.5),
    "sparse_groups_bardet": real("bardet", "squared", grouped=True).but(l1_ratio=0.05, path_end=1e-2),
    "sparse_groups_spambase": real("spambase", "logistic", grouped=True).but(l1_ratio=0.5, path_end=1e-2),
}
TARIFFS = {f"tariff_{loss}": rating(loss).then(_with_factors).then(_ungrouped) for loss in GLMS}
TARIFFS |= {f"{name}_single": cell for name, cell in TARIFFS.items()}
# These have no peer. Each maps a loss to a cell, so that the same design can be timed with the Poisson loss.
GLM_DESIGNS: dict[str, Callable[[str], Cell]] = {
    "factors": rating,
    "tall": lambda loss: drawn(chain(5000, 200), 1, 20, loss).but(path_end=1e-2),
    "wide": lambda loss: drawn(chain(300, 3000), 5, 10, loss).but(path_end=0.05),
}
GLM_COSTS = {f"{shape}_{loss}": cell(loss) for shape, cell in GLM_DESIGNS.items() for loss in GLMS}
CONCAVE = {
    "mcp_wide": concave(WIDE_WITH_20, path_end=0.05),
    "scad_wide": concave(WIDE_WITH_20, "scad", path_end=0.05),
    "mcp_wide_groups": concave(WIDE_GROUPS, path_end=0.05),
    "mcp_tall": concave(TALL, path_end=1e-3),
    "mcp_gene": concave(PATHS["leukemia_gene"], path_end=0.05),
    "mcp_bardet": concave(PATHS["bardet_groups"], path_end=0.05),
    "mcp_birthwt": concave(PATHS["birthwt_groups"]),
    "mcp_spambase": concave(PATHS["spambase_lasso"], path_end=1e-2),
}
CROSS_VALIDATION = {
    "cv_germancredit": credit_table("germancredit", "creditability").but(standardize=True),
    "cv_lending_club": credit_table("lending_club", "Class").but(standardize=True),
    "cv_spambase": tabled("spambase_lasso_raw"),
    "cv_adult": tabled("adult_lasso_raw"),
    "cv_leukemia": tabled("leukemia_lasso"),
    "cv_dna": tabled("dna_multinomial"),
    "cv_rotterdam": tabled("rotterdam_cox"),
    "cv_yeast": tabled("yeast_responses"),
    "cv_diabetes": tabled("diabetes_lasso"),
    "cv_gene": tabled("leukemia_gene"),
    "cv_bardet": PATHS["bardet_groups"].but(standardize="groups"),
    "cv_birthwt": PATHS["birthwt_groups"].but(standardize="groups"),
    "cv_birthwt_mcp": PATHS["birthwt_groups"].but(standardize="groups", penalty="mcp"),
}
FITS = {
    "fit_diabetes": PATHS["diabetes_lasso"],
    "fit_diabetes_frame": PATHS["diabetes_lasso"].then(_as_table),
    "fit_cancer": PATHS["cancer_lasso"].but(single_alpha=1e-2),
    "fit_gene_frame": PATHS["leukemia_gene"].then(_as_table),
    "fit_spambase": PATHS["spambase_lasso"].but(single_alpha=1e-3),
    "fit_adult": PATHS["adult_lasso"].but(single_alpha=1e-3),
    "fit_adult_squared": PATHS["adult_squared"].but(single_alpha=1e-3),
}
WIDE_SUBSETS = {"subset_wide": WIDE.but(max_groups=10), "subset_wide_groups": WIDE_GROUPS.but(max_groups=10)}
SUBSETS = WIDE_SUBSETS | {
    "subset_tall": TALL.but(max_groups=20),
    "subset_bardet": PATHS["bardet_groups"].but(max_groups=5),
    "subset_spambase": PATHS["spambase_lasso"].but(max_groups=10),
}
KERNELS = {
    "kernels_sonar": PATHS["sonar_lasso"].then(_kernel_for_each_column),
    "kernels_diabetes": PATHS["diabetes_lasso"].then(_kernel_for_each_column),
}
TREES = {"tree_1023": Cell(_binary_tree)}

# These have no peer. Each is a plain workload, and `VARIANTS` has the arguments of `path` that change it.
PROXIMAL = {"wedge": drawn(chain(300, 1000)), "q_1.5": WIDE_GROUPS, "sum_of_windows": drawn(chain(200, 500), 5)}
PLAIN = PROXIMAL | {"unpenalised_column": PATHS["spambase_lasso"]}
VARIANTS: dict[str, Callable[[int], dict[str, object]]] = {
    "wedge": lambda d: {"structure": ss.Wedge()},
    "q_1.5": lambda d: {"q": 1.5},
    "sum_of_windows": lambda d: {"structure": ss.SumOfGroups([range(j, j + 10) for j in range(0, d - 5, 5)])},
    "unpenalised_column": lambda d: {"structure": ss.L1(np.r_[0.0, np.ones(d - 1)])},
}


def _grown(times: int) -> dict[str, Cell]:
    """The rows and the number of groups stay, so a pass over X costs `times` as much."""
    cells = {
        "group_size_wide": drawn(chain(500, 1000 * times), 5 * times, 5),
        "group_size_tall": drawn(chain(5000, 60 * times), 3 * times, 5, "logistic"),
        "classes": drawn(chain(2000, 100), 1, 20, "multinomial", 3 * times),
    }
    return {name: cell.but(path_end=1e-2) for name, cell in cells.items()}


GROWTH = 10
BEFORE_GROWTH = _grown(1)
AFTER_GROWTH = _grown(GROWTH)
