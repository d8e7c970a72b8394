"""A table's answer in sentences: its verdicts and ranks, which axes matter, and what would settle more."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from math import inf, isinf, isnan, log10
from statistics import median_high
from typing import get_args

from models.metrics.declared import metric_of
from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.effects import Effect, Place
from search.comparison.estimates import Estimate, Rank, nearness
from search.comparison.sweep import grouped
from search.comparison.wording import Numbers, counted, listed, roughly
from search.deciding.baselines import GROUP_AXES, LABEL_BUDGETS, ROW_AXES
from search.deciding.difference import MOST_DRAWS, Difference

_MOST_SENTENCES = 6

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


def answer(analysis: Analysis) -> list[str]:
    """What a table of scores ends with: its verdicts, or the scores where nothing is compared."""
    narrator = Narrator(analysis, analysis.metric)
    found = list(narrator.decided())
    if analysis.sweep.is_sequential:
        found += questions(analysis, leaving_out=[*analysis.baselines.axes, *GROUP_AXES])
    return found or list(narrator.leaders())


class Narrator:
    def __init__(self, analysis: Analysis, metric: str, among: Iterable[int] | None = None) -> None:
        """It tells the verdicts of the cells in `among`, or else of all that are shown."""
        self.analysis = analysis
        self.sweep = sweep = analysis.sweep
        self.metric = sweep.names.in_sentence(metric)
        self.estimates = analysis.estimates[metric]
        self.numbers = analysis.numbers_by_cell(metric)
        self._best = (
            f"best {self.metric}, on shared repeats," if sweep.is_sequential else f"best mean {self.metric}"
        )
        self.margin, self.near = map(
            analysis.numbers(metric).size, (sweep.margin(metric), nearness(sweep, metric))
        )
        self.baseline = f"the baseline ({analysis.baselines.name(analysis.describe)})"
        self.scored = [cell for cell in analysis.shown if self.estimates[cell].score.n]
        self.compared = [
            cell for cell in (analysis.shown if among is None else among) if analysis.baselines.of[cell] >= 0
        ]
        self.undecided = self._judged("unclear")

    def leaders(self) -> Iterator[str]:
        rivals = {host: cells for host, cells in self.sweep.rivals(self.scored).items() if len(cells) > 1}
        if not rivals and self.scored:
            scores = [f"{self._score(c)} for {naming.full(self.sweep, c)}" for c in self.scored]
            yield f"The {self.metric} is {listed(scores)}."
        elif len(rivals) <= _MOST_SENTENCES:
            yield from (self._leader(host, cells) for host, cells in rivals.items())
        else:
            for hosts in self.sweep.by_dataset(rivals):
                best = [(cell, host) for host in hosts for cell in self._ranked(host, rivals[host], "best")]
                where = naming.named(self.sweep, hosts[0], ROW_AXES)
                alone = sum(len(self._ranked(host, rivals[host], *get_args(Rank))) == 1 for host in hosts)
                tested = any(not self._ranked(host, rivals[host], "untested") for host in hosts)
                yield (
                    f"{f'On {where}, the' if where else 'The'} {self._best} belongs to "
                    f"{listed(self._placed(best, LABEL_BUDGETS))}. "
                ) + (
                    f"The leader is significantly better than all its rivals in {alone} of these "
                    f"{counted(len(hosts), 'case')}."
                    if tested
                    else "No leader was tested against all its rivals."
                )

    def decided(self) -> Iterator[str]:
        """The verdicts, as lines that are read together."""
        if not self.compared:
            return
        share = f"{len(self.compared) - len(self.undecided)} of {counted(len(self.compared), 'comparison')}"
        yield f"Decided: {share} with {self.baseline}, in {self.metric}."
        for verdict in ("better", "worse"):
            if cells := self._judged(verdict):
                yield f"{verdict.capitalize()}: {listed(self._gains(cells))}."
        if cells := self._judged("equivalent"):
            yield f"Equivalent, within ±{self.margin}: {listed(self._by_arm(cells))}."
        if self.undecided:
            yield f"Undecided: {listed(self._by_arm(self.undecided))}. {self.way_on()}".rstrip()

    def verdicts(self, reference: str, told: Sequence[str]) -> Iterator[str]:
        """The `told` verdicts against `reference`, as sentences that each stand alone."""
        relations = {
            "better": "better than",
            "worse": "worse than",
            "equivalent": f"within ±{self.margin} of",
            "unclear": "shown neither to differ from nor to equal",
        }
        for verdict in told:
            if cells := self._judged(verdict):
                share = f"{len(cells)} of {counted(len(self.compared), 'comparison')}"
                arms = self._gains(cells) if verdict in ("better", "worse") else self._by_arm(cells)
                claim = f"The {self.metric} is {relations[verdict]} that of {reference}"
                yield f"{claim} in {share}: {listed(arms)}."

    def way_on(self) -> str:
        """What would settle the undecided comparisons of a study with `decide`."""
        decide, looks, undecided = self.sweep.manifests[0].decide, self.analysis.looks, self.undecided
        if not (self.sweep.is_sequential and undecided):
            return ""
        if decide is None or not looks or not self.sweep.margin(self.analysis.metric):
            return "The repeats were not run to settle these."
        steps, short_of_rows = [], []
        for cell in undecided:
            diff = self.estimates[cell].diff
            if cell not in looks:
                steps.append("No repeats are added for a further test set.")
            elif looks[cell].gave_up:
                steps.append("Some were given up, since most of their repeats failed: see `episweep status`.")
            elif looks[cell].next:
                steps.append("The study has more rounds to run.")
            elif diff.lacks_rows:
                short_of_rows.append(diff)
            elif diff.is_tested:
                steps.append(f"Raise decide.most from {decide.most} to go on.")
        return " ".join([*_more_rows(short_of_rows, len(undecided), "repeat"), *dict.fromkeys(steps)])

    def winners(self) -> Iterator[str]:
        rivals = self.analysis.rivals
        won = [(cell, host) for host, cell in self.analysis.winner_among.items() if len(rivals[host]) > 1]
        if won:
            yield f"Choosing on validation rows alone picks {listed(self._placed(won, GROUP_AXES))}."

    def _judged(self, verdict: str) -> list[int]:
        return [cell for cell in self.compared if (self.estimates[cell].verdict or "unclear") == verdict]

    def _leader(self, host: int, rivals: Sequence[int]) -> str:
        best = self._ranked(host, rivals, "best")[0]
        lists = {
            what: [naming.arm(self.sweep, cell) for cell in self._ranked(host, rivals, rank) if cell != best]
            for what, rank in [
                ("is level with", "best"),
                (f"is shown to be within {self.near} of", "tied"),
                ("is undecided against", "unclear"),
                ("was not tested against", "untested"),
            ]
        }
        opening = f"{self._where([host])}, the".removeprefix(",").strip()
        text = f"{opening[0].upper()}{opening[1:]} {self._best} is {self._score(best)}"
        text += f" ({naming.arm(self.sweep, best)})"
        if not any(lists.values()):
            return f"{text}, ahead of {'its rival' if len(rivals) == 2 else 'every rival'}."
        if len(self._ranked(host, rivals, "unclear")) == len(rivals) - 1 > 1:
            return f"{text}, but it is undecided against all {len(rivals) - 1} rivals."
        return " ".join(
            [f"{text}.", *(f"It {what} {listed(arms, 4)}." for what, arms in lists.items() if arms)]
        )

    def _ranked(self, host: int, rivals: Sequence[int], *ranks: str) -> list[int]:
        return [cell for cell in rivals if self.estimates[cell].ranks[host] in ranks]

    def _arms(self, cells: Sequence[int]) -> dict[str, list[int]]:
        """These cells by name. A method stands for its several arms in a group, if all of them are there."""
        sweep = self.sweep
        kinds = {cell: (naming.kind(sweep, cell), sweep.cells[cell].group) for cell in self.analysis.shown}
        among, in_all = Counter(kinds[cell] for cell in cells), Counter(kinds.values())

        def name(cell: int) -> str:
            is_whole = kinds[cell][0] and among[kinds[cell]] == in_all[kinds[cell]] > 1
            return f"every {kinds[cell][0]}" if is_whole else naming.arm(sweep, cell)

        return grouped(cells, name)

    def _where(self, cells: Sequence[int], axes: Sequence[str] = GROUP_AXES) -> str:
        """Such as ` at 5 and 10 shots on emotion`. Empty when the study has one group."""
        parts = []
        for members in self.sweep.by_dataset(cells):
            places = list(dict.fromkeys(filter(None, map(self.sweep.budget, members))))
            units = {place.partition(" ")[2].removesuffix("s") for place in places}
            if len(units) == 1 and all(place[0].isdigit() for place in places):
                places = [*(place.partition(" ")[0] for place in places[:-1]), places[-1]]
            dataset = naming.named(self.sweep, members[0], ROW_AXES if "dataset" in axes else [])
            parts.append((f" at {listed(places)}" if places else "") + (f" on {dataset}" if dataset else ""))
        return " and".join(parts) if len(parts) < 3 else f" in {len(cells)} cases"

    def _by_arm(self, cells: Sequence[int]) -> list[str]:
        return [f"{arm}{self._where(found)}" for arm, found in self._arms(cells).items()]

    def _placed(self, pairs: Sequence[tuple[int, int]], axes: Sequence[str]) -> list[str]:
        """Names the first cell of each pair, at the data set and labels of the second."""
        arms = grouped(pairs, lambda pair: naming.arm(self.sweep, pair[0]))
        return [f"{arm}{self._where([host for _, host in own], axes)}" for arm, own in arms.items()]

    def _gains(self, cells: Sequence[int]) -> list[str]:
        texts = []
        for arm, found in self._arms(cells).items():
            by_size = sorted(found, key=lambda cell: abs(self.estimates[cell].diff.mean))
            ends = [(self.numbers[cell], self.estimates[cell].diff) for cell in (by_size[0], by_size[-1])]
            size = " to ".join(dict.fromkeys(numbers.signed(diff.mean) for numbers, diff in ends))
            if len(found) == 1:
                size = Numbers.difference(*ends[0])
            texts.append(f"{arm}{self._where(found)} ({size})")
        return texts

    def _score(self, cell: int) -> str:
        numbers, score = self.numbers[cell], self.estimates[cell].score
        return f"{numbers.plain(score.mean)} {numbers.spread(score.half)}".rstrip()


def questions(analysis: Analysis, leaving_out: Collection[str] = ()) -> Iterator[str]:
    """Whether each axis matters, in one line."""
    for axis, effects in groupby(analysis.effects[analysis.metric], lambda effect: effect.axis):
        if axis not in leaving_out:
            answer = _whether_it_matters(analysis, list(effects))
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


def _whether_it_matters(analysis: Analysis, effects: Sequence[Effect]) -> str:
    metric, axis = analysis.metric, effects[0].axis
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
    margin = analysis.sweep.margin(analysis.metric)
    return [place for place, own in effect.by_place.items() if max(own.ends[0], -own.ends[1]) > margin]


def advice(analysis: Analysis) -> Iterator[str]:
    """What would settle the comparisons that are unclear. Under `decide`, the answer gives it."""
    if analysis.sweep.is_sequential:
        return
    estimates = analysis.leading.values()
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
    yield from _more_rows([each.diff for each in unclear if each.diff.lacks_rows], 0, analysis.unit)


def _usual_margin(analysis: Analysis) -> str:
    """A few per cent of the scores, where those can be in any unit."""
    metric = analysis.metric
    sizes = [abs(each.score.mean) for each in analysis.estimates[metric].values() if abs(each.score.mean) > 0]
    if isinf(metric_of(metric).span) and sizes:
        return analysis.numbers(metric).size(10.0 ** round(log10(median_high(sizes) / 50)))
    return "0.01"


def _more_rows(short: Sequence[Difference], just_named: int, unit: str) -> Iterator[str]:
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
