"""The types of the estimators' parameters. `fit` checks their values."""

from collections.abc import Iterable
from typing import Protocol, TypeAlias

from numpy.typing import ArrayLike

from ..structures import Structure


class Splitter(Protocol):
    """One of scikit-learn's, or one like them."""

    @property
    def split(self) -> object: ...


GroupsLike: TypeAlias = Structure | int | Iterable[object] | ArrayLike | None
Folding: TypeAlias = int | Splitter | Iterable[object] | None
