"""The boundaries and the rule, against formulas and simulations of their own."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.deciding import GAPS, simulate
from search.deciding.boundaries import LOOKS, critical_t, nominal_level, spent
from search.deciding.rule import Look, Rule, half_width, looks, verdict
from search.store.manifest import Decide


@pytest.mark.parametrize("family", [1, 3])
def test_a_test_after_every_repeat_errs_as_often_as_has_been_spent(family):
    x, n = np.random.default_rng(0).normal(size=(150_000, 50)), np.arange(1, 51)
    mean = x.cumsum(axis=1) / n
    sd = np.sqrt((np.square(x).cumsum(axis=1) - n * mean**2)[:, 1:] / (n[1:] - 1))
    bounds = stats.t.isf([nominal_level(count, family) / 2 for count in n[1:]], n[1:] - 1)
    crossed = np.maximum.accumulate(np.abs(mean[:, 1:]) * np.sqrt(n[1:]) / sd > bounds, axis=1).mean(axis=0)
    for count in (4, 7, 10, 20, 24, 40, 50):
        allowed = 0.05 / family * spent(count)
        assert crossed[count - 2] == pytest.approx(allowed, abs=3.5 * np.sqrt(allowed / len(x)))


def test_the_error_is_never_all_spent_and_each_look_gets_some():
    shares = [spent(n) for n in range(1, LOOKS[-1] + 1)]
    assert shares[0] == 0 and (np.diff(shares) > 0).all() and shares[-1] < 1


def test_a_boundary_lies_between_one_tests_and_bonferronis_over_the_looks():
    for look in LOOKS[:12]:
        own_share = 0.05 / 8 * (spent(look) - spent(look - 1))
        assert own_share < nominal_level(look, 8) < 0.05 / 8 * spent(look)
    assert critical_t(10, 8) == pytest.approx(stats.t.isf(nominal_level(10, 8) / 2, 9))


@pytest.mark.parametrize(
    ("decide", "folds", "expected"),
    [
        ({"most": 20}, 1, [4, 6, 8, 10, 12, 15, 20]),
        ({"most": 7}, 1, [4, 6, 7]),
        ({"most": 2}, 1, [2]),
        ({"most": 20, "fewest": 9}, 1, [9, 10, 12, 15, 20]),
        ({"most": 8, "fewest": 3}, 1, [4, 6, 8]),
        ({"most": 22}, 5, [5, 10, 15, 20]),
        ({"most": 10}, 3, [6, 9]),
    ],
)
def test_rounds_end_at_the_usual_looks_and_hold_whole_sets_of_folds(decide, folds, expected):
    assert looks(Decide(margin=0.1, **decide), folds) == expected


@pytest.mark.parametrize(
    ("gain", "half", "expected"),
    [
        (0.3, 0.2, "better"),
        (-0.3, 0.2, "worse"),
        (0.02, 0.05, "equivalent"),
        (0.05, 0.01, "equivalent"),
        (0.04, 0.07, "unclear"),
        (0.3, np.nan, "unclear"),
    ],
)
def test_a_verdict_is_read_off_its_interval(gain, half, expected):
    assert verdict(gain, half, 0.1) == expected


def test_repeats_that_tie_by_chance_decide_nothing():
    assert verdict(0.01, half_width(4, 0.0, 100, 8), 0.02) == "unclear"


def test_a_comparison_ends_at_its_first_deciding_look_or_when_most_of_it_fails():
    rule, noise = Rule(Decide(margin=0.01, most=12), 1, 1, 1000), np.tile([[1.0], [-1.0]], (6, 1))
    assert rule.latest_look(noise, 3) == Look(0, 4)
    assert rule.latest_look(noise, 7) == Look(6, 8)
    assert rule.latest_look(noise, 12) == Look(12, None)
    assert rule.latest_look(noise + 100, 12) == Look(4, None)
    assert rule.latest_look(np.where(np.arange(12)[:, None] % 4, np.nan, noise), 12) == Look(
        4, None, gave_up=True
    )


@pytest.mark.parametrize(("by_fold", "repeats"), [([0.01], 4), ([0.1, -0.1, 0.02], 6)])
def test_repeats_stop_once_every_fold_has_given_the_same_difference_twice(by_fold, repeats):
    rule = Rule(Decide(margin=0.01, most=30), 1, len(by_fold), 100)
    assert rule.latest_look(np.resize(by_fold, (30, 1)), 30) == Look(repeats, None)


def test_with_tuning_luck_and_no_true_gap_few_studies_claim_one():
    assert 0.005 < simulate([0] * 8, 1, 600).any_of("better", "worse") < 0.05


def test_a_gap_at_the_margin_is_seldom_called_equivalent():
    assert 0 < simulate([1], 1, 1500).any_of("equivalent") < 0.05


def test_mixed_gaps_are_decided_on_about_half_the_trials():
    mixed = simulate(GAPS, 1, 600)
    assert mixed.share("unclear") < 0.05 and mixed.cost < 0.6
