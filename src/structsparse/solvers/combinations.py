"""For the problems that take only some of the options. An option is refused unless it is known to be served."""

from dataclasses import fields

from .options import Options

ALWAYS_SERVED = ("loss", "fit_intercept", "ridge", "positive", "tol", "max_iter", "progress", "duals", "workers")


def refuse(problem: str, given: dict[str, bool]) -> None:
    for name, is_given in given.items():
        if is_given:
            raise ValueError(f"{problem} cannot be combined with {name}")


def refuse_options(problem: str, options: Options, **served: object) -> None:
    """The other options must have their defaults, or the values in `served`."""
    for option in fields(options):
        value = getattr(options, option.name)
        if option.name not in ALWAYS_SERVED and value not in (option.default, served.get(option.name, option.default)):
            raise ValueError(f"{problem} cannot be combined with {option.name}={value!r}")
