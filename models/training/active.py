"""Active learning: grows the training rows from the pool, in rounds."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from models.encoders.encoding import encode
from models.runtime import reseed
from models.settings.config import Config
from models.training.acquisition import acquisition_scores
from models.training.evaluation import answer
from models.training.fitting import Stage, fit
from models.types import Hooks, Rows, Task


def acquire(config: Config, task: Task, seed: int, device: torch.device) -> Task:
    """The task with its acquired rows among the training rows. A small pool gives all that it has."""
    values = config.values
    if task.pool is None or not (wanted := min(values.get("acquire_labels", 0), len(task.pool.labels))):
        return task
    train, pool = (_with_features(config, rows, device) for rows in (task.train, task.pool))
    task = replace(task, train=train, pool=pool)
    # Shuffled, so that neither `random` nor a tie follows the order of the file.
    waiting = reseed(seed, Stage.ACQUIRE).permutation(len(pool.labels))
    if values["acquire"] == "random":
        return _grown(task, pool, waiting[:wanted])
    # The fits between rounds are never reported, so they score validation rows only to choose an epoch.
    nothing = Rows([], np.empty(0, np.int64))
    between = task if values.get("select_epoch") == "best" else replace(task, validation=nothing)
    chosen = waiting[:0]
    for part in np.array_split(np.arange(wanted), min(values["acquire_rounds"], wanted)):
        model = fit(config, _grown(between, pool, chosen), seed, device, Hooks()).model
        scores = acquisition_scores(answer(model, model.reader.inputs(pool).read()), values["acquire"])
        del model
        best = np.argsort(-scores[waiting], kind="stable")[: len(part)]
        chosen, waiting = np.concatenate([chosen, waiting[best]]), np.delete(waiting, best)
    return _grown(task, pool, chosen)


def _with_features(config: Config, rows: Rows, device: torch.device) -> Rows:
    features = {
        r.key: rows.features[r.key] if r.key in rows.features else encode(r, rows.texts, str(device))
        for r in config.recipes
    }
    return replace(rows, features=features)


def _grown(task: Task, pool: Rows, chosen: NDArray[np.int64]) -> Task:
    train = Rows(
        texts=[*task.train.texts, *(pool.texts[row] for row in chosen.tolist())],
        labels=np.concatenate([task.train.labels, pool.labels[chosen]]),
        features={
            key: np.concatenate([own, pool.features[key][chosen]]) for key, own in task.train.features.items()
        },
    )
    return replace(task, train=train)
