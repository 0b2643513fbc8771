"""The peers' libraries, and which of them are installed. An adapter's name starts with that of its library."""

from collections.abc import Callable
from importlib.util import find_spec

import r_session

OURS = "structsparse"
IN_PYTHON = ("adelie", "sklearn", "celer", "skglm", "glum", "spams", "abess")
IN_R = r_session.PACKAGES
PEERS = (*IN_PYTHON, *IN_R)
STAND_INS = {"ncvreg": "grpreg", "sparsegl": "skglm"}


def library(adapter: Callable) -> str:
    return adapter.__name__.partition("_")[0]


def installed(name: str) -> bool:
    return name in r_session.SESSION.packages if name in IN_R else find_spec(name) is not None


def absences() -> str:
    def named(name: str) -> str:
        stand_in = STAND_INS.get(name)
        return f"{name} ({stand_in} stands in)" if stand_in and installed(stand_in) else name

    absent = [named(name) for name in PEERS if not installed(name)]
    return f"Not installed, and left out: {', '.join(absent)}." if absent else "Every peer is installed."
