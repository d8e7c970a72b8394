"""Makes a job of some groups of trials: all that a worker needs to run them."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

from search.running.blocks import Blocks
from search.scheduling.ended import stopping_key
from search.scheduling.halving import Rivals
from search.scheduling.schedule import Schedule
from search.store.records import Record
from search.vocabulary import PendingTrial, Train, TrialInputs


class TrainingJobs:
    def __init__(self, schedule: Schedule, blocks: Blocks) -> None:
        self._schedule = schedule
        self._blocks = blocks
        design = schedule.design
        self._stopping_key = cache(lambda cell: stopping_key(design.study, design.cells[cell]))

    def of(self, groups: Sequence[Sequence[PendingTrial]], gpus: float) -> Train:
        """The trials of one search share their rivals, so that early stopping judges them by each other."""
        rivals: dict[tuple[int, int, str, int], Rivals | None] = {}
        handles: dict[str, Any] = {}

        def inputs(pending: PendingTrial) -> TrialInputs:
            trial, slot = pending.trial, pending.slots[0]
            key = (slot.cell, slot.repeat, slot.stage, slot.seed)
            if key not in rivals:
                rivals[key] = self._schedule.rivals(slot)
            blocks = self._blocks.of(trial)
            handles.update(blocks.values())
            settings = json.dumps(trial.setup.values)
            stopping = None if rivals[key] is None else self._stopping_key(slot.cell)
            return TrialInputs(
                record=Record(
                    trial.id, trial.stage, "failed", trial.seed, trial.repeat, settings, stopping=stopping
                ),
                slots=tuple(pending.slots),
                config=trial.setup.config,
                labels=trial.source.labels,
                blocks={part: block.key for part, block in blocks.items()},
                seed=trial.model_seed,
                pruner=rivals[key],
                may_resume=self._schedule.files.has_checkpoint(trial.id),
                metrics=self._schedule.design.study.requested(trial.setup.config.values),
                test_groups=trial.source.test_groups if trial.stage == "final" else {},
            )

        cells = {slot.cell for group in groups for pending in group for slot in pending.slots}
        keeper = self._schedule.best_seeds.for_cells(cells)
        return Train([list(map(inputs, group)) for group in groups], handles, keeper, gpus)
