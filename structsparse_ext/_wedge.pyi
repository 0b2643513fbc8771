from ._steps import Step
from ._types import Floats

def wedge_levels(rows: Floats) -> Floats: ...

class WedgeStep(Step):
    def __init__(self, width: int, metric: Floats | None = None) -> None: ...
