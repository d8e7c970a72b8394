import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.calibration import calibration_curve

from search.comparison import table
from search.comparison.tuning import importance
from search.reporting.charts.differences import differences, effects
from search.reporting.charts.geometry import LabelledVectors, label_similarity
from search.reporting.charts.predictions import predictions, reliability
from search.reporting.charts.trends import spending, trends
from search.reporting.charts.tuning import tuning
from search.store.manifest import read_manifest, write_manifest
from search.store.predictions import Answers
from tests.synthetic import LR, Scored, build, interval_of, prediction_table

SCORES = np.random.default_rng(0).normal(0.5, 0.05, (24, 6))


def analysis_of(path, axes, score=lambda trial: SCORES[trial.cell, trial.seed], **fields):
    return table(build(path, axes, score, **fields)).analysis


def legend_of(chart):
    return [text.get_text().strip() for text in chart.figure.legends[0].get_texts()]


def test_a_trend_draws_each_mean_in_its_interval_and_a_level_for_what_reads_no_shots(tmp_path):
    axes = {"method": ["a", "zero_shot"], "shots": [5, 50, "all"]}
    (chart,) = trends(analysis_of(tmp_path, axes, unread={"zero_shot": ["shots"]}), ["accuracy"])
    plot = chart.figure.axes[0]
    assert legend_of(chart) == ["a", "zero_shot"]
    assert [tick.get_text() for tick in plot.get_xticklabels()] == ["5", "50", "all"]
    assert plot.lines[0].get_ydata() == pytest.approx(SCORES[:3].mean(axis=1))
    assert plot.lines[1].get_ydata() == pytest.approx([SCORES[3].mean()] * 2)
    ends = np.ravel(stats.ttest_1samp(SCORES[:3], 0, axis=1).confidence_interval())
    assert np.unique(plot.collections[0].get_paths()[0].vertices[:, 1]) == pytest.approx(np.sort(ends))


def test_index_size_is_drawn_beside_the_baseline_and_not_every_other_method(tmp_path):
    axes = {"method": [*"abcd", "epinet"], "index_size": [1, 10]}
    unread = {name: ["index_size"] for name in "abcd"}
    (chart,) = trends(analysis_of(tmp_path, axes, unread=unread, baseline={"method": "d"}), ["accuracy"])
    assert legend_of(chart) == ["a", "d", "epinet"]


def test_a_crowded_trend_keeps_each_methods_best_on_validation_rows_and_says_so(tmp_path):
    def score(trial):
        liked = trial.axes["init"] == "eye"
        return Scored({"accuracy": SCORES[trial.cell, trial.seed] - liked}, {"accuracy": float(liked)})

    axes = {"method": list("abc"), "init": ["gaussian", "eye", "xavier"], "shots": [5, 10]}
    (chart,) = trends(analysis_of(tmp_path, axes, score), ["accuracy"])
    assert legend_of(chart) == ["a eye", "b eye", "c eye"]
    assert "best on validation rows" in chart.caption


def test_active_learning_is_drawn_against_the_labels_really_spent(tmp_path):
    def score(trial):
        spent = 30 + min(trial.axes["acquire_labels"] or 0, 70)
        return Scored({"accuracy": SCORES[trial.cell, trial.seed]}, train_labels=spent)

    axes = {"acquire": ["none", "random", "bald"], "acquire_labels": [20, 100]}
    (chart,) = spending(analysis_of(tmp_path, axes, score, unread={"none": ["acquire_labels"]}), ["accuracy"])
    none, _, bald = chart.figure.axes[0].lines[-3:]
    assert legend_of(chart) == ["acquire=none", "random", "bald"]
    assert (list(none.get_xdata()), list(bald.get_xdata())) == ([30], [50, 100])
    assert bald.get_ydata() == pytest.approx(SCORES[3:5].mean(axis=1))


def test_a_study_that_acquires_nothing_has_no_such_chart(tmp_path):
    assert not list(
        spending(analysis_of(tmp_path, {"shots": [5, 10]}, fixed={"acquire": "none"}), ["accuracy"])
    )


def test_an_ablation_is_drawn_as_its_paired_interval_from_the_whole_loss(tmp_path):
    axes = {"method": ["prompt", "tara"], "without": [[], ["orth"]]}
    _, chart = differences(analysis_of(tmp_path, axes, unread={"prompt": ["without"]}))
    plot = chart.figure.axes[0]
    assert [tick.get_text() for tick in plot.get_yticklabels()] == ["tara −orth"]
    expected = interval_of(SCORES[2] - SCORES[1])
    assert plot.collections[0].get_segments()[0][:, 0] == pytest.approx(expected)


def test_a_method_has_one_colour_in_every_chart_and_its_arms_differ_otherwise(tmp_path):
    axes = {
        "method": ["mlp", "tara", "epinet"],
        "init": list("abcd"),
        "index_size": [1, 10],
        "shots": [5, 10],
    }
    unread = {"mlp": ["init", "index_size"], "tara": ["index_size"], "epinet": ["init"]}
    colours = {}
    for chart in trends(analysis_of(tmp_path, axes, unread=unread), ["accuracy"]):
        handles = chart.figure.legends[0].legend_handles
        assert len({(each.get_color(), each.get_marker(), each.get_linestyle()) for each in handles}) == len(
            handles
        )
        for name, handle in zip(legend_of(chart), handles, strict=True):
            colours.setdefault(name.split()[0], set()).add(handle.get_color())
    assert [len(own) for own in colours.values()] == [1, 1, 1] and len(set.union(*colours.values())) == 3


