"""The Occam cell bound: a sparse classifier errs only where its rounded version has a small margin."""

from math import log

import numpy as np

from .._base.checks import Floats, Indices, Mask
from .._matrix.data import Data
from ..structures.base import Family
from ..structures.sets import SetFamily
from .binomial import binomial_limit, class_limits, log_choose
from .models import Model, rounded_scores

RESOLUTIONS = 2 ** np.arange(13)
CELL = 0.5 + 1e-9  # the excess covers the rounding of K * theta, and of the classifier's own sums


def subset_nats(total: int, chosen: int) -> float:
    """The code length of a subset: its size, then which."""
    return log((chosen + 1) * (chosen + 2)) + log_choose(total, chosen)


def cell_nats(groups: int, chosen: int, coordinates: int, resolution: int) -> float:
    return subset_nats(groups, chosen) + log(len(RESOLUTIONS)) + coordinates * log(2 * resolution + 1)


def coding_groups(family: Family) -> SetFamily:
    """The sets whose unions are the supports that the structure favours; single columns if it has none."""
    if type(family) is SetFamily:
        return family
    return SetFamily(family.width, np.arange(family.width + 1), np.arange(family.width), np.ones(family.width))


def cover(groups: SetFamily, support: Floats, hint: Indices | None) -> Indices | None:
    """Groups that hold all of the support, or None. Any choice is valid; a small one is tight."""
    left = support != 0
    candidates = np.zeros(groups.count, bool)
    candidates[groups.owners[left[groups.members]]] = True
    options = [np.flatnonzero(candidates)] if not groups.overlaps else [] if hint is None else [hint]
    if groups.overlaps:
        chosen, remaining = [], left.copy()
        while (gains := np.bincount(groups.owners, remaining[groups.members], groups.count)).any():
            chosen.append(int(np.argmax(gains / (groups.sizes + 2))))
            remaining[groups.members[groups.owners == chosen[-1]]] = False
        options.append(np.array(chosen, np.int64))
    sizes = {
        index: len(union)
        for index, option in enumerate(options)
        if left[union := _union(groups, option)].sum() == left.sum()
    }
    return options[min(sizes, key=lambda index: sizes[index])] if sizes else None


def _union(groups: SetFamily, chosen: Indices) -> Indices:
    return np.unique(groups.members[groups.kernel.positions(chosen)])


def cell_bound(
    model: Model, family: Family, data: Data, signs: Floats, delta: float, astray: Mask
) -> tuple[float, dict[str, float], list[float]]:
    """The bound, its terms, and the two classes' limits. Rows that are `astray` count as errors."""
    groups = coding_groups(family)
    chosen = cover(groups, model.coef, model.selected)
    largest = max(np.abs(model.coef).max(), abs(model.intercept))
    if chosen is None or largest == 0:
        return 1.0, {}, [1.0, 1.0]
    columns = _union(groups, chosen)
    rounded = np.round(np.outer(np.r_[model.coef[columns], model.intercept] / largest, RESOLUTIONS))
    (scores, slack, _), lengths = rounded_scores(data, columns, rounded[:-1], rounded[-1])
    near = signs[:, None] * scores - slack <= (lengths[:, None] + model.fit_intercept) * (CELL + 1e-9)
    inside = near | astray[:, None]
    codes = (signs > 0).astype(np.int64)
    options = []
    by_class = np.ones(2)
    for resolution, wrong in zip(RESOLUTIONS.tolist(), inside.T, strict=True):
        count = int(wrong.sum())
        nats = cell_nats(groups.count, len(chosen), len(columns) + model.fit_intercept, resolution)
        terms = {
            "cell_error": count / data.n,
            "code_nats": nats,
            "resolution": resolution,
            "groups": len(chosen),
        }
        options.append((binomial_limit(count, data.n, nats - log(delta)), terms))
        # The union bound covers every code for each class, so each may take its own best resolution.
        by_class = np.minimum(by_class, class_limits(wrong, codes, 2, nats - log(delta)))
    return *min(options, key=lambda option: option[0]), by_class.tolist()
