"""roberta-base and Emotion if this machine has them, and stand-ins if not, made once for all parts."""

import json
import math
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import try_to_load_from_cache

import models
from benchmarks import stand_ins
from benchmarks.figures import Figure
from benchmarks.gpu_check.parts import Setup
from benchmarks.materials import SPLITS, Materials, make_ready, shots_of
from benchmarks.parts import agreement as fused_against_alone

ENCODER = "FacebookAI/roberta-base"
SMALL, TIMED = "small", "timed"
"""Two tasks: one for most parts, and one for the trials that are timed against rivals."""
_SHOTS, _TINY_SHOTS = 50, 4
_TIMED_SHOTS, _TIMED_TEST_ROWS = 100, 2000
_TINY = stand_ins.NARROW | {"num_hidden_layers": 2}
_RECORD = "materials.json"


def prepare(setup: Setup) -> Iterator[Figure]:
    whole, origin = _whole_task(setup)
    tasks = {SMALL: _small(whole, _TINY_SHOTS if setup.stand_in else _SHOTS), TIMED: _timed(whole)}
    small, timed = tasks.values()
    how = (
        f"{len(small.train.labels)} rows in each split, in equal classes. Against rivals, "
        f"{len(timed.train.labels)} to train on and {len(timed.validation.labels):,} to score."
    )
    yield Figure("Texts", origin, how=how)
    encoder, origin = _encoder(setup, whole)
    yield Figure("Encoder", origin)
    record = {"encoder": str(encoder), **{name: _as_lists(task) for name, task in tasks.items()}}
    Path(setup.scratch, _RECORD).write_text(json.dumps(record))


def load(setup: Setup, task: str = SMALL, device: str | None = None) -> Materials:
    device = device or setup.device
    make_ready(device)
    if setup.stand_in:
        torch.set_num_threads(1)
    record = json.loads(Path(setup.scratch, _RECORD).read_text())
    materials = Materials(record["encoder"], device, setup.stand_in, Path(setup.scratch))
    splits = (models.Rows(texts, np.array(labels)) for texts, labels in record[task])
    materials.task = models.Task(stand_ins.LABELS, *splits)
    return materials


def agreement(setup: Setup) -> Iterator[Figure]:
    return fused_against_alone.measure(load(setup))


def _whole_task(setup: Setup) -> tuple[models.Task, str]:
    if setup.stand_in:
        return stand_ins.made_up_task(_TINY_SHOTS), "made up"
    reason = "Emotion is absent"
    if setup.data and Path(setup.data, "emotion").is_dir():
        try:
            return _emotion(Path(setup.data, "emotion")), "a sample of Emotion"
        except ModuleNotFoundError as error:
            reason = f"reading Emotion needs the library {error.name}"
    per_class = math.ceil(_TIMED_TEST_ROWS / len(stand_ins.LABELS.names))
    return stand_ins.made_up_task(per_class), f"made up, since {reason}"


def _emotion(folder: Path) -> models.Task:
    import data_prep

    [emotion] = data_prep.load(data_prep.DataSpec(preset="emotion", path=str(folder)))
    numbers = np.array([stand_ins.LABELS.names.index(name) for name in emotion.classes])
    splits = (getattr(emotion, name) for name in SPLITS)
    rows = (models.Rows(split.texts.to_pylist(), numbers[split.labels]) for split in splits)
    return models.Task(stand_ins.LABELS, *rows)


def _small(whole: models.Task, shots: int) -> models.Task:
    return models.Task(whole.labels, *(shots_of(getattr(whole, name), shots) for name in SPLITS))


def _timed(whole: models.Task) -> models.Task:
    """Every trial scores its validation rows, so the test rows stand there, and are scored once."""
    scored = models.Rows(whole.test.texts[:_TIMED_TEST_ROWS], whole.test.labels[:_TIMED_TEST_ROWS])
    return models.Task(whole.labels, shots_of(whole.train, _TIMED_SHOTS), scored, scored)


def _as_lists(task: models.Task) -> list[tuple[list[str], list[int]]]:
    return [(list(getattr(task, name).texts), getattr(task, name).labels.tolist()) for name in SPLITS]


def _encoder(setup: Setup, task: models.Task) -> tuple[Path, str]:
    weights, tokenizer = (
        try_to_load_from_cache(ENCODER, name) for name in ("model.safetensors", "tokenizer.json")
    )
    has_tokenizer = isinstance(tokenizer, str) and not setup.stand_in
    if has_tokenizer and isinstance(weights, str):
        return Path(weights).parent, ENCODER
    folder = Path(setup.scratch, "encoder")
    stand_ins.save_random_roberta(folder, _TINY if setup.stand_in else stand_ins.BASE)
    if has_tokenizer:
        shutil.copyfile(tokenizer, folder / "tokenizer.json")
    else:
        stand_ins.save_tokenizer(folder, task)
    model = (
        "a tiny random RoBERTa"
        if setup.stand_in
        else "roberta-base with random weights, since its own are absent"
    )
    return folder, f"{model}; {'its own' if has_tokenizer else 'a stand-in'} tokenizer"
