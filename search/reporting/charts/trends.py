"""Lines with their intervals: against shots or another axis of numbers, labels spent, and epochs."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from models.metrics.declared import metric_of, stored_as
from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.estimates import summarise
from search.comparison.sweep import Sweep, grouped
from search.comparison.values import show
from search.deciding.baselines import GROUP_AXES, ROW_AXES
from search.reporting.charts import focus
from search.reporting.charts.canvas import (
    COLOURS,
    Chart,
    Line,
    plain_log,
    style_of,
)

_AXIS_TITLES = {"shots": "shots per class", "index_size": "index size"}
_MOST_LEVELS = 2

Lines = dict[str, list[int]]
"""The cells of each line, by its name."""

Curve = Sequence[Mapping[str, float | None]]
"""An entry an epoch."""

_BANDS = "Means over final trials, with 95% intervals."


def trends(analysis: Analysis, metrics: Sequence[str]) -> Iterator[Chart]:
    sweep, scored = analysis.sweep, analysis.with_results
    for axis in _numeric_axes(sweep):
        fixed = [name for name in GROUP_AXES if name != axis]
        reading_it = (cell for cell in scored if sweep.cells[cell].axes[axis] is not None)
        for place, cells in grouped(reading_it, partial(naming.named, sweep, axes=fixed)).items():
            if len({show(sweep.cells[cell].axes[axis]) for cell in cells}) < 2:
                continue
            level = [cell for cell in scored if _is_level(sweep, cell, axis, fixed, cells[0])]
            drawn = sorted([*cells, *_nearest(analysis, level, cells[0])])
            lines = grouped(drawn, partial(naming.arm, sweep, without=[*fixed, axis]))
            for some, remark in _in_charts(sweep, lines):
                for metric in metrics:
                    yield _trend(analysis, metric, axis, place, some, remark)


def _in_charts(sweep: Sweep, lines: Lines) -> Iterator[tuple[Lines, str]]:
    """As many lines as there are colours, with a remark for the caption when some were left out."""
    gains = focus.validation_gains(sweep)
    kinds = grouped(lines, lambda name: naming.kind(sweep, lines[name][0]))
    names, remark = list(lines), ""
    if len(lines) > len(COLOURS) and 2 < len(kinds) < len(lines):
        names = [
            max(rivals, key=lambda name: (len(lines[name]), gains[lines[name]].mean()))
            for rivals in kinds.values()
        ]
        remark = (
            f" Each method is shown with the settings that did best{' on validation rows' * sweep.has_data}."
        )
    for start in range(0, len(names), len(COLOURS)):
        yield {name: lines[name] for name in names[start : start + len(COLOURS)]}, remark


def _how_to_read(metric: str) -> str:
    return (
        f"{'Higher' if metric_of(metric).maximize else 'Lower'} is better. Bands and bars are 95% intervals."
    )


def _nearest(analysis: Analysis, cells: Sequence[int], example: int) -> list[int]:
    """Baselines first, and then the cells that share the most settings with the example."""
    wanted = analysis.sweep.cells[example].info.settings

    def distance(cell: int) -> tuple[bool, int]:
        settings = analysis.sweep.cells[cell].info.settings
        return cell not in analysis.references, sum(settings.get(name) != v for name, v in wanted.items())

    return sorted(cells, key=distance)[:_MOST_LEVELS]


def _numeric_axes(sweep: Sweep) -> list[str]:
    others = [
        name
        for name, values in sweep.axes.items()
        if name not in (*_AXIS_TITLES, *GROUP_AXES)
        and len(values) > 2
        and all(type(v) in (int, float) for v in values)
    ]
    return [name for name in _AXIS_TITLES if name in sweep.axes] + others


def _is_level(sweep: Sweep, cell: int, axis: str, fixed: Sequence[str], example: int) -> bool:
    """Whether it belongs in the example's panel, but does not read the axis."""
    own, other = sweep.cells[cell].axes, sweep.cells[example].axes
    return own[axis] is None and all(own.get(name) in (None, other.get(name)) for name in fixed)


def _positions(values: Sequence[Any]) -> dict[str, float]:
    """Logarithmic over a wide range. A word such as `all` goes one step past the last number."""
    numbers = sorted(value for value in values if type(value) in (int, float))
    wide = bool(numbers) and numbers[0] > 0 and numbers[-1] >= 8 * numbers[0]
    found = {show(value): float(np.log(value) if wide else value) for value in numbers}
    step = float(np.ptp(list(found.values()))) / (len(found) - 1) if len(found) > 1 else 1.0
    for value in values:
        found.setdefault(show(value), max(found.values(), default=0) + step)
    return found


