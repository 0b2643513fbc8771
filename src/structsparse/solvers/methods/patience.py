"""The rule for giving up: rounding stops a method before a gap of 0 does."""

from math import inf

from structsparse_ext._solver.cancel import poll

OBJECTIVE_NOISE = 1e-14


class Patience:
    """Says when neither the gap nor the objective still improves, which is where rounding stops a method."""

    def __init__(self, rounds: int, least_gain: float = 0.0) -> None:
        self.least_gain = least_gain  # in the objective; less is no progress
        self.rounds = rounds
        self.idle = 0
        self.gap = self.objective = inf

    def exhausted(self, gap: float, objective: float) -> bool:
        poll()  # every loop in Python asks here, so each can be cancelled
        self.idle += 1
        if gap < 0.9 * self.gap:
            self.gap = gap
            self.idle = 0
        if objective + max(OBJECTIVE_NOISE * abs(objective), self.least_gain) < self.objective:
            self.objective = objective
            self.idle = 0
        return self.idle >= self.rounds
