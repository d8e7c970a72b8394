"""The one rule for a cell's best seed, whose model is kept and exported, and the files that may then go."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy

from search.store.manifest import Slot
from search.vocabulary import TrialsWithFiles


class BestSeeds:
    """The highest merit on validation rows wins. A tie goes to the earlier repeat, then the earlier seed."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self._positions = {seed: position for position, seed in enumerate(seeds)}
        self._best: dict[int, tuple[tuple[float, int, int], Slot]] = {}

    def of(self, cell: int) -> Slot | None:
        return self._best[cell][1] if cell in self._best else None

    def would_be_best(self, slot: Slot, merit: float) -> bool:
        return slot.cell not in self._best or self._rank(slot, merit) > self._best[slot.cell][0]

    def add(self, slot: Slot, merit: float) -> None:
        if self.would_be_best(slot, merit):
            self._best[slot.cell] = self._rank(slot, merit), slot

    def for_cells(self, cells: Iterable[int]) -> "BestSeeds":
        """A copy that is small enough to send with a job."""
        part = copy(self)
        part._best = {cell: self._best[cell] for cell in cells if cell in self._best}
        return part

    def _rank(self, slot: Slot, merit: float) -> tuple[float, int, int]:
        return merit, -slot.repeat, -self._positions[slot.seed]


class KeptFiles:
    """Knows which checkpoints and models the output no longer needs."""

    def __init__(self, best: BestSeeds, present: TrialsWithFiles) -> None:
        self._best = best
        self._present = TrialsWithFiles(set(present.checkpoint), set(present.model))
        self._outlived = TrialsWithFiles()
        self._models_of_cell: dict[int, set[str]] = defaultdict(set)
        self._cells_of_model: dict[str, set[int]] = defaultdict(set)
        self._changed_cells: set[int] = set()

    def has_checkpoint(self, trial_id: str) -> bool:
        return trial_id in self._present.checkpoint

    def add(self, written: TrialsWithFiles) -> None:
        self._present.checkpoint |= written.checkpoint
        self._present.model |= written.model

    def note_ended(self, trial_id: str) -> None:
        if trial_id in self._present.checkpoint:
            self._present.checkpoint.remove(trial_id)
            self._outlived.checkpoint.add(trial_id)

    def note_final(self, slot: Slot) -> None:
        if slot.trial_id in self._present.model:
            self._models_of_cell[slot.cell].add(slot.trial_id)
            self._cells_of_model[slot.trial_id].add(slot.cell)
            self._changed_cells.add(slot.cell)

    def take_outlived(self, is_done: bool) -> TrialsWithFiles:
        """The files to delete. Each is given once."""
        for cell in self._changed_cells:
            for trial_id in filter(self._is_beaten, list(self._models_of_cell[cell])):
                self._present.model.remove(trial_id)
                self._outlived.model.add(trial_id)
                for each in self._cells_of_model.pop(trial_id):
                    self._models_of_cell[each].remove(trial_id)
        self._changed_cells.clear()
        if is_done:
            self._outlived.checkpoint |= self._present.checkpoint
            self._present.checkpoint.clear()
        outlived, self._outlived = self._outlived, TrialsWithFiles()
        return outlived

    def _is_beaten(self, trial_id: str) -> bool:
        """After a change of metric a cell's best seed may have no model, and then the old one stays."""
        bests = map(self._best.of, self._cells_of_model[trial_id])
        return all(
            best and best.trial_id != trial_id and best.trial_id in self._present.model for best in bests
        )