def test_many_lines_get_bars_in_the_place_of_bands(tmp_path):
    (chart,) = trends(analysis_of(tmp_path, {"method": list("abcdef"), "shots": [5, 10]}), ["accuracy"])
    bars = [each.get_segments()[0] for each in chart.figure.axes[0].collections]
    ends = stats.ttest_1samp(SCORES[:12:2], 0, axis=1).confidence_interval()
    np.testing.assert_allclose([bar[:, 1] for bar in bars], np.transpose(ends))
    assert len({bar[0, 0] for bar in bars}) == 6


@pytest.mark.parametrize(("space", "charts"), [(LR, 0), (LR | {"epochs": {"choices": [1, 2]}}, 1)])
def test_importance_is_drawn_only_where_there_are_settings_to_rank(tmp_path, space, charts):
    analysis = analysis_of(tmp_path, {}, lambda trial: trial.tuned["lr"], space=space, trials=12)
    assert sum(chart.title.startswith("Importance") for chart in tuning(analysis)) == charts


def test_the_tuning_history_numbers_its_trials_as_the_view_of_trials_does(tmp_path):
    folder = build(tmp_path, {}, lambda trial: trial.tuned["lr"], space=LR, trials=3)
    listed = table(folder, view="trials").to_arrow().sort_by("number")
    numbers, scores = next(tuning(table(folder).analysis)).figure.axes[0].collections[0].get_offsets().T
    assert numbers.tolist() == listed["number"].to_pylist() == [0, 1, 2]
    assert scores.tolist() == listed["val_accuracy"].to_pylist()


def test_a_confusion_matrix_counts_the_rows_of_one_trial(tmp_path):
    labels, called = np.array([0] * 30 + [1] * 10), np.array([0] * 23 + [1] * 17)
    scored = Scored({"accuracy": 0.8}, None, labels, np.eye(2)[called] * 0.8 + 0.1)
    plot = list(predictions(analysis_of(tmp_path, {}, lambda trial: scored, classes="ab")))[-1].figure.axes[0]
    assert [text.get_text() for text in plot.texts] == ["23", "7", "10"]
    assert [tick.get_text() for tick in plot.get_yticklabels()] == ["a (30)", "b (10)"]


def test_the_chart_of_effects_draws_the_tables_intervals(tmp_path):
    analysis = analysis_of(tmp_path, {"init": ["gaussian", "eye"], "shots": [5, 10]})
    plot = next(effects(analysis)).figure.axes[0]
    assert [tick.get_text() for tick in plot.get_yticklabels()] == ["eye vs gaussian"]
    expected = interval_of(SCORES[2:4].mean(axis=0) - SCORES[:2].mean(axis=0), 0.025)
    assert plot.collections[0].get_segments()[0][:, 0] == pytest.approx(expected)


def test_reliability_equals_scikit_learns_calibration_curve():
    rng = np.random.default_rng(0)
    labels, probabilities = rng.integers(2, size=2000), rng.dirichlet([1, 1], 2000)
    confidence, accuracy, _ = reliability([Answers(prediction_table(labels, probabilities))])
    expected = calibration_curve(probabilities.argmax(axis=1) == labels, probabilities.max(axis=1), n_bins=15)
    np.testing.assert_allclose([accuracy, confidence], expected, atol=1e-6)


def test_label_similarity_is_the_cosine_of_centred_class_means_and_unknown_for_an_absent_class():
    labels, h = np.arange(30) % 3, np.random.default_rng(0).normal(5, 1, (30, 4))
    means = [h[labels == label].mean(axis=0) - h.mean(axis=0) for label in range(3)]
    found = label_similarity(LabelledVectors(labels, h), 4)
    np.testing.assert_allclose(found[:3, :3], 1 - cdist(means, means, "cosine"))
    assert np.isnan(found[3]).all()


def test_importance_finds_the_setting_that_matters_whatever_the_cells_levels():
    rng = np.random.default_rng(0)
    tried = [{"lr": rng.random(), "init": str(rng.integers(3))} for _ in range(90)]
    searches = [0, 1] * 45
    shares = importance(tried, np.array([each["lr"] for each in tried]) + 100 * np.array(searches), searches)
    assert shares["lr"] > 0.7
    assert shares["init"] < 0.1


def test_a_tuned_value_that_the_method_read_as_another_gets_its_own_place(tmp_path):
    folder = build(tmp_path, {}, lambda trial: 0.5, space={"without": {"choices": [["orth"]]}}, trials=2)
    manifest = read_manifest(folder)
    manifest.cells[0].space["without"]["choices"] = [[], ["orth", "metric"]]
    write_manifest(folder, manifest)
    plot = list(tuning(table(folder).analysis))[-1].figure.axes[0]
    assert [tick.get_text() for tick in plot.get_xticklabels()] == ["none", "orth+metric", "orth"]
    assert plot.collections[0].get_offsets()[:, 0].tolist() == [2, 2]
