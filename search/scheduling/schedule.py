"""The owner of a run's state: which trials are needed next, which files are kept, and when to stop.

It does no input or output. Resuming is replaying: a trial that has ended is answered at once.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from search.planning.cells import Point, reruns
from search.planning.demand import Demands
from search.planning.design import Design
from search.planning.trials import Trial
from search.scheduling.best_seeds import BestSeeds, KeptFiles
from search.scheduling.budget import Budget
from search.scheduling.cell_search import CellSearch, Rungs
from search.scheduling.rounds import Rounds
from search.store.manifest import Manifest, Slot
from search.store.records import Points
from search.vocabulary import EndedTrial, PendingTrial, TrialsWithFiles, merit

_FIRST_TRIALS = 5


class _FirstTrials:
    """Notices when a run's first trials all fail for one reason, as the rest then would.

    They are the most urgent, not the first to end: one broken cell's group must not stop the other cells.
    """

    def __init__(self) -> None:
        self._errors: dict[str, str | None] = {}

    def add(self, trial_id: str) -> None:
        if len(self._errors) < _FIRST_TRIALS:
            self._errors[trial_id] = None

    def all_failed_like(self, trial_id: str, error: str | None) -> bool:
        if not error or trial_id not in self._errors:
            return False
        self._errors[trial_id] = re.sub(r"[\d.e+-]*\d", "", error)
        return len(self._errors) == _FIRST_TRIALS and len(set(self._errors.values())) == 1


class Schedule:
    def __init__(
        self,
        design: Design,
        ended: Mapping[str, EndedTrial],
        points: Points | None = None,
        files: TrialsWithFiles | None = None,
        budget: Budget | None = None,
        retry_failed: bool = False,
    ) -> None:
        self.design = design
        self._retried = {key for key, each in ended.items() if retry_failed and each.status == "failed"}
        self.ended = {key: each for key, each in ended.items() if key not in self._retried}
        self.pending: dict[str, PendingTrial] = {}
        self.points = dict(points or {})
        """Those that Optuna has proposed, each under a hash of all that it knew when it was asked."""
        self.budget = budget or Budget(design)
        self.best_seeds = BestSeeds(design.study.seeds)
        self.files = KeptFiles(self.best_seeds, files or TrialsWithFiles())
        self.rounds = Rounds(design)
        self.counts: Counter[str] = Counter()
        """The trials that have ended in this run, by status."""
        self.stopped: str | None = None
        """Why the run must end before the study is done."""
        self._cut_to: int | None = None
        self._new: list[PendingTrial] = []
        self._first = _FirstTrials()
        self._order = count()
        self._demands = Demands()
        self._highest_started = 0
        self._searches: dict[tuple[int, int], CellSearch] = {}
        self._unanswered: Counter[tuple[int, int]] = Counter()
        self._settled: set[tuple[int, int]] = set()
        """The searches that are over, and whose final trials have been asked for."""
        self._finals: dict[tuple[int, int], list[Slot]] = {}
        self._unscored: Counter[tuple[int, int]] = Counter()
        """The final trials of each cell and repeat that have not ended."""
        self._repeats = [0] * len(design.cells)
        """How many have been started for each cell. Its tuning may have more, for cells that share it."""
        self._followers: dict[int, list[int]] = {}
        """For each cell that is tuned, the cells that take its winner."""

        for position, cell in enumerate(design.cells):
            if cell.space.dimensions:
                leader = position if cell.tuned_by is None else cell.tuned_by
                self._followers.setdefault(leader, []).append(position)
        self._start_rounds()

    @property
    def is_done(self) -> bool:
        """Nothing is pending for a moment while Optuna is asked, too, and an interrupt may come just then."""
        return not (self.pending or self.rounds.open) and len(self._settled) == len(self._searches)

    @property
    def is_over(self) -> bool:
        return self.stopped is not None or not self.pending

    def stop(self, reason: str) -> None:
        self.stopped = self.stopped or reason

    def is_pending(self, pending: PendingTrial) -> bool:
        return self.pending.get(pending.trial.id) is pending

    def take_new(self) -> list[PendingTrial]:
        """The trials that have become pending since the last call, the most urgent first."""
        new, self._new = sorted(filter(self.is_pending, self._new)), []
        for pending in new:
            if pending.trial.id not in self._retried:
                self._first.add(pending.trial.id)
        return new

    def start(self, pending: PendingTrial) -> None:
        if pending.trial.stage == "tune":
            self._highest_started = max(self._highest_started, pending.slots[0].number)

    def finish(self, trial_id: str, ended: EndedTrial) -> None:
        """The trial's record has been stored."""
        self.ended[trial_id] = ended
        self.counts[ended.status] += 1
        self.files.note_ended(trial_id)
        pending = self.pending.pop(trial_id, None)
        for slot in pending.slots if pending else ():
            if slot.stage == "final":
                self._note_final(slot)
                continue
            self._unanswered[slot.cell, slot.repeat] -= 1
            if not self._unanswered[slot.cell, slot.repeat]:
                self._advance(self._searches[slot.cell, slot.repeat])
        self._start_rounds()
        if self._first.all_failed_like(trial_id, ended.error) and self.pending:
            self.stop(f"the first {_FIRST_TRIALS} trials all failed alike: {ended.error}")

    def add_files(self, found: TrialsWithFiles) -> None:
        """These are in the output, whether or not a report told of them."""
        self.files.add(found)
        for slots in self._finals.values():
            for slot in slots:
                if slot.trial_id in self.ended:
                    self.files.note_final(slot)

    def keep_to_budget(self, workers: int, asked_for: int = 0) -> list[str]:
        """Count the time that has passed. Gives the ids of the trials that are no longer needed."""
        self.budget.spend(workers, asked_for)
        if not self.budget.is_limited:
            return []
        if self.budget.seconds_left <= 0:
            self.stop("its budget of time ran out")
            return []
        self.budget.bound_groups()
        if self.design.decide:
            return []  # Repeats must be alike, so a budget takes whole rounds away and never cuts a tuning.
        is_tuning = self._cut_to is None and len(self._settled) < len(self._searches)
        return self.cut_tuning() if is_tuning and self.budget.tuning_must_end(self.remaining()) else []

    def cut_tuning(self) -> list[str]:
        """End every search at the highest number that any has started, so that budgets stay equal."""
        budget = self._cut_to = self._highest_started + 1
        withdrawn = []
        for trial_id, pending in list(self.pending.items()):
            if pending.trial.stage == "tune":
                cut = [slot for slot in pending.slots if slot.number >= budget and not self._is_rerun(slot)]
                self._unanswered.subtract((slot.cell, slot.repeat) for slot in cut)
                pending.slots = [slot for slot in pending.slots if slot not in cut]
                if not pending.slots:
                    del self.pending[trial_id]
                    withdrawn.append(trial_id)
        for key, search in self._searches.items():
            if not search.is_rerunning:
                search.cut(budget)
                if not self._unanswered[key]:
                    self._advance(search)
        return withdrawn

    def rungs(self, slot: Slot) -> Rungs | None:
        """The ended trials of its own cell that early stopping judges this slot's trial by.

        None for a trial that early stopping neither judges nor judges others by.
        """
        rule = self.design.study.search.early_stopping
        if rule is None or slot.stage == "final" or self._is_rerun(slot):
            return None
        rivals = (ids[slot.seed] for ids in self._searches[slot.cell, slot.repeat].trial_ids)
        return Rungs(rule, {rival: self.ended[rival].curve for rival in rivals if rival in self.ended})

    def slots(self) -> Iterator[Slot]:
        """In an order that does not depend on when trials ended."""
        for position in range(len(self.design.cells)):
            for repeat in range(self.design.repeats):
                if search := self._searches.get((position, repeat)):
                    for number, trial_ids in enumerate(search.trial_ids):
                        rating = search.ratings.get(number)
                        for seed, trial_id in enumerate(trial_ids):
                            yield Slot(trial_id, position, repeat, "tune", number, seed, rating)
                yield from self._finals.get((position, repeat), ())

    def remaining(self, at_most: bool = False) -> Counter[tuple[int, str]]:
        """Trials still to end, by cell and stage, with those that Optuna has yet to propose.

        `at_most` adds the rounds that `decide` may yet ask for.
        """
        study = self.design.study
        left: Counter[tuple[int, str]] = Counter(
            (each.slots[0].cell, each.trial.stage) for each in self.pending.values()
        )
        for search in self._searches.values():
            if search.generation:
                left[search.position, "tune"] += search.unproposed
                left.update({(position, "final"): len(study.seeds) for position in self._awaiting(search)})
        if at_most:
            most = self.rounds.at_most()
            tunings, most_tunings = self.tunings(self._repeats), self.tunings(most)
            for at, cell in enumerate(self.design.cells):
                left[at, "tune"] += (most_tunings[at] - tunings[at]) * self.design.tuning_trials(cell)
                left[at, "final"] += (most[at] - self._repeats[at]) * len(study.seeds)
        return left

    def tunings(self, repeats: Sequence[int]) -> list[int]:
        """How often each cell is tuned, for itself or for those that share its tuning, at these repeats."""
        return [
            max((repeats[each] for each in self._followers.get(at, ())), default=0)
            for at in range(len(repeats))
        ]

    def described_in(self, manifest: Manifest) -> Manifest:
        """The study's manifest, with the slots and the state of this moment."""
        state, reason = "running", ""
        if self.is_done:
            state = "done"
            if self._cut_to is not None:
                reason = f"tuning was cut to {self._cut_to} trials a cell, to keep time for the final seeds"
        elif self.stopped:
            state, reason = "stopped", self.stopped
        budgets = {search.position: search.budget for search in self._searches.values()}
        cells = [
            cell.model_copy(
                update={
                    "tuning_trials": budgets.get(position, 0),
                    "reruns": reruns(self.design.study, budgets.get(position, 0)),
                    "repeats": cell.repeats and self.rounds.wanted[position],
                }
            )
            for position, cell in enumerate(manifest.cells)
        ]
        now = {"state": state, "reason": reason, "cells": cells, "repeats": max(self.rounds.wanted)}
        return manifest.model_copy(update=now | {"slots": list(self.slots())})

    def _start_rounds(self) -> None:
        """A round whose trials have all ended before leads straight to the next."""
        while raised := self.rounds.take_raised():
            wanted = self.rounds.wanted
            starting = [
                (repeat, cell) for cell in raised for repeat in range(self._repeats[cell], wanted[cell])
            ]
            for repeat, position in sorted(starting):
                self._start_repeat(position, repeat)

    def _start_repeat(self, position: int, repeat: int) -> None:
        cell = self.design.cells[position]
        self._repeats[position] = repeat + 1
        key = (position if cell.tuned_by is None else cell.tuned_by, repeat)
        if not cell.space.dimensions:
            self._add_finals(position, repeat, {}, -1)
        elif key in self._settled:
            self._follow(self._searches[key], position)
        elif key not in self._searches:
            self._searches[key] = CellSearch(self.design, *key, self.points)
            self._advance(self._searches[key])

    def _awaiting(self, search: CellSearch) -> list[int]:
        """The cells that need this search's winner."""
        return [cell for cell in self._followers[search.position] if self._repeats[cell] > search.repeat]

    def _follow(self, search: CellSearch, position: int) -> None:
        if search.winner is None:
            self.rounds.add(position, search.repeat, [])
        else:
            self._add_finals(position, search.repeat, search.winner.point, search.winner.number)

    def _is_rerun(self, slot: Slot) -> bool:
        return slot.seed >= self.design.study.search.seeds

    def _advance(self, search: CellSearch) -> None:
        key = (search.position, search.repeat)
        while not self._unanswered[key]:
            search.conclude(self.ended)
            search.propose()
            if not search.generation:
                for position in self._awaiting(search):
                    self._follow(search, position)
                self._settled.add(key)
                return
            for candidate in search.generation:
                for trial in candidate.trials:
                    if trial.id not in self.ended:
                        self._unanswered[key] += 1
                        slot = Slot(trial.id, *key, "tune", candidate.number, trial.seed)
                        turn = search.budget if search.is_rerunning else candidate.number
                        self._add_pending(trial, slot, (0, turn, trial.seed))

    def _add_finals(self, position: int, repeat: int, tuned: Point, number: int) -> None:
        cell = self.design.cells[position]
        setup = cell.space.setup({name: tuned[name] for name in tuned.keys() & cell.space.dimensions.keys()})
        slots = self._finals[position, repeat] = []
        self._unscored[position, repeat] = len(self.design.study.seeds)
        for turn, seed in enumerate(self.design.study.seeds):
            trial = self.design.trial(cell, setup, "final", repeat, seed)
            slots.append(Slot(trial.id, position, repeat, "final", number, seed))
            if trial.id in self.ended:
                self._note_final(slots[-1])
            else:
                self._add_pending(trial, slots[-1], (1, turn, repeat))

    def _add_pending(self, trial: Trial, slot: Slot, rank: tuple[int, ...]) -> None:
        if trial.id in self.pending:
            self.pending[trial.id].slots.append(slot)
        else:
            rank = (0, slot.repeat, *rank) if self.design.decide else rank
            rank = (*rank, slot.cell, next(self._order))
            self.pending[trial.id] = PendingTrial(rank, trial, [slot], self._demands.of(trial))
            self._new.append(self.pending[trial.id])

    def _note_final(self, slot: Slot) -> None:
        ended = self.ended[slot.trial_id]
        if ended.status == "ok":
            self.best_seeds.add(slot, merit(self.design.study.metrics[0], ended.scores[0]))
        self.files.note_final(slot)
        key = (slot.cell, slot.repeat)
        self._unscored[key] -= 1
        if not self._unscored[key]:
            self.rounds.add(*key, [self.ended[each.trial_id].final for each in self._finals[key]])
