"""Metrics of the user's own, and metrics that are added after the trials."""

import shutil

import numpy as np
import pytest
from sklearn import metrics

import models
import search
from search.errors import StudyError
from search.store.results import Results
from tests.release import pins

MINE = """
import numpy as np

def right(labels, probabilities):
    return (probabilities.argmax(1) == labels).mean()

def surprise(labels, probabilities, sample_weight):
    return np.average(-np.log(probabilities[np.arange(len(labels)), labels]), weights=sample_weight)
surprise.maximize = False

def nothing(labels, probabilities):
    return float("nan")

def moody(labels, probabilities):
    assert len(labels) == 40, "too few rows"
    return 1

def wordy(labels, probabilities):
    return "good"

def broken(labels, probabilities):
    return probabilities[:, 7]
"""
RIGHT, SURPRISE = "./mine.py:right", "./mine.py:surprise"
TUNED = {"tune": {"lr": [1e-4, 1e-3, 0.02, 0.05]}}


@pytest.fixture(autouse=True)
def mine(toy, monkeypatch):
    (toy.folder / "mine.py").write_text(MINE)
    monkeypatch.chdir(toy.folder)


def rows_of(out, metric, **options):
    found = search.table(out, metrics=[metric], **options).to_arrow().to_pylist()
    assert {row.pop("metric") for row in found} == {metric}
    return found


def assert_alike(rows, others):
    for row, other in zip(rows, others, strict=True):
        assert row == {
            n: pytest.approx(v, rel=1e-4, abs=1e-6) if isinstance(v, float) else v for n, v in other.items()
        }


def assert_same_rows(out, one, other, **options):
    assert_alike(rows_of(out, one, **options), rows_of(out, other, **options))


@pytest.mark.parametrize(("own", "built_in"), [(RIGHT, "accuracy"), (SURPRISE, "nll")])
def test_an_own_metric_tunes_stops_and_decides_as_its_built_in_twin(toy, monkeypatch, own, built_in):
    # Only of a built-in metric is it known that it counts answers, which a tuning's rating makes use of.
    monkeypatch.setattr("search.scheduling.cell_search.counts_answers", lambda metric: False)
    keys = TUNED | {"compare": {"hidden_size": [2, 20]}, "decide": {"margin": 0.3, "most": 4}}
    keys["search"] = {"early_stopping": "asha"}
    tables = []
    for metric in (own, built_in):
        study, out = toy.study(metric=metric, **keys), toy.folder / f"by{len(tables)}"
        assert toy.run(study, out, fuse=1).exit_code == 0
        tables.append(rows_of(out, metric, interval="rows"))
    assert_alike(*([row | {"limits": None} for row in rows] for rows in tables))
    assert search.history(toy.folder / "by0", toy.folder / "history.db").exists()


def test_a_metric_added_later_trains_nothing_and_needs_no_code_to_be_shown(toy, monkeypatch):
    keys = TUNED | {"compare": {"hidden_size": [2, 20]}}
    toy.run(toy.study(**keys))
    assert_same_rows(toy.out, RIGHT, "accuracy")
    result = toy.run(toy.study(report=[SURPRISE, "auroc"], **keys))
    assert result.trained == 0
    assert "mine.surprise" in str(result.table)
    for trial in toy.trials(stage="final"):
        stored = Results(toy.out).predictions(trial["trial_id"]).to_pydict()
        expected = metrics.roc_auc_score(
            stored["label"], np.float32(stored["probabilities"]), multi_class="ovr"
        )
        assert (trial["test_auroc"], trial[f"test_{SURPRISE}"]) == pytest.approx(
            (expected, trial["test_nll"]), 1e-5
        )

    pulled = search.pull(toy.out, toy.folder / "pulled", progress=False).out
    (toy.folder / "mine.py").unlink()
    monkeypatch.setattr("models.metrics.own.load_class", None)
    assert_same_rows(pulled, SURPRISE, "nll", interval="rows")
    assert search.report(pulled).findings


def test_an_edited_metric_is_measured_again(toy):
    study = toy.study(metric=RIGHT)
    toy.run(study)
    (toy.folder / "mine.py").write_text(MINE.replace("== labels).mean()", "== labels).mean() * 100"))
    assert toy.run(study).trained == 0
    assert all(each[f"test_{RIGHT}"] == pytest.approx(100 * each["test_accuracy"]) for each in toy.trials())


@pytest.mark.parametrize("metric", [SURPRISE, "auroc"])
def test_another_metric_to_tune_on_trains_only_new_winners(toy, metric):
    toy.run(toy.study(**TUNED))
    before = set(toy.scores())
    study = toy.study(metric=metric, **TUNED)
    trained = toy.run(study).trained
    toy.run(study, fresh := toy.folder / "fresh")
    assert trained == len(toy.scores(fresh).keys() - before) <= 2
    assert rows_of(toy.out, metric) == rows_of(fresh, metric)


