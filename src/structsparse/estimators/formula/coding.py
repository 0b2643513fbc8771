"""A formula as a coding of a table, in which the terms take the place of the table's columns.

The variables make up a table of their own, which is coded as any other: those columns are the main effects. The
columns of the interactions follow, and are their products.
"""

from collections.abc import Hashable
from functools import reduce
from itertools import combinations, groupby, product
from operator import mul

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ... import limits
from ..._base.alignment import repeated
from ..._base.checks import Floats, Indices, Mask, format_some, frozen
from ..._base.columns import Columns
from ..._base.factors import Coding
from ..._base.frames import Names, column_names
from ..._base.stored import changed
from ..._matrix.nonzeros import Sparse
from ...fitting import Fit
from ...fitting.summary import Summary, summarize
from ...losses.base import Labels, row_weights
from ...solvers.options import normalized_weights, positive_columns
from ...structures import Groups
from .variables import parsed, pd, sources


class Formula(Coding):
    """`columns` names the terms. The first are the variables alone, and `written` are those that the user gave.

    A term's `margins` are the terms that enter with it, and last itself. Its `parts` have a row for each of its
    columns, with the columns of main effects that it multiplies. `means` are those of the main effects.
    """

    def __init__(self, text: str, X: object, sample_weight: ArrayLike | None, has_intercept: bool) -> None:
        self.variables, written = parsed(text, list(map(str, _table(X).names)), has_intercept)
        used = sources(self.variables, _table(X))
        weights = row_weights(normalized_weights(sample_weight, len(used)), len(used))
        frames = [variable.learn(used[[*variable.sources]], weights) for variable in self.variables]
        table = pd.concat(frames, axis=1)
        numbers = np.full(table.shape[1], -1)
        self.mains = mains = Coding.of(table) or Coding(tuple(table), (None,) * len(numbers), numbers, numbers)
        spans = np.split(np.arange(len(mains.names)), mains.starts[np.cumsum([each.shape[1] for each in frames])])
        terms = {frozenset(term): term for term in [*((v,) for v in range(len(frames))), *written]}
        for term in (term for term in written if len(term) > 1):
            size = reduce(mul, (len(spans[v]) + 1 for v in term)) - 1
            limits.require(size, limits.GRAM_SIDE, "formula: the size of an interaction's group")
            terms |= {frozenset(each): each for each in _margins(term) if frozenset(each) not in terms}
        places = {key: place for place, key in enumerate(terms)}
        self.written = [places[frozenset(term)] for term in written]
        self.margins = [[places[frozenset(each)] for each in _margins(term)] for term in terms.values()]
        self.parts = [np.array(list(product(*(spans[v] for v in term)))) for term in terms.values()]
        self.sizes = np.array([len(part) for part in self.parts])
        self.names = tuple(self._name(row) for part in self.parts for row in part)
        columns = tuple(":".join(self.variables[v].name for v in term) for term in terms.values())
        if twice := repeated(columns) or repeated(self.names):
            raise ValueError(f"formula has terms or columns that would share a name: {format_some(twice)}")
        levels = tuple(map(dict(zip(mains.columns, mains.levels, strict=True)).get, columns))
        others = np.full(len(self.names) - len(mains.names), -1)
        super().__init__(columns, levels, np.append(mains.counts, others), np.append(mains.references, others))
        # Measured from one of its rows, a constant column has exactly its value as its mean.
        first = (np.eye(1, len(used), int(weights.argmax())) @ (matrix := mains.matrix(table)))[0]
        self.means = first + weights @ _shifted(matrix, first)

    def matrix(self, X: object, refuses_unseen: bool = True) -> Floats:
        used = sources(self.variables, _table(X))
        table = pd.concat([variable.columns(used) for variable in self.variables], axis=1)
        return self.expanded(self.mains.matrix(table, refuses_unseen))

    def expanded(self, mains: Floats) -> Floats:
        """Interactions multiply centred numbers, so that the zero of a scale does not matter.

        Indicators are not centred, so that a cell without rows gets only the main effects.
        """
        entries = mains.shape[0] * (len(self.names) - mains.shape[1])
        limits.require(entries, limits.DENSE_ENTRIES, "formula: the number of entries in the interactions' columns")
        centred = _shifted(mains, self.means * (self.mains.references < 0))
        products = (reduce(mul, (centred[:, each] for each in part.T)) for part in self.parts[len(self.variables) :])
        return sparse.hstack([mains, *products], "csc") if sparse.issparse(mains) else np.hstack([mains, *products])

    def groups(self, weights: ArrayLike | None) -> Groups:
        """An interaction's group holds its main effects too, so it cannot enter without them.

        Each step is a group with its term's weight, so that it can vanish alone and fuse two levels.
        """
        spans, terms = np.split(np.arange(len(self.names)), self.starts[1:-1]), {}
        for term in self.written:
            name, members = self.columns[term], np.concatenate([spans[margin] for margin in self.margins[term]])
            fuses = term < len(self.variables) and self.variables[term].is_steps
            terms[name] = [(self.names[j], [j]) for j in members] if fuses else [(name, members)]
        by_term = Groups({name: own[0][1] for name, own in terms.items()}, weights)._with_default_weights()
        each = np.repeat(by_term.weights, list(map(len, terms.values())))
        return Groups(dict(group for own in terms.values() for group in own), each).for_columns(self.names)

    def positive(self, given: bool | ArrayLike) -> Mask:
        """A mask of all the terms, from one of those that are written, or from their names."""
        names = tuple(self.columns[term] for term in self.written)
        if isinstance(given, list) and all(each in names for each in given):
            given = [name in given for name in names]
        mask = np.zeros(len(self.columns), bool)
        mask[self.written] = positive_columns(given, len(names), names)
        interacting = {margin for margins in self.margins if len(margins) > 1 for margin in margins}
        if bad := [self.columns[t] for t in self.written if mask[t] and (t in interacting or self._is_curved(t))]:
            raise ValueError(f"positive takes no curved or interacting term: {format_some(bad)}; list the rest")
        return mask

    def selected(self, coefs: Floats) -> list[int]:
        """The written terms that are in use, alone or within an interaction."""
        used = (self.margins[term] for term in set(self.owners[np.atleast_2d(coefs).any(0)]))
        return sorted(set().union(*used).intersection(self.written))

    def by_source(self, sizes: Floats, names: Names) -> Floats:
        """For each of the table's columns, the norm of the sizes of the columns that are made from it."""
        totals = dict.fromkeys(map(str, names), 0.0)
        for margins, size in zip(self.margins, np.hypot.reduceat(sizes, self.starts[:-1]), strict=True):
            for name in {name for v in margins if v < len(self.variables) for name in self.variables[v].sources}:
                totals[name] = np.hypot(totals[name], size)
        return np.array([totals[str(name)] for name in names])

    def summary(self, fits: list[Fit], classes: Labels | None, limits: Floats | None, level: float) -> Summary:
        """A curve has only its size, and so has an interaction of several contrasts unless they have limits."""
        coefs = self.averaged(raw := np.vstack([fit.coef for fit in fits]))
        parts = zip(fits, coefs.reshape(len(fits), *fits[0].coef.shape), strict=True)
        found = summarize(
            [changed(fit, _coef=Sparse.of(part)) for fit, part in parts], self.names, classes, limits, level
        )
        sized = np.where(self.owners < len(self.variables), coefs, raw)  # a size does not depend on the references
        norms = np.hypot.reduceat(np.hypot.reduce(np.abs(sized)) * fits[0]._stds("summary"), self.starts[:-1])
        selected = sorted(self.selected(sized), key=lambda term: -norms[term])
        by_name = {name: list(own) for name, own in groupby(found.terms, lambda row: row.name)}
        used = sorted(set(self.owners[sized.any(0)].tolist()), key=lambda term: -norms[term])
        rows, curves = [], []
        for term in used:
            holders = [term] if term in selected else [each for each in selected if term in self.margins[each]]
            own = [row for j in range(*self.starts[term : term + 2]) for row in by_name.get(self.names[j], ())]
            if contrasts := self._contrasts(term) if term >= len(self.variables) else {}:
                own = [row._replace(reference=contrasts[row.name]) for row in own if row.name in contrasts]
            if self._is_curved(term) or (len(contrasts) > 1 and limits is None):
                curves.append((self.columns[term], float(norms[term])))
            else:
                rows += [row._replace(groups=tuple(self.columns[each] for each in holders)) for row in own]
        interacts = max(used, default=0) >= len(self.variables)
        return changed(
            found,
            terms=tuple(rows),
            curves=tuple(curves),
            has_interactions=interacts,
            intercepts=() if curves or interacts else found.intercepts,  # it is no prediction at 0 there
            groups=tuple(self.columns[term] for term in selected),
            group_norms=frozen(norms[selected]),
            group_count=len(self.written),
        )

    def averaged(self, coefs: Floats) -> Floats:
        """With each term as its mean over the factors that it interacts with, and interactions as contrasts."""
        out, shares = coefs.copy(), self.means * (self.mains.references >= 0)
        cells = [tuple(row) for part in self.parts for row in part.tolist()]
        places = {frozenset(cell): j for j, cell in enumerate(cells)}
        for j in np.flatnonzero(coefs.any(0)):
            for margin in _margins(cells[j])[:-1]:
                out[:, places[frozenset(margin)]] += coefs[:, j] * shares[list({*cells[j]} - {*margin})].prod()
        for term in range(len(self.variables), len(self.parts)):
            for axis in range(self.parts[term].shape[1]):
                if (reference := self.mains.references[self.parts[term][0, axis]]) >= 0:
                    own = range(*self.starts[term : term + 2])
                    out[:, own] -= out[
                        :, [places[frozenset({*cells[j]} - {cells[j][axis]} | {reference})] for j in own]
                    ]
        return out

    def _contrasts(self, term: int) -> dict[Hashable, str | None]:
        """The names of an interaction's columns without a reference level, each with its name at those levels."""
        part, found = self.parts[term], dict[Hashable, str | None]()
        for j, (cell, references) in enumerate(zip(part, self.mains.references[part], strict=True), self.starts[term]):
            if (cell != references).all():
                base = self._name(np.where(references < 0, cell, references))
                found[self.names[j]] = None if base == self.names[j] else base
        return found

    def _name(self, cell: Indices) -> str:
        return ":".join(str(self.mains.names[j]) for j in cell)

    def _is_curved(self, term: int) -> bool:
        return any(self.variables[v].basis is not None for v in self.margins[term] if v < len(self.variables))


def _table(X: object) -> Columns:
    if column_names(X) is None or not (table := Columns(X)).n:
        raise ValueError(f"formula needs X to be a table with named columns and some rows, got {type(X).__name__}")
    return table


def _margins(term: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [margin for count in range(len(term)) for margin in combinations(term, count + 1)]


def _shifted(matrix: Floats, centres: Floats) -> Floats:
    if not sparse.issparse(matrix):
        return matrix - centres
    return (matrix - sparse.csc_array(np.ones((matrix.shape[0], 1))) @ sparse.csc_array(centres[None])).tocsc()
