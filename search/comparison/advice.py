"""What would settle the comparisons that a table leaves unclear."""

from collections.abc import Iterator, Sequence
from math import isnan
from statistics import median_high

from models.metrics.declared import metric_of
from search.comparison.analysis import Analysis
from search.comparison.estimates import Estimate
from search.comparison.statistics import MOST_SEEDS
from search.comparison.wording import counted

_EXAMPLE = "`decide: {margin: 0.01}`"


def advice(analysis: Analysis) -> Iterator[str]:
    estimates = analysis.estimates[analysis.metrics[0]]
    unclear = {cell: each for cell, each in estimates.items() if each.verdict == "unclear"}
    if analysis.sweep.is_sequential:
        yield from _more_rows(analysis, [cell for cell, each in unclear.items() if each.diff.counts_rows])
        return
    if max(estimate.score.n for estimate in estimates.values()) == 1:
        unit = analysis.unit
        yield (
            f"One {unit} is too few to test any difference, however wide: no interval here counts how "
            f"{unit}s vary." + " Run at least 3, and better 6." * (not analysis.is_tuned_once)
        )
    tested = {cell: each for cell, each in unclear.items() if each.diff.n > 1}
    beyond = [cell for cell, each in tested.items() if _needs_rows(analysis, cell, each)]
    if analysis.is_tuned_once and any(each.verdict for each in estimates.values()):
        yield (
            f"To compare the methods, add {_EXAMPLE}, with the smallest difference that matters to you. "
            "It repeats the tuning and testing until each comparison has a verdict."
        )
    else:
        yield from _more_units(analysis.unit, [each for cell, each in tested.items() if cell not in beyond])
    yield from _more_rows(analysis, beyond)


def _needs_rows(analysis: Analysis, cell: int, estimate: Estimate) -> bool:
    """Other test rows could well reverse a gap within two of their standard errors, or of under two rows."""
    diff, is_share = estimate.diff, metric_of(analysis.metrics[0]).span == 1
    return (
        diff.counts_rows
        or abs(diff.mean) < 2 * diff.rows_error
        or (is_share and abs(diff.mean) < 2 / _test_rows(analysis, cell))
    )


def _test_rows(analysis: Analysis, cell: int) -> int:
    """Of all its folds."""
    return int(analysis.sweep.test_rows[cell]) * analysis.sweep.cells[cell].data.folds


def _more_rows(analysis: Analysis, cells: Sequence[int]) -> Iterator[str]:
    if cells:
        counts = [_test_rows(analysis, cell) for cell in cells]
        rows = " to ".join(dict.fromkeys(f"{end(counts):,}" for end in (min, max)))
        yield (
            f"More test rows are needed to tell {counted(len(cells), 'cell')} from the baseline: "
            f"with {rows}, no number of {analysis.unit}s can show so small a gap."
        )


def _more_units(unit: str, unclear: Sequence[Estimate]) -> Iterator[str]:
    needed = [int(each.seeds_needed) for each in unclear if not isnan(each.seeds_needed)]
    cells = counted(len(unclear), "cell")
    if needed:
        settled = sum(n <= median_high(needed) for n in needed)
        some = "that" if settled == len(unclear) else f"{settled} of them"
        yield (
            f"Too few {unit}s to tell {cells} from the baseline. About {median_high(needed)} would settle "
            f"{some}, if the gaps seen are real. Adding {unit}s until a verdict appears gives false ones: "
            f"{_EXAMPLE} adds them safely."
        )
    elif unclear:
        yield (
            f"Even {MOST_SEEDS:,} {unit}s would not tell {cells} from the baseline. {_EXAMPLE} can show "
            "that a difference is too small to matter."
        )
