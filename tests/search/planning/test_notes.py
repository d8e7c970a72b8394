"""What a plan says of code outside the trials' ids."""

import sys

import pytest

import search
from tests.search.toy import ODD


def noted(study, word):
    return [note for note in search.plan(study).warnings if word in note]


@pytest.mark.parametrize("line", ["import far", "def later(): from far import X", "__import__('far')"])
def test_it_names_a_module_that_is_neither_beside_the_method_nor_installed(toy, monkeypatch, line):
    (toy.folder / "elsewhere").mkdir()
    (toy.folder / "elsewhere" / "far.py").write_text("X = 1")
    (toy.folder / "near.py").write_text(f"import json, numpy\n{line}")
    (toy.folder / "odd.py").write_text(f"import near\n{ODD}")
    monkeypatch.syspath_prepend(toy.folder / "elsewhere")
    [note] = noted(toy.odd_study(), "imports")
    sys.modules.pop("far", None)
    assert f"./odd.py:Odd imports far from {toy.folder / 'elsewhere' / 'far.py'}" in note
