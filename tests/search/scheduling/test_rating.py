"""Which candidate is rated highest."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import search
from search.planning.design import Design
from search.scheduling.rating import CountedRows, ratings
from search.scheduling.schedule import Schedule
from search.study import Dimension, load_study
from search.vocabulary import EndedTrial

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
    np.testing.assert_allclose(rated(x, f1, CountedRows(30, nll)), expected, atol=1e-8)


LUCKY = [0.1, 0.12, 0.14, 0.6, 0.62, 0.64], [0.4, 0.62, 0.4, 0.58, 0.59, 0.58]


def test_a_lucky_score_among_poor_neighbours_loses_on_few_rows_and_wins_on_many():
    assert np.nanargmax(rated(*LUCKY, CountedRows(30, np.ones(6)))) >= 3
    assert np.flatnonzero(np.isfinite(rated(*LUCKY, CountedRows(5000, np.ones(6))))).tolist() == [1]


def test_the_scaled_nll_parts_equal_scores():
    assert rated([0.1, 0.5, 0.9], [0.6] * 3, CountedRows(30, np.array([1.0, 1.1, 0.9]))).argmax() == 2


def test_one_that_may_not_win_is_not_rated_and_sets_no_bar():
    found = rated([0.1, 0.5, 0.9], [0.9, 0.3, 0.31], CountedRows(1000, np.ones(3)), [False, True, True])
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
    assert np.nanargmax(rated(points, merits, CountedRows(30, np.ones(9)), dimensions=dimensions)) >= 6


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
        found = rated(x, merits, CountedRows(30, x) if is_validated else None, may_win)
    assert np.isfinite(found).any() and np.isnan(found[~may_win]).all()


RATES = [0.001, 0.002, 0.003, 0.004, 0.005, 0.006, 0.007, 0.008]


def tuning(toy, f1, nll, **keys):
    """The rate that wins, and each rate's rating. Every trial of a rate has the same scores."""
    study = toy.study({"shots": 3}, tune={"lr": RATES}, search=keys)
    schedule = Schedule(Design.of(load_study(study)), {})
    rates = {}
    while schedule.pending:
        for pending in schedule.take_new():
            rate = rates[pending.trial.id] = pending.trial.setup.values["lr"]
            at = RATES.index(rate)
            schedule.finish(pending.trial.id, EndedTrial("ok", (f1[at],), scaled_nll=nll and nll[at]))
    slots = list(schedule.slots())
    return rates[slots[-1].trial_id], {rates[s.trial_id]: s.rating for s in slots if s.stage == "tune"}


ONE_LUCKY = [0.3, 0.62, 0.3, 0.4, 0.58, 0.6, 0.58, 0.4]
NLLS = [1.3, 1.1, 1.3, 1.2, 1.0, 0.9, 1.0, 1.2]


def test_the_final_trials_run_the_best_rated_and_the_slots_keep_the_ratings(toy):
    winner, found = tuning(toy, ONE_LUCKY, NLLS)
    assert winner == 0.006 == max(found, key=lambda rate: found[rate] or -9)
    assert found[0.002] is not None and found[0.001] is None


def test_finalists_are_the_best_rated(toy):
    assert tuning(toy, ONE_LUCKY, NLLS, finalists=2)[0] == 0.006
    assert tuning(toy, ONE_LUCKY, NLLS, finalists=8)[0] == 0.002


def test_a_run_rates_by_the_scaled_nll_and_a_longer_one_reads_it_from_the_records(toy, tmp_path):
    def ratings_after(out, *budgets):
        for trials in budgets:
            space = {"lr": {"low": 1e-4, "high": 1e-1, "log": True}}
            search.run(toy.study(tune=space, search={"trials": trials}), out, workers=0, progress=False)
        return pd.read_csv(io.StringIO(search.table(out, view="trials").render("csv")))

    whole, extended = ratings_after(tmp_path / "whole", 8), ratings_after(tmp_path / "extended", 4, 8)
    pd.testing.assert_frame_equal(whole, extended)
    assert whole.winner[0] and whole.rating[0] == whole.rating.max()
    dimensions = {"lr": Dimension(low=1e-4, high=1e-1, log=True)}
    trials = pd.read_parquet(tmp_path / "whole/trials.parquet").query("stage == 'tune'")
    validated = CountedRows(trials.validation_labels.iloc[0], whole.val_scaled_nll.to_numpy())
    expected = rated(whole.tuned_lr, whole.val_weighted_f1, validated, whole.rating.notna(), dimensions)
    np.testing.assert_allclose(whole.rating, expected, atol=1e-6)
    assert (trials.val_scaled_nll <= trials.val_nll + 1e-3).all()
