import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from search.comparison import statistics


def ragged(rng):
    values = rng.normal(0.02, 0.05, (30, 9))
    values[:, 2:][rng.random((30, 7)) < 0.4] = np.nan
    return values


def test_intervals_and_p_values_equal_scipys_with_missing_seeds():
    values = ragged(np.random.default_rng(0))
    found = statistics.summarise(values)
    for row, present in enumerate(values):
        present = present[~np.isnan(present)]
        expected = stats.ttest_1samp(present, 0)
        low, high = expected.confidence_interval()
        assert found.n[row] == len(present)
        assert found.sd[row] == pytest.approx(present.std(ddof=1))
        assert (found.mean[row] - found.half[row], found.mean[row] + found.half[row]) == pytest.approx(
            (low, high)
        )
        assert found.p[row] == pytest.approx(expected.pvalue)


@pytest.mark.filterwarnings("error")
def test_one_seed_or_none_has_no_spread_and_equal_values_have_exactly_zero():
    found = statistics.summarise(np.array([[0.1, np.nan, np.nan], [np.nan] * 3, [0.1] * 3, [0.0] * 3]))
    assert np.isnan([found.sd[:2], found.half[:2], found.p[:2]]).all()
    assert found.sd[2:].tolist() == [0, 0]
    assert found.p[3] == 1


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12), st.floats(0.001, 0.5))
def test_holm_rejects_what_the_step_down_procedure_rejects(p, alpha):
    rejected = set()
    for step, place in enumerate(np.argsort(p, kind="stable")):
        if p[place] * (len(p) - step) > alpha:
            break
        rejected.add(place)
    assert set(np.flatnonzero(statistics.holm(np.array(p)) <= alpha)) == rejected


def test_holm_counts_untested_members_of_the_family_but_not_missing_values():
    p = np.array([0.01, np.nan, 0.04, 0.03])
    np.testing.assert_allclose(statistics.holm(p), [0.03, np.nan, 0.06, 0.06])
    np.testing.assert_allclose(statistics.holm(p, 6), [0.06, np.nan, 0.16, 0.15])


def test_the_second_interval_is_welchs_with_a_known_variance_and_never_narrower():
    seeds = statistics.summarise(ragged(np.random.default_rng(1)))
    wide = statistics.widen(seeds, np.full(30, 4e-4))
    own = seeds.sd**2 / seeds.n
    welch = stats.t.ppf(0.975, (own + 4e-4) ** 2 / (own**2 / (seeds.n - 1))) * np.sqrt(own + 4e-4)
    np.testing.assert_allclose(wide.half, np.maximum(welch, seeds.half))
    assert (wide.p >= seeds.p).all()


def test_scores_that_never_vary_get_the_normal_interval_of_the_rows():
    wide = statistics.widen(statistics.summarise(np.full((1, 6), 0.3)), np.array([0.01]))
    assert wide.half[0] == pytest.approx(stats.norm.ppf(0.975) * 0.1)
    assert wide.p[0] == pytest.approx(2 * stats.norm.sf(3))


@pytest.mark.parametrize(("effect", "family"), [(0.3, 1), (0.8, 1), (0.8, 10), (1.2, 40)])
def test_the_seeds_needed_give_about_80_per_cent_power(effect, family):
    seen = statistics.summarise(np.array([[effect - 1, effect, effect + 1]]))
    n = statistics.units_needed(seen, family)[0]
    power = stats.nct.sf(stats.t.ppf(1 - 0.025 / family, n - 1), n - 1, effect * np.sqrt(n))
    assert 0.78 < power < 0.87


def test_no_number_of_seeds_is_promised_for_no_difference():
    assert np.isnan(
        statistics.units_needed(statistics.summarise(np.array([[-1.0, 0, 1], [0, 0, 0]])), 1)
    ).all()


def test_a_tie_is_half_a_win():
    assert statistics.win_share(np.array([[[0.2, 0.0, -0.1, 0.3, np.nan]]]))[0] == 2.5 / 4
