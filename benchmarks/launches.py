"""What a training step asks of a GPU, alone and fused, counted on the tests' second device.

    python -m benchmarks.launches [--quick]

A step is the difference between two trainings of one epoch, on more and on fewer rows. The encoder has
roberta-base's 12 layers but is narrow, which changes no count of launches. Bytes are counted at
roberta-base's full size, which takes up to 8 GB of memory. It exits with 1 if a target is missed.
"""

import argparse
import gc
import math
import pkgutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from safetensors import safe_open

import models
from benchmarks import stand_ins
from benchmarks.figures import Figure, markdown
from benchmarks.materials import SECOND_DEVICE, Materials
from benchmarks.sweeps import ADAPTERS, FINE_TUNINGS, HEADS, fusing, run_together, sweep
from search.planning.memory import trial_memory
from tests.second_device import device as second

_UPDATE = "models.train.optimizer.Optimizer.step"
"""The method that takes a step's gradients, clips them and changes the weights."""

_COPIES = "waits | uploads | downloads"
_HEADER = (
    f"| what | trials | a step's launches | the update's share | {_COPIES} | other launches | {_COPIES} |\n"
    "| --- |" + " ---: |" * 10
)
_QUICK = ("tara_tml", "lora", "all")
_SHOTS = (4, 16)
_ONE_EPOCH = {"epochs": 1, "batch_size": len(stand_ins.LABELS.names)}
"""A batch has as many rows as there are classes, so an epoch has as many steps as there are shots."""
_FULL_SIZE = FINE_TUNINGS["all"] | {"epochs": 1, "batch_size": 8, "precision": "bf16"}
_FULL_SIZE_SHOTS, _FULL_SIZE_TRIALS = 2, (2, 3)


@dataclass(frozen=True)
class Run:
    """One group's training and scoring."""

    whole: second.Count
    updates: Sequence[second.Count]
    takes_steps: bool
    is_fused: bool
    groups: str

    @property
    def totals(self) -> np.ndarray:
        of_updates = sum(update.launches for update in self.updates)
        whole = self.whole
        return np.array([whole.launches, of_updates, whole.waits, whole.uploads, whole.downloads])


@dataclass(frozen=True)
class Counted:
    step: np.ndarray | None
    """Launches, the update's share of them, waits, uploads and downloads. None if there are no steps."""
    rest: np.ndarray
    """The same for all else: building the models, an exact fit, the end of the epoch, and one scoring."""
    groups: str


@contextmanager
def _counting_updates() -> Iterator[list[second.Count]]:
    update, counts = pkgutil.resolve_name(_UPDATE), []

    def counted(*arguments: Any, **keywords: Any) -> Any:
        with second.counting() as own:
            counts.append(own)
            return update(*arguments, **keywords)

    with mock.patch(_UPDATE, counted):
        yield counts


def _run(materials: Materials, settings: Mapping[str, Any], trials: int, shots: int) -> Run:
    group = sweep(materials, settings, trials, shots)
    group = [replace(trial, task=replace(trial.task, test=None)) for trial in group]
    gc.collect()  # Or an earlier group's tensors could count towards this one's peak.
    with second.counting() as whole, _counting_updates() as updates:
        outcomes = run_together(group, SECOND_DEVICE)
    is_fused = all(outcome.fused == trials for outcome in outcomes)
    return Run(whole, updates, bool(outcomes[0].curves), is_fused, fusing(outcomes))


def count(materials: Materials, settings: Mapping[str, Any], trials: int) -> Counted:
    settings = {**settings, **_ONE_EPOCH}
    _run(materials, settings, trials, _SHOTS[0])  # What is loaded once a process is no part of a trial.
    short, long = (_run(materials, settings, trials, shots) for shots in _SHOTS)
    if not short.takes_steps:
        return Counted(None, long.totals, short.groups)
    step = (long.totals - short.totals) / (_SHOTS[1] - _SHOTS[0])
    return Counted(step, short.totals - _SHOTS[0] * step, short.groups)


def figures(name: str, counts: Mapping[int, Counted]) -> Iterator[Figure]:
    most = max(counts)
    alone, fused, groups = counts[1].step, counts[most].step, counts[most].groups
    if alone is None:
        return
    if name == "tara_tml":
        launches, _, waits, *_ = alone
        measured, met = f"{launches:.0f} launches, {waits:g} waits", launches <= 150 and not waits
        yield Figure("A `tara_tml` head step", measured, "at most 150, and no waits", bool(met))
    what = f"Launches of a step for {most} `{name}` trials"
    if name not in FINE_TUNINGS:
        ratio, target = fused[0] / alone[0], 1.5 if name in HEADS else 2
        how = f"{fused[0]:,.0f} against {alone[0]:,.0f}, in {groups}."
        yield Figure(what, f"{ratio:.2f}× one trial's", f"at most {target:g}×", bool(ratio <= target), how)
        return
    of_one, of_many, waits = alone[0] - alone[1], fused[0] - fused[1], fused[2]
    figure = Figure(
        f"{what}, without the update",
        f"{of_many / of_one:.2f}× one trial's, {waits:g} waits",
        how=f"{of_many:,.0f} against {of_one:,.0f}, in {groups}. The update's waits count too.",
    )
    if name == "all":
        met = bool(of_many <= 1.3 * of_one and not waits)
        figure = replace(figure, target="at most 1.3×, and no waits", met=met)
    yield figure


