"""The views of the tuning: each cell's winning settings, all trials, what mattered, and the Pareto front."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, isnan, nan
from typing import Any, NamedTuple

import numpy as np

from models.metrics.declared import SCALED_NLL
from search.comparison import naming, wording
from search.comparison.analysis import Analysis
from search.comparison.caveats import caveats, in_one_field
from search.comparison.formats import Columns
from search.comparison.grid import BEST, Column, Entry, Grid, Page, one_line, text_column
from search.comparison.judge import sign
from search.comparison.tuning import (
    FEWEST_TRIALS,
    Choice,
    Pool,
    at_edges,
    candidates,
    choice,
    pools,
    tuned_values,
    tuners,
    winning_numbers,
)
from search.comparison.values import NOT_READ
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
        columns.insert(0, text_column("repeats", [str(len(each.by_repeat)) for each in found], numeric=True))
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
        | {f"tuned_{name}": value for name, value in values.items()}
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


@dataclass(frozen=True)
class Row:
    """One candidate. Its fields are those of `Points`."""

    cell: int
    repeat: int
    number: int
    status: str
    seeds: int
    scores: dict[str, float]
    """The one that the tuning goes by comes first."""
    rating: float | None
    values: dict[str, Any]
    is_winner: bool
    trial_id: str

    @property
    def rank(self) -> tuple[bool, float, bool, bool, float]:
        """Within its tuning, the least comes first."""
        metric, score = next(iter(self.scores.items()))
        has_none = isnan(score) or self.status == "failed"
        rated = not self.is_winner, inf if self.rating is None else -self.rating
        return *rated, has_none, self.status == "pruned", 0 if has_none else -sign(metric) * score


def rows(analysis: Analysis) -> list[Row]:
    """A cell that shares another's tuning is shown by that one."""
    sweep = analysis.sweep
    cells = tuners(sweep, analysis.shown)
    places = {
        cell: place for place, cell in enumerate(axes.in_order(sweep, cells, axes.varying(sweep, cells)))
    }
    ratings, won = sweep.trials["rating"].to_pylist(), winning_numbers(sweep)
    has_nlls = (
        counts_answers(sweep.tuned_on)
        and np.isfinite(sweep.trial_scores("validation", SCALED_NLL)[sweep.having(stage="tune")]).any()
    )
    points = candidates(sweep, [sweep.tuned_on, *[SCALED_NLL] * bool(has_nlls), *analysis.metrics])
    keys = zip(points.cell.tolist(), points.repeat.tolist(), points.number.tolist(), strict=True)
    found = [
        Row(
            cell,
            repeat,
            number,
            status=str(points.status[point]),
            seeds=int(points.seeds[point]),
            scores={metric: float(scores[point]) for metric, scores in points.scores.items()},
            rating=ratings[points.row[point]],
            values=tuned_values(sweep, cell, points.row[point]),
            is_winner=won.get((cell, repeat)) == number,
            trial_id=sweep.trial_id(points.row[point]),
        )
        for point, (cell, repeat, number) in enumerate(keys)
        if cell in places
    ]
    return sorted(found, key=lambda row: (places[row.cell], row.repeat, row.rank))


def trials_page(analysis: Analysis) -> Page:
    sweep, found = analysis.sweep, [row for row in rows(analysis) if row.seeds or row.status != "pending"]
    if not found:
        is_tuned = tuners(sweep, analysis.shown)
        return Page([], ["No tuning trial has ended yet." if is_tuned else "No cell tunes anything."])
    cells = [row.cell for row in found]
    keys = axes.key_columns(analysis, cells, axes.varying(sweep, list(set(cells))))
    if sweep.by_repeat[cells].any():
        keys.append(text_column("repeat", [str(row.repeat) for row in found], numeric=True))
    numbers = [Entry(str(row.number), "", *((BEST, "best") if row.is_winner else ())) for row in found]
    keys.append(Column("trial", numbers))

    values = [_score_column(analysis, found, metric) for metric in found[0].scores]
    told = [
        _SCORES,
        *[_PRUNED] * any(row.status == "pruned" for row in found),
        *caveats(analysis, analysis.tuned),
    ]
    if any(row.rating is not None for row in found):
        texts = ["" if row.rating is None else f"{row.rating:+.2f}" for row in found]
        values.insert(0, text_column("rating", texts, numeric=True))
        read = "the first two scores" if [*found[0].scores][1:2] == [SCALED_NLL] else "the score"
        finalists = " the finalists, and their mean scores the winner"
        told.insert(0, _RATING.format(finalists if sweep.is_rerun.any() else " the winner", read))
        search = SearchSpec.model_construct(**sweep.manifests[0].study.get("search") or {})
        told[1:1] = [_FRONT] * (len(search.objectives(sweep.objectives)) > 1)
    if any(row.seeds > 1 for row in found):
        values.append(text_column("seeds", [str(row.seeds) for row in found], numeric=True))
    if any(row.status != "ok" for row in found):
        values.append(text_column("status", [row.status for row in found]))
    for name in dict.fromkeys(name for row in found for name in row.values):
        values.append(
            text_column(name, [wording.setting(row.values.get(name)) for row in found], numeric=True)
        )

    tunings = [(row.cell, row.repeat) for row in found]
    breaks = frozenset(at for at in range(1, len(found)) if tunings[at] != tunings[at - 1])
    title = axes.title(analysis, list(set(cells)), "tuning trials on validation rows, best first")
    legend = (
        {BEST: "the winner, which the final trials ran with"} if any(row.is_winner for row in found) else {}
    )
    return Page([Grid(title, keys, values, breaks)], told, legend, told)


