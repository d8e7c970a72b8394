"""Runs jobs, in a Ray actor or in the driver's own process."""

import gc
import json
import math
import os
import socket
import time
import traceback
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, chdir
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

import models
from models.metrics.collapse import is_collapsed
from models.metrics.declared import SCALED_NLL, SCORES, stored_as
from models.metrics.own import formula_of, key_of
from models.metrics.scored import Scored
from models.runtime import is_out_of_memory
from models.settings.whole import AnyConfig, WholeConfig
from models.targets import Target
from models.types import OUT_OF_MEMORY, Hooks, Outcome, Rows, Task, TrialSpec
from search.store import schema
from search.store.manifest import installed_versions
from search.store.predictions import Answers, Sensitivity, prediction_table, sensitivity
from search.store.records import Record
from search.store.rescoring import MOST, MOST_OF_A_HEAD, numbers_in
from search.vocabulary import Card, may_be_a_gpus, merit
from search.workers.backend import Encode, GroupReport, Job, JobReport, Rules, Train, TrialInputs
from search.workers.gpu import Gpu, GpuTrouble, NoRoom, empty_cache
from search.workers.printed import keeping_output
from search.workers.signals import TimedOut, time_limit
from search.workers.trial_files import Files, TrialFiles, Trouble

REPORT_EVERY = 1.0
"""Seconds after which a worker reports, and leaves the rest of its job for later."""
_KEPT_BLOCKS = 32

Result = Outcome | BaseException


def threads_for(config: AnyConfig, threads: int) -> int:
    # A head on cached features is too small to gain from threads, and with one its result
    # does not depend on the number of workers.
    return 1 if config.is_light else threads


