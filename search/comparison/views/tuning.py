"""The views of the tuning: each cell's winning settings, all trials, what mattered, and the Pareto front."""

from collections.abc import Iterator, Sequence
from math import inf, isnan, nan
from typing import Any, NamedTuple

import numpy as np

from models.metrics.declared import SCALED_NLL
from search.comparison import naming, wording
from search.comparison.analysis import Analysis
from search.comparison.caveats import caveats, in_one_field
from search.comparison.formats import Columns
from search.comparison.grid import BEST, Column, Entry, Grid, Page, number_column, one_line, text_column
from search.comparison.judge import sign
from search.comparison.tuning import (
    FEWEST_TRIALS,
    Choice,
    TriedPoint,
    at_edges,
    candidates,
    choice,
    pooled_tunings,
    tuned_values,
    tuners,
    winning_numbers,
)
from search.comparison.views import axes
from search.errors import StudyError
from search.scheduling.rating import counts_answers
from search.study.spec import SearchSpec

_EDGE_MARKS = {"low": "<", "high": ">"}
_EDGES = "< and > mark a value at the low or the high end of its range: a wider range may do better."
_REPEATS = (
    "Each repeat tunes afresh. Shown is the winner that lies nearest to the other repeats' winners, and in "
    "brackets their range, or how many of them agree."
)
_MOST_TOLD = 6

_SCORES = "The best of many validation scores is partly luck. The final trials say what a winner is worth."
_RATING = (
    "The rating chose{}. It smooths {} over similar candidates, as far as there is noise. "
    "One that collapsed, was pruned or lies far behind has none."
)
_FRONT = "Only those on the Pareto front have a rating."
_PRUNED = "A pruned trial has its score from when it was stopped."

_POOL_AXES = ("dataset", "variant", "method")
_MEANING = (
    "Importance: the share of the variance of a trial's rank in its tuning that the setting predicts, on "
    "held-out trials. A rough guide, which holds only for the ranges that were searched."
)
_TOO_FEW = f"It takes {FEWEST_TRIALS} tuning trials that did not fail."


def settings_page(analysis: Analysis) -> Page:
    """People get a row for each cell, and programs one for each repeat."""
    sweep, found = analysis.sweep, choices(analysis)
    if not found:
        return Page([], ["No cell has a finished final trial with tuned settings."])
    keys = axes.key_columns(analysis, [each.cell for each in found], axes.varying(sweep, analysis.shown))
    edges = [at_edges(sweep, each.cell, each.values) for each in found]
    columns = [
        Column(
            name, [_entry(each, name, edge.get(name, "")) for each, edge in zip(found, edges, strict=True)]
        )
        for name in dict.fromkeys(name for each in found for name in each.values)
    ]
    if is_repeated := any(len(each.by_repeat) > 1 for each in found):
        columns.insert(0, number_column("repeats", (len(each.by_repeat) for each in found)))
    title = axes.title(analysis, analysis.shown, "settings chosen on validation rows")
    told = [*[_REPEATS] * is_repeated, *[_EDGES] * any(edges), *caveats(analysis, analysis.tuned)]
    return Page([Grid(title, keys, columns, axes.breaks(keys))], told, caption=told)


def winners_in_words(analysis: Analysis) -> Iterator[str]:
    """For the end of a run. Of many cells it tells a few, those that win on validation rows first."""
    sweep, found = analysis.sweep, choices(analysis)
    leading = sorted(found, key=lambda each: each.cell not in analysis.winners)[:_MOST_TOLD]
    for each in sorted(leading, key=found.index):
        edges = at_edges(sweep, each.cell, each.values)
        values = ", ".join(
            f"{name}={wording.setting(value)}"
            + (f" ({edges[name]} end of its range)" if name in edges else "")
            for name, value in each.values.items()
        )
        cell = f" for {naming.full(sweep, each.cell)}" * (len(sweep.cells) > 1)
        repeats = f" (typical of {len(each.by_repeat)} repeats)" * (len(each.by_repeat) > 1)
        yield f"Best hyperparameters{cell}{repeats}: {values}"
    if len(found) > len(leading):
        yield f"`episweep best` lists those of all {len(found):,} tuned cells."


def _entry(found: Choice, name: str, edge: str) -> Entry:
    value, spread = found.values.get(name), ""
    others: list[Any] = [values.get(name) for values in found.by_repeat.values()]
    numbers = [other for other in others if type(other) in (int, float)]
    if value in numbers and min(numbers) < max(numbers):
        spread = f"[{wording.setting(min(numbers))}, {wording.setting(max(numbers))}]"
    elif value is not None and len(others) > 1:
        spread = f"[{others.count(value)} of {len(others)}]"
    return Entry(one_line(wording.setting(value)), spread, _EDGE_MARKS.get(edge, ""))


