"""`predict` and `evaluate` read a file as the model's training data was read, and say how."""

import csv
import io
import json
import os

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

import models
import search
from data_prep import DataError
from models import ModelError
from search.cli.serving import write_csv
from search.store.manifest import write_manifest
from search.store.results import Results
from search.study import load_study
from tests import tiny
from tests.search.toy import Toy


def tickets(path, per_class, seed):
    """The title tells the class, and the body does not."""
    with path.open("w", newline="") as file:
        rows = ((n, *row) for n, row in enumerate(zip(*tiny.toy_rows(per_class, seed), strict=True)))
        csv.writer(file).writerows(
            [("ID", "title", "body", "mood"), *((f"{n:03}", text, "so very", mood) for n, text, mood in rows)]
        )


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("desk")
    toy = Toy(folder, tiny.build_encoder(folder / "encoder"))
    for seed, split in enumerate(("train", "validation", "test")):
        tickets(folder / f"{split}.csv", 10, seed)
    data = {split: f"{split}.csv" for split in ("train", "validation", "test")}
    data |= {"text": ["title", "body"], "label": "mood", "rename": {"joy": "cheer"}, "clean": True}
    toy.run(toy.study({"shots": 2, "epochs": 1}, data=data, seeds=1))
    toy.exported = search.export(toy.out, folder / "model")
    return toy


def recorded(desk):
    return Results(desk.out).predictions(desk.exported.trial_id)


def probabilities(answers):
    return np.array([answers[name] for name in answers.column_names if name.startswith("p_")]).T


def test_the_training_columns_are_read_again_and_give_the_recorded_answers(desk):
    notes = []
    answers = search.predict(desk.exported.folder, desk.folder / "test.csv", on_note=notes.append).read_all()
    np.testing.assert_allclose(probabilities(answers), recorded(desk)["probabilities"].to_pylist(), atol=1e-5)
    assert notes == ["The texts of test.csv are read from its columns 'title', 'body', as in training."]
    assert "columns `title`, `body`, joined" in (desk.exported.folder / "README.md").read_text()


def test_results_that_do_not_hold_their_reading_export_the_columns_that_the_study_named(desk, tmp_path):
    search.pull(desk.out, tmp_path / "old")
    results = Results(tmp_path / "old")
    info = results.manifest.datasets["data"].model_copy(update={"reading": None})
    write_manifest(results.folder, results.manifest.model_copy(update={"datasets": {"data": info}}))
    answers = search.predict(
        search.export(results.folder.root, tmp_path / "model").folder, desk.folder / "test.csv"
    )
    expected = recorded(desk)["probabilities"].to_pylist()
    np.testing.assert_allclose(probabilities(answers.read_all()), expected, atol=1e-5)


