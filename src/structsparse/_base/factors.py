"""Text and categorical columns of a table, as an indicator for each level."""

import re
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .alignment import repeated, require_columns
from .checks import Floats, Indices, format_some, not_finite, warn
from .columns import Cells, Columns, declared_levels, shared_cells
from .frames import Names, column_names
from .lazy import in_memory
from .numeric import numbers_of
from .stored import changed

if TYPE_CHECKING:
    from narwhals.stable.v2 import Series

    from .sparse_types import CscArray

Levels = tuple[Hashable, ...]
MISSING = "<missing>"
# As people type them: with a sign, a currency, a percent sign, and either mark for decimals or thousands.
NUMBER = re.compile(r"[-+\u2212]?[$\u20ac\u00a3]?[-+]?(\d[\d.,' \u00a0]*|[.,]\d+)([eE][-+]?\d+)? ?[%$\u20ac\u00a3]?")
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0_ ]+[!?]|#+)")
NO_VALUE = re.compile(r"[-.?*\u2013\u2014]*|n[./]?a\.?|nan|null|none|missing|unknown|[-+]?inf", re.IGNORECASE)
SPARSE_SHARE = 0.2  # of the entries; with more that are stored, a dense matrix is fitted faster
MIN_SPARSE_ENTRIES = 2**16
MIN_IDENTIFIERS = 20  # levels


class Factor(NamedTuple):
    levels: Levels
    counts: tuple[int, ...]
    reference: int  # its index among the levels


@dataclass(frozen=True)
class Coding:
    """A table's columns, and the levels of those that are factors. The level None stands for a missing cell."""

    columns: Names
    levels: tuple[Levels | None, ...]
    # These serve summaries, and have an entry for each column of the matrix, which is -1 for one of numbers.
    counts: Indices = field(compare=False)  # the rows that have its level
    references: Indices = field(compare=False)  # the column of the level that it is compared with

    @classmethod
    def of(cls, X: object) -> "Coding | None":
        """None unless X is a table with a factor."""
        if (columns := column_names(X)) is None or not (possible := (table := Columns(X)).possible_factors()):
            return None
        factors: list[Factor | None] = [None] * table.d
        for index in possible:
            factors[index] = _factor(table.series(index), table.where(index))
        if not any(factors):
            return None
        if twice := repeated(columns):
            raise ValueError(f"X has repeated column names: {format_some(twice)}")
        counts: list[int] = []
        references: list[int] = []
        for factor in factors:
            references += [-1] if factor is None else [len(counts) + factor.reference] * len(factor.levels)
            counts += [-1] if factor is None else factor.counts
        levels = tuple(None if factor is None else factor.levels for factor in factors)
        coding = cls(columns, levels, np.array(counts, np.int64), np.array(references, np.int64))
        if twice := repeated(coding.names):
            raise ValueError(f"X has columns or levels that would share a name: {format_some(twice)}; rename them")
        return coding

    @cached_property
    def is_factor(self) -> NDArray[np.bool_]:
        return np.array([levels is not None for levels in self.levels])

    @cached_property
    def sizes(self) -> Indices:
        return np.array([1 if levels is None else len(levels) for levels in self.levels], np.int64)

    @cached_property
    def starts(self) -> Indices:
        return np.r_[0, np.cumsum(self.sizes)]

    @cached_property
    def owners(self) -> Indices:
        """The table's column behind each column of the matrix."""
        return np.repeat(np.arange(len(self.columns)), self.sizes)

    @cached_property
    def names(self) -> Names:
        """The names of the matrix's columns, such as "site[north]" for a level."""
        names: list[Hashable] = []
        for column, levels in zip(self.columns, self.levels, strict=True):
            names += [column] if levels is None else [f"{column}[{MISSING if k is None else k}]" for k in levels]
        return tuple(names)

    def averaged(self, coefs: Floats) -> Floats:
        """Rows of coefficients, with the main effects as a summary shows them. Only interactions change those."""
        return coefs

    def recounted(self, matrix: "Floats | CscArray") -> "Coding":
        """With the counts of these rows, and the same references."""
        counts = np.ravel(matrix.T @ np.ones(matrix.shape[0]))
        return changed(self, counts=np.where(self.references < 0, -1, counts).astype(np.int64))

    def matrix(self, X: object, refuses_unseen: bool = False) -> "Floats | CscArray":
        """A level that the fit has not seen has no indicator, so it adds nothing to the score."""
        from scipy import sparse

        X = in_memory(X, "X")
        if (names := column_names(X)) is None:
            raise ValueError(f"the model was fitted on factors, so X must be a table with {format_some(self.columns)}")
        require_columns(names, self.columns)
        table = Columns(X)
        if not table.n:
            raise ValueError("X is empty: it has no rows")
        numeric = np.flatnonzero(~self.is_factor)
        factors = np.flatnonzero(self.is_factor).tolist()
        found = [
            _codes(*shared_cells(table.series(j)), self.levels[j] or (), table.where(j), refuses_unseen)
            for j in factors
        ]
        entries = table.n * len(self.owners)
        index_type: type[np.signedinteger] = np.int32 if entries < 2**31 else np.int64
        codes = np.array(found, index_type).reshape(-1, table.n)
        is_seen = codes >= 0
        codes += self.starts[factors, None].astype(index_type)
        rows, columns = np.broadcast_to(np.arange(table.n, dtype=index_type), codes.shape)[is_seen], codes[is_seen]
        numbers = numbers_of(table.select(numeric), "X") if len(numeric) else np.empty((table.n, 0))
        self._require_finite(numbers, numeric)
        stored = table.n * len(factors) + numbers.size  # of a sparse one, what it stores
        if entries >= MIN_SPARSE_ENTRIES and stored <= SPARSE_SHARE * entries:
            given = sparse.coo_array(numbers)
            values = np.pad(given.data.astype(float), (0, len(rows)), constant_values=1)
            rows = np.concatenate([given.row, rows], dtype=index_type)
            columns = np.concatenate([self.starts[numeric][given.col], columns], dtype=index_type)
            return sparse.csc_array((values, (rows, columns)), (table.n, len(self.owners)))
        out = np.zeros((table.n, len(self.owners)), order="F")
        out[:, self.starts[numeric]] = numbers if isinstance(numbers, np.ndarray) else numbers.toarray()
        out[rows, columns] = 1
        return out

    def _require_finite(self, numbers: "Floats | CscArray", indices: Indices) -> None:
        from scipy import sparse

        if np.isfinite(numbers if isinstance(numbers, np.ndarray) else numbers.data).all():
            return
        stored = sparse.csc_array(numbers).tocoo()
        first = np.isfinite(stored.data).argmin()
        name = self.columns[indices[stored.col[first]]]
        raise not_finite("X", stored.data[first], f"row {stored.row[first]}, column {name!r}")


