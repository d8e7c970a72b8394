"""How far each comparison of a study with `decide` has come, by the rule that its schedule follows."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from search.comparison.judge import Judge
from search.comparison.sweep import Sweep
from search.deciding.rule import Look, Rule


def own_looks(sweep: Sweep, judge: Judge, baselines: NDArray[np.int64]) -> dict[int, Look]:
    """By cell. Empty unless the sweep is one study with `decide`.

    Any other comparisons read all the repeats that their two cells share, which the boundaries allow too.
    """
    manifest, *others = sweep.manifests
    if manifest.decide is None or others:
        return {}
    compared, ended = np.flatnonzero(baselines[: sweep.own_cells] >= 0).tolist(), _ended_repeats(sweep)
    rule, finals = Rule(manifest.decide, len(compared)), partial(judge.finals, sweep.objectives[0])
    return {
        cell: rule.latest_look(finals(cell), finals(other), min(ended[cell], ended[other]))
        for cell, other in zip(compared, baselines[compared].tolist(), strict=True)
    }


def _ended_repeats(sweep: Sweep) -> list[int]:
    """For each cell, how many repeats from the first have all their final trials, or a tuning that failed."""

    def count(chosen: NDArray[np.bool_]) -> NDArray[np.int64]:
        counts = np.zeros(sweep.finals.shape[:2], np.int64)
        np.add.at(counts, (sweep.cell_of[chosen], sweep.column("repeat")[chosen]), 1)
        return counts

    tuning, finals, waiting = (
        sweep.having(stage="tune"),
        sweep.having(stage="final"),
        sweep.having(status="pending"),
    )
    tuners = [cell.tuner for cell in sweep.cells]
    # A running study's manifest lags behind its records, so a tuning that only seems over may yet go on.
    going_on = waiting | (~sweep.having(status="failed") & (sweep.manifests[0].state != "done"))
    has_no_winner = ((count(tuning) > 0) & (count(tuning & going_on) == 0))[tuners] & (count(finals) == 0)
    ended = has_no_winner | (count(finals & ~waiting) == len(sweep.manifests[0].seeds))
    return list(np.cumprod(ended, axis=1).sum(axis=1).tolist())
