"""How much each tuned setting mattered, for each method on each data set."""

from math import isnan, nan
from typing import NamedTuple

from search.comparison import wording
from search.comparison.analysis import Analysis
from search.comparison.caveats import caveats, in_one_field
from search.comparison.formats.data import Columns
from search.comparison.grid import Grid, Page, text_column
from search.comparison.importance import FEWEST_TRIALS, Pool, pools
from search.comparison.tuning import tuners
from search.comparison.views import axes

_POOL_AXES = ("dataset", "variant", "method")
_MEANING = (
    "Importance: the share of the variance of a trial's rank in its tuning that the setting predicts, on "
    "held-out trials. A rough guide, which holds only for the ranges that were searched."
)
_TOO_FEW = f"It takes {FEWEST_TRIALS} tuning trials that did not fail."


class _Row(NamedTuple):
    pool: Pool
    setting: str
    share: float


def page(analysis: Analysis) -> Page:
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


def columns(analysis: Analysis) -> Columns:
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
