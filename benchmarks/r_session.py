"""One lasting R process for glmnet, from $RSCRIPT or the PATH. If a task is stopped, the next starts a new one."""

import atexit
import os
import select
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from loss_workloads import LossWorkload
from workloads import Workload

Work = Workload | LossWorkload

RSCRIPT = os.environ.get("RSCRIPT") or "Rscript"
FAMILIES = {"squared": "gaussian", "logistic": "binomial"}  # the other losses have R's names
# A new R would spend its first large fit growing its heap.
HEAP = {"R_VSIZE": "512M", "R_NSIZE": "5M"}
GRACE = 1.0  # seconds past a limit: about what it costs to start R again


@cache
def available() -> bool:
    probe = [RSCRIPT, "-e", "quit(status = !nzchar(system.file(package = 'glmnet')))"]
    found = shutil.which(RSCRIPT) is not None and subprocess.run(probe, capture_output=True).returncode == 0
    if not found and os.environ.get("RSCRIPT"):
        raise RuntimeError(f"RSCRIPT is {RSCRIPT}, which is not an Rscript that has glmnet")
    return found


class Session:
    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._loaded: Work | None = None
        atexit.register(self.stop)

    def run(self, task: str, work: Work, limit: float | None, **arrays: ArrayLike) -> tuple[float, np.ndarray]:
        """R's own seconds, and the task's values. Raises TimeoutError some time after `limit` seconds."""
        try:
            if self._process is None:
                self._start()
            if self._loaded is not work:
                self._load(work)
            answer = self._ask(task, work, limit, **arrays)
        except BaseException:
            # A task left running would have its answer taken for the next one's.
            self.stop()
            raise
        return float(answer[0]), answer[1:]

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            shutil.rmtree(self._folder)
        self._process = None
        self._loaded = None

    def _start(self) -> None:
        self._folder = Path(tempfile.mkdtemp())
        command = [RSCRIPT, Path(__file__).with_name("glmnet.R"), self._folder]
        environment = os.environ | HEAP | {"TMPDIR": str(self._folder)}  # a killed R cannot clear up after itself
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)

    def _load(self, work: Work) -> None:
        if sparse.issparse(work.X):
            X = work.X.tocsc()
            self._ask("sparse", work, None, y=work.y, values=X.data, rows=X.indices, starts=X.indptr)
        else:
            self._ask("dense", work, None, y=work.y, values=work.X, n=[len(work.y)])
        self._loaded = work

    def _ask(self, task: str, work: Work, limit: float | None, **arrays: ArrayLike) -> np.ndarray:
        for name, array in arrays.items():
            np.asarray(array, dtype=float).ravel("F").tofile(self._folder / name)
        print(task, FAMILIES.get(work.loss, work.loss), file=self._process.stdin, flush=True)
        if not select.select([self._process.stdout], [], [], None if limit is None else limit + GRACE)[0]:
            raise TimeoutError(f"glmnet took more than {limit:.3g} s")
        if self._process.stdout.readline() != "done\n":
            raise RuntimeError("R failed, with the message above")
        return np.fromfile(self._folder / "answer")


SESSION = Session()
