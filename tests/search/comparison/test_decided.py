"""Tables of studies with `decide`, and what the others say of their tuning."""

import numpy as np
import pytest

from search.comparison import table, winner
from search.deciding.boundaries import nominal_level
from search.monitoring import status
from search.reporting.findings import find
from search.store.manifest import Decide, read_manifest, write_manifest
from search.store.results import Results
from tests.synthetic import LR, Scored, build, classifier, decided, interval_of

NOISE = np.random.default_rng(0).normal(size=(8, 40))


def rows_of(folder, **options):
    return table(folder, **options).to_arrow().to_pylist()


def test_the_interval_shown_is_the_one_that_decides_and_its_mark_agrees(tmp_path):
    gaps, spreads = [0, 0.2, -0.03, 0, 0], [0.001, 0.01, 0.02, 0.01, 0.2]
    scores = 0.5 + np.array(gaps)[:, None] + np.array(spreads)[:, None] * NOISE[:5]
    folder = decided(tmp_path, {"method": list("abcde")}, scores, 0.02, 20)
    rows = rows_of(folder)
    assert [row["verdict"] for row in rows] == [None, "better", "worse", "equivalent", "unclear"]
    assert rows[0]["n"] == rows[4]["n"] == 20 and rows[1]["n"] == 4
    for cell, row in enumerate(rows[1:], 1):
        expected = interval_of((scores[cell] - scores[0])[: row["n"]], nominal_level(row["n"], 4))
        assert (row["diff_low"], row["diff_high"]) == pytest.approx(expected)
        assert (row["pairs"], row["margin"], row["p_value"], row["seeds_needed"]) == (
            row["n"],
            0.02,
            None,
            None,
        )
    text = table(folder).render(width=200)
    assert "≈ equivalent to the baseline, within ±0.02" in text
    assert text.endswith("Equivalent, within ±0.02: d.\nUndecided: e. Raise decide.most from 20 to go on.\n")
    assert rows_of(folder, where={"method": "c"}) == [rows[2] | {"winner": True, "rank": None}]


def test_the_answer_names_a_method_once_where_all_its_arms_agree(tmp_path):
    axes = {"method": ["base", "ours"], "shots": [5, 20], "init": ["a", "b"]}
    scores = 0.5 + np.array([0, 0, 0.2, 0.3, 0, 0.2])[:, None] + 0.001 * NOISE[:6]
    answer = table(decided(tmp_path, axes, scores, 0.05, 20, unread={"base": ["init"]})).page.answer
    assert answer[1].startswith("Better: every ours at 5 shots (+0.199 to +0.300); ours b at 20 shots (+0.")
    assert answer[2] == "Equivalent, within ±0.05: ours a at 20 shots."


def test_a_loss_is_better_when_it_is_lower_and_other_metrics_have_no_margin(tmp_path):
    scores = np.array([[1.0], [0.5], [1.0]]) + 0.001 * NOISE[:3]
    rows = rows_of(decided(tmp_path, {"method": list("abc")}, scores, 0.1, 20, metrics=["nll", "brier"]))
    assert [row["verdict"] for row in rows[2:]] == ["better", "better", "equivalent", "unclear"]


def test_a_cell_that_was_decided_early_on_hard_rows_is_still_the_best_and_the_winner(tmp_path):
    rows = np.where(np.arange(40) < 4, 0.3, 0.6)
    scores = rows + np.array([[0], [0.1], [0]]) + np.array([[0], [0.001], [0.1]]) * NOISE[:3]
    folder = decided(tmp_path, {"method": list("abc")}, scores, 0.001, 20)
    a, b, _ = rows_of(folder)
    assert b["n"] == 4 and b["mean"] < a["mean"] and b["verdict"] == "better"
    assert (b["rank"], b["winner"], a["rank"]) == ("best", True, None) and winner(Results(folder))[0] == 1


def test_another_baseline_reads_the_repeats_that_both_cells_have_with_the_same_boundaries(tmp_path):
    scores = 0.5 + np.array([[0], [0.3], [0]]) + np.array([[0], [0.001], [0.2]]) * NOISE[:3]
    comparison = table(
        decided(tmp_path, {"method": list("abc")}, scores, 0.001, 20), baseline={"method": "b"}
    )
    row = comparison.to_arrow().to_pylist()[2]
    expected = interval_of(scores[2, :4] - scores[1, :4], nominal_level(4, 2))
    assert (row["n"], row["pairs"]) == (20, 4) and (row["diff_low"], row["diff_high"]) == pytest.approx(
        expected
    )
    assert "The repeats were not run to settle these." in comparison.render(width=200)


