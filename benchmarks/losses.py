"""Paths with the Poisson, multinomial, multi-response and Cox losses, against the faster of adelie and glmnet.

One thread, at a suboptimality of 1e-6 from the best objective found. A ratio is the peer's time over ours. ">" marks a
lower limit: no peer was accurate by then. Tolerances and targets are in brackets. glmnet takes part on groups of one
column, if $RSCRIPT, or Rscript, has it.
"""

from harness import SelfTimed, peak_megabytes, table  # isort: skip

import argparse
import math
import multiprocessing
import time
import warnings
from dataclasses import replace
from functools import partial

import adelie as ad
import numpy as np

import loss_workloads
import r_session
import structsparse as ss
from loss_workloads import CELLS, LossWorkload
from peers import Answer, Tolerance, given
from search import ACCURACY, REFERENCE_TOL, Contest, Run, fastest, finalists, take_turns
from solvers import MEMORY_FLOOR, MEMORY_SHARE, Ratio, Row, Summary, accurate, cap, ours_text, peer_text, summarise

MEAN_TARGET = 2
WORST_CELL_TARGET = 1
PATIENCE = 4  # a peer is given up at this multiple of our time, but not before our default tolerance is done
FIRST_DECADE = 5  # of the peers' tolerances; a run that is too loose costs less than one that must be stopped
QUICK = ("poisson_wide_1", "multinomial_wide_5", "mgaussian_tall_1", "cox_tall_5")
OUR_LOSSES = {
    "poisson": "poisson",
    "multinomial": "multinomial",
    "mgaussian": "squared",
    "cox": ss.losses.Cox("breslow"),
}
HEADER = (
    *("Cell", "Suboptimality 1e-6: ours", "Fastest peer", "Ratio"),
    *("Ours at its default", "Ratio", "Peak MB (target)"),
)


