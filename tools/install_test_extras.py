"""Installs those packages of the `test` extra that have wheels for this Python. Run pytest with --skip-missing then."""

import subprocess
import sys

from requirements import requirements_of

ESSENTIAL = ["pytest", "hypothesis"]


def install(packages: list[str]) -> bool:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary", ":all:"]
    return subprocess.run([*command, *packages]).returncode == 0


def main() -> None:
    wanted = list(requirements_of("test"))
    if install(wanted):
        return
    if not install(ESSENTIAL):
        sys.exit(f"the tests cannot run without {' and '.join(ESSENTIAL)}")
    print("Left out:", [requirement for requirement in wanted if not install([requirement])])


if __name__ == "__main__":
    main()
