"""What users may pass for the arguments that many public functions share."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike


class Shaped(Protocol):
    """A sparse matrix, a table or an operator. Naming their classes would need stubs that a user may not have."""

    @property
    def shape(self) -> object: ...


MatrixLike: TypeAlias = ArrayLike | Shaped
Integer: TypeAlias = int | np.integer[Any]
# Quoted, so that numpy.random is loaded only when it is used.
Seed: TypeAlias = (
    "Integer | Sequence[int] | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator"
    " | np.random.RandomState | None"
)
