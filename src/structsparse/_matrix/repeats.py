"""The independent units of a sample: its rows, or the groups of rows that `row_groups` names.

A table plainly repeats its units if many rows agree with another in three finely graded columns, and neither chance
nor a formula explains that. Passing this check proves nothing: rows can be dependent without sharing any value.
"""

from collections.abc import Iterator
from itertools import combinations, combinations_with_replacement, islice
from math import isqrt

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import Floats, Indices, Mask, labels, some, sum_by
from .data import EVERY
from .fingerprint import scattered_rows, scrambled
from .raw import RawTable

MIN_SAMPLED_ROWS = 2048
ROWS_PER_ROOT = 20  # times sqrt(n) are sampled, which keeps 200 pairs of a table with two rows to a unit
MAX_SCREENED_COLUMNS = 128
MAX_COMPARED_COLUMNS = 40
MAX_TRIPLES = 50
MAX_VALUE_SHARE = 0.12  # of the rows; a commoner value, such as a 0 or the code of a level, tells no unit from another
MIN_REPEATED_SHARE = 0.3  # of the rows
MIN_UNITS = 12  # that have several rows
MIN_PAIR_EXCESS = 1.4  # times the ties that two independent columns would have
MIN_EXCESS = 4  # the same, for all the columns that it takes to tell the units apart
MIN_COARSENESS = 1.8  # times the ties within the units, for a column to be one of several that explain them
MIN_CLOSURE = 0.25  # of the ties in two of the three columns, which must be ties in the third
MIN_AGREEMENT = 0.95  # of the ties that must remain, for a column to count as adding nothing
MAX_CURVE_COLUMNS = 12
RANK_TOLERANCE = 1e-5  # above the rounding of float32
MIN_ROUGHNESS = 0.45  # of the distance between the ranks of two units, when they are neighbours in the other columns


def checked_row_groups(row_groups: ArrayLike | None, X: object, n: int) -> Indices | None:
    """Each row's group, counted from 0; or None if every row is its own unit. Without groups, X must not repeat."""
    table = RawTable(X)
    n = table.n or n  # which callers take from y, whose length they have yet to check
    if row_groups is not None:
        names, groups = labels(row_groups, "row_groups", n)
        return None if len(names) == n else groups
    if (columns := repeated_columns(table)) is None:
        return None
    shared = columns.tolist() if table.names is None else [table.names[j] for j in columns]
    raise ValueError(
        f"the rows of X are not independent: many share their values in the columns {some(shared, 8)} with another "
        "row, far beyond chance, as a patient's visits or copied rows do. Pass row_groups, with the patient or other "
        f"unit of each row; or, if every row was drawn by itself, row_groups=np.arange({n})"
    )


def group_means(values: ArrayLike, groups: Indices | None) -> Floats:
    """Of the groups that occur, in the order of their numbers. Without groups, the values themselves."""
    if groups is None:
        return np.asarray(values, np.float64)
    sizes = np.bincount(groups)
    return sum_by(groups, values)[sizes > 0] / sizes[sizes > 0]


def repeated_columns(table: RawTable) -> Indices | None:
    """The finely graded columns that are constant within the units, if the table plainly repeats them."""
    if table.d < 3 or table.n < 2 * MIN_UNITS:
        return None
    columns = table.some_columns(MAX_SCREENED_COLUMNS)
    rows = scattered_rows(table.n, max(MIN_SAMPLED_ROWS, ROWS_PER_ROOT * isqrt(table.n)))
    block, has_text = table.block(rows, columns)
    ordered = np.sort(block, axis=0)
    tied = np.count_nonzero(ordered[1:] == ordered[:-1], axis=0) >= MIN_UNITS
    columns, values = columns[tied], block.T[tied]
    codes = np.array([_codes(column) for column in values])
    # Text is left out, since a level's name may fix other levels, as a product's does its brand and its kind.
    graded = [j for j in np.flatnonzero(~has_text[tied]).tolist() if _is_fine(codes[j]).mean() >= MIN_REPEATED_SHARE]
    for triple in islice(_triples(codes, graded[:MAX_COMPARED_COLUMNS]), MAX_TRIPLES):
        shared = _shared_columns(values, codes, triple)
        if shared is not None and _repeated_share(table.block(EVERY, columns[triple])[0]) >= MIN_REPEATED_SHARE:
            return columns[np.union1d(np.intersect1d(shared, graded), triple)]
    return None


def _codes(values: Floats) -> Indices:
    """Each value's index among the distinct ones. What is missing agrees with nothing."""
    return np.unique(values, return_inverse=True, equal_nan=False)[1]


def _joined(first: Indices, *others: Indices) -> Indices:
    """Codes that are equal where all of these are."""
    for other in others:
        first = np.unique(first * (other.max() + 1) + other, return_inverse=True)[1]
    return first


def _is_fine(codes: Indices) -> Mask:
    return np.bincount(codes)[codes] <= MAX_VALUE_SHARE * len(codes)


def _ties(codes: Indices) -> int:
    """The number of pairs of rows with the same code."""
    counts = np.unique(codes, return_counts=True)[1]
    return int(counts @ (counts - 1)) // 2


