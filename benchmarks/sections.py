"""The sections of `solvers.py`. Each races its cells, and adds its lines to the summary."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

import corners
import estimators
import hard_cells
import ordinary_cells
import peers
import search
import structsparse as ss
import targets
from harness import duration, race, versus
from libraries import OURS, PEERS, installed, library
from matches import Duel, Match, Ratio, accurate
from scoreboard import DUEL_HEADER, MEMORY_HEADER, Row, Scoreboard, error_text
from search import ACCURACY, Contest, Patience
from workloads import Cell, Workload, by_columns

Cells = Mapping[str, Cell]

THOROUGH = Patience()
BRISK = Patience(multiple=10, shortest=0, longest=6, stops=1, turns=0.2, long_run=search.SHORT_RUN)

# The other libraries are slower on these cells, and take part only when they are asked for.
ORDINARY_PEERS = ("adelie", "glmnet", "sklearn", "celer")
HARD_PEERS = ("adelie", "glmnet", "sklearn", "sparsegl")
EQUAL_GRID = 1e-2  # of alpha_max
WARM_UP_TOL = 1e-3
KERNELS = ordinary_cells.KERNELS | hard_cells.KERNELS
LOW_RANK = [name for name in KERNELS if name != "full_rank_kernels"]
LARGE_PATHS = {
    name: (ordinary_cells.LARGE | ordinary_cells.ORDINARY)[name]
    for name in (
        "large_wide",
        "large_sparse",
        "large_logistic",
        "wide_groups",
        "tall_logistic_groups",
        "genotypes_lasso",
    )
}


@dataclass
class Race:
    """One run of a section, as the command line asks for it."""

    cells: Cells
    names: Sequence[str]  # of the cells to run
    patience: Patience
    seed: int
    data: Path | None
    task: str | None
    libraries: Sequence[str] | None
    board: Scoreboard

    def make(self, name: str) -> Workload:
        return self.cells[name].make(self.seed, self.data)

    def table(self, header: Sequence[str], row: Callable[[str, Workload], Row]) -> None:
        def with_shape(name: str) -> Row:
            work = self.make(name)
            return [work.shape_text, *row(name, work)]

        self.board.table(["X", *header], self.names, with_shape)

    def times(self, *calls: Callable[[], object]) -> list[float]:
        return race(*calls, budget=self.patience.turns)

    def entrants(self, adapters: Iterable[Callable], usual: Sequence[str] = PEERS) -> list[Callable]:
        wanted = [adapter for adapter in adapters if library(adapter) in (self.libraries or usual)]
        return [adapter for adapter in wanted if installed(library(adapter))]

    def rivals(self, work: Workload, adapters: Iterable[peers.Adapter], usual: Sequence[str] = PEERS) -> list[Callable]:
        corner = work.corner()
        return search.warmed_up(self.entrants(adapters, usual), corner, corner.alphas("single"), WARM_UP_TOL)

    def duel(self, contest: Contest, ours: peers.Adapter, adapters: Iterable[peers.Adapter]) -> Duel:
        """At each library's default tolerance."""
        corner = contest.work.corner()
        ours(corner, corner.alphas("single"), None)
        return Duel.play(contest.at_default, ours, self.rivals(contest.work, adapters), self.patience)


def our_path(work: Workload, workers: int | None = None) -> partial:
    return partial(peers.structsparse, work, work.alphas("path"), None, workers)


def _task(name: str) -> str:
    return "single" if name == "full_rank_kernels" or name.endswith("_single") else "path"


