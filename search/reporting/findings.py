"""What the study found, in sentences. Each claim of a difference is a verdict of the table's."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.caveats import caveats
from search.comparison.sentences import Narrator, advice, questions
from search.comparison.tuning import at_edges
from search.comparison.views import notes, tuning
from search.comparison.wording import counted, listed
from search.deciding.baselines import GROUP_AXES

_VERDICTS = ["better", "worse", "equivalent", "unclear"]


@dataclass(frozen=True)
class Findings:
    results: list[str]
    cautions: list[str]


def find(analysis: Analysis) -> Findings:
    narrator, own = Narrator(analysis, analysis.metric), analysis.without_further_tests()
    results = [*narrator.leaders(), *narrator.verdicts(narrator.baseline, _VERDICTS)]
    if way_on := narrator.way_on():
        results[-1] += f" {way_on}"
    # An average may show what single comparisons left open. Otherwise it would only repeat them.
    answered = [] if narrator.undecided else analysis.baselines.axes
    results += questions(analysis, [*answered, *GROUP_AXES]) if analysis.has_averages else ()
    results += [*_contrasts(analysis), *Narrator(own, own.metric).winners()]
    for metric in analysis.metrics[1:]:
        # A metric with no gain is left to the table, to keep the findings short.
        if any(each.verdict == "better" for each in analysis.estimates[metric].values()):
            results += Narrator(analysis, metric).verdicts("the baseline", _VERDICTS[:2])
    cautions = [*caveats(analysis), *notes.one_tuning(analysis), *advice(analysis), *_noise(analysis)]
    cautions += [*_gaps(own), *_edges(own)]
    return Findings(results if narrator.scored else ["No final trial has finished yet."], cautions)


def _contrasts(analysis: Analysis) -> Iterator[str]:
    """What single ablations and inits show, beyond the baseline's verdicts and their axis's average."""
    metric = analysis.metric
    for axis, along in analysis.contrasts.items():
        told, baselines = _VERDICTS, along.baselines
        if analysis.has_averages:
            averages = {effect.verdict for effect in analysis.effects[metric] if effect.axis == axis}
            told = [verdict for verdict in _VERDICTS[:2] if verdict not in averages]
        untold = [cell for cell in analysis.shown if baselines.of[cell] != analysis.baselines.of[cell]]
        reference = "the whole loss" if baselines.name() == f"{axis}=none" else baselines.name()
        yield from Narrator(along, metric, untold).verdicts(reference, told)


def _edges(analysis: Analysis) -> Iterator[str]:
    sweep = analysis.sweep
    # Cells that share a tuning have the same winner, and count as one.
    chosen = list({(sweep.cells[each[0]].tuner, each[1]): each for each in tuning.chosen(analysis)}.values())
    tuned = Counter(name for _, _, values in chosen for name in values)
    edges: dict[str, Counter[str]] = {}
    for cell, _, values in chosen:
        for name, end in at_edges(sweep, cell, values).items():
            edges.setdefault(name, Counter())[end] += 1
    for name, ends in edges.items():
        where = " and ".join(f"the {end} edge of its range in {count}" for end, count in ends.items())
        yield (
            f"The winning value of {name} sits at {where} of {counted(tuned[name], 'tuning')}. "
            "A wider range may do better."
        )


def _noise(analysis: Analysis) -> Iterator[str]:
    if "joint_nll" not in analysis.metrics:
        return
    estimates = analysis.estimates
    paid = [
        naming.full(analysis.sweep, cell)
        for cell in analysis.shown
        if estimates["joint_nll"][cell].verdict == "better"
        and "worse" in (estimates["nll"][cell].verdict, estimates["accuracy"][cell].verdict)
    ]
    text = "Mere noise lowers the joint NLL, so read it beside NLL and accuracy."
    yield text + (f" One of those is worse than the baseline's for {listed(paid, 4)}." if paid else "")


def _gaps(analysis: Analysis) -> Iterator[str]:
    failed = int(analysis.failed[analysis.shown].sum())
    if failed:
        yield f"{counted(failed, 'trial')} failed. Means leave failures out, which flatters unstable cells."
    unfinished = [naming.full(analysis.sweep, cell) for cell in analysis.shown if analysis.unfinished[cell]]
    if unfinished:
        yield f"Unfinished: {listed(unfinished, 4)}."
