"""Unknown classes and abstaining, from the study file to an exported model's answers."""

import csv
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import optimize
from sklearn.metrics import roc_auc_score

import models
import search
from search.errors import StudyError
from search.serving.abstaining import lowest_threshold
from search.store import schema
from search.store.results import Results
from tests import tiny

SPLITS = {split: f"{split}.csv" for split in ("train", "validation", "test")}
OPEN = {**SPLITS, "unknown": ["fear"]}
PROTOTYPE = {"method": "prototype", "pooling": "mean", "calibrate": "temperature"}


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def without_label(toy, split, label):
    path = toy.folder / f"{split}.csv"
    path.write_text("".join(line for line in path.read_text().splitlines(True) if label not in line))


def test_unknown_rows_follow_the_others_in_the_predictions_and_give_ood_auroc(toy):
    result = toy.run(toy.study(PROTOTYPE, data=OPEN, metric="ood_auroc", report=["accuracy", "aurc"]))
    results = Results(toy.out)
    assert results.manifest.datasets["data"].labels.names == ("anger", "joy", "love")
    for trial in toy.trials():
        stored = results.predictions(trial["trial_id"]).to_pydict()
        labels, prediction = np.array(stored["label"]), np.array(stored["prediction"])
        assert list(labels < 0) == [False] * 30 + [True] * 10
        assert trial["test_ood_auroc"] == pytest.approx(roc_auc_score(labels < 0, stored["novelty"]))
        assert trial["test_accuracy"] == pytest.approx(np.mean(labels[:30] == prediction[:30]))
        entropy = [-sum(p * np.log(p) for p in row if p) for row in stored["probabilities"]]
        assert stored["uncertainty"] == pytest.approx(entropy, abs=1e-5)
        assert (trial["train_labels"], trial["validation_labels"]) == (15, 20)
    table = search.table(toy.out, interval="rows").to_arrow().to_pylist()
    assert result.exit_code == 0 and all(row["ci_low"] <= row["mean"] for row in table)
    assert {row["metric"] for row in table} == {"ood_auroc", "accuracy", "aurc"}
    assert any("risk-against-coverage" in name for name in search.report(toy.out).figures)


def test_no_model_reads_a_training_text_of_an_unknown_class(toy):
    study = toy.study({**PROTOTYPE, "unlabelled": True, "shots": "all"}, data=OPEN)
    toy.run(study)
    without_label(toy, "train", "fear")
    assert toy.run(study).trained == 0


@pytest.mark.parametrize(
    ("keys", "lacking", "reason"),
    [
        ({"report": ["ood_auroc"]}, None, "list some labels under data.unknown"),
        ({"data": OPEN, "report": ["ood_auroc"]}, "test", "the test split has no row"),
        ({"data": OPEN, "metric": "ood_auroc"}, "validation", "nothing can be chosen by ood_auroc"),
        ({"fixed": {"select_epoch": "best", "select_metric": "ood_auroc"}}, None, "data.unknown"),
        (
            {"fixed": {"method": "contrastive", "shots": 1, "name_weight": 0}},
            None,
            "needs two rows of a class",
        ),
        ({"fixed": {"shots": 0}}, None, "nothing to fit this method to"),
    ],
)
def test_plan_refuses_what_the_rows_cannot_give(toy, keys, lacking, reason):
    if lacking:
        without_label(toy, lacking, "fear")
    with pytest.raises(StudyError, match=reason):
        search.plan(toy.study(**keys))


def test_a_table_says_when_no_trial_has_measured_ood_auroc(toy):
    toy.run(toy.study())
    assert "needs labels under data.unknown" in search.table(toy.out, metrics="ood_auroc").render("md")
    assert "AURC, lower is better" in search.table(toy.out, metrics="aurc").render("md")


def test_a_fixed_value_that_every_variant_overrides_is_pointed_out(toy):
    study = toy.study(variants={"a": {"epochs": 1}, "b": {"epochs": 2}})
    assert any("Every variant sets `epochs`" in note for note in search.plan(study).warnings)


def test_a_study_may_have_no_shots(toy):
    study = toy.study(PROTOTYPE, compare={"shots": [0, 2], "acquire": ["none", "diverse_margin"]})
    assert toy.run(study, overrides=["acquire_labels=6", "acquire_rounds=2"]).exit_code == 0
    assert {trial["train_labels"] for trial in toy.trials()} == {0, 6, 8, 14}
    assert search.report(toy.out).figures


def test_trials_stored_before_aurc_get_it_from_their_predictions(toy):
    toy.run(toy.study())
    expected = [trial["test_aurc"] for trial in toy.trials()]
    for file in (toy.out / schema.RECORDS).glob("*.parquet"):
        rows = pq.read_table(file).to_pylist()
        for row in rows:
            row |= {
                split: [pair for pair in row[split] if pair[0] != "aurc"] for split in ("validation", "test")
            }
        file.write_bytes(schema.to_parquet(pq.read_table(file).from_pylist(rows, schema.RECORD)))
    (toy.out / schema.INDEX).unlink()
    assert Results(toy.out).scores("test", "aurc").to_pylist() == pytest.approx(expected)
    assert toy.run(toy.study(report=["aurc"])).trained == 0
    assert toy.run(toy.study(metric="aurc")).trained == 0


