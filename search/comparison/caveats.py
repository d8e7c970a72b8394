"""What limits an answer. Every plan, table, report and model card shows these."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from models.metrics.declared import metric_of
from search.comparison.analysis import Analysis
from search.comparison.values import Spell, describe, show
from search.comparison.wording import counted, listed
from search.store.manifest import CellInfo, DatasetInfo, Manifest

Axes = Mapping[str, Any]

_NO_TEST_SPLIT = "No test split: scores are on the validation rows, so any tuning flatters them."
_NO_SPREAD = (
    "Every seed gave the same score. If the function draws at random, it is not using `seed`, and its "
    "intervals are too narrow."
)


def caveats(
    analysis: Analysis, cells: Sequence[int] | None = None, spell: Spell | None = None
) -> Iterator[str]:
    """Those that bear on these cells, or else on the shown ones."""
    sweep, cells = analysis.sweep, analysis.shown if cells is None else cells
    limited = [(sweep.cells[cell].axes, _of_cell(analysis, cell)) for cell in cells]
    yield from _told(limited, spell or analysis.describe)
    yield from _missing_scores(analysis, cells)
    for results in dict.fromkeys(sweep.cells[cell].results for cell in cells):
        yield from _state(results.manifest)


def in_one_field(analysis: Analysis, cells: Sequence[int]) -> str | None:
    """For the column `limits` of the formats for programs."""
    return " ".join(caveats(analysis, cells, describe)) or None


def planned_caveats(manifest: Manifest) -> list[str]:
    """Those that are known before any trial has run."""
    cells = manifest.cells
    return _told([(cell.axes, _stored(cell, manifest.datasets[cell.dataset])) for cell in cells])


def _of_cell(analysis: Analysis, position: int) -> list[str]:
    """Sentences that do not name the cell."""
    sweep, cell = analysis.sweep, analysis.sweep.cells[position]
    found = _stored(cell.info, cell.data)
    if count := analysis.judge.collapses(position):
        share = f"{count:,} of a cell's {counted(sweep.runs[position], 'final trial')}"
        found.append(f"{share} collapsed to one answer on nearly every test row. Its mean includes that.")
    scores = sweep.trial_scores("test", sweep.objectives[0])[sweep.final_rows(position)]
    if not cell.data.has_rows and len(scores) > 1 and not np.ptp(scores):
        found.append(_NO_SPREAD)
    return found


def _stored(cell: CellInfo, data: DatasetInfo) -> list[str]:
    return [_NO_TEST_SPLIT] * (data.scored_on == "validation") + cell.limits


def _told(cells: Sequence[tuple[Axes, Sequence[str]]], spell: Spell = describe) -> list[str]:
    """Each of the cells' sentences once, after the names of its cells unless it bears on all."""
    told = []
    for sentence in dict.fromkeys(sentence for _, own in cells for sentence in own):
        limited = [axes for axes, own in cells if sentence in own]
        others = [axes for axes, own in cells if sentence not in own]
        names = listed(list(dict.fromkeys(map(spell, _telling(limited, others)))))
        told.append(f"{names}: {sentence}" if others else sentence)
    return told


def _telling(cells: Sequence[Axes], others: Sequence[Axes]) -> list[dict[str, Any]]:
    """Their values on no more axes than tell these cells from the others."""

    def values(among: Sequence[Axes], names: Sequence[str]) -> set[tuple[str, ...]]:
        return {tuple(show(axes[name]) for name in names) for axes in among}

    needed = list(cells[0])
    # An axis that the cells do not read is the worst name for them, so it is the first to go.
    unread = [name for name in needed if any(axes[name] is None for axes in cells)]
    for name in [*unread, *reversed(needed)]:
        fewer = [other for other in needed if other != name]
        if values(cells, fewer).isdisjoint(values(others, fewer)):
            needed = fewer
    return [{name: axes[name] for name in needed} for axes in cells]


def _missing_scores(analysis: Analysis, cells: Sequence[int]) -> Iterator[str]:
    sweep = analysis.sweep
    for metric in (metric for metric in analysis.metrics if metric_of(metric).on_request):
        name, finals = sweep.metric_names.get(metric, metric), sweep.finals[list(cells)]
        scores = sweep.trial_scores("test", metric)[finals[finals >= 0]]
        lacking = int(np.isnan(scores).sum())
        if list(sweep.metric_names.values()).count(name) > 1 and lacking:
            yield f"The studies have different versions of {name}; --metric {name} scores them all by yours."
        elif lacking:
            share = f"{lacking:,} of {counted(len(scores), 'final trial')}"
            yield f"{name} has no value for {share}, which its means leave out."


def _state(manifest: Manifest) -> Iterator[str]:
    if manifest.state == "running":
        yield f"The study {manifest.name} is still running, or was interrupted: figures may change."
    elif manifest.state == "stopped":
        reason = manifest.reason.rstrip(".") or "no reason was given"
        yield f"The study {manifest.name} stopped early: {reason}."
    elif manifest.reason:
        yield f"The study {manifest.name} finished, but note: {manifest.reason.rstrip('.')}."
