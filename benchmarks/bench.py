"""The work that every side of every comparison is given: the same rows, settings and threads."""

import csv
import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

import data_prep
import models
from benchmarks.materials import SPLITS, TEMPLATE, Materials, rows_at
from benchmarks.processes import Ran, run_python
from search.planning.rows import RowSource
from search.store.results import Results

WORKERS = 2
"""Each with one thread, wherever there are workers."""

_SHARED = {
    "method": "prompt",
    "template": TEMPLATE,
    "lm_head": "all",
    "schedule": "linear",
    "warmup": 0.1,
    "max_grad_norm": 1.0,
    "select_epoch": "last",
    "score_epochs": False,
}
FROZEN = _SHARED | {"train": "head", "epochs": 10, "batch_size": 16}
MLP = {name: value for name, value in FROZEN.items() if name != "lm_head"}
MLP |= {"method": "mlp", "pooling": "mask", "hidden_size": 50}
FINE_TUNED = _SHARED | {"train": "all", "epochs": 3, "batch_size": 8, "encoder_lr": 2e-5, "weight_decay": 0.0}
SPACE = {
    "lr": {"low": 1e-5, "high": 1e-2, "log": True},
    "weight_decay": {"low": 1e-3, "high": 1e-1, "log": True},
}
"""Neither changes what a trial costs, so a sample of trials can be timed and scaled."""
PROBE = {"method": "probe", "template": TEMPLATE}
PROBE_SPACE = {"penalty": {"low": 1.0, "high": 1e4, "log": True}}


@dataclass(frozen=True)
class Sizes:
    shots: int = 10
    validation: int = 120
    test: int = 300
    trials: int = 200
    trial_seconds: float = 1.0
    """Of the trials that are set against a process pool."""
    tiny_trials: tuple[int, int] = (1000, 10_000)


QUICK = Sizes(shots=3, validation=12, test=18, trials=12, trial_seconds=0.1, tiny_trials=(20, 60))


@dataclass(frozen=True)
class Study:
    """A study that has run."""

    ran: Ran
    planned_seconds: float
    trials: list[dict[str, Any]]
    arguments: list[object]
    """Python's, to run it again."""


class Bench(Materials):
    def __init__(self, data: Path, encoder: str, quick: bool, scratch: Path) -> None:
        named = str(Path(encoder).absolute()) if Path(encoder).is_dir() else encoder
        super().__init__(named, "cuda" if torch.cuda.is_available() else "cpu", quick, scratch)
        self.sizes = QUICK if quick else Sizes()
        self.gpus_per_trial = 1 / WORKERS if self.device == "cuda" else 0
        self.cache = scratch / "cache"
        self.environment = {"EPISWEEP_CACHE": str(self.cache)}
        self._data = data

    @cached_property
    def files(self) -> dict[str, str]:
        """A sample of Emotion, as a CSV file for each split."""
        [emotion] = data_prep.load(data_prep.DataSpec(preset="emotion", path=str(self._data / "emotion")))
        files = {name: str(self.scratch / f"{name}.csv") for name in SPLITS}
        for name, file in files.items():
            split = getattr(emotion, name)
            if name == "train":
                rows = data_prep.sample_shots(split.labels, self.sizes.shots, 0)
            else:
                rows, _ = data_prep.sample_validation(split.labels, total=getattr(self.sizes, name))
            classes = [emotion.classes[label] for label in split.labels[rows]]
            with Path(file).open("w", newline="", encoding="utf-8") as stream:
                pairs = zip(split.texts.take(rows).to_pylist(), classes, strict=True)
                csv.writer(stream).writerows([("text", "label"), *pairs])
        return files

    @cached_property
    def _source(self) -> RowSource:
        [data] = data_prep.load(data_prep.DataSpec(**self.files))
        return RowSource(data)

    @cached_property
    def task(self) -> models.Task:
        """Those files, as a study reads them."""
        splits = (getattr(self._source.dataset, name) for name in SPLITS)
        return models.Task(self._source.labels, *(models.Rows(s.texts.to_pylist(), s.labels) for s in splits))

    def tuning_task(self) -> models.Task:
        """The rows that a study's tuning trials of `FROZEN` read, with their features."""
        task = self.task_for(self.config(FROZEN))
        for_tuning, _ = self._source.divided(repeat=0)
        texts = for_tuning.dataset.validation.texts.to_pylist()
        chosen = [task.validation.texts.index(text) for text in texts]
        return replace(task, validation=rows_at(task.validation, chosen), test=None)

    @property
    def rows(self) -> str:
        return ", ".join(f"{len(getattr(self.task, name).labels)} {name}" for name in SPLITS) + " rows"

    def study(
        self, settings: Mapping[str, Any], *, watch: bool = False, workers: int = WORKERS, **keys: Any
    ) -> Study:
        """Plans and runs a new study with the command line. `keys` are those of a study file."""
        models.fetch(self.config(settings).encoder)
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        file, out = folder / "study.yaml", folder / "out"
        file.write_text(
            json.dumps({"data": self.files, "fixed": {**settings, "encoder": self.encoder}, **keys})
        )
        layout = ["--workers", workers, "--threads", 1, "--gpus-per-trial", self.gpus_per_trial]
        planned = run_python(["-m", "search", "plan", file, *layout, "--format", "json"], self.environment)
        arguments = ["-m", "search", "run", file, "--out", out, *layout]
        ran = run_python(arguments, self.environment, watch=watch)
        return Study(ran, json.loads(planned.stdout)["seconds"], Results(out).trials.to_pylist(), arguments)

    def warm_cache(self) -> None:
        if not self.cache.exists():
            self.study(FROZEN, seeds=1)
