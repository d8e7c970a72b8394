"""The Pareto front of a study with several objectives."""

from search.comparison import wording
from search.comparison.analysis import Analysis
from search.comparison.caveats import caveats
from search.comparison.formats.data import Columns
from search.comparison.grid import Grid, Page, text_column
from search.comparison.tuning import tuned_values
from search.comparison.values import NOT_READ
from search.comparison.views import axes
from search.errors import StudyError


def page(analysis: Analysis) -> Page:
    found = front(analysis)
    told = [*found.notes, *caveats(analysis)]
    return Page(found.grids, told, caption=told)


def front(analysis: Analysis) -> Page:
    """Without the caveats, for a page that has them already."""
    sweep, cells = analysis.sweep, _cells(analysis)
    if not cells:
        return Page([], ["No trial has finished yet, so there is no Pareto front."])
    values = []
    for metric, scores in _scores(analysis).items():
        texts = list(map(analysis.numbers(metric, scores).plain, scores))
        values.append(text_column(analysis.heading(metric), texts, numeric=True))
    rows = _settings(analysis)
    for name in dict.fromkeys(name for row in rows for name in row):
        texts = [wording.setting(row[name]) if name in row else NOT_READ for row in rows]
        values.append(text_column(name, texts, numeric=True))
    keys = axes.key_columns(analysis, cells, axes.varying(sweep, analysis.shown))
    title = axes.title(analysis, analysis.shown, "Pareto front on validation rows")
    objectives = wording.listed([sweep.names.in_sentence(metric) for metric in sweep.objectives])
    note = f"Pareto front: settings that no others tried on the same data beat on {objectives} at once."
    return Page([Grid(title, keys, values, axes.breaks(keys))], [note])


def columns(analysis: Analysis) -> Columns:
    cells, points, scores = _cells(analysis), analysis.points, _scores(analysis)
    rows = [
        {"repeat": int(points.repeat[point]), "number": int(points.number[point])}
        | {f"val_{metric}": scores[metric][place] for metric in scores}
        | {f"tuned_{name}": value for name, value in settings.items()}
        for place, (point, settings) in enumerate(zip(analysis.front, _settings(analysis), strict=True))
    ]
    return axes.data_columns(analysis, cells, rows)


def _cells(analysis: Analysis) -> list[int]:
    if len(analysis.sweep.objectives) < 2:
        raise StudyError(
            "the study has one objective, so it has no Pareto front; list several under `metric`"
        )
    return [int(analysis.points.cell[point]) for point in analysis.front]


def _scores(analysis: Analysis) -> dict[str, list[float]]:
    return {metric: scores[analysis.front].tolist() for metric, scores in analysis.points.scores.items()}


def _settings(analysis: Analysis) -> list[dict[str, object]]:
    points = analysis.points
    return [tuned_values(analysis.sweep, points.cell[point], points.row[point]) for point in analysis.front]
