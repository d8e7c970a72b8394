"""`import episweep` gives every public name, and gives it lazily."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import episweep
import models
import search


def test_it_has_every_call_of_search_and_the_parts_of_a_head():
    assert all(getattr(episweep, name) is getattr(search, name) for name in search.__all__)
    assert episweep.Head is models.Head
    assert episweep.load_model is models.load_model
    assert all(getattr(episweep, name).__name__ == name for name in dir(episweep))
    with pytest.raises(AttributeError, match="'episweep' has no attribute 'runs'"):
        _ = episweep.runs


@pytest.mark.parametrize("package", [episweep, search])
def test_an_editor_sees_the_same_names_as_python(package):
    file = Path(package.__file__)
    typed = next(node for node in ast.parse(file.read_text()).body if isinstance(node, ast.If))
    seen = {alias.name: node.module for node in typed.body for alias in getattr(node, "names", ())}
    assert sorted(seen) == sorted(package.__all__)
    assert all(getattr(package, name) is getattr(sys.modules[seen[name]], name) for name in seen)
    assert file.with_name("py.typed").exists()


def test_the_command_and_the_package_give_the_projects_version():
    version = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["version"]
    printed = subprocess.check_output([sys.executable, "-m", "episweep", "--version"], text=True)
    assert (printed, episweep.__version__) == (f"episweep {version}\n", version)


def test_tables_and_errors_need_neither_torch_nor_ray():
    script = (
        "import sys; from episweep import DataError, ModelError, StudyError, status, table\n"
        "assert not {'torch', 'ray', 'IPython'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
