"""The comparison itself, with a row a cell or some axes across the top, and its winners alone."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import isnan
from typing import Any

from models.metrics.declared import metric_of
from search.comparison import grid, wording
from search.comparison.analysis import Analysis
from search.comparison.estimates import highest
from search.comparison.formats import Columns
from search.comparison.grid import VERDICT_MARKS, Column, Entry, Grid, Page, number_column, text_column
from search.comparison.published import CHANGE, best_figures
from search.comparison.selection import best_seed, validation_scores
from search.comparison.sentences import answer
from search.comparison.sweep import grouped
from search.comparison.values import NOT_READ, show
from search.comparison.views import axes, notes, tuning
from search.deciding.baselines import LABEL_BUDGETS

LONGEST_LIST = 30
"""With more cells than this and one metric, shots go across the top unasked."""
_RANK_MARKS = {"best": grid.BEST, "tied": grid.TIED, "untested": grid.UNTESTED}

Field = tuple[str, Callable[[int], Entry]]
"""A column's title, and what it shows for a cell."""
Place = dict[str, Any]
"""Values of the axes across the top."""


class Entries:
    """What a table can show of a cell on one metric."""

    def __init__(self, analysis: Analysis, metric: str) -> None:
        self.analysis = analysis
        self.metric = metric
        self.leads = metric == analysis.metric
        self.title = analysis.heading(metric)
        options = analysis.options
        # Further metrics have no column of differences, and a reader would miss their marks on the first.
        stands_by_others = len(analysis.metrics) > 1 and bool(options.for_paper or options.columns)
        self.marks_verdicts = not (self.leads and options.differences) or stands_by_others
        self.estimates = analysis.estimates[metric]
        self.figures = analysis.published.get(metric, {})
        self.numbers = analysis.numbers_by_cell(metric)

    def score(self, cell: int, place: Place | None = None) -> Entry:
        """A cell that stands under several numbers of labels has its rank among the rivals at `place`."""
        estimate, cells = self.estimates[cell], self.analysis.sweep.cells
        budgets = {name: value for name, value in (place or {}).items() if name in LABEL_BUDGETS}
        rank = highest(
            rank
            for host, rank in estimate.ranks.items()
            if all(
                value is None or cells[host].axes[name] in (None, value) for name, value in budgets.items()
            )
        )
        marks = grid.VERDICT_MARKS[estimate.verdict] * self.marks_verdicts
        if self.leads:
            marks = _RANK_MARKS.get(rank or "", "") + marks
            marks += grid.COLLAPSES * bool(self.analysis.judge.collapses(cell))
            marks += grid.UNFINISHED * bool(self.analysis.unfinished[cell])
            marks += grid.FAILURES * bool(self.analysis.failed[cell])
        numbers, score = self.numbers[cell], estimate.score
        style: grid.Style = "best" if rank == "best" else ""
        return Entry(numbers.plain(score.mean), numbers.spread(score.half), marks, style)

    def diff(self, cell: int) -> Entry:
        estimate = self.estimates[cell]
        diff = estimate.diff
        if estimate.verdict is None:
            return Entry("baseline" if cell in self.analysis.references else NOT_READ, style="muted")
        numbers, unit = self.numbers[cell], ""
        if self.analysis.options.percent and not isnan(estimate.percent_scale):
            numbers, unit = wording.Numbers(1, estimate.percent_scale), "%"
        return grid.judged(numbers.signed(diff.mean) + unit, numbers.between(diff.ends), estimate.verdict)

    def verdict(self, cell: int) -> Entry:
        return Entry(self.estimates[cell].verdict or "")

    def n(self, cell: int) -> Entry:
        return Entry(str(self.estimates[cell].score.n))

    def collapses(self, cell: int) -> Entry:
        count = self.analysis.judge.collapses(cell)
        return Entry(f"{count} of {self.analysis.sweep.runs[cell]}" if count else "")

    def sd(self, cell: int) -> Entry:
        return Entry(self.numbers[cell].plain(self.estimates[cell].score.sd))

    def p(self, cell: int) -> Entry:
        estimate = self.estimates[cell]
        if estimate.verdict is None:
            return Entry("")
        return Entry(wording.p_text(estimate.diff.p_value) if estimate.diff.is_tested else "untested")

    def chance(self, cell: int) -> Entry:
        share = self.estimates[cell].prob_improvement
        return Entry("" if isnan(share) else wording.number(share, 2))

    def needed(self, cell: int) -> Entry:
        needed = self.estimates[cell].seeds_needed
        return Entry("" if isnan(needed) else f"{needed:.0f}", style="muted")

    def published(self, cell: int) -> Entry:
        figure = self.figures.get(cell)
        if figure is None:
            return Entry(NOT_READ, style="muted")
        if figure.metric.endswith(CHANGE):
            return Entry(wording.number(figure.value, 1, True) + "%")
        return Entry(self.numbers[cell].plain(figure.value))

    @property
    def has_differences(self) -> bool:
        return self.analysis.options.differences and any(each.verdict for each in self.estimates.values())

    def beside(self, cells: Sequence[int]) -> list[Field]:
        return [("published", self.published)] if self.figures.keys() & set(cells) else []