def _triples(codes: Indices, graded: list[int]) -> Iterator[list[int]]:
    """Columns of which any two tie together beyond chance. Neighbours are often alike, so the order is mixed."""
    if len(graded) < 3:
        return
    n = codes.shape[1]
    fine = {j: np.where(_is_fine(codes[j]), codes[j], n + np.arange(n)) for j in graded}
    ties = {j: _ties(fine[j]) for j in graded}
    linked = {
        (j, k)
        for j, k in combinations(graded, 2)
        if _ties(fine[j] * 2 * n + fine[k]) >= MIN_UNITS + MIN_PAIR_EXCESS * ties[j] * ties[k] / (n * (n - 1) / 2)
    }
    triples = [triple for triple in combinations(graded, 3) if linked.issuperset(combinations(triple, 2))]
    for index in np.argsort(scrambled(np.arange(len(triples)))):
        yield list(triples[index])


def _shared_columns(values: Floats, codes: Indices, triple: list[int]) -> Indices | None:
    """All that are constant within the units that these three columns mark; None if they mark none."""
    rows = np.flatnonzero(np.all([_is_fine(codes[j]) for j in triple], axis=0))
    if len(rows) < MIN_REPEATED_SHARE * codes.shape[1]:
        return None
    marks = codes[triple][:, rows]
    units = _joined(*marks)
    ties = _ties(units)
    if np.count_nonzero(np.bincount(units) > 1) < MIN_UNITS:
        return None
    # Where rows coincide because they lie on a grid, far more of them miss in one column.
    if any(ties < MIN_CLOSURE * _ties(_joined(*pair)) for pair in combinations(marks, 2)):
        return None
    firsts = np.unique(units, return_index=True)[1]
    if _is_smooth(marks[:, firsts]):
        return None
    order = np.argsort(units, kind="stable")
    follows = np.flatnonzero(np.diff(units[order]) == 0)
    agreement = (codes[:, rows[order[follows]]] == codes[:, rows[order[follows + 1]]]).mean(axis=1)
    shared = np.flatnonzero(agreement >= MIN_AGREEMENT)
    if _is_chance(codes[shared][:, rows], units) or _is_curve(values[shared][:, rows[firsts]]):
        return None
    return shared


def _is_smooth(points: Indices) -> bool:
    """Whether one of three coordinates follows from the others, as a power, a spline, a sum or a ratio does."""
    from scipy.spatial import KDTree
    from scipy.stats import rankdata

    ranks = rankdata(points, axis=1)
    for index, own in enumerate(ranks):
        others = np.delete(ranks, index, axis=0).T
        nearest = KDTree(others).query(others, 2)[1]
        neighbours = np.where(nearest[:, 0] == np.arange(len(own)), nearest[:, 1], nearest[:, 0])
        if np.abs(own - own[neighbours]).mean() < MIN_ROUGHNESS * len(own) / 3:  # a third is the mean for any two
            return True
    return False


def _is_curve(values: Floats) -> bool:
    """Whether these columns, given as rows, are polynomials or harmonics of one variable, however rough.

    The products of k such columns span about 2k dimensions, and those of unrelated ones about k**2 / 2.
    """
    grades = np.array([len(np.unique(column)) if np.isfinite(column).all() else 0 for column in values])
    max_count = min((values.shape[1] - 4) // 2, MAX_CURVE_COLUMNS)
    chosen = values[grades > 2][:max_count]
    if len(chosen) < 3:
        return False
    scaled = chosen / np.abs(chosen).max(axis=1, keepdims=True)
    terms = [np.ones(values.shape[1]), *(scaled - scaled.mean(axis=1, keepdims=True))]
    products = np.array([first * second for first, second in combinations_with_replacement(terms, 2)])
    products /= np.maximum(np.linalg.norm(products, axis=1, keepdims=True), np.finfo(float).tiny)
    return bool(np.linalg.matrix_rank(products, RANK_TOLERANCE) <= 2 * len(chosen) + 3)


def _is_chance(codes: Indices, units: Indices) -> bool:
    """Whether the coarsest columns already mark the units, and tie as often as that by chance.

    Then the finer ones were computed from them, as the products of a few scores are. A column that nearly marks
    the units by itself explains nothing.
    """
    pairs = len(units) * (len(units) - 1) // 2
    ties = [_ties(column) for column in codes]
    joint, joint_ties, expected = np.zeros_like(units), pairs, float(pairs)
    min_ties = MIN_COARSENESS * _ties(units)
    for index in np.argsort(ties, kind="stable")[::-1]:
        if ties[index] < min_ties:
            break
        finer = _joined(joint, codes[index])
        if (finer_ties := _ties(finer)) >= MIN_AGREEMENT * joint_ties:
            continue
        joint, joint_ties = finer, finer_ties
        expected *= ties[index] / pairs
        if _ties(_joined(joint, units)) >= MIN_AGREEMENT * joint_ties:
            return joint_ties < MIN_EXCESS * expected
    return False


def _repeated_share(block: Floats) -> float:
    """Of all the rows, those that have the same fine values as another."""
    codes = [_codes(values) for values in block.T]
    units = _joined(*codes)
    return float(np.mean((np.bincount(units)[units] > 1) & np.all([_is_fine(each) for each in codes], axis=0)))
