"""From the user's arguments to a checked problem and its solver; and from the solver's answers to records."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, cast

from numpy.typing import ArrayLike

from .. import limits
from .._base.checks import Floats, Mask, conjugate, vector
from .._base.frames import Names, column_names, require_same_row_order
from .._base.lazy import is_dask, rows_in_memory
from .._matrix.data import Data
from .._matrix.linear_operators import OperatorData, Products, is_linear_operator
from .._matrix.scores import from_scores
from ..losses.base import Rows
from ..losses.cox import BoundCox
from ..solvers.chunked.rows import ChunkedRows
from ..solvers.options import Options, normalized_weights, positive_columns
from ..solvers.problem import Problem, Response, pose
from ..solvers.route import solver_for, streamed_solver
from ..solvers.solutions import Solutions
from ..solvers.solver import Solver
from ..solvers.support import PATH, RADIUS, Features, call_features, require_supported, sample_features
from ..structures import L1, Entropy, Structure
from ..structures.base import Family, checked
from ..structures.linear import LinearFamily
from .facts import Facts
from .operators import matrix_or_operator
from .records import Kind, Records
from .setting import Setting

if TYPE_CHECKING:
    from dask.array import Array


class Call(NamedTuple):
    """The user's arguments, of which only the options are checked. `task` is PATH, RADIUS, MAX_GROUPS or NOISE."""

    X: object
    y: ArrayLike
    structure: Structure
    sample_weight: ArrayLike | None
    options: Options
    offset: ArrayLike | None = None
    task: str | None = None

    def in_memory(self) -> "Call":
        """With Dask collections computed. It refuses arguments whose labels would pair their rows otherwise."""
        X, y, weights, offset = rows_in_memory(X=self.X, y=self.y, sample_weight=self.sample_weight, offset=self.offset)
        return Call(X, y, self.structure, weights, self.options, offset, self.task)


@dataclass(frozen=True)
class Prepared:
    """X is kept for the baseline hazard of a Cox fit on kernels."""

    solver: Solver
    setting: Setting
    options: Options
    X: object = None

    def records(self, kind: type[Kind], alphas: Floats, found: Solutions) -> Records[Kind]:
        if found.coefs.shape != (shape := self.coef_shape):
            found.coefs = found.coefs._replace(shape=shape)
        records = Records(kind, alphas, found, found.converged(self.options.tol), self.setting)
        if not (isinstance(loss := self.solver.problem.loss, BoundCox) and self.options.duals):
            return records
        if found.norms is not None:
            records.baselines = [loss.baseline(each[0]) for each in records.scores(cast(ArrayLike, self.X))]
        else:
            data = self.solver.problem.data
            records.baselines = from_scores(lambda _, scores: loss.baseline(scores[0]), data, found.coefs)
        return records

    @property
    def coef_shape(self) -> tuple[int, ...]:
        problem = self.solver.problem
        if problem.design is None:
            return problem.family.count, problem.data.n
        return (problem.loss.outputs, problem.data.d) if problem.loss.outputs else (problem.data.d,)


def prepare(call: Call, fits: int = 1, least_alpha: float = 0.0) -> Prepared:
    """For so many fits, down to `least_alpha` if that is known."""
    if is_dask(call.X):
        return _streamed(call)
    call, options = call.in_memory(), call.options
    if is_linear_operator(call.X):
        call = call._replace(X=matrix_or_operator(call.X, checked(call.structure), options, call.task))
    problem, setting = checked_problem(call)
    if options.duals:
        what = "the number of entries in the dual points"
        limits.require(fits * problem.loss.size, max(limits.DENSE_ENTRIES, problem.loss.size), what, "use duals=False")
    if isinstance(call.structure, Entropy):
        what = "the number of entries in a path with Entropy"
        limits.require(fits * problem.data.d, limits.DENSE_ENTRIES, what, "use fewer alphas")
    return Prepared(solver_for(problem, fits, least_alpha), setting, options, call.X)


