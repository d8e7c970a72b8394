import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import precision_recall_fscore_support

from search.comparison import table, write_tables
from search.errors import StudyError
from search.store.results import Results
from tests.synthetic import LR, Scored, build, classifier, interval_of

SCORES = np.random.default_rng(0).normal([[0.5], [0.7], [0.51], [0.69]], 0.02, (4, 6))
METHODS = {"method": ["a", "b", "c", "d"]}


def known(trial):
    return SCORES[trial.cell, trial.seed]


def rows_of(*args, **options):
    return table(*args, **options).to_arrow().to_pylist()


def prose(comparison):
    return " ".join(comparison.render().split())


def assert_tested(row, differences):
    """Its p-value is the level at which the interval touches zero."""
    assert min(map(abs, interval_of(differences, row["p_raw"]))) == pytest.approx(0, abs=1e-6)


def test_the_table_equals_the_manuals_formulas(tmp_path):
    rows = rows_of(build(tmp_path, METHODS, known))
    for row, scores in zip(rows[1:], SCORES[1:], strict=True):
        assert (row["n"], row["mean"], row["sd"]) == pytest.approx((6, scores.mean(), scores.std(ddof=1)))
        assert (row["ci_low"], row["ci_high"]) == pytest.approx(
            tuple(stats.ttest_1samp(scores, 0).confidence_interval())
        )
        assert (row["diff_low"], row["diff_high"]) == pytest.approx(interval_of(scores - SCORES[0], 0.05 / 3))
        assert_tested(row, scores - SCORES[0])
        assert row["p_value"] == min(3 * row["p_raw"], 1)
        assert (row["p_value"] < 0.05) == (row["verdict"] != "unclear")
        assert row["diff_percent"] == pytest.approx(100 * (scores.mean() / SCORES[0].mean() - 1))
        assert row["prob_improvement"] == pytest.approx((scores > SCORES[0]).mean())
    assert (rows[0]["diff"], rows[0]["p_value"]) == (None, None)


@pytest.mark.parametrize(
    ("metric", "verdicts", "close"),
    [
        ("accuracy", [None, "better", "unclear", "better"], "bd"),
        ("nll", [None, "worse", "unclear", "worse"], "ac"),
    ],
)
def test_verdicts_and_ranks_follow_the_metrics_direction(tmp_path, metric, verdicts, close):
    rows = rows_of(build(tmp_path, METHODS, known, metrics=[metric]))
    assert [row["verdict"] for row in rows] == verdicts
    assert {row["method"] for row in rows if row["rank"]} == set(close)
    assert sorted(row["rank"] for row in rows if row["rank"]) == ["best", "unclear"]


def test_cells_compete_only_at_equal_data_and_shots(tmp_path):
    axes = {"dataset": ["x", "y"], "shots": [5, 10], "method": ["a", "b"]}
    rows = rows_of(build(tmp_path, axes, lambda trial: trial.cell + SCORES[trial.cell % 2, trial.seed]))
    assert [row["rank"] for row in rows] == [None, "best"] * 4


def test_a_filter_cannot_change_a_p_value(tmp_path):
    folder = build(tmp_path, METHODS, known)
    assert rows_of(folder, where={"method": "b"})[0]["p_value"] == rows_of(folder)[1]["p_value"]


def test_failed_pending_and_infinite_seeds_are_left_out_of_pairs_and_marked(tmp_path):
    gaps = {(1, 0): "failed", (2, 1): "pending", (0, 5): float("inf")}
    folder = build(tmp_path, METHODS, lambda trial: gaps.get((trial.cell, trial.seed), known(trial)))
    rows = rows_of(folder)
    assert [(row["n"], row["failed"]) for row in rows] == [(5, 0), (5, 1), (5, 0), (6, 0)]
    assert rows[1]["diff"] == pytest.approx((SCORES[1] - SCORES[0])[1:5].mean())
    marks = [set(entry.marks) & set("‡!") for entry in table(folder).page.grids[0].values[1].entries]
    assert marks[1:] == [{"‡", "!"}, {"‡"}, set()]


