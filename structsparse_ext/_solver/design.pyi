from .._types import Floats, Indices
from .runtime import Team

class Design:
    n: int
    d: int
    outputs: int
    team: Team
    def correlations(self, columns: Indices, vector: Floats) -> Floats: ...
    def transposed(self, columns: Indices) -> Floats: ...
    def times(self, columns: Indices, coefs: Floats) -> Floats: ...

class RepeatedDesign(Design):
    def __init__(self, one: Design, stds: Floats, outputs: int) -> None: ...
