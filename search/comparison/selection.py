"""Choices made on validation rows: the winning cell, and its best seed."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np
import pyarrow.compute as pc

from search.comparison.judge import sign
from search.comparison.sweep import Sweep, SweepCell
from search.comparison.values import check_known, describe, separated
from search.deciding.finals import Floats
from search.errors import StudyError
from search.planning.rows import HELD_OUT, WHOLE_VALIDATION
from search.planning.trials import chooses_epoch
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
    cells = sweep.matching(separated(sweep.axes, where))
    cells = [cell for cell in cells if dataset in (None, sweep.cells[cell].dataset)]
    names = list(dict.fromkeys(sweep.cells[cell].dataset for cell in cells))
    if len(names) > 1:
        raise StudyError(f"the study has several data sets; name one of {', '.join(names)}")
    found = best_cells(sweep, {0: cells})
    if not found:
        wanted = describe({"dataset": dataset, **where})
        raise StudyError(f"{results.folder} has no finished final trial" + (wanted and f" with {wanted}"))
    return found[0], sweep.trial_id(best_seed(sweep, found[0]))


def validation_scores(sweep: Sweep, metric: str) -> Floats:
    """For each row of `sweep.trials`, the score that ranks its cell. Only those of final trials count.

    A data set's cells are all scored on the same rows: the whole validation split if none of them is tuned,
    and otherwise the rows that were held out from tuning. Where results lack those scores, as older ones
    do, each trial's own validation rows stand in.
    """
    own, held_out = sweep.trial_scores("validation", metric), _scores_on(sweep, HELD_OUT, metric)
    reads_all = np.array([cell.value("validation") == "full" for cell in sweep.cells])[sweep.cell_of]
    whole = np.where(reads_all, own, _scores_on(sweep, WHOLE_VALIDATION, metric))
    counts = sweep.having(stage="final", status="ok") & ~np.isnan(own)
    datasets = np.array([sweep.cells[cell.origin].dataset for cell in sweep.cells])
    found = own.copy()
    for dataset in set(datasets):
        cells = np.flatnonzero(datasets == dataset)
        rows = np.isin(sweep.cell_of, cells)
        is_tuned = any(_is_tuned(sweep.cells[cell]) for cell in cells)
        for scores in [held_out] if is_tuned else [whole, held_out]:
            if not np.isnan(scores[rows & counts]).any():
                found[rows] = scores[rows]
                break
    return found


def _scores_on(sweep: Sweep, part: str, metric: str) -> Floats:
    """If no record knows the part, no file of answers is looked for, which is slow in a bucket."""
    keys = pc.unique(sweep.trials["test"].combine_chunks().keys).to_pylist()
    if any(key.startswith(part) for key in keys):
        return sweep.trial_scores(part, metric)
    return np.full(len(sweep.trials), np.nan)


def _is_tuned(cell: SweepCell) -> bool:
    return bool(cell.info.space) or chooses_epoch(cell.info.settings)


def best_cells(sweep: Sweep, groups: Mapping[int, Sequence[int]]) -> dict[int, int]:
    """The winner of each group that has one. A tie goes to more training labels, then to the earlier cell."""
    metric = sweep.objectives[0]
    scores = sign(metric) * validation_scores(sweep, metric)
    labels = sweep.cell_means(sweep.column("train_labels"))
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
            standings = sweep.on_equal_repeats(by_trial, kept, gains[kept])
            is_best = np.isclose(standings, standings.max(), rtol=1e-9, atol=0)
            found[key] = kept[np.argmax(np.where(is_best, labels[kept], -1))]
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
