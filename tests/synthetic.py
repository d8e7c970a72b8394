"""Builds output folders with known scores, through the store's own writers."""

import json
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
import pyarrow as pa
from scipy import stats

from cluster.storage import Folder
from search.deciding.baselines import own_baselines
from search.deciding.finals import Final, Finals, ScoredRows
from search.deciding.rule import Rule
from search.store import schema
from search.store.index import write_index
from search.store.manifest import CellInfo, DatasetInfo, Decide, Manifest, Slot, read_manifest, write_manifest
from search.store.predictions import Sensitivity
from search.store.records import Record, write_records
from search.store.rescoring import write_sensitivities

CLASSES = ("joy", "love", "anger", "fear")
LR = {"lr": {"low": 1e-4, "high": 1e-1, "log": True}}


@dataclass(frozen=True)
class Trial:
    """What a test's `score` function is asked about."""

    axes: dict
    cell: int
    stage: str
    repeat: int
    seed: int
    tuned: dict


@dataclass(frozen=True)
class Scored:
    """What it answers; or else a number for every metric, "failed", "pruned" or "pending".

    With no probabilities, its scores depend neither on the test rows nor on a collapse.
    """

    test: dict
    validation: dict | None = None
    labels: np.ndarray | None = None
    probabilities: np.ndarray | None = None
    h: np.ndarray | None = None
    curves: list = field(default_factory=list)
    train_labels: int = 20


def grid(axes, unread=None):
    """Every combination. `unread` maps a value to the axes that its cells do not read."""
    cells = []
    for values in product(*axes.values()):
        dropped = [name for value in values for name in (unread or {}).get(str(value), ())]
        cells.append({name: None if name in dropped else v for name, v in zip(axes, values, strict=True)})
    return list({json.dumps(cell): cell for cell in cells}.values())


def build(
    path,
    axes,
    score,
    *,
    unread=None,
    seeds=6,
    repeats=1,
    metrics=("accuracy",),
    space=None,
    trials=0,
    classes=CLASSES,
    rows=10**12,
    data=None,
    fixed=None,
    index=False,
    **fields,
):
    """`data` overrides fields of each DatasetInfo, and `fields` those of the Manifest."""
    folder, rng = Folder(path), np.random.default_rng(0)
    seeds = list(range(seeds)) if isinstance(seeds, int) else seeds
    cells, slots, records, sensitivities = [], [], [], {}

    def run(trial, number):
        trial_id = f"{trial.stage}-{trial.cell}-{trial.repeat}-{number}-{trial.seed}"
        slots.append(Slot(trial_id, trial.cell, trial.repeat, trial.stage, number, trial.seed))
        answer = score(trial)
        if answer == "pending":
            return None
        settings = json.dumps(cells[trial.cell].settings | trial.tuned)
        record = Record(trial_id, trial.stage, "ok", trial.seed, trial.repeat, settings, seconds=2.0)
        records.append(_filled(folder, record, answer, metrics))
        if getattr(answer, "probabilities", None) is None:
            key = trial_id, record.ended, "test"
            sensitivities.update(((*key, name), steady(own, rows)) for name, own in records[-1].test.items())
        return records[-1].validation.get(metrics[0]) if records[-1].status == "ok" else None

    for position, values in enumerate(grid(axes, unread)):
        settings = (fixed or {}) | {name: value for name, value in values.items() if value is not None}
        dataset = values.get("dataset", "data")
        cells.append(
            CellInfo(dataset=dataset, axes=values, settings=settings, space=space or {}, tuning_trials=trials)
        )
        for repeat in range(repeats):
            tried = [_draw(space, rng) for _ in range(trials)]
            found = [run(Trial(values, position, "tune", repeat, 99, t), n) for n, t in enumerate(tried)]
            scored = [number for number, value in enumerate(found) if value is not None]
            best = max(scored, key=found.__getitem__, default=-1)
            for seed in seeds if scored or not trials else []:
                run(Trial(values, position, "final", repeat, seed, tried[best] if scored else {}), best)

    datasets = {name: _dataset(name, classes, rows, data or {}) for name in axes.get("dataset", ["data"])}
    defaults = {"name": "synthetic", "state": "done", "study": {"data": {"file": "all.csv"}}, "base": "."}
    manifest = Manifest(
        format=schema.FORMAT,
        metrics=list(metrics),
        axes=axes,
        datasets=datasets,
        cells=cells,
        seeds=seeds,
        repeats=repeats,
        slots=slots,
        **defaults | fields,
    )
    for start in range(0, len(records), 1000):
        write_records(folder, records[start : start + 1000])
    if sensitivities:
        write_sensitivities(folder, sensitivities)
    write_manifest(folder, manifest)
    if index:
        write_index(folder)
    return folder


