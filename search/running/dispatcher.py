"""Turns the schedule's pending trials into jobs, and what became of each job into records or new attempts."""

import json
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from models.metrics.declared import stored_as
from models.settings.declaration import Method
from models.types import OUT_OF_MEMORY, Rows
from search.features.requests import Blocks, FeatureRequests
from search.placement.groups import Bounds, Group, Placement
from search.planning.memory import encoding_bytes
from search.scheduling.cell_search import Rungs
from search.scheduling.ended import ended_from, stopping_key
from search.scheduling.schedule import Schedule
from search.store.manifest import Slot
from search.store.records import Record
from search.vocabulary import EndedTrial, PendingTrial, Place, TrialsWithFiles
from search.workers.backend import Encode, GroupReport, Job, JobReport, Rules, Train, TrialInputs
from search.workers.signals import HARD_LIMIT_GRACE

MAX_LOSSES = 3
"""A trial fails once it has lost this many workers in one run, each of which ran nothing else."""

_JOB_SECONDS = 0.5
"""Quick groups go several to a job, so that messages and files cost little beside them."""
_TEXTS_PER_THREAD = 256
_TEXTS_PER_GPU = 4096


@dataclass(frozen=True)
class _Running:
    job: Job
    place: Place
    memory: float
    groups: Sequence[Group] = ()
    ends: float = 0.0
    """When it is expected to, on the monotonic clock."""