@pytest.mark.parametrize("space", [LR, None])
def test_the_seeds_of_a_repeat_are_one_draw_if_they_share_a_tuning(tmp_path, space):
    scores = SCORES.reshape(4, 3, 2)
    folder = build(
        tmp_path, METHODS, lambda t: scores[t.cell, t.repeat, t.seed], seeds=2, repeats=3, space=space
    )
    row = rows_of(folder)[1]
    assert (row["n"], row["runs"], row["sd"]) == pytest.approx((3, 6, scores[1].mean(axis=1).std(ddof=1)))
    assert_tested(row, (scores[1] - scores[0]).mean(axis=1) if space else SCORES[1] - SCORES[0])
    assert "over 3 repeats" in prose(table(folder))


def test_one_seed_claims_nothing_and_says_why(tmp_path):
    comparison = table(build(tmp_path, METHODS, known, seeds=1))
    rows = comparison.to_arrow().to_pylist()
    assert {row["verdict"] for row in rows} == {None, "unclear"}
    assert all(row["rank"] and row["diff_low"] is None for row in rows)
    assert "One seed is too few" in prose(comparison)


def test_with_one_seed_a_wide_gap_is_untested_and_not_a_tie(tmp_path):
    comparison = table(build(tmp_path, {"method": ["a", "b"]}, classifier(lambda t: 1 + t.cell), seeds=1))
    worse, better = comparison.to_arrow().to_pylist()
    assert better["ci_low"] > worse["ci_high"] and (worse["rank"], better["rank"]) == ("untested", "best")
    for format in ("terminal", "md", "latex"):
        text = " ".join(comparison.render(format).split())
        assert "not tested against the best" in text and "shown to be within" not in text


@pytest.mark.parametrize(("budget", "free"), [("shots", "zero_shot"), ("acquire_labels", "passive")])
def test_a_cell_that_does_not_read_a_budget_is_ranked_at_each_of_its_values(tmp_path, budget, free):
    axes = {"method": [free, "a"], "encoder": ["x", "y"], budget: [1, 20]}
    means = [0.5, 0.2, 0.3, 0.7, 0.1, 0.6]
    folder = build(
        tmp_path, axes, lambda t: means[t.cell] + SCORES[t.cell % 4, t.seed] % 0.01, unread={free: [budget]}
    )
    assert [row["rank"] for row in rows_of(folder)] == ["best", None, None, "best", None, None]
    assert [row["winner"] for row in rows_of(folder)] == [True, False, False, True, False, False]
    assert [row["rank"] for row in rows_of(folder, where={budget: 20})] == [None, None, "best", None]
    columns = table(folder, columns=budget).page.grids[0].values
    assert [[entry.style for entry in column.entries].index("best") for column in columns] == [0, 2]
    assert [sum("*" in entry.marks for entry in column.entries) for column in columns] == [1, 1]


def test_an_unclear_difference_comes_with_the_seeds_that_would_settle_it(tmp_path):
    comparison = table(build(tmp_path, METHODS, known))
    needed = comparison.to_arrow()["seeds_needed"].to_pylist()
    assert [value is not None for value in needed] == [False, False, True, False]
    assert f"Too few seeds to tell 1 cell from the baseline. About {needed[2]} would" in prose(comparison)


def steady_study(path):
    axes = {"method": ["zero_shot"], "encoder": ["small", "large"]}
    return build(path, axes, classifier(lambda trial: 1 + 0.02 * trial.cell), rows=300)


def test_scores_that_seeds_do_not_move_never_look_certain(tmp_path):
    comparison = table(steady_study(tmp_path))
    row = comparison.to_arrow().to_pylist()[1]
    error = np.sqrt(row["mean"] * (1 - row["mean"]) / 299)
    half = np.hypot(stats.t.ppf(0.975, 299) * error, np.log(40) / 300)
    assert row["ci_high"] - row["mean"] == pytest.approx(half, rel=1e-3)
    assert row["diff"] > 0 and row["verdict"] == "unclear" and row["rows_needed"] > 300
    assert f"±{half:.3f} *" in comparison.render()
    assert rows_of(tmp_path, interval="seeds")[1] == row | {"ci_low": None, "ci_high": None}


def test_without_predictions_such_scores_show_no_interval_and_claim_nothing(tmp_path):
    folder = steady_study(tmp_path)
    shutil.rmtree(tmp_path / "predictions")
    assert "±0" not in table(folder).render()
    assert rows_of(folder)[1]["verdict"] == "unclear"
    assert rows_of(folder)[1]["seeds_needed"] is None
    assert "would settle" not in prose(table(folder))


