"""Ordered classes and numbers."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.linear_model import Ridge

import models
from benchmarks import trainer_on_pairs
from models.metrics.collapse import collapsed, is_collapsed
from models.metrics.jackknife import influence, without_each_row
from models.metrics.scores import FORMULAS
from models.targets import TARGETS
from tests import tiny

NUMBER = {"data.number": True, "pooling": "mean", "eval_indices": 20}
METHODS = ("probe", "mlp", "epinet", "ensemble", "dropout", "tfidf")
TASK = tiny.number_task()
STARS = ("-2", "0", "0.5", "1", "4")
ORDINAL = TARGETS["ordinal"].of_classes(STARS)


def numbers(labels, predicted, weights=None):
    return TARGETS["number"].scored(labels, np.empty((*labels.shape, 0)), weights, predicted)


def by_the_libraries(x, y):
    return {
        "mae": metrics.mean_absolute_error(x, y),
        "rmse": metrics.root_mean_squared_error(x, y),
        "pearson": stats.pearsonr(x, y).statistic,
        "spearman": stats.spearmanr(x, y).statistic,
    }


@given(seed=st.integers(0, 999), rows=st.integers(4, 50), origin=st.sampled_from([0, -1e9]))
def test_scores_of_numbers_equal_scipys_on_rows_repeated_by_their_weights(seed, rows, origin):
    generator = np.random.default_rng(seed)
    x, y = origin + generator.normal(size=(2, 3, rows)).round(1)
    x[:, 0], y[:, 1], weights = origin + 9, origin + 9, generator.integers(1, 4, (3, rows))
    for trial, repeats in enumerate(weights):
        for name, expected in by_the_libraries(x[trial].repeat(repeats), y[trial].repeat(repeats)).items():
            assert FORMULAS[name].of(numbers(x, y, 1.0 * weights))[trial] == pytest.approx(expected, abs=1e-6)


@given(seed=st.integers(0, 999), rows=st.integers(4, 50))
def test_scores_of_ordered_classes_use_their_values_and_kappa_their_positions(seed, rows):
    generator, values = np.random.default_rng(seed), np.array(STARS, float)
    (x, y), weights = generator.integers(5, size=(2, rows)), generator.integers(1, 4, rows)
    x[:2], y[:2] = (0, 3), (4, 1)
    expected = by_the_libraries(values[x].repeat(weights), values[y].repeat(weights))
    expected["kappa"] = metrics.cohen_kappa_score(
        x, y, labels=range(5), weights="quadratic", sample_weight=weights
    )
    scored = ORDINAL.scored(x, np.empty((rows, 0)), 1.0 * weights, y)
    assert {name: FORMULAS[name].of(scored) for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("name", ["pearson", "spearman"])
def test_a_constant_answer_has_no_correlation(name):
    assert FORMULAS[name].of(numbers(np.arange(7.0), np.full(7, 0.1))) == 0


@pytest.mark.parametrize("name", ["mae", "rmse", "pearson", "kappa"])
def test_one_pass_leaves_out_each_row(name):
    x, y = np.random.default_rng(0).integers(5, size=(2, 40))

    def scored(rows):
        return ORDINAL.scored(x[rows], np.empty((len(rows), 0)), None, y[rows])

    expected = [float(FORMULAS[name].of(scored(np.delete(np.arange(40), row)))) for row in range(40)]
    assert without_each_row(FORMULAS[name], scored(np.arange(40))) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["mae", "rmse", "pearson", "spearman"])
def test_the_rows_error_is_the_spread_over_fresh_rows(name):
    def draw(seed):
        x, noise = np.random.default_rng(seed).normal(size=(2, 300))
        return numbers(x, 0.6 * (x + noise))

    spread = np.std([FORMULAS[name].of(draw(seed)) for seed in range(300)])
    errors = [np.linalg.norm(influence(FORMULAS[name], draw(seed))) for seed in range(10)]
    assert np.mean(errors) == pytest.approx(spread, rel=0.15)


def test_a_collapse_gives_the_mean_or_the_middle_class():
    labels = np.array([1.0, 2, 3, 10])
    assert is_collapsed(numbers(labels, 4 + labels / 100)) and not is_collapsed(numbers(labels, labels / 5))
    assert collapsed(numbers(labels, labels)).predicted.tolist() == [4] * 4
    assert collapsed(ORDINAL.scored(np.arange(5), np.eye(5))).predicted.tolist() == [2] * 5


@given(seed=st.integers(0, 999))
def test_the_predicted_class_has_the_least_expected_distance(seed):
    p, values = np.random.default_rng(seed).dirichlet(np.ones(5), 20), np.array(STARS, float)
    assert ORDINAL.decide(p).tolist() == (p @ abs(values - values[:, None])).argmin(1).tolist()


@pytest.mark.parametrize("names", [("low", "mid", "high"), ("1", "2", "0"), ("1", "2", "inf")])
def test_classes_that_are_no_rising_numbers_are_one_apart(names):
    assert TARGETS["ordinal"].of_classes(names).values == (0, 1, 2)


def test_falling_numbers_keep_their_values():
    assert TARGETS["ordinal"].of_classes(("100", "50", "25")).values == (100, 50, 25)


@pytest.mark.parametrize("method", METHODS)
def test_it_beats_a_constant_guess_and_only_an_epistemic_head_has_a_spread(run, method):
    outcome = run(task=TASK, method=method, lr=5e-3, penalty=1.0, **NUMBER)
    found = outcome.predictions
    assert outcome.validation == pytest.approx(
        by_the_libraries(TASK.validation.labels, outcome.predicted["validation"].prediction)
    )
    assert outcome.test["rmse"] < 0.7 * TASK.test.labels.std()
    assert (found.spread > 0).all() if models.METHODS[method].epistemic else not found.spread.any()


def test_probe_is_scikit_learns_ridge(configure):
    config = configure(method="probe", penalty=3.0, standardize=False, **NUMBER)
    x, test = (models.encode(config.recipes[0], rows.texts) for rows in (TASK.train, TASK.test))
    expected = Ridge(3.0).fit(x.astype(float), TASK.train.labels).predict(test)
    assert models.run_trial(config, TASK, seed=0).predictions.prediction == pytest.approx(expected, abs=0.05)


def test_the_unit_of_the_labels_changes_nothing_else(run):
    parts = {
        name: dataclasses.replace(rows, labels=rows.labels / 1e6 - 3) for name, rows in TASK.parts.items()
    }
    one, other = (
        run(task=own, method="epinet", epochs=3, **NUMBER).predictions
        for own in (TASK, dataclasses.replace(TASK, **parts))
    )
    assert (other.prediction + 3) * 1e6 == pytest.approx(one.prediction, abs=0.01)
    assert other.spread * 1e6 == pytest.approx(one.spread, abs=0.01)


@pytest.mark.both_devices
@pytest.mark.parametrize(
    ("method", "train"),
    [*((name, "head") for name in METHODS[:-1]), ("probe", "top"), ("epinet", "lora"), ("mlp", "all")],
)
def test_fused_trials_give_what_they_give_alone(configure, device, method, train):
    settings = {"method": method, "train": train, "epochs": 2, "select_epoch": "best", "select_metric": "mae"}
    trials = [
        models.TrialSpec(configure(lr=rate, **settings, **NUMBER), tiny.number_task(24, 16, seed), seed)
        for seed, rate in enumerate((1e-3, 1e-2))
    ]
    for trial, fused in zip(trials, models.run_trials(trials, device=device), strict=True):
        [alone] = models.run_trials([trial], device=device)
        assert fused.fused == 2
        assert fused.predictions.prediction == pytest.approx(alone.predictions.prediction, abs=0.05)


def test_fine_tuning_gives_what_the_trainer_gives(encoder, tmp_path):
    task = tiny.number_task(32, 16)
    parts = {
        name: dataclasses.replace(rows, texts=[models.pair(text, "the day") for text in rows.texts])
        for name, rows in task.parts.items()
    }
    folder = encoder("distilbert", dropout=0)
    ours, theirs = trainer_on_pairs.both(folder, dataclasses.replace(task, **parts), 3e-3, 6, tmp_path)
    assert ours.std() > 20 and ours == pytest.approx(theirs, abs=0.1)


def test_rows_are_acquired_by_their_variance(run):
    settings = {"acquire": "variance", "acquire_labels": 6, "acquire_rounds": 2, "epochs": 2}
    assert run(task=tiny.number_task(10, 20), method="ensemble", **settings, **NUMBER).labels_used == 16


@pytest.mark.parametrize(
    "settings",
    [
        *({"method": name} for name in models.METHODS if name not in METHODS),
        {"method": "epinet", "on_top_of": "prototype"},
        {"method": "mlp", "label_smoothing": 0.1},
        {"method": "tfidf", "class_weight": "balanced"},
        {"calibrate": "temperature"},
        {"class_frequencies": "estimated"},
        {"acquire": "margin"},
    ],
    ids=str,
)
def test_what_needs_classes_is_refused(configure, settings):
    with pytest.raises(models.ModelError, match=f"{[*settings][-1]}.*`target` is number"):
        configure(**settings, **NUMBER)
