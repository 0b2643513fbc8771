"""Fits each row of docs/guides/other-packages.md in the other package and here, and compares the coefficients.

Arguments name the packages to run; by default, all. Those that are not installed, in Python or in the R of $RSCRIPT or
the PATH, are listed as such. The exit status is 1 if any difference is above 1e-4 of the largest coefficient.
"""

from harness import table  # isort: skip

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator

import structsparse as ss
from r_session import RSCRIPT

MAX_DIFFERENCE = 1e-4
TOL = 1e-12
LAMBDA, MIX, OUTPUTS = 0.04, 0.6, 3
SIZES = [1, 2, 3, 4, 2]
LABELS = np.repeat(np.arange(1, len(SIZES) + 1), SIZES)

# The scales, the sizes and the variance of y all differ from 1, and times are tied, so that every convention shows.
rng = np.random.default_rng(0)
X = np.asfortranarray(rng.standard_normal((200, len(LABELS))) * rng.uniform(0.5, 3, len(LABELS)) + 1)
SCORES = (X[:, :6] - 1) @ rng.uniform(-0.5, 0.5, (6, OUTPUTS))
RESPONSES = 3 * SCORES + 2 * rng.standard_normal(SCORES.shape)
Y = RESPONSES[:, 0].copy()
BINARY = (SCORES[:, 0] + rng.logistic(size=len(X)) > 0) * 1.0
CLASSES = (SCORES + rng.gumbel(size=SCORES.shape)).argmax(1)
COUNTS = rng.poisson(np.exp(SCORES[:, 0] / 2)) * 1.0
SURVIVAL = np.rec.fromarrays(
    [rng.random(len(X)) < 0.7, np.ceil(5 * rng.exponential(np.exp(-SCORES[:, 0])))], names=["event", "time"]
)

Comparison = tuple[str, np.ndarray, np.ndarray]  # the case, the other package's coefficients, and ours


def ours(estimator: BaseEstimator, y: np.ndarray, columns: np.ndarray = X) -> np.ndarray:
    return estimator.set_params(tol=TOL).fit(columns, y).coef_


def with_weighted_squares(columns: np.ndarray, y: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The elastic net in which each group's weight, given here for each of its columns, multiplies its squares too."""
    roots = np.sqrt(weights)
    firsts = np.unique(labels, return_index=True)[1]
    model = ss.GroupLasso(labels, LAMBDA, weights=roots[firsts], mix=MIX, standardize=False)
    return ours(model, y, columns / roots) / roots


def in_r(package: str, expression: str, y: np.ndarray) -> np.ndarray:
    """The value of an expression in X, y, group and lambda."""
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "X"), X)
        np.savetxt(Path(folder, "y"), y)
        script = f"""
            library({package})
            X <- as.matrix(read.table("X"))
            y <- drop(as.matrix(read.table("y")))
            group <- c({", ".join(map(str, LABELS))})
            lambda <- {LAMBDA}
            writeLines(format(as.numeric({expression}), digits = 17), "answer")
        """
        Path(folder, "fit.R").write_text(script)
        subprocess.run([RSCRIPT, "fit.R"], cwd=folder, check=True, capture_output=True)
        return np.loadtxt(Path(folder, "answer"))


