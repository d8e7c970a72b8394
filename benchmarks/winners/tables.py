"""Trains every point of some grids on several seeds, and keeps the scores in `trials/`.

    python -m benchmarks.winners.tables --data DIR [TABLE ...]

The rows that a point is judged on are held out of the training split, so the data sets' test rows take no
part in the choice of a method.
"""

import argparse
import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import data_prep
import search
from search.store.records import read_records

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
FOLDER = Path(__file__).parent / "trials"
JUDGED_ROWS = 1000
SCORES = ["val_weighted_f1", "val_scaled_nll", "test_weighted_f1"]
DATA_SETS = {"emotion": 6, "banking77": 77, "trec": 6}
"""With their numbers of classes."""


class Model(NamedTuple):
    fixed: Mapping[str, Any]
    shots: int
    rate: tuple[str, float, float]
    others: Mapping[str, Sequence[Any]]
    """Three more dimensions. Numbers rise by equal factors."""


_POOLING = ["mean", "first", "max"]
MODELS = {
    "mlp": Model(
        {"method": "mlp"},
        5,
        ("lr", 3e-5, 0.3),
        {"epochs": [3, 9, 27], "hidden_size": [16, 64, 256], "pooling": _POOLING},
    ),
    "epinet": Model(
        {"method": "epinet", "eval_indices": 20},
        20,
        ("lr", 3e-5, 0.3),
        {"epochs": [3, 9, 27], "prior_scale": [0.25, 1.0, 4.0], "schedule": ["linear", "cosine", "constant"]},
    ),
    "encoder": Model(
        {"method": "mlp", "train": "all", "batch_size": 16},
        20,
        ("encoder_lr", 3e-6, 3e-3),
        {"epochs": [2, 4, 8], "lr": [3e-4, 3e-3, 3e-2], "train": ["top", "lora", "all"]},
    ),
}
TABLES = [f"{name}-{dimensions}" for name in MODELS for dimensions in (1, 4)]


def shots_of(model: Model, data_set: str) -> int:
    return 5 if data_set == "banking77" else model.shots


def grid(model: Model, dimensions: int) -> dict[str, Sequence[Any]]:
    name, low, high = model.rate
    rates = [float(f"{rate:.3g}") for rate in np.geomspace(low, high, 16 if dimensions == 1 else 8)]
    return {name: rates} | ({} if dimensions == 1 else dict(model.others))


def without_test_rows(name: str, data: Path, folder: Path) -> dict[str, str]:
    """The data set as files, with some training rows in the place of its test rows."""
    trec = {"train": str(data / "extra/trec/train_5500.label"), "tree_separator": ":", "level": "coarse"}
    options: dict[str, Any] = {
        "emotion": {"preset": "emotion", "path": str(data / "emotion"), "clean": True},
        "banking77": {"path": str(data / "extra/banking77")},
        "trec": trec | {"test": str(data / "extra/trec/TREC_10.label")},
    }
    [dataset] = data_prep.load(data_prep.DataSpec(**options[name]))
    order = np.random.default_rng(0).permutation(len(dataset.train))
    parts = {
        "train": (dataset.train, order[JUDGED_ROWS:]),
        "validation": (dataset.validation, np.arange(len(dataset.validation))),
        "test": (dataset.train, order[:JUDGED_ROWS]),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for part, (split, rows) in parts.items():
        with (folder / f"{part}.csv").open("w", encoding="utf-8", newline="") as file:
            labels = (dataset.classes[label] for label in split.labels[rows])
            texts = split.texts.take(rows).to_pylist()
            csv.writer(file).writerows([("text", "label"), *zip(texts, labels, strict=True)])
    return {part: str(folder / f"{part}.csv") for part in parts}


def trained(name: str, dimensions: int, data: Path, out: Path, **running: Any) -> pd.DataFrame:
    model = MODELS[name]
    axes = grid(model, dimensions)
    fixed = {"encoder": ENCODER, "score_epochs": False, **model.fixed}
    study = {
        "datasets": {
            each: without_test_rows(each, data, out / "data" / each)
            | {"fixed": {"shots": shots_of(model, each)}}
            for each in DATA_SETS
        },
        "fixed": {key: value for key, value in fixed.items() if key not in axes},
        "compare": axes,
        "seeds": 12 if dimensions == 1 else 6,
        "metric": ["weighted_f1", "scaled_nll"],
        "keep_models": False,
    }
    folder = out / f"{name}-{dimensions}"
    if stopped := search.run(study, folder, **running).stopped:
        print(stopped)
    collapses = read_records(search.Results(folder).folder, ["trial_id", "collapsed"]).to_pandas()
    trials = pd.read_parquet(folder / "trials.parquet").merge(collapses, on="trial_id")
    places = {f"x{n}": trials[key].map(list(values).index) for n, (key, values) in enumerate(axes.items())}
    kept = trials[["dataset", "seed", "collapsed", *SCORES]].round(4).assign(**places)
    return kept.sort_values(["dataset", *places, "seed"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="such as mlp-1 or encoder-4")
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds emotion/ and extra/")
    parser.add_argument("--out", type=Path, default=Path("out/winners"))
    parser.add_argument("--to", type=Path, default=FOLDER)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--gpus-per-trial", type=float)
    parser.add_argument("--fuse", type=int)
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    options = vars(parser.parse_args())
    tables, to, data, out = (options.pop(name) for name in ("tables", "to", "data", "out"))
    for table in tables or TABLES:
        name, dimensions = table.split("-")
        found = trained(name, int(dimensions), data.absolute(), out.absolute(), **options)
        found.to_parquet(to / f"{table}.parquet", index=False, compression="zstd")


if __name__ == "__main__":
    main()
