"""A trial of a user's function, which finds its own data and returns its own scores."""

import json
import math
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import safetensors.numpy
import torch

from models.errors import DivergedError, ModelError
from models.metrics.declared import stored_as
from models.metrics.own import key_of
from models.settings.keywords import own_values
from models.settings.whole import WholeConfig
from models.train.reports import Pruned, add_epoch, end_epoch, numbers_in, reported
from models.train.whole import device_for, files_in, local_encoder
from models.types import Hooks, Outcome, TrialSpec
from models.user_code.importing import importable

Figures = dict[str, float]


def run_function(trial: TrialSpec, device: torch.device) -> Outcome:
    """The trial's metrics are the scores that it must give. A lone number is the first of them."""
    config, is_final = trial.config, trial.task.test is not None
    assert isinstance(config, WholeConfig) and config.source
    method, returned = config.method, None
    with _Home.opened(trial.hooks) if "folder" in method.asks else nullcontext() as home:
        report = _Reports(trial.hooks, home)
        further = {"seed": trial.seed % 2**32, "device": device_for(config, device), "final": is_final}
        further |= {"report": report, "folder": home and home.folder}
        settings = own_values(method, config.given) | local_encoder(config)
        with suppress(Pruned), importable(config.source):
            returned = config.model(settings, **{name: further[name] for name in method.asks})
        outcome = report.outcome
        names = [stored_as(key_of(metric)) for metric in trial.metrics]
        scores = _scores(None if outcome.pruned else returned, outcome, names, method.name)
        outcome.scores = {"test" if is_final else "validation": scores}
        if home and trial.hooks.keep_folder:
            trial.hooks.keep_folder(home.folder)
    return outcome


def _scores(returned: Any, outcome: Outcome, needed: Sequence[str], name: str) -> Figures:
    """One that the study needs in vain is NaN, since the others serve once the study names it rightly."""
    if returned is None:
        scores = outcome.validation
    else:
        scores = numbers_in(returned if isinstance(returned, Mapping) else {needed[0]: returned})
    if not scores:
        raise ModelError(f"{name} must return a number or a dictionary of numbers, not {returned!r:.80}")
    for metric in needed:
        if not math.isfinite(scores.get(metric, 0)):
            raise DivergedError(f"{name} diverged: its {metric} is {scores[metric]}")
        if metric not in scores and not outcome.pruned:
            how = "reported" if returned is None else "returned"
            outcome.metric_errors.append(f"{name} {how} no number named {metric}, only {', '.join(scores)}")
    return dict.fromkeys(needed, math.nan) | scores


class _Home:
    """The function's folder, and beside it what it has reported: all that a resumed trial gets back."""

    def __init__(self, root: Path, is_lasting: bool, hooks: Hooks) -> None:
        self.folder, self._reports = root / "folder", root / "reports.jsonl"
        self._root, self._is_lasting, self._hooks = root, is_lasting, hooks
        self._saved = time.monotonic()

    @classmethod
    @contextmanager
    def opened(cls, hooks: Hooks) -> Iterator["_Home"]:
        lasting = hooks.lasting_folder() if hooks.lasting_folder else None
        with nullcontext(lasting) if lasting else tempfile.TemporaryDirectory() as root:
            home = cls(Path(root), bool(lasting), hooks)
            if not home.folder.exists() and hooks.load_checkpoint and (content := hooks.load_checkpoint()):
                home._unpack(content)
            home.folder.mkdir(parents=True, exist_ok=True)
            yield home

    def earlier_reports(self) -> list[Figures]:
        """With an empty folder the function starts afresh. A kill may have cut the last line short."""
        if not (self._reports.exists() and any(self.folder.iterdir())):
            return []
        return list(map(json.loads, self._reports.read_text().split("\n")[:-1]))

    def write(self, reports: Sequence[Figures], mode: str) -> None:
        with self._reports.open(mode) as file:
            file.writelines(f"{json.dumps(each)}\n" for each in reports)

    def save_if_due(self) -> None:
        hooks = self._hooks
        is_due = time.monotonic() - self._saved >= hooks.checkpoint_seconds
        if is_due and hooks.save_checkpoint and not self._is_lasting:
            hooks.save_checkpoint(safetensors.numpy.save(files_in(self._root)))
            self._saved = time.monotonic()

    def _unpack(self, content: bytes) -> None:
        for name, array in safetensors.numpy.load(content).items():
            path = (self._root / name).resolve()
            if not path.is_relative_to(self._root.resolve()):
                raise ModelError(f"its checkpoint lists the file {name!r}, which leads out of its folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            array.tofile(path)


class _Reports:
    """The function's `report`."""

    def __init__(self, hooks: Hooks, home: _Home | None) -> None:
        self.outcome = Outcome(weights=bytes, labels_used=0)
        self._hooks, self._home = hooks, home
        self._earlier = home.earlier_reports() if home else []
        self._is_first = True
        self._restore(self._earlier)

    def __call__(self, /, *given: Mapping[str, Any], **named: Any) -> None:
        found = reported(given, named)
        if self._is_first:
            self._resume(found.get("epoch", math.inf))
        if self._home:
            self._home.write([found], "a")
        end_epoch(self.outcome, self._hooks, _without_epoch(found), {})
        if self._home:
            self._home.save_if_due()

    def _resume(self, epoch: float) -> None:
        """A function that says which epoch it is at may be repeating some."""
        kept = [each for each in self._earlier if each.get("epoch", 0) < epoch]
        self._is_first = False
        self._restore(kept)
        for number, each in enumerate(kept, 1) if self._hooks.recall else ():
            self._hooks.recall(number, each)  # type: ignore[misc]
        if self._home:
            self._home.write(kept, "w")

    def _restore(self, reports: Sequence[Figures]) -> None:
        self.outcome.curves = []
        for each in reports:
            add_epoch(self.outcome, _without_epoch(each), {})


def _without_epoch(figures: Figures) -> Figures:
    return {name: value for name, value in figures.items() if name != "epoch"}
