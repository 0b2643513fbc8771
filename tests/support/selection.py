"""Two pytest options, for platforms that lack some packages or are slow."""

import random
from importlib.util import find_spec

import pytest

# Without one of these the installation is broken, and the tests must fail.
REQUIRED = {"structsparse", "structsparse_ext", "numpy", "scipy", "narwhals", "lazy_loader", "charset_normalizer"}


def pytest_addoption(parser):
    parser.addoption("--skip-missing", action="store_true", help="skip the tests that import a missing extra")
    parser.addoption("--few-cases", action="store_true", help="try each value of a parameter, not each combination")


def skip_if_an_extra_is_missing(error, config):
    """The library and pytest both raise errors of their own from the failed import, so the causes are searched."""
    while error is not None and config.getoption("skip_missing"):
        if isinstance(error, ModuleNotFoundError) and error.name:
            package = error.name.partition(".")[0]
            if package not in REQUIRED and find_spec(package) is None:
                pytest.skip(f"needs {package}", allow_module_level=True)
        error = error.__cause__


class SkippingModule(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            skip_if_an_extra_is_missing(error, self.config)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return SkippingModule.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except ImportError as error:
        skip_if_an_extra_is_missing(error, item.config)
        raise


pytest_runtest_setup = pytest_runtest_call


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("few_cases"):
        return
    tried, kept = set(), set()
    # In the order of collection, every case would take the first value of all but one parameter.
    for item in sorted(items, key=lambda item: random.Random(item.nodeid).random()):
        test, _, case = item.nodeid.partition("[")
        values = {(test, *value) for value in enumerate(case.split("-"))}
        if not values <= tried:
            tried |= values
            kept.add(item)
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]