def test_the_threshold_answers_the_most_rows_that_wilsons_bound_allows():
    rng = np.random.default_rng(0)
    confidence = rng.integers(30, 100, 400) / 100
    right = rng.random(400) < confidence

    def bound(kept):
        share = kept.mean()
        return optimize.brentq(lambda p: share - p - np.sqrt(p * (1 - p) / len(kept)), 0, 1 - 1e-9)

    expected = min(level for level in confidence if bound(right[confidence >= level]) >= 0.85)
    assert np.array_equal(confidence >= lowest_threshold(confidence, right, 0.85), confidence >= expected)
    assert lowest_threshold(confidence, right, 0.5) == 0
    with pytest.raises(StudyError, match=r"the most that they vouch for is 0\.9\. "):
        lowest_threshold(np.linspace(0.5, 1, 9), np.ones(9, bool), 0.95)


def test_an_exported_model_abstains_to_keep_its_precision(toy):
    toy.run(toy.study({**PROTOTYPE, "shots": "all", "validation": "full"}, data=OPEN))
    done = toy.command("export", "out", "--to", "model", "--precision", "0.85")
    assert done.returncode == 0 and "On the test split it answers" in done.stderr, done.stderr
    model = toy.folder / "model"
    abstain = json.loads((model / "model.json").read_text())["about"]["abstain"]
    assert "## Abstaining" in (model / "README.md").read_text()

    for split in ("validation", "test"):
        assert (
            toy.command("predict", "model", f"{split}.csv", "--keep", "label", "--to", "p.csv").returncode
            == 0
        )
        rows = rows_of(toy.folder / "p.csv")
        answered = [row["prediction"] == row["label"] for row in rows if row["abstained"] == "false"]
        assert all((row["abstained"] == "true") == (not row["prediction"]) for row in rows)
        assert 0 < len(answered) < 40
        expected = {"rows": 40, "coverage": len(answered) / 40, "precision": np.mean(answered)}
        assert abstain[split] == pytest.approx(expected)
    assert abstain["validation"]["precision"] >= 0.85

    found = search.evaluate(model, toy.folder / "test.csv")
    assert (found.rows, found.unknown_rows, vars(found.answered)) == (30, 10, pytest.approx(expected))
    novelty = [float(row["novelty"]) for row in rows]
    assert found.scores["ood_auroc"] == pytest.approx(
        roc_auc_score([r["label"] == "fear" for r in rows], novelty)
    )


def test_the_threshold_does_not_depend_on_the_test_labels(toy):
    thresholds = []
    for name in ("one", "other"):
        toy.run(toy.study({**PROTOTYPE, "shots": "all"}, data=OPEN), toy.folder / name)
        saved = search.export(toy.folder / name, toy.folder / f"{name}-model", precision=0.85)
        thresholds.append(models.load_model(saved.folder).threshold)
        path = toy.folder / "test.csv"
        path.write_text(path.read_text().replace(",joy", ",anger", 5))
    assert thresholds[0] == thresholds[1] > 0


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"precision": 95}, "write 0.95"),
        ({"precision": float("nan")}, "above 0 and below 1"),
        ({"precision": 0.9, "refit": True}, "choose one"),
        ({"precision": 0.999}, "no threshold gives"),
    ],
)
def test_a_precision_that_cannot_be_had_is_refused_and_nothing_is_saved(toy, options, reason):
    toy.run(toy.study(PROTOTYPE))
    with pytest.raises(StudyError, match=reason):
        search.export(toy.out, toy.folder / "model", **options)
    assert not (toy.folder / "model").exists()


def test_a_refit_takes_its_temperature_from_rows_that_it_did_not_train_on(toy):
    path = toy.folder / "validation.csv"
    path.write_text(path.read_text().replace(",joy", ",anger").replace(",love", ",fear", 5))
    toy.run(toy.study(PROTOTYPE))
    predictor = models.load_model(search.export(toy.out, toy.folder / "model", refit=True).folder)
    assert len(predictor.model.head.kernel.anchors) == 200 + 4
    assert predictor.predict(tiny.toy_rows(5, 9)[0]).probabilities.max(1).mean() < 0.8


def test_rank_gives_a_varied_batch_among_the_least_margins(toy):
    toy.run(toy.study(PROTOTYPE))
    model = search.export(toy.out, toy.folder / "model").folder
    texts = tiny.toy_rows(100, 7)[0]
    by_margin = search.rank(model, texts, top=40)["text"].to_pylist()
    varied = search.rank(model, texts, acquire="diverse_margin", top=5).to_pydict()
    assert len(set(varied["text"])) == 5 and set(varied["text"]) <= set(by_margin)
    assert set(varied["text"]) != set(by_margin[:5])
    assert [texts[row - 1] for row in varied["row"]] == varied["text"]
    assert len(search.rank(model, texts[:3], acquire="diverse_margin", top=5)) == 3
    assert len(search.rank(model, [""], acquire="diverse_margin")) == 0
