"""Failures, cost, labels used, and what it takes to run the study again."""

from collections import Counter

import numpy as np

from search.comparison import naming, wording
from search.comparison.analysis import Analysis
from search.comparison.grid import Grid, Page, text_column
from search.comparison.sweep import Sweep, grouped

_MOST_ERRORS = 20
_LONGEST_ERROR = 400


def failures(sweep: Sweep) -> Page:
    errors, rows = sweep.trials["error"], np.flatnonzero(sweep.having(status="failed"))
    causes = grouped(rows, lambda row: (errors[row].as_py() or "no cause was recorded")[:_LONGEST_ERROR])
    if not causes:
        return Page([], ["No trial failed."])
    table = []
    for cause, found in sorted(causes.items(), key=lambda item: -len(item[1]))[:_MOST_ERRORS]:
        names = [naming.full(sweep, cell) for cell in dict.fromkeys(sweep.cell_of[found])]
        table.append([cause, wording.listed(names, 4), f"{len(found):,}"])
    note = "episweep status lists every failure, and episweep run --retry-failed runs them again."
    return Page([_grid("Failures", ["cause", "cells", "trials"], table, texts=2)], [note])


def cost(sweep: Sweep) -> Page:
    """A trial that fills several places of the study is counted once."""
    first = np.zeros(len(sweep.trials), bool)
    first[np.unique(sweep.column("trial_id").astype(str), return_index=True)[1]] = True
    seconds, gpus = np.nan_to_num(sweep.column("seconds")), np.nan_to_num(sweep.column("gpus"))
    statuses, table = ["ok", "pruned", "failed", "pending"], []
    for stage, name in (("tune", "tuning"), ("final", "final")):
        rows = first & sweep.having(stage=stage)
        counts = [f"{(rows & sweep.having(status=status)).sum():,}" for status in statuses]
        table.append(
            [name, *counts, _duration(seconds[rows].sum()), f"{(seconds * gpus)[rows].sum() / 3600:.2f}"]
        )
    devices = Counter(filter(None, sweep.column("device")[first]))
    hosts = set(filter(None, sweep.column("host")))
    encoding = ", and leave out the shared encoding of frozen features" * sweep.has_data
    note = f"Times are summed over trials{encoding}."
    if devices:
        used = wording.listed([f"{device} ({wording.counted(n, 'trial')})" for device, n in devices.items()])
        note += f" Ran on {used}, on {wording.counted(len(hosts), 'machine')}."
    return Page([_grid("Cost", ["stage", *statuses, "time", "GPU-hours"], table)], [note])


def labels_used(analysis: Analysis) -> Page:
    sweep = analysis.sweep
    train, validation = (sweep.cell_means(sweep.column(f"{s}_labels")) for s in ("train", "validation"))
    table = []
    for group in sweep.groups(analysis.with_results if sweep.has_data else []):
        data = sweep.cells[group[0]].data
        counts = [_span(values[group]) for values in (train, validation, train + validation)]
        name = naming.place(sweep, group) or sweep.cells[group[0]].dataset
        if len(group) == 1 and naming.arm(sweep, group[0]) != naming.method(sweep, group[0]):
            name = naming.full(sweep, group[0])
        table.append([name, *counts, f"{data.rows.get(data.scored_on, 0):,}"])
    if not table:
        return Page([])
    note = (
        "Labels that one final trial read. When few-shot, each seed, tuning seeds too, draws its own. "
        "Choosing a winner among the cells reads more of the validation split."
    )
    return Page(
        [_grid("Labels used", ["cells", "training", "validation", "both", "scored rows"], table)], [note]
    )


def provenance(sweep: Sweep) -> Page:
    manifest = sweep.manifests[0]
    data = [
        [name, info.fingerprint, str(len(info.labels.names)) if info.target.has_classes else "none"]
        + [f"{info.rows.get(split, 0):,}" for split in ("train", "validation", "test")]
        + [str(info.folds)]
        for name, info in manifest.datasets.items()
    ]
    titles = ["data set", "fingerprint", "classes", "train", "validation", "test", "folds"]
    grids = [_grid("Data", titles, data, texts=2)] if manifest.has_data else []
    if versions := [list(item) for item in sweep.sources[0].versions.items()]:
        grids.append(_grid("Versions", ["part", "version"], versions, texts=2))
    seeds = wording.listed([str(seed) for seed in manifest.seeds], 100)
    notes = [f"{name}: {note}" for name, info in manifest.datasets.items() for note in info.notes]
    repeats = f"{'up to ' * bool(manifest.decide)}{manifest.repeats}"
    return Page(grids, [f"Final seeds: {seeds}. Repeats of the tuning: {repeats}.", *notes])


def _grid(title: str, titles: list[str], rows: list[list[str]], texts: int = 1) -> Grid:
    """The first `texts` columns hold words, and the rest numbers."""
    columns = [text_column(name, [row[at] for row in rows], at >= texts) for at, name in enumerate(titles)]
    return Grid(title, columns[:1], columns[1:])


def _span(values: np.ndarray) -> str:
    return " to ".join(dict.fromkeys(f"{end:,.0f}" for end in (values.min(), values.max())))


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
