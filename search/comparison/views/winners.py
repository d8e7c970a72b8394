"""The cell that the validation rows pick in each group, and what it then scores on the test rows."""

from search.comparison.analysis import Analysis
from search.comparison.formats.data import Columns
from search.comparison.grid import VERDICT_MARKS, Column, Grid, Page, text_column
from search.comparison.selection import best_seed, validation_scores
from search.comparison.views import axes, notes, scores


def page(analysis: Analysis) -> Page:
    sweep, objective = analysis.sweep, analysis.sweep.objectives[0]
    names = axes.varying(sweep, analysis.shown)
    cells = axes.in_order(sweep, analysis.winners, names)
    if not cells:
        return Page([], ["No final trial has finished yet."])
    entries = [scores.Entries(analysis, metric) for metric in analysis.metrics]
    means = sweep.cell_means(validation_scores(sweep, objective))
    numbers = analysis.numbers_by_cell(objective)
    texts = [numbers[cell].plain(means[cell]) for cell in cells]
    values = [text_column(f"{analysis.heading(objective)} (validation)", texts, numeric=True)]
    values += [Column(each.title, [each.score(cell) for cell in cells]) for each in entries]
    title = axes.title(analysis, analysis.shown, "winners on validation rows")
    grids = [Grid(title, axes.key_columns(analysis, cells, names), values)]
    told = notes.caption(analysis, has_verdicts=not grids[0].marks.isdisjoint(VERDICT_MARKS.values()))
    return Page(grids, told, notes.legend(analysis, grids), told)


def columns(analysis: Analysis) -> Columns:
    found = scores.columns(analysis)
    cells = [cell for cell in analysis.shown for _ in analysis.metrics]
    kept = [row for row, is_winner in enumerate(found["winner"]) if is_winner]
    best = [analysis.sweep.trial_id(best_seed(analysis.sweep, cells[row])) for row in kept]
    return {name: [values[row] for row in kept] for name, values in found.items()} | {"best_trial": best}