def test_before_its_first_look_a_comparison_has_no_verdict_however_wide_the_gap(tmp_path):
    def score(trial):
        return "pending" if trial.repeat == 3 else trial.cell + 1e-4 * NOISE[trial.cell, trial.repeat]

    fields = {"seeds": 1, "repeats": 4, "decide": {"margin": 0.01, "most": 20}, "state": "running"}
    _, row = rows_of(build(tmp_path, {"method": list("ab")}, score, rows=10**6, **fields))
    assert (row["verdict"], row["diff_low"], row["finished"]) == ("unclear", None, False)


def test_a_comparison_that_was_given_up_says_so_and_asks_for_no_more_repeats(tmp_path):
    def score(trial):
        return "failed" if trial.cell and trial.repeat else NOISE[trial.cell, trial.repeat]

    folder = build(
        tmp_path, {"method": list("ab")}, score, seeds=1, repeats=4, decide={"margin": 0.01, "most": 4}
    )
    assert table(folder).page.answer[-1].startswith("Undecided: b. Some were given up")
    assert "Raise" not in table(folder).render() and status(folder.location).cells[1].verdict == "given up"


def test_a_table_of_a_deciding_folder_and_a_tuned_once_one_says_how_they_are_paired(tmp_path):
    once = build(
        tmp_path / "once",
        {"method": list("ab")},
        lambda trial: NOISE[trial.cell, trial.seed % 6],
        space=LR,
        trials=1,
    )
    folders = [decided(tmp_path / "deciding", {"method": list("ab")}, NOISE, 0.01, 8), once]
    text = table(folders, baseline={"study": "once"}).render(width=500)
    assert all(
        words in text
        for words in ("seeds or repeats", "seeds of the first repeat", "Some cells were tuned once")
    )


def test_a_plain_study_keeps_its_verdicts_beside_a_deciding_one(tmp_path):
    plain = build(tmp_path / "plain", {"method": list("ab")}, lambda t: t.cell + 0.01 * NOISE[t.cell, t.seed])
    folders = [plain, decided(tmp_path / "deciding", {"method": list("ab")}, NOISE, 0.01, 8)]
    assert rows_of(folders)[1]["verdict"] == "better"


def test_a_gap_that_repeats_cannot_move_is_judged_on_the_test_rows(tmp_path):
    score = classifier(lambda trial: 1 + 0.05 * trial.cell**5, rows=200, seed_noise=0)
    fields = {"seeds": 1, "repeats": 40, "decide": {"margin": 0.001, "most": 40}}
    comparison = table(build(tmp_path, {"method": list("abc")}, score, rows=200, **fields))
    _, near, far = comparison.to_arrow().to_pylist()
    assert far["verdict"] == "better" and far["diff_high"] - far["diff_low"] > 0.1
    assert (near["verdict"], near["pairs"]) == ("unclear", 4) and near["rows_needed"] > 200
    assert comparison.page.answer[-1] == (
        "Undecided: b. More repeats cannot settle this on 200 test rows: "
        f"that takes about {float(format(near['rows_needed'], '.2g')):,.0f}."
    )


def test_where_cells_were_tuned_once_a_verdict_is_about_the_settings_and_the_advice_is_decide(tmp_path):
    def score(trial):
        return 0.5 + 0.02 * trial.cell + 0.05 * NOISE[trial.cell, trial.seed % 6]

    comparison = table(build(tmp_path, {"method": list("ab")}, score, space=LR, trials=2))
    texts = [comparison.render(format, 500) for format in ("terminal", "md", "latex")]
    for text in [*texts, " ".join(find(comparison.analysis).cautions)]:
        assert "a verdict is about those settings and not about the method" in text
        assert "decide: {margin" in text and "Too few seeds" not in text
    assert not {"pairs", "margin"} & set(comparison.to_arrow().column_names)


@pytest.mark.parametrize(("rows", "advice"), [(60, "More seeds cannot"), (6000, "Too few seeds")])
def test_a_gap_that_the_test_rows_cannot_bear_out_gets_no_advice_of_more_seeds(tmp_path, rows, advice):
    def score(trial):
        return Scored({"accuracy": 0.5 + trial.cell * (0.01 + 0.05 * (-1) ** trial.seed)})

    notes = table(build(tmp_path, {"method": list("ab")}, score, rows=rows)).page.notes
    assert [note.startswith(advice) for note in notes if " 1 c" in note] == [True]


def test_a_comparison_is_not_given_up_between_two_generations_of_its_tuning(tmp_path):
    options = {"space": LR, "trials": 2, "repeats": 4, "decide": Decide(margin=0.01, most=8)}
    folder = build(tmp_path, {"method": ["a", "b"]}, lambda trial: 0.5, state="running", **options)
    manifest = read_manifest(folder)
    tuning = [slot for slot in manifest.slots if slot.stage == "tune"]
    write_manifest(folder, manifest.model_copy(update={"slots": tuning}))
    assert status(tmp_path).cells[1].verdict == "open"
