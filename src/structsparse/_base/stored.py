"""Pickles: the format number that they carry, and the history of the earlier formats.

Formats 1 to 3 are those of versions 0.1 to 0.3. The first two carry no number, so one upgrade serves both.
"""

import sys
from collections.abc import Callable, Iterable, Mapping, Sized
from functools import cache
from importlib import import_module
from numbers import Integral
from types import ModuleType
from typing import NamedTuple, TypeVar, cast

FORMAT = 3
UNNUMBERED = 2
State = dict[str, object]
Thing = TypeVar("Thing")


class Stamp(NamedTuple):
    """It comes first in a pickle, so that a newer format is refused before any of its classes is looked up."""

    format: int
    version: str

    def __reduce__(self) -> tuple[object, ...]:
        return checked_stamp, tuple(self)


@cache
def own_stamp() -> Stamp:
    from .config import __version__

    return Stamp(FORMAT, __version__)


def checked_stamp(format: int, version: str) -> Stamp:
    if format > FORMAT:
        raise ValueError(
            f"this object was stored by structsparse {version} in format {format}, but structsparse "
            f"{own_stamp().version} reads formats up to {FORMAT}; upgrade structsparse to open it"
        )
    return Stamp(format, version)


def blank(stamp: Stamp, kind: type) -> object:
    """An object that holds only its format, until `__setstate__` fills it."""
    thing: object = object.__new__(kind)
    vars(thing)["_format"] = stamp.format
    return thing


class Stored:
    """The base of the structures, results and estimators, whose pickles every later version must open."""

    def __reduce__(self) -> str | tuple[object, ...]:
        return blank, (own_stamp(), type(self)), self.__getstate__() or {}

    def __setstate__(self, state: State) -> None:
        stored_in = vars(self).pop("_format", UNNUMBERED)
        ours = [kind.__name__ for kind in type(self).__mro__ if kind.__module__.startswith("structsparse.")]
        for format in range(stored_in, FORMAT):
            for kind in reversed(ours):
                if upgrade := UPGRADES.get((kind, format)):
                    state = upgrade(state)
        self._restore(state)

    def _restore(self, state: State) -> None:
        vars(self).update(state)


def changed(thing: Thing, **fields: object) -> Thing:
    """A shallow copy with these fields, which must need no checks. It is ten times as fast as `dataclasses.replace`."""
    other = object.__new__(type(thing))
    vars(other).update(vars(thing), **fields)
    return other


def _with_defaults(**defaults: object) -> Callable[[State], State]:
    """An upgrade that gives a state the fields that it lacks."""
    return lambda state: defaults | state


def _renamed(old: str, new: str) -> Callable[[State], State]:
    """An upgrade that replaces this part of the fields' names."""
    return lambda state: {name.replace(old, new): value for name, value in state.items()}


def _with_weighted(state: State) -> State:
    """Weights that are all 1 count as not given."""
    weights = cast("Iterable[float] | None", state["_weights"])
    are_ones = weights is not None and all(each == 1 for each in weights)
    return state | {"_weighted": () if are_ones else None, "_covariates": ()}


def _with_unit_weights(state: State) -> State:
    """An estimator gave a weight of 1 to each group that had none."""
    groups, weights = state["groups"], state["weights"]
    if weights is None and not getattr(groups, "_has_all_weights", bool)():
        weights = 1
    elif isinstance(weights, Mapping) or (hasattr(weights, "iloc") and groups is not None):
        weights = 1, weights
    added = {"workers": 1, "positive": False, "mix": 1.0, "penalty": "lasso", "gamma": None, "relax": None}
    return added | {"formula": None} | state | {"weights": weights}


