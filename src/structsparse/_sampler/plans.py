"""Dual norms of signed sums over index sets, without ever holding draws x columns numbers.

The columns are visited once, in an order that keeps few sets open. They are cut into tasks that do not
depend on the number of threads, and a set that spans tasks is summed here, in order.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from structsparse_ext._matrix import Matrix
from structsparse_ext._sampler import Fold, Pool
from structsparse_ext._sets import Sets

from .._base.checks import Floats, Indices
from .._base.threads import ordered_map, spans
from .._matrix.data import CHUNK, Data, reciprocal_power_of_two
from .signs import Signs

OPEN_SUMS = CHUNK + CHUNK // 4  # doubles that the open sets may take in one task
KEPT_COLUMNS = 4 * CHUNK  # doubles up to which all columns are kept instead, if the open sets need more


@dataclass(frozen=True)
class Plan:
    """Visit `columns`; the c-th adds to the sets owners[starts[c]:starts[c + 1]], times `diagonals`."""

    columns: Indices
    starts: Indices
    owners: Indices
    diagonals: Floats
    spans: Indices  # each set's first and last c
    most_open: int = 1
    running: Floats | None = None  # see Fold


def plan_sets(members: Indices, owners: Indices, diagonals: Floats, overlaps: bool, draws: int) -> list[Plan]:
    live = diagonals > 0
    if not live.all():
        members, owners, diagonals = members[live], owners[live], diagonals[live]
    if not len(members):
        return []
    whole = _plan(members, owners, diagonals, overlaps)
    slots = OPEN_SUMS // draws
    if whole.most_open <= slots:
        return [whole]
    # A column that several batches share is sampled once for each.
    cuts = np.r_[np.flatnonzero(np.diff(owners, prepend=-1))[::slots], len(owners)]
    return [_plan(members[s], owners[s], diagonals[s], True) for s in map(slice, cuts[:-1], cuts[1:])]


def _plan(members: Indices, owners: Indices, diagonals: Floats, overlaps: bool) -> Plan:
    new_set = np.diff(owners, prepend=-1) > 0
    firsts, owners = np.flatnonzero(new_set), np.cumsum(new_set) - 1
    if not overlaps:
        ends = np.column_stack([firsts, np.r_[firsts[1:], len(owners)] - 1])
        return Plan(members, np.arange(len(members) + 1), owners, diagonals, ends)
    distinct, first_seen, which = np.unique(members, return_index=True, return_inverse=True)
    visiting = np.argsort(first_seen)
    visit = np.argsort(visiting)[which]
    ends = np.column_stack([np.minimum.reduceat(visit, firsts), np.maximum.reduceat(visit, firsts)])
    opened, closed = (np.bincount(end, minlength=len(distinct)) for end in ends.T)
    most_open = int((np.cumsum(opened - closed) + closed).max())
    order = np.argsort(visit, kind="stable")
    starts = np.r_[0, np.cumsum(np.bincount(visit))]
    return Plan(distinct[visiting], starts, owners[order], diagonals[order], ends, most_open)


def sample_plans(
    kernel: Sets, plans: list[Plan], data: Data, signs: Signs, p: float, workers: int
) -> tuple[Floats, Floats]:
    """The dual norm of each signed sum, and the Hilbert-Schmidt norms, which the same pass yields."""
    if len(plans) > 1 and data.d * signs.per_round <= KEPT_COLUMNS:
        return _sample_keeping_columns(kernel, data, signs, p, workers)
    if all(plan.diagonals.min() > 1e-40 and plan.diagonals.max() < 1e40 for plan in plans):
        with np.errstate(all="ignore"):
            samples, squares = _run(plans, np.ones(data.d), data, signs, p, workers)
        if squares.max() < 1e150:
            hs = kernel.norms(np.sqrt(squares))
            if hs.max() > 1e-70:
                data.require_finite(np.flatnonzero(squares == 0))
                return samples, hs
    # The squares left the float64 range, or the data is not finite: bring every column to length 1.
    norms = data.column_norms(workers)
    hs, scale = kernel.norms(norms), reciprocal_power_of_two(norms)
    if not hs.max() < 1e308 / np.sqrt(data.n):
        raise data.too_large()
    unit = float(reciprocal_power_of_two(hs.max()))
    for index, plan in enumerate(plans := list(plans)):
        columns = np.repeat(plan.columns, np.diff(plan.starts))
        with np.errstate(over="ignore"):
            diagonals = np.where(norms[columns] > 0, plan.diagonals / scale[columns] * unit, 0)
        plans[index] = replace(plan, diagonals=diagonals)
    return _run(plans, scale, data, signs, p, workers)[0] / unit, hs


def _run(plans: list[Plan], scale: Floats, data: Data, signs: Signs, p: float, workers: int) -> tuple[Floats, Floats]:
    draws = signs.per_round

    def tasks() -> Iterator[Any]:
        for round in range(signs.rounds):
            for plan in plans:
                step = signs.task_width(data, len(plan.columns))
                # Handing over the open sets should cost little beside the task itself.
                step *= 1 + min(8 * plan.most_open * len(plan.columns) // (step * len(plan.owners)), 7)
                factors = plan.diagonals**2
                carried = None if plan.running is None else new_fold(plan, factors, slice(0, len(plan.columns)))
                for piece in data.column_pieces(plan.columns, step):
                    yield round, plan, factors, carried, *piece

    def new_fold(plan: Plan, factors: Floats, span: slice) -> Fold:
        return Fold(draws, p, span.start, span.stop, plan.starts, plan.owners, factors, plan.spans, plan.running)

    def run(task: Any) -> tuple[int, Plan, slice, Fold, Floats]:
        round, plan, factors, carried, span, piece, columns = task
        fold = carried or new_fold(plan, factors, span)
        return (
            round,
            plan,
            span,
            fold,
            signs.feed(round, piece, columns, scale[plan.columns[span]], fold, span.start),
        )

    samples, squares = np.zeros((signs.rounds, draws)), np.zeros(data.d)
    pool, open_sums = Pool(draws, p), dict[int, Floats]()
    sequential = any(plan.running is not None for plan in plans)
    for round, plan, span, fold, column_squares in ordered_map(run, tasks(), 1 if sequential else workers):
        if round == 0:
            squares[plan.columns[span]] = column_squares
        last = span.stop == len(plan.columns)
        if last or not sequential:
            pool.add(fold.pool.squared_norms())
        for g, partial in () if sequential else fold.unfinished():
            open_sums[g] = open_sums[g] + partial if g in open_sums else partial.copy()
            if plan.spans[g, 1] < span.stop:
                pool.add(open_sums.pop(g))
        if last and plan is plans[-1]:
            samples[round], pool = np.sqrt(pool.squared_norms()), Pool(draws, p)
    return samples.ravel()[: signs.draws], squares


def signed_sums(data: Data, signs: Signs, round: int, scale: Floats, workers: int = 1) -> Floats:
    """One round of signed sums of the scaled columns, as (columns, draws)."""
    sums = np.empty((data.d, signs.per_round))

    def run(task: tuple[slice, Data, Indices]) -> None:
        span, piece, columns = task
        signs.feed(round, piece, columns, scale[span], sums[span], 0)

    for _ in ordered_map(run, data.column_pieces(np.arange(data.d), signs.task_width(data, data.d)), workers):
        pass
    return sums


def _sample_keeping_columns(kernel: Sets, data: Data, signs: Signs, p: float, workers: int) -> tuple[Floats, Floats]:
    norms = data.column_norms(workers)
    if not norms.max() < 1e308 / np.sqrt(data.n):
        raise data.too_large()
    samples = np.empty((signs.rounds, signs.per_round))
    for round in range(signs.rounds):
        sums = signed_sums(data, signs, round, np.ones(data.d), workers)
        for draws in spans(signs.per_round, 256):
            kernel.dual_norms(Matrix(sums.T[draws]), p, samples[round, draws])
    return samples.ravel()[: signs.draws], kernel.norms(norms)
