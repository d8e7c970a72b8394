"""Choices made on validation rows: the winning cell, and its best seed."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np

from search.comparison.estimates import sign
from search.comparison.sweep import Sweep
from search.comparison.values import check_known, describe
from search.errors import StudyError
from search.scheduling.best_seeds import BestSeeds
from search.store.manifest import Slot
from search.store.results import Results

NO_FILTER: Mapping[str, str] = MappingProxyType({})


def winner(
    results: Results, dataset: str | None = None, where: Mapping[str, str] = NO_FILTER
) -> tuple[int, str]:
    """The position of the cell with the best mean on validation rows, and its best seed's trial id."""
    sweep = Sweep(results, further=False)
    if dataset is not None:
        check_known("data set", dataset, results.manifest.datasets)
    cells = sweep.matching(where)
    cells = [cell for cell in cells if dataset in (None, sweep.cells[cell].dataset)]
    names = list(dict.fromkeys(sweep.cells[cell].dataset for cell in cells))
    if len(names) > 1:
        raise StudyError(f"the study has several data sets; name one of {', '.join(names)}")
    found = best_cells(sweep, {0: cells})
    if not found:
        wanted = describe({"dataset": dataset, **where})
        raise StudyError(f"{results.folder} has no finished final trial" + (wanted and f" with {wanted}"))
    return found[0], sweep.trial_id(best_seed(sweep, found[0]))


def best_cells(sweep: Sweep, groups: Mapping[int, Sequence[int]]) -> dict[int, int]:
    """The winner on validation rows of each group that has one. Ties go to the earlier cell."""
    metric = sweep.objectives[0]
    scores = sign(metric) * sweep.trial_scores("validation", metric)
    gains, by_trial = sweep.cell_means(scores), sweep.at_finals(scores)
    # Under `decide` a cell has few repeats just because it was clearly better or worse.
    done = sweep.runs / [cell.planned for cell in sweep.cells] if sweep.is_sequential else sweep.runs
    found = {}
    for key, group in groups.items():
        scored = [cell for cell in group if not np.isnan(gains[cell])]
        if scored:
            # A mean over far fewer seeds than its rivals' would too often win by luck.
            fewest = done[scored].max() / 2
            kept = [cell for cell in scored if done[cell] >= fewest]
            found[key] = kept[np.argmax(sweep.on_equal_repeats(by_trial, kept, gains[kept]))]
    return found


def best_seed(sweep: Sweep, cell: int) -> int:
    """The row in `sweep.trials` of the cell's best final trial on validation rows."""
    metric, rows = sweep.objectives[0], sweep.final_rows(cell)
    gains = np.nan_to_num(sign(metric) * sweep.trial_scores("validation", metric)[rows], nan=-np.inf)
    slots = [Slot(**fields) for fields in sweep.trials.select(Slot._fields).take(rows).to_pylist()]
    best = BestSeeds(sweep.cells[cell].results.manifest.seeds)
    for slot, gain in zip(slots, gains, strict=True):
        best.add(slot, gain)
    return next(row for row, slot in zip(rows, slots, strict=True) if slot == best.of(slot.cell))