def settings_columns(analysis: Analysis) -> Columns:
    found = chosen(analysis)
    rows = [
        {"repeat": repeat, "at_edge": list(at_edges(analysis.sweep, cell, values)) or None}
        | _fields({}, values)
        for cell, repeat, values in found
    ]
    return axes.data_columns(analysis, [cell for cell, _, _ in found], rows)


def choices(analysis: Analysis) -> list[Choice]:
    sweep = analysis.sweep
    cells = axes.in_order(sweep, analysis.shown, axes.varying(sweep, analysis.shown))
    return [found for cell in cells if (found := choice(sweep, cell))]


def chosen(analysis: Analysis) -> list[tuple[int, int, dict[str, Any]]]:
    """Cell, repeat and tuned values."""
    return [(each.cell, *item) for each in choices(analysis) for item in each.by_repeat.items()]


class _Candidate(NamedTuple):
    point: TriedPoint
    """The score that the tuning goes by comes first."""
    rating: float | None
    values: dict[str, Any]
    is_winner: bool

    @property
    def rank(self) -> tuple[bool, float, bool, bool, float]:
        """Within its tuning, the least comes first."""
        (metric, score), status = next(iter(self.point.scores.items())), self.point.status
        has_none = isnan(score) or status == "failed"
        rated = not self.is_winner, inf if self.rating is None else -self.rating
        return *rated, has_none, status == "pruned", 0 if has_none else -sign(metric) * score


def _candidates(analysis: Analysis) -> list[_Candidate]:
    """The best of each tuning first. A cell that shares another's tuning is shown by that one."""
    sweep = analysis.sweep
    cells = tuners(sweep, analysis.shown)
    places = {cell: at for at, cell in enumerate(axes.in_order(sweep, cells, axes.varying(sweep, cells)))}
    ratings, won = sweep.trials["rating"].to_pylist(), winning_numbers(sweep)
    has_nlls = (
        counts_answers(sweep.tuned_on)
        and np.isfinite(sweep.trial_scores("validation", SCALED_NLL)[sweep.having(stage="tune")]).any()
    )
    found = []
    for point in candidates(sweep, [sweep.tuned_on, *[SCALED_NLL] * bool(has_nlls), *analysis.metrics]):
        if point.cell in places:
            values = tuned_values(sweep, point.cell, point.row)
            is_winner = won.get((point.cell, point.repeat)) == point.number
            found.append(_Candidate(point, ratings[point.row], values, is_winner))
    return sorted(found, key=lambda each: (places[each.point.cell], each.point.repeat, each.rank))


def trials_page(analysis: Analysis) -> Page:
    sweep = analysis.sweep
    found = [each for each in _candidates(analysis) if each.point.seeds or each.point.status != "pending"]
    if not found:
        is_tuned = tuners(sweep, analysis.shown)
        return Page([], ["No tuning trial has ended yet." if is_tuned else "No cell tunes anything."])
    points, winners = [each.point for each in found], [each.point for each in found if each.is_winner]
    cells = [point.cell for point in points]
    keys = axes.key_columns(analysis, cells, axes.varying(sweep, list(set(cells))))
    if sweep.by_repeat[cells].any():
        keys.append(number_column("repeat", (point.repeat for point in points)))
    numbers = [
        Entry(str(each.point.number), "", *((BEST, "best") if each.is_winner else ())) for each in found
    ]
    keys.append(Column("trial", numbers))

    values = []
    for metric in points[0].scores:
        # A few diverged trials must not cost the leaders their decimals.
        plain = analysis.numbers(metric, [point.scores[metric] for point in winners or points[:1]]).plain
        values.append(number_column(analysis.heading(metric), (plain(p.scores[metric]) for p in points)))
    has_pruned = any(point.status == "pruned" for point in points)
    told = [_SCORES, *[_PRUNED] * has_pruned, *caveats(analysis, analysis.tuned)]
    if any(each.rating is not None for each in found):
        texts = ["" if each.rating is None else f"{each.rating:+.2f}" for each in found]
        values.insert(0, number_column("rating", texts))
        read = "the first two scores" if [*points[0].scores][1:2] == [SCALED_NLL] else "the score"
        finalists = " the finalists, and their mean scores the winner"
        told.insert(0, _RATING.format(finalists if sweep.is_rerun.any() else " the winner", read))
        search = SearchSpec.model_construct(**sweep.manifests[0].study.get("search") or {})
        told[1:1] = [_FRONT] * (len(search.objectives(sweep.objectives)) > 1)
    if any(point.seeds > 1 for point in points):
        values.append(number_column("seeds", (point.seeds for point in points)))
    if any(point.status != "ok" for point in points):
        values.append(text_column("status", (point.status for point in points)))
    values += _settings_columns([each.values for each in found])

    breaks = axes.changes([(point.cell, point.repeat) for point in points])
    title = axes.title(analysis, list(set(cells)), "tuning trials on validation rows, best first")
    legend = {BEST: "the winner, which the final trials ran with"} if winners else {}
    return Page([Grid(title, keys, values, breaks)], told, legend, told)


