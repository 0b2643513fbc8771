"""Modules that released pickles name, and that have since moved."""

import sys
from importlib import import_module
from types import ModuleType

# Old module: each name that a pickle may hold, and its module now.
MOVED = {
    "_checks": {"ConvergenceWarning": "_base.checks"},
    "solvers.distributed": {"_fitted": "solvers.gram.dask"},
}


class _Moved(ModuleType):
    """Imports nothing until a pickle asks for a name."""

    def __getattr__(self, name: str) -> object:
        homes = MOVED[self.__name__.removeprefix("structsparse.")]
        if name not in homes:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"structsparse.{homes[name]}"), name)


for _old in MOVED:
    sys.modules[f"structsparse.{_old}"] = _Moved(f"structsparse.{_old}")