class Worker:
    def __init__(
        self,
        rules: Rules,
        files: Files,
        fetch_rows: Callable[[Any], Rows],
        fetch_encoder: Callable[[Any], str | None] = lambda encoder: None,
        card: Card | None = None,
        is_own_process: bool = False,
    ) -> None:
        """`fetch_encoder` gives the folder of this machine's copy of an encoder, if it needs one."""
        self._rules = rules
        self._output = files
        self._files = TrialFiles(files, rules)
        self._fetch_rows = fetch_rows
        self._blocks: OrderedDict[str, Rows] = OrderedDict()
        self._versions = json.dumps(installed_versions())
        self._fetch_encoder = fetch_encoder
        self._gpu, self._gpu_ids = Gpu(card), card and card.number
        self._is_own_process = is_own_process
        self._device = "cpu"
        self._collecting_seconds = 0.03

    def run(self, job: Job) -> JobReport:
        report, start, threads = JobReport(), time.monotonic(), torch.get_num_threads()
        try:
            self._device = self._gpu.open()
            if isinstance(job, Encode):
                report.features = self._encode(job, report)
            else:
                for group in job.groups:
                    self._train(group, job, report)
                    self._free_own_models(group[0].config, time.monotonic() - start)
                    if report.is_last or time.monotonic() - start > REPORT_EVERY:
                        break
        except NoRoom:
            return JobReport(card=self.look(), was_refused=True)
        except GpuTrouble as trouble:
            report.gpu_trouble, report.is_last = str(trouble), True
        except Trouble as trouble:
            report.trouble = str(trouble)
        finally:
            if not self._is_own_process:
                torch.set_num_threads(threads)
        if self._is_own_process and not report.is_last:
            empty_cache()  # The GPU's other workers are given jobs as if this one held nothing.
        report.card = self.look()
        return report

    def look(self) -> Card | None:
        return self._gpu.look()

    def _free_own_models(self, config: AnyConfig, seconds: float) -> None:
        """A user's trainer may hang in a cycle of references. Looking takes at most a tenth of the time."""
        if config.source and isinstance(config, WholeConfig) and seconds > 10 * self._collecting_seconds:
            start = time.thread_time()
            gc.collect()
            self._collecting_seconds = time.thread_time() - start

    def _check_gpu(self, report: JobReport) -> None:
        if cause := self._gpu.spoilt_by():
            report.is_last = True
            if not self._is_own_process:
                report.trouble = f"a trial left the GPU unusable: {cause}"

    def _encode(self, job: Encode, report: JobReport) -> Any:
        torch.set_num_threads(self._rules.threads)
        try:
            recipe = replace(job.recipe, encoder=self._placed(job.recipe.encoder))
            return models.encode(recipe, job.texts, self._device)
        except Exception as error:
            report.ran_short = is_out_of_memory(error)
            is_of_gpu = self._rules.gpus and may_be_a_gpus(_describe(error))
            cause = f"cannot encode with {job.recipe.encoder.name}: {_describe(error)}"
            raise GpuTrouble(cause.splitlines()[0]) if is_of_gpu else Trouble(cause) from error

    def _placed(self, encoder: models.Encoder) -> models.Encoder:
        try:
            folder = self._fetch_encoder(encoder)
        except Exception as error:
            raise Trouble(f"cannot fetch the encoder {encoder.name}: {_describe(error)}") from error
        return encoder.at(folder) if folder else encoder

    def _with_paths(self, config: AnyConfig) -> AnyConfig:
        paths = []
        for path in config.paths:
            try:
                folder = self._fetch_encoder(path) if path.revision else None
                paths.append(path.at(folder) if folder else path)
                paths[-1].check_unchanged()
            except Exception as error:
                raise Trouble(f"cannot read {path.name}: {error}") from error
        return replace(config, paths=tuple(paths)) if paths else config

    def _block(self, key: str, job: Train) -> Rows:
        if key not in self._blocks:
            self._blocks[key] = self._fetch_rows(job.blocks[key])
            if len(self._blocks) > _KEPT_BLOCKS:
                self._blocks.popitem(last=False)
        self._blocks.move_to_end(key)
        return self._blocks[key]

    def _train(self, group: Sequence[TrialInputs], job: Train, report: JobReport) -> None:
        """A group that fails as a whole gives no records, since nothing tells which trial is at fault."""
        # Trials that get the very same rows share one copy on the device.
        rows = cache(lambda key: self._block(key, job))
        trials = [
            TrialSpec(
                self._with_paths(inputs.config.with_pretrained(self._placed)),
                Task.of(inputs.labels, {part: rows(block) for part, block in inputs.blocks.items()}),
                inputs.seed,
                self._hooks(inputs, report),
                inputs.metrics,
            )
            for inputs in group
        ]
        start, is_alone = time.perf_counter(), len(group) == 1
        results: Sequence[Result]
        try:
            with self._for_own_code(group), time_limit(self._rules.timeout, may_exit=self._is_own_process):
                # This may be what first imports the user's code, and a library of it may be missing here.
                torch.set_num_threads(threads_for(trials[0].config, self._rules.threads))
                results = models.run_trials(trials, device=self._device)
        except (TimedOut, Exception, SystemExit) as error:
            if not is_alone:
                self._gpu.check(error)
                report.groups.append(GroupReport(timed_out=isinstance(error, TimedOut)))
                self._check_gpu(report)
                return
            results = [error]
        self._gpu.check(*(result for result in results if isinstance(result, BaseException)))
        checked = [_checked(result) for result in results]
        tasks = [trial.task for trial in trials]
        for position, failure in self._files.store(group, tasks, checked, job.keeper, report.wrote).items():
            checked[position] = failure
        ended = self._conclude(group, trials, checked, job.gpus, start)
        report.ran_short |= bool(ended.out_of_memory) or OUT_OF_MEMORY in ended.split_because
        if any(record.status == "failed" for record in ended.records):
            self._check_gpu(report)
        is_spoilt = report.is_last and not is_alone
        report.groups.append(GroupReport() if is_spoilt else ended)

    def _for_own_code(self, group: Sequence[TrialInputs]) -> ExitStack:
        config, folder = group[0].config, self._rules.working_folder
        with ExitStack() as stack:
            if config.source:
                names = [schema.log_file(inputs.record.trial_id) for inputs in group]
                echoes = not self._is_own_process
                stack.enter_context(keeping_output(self._output, names, group[0].may_resume, echoes))
            # Ray's own working folder is a temporary one, where a script's relative paths lead nowhere.
            # In the driver's process, this undoes a function's own `chdir`.
            if config.source and config.method.is_function and Path(folder).is_dir():
                stack.enter_context(chdir(folder))
            return stack.pop_all()

    def _conclude(
        self,
        group: Sequence[TrialInputs],
        trials: Sequence[TrialSpec],
        results: Sequence[Result],
        gpus: float,
        start: float,
    ) -> GroupReport:
        # A trial that was pruned early, or has fewer epochs, took less of the group's time.
        shares = [max(result.epochs_run, 1) if isinstance(result, Outcome) else 1 for result in results]
        seconds = (time.perf_counter() - start) / sum(shares)
        where: dict[str, Any] = {
            "ended": time.time(),
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "device": self._device.partition(":")[0],
            "gpus": gpus,
            "gpu_ids": self._gpu_ids,
            "threads": torch.get_num_threads(),
            "versions": self._versions,
        }
        ended = GroupReport()
        for inputs, trial, result, share in zip(group, trials, results, shares, strict=True):
            record = replace(
                inputs.record, **where, seconds=seconds * share, fused=1 if len(group) == 1 else None
            )
            record = self._record(record, trial, result)
            if isinstance(result, Outcome) and trial.task.tests:
                record = replace(
                    record, sensitivities=_sensitivities(self._rules.metric, inputs, trial, result)
                )
            ended.records.append(record)
            if isinstance(result, Outcome) and (reason := result.split_because):
                ended.split_because[reason] = max(result.fused, ended.split_because.get(reason, 1))
            elif isinstance(result, BaseException) and is_out_of_memory(result):
                ended.out_of_memory.add(record.trial_id)
        return ended

    def _record(self, record: Record, trial: TrialSpec, result: Result) -> Record:
        task = trial.task
        if isinstance(result, TimedOut):
            return replace(record, error=self._rules.timeout_message)
        if isinstance(result, BaseException):
            return replace(
                record, error=_describe(result), traceback="".join(traceback.format_exception(result))
            )
        answers, validation = _on_validation_rows(trial, result), dict(result.validation)
        if answers and answers.target.has(SCALED_NLL):
            validation[SCALED_NLL] = float(formula_of(SCALED_NLL).of(answers))
        most_kept = MOST_OF_A_HEAD if trial.config.recipes else MOST
        return replace(
            record,
            status="pruned" if result.pruned else "ok",
            validation=validation,
            test={
                schema.score_key(metric, part): score
                for part, scores in result.scores.items()
                if part != "validation"
                for metric, score in scores.items()
            },
            collapsed=answers is not None and is_collapsed(answers),
            validated=answers if answers and numbers_in(answers) <= most_kept else None,
            error=next(iter(result.metric_errors), None),
            curves=json.dumps([dict(epoch) for epoch in result.curves]),
            epochs_run=result.epochs_run,
            train_labels=result.labels_used,
            validation_labels=sum(
                len(rows.labels) for rows in (task.validation, task.unknown_validation) if rows
            ),
            fused=result.fused,
        )

    def _hooks(self, inputs: TrialInputs, report: JobReport) -> Hooks:
        trial_id, metric, pruner = inputs.record.trial_id, self._rules.metric, inputs.pruner
        merits: dict[int, float] = {}

        def should_stop(epochs: int, scores: Mapping[str, float]) -> bool:
            score = scores.get(stored_as(metric), math.nan)
            if pruner is None or not math.isfinite(score):
                return False
            # By epoch, because a group that runs out of memory starts again.
            merits[epochs] = merit(metric, score)
            best = max(value for epoch, value in merits.items() if epoch <= epochs)
            return pruner.should_stop(trial_id, epochs, best)

        def save(content: bytes) -> None:
            report.wrote.checkpoint.add(trial_id)
            self._files.save_checkpoint(trial_id, content)

        def load() -> bytes | None:
            # A trial that runs out of memory starts again within its job.
            may_have_one = inputs.may_resume or trial_id in report.wrote.checkpoint
            return self._files.load_checkpoint(trial_id) if may_have_one else None

        def lasting_folder() -> Path | None:
            if folder := self._files.working_folder(trial_id):
                report.wrote.checkpoint.add(trial_id)
            return folder

        # Only the first repeat's, since `decide` may run hundreds of final trials.
        keeps_folder = self._rules.keep_models and (inputs.record.stage, inputs.record.repeat) == ("final", 0)
        return Hooks(
            should_stop=None if pruner is None else should_stop,
            load_checkpoint=load,
            save_checkpoint=save,
            checkpoint_seconds=self._rules.checkpoint_every,
            recall=should_stop,
            lasting_folder=lasting_folder,
            keep_folder=partial(self._files.keep_folder, trial_id) if keeps_folder else None,
        )


