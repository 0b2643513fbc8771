"""Single fits of the exact hinge and quantile losses, beside Clarabel and R's quantreg.

Clarabel is timed without cvxpy's compilation. Every objective is computed here, and compared with our dual point's.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.signal import lfilter

import structsparse as ss
import targets
from harness import SelfTimed, duration, timed
from matches import Ratio
from r_session import SESSION
from scoreboard import Row
from workloads import Cell, Workload, starts_of

if TYPE_CHECKING:
    from sections import Race

TOL = 1e-6
SHARE = 0.1  # of alpha_max
NEIGHBOURS = 0.5  # their correlation
TALL = 5000  # rows, from which quantreg is to be beaten
MAX_CLARABEL_ROWS = 10_000
MEDIAN = ss.losses.Quantile(0.5)
Loss = str | ss.losses.Quantile
Peer = Callable[[], SelfTimed]  # its result is the intercept, followed by the coefficients


def generated(n: int, d: int, loss: Loss, size: int = 1, has_ties: bool = False) -> Cell:
    def build(seed: int) -> Workload:
        rng = np.random.default_rng(seed)
        X = lfilter([(1 - NEIGHBOURS**2) ** 0.5], [1, -NEIGHBOURS], rng.standard_normal((n, d)))
        if has_ties:
            X = np.digitize(X, [0.5, 1.5]).astype(float)
        signal = X[:, :10] @ rng.choice([-1.0, 1.0], 10)
        y = rng.poisson(np.exp(0.5 + 0.3 * signal)).astype(float) if has_ties else signal + rng.standard_t(3, n)
        y = np.sign(y - 0.5) if loss == "hinge" else y
        return Workload(np.ascontiguousarray(X), y, np.arange(0, d + 1, size), loss, single_alpha=SHARE)

    return Cell(build)


def real(name: str, loss: Loss, has_groups: bool = False) -> Cell:
    def build(path: Path) -> Workload:
        file = np.load(path)
        X, y = file["X"][:, np.argsort(file["groups"], kind="stable")], file["y"].astype(float)
        X = (X - X.mean(0)) / np.where(X.std(0), X.std(0), 1)
        starts = starts_of(np.bincount(file["groups"])) if has_groups else np.arange(X.shape[1] + 1)
        return Workload(np.ascontiguousarray(X), 2 * y - 1 if loss == "hinge" else y, starts, loss, single_alpha=SHARE)

    return Cell(build, f"{name}.npz")


CELLS = {
    "median_small": generated(200, 60, MEDIAN),
    "decile_wide": generated(100, 1000, ss.losses.Quantile(0.9)),
    "median_tall": generated(5000, 50, MEDIAN),
    "median_very_tall": generated(100_000, 50, MEDIAN),
    "median_ties": generated(1000, 100, MEDIAN, has_ties=True),
    "median_wide_groups": generated(200, 1000, MEDIAN, 5),
    "median_bardet": real("bardet", MEDIAN, has_groups=True),
    "hinge_wide": generated(200, 1000, "hinge"),
    "hinge_groups": generated(2000, 100, "hinge", 5),
    "hinge_spambase": real("spambase", "hinge"),
    "hinge_krvskp": real("krvskp", "hinge"),
}


def lowest_slopes(work: Workload) -> np.ndarray:
    """A row's loss is the largest u * (y - f), for u from this to one more."""
    return np.minimum(work.y, 0) if work.loss == "hinge" else np.full(len(work.y), work.loss.tau - 1)


def objective(work: Workload, alpha: float, model: np.ndarray) -> float:
    errors = work.y - work.X @ model[1:] - model[0]
    loss = np.mean(lowest_slopes(work) * errors + np.maximum(errors, 0))
    return loss + alpha * ss.norm(model[1:], work.structure())


def our_fit(work: Workload) -> Callable[[], ss.Fit]:
    return partial(ss.solve, **work.arguments(), alpha=work.alphas("single")[0], tol=TOL)


def clarabel(work: Workload, alpha: float) -> Peer:
    import cvxpy as cp

    model = cp.Variable(work.X.shape[1] + 1)
    coef = model[1:]
    errors = work.y - work.X @ coef - model[0]
    if work.loss == "hinge":
        losses = cp.pos(cp.multiply(work.y, errors))
    else:
        losses = cp.abs(errors) / 2 + (work.loss.tau - 0.5) * errors
    norm = cp.norm1(coef)
    if not work.is_lasso:  # the groups have one size
        norm = work.weights @ cp.norm(cp.reshape(coef, (len(work.sizes), -1), "C"), 2, axis=1)
    problem = cp.Problem(cp.Minimize(cp.mean(losses) + alpha * norm))
    data, chain, inverse = problem.get_problem_data("CLARABEL", solver_opts={})

    def call() -> SelfTimed:
        seconds, found = timed(partial(chain.solve_via_data, problem, data))
        problem.unpack_results(found, chain, inverse)
        return SelfTimed(seconds, model.value)

    return call


def quantreg(work: Workload, alpha: float) -> Peer:
    return lambda: SelfTimed(*SESSION.run("quantreg", work, None, {"tau": work.loss.tau, "alpha": alpha}))


def corners(run: "Race") -> None:
    """The exact hinge and quantile losses: one fit to a gap of 1e-6, at a tenth of alpha_max"""
    tall = set()

    def row(name: str, work: Workload) -> Row:
        (alpha,), n = work.alphas("single"), len(work.y)
        ours = our_fit(work)
        fit = ours()
        feasible = min(1, alpha / ss.dual_norm(work.X.T @ fit.dual / n, work.structure()))
        lower, null = feasible * fit.dual @ work.y / n, fit.null_deviance / 2 / n
        peers = {"Clarabel": clarabel(work, alpha)} if n <= MAX_CLARABEL_ROWS else {}
        if work.is_lasso and work.loss != "hinge" and "quantreg" in SESSION.packages:
            peers["quantreg"] = quantreg(work, alpha)
        models = {"ours": np.append(fit.intercept, fit.coef)}

        def keeping(peer: str) -> SelfTimed:
            found = peers[peer]()
            models[peer] = found.result
            return found

        seconds, *theirs = run.times(ours, *(partial(keeping, peer) for peer in peers))
        excess = {who: (objective(work, alpha, model) - lower) / null for who, model in models.items()}
        if excess["ours"] > 1.01 * TOL or max(excess.values()) > 2 * TOL:
            raise RuntimeError(f"the objectives exceed our lower bound by {excess}")
        ratios = {
            peer: run.board.ratio(peer, name, Ratio(each / seconds)) for peer, each in zip(peers, theirs, strict=True)
        }
        tall.update([name] if n >= TALL else [])
        return [duration(seconds), ratios.get("Clarabel", ""), ratios.get("quantreg", "")]

    run.table(["Ours", "Clarabel", "quantreg"], row)
    run.board.at_least("Clarabel", "Clarabel", run.cells, targets.CORNERS)
    run.board.at_least(f"quantreg, from {TALL} rows", "quantreg", tall, targets.CORNERS)
