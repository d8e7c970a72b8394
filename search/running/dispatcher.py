"""Hands out jobs and takes in reports. It knows nothing of Ray."""

import json
import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from models.types import Rows
from search.features.bank import FeatureBank
from search.planning.schedule import Schedule, Wanted
from search.running.blocks import Blocks
from search.running.budget import Budget
from search.running.jobs import Encode, Job, Order, Report, Rules, Train
from search.running.ledger import Ledger
from search.running.limits import HARD_LIMIT_GRACE
from search.store.records import Record
from search.tuning.standing import stopping_key

MAX_LOSSES = 3
"""A trial fails once it has lost this many workers in one run."""
FIRST_TRIALS = 5
"""The run stops when this many first trials all fail alike."""

_JOB_SECONDS = 0.5
"""Quick trials go several to a job, so that messages and files cost little beside them."""
_TEXTS_PER_THREAD = 256
_TEXTS_PER_GPU = 4096


class Dispatcher:
    def __init__(
        self,
        schedule: Schedule,
        ledger: Ledger,
        rules: Rules,
        share: Callable[[Rows], Any],
        started: float,
        on_tick: Callable[["Dispatcher"], None] = lambda _: None,
    ) -> None:
        self.schedule = schedule
        self.ledger = ledger
        self.rules = rules
        self.bank = FeatureBank()
        self.workers = 0
        self.stopped: str | None = None
        """Why the run must end early."""
        self.remark = ""
        self._blocks = Blocks(self.bank, share)
        self._budget = Budget(schedule, rules.gpus, started)
        self._on_tick = on_tick
        self._texts_per_job = _TEXTS_PER_GPU if rules.gpus else _TEXTS_PER_THREAD * rules.threads
        self._waiting: list[Wanted] = []
        """For their features."""
        self._seconds: dict[int, float] = {}
        """What the last trial of each cell took."""
        self._first: dict[str, str | None] = {}
        self._encodings_lost: Counter[str] = Counter()
        self._next_check = 0.0
        design = schedule.design
        self._stopping_key = cache(lambda cell: stopping_key(design.study, design.cells[cell]))
        if self._budget.is_limited:
            self._request_test_features()

    @property
    def is_over(self) -> bool:
        return self.stopped is not None or not self.schedule.wanted

    @property
    def backlog(self) -> int:
        """About how many more workers could be given a job now."""
        return self.schedule.queued + -(-self.bank.backlog // self._texts_per_job)

    def stop(self, reason: str) -> None:
        self.stopped = self.stopped or reason

    def tick(self, workers: int) -> None:
        """Called often, also while nothing happens."""
        self.workers = workers
        if time.monotonic() < self._next_check or self.is_over:
            return
        self._next_check = time.monotonic() + 0.25
        self._budget.spend(workers)
        if self._budget.is_limited:
            self._enforce_budget()
        self.ledger.refresh()
        self._on_tick(self)

    def next_job(self) -> Job | None:
        """None when there is nothing to do until some running job ends."""
        if self.is_over:
            return None
        texts_per_job = self._texts_per_job
        # Trials that wait for features had their turn before any that is still queued.
        if self.bank.backlog and (job := self._encoding(texts_per_job)):
            return job
        orders: list[Order] = []
        seconds, most = 0.0, -(-len(self.schedule.wanted) // max(self.workers, 1))
        while seconds < _JOB_SECONDS and len(orders) < most and (wanted := self.schedule.pop()):
            if not self.bank.request(wanted.trial):
                self._waiting.append(wanted)
                if self.bank.backlog >= texts_per_job:
                    break
            elif orders and wanted.losses:
                self.schedule.push(wanted)
                break
            else:
                orders.append(self._order(wanted))
                # A trial that has lost a worker runs alone, so that the next loss is known to be its own.
                # Under early stopping one ends the job too, so that it counts in the next one's cutoffs.
                if wanted.losses or orders[-1].cutoffs is not None:
                    break
                seconds += self._seconds.get(wanted.slots[0].cell, _JOB_SECONDS)
        return Train(orders) if orders else self._encoding(texts_per_job)

    def accept(self, job: Job, report: Report) -> None:
        if report.trouble:
            self.stop(report.trouble)
        if isinstance(job, Encode):
            if report.features is not None:
                self.bank.deliver(job.recipe, job.texts, report.features)
                self._wake()
            return
        for order in job.orders[len(report.records) :]:
            if wanted := self.schedule.wanted.get(order.record.trial_id):
                self.schedule.push(wanted)
        for record in report.records:
            if record.status != "failed" and (wanted := self.schedule.wanted.get(record.trial_id)):
                self._seconds[wanted.slots[0].cell] = record.seconds
                if record.status == "ok":
                    self._budget.observe(wanted.slots[0].cell, wanted.trial, record.seconds)
        self._enter(report.records, report.checkpointed)

    def lose(self, job: Job, seconds: float, cause: str) -> None:
        """The worker died, `seconds` after it was given the job."""
        if isinstance(job, Encode):
            self.bank.give_back(job.recipe, job.texts)
            self._encodings_lost[job.texts[0]] += 1
            if self._encodings_lost[job.texts[0]] >= MAX_LOSSES:
                self.stop(f"workers keep dying while encoding with {job.recipe.encoder.name}: {cause}")
            return
        for order in job.orders:
            wanted = self.schedule.wanted.get(order.record.trial_id)
            if wanted is None:
                continue
            wanted.losses += 1
            self.ledger.checkpoints.add(wanted.trial.id)
            if (
                len(job.orders) == 1
                and self.rules.timeout
                and seconds > self.rules.timeout + HARD_LIMIT_GRACE
            ):
                error = self.rules.timeout_message
            elif wanted.losses >= MAX_LOSSES:
                error = f"its worker died {MAX_LOSSES} times: {cause}"
            else:
                self.schedule.push(wanted)
                continue
            self._enter([replace(order.record, error=error, seconds=seconds, ended=time.time())], set())

    def _encoding(self, most: int) -> Job | None:
        fair_share = max(-(-self.bank.outstanding // max(self.workers, 1)), most // 4)
        taken = self.bank.take(min(most, fair_share))
        if taken is None:
            self._wake()  # Another process may have computed what these wait for.
        return taken and Encode(*taken)

    def _wake(self) -> None:
        waiting, self._waiting = self._waiting, []
        for wanted in waiting:
            if self.bank.request(wanted.trial):
                self.schedule.push(wanted)
            else:
                self._waiting.append(wanted)

    def _order(self, wanted: Wanted) -> Order:
        trial = wanted.trial
        self.schedule.start(wanted)
        if len(self._first) < FIRST_TRIALS and trial.id not in self.schedule.retried:
            self._first[trial.id] = None
        settings = json.dumps(trial.setup.values)
        cutoffs = self.schedule.cutoffs(wanted)
        stopping = None if cutoffs is None else self._stopping_key(wanted.slots[0].cell)
        return Order(
            record=Record(
                trial.id, trial.stage, "failed", trial.seed, trial.repeat, settings, stopping=stopping
            ),
            config=trial.setup.config,
            labels=trial.source.labels,
            blocks=self._blocks.of(trial),
            seed=trial.model_seed,
            cutoffs=cutoffs,
            merit_to_keep=self.schedule.merit_to_keep(wanted),
            may_resume=trial.id in self.ledger.checkpoints,
        )

    def _enter(self, records: list[Record], checkpointed: set[str]) -> None:
        self.ledger.enter(records, checkpointed)
        for record in records:
            if record.error and record.trial_id in self._first:
                self._first[record.trial_id] = record.error
                kinds = {error and re.sub(r"[\d.e+-]*\d", "", error) for error in self._first.values()}
                if len(self._first) == FIRST_TRIALS and len(kinds) == 1 and self.schedule.wanted:
                    self.stop(f"the first {FIRST_TRIALS} trials all failed alike: {record.error}")

    def _request_test_features(self) -> None:
        """Under a budget these are encoded first, or they would eat the time kept for the final seeds."""
        design = self.schedule.design
        for cell in design.cells:
            self.bank.request(design.trial(cell, cell.probes[0], "final", 0, design.study.seeds[0]))

    def _enforce_budget(self) -> None:
        if self._budget.seconds_left <= 0:
            self.stop("its budget of time ran out")
            return
        is_tuning = not self.remark and any(tuning.generation for tuning in self.schedule.tunings.values())
        if is_tuning and self._budget.tuning_must_end():
            trials = self.schedule.cut_tuning()
            self.remark = f"tuning was cut to {trials} trials a cell, to keep time for the final seeds"
