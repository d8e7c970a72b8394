"""The replay of searches, on the tables that ship with it."""

import numpy as np

from benchmarks.winners.__main__ import Cell, replayed


def test_a_point_is_judged_on_the_seeds_that_its_search_did_not_see():
    cell = Cell("mlp", 1, "emotion")
    cell.judged = np.zeros_like(cell.judged)
    cell.judged[0, 5] = 1
    poor = {"x0": cell.axes["lr"][0]}
    assert cell.regret(0, poor) == 0
    assert cell.regret(1, poor) == 1 / (len(cell.judged) - 1)


def test_four_trials_along_one_dimension_lose_less_than_optunas_four():
    four, _ = replayed("mlp", 1, "banking77", searches=24)
    optuna, _, episweep, _ = four.regrets.mean(0)
    assert 0 < episweep < optuna / 2