def _codes(cells: Cells, rows: Indices, levels: Levels, where: str, refuses_unseen: bool) -> Indices:
    """Each row's index among the levels, or -1."""
    try:
        distinct = list(dict.fromkeys(cells.tolist()))
    except TypeError as error:
        raise ValueError(f"{where} must hold levels: {error}") from None
    known = _codes_of(distinct, levels, where)
    codes = np.fromiter(map(known.get, cells.tolist(), repeat(-1)), np.int64, len(cells))[rows]
    if (unseen := codes < 0).any():
        new = [MISSING if cell is None else cell for cell in distinct if cell not in known]
        fault = f"{where} has levels that the fit has not seen ({format_some(new)}), in {unseen.sum()} of its rows"
        if refuses_unseen:
            raise ValueError(f"{fault}; leave those rows out, or merge rare levels before the fit")
        warn(f"{fault}; there it adds nothing to the score")
    return codes


def _as_read(level: Hashable) -> Hashable:
    """The number or truth value that a reader of CSV files makes of a text, or else the level itself."""
    if not isinstance(level, str):
        return level
    for kind in (int, float) if NUMBER.fullmatch(level.strip()) else ():
        with suppress(ValueError):
            return kind(level)
    return {"true": True, "false": False}.get(level.lower(), level)


def _folded(level: Hashable) -> Hashable:
    return level.strip().casefold() if isinstance(level, str) else level


def _grouped(levels: Iterable[Hashable], key: Callable[[Hashable], Hashable]) -> dict[Hashable, list[Hashable]]:
    groups: dict[Hashable, list[Hashable]] = {}
    for level in levels:
        groups.setdefault(key(level), []).append(level)
    return groups


