"""A vector's parts, one array per operator, made when they are asked for."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.checks import Floats, Indices


class Parts(Sequence[Floats]):
    @abstractmethod
    def part(self, index: int) -> Floats: ...

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        return [self.part(i) for i in chosen] if isinstance(chosen, range) else self.part(chosen)

    def __repr__(self) -> str:
        return f"<{len(self)} parts>"


class SlicedParts(Parts):
    def __init__(self, values: Floats, starts: Indices) -> None:
        self.values, self.starts = values, starts

    def __len__(self) -> int:
        return len(self.starts) - 1

    def part(self, index: int) -> Floats:
        return self.values[self.starts[index] : self.starts[index + 1]].copy()


class ScatteredParts(SlicedParts):
    """Each part at its own columns of a full vector."""

    def __init__(self, values: Floats, starts: Indices, members: Indices, width: int) -> None:
        super().__init__(values, starts)
        self.members, self.width = members, width

    def part(self, index: int) -> Floats:
        full = np.zeros(self.width)
        full[self.members[self.starts[index] : self.starts[index + 1]]] = super().part(index)
        return full


class PrefixParts(Parts):
    """Part k is a multiple of the first k + 1 entries of one vector."""

    def __init__(self, multiples: Floats, direction: Floats) -> None:
        self.multiples, self.direction = multiples, direction

    def __len__(self) -> int:
        return len(self.multiples)

    def part(self, index: int) -> Floats:
        return self.multiples[index] * self.direction[: index + 1]
