"""The boundaries and the rule, against formulas and simulations of their own."""

import numpy as np
import pytest
from scipy import stats

from search.deciding.boundaries import LOOKS, nominal_level, spent
from search.deciding.rule import Look, Rule, looks
from search.store.manifest import Decide
from tests.synthetic import steady_finals


@pytest.mark.parametrize(("family", "folds"), [(1, 1), (3, 5)])
def test_a_test_after_every_repeat_errs_as_often_as_has_been_spent(family, folds):
    x, n = np.random.default_rng(0).normal(size=(150_000, 50)), np.arange(1, 51)
    mean = x.cumsum(axis=1) / n
    sd = np.sqrt((np.square(x).cumsum(axis=1) - n * mean**2)[:, 1:] / (n[1:] - 1))
    bounds = stats.t.isf([nominal_level(count, family, folds) / 2 for count in n[1:]], n[1:] - 1)
    crossed = np.maximum.accumulate(np.abs(mean[:, 1:]) * np.sqrt(n[1:]) / sd > bounds, axis=1).mean(axis=0)
    for count in (4, 7, 10, 20, 24, 40, 50):
        allowed = 0.05 / family * spent(count, folds)
        assert crossed[count - 2] == pytest.approx(allowed, abs=3.5 * np.sqrt(allowed / len(x)))


def test_the_error_is_never_all_spent_and_each_look_gets_some():
    shares = [spent(n) for n in range(1, LOOKS[-1] + 1)]
    assert shares[0] == 0 and (np.diff(shares) > 0).all() and shares[-1] < 1


def test_a_boundary_lies_between_one_tests_and_bonferronis_over_the_looks():
    for look in LOOKS[:12]:
        own_share = 0.05 / 8 * (spent(look) - spent(look - 1))
        assert own_share < nominal_level(look, 8) < 0.05 / 8 * spent(look)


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


def look_at(differences, ended, margin=0.01, **options):
    own, other = (steady_finals(each, **options) for each in (differences, np.zeros_like(differences)))
    return Rule(Decide(margin=margin, most=len(differences)), 1).latest_look(own, other, ended)


def test_a_comparison_ends_at_its_first_deciding_look_or_when_most_of_it_fails():
    noise = np.tile([[1.0], [-1.0]], (6, 1))
    assert look_at(noise, 3) == Look(0, 4)
    assert look_at(noise, 7) == Look(6, 8)
    assert look_at(noise, 12) == Look(12, None)
    assert look_at(noise + 100, 12) == Look(4, None)
    assert look_at(np.where(np.arange(12)[:, None] % 4, np.nan, noise), 12) == Look(4, None, gave_up=True)


@pytest.mark.parametrize(("by_fold", "repeats"), [([0.01], 4), ([0.1, -0.1, 0.02], 6)])
def test_it_ends_once_repeats_are_seen_not_to_move_a_gap_that_the_rows_cannot_settle(by_fold, repeats):
    assert look_at(np.resize(by_fold, (30, 1)), 30, rows=100, folds=len(by_fold)) == Look(repeats, None)


def test_it_goes_on_while_repeats_may_yet_carry_the_gap_beyond_the_rows_reach():
    noisy = 0.01 + np.resize([0.2, -0.2], (30, 1))
    assert look_at(noisy, 30, rows=100) == Look(30, None)
