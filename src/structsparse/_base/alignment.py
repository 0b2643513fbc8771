"""Labelled columns are matched by label, with a warning where positions could be meant.

The labels 0, 1, 2, ... in order are what pandas gives to anything without labels, so they are positions.
"""

from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from .checks import Indices, format_some, warn
from .frames import Names

ABSENT = -1


def is_integer(label: Hashable) -> bool:
    return isinstance(label, int | np.integer) and not isinstance(label, bool)


def are_positions(labels: Names) -> bool:
    return labels == tuple(range(len(labels))) and all(map(is_integer, labels[:2]))


def is_shuffled(labels: Names | None, others: Names | None) -> bool:
    """Whether they are the same labels in another order."""
    return labels is not None and others is not None and labels != others and Counter(labels) == Counter(others)


def repeated(labels: Iterable[Hashable]) -> list[Hashable]:
    return [label for label, count in Counter(labels).items() if count > 1]


def require_columns(names: Names | None, expected: Names | None, source: str = "were passed during fit") -> None:
    """Refuses an X whose columns are not those expected, in order. A side without names is read by position.

    The message opens with scikit-learn's words, which its estimator checks look for.
    """
    if names is None or expected is None or names == expected:
        return
    given, wanted = set(names), set(expected)
    lacking = [name for name in expected if name not in given]
    spare = [name for name in names if name not in wanted]
    faults = f"; it lacks {format_some(lacking)}" * bool(lacking) + f"; {format_some(spare)} are new" * bool(spare)
    raise ValueError(
        f"The feature names should match those that {source}: "
        f"X must have the columns {format_some(expected)}, in the same order{faults}"
    )


def places_among(labels: Names, names: Names | None, what: str, among: str = "the columns of X") -> Indices | None:
    """Each label's index among `names`, or ABSENT; None if `what`, which has the labels, is read by position."""
    if labels == names:
        return None
    if all(map(is_integer, labels)):
        if names is not None and not are_positions(labels) and not set(names).isdisjoint(map(str, labels)):
            labels = tuple(map(str, labels))  # numeric IDs, which are text in a header
        elif _are_row_numbers(labels, names, what, among):
            return None
    elif names is None or are_positions(names):
        warn(
            f"{what} is labelled ({format_some(labels, 3)}), but {among} have no names to match, "
            "so it is read by position; name them, or pass the values alone"
        )
        return None
    assert names is not None
    wanted = set(labels)
    if twice := [name for name in repeated(names) if name in wanted]:
        raise ValueError(f"{what} cannot be matched by label: {format_some(twice)} occur more than once among {among}")
    index_by_name = {name: index for index, name in enumerate(names)}
    return np.array([index_by_name.get(label, ABSENT) for label in labels], np.int64)


def _are_row_numbers(labels: Names, names: Names | None, what: str, among: str) -> bool:
    """Whether integer labels are only left from the table that `what` was cut from. Warns if that is in doubt."""
    given = set(labels)
    if are_positions(labels):
        is_ambiguous = names is not None and given == set(names)
    elif names is None or (given.isdisjoint(names) and not any(map(is_integer, names))):
        is_ambiguous = given == set(range(len(labels)))
    elif are_positions(names) and len(labels) == len(names) and not given <= set(names):
        is_ambiguous = any(label != index and label in range(len(names)) for index, label in enumerate(labels))
    else:
        return False
    if is_ambiguous:
        warn(
            f"the integer index of {what} ({format_some(labels, 3)}) could label {among} in another order, but it is "
            "read by position; reindex it if the labels are meant, or pass the values alone"
        )
    return True


def order_for(labels: Names | None, names: Names | None, what: str, among: str = "the columns of X") -> Indices | None:
    """The order that puts one entry per label into that of `names`; None if they stay as they are."""
    indices = None if labels is None else places_among(labels, names, what, among)
    if indices is None:
        return None
    assert labels is not None and names is not None
    if twice := repeated(labels):
        raise ValueError(f"{what} has repeated labels: {format_some(twice)}")
    spare = [labels[index] for index in np.flatnonzero(indices == ABSENT)]
    missing = [names[index] for index in np.setdiff1d(np.arange(len(names)), indices)]
    if spare or missing:
        faults = [f"it lacks {format_some(missing)}"] * bool(missing) + [
            f"{format_some(spare)} are not among them"
        ] * bool(spare)
        raise ValueError(f"the labels of {what} must be {among}, but {', and '.join(faults)}")
    return np.argsort(indices)


def integer_columns(integers: Indices, names: Names | None, what: str) -> Indices:
    """Integers that pick columns are positions, unless they can only be the table's own integer labels."""
    if names is None or are_positions(names):
        return integers
    index_by_name = {name: index for index, name in enumerate(names) if is_integer(name)}
    if not index_by_name or not index_by_name.keys() >= set(integers.tolist()):
        return integers
    labelled = np.array([index_by_name[label] for label in integers.tolist()], np.int64)
    if integers.max() >= len(names):
        if twice := [name for name in repeated(names) if name in integers.tolist()]:
            raise ValueError(f"{what} names columns that occur more than once in X: {format_some(twice)}")
        return labelled
    if (labelled != integers).any():
        warn(
            f"the integers in {what} could be positions or labels of the columns of X ({format_some(names, 3)}), "
            "and are read as positions; to match by label, make both the labels and the integers text"
        )
    return integers
