"""Whether each axis matters, in one line."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from search.comparison.analysis import Analysis
from search.comparison.effects import Effect, Place
from search.comparison.wording import listed
from search.deciding.baselines import ROW_AXES

_QUESTIONS = {
    "without": "Do the loss terms matter?",
    "shots": "Does the number of shots matter?",
    "acquire_labels": "Does the number of acquired labels matter?",
    "acquire": "Does the way of acquiring labels matter?",
    "llm": "Does the language model matter?",
    "examples": "Does the number of examples matter?",
    "index_size": "Does the index size matter?",
    **{axis: f"Does the {axis} matter?" for axis in ("init", "method", "variant", "encoder", "study")},
}


def questions(analysis: Analysis, leaving_out: Collection[str] = ()) -> Iterator[str]:
    for axis, effects in groupby(analysis.effects[analysis.metrics[0]], lambda effect: effect.axis):
        if axis not in leaving_out:
            answer = _answer(analysis, list(effects))
            further = "" if answer.startswith("Yes") else _in_further_metrics(analysis, axis)
            name = analysis.sweep.names.axis(axis)
            yield f"{_QUESTIONS.get(name, f'Does {name} matter?')} {answer}{further}"


def _in_further_metrics(analysis: Analysis, axis: str) -> str:
    moved = [
        analysis.sweep.names.in_sentence(metric)
        for metric in analysis.metrics[1:]
        if any(each.axis == axis and each.verdict in ("better", "worse") for each in analysis.effects[metric])
    ]
    return f" It does change {listed(moved)}." if moved else ""


def _answer(analysis: Analysis, effects: Sequence[Effect]) -> str:
    metric, axis = analysis.metrics[0], effects[0].axis
    numbers, reference = analysis.numbers(metric), analysis.name_of(axis, effects[0].reference)

    def where(place: Place) -> str:
        parts = [
            f"{'on' if name in ROW_AXES else 'at'} {analysis.name_of(name, own)}"
            for name, own in place
            if own
        ]
        return " ".join(parts)

    told = []
    for effect in effects:
        name, average = analysis.name_of(axis, effect.value), effect.average
        if effect.reversal:
            sides = (f"{numbers.signed(own.mean)} {where(place)}" for place, own in effect.reversal.items())
            told.append(f"{name} changes sign ({' but '.join(sides)})")
        elif effect.verdict in ("better", "worse"):
            told.append(f"{name} is {effect.verdict} ({numbers.difference(average)})")
        elif effect.verdict == "equivalent" and (beyond := _beyond_the_margin(analysis, effect)):
            told.append(f"{name} is equivalent on average, but not {listed(list(map(where, beyond)), 3)}")
    untested = [analysis.name_of(axis, each.value) for each in effects if not each.average.is_tested]
    effects = [each for each in effects if each.average.is_tested]
    cause = (
        f"too few {analysis.unit}s"
        + ", or no predictions to tell the test rows' luck" * analysis.sweep.has_data
    )
    if not effects:
        return f"Untested: {cause}."
    rest = f" Untested: {listed(untested, 4)} ({cause})." if untested else ""
    if told:
        return f"Yes: against {reference}, {listed(told, 4)}.{rest}"
    if all(effect.verdict == "equivalent" for effect in effects):
        margin = numbers.size(analysis.sweep.margin(metric))
        names = listed([analysis.name_of(axis, each.value) for each in effects], 4)
        verb = "is" if len(effects) == 1 else "are"
        found = f"average, {names} {verb} within ±{margin} of {reference}."
        return f"On {found}{rest}" if untested else f"No: on {found}"
    bounds = [abs(end) for effect in effects for end in effect.average.ends]
    return f"Not shown either way: an effect of up to {numbers.plain(max(bounds))} is still possible.{rest}"


def _beyond_the_margin(analysis: Analysis, effect: Effect) -> list[Place]:
    margin = analysis.sweep.margin(analysis.metrics[0])
    return [place for place, own in effect.by_place.items() if max(own.ends[0], -own.ends[1]) > margin]