def _matches(run: Race, usual: Sequence[str] = PEERS) -> None:
    """Fills the measures "equal", "our default", "defaults" and "fair defaults"."""
    board = run.board

    def row(name: str, work: Workload) -> Row:
        adapters = peers.applicable(work, _task(name))
        rivals = run.rivals(work, adapters, PEERS if work.l1_ratio else usual)
        match = Match.play(work, _task(name), rivals, run.patience)
        # A peer that was stopped has an error of NaN, and is no excuse.
        if not match.defaults.theirs.error > targets.FAIR_SUBOPTIMALITY:
            board.ratio("fair defaults", name, match.defaults.ratio)
        return [
            *board.duel("equal", name, match.equal),
            board.ratio("our default", name, Ratio.of(match.equal.theirs, match.defaults.ours)),
            *board.duel("defaults", name, match.defaults),
            error_text(match.defaults.theirs),
            board.memory(name, work, match.defaults.ours.call),
        ]

    equal = "Suboptimality 1e-6: ours", "Fastest peer", "Ratio", "Ratio with ours at its default"
    run.table([*equal, "Defaults: ours", "Fastest peer", "Ratio", "Its suboptimality", MEMORY_HEADER], row)


def _pairs(run: Race, header: Sequence[str], calls: Callable[[str, Workload], tuple[Callable, Callable]]) -> None:
    """Fills the cost "pair": the time of our first call over that of our second."""

    def row(name: str, work: Workload) -> Row:
        first, second = calls(name, work)
        numerator, denominator = run.times(first, second)
        run.board.costs["pair"][name] = ratio = numerator / denominator
        return [duration(numerator), duration(denominator), versus(ratio), run.board.memory(name, work, first)]

    run.table([*header, MEMORY_HEADER], row)


def ordinary(run: Race) -> None:
    """Paths on ordinary data, against each cell's fastest peer"""
    _matches(run, ORDINARY_PEERS)
    run.board.at_least("suboptimality 1e-6", "equal", run.cells, targets.ORDINARY)
    run.board.at_least("the same, ours at its default", "our default", run.cells, targets.ORDINARY)
    run.board.at_least("default tolerances", "defaults", run.cells, targets.ORDINARY_AT_DEFAULTS)
    run.board.at_least("100 x 50, suboptimality 1e-6", "equal", ordinary_cells.SMALL, targets.SMALL)
    run.board.at_least("100 x 50, ours at its default", "our default", ordinary_cells.SMALL, targets.SMALL)
    run.board.at_least("100 x 50, default tolerances", "defaults", ordinary_cells.SMALL)


def hard(run: Race) -> None:
    """Convex paths on real and hard data, against each cell's fastest peer"""
    _matches(run, HARD_PEERS)
    run.board.at_least("suboptimality 1e-6", "equal", run.cells, targets.HARD)
    run.board.at_least("the same, ours at its default", "our default", run.cells)
    run.board.at_least("default tolerances", "defaults", run.cells, targets.HARD_AT_DEFAULTS)
    title = f"the same, unless the peer misses {targets.FAIR_SUBOPTIMALITY:g}"
    run.board.at_least(title, "fair defaults", run.cells, targets.AGAINST_A_FAIR_DEFAULT)


def losses(run: Race) -> None:
    """Paths with the Poisson, multinomial, multi-response and Cox losses"""
    _matches(run, ["adelie", "glmnet"])
    run.board.at_least("suboptimality 1e-6", "equal", run.cells, targets.LOSSES)
    run.board.at_least("the same, ours at its default", "our default", run.cells, targets.LOSSES)
    run.board.at_least("default tolerances", "defaults", run.cells)


def tariffs(run: Race) -> None:
    """Gamma, Tweedie, negative binomial and binomial paths and single fits on a tall table of factors, against glum"""
    _matches(run)
    run.board.at_least("suboptimality 1e-6", "equal", run.cells, targets.TARIFFS)
    run.board.at_least("default tolerances", "defaults", run.cells)


def glms(run: Race) -> None:
    """Our paths with those four losses, against our Poisson path on the same design"""

    def calls(name: str, work: Workload) -> tuple[partial, partial]:
        return our_path(work), our_path(hard_cells.GLM_DESIGNS[name.split("_")[0]]("poisson").make(run.seed))

    _pairs(run, ["Path", "Poisson path", "Over the Poisson path"], calls)
    run.board.at_most("time over that of the Poisson loss", "pair", run.cells, targets.GLM_OVER_POISSON)