def page(analysis: Analysis) -> Page:
    entries = [Entries(analysis, metric) for metric in analysis.metrics]
    across = _across(analysis)
    grids = _pivots(analysis, entries, across) if across else [_listing(analysis, entries)]
    front = tuning.front_page(analysis) if len(analysis.sweep.objectives) > 1 else Page([])
    return Page(
        grids + _best_published(analysis) + front.grids,
        notes.notes(analysis, across) + front.notes,
        notes.legend(analysis, grids),
        notes.caption(analysis, has_verdicts=True),
        answer(analysis),
    )


def columns(analysis: Analysis) -> Columns:
    sweep, winners = analysis.sweep, set(analysis.winners)
    on_front = {point.cell for point in analysis.front}
    validation = {m: sweep.cell_means(validation_scores(sweep, m)).tolist() for m in analysis.metrics}
    cells, rows = [], []
    for cell in analysis.shown:
        baseline = int(analysis.baselines.of[cell])
        about = {
            "baseline": None if baseline < 0 else sweep.label(baseline),
            "winner": cell in winners,
            **({"pareto": cell in on_front} if len(sweep.objectives) > 1 else {}),
            "runs": int(sweep.runs[cell]),
            "failed": int(analysis.failed[cell]),
            "collapsed": analysis.judge.collapses(cell),
            "finished": not analysis.unfinished[cell],
            "scored_on": sweep.cells[cell].data.scored_on,
        }
        for metric in analysis.metrics:
            cells.append(cell)
            rows.append(_statistics(analysis, metric, cell) | {"val_mean": validation[metric][cell]} | about)
    return axes.data_columns(analysis, cells, rows)


def _statistics(analysis: Analysis, metric: str, cell: int) -> dict[str, Any]:
    estimate = analysis.estimates[metric][cell]
    score, diff, needed = estimate.score, estimate.diff, estimate.seeds_needed
    row = {
        "metric": metric,
        "n": score.n,
        "mean": score.mean,
        "sd": score.sd,
        "ci_low": score.mean - score.half,
        "ci_high": score.mean + score.half,
        "diff": diff.mean,
        "p_value": diff.p_value,
        "diff_low": diff.ends[0],
        "diff_high": diff.ends[1],
        "diff_percent": diff.mean * estimate.percent_scale,
        "p_raw": diff.p_raw,
        "verdict": estimate.verdict,
        "prob_improvement": estimate.prob_improvement,
        "seeds_needed": None if isnan(needed) else int(needed),
        "rows_needed": None if isnan(rows := estimate.rows_needed) else round(rows),
        "rank": estimate.rank,
    }
    if analysis.sweep.is_sequential:
        row |= {"pairs": estimate.pairs or None, "margin": analysis.sweep.margin(metric) or None}
    if analysis.options.published:
        figure = analysis.published[metric].get(cell)
        row |= dict.fromkeys(["published", "published_diff_percent", "published_in"])
        if figure:
            row["published_diff_percent" if figure.metric.endswith(CHANGE) else "published"] = figure.value
            row["published_in"] = f"{figure.source}, table {figure.table}"
    return row


def _across(analysis: Analysis) -> list[str]:
    options = analysis.options
    if options.columns or options.rows or len(analysis.shown) <= LONGEST_LIST or len(analysis.metrics) > 1:
        return list(options.columns)
    varying = axes.varying(analysis.sweep, analysis.shown)
    return [name for name in LABEL_BUDGETS if name in varying][:1]


