"""Every public name has a numpydoc docstring that matches its signature, and every example in one runs."""

import doctest
import inspect
import re

import matplotlib.pyplot
import pytest
from numpydoc.docscrape import NumpyDocString

from public_names import CLASSES, PROPERTIES, PUBLIC, members

matplotlib.use("Agg")


def parameters_of(thing):
    if inspect.isclass(thing) and not inspect.isfunction(thing.__init__):
        return []  # such as a warning
    return [name for name in inspect.signature(thing).parameters if not name.startswith("_") and name != "self"]


def listed(text, *sections):
    entries = [entry for section in sections for entry in NumpyDocString(text)[section]]
    return {name.strip(" *\\"): entry.desc for entry in entries for name in entry.name.split(",")}


def parameter_faults(thing, text):
    taken = parameters_of(thing)
    described = listed(text, "Parameters", "Other Parameters")
    # What `**options` passes on may be described by name.
    is_open = taken and any(each.kind is each.VAR_KEYWORD for each in inspect.signature(thing).parameters.values())
    # A result is not built by its user, so its fields are attributes.
    fields = listed(text, "Attributes") if inspect.isclass(thing) and not described else {}
    faults = {
        "not described": [name for name in taken if not any((described | fields).get(name, ()))],
        "described, but not in the signature": [name for name in described if name not in taken and not is_open],
    }
    return [f"{fault}: {', '.join(names)}" for fault, names in faults.items() if names]


def example_faults(text):
    """The examples start from an empty namespace, as a reader's would."""
    test = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, "the docstring", None, 0)
    faults = []
    if any(example.options.get(doctest.SKIP) for example in test.examples):
        faults.append("an example is skipped")
    doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE).run(test, out=faults.append)
    matplotlib.pyplot.close("all")
    return faults


def docstring_faults(thing):
    text = inspect.cleandoc(thing.__doc__ or "")
    sections = NumpyDocString(text)
    faults = parameter_faults(thing, text) + example_faults(text)
    if not any(sections["Summary"]):
        faults.append("no summary")
    has_result = not inspect.isclass(thing) and inspect.signature(thing).return_annotation not in (None, "None")
    if has_result and not sections["Returns"] and not sections["Yields"]:
        faults.append("no Returns")
    if not doctest.DocTestParser().get_examples("\n".join(sections["Examples"])):
        faults.append("no Examples")
    return faults


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_documented(name):
    faults = docstring_faults(PUBLIC[name])
    assert not faults, "; ".join(faults)


def distinct_members():
    """An inherited member is checked once, under the first class that has it."""
    found = {}
    for owner, cls in CLASSES.items():
        for name, member in members(cls).items():
            found.setdefault(id(member), pytest.param(cls, name, id=f"{owner}.{name}"))
    return list(found.values())


@pytest.mark.parametrize(("cls", "name"), distinct_members())
def test_a_public_member_is_documented(cls, name):
    member = inspect.getattr_static(cls, name)
    is_property = isinstance(member, PROPERTIES)
    inherited = (inspect.getdoc(getattr(base, name)) for base in cls.__mro__ if name in vars(base))
    text = next(filter(None, inherited), "")
    faults = example_faults(text)
    if not text and not (is_property and name in listed(inspect.getdoc(cls) or "", "Attributes")):
        faults.append("no docstring")
    if not is_property and NumpyDocString(text)["Parameters"]:
        faults += parameter_faults(getattr(cls, name), text)
    assert not faults, "; ".join(faults)


@pytest.mark.parametrize("name", PUBLIC)
def test_help_shows_the_types_by_their_short_names(name):
    """Without `from __future__ import annotations`, one ArrayLike takes 300 characters."""
    methods = [getattr(PUBLIC[name], each) for each in members(CLASSES[name])] if name in CLASSES else []
    for thing in filter(callable, [PUBLIC[name], *methods]):
        if parameters_of(thing):
            assert not re.search(r"(numpy|typing|collections|structsparse)\.", str(inspect.signature(thing))), thing


def test_every_module_is_reached():
    modules = {name.rpartition(".")[0].removeprefix("structsparse.") for name in PUBLIC}
    assert modules >= {"structsparse", "structsparse_ext", "bounds", "formulas", "kernels", "losses", "plots"}
    assert {"fit", "predict"} <= set(members(CLASSES["structsparse.GroupLasso"]))
    assert "predict_proba" in members(CLASSES["structsparse.GroupLassoClassifier"])
    assert {"from_gmt", "sizes"} <= set(members(CLASSES["structsparse.Groups"]))


SOUND = """Twice x.

Parameters
----------
x : int
    A number.

Returns
-------
int

Examples
--------
>>> 2 * 3
6
"""


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("Twice x.", "", "no summary"),
        ("    A number.\n", "", "not described: x"),
        ("x : int", "x, y : int", "not in the signature: y"),
        ("Returns\n-------\nint\n", "", "no Returns"),
        (">>> 2 * 3", "", "no Examples"),
        ("6", "7", "Failed example"),
        ("2 * 3", "np.prod([2, 3])", "NameError"),
        ("2 * 3", "2 * 4  # doctest: +SKIP", "skipped"),
    ],
)
def test_a_faulty_docstring_is_caught(old, new, fault):
    def twice(x): ...

    twice.__doc__ = SOUND
    assert docstring_faults(twice) == []
    twice.__doc__ = SOUND.replace(old, new)
    assert fault in "".join(docstring_faults(twice))