class Sample(NamedTuple):
    """All of a call but y, checked, on rows that are in memory or behind a LinearOperator."""

    structure: Structure
    family: Family
    data: Data
    positive: Mask | None
    rows: Rows
    given_weights: Floats | None
    options: Options
    features: Features

    @classmethod
    def of(cls, call: Call) -> "Sample":
        X, y, structure, sample_weight, options, offset, task = call
        features = call_features(checked(structure), options, task, False)
        require_supported(features)
        structure, family, data = _matched(structure, X, task)
        positive = _checked_positive(family, options, data.d, data.names)
        require_same_row_order(data.row_labels, y=y, sample_weight=sample_weight, offset=offset)
        rows = Rows(data.n, normalized_weights(sample_weight, data.n), options.fit_intercept, offset)
        given = None if sample_weight is None else vector(sample_weight, "sample_weight")
        return cls(structure, family, data, positive, rows, given, options, features)

    def posed(self, response: Response, y: ArrayLike) -> tuple[Problem, Setting]:
        structure, family, data, positive, rows, _, options, features = self
        require_supported(features | sample_features(structure, family, response.loss.outputs, positive is not None))
        problem = pose(data, family, response, options, positive)
        if isinstance(structure, Entropy):
            problem = replace(problem, terms=replace(problem.terms, prior=structure._prior_for(data.d)))
        return problem, _setting(structure, problem, rows.weights is not None, rows.offset is not None, y)


def checked_problem(call: Call) -> tuple[Problem, Setting]:
    sample = Sample.of(call)
    return sample.posed(Response.of(call.options.loss_function, call.y, sample.rows, sample.given_weights), call.y)


def _matched(structure: Structure, X: object, task: str | None) -> tuple[Structure, Family, Data]:
    """The structure, matched to the columns of X. Entropy has a group for each column, and needs an alpha or radius."""
    if isinstance(structure, Entropy) and task in (PATH, RADIUS):
        _, family, data = L1()._with_sample(X)
        return structure._resolve(data.d, data.names), family, data
    if not is_linear_operator(X):
        return structure._with_sample(X)
    data = OperatorData(Products(X, "X"))
    resolved = structure._resolve(data.d, None)
    return resolved, resolved._family(data.d), data


def _checked_positive(family: Family, options: Options, d: int, names: Names | None) -> Mask | None:
    """The mask of `positive`, if the family is a norm that takes this q."""
    family.check_exponent(conjugate(options.q))
    family.require_norm()
    return positive_columns(options.positive, d, names)


def _streamed(call: Call) -> Prepared:
    """What can be refused without the data is refused before a pass reads it."""
    X, y, structure, sample_weight, options, offset, task = call
    features = call_features(checked(structure), options, task, True)
    require_supported(features)
    rows = ChunkedRows(cast("Array", X), y, sample_weight, offset, options.loss_function)
    structure = structure._resolve(rows.d, None)
    family = structure._family(rows.d)
    assert isinstance(family, LinearFamily)
    positive = _checked_positive(family, options, rows.d, None)
    has_outputs = rows.y.ndim == 2 or options.loss_function.has_relative_scores
    require_supported(features | sample_features(structure, family, has_outputs, positive is not None))
    solver = streamed_solver(rows, family, options, positive)
    setting = _setting(structure, solver.problem, rows.weights is not None, rows.offset is not None)
    return Prepared(solver, setting, options)


def _setting(
    structure: Structure, problem: Problem, weighted: bool, has_offset: bool, y: ArrayLike | None = None
) -> Setting:
    """y is given only if the rows are in memory."""
    options, loss = problem.options, problem.loss
    function = options.loss_function
    return Setting(
        structure=structure,
        loss=function.name,
        q=options.q,
        ridge=options.ridge,
        fit_intercept=options.fit_intercept and function.has_intercept,
        standardize=options.standardize,
        weighted=weighted,
        classes=loss.classes,
        feature_names=problem.data.names,
        training_rows=structure._training_rows(problem.data),
        given_loss=function,
        outputs=loss.outputs,
        has_offset=has_offset,
        mix=options.mix,
        penalty=options.penalty,
        gamma=options.gamma,
        facts=Facts.of(problem, y is not None),
        response_names=column_names(y, "y") if y is not None and loss.outputs and loss.classes is None else None,
    )
