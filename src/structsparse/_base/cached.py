"""`cached_property` as it is from Python 3.12 on. In 3.11 it takes a lock, which all objects of a class share."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        def __init__(self, func):  # noqa: ANN001, ANN204
            self.func = func
            self.__doc__ = func.__doc__

        def __get__(self, thing, kind):  # noqa: ANN001, ANN204
            if thing is None:
                return self
            value = thing.__dict__[self.func.__name__] = self.func(thing)
            return value


__all__ = ["cached_property"]
