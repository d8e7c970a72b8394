"""A table's verdicts and ranks, in sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from search.comparison import naming
from search.comparison.advice import more_rows
from search.comparison.analysis import Analysis
from search.comparison.estimates import Rank, nearness
from search.comparison.questions import questions
from search.comparison.wording import counted, in_sentence, listed
from search.deciding.baselines import GROUP_AXES, LABEL_BUDGETS, ROW_AXES

_MOST_SENTENCES = 6


def answer(analysis: Analysis) -> list[str]:
    """What a study with `decide` found. The axes that its baseline names are answered by the verdicts."""
    if not analysis.sweep.is_sequential:
        return []
    writer = Writer(analysis, analysis.metrics[0])
    named = [axis for values in analysis.baselines.values if len(values) == 1 for axis in values]
    return [*writer.decided(), *questions(analysis, leaving_out=[*named, *GROUP_AXES])]


class Writer:
    def __init__(self, analysis: Analysis, metric: str) -> None:
        self.analysis = analysis
        self.sweep = analysis.sweep
        self.metric = in_sentence(metric)
        self.estimates = analysis.estimates[metric]
        self.numbers = analysis.numbers(metric)
        self._best = (
            f"best {self.metric}, on shared repeats,"
            if self.sweep.is_sequential
            else f"best mean {self.metric}"
        )
        self.margin = analysis.sweep.margin(metric)
        self.near = nearness(self.sweep, metric) * self.numbers.scale
        self.scored = [cell for cell in analysis.shown if self.estimates[cell].score.n]
        self.compared = [cell for cell in self.scored if self.estimates[cell].diff.is_tested]

    def leaders(self) -> Iterator[str]:
        rivals = {host: cells for host, cells in self.sweep.rivals(self.scored).items() if len(cells) > 1}
        if not rivals and self.scored:
            scores = [f"{self._score(c)} for {naming.full(self.sweep, c)}" for c in self.scored]
            yield f"The {self.metric} is {listed(scores)}."
        elif len(rivals) <= _MOST_SENTENCES:
            yield from (self._leader(host, cells) for host, cells in rivals.items())
        else:
            for hosts in naming.by_dataset(self.sweep, rivals):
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
        """For a study with `decide`."""
        analysis = self.analysis
        compared = [cell for cell in analysis.shown if analysis.baselines.of[cell] >= 0]
        left = [cell for cell in compared if self.estimates[cell].verdict in ("unclear", None)]
        if not compared:
            return
        share = f"{len(compared) - len(left)} of {counted(len(compared), 'comparison')}"
        yield f"Decided: {share} with the baseline ({analysis.baselines.name()}), in {self.metric}."
        for verdict in ("better", "worse"):
            if cells := self._judged(verdict):
                yield f"{verdict.capitalize()}: {listed(self._gains(cells))}."
        if cells := self._judged("equivalent"):
            margin = self.margin * self.numbers.scale
            yield f"Equivalent, within ±{margin:g}: {listed(self._by_arm(cells, GROUP_AXES))}."
        if left:
            yield f"Undecided: {listed(self._by_arm(left, GROUP_AXES))}. {self._way_on(left)}".rstrip()

    def _way_on(self, undecided: Sequence[int]) -> str:
        decide, looks = self.sweep.manifests[0].decide, self.analysis.looks
        if decide is None or not looks or not self.margin:
            return "The repeats were not run to settle these."
        advice, short_of_rows = [], []
        for cell in undecided:
            diff = self.estimates[cell].diff
            if cell not in looks:
                advice.append("No repeats are added for a further test set.")
            elif looks[cell].gave_up:
                advice.append(
                    "Some were given up, since most of their repeats failed: see `episweep status`."
                )
            elif looks[cell].next:
                advice.append("The study has more rounds to run.")
            elif diff.lacks_rows:
                short_of_rows.append(diff)
            elif diff.is_tested:
                advice.append(f"Raise decide.most from {decide.most} to go on.")
        return " ".join([*more_rows(short_of_rows, len(undecided), "repeat"), *dict.fromkeys(advice)])

    def against_baseline(self) -> Iterator[str]:
        yield from self._differences(f"the baseline ({self.analysis.baselines.name()})")
        unclear = self._judged("unclear")
        if 0 < len(unclear) < len(self.compared):
            arms = listed(self._by_arm(unclear, GROUP_AXES), 4)
            yield f"No difference from the baseline is shown for {arms}."

    def along(self, axis: str) -> Iterator[str]:
        name = self.analysis.baselines.name()
        return self._differences("the whole loss" if name == f"{axis}=none" else name)

    def further(self) -> Iterator[str]:
        """Only gains are named, to keep the findings short."""
        better, worse = self._judged("better"), self._judged("worse")
        if better:
            yield (
                f"In {self.metric}, {len(better)} of {counted(len(self.compared), 'comparison')} with the "
                f"baseline came out better, and {len(worse)} worse. Better: {listed(self._gains(better), 4)}."
            )

    def winners(self) -> Iterator[str]:
        rivals = self.analysis.rivals
        won = [(cell, host) for host, cell in self.analysis.winner_among.items() if len(rivals[host]) > 1]
        if won:
            yield f"Choosing on validation rows alone picks {listed(self._placed(won, GROUP_AXES))}."

    def _judged(self, verdict: str) -> list[int]:
        return [cell for cell in self.compared if self.estimates[cell].verdict == verdict]

    def _differences(self, reference: str) -> Iterator[str]:
        total = counted(len(self.compared), "comparison")
        if self.compared and self._judged("unclear") == self.compared:
            yield (
                f"No difference from {reference} in {self.metric} is shown, in {total}. "
                "That does not show that they are equal."
            )
        for verdict in ("better", "worse"):
            if cells := self._judged(verdict):
                gains = listed(self._gains(cells))
                yield f"{verdict.capitalize()} than {reference} in {len(cells)} of {total}: {gains}."
        if cells := self._judged("equivalent"):
            yield f"Within ±{self.margin:g} of {reference} in {len(cells)} of {total}."

    def _leader(self, host: int, rivals: Sequence[int]) -> str:
        best = self._ranked(host, rivals, "best")[0]
        lists = {
            what: [naming.arm(self.sweep, cell) for cell in self._ranked(host, rivals, rank) if cell != best]
            for what, rank in [
                ("Level with it", "best"),
                (f"Shown to be within {self.near:g} of it", "tied"),
                ("Undecided against it", "unclear"),
                ("Not tested against it", "untested"),
            ]
        }
        opening = f"{self._where([host], GROUP_AXES)}, the".removeprefix(",").strip()
        text = f"{opening[0].upper()}{opening[1:]} {self._best} is {self._score(best)}"
        text += f" ({naming.arm(self.sweep, best)})"
        if not any(lists.values()):
            return f"{text}, ahead of {'its rival' if len(rivals) == 2 else 'every rival'}."
        if len(self._ranked(host, rivals, "unclear")) == len(rivals) - 1 > 1:
            return f"{text}, but it is undecided against all {len(rivals) - 1} rivals."
        return " ".join(
            [f"{text}.", *(f"{what}: {listed(arms, 4)}." for what, arms in lists.items() if arms)]
        )

    def _ranked(self, host: int, rivals: Sequence[int], *ranks: str) -> list[int]:
        return [cell for cell in rivals if self.estimates[cell].ranks[host] in ranks]

    def _arms(self, cells: Sequence[int]) -> dict[str, list[int]]:
        """These cells by name. A method stands for its several arms in a group, if all of them are there."""
        sweep, arms = self.sweep, dict[str, list[int]]()
        kinds = {cell: (naming.kind(sweep, cell), sweep.cells[cell].group) for cell in self.analysis.shown}
        among, in_all = Counter(kinds[cell] for cell in cells), Counter(kinds.values())
        for cell in cells:
            is_whole = kinds[cell][0] and among[kinds[cell]] == in_all[kinds[cell]] > 1
            arms.setdefault(f"every {kinds[cell][0]}" if is_whole else naming.arm(sweep, cell), []).append(
                cell
            )
        return arms

    def _where(self, cells: Sequence[int], axes: Sequence[str]) -> str:
        """Such as ` at 5 and 10 shots on emotion`. Empty when the study has one group."""
        parts = []
        for members in naming.by_dataset(self.sweep, cells):
            places = list(dict.fromkeys(filter(None, map(self.sweep.budget, members))))
            if len({place.partition(" ")[2] for place in places}) == 1:
                places = [*(place.partition(" ")[0] for place in places[:-1]), places[-1]]
            dataset = naming.named(self.sweep, members[0], ROW_AXES if "dataset" in axes else [])
            parts.append((f" at {listed(places)}" if places else "") + (f" on {dataset}" if dataset else ""))
        return " and".join(parts) if len(parts) < 3 else f" in {len(cells)} cases"

    def _by_arm(self, cells: Sequence[int], axes: Sequence[str]) -> list[str]:
        return [f"{arm}{self._where(found, axes)}" for arm, found in self._arms(cells).items()]

    def _placed(self, pairs: Sequence[tuple[int, int]], axes: Sequence[str]) -> list[str]:
        """Names the first cell of each pair, at the data set and labels of the second."""
        hosts: dict[str, list[int]] = {}
        for cell, host in pairs:
            hosts.setdefault(naming.arm(self.sweep, cell), []).append(host)
        return [f"{arm}{self._where(found, axes)}" for arm, found in hosts.items()]

    def _gains(self, cells: Sequence[int]) -> list[str]:
        texts = []
        for arm, found in self._arms(cells).items():
            diffs = sorted((self.estimates[cell].diff for cell in found), key=lambda diff: abs(diff.mean))
            ends = [self.numbers.signed(diff.mean) for diff in (diffs[0], diffs[-1])]
            size = " to ".join(ends) if len(diffs) > 1 else self.numbers.difference(diffs[0])
            texts.append(f"{arm}{self._where(found, GROUP_AXES)} ({size})")
        return texts

    def _score(self, cell: int) -> str:
        score = self.estimates[cell].score
        return f"{self.numbers.plain(score.mean)} {self.numbers.spread(score.half)}".rstrip()
