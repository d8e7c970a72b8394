"""The course of the tuning, what mattered in it, and the Pareto front."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
from matplotlib.ticker import MaxNLocator

from models.metrics.declared import metric_of
from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.judge import sign
from search.comparison.sweep import Sweep, grouped
from search.comparison.tuning import TriedPoint, chosen_values, pooled_tunings, tuned_values, tuners
from search.comparison.wording import setting
from search.deciding.finals import Floats
from search.reporting.charts import focus
from search.reporting.charts.canvas import (
    COLOURS,
    INK,
    Chart,
    plain_log,
    short,
)

_MOST_SETTINGS = 4
_FIRST_REPEAT = " The first repeat is shown."


def tuning(analysis: Analysis) -> Iterator[Chart]:
    sweep = analysis.sweep
    # A cell that is tuned afresh in each repeat is shown by the first that has results.
    tried = {
        cell: [point for point in points if point.repeat == points[0].repeat]
        for cell, points in grouped(analysis.points, lambda point: point.cell).items()
    }
    for members in sweep.by_dataset(cell for cell in tuners(sweep, analysis.shown) if cell in tried):
        largest = max(reversed(sweep.groups(members)), key=len)
        group = {
            cell: tried[cell] for cell in sorted(focus.by_interest(analysis, largest)[: focus.MOST_LINES])
        }
        yield _history(sweep, group)
        yield from _importance(sweep, members)
        names = list(dict.fromkeys(name for cell in group for name in sweep.cells[cell].info.space))
        for name in names[:_MOST_SETTINGS]:
            yield from _slice(sweep, group, name)


def fronts(analysis: Analysis) -> Iterator[Chart]:
    sweep = analysis.sweep
    for group in sweep.groups(analysis.shown):
        front = [point for point in analysis.front if point.cell in group]
        for x, y in combinations(sweep.objectives, 2) if front else ():
            chart = Chart("Pareto front", naming.place(sweep, group), _on_validation(x), _on_validation(y))
            leading = list(dict.fromkeys([*(point.cell for point in front), *group]))[: len(COLOURS)]
            for cell, arm, style in focus.styled(sweep, leading):
                if own := [point for point in analysis.points if point.cell == cell]:
                    chart.points(arm, _scores(own, x), _scores(own, y), 18, **style)
            rings = {"facecolors": "none", "edgecolors": "black", "linewidths": 0.9}
            chart.points("on the front", _scores(front, x), _scores(front, y), 110, **rings)
            yield chart.finished("No other trial beats a ringed one on every objective at once.")


def _on_validation(metric: str) -> str:
    return f"{metric_of(metric).title} on validation"


def _scores(points: Sequence[TriedPoint], metric: str) -> Floats:
    return np.array([point.scores[metric] for point in points])


def _history(sweep: Sweep, tried: Mapping[int, list[TriedPoint]]) -> Chart:
    group, metric = list(tried), sweep.tuned_on
    chart = Chart("Tuning history", naming.place(sweep, group), "tuning trial", _on_validation(metric))
    for cell, arm, style in focus.styled(sweep, group):
        numbers, scores = [point.number for point in tried[cell]], _scores(tried[cell], metric)
        best = sign(metric) * np.maximum.accumulate(sign(metric) * scores)
        chart.axes.step(numbers, best, where="post", color=style["color"], ls=style.get("linestyle", "-"))
        chart.points(arm, numbers, scores, 14, alpha=0.7, **style)
    chart.axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    caption = "Each point is a finished trial, and each line the best so far."
    return chart.finished(caption + _FIRST_REPEAT * bool(sweep.by_repeat[group].any()))


def _importance(sweep: Sweep, cells: Sequence[int]) -> Iterator[Chart]:
    # A lone setting has nothing to be ranked against.
    pooled = [each for each in pooled_tunings(sweep, cells)[: len(COLOURS)] if len(each.names) > 1]
    shares = {each.cells[0]: found for each in pooled if (found := each.shares(sweep))}
    names = list(dict.fromkeys(name for found in shares.values() for name in found))
    if not names:
        return
    dataset = naming.named(sweep, cells[0], ["dataset"])
    chart = Chart("Importance of settings", dataset, "share of the variance explained")
    details = [axis for axis in sweep.axes if axis not in ("variant", "method")]
    for place, (cell, _, style) in enumerate(focus.styled(sweep, list(shares), details)):
        shift = 0.7 * ((place + 0.5) / len(shares) - 0.5)
        rows, values = [names.index(name) + shift for name in shares[cell]], list(shares[cell].values())
        chart.axes.hlines(rows, 0, values, color=style["color"])
        chart.points(naming.kind(sweep, cell), values, rows, 28, clip_on=False, zorder=3, **style)
    chart.axes.set_yticks(range(len(names)), [short(name) for name in names])
    chart.axes.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5))
    chart.axes.grid(False, axis="y")
    yield chart.finished(
        "How much of a trial's rank in its cell each setting predicts, on held-out trials. A rough guide."
    )


def _slice(sweep: Sweep, tried: Mapping[int, list[TriedPoint]], name: str) -> Iterator[Chart]:
    group, metric = list(tried), sweep.tuned_on
    spaces = [space for cell in group if (space := sweep.cells[cell].info.space.get(name))]
    choices = list(dict.fromkeys(setting(each) for space in spaces for each in space.get("choices") or ()))
    if choices and not all(space.get("choices") for space in spaces):
        return
    chart = Chart(f"Tuning {name}", naming.place(sweep, group), name, _on_validation(metric))
    axes = chart.axes
    for place, (cell, arm, style) in enumerate(focus.styled(sweep, group)):
        read = [
            (point, own) for point in tried[cell] if name in (own := tuned_values(sweep, cell, point.row))
        ]
        if not read:
            continue
        values = [own[name] for _, own in read]
        if choices:
            # A record holds what the method read, which need not be what was drawn.
            choices = list(dict.fromkeys([*choices, *map(setting, values)]))
        shift = 0.4 * ((place + 0.5) / len(group) - 0.5)
        x = np.array([choices.index(setting(value)) + shift if choices else value for value in values])
        y, chosen = _scores([point for point, _ in read], metric), chosen_values(sweep, cell)
        chart.points(arm, x, y, 16, alpha=0.8, **style)
        won = [own == chosen.get(point.repeat) for point, own in read]
        axes.scatter(x[won], y[won], 110, facecolors="none", edgecolors=style["color"])
    if choices:
        axes.set_xticks(range(len(choices)), [short(each, max(64 // len(choices), 6)) for each in choices])
        axes.set_xlim(-0.5, len(choices) - 0.5)
    else:
        for end in {space[end] for space in spaces for end in ("low", "high")}:
            axes.axvline(end, color=INK, linewidth=0.8, linestyle=":")
        if all(space.get("log") for space in spaces):
            axes.set_xscale("log")
            plain_log(axes.xaxis)
    caption = "Rings mark the winners." + ("" if choices else " Dotted lines are the ends of the range.")
    if chart.series:
        yield chart.finished(caption + _FIRST_REPEAT * bool(sweep.by_repeat[group].any()))
