"""The course of the tuning, what mattered in it, and the Pareto front."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from models.metrics.declared import metric_of
from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.judge import sign
from search.comparison.tuning import chosen_values, pools, tuned_values, tuners
from search.comparison.wording import setting
from search.reporting import focus
from search.reporting.charts.canvas import (
    COLOURS,
    Chart,
    canvas,
    legend,
    plain_log,
    points_only,
    short,
    styled,
)

_MOST_SETTINGS = 4


def tuning(analysis: Analysis) -> Iterator[Chart]:
    sweep, points = analysis.sweep, analysis.points
    tuned = {int(cell) for cell in points.cell[points.number >= 0]}
    cells = [cell for cell in tuners(sweep, analysis.shown) if cell in tuned]
    for members in naming.by_dataset(sweep, cells):
        largest = max(reversed(sweep.groups(members)), key=len)
        group = sorted(focus.by_interest(analysis, largest)[: focus.MOST_LINES])
        yield _history(analysis, group)
        yield from _importance(analysis, members)
        names = list(dict.fromkeys(name for cell in group for name in sweep.cells[cell].info.space))
        for name in names[:_MOST_SETTINGS]:
            yield from _slice(analysis, group, name)


def fronts(analysis: Analysis) -> Iterator[Chart]:
    sweep, points = analysis.sweep, analysis.points
    for group in sweep.groups(analysis.shown):
        front = [point for point in analysis.front if points.cell[point] in group]
        for pair in combinations(sweep.objectives, 2) if front else ():
            x, y = (points.scores[metric] for metric in pair)
            x_title, y_title = (f"{metric_of(metric).title} on validation" for metric in pair)
            figure, axes = canvas(x_title, y_title)
            leading = list(dict.fromkeys([*points.cell[front].tolist(), *group]))[: len(COLOURS)]
            series = []
            for cell, arm, style in styled(sweep, leading):
                own = points.cell == cell
                if own.any():
                    series.append((axes.scatter(x[own], y[own], 18, **points_only(style)), arm))
            rings = axes.scatter(
                x[front], y[front], 110, facecolors="none", edgecolors="black", linewidths=0.9
            )
            legend(figure, [*series, (rings, "on the front")])
            caption = "No other trial beats a ringed one on every objective at once."
            yield Chart(naming.titled("Pareto front", naming.place(sweep, group)), caption, figure)


def _first_repeat(analysis: Analysis, cell: int) -> NDArray[np.intp]:
    points = analysis.points
    own = points.cell == cell
    return np.flatnonzero(own & (points.repeat == points.repeat[own].min()))


def _history(analysis: Analysis, group: Sequence[int]) -> Chart:
    sweep, points, metric = analysis.sweep, analysis.points, analysis.sweep.tuned_on
    figure, axes = canvas("tuning trial", f"{metric_of(metric).title} on validation")
    series = []
    for cell, arm, style in styled(sweep, group):
        own = _first_repeat(analysis, cell)
        number, scores = points.number[own] + 1, points.scores[metric][own]
        best = sign(metric) * np.maximum.accumulate(sign(metric) * scores)
        axes.step(number, best, where="post", color=style["color"], linestyle=style.get("linestyle", "-"))
        series.append((axes.scatter(number, scores, 14, alpha=0.7, **points_only(style)), arm))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend(figure, series)
    caption = "Each point is a finished trial, and each line the best so far."
    caption += " The first repeat is shown." if sweep.by_repeat[group].any() else ""
    return Chart(naming.titled("Tuning history", naming.place(sweep, group)), caption, figure)


def _importance(analysis: Analysis, cells: Sequence[int]) -> Iterator[Chart]:
    sweep = analysis.sweep
    kinds = {naming.kind(sweep, pool.cells[0]): pool for pool in pools(sweep, cells)[: len(COLOURS)]}
    # A lone setting has nothing to be ranked against.
    shares = {kind: found for kind, pool in kinds.items() if len(pool.names) > 1 and (found := pool.shares())}
    names = list(dict.fromkeys(name for found in shares.values() for name in found))
    if not names:
        return
    figure, axes = canvas("share of the variance explained")
    series = []
    details = [axis for axis in sweep.axes if axis not in ("variant", "method")]
    looks = styled(sweep, [kinds[kind].cells[0] for kind in shares], details)
    for place, (kind, (_, _, style)) in enumerate(zip(shares, looks, strict=True)):
        rows = np.array([names.index(name) for name in shares[kind]]) + 0.7 * (
            (place + 0.5) / len(shares) - 0.5
        )
        values = list(shares[kind].values())
        axes.hlines(rows, 0, values, color=style["color"])
        series.append((axes.scatter(values, rows, 28, clip_on=False, zorder=3, **points_only(style)), kind))
    axes.set_yticks(range(len(names)), [short(name) for name in names])
    axes.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5))
    axes.grid(False, axis="y")
    legend(figure, series)
    caption = (
        "How much of a trial's rank in its cell each setting predicts, on held-out trials. A rough guide."
    )
    yield Chart(
        naming.titled("Importance of settings", naming.named(sweep, cells[0], ["dataset"])), caption, figure
    )


def _slice(analysis: Analysis, group: Sequence[int], name: str) -> Iterator[Chart]:
    sweep, points, metric = analysis.sweep, analysis.points, analysis.sweep.tuned_on
    spaces = [space for cell in group if (space := sweep.cells[cell].info.space.get(name))]
    choices = list(
        dict.fromkeys(setting(choice) for space in spaces for choice in space.get("choices") or ())
    )
    if choices and not all(space.get("choices") for space in spaces):
        return
    figure, axes = canvas(name, f"{metric_of(metric).title} on validation")
    series = []
    for place, (cell, arm, style) in enumerate(styled(sweep, group)):
        tried = {
            point: tuned_values(sweep, cell, points.row[point]) for point in _first_repeat(analysis, cell)
        }
        tried = {point: values for point, values in tried.items() if name in values}
        if not tried:
            continue
        if choices:
            # A record holds what the method read, which need not be what was drawn.
            choices = list(dict.fromkeys([*choices, *(setting(v[name]) for v in tried.values())]))
        shift = 0.4 * ((place + 0.5) / len(group) - 0.5)
        x = np.array(
            [choices.index(setting(v[name])) + shift if choices else v[name] for v in tried.values()]
        )
        y = points.scores[metric][list(tried)]
        series.append((axes.scatter(x, y, 16, alpha=0.8, **points_only(style)), arm))
        chosen = chosen_values(sweep, cell)
        won = [values == chosen.get(points.repeat[point]) for point, values in tried.items()]
        axes.scatter(x[won], y[won], 110, facecolors="none", edgecolors=style["color"])
    if choices:
        axes.set_xticks(
            range(len(choices)), [short(choice, max(64 // len(choices), 6)) for choice in choices]
        )
        axes.set_xlim(-0.5, len(choices) - 0.5)
    else:
        for end in {space[end] for space in spaces for end in ("low", "high")}:
            axes.axvline(end, color="#1F2937", linewidth=0.8, linestyle=":")
        if all(space.get("log") for space in spaces):
            axes.set_xscale("log")
            plain_log(axes.xaxis)
    legend(figure, series)
    caption = "Rings mark the winners." + ("" if choices else " Dotted lines are the ends of the range.")
    caption += " The first repeat is shown." if sweep.by_repeat[group].any() else ""
    if series:
        yield Chart(naming.titled(f"Tuning {name}", naming.place(sweep, group)), caption, figure)