def at_full_size(materials: Materials) -> Iterator[Figure]:
    """Both targets are for a fused group, so trials that ran one after another miss them."""
    _run(materials, _FULL_SIZE, 1, 1)  # It loads the encoder, which then counts in both peaks.
    fewer, more = (_run(materials, _FULL_SIZE, trials, _FULL_SIZE_SHOTS) for trials in _FULL_SIZE_TRIALS)
    trials, classes = _FULL_SIZE_TRIALS[1], len(stand_ins.LABELS.names)
    rows = _FULL_SIZE_SHOTS * classes
    steps, weights = math.ceil(rows / _FULL_SIZE["batch_size"]), _weights_beside_words(materials)
    moved = sum(update.bytes_moved for update in more.updates) / (steps * trials * weights)
    yield Figure(
        "Bytes that the update of `all` moves for each weight",
        f"{moved:.1f}",
        "at most 48",
        more.is_fused and 0 < moved <= 48,
        f"{trials} trials in {more.groups}, bf16. Of {weights:,} weights, which leaves out the word vectors.",
    )
    each = (more.whole.peak_bytes - fewer.whole.peak_bytes) / (trials - _FULL_SIZE_TRIALS[0])
    [trial] = sweep(materials, _FULL_SIZE, 1, _FULL_SIZE_SHOTS)
    shared_rows = len(trial.task.validation.labels)
    estimate = trial_memory(trial.config, classes, rows, shared_rows, _longest(trial), training_rows=rows)
    yield Figure(
        "Memory for each further roberta-base trial of `all`",
        f"{each / 1e9:.2f} GB; the estimate is {estimate.each / 1e9:.2f} GB",
        "at most 1.8 GB",
        more.is_fused and each <= 1.8e9,
        f"Peaks of {fewer.whole.peak_bytes / 1e9:.2f} GB in {fewer.groups} and "
        f"{more.whole.peak_bytes / 1e9:.2f} GB in {more.groups}; bf16, {steps} steps in batches of 8.",
    )


def _weights_beside_words(materials: Materials) -> int:
    """A trial trains few of the word vectors, so counting them all would flatter its update."""
    with safe_open(Path(materials.encoder, "model.safetensors"), "pt") as file:
        names = [name for name in file.keys() if "word_embeddings" not in name]  # noqa: SIM118
        return sum(math.prod(file.get_slice(name).get_shape()) for name in names)


def _longest(trial: models.TrialSpec) -> int:
    """In tokens: the stand-in tokenizer has one for each word."""
    return max(len(text.split()) for text in trial.task.train.texts)


def _materials(folder: Path, shape: dict[str, int], quick: bool) -> Materials:
    materials = Materials(str(folder), SECOND_DEVICE, quick, folder)
    whole = stand_ins.made_up_task(2 * _SHOTS[1])
    materials.task = replace(whole, validation=stand_ins.made_up_task(2).validation)
    stand_ins.save_tokenizer(folder, materials.task)
    stand_ins.save_random_roberta(folder, shape)
    return materials


def _row(name: str, trials: int, counted: Counted) -> str:
    step = [None] * len(counted.rest) if counted.step is None else counted.step
    launches, _, *copies = counted.rest
    cells = ("" if n is None else f"{round(n, 1):,g}" for n in (*step, launches, *copies))
    return f"| `{name}` | {trials} | {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.launches", description=__doc__)
    parser.add_argument("--quick", action="store_true", help=f"only the launches of {', '.join(_QUICK)}")
    quick = parser.parse_args().quick
    work = {name: (settings, (1, 32)) for name, settings in HEADS.items()}
    work |= {name: (settings, (1, 16)) for name, settings in ADAPTERS.items()}
    work |= {name: (FINE_TUNINGS[name], (1, 16)) for name in ("top", "all")}

    torch.set_num_threads(1)
    print(_HEADER)
    found: list[Figure] = []
    with tempfile.TemporaryDirectory() as scratch:
        materials = _materials(Path(scratch, "narrow"), stand_ins.NARROW, quick)
        for name in _QUICK if quick else work:
            settings, sizes = work[name]
            counts = {trials: count(materials, settings, trials) for trials in sizes}
            for trials, counted in counts.items():
                print(_row(name, trials, counted), flush=True)
            found += figures(name, counts)
        if not quick:
            found += at_full_size(_materials(Path(scratch, "base"), stand_ins.BASE, quick))
    print(f"\n{markdown(found)}")
    return int(any(figure.met is False for figure in found))


if __name__ == "__main__":
    sys.exit(main())
