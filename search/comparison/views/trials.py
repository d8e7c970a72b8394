"""Every candidate that the tunings tried, the best of each tuning first."""

from dataclasses import dataclass
from math import inf, isnan
from typing import Any

import numpy as np

from models.metrics.declared import SCALED_NLL
from search.comparison import wording
from search.comparison.analysis import Analysis
from search.comparison.caveats import caveats
from search.comparison.formats.data import Columns
from search.comparison.grid import BEST, Column, Entry, Grid, Page, text_column
from search.comparison.judge import sign
from search.comparison.tuning import candidates, tuned_values, tuners, winning_numbers
from search.comparison.views import axes
from search.scheduling.rating import counts_answers
from search.study.spec import SearchSpec

_SCORES = "The best of many validation scores is partly luck. The final trials say what a winner is worth."
_RATING = (
    "The rating chose{}. It smooths {} over similar candidates, as far as there is noise. "
    "One that collapsed, was pruned or lies far behind has none."
)
_FRONT = "Only those on the Pareto front have a rating."
_PRUNED = "A pruned trial has its score from when it was stopped."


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


def page(analysis: Analysis) -> Page:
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


def columns(analysis: Analysis) -> Columns:
    found = rows(analysis)
    fields = [
        {"repeat": row.repeat, "number": row.number, "winner": row.is_winner, "status": row.status}
        | {"rating": row.rating, "seeds": row.seeds, "trial_id": row.trial_id}
        | {f"val_{metric}": score for metric, score in row.scores.items()}
        | {f"tuned_{name}": value for name, value in row.values.items()}
        for row in found
    ]
    return axes.data_columns(analysis, [row.cell for row in found], fields)
