"""A formula's variables, parsed and evaluated by formulaic. Columns reach the code as values, and never as names."""

import ast
from functools import partial

import narwhals.stable.v2 as nw
import numpy as np

from ..._base.checks import Floats, format_some
from ..._base.columns import Columns, cells_of, declared_levels
from ..._base.numeric import column_numbers, has_number_type

try:
    import formulaic
    import pandas as pd
    from formulaic.parser.algos.tokenize import tokenize
    from formulaic.transforms import TRANSFORMS, stateful_transform
    from formulaic.utils.stateful_transforms import stateful_eval
except ImportError as error:
    raise ImportError("formula needs formulaic: install structsparse with its 'formula' extra") from error

from .bases import categorical, ns, orthonormalizer, steps
from .expressions import Rewriter, decoded, encoded

FUNCTIONS = TRANSFORMS | {"ns": stateful_transform(ns), "steps": stateful_transform(steps), "C": categorical}
FUNCTIONS |= {"factor": categorical, "sqrt": np.sqrt, "log1p": np.log1p}
ROUNDING = 1e-9  # of a column's range
POINTS = 61


class Variable:
    """One of what a term multiplies. Its `code` calls the table's columns in `sources` _0, _1 and so on."""

    basis: Floats | None = None  # of a curve, which is whatever has several columns but steps
    drawn: tuple[str, Floats, Floats]  # unless it is a factor: the name of an axis, points on it, and its columns there

    def __init__(self, factor: formulaic.parser.types.Factor, columns: list[str]) -> None:
        self.name, self.code, self.sources = factor.expr, "_0", {factor.expr: "_0"}
        self.state: dict[str, dict] = {}
        if factor.eval_method.value == "python":
            written = factor.token.source[factor.token.source_start : factor.token.source_end + 1]
            self.name, rewriter = decoded(written.removeprefix("{"), "`"), Rewriter(columns)
            try:
                self.code, self.sources = ast.unparse(rewriter.visit(ast.parse(factor.expr))), rewriter.sources
            except ValueError as error:
                raise ValueError(f"formula: {self.name!r} cannot be evaluated: {error}") from None
        self.is_steps = self.code.startswith("steps(")

    def learn(self, table: pd.DataFrame, weights: Floats) -> pd.DataFrame:
        """Returns its columns."""
        if not self.is_steps:  # knots come from the first call, so rows without weight have no say in them
            self.columns(table[weights > 0])
        values = (frame := self.columns(table)).to_numpy()
        # A prediction would compute the mean in `x - x.mean()` anew, from whichever rows it was given.
        for row in () if self.code == "_0" else frame.iloc[:, 0].argsort().iloc[[0, -1]]:
            alone = self.columns(table.iloc[[row]]).to_numpy()
            is_near = values.dtype == float and np.allclose(alone[0], values[row], 0, ROUNDING * np.ptp(values, 0))
            if not (is_near or np.array_equal(alone[0], values[row])):
                raise ValueError(f"formula: {self.name!r} depends on other rows; use center or scale, or add it to X")
        if values.shape[1] > 1 and not self.is_steps:
            self.means = np.average(values, 0, weights)
            self.basis = orthonormalizer(values - self.means, weights)
            frame = self.columns(table)
        if frame.dtypes.iloc[0].kind in "biuf":
            x = table.squeeze(axis=1)
            x = x if x.ndim == 1 and x.dtype == float else pd.Series(values[:, 0], dtype=float, name=self.name)
            # Rows at its quantiles come first, and then evenly spaced ones, which follow a long tail.
            order = x.argsort().to_numpy()
            evenly = x.searchsorted(np.linspace(x.min(), x.max(), POINTS), sorter=order)
            rows = order[np.append(np.linspace(0, len(x) - 1, POINTS, dtype=int), evenly)]
            self.drawn = x.name, x.to_numpy()[rows], frame.iloc[rows].to_numpy(float)
        return frame

    def columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """Numbers, or one factor."""
        if self.code == "_0":
            return table[next(iter(self.sources))].to_frame()
        values = {alias: table[name] for name, alias in self.sources.items()}
        try:
            with np.errstate(all="ignore"):
                result = stateful_eval(self.code, FUNCTIONS | values, None, self.state, None)
            frame = pd.DataFrame(getattr(result, "__wrapped__", result), table.index)
        except Exception as error:
            raise ValueError(f"formula: {self.name!r} cannot be evaluated: {error}") from error
        _require_complete(frame.iloc[:, 0], f"formula: {self.name!r}")
        if self.basis is not None:
            frame = (frame - self.means) @ pd.DataFrame(self.basis, frame.columns)
        has_several = self.is_steps or frame.shape[1] > 1
        return frame.rename(columns=lambda label: f"{self.name}[{label}]" if has_several else self.name)


