"""The independent units of a sample: its rows, or the groups of rows that `row_groups` names.

A table plainly repeats its units if many rows agree with another in three finely graded columns, and neither chance
nor a formula explains that. So does one with an identifier: a column whose many small levels each carry one y.
So do survival times in which rows start just when others stop.
Passing these checks proves nothing: rows can be dependent without sharing any value.
"""

from functools import lru_cache
from itertools import combinations, combinations_with_replacement
from math import isqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from structsparse_ext._matrix import codes_of, joined, joint_ties, scrambled, successors

from .._base.checks import Floats, Indices, Mask, format_some, labels, sum_by
from .data import EVERY
from .fingerprint import scattered_rows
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
MAX_DISAGREEMENT = 0.25  # times that of any two rows, for the y of two rows in one level of an identifier
MAX_LEVEL_SIZE = 4  # times the number of levels, on average; a factor's levels grow with n, and a unit's do not
MIN_CHANGES = 5  # from one level to the next, since a threshold or a band explains fewer
SCREENING_PVALUE = 0.01
IDENTIFIER_PVALUE = 1e-6
MAX_CONTINUED_SHARE = 0.05  # of the rows; on a coarse scale of time, chance and a patient's next row look alike


class Screen(NamedTuple):
    """Some rows of a table, in those of its columns that have ties."""

    table: RawTable
    rows: Indices
    columns: Indices
    values: Floats  # a row for each column
    codes: Indices  # the same, as indices among each column's sorted values; what is missing agrees with nothing
    has_text: Mask


def checked_row_groups(
    row_groups: ArrayLike | None, X: object, n: int, y: object = None, name: str = "X"
) -> Indices | None:
    """Each row's group, counted from 0; or None if every row is its own unit. Without groups, X must not repeat.

    X and y are as the user gave them, in memory. An identifier is found only with y, which may be of any kind.
    """
    table = RawTable(X)
    n = table.n or n  # which callers take from y, whose length they have yet to check
    if row_groups is not None:
        names, groups = labels(row_groups, "row_groups", n)
        return None if len(names) == n else groups
    if continued := _continued_rows(y):
        raise ValueError(
            f"{continued} rows of y start at the time at which another stops, as the intervals of one patient do. "
            f"Pass row_groups, with the patient of each row; or, if each has a single row, row_groups=np.arange({n})"
        )
    if table.n < 2 * MIN_UNITS:
        return None
    rows = scattered_rows(table.n, max(MIN_SAMPLED_ROWS, ROWS_PER_ROOT * isqrt(table.n)))
    columns = table.some_columns(MAX_SCREENED_COLUMNS)
    block, has_text = table.block(EVERY if len(rows) == table.n else rows, columns)
    coded = {j: codes for j, column in enumerate(block.T) if (codes := codes_of(column, MIN_UNITS)) is not None}
    if not (tied := list(coded)):
        return None
    screen = Screen(table, rows, columns[tied], block.T[tied], np.array(list(coded.values())), has_text[tied])
    headers = table.names or range(table.d)
    if (shared := _repeated_columns(screen)) is not None:
        evidence = (
            f"many share their values in the columns {format_some([headers[j] for j in shared], 8)} with another row"
        )
    elif (column := _identifier(screen, RawTable(y))) is not None:
        evidence = f"the column {headers[column]!r} has many small levels, and the rows of each share their y"
    else:
        return None
    raise ValueError(
        f"the rows of {name} are not independent: {evidence}, far beyond chance, as a patient's visits or copied rows "
        "do. Pass row_groups, with the patient or other unit of each row; or, if every row was drawn by itself, "
        f"row_groups=np.arange({n})"
    )


def group_means(values: ArrayLike, groups: Indices | None) -> Floats:
    """Of the groups that occur, in the order of their numbers. Without groups, the values themselves."""
    if groups is None:
        return np.asarray(values, np.float64)
    sizes = np.bincount(groups)
    return sum_by(groups, values)[sizes > 0] / sizes[sizes > 0]


def _continued_rows(y: object) -> int:
    """How many rows of a survival y may carry on from another; 0 if they are few, and rounding explains them."""
    records = np.asarray(y if len(getattr(y, "shape", ())) == 1 else ())
    if not {"start", "time"} <= set(records.dtype.names or ()):
        return 0
    codes = np.unique(np.r_[records["start"], records["time"]], return_inverse=True)[1]
    counts = np.array([np.bincount(each, minlength=len(codes)) for each in codes.reshape(2, -1)])
    continued = int(counts.min(axis=0).sum())
    # By chance, a start meets a stop about as often as two starts or two stops meet.
    by_chance = 1 + int(np.count_nonzero(counts > 1))
    return continued if continued > min(MIN_EXCESS * by_chance, MAX_CONTINUED_SHARE * len(records)) else 0


def _identifier(screen: Screen, y: RawTable) -> int | None:
    """The column with the most levels among those that mark units with one y each."""
    table = screen.table
    if y.n != table.n or not y.d:
        return None
    outcomes = joined(*_all_codes(y, y.some_columns()))
    codes = screen.codes
    sampled = outcomes[screen.rows]
    for j in sorted(range(len(codes)), key=lambda j: -codes[j].max()):
        if _agreement_pvalue(codes[j], sampled) > SCREENING_PVALUE:
            continue
        # y may be an exact effect of the column if it is smooth in it, or if the levels are as large as a factor's.
        # Then only another fact about each unit, such as its age, shows an identifier.
        has_other_fact = any(_jumps_between(codes[j], fact) for fact in codes)
        if not (has_other_fact or _jumps_between(codes[j], sampled)):
            continue
        (levels,) = whole = _all_codes(table, screen.columns[[j]])
        are_units = has_other_fact or table.n <= MAX_LEVEL_SIZE * (int(levels.max()) + 1) ** 2
        are_common = _repeated_share(whole) >= MIN_REPEATED_SHARE
        if are_units and are_common and _agreement_pvalue(levels, outcomes) <= IDENTIFIER_PVALUE:
            return int(screen.columns[j])
    return None


