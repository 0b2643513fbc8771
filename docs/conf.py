"""Builds the manual: the README, the pages in the order of its table, and a reference from the docstrings."""

import doctest
import re
import sys
from collections import defaultdict
from pathlib import Path
from textwrap import indent

from sphinx.application import Sphinx
from sphinx.config import Config

import structsparse

DOCS = Path(__file__).parent
API = DOCS / "api"  # written anew by each build
sys.path.insert(0, str(DOCS.parent / "tests" / "support"))

from public_names import CLASSES, PUBLIC, members  # noqa: E402

project = "structsparse"
release = structsparse.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "matplotlib.sphinxext.plot_directive",
]
html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False
smartquotes = False  # they would turn --quick into a dash
myst_enable_extensions = ["dollarmath"]  # GitHub typesets the same marks
myst_heading_anchors = 4  # GitHub's anchors, so that one link serves both

default_role = "py:obj"  # `name` in a docstring is code, and a link if the name is public
autodoc_typehints = "none"  # the docstrings give the types in words
autosummary_generate = False
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"
plot_formats = ["png"]
plot_html_show_formats = False
plot_html_show_source_link = False
plot_rcparams = {"savefig.bbox": "tight"}
plot_apply_rcparams = True


def table_of_contents(part: str, links: str) -> str:
    entries = [f"{title} <{page}>" for title, page in re.findall(r"\[(.+?)\]\(docs/(.+?)\.md\)", links)]
    if part == "Reference":
        entries.append(f"{API.name}/index")
    return "\n".join(["", "```{toctree}", ":hidden:", f":caption: {part}", "", *entries, "```", ""])


def front_page(app: Sphinx, name: str, source: list[str]) -> None:
    """A page that the README's table lacks is in no table of contents, which fails the build."""
    if name != "index":
        return
    readme = (DOCS.parent / "README.md").read_text(encoding="utf-8")
    parts = re.findall(r"^\| (\w+) \| (\[.+) \|$", readme, re.MULTILINE)
    source[0] = re.sub(r"\]\((?!\w+:|#)", "](../", readme)
    source[0] = source[0].replace("[changelog](../CHANGELOG.md)", "{download}`changelog <../CHANGELOG.md>`")
    source[0] += "".join(table_of_contents(*part) for part in parts)


def page_of(name: str) -> str:
    """A name's public module or, at the top level, the part of the package that defines it."""
    module = name.rpartition(".")[0]
    if module != project:
        return module.removeprefix(f"{project}.")
    part = PUBLIC[name].__module__.removeprefix(project).removeprefix(".").partition(".")[0]
    return part if part and not part.startswith("_") else "general"


def reference_page(title: str, names: list[str]) -> str:
    module = names[0].rpartition(".")[0]
    lines = [title, "=" * len(title), ""]
    lines += [f".. {'currentmodule' if module == project else 'automodule'}:: {module}", ""]
    lines += [".. autosummary::", "   :nosignatures:", "", *(f"   {name.rpartition('.')[2]}" for name in names), ""]
    for name in names:
        lines.append(f".. auto{'class' if name in CLASSES else 'function'}:: {name}")
        if name in CLASSES and (listed := members(CLASSES[name])):
            lines.append(f"   :members: {', '.join(listed)}")
        lines.append("")
    return "\n".join(lines)


def write_reference(app: Sphinx, config: Config) -> None:
    pages = defaultdict(list)
    for name in PUBLIC:
        # A page lists the names of one module, and this one lies beside the bounds but is public at the top level.
        pages["complexity" if name == f"{project}.estimate_sample_size" else page_of(name)].append(name)
    API.mkdir(exist_ok=True)
    for stale in API.glob("*.rst"):
        stale.unlink()
    for title, names in pages.items():
        (API / f"{title}.rst").write_text(reference_page(title, names), encoding="utf-8")
    heading = "Functions and classes"
    index = [heading, "=" * len(heading), "", ".. toctree::", "   :maxdepth: 2", "   :glob:", "", "   *", ""]
    (API / "index.rst").write_text("\n".join(index), encoding="utf-8")


def draw_example(app: Sphinx, kind: str, name: str, thing: object, options: object, lines: list[str]) -> None:
    """Below each function of `plots`, the picture that its example draws."""
    if name.startswith(f"{project}.plots."):
        code = "".join(example.source for example in doctest.DocTestParser().get_examples(thing.__doc__ or ""))
        if code:
            lines += ["", ".. plot::", f"   :alt: The example of {name}", "", *indent(code, "   ").splitlines(), ""]


def hide_constructor(app: Sphinx, kind: str, name: str, thing: object, *rest: object) -> tuple[str, None] | None:
    """A result is not built by its user, so its fields are listed as attributes alone."""
    if kind == "class" and "Parameters\n" not in (thing.__doc__ or "") and "Attributes\n" in (thing.__doc__ or ""):
        return "", None
    return None


def setup(app: Sphinx) -> None:
    app.connect("config-inited", write_reference)
    app.connect("source-read", front_page)
    app.connect("autodoc-process-signature", hide_constructor, priority=100)  # before numpydoc
    app.connect("autodoc-process-docstring", draw_example, priority=900)  # after numpydoc
