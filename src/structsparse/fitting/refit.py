"""The unpenalised fit on the columns that a penalised one selected."""

from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from .._base.alignment import is_shuffled, require_columns
from .._base.checks import ConvergenceWarning, Floats, Indices, format_some, warn
from .._base.frames import column_names
from .._base.lazy import is_dask, rows_in_memory
from .._base.report import at_most
from .._base.types import MatrixLike
from .._matrix.nonzeros import Sparse
from ..losses.base import Labels
from ..solvers.chunked.design import ChunkedDesign
from ..solvers.designs.outputs import RepeatedDesign
from ..solvers.options import Options
from ..solvers.problem import Problem
from ..solvers.solutions import Diagnosis
from ..structures import L1, Entropy, Kernels, Structure
from ..structures.base import require_width
from ..structures.grouping import Grouping
from ..structures.linear import LinearFamily
from ..structures.sets import SetFamily, is_sets
from .prepare import Call, prepare
from .record import Record
from .records import Kind

TOL = 1e-9
COLLINEAR = 1e-12  # of the largest eigenvalue of the columns' correlations


def refitted(
    kind: type[Kind],
    fit: Record,
    X: MatrixLike,
    y: ArrayLike,
    weights: ArrayLike | None,
    offset: ArrayLike | None,
    remedy: str = "",
) -> Kind:
    """`remedy` replaces the advice in a warning, for a caller whose user never sees the penalised fit."""
    setting = fit.setting
    d = fit._coef.shape[-1]
    family = selectable(fit, "refit")
    if not is_dask(X):
        X, y, weights, offset = rows_in_memory(X=X, y=y, sample_weight=weights, offset=offset)
    matrix = matrix_for(fit, X, weights, offset, "refit")
    columns = selected_columns(fit)
    allowed = np.full(d, np.inf)
    allowed[columns] = 1
    positive = False if setting.facts is None or setting.facts.positive is None else setting.facts.positive
    options = Options(setting.loss_function, setting.fit_intercept, True, tol=TOL, positive=positive)
    prepared = prepare(Call(matrix, y, L1(allowed), weights, options, offset))
    found = prepared.setting
    if found.outputs != setting.outputs or _count(found.classes) != _count(setting.classes):
        raise ValueError(f"y must have the {setting.outputs} responses or classes that the model was fitted on")
    answers = prepared.solver.path(np.zeros(1), TOL, options.max_iter, True)
    (plain,) = prepared.records(kind, np.zeros(1), answers)
    if not plain.converged:
        # Where coefficients diverge the gap may be 0, which would read as a contradiction.
        gap = "" if answers.diagnoses[0].diverging else f" (duality gap {at_most(plain.gap, 3, 'e')})"
        cause, usual = _cause(answers.diagnoses[0], fit)
        warn(f"the refit did not converge{gap}: {cause}; {remedy or usual}", ConvergenceWarning)
    if found.facts is not None and len(columns) + found.fit_intercept >= found.facts.rows:
        warn(
            f"the selected groups ({format_some(fit.selected_names)}) have {len(columns)} columns for "
            f"{found.facts.rows} rows, so the refit can interpolate y and its coefficients need not be unique"
        )
    # The structure stays the one that was chosen before the data was seen, which certificates rely on.
    kept = {name: getattr(setting, name) for name in ("structure", "q")}
    kept["coding"] = setting.coding and setting.coding.recounted(cast("Floats", matrix))
    kept["selector"] = setting.selector if fit._rank is not None or setting.selector else setting.facts
    kept["feature_names"] = setting.feature_names or found.feature_names
    return replace(
        plain,
        setting=replace(found, standardize=bool(setting.standardize), refitted=columns, **kept),
        _latent=_latent(fit, family, np.atleast_2d(plain.coef)),
        _rank=_rank(prepared.solver.problem, plain),
    )


def on_selected(fit: Record) -> Structure:
    """The fit's structure, in which the penalised groups that it left out have an infinite weight."""
    structure, d, is_selected = fit.structure, fit._coef.shape[-1], fit.group_norms > 0
    if isinstance(structure, Grouping):
        return structure._changed(_weights=np.where(is_selected | (structure.weights == 0), structure.weights, np.inf))
    weights = np.broadcast_to(cast(SetFamily, structure._family(d)).weights, d)
    weights = np.where(is_selected | (weights == 0), weights, np.inf)
    return L1(weights) if isinstance(structure, L1) or not is_selected.any() else structure


