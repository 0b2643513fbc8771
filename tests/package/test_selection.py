"""The options of selection.py, on a small suite of their own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

FILES = {
    "test_whole_file.py": "import an_absent_extra.part",
    "test_rest.py": """if True:
        import pytest

        @pytest.fixture
        def extra():
            import an_absent_extra

        def test_in_the_body():
            import an_absent_extra

        def test_in_a_fixture(extra):
            pass

        def test_in_the_library():
            try:
                import an_absent_extra
            except ImportError as error:
                raise ImportError("install the extra") from error

        def test_a_module_that_moved():
            import json.absent

        @pytest.mark.parametrize("letter", "abcd")
        @pytest.mark.parametrize("digit", range(5))
        def test_grid(digit, letter):
            pass
    """,
}


@pytest.fixture
def run(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[1] / "support"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, "-m", "pytest", "-p", "selection", "-v", "--continue-on-collection-errors"]
    return lambda *options: (
        subprocess.run([*command, *options], cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    )


def test_nothing_is_skipped_unasked(run):
    assert "3 failed, 20 passed, 2 errors" in run()


def test_only_what_lacks_an_extra_is_skipped(run):
    output = run("--skip-missing")
    assert "1 failed, 20 passed, 4 skipped" in output and "test_a_module_that_moved FAILED" in output


def test_few_cases_try_every_value(run):
    digits, letters = zip(*re.findall(r"test_grid\[(\d)-(\w)\] PASSED", run("--few-cases")), strict=True)
    assert set(digits) == set("01234") and set(letters) == set("abcd") and len(digits) <= 8
