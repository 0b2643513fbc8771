"""The table of a section, and the summary under it."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

import targets
from harness import duration, extra_megabytes, table, versus
from matches import Duel, Ratio
from search import NoPeerError, Run
from targets import Target
from workloads import Workload

Row = list[str]

DUEL_HEADER = ("Ours", "Fastest peer", "Ratio")
MEMORY_HEADER = "Extra MB (target)"


def ratio_text(ratio: Ratio, target: float | None = None) -> str:
    text = versus(ratio.value, target)
    return ">" + text.replace("MISSED", "NOT SHOWN") if ratio.lower_limit else text


def ours_text(run: Run) -> str:
    return duration(run.seconds) + ("" if run.tol is None else f" ({run.tol:.0e})")


def peer_text(run: Run) -> str:
    if run.lower_limit:
        return f">{duration(run.seconds)}"
    return f"{duration(run.seconds)} ({run.name}{'' if run.tol is None else f', {run.tol:.0e}'})"


def error_text(run: Run, form: str = ".0e") -> str:
    return format(run.error, form) if run.finished else ""


class Scoreboard:
    """Keeps each cell's figures under the name of what they measure."""

    def __init__(self) -> None:
        self.ratios: dict[str, dict[str, Ratio]] = defaultdict(dict)
        self.costs: dict[str, dict[str, float]] = defaultdict(dict)
        self.failures: list[str] = []
        self._summary: list[Row] = []

    def table(self, header: Sequence[str], names: Sequence[str], row: Callable[[str], Row]) -> None:
        """A cell that fails says so, and the others still run."""

        def rows() -> Iterator[Row]:
            for name in names:
                try:
                    yield [name, *row(name)]
                except NoPeerError:
                    yield [name, "no peer ran", *[""] * (len(header) - 1)]
                except RuntimeError as error:
                    self.failures.append(name)
                    yield [name, f"FAILED: {error}", *[""] * (len(header) - 1)]

        table(["Cell", *header], rows())

    def ratio(self, measure: str, name: str, ratio: Ratio) -> str:
        self.ratios[measure][name] = ratio
        return ratio_text(ratio)

    def duel(self, measure: str, name: str, duel: Duel) -> Row:
        return [ours_text(duel.ours), peer_text(duel.theirs), self.ratio(measure, name, duel.ratio)]

    def memory(self, name: str, work: Workload, call: Callable[[], object]) -> str:
        allowed = max(targets.MEMORY_FLOOR, targets.MEMORY_SHARE * work.megabytes)
        if work.members is not None:
            allowed = targets.MEMORY_WITH_OVERLAP
        extra = extra_megabytes(call)
        self.costs["memory"][name] = max(extra / allowed, self.costs["memory"].get(name, 0))
        return f"{extra:.0f} ({allowed:.0f}{'' if extra <= allowed else ', MISSED'})"

    def at_least(self, title: str, measure: str, cells: Collection[str], target: Target = targets.NONE) -> None:
        """Adds a line to the summary, over those of `cells` that were run."""
        if ratios := {name: ratio for name, ratio in self.ratios[measure].items() if name in cells}:
            mean = statistics.geometric_mean(ratio.value for ratio in ratios.values())
            mean_text = ratio_text(Ratio(mean, any(ratio.lower_limit for ratio in ratios.values())), target.mean)
            worst = min(ratios, key=lambda name: ratios[name].value)
            worst_text = f"{ratio_text(ratios[worst], target.worst)}, {worst}"
            self._summary.append([title, f"{len(ratios)} of {len(cells)}", mean_text, worst_text])

    def at_most(self, title: str, measure: str, cells: Collection[str], most: float, unit: str = "x") -> None:
        """The same for a cost. Only ratios have a mean."""
        if costs := {name: cost for name, cost in self.costs[measure].items() if name in cells}:
            mean_text = versus(statistics.geometric_mean(costs.values())) if unit == "x" else ""
            worst = max(costs, key=costs.get)
            verdict = f"at most {most:g}{unit}{'' if costs[worst] <= most else ', MISSED'}"
            worst_text = f"{costs[worst]:.3g}{unit} ({verdict}), {worst}"
            self._summary.append([title, f"{len(costs)} of {len(cells)}", mean_text, worst_text])

    def summarise(self, cells: Collection[str]) -> None:
        self.at_most("extra memory, as a share of its target", "memory", cells, 1, unit="")
        if self._summary:
            table(["Summary", "Cells", "Geometric mean (target)", "Worst cell (target)"], self._summary)