def _subject(analysis: Analysis) -> str:
    direction = "higher" if metric_of(analysis.metric).maximize else "lower"
    return f"{analysis.in_title(analysis.metric)}, {direction} is better"


def _listing(analysis: Analysis, entries: Sequence[Entries]) -> Grid:
    sweep, first = analysis.sweep, entries[0]
    names = list(dict.fromkeys([*analysis.options.rows, *axes.varying(sweep, analysis.shown)]))
    cells = axes.in_order(sweep, analysis.shown, names)

    def column(title: str, entry: Callable[[int], Entry], **options: Any) -> Column:
        return Column(title, [entry(cell) for cell in cells], **options)

    values = [column("n", first.n)] * (sweep.is_sequential or len({first.n(cell) for cell in cells}) > 1)
    values += [column(first.title, first.score), column("sd", first.sd, role="detail")]
    collapses = column("collapsed", first.collapses, role="detail")
    values += [collapses] if collapses.text_width else []
    values += [column(*field) for field in first.beside(cells)]
    if first.has_differences:
        values.append(column("vs baseline", first.diff))
        if not sweep.is_sequential:
            values.append(column("p", first.p, role="test"))
        elif not analysis.options.for_paper:  # A paper has the marks, and needs no word for them.
            values.append(column("verdict", first.verdict, numeric=False, role="test"))
        values.append(column("P(better)", first.chance, role="detail"))
        needed = column("n needed", first.needed, role="detail")
        values += [needed] if needed.text_width else []
    for other in entries[1:]:
        values.append(column(other.title, other.score, role="further"))
        values += [column(*field) for field in other.beside(cells)]
        if analysis.options.percent and other.has_differences:
            values.append(column("vs baseline", other.diff, role="further"))
    keys = axes.key_columns(analysis, cells, names)
    return Grid(axes.title(analysis, cells, _subject(analysis)), keys, values, axes.breaks(keys))


def _pivots(analysis: Analysis, entries: Sequence[Entries], across: Sequence[str]) -> list[Grid]:
    """Scores and then differences, for each data set unless the data sets are rows or columns."""
    sweep, options = analysis.sweep, analysis.options
    is_placed = "dataset" in (*options.rows, *across)
    sections = grouped(
        analysis.shown, lambda cell: is_placed or sweep.cells[sweep.cells[cell].origin].dataset
    )
    grids = []
    for cells in sections.values():
        own = [each for each in entries if each.leads or any(each.estimates[c].score.n for c in cells)]
        places = {cell: {name: sweep.cells[cell].axes[name] for name in across} for cell in cells}
        grids.append(_pivot(analysis, places, partial(_score_fields, own, cells), _subject(analysis)))
        if entries[0].has_differences:
            places = {cell: _place_of_difference(analysis, cell, across) for cell in cells}
            subject = "difference from the baseline"
            if options.for_paper and len(own) == 1:
                name = sweep.names.in_sentence if options.percent else analysis.in_title
                subject += f" in {name(analysis.metric)}"
            grids.append(_pivot(analysis, places, partial(_difference_fields, analysis, own), subject))
    return grids


def _score_fields(entries: Sequence[Entries], cells: Sequence[int], place: Place) -> list[Field]:
    fields: list[Field] = []
    for each in entries:
        fields.append((each.title, partial(each.score, place=place)))
        fields += each.beside(cells)
    return fields


def _difference_fields(analysis: Analysis, entries: Sequence[Entries], _: Place) -> list[Field]:
    """A change in per cent has no scale."""
    names, percent = analysis.sweep.names, analysis.options.percent
    return [(names.metric(each.metric) if percent else each.title, each.diff) for each in entries]


def _place_of_difference(analysis: Analysis, cell: int, across: Sequence[str]) -> Place:
    """A cell that does not read an axis was still compared at one value of it: its baseline's."""
    cells, baseline = analysis.sweep.cells, analysis.baselines.of[cell]
    own, other = cells[cell].axes, cells[cell if baseline < 0 else baseline].axes
    return {name: other[name] if own[name] is None else own[name] for name in across}


