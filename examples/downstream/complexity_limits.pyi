import numpy as np
from numpy.typing import NDArray

def limits(
    X: NDArray[np.float32], d: int, starts: NDArray[np.intp], members: NDArray[np.intp], key: int, delta: float, /
) -> tuple[float, float, float]: ...
