"""The solver beside its peers and its targets, on one thread, with accuracy judged by `referee`.

A ratio is the other's time over ours, unless its column says otherwise. ">" marks a lower limit: no peer was
accurate by then. Tolerances and targets are in brackets. glmnet takes part if $RSCRIPT, or Rscript, has it.
"""

from harness import duration, peak_megabytes, race, table, timed, versus  # isort: skip

import argparse
import math
import statistics
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import peers
import r_session
import search
import workloads
from search import ACCURACY, Contest, Run, fastest, finalists, take_turns
from workloads import Workload

ORDINARY_TARGET = 2.5
WORST_CELL_TARGET = 1
DEFAULTS_TARGET = 1
SMALL_TARGET = 1.5
GAP_TARGETS = {"path": 8, "single": 4}
LAYOUT_TARGET = 1.25  # at most
CV_TARGET = 1.5
PLAIN_GROUPS_TARGET = 2  # at most
SKGLM_TARGET = 10
LOW_RANK_TARGET = 0.8
WORKERS_TARGETS = {"path": 1.3, "cv": 1.7}
MEMORY_FLOOR = 64  # MB
MEMORY_SHARE = 1.2  # of X
MEMORY_WITH_OVERLAP = 32  # MB

# A peer is given up at this multiple of our time, which is well past the targets; but not within a second.
PATIENCE = 15
PATIENCE_ON_GAP = 30
MIN_PATIENCE = 1.0

ORDINARY_PEERS = ("adelie", "glmnet", "sklearn", "celer")
LARGE_PATHS = ("a", "d", "f", "wide", "tall_logit", "geno_lasso")
QUICK = {
    *workloads.SMALL,
    *("wide", "tall_logit_lasso", "tall_lasso", "equi5", "onehot", "text_logit_lasso"),
    *("b", "c", "bardet", "cv_wide", "cv_wide_lasso", "sparse_group", "low_rank_kernels"),
}

Row = list[str]


@dataclass(frozen=True)
class Ratio:
    value: float
    lower_limit: bool = False

    @classmethod
    def of(cls, theirs: Run, ours: Run) -> "Ratio":
        return cls(theirs.seconds / ours.seconds, theirs.lower_limit)

    def text(self, target: float | None = None) -> str:
        return ">" * self.lower_limit + versus(self.value, target)


def geometric_mean(ratios: Collection[Ratio]) -> Ratio:
    mean = statistics.geometric_mean(ratio.value for ratio in ratios)
    return Ratio(mean, any(ratio.lower_limit for ratio in ratios))


def at_most(ratio: float, target: float) -> str:
    return f"{versus(ratio)} (at most {target:g}x{'' if ratio <= target else ', MISSED'})"


@dataclass
class Summary:
    """A line under a table, over those of `cells` that were run."""

    title: str
    cells: Collection[str]
    ratios: dict[str, Ratio]
    target: float | None = None
    worst_target: float | None = None

    def rows(self) -> Iterator[Row]:
        if ratios := {name: ratio for name, ratio in self.ratios.items() if name in self.cells}:
            worst = min(ratios, key=lambda name: ratios[name].value)
            mean = geometric_mean(ratios.values()).text(self.target)
            count = f"{len(ratios)} of {len(self.cells)}"
            yield [self.title, count, mean, f"{ratios[worst].text(self.worst_target)}, {worst}"]


def summarise(*summaries: Summary) -> None:
    header = ["Summary", "Cells", "Geometric mean (target)", "Worst cell (target)"]
    table(header, (row for summary in summaries for row in summary.rows()))


def ours_text(run: Run) -> str:
    return duration(run.seconds) + ("" if run.tol is None else f" ({run.tol:.0e})")


def peer_text(run: Run) -> str:
    if run.lower_limit:
        return f">{duration(run.seconds)}"
    return f"{duration(run.seconds)} ({run.name}{'' if run.tol is None else f', {run.tol:.0e}'})"


def memory_text(work: Workload, run: Run) -> str:
    """The peak includes the result, which the target leaves out."""
    target = MEMORY_WITH_OVERLAP if work.members is not None else max(MEMORY_FLOOR, MEMORY_SHARE * work.megabytes)
    peak = peak_megabytes(run.call)
    return f"{peak:.0f} ({target:.0f}{'' if peak <= target else ', MISSED'})"


