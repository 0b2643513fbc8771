"""The races of one cell: ours against the fastest peer, at default tolerances and at equal accuracy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import peers
from search import ACCURACY, Contest, NoPeerError, Patience, Run, fastest, finalists
from workloads import Workload


@dataclass(frozen=True)
class Ratio:
    value: float
    lower_limit: bool = False

    @classmethod
    def of(cls, theirs: Run, ours: Run) -> "Ratio":
        return cls(theirs.seconds / ours.seconds, theirs.lower_limit)


def accurate(ours: Run) -> Run:
    if not ours.error <= ACCURACY:
        raise RuntimeError(f"structsparse did not reach {ACCURACY:g}: the referee found {ours.error:.1e}")
    return ours


@dataclass
class Duel:
    """Our run, and those of the peers that may be the fastest."""

    ours: Run
    rivals: list[Run]

    @classmethod
    def play(
        cls, enter: Callable[[Callable, float], Run], ours: Callable, rivals: Sequence[Callable], patience: Patience
    ) -> "Duel":
        """`enter` runs an adapter under a limit of time."""
        if not rivals:
            raise NoPeerError
        our_run = enter(ours, math.inf)
        duel = cls(our_run, finalists(rivals, enter, patience.cap(our_run)))
        patience.take_turns(duel.ours, *duel.rivals)
        return duel

    @property
    def theirs(self) -> Run:
        return fastest(self.rivals)

    @property
    def ratio(self) -> Ratio:
        return Ratio.of(self.theirs, self.ours)


@dataclass
class Match:
    """One cell, at equal suboptimality and at each library's default tolerance."""

    equal: Duel
    defaults: Duel

    @classmethod
    def play(cls, work: Workload, task: str, rivals: Sequence[peers.Adapter], patience: Patience) -> "Match":
        if not rivals:
            raise NoPeerError
        contest = Contest.on_suboptimality(work, work.alphas(task))
        our_default = accurate(contest.at_default(peers.structsparse, math.inf))
        defaults = Duel(our_default, finalists(rivals, contest.at_default, patience.cap(our_default)))
        ours = contest.at_loosest(peers.structsparse)
        leader = defaults.theirs.call.func
        in_order = sorted(rivals, key=lambda rival: rival is not leader)
        cap = max(patience.cap(ours), our_default.seconds)
        theirs = finalists(in_order, partial(contest.at_loosest, stops=patience.stops), cap)
        patience.take_turns(ours, *theirs, our_default, *defaults.rivals)
        # Timed in turns, a default that is accurate may prove faster than the looser tolerance.
        theirs += [run for run in defaults.rivals if run.error <= ACCURACY]
        return cls(Duel(fastest([ours, our_default]), theirs), defaults)