def _cause(diagnosis: Diagnosis, fit: Record) -> tuple[str, str]:
    """With a remedy of its own, since a refit takes none of the solver's options."""
    if not diagnosis.diverging:
        return "its steps stalled, as on nearly collinear columns", "keep the penalised fit, or refit a smaller one"
    places = sorted({j % fit._coef.shape[-1] for j in diagnosis.diverging})
    names = fit.setting.column_names
    remedy = "keep the penalised fit, or refit one without them"
    if (coding := fit.setting.coding) is not None:
        # One level can drag all its factor's indicators along, so the factor is named.
        places = np.unique(coding.owners[places]).tolist()
        names = coding.columns
        if coding.is_factor[places].any():
            remedy += ", or merge rare levels, whose rows the summary counts"
    columns = [j if names is None else names[j] for j in places]
    cause = (
        f"{fit.setting.loss_function.divergence}, on some rows or all, by the columns {format_some(columns)}, "
        "so some of their coefficients have no finite best value"
    )
    return cause, remedy


def matrix_for(fit: Record, X: MatrixLike, weights: ArrayLike | None, offset: ArrayLike | None, what: str) -> object:
    """X with the columns of the fit, which must get all that it had."""
    setting = fit.setting
    if setting.weighted and weights is None:
        raise ValueError(f"the fit had sample_weight, so {what} needs it too; ones stand for no weights")
    if setting.has_offset and offset is None:
        raise ValueError(f"the fit had an offset, so {what} needs it too; offset=0 leaves it out")
    matrix = setting.encoded(X)
    if len(shape := np.shape(matrix)) == 2:  # type: ignore[call-overload]
        require_width(shape[1], fit._coef.shape[-1], "the model")
    known = setting.feature_names or setting.structure._known_names()
    names = column_names(matrix)
    if setting.feature_names or is_shuffled(names, known):
        require_columns(names, known)
    return matrix


def _count(classes: Labels | None) -> int:
    return 0 if classes is None else len(classes)


def selectable(fit: Record, what: str) -> LinearFamily:
    family = None if isinstance(fit.structure, Kernels | Entropy) else fit.structure._family(fit._coef.shape[-1])
    if not isinstance(family, LinearFamily) or family.mixes_columns:
        raise ValueError(f"{what} needs a structure that selects columns, and not {type(fit.structure).__name__}")
    return family


def selected_columns(fit: Record) -> Indices:
    """Whole groups; or the columns in use, where the penalty selects within groups too."""
    family = selectable(fit, "refit")
    if is_sets(family):
        return np.union1d(family.members[np.isin(family.owners, fit.selected)], family.free)
    return np.union1d(np.flatnonzero(np.atleast_2d(fit.coef).any(0)), family.free)


def _latent(fit: Record, family: LinearFamily, coefs: Floats) -> Sparse:
    """Selected groups that overlap share a column's coefficient equally."""
    if not is_sets(family):
        return Sparse.of(np.concatenate([family.any_latent(coef.copy()) for coef in coefs]))
    takes = np.isin(family.owners, fit.selected) | (family.weights[family.owners] == 0)
    factors = np.ones(len(takes)) if family.factors is None else family.factors
    totals = np.bincount(family.members, takes * factors**2, family.width)[family.members]
    shares = np.divide(takes * factors, totals, out=np.zeros(len(takes)), where=totals > 0)
    return Sparse.of((coefs[:, family.members] * shares).T.ravel())


def _rank(problem: Problem, plain: Record) -> int:
    """Of the columns in use, beside the intercept."""
    columns = np.flatnonzero(np.atleast_2d(plain.coef).any(0))
    design = problem.design
    assert design is not None
    design = design.one if isinstance(design, RepeatedDesign) else design
    if not len(columns):
        return 0
    if isinstance(design, ChunkedDesign):
        return _rank_of(design.covariances(columns))
    weights = np.full(design.n, 1 / design.n) if problem.loss.weights is None else problem.loss.weights
    if min(len(columns), design.n) > limits.SPECTRUM_SIDE:  # too costly to find, so taken to be full
        return min(len(columns), design.n - problem.loss.fit_intercept)
    if len(columns) > design.n:
        gram = np.zeros((design.n, design.n))
        for part in np.array_split(columns, -(-len(columns) // limits.SPECTRUM_SIDE)):
            block = design.weighted_columns(part, np.zeros(len(part)), weights)
            gram += block.T @ block
    else:
        gram = design.gram(columns, np.zeros(len(columns)), weights)
    return _rank_of(gram)


def _rank_of(gram: Floats) -> int:
    values = np.linalg.eigvalsh(gram)
    return int(np.count_nonzero(values > COLLINEAR * values[-1]))
