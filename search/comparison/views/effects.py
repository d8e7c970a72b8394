"""A row for each value of each axis: what it changes, averaged over the other axes."""

from typing import Any

from search.comparison import grid
from search.comparison.analysis import Analysis
from search.comparison.caveats import caveats, in_one_field
from search.comparison.effects import Effect
from search.comparison.formats import Columns
from search.comparison.grid import Column, Entry, Grid, Page, text_column
from search.comparison.sentences import questions
from search.comparison.values import describe, show
from search.comparison.views import axes, notes
from search.comparison.wording import Numbers
from search.errors import StudyError


def _check(analysis: Analysis) -> None:
    if analysis.options.percent:
        raise StudyError("effects are absolute differences: they take no --percent")


def page(analysis: Analysis) -> Page:
    _check(analysis)
    metric, *further = analysis.metrics
    found = analysis.effects[metric]
    if not found:
        return Page([], ["No two finished cells differ in one axis alone.", *caveats(analysis)])
    for_paper, names = analysis.options.for_paper, analysis.sweep.names

    def name(axis: str, value: Any) -> str:
        return analysis.name_of(axis, value) if for_paper else names.value(axis, value)

    keys = [
        text_column("axis", [names.axis(each.axis, for_paper) for each in found]),
        text_column("value", [name(each.axis, each.value) for each in found]),
        text_column("reference", [name(each.axis, each.reference) for each in found]),
    ]
    numbers = {name: analysis.numbers(name) for name in analysis.metrics}
    values = [Column(analysis.heading(metric), [_entry(numbers[metric], each) for each in found])]
    if not for_paper:
        values.append(Column("verdict", [Entry(each.verdict) for each in found], numeric=False, role="test"))
    values.append(Column("pairs", [Entry(str(each.pairs)) for each in found], role="detail"))
    if has_places := any(len(each.by_place) > 1 for each in found):
        for title, end in (("lowest", min), ("highest", max)):
            ends = [end(average.mean for average in each.by_place.values()) for each in found]
            values.append(
                Column(title, [Entry(numbers[metric].signed(mean)) for mean in ends], role="detail")
            )
    for other in further:
        by_name = {(each.axis, show(each.value)): each for each in analysis.effects[other]}
        entries = [_entry(numbers[other], by_name.get((each.axis, show(each.value)))) for each in found]
        values.append(Column(analysis.heading(other), entries, role="further"))
    subject = f"effect of each axis on {analysis.in_title(metric)}"
    grids = [Grid(axes.title(analysis, analysis.averaged, subject), keys, values)]
    weights = ", with equal weight on each data set and number of labels" * has_places
    if metric in ("mae", "rmse") and len(analysis.sweep.axes.get("dataset", ())) > 1:
        weights += ". If the data sets' units differ, the largest decides it: choose one with --where"
    rows = " and the test rows" * analysis.sweep.has_data
    told = [
        f"An effect is the mean difference between cells that differ in that axis alone{weights}. The 95% "
        f"intervals count the {analysis.unit}s{rows}, and hold for all the effects at once.",
        *notes.one_tuning(analysis),
        *caveats(analysis),
    ]
    legend = notes.legend(analysis, grids, "the reference")
    return Page(grids, told, legend, told, list(questions(analysis)))


def _entry(numbers: Numbers, effect: Effect | None) -> Entry:
    if effect is None:
        return Entry("")
    average, marks = effect.average, grid.REVERSED * bool(effect.reversal)
    return grid.judged(numbers.signed(average.mean), numbers.between(average.ends), effect.verdict, marks)


def columns(analysis: Analysis) -> Columns:
    _check(analysis)
    rows = [_row(metric, effect) for metric, found in analysis.effects.items() for effect in found]
    limits = [in_one_field(analysis, analysis.averaged)] * len(rows)
    return {name: [row[at] for row in rows] for at, name in enumerate(_COLUMNS)} | {"limits": limits}


_COLUMNS = (
    *("axis", "value", "reference", "metric", "pairs", "n", "effect", "effect_low", "effect_high", "verdict"),
    *("lowest", "highest", "changes_sign", "positive_at", "negative_at"),
)


def _row(metric: str, effect: Effect) -> list[Any]:
    average, means = effect.average, [each.mean for each in effect.by_place.values()]
    turns = [describe(dict(place)) for place in effect.reversal]
    return [
        *(effect.axis, show(effect.value), show(effect.reference), metric, effect.pairs, effect.n),
        *(average.mean, *average.ends, effect.verdict),
        *(min(means), max(means), bool(effect.reversal)),
        *(turns or (None, None)),
    ]