def cap(ours: Run, patience: float = PATIENCE) -> float:
    return max(MIN_PATIENCE, patience * ours.seconds)


def accurate(ours: Run) -> Run:
    if not ours.error <= ACCURACY:
        raise RuntimeError(f"structsparse did not reach {ACCURACY:g}: the referee found {ours.error:.1e}")
    return ours


@dataclass
class Selection:
    """What the command line asks for."""

    cells: Sequence[str]
    quick: bool
    seed: int
    data: Path | None
    task: str | None
    libraries: Sequence[str] | None

    def among(self, names: Collection[str]) -> list[str]:
        wanted = self.cells or (QUICK if self.quick else names)
        return [name for name in names if name in wanted and (self.data or name not in workloads.REAL)]

    def make(self, name: str) -> Workload:
        return workloads.make(name, self.seed, self.data)

    def rivals(self, work: Workload, task: str, usual: Sequence[str] = peers.LIBRARIES) -> list[Callable]:
        adapters = peers.cross_validators(work) if task == "cv" else peers.applicable(work, task)
        chosen = [adapter for adapter in adapters if peers.library(adapter) in (self.libraries or usual)]
        return search.warmed_up(chosen, work, task)


@dataclass
class Match:
    """One cell, at equal suboptimality and at each library's default tolerance."""

    work: Workload
    ours: Run
    theirs: Run
    our_default: Run
    their_default: Run

    HEADER = (
        *("Cell", "Suboptimality 1e-6: ours", "Fastest peer", "Ratio", "Ratio with ours at its default"),
        *("Defaults: ours", "Fastest peer", "Its suboptimality", "Ratio", "Peak MB (target)"),
    )

    @classmethod
    def play(cls, work: Workload, task: str, rivals: Sequence[peers.Adapter]) -> "Match":
        contest = Contest.on_suboptimality(work, work.alphas(task))
        our_default = accurate(contest.at_default(peers.structsparse, math.inf))
        ours = accurate(contest.at_loosest(peers.structsparse))
        their_defaults = finalists(rivals, contest.at_default, cap(our_default))
        leader = fastest(their_defaults).call.func
        theirs = finalists(sorted(rivals, key=lambda rival: rival is not leader), contest.at_loosest, cap(our_default))
        take_turns(ours, *theirs, our_default, *their_defaults)
        return cls(work, ours, fastest(theirs), our_default, fastest(their_defaults))

    @property
    def at_equal_accuracy(self) -> Ratio:
        return Ratio.of(self.theirs, self.ours)

    @property
    def with_our_default(self) -> Ratio:
        return Ratio.of(self.theirs, self.our_default)

    @property
    def at_defaults(self) -> Ratio:
        return Ratio.of(self.their_default, self.our_default)

    def row(self, name: str, target: float | None = None) -> Row:
        error = f"{self.their_default.error:.0e}" if self.their_default.finished else ""
        return [
            *(name, ours_text(self.ours), peer_text(self.theirs)),
            *(self.at_equal_accuracy.text(target), self.with_our_default.text(target)),
            *(ours_text(self.our_default), peer_text(self.their_default), error, self.at_defaults.text()),
            memory_text(self.work, self.our_default),
        ]


def ordinary(selection: Selection, names: list[str]) -> None:
    """Paths on ordinary data, against each cell's fastest peer"""
    equal: dict[str, Ratio] = {}
    our_default: dict[str, Ratio] = {}
    defaults: dict[str, Ratio] = {}

    def row(name: str) -> Row:
        work = selection.make(name)
        match = Match.play(work, "path", selection.rivals(work, "path", ORDINARY_PEERS))
        equal[name] = match.at_equal_accuracy
        our_default[name] = match.with_our_default
        defaults[name] = match.at_defaults
        return match.row(name)

    table(Match.HEADER, map(row, names))
    cells = workloads.ORDINARY
    summarise(
        Summary("suboptimality 1e-6", cells, equal, ORDINARY_TARGET, WORST_CELL_TARGET),
        Summary("the same, ours at its default", cells, our_default, ORDINARY_TARGET, WORST_CELL_TARGET),
        Summary("default tolerances", cells, defaults, DEFAULTS_TARGET),
        Summary("100 x 50, suboptimality 1e-6", workloads.SMALL, equal, SMALL_TARGET),
        Summary("100 x 50, ours at its default", workloads.SMALL, our_default, SMALL_TARGET),
        Summary("100 x 50, default tolerances", workloads.SMALL, defaults),
    )