def adelie() -> Iterator[Comparison]:
    import adelie as ad

    starts = np.cumsum([0, *SIZES[:-1]])
    groups = ss.Groups.from_sizes(np.diff([*starts, X.shape[1]]))

    def theirs(glm: object, **options: object) -> np.ndarray:
        accuracy = {"tol": 1e-16, "irls_tol": 1e-14, "early_exit": False, "progress_bar": False}
        return ad.grpnet(X, glm, groups=starts, lmda_path=[LAMBDA], **accuracy, **options).betas.toarray()[-1]

    plain = {"groups": groups, "alpha": LAMBDA, "standardize": False}
    several = plain | {"alpha": OUTPUTS**1.5 * LAMBDA}
    gaussian = ad.glm.gaussian(Y)
    yield "least squares", theirs(gaussian), ours(ss.GroupLasso(**plain), Y)
    yield "logistic", theirs(ad.glm.binomial(BINARY)), ours(ss.GroupLassoClassifier(**plain), BINARY)
    yield "3 responses", theirs(ad.glm.multigaussian(RESPONSES)), ours(ss.GroupLasso(**several), RESPONSES).T
    multinomial = ad.glm.multinomial(np.eye(OUTPUTS)[CLASSES])
    yield "3 classes", theirs(multinomial), ours(ss.GroupLassoClassifier(**several), CLASSES).T
    unweighted = theirs(gaussian, alpha=MIX, penalty=np.ones(len(SIZES)))
    yield "elastic net, weights of 1", unweighted, ours(ss.GroupLasso(**plain, weights=1, mix=MIX), Y)
    weighted = with_weighted_squares(X, Y, np.sqrt(np.repeat(SIZES, SIZES)), LABELS)
    yield "elastic net, default weights", theirs(gaussian, alpha=MIX), weighted


def _sizes_and_lists(peer: type[BaseEstimator]) -> Iterator[Comparison]:
    lists = [np.flatnonzero(label == LABELS).tolist() for label in np.unique(LABELS)]
    for case, given, groups in [
        ("a size", 3, 3),
        ("sizes", SIZES, ss.Groups.from_sizes(SIZES)),
        ("index lists", lists, ss.Groups(lists)),
    ]:
        theirs = peer(groups=given, alpha=LAMBDA, tol=TOL).fit(X, Y).coef_
        yield case, theirs, ours(ss.GroupLasso(groups, LAMBDA, weights=1, standardize=False), Y)


def celer() -> Iterator[Comparison]:
    from celer import GroupLasso

    return _sizes_and_lists(GroupLasso)


def skglm() -> Iterator[Comparison]:
    from skglm import GroupLasso

    return _sizes_and_lists(GroupLasso)


def sklearn() -> Iterator[Comparison]:
    from sklearn.linear_model import ElasticNet, MultiTaskElasticNet

    for case, peer, y in ("elastic net", ElasticNet, Y), ("3 responses", MultiTaskElasticNet, RESPONSES):
        theirs = peer(LAMBDA, l1_ratio=MIX, tol=TOL).fit(X, y).coef_
        yield case, theirs, ours(ss.GroupLasso(alpha=LAMBDA, mix=MIX, standardize=False), y)


def sksurv() -> Iterator[Comparison]:
    from sksurv.linear_model import CoxnetSurvivalAnalysis

    theirs = CoxnetSurvivalAnalysis(alphas=[LAMBDA], l1_ratio=MIX, tol=1e-16).fit(X, SURVIVAL).coef_
    model = ss.GroupLassoCox(alpha=LAMBDA, ties="breslow", mix=MIX, standardize=False)
    yield "Cox elastic net", theirs, ours(model, SURVIVAL)


