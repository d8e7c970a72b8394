"""Whole studies whose truth is known."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import search
from benchmarks.verdicts import reader
from benchmarks.verdicts.__main__ import on_one_set, write_rows
from benchmarks.verdicts.cases import Case
from benchmarks.verdicts.running import Runner
from search.deciding.finals import ScoredRows
from search.deciding.rule import Look
from search.planning.design import Design
from search.reporting.findings import find
from search.study import load_study

EQUAL = Case("equal", 300, 1, decides=True, has_own_views=True)
FRAGILE = Case("collapses", 1400, 1, decides=True, gap=-0.035, rival={"collapse": 0.1})


def run(study, out):
    return search.run(study, out, workers=0, progress=False)


def prose(text):
    return " ".join(text.split())


@pytest.mark.parametrize("case", [EQUAL, replace(EQUAL, shots="all"), replace(EQUAL, decides=False), FRAGILE])
def test_few_studies_have_a_false_verdict(case):
    assert sum(on_one_set([case], False, seed)[0].has_false for seed in range(25)) <= 3


def test_a_gap_of_a_third_is_decided_in_the_first_round():
    wide = Case("wide", 300, 1, decides=True, gap=-0.35, rival={"skims": 1.0})
    assert all(on_one_set([wide], False, seed)[0].at_once for seed in range(5))


def test_the_benchmarks_stand_in_for_workers_gives_the_table_of_a_run(tmp_path):
    study = FRAGILE.study(write_rows(tmp_path / "rows.parquet", 300, 0), 0)
    names = ["n", "mean", "diff_low", "diff_high", "verdict", "collapsed"]
    tables = Runner().run(study, tmp_path / "a"), run(study, tmp_path / "b").table
    assert tables[0].to_arrow().select(names) == tables[1].to_arrow().select(names)


def test_equal_methods_on_few_rows_end_early_and_say_how_many_they_need(tmp_path):
    study = EQUAL.study(write_rows(tmp_path / "rows.parquet", 300, 0), 0)
    assert any("With 300 test rows and 40 repeats" in each for each in search.plan(study).warnings)
    result = run(study, tmp_path / "out")
    _, row = result.table.to_arrow().to_pylist()
    assert (row["verdict"], row["n"]) == ("unclear", 5) and 2000 < row["rows_needed"] < 10_000
    assert "More repeats cannot settle this on 300 test rows" in result.table.page.answer[-1]
    shutil.rmtree(tmp_path / "out" / "scores")
    assert search.table(tmp_path / "out").render("csv") == result.table.render("csv")
    (tmp_path / "out" / "manifest.json").unlink()
    assert run(study, tmp_path / "out").trained == 0


@pytest.mark.parametrize(
    ("rows", "rivals", "decide", "said"),
    [
        (5000, 1, {"margin": 0.02, "most": 40}, None),
        (5000, 8, {"margin": 0.02, "most": 8}, "takes 51 final trials a cell, and it has 10."),
        (5000, 1, {"margin": 0.02, "most": 10}, "That margin needs decide.most: 20."),
        (300, 1, {"margin": 0.02, "most": 100}, "That margin needs about 1,000 test rows."),
        (5000, 1, {"margin": 1e-4, "most": 40}, "That margin is out of reach."),
    ],
)
def test_the_plan_says_when_little_can_be_decided(tmp_path, rows, rivals, decide, said):
    study = replace(EQUAL, rivals=rivals).study(write_rows(tmp_path / "rows.parquet", rows, 0), 0)
    found = [each for each in search.plan(study | {"decide": decide}).warnings if "stay undecided" in each]
    assert [said in each for each in found] == [True] * bool(said), found


def test_collapses_are_counted_and_named_wherever_the_cell_is(tmp_path):
    case = replace(FRAGILE, decides=False, rival={"collapse": 0.3})
    study = case.study(write_rows(tmp_path / "rows.parquet", 300, 0), 0) | {"seeds": 10}
    comparison = run(study, tmp_path / "out").table
    count = sum(reader.Reader(collapse=0.3, salt=1, seed=seed).has_collapsed for seed in range(10))
    assert comparison.to_arrow()["collapsed"].to_pylist() == [0, count] and count
    said = f"{count} of a cell"
    texts = [comparison.render(format) for format in ("terminal", "md", "latex", "csv", "html")]
    texts += [
        search.table(tmp_path / "out", view="effects").render(),
        *find(comparison.analysis).cautions[:1],
    ]
    assert (
        all(said in prose(text) and "10 final trials collapsed" in prose(text) for text in texts)
        and "†" in texts[0]
    )


def test_a_tuning_on_rare_positives_passes_over_the_constant_answer_that_scores_best(tmp_path):
    texts, labels = reader.draw(2000, 0)
    kept = np.flatnonzero((labels == 0) | (np.arange(2000) < 100))
    with (tmp_path / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *((texts[n], "ab"[labels[n]]) for n in kept)])
    study = {
        "data": {"file": str(tmp_path / "rows.csv")},
        "fixed": {"method": f"{reader.__file__}:Reader", "shots": 20, "validation": "full"},
        "tune": {"collapse": [1.0, 0.0]},
        "metric": "accuracy",
        "seeds": 1,
    }
    run(study, tmp_path / "out")
    *tuning, final = pq.read_table(tmp_path / "out" / "trials.parquet").to_pylist()
    assert max(tuning, key=lambda row: row["val_accuracy"])["collapse"] == 1 and final["collapse"] == 0


@pytest.mark.parametrize("by", ["copies", "group"])
def test_test_rows_that_are_no_independent_draws_do_not_narrow_the_interval(tmp_path, by):
    def width(copies):
        texts, labels = reader.draw(400, 0)
        rows = [("text", "label", "split", "author")]
        for number, (text, label) in enumerate(zip(texts, labels, strict=True)):
            split = ("train", "validation", "test", "test")[number // 100]
            ends = [chr(0x4E00 + n) if by == "group" else text[-1] for n in range(copies)]
            rows += [
                (text[:-1] + end, "ab"[label], split, number)
                for end in ends[: None if split == "test" else 1]
            ]
        with (tmp_path / "rows.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
        study = replace(EQUAL, decides=False, shots="all").study(tmp_path / "rows.csv", 0) | {"seeds": 2}
        study["data"] |= {"text": "text", "label": "label"} | ({"group": "author"} if by == "group" else {})
        estimate = run(study, tmp_path / str(copies)).table.analysis.estimates["weighted_f1"][1]
        rows = ScoredRows("data", 1, estimate.diff.evidence.test_rows, 100)
        return estimate.diff.evidence.rows_error / np.sqrt(1 + rows.training_luck)

    assert width(9) == pytest.approx(width(1), rel=0.06)


def save(file, **columns):
    pq.write_table(pa.table(columns), file)
    return file


def test_the_luck_of_a_small_training_file_is_not_taken_for_a_difference(tmp_path):
    verdicts = []
    for seed in range(12):
        texts, labels = reader.draw(3100, seed)
        splits = np.repeat(["train", "validation", "test"], [60, 40, 3000])
        file = save(
            tmp_path / f"{seed}.parquet", text=texts, label=np.array(["a", "b"])[labels], split=splits
        )
        study = replace(EQUAL, shots="all", decides=False).study(file, 0)
        verdicts += Runner().run(study, tmp_path / str(seed)).to_arrow()["verdict"].to_pylist()[1:]
    assert set(verdicts) == {"unclear"}
    assert any("just 60 training rows" in each for each in search.plan(study).warnings)


def test_a_group_that_would_fill_a_fold_leaves_fewer_folds_or_is_said_to_leave_no_verdict(tmp_path):
    texts, labels = reader.draw(400, 0)
    authors = np.maximum(np.arange(400), 100)
    file = save(tmp_path / "rows.parquet", text=texts, label=np.array(["a", "b"])[labels], author=authors)
    study = Case("wide", 400, 1, decides=True, rival={"skims": 1.0}).study(file, 0)
    study["data"] |= {"text": "text", "label": "label", "group": "author"}
    assert Design.of(load_study(study)).dataset_infos["data"].folds == 3
    assert not any("no verdict" in each for each in search.plan(study).warnings)
    assert any("no verdict" in each for each in search.plan(study, overrides=["data.folds=5"]).warnings)


def test_the_schedule_and_the_table_agree_where_trials_fail(tmp_path):
    (tmp_path / "failing.py").write_text(
        Path(reader.__file__)
        .read_text()
        .replace("self.has_collapsed = ", "self.has_collapsed = 0 / (not ")
        .replace("< collapse", "< collapse)")
    )
    study = FRAGILE.study(write_rows(tmp_path / "rows.parquet", 1400, 0), 0)
    study["fixed"]["method"] = f"{tmp_path / 'failing.py'}:Reader"
    result = run(study, tmp_path / "out")
    _, row = result.table.to_arrow().to_pylist()
    assert result.failed and (row["diff"], row["verdict"]) == (0, "unclear") and row["diff_low"] < -0.04
    assert result.table.analysis.looks == {1: Look(40, None)}
