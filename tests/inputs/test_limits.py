"""Work past a stated limit is refused before it allocates."""

import gzip
import subprocess
import sys
import tracemalloc
from pathlib import Path

import dask.array as da
import numpy as np
import pytest

import structsparse as ss

X = np.random.default_rng(0).standard_normal((20, 4))
Y = np.arange(20) % 2
GROUPS = ss.Groups([0, 0, 1, 1])
HUGE = np.broadcast_to(1.0, (10**4, 10**4))
LIMITS = {
    "enumerate": lambda: ss.rademacher_complexity(np.ones((25, 4)), GROUPS, method="exact"),
    "draws": lambda: ss.rademacher_complexity(X, GROUPS, draws=10**12),
    "dense matrices": lambda: ss.Operators([HUGE]),
    "entries in matrices": lambda: ss.Operators([HUGE[:5000]] * 9),
    "kernel fit": lambda: ss.solve(HUGE[:, :1], np.arange(10**4), ss.Kernels([ss.kernels.Linear()]), 1),
    "Gram matrices": lambda: ss.solve(HUGE[:5000, :1], np.arange(5000), ss.Kernels([ss.kernels.Linear()] * 20), 1),
    "n_alphas": lambda: ss.path(X, Y, GROUPS, n_alphas=10**10),
    "sizes": lambda: ss.Groups.from_sizes([10**12]),
    "draws times columns": lambda: ss.Accumulator(ss.L1(), draws=2**20).add(HUGE[:2]),
    "dual points": lambda: ss.path(HUGE[:, :1], np.arange(10**4), ss.L1(), n_alphas=10**5),
    "entries in coefs": lambda: ss.Path((ss.solve(HUGE[:2], [0, 1], ss.L1(), 1),) * 10**5).coefs,
    "Dask array": lambda: ss.solve(da.ones((20, 10**4)), Y, ss.L1(), 1, q=2),
}


@pytest.mark.parametrize("what", LIMITS)
def test_limits_are_refused_before_allocating(what):
    tracemalloc.start()
    with pytest.raises(ValueError, match=f"{what}.*past the limit"):
        LIMITS[what]()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e7


def refuse_all_under_a_cap(folder):
    """Runs in a process of its own, which may take 64 MB of address space beyond its imports."""
    import resource

    ss.path(da.from_array(X), Y, GROUPS), ss.solve(X, Y, ss.Kernels([ss.kernels.Linear()]), 1e-3), ss.Accumulator
    ss.Groups.from_gmt(Path(folder, "small.gmt"))  # which imports the decoder
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**26, used + 2**26))
    with pytest.raises(MemoryError):
        np.empty(2**27, np.int8)
    for call in [*LIMITS.values(), lambda: ss.Groups.from_gmt(Path(folder, "huge.gmt.gz"))]:
        with pytest.raises(ValueError, match="past the limit"):
            call()
    print(ss.Groups.from_gmt(Path(folder, "small.gmt")).names)


@pytest.mark.plain_build
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and an enforced RLIMIT_AS")
def test_limits_are_refused_under_a_memory_cap(tmp_path):
    (tmp_path / "huge.gmt.gz").write_bytes(gzip.compress(bytes(2**20)) * 1024)
    (tmp_path / "small.gmt").write_text("pathway\t\tA\tB\n")
    code = "import sys, test_limits; test_limits.refuse_all_under_a_cap(sys.argv[1])"
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path], cwd=Path(__file__).parent, capture_output=True, text=True
    )
    assert "pathway" in done.stdout, done.stderr
