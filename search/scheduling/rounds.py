"""How many repeats each cell needs. Under `decide` that grows round by round, while a comparison is open."""

from collections import defaultdict
from collections.abc import Sequence

from search.deciding.finals import Final, Finals, ScoredRows
from search.deciding.rule import Rule
from search.planning.design import Design


class Rounds:
    """Each comparison goes at its own pace and reads only its own rounds, so timing changes nothing."""

    def __init__(self, design: Design) -> None:
        self.wanted = [design.first_round(cell) for cell in design.cells]
        """For each cell."""
        self.open = dict(design.comparisons)
        """The baseline of each cell whose comparison needs more repeats."""
        self._design = design
        self._raised = set(range(len(design.cells)))
        self._next_look = {cell: self.wanted[cell] for cell in self.open}
        self._involving: dict[int, list[int]] = defaultdict(list)
        for cell, baseline in self.open.items():
            self._involving[cell].append(cell)
            self._involving[baseline].append(cell)
        self._trials: dict[int, dict[tuple[int, int], Final | None]] = defaultdict(dict)
        self._missing = {cell: set(range(design.repeats)) for cell in self._involving}

    def take_raised(self) -> list[int]:
        """The cells that want more repeats than at the last call."""
        raised, self._raised = sorted(self._raised), set()
        return raised

    def at_most(self) -> list[int]:
        """The repeats of each cell, if none of the open comparisons is ever decided."""
        involved = {*self.open, *self.open.values()}
        return [
            self._design.last_round(cell) if position in involved else self.wanted[position]
            for position, cell in enumerate(self._design.cells)
        ]

    def add(self, cell: int, repeat: int, by_seed: Sequence[Final | None]) -> None:
        """A repeat has ended. None stands for a trial that failed."""
        if cell not in self._involving:
            return
        self._trials[cell] |= {(repeat, seed): each for seed, each in enumerate(by_seed)}
        self._missing[cell].discard(repeat)
        for compared in self._involving[cell]:
            if compared in self.open:
                self._look(compared, self.open[compared])

    def _look(self, cell: int, baseline: int) -> None:
        ended = min(min(self._missing[each], default=self._design.repeats) for each in (cell, baseline))
        if ended < self._next_look[cell]:
            return
        assert self._design.decide is not None
        rule, repeats = Rule(self._design.decide, len(self._design.comparisons)), self._next_look[cell]
        needed = rule.look(self._finals(cell, repeats), self._finals(baseline, repeats), repeats).next
        if needed is None:
            del self.open[cell]
            return
        self._next_look[cell] = needed
        for each in (cell, baseline):
            if needed > self.wanted[each]:
                self.wanted[each] = needed
                self._raised.add(each)
        self._look(cell, baseline)  # Its next round may have ended already, for other comparisons.

    def _finals(self, cell: int, repeats: int) -> Finals:
        design, info = self._design, self._design.cell_infos[cell]
        ended = [(place, each) for place, each in self._trials[cell].items() if place[0] < repeats]
        trials = {place: each for place, each in ended if each is not None}
        failed = [repeat for (repeat, _), each in ended if each is None]
        rows = ScoredRows.of(info.dataset, design.dataset_infos[info.dataset])
        return Finals.of(trials, failed, (repeats, len(design.study.seeds)), info, rows)