def gap(selection: Selection, names: list[str]) -> None:
    """Paths and single fits at a duality gap of 1e-6"""
    ratios: dict[str, dict[str, Ratio]] = {task: {} for task in GAP_TARGETS if selection.task in (None, task)}
    default_decade = round(-math.log10(ACCURACY))

    def rows() -> Iterator[Row]:
        for name in names:
            work = selection.make(name)
            for task in ratios:
                contest = Contest(work, work.alphas(task))
                ours = accurate(contest.at_loosest(peers.structsparse, loosest=default_decade))
                rivals = selection.rivals(work, task, ["adelie"])
                theirs = finalists(rivals, contest.at_loosest, cap(ours, PATIENCE_ON_GAP))
                take_turns(ours, *theirs)
                ratios[task][name] = ratio = Ratio.of(fastest(theirs), ours)
                cell = f"{name} {workloads.SYNTHETIC.get(name, '')}".strip()
                yield [cell, task, ours_text(ours), peer_text(fastest(theirs)), ratio.text(), memory_text(work, ours)]

    table(["Cell", "Task", "Ours", "Fastest peer", "Ratio", "Peak MB (target)"], rows())
    summarise(
        *(Summary(f"a to g, {task}", workloads.SYNTHETIC, ratios[task], GAP_TARGETS[task]) for task in ratios),
        *(Summary(f"real data, {task}", workloads.REAL, ratios[task]) for task in ratios),
    )


def our_path(work: Workload, workers: int | None = None) -> partial:
    return partial(peers.structsparse, work, work.alphas("path"), None, workers)


def layout(selection: Selection, names: list[str]) -> None:
    """Our paths in C order or CSR, against the same data in F order or CSC"""
    ratios: dict[str, float] = {}

    def row(name: str) -> Row:
        work = selection.make(name)
        twin = replace(work, X=workloads.by_columns(work.X))
        by_rows, by_columns = race(our_path(work), our_path(twin), budget=search.RACE_BUDGET)
        ratios[name] = by_rows / by_columns
        return [name, duration(by_rows), duration(by_columns), versus(ratios[name])]

    table(["Cell", "By rows", "By columns", "Rows over columns"], map(row, names))
    worst = max(ratios, key=ratios.get)
    count = f"{len(ratios)} of {len(workloads.ORDINARY)}"
    mean = versus(statistics.geometric_mean(ratios.values()))
    summary = ["rows over columns", count, mean, f"{at_most(ratios[worst], LAYOUT_TARGET)}, {worst}"]
    table(["Summary", "Cells", "Geometric mean", "Worst cell (target)"], [summary])


def cross_validation(selection: Selection, names: list[str]) -> None:
    """Five-fold cross-validation at each library's defaults, grids included"""
    ratios: dict[str, Ratio] = {}

    def row(name: str) -> Row:
        work = selection.make(name)

        def enter(adapter: peers.CrossValidator, limit: float) -> Run:
            # There is no common optimum, so the judge's figure is the alpha chosen.
            return search.attempt(partial(adapter, work), lambda alpha: alpha / work.alpha_max, limit)

        peers.structsparse_cv(work.corner())
        ours = enter(peers.structsparse_cv, math.inf)
        rivals = finalists(selection.rivals(work, "cv"), enter, cap(ours))
        take_turns(ours, *rivals)
        theirs = fastest(rivals)
        ratios[name] = Ratio.of(theirs, ours)
        alphas = ", ".join(f"{run.error:.2g}" for run in (ours, theirs) if run.finished)
        return [name, ours_text(ours), peer_text(theirs), ratios[name].text(), alphas, memory_text(work, ours)]

    header = ["Cell", "Ours", "Fastest peer", "Ratio", "Alpha chosen / alpha_max: ours, its", "Peak MB (target)"]
    table(header, map(row, names))
    summarise(Summary("cross-validation", workloads.CROSS_VALIDATION, ratios, CV_TARGET))