def glmnet() -> Iterator[Comparison]:
    def theirs(y: np.ndarray, options: str = "", response: str = "y") -> np.ndarray:
        fit = f"glmnet(X, {response}, lambda = lambda, thresh = 1e-18, {options})"
        return in_r("glmnet", f"unlist(lapply(c({fit}$beta), as.matrix))", y)

    net = {"alpha": LAMBDA, "mix": MIX}
    yield "least squares", theirs(Y, "alpha = 1"), ours(ss.GroupLasso(alpha=LAMBDA), Y)
    total = MIX + (1 - MIX) / Y.std()
    model = ss.GroupLasso(alpha=LAMBDA * total, mix=MIX / total)
    yield "least squares, elastic net", theirs(Y, f"alpha = {MIX}"), ours(model, Y)
    for family, y, model in [
        ("binomial", BINARY, ss.GroupLassoClassifier(**net)),
        ("poisson", COUNTS, ss.GroupLasso(loss="poisson", **net)),
        ("mgaussian", RESPONSES, ss.GroupLasso(**net)),
        ("multinomial", CLASSES, ss.GroupLassoClassifier(**net)),
    ]:
        options = f"family = '{family}', alpha = {MIX}, type.multinomial = 'grouped'"
        yield f"{family}, elastic net", theirs(y, options), ours(model, y)
    times = np.column_stack([SURVIVAL["time"], SURVIVAL["event"]])
    cox = theirs(times, f"family = 'cox', alpha = {MIX}", "survival::Surv(y[, 1], y[, 2])")
    yield "cox, elastic net", cox, ours(ss.GroupLassoCox(ties="breslow", **net), SURVIVAL)
    factors = np.arange(X.shape[1]) % 3
    weighted = theirs(Y, "penalty.factor = (seq_len(ncol(X)) - 1) %% 3")
    yield "penalty.factor", weighted, ours(ss.GroupLasso(alpha=LAMBDA, weights=factors / factors.mean()), Y)
    # With a variance of 1, only the weights set this case apart.
    y, weights = Y / Y.std(), LABELS / LABELS.mean()
    both = with_weighted_squares(X / X.std(0), y, weights, np.arange(X.shape[1])) / X.std(0)
    yield "penalty.factor, elastic net", theirs(y, f"penalty.factor = group, alpha = {MIX}"), both


def grpreg() -> Iterator[Comparison]:
    def theirs(y: np.ndarray, options: str) -> np.ndarray:
        return in_r("grpreg", f"grpreg(X, y, lambda = lambda, eps = 1e-12, max.iter = 1e7, {options})$beta[-1]", y)

    same = {"groups": LABELS, "alpha": LAMBDA, "standardize": "groups"}
    yield "least squares", theirs(Y, "group = group"), ours(ss.GroupLasso(**same), Y)
    logistic = theirs(BINARY, "group = group, family = 'binomial'")
    yield "logistic", logistic, ours(ss.GroupLassoClassifier(**same), BINARY)
    weights = np.sqrt(SIZES) * (np.arange(len(SIZES)) > 0)
    yield "a group 0", theirs(Y, "group = group - 1"), ours(ss.GroupLasso(**same, weights=weights), Y)


def gglasso() -> Iterator[Comparison]:
    for loss, y, estimator in ("ls", Y, ss.GroupLasso), ("logit", 2 * BINARY - 1, ss.GroupLassoClassifier):
        fit = f"gglasso(X, y, group, loss = '{loss}', lambda = lambda, eps = 1e-16)"
        yield loss, in_r("gglasso", f"{fit}$beta", y), ours(estimator(LABELS, LAMBDA, standardize=False), y)


IN_PYTHON = (adelie, celer, skglm, sklearn, sksurv)
IN_R = (glmnet, grpreg, gglasso)


def r_has(package: str) -> bool:
    probe = [RSCRIPT, "-e", f"quit(status = !nzchar(system.file(package = '{package}')))"]
    return shutil.which(RSCRIPT) is not None and subprocess.run(probe, capture_output=True).returncode == 0


def main() -> None:
    differences = []

    def rows() -> Iterator[list[str]]:
        for comparisons in (*IN_PYTHON, *IN_R):
            package = comparisons.__name__
            if sys.argv[1:] and package not in sys.argv:
                continue
            if not (r_has(package) if comparisons in IN_R else find_spec(package)):
                yield [package, "", "not installed"]
                continue
            for case, theirs, here in comparisons():
                differences.append(np.abs(theirs.ravel() - here.ravel()).max() / np.abs(theirs).max())
                yield [package, case, f"{differences[-1]:.0e}" + ", MISSED" * (not differences[-1] <= MAX_DIFFERENCE)]

    table(["Package", "Case", "Difference"], rows())
    sys.exit(int(not all(difference <= MAX_DIFFERENCE for difference in differences)))


if __name__ == "__main__":
    main()
