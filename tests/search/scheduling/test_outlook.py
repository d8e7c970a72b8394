import pytest

from search.scheduling.outlook import Timed, best_scores, seconds_left
from search.store.manifest import Slot


def steady(count, seconds, workers=1, cell=0, start=0.0):
    """Each worker runs one trial after another."""
    return [Timed(cell, "tune", start + seconds * (1 + at // workers), seconds, 1) for at in range(count)]


@pytest.mark.parametrize("workers", [1, 4])
def test_the_time_left_is_the_work_left_over_the_workers(workers):
    trials = steady(8, 10.0, workers)
    assert seconds_left(trials, {(0, "tune"): 20}, trials[-1].ended + 3) == pytest.approx(200 / workers - 3)


def test_each_cell_counts_with_its_own_trials_and_a_new_one_with_the_usual():
    trials = steady(2, 1.0) + steady(2, 9.0, cell=1, start=2.0)
    left = [seconds_left(trials, {(cell, "final"): 10}, now=20.0) for cell in range(3)]
    assert left == pytest.approx([10, 90, 50])


def test_a_fused_group_is_not_taken_for_many_workers():
    assert seconds_left([Timed(0, "tune", 16.0, 1.0, 16)] * 16, {(0, "tune"): 32}, 16.0) == pytest.approx(32)


def test_the_last_trial_is_not_shared_out_and_an_overdue_one_still_takes_time():
    trials = steady(8, 10.0, workers=8)
    assert seconds_left(trials, {(0, "final"): 1}, now=10.0) == pytest.approx(10)
    assert seconds_left(trials, {(0, "final"): 1}, now=1000.0) > 0
    assert seconds_left([], {(0, "final"): 1}, now=0.0) is None


def test_a_night_between_two_runs_of_one_notebook_is_no_part_of_the_pace():
    trials = steady(50, 10.0) + steady(50, 10.0, start=40_000)
    assert seconds_left(trials, {(0, "tune"): 10}, trials[-1].ended) == pytest.approx(100, rel=0.05)


@pytest.mark.parametrize(("metric", "best"), [("accuracy", 0.6), ("nll", 0.3)])
def test_the_best_score_is_a_whole_candidates_mean_and_no_tuned_cells_final(metric, best):
    slots = [Slot(f"{number}{seed}", 0, 0, "tune", number, seed) for number in range(3) for seed in range(2)]
    slots += [Slot("tuned", 0, 0, "final", 0, 0), *(Slot(name, 1, 0, "final", -1, 0) for name in "abc")]
    scores = {"00": 0.5, "01": 0.7, "10": 0.2, "11": 0.4, "20": 0.9, "tuned": 0.1, "a": 0.2, "b": 0.6}
    assert best_scores(slots, scores, metric) == pytest.approx({0: best, 1: 0.4})