def parsed(text: str, columns: list[str], has_intercept: bool) -> tuple[list[Variable], list[tuple[int, ...]]]:
    """The variables, and the terms as places among them, in the order in which they are written."""
    parse = partial(formulaic.Formula, _ordering="none", _context={"__formulaic_variables_available__": columns})
    try:
        code = text
        for token in reversed([token for token in tokenize(text) if token.kind.value == "python"]):
            start, end = token.source_start, token.source_end + 1
            code = code[:start] + encoded(code[start:end]) + code[end:]
        # The intercept is dropped at once, since formulaic would take a column that is called "1" for it.
        whole, terms = parse(code), parse("0 + " + code.strip().removeprefix("~"))
    except (formulaic.errors.FormulaicError, SyntaxError, AttributeError, TypeError) as error:
        advice = "; within a function, write Python, with odd column names in backticks" * (type(error) is SyntaxError)
        raise ValueError(f"formula cannot be read from {text!r}: {str(error).splitlines()[0]}{advice}") from error
    if not isinstance(whole, formulaic.SimpleFormula) or not (written := [t.factors for t in terms if t.degree]):
        raise ValueError(f"formula must be a right side with terms, and without y, ~ or |, got {text!r}")
    if has_intercept and all(term.degree for term in whole):
        raise ValueError(f"formula removes the intercept in {text!r}, which needs fit_intercept=False")
    places = {factor: place for place, factor in enumerate(dict.fromkeys(each for term in written for each in term))}
    variables = [Variable(factor, columns) for factor in places]
    return variables, [tuple(places[factor] for factor in term) for term in written]


def sources(variables: list[Variable], table: Columns) -> pd.DataFrame:
    """The columns that they use, wherever those are in the table. Numbers become floats, which never wrap around."""
    names, found = list(map(str, table.names)), {}
    for name in dict.fromkeys(name for variable in variables for name in variable.sources):
        if names.count(name) != 1:
            raise ValueError(f"formula needs one column named {name!r}, but X has {format_some(names)}")
        column, where = table.series(names.index(name)), table.where(names.index(name))
        values = np.empty(0) if has_number_type(column) else cells_of(column)
        if (levels := declared_levels(column)) is not None:
            values = pd.Categorical(values, levels or None, bool(levels) and nw.is_ordered_categorical(column))
        elif not any(isinstance(cell, str) for cell in values):
            values = column_numbers(column, where).astype(float)
        found[name] = pd.Series(values, dtype=values.dtype)
        _require_complete(found[name], where)
    return pd.DataFrame(found, range(table.n))


def _require_complete(column: pd.Series, where: str) -> None:
    if (lacking := ~np.isfinite(column.to_numpy()) if column.dtype == float else column.isna()).any():
        raise ValueError(
            f"{where} is missing (NaN) or infinite in {lacking.sum()} of {len(column)} rows, first in row "
            f"{lacking.argmax()}; fill them in, as SimpleImputer does, or drop those rows from X and y"
        )