def _with_unshuffled_folds(splitter: str) -> Callable[[State], State]:
    """The folds followed the rows' order, and the default numbers for the grid meant that none was given."""

    def upgrade(state: State) -> State:
        state = {"progress": False, "random_state": 0, "_paths": ()} | state
        if (state["n_alphas"], state["eps"]) == (100, 0.01):
            state |= {"n_alphas": None, "eps": None}
        count = len(cast(Sized, state.get("cv_scores_", range(5)))) if state["cv"] is None else state["cv"]
        if isinstance(count, Integral) and int(count) > 1:
            state["cv"] = getattr(import_module("sklearn.model_selection"), splitter)(count)
        return state

    return upgrade


def _with_concordance(state: State) -> State:
    return _with_unshuffled_folds("StratifiedKFold")(state) | {"scoring": state["scoring"] or "concordance"}


def _with_one_against_rest(state: State) -> State:
    return {"multi_class": "ovr"} | _with_unshuffled_folds("StratifiedKFold")(state)


# For a class and a format, the function that takes its state, or that of a subclass, to the next format.
UPGRADES: dict[tuple[str, int], Callable[[State], State]] = {
    ("Certificate", 2): lambda state: {"class_bounds": {}} | state,
    ("Setting", 2): _with_defaults(mix_covers_all=True),
    ("GroupPValues", 2): _with_defaults(marginal_pvalues=None, assumptions=()),
    ("Facts", 2): _renamed("spreads", "stds"),
    ("Grouping", 2): _with_weighted,
    ("SparseGroups", 2): _renamed("_last_is_free", "_free_count"),  # at most one group was free of the l1 term
    ("OnGroups", 2): _with_unit_weights,
    ("Regression", 2): _with_defaults(loss="squared"),
    ("Classification", 2): _with_defaults(loss="logistic", class_weight=None),
    ("_MultipleKernel", 2): _with_defaults(normalize=None),
    ("GroupLassoClassifier", 2): _with_defaults(multi_class="ovr"),
    ("GroupLassoCox", 2): _with_defaults(noise_level=0.05, random_state=0),
    ("GroupLassoCV", 2): _with_unshuffled_folds("KFold"),
    ("GroupLassoClassifierCV", 2): _with_one_against_rest,
    ("GroupLassoCoxCV", 2): _with_concordance,
}

# For a module that pickles name and that no longer exists, each name that they may hold and its full name now.
MOVED = {
    "_base.tables": {"_sliceable": "_base.lazy._sliceable"},
    "_checks": {"ConvergenceWarning": "_base.checks.ConvergenceWarning"},
    "solvers.base": {"Sparse": "_matrix.nonzeros.Sparse"},
    "solvers.chunked.passes": {
        "Request": "solvers.chunked.tasks.Request",
        "Sample": "solvers.chunked.tasks.Context",
        "dual_point": "solvers.chunked.tasks.dual_point",
    },
    "solvers.distributed": {"_fitted": "solvers.chunked.squares._fitted"},
    "solvers.gram": {},
    "solvers.gram.dask": {
        "_fitted": "solvers.chunked.squares._fitted",
        "_residuals": "solvers.chunked.squares._residuals",
    },
    "solvers.reading": {},
    "solvers.reading.facts": {"Facts": "fitting.facts.Facts"},
    "solvers.reading.summary": {"Summary": "fitting.summary.Summary", "Term": "fitting.summary.Term"},
    "solvers.results": {"Fit": "fitting.fit.Fit", "Path": "fitting.paths.Path", "Setting": "fitting.setting.Setting"},
    "solvers.setting": {"Setting": "fitting.setting.Setting"},
}


class _Moved(ModuleType):
    """It imports nothing until a pickle asks for a name."""

    def __getattr__(self, name: str) -> object:
        homes = MOVED[self.__name__.removeprefix("structsparse.")]
        if name not in homes:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module, _, new_name = homes[name].rpartition(".")
        return getattr(import_module(f"structsparse.{module}"), new_name)


for _old in MOVED:
    sys.modules[f"structsparse.{_old}"] = _Moved(f"structsparse.{_old}")
