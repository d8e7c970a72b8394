"""What limits an answer is stored with it, and shown wherever the answer is."""

import json
from dataclasses import replace

import pytest

import data_prep
import search
from search.comparison.tables import VIEWS

CUT = "are cut at the end to fit"
OWN = """
import numpy as np

class Own:
    gpu = False
    def __init__(self, encoder, learning_rate=0.1, rounds=2, seed=None): ...
    def fit(self, texts, labels): self.classes_ = np.unique(labels)
    def predict_proba(self, texts): return np.full((len(texts), len(self.classes_)), 1 / len(self.classes_))
"""


def flat(text):
    return " ".join(text.split())


def limits(out, **options):
    return search.table(out, **options).to_arrow()["limits"].to_pylist()


def test_a_limit_is_in_every_view_and_format_and_only_with_its_cells(toy, capfd):
    keys = {"compare": {"max_length": [7, 8]}, "tune": {"lr": [0.01, 0.1]}, "metric": ["accuracy", "nll"]}
    toy.run(toy.study(**keys), progress=True)
    assert "note: max_length=7: " in capfd.readouterr().err
    for view in VIEWS:
        limited, free = (search.table(toy.out, view=view, where={"max_length": own}) for own in ("7", "7,8"))
        for format in ("terminal", "md", "html"):
            assert flat(limited.render(format)).count(CUT) == flat(free.render(format)).count(CUT) == 1
        assert "max_length=7: " in flat(free.render())
        assert CUT not in flat(search.table(toy.out, view=view, where={"max_length": "8"}).render())
        assert CUT in free.render("latex").partition(r"\caption")[2]
        shown = free if view == "effects" else limited
        assert all(CUT in row["limits"] for row in json.loads(shown.render("json"))) and CUT in shown.render(
            "csv"
        )
    rows = search.table(toy.out).to_arrow().to_pylist()
    assert {(row["max_length"], row["limits"] is None) for row in rows} == {(7, False), (8, True)}
    search.report(toy.out)
    assert CUT in (toy.out / "report.html").read_text()


@pytest.mark.parametrize("format", ["episweep", "onnx", "transformers"])
def test_a_card_has_the_limits_of_its_own_cell(toy, format):
    data = {"train": "train.csv", "validation": "validation.csv"}
    toy.run(
        toy.study({"method": "probe", "pooling": "first"}, data=data, compare={"shots": [2, 31]}, seeds=1)
    )
    for shots in ("2", "31"):
        folder = search.export(toy.out, toy.folder / shots, where={"shots": shots}, format=format).folder
        card = (folder / "README.md").read_text()
        assert "No test split" in card and ("fewer rows than 31 shots" in card) == (shots == "31")


def test_a_data_sets_limit_stays_text_and_names_only_that_data_set(toy, monkeypatch):
    sentence, load = "=1+1 <script>x</script> **b** `c` \\input{d}.", data_prep.load

    def limited(spec, base):
        return [replace(fold, limits=(sentence,) * (spec.file == "train.csv")) for fold in load(spec, base)]

    monkeypatch.setattr(data_prep, "load", limited)
    datasets = {"one": {"file": "train.csv"}, "two": {"file": "test.csv"}}
    study = toy.study({"method": "tfidf"}, data=None, datasets=datasets, compare={"shots": [2, 3]}, seeds=1)
    assert f"dataset=one: {sentence}" in search.plan(study).warnings
    table = toy.run(study).table
    assert f"dataset=one: {sentence}" in flat(table.render())
    assert "&lt;script&gt;" in table.render("html") and r"\*\*b\*\* \`c\`" in table.render("md")
    assert r"\textbackslash{}input\{d\}" in table.render("latex") and f",'{sentence}" in table.render("csv")
    card = search.export(toy.out, toy.folder / "model", dataset="one").folder / "README.md"
    assert f"- `` {sentence} ``" in card.read_text()


def test_limits_survive_a_merge_and_a_table_of_several_folders(toy):
    here, there = toy.folder / "here", toy.folder / "there"
    toy.run(toy.study({"method": "tfidf"}, compare={"shots": [31, 2]}, seeds=1), here)
    toy.run(toy.study({"method": "tfidf"}, compare={"shots": [2, 32]}, seeds=1), there)
    assert [bool(own) for own in limits([here, there])] == [True, False, False, True]
    assert search.pull(there, here).merged
    short, none, shorter = limits(here)
    assert "than 31 shots" in short and none is None and "than 32 shots" in shorter


def test_results_with_no_stored_limits_still_say_that_there_is_no_test_split(toy):
    toy.run(toy.study({"method": "tfidf"}, data={"train": "train.csv", "validation": "validation.csv"}))
    manifest = json.loads((toy.out / "manifest.json").read_text())
    del manifest["cells"][0]["limits"]
    (toy.out / "manifest.json").write_text(json.dumps(manifest))
    assert "No test split" in search.table(toy.out).render()


def test_a_cell_that_no_tuned_setting_reaches_is_named_with_the_keywords_that_it_takes(toy):
    (toy.folder / "own.py").write_text(OWN)
    compare = {"method": ["mlp", "tfidf", "prototype", "./own.py:Own"], "shots": [2, 3]}
    study = toy.study(compare=compare, tune={"lr": [0.01, 0.1]}, seeds=1)
    untuned = (
        "Not tuned, since no tuned setting (lr) applies to it: a tuned cell may lead it by tuning alone."
    )
    expected = [
        f"method=tfidf and method=prototype: {untuned}",
        f"method=./own.py:Own: {untuned} Its own settings, which can be tuned, are learning_rate, rounds.",
    ]
    assert [note for note in search.plan(study).warnings if "Not tuned" in note] == expected
    assert [note for note in toy.run(study).table.page.notes if "Not tuned" in note] == expected

    for tune in ({"lr": [0.01, 0.1], "learning_rate": [0.01, 0.1]}, {}):
        fair = toy.study(compare={"method": ["mlp", "./own.py:Own"]}, tune=tune)
        assert "Not tuned" not in " ".join(search.plan(fair).warnings)