@lru_cache(maxsize=1)
def _mixed_order(count: int) -> Indices:
    """Neighbours are often alike, as the rows of a table that is sorted by y are."""
    return scrambled(count).argsort()


def _agreement_pvalue(levels: Indices, outcomes: Indices) -> float:
    """A binomial test that the rows of one level agree in y only by chance; 1 unless they nearly always agree."""
    from scipy.special import bdtr

    # Each row of a small level is paired with the next row of that level.
    first, second = successors(_fine_only(levels), _mixed_order(len(levels)))
    if np.count_nonzero(np.bincount(levels[first])) < MIN_UNITS:
        return 1.0
    chance = 1 - 2 * _ties(outcomes[first]) / (len(first) * (len(first) - 1))
    differing = np.count_nonzero(outcomes[first] != outcomes[second])
    return float(bdtr(differing, len(first), chance)) if differing < MAX_DISAGREEMENT * chance * len(first) else 1.0


def _jumps_between(levels: Indices, fact: Indices) -> bool:
    """Whether it is constant within the levels and erratic from one to the next, by von Neumann's ratio."""
    if _agreement_pvalue(levels, fact) > SCREENING_PVALUE:
        return False
    ranks = group_means(fact, levels).round()  # a single row of each level would make a steep effect look erratic
    steps = np.diff(ranks)
    return bool(np.count_nonzero(steps) >= MIN_CHANGES and np.mean(steps**2) >= MIN_ROUGHNESS * 2 * ranks.var())


def _repeated_columns(screen: Screen) -> Indices | None:
    """The finely graded columns that are constant within the units, if the table plainly repeats them."""
    table, rows, columns, values, codes, has_text = screen
    # Text is left out, since a level's name may fix other levels, as a product's does its brand and its kind.
    graded = [j for j in np.flatnonzero(~has_text).tolist() if _is_fine(codes[j]).mean() >= MIN_REPEATED_SHARE]
    for triple in _triples(codes, graded[:MAX_COMPARED_COLUMNS]):
        # This cheap test comes first. A row's twin is in the screen only as often as any other row is.
        if _repeated_share(codes[triple]) < MIN_REPEATED_SHARE * len(rows) / table.n:
            continue
        shared = _shared_columns(values, codes, triple)
        if shared is not None and _repeated_share(_all_codes(table, columns[triple])) >= MIN_REPEATED_SHARE:
            return columns[np.union1d(np.intersect1d(shared, graded), triple)]
    return None


def _all_codes(table: RawTable, columns: Indices) -> Indices:
    """Of every row, with a row of codes for each column."""
    return np.array([codes_of(column) for column in table.block(EVERY, columns)[0].T])


def _is_fine(codes: Indices) -> Mask:
    return np.bincount(codes)[codes] <= MAX_VALUE_SHARE * len(codes)


def _fine_only(codes: Indices) -> Indices:
    return np.where(_is_fine(codes), codes, -1)


def _ties(codes: Indices) -> int:
    """The number of pairs of rows with the same code."""
    counts = np.bincount(codes)
    return int(counts @ (counts - 1)) // 2


def _triples(codes: Indices, graded: list[int]) -> list[list[int]]:
    """Columns of which any two tie together beyond chance. Neighbours are often alike, so the order is mixed."""
    if len(graded) < 3:
        return []
    n = codes.shape[1]
    ties = joint_ties(np.array([_fine_only(codes[j]) for j in graded]))
    by_chance = np.outer(ties.diagonal(), ties.diagonal() / (n * (n - 1) / 2))
    linked = np.triu(ties >= MIN_UNITS + MIN_PAIR_EXCESS * by_chance, 1)
    triples = np.array(graded)[np.argwhere(linked[:, :, None] & linked[:, None] & linked)]
    return triples[scrambled(len(triples)).argsort()[:MAX_TRIPLES]].tolist()


def _shared_columns(values: Floats, codes: Indices, triple: list[int]) -> Indices | None:
    """All that are constant within the units that these three columns mark; None if they mark none."""
    rows = np.flatnonzero(np.all([_is_fine(codes[j]) for j in triple], axis=0))
    if len(rows) < MIN_REPEATED_SHARE * codes.shape[1]:
        return None
    marks = codes[triple][:, rows]
    units = joined(*marks)
    ties = _ties(units)
    if np.count_nonzero(np.bincount(units) > 1) < MIN_UNITS:
        return None
    # Where rows coincide because they lie on a grid, far more of them miss in one column.
    if any(ties < MIN_CLOSURE * _ties(joined(*pair)) for pair in combinations(marks, 2)):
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
        finer = joined(joint, codes[index])
        if (finer_ties := _ties(finer)) >= MIN_AGREEMENT * joint_ties:
            continue
        joint, joint_ties = finer, finer_ties
        expected *= ties[index] / pairs
        if _ties(joined(joint, units)) >= MIN_AGREEMENT * joint_ties:
            return joint_ties < MIN_EXCESS * expected
    return False


def _repeated_share(codes: Indices) -> float:
    """Of all the rows, those that have the same fine values as another."""
    units = joined(*codes)
    return float(np.mean((np.bincount(units)[units] > 1) & np.all([_is_fine(each) for each in codes], axis=0)))
