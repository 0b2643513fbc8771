"""The package as a dependency: imports, layers, threads, forks, leaks, and docs."""

import ast
import gc
import multiprocessing
import re
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from graphlib import TopologicalSorter
from pathlib import Path

import matplotlib.pyplot
import numpy as np
import pytest

import structsparse as ss
import structsparse_ext as ext

ROOT = Path(__file__).parents[2]
matplotlib.use("Agg")


def run_python(code, folder=None):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("inside_the_clone", [True, False])
def test_the_import_is_light(inside_the_clone, tmp_path):
    code = """if True:
        import os, sys, threading, warnings, numpy as np
        state = lambda: (dict(os.environ), np.geterr(), list(warnings.filters), threading.active_count())
        before = state()
        from structsparse import *
        print(dual_norm([3, 4], Euclidean()), state() == before)
        print(sorted({'sklearn', 'matplotlib', 'dask', 'scipy', 'tqdm', 'pandas'} & set(sys.modules)))
    """
    assert run_python(code, ROOT if inside_the_clone else tmp_path).split("\n")[:2] == ["5.0 True", "[]"]


@pytest.mark.parametrize(
    ("module", "use", "extra"),
    [
        ("sklearn", "ss.GroupLasso", "'sklearn' extra"),
        ("matplotlib", "ss.plots.path(ss.path([[1], [2]], [1, 3], ss.L1()))", "'plot' extra"),
        ("formulaic", "ss.GroupLasso(formula='x').fit([[1]], [1])", "'formula' extra"),
        ("tqdm", "ss.path([[1], [2]], [1, 3], ss.L1(), progress=True)", "'progress' extra"),
    ],
)
def test_a_missing_extra_is_named(module, use, extra):
    assert extra in run_python(
        f"import sys, structsparse as ss\nsys.modules['{module}'] = None\ntry: {use}\nexcept ImportError as e: print(e)"
    )


LAYERS = [
    "limits _base",
    "_matrix kernels",
    "_sampler losses",
    "structures",
    "_statistics formulas",
    "complexity bounds solvers",
    "fitting",
    "norms proximal streaming inference",
    "certificates",
    "estimators plots",
]


def test_imports_run_one_way():
    rank, package = (
        {name: level for level, names in enumerate(LAYERS) for name in names.split()},
        Path(ss.__file__).parent,
    )
    files = [file for file in package.rglob("*.py") if file != package / "__init__.py"]
    assert len(files) > 50
    for file in files:
        place = file.relative_to(package).with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(place):
                for target in [node.module.split(".")[0]] if node.module else [alias.name for alias in node.names]:
                    assert rank[target] <= rank[place[0]], f"{file} imports {target}"


def imports_of(file, package):
    """The files of the package that this one imports anywhere, in functions and for annotations too."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                named = source / alias.name
                choices = (
                    named.with_suffix(".py"),
                    named / "__init__.py",
                    source.with_suffix(".py"),
                    source / "__init__.py",
                )
                if (target := next(path for path in choices if path.exists())) != package / "__init__.py":
                    yield target


def test_no_files_import_each_other_in_a_circle():
    package = Path(ss.__file__).parent
    graph = {file: set(imports_of(file, package)) for file in package.rglob("*.py")}
    assert package / "solvers" / "solver.py" in graph[package / "solvers" / "route.py"]
    TopologicalSorter(graph).prepare()


GROUPS = ss.Groups([range(j, j + 8) for j in range(0, 53, 4)])


def work(seed):
    X = np.random.default_rng(seed).standard_normal((80, 60))
    return [
        ss.rademacher_complexity(X, GROUPS, rng=seed, workers=2).estimate,
        *ss.solve(X, X[:, 0], GROUPS, 0.02).coef,
    ]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forks():
    expected = [work(seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(12))) == expected
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map_async(work, range(4)).get(120) == expected[:4]


@pytest.mark.plain_build
def test_ten_thousand_calls_leak_nothing(rng):
    X, groups, sets = (
        rng.standard_normal((20, 4)),
        ss.Groups([0, 0, 1, 1]),
        (np.array([0, 2, 4]), np.arange(4), np.ones(2)),
    )

    def refused():
        with pytest.raises(ValueError):
            ss.hs_norms(X * np.nan, groups)

    calls = [
        lambda: ss.dual_norm(X, groups),
        lambda: ss.rademacher_complexity(X, groups, draws=1),
        lambda: ss.solve(X, X[:, 0], groups, 0.3),
        lambda: ext.hs_norms(X, *sets),
        refused,
    ]

    def after(rounds):
        for call in calls * rounds:
            call()
        gc.collect()
        # Python's bounded cache of attribute names would look like a leak while it fills.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(X)

    tracemalloc.start()
    (before, references), (later, references_later) = after(300), after(2000)
    tracemalloc.stop()
    assert later - before < 2000 * 16 and references == references_later


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if "```python" in page.read_text(encoding="utf-8")
]


def words_and_numbers(text):
    """The last digits of a fit differ between processors, and so may the columns' widths."""
    number = r"-?\d+\.?\d*(?:e-?\d+)?"
    return re.sub(number, " ", text).split(), [float(each) for each in re.findall(number, text)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_docs_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block, shown in re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", page.read_text("utf-8"), re.S):
        exec(block, names)
        words, numbers = words_and_numbers(capsys.readouterr().out)
        if shown:
            assert words == words_and_numbers(shown)[0]
            assert numbers == pytest.approx(words_and_numbers(shown)[1], rel=0.01, abs=1e-3)
    matplotlib.pyplot.close("all")
    assert "ss" in names or "ext" in names


def test_the_docs_name_all_that_is_public():
    def words_of(pattern):
        return {word for page in ROOT.glob(pattern) for word in re.findall(r"\w+", page.read_text(encoding="utf-8"))}

    reference, theorems = words_of("docs/reference/*.md"), words_of("docs/reference/theorems.md")
    assert [name for name in dir(ss) if name not in reference] == []
    assert [name for name in (*ss.formulas.__all__, *ss.bounds.__all__[2:]) if name not in theorems] == []
    assert [name for name in vars(ss.limits) if name.isupper() and name not in reference] == []