def test_the_command_shows_its_reading_and_labels_no_empty_text(desk):
    (desk.folder / "new.csv").write_text(
        "ID,title,body,row\n007,happy glád,so very,=a\n008, ,,b\n009,12 !,,c\n"
    )
    done = desk.command(
        "predict", "model", "new.csv", "--keep", "ID,row", env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    header, *rows = csv.reader(io.StringIO(done.stdout))
    assert header[0] == "prediction" and header[-5:] == ["uncertainty", "row", "text", "ID", "input_row"]
    assert [row[-4:] for row in rows] == [
        ["1", "happy glád so very", "007", "'=a"],
        ["2", "", "008", "b"],
        ["3", "12 !", "009", "c"],
    ]
    assert all(rows[0][:-4]) and not any(rows[1][:-4] + rows[2][:-4])
    assert "note: Rows with an empty text, given no label: 1 (first at row 2)." in done.stderr
    assert "`clean` left empty, given no label: 1 (first at row 3)." in done.stderr


def test_rows_keep_their_numbers_and_answers_across_batches_and_gaps(desk):
    texts = ["happy glad", "", "mad rage"] * 100 + [""] * 300 + ["half \ud800"]
    answers = search.predict(desk.exported.folder, texts).read_all()
    assert answers["row"].to_pylist() == list(range(1, 602))
    assert answers["prediction"].is_valid().to_pylist() == list(map(bool, texts))
    np.testing.assert_allclose(
        probabilities(answers.slice(297, 3)), probabilities(answers.slice(0, 3)), atol=1e-6
    )
    ranked = search.rank(desk.exported.folder, texts).to_pylist()
    assert sorted(row["row"] for row in ranked) == [1, 3, 601]


@pytest.mark.parametrize(
    ("texts", "reason"),
    [
        (["glad", float("nan")], "text 2 is nan"),
        (["glad"] * 300 + [None], "text 301 is None"),
        (pa.array(["glad", None]), "text 2 is None"),
        ({"text": ["glad"]}, "not a dict"),
        (type("Sheet", (list,), {"columns": ["text"]})(["text"]), "not a Sheet"),
    ],
)
def test_what_is_not_a_text_is_refused_with_its_place(desk, texts, reason):
    with pytest.raises(DataError, match=reason):
        search.predict(desk.exported.folder, texts).read_all()


def test_a_damaged_reading_is_refused(desk, tmp_path):
    content = json.loads((desk.exported.folder / "model.json").read_text())
    content["about"]["reading"]["text"] = 5
    (tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(ModelError, match="`reading` cannot be used"):
        search.predict(tmp_path, ["glad"])


def test_evaluating_on_the_test_file_gives_the_trials_scores_and_scikit_learns(desk):
    result = search.evaluate(desk.exported.folder, desk.folder / "test.csv")
    assert result.scores == pytest.approx(
        {name: desk.exported.test[name] for name in result.scores}, abs=1e-5
    )
    of_numbers = {"mae", "rmse", "pearson", "spearman", "kappa"}
    assert result.scores.keys() == {*models.SCORES, "auroc"} - {"joint_nll", *of_numbers}
    labels, predicted = (recorded(desk)[name].to_pylist() for name in ("label", "prediction"))
    assert result.confusion == metrics.confusion_matrix(labels, predicted).tolist()
    expected = np.array(metrics.precision_recall_fscore_support(labels, predicted, zero_division=np.nan)).T
    found = [[own.precision, own.recall, own.f1, own.rows] for own in result.classes.values()]
    np.testing.assert_allclose(np.array(found, float), expected)
    accuracy = result.scores["accuracy"]
    assert result.margins["accuracy"] == pytest.approx(
        1.96 * np.sqrt(accuracy * (1 - accuracy) / 39), rel=1e-3
    )


def test_the_evaluate_command_maps_labels_and_prints_each_class(desk):
    (desk.folder / "more.csv").write_text("text,label\nhappy glad,joy\nmad rage,fury\nso very,other\n")
    refused = desk.command("evaluate", "model", "more.csv")
    assert refused.returncode == 2 and "'fury', 'other', which the model cannot give" in refused.stderr
    done = desk.command("evaluate", "model", "more.csv", "--rename", "fury=anger", "--drop", "other")
    lines = [line.split()[:2] for line in done.stdout.splitlines()]
    assert lines[0][0] == "Accuracy" and ["cheer", "1"] in lines and ["anger", "1"] in lines
    assert "note: Rows labelled 'other', left out: 1." in done.stderr


def test_escape_codes_in_a_text_do_not_reach_a_terminal(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdout", terminal)
    write_csv(["text"], [pa.record_batch({"text": ["a\x1b[2J"]})], None)
    assert terminal.getvalue() == "text\na\\x1b[2J\n"


def test_a_model_with_no_classes_is_damaged(desk, tmp_path):
    description = json.loads((desk.exported.folder / "model.json").read_text())
    description["labels"] = dict.fromkeys(description["labels"], ())
    (tmp_path / "model.json").write_text(json.dumps(description))
    with pytest.raises(ModelError, match="classes are not a list of names"):
        search.predict(tmp_path, ["a text"])


def test_kept_ids_come_back_as_they_went_in_and_formulas_stay_text(desk):
    ids = ["-aB3xY_9q0k", "+44 7700 900123", "+1 (555) 010-0199", "@anna", "-1e5", "+aB/3x=="]
    formulas = ["=A1", "-2+3", "@SUM(A1)", "+cmd|' /C calc'!A0", "-a\n=b"]
    with (desk.folder / "ids.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *((own, "@anna") for own in ids + formulas)])
    rows = list(
        csv.DictReader(io.StringIO(desk.command("predict", "model", "ids.csv", "--keep", "id").stdout))
    )
    assert [row["id"] for row in rows] == ids + [f"'{own}" for own in formulas]
    assert {row["text"] for row in rows} == {"'@anna"}


def test_a_label_separator_goes_from_init_to_the_exported_model(toy):
    def tagged(name, mark):
        sets = [["late parcel"], ["fee"], ["login"], ["fee", "login"], ["late parcel", "fee"]] * 12
        rows = ((f"about {' and '.join(own)} {name} {n}", mark.join(own)) for n, own in enumerate(sets))
        with (toy.folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "tags"), *rows])
        return toy.folder / f"{name}.csv"

    options = {"several_labels": "multi", "label_separator": "newline"}
    written = search.init(tagged("old", "\n"), toy.folder / "tags.yaml", **options)
    spec = load_study(written).data_specs["data"]
    assert spec.label_separator == "\n"
    study = {"data": spec.model_dump(exclude_unset=True) | {"file": str(toy.folder / "old.csv")}}
    search.run(study | {"fixed": {"method": "tfidf"}, "seeds": 1}, toy.folder / "tags", workers=0)
    model = search.export(toy.folder / "tags", toy.folder / "tagger").folder
    found = search.evaluate(model, tagged("new", "\n"))
    assert {name: own.rows for name, own in found.classes.items()} == {
        "fee": 36,
        "late parcel": 24,
        "login": 24,
    }
    tagged("other", "+")
    assert "set --label-separator" in toy.command("evaluate", "tagger", "other.csv").stderr
    done = toy.command("evaluate", "tagger", "other.csv", "--label-separator", "+", "--format", "json")
    assert json.loads(done.stdout)["scores"] == pytest.approx(found.scores)