def test_trials_that_kept_no_answers_are_trained_again_once(toy):
    toy.run(toy.study(**TUNED))
    shutil.rmtree(toy.out / "validation")
    study = toy.study(metric=SURPRISE, **TUNED)
    assert any("6 earlier trials kept no answers" in note for note in search.plan(study, toy.out).warnings)
    assert [toy.run(study).trained for _ in range(2)] == [6, 0]
    assert_same_rows(toy.out, SURPRISE, "nll")
    assert toy.run(toy.study(**TUNED)).trained == 0


def test_the_releases_output_shows_the_new_metrics(tmp_path):
    out = shutil.copytree(pins.PINNED / "output", tmp_path / "output")
    results = Results(out)
    found = zip(results.trials.to_pylist(), results.scores("test", "mcc").to_pylist(), strict=True)
    finals = [
        (trial, score) for trial, score in found if (trial["stage"], trial["status"]) == ("final", "ok")
    ]
    assert finals
    for trial, score in finals:
        stored = results.predictions(trial["trial_id"]).to_pydict()
        assert score == pytest.approx(metrics.matthews_corrcoef(stored["label"], stored["prediction"]))


def test_a_weighted_sample_reaches_a_metric_that_takes_no_weights(toy):
    lines = (toy.folder / "validation.csv").read_text().splitlines()
    (toy.folder / "validation.csv").write_text(
        "\n".join(lines + [line for line in lines if "joy" in line] * 5)
    )
    toy.run(toy.study({"epochs": 1}, metric=RIGHT))
    assert all(each[f"val_{RIGHT}"] == pytest.approx(each["val_accuracy"], abs=0.01) for each in toy.trials())


def test_it_picks_the_epoch_and_an_export_that_trains_again_must_trust_it(toy, monkeypatch):
    fixed = {"select_epoch": "best", "epochs": 8, "lr": 0.3}
    toy.run(toy.study(fixed, metric="nll"), by_nll := toy.folder / "by_nll")
    toy.run(toy.study(fixed, metric=SURPRISE, keep_models=False))
    assert [each["test_nll"] for each in toy.trials()] == [each["test_nll"] for each in toy.trials(by_nll)]
    assert SURPRISE in search.export(toy.out, toy.folder / "model").test
    scores = search.evaluate(toy.folder / "model", "test.csv", metrics=[RIGHT]).scores
    assert scores[RIGHT] == scores["accuracy"]
    monkeypatch.setenv("XDG_STATE_HOME", str(toy.folder / "another user"))
    with pytest.raises(StudyError, match=r"runs the metric '\./mine\.py:surprise'"):
        search.export(toy.out, toy.folder / "other")


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        ("./mine.py:wordy", "must return one number, not 'good'"),
        ("./mine.py:broken", r"IndexError.*probabilities of shape \(40, 4\)"),
        ("./mine.py:absent", "no class or function 'absent'"),
        ("./mine.py:np", "must be a function"),
        ("./other.py:right", "does not exist"),
        ("mine.py", "FILE.py:function for your own"),
    ],
)
def test_a_bad_metric_is_refused_before_any_training(toy, metric, cause):
    with pytest.raises(StudyError, match=cause):
        search.plan(toy.study(report=[metric]))


@pytest.mark.parametrize(
    ("name", "cause"), [("nothing", "mine.nothing is no finite number"), ("moody", "too few rows")]
)
def test_a_metric_with_no_value_fails_only_the_study_that_ranks_by_it(toy, capfd, name, cause):
    metric = f"./mine.py:{name}"
    runs = [toy.run(toy.study(metric=metric), progress=True) for _ in range(2)]
    assert [(run.trained, run.failed) for run in runs] == [(2, 2), (0, 2)]
    assert cause in capfd.readouterr().err
    assert (search.status(toy.out).failed, cause in toy.trials()[0]["error"]) == (2, True)
    mended = toy.run(toy.study(metric=RIGHT, report=[metric]))
    assert (mended.trained, mended.exit_code) == (0, 0)
    assert toy.run(toy.study({"select_epoch": "best"}, metric=metric)).failed == 2
    assert cause in toy.trials()[0]["error"]


def test_trials_with_no_value_on_test_rows_are_not_left_out_in_silence(toy, capfd):
    toy.run(toy.study({"epochs": 1}, seeds=4))
    least = sorted(trial["test_accuracy"] for trial in toy.trials())[1]
    (toy.folder / "mine.py").write_text(
        f"{MINE}\ndef picky(labels, p):\n    print('thinking')\n"
        f"    return right(labels, p) if right(labels, p) >= {least} else np.nan"
    )
    assert "has no value for 1 of 4 final trials" in str(search.table(toy.out, metrics="./mine.py:picky"))
    assert "thinking" not in capfd.readouterr().out


def test_a_table_that_is_asked_for_a_bad_metric_says_why(toy):
    toy.run(toy.study())
    with pytest.raises(models.ModelError, match="must return one number"):
        search.table(toy.out, metrics="./mine.py:wordy").to_arrow()