def sparse_groups(selection: Selection, names: list[str]) -> None:
    """The sparse group Lasso's path, against our plain group path and against skglm"""

    def against_plain(name: str) -> Row:
        work = selection.make(name)
        mixed, plain = race(our_path(work), our_path(replace(work, l1_ratio=0.0)), budget=search.RACE_BUDGET)
        return [name, duration(mixed), duration(plain), at_most(mixed / plain, PLAIN_GROUPS_TARGET)]

    def against_skglm(name: str) -> Row:
        work = selection.make(name)
        return Match.play(work, "path", selection.rivals(work, "path")).row(name, SKGLM_TARGET)

    table(["Cell", "Sparse groups", "Plain groups", "Sparse over plain (target)"], map(against_plain, names))
    table(Match.HEADER, map(against_skglm, names))


def kernels(selection: Selection, names: list[str]) -> None:
    """20 kernels on 500 rows, against adelie on their factors: 20 alphas at low rank, one at full rank"""

    def row(name: str) -> Row:
        work = selection.make(name)
        task, target = ("path", LOW_RANK_TARGET) if name == "low_rank_kernels" else ("single", None)
        return Match.play(work, task, selection.rivals(work, task)).row(name, target)

    table(Match.HEADER, map(row, names))


def workers(selection: Selection, names: list[str]) -> None:
    """Two workers against one, on large paths and cross-validation"""
    ratios: dict[str, Ratio] = {}

    def row(name: str) -> Row:
        work = selection.make(name)
        if name in LARGE_PATHS:
            calls = [our_path(work, count) for count in (1, 2)]
        else:
            calls = [partial(peers.structsparse_cv, work, count) for count in (1, 2)]
        one, two = race(*calls, budget=2 * search.RACE_BUDGET)
        ratios[name] = Ratio(one / two)
        return [name, duration(one), duration(two), ratios[name].text()]

    table(["Cell", "One worker", "Two workers", "Ratio"], map(row, names))
    summarise(
        Summary("large paths", LARGE_PATHS, ratios, WORKERS_TARGETS["path"]),
        Summary("cross-validation", workloads.CROSS_VALIDATION, ratios, WORKERS_TARGETS["cv"]),
    )


SECTIONS = {
    "ordinary": (ordinary, [*workloads.ORDINARY]),
    "gap": (gap, [*workloads.SYNTHETIC, *workloads.REAL]),
    "layout": (layout, [*workloads.ORDINARY]),
    "cv": (cross_validation, [*workloads.CROSS_VALIDATION]),
    "sparse-groups": (sparse_groups, [*workloads.SPARSE_GROUP]),
    "kernels": (kernels, [*workloads.KERNEL_WIDTHS]),
    "workers": (workers, [*LARGE_PATHS, *workloads.CROSS_VALIDATION]),
}


def command_line() -> tuple[Selection, list[str]]:
    known = list(dict.fromkeys(name for _, names in SECTIONS.values() for name in names))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", help=f"run only these of: {', '.join(known)}")
    parser.add_argument("--section", action="append", choices=SECTIONS, help="run only this; may be repeated")
    parser.add_argument("--quick", action="store_true", help="a few cells of each section")
    parser.add_argument("--seed", type=int, default=0, help="changes the generated data")
    parser.add_argument("--data", type=Path, help="a folder with p53.npz, bardet.npz and adult.npz")
    parser.add_argument("--task", choices=GAP_TARGETS, help="in the gap section, run only this")
    peer_help = "race this in place of a section's usual peers; may be repeated"
    parser.add_argument("--peer", action="append", choices=[*peers.LIBRARIES, "all"], help=peer_help)
    options = parser.parse_intermixed_args()
    libraries = peers.LIBRARIES if "all" in (options.peer or ()) else options.peer
    selection = Selection(options.cells, options.quick, options.seed, options.data, options.task, libraries)
    sections = [section for section in options.section or SECTIONS if selection.among(SECTIONS[section][1])]
    for name in options.cells:
        if name in workloads.REAL and not options.data:
            parser.error(f"{name} needs --data")
        if not any(name in SECTIONS[section][1] for section in sections):
            parser.error(f"{name} is not a cell of the sections to run")
    return selection, sections


def main() -> None:
    selection, sections = command_line()
    warnings.simplefilter("ignore")
    print(f"Seed {selection.seed}, {'with' if r_session.available() else 'WITHOUT'} glmnet.")
    for section in sections:
        run, names = SECTIONS[section]
        print(f"\n## {run.__doc__}", flush=True)
        seconds, _ = timed(partial(run, selection, selection.among(names)))
        print(f"\nThis section took {seconds:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
