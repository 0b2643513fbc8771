"""Installs those packages of the `test` extra that have wheels for this Python. Run pytest with --skip-missing then."""

import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"
ESSENTIAL = ["pytest", "hypothesis"]


def requirements(extra: str, extras: dict[str, list[str]]) -> Iterator[str]:
    for requirement in extras[extra]:
        name, _, others = requirement.partition("[")
        if name == "structsparse":
            for other in others.removesuffix("]").split(","):
                yield from requirements(other.strip(), extras)
        else:
            yield requirement


def install(packages: list[str]) -> bool:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary", ":all:"]
    return subprocess.run([*command, *packages]).returncode == 0


def main() -> None:
    extras = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    wanted = list(requirements("test", extras))
    if install(wanted):
        return
    if not install(ESSENTIAL):
        sys.exit(f"the tests cannot run without {' and '.join(ESSENTIAL)}")
    print("Left out:", [requirement for requirement in wanted if not install([requirement])])


if __name__ == "__main__":
    main()