def test_without_predictions_the_widest_gap_gets_no_verdict_and_the_table_says_why(tmp_path):
    folder = build(tmp_path, {"method": ["a", "b"]}, classifier(lambda trial: 1 + 3 * trial.cell), rows=300)
    assert rows_of(folder)[1]["verdict"] == "better"
    shutil.rmtree(tmp_path / "predictions")
    assert rows_of(folder)[1]["verdict"] == "unclear" and "predictions are missing" in prose(table(folder))
    assert rows_of(folder)[1]["ci_low"] and rows_of(folder, interval="rows")[1]["ci_low"] is None


@pytest.mark.parametrize("view", ["scores", "settings", "importance", "winners", "classes", "pareto"])
@pytest.mark.parametrize("answer", ["pending", "failed"])
@pytest.mark.filterwarnings("error")
def test_a_study_with_no_results_still_gives_every_table(tmp_path, view, answer):
    options = {"metrics": ["accuracy", "nll"], "space": LR, "trials": 2, "state": "running"}
    comparison = table(build(tmp_path, METHODS, lambda trial: answer, **options), view=view)
    assert "No " in comparison.render()
    assert all(row.get("mean") is None for row in json.loads(comparison.render("json")))
    assert all(comparison.to_bytes(format) for format in ("md", "latex", "csv", "parquet"))


def test_a_plain_search_with_no_axes_is_one_row(tmp_path):
    comparison = write_tables(build(tmp_path, {}, known))
    assert f"{SCORES[0].mean():.3f}" in comparison.render()
    assert "baseline" not in comparison.render()


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"data": {"scored_on": "validation"}}, "No test split"),
        ({"state": "running"}, "still running"),
        ({"state": "stopped", "reason": "the disk is full"}, "the disk is full"),
        ({"reason": "tuning was cut short"}, "tuning was cut short"),
        ({"space": LR, "trials": 1}, "a verdict is about those settings"),
    ],
)
def test_the_table_says_what_its_figures_hold_for(tmp_path, fields, said):
    assert said in prose(table(build(tmp_path, METHODS, lambda trial: 0.1 * trial.seed, **fields)))


@pytest.mark.parametrize("view", ["scores", "winners", "pareto"])
def test_joint_nll_never_stands_without_nll_and_accuracy(tmp_path, view):
    folder = build(tmp_path, METHODS, classifier(lambda trial: 1), metrics=["joint_nll", "ece"], seeds=2)
    for grid in table(folder, view=view).page.grids:
        assert {"Joint NLL", "NLL", "Accuracy"} <= {column.title for column in grid.values}


def test_axes_go_across_the_top_for_each_data_set(tmp_path):
    axes = {"dataset": ["x", "y"], "method": ["zero_shot", "a"], "shots": [5, "all"]}
    folder = build(tmp_path, axes, lambda trial: trial.cell, unread={"zero_shot": ["shots"]})
    grids = table(folder, columns="shots", digits=0).page.grids
    assert "dataset=y" in grids[2].title
    assert [column.title for column in grids[2].columns] == ["method", "shots=5", "shots=all"]
    assert [[entry.value for entry in row] for row in grids[2].rows] == [
        ["zero_shot", "3", "3"],
        ["a", "4", "5"],
    ]
    (both, _) = table(folder, rows="shots", columns="dataset,method", digits=0).page.grids
    assert [entry.value for entry in both.rows[-1]] == ["all", "", "2", "", "5"]


def test_a_data_sets_table_has_no_columns_for_a_metric_that_it_lacks(tmp_path):
    def score(trial):
        return Scored({"accuracy": 0.5} | ({"ood_auroc": 0.9} if trial.axes["dataset"] == "y" else {}))

    axes = {"dataset": ["x", "y"], "method": ["a", "b"], "shots": [5, 10]}
    folder = build(tmp_path, axes, score)
    grids = table(folder, columns="shots", metrics="accuracy,ood_auroc").page.grids
    assert [len(grid.values) for grid in grids] == [2, 2, 4, 4]