def _laid_out(work: LossWorkload, coefs: np.ndarray, intercepts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return coefs.reshape(-1, work.outputs, work.X.shape[1]), np.reshape(intercepts, (-1, work.outputs))


def structsparse(work: LossWorkload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    y = work.y.argmax(1) if work.loss == "multinomial" else work.y.squeeze()
    structure = ss.L1() if work.size == 1 else ss.Groups(np.arange(work.X.shape[1]) // work.size, "sqrt_size")
    path = ss.path(
        work.X, y, structure, alphas=alphas, loss=OUR_LOSSES[work.loss], offset=work.offset, **given(tol=tol)
    )
    return lambda: _laid_out(work, path.coefs, path.intercepts)


def adelie(work: LossWorkload, alphas: np.ndarray, tol: Tolerance) -> Answer:
    """It divides its loss by the number of outputs."""
    if work.loss == "cox":
        glm = ad.glm.cox(np.zeros(len(work.y)), *work.y.T.copy(), tie_method="breslow")
    else:
        family = {"poisson": ad.glm.poisson, "multinomial": ad.glm.multinomial, "mgaussian": ad.glm.multigaussian}
        glm = family[work.loss](work.y.squeeze())
    state = ad.grpnet(
        np.asfortranarray(work.X),
        glm,
        groups=work.starts,
        penalty=np.full(len(work.starts), np.sqrt(work.size)),
        lmda_path=alphas / work.outputs,
        offsets=work.offset,
        intercept=work.loss != "cox",
        max_iters=10**8,
        early_exit=False,
        progress_bar=False,
        **given(tol=tol, irls_tol=tol),
    )
    by_column = -1, work.X.shape[1], work.outputs
    return lambda: _laid_out(work, state.betas.toarray().reshape(by_column).swapaxes(1, 2), state.intercepts)


def glmnet(work: LossWorkload, alphas: np.ndarray, tol: Tolerance, limit: float | None = None) -> SelfTimed:
    """Timed inside R."""
    optional = {"thresh": [] if tol is None else [tol], "offset": [] if work.offset is None else work.offset}
    seconds, values = r_session.SESSION.run("family_path", work, limit, alphas=alphas, **optional)
    fits = values.reshape(work.outputs, -1, work.X.shape[1] + 1).swapaxes(0, 1)
    return SelfTimed(seconds, lambda: (fits[:, :, 1:], fits[:, :, 0]))


class OpenContest(Contest):
    """`optimum` is the best objective so far at each alpha. Its memory is shared, so a peer in a fork can lower it."""

    @classmethod
    def of(cls, work: LossWorkload) -> "OpenContest":
        alphas = work.alphas()
        optimum = np.frombuffer(multiprocessing.RawArray("d", len(alphas)))
        optimum[:] = work.objectives(alphas, *structsparse(work, alphas, REFERENCE_TOL)())
        return cls(work, alphas, optimum)

    def error(self, answer: Answer) -> float:
        coefs, intercepts = answer()
        if len(intercepts) != len(self.alphas):
            raise RuntimeError(f"it gave {len(intercepts)} of {len(self.alphas)} fits")
        objectives = self.work.objectives(self.alphas, coefs, intercepts)
        np.fmin(self.optimum, objectives, out=self.optimum)
        return float(np.max(objectives - self.optimum))


def play(work: LossWorkload, patience: float) -> tuple[Run, Run, Run]:
    """Ours at its loosest sufficient tolerance, ours at its default, and the faster peer."""
    contest = OpenContest.of(work)
    reference = contest.optimum.copy()
    our_default = accurate(contest.at_default(structsparse, math.inf))
    ours = accurate(contest.at_loosest(structsparse))
    adelie(replace(work, X=work.X[:, :10]), contest.alphas[:2], 1e-3)  # so that no fork pays for a first call
    rivals = [adelie, glmnet] if work.size == 1 and r_session.available() else [adelie]
    limit = max(cap(ours, patience), our_default.seconds)
    theirs = finalists(rivals, partial(contest.at_loosest, first=FIRST_DECADE), limit)
    take_turns(ours, our_default, *theirs)
    if (excess := np.max(reference - contest.optimum)) > ACCURACY / 100:
        raise RuntimeError(f"the reference fits were beaten by {excess:.1e}, so earlier runs were judged too kindly")
    return ours, our_default, fastest(theirs)


def memory_text(work: LossWorkload, run: Run) -> str:
    """The peak includes the result, which the target leaves out."""
    scores = len(work.y) * work.outputs * work.X.itemsize
    target = max(MEMORY_FLOOR, MEMORY_SHARE * work.X.nbytes / 1e6) + scores / 1e6
    peak = peak_megabytes(run.call)
    return f"{peak:.0f} ({target:.0f}{'' if peak <= target else ', MISSED'})"


def command_line() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", help=f"run only these of: {', '.join(CELLS)}")
    parser.add_argument("--quick", action="store_true", help="one cell of each loss")
    parser.add_argument("--seed", type=int, default=0, help="changes the generated data")
    parser.add_argument("--patience", type=float, default=PATIENCE, help="stop a peer at this multiple of our time")
    options = parser.parse_args()
    if unknown := [name for name in options.cells if name not in CELLS]:
        parser.error(f"{unknown[0]} is not a cell")
    return options


def main() -> None:
    options = command_line()
    warnings.simplefilter("ignore")
    print(f"Seed {options.seed}, {'with' if r_session.available() else 'WITHOUT'} glmnet.")
    start = time.perf_counter()
    equal: dict[str, Ratio] = {}
    at_default: dict[str, Ratio] = {}

    def row(name: str) -> Row:
        work = loss_workloads.make(name, options.seed)
        ours, our_default, theirs = play(work, options.patience)
        equal[name] = Ratio.of(theirs, ours)
        at_default[name] = Ratio.of(theirs, our_default)
        return [
            *(name, ours_text(ours), peer_text(theirs), equal[name].text()),
            *(ours_text(our_default), at_default[name].text(), memory_text(work, our_default)),
        ]

    table(HEADER, map(row, options.cells or (QUICK if options.quick else CELLS)))
    summarise(
        Summary("suboptimality 1e-6", CELLS, equal, MEAN_TARGET, WORST_CELL_TARGET),
        Summary("the same, ours at its default", CELLS, at_default, MEAN_TARGET, WORST_CELL_TARGET),
    )
    print(f"\nThis took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
