"""Whether a grid of alphas ends too soon, judged from the folds' scores, (folds, alphas)."""

from dataclasses import dataclass

import numpy as np

from .._base.checks import Floats

N_ALPHAS = 100
EPS = 1e-2
ALPHAS_PER_STRETCH = 50  # alphas added at a time: a factor of 10
MAX_STRETCHES = 10
MATERIAL = 0.01  # of what the score lacks to be perfect
WORTH_KEEPING = 0.001  # the same, for alphas that have been fitted already
# Gains below this share of the gain so far do not count. Without noise, or with separable classes, they never end.
NEGLIGIBLE = 1e-9
NEGLIGIBLE_IF_SEPARABLE = 1e-3
MAX_EVEN_SPREADS = 10  # a ratio of spreads, up to which one penalty treats two columns much alike


def next_stretch(alphas: Floats) -> Floats:
    """The default grid goes on at its own ratio."""
    return alphas[-1] * EPS ** (np.arange(1, ALPHAS_PER_STRETCH + 1) / (N_ALPHAS - 1))


def spread_ratio(stds: Floats) -> float:
    """How much lower alpha must go for the smallest column to be penalised as the largest is. 1 if they are even.

    The score can stay flat all the way there, so it does not show that a grid ends too soon.
    """
    live = stds[stds > 0]
    ratio = float(live.max()) / float(live.min()) if len(live) else 1.0
    return ratio if ratio > MAX_EVEN_SPREADS else 1.0


def standard_error(scores: Floats) -> Floats:
    """Of the mean over the folds. It forms no squares, which one wild score would overflow."""
    with np.errstate(over="ignore", invalid="ignore"):  # an infinite score has no spread
        length = np.hypot.reduce(np.abs(scores - scores.mean(0)))
    return length / np.sqrt(len(scores) * max(len(scores) - 1, 1))


def scored(scores: Floats) -> Floats:
    """The folds that could be scored."""
    return scores[~np.isnan(scores).all(1)]


def mean_scores(scores: Floats) -> Floats:
    """An alpha that some fold could not score is the worst."""
    if not len(scores := scored(scores)):
        return np.full(scores.shape[1], -np.inf)
    with np.errstate(over="ignore", invalid="ignore"):
        means = scores.mean(0)
    return np.where(np.isfinite(means), means, -np.inf)


@dataclass(frozen=True)
class Judge:
    """`smooth` is for the default scores. Others, such as accuracy, may move in steps and jitter."""

    may_separate: bool  # the loss can fall to 0 without noise being fitted
    smooth: bool

    def gains(self, scores: Floats, start: int, share: float = MATERIAL) -> bool:
        """Whether the best score from `start` on beats the best before it, by that share."""
        means = mean_scores(scores)
        before, after = means[:start].max(), means[start:].max()
        if not after > before:
            return False
        # A perfect score is 0 for minus a loss, and 1 for accuracy, R squared and their like.
        lacking = 1 - after if 0 < after <= 1 else abs(after)
        so_far = after - means[np.isfinite(means)].min()
        negligible = NEGLIGIBLE_IF_SEPARABLE if self.may_separate else NEGLIGIBLE
        return bool(after - before > max(share * lacking, negligible * so_far))

    def still_improves(self, alphas: Floats, scores: Floats) -> bool:
        """Whether the last alpha is as good as any, after a material gain over the last factor of 2 (or 4)."""
        means = mean_scores(scores)
        if alphas[-1] in (0, alphas[0]) or means[-1] == -np.inf:
            return False
        behind = scored(scores)[:, means.argmax()] - scored(scores)[:, -1]
        jitter = 0 if self.smooth else standard_error(behind)
        start = max(int((alphas >= alphas[-1] * (2 if self.smooth else 4)).sum()), 1)
        return bool(behind.mean() <= jitter) and self.gains(scores, start)
