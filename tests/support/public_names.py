"""The public names, as the package itself lists them. The tests and the manual's reference both read this."""

import inspect
from functools import cached_property
from types import ModuleType

import structsparse
import structsparse_ext

PROPERTIES = (property, cached_property)


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] in ("structsparse", "structsparse_ext")


def names_in(module):
    """Its `__all__`, or else what it defines. The top level's `__all__` leaves out the estimators."""
    if module is structsparse:
        return [name for name in dir(module) if not name.startswith("_")]
    if hasattr(module, "__all__"):
        return list(module.__all__)
    defined = [name for name, thing in vars(module).items() if getattr(thing, "__module__", "") == module.__name__]
    return [name for name in defined if not name.startswith("_")]


def public(module):
    """The functions and classes of a module and of its public modules, by dotted name."""
    found = {}
    for name in names_in(module):
        thing = getattr(module, name)
        if isinstance(thing, ModuleType) and thing is not structsparse.limits:  # which offers only constants
            found |= public(thing)
        elif callable(thing):
            found[f"{module.__name__}.{name}"] = thing
    return found


def members(cls):
    """Its public methods and properties, without those that scikit-learn or Python provide."""
    found = {}
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        function = getattr(member, "fget", None) or getattr(member, "func", None) or getattr(member, "fn", member)
        if not name.startswith("_") and inspect.isroutine(function) and is_ours(function):
            found[name] = member
    return found


PUBLIC = public(structsparse) | public(structsparse_ext)
CLASSES = {name: thing for name, thing in PUBLIC.items() if inspect.isclass(thing)}
