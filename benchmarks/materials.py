"""An encoder, rows and a device: what a comparison needs when it runs in one process."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import models
from benchmarks.baselines.job import FEATURES, Job

SPLITS = ("train", "validation", "test")
TEMPLATE = "{text} It's {mask}."
SECOND_DEVICE = "gpu"


def make_ready(device: str) -> None:
    """The tests' stand-in for a GPU exists only in a process that has imported it."""
    if device == SECOND_DEVICE:
        import_module("tests.second_device.device")


def shots_of(rows: models.Rows, shots: int, seed: int = 0) -> models.Rows:
    """So many of these rows from each class, with their features."""
    order = np.random.default_rng(seed).permutation(len(rows.labels))
    chosen = np.concatenate([order[rows.labels[order] == label][:shots] for label in np.unique(rows.labels)])
    return rows_at(rows, chosen.tolist())


def rows_at(rows: models.Rows, chosen: list[int]) -> models.Rows:
    features = {key: vectors[chosen] for key, vectors in rows.features.items()}
    return models.Rows([rows.texts[row] for row in chosen], rows.labels[chosen], features=features)


class Materials:
    task: models.Task

    def __init__(self, encoder: str, device: str, quick: bool, scratch: Path) -> None:
        self.encoder, self.device, self.quick, self.scratch = encoder, device, quick, scratch
        self._features: dict[tuple[str, str], np.ndarray] = {}

    def config(self, settings: Mapping[str, Any]) -> models.Config:
        return models.resolve({**settings, "encoder": self.encoder}, gpu=self.device != "cpu")

    def task_for(self, config: models.Config) -> models.Task:
        """The task with the frozen features that such a trial reads, as a study's cache would give them."""

        def served(split: str) -> models.Rows:
            rows = getattr(self.task, split)
            for recipe in config.recipes:
                if (recipe.key, split) not in self._features:
                    self._features[recipe.key, split] = models.encode(recipe, rows.texts, self.device)
            return replace(rows, features={r.key: self._features[r.key, split] for r in config.recipes})

        return replace(self.task, **{split: served(split) for split in SPLITS})

    def job(self, settings: Mapping[str, Any]) -> Job:
        return Job(
            encoder=str(self.config(settings).encoder.locate()),
            words=list(self.task.labels.names),
            texts={name: list(getattr(self.task, name).texts) for name in SPLITS},
            labels={name: getattr(self.task, name).labels.tolist() for name in SPLITS},
            settings=dict(settings),
            scratch=str(self.scratch),
            coarse_of=list(self.task.labels.coarse_of),
            device=self.device,
        )

    def precompute(self, settings: Mapping[str, Any]) -> None:
        """Leaves these settings' features where the baseline scripts look for them."""
        config = self.config(settings)
        task, [recipe] = self.task_for(config), config.recipes
        np.savez(
            self.scratch / FEATURES, **{name: getattr(task, name).features[recipe.key] for name in SPLITS}
        )
