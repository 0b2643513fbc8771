"""What is installed, and which kernels it runs."""

import platform
from importlib.metadata import version

from structsparse_ext._matrix import INSTRUCTION_SET

__version__ = version("structsparse")


def show_config() -> None:
    """Print the versions, and the instruction set that was chosen at import."""
    print(f"structsparse {__version__}, instruction set: {INSTRUCTION_SET}")
    print(
        f"Python {platform.python_version()}, NumPy {version('numpy')}, SciPy {version('scipy')}, {platform.machine()}"
    )
