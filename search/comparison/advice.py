"""What would settle the comparisons that a table leaves unclear."""

from collections.abc import Iterator, Sequence
from math import inf, isinf, isnan, log10
from statistics import median_high

from models.metrics.declared import metric_of
from search.comparison.analysis import Analysis
from search.comparison.estimates import Estimate
from search.comparison.wording import counted, roughly
from search.deciding.difference import MOST_DRAWS, Difference


def advice(analysis: Analysis) -> Iterator[str]:
    """Under `decide`, the answer gives it."""
    if analysis.sweep.is_sequential:
        return
    estimates = analysis.estimates[analysis.metrics[0]].values()
    if max(estimate.score.n for estimate in estimates) == 1:
        unit = analysis.unit
        yield (
            f"One {unit} is too few to test any difference, however wide: no interval here counts how "
            f"{unit}s vary." + " Run at least 3, and better 6." * (not analysis.is_tuned_once)
        )
    unclear = [each for each in estimates if each.verdict == "unclear" and each.diff.is_tested]
    example = f"`decide: {{margin: {_usual_margin(analysis)}}}`"
    if analysis.is_tuned_once and any(each.verdict for each in estimates):
        yield (
            f"To compare the methods, add {example}, with the smallest difference that matters to you. "
            "It repeats the tuning and testing until each comparison has a verdict."
        )
    else:
        yield from _more_units(analysis.unit, [each for each in unclear if not each.diff.lacks_rows], example)
    yield from more_rows([each.diff for each in unclear if each.diff.lacks_rows], 0, analysis.unit)


def _usual_margin(analysis: Analysis) -> str:
    """A few per cent of the scores, where those can be in any unit."""
    metric = analysis.metrics[0]
    sizes = [abs(each.score.mean) for each in analysis.estimates[metric].values() if abs(each.score.mean) > 0]
    if isinf(metric_of(metric).span) and sizes:
        return analysis.numbers(metric).size(10.0 ** round(log10(median_high(sizes) / 50)))
    return "0.01"


def more_rows(short: Sequence[Difference], just_named: int, unit: str) -> Iterator[str]:
    """`just_named` counts the comparisons that the sentence before this one names."""
    if not short:
        return
    which = counted(len(short), "comparison")
    if just_named:
        which = f"{len(short)} of these" if len(short) < just_named else "these" if len(short) > 1 else "this"
    have = " to ".join(dict.fromkeys(f"{end(d.evidence.test_rows for d in short):,}" for end in (min, max)))
    needed = [inf if isnan(each.rows_needed) else each.rows_needed for each in short]
    need = " to ".join(dict.fromkeys(roughly(end(needed)) for end in (min, max))).replace("to about", "to")
    yield f"More {unit}s cannot settle {which} on {have} test rows: that takes {need}."


def _more_units(unit: str, unclear: Sequence[Estimate], example: str) -> Iterator[str]:
    needed = [int(each.seeds_needed) for each in unclear if not isnan(each.seeds_needed)]
    cells = counted(len(unclear), "cell")
    if needed:
        settled = sum(n <= median_high(needed) for n in needed)
        some = "that" if settled == len(unclear) else f"{settled} of them"
        yield (
            f"Too few {unit}s to tell {cells} from the baseline. About {median_high(needed)} would settle "
            f"{some}, if the gaps seen are real. Adding {unit}s until a verdict appears gives false ones: "
            f"{example} adds them safely."
        )
    elif unclear:
        yield (
            f"Even {MOST_DRAWS:,} {unit}s would not tell {cells} from the baseline. {example} can show "
            "that a difference is too small to matter."
        )