def interval_of(differences, level=0.05):
    """The manual's formula, for differences that depend neither on the test rows nor on a collapse."""
    n, z = len(differences), stats.norm.isf(level / 2)
    t, skew = stats.t.isf(level / 2, n - 1), stats.skew(differences) / np.sqrt(n)
    return tuple(
        np.mean(differences)
        + side * stats.sem(differences) * (t + (2 * max(side * skew, 0) + 3 / n) * (2 * z**2 + 1) / 6)
        for side in (-1, 1)
    )


def steady(score, rows=10**12):
    return Sensitivity(np.zeros(1, np.float32), score, 1 / rows, False)


def steady_finals(scores, rows=10**12, folds=1, space=None):
    """From [repeats, seeds] of scores that depend neither on the test rows nor on a collapse."""
    trials = {place: Final(score, steady(score, rows / folds)) for place, score in np.ndenumerate(scores)}
    cell = CellInfo(dataset="data", axes={}, settings={}, space=space or {})
    return Finals.of(trials, [], scores.shape, cell, ScoredRows("data", folds, rows, 10**6 * rows))


def decided(path, axes, scores, margin, most, *, unread=None, rows=10**12, **fields):
    """The output of a study with `decide`. `scores` is [cells, repeats], of which it runs what it needs."""
    decide, cells = Decide(margin=margin, most=most), grid(axes, unread)
    baselines = own_baselines([CellInfo(dataset="data", axes=cell, settings={}) for cell in cells], axes, {})
    repeats, rule = [4] * len(cells), Rule(decide, len(baselines))
    finals = [steady_finals(own[:, None], rows) for own in scores]
    for cell, other in baselines.items():
        needed = rule.latest_look(finals[cell], finals[other], most).repeats
        repeats[cell], repeats[other] = needed, max(needed, repeats[other])
    options = {"unread": unread, "rows": rows, "seeds": 1, "repeats": max(repeats), "decide": decide}
    folder = build(path, axes, lambda trial: scores[trial.cell, trial.repeat], **options | fields)
    manifest = read_manifest(folder)
    kept = {
        "cells": [
            cell.model_copy(update={"repeats": n}) for cell, n in zip(manifest.cells, repeats, strict=True)
        ],
        "slots": [slot for slot in manifest.slots if slot.repeat < repeats[slot.cell]],
    }
    write_manifest(folder, manifest.model_copy(update=kept))
    return folder


def classifier(skill, *, rows=300, classes=CLASSES, seed_noise=0.7, world=0):
    """A `score` function with real predictions, curves and features. `skill(trial)` lifts the true class."""
    size = len(classes)
    shared = np.random.default_rng(world)
    labels = shared.choice(size, rows, p=np.arange(size, 0, -1) / (size * (size + 1) / 2))
    difficulty, centres = shared.normal(size=(rows, size)), shared.normal(size=(size, 12))

    def score(trial):
        rng = np.random.default_rng([world, trial.cell, trial.repeat, trial.seed])
        noise = 0 if trial.axes.get("method") == "zero_shot" else seed_noise
        lift = skill(trial) + noise * rng.normal() / 8
        if lift != lift:
            return "failed"
        logits = lift * np.eye(size)[labels] + difficulty + noise * rng.normal(size=(rows, size))
        probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        scores = metrics_of(labels, probabilities)
        curves = [
            {"epoch": epoch, "loss": 2 / epoch, "loss_orth": 1 / epoch**2}
            | {f"val_{name}": value * (1 - 0.4 / epoch) for name, value in scores.items()}
            for epoch in range(1, 6)
        ]
        h = lift * centres[labels] + rng.normal(size=(rows, 12))
        return Scored(scores, scores, labels, probabilities, h, curves)

    return score