def _pivot(
    analysis: Analysis, places: dict[int, Place], fields_at: Callable[[Place], list[Field]], subject: str
) -> Grid:
    """A cell that does not read an axis across the top stands under each of its values."""
    sweep, cells = analysis.sweep, list(places)
    across = list(places[cells[0]])
    down = dict.fromkeys([*analysis.options.rows, *axes.varying(sweep, cells)])
    names = [name for name in down if name not in across]
    in_order = axes.in_order(sweep, cells, [*names, *across])
    rows = grouped(in_order, lambda cell: tuple(show(sweep.cells[cell].axes[name]) for name in names))

    def covers(place: Place, other: Place, also: Mapping[str, list[Any]]) -> bool:
        return all(place[name] in (None, other[name]) or other[name] in also.get(name, ()) for name in across)

    def find(row: Sequence[int], wanted: Place) -> int | None:
        return next((c for c in reversed(row) if covers(places[c], wanted, sweep.cells[c].info.also)), None)

    own = ({name: sweep.cells[c].axes[name] for name in across} for c in axes.in_order(sweep, cells, across))
    headings = {analysis.describe(heading): heading for heading in own}
    values = []
    for label, wanted in headings.items():
        if any(covers(wanted, other, {}) and other != wanted for other in headings.values()):
            continue
        under, fields = [find(row, wanted) for row in rows.values()], fields_at(wanted)
        *outer, inner = [{name: value} for name, value in wanted.items() if value is not None] or [{}]
        for name, entry in fields:
            entries = [Entry("") if cell is None else entry(cell) for cell in under]
            if len(fields) > 1:
                values.append(Column(name, entries, above=label))
            else:
                above = ", ".join(map(analysis.describe, outer))
                values.append(Column(analysis.describe(inner), entries, above=above))
    keys = axes.key_columns(analysis, [row[0] for row in rows.values()], names)
    return Grid(axes.title(analysis, cells, subject), keys, values, axes.breaks(keys))


def _best_published(analysis: Analysis) -> list[Grid]:
    """The figures to beat: the best published score for each data set and number of shots."""
    found = []
    for metric in analysis.metrics if analysis.options.published else ():
        figures = best_figures(analysis.sweep, analysis.shown, metric)
        if not figures:
            continue
        numbers = analysis.numbers(metric)
        keys = [
            text_column("dataset", [figure.data for figure in figures]),
            text_column("shots", [figure.shots for figure in figures]),
        ]
        values = [
            number_column(analysis.heading(metric), [numbers.plain(f.value) for f in figures]),
            text_column("by", [figure.arm for figure in figures]),
            text_column("source", [f"{figure.source}, table {figure.table}" for figure in figures]),
        ]
        found.append(Grid(f"Best published {analysis.in_title(metric)}", keys, values))
    return found


def winners_page(analysis: Analysis) -> Page:
    """The cell that the validation rows pick in each group, and what it then scores on the test rows."""
    sweep, objective = analysis.sweep, analysis.sweep.objectives[0]
    names = axes.varying(sweep, analysis.shown)
    cells = axes.in_order(sweep, analysis.winners, names)
    if not cells:
        return Page([], ["No final trial has finished yet."])
    entries = [Entries(analysis, metric) for metric in analysis.metrics]
    means = sweep.cell_means(validation_scores(sweep, objective))
    numbers = analysis.numbers_by_cell(objective)
    texts = [numbers[cell].plain(means[cell]) for cell in cells]
    values = [number_column(f"{analysis.heading(objective)} (validation)", texts)]
    values += [Column(each.title, [each.score(cell) for cell in cells]) for each in entries]
    title = axes.title(analysis, analysis.shown, "winners on validation rows")
    grids = [Grid(title, axes.key_columns(analysis, cells, names), values)]
    told = notes.caption(analysis, has_verdicts=not grids[0].marks.isdisjoint(VERDICT_MARKS.values()))
    return Page(grids, told, notes.legend(analysis, grids), told)


def winners_columns(analysis: Analysis) -> Columns:
    found = columns(analysis)
    cells = [cell for cell in analysis.shown for _ in analysis.metrics]
    kept = [row for row, is_winner in enumerate(found["winner"]) if is_winner]
    best = [analysis.sweep.trial_id(best_seed(analysis.sweep, cells[row])) for row in kept]
    return {name: [values[row] for row in kept] for name, values in found.items()} | {"best_trial": best}