def test_per_cent_change_replaces_the_difference(tmp_path):
    change = 100 * (SCORES[1].mean() / SCORES[0].mean() - 1)
    assert f"{change:+.1f}%" in table(build(tmp_path, METHODS, known), percent=True).render()


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ({"without": "none"}, [0]),
        ({"without": "[]"}, [0]),
        ({"without": "l2+orth"}, [2]),
        ({"without": "[orth, l2]"}, [2]),
        ({"without": "orth,[orth, l2]"}, [1, 2]),
        ({"without": ["orth", "l2"]}, [2]),
        ({"lr": "1e-4", "template": "a, b", "tied": "true"}, [0, 1, 2]),
    ],
)
def test_filters_take_values_as_typed(tmp_path, typed, kept):
    axes = {"without": [[], ["orth"], ["orth", "l2"]], "lr": [0.0001], "template": ["a, b"], "tied": [True]}
    assert [row["mean"] for row in rows_of(build(tmp_path, axes, lambda t: t.cell), where=typed)] == kept


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "acuracy"}, "did you mean 'accuracy'"),
        ({"columns": "methd"}, "did you mean 'method'"),
        ({"rows": "method", "columns": "method"}, "twice"),
        ({"where": {"method": "e"}}, "Choices: a, b, c, d"),
        ({"where": {"method": ""}}, "unknown value"),
        ({"interval": "wide"}, "unknown interval"),
        ({"digits": -1}, "digits"),
        ({"names": {"methd": "Model"}}, "did you mean 'method'"),
        ({"names": {"a": " "}}, "is empty"),
        ({"names": {"a": "b"}}, "both be named 'b'"),
        ({"percent": True, "differences": False}, "cannot go with"),
        ({"view": "pareto"}, "one objective"),
    ],
)
def test_a_mistaken_option_is_named(tmp_path, options, message):
    with pytest.raises(StudyError, match=message):
        table(build(tmp_path, METHODS, known), **options).render()


def test_several_folders_pair_on_the_seeds_that_they_share(tmp_path):
    first = build(tmp_path / "1", {"method": ["a", "b"]}, known, name="old", fixed={"shots": 5})
    second = build(
        tmp_path / "2", {"shots": [5]}, lambda t: SCORES[2, t.seed], seeds=[4, 2, 3], fixed={"method": "c"}
    )
    row = rows_of([first, second])[2]
    assert (row["study"], row["method"], row["shots"], row["n"]) == ("synthetic", "c", 5, 3)
    assert_tested(row, SCORES[2, 2:5] - SCORES[0, 2:5])


def test_a_folder_prefers_its_own_baseline_unless_another_is_named(tmp_path):
    folders = [build(tmp_path / name, {"method": ["a", "b"]}, known) for name in "xy"]
    assert rows_of(folders)[3]["baseline"] == "study=y, method=a"
    assert rows_of(folders, baseline={"study": "x"})[3]["baseline"] == "study=x, method=b"


def test_folders_with_different_rows_are_never_paired(tmp_path):
    folders = [build(tmp_path / name, {}, known, data={"fingerprint": name}) for name in "xy"]
    assert [(row["dataset"], row["diff"]) for row in rows_of(folders)] == [("data", None), ("data (y)", None)]


def test_tuned_settings_are_the_winners_with_edges_marked(tmp_path):
    space = LR | {"epochs": {"choices": [5, 10, 20]}}

    def score(trial):
        return (trial.tuned["epochs"] == [20, 10][trial.cell]) - abs(np.log10(trial.tuned["lr"]) + 2.5) / 9

    rows = rows_of(build(tmp_path, {"method": ["a", "b"]}, score, space=space, trials=40), view="settings")
    assert [(row["tuned_epochs"], row["at_edge"]) for row in rows] == [(20, "epochs"), (10, None)]
    assert all(1e-3 < row["tuned_lr"] < 1e-2 for row in rows)


def test_per_class_scores_equal_scikit_learns(tmp_path):
    folder = build(tmp_path, {}, classifier(lambda trial: 1), seeds=3)
    stored = [Results(folder).predictions(slot.trial_id) for slot in Results(folder).manifest.slots]
    expected = np.mean([precision_recall_fscore_support(p["label"], p["prediction"]) for p in stored], axis=0)
    found = table(folder, view="classes").to_arrow()
    np.testing.assert_allclose(found["mean"], expected[:3].T.ravel())
    assert found["support"].to_pylist()[::3] == expected[3].tolist()


