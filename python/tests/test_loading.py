import importlib.metadata
import re

import pytest
from conftest import ROOT
from datafusion_short_circuit._loader import DATAFUSION_VERSION


@pytest.mark.parametrize("first", ["import datafusion", "from datafusion.functions import abs"])
def test_importing_datafusion_first_says_what_to_do(python, first):
    error = python(f"{first}\nimport datafusion_short_circuit").stderr
    assert "ImportError: datafusion was imported before" in error
    assert "Put `import datafusion_short_circuit` above" in error


def test_another_version_of_datafusion_says_what_to_install(python, tmp_path):
    (tmp_path / "datafusion-54.1.0.dist-info").mkdir()
    (tmp_path / "datafusion-54.1.0.dist-info/METADATA").write_text("Version: 54.1.0\n")
    error = python("import datafusion_short_circuit").stderr
    assert "but 54.1.0 is installed" in error
    assert f"pip install datafusion=={DATAFUSION_VERSION}" in error


def test_it_can_be_reloaded_and_leaves_no_finder_behind(python):
    done = python(
        "import importlib, sys, datafusion_short_circuit as package\n"
        "importlib.reload(package)\n"
        "import datafusion\n"
        "assert datafusion._internal.__file__ == package._native.__file__\n"
        "assert 'short_circuit' not in repr(sys.meta_path)"
    )
    assert done.returncode == 0, done.stderr


def test_the_pinned_version_is_the_one_that_is_compiled_in():
    assert f"datafusion=={DATAFUSION_VERSION}" in importlib.metadata.requires(
        "datafusion-short-circuit"
    )
    lock = (ROOT / "python/Cargo.lock").read_text()
    assert f'name = "datafusion-python"\nversion = "{DATAFUSION_VERSION}"' in lock


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_in_the_docs_print_what_they_say(python, page):
    program = "".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    expected = re.findall(r"^print.*  # (.*)$", program, re.MULTILINE)
    done = python(program)
    assert expected
    assert done.stdout.splitlines() == expected, done.stderr