class Dispatcher:
    def __init__(
        self,
        schedule: Schedule,
        rules: Rules,
        placement: Placement,
        features: FeatureRequests,
        share: Callable[[Rows], Any],
        say: Callable[[str], None],
        on_stored: Callable[[Record, Slot, EndedTrial], None] | None = None,
    ) -> None:
        self.schedule = schedule
        self.rules = rules
        self.placement = placement
        self.features = features
        self.awaits = ""
        """In words, while no GPU has room."""
        self._blocks = Blocks(features, share)
        design = schedule.design
        self._stopping_key = cache(lambda cell: stopping_key(design.study, design.cells[cell]))
        self._say = say
        self._on_stored = on_stored
        self._said: set[str] = set()
        self._texts_per_job = _TEXTS_PER_GPU if rules.gpus else _TEXTS_PER_THREAD * rules.threads
        self._running: dict[int, _Running] = {}
        """By the `id` of the job."""
        self._waiting: list[Sequence[PendingTrial]] = []
        """Groups that lack features. They wait whole, or the first to be ready would run as small ones."""
        self._seconds: dict[int, float] = {}
        """What the last trial of each cell took."""
        self._encodings_lost: Counter[str] = Counter()
        self._has_requested_tests = False
        self._queue_new_trials()
        if self.schedule.budget.is_limited:
            self.request_test_features()

    @property
    def backlog(self) -> int:
        """About how many more workers could be given a job now, if groups were split among them."""
        return self.placement.queue.trials + self._encodings_left

    def has_more_full_jobs_than(self, count: int) -> bool:
        """Only jobs whose groups are not split are worth starting a machine for."""
        return self.placement.has_more_groups_than(count - self._encodings_left)

    def has_work_for_a_cpu(self, workers: int) -> bool:
        """For a CPU worker beside these many with GPUs."""
        return not self.features.backlog and self.placement.has_work_for_a_cpu(
            workers, self._gpu_seconds_left()
        )

    @property
    def trials_running(self) -> int:
        return sum(len(group.members) for running in self._running.values() for group in running.groups)

    def next_job(self, place: Place, workers: int) -> Job | None:
        """None when there is nothing to do there until some running job ends.

        `workers` counts those that have started or soon will, but not CPU workers beside GPUs.
        """
        if self.placement.is_beside_gpus(place):
            return self._training(place, workers) if self.has_work_for_a_cpu(workers) else None
        # Trials that wait for features had their turn before any that is still queued.
        return (
            (self._encoding(place, workers) if self.features.backlog else None)
            or self._training(place, workers)
            or self._encoding(place, workers)
        )

    def release(self, job: Job) -> None:
        """It has ended, and holds no memory. `accept` follows."""
        running = self._running[id(job)]
        if running.place.gpu:
            self.placement.gpus.release(running.place, running.memory)

    def accept(
        self, job: Job, report: JobReport, believes: Callable[[Record, str], bool], was_squeezed: bool = False
    ) -> list[Record]:
        """Gives the records to store: those that are believed, given their trial's method.

        The job's other trials are queued again. `was_squeezed` says that others may have taken its memory.
        """
        running = self._running.pop(id(job))
        self.schedule.files.add(report.wrote)
        if isinstance(job, Encode):
            if report.features is None:
                self.features.give_back(job.recipe, job.texts)
            else:
                self.features.deliver(job.recipe, job.texts, report.features)
                self._wake()
            return []
        records: list[Record] = []
        for group, ended in zip(running.groups, report.groups, strict=False):
            method = str(group.first.trial.setup.config.settings.method)
            for record in self._conclude(group, ended, running.place, was_squeezed):
                # A trial that had the most memory there is would only fail again elsewhere.
                if (running.place.gpu and record.trial_id in ended.out_of_memory) or believes(record, method):
                    records.append(record)
        recorded = {record.trial_id for record in records}
        for group in running.groups:
            self._queue([each for each in group.members if each.trial.id not in recorded])
        return records

    def finish(self, records: Sequence[Record]) -> None:
        """These records have been stored."""
        for record in records:
            self.placement.forget(record.trial_id)
            ended = ended_from(record, self.schedule.design.study)
            if ended.status != record.status:
                self.note(f"{ended.error}. Such trials count as failed, but are kept for another metric")
            elif record.status != "failed" and record.error:
                self.note(record.error)
            pending = self.schedule.pending.get(record.trial_id)
            if pending and record.stopping and ended.status == "ok" and not ended.curve:
                self._note_if_unstoppable(pending.trial.setup.config.method)
            if pending and self._on_stored:
                self._on_stored(record, pending.slots[0], ended)
            self.schedule.finish(record.trial_id, ended)
        self._queue_new_trials()

    def keep_to_budget(self, workers: int, asked_for: int) -> None:
        if withdrawn := self.schedule.keep_to_budget(workers, asked_for):
            for trial_id in withdrawn:
                self.placement.forget(trial_id)
            self.placement.queue.keep(self.schedule.is_pending)
        self._queue_new_trials()

    def lose(self, job: Job, seconds: float, cause: str) -> list[Record]:
        """The worker died, `seconds` after it was given the job. Gives the record of a trial at fault."""
        self.release(job)
        running = self._running.pop(id(job))
        if isinstance(job, Encode):
            self.features.give_back(job.recipe, job.texts)
            self._encodings_lost[job.texts[0]] += 1
            if self._encodings_lost[job.texts[0]] >= MAX_LOSSES:
                self.schedule.stop(
                    f"workers keep dying while encoding with {job.recipe.encoder.name}: {cause}"
                )
            return []
        trials = [pending for group in running.groups for pending in group.members]
        ids = {pending.trial.id for pending in trials}
        self.schedule.files.add(TrialsWithFiles(checkpoint=ids))
        for group in running.groups:
            _split(group, 4)
        error = None
        if len(trials) == 1:
            trials[0].losses += 1
            if self.rules.timeout and seconds > self.rules.timeout + HARD_LIMIT_GRACE:
                error = self.rules.timeout_message
            elif trials[0].losses >= MAX_LOSSES:
                error = f"its worker died {MAX_LOSSES} times: {cause}"
        if error:
            return [
                replace(job.groups[0][0].record, error=error, seconds=seconds, ended=time.time(), fused=1)
            ]
        self._queue(trials)
        return []

    def request_test_features(self) -> None:
        """Under a budget these are encoded first, or they would eat the time kept for the final seeds."""
        design = self.schedule.design
        for cell in () if self._has_requested_tests else design.cells:
            self.features.request(design.first_final(cell, cell.probes[0]))
        self._has_requested_tests = True

    def note(self, note: str) -> None:
        """Tell the user, once."""
        if note not in self._said:
            self._said.add(note)
            self._say(f"note: {note}")

    def _note_if_unstoppable(self, method: Method) -> None:
        """The plan has told of those that cannot report at all."""
        if "report" in method.asks:
            needed = f"a finite `{stored_as(self.rules.metric)}`"
            needed += "" if method.is_function else ", or with `classes_` set and no built-in metric"
            self.note(
                f"search.early_stopping cannot judge some trials of {method.name}: it must call `report` "
                f"after each epoch, and each time with {needed}"
            )

    @property
    def _encodings_left(self) -> int:
        return -(-self.features.backlog // self._texts_per_job)

    def _gpu_seconds_left(self) -> float:
        ends = [running.ends for running in self._running.values() if running.place.gpu]
        return max(ends, default=0.0) - time.monotonic()

    def _work_on_gpu(self, place: Place) -> float:
        jobs = (each for each in self._running.values() if each.place.gpu == place.gpu) if place.gpu else ()
        return sum(group.work for running in jobs for group in running.groups)

    def _training(self, place: Place, workers: int) -> Job | None:
        placement, budget = self.placement, self.schedule.budget
        if not placement.queue.trials:
            return None
        is_beside = placement.is_beside_gpus(place)
        work, seconds = placement.fair_share(workers, self._work_on_gpu(place)), 0.0
        left = self._gpu_seconds_left() if is_beside else 0.0
        groups: list[Group] = []
        while seconds < _JOB_SECONDS and work > 0:
            bounds = Bounds(min(work, budget.most_work), left, budget.turns_ahead)
            if not (group := placement.next_group(place, bounds, workers)):
                break
            trials = group.members
            # One that has failed in company runs in a job of its own, so that the next failure is its own.
            is_retry = group.first.most is not None or group.first.needs_whole_gpu
            if sum(not self.features.request(pending.trial) for pending in trials):
                self._waiting.append(trials)
                if self.features.backlog >= self._texts_per_job:
                    break
            elif groups and is_retry:
                self._queue(trials)
                break
            else:
                groups.append(group)
                if is_retry:
                    break
                work -= group.work
                seconds += sum(self._seconds.get(pending.slots[0].cell, _JOB_SECONDS) for pending in trials)
        return self._start(groups, place) if groups else None

    def _start(self, groups: Sequence[Group], place: Place) -> Job:
        trials = [group.members for group in groups]
        for pending in (pending for group in trials for pending in group):
            self.schedule.start(pending)
        memory, on_gpu = max(group.memory for group in groups), place.gpu is not None
        job = self._job_of(trials, self.placement.gpus.fraction(place, memory) if on_gpu else 0.0)
        seconds = sum(self.placement.expected_seconds(group, on_gpu) for group in groups)
        return self._hold(_Running(job, place, memory, groups, time.monotonic() + seconds))

    def _job_of(self, groups: Sequence[Sequence[PendingTrial]], gpus: float) -> Train:
        """The trials of one search share their rungs, so that early stopping judges them by each other."""
        schedule = self.schedule
        rungs: dict[tuple[int, int, str, int], Rungs | None] = {}
        handles: dict[str, Any] = {}

        def inputs(pending: PendingTrial) -> TrialInputs:
            trial, slot = pending.trial, pending.slots[0]
            key = (slot.cell, slot.repeat, slot.stage, slot.seed)
            if key not in rungs:
                rungs[key] = schedule.rungs(slot)
            blocks = self._blocks.of(trial)
            handles.update(blocks.values())
            settings = json.dumps(trial.setup.values)
            stopping = None if rungs[key] is None else self._stopping_key(slot.cell)
            return TrialInputs(
                record=Record(
                    trial.id, trial.stage, "failed", trial.seed, trial.repeat, settings, stopping=stopping
                ),
                slots=tuple(pending.slots),
                config=trial.setup.config,
                labels=trial.source.labels,
                blocks={part: block.key for part, block in blocks.items()},
                seed=trial.model_seed,
                pruner=rungs[key],
                may_resume=schedule.files.has_checkpoint(trial.id),
                metrics=schedule.design.study.requested(trial.setup.config.values),
                test_groups=trial.source.test_groups if trial.stage == "final" else {},
            )

        cells = {slot.cell for group in groups for pending in group for slot in pending.slots}
        keeper = schedule.best_seeds.for_cells(cells)
        return Train([list(map(inputs, group)) for group in groups], handles, keeper, gpus)

    def _encoding(self, place: Place, workers: int) -> Job | None:
        memory, gpus = 0.0, self.placement.gpus
        if place.gpu and (recipes := self.features.lacking_recipes):
            memory = min(max(encoding_bytes(recipe.encoder) for recipe in recipes), gpus.share(place))
            if memory > gpus.room(place):
                return None
        most = self._texts_per_job
        fair_share = max(-(-self.features.outstanding // max(workers, 1)), most // 4)
        taken = self.features.take(min(most, fair_share))
        if taken is None:
            self._wake()  # Another process may have computed what these wait for.
            return None
        return self._hold(_Running(Encode(*taken), place, memory))

    def _hold(self, running: _Running) -> Job:
        self._running[id(running.job)] = running
        if running.place.gpu:
            self.placement.gpus.hold(running.place, running.memory)
        return running.job

    def _conclude(self, group: Group, ended: GroupReport, place: Place, was_squeezed: bool) -> list[Record]:
        """Learn from how the group went. Gives the records that count: its other trials run again."""
        placement, on_gpu, size = self.placement, place.gpu is not None, len(group.members)
        if ended.timed_out and group.first.most is None:
            placement.shrink(group, on_gpu, size // 2)
        if not ended.records:
            _split(group, 2)
            return []
        for reason, smaller in ended.split_because.items():
            if reason != OUT_OF_MEMORY:
                placement.shrink(group, on_gpu, smaller)
                method = group.first.trial.setup.config.settings.method
                how = "one at a time" if smaller == 1 else "in smaller groups"
                self.note(f"{method} cannot be fused, so its trials run {how}: {reason}")
        fitting = min(
            ended.split_because.get(OUT_OF_MEMORY, size), size // 2 if ended.out_of_memory else size
        )
        if size > 1 and fitting < size and not was_squeezed:
            placement.shrink_on(group, place, fitting)
        trials, records = {each.trial.id: each for each in group.members}, []
        for record in ended.records:
            pending = trials[record.trial_id]
            is_short = on_gpu and record.trial_id in ended.out_of_memory
            if is_short and placement.could_have_more(pending, group, place, record.error, was_squeezed):
                continue
            records.append(record)
            if record.status != "failed" and pending.slots and not placement.is_beside_gpus(place):
                self._seconds[pending.slots[0].cell] = record.seconds
                if record.status == "ok":
                    self.schedule.budget.observe(pending.slots[0].cell, pending.trial, record.seconds)
        if all(record.status == "ok" for record in ended.records):
            placement.observe(group, on_gpu, sum(record.seconds for record in ended.records))
        return records

    def _wake(self) -> None:
        waiting, self._waiting = self._waiting, []
        for trials in waiting:
            if all(self.features.request(pending.trial) for pending in trials):
                self._queue(trials)
            else:
                self._waiting.append(trials)

    def _queue(self, trials: Sequence[PendingTrial]) -> None:
        for pending in filter(self.schedule.is_pending, trials):
            self.placement.add(pending)

    def _queue_new_trials(self) -> None:
        for pending in self.schedule.take_new():
            self.placement.add(pending)


def _split(group: Group, parts: int) -> None:
    """The group failed as a whole. Its trials run again in smaller ones, until the cause is alone."""
    for member in group.members:
        member.most = max(len(group.members) // parts, 1)