def test_the_pareto_front_holds_exactly_the_trials_that_none_beats(tmp_path):
    rng, tried = np.random.default_rng(0), []

    def score(trial):
        accuracy, nll = rng.random(2) + np.array([-1, 1]) * (trial.cell == 3)
        if trial.stage == "tune":
            tried.append((accuracy, nll))
        return Scored({"accuracy": accuracy, "nll": nll})

    folder = build(tmp_path, METHODS, score, metrics=["accuracy", "nll"], space=LR, trials=10)
    expected = {(a, n) for a, n in tried if not any(b > a and m < n for b, m in tried)}
    front = rows_of(folder, view="pareto")
    assert {(row["val_accuracy"], row["val_nll"]) for row in front} == expected
    assert {row["method"] for row in rows_of(folder) if row["pareto"]} == {row["method"] for row in front}
    assert "Pareto front" in table(folder).render()


def test_written_tables_follow_the_current_study_and_spare_other_files(tmp_path):
    write_tables(build(tmp_path, {"method": ["a", "b"], "shots": [5, 10]}, known))
    assert (tmp_path / "tables/by_shots.tex").exists()
    (tmp_path / "tables/mine.csv").write_text("kept")
    comparison = write_tables(build(tmp_path, METHODS, known))
    names = {f"comparison.{suffix}" for suffix in ("csv", "json", "parquet", "md", "tex")}
    assert {path.name for path in (tmp_path / "tables").iterdir()} == {"mine.csv", *names}
    assert (tmp_path / "tables/comparison.csv").read_text() == comparison.render("csv")


def test_a_moved_folder_gives_the_same_table(tmp_path):
    before = table(steady_study(tmp_path / "here")).render("csv")
    assert table((tmp_path / "here").rename(tmp_path / "there")).render("csv") == before


def test_a_filter_cannot_change_a_rank(tmp_path):
    gaps = np.array([0.01, 0.05, 0.02, 0.04, 0.01, 0.05]) + 0.01
    scores = {1: SCORES[1], 2: SCORES[1] + gaps}
    folder = build(tmp_path, {"method": list("abcdef")}, lambda t: scores.get(t.cell, SCORES[0])[t.seed])
    assert interval_of(gaps, 0.05 / 15)[0] < 0 < interval_of(gaps)[0]
    assert [row["rank"] for row in rows_of(folder)[1:3]] == ["unclear", "best"]
    assert [row["rank"] for row in rows_of(folder, where={"method": "b,c"})] == ["unclear", "best"]


def test_only_a_cell_that_is_shown_to_be_near_the_best_is_marked_so(tmp_path):
    behind = np.array([[0.5] * 8, [0] * 8, [0.004, 0.005] * 4, [0.02, 0.38] * 4] + [[0.5] * 8] * 28)
    folder = build(tmp_path, {"init": list(range(32))}, lambda t: 0.9 - behind[t.cell, t.seed], seeds=8)
    assert [row["rank"] for row in rows_of(folder)[:4]] == [None, "best", "tied", "unclear"]
    latex = table(folder).render("latex")
    assert latex.count(r"\underline{") == 1 and "underlined: shown to be within 2 of the best" in latex


@pytest.mark.parametrize("names", [["x", "y"], ["p", "q"]])
def test_two_data_sets_with_the_same_rows_stay_apart_across_folders(tmp_path, names):
    folders = [
        build(tmp_path / study, {"dataset": own}, known, data={"fingerprint": "same"})
        for study, own in (("old", ["x", "y"]), ("new", names))
    ]
    rows = rows_of(folders, baseline={"study": "old"})
    assert [(row["dataset"], row["diff"]) for row in rows[2:]] == [("x", 0), ("y", 0)]


def test_a_metric_with_no_value_for_each_row_gets_no_verdict(tmp_path):
    def score(trial):
        return replace(classifier(lambda _: 1)(trial), test={"accuracy": 0.5, "mean_cosine": known(trial)})

    comparison = table(build(tmp_path, METHODS, score), metrics=["mean_cosine"])
    assert set(comparison.to_arrow()["verdict"].to_pylist()) == {None, "unclear"}
    assert "it has no value for each row" in prose(comparison)
