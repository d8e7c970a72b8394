"""Which candidate is rated highest."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from search.scheduling.rating import Validated, ratings
from search.study import Dimension

LINE = {"x": Dimension(low=0.0, high=1.0)}


def rated(places, merits, validated=None, may_win=None, dimensions=LINE):
    points = [
        place if isinstance(place, dict) else dict(zip(dimensions, np.atleast_1d(place), strict=True))
        for place in places
    ]
    may_win = np.ones(len(points), bool) if may_win is None else np.array(may_win)
    return ratings(dimensions, points, np.array(merits, float), may_win, validated)


def test_ratings_are_a_gaussian_processes_mean_through_both_scores():
    x = np.array([0.1, 0.3, 0.35, 0.7, 0.9])
    f1, nll = np.array([0.5, 0.56, 0.6, 0.55, 0.52]), np.array([1.0, 0.8, 0.9, 0.95, 1.05])
    signal = ((f1 - f1.mean()) / f1.std() - (nll - nll.mean()) / nll.std()) / 2
    r = 5**0.5 * np.abs(x[:, None] - x) / 0.2
    kernel = (1 + r + r**2 / 3) * np.exp(-r)
    expected = kernel @ np.linalg.solve(kernel + 0.1 * np.eye(5), signal)
    np.testing.assert_allclose(rated(x, f1, Validated(30, nll)), expected, atol=1e-8)


LUCKY = [0.1, 0.12, 0.14, 0.6, 0.62, 0.64], [0.4, 0.62, 0.4, 0.58, 0.59, 0.58]


def test_a_lucky_score_among_poor_neighbours_loses_on_few_rows_and_wins_on_many():
    assert np.nanargmax(rated(*LUCKY, Validated(30, np.ones(6)))) >= 3
    assert np.flatnonzero(np.isfinite(rated(*LUCKY, Validated(5000, np.ones(6))))).tolist() == [1]


def test_the_scaled_nll_parts_equal_scores():
    assert rated([0.1, 0.5, 0.9], [0.6] * 3, Validated(30, np.array([1.0, 1.1, 0.9]))).argmax() == 2


def test_one_that_may_not_win_is_not_rated_and_sets_no_bar():
    found = rated([0.1, 0.5, 0.9], [0.9, 0.3, 0.31], Validated(1000, np.ones(3)), [False, True, True])
    assert np.isnan(found).tolist() == [True, False, False]


EXACT = {
    "a bowl": (1, lambda x: -((x[:, 0] - 0.3) ** 2)),
    "a peak": (1, lambda x: -np.abs(x[:, 0] - 0.3)),
    "a cliff": (1, lambda x: np.where(x[:, 0] < 0.7, x[:, 0], -5)),
    "a bowl in three dimensions": (3, lambda x: -((x - 0.3) ** 2).sum(1)),
}


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("count", [12, 40, 128])
def test_a_function_without_noise_is_won_by_its_best_score(name, count):
    size, function = EXACT[name]
    for seed in range(5):
        x = np.random.default_rng(seed).random((count, size))
        found = rated(x, function(x), dimensions=dict.fromkeys("abc"[:size], LINE["x"]))
        assert np.nanargmax(found) == function(x).argmax()


def test_a_noisy_function_gets_a_better_winner_than_its_best_score():
    generator, lost = np.random.default_rng(0), []
    for _ in range(40):
        x = generator.random(32)
        truth = -((x - 0.4) ** 2)
        seen = truth + 0.05 * generator.normal(size=32)
        lost.append(-truth[[np.nanargmax(rated(x, seen)), seen.argmax()]])
    ours, plain = np.mean(lost, 0)
    assert ours < 0.6 * plain


def test_choices_and_conditions_say_who_is_a_neighbour():
    dimensions = {
        "kind": Dimension(choices=("a", "b", ["c"])),
        "size": Dimension(choices=(256, 16, 64), when={"kind": ["a"]}),
        "rate": Dimension(low=1e-4, high=1e-1, log=True),
    }
    points = [
        *({"kind": "a", "size": 64, "rate": rate} for rate in (1e-3, 1.2e-3, 1.4e-3)),
        *({"kind": kind, "rate": rate} for kind in ("b", ["c"]) for rate in (1e-3, 1.2e-3, 1.4e-3)),
    ]
    merits = [0.4, 0.62, 0.4, 0.45, 0.45, 0.45, 0.58, 0.59, 0.58]
    assert np.nanargmax(rated(points, merits, Validated(30, np.ones(9)), dimensions=dimensions)) >= 6


@given(
    st.lists(
        st.tuples(st.floats(0, 1), st.floats(-1e300, 1e300) | st.sampled_from([0.0, 1.0]), st.booleans()),
        min_size=1,
        max_size=12,
    ),
    st.booleans(),
)
def test_some_candidate_that_may_win_is_always_rated(candidates, is_validated):
    x, merits, may_win = map(np.array, zip(*candidates, strict=True))
    may_win[0] = True
    if is_validated:
        merits = merits.clip(-1, 1)
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        found = rated(x, merits, Validated(30, x) if is_validated else None, may_win)
    assert np.isfinite(found).any() and np.isnan(found[~may_win]).all()
