"""The solver beside its peers and its targets, on one thread, with accuracy judged by `referee`.

A ratio is the other's time over ours, unless its column says otherwise. ">" marks a lower limit: no peer was
accurate by then. Tolerances and targets are in brackets. R's packages take part if $RSCRIPT, or Rscript, has them.
The exit status is 1 if a cell failed, as when one of our fits is not accurate. A missed target is no failure.
"""

from harness import timed  # isort: skip

import argparse
import sys
import warnings
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import libraries
import targets
from peers import given
from scoreboard import Scoreboard
from sections import BRISK, SECTIONS, Race, Section

QUICK = {
    *("small_groups", "small_logistic_lasso", "tall_logistic_lasso", "correlation_0.5_groups", "text_logistic_lasso"),
    *("adult_squared", "spambase_lasso", "yeast_responses", "bardet_groups", "rotterdam_cox", "p53_overlap"),
    *("leukemia_lasso", "diabetes_lasso", "cancer_lasso", "birthwt_groups", "strong_hidden_factor_groups"),
    *("poisson_wide_lasso", "multinomial_wide_groups", "large_tall", "bardet"),
    *("mcp_wide_groups", "mcp_birthwt", "subset_wide", "subset_bardet", "low_rank_kernels", "kernels_diabetes"),
    *("tree_1023", "cv_wide_lasso", "cv_diabetes", "cv_rotterdam", "cv_birthwt"),
    *("fit_diabetes", "fit_cancer", "fit_gene_frame", "wedge", "unpenalised_column", "group_size_wide"),
}


def command_line() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", help="run only these; a name may have wildcards, as in 'adult_*'")
    parser.add_argument("--section", action="append", choices=SECTIONS, help="run only this; may be repeated")
    parser.add_argument("--list", action="store_true", help="name the cells that would run, and stop")
    parser.add_argument("--quick", action="store_true", help="a few cells of most sections, with little patience")
    parser.add_argument("--alone", action="store_true", help="time only our default calls: no peers and no referee")
    parser.add_argument("--seed", type=int, default=0, help="changes the generated data")
    parser.add_argument("--data", type=Path, help="a folder of real data sets; see docs/appendix/benchmarks.md")
    parser.add_argument("--task", choices=targets.GAP, help="in the gap section, run only this")
    peer_help = "race this in place of a section's usual peers; may be repeated"
    parser.add_argument("--peer", action="append", choices=[*libraries.PEERS, "all"], help=peer_help)
    parser.add_argument("--patience", type=float, help="stop a peer at this multiple of our time")
    parser.add_argument("--longest", type=float, help="stop a peer after so many seconds")
    options = parser.parse_intermixed_args()
    options.section = options.section or list(SECTIONS)
    if options.data and not options.data.is_dir():
        parser.error(f"--data is {options.data}, which is not a folder")
    cells = {name: cell for title in options.section for name, cell in SECTIONS[title].cells.items()}
    for pattern in options.cells:
        found = [cell for name, cell in cells.items() if fnmatchcase(name, pattern)]
        if not found:
            parser.error(f"{pattern} is not a cell of the sections to run; --list names them")
        if not any(cell.is_at_hand(options.data) for cell in found):
            parser.error(f"{pattern} needs --data, with {found[0].file}")
    return options


def run_section(section: Section, names: list[str], options: argparse.Namespace) -> list[str]:
    """Returns the cells that failed."""
    patience = BRISK if options.quick else section.patience
    patience = replace(patience, **given(multiple=options.patience, longest=options.longest))
    peers = libraries.PEERS if "all" in (options.peer or ()) else options.peer
    run = Race(section.cells, names, patience, options.seed, options.data, options.task, peers, Scoreboard())
    seconds, _ = timed(partial(section.play_alone if options.alone else section.play, run))
    run.board.summarise(section.cells)
    print(f"\nThis section took {seconds:.0f} s.", flush=True)
    return run.board.failures


def main() -> None:
    options = command_line()
    warnings.simplefilter("ignore")
    patterns = options.cells or (QUICK if options.quick else ["*"])
    print(f"Seed {options.seed}.", "No peers." if options.alone or options.list else libraries.absences())
    failures = []
    for title in options.section:
        section = SECTIONS[title]
        wanted = [name for name in section.cells if any(fnmatchcase(name, pattern) for pattern in patterns)]
        names = [name for name in wanted if section.cells[name].is_at_hand(options.data)]
        if wanted:
            print(f"\n## {title}: {section.play.__doc__}", flush=True)
        if without_data := [name for name in wanted if name not in names]:
            print(f"\nLeft out, for want of their files in --data: {', '.join(without_data)}.")
        if names and options.list:
            print("\n" + " ".join(names))
        elif names:
            failures += run_section(section, names, options)
    if failures:
        sys.exit(f"Failed: {', '.join(failures)}.")


if __name__ == "__main__":
    main()
