"""What is installed, and which kernels it runs."""

import platform
from importlib.metadata import version

from structsparse_ext._matrix import INSTRUCTION_SET

__version__ = version("structsparse")


def show_config() -> None:
    """Print the versions, and the instruction set that was chosen at import.

    Include its output in a report of a fault. The environment variable STRUCTSPARSE_SIMD, read at import, chooses
    another instruction set.

    Examples
    --------
    >>> import structsparse as ss
    >>> ss.show_config()  # doctest: +ELLIPSIS
    structsparse ..., instruction set: ...
    Python ..., NumPy ..., SciPy ..., ...
    """
    print(f"structsparse {__version__}, instruction set: {INSTRUCTION_SET}")
    print(
        f"Python {platform.python_version()}, NumPy {version('numpy')}, SciPy {version('scipy')}, {platform.machine()}"
    )
