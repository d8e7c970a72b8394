"""docs/results.md and the results that it is built from."""

import pytest

from benchmarks.papers import page, runs
from search.study.document import shipped_studies


def test_the_pages_tables_are_those_of_the_kept_results():
    text = page.PAGE.read_text(encoding="utf-8")
    assert "<!-- table" in text and page.filled(text) == text, "run: python -m benchmarks.papers page"


@pytest.mark.parametrize("name", runs.STUDIES)
def test_each_study_behind_the_page_ships(name):
    assert name in shipped_studies()


def test_a_decided_difference_has_its_interval_its_mark_and_its_repeats(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "KEPT", tmp_path)
    (tmp_path / "toy.csv").write_text(
        "init,shots,n,diff,diff_low,diff_high,verdict\na,5,8,,,,\nb,5,6,0.002,-0.008,0.012,equivalent\n"
    )
    text = page.table(page.Request("toy", ["init"], ["shots"], show=["decided"]))
    assert text.endswith("| a | baseline |\n| b | +0.002 [-0.008, 0.012] ≈ (6) |\n")
