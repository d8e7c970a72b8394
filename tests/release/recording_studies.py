"""What is pinned in `pinned/studies`: a study of each kind. `make.py` runs this file inside an old commit."""

import csv
import shutil
import socket
from pathlib import Path

import torch

import models
import search
from tests import tiny
from tests.release import pins
from tests.release.make import WORKSHOP
from tests.release.pins import STUDIES
from tests.release.recording import contents, rounded, write

ENCODER = {"encoder": "../encoder"}
SHORT = ENCODER | {"epochs": 2, "batch_size": 6, "hidden_size": 8}
WHOLE = {"method": "./whole_model.py:WordCounts"}
DECIDING = {"seeds": 1, "decide": {"margin": 0.05, "most": 4}, "search": {"trials": 2}}
KINDS = {
    "folds": {
        "data": {"file": "rows.csv", "folds": 3, "tests": {"further": "further.csv"}},
        "fixed": SHORT | {"shots": 3},
        "variants": {"prototype": {"method": "prototype"}, "mlp": {"method": "mlp"}},
        "tune": {"lr": {"low": 1e-3, "high": 3e-2, "log": True}},
        "baseline": {"variant": "prototype"},
        **DECIDING,
    },
    "one-split": {
        "data": {"file": "rows.csv"},
        "fixed": {"shots": 3},
        "variants": {"tfidf": {"method": "tfidf"}, "whole": WHOLE},
        "tune": {"smoothing": {"low": 0.1, "high": 10, "log": True}},
        "baseline": {"variant": "tfidf"},
        **DECIDING,
    },
    "multi-label": {
        "data": {"file": "several.csv", "several_labels": "multi"},
        "fixed": SHORT | {"shots": 4},
        "variants": {name: {"method": name} for name in ("probe", "mlp", "prototype")},
        "seeds": 2,
    },
    "pairs": {
        "data": {"file": "pairs.csv", "pair": ["first", "second"]},
        "fixed": SHORT | {"shots": 4},
        "variants": {"probe": {"method": "probe"}, "lora": {"method": "mlp", "train": "lora"}},
        "seeds": 2,
    },
}


def write_table(name, header, *columns):
    with (STUDIES / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *zip(*columns, strict=True)])


def write_inputs():
    write_table("rows.csv", ("text", "label"), *tiny.toy_rows(15, seed=10))
    write_table("further.csv", ("text", "label"), *tiny.toy_rows(3, seed=11))
    texts, labels = tiny.rows_of_several(80)
    write_table("several.csv", ("text", "label"), texts, map(",".join, labels))
    (first, names), (second, others) = tiny.toy_rows(15, seed=12), tiny.toy_rows(15, seed=13)
    moods = [[name in tiny.TREE["good"] for name in side] for side in (names, others)]
    agree = ["alike" if one == other else "unlike" for one, other in zip(*moods, strict=True)]
    write_table("pairs.csv", ("first", "second", "label"), first, second, agree)
    shutil.copy(Path(__file__).with_name("whole_model.py"), STUDIES)


def record(kind, study):
    file, out = STUDIES / f"{kind}.yaml", STUDIES / kind / "output"
    write(file, {"name": kind, **study})
    result = search.run(file, out, workers=0, threads=1, progress=False)
    assert not result.failed and not result.stopped
    exports = {}
    for variant in study["variants"]:
        folder = STUDIES / kind / "exports" / variant
        trial = search.export(out, folder, where={"variant": variant}).trial_id
        exports[variant] = {"trial": trial, "predicted": rounded(pins.predicted(folder, kind == "pairs"))}
        for copy in folder.glob("*encoder"):
            for name, content in contents(pins.PINNED / "encoder").items():
                assert (copy / name).read_bytes() == content, "the tests put it back from there"
                (copy / name).unlink()
            exports[variant]["encoder"] = copy.name
    return {"trials": pins.trials(out), "means": pins.means(out), "exports": exports}


def main():
    assert models.__file__.startswith(str(WORKSHOP)) and search.__file__.startswith(str(WORKSHOP))
    socket.gethostname = lambda: "release"
    torch.set_num_threads(1)
    STUDIES.mkdir()
    write_inputs()
    write(STUDIES / "recorded.json", {kind: record(kind, study) for kind, study in KINDS.items()})


if __name__ == "__main__":
    main()