def gap(run: Race) -> None:
    """Paths and single fits at a duality gap of 1e-6"""

    def row(task: str, name: str, work: Workload) -> Row:
        contest = Contest(work, work.alphas(task))

        def enter(adapter: peers.Adapter, limit: float) -> search.Run:
            if library(adapter) == OURS:
                return accurate(contest.at_loosest(adapter, loosest=search.GAP_DECADE))
            return contest.at_loosest(adapter, limit, stops=run.patience.stops)

        rivals = run.rivals(work, peers.applicable(work, task), ["adelie"])
        duel = Duel.play(enter, peers.structsparse, rivals, run.patience)
        return [task, *run.board.duel(task, name, duel), run.board.memory(name, work, duel.ours.call)]

    for task in [run.task] if run.task else targets.GAP:
        run.table(["Task", *DUEL_HEADER, MEMORY_HEADER], partial(row, task))
        run.board.at_least(f"generated data, {task}", task, ordinary_cells.LARGE, targets.GAP[task])
        run.board.at_least(f"real data, {task}", task, ordinary_cells.REAL)


def concave(run: Race) -> None:
    """Paths with MCP and SCAD on orthonormal groups, at each library's default tolerance"""

    def row(name: str, work: Workload) -> Row:
        contest = Contest.on_objective(work, work.alphas("path"))
        duel = run.duel(contest, peers.structsparse, peers.applicable(work, "path"))
        excess = ""
        if duel.theirs.finished:
            differences = duel.theirs.figures - duel.ours.figures
            fitted = np.isfinite(differences)
            excess = f"{differences[fitted].mean():.0e}" + ("" if fitted.all() else f" (on {fitted.sum()} alphas)")
        return [*run.board.duel("defaults", name, duel), excess, run.board.memory(name, work, duel.ours.call)]

    run.table([*DUEL_HEADER, "Its mean objective less ours", MEMORY_HEADER], row)
    run.board.at_least("MCP and SCAD", "defaults", run.cells, targets.CONCAVE)


def subsets(run: Race) -> None:
    """max_groups against abess"""
    board = run.board

    def row(name: str, work: Workload) -> Row:
        duel = run.duel(Contest.on_objective(work, np.zeros(1)), estimators.structsparse_subset, [estimators.abess])
        if duel.theirs.finished:
            board.costs["loss"][name] = duel.ours.error - duel.theirs.error
        method = estimators.best_subset(work).search
        (swaps,) = run.times(partial(estimators.best_subset, work, max_iter=1))
        board.costs["lost"][name] = 0.0 if method == "exact" else max(duel.ours.seconds - swaps, 0.0)
        both_losses = [error_text(side, ".5f") for side in (duel.ours, duel.theirs)]
        memory = board.memory(name, work, duel.ours.call)
        return [*board.duel("defaults", name, duel), *both_losses, method, duration(swaps), memory]

    run.table([*DUEL_HEADER, "Our loss", "Its loss", "Our search", "Our swaps alone", MEMORY_HEADER], row)
    board.at_least("wide", "defaults", hard_cells.WIDE_SUBSETS, targets.WIDE_SUBSETS)
    board.at_least("all", "defaults", run.cells)
    board.at_most("our loss less the peer's", "loss", run.cells, ACCURACY, unit="")
    board.at_most("lost to a search that proves nothing", "lost", run.cells, targets.FRUITLESS_SEARCH, unit=" s")


def kernels(run: Race) -> None:
    """Kernels, against adelie on their factors: 20 alphas at low rank, one at full rank"""
    _matches(run)
    run.board.at_least("low rank, suboptimality 1e-6", "equal", LOW_RANK, targets.LOW_RANK_KERNELS)
    run.board.at_least("low rank, default tolerances", "defaults", LOW_RANK, targets.LOW_RANK_KERNELS)


def tree(run: Race) -> None:
    """A path of 20 alphas with the norm of a binary tree, against SPAMS"""
    _matches(run)
    run.board.at_least("suboptimality 1e-6", "equal", run.cells)
    run.board.at_least("default tolerances", "defaults", run.cells)