def metrics_of(labels, probabilities):
    """The metrics by their definitions, with loops."""
    predicted, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    f1, support = [], []
    for label in np.union1d(labels, predicted):
        true, called = labels == label, predicted == label
        f1.append(2 * (true & called).sum() / (true.sum() + called.sum()))
        support.append(true.sum())
    bins = [(low / 15 <= confidence) & (confidence < (low + 1) / 15) for low in range(15)]
    nll = -np.log(probabilities[np.arange(len(labels)), labels]).mean()
    return {
        "accuracy": (predicted == labels).mean(),
        "macro_f1": np.mean(f1),
        "weighted_f1": np.average(f1, weights=support),
        "nll": nll,
        "brier": ((probabilities - np.eye(probabilities.shape[1])[labels]) ** 2).sum(axis=1).mean(),
        "ece": sum(abs(((predicted == labels) - confidence)[rows].sum()) for rows in bins) / len(labels),
        "joint_nll": 10 * nll,
        "aurc": np.mean(
            np.cumsum((predicted != labels)[np.argsort(-confidence)]) / (1 + np.arange(len(labels)))
        ),
    }


def prediction_table(labels, probabilities):
    """Each row is paired with the next, as a plain model's joint NLL would be."""
    nll = -np.log(probabilities[np.arange(len(labels)), labels])
    columns = [labels, probabilities.argmax(axis=1), _lists(probabilities), 5 * (nll + np.roll(nll, 1))]
    entropy = -(probabilities * np.log(probabilities)).sum(axis=1)
    columns += [entropy, np.zeros(len(labels)), entropy]
    return pa.table(columns, names=schema.PREDICTION.names).cast(schema.PREDICTION, safe=False)


def _lists(matrix):
    offsets = np.arange(0, matrix.size + 1, matrix.shape[1], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, matrix.astype(np.float32).ravel())


def _filled(folder, record, answer, metrics):
    if answer == "failed":
        return replace(record, status="failed", error="the loss became NaN")
    if answer == "pruned":
        return replace(record, status="pruned", validation=dict.fromkeys(metrics, 0.0))
    if not isinstance(answer, Scored):
        answer = Scored(dict.fromkeys(metrics, float(answer)))
    final = record.stage == "final"
    if final and answer.probabilities is not None:
        table = prediction_table(answer.labels, answer.probabilities)
        folder.write(schema.predictions_file(record.trial_id), schema.to_parquet(table))
    if final and answer.h is not None:
        table = pa.table([answer.labels, _lists(answer.h)], names=schema.SAMPLE.names).cast(schema.SAMPLE)
        folder.write(schema.sample_file(record.trial_id), schema.to_parquet(table))
    return replace(
        record,
        validation=answer.validation or answer.test,
        test=answer.test if final else {},
        curves=json.dumps(answer.curves),
        epochs_run=len(answer.curves),
        train_labels=answer.train_labels,
        validation_labels=12,
        device="cpu",
        host="laptop",
    )


def _draw(space, rng):
    drawn = {}
    for name, spec in space.items():
        if "choices" in spec:
            drawn[name] = spec["choices"][rng.integers(len(spec["choices"]))]
        else:
            drawn[name] = float(np.exp(rng.uniform(np.log(spec["low"]), np.log(spec["high"]))))
    return drawn


def _dataset(name, classes, rows, overrides):
    fields = {
        "classes": list(classes),
        "coarse_classes": ["good", "bad"],
        "coarse_of": [int(2 * position >= len(classes)) for position in range(len(classes))],
        "rows": {"train": 8 * rows, "validation": rows, "test": rows},
        "fingerprint": f"rows-of-{name}",
        "scored_on": "test",
    }
    return DatasetInfo(**fields | overrides)
