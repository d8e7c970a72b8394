"""A difference's interval and its parts, against formulas and simulations of their own."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from models.metrics.collapse import collapsed, is_collapsed
from models.metrics.scores import FORMULAS
from models.targets import ONE_CLASS, SEVERAL_LABELS
from search.deciding.difference import Difference
from search.deciding.evidence import CollapseRisk, Evidence, Pair, trials_to_rule_out, weigh
from search.deciding.finals import ScoredRows, may_collapse
from search.store.manifest import CellInfo
from search.store.predictions import Answers, sensitivity
from tests.synthetic import prediction_table, steady_finals

EXACT = Evidence(0.0, 1, 1, 0.0, 10**6, rows_error=0.0, rows_freedom=10**6, test_rows=1000, step=0.0)


def on_rows(right, folds=1, learns=False):
    """From [repeats, seeds, rows of a fold] of 0 and 1."""
    size = right.shape[-1]
    influences = (right - right.mean(axis=-1, keepdims=True)) / np.sqrt(size * (size - 1))
    rows = ScoredRows("data", folds, size * folds, size * folds)
    found = steady_finals(right.mean(axis=-1), size)
    return replace(found, influences=influences, rows=rows, learns=learns)


@pytest.mark.parametrize(
    ("mean", "half", "sign", "expected"),
    [
        (0.3, 0.2, 1, "better"),
        (0.3, 0.2, -1, "worse"),
        (-0.3, 0.2, 1, "worse"),
        (0.02, 0.05, 1, "equivalent"),
        (0.05, 0.01, 1, "equivalent"),
        (0.04, 0.07, 1, "unclear"),
        (0.3, np.nan, 1, "unclear"),
    ],
)
def test_a_verdict_is_read_off_its_interval(mean, half, sign, expected):
    found = Difference(replace(EXACT, mean=mean, rows_error=half / 1.96), margin=0.1, sign=sign)
    assert found.verdict == expected


def test_models_that_no_seed_moves_get_the_paired_error_of_the_rows_however_many_seeds_ran():
    own, other = np.random.default_rng(0).integers(2, size=(2, 300))
    found = weigh([Pair(*(on_rows(np.tile(each, (1, 30, 1))) for each in (own, other)))])
    assert (found.error, found.rows_error) == pytest.approx((0, stats.sem(own - other)))


@pytest.mark.parametrize(("repeats", "seeds", "folds"), [(1, 8, 1), (5, 1, 5), (5, 2, 5), (15, 1, 5)])
def test_the_two_errors_add_up_to_the_variance_over_data_sets(repeats, seeds, folds):
    rng, found = np.random.default_rng(0), []
    for _ in range(1000):
        shared = rng.normal(size=(folds, 1, 60))[np.arange(repeats) % folds]
        luck = 0.2 * rng.normal(size=(repeats, seeds, 1)) + rng.normal(size=(repeats, seeds, 60))
        found.append(weigh([Pair(on_rows(1.0 * (shared + luck > 0), folds))]))
    estimated = np.mean([each.error**2 + each.rows_error**2 for each in found])
    assert estimated == pytest.approx(np.var([each.mean for each in found]), rel=0.13)


def test_training_on_the_rows_that_other_folds_test_adds_a_third_of_their_variance():
    right = np.tile(np.random.default_rng(0).integers(2, size=(5, 1, 60)), (2, 1, 1))
    fixed, trained = (weigh([Pair(on_rows(right, 5, learns))]).rows_error for learns in (False, True))
    assert trained**2 == pytest.approx(4 / 3 * fixed**2)


@pytest.mark.parametrize("differing", [0, 1, 3, 4, 5, 7, 8])
def test_a_few_rows_on_which_models_differ_decide_as_mcnemars_exact_test_does(differing):
    own = np.tile(np.arange(100) < 50 + differing, (1, 4, 1)) * 1.0
    found = Difference(weigh([Pair(on_rows(own), on_rows(np.tile(np.arange(100) < 50, (1, 4, 1)) * 1.0))]))
    assert (found.verdict == "better") == (2 * 0.5**differing < 0.05)


@pytest.mark.parametrize(("family", "draws"), [(1, 10), (1, 30), (8, 30)])
def test_skewed_differences_keep_the_error_rate(family, draws):
    samples = np.random.default_rng(0).exponential(size=(3000, draws)) - 1
    plain = np.mean(stats.ttest_1samp(samples, 0, axis=1).pvalue < 0.05 / family)
    ours = [Difference(weigh([Pair(steady_finals(each[None]))]), family).verdict for each in samples]
    assert np.mean(np.array(ours) != "unclear") < 0.05 / family < plain


def test_collapses_are_allowed_for_at_the_upper_end_of_their_exact_interval():
    upper = stats.binomtest(3, 40, alternative="less").proportion_ci(0.99).high
    assert CollapseRisk(40, 3, -0.5).shift(0.01) == pytest.approx(-0.5 * (upper - 3 / 40))
    assert CollapseRisk(20, 0, -0.5).shift(0.05) == pytest.approx(-0.5 * stats.beta.isf(0.05, 1, 20))
    assert CollapseRisk(3, 0, -0.5).shift(0.05) == -0.5 / 4


@pytest.mark.parametrize("family", [1, 8, 32])
def test_unseen_collapses_count_until_one_in_ten_would_have_shown(family):
    enough = trials_to_rule_out(0.05 / family)
    assert 0.9**enough < 0.05 / family < 0.9 ** (enough - 1)
    assert CollapseRisk(enough, 0, 1).shift(0.05 / family) == 0
    assert CollapseRisk(enough - 1, 0, 1).shift(0.05 / family) > 0


def test_a_failed_trial_is_allowed_for_as_a_collapse():
    whole = replace(steady_finals(np.full((1, 40), 0.8)), floors=np.full((1, 40), 0.2))
    failing = replace(whole, failures=np.array([10]))
    upper = stats.binomtest(10, 50, alternative="less").proportion_ci(0.95).high
    assert Difference(weigh([Pair(failing, whole)])).ends == pytest.approx((-0.6 * upper, 0), abs=1e-9)


@pytest.mark.parametrize(
    ("metric", "group", "expected"),
    [
        ("accuracy", 1, 1 / 1000),
        ("accuracy", 50, 1 / 20),
        ("macro_f1", 1, 1 / 2 / 10),
        ("nll", 1, np.log(2) / 1000),
    ],
)
def test_one_draw_moves_a_score_further_if_its_class_is_rare_or_it_is_a_group(metric, group, expected):
    labels = 1 * (np.arange(1000) < 10)
    table = prediction_table(labels, 0.1 + 0.8 * np.eye(2)[labels])
    table = table.append_column("group", [np.arange(1000) // group])
    assert sensitivity(FORMULAS[metric], Answers(table)).step == pytest.approx(expected, rel=0.01)


def test_a_collapse_can_only_harm_its_own_cell():
    fragile = replace(steady_finals(np.full((1, 10), 0.8)), floors=np.full((1, 10), 0.2))
    solved = replace(fragile, may_collapse=False)
    assert Difference(weigh([Pair(fragile, solved)])).ends == pytest.approx((-0.15, 0), abs=1e-9)
    assert Difference(weigh([Pair(solved, fragile)])).ends == pytest.approx((0, 0.15), abs=1e-9)


@pytest.mark.parametrize(
    ("settings", "space", "expected"),
    [
        ({"method": "probe"}, {"penalty": {}}, False),
        ({"method": "probe", "epochs": 3}, {}, True),
        ({"method": "mlp"}, {"epochs": {}}, True),
        ({"method": "./mine.py:Model"}, {}, True),
    ],
)
def test_only_a_built_in_method_with_no_epochs_is_trusted_not_to_collapse(settings, space, expected):
    assert may_collapse(CellInfo(dataset="data", axes={}, settings=settings, space=space)) == expected


@pytest.mark.parametrize(
    ("rare_labels", "rare_answers", "expected"),
    [(500, 0, True), (500, 10, True), (500, 100, False), (10, 5, False), (10, 0, True), (0, 0, False)],
)
@pytest.mark.parametrize("several", [False, True])
def test_a_collapse_is_told_from_a_rare_class(rare_labels, rare_answers, expected, several):
    labels, answers = (1 * (np.arange(1000) < count) for count in (rare_labels, rare_answers))
    if several:
        labels, answers = (np.eye(12, dtype=int)[each * 11] for each in (labels, answers))
    target = SEVERAL_LABELS if several else ONE_CLASS
    assert is_collapsed(target.scored(labels, np.zeros((1000, 12)), predicted=answers)) == expected


def test_a_collapse_scores_as_a_constant_guess_of_the_rarest_class():
    labels = np.repeat([0, 1, 2], [60, 10, 30])
    fallen = collapsed(ONE_CLASS.scored(labels, np.eye(4)[labels]))
    found = [FORMULAS[metric].of(fallen) for metric in ("accuracy", "nll", "auroc")]
    assert found == pytest.approx([0.1, np.log(4), 0.5], abs=1e-3)


@pytest.mark.parametrize(("gap", "margin"), [(0.01, 0), (0.002, 0.02), (0.015, 0.02)])
def test_the_rows_needed_give_about_80_per_cent_power(gap, margin):
    seen = replace(EXACT, mean=gap, rows_error=0.4 / np.sqrt(1000))
    found = Difference(seen, margin=margin)
    error = 0.4 / np.sqrt(found.rows_needed)
    assert found.lacks_rows and found.rows_needed > 1000
    assert stats.norm.sf(1.96 - max(gap, margin - gap) / error) == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(("effect", "family"), [(0.3, 1), (0.8, 1), (0.8, 10)])
def test_the_seeds_needed_give_about_80_per_cent_power(effect, family):
    def judged(draws):
        return Difference(weigh([Pair(steady_finals(draws[None]))]), family)

    needed = judged(effect + np.array([-1.0, 0, 1])).draws_needed(3)
    samples = np.random.default_rng(0).normal(effect, 1, (500, needed))
    assert 0.72 < np.mean([judged(each).verdict == "better" for each in samples]) < 0.9
    assert np.isnan(judged(np.array([-1.0, 0, 1])).draws_needed(3))
