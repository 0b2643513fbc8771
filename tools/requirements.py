"""Usage: requirements.py build|EXTRA

Prints what builds the package, or what it needs with one extra. pip would compile the package to find that out.
"""

import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

PYPROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
# meson-python asks for these by itself only in an isolated build.
BUILD_PROGRAMS = ["ninja", "patchelf; sys_platform == 'linux'"]


def requirements_of(extra: str) -> Iterator[str]:
    for requirement in PYPROJECT["project"]["optional-dependencies"][extra]:
        name, _, others = requirement.partition("[")
        if name == "structsparse":
            for other in others.removesuffix("]").split(","):
                yield from requirements_of(other.strip())
        else:
            yield requirement


def main(name: str) -> None:
    if name == "build":
        print(*PYPROJECT["build-system"]["requires"], *BUILD_PROGRAMS, sep="\n")
    else:
        print(*PYPROJECT["project"]["dependencies"], *requirements_of(name), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