def sparse_groups(run: Race) -> None:
    """The sparse group Lasso's path, against our plain group path and against its peer"""
    header = "Sparse groups", "Plain groups", "Sparse over plain"
    _pairs(run, header, lambda name, work: (our_path(work), our_path(replace(work, l1_ratio=0.0))))
    _matches(run)
    run.board.at_most("sparse over plain", "pair", run.cells, targets.SPARSE_OVER_PLAIN)
    run.board.at_least("suboptimality 1e-6", "equal", run.cells, targets.SPARSE_GROUPS)
    run.board.at_least("the same, ours at its default", "our default", run.cells, targets.SPARSE_GROUPS)


def _cross_validations(run: Race, eps: float | None) -> None:
    def row(name: str, work: Workload) -> Row:
        def enter(adapter: estimators.CrossValidator, limit: float) -> search.Run:
            # There is no common optimum, so the judge's figure is the alpha chosen.
            return search.attempt(partial(adapter, work, eps), lambda choice: np.array([choice()]), limit)

        corner = work.corner()
        estimators.structsparse_cv(corner, eps)
        rivals = search.warmed_up(run.entrants(estimators.cross_validators(work)), corner, eps)
        duel = Duel.play(enter, estimators.structsparse_cv, rivals, run.patience)
        alphas = [error_text(side, ".2g") for side in (duel.ours, duel.theirs)]
        return [*run.board.duel("defaults", name, duel), *alphas, run.board.memory(name, work, duel.ours.call)]

    run.table([*DUEL_HEADER, "Our alpha", "Its alpha", MEMORY_HEADER], row)


def cv_on_own_grids(run: Race) -> None:
    """Five-fold cross-validation at each library's defaults, grids included"""
    _cross_validations(run, None)
    run.board.at_least("cross-validation", "defaults", run.cells, targets.CV_ON_OWN_GRIDS)


def cv_on_equal_grids(run: Race) -> None:
    """Five-fold cross-validation on real data, mostly from tables, with 100 alphas down to alpha_max / 100"""
    _cross_validations(run, EQUAL_GRID)
    run.board.at_least("cross-validation", "defaults", run.cells, targets.CV_ON_EQUAL_GRIDS)


def fits(run: Race) -> None:
    """One fit of each library's Lasso estimator, at its default tolerance"""

    def row(name: str, work: Workload) -> Row:
        contest = Contest.on_suboptimality(work, work.alphas("single"))
        duel = run.duel(contest, estimators.structsparse_fit, estimators.FITTERS)
        memory = run.board.memory(name, work, accurate(duel.ours).call)
        return [*run.board.duel("defaults", name, duel), error_text(duel.theirs), memory]

    run.table([*DUEL_HEADER, "Its suboptimality", MEMORY_HEADER], row)
    run.board.at_least("one fit", "defaults", run.cells, targets.ONE_FIT)


def _variant(name: str, work: Workload) -> Callable[[], ss.Path]:
    return lambda: ss.path(**work.arguments() | hard_cells.VARIANTS[name](work.X.shape[1]))


def plain(run: Race) -> None:
    """Default paths that have no peer, against our own Lasso or group Lasso on the same data"""
    header = "Path", "Plain path", "Over the plain path"
    _pairs(run, header, lambda name, work: (_variant(name, work), lambda: ss.path(**work.arguments())))
    run.board.at_most("Wedge, q = 1.5 and overlapping sums", "pair", hard_cells.PROXIMAL, targets.PROXIMAL_OVER_PLAIN)


def growth(run: Race) -> None:
    """Our paths at ten times the size of the groups, or the number of classes"""

    def calls(name: str, work: Workload) -> tuple[partial, partial]:
        return our_path(work), our_path(hard_cells.BEFORE_GROWTH[name].make(run.seed))

    _pairs(run, ["After", "Before", "After over before"], calls)
    run.board.at_most("time, for ten times the work of a pass", "pair", run.cells, hard_cells.GROWTH)