def _settings_columns(rows: Sequence[dict[str, Any]]) -> list[Column]:
    names = dict.fromkeys(name for row in rows for name in row)
    return [number_column(name, (wording.setting(row.get(name)) for row in rows)) for name in names]


def _fields(scores: dict[str, float], tuned: dict[str, Any]) -> dict[str, Any]:
    """For programs."""
    found = {f"val_{metric}": score for metric, score in scores.items()}
    return found | {f"tuned_{name}": value for name, value in tuned.items()}


def trials_columns(analysis: Analysis) -> Columns:
    found = _candidates(analysis)
    rows = [
        {"repeat": point.repeat, "number": point.number, "winner": is_winner, "status": point.status}
        | {"rating": rating, "seeds": point.seeds, "trial_id": analysis.sweep.trial_id(point.row)}
        | _fields(point.scores, values)
        for point, rating, values, is_winner in found
    ]
    return axes.data_columns(analysis, [each.point.cell for each in found], rows)


class _Importance(NamedTuple):
    cells: list[int]
    setting: str
    share: float
    trials: int


def _importances(analysis: Analysis) -> list[_Importance]:
    """For each method on each data set."""
    sweep, rows = analysis.sweep, []
    for pooled in pooled_tunings(sweep, tuners(sweep, analysis.shown)):
        shares, trials = pooled.shares(sweep), len(pooled.points)
        own = [_Importance(pooled.cells, name, shares.get(name, nan), trials) for name in pooled.names]
        rows += sorted(own, key=lambda row: 1 if isnan(row.share) else -row.share)
    return rows


def importance_page(analysis: Analysis) -> Page:
    sweep, rows = analysis.sweep, _importances(analysis)
    if not any(row.trials for row in rows):
        return Page([], ["No tuning trial has finished yet." if rows else "No cell tunes anything."])
    cells = [row.cells[0] for row in rows]
    names = [name for name in axes.varying(sweep, cells) if name in _POOL_AXES]
    keys = [*axes.key_columns(analysis, cells, names), text_column("setting", (row.setting for row in rows))]
    digits = 2 if analysis.options.digits is None else analysis.options.digits
    values = [
        number_column("importance", (wording.number(row.share, digits) for row in rows)),
        number_column("trials", (f"{row.trials:,}" for row in rows)),
    ]
    subject = f"importance of the tuned settings for {sweep.names.in_sentence(sweep.tuned_on)}"
    title = axes.title(analysis, tuners(sweep, analysis.shown), subject)
    has_too_few = any(row.trials < FEWEST_TRIALS for row in rows)
    told = [_MEANING, *[_TOO_FEW] * has_too_few, *caveats(analysis, analysis.tuned)]
    return Page([Grid(title, keys, values, axes.changes(cells))], told, caption=told)


def importance_columns(analysis: Analysis) -> Columns:
    sweep, rows = analysis.sweep, _importances(analysis)
    names = [name for name in sweep.axes if name in _POOL_AXES]
    return {name: [sweep.cells[row.cells[0]].axes[name] for row in rows] for name in names} | {
        "setting": [row.setting for row in rows],
        "importance": [row.share for row in rows],
        "trials": [row.trials for row in rows],
        "limits": [in_one_field(analysis, row.cells) for row in rows],
    }


def pareto_page(analysis: Analysis) -> Page:
    found = front_page(analysis)
    told = [*found.notes, *caveats(analysis)]
    return Page(found.grids, told, caption=told)


def front_page(analysis: Analysis) -> Page:
    """Without the caveats, for a page that has them already."""
    sweep, front = analysis.sweep, _front(analysis)
    if not front:
        return Page([], ["No trial has finished yet, so there is no Pareto front."])
    values = []
    for metric in front[0].scores:
        scores = [point.scores[metric] for point in front]
        values.append(
            number_column(analysis.heading(metric), map(analysis.numbers(metric, scores).plain, scores))
        )
    values += _settings_columns([tuned_values(sweep, point.cell, point.row) for point in front])
    keys = axes.key_columns(analysis, [point.cell for point in front], axes.varying(sweep, analysis.shown))
    title = axes.title(analysis, analysis.shown, "Pareto front on validation rows")
    objectives = wording.listed([sweep.names.in_sentence(metric) for metric in sweep.objectives])
    note = f"Pareto front: settings that no others tried on the same data beat on {objectives} at once."
    return Page([Grid(title, keys, values, axes.breaks(keys))], [note])


def pareto_columns(analysis: Analysis) -> Columns:
    front = _front(analysis)
    rows = [
        {"repeat": point.repeat, "number": point.number}
        | _fields(point.scores, tuned_values(analysis.sweep, point.cell, point.row))
        for point in front
    ]
    return axes.data_columns(analysis, [point.cell for point in front], rows)


def _front(analysis: Analysis) -> list[TriedPoint]:
    if len(analysis.sweep.objectives) < 2:
        raise StudyError(
            "the study has one objective, so it has no Pareto front; list several under `metric`"
        )
    return analysis.front
