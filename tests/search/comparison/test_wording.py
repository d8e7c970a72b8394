"""The names, digits, notes and answer of a printed table."""

import re

import numpy as np
import pytest

from search.comparison import table
from search.comparison.tables import VIEWS
from search.store.manifest import read_manifest, write_manifest
from tests.synthetic import LR, Scored, build, classifier, decided

NOISE = np.random.default_rng(0).normal(size=(4, 40))
NOISE -= NOISE[:, :4].mean(axis=1, keepdims=True)


def prose(comparison, format="terminal"):
    return " ".join(comparison.render(format, 200).split())


def limited(folder, cell, sentence):
    manifest = read_manifest(folder)
    manifest.cells[cell].limits.append(sentence)
    write_manifest(folder, manifest)


def test_display_names_stand_in_every_view_for_people_and_in_none_for_programs(tmp_path):
    axes = {"method": ["./head.py:Plain", "tara_tml"], "shots": [5, 100]}
    options = {"seeds": 3, "rows": 60, "space": LR, "trials": 2, "metrics": ["accuracy", "nll"]}
    folder = build(tmp_path, axes, classifier(lambda trial: 1 + trial.cell, rows=60), **options)
    limited(folder, 2, "Cut.")
    names = {"Plain": "Theirs", "tara_tml": "Ours & co", "method": "Model", "accuracy": "Hits"}
    for view in VIEWS:
        named = table(folder, view=view, names=names)
        for format, ours in (("terminal", "Ours & co"), ("html", "Ours &amp; co"), ("latex", r"Ours \& co")):
            text = prose(named, format).replace("the method", "")
            assert ours in text and not re.search(r"tara|Plain|method\b|ccuracy", text), (view, format)
        assert named.render("csv") == table(folder, view=view).render("csv")


def test_a_name_can_be_kept_to_one_axis(tmp_path):
    folder = build(tmp_path, {"variant": ["5", "100"], "shots": [5, 100]}, lambda trial: 0.5)
    (grid,) = table(folder, names={"variant:100": "Full"}).page.grids
    assert [entry.value for entry in grid.rows[-1][:2]] == ["100", "Full"]


def test_without_differences_the_scores_carry_the_verdicts(tmp_path):
    folder = build(
        tmp_path, {"method": list("abc")}, lambda t: [0.5, 0.8, 0.2][t.cell] + NOISE[t.cell, t.seed] / 99
    )
    (grid,) = table(folder, differences=False).page.grids
    assert [column.title for column in grid.values] == ["Accuracy", "sd"]
    assert [entry.marks for entry in grid.values[0].entries] == ["", "*▲", "▼"]


@pytest.mark.parametrize("format", ["terminal", "md", "html"])
def test_a_table_ends_with_its_answer_after_its_limits_and_names_its_baseline_once(tmp_path, format):
    def score(trial):
        return [0.5, 0.8, 0.5][trial.cell] + NOISE[trial.cell, trial.seed] / 99

    folder = build(tmp_path, {"method": list("abc")}, score, baseline={"method": "a"})
    limited(folder, 1, "Cut.")
    text = prose(table(folder), format)
    assert re.search(
        r"method=b: Cut\..*Decided: 1 of 2 .*Better: b \(\+0\.299.*Undecided: c\.(</p> ?</div>)?$", text
    )
    assert text.count("method=a") == 1


def test_a_lone_cell_ends_with_its_score_and_has_no_note_on_verdicts(tmp_path):
    folder = build(tmp_path, {"method": list("ab")}, lambda trial: 0.5 + trial.cell / 4, space=LR, trials=1)
    text = prose(table(folder, where={"method": "a"}))
    assert text.endswith("The accuracy is 0.500 ±0.001 for a.") and "verdict" not in text
    assert "a verdict is about those settings" in prose(table(folder, where={"method": "b"}))


