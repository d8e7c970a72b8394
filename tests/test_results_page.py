"""docs/results.md and the results that it is built from."""

import pytest

from benchmarks.papers import page, runs
from search.study.shipped import shipped_studies


def test_the_pages_tables_are_those_of_the_kept_results():
    text = page.PAGE.read_text(encoding="utf-8")
    assert "<!-- table" in text and page.filled(text) == text, "run: python -m benchmarks.papers page"


@pytest.mark.parametrize("name", runs.STUDIES)
def test_each_study_behind_the_page_ships(name):
    assert name in shipped_studies()


def test_labels_saved_are_read_off_the_baselines_curve(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "KEPT", tmp_path)
    (tmp_path / "toy.csv").write_text(
        "acquire,acquire_labels,mean,diff,diff_low,diff_high\n"
        "random,100,0.3,,,\nrandom,200,0.4,,,\nrandom,400,0.5,,,\nbald,200,0.45,0.05,-0.05,0.2\n"
    )
    request = page.Request("toy", ["acquire"], ["acquire_labels"], {"acquire_labels": 200}, ["labels saved"])
    assert "| bald | +100 (-50 to ≥+200) |" in page.table(request)
