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


def test_differences_stand_under_the_baselines_score_in_every_study(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "KEPT", tmp_path)
    header = "init,shots,mean,ci_low,ci_high,diff,diff_low,diff_high,verdict\n"
    (tmp_path / "few.csv").write_text(
        header + "a,5,0.5,0.4,0.6,,,,\nb,5,0.502,0.4,0.6,0.002,-0.008,0.012,equivalent\n"
    )
    (tmp_path / "more.csv").write_text(header + "a,50,0.7,0.68,0.72,,,,\n")
    text = page.table(page.Request(["few", "more"], ["init"], ["shots"], show=["difference"]))
    assert text.endswith("| a | 0.500 ±0.100 | 0.700 ±0.020 |\n| b | +0.002 [-0.008, 0.012] ≈ | – |\n")