def layout(run: Race) -> None:
    """Our paths in C order or CSR, against the same data in F order or CSC"""
    header = "By rows", "By columns", "Rows over columns"
    _pairs(run, header, lambda name, work: (our_path(work), our_path(replace(work, X=by_columns(work.X)))))
    run.board.at_most("rows over columns", "pair", run.cells, targets.ROWS_OVER_COLUMNS)


def _on_workers(count: int, name: str, work: Workload) -> partial:
    return our_path(work, count) if name in LARGE_PATHS else partial(estimators.structsparse_cv, work, None, count)


def workers(run: Race) -> None:
    """Two workers against one, on large paths and cross-validation"""

    def row(name: str, work: Workload) -> Row:
        one, two = race(*(_on_workers(count, name, work) for count in (1, 2)), budget=2 * run.patience.turns)
        return [duration(one), duration(two), run.board.ratio("workers", name, Ratio(one / two))]

    run.table(["One worker", "Two workers", "Ratio"], row)
    run.board.at_least("large paths", "workers", LARGE_PATHS, targets.WORKERS["path"])
    run.board.at_least("cross-validation", "workers", ordinary_cells.CROSS_VALIDATION, targets.WORKERS["cv"])


def _at_default(name: str, work: Workload) -> partial:
    return partial(peers.structsparse, work, work.alphas(_task(name)), None)


def _one_fit(name: str, work: Workload) -> partial:
    return partial(estimators.structsparse_fit, work, work.alphas("single"), None)


def _on_grid(eps: float | None, name: str, work: Workload) -> partial:
    return partial(estimators.structsparse_cv, work, eps)


@dataclass(frozen=True)
class Section:
    play: Callable[[Race], None]
    cells: Cells
    patience: Patience = THOROUGH
    our_call: Callable[[str, Workload], Callable[[], object]] = _at_default

    def play_alone(self, run: Race) -> None:
        """Times only our call at its defaults, so that a profile shows little else."""
        run.table(["Ours"], lambda name, work: [duration(*run.times(self.our_call(name, work)))])


SECTIONS = {
    "ordinary": Section(ordinary, ordinary_cells.ORDINARY),
    "hard": Section(hard, hard_cells.PATHS, BRISK),
    "losses": Section(losses, ordinary_cells.LOSSES, replace(THOROUGH, multiple=4)),
    "tariffs": Section(tariffs, hard_cells.TARIFFS, BRISK),
    "glms": Section(glms, hard_cells.GLM_COSTS),
    "corners": Section(corners.corners, corners.CELLS, our_call=lambda _, work: corners.our_fit(work)),
    "gap": Section(gap, ordinary_cells.LARGE | ordinary_cells.REAL, replace(THOROUGH, multiple=30)),
    "concave": Section(concave, hard_cells.CONCAVE),
    "max-groups": Section(subsets, hard_cells.SUBSETS, our_call=lambda _, work: partial(estimators.best_subset, work)),
    "kernels": Section(kernels, KERNELS),
    "tree": Section(tree, hard_cells.TREES),
    "sparse-groups": Section(sparse_groups, ordinary_cells.SPARSE_GROUP),
    "cv": Section(cv_on_own_grids, ordinary_cells.CROSS_VALIDATION, our_call=partial(_on_grid, None)),
    "cv-real": Section(cv_on_equal_grids, hard_cells.CROSS_VALIDATION, BRISK, partial(_on_grid, EQUAL_GRID)),
    "fits": Section(fits, hard_cells.FITS, our_call=_one_fit),
    "plain": Section(plain, hard_cells.PLAIN, our_call=_variant),
    "growth": Section(growth, hard_cells.AFTER_GROWTH),
    "layout": Section(layout, ordinary_cells.ORDINARY),
    "workers": Section(workers, LARGE_PATHS | ordinary_cells.CROSS_VALIDATION, our_call=partial(_on_workers, 2)),
}