def _codes_of(cells: list[Hashable], levels: Levels, where: str) -> dict[Hashable, int]:
    """The indices among the levels, also for those of the distinct cells that a file turned into numbers or text."""
    codes = {level: code for code, level in enumerate(levels)}
    if not (unseen := [cell for cell in cells if cell is not None and cell not in codes]):
        return codes
    readings = _grouped(levels, _as_read)
    for cell in unseen:
        # Two texts, such as the codes "1.1" and "1.10", stay apart.
        twins = [level for level in readings.get(_as_read(cell), ()) if isinstance(level, str) != isinstance(cell, str)]
        if len(twins) > 1:
            raise ValueError(
                f"{where} holds {cell!r}, which could be any of the levels {format_some(twins)}; read it as text"
            )
        if twins:
            codes[cell] = codes[twins[0]]
    if not any(cell in codes for cell in cells if cell is not None):
        _refuse_other_coding(unseen, [level for level in levels if level is not None], where)
    return codes


def _refuse_other_coding(cells: list[Hashable], levels: list[Hashable], where: str) -> None:
    """Refuses cells that match no level because they are coded otherwise. Levels that are merely new pass."""
    new_kinds, kinds = ({isinstance(_as_read(each), str) for each in side} for side in (cells, levels))
    if (kinds and kinds.isdisjoint(new_kinds)) or set(map(_folded, cells)) & set(map(_folded, levels)):
        raise ValueError(
            f"{where} holds {format_some(cells)}, and none of the levels of the fit ({format_some(levels)}); "
            "code it as it was there"
        )


def _factor(column: "Series[Any]", where: str) -> Factor | None:
    """The levels that occur, with their counts; None for a column of objects that are not text."""
    shared, rows = shared_cells(column)
    cells = shared.tolist()
    declared = declared_levels(column)
    kinds = set(map(type, cells)) - {type(None)}
    if declared is None and not any(issubclass(kind, str) for kind in kinds):
        return None
    try:
        found = dict(zip(cells, np.bincount(rows).tolist(), strict=True))
    except TypeError as error:
        raise ValueError(f"{where} must hold real numbers or text: {error}") from None
    present = set(found) - {None}
    _refuse_numbers(cells, rows, present, where, declared is not None)
    if declared is None and len(present) >= max(MIN_IDENTIFIERS, len(rows) / 2):
        warn(
            f"{where} has {len(present)} different texts in {len(rows)} rows, and each becomes a level; "
            "drop it if it identifies the rows, convert it if it holds dates, or make it categorical"
        )
    if declared is None and (alike := [each for each in _grouped(found, _folded).values() if len(each) > 1]):
        warn(
            f"{where} has texts that differ only in case or in the spaces around them "
            f"({format_some(alike, 3)}), and each becomes a level; "
            "spell them alike, or make it categorical if they differ"
        )
    ordered = [level for level in dict.fromkeys(declared or ()) if level in present]
    reference = 0
    if present and not ordered:
        ordered = sorted(present, key=str if len(kinds) > 1 else None)  # type: ignore[arg-type]
        reference = ordered.index(max(ordered, key=found.__getitem__))  # a rare one would make every ratio noisy
    levels = (*ordered, *set(found) - present)
    return Factor(levels, tuple(found[level] for level in levels), reference)


def _refuse_numbers(
    cells: list[Hashable], rows: Indices, present: set[Hashable], where: str, is_categorical: bool
) -> None:
    """One bad cell makes a reader of files take a whole column of numbers for text."""
    texts = {level: str(level).strip() for level in present}
    numbers = {level for level, text in texts.items() if NUMBER.fullmatch(text)}
    errors = {level for level, text in texts.items() if SPREADSHEET_ERROR.fullmatch(text)}
    blanks = {level for level, text in texts.items() if NO_VALUE.fullmatch(text)}
    if len(numbers) <= len(present - numbers - errors - blanks) or (is_categorical and not errors):
        return
    where += " must hold real numbers or levels, but"
    if not (spoilt := errors or present - numbers):
        raise ValueError(f"{where} holds numbers as text; convert it to numbers, or make it categorical")
    row = next(row for row, place in enumerate(rows) if cells[place] in spoilt)
    repair = "" if errors else ", or make it categorical if it is a factor"
    raise ValueError(
        f"{where} holds numbers with the text {cells[rows[row]]!r} at row {row}; repair such cells{repair}"
    )