def _score_column(analysis: Analysis, found: list[Row], metric: str) -> Column:
    """A few diverged trials must not cost the leaders their decimals."""
    numbers = analysis.numbers(
        metric, [row.scores[metric] for row in found if row.is_winner] or [found[0].scores[metric]]
    )
    texts = [numbers.plain(row.scores[metric]) for row in found]
    return text_column(analysis.heading(metric), texts, numeric=True)


def trials_columns(analysis: Analysis) -> Columns:
    found = rows(analysis)
    fields = [
        {"repeat": row.repeat, "number": row.number, "winner": row.is_winner, "status": row.status}
        | {"rating": row.rating, "seeds": row.seeds, "trial_id": row.trial_id}
        | {f"val_{metric}": score for metric, score in row.scores.items()}
        | {f"tuned_{name}": value for name, value in row.values.items()}
        for row in found
    ]
    return axes.data_columns(analysis, [row.cell for row in found], fields)


class _Row(NamedTuple):
    pool: Pool
    setting: str
    share: float


def importance_page(analysis: Analysis) -> Page:
    sweep, rows = analysis.sweep, _rows(analysis)
    if not any(row.pool.trials for row in rows):
        return Page([], ["No tuning trial has finished yet." if rows else "No cell tunes anything."])
    cells = [row.pool.cells[0] for row in rows]
    keys = axes.key_columns(
        analysis, cells, [name for name in axes.varying(sweep, cells) if name in _POOL_AXES]
    )
    keys.append(text_column("setting", [row.setting for row in rows]))
    digits = 2 if analysis.options.digits is None else analysis.options.digits
    values = [
        text_column("importance", [wording.number(row.share, digits) for row in rows], numeric=True),
        text_column("trials", [f"{row.pool.trials:,}" for row in rows], numeric=True),
    ]
    breaks = frozenset(at for at in range(1, len(rows)) if cells[at] != cells[at - 1])
    subject = f"importance of the tuned settings for {sweep.names.in_sentence(sweep.tuned_on)}"
    title = axes.title(analysis, tuners(sweep, analysis.shown), subject)
    has_too_few = any(row.pool.trials < FEWEST_TRIALS for row in rows)
    told = [_MEANING, *[_TOO_FEW] * has_too_few, *caveats(analysis, analysis.tuned)]
    return Page([Grid(title, keys, values, breaks)], told, caption=told)


def importance_columns(analysis: Analysis) -> Columns:
    sweep, rows = analysis.sweep, _rows(analysis)
    names = [name for name in sweep.axes if name in _POOL_AXES]
    return {name: [sweep.cells[row.pool.cells[0]].axes[name] for row in rows] for name in names} | {
        "setting": [row.setting for row in rows],
        "importance": [row.share for row in rows],
        "trials": [row.pool.trials for row in rows],
        "limits": [in_one_field(analysis, row.pool.cells) for row in rows],
    }


def _rows(analysis: Analysis) -> list[_Row]:
    rows = []
    for pool in pools(analysis.sweep, tuners(analysis.sweep, analysis.shown)):
        shares = pool.shares()
        own = [_Row(pool, name, shares.get(name, nan)) for name in pool.names]
        rows += sorted(own, key=lambda row: 1 if isnan(row.share) else -row.share)
    return rows


def pareto_page(analysis: Analysis) -> Page:
    found = front_page(analysis)
    told = [*found.notes, *caveats(analysis)]
    return Page(found.grids, told, caption=told)


def front_page(analysis: Analysis) -> Page:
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


def pareto_columns(analysis: Analysis) -> Columns:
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
