"""The figures to beat: the best published score for each data set and number of shots."""

from search.comparison import published
from search.comparison.analysis import Analysis
from search.comparison.grid import Grid, text_column


def grids(analysis: Analysis) -> list[Grid]:
    found = []
    for metric in analysis.metrics if analysis.options.published else ():
        figures = published.best_figures(analysis.sweep, analysis.shown, metric)
        if not figures:
            continue
        numbers = analysis.numbers(metric)
        keys = [
            text_column("dataset", [figure.data for figure in figures]),
            text_column("shots", [figure.shots for figure in figures]),
        ]
        values = [
            text_column(analysis.heading(metric), [numbers.plain(f.value) for f in figures], numeric=True),
            text_column("by", [figure.arm for figure in figures]),
            text_column("source", [f"{figure.source}, table {figure.table}" for figure in figures]),
        ]
        found.append(Grid(f"Best published {analysis.in_title(metric)}", keys, values))
    return found
