"""Several labels, pairs and further test sets, from a study file to a prediction."""

import csv
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import search
from data_prep import DataError
from search.errors import StudyError
from search.store.results import Results
from tests import tiny

SPLITS = {split: f"{split}.csv" for split in ("train", "validation", "test")}
METHODS = {"method": ["mlp", "tfidf"]}


def write(path, *rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def table(out, **options):
    return search.table(out, **options).to_arrow().to_pylist()


@pytest.fixture
def several(toy):
    for seed, file in enumerate([*SPLITS.values(), "other.csv"]):
        texts, labels = tiny.rows_of_several(80, seed)
        write(toy.folder / file, ("text", "labels"), *zip(texts, map(",".join, labels), strict=True))
    return SPLITS | {"several_labels": "multi", "tests": {"other": "other.csv"}}


def test_several_labels_go_from_the_file_to_tables_and_predictions(toy, several):
    (toy.folder / "mine.py").write_text(
        "from sklearn.metrics import jaccard_score\n"
        "def score(labels, probabilities, predictions):\n"
        "    return jaccard_score(labels, predictions, average='micro')"
    )
    fixed, keys = {"pooling": "mean", "epochs": 20, "shots": 10}, {"data": several, "compare": METHODS}
    assert toy.run(toy.study(fixed, metric="macro_f1", **keys)).exit_code == 0
    assert toy.run(toy.study(fixed, metric="./mine.py:score", report=["auroc"], **keys)).trained == 0
    by_label = []
    for trial in toy.trials():
        stored = Results(toy.out).predictions(trial["trial_id"]).to_pydict()
        labels, predicted = np.array(stored["label"]), np.array(stored["prediction"])
        by_label.append(metrics.f1_score(labels, predicted, average=None))
        assert trial["test_macro_f1"] == pytest.approx(by_label[-1].mean())
        assert trial["test_./mine.py:score"] == metrics.jaccard_score(labels, predicted, average="micro")
    shown = table(toy.out, view="classes", where={"method": "mlp", "test": "test"})
    assert [row["mean"] for row in shown if row["metric"] == "f1"] == pytest.approx(np.mean(by_label[:2], 0))
    assert all(row["ci_low"] <= row["mean"] for row in table(toy.out, interval="rows"))
    assert "F1 of each class" in Path(search.report(toy.out).path).read_text()

    exported = search.export(toy.out, toy.folder / "model", where={"method": "mlp"})
    answers = search.predict(exported.folder, toy.folder / "test.csv").read_all()["prediction"].to_pylist()
    stored = Results(toy.out).predictions(exported.trial_id)["prediction"].to_pylist()
    assert answers == [",".join(np.array(sorted(tiny.CUES))[np.array(own) > 0]) for own in stored]
    scores = search.evaluate(exported.folder, toy.folder / "test.csv").scores
    assert scores["macro_f1"] == pytest.approx(exported.test["macro_f1"])
    assert len(search.rank(exported.folder, toy.folder / "test.csv", top=3)) == 3
    refit = search.export(toy.out, toy.folder / "refit", refit=True)
    assert search.evaluate(refit.folder, toy.folder / "other.csv").scores["macro_f1"] > 0.9
    with pytest.raises(StudyError, match="several to a row"):
        search.export(toy.out, toy.folder / "sure", precision=0.9)


def test_plan_refuses_a_method_that_cannot_give_several(toy, several):
    with pytest.raises(StudyError, match=r"method=prompt: .* cannot give a row several labels"):
        search.plan(toy.study(data=several, compare={"method": ["mlp", "prompt"]}))


@pytest.fixture
def pairs(toy):
    for seed, file in enumerate(SPLITS.values()):
        rows = zip(*tiny.toy_rows(20, seed), strict=True)
        write(toy.folder / file, ("label", "b", "a"), *((label, text, "the day") for text, label in rows))
    return SPLITS | {"pair": ["a", "b"]}


@pytest.mark.parametrize("method", ["tfidf", "prototype", "blend"])
def test_pairs_go_from_the_file_to_predictions(toy, pairs, method):
    assert toy.run(toy.study({"method": method, "shots": 15}, data=pairs)).exit_code == 0
    exported = search.export(toy.out, toy.folder / "model")
    assert exported.test["accuracy"] > 0.6
    found = search.predict(exported.folder, toy.folder / "test.csv").read_all()
    stored = Results(toy.out).predictions(exported.trial_id)["probabilities"].to_pylist()
    np.testing.assert_allclose(found["p_anger"], np.array(stored)[:, 0], atol=1e-5)
    assert set(found["text"].to_pylist()) == {"the day"}
    given = search.predict(
        exported.folder, [("the day", found["pair"][0].as_py()), ("the day", "")]
    ).read_all()
    assert given["prediction"].to_pylist() == [found["prediction"][0].as_py(), None]
    assert search.evaluate(exported.folder, toy.folder / "test.csv").scores["nll"] == pytest.approx(
        exported.test["nll"], abs=1e-4
    )
    assert search.rank(exported.folder, toy.folder / "test.csv", top=2).column_names[1:3] == ["text", "pair"]
    write(toy.folder / "single.csv", ("text",), ("only one side",))
    for texts in (toy.folder / "single.csv", ["one text"]):
        with pytest.raises(DataError, match="reads pairs"):
            search.predict(exported.folder, texts)


@pytest.mark.parametrize("kind", ["several", "pairs"])
def test_init_writes_a_study_that_runs(toy, request, monkeypatch, kind):
    monkeypatch.chdir(toy.folder)
    study = search.init(to="first.yaml", **request.getfixturevalue(kind))
    result = toy.run(study, overrides=[f"encoder={toy.encoder}", "decide=null", "shots=5"])
    assert result.exit_code == 0
    assert "tfidf" in str(result.table)


@pytest.fixture
def further(toy):
    """A test set whose labels are wrong for half its rows."""
    texts, labels = tiny.toy_rows(15, 9)
    write(toy.folder / "shifted.csv", ("text", "label"), *zip(texts, labels[:30] + labels[:30], strict=True))
    return SPLITS | {"tests": {"shifted": "shifted.csv"}}


@pytest.mark.parametrize("decide", [None, {"margin": 0.05, "most": 6}])
def test_adding_a_test_set_repeats_no_tuning_and_moves_no_score(toy, further, decide):
    keys = {"compare": METHODS, "tune": {"lr": [0.001, 0.03]}, "decide": decide}
    toy.run(toy.study(**keys))
    before, finals = table(toy.out), len(toy.trials(stage="final"))
    study = toy.study(data=further, **keys)
    assert any("so final trials are trained again" in note for note in search.plan(study, toy.out).warnings)
    assert toy.run(study).trained == finals
    after = table(toy.out)
    assert [row["test"] for row in after] == ["test", "test", "shifted", "shifted"]
    kept = ("mean", "ci_low", "diff", "n", "winner", *["diff_low", "verdict"] * bool(decide))
    assert [[row[name] for name in kept] for row in after[:2]] == [
        [row[name] for name in kept] for row in before
    ]
    assert [row["baseline"] for row in after[1::2]] == ["test=test, method=mlp", "test=shifted, method=mlp"]
    assert [row["winner"] for row in after[2:]] == [row["winner"] for row in before]
    for view in ("scores", "effects", "settings", "winners", "classes"):
        assert ("shifted" in search.table(toy.out, view=view).render("csv")) == (
            view not in ("settings", "effects")
        )
    assert [row["effect"] for row in table(toy.out, view="effects")] == [pytest.approx(before[1]["diff"])]
    assert "shifted" in search.table(toy.out, columns="test").render("latex")
    assert "shifted" in " ".join(search.report(toy.out).findings)
    assert search.status(toy.out).state == "done"
    assert toy.run(toy.study(data=SPLITS | {"tests": {"renamed": "shifted.csv"}}, **keys)).trained == 0
    assert toy.run(toy.study(**keys)).trained == 0


@pytest.mark.parametrize("method", ["mlp", "tfidf"])
def test_the_same_trained_model_is_scored_there(toy, further, method):
    toy.run(toy.study({"method": method}, data=further, seeds=1, report=["auroc"]))
    exported = search.export(toy.out, toy.folder / "model")
    expected = search.evaluate(exported.folder, toy.folder / "shifted.csv")
    [trial] = toy.trials()
    for row in table(toy.out, where={"test": "shifted"}, interval="rows"):
        assert (
            row["mean"]
            == trial[f"test_shifted_{row['metric']}"]
            == pytest.approx(expected.scores[row["metric"]])
        )
        assert 1 < (row["ci_high"] - row["mean"]) / expected.margins[row["metric"]] < 1.6
    assert "shifted accuracy" in (exported.folder / "README.md").read_text()


def test_only_some_data_sets_need_have_one_and_its_predictions_are_mended(toy, further):
    path = toy.study(data=None, datasets={"plain": SPLITS, "wide": further | {"folds": 2}})
    toy.run(path)
    assert [(row["dataset"], row["test"]) for row in table(toy.out)] == [
        ("plain", "test"),
        ("wide", "test"),
        ("wide", "shifted"),
    ]
    next((toy.out / "predictions").glob("*-*.parquet")).write_bytes(b"")
    assert toy.run(path).trained == 1