def _trend(analysis: Analysis, metric: str, axis: str, place: str, lines: Lines, remark: str) -> Chart:
    sweep, estimates, title = analysis.sweep, analysis.estimates[metric], metric_of(metric).title
    against, positions = _AXIS_TITLES.get(axis, axis), _positions(sweep.axes[axis])
    if axis == "shots" and not all(cell.data.target.has_classes for cell in sweep.cells):
        against = axis
    chart = Chart(f"{title} against {against}", place, against, title)
    drawn, is_level = [], False
    styles = focus.styled(sweep, [cells[0] for cells in lines.values()], [*GROUP_AXES, axis])
    for (_, name, style), cells in zip(styles, lines.values(), strict=True):
        points = [(positions.get(show(sweep.cells[c].axes[axis])), estimates[c].score) for c in cells]
        if points[0][0] is None:
            is_level, style = True, {"color": style["color"], "linestyle": ":"}
            points = [(end, points[0][1]) for end in (min(positions.values()), max(positions.values()))]
        x, mean, half = np.array(sorted((x, score.mean, score.half) for x, score in points)).T
        drawn.append(Line(name, x, mean, half, style))
    chart.axes.set_xticks(list(positions.values()), list(positions), rotation=90 if len(positions) > 9 else 0)
    chart.with_intervals(drawn)
    caption = _how_to_read(metric) + f" A dotted line is a method that has no {against}." * is_level + remark
    return chart.finished(caption)


def spending(analysis: Analysis, metrics: Sequence[str]) -> Iterator[Chart]:
    """Active learning: score against the labels spent."""
    sweep = analysis.sweep
    for cells in sweep.by_dataset(analysis.with_results):
        if all(sweep.cells[cell].value("acquire") in (None, "none") for cell in cells):
            continue
        lines = grouped(cells, lambda cell: naming.arm(sweep, cell, _along(sweep, cell)))
        for some, remark in _in_charts(sweep, lines):
            for metric in metrics:
                yield _spending_chart(analysis, metric, some, remark, naming.named(sweep, cells[0], ROW_AXES))


def _along(sweep: Sweep, cell: int) -> Sequence[str]:
    """The axes that a line's name leaves out: acquired labels grow from one start, or the shots do."""
    return (
        GROUP_AXES if sweep.cells[cell].axes.get("acquire_labels") is None else [*ROW_AXES, "acquire_labels"]
    )


def _spending_chart(analysis: Analysis, metric: str, lines: Lines, remark: str, dataset: str) -> Chart:
    sweep, estimates, title = analysis.sweep, analysis.estimates[metric], metric_of(metric).title
    spent = sweep.cell_means(sweep.column("train_labels"))
    chart = Chart(f"{title} against labels spent", dataset, "training labels spent", title)
    drawn = []
    for name, cells in lines.items():
        [(_, _, style)] = focus.styled(sweep, cells[:1], _along(sweep, cells[0]))
        points = [(spent[c], estimates[c].score.mean, estimates[c].score.half) for c in cells]
        x, mean, half = np.array(sorted(points)).T
        drawn.append(Line(name, x, mean, half, style))
    chart.axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    chart.with_intervals(drawn)
    caption = (
        f"{_how_to_read(metric)} Labels count the first shots and the rows acquired, not validation.{remark}"
    )
    return chart.finished(caption)


def curves(analysis: Analysis) -> Iterator[Chart]:
    """Of the final trials."""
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
        styles = {arm: style for _, arm, style in focus.styled(sweep, sorted(group))}
        for key, name in (
            (f"val_{stored_as(objective)}", f"{metric_of(objective).title} on validation"),
            ("loss", "Loss"),
        ):
            lines = {arm: (found, key, styles[arm]) for arm, found in runs.items()}
            yield from _by_epoch(Chart(f"{name} by epoch", place, "epoch", name), lines)
        terms = {arm: _terms(found) for arm, found in runs.items()}
        richest = max(terms, key=lambda arm: len(terms[arm]))
        if len(terms[richest]) > 1:
            lines = {
                key.removeprefix("loss_"): (
                    runs[richest],
                    key,
                    style_of(at) | {"color": styles[richest]["color"]},
                )
                for at, key in enumerate(terms[richest])
            }
            detail = ", ".join(filter(None, [richest, place]))
            yield from _by_epoch(Chart("Loss terms", detail, "epoch", "Loss"), lines)


def _terms(runs: Sequence[Curve]) -> list[str]:
    return list(
        dict.fromkeys(key for run in runs for epoch in run for key in epoch if key.startswith("loss_"))
    )


def _by_epoch(
    chart: Chart, lines: Mapping[str, tuple[Sequence[Curve], str, dict[str, Any]]]
) -> Iterator[Chart]:
    """Each line has its trials' curves, the key that it reads in them, and its style."""
    axes, drawn = chart.axes, []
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
    if not drawn:
        return
    chart.with_intervals(drawn)
    positive = [mean for line in drawn for mean in line.mean if mean > 0]
    if axes.get_ylabel() == "Loss" and positive and max(positive) > 50 * min(positive):
        axes.set_yscale("log")
        axes.set_ylim(max(min(positive), max(positive) / 1e7) / 2, 2 * max(positive))
        plain_log(axes.yaxis)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    yield chart.finished(_BANDS if len(drawn) > 1 else f"{drawn[0].name}. {_BANDS}")
