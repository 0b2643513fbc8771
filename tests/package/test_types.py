"""What a user's type checker sees of the installed package."""

import inspect
import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot
import pytest
from numpydoc.docscrape import NumpyDocString

import structsparse_ext as ext
from public_names import CLASSES, PUBLIC, is_ours, members

matplotlib.use("Agg")
pytestmark = pytest.mark.plain_build
SCRIPT = Path(__file__).parents[1] / "support" / "typed_script.py"
# These hold the user's own labels, so they are arrays whose dtype no signature can know.
LABELS = ("predict", "classes", "classes_")
# NumPy spells these with Any itself: the shape of an NDArray, its abstract scalars, and ArrayLike.
NUMPYS_OWN = re.compile(
    r"ndarray\[(tuple\[Any, \.\.\.\]|Any),"
    r"|numpy\.(generic|floating|integer|signedinteger)\[Any\]"
    r"|_SupportsArray\[numpy\.dtype\[Any\]\]"
)


@pytest.fixture
def mypy(tmp_path, pytestconfig, worker_id):
    """Strict, away from the clone and its settings."""
    if not Path(ext.__file__).with_name("_checked.pyi").exists():
        pytest.skip("mypy cannot follow an editable install")

    def check(source):
        (tmp_path / "script.py").write_text(source, encoding="utf-8")
        cache = pytestconfig.cache.mkdir(f"mypy-{worker_id}")
        command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", f"--cache-dir={cache}", "script.py"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return check


def test_the_script_runs():
    assert runpy.run_path(str(SCRIPT))["fit"].converged
    matplotlib.pyplot.close("all")


def test_the_script_passes_and_misspelt_names_do_not(mypy):
    result = mypy(SCRIPT.read_text(encoding="utf-8"))
    assert result.returncode == 0, result.stdout + result.stderr


def results_of(cls):
    """Its methods and properties, and the attributes that it declares or documents."""
    declared = [name for base in filter(is_ours, cls.__mro__) for name in inspect.get_annotations(base)]
    documented = NumpyDocString(inspect.getdoc(cls) or "")["Attributes"]
    names = {*members(cls), *declared, *(name.strip() for entry in documented for name in entry.name.split(","))}
    special = [name for name in ("__call__", "__getitem__", "__iter__") if is_ours(getattr(cls, name, None))]
    return sorted(name for name in names if not name.startswith("_")) + special


def revealed(mypy, functions, classes):
    """The type that mypy gives each function, and each result of each class. It is "Any" where mypy finds none."""
    lines = [f"import {name.rpartition('.')[0]}" for name in (*functions, *classes)]
    probes = {name: f"reveal_type({name})" for name in functions}
    for index, (name, cls) in enumerate(classes.items()):
        lines.append(f"instance{index}: {name}")
        probes |= {f"{name}.{each}": f"reveal_type(instance{index}.{each})" for each in results_of(cls)}
    result = mypy("\n".join([*lines, *probes.values()]))
    types = dict(re.findall(r'script.py:(\d+): note: Revealed type is "(.*)"', result.stdout))
    assert len(types) == len(probes), result.stdout + result.stderr
    return {name: types[str(line)] for line, name in enumerate(probes, len(lines) + 1)}


def without_arguments(text):
    """A revealed type with each `def (...)` emptied, which leaves what it returns."""
    text = text.replace("Overload(", "Overload[")
    count = 1
    while count:
        text, count = re.subn(r"(TypedDict)?\(([^()]*)\)", lambda m: f"TypedDict[{m[2]}]" if m[1] else "", text)
    return text


def has_any(name, text):
    text = NUMPYS_OWN.sub("", without_arguments(text))
    if name.rpartition(".")[2] in LABELS:
        text = text.replace("dtype[Any]", "dtype")
    return re.search(r"\bAny\b", text) is not None


def test_no_public_result_is_any(mypy):
    """Classes without a public name count too, if a public result holds one."""
    types = revealed(mypy, [name for name in PUBLIC if name not in CLASSES], CLASSES)
    seen = set(CLASSES.values())
    while True:
        names = re.findall(r"\bstructsparse\w*\.[\w.]+", " ".join(map(without_arguments, types.values())))
        classes = {name: pkgutil.resolve_name(name) for name in sorted(set(names))}
        classes = {name: cls for name, cls in classes.items() if inspect.isclass(cls) and cls not in seen}
        if not classes:
            break
        seen |= set(classes.values())
        types |= revealed(mypy, [], classes)
    assert {"structsparse.solve", "structsparse.Fit.coef", "structsparse.Path.__getitem__"} <= set(types)
    faults = [f"{name}: {without_arguments(text)}" for name, text in types.items() if has_any(name, text)]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("f", "def (x: Any, g: def (Any) -> Any) -> float", False),
        ("f", "def (x: float) -> dict[str, Any]", True),
        ("f", "Overload(def (x: int) -> Any, def (x: str) -> str)", True),
        ("Fit.coef", "numpy.ndarray[tuple[Any, ...], numpy.dtype[numpy.float64]]", False),
        ("Fit.coef", "numpy.ndarray[tuple[Any, ...], numpy.dtype[Any]]", True),
        ("Fit.classes", "numpy.ndarray[tuple[Any, ...], numpy.dtype[Any]] | None", False),
        ("Fit.strata", "numpy.ndarray[tuple[Any, ...], numpy.dtype[numpy.generic[Any]]]", False),
        ("Fit.classes", "Any | None", True),
    ],
)
def test_what_counts_as_any(name, text, expected):
    assert has_any(name, text) is expected
