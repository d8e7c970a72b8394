"""What limits a table's answer. Every view and the report show these."""

from collections.abc import Iterator

import numpy as np

from models.metrics.declared import metric_of
from search.comparison.analysis import Analysis
from search.comparison.wording import counted, listed


def caveats(analysis: Analysis) -> Iterator[str]:
    cells = [analysis.sweep.cells[cell] for cell in analysis.shown]
    untested = list(dict.fromkeys(cell.dataset for cell in cells if cell.data.scored_on == "validation"))
    if untested:
        yield (
            f"No test split in {listed(untested)}: scores are on the validation rows, "
            "so any tuning flatters them."
        )
    yield from _missing_scores(analysis)
    for manifest in analysis.sweep.manifests:
        if manifest.state == "running":
            yield f"The study {manifest.name} is still running, or was interrupted: figures may change."
        elif manifest.state == "stopped":
            reason = manifest.reason.rstrip(".") or "no reason was given"
            yield f"The study {manifest.name} stopped early: {reason}."
        elif manifest.reason:
            yield f"The study {manifest.name} finished, but note: {manifest.reason.rstrip('.')}."


def _missing_scores(analysis: Analysis) -> Iterator[str]:
    sweep = analysis.sweep
    for metric in (metric for metric in analysis.metrics if metric_of(metric).on_request):
        name, runs = sweep.metric_names.get(metric, metric), sweep.runs[analysis.shown].sum()
        lacking = int(runs - np.isfinite(sweep.scores("test", metric)[analysis.shown]).sum())
        if list(sweep.metric_names.values()).count(name) > 1 and lacking:
            yield f"The studies have different versions of {name}; --metric {name} scores them all by yours."
        elif lacking:
            share = f"{lacking:,} of {counted(runs, 'final trial')}"
            yield f"{name} has no value for {share}, which its means leave out."