def test_notes_speak_only_of_the_cells_and_the_layout_shown(tmp_path):
    axes = {"method": ["zero_shot", "a"], "shots": [1, 20]}
    folder = build(tmp_path, axes, lambda t: [0.5, 0.3, 0.7][t.cell], unread={"zero_shot": ["shots"]})
    assert "competes at each value" in prose(table(folder)) and "at equal shots" in prose(table(folder))
    assert "competes at each value" not in prose(table(folder, columns="shots"))
    assert "at equal shots" not in prose(table(folder, where={"shots": 20}))
    assert "Differences are paired" not in table(folder, view="winners").render("latex")


def test_shared_repeats_are_named_only_where_cells_had_different_numbers(tmp_path):
    scores = 0.5 + np.array([[0], [0.3], [0]]) + np.array([[0], [0.001], [0.2]]) * NOISE[:3]
    folder = decided(tmp_path, {"method": list("abc")}, scores, 0.001, 20)
    assert "repeats that the cells share" in prose(table(folder))
    assert "repeats that the cells share" not in prose(table(folder, where={"method": "a,c"}))


@pytest.mark.parametrize("view", ["settings", "trials", "importance"])
def test_a_view_of_the_tuning_leaves_out_the_limits_of_cells_that_it_lacks(tmp_path, view):
    folder = build(tmp_path, {"method": list("ab")}, lambda trial: 0.5, space=LR, trials=2)
    manifest = read_manifest(folder)
    manifest.cells[1].space.clear()
    write_manifest(folder, manifest)
    limited(folder, 0, "Cut.")
    limited(folder, 1, "Not tuned.")
    assert "Cut." in prose(table(folder, view=view)) and "Not tuned." not in prose(table(folder, view=view))
    assert "Not tuned." in prose(table(folder)) and "Not tuned." in prose(table(folder, view="winners"))


def losses(path, axes, means, noise, **fields):
    def score(trial):
        return Scored({"nll": means[trial.cell] + noise[trial.cell] * NOISE[trial.cell, trial.seed]})

    return build(path, axes, score, seeds=4, metrics=["nll"], **fields)


@pytest.mark.parametrize(
    ("unit", "score", "gain", "margin"),
    [
        (3e-5, "0.0000300", "-0.0000060", "0.0000015"),
        (0.003, "0.00300", "-0.00060", "0.00015"),
        (40, "40.00", "-8.00", "2"),
        (25_000_000, "25000000", "-5000000", "1250000"),
    ],
)
def test_an_unbounded_score_has_digits_that_suit_its_unit_and_is_never_scaled(
    tmp_path, unit, score, gain, margin
):
    scores = unit * (np.array([[1], [0.8], [1]]) + NOISE[:3] / 1000)
    folder = decided(tmp_path, {"method": list("abc")}, scores, unit / 20, 4, metrics=["nll"])
    text = prose(table(folder, scale=100))
    assert f"a 4 {score} ±" in text and f"Better: b ({gain} [" in text and f"within ±{margin}: c" in text
    latex = table(folder).render("latex")
    assert f"& {score}" in latex and "times" not in latex and "×" not in text


@pytest.mark.parametrize(
    ("axes", "means", "shown"),
    [
        ({"dataset": ["x", "y"]}, [0.003, 250_000], ["0.00300", "250000"]),
        ({"method": list("abc")}, [0.5, 0.625, 4000], ["0.500", "0.625", "4000.000"]),
        ({"method": list("ab")}, [250_000.1, 250_000.4], ["250000.1", "250000.4"]),
        ({"method": list("ab")}, [-0.25, 0.5], ["-0.250", "0.500"]),
    ],
)
def test_no_other_data_set_or_diverged_cell_costs_a_score_its_digits(tmp_path, axes, means, shown):
    (grid,) = table(losses(tmp_path, axes, means, [1e-6] * 3)).page.grids
    assert [entry.value for entry in grid.values[0].entries] == shown


def test_the_margin_that_is_advised_is_in_the_scores_unit(tmp_path):
    folder = losses(tmp_path, {"method": list("ab")}, [250_000, 251_000], [9000, 9000])
    assert "`decide: {margin: 10000}`" in prose(table(folder))
