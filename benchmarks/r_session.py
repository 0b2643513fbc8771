"""One lasting R process for the peers in R, from $RSCRIPT or the PATH."""

import atexit
import os
import shutil
import subprocess
import tempfile
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from workloads import Workload

RSCRIPT = os.environ.get("RSCRIPT") or "Rscript"
PACKAGES = ("glmnet", "grpreg", "ncvreg", "quantreg", "sparsegl")
FAMILIES = {"squared": "gaussian", "logistic": "binomial"}  # the other losses have R's names
# A new R would spend its first large fit growing its heap.
HEAP = {"R_VSIZE": "512M", "R_NSIZE": "5M"}


class Limits(NamedTuple):
    """In seconds: a call is stopped after the first, and timed twice if it takes less than the second."""

    longest: float
    short_run: float


def family(work: Workload) -> str:
    return "mgaussian" if work.loss == "squared" and work.outputs > 1 else FAMILIES.get(work.loss, work.loss)


class Session:
    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._loaded: Workload | None = None
        atexit.register(self.stop)

    @cached_property
    def packages(self) -> list[str]:
        """Those of PACKAGES that R has."""
        if shutil.which(RSCRIPT) is not None:
            return self._start()
        if os.environ.get("RSCRIPT"):
            raise SystemExit(f"RSCRIPT is {RSCRIPT}, which is not a program")
        return []

    def run(
        self, task: str, work: Workload, limits: Limits | None, numbers: dict[str, ArrayLike | None]
    ) -> tuple[float, np.ndarray]:
        """R's own seconds, and the task's values. `numbers` are arguments of the call in R, unless they are None."""
        if self._process is None:
            self._start()
        if self._loaded is not work:
            self._load(work)
        numbers = {name: value for name, value in numbers.items() if value is not None}
        self._write(limits=limits or [], **numbers)
        self._ask(task, family(work), work.penalty, *numbers)
        answer = np.fromfile(self._folder / "answer")
        return float(answer[0]), answer[1:]

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            shutil.rmtree(self._folder)
        self._process = None
        self._loaded = None

    def _start(self) -> list[str]:
        self._folder = Path(tempfile.mkdtemp())
        command = [RSCRIPT, Path(__file__).resolve().with_name("peers.R"), self._folder, *PACKAGES]
        environment = os.environ | HEAP | {"TMPDIR": str(self._folder)}  # a killed R cannot clear up after itself
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
        return self._process.stdout.readline().split()

    def _load(self, work: Workload) -> None:
        self._loaded = None
        self._write(shape=work.X.shape, y=work.y, group=work.labels + 1)
        if sparse.issparse(work.X):
            X = work.X.tocsc()
            self._write(values=X.data, rows=X.indices, starts=X.indptr)
        else:
            self._write(values=work.X, starts=[])
        self._ask("load", family(work), work.penalty)
        self._loaded = work

    def _write(self, **arrays: ArrayLike) -> None:
        for name, array in arrays.items():
            np.asarray(array, dtype=float).ravel("F").tofile(self._folder / name)

    def _ask(self, *words: str) -> None:
        print(*words, file=self._process.stdin, flush=True)
        reply = self._process.stdout.readline().strip()
        if reply == "stopped":
            raise TimeoutError
        if not reply:
            self.stop()
            raise RuntimeError("R has ended")
        if reply != "done":
            raise RuntimeError(f"R says: {reply}")


SESSION = Session()
