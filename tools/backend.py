"""The build backend: meson-python, without the limited API on free-threaded Python.

pyproject.toml cannot make `limited-api` depend on the interpreter, and the abi3 of Python 3.11 needs the GIL.
"""

import sysconfig

import mesonpy
from mesonpy import get_requires_for_build_editable, get_requires_for_build_sdist, get_requires_for_build_wheel

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]

Settings = dict[str, str | list[str]]


def _for_this_python(settings: Settings | None) -> Settings | None:
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):
        return settings
    settings = settings or {}
    given = settings.get("setup-args", [])
    arguments = [given] if isinstance(given, str) else given
    return settings | {"setup-args": ["-Dpython.allow_limited_api=false", *arguments]}


def build_sdist(sdist_directory: str, config_settings: Settings | None = None) -> str:
    return mesonpy.build_sdist(sdist_directory, _for_this_python(config_settings))


def build_wheel(
    wheel_directory: str, config_settings: Settings | None = None, metadata_directory: str | None = None
) -> str:
    return mesonpy.build_wheel(wheel_directory, _for_this_python(config_settings), metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings | None = None, metadata_directory: str | None = None
) -> str:
    return mesonpy.build_editable(wheel_directory, _for_this_python(config_settings), metadata_directory)
