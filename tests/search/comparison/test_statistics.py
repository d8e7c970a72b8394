import numpy as np
import pytest
from scipy import stats

from search.comparison.estimates import summarise, win_share


def ragged(rng):
    values = rng.normal(0.02, 0.05, (30, 9))
    values[:, 2:][rng.random((30, 7)) < 0.4] = np.nan
    return values


def test_intervals_equal_scipys_with_missing_seeds():
    values = ragged(np.random.default_rng(0))
    found = summarise(values)
    for row, present in enumerate(values):
        present = present[~np.isnan(present)]
        expected = stats.ttest_1samp(present, 0)
        low, high = expected.confidence_interval()
        assert found.n[row] == len(present)
        assert found.sd[row] == pytest.approx(present.std(ddof=1))
        assert (found.mean[row] - found.half[row], found.mean[row] + found.half[row]) == pytest.approx(
            (low, high)
        )


@pytest.mark.filterwarnings("error")
def test_one_seed_or_none_has_no_spread_and_equal_values_have_exactly_zero():
    found = summarise(np.array([[0.1, np.nan, np.nan], [np.nan] * 3, [0.1] * 3, [0.0] * 3]))
    assert np.isnan([found.sd[:2], found.half[:2]]).all()
    assert found.sd[2:].tolist() == [0, 0]


def test_a_tie_is_half_a_win():
    assert win_share(np.array([[[0.2, 0.0, -0.1, 0.3, np.nan]]]))[0] == 2.5 / 4
