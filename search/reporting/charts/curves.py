"""Learning curves of the final trials."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from models.metrics.declared import metric_of, stored_as
from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.statistics import summarise
from search.reporting import focus
from search.reporting.charts.canvas import Chart, Line, canvas, draw_lines, legend, look, plain_log, styled

Curve = Sequence[Mapping[str, float | None]]
"""An entry an epoch."""

_BANDS = "Means over final trials, with 95% intervals."


def curves(analysis: Analysis) -> Iterator[Chart]:
    sweep, objective = analysis.sweep, analysis.sweep.objectives[0]
    stored = sweep.sources[0].select(["curves"])["curves"]
    for group in focus.groups(analysis):
        runs = {
            naming.arm(sweep, cell): [
                json.loads(stored[row].as_py() or "[]") for row in sweep.final_rows(cell)
            ]
            for cell in sorted(group)
        }
        place = naming.place(sweep, group)
        looks = {arm: style for _, arm, style in styled(sweep, sorted(group))}
        for key, name in (
            (f"val_{stored_as(objective)}", f"{metric_of(objective).title} on validation"),
            ("loss", "Loss"),
        ):
            lines = {arm: (found, key, looks[arm]) for arm, found in runs.items()}
            yield from _chart(naming.titled(f"{name} by epoch", place), name, lines)
        terms = {arm: _terms(found) for arm, found in runs.items()}
        richest = max(terms, key=lambda arm: len(terms[arm]))
        if len(terms[richest]) > 1:
            lines = {
                key.removeprefix("loss_"): (runs[richest], key, look(at) | {"color": looks[richest]["color"]})
                for at, key in enumerate(terms[richest])
            }
            yield from _chart(
                naming.titled("Loss terms", ", ".join(filter(None, [richest, place]))), "Loss", lines
            )


def _terms(runs: Sequence[Curve]) -> list[str]:
    return list(
        dict.fromkeys(key for run in runs for epoch in run for key in epoch if key.startswith("loss_"))
    )


def _chart(
    title: str, name: str, lines: Mapping[str, tuple[Sequence[Curve], str, dict[str, Any]]]
) -> Iterator[Chart]:
    figure, axes = canvas("epoch", name)
    drawn, means = [], []
    for label, (runs, key, style) in lines.items():
        values = np.full((max(map(len, runs)), len(runs)), np.nan)
        for column, run in enumerate(runs):
            values[: len(run), column] = np.array([epoch.get(key) for epoch in run], float)
        values[~np.isfinite(values)] = np.nan
        known = np.flatnonzero(~np.isnan(values).all(axis=1))
        if len(known) > 1:
            found = summarise(values[known])
            marked = style | {"markevery": max(len(known) // 8, 1)}
            drawn.append(Line(label, known + 1, found.mean, found.half, marked))
            means += found.mean.tolist()
    if not drawn:
        return
    series = draw_lines(axes, drawn)
    positive = [mean for mean in means if mean > 0]
    if name == "Loss" and positive and max(positive) > 50 * min(positive):
        axes.set_yscale("log")
        axes.set_ylim(max(min(positive), max(positive) / 1e7) / 2, 2 * max(positive))
        plain_log(axes.yaxis)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(figure, series)
    yield Chart(title, _BANDS if len(series) > 1 else f"{series[0][1]}. {_BANDS}", figure)
