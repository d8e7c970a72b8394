import pytest

from search.comparison import table, winner
from search.errors import StudyError
from search.store.results import Results
from tests.synthetic import Scored, build

VALIDATION = [[0.9, 0.1, 0.2], [0.5, 0.6, 0.6], [0.3, 0.3, 0.3]]


def study(path, metrics=("accuracy",), axes=None):
    def score(trial):
        value = VALIDATION[trial.cell % 3][trial.seed]
        return Scored(dict.fromkeys(metrics, 1 - value), dict.fromkeys(metrics, value))

    return Results(build(path, axes or {"method": ["a", "b", "c"]}, score, seeds=3, metrics=metrics))


def test_the_winner_has_the_best_mean_on_validation_and_ties_go_to_the_earlier_seed(tmp_path):
    results = study(tmp_path)
    assert winner(results) == (1, "final-1-0--1-1")
    assert table(results, view="winners").to_arrow()["best_trial"].to_pylist() == ["final-1-0--1-1"]


def test_a_loss_is_minimised_and_a_further_metric_changes_nothing(tmp_path):
    assert winner(study(tmp_path, ("nll", "accuracy")))[0] == 2


def test_filters_and_the_data_set_narrow_the_choice(tmp_path):
    results = study(tmp_path, axes={"dataset": ["x", "y"], "method": ["a", "b", "c"]})
    assert winner(results, "y", {"method": "a,c"}) == (3, "final-3-0--1-0")
    assert winner(results, where={"dataset": "y"})[0] == 4
    with pytest.raises(StudyError, match="name one of x, y"):
        winner(results)
    with pytest.raises(StudyError, match="unknown data set 'z'"):
        winner(results, "z")


def test_a_failed_cell_never_wins(tmp_path):
    results = Results(
        build(tmp_path, {"method": ["a", "b"]}, lambda t: ["failed", 9][t.cell], metrics=["nll"])
    )
    assert winner(results)[0] == 1
    with pytest.raises(StudyError, match="no finished final trial with method=a"):
        winner(results, where={"method": "a"})


def test_a_cell_with_under_half_the_seeds_of_another_does_not_win(tmp_path):
    def score(trial):
        return 0.5 if trial.cell else "failed" if trial.seed else 0.9

    results = Results(build(tmp_path, {"method": ["a", "b"]}, score, seeds=3))
    assert winner(results)[0] == 1
    assert table(results).to_arrow()["winner"].to_pylist() == [False, True]
