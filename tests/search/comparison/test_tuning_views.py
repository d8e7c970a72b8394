"""The views `trials`, `importance` and `settings`, on outputs with known scores."""

import json
from math import log

import numpy as np
import pytest

import search
from search.comparison.tables import SUFFIXES
from search.comparison.tuning import importance
from search.store.manifest import read_manifest, write_manifest
from tests.synthetic import LR, build

SPACE = LR | {"init": {"choices": ["eye", "xavier"]}}


def peak(trial):
    return 1 - abs(log(trial.tuned["lr"] / 0.003)) / 10


def rows_of(folder, view, **options):
    return json.loads(search.table(folder, view=view, **options).render("json"))


@pytest.mark.parametrize(("metric", "is_descending"), [("accuracy", True), ("nll", False)])
def test_each_tuning_shows_its_winner_and_then_the_others_best_first(tmp_path, metric, is_descending):
    folder = build(tmp_path, {"shots": [5, 20]}, peak, space=LR, trials=6, repeats=2, metrics=[metric])
    rows = rows_of(folder, "trials")
    assert [(row["shots"], row["repeat"]) for row in rows[::6]] == [(5, 0), (5, 1), (20, 0), (20, 1)]
    for start in range(0, 24, 6):
        assert rows[start]["winner"]
        scores = [row[f"val_{metric}"] for row in rows[start + 1 : start + 6]]
        assert scores == sorted(scores, reverse=is_descending)
    assert {row["shots"] for row in rows_of(folder, "trials", where={"shots": 20})} == {20}


def test_the_winner_is_the_one_that_the_output_names_and_not_the_best_score(tmp_path):
    # The builder takes the highest score, which for a loss is the worst.
    folder = build(tmp_path, {}, peak, space=LR, trials=5, metrics=["nll"])
    rows = rows_of(folder, "trials")
    assert [row["winner"] for row in rows] == [True] + [False] * 4
    assert rows[0]["val_nll"] == max(row["val_nll"] for row in rows)
    assert search.best(folder).settings == {"lr": rows[0]["tuned_lr"]}
    marked = [
        line.split()[0] for line in search.table(folder, view="trials").render().splitlines() if " * " in line
    ]
    assert marked == [str(rows[0]["number"])]


def test_pruned_failed_and_waiting_candidates_come_last(tmp_path):
    answers = iter(["failed", "pruned", -0.5, "pending", -0.2, 0.1])
    folder = build(tmp_path, {}, lambda trial: next(answers), space=LR, trials=5, seeds=1)
    found = [(row["number"], row["status"]) for row in rows_of(folder, "trials")]
    assert found == [(4, "ok"), (2, "ok"), (1, "pruned"), (0, "failed"), (3, "pending")]


def test_a_finalist_has_the_mean_of_all_its_seeds_and_a_shared_tuning_is_shown_once(toy):
    keys = {"trials": 3, "seeds": 2, "finalists": {"count": 2, "seeds": 1}, "share": ["shots"]}
    toy.run(toy.study(compare={"shots": [3, 5]}, tune={"lr": [0.001, 0.01, 0.1]}, search=keys, metric="nll"))
    rows, tried = rows_of(toy.out, "trials", where={"shots": 5}), toy.trials(stage="tune")
    assert sorted(row["seeds"] for row in rows) == [2, 3, 3] and sum(row["winner"] for row in rows) == 1
    for row in rows:
        scores = [each["val_nll"] for each in tried if each["lr"] == row["tuned_lr"]]
        assert row["val_nll"] == pytest.approx(sum(scores) / len(scores))


def test_importance_is_told_for_each_method_apart(tmp_path):
    def score(trial):
        return peak(trial) if trial.axes["method"] == "a" else float(trial.tuned["init"] == "eye")

    folder = build(tmp_path, {"method": ["a", "b"], "shots": [5, 20]}, score, space=SPACE, trials=20)
    rows = rows_of(folder, "importance")
    assert [(row["method"], row["setting"], row["trials"]) for row in rows] == [
        ("a", "lr", 40),
        ("a", "init", 40),
        ("b", "init", 40),
        ("b", "lr", 40),
    ]
    assert [row["importance"] > 0.5 for row in rows] == [True, False, True, False]


def test_a_conditional_setting_does_not_take_the_importance_of_its_condition():
    generator = np.random.default_rng(0)
    tried = [{"opt": "sgd", "a": generator.random(), "b": generator.random()} for _ in range(40)]
    tried += [{"opt": "adam"}] * 40
    shares = importance(tried, np.repeat([0, 1], 40) + generator.normal(0, 0.1, 80), [0] * 80)
    assert shares["opt"] > 0.6 and shares["a"] + shares["b"] < 0.1


def test_importance_learns_from_pruned_trials_and_says_when_there_are_too_few(tmp_path):
    def score(trial):
        return "pruned" if trial.tuned["init"] == "eye" else 0.0

    first, _ = rows_of(build(tmp_path / "many", {}, score, space=SPACE, trials=30), "importance")
    assert first["setting"] == "init" and first["importance"] > 0.5
    few = build(tmp_path / "few", {}, peak, space=SPACE, trials=11)
    assert [row["importance"] for row in rows_of(few, "importance")] == [None, None]
    assert "It takes 12" in search.table(few, view="importance").render()


@pytest.mark.parametrize("view", ["trials", "importance"])
@pytest.mark.parametrize("trials", [0, 3])
def test_the_views_take_every_format_also_with_nothing_tuned(tmp_path, view, trials):
    folder = build(
        tmp_path, {"method": ["a", "b"]}, lambda trial: 0.5, space=LR if trials else {}, trials=trials
    )
    shown = search.table(folder, view=view)
    assert all(shown.to_bytes(format) for format in SUFFIXES)
    assert ("No cell tunes anything" in shown.render()) == (not trials)


def test_repeats_are_summed_up_by_the_winner_that_is_nearest_to_the_others(tmp_path):
    folder = build(tmp_path / "one", {}, peak, space=LR, trials=2, repeats=7)
    [cell] = search.best(folder).cells
    rates = sorted(each["lr"] for each in cell.repeats)
    assert len(rates) == 7 and cell.settings == {"lr": rates[3]}
    assert f"{rates[3]:.3g} [{rates[0]:.3g}, {rates[-1]:.3g}]" in search.best(folder).table.render()
    assert len(rows_of(folder, "settings")) == 7

    folder = build(
        tmp_path / "words", {}, lambda trial: 0.5, space={"init": SPACE["init"]}, trials=1, repeats=7
    )
    [cell] = search.best(folder).cells
    agreeing = cell.repeats.count(cell.settings)
    assert 4 <= agreeing < 7 and f"[{agreeing} of 7]" in search.best(folder).table.render()


def test_a_running_study_marks_no_winner_before_it_has_one(tmp_path):
    folder = build(tmp_path, {}, peak, space=LR, trials=3, state="running")
    manifest = read_manifest(folder)
    write_manifest(folder, manifest.model_copy(update={"slots": manifest.slots[:3]}))
    assert [row["winner"] for row in rows_of(folder, "trials")] == [False] * 3
    with pytest.raises(search.StudyError, match="no tuned cell has a finished final trial"):
        search.best(folder)
