"""SciPy's compressed arrays, for annotations. Their main attributes have types even where SciPy's stubs are absent."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

from .checks import Floats

if TYPE_CHECKING:

    class _Compressed:
        shape: tuple[int, int]
        format: str
        ndim: int
        dtype: np.dtype[np.float64]
        nnz: int
        size: int
        data: Floats
        indices: NDArray[np.integer]
        indptr: NDArray[np.integer]
        has_sorted_indices: bool
        has_canonical_format: bool

        def toarray(self) -> Floats: ...

    class CsrArray(_Compressed, csr_array):
        T: "CscArray"
        mT: "CscArray"  # in recent SciPy only

    class CscArray(_Compressed, csc_array):
        T: CsrArray
        mT: CsrArray

else:
    CsrArray, CscArray = csr_array, csc_array