def _target(trial: TrialSpec) -> Target:
    return trial.config.target.of_classes(trial.task.labels.names)


def _on_validation_rows(trial: TrialSpec, outcome: Outcome) -> Scored | None:
    found, rows = outcome.predicted.get("validation"), trial.task.validation
    if found is None:
        return None
    return _target(trial).scored(rows.labels, found.probabilities, rows.weights, found.prediction)


def _sensitivities(
    metric: str, inputs: TrialInputs, trial: TrialSpec, outcome: Outcome
) -> dict[str, Sensitivity]:
    """Here, since the driver's loop must not wait for a slow metric or a slow store."""
    if trial.task.test is None:
        return {}
    formula = formula_of({key_of(each): each for each in trial.metrics}.get(metric, metric))
    table = prediction_table(
        outcome, "test", trial.task.test.labels, inputs.test_groups.get("test"), _target(trial)
    )
    try:
        found = sensitivity(formula, Answers.of(table))
    except models.ModelError:  # Tables say so, when they meet the same.
        return {}
    return {} if found is None else {metric: found}


def _checked(result: Result) -> Result:
    """Scores that the user's code worked out itself are judged only where the study reads them."""
    for name, score in result.validation.items() if isinstance(result, Outcome) and result.predicted else ():
        if not math.isfinite(score) and name in (*SCORES, "ood_auroc"):
            return FloatingPointError(f"it diverged: its validation {name} is {score}")
    return result


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]
