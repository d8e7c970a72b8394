"""What is pinned. `make.py` runs this file inside a copy of the release."""

import csv
import json
import re
import shutil
import socket

import torch

import models
import search
from tests import tiny
from tests.release import pins
from tests.release.make import WORKSHOP
from tests.release.pins import PINNED

OWN = "./head.py:Prototypes"
SHORT = {"encoder": "./encoder", "epochs": 2, "batch_size": 6, "lr": 3e-3, "encoder_lr": 1e-3}
SHORT |= {"directions": 8, "hidden_size": 8, "index_size": 4, "eval_indices": 20, "members": 3}
VARIANTS = {
    "probe": {"method": "probe"},
    "mlp": {"method": "mlp"},
    "tara_tml": {"method": "tara_tml"},
    "epinet": {"method": "epinet"},
    "lora": {"method": "prompt", "train": "lora"},
    "soft": {"method": "prompt", "prompt": "soft"},
    "all": {"method": "mlp", "train": "all"},
    "own": {"method": OWN},
}
STUDY = {
    "name": "release",
    "data": {split: f"{split}.csv" for split in ("train", "validation", "test")},
    "fixed": {name: value for name, value in SHORT.items() if name != "lr"} | {"shots": 3},
    "variants": VARIANTS | {"diverging": {"method": "prompt", "train": "all", "encoder_lr": 1e30}},
    "tune": {"lr": {"low": 1e-3, "high": 3e-2, "log": True}},
    "search": {"trials": 3},
    "seeds": 2,
    "report": ["nll"],
    "baseline": {"variant": "mlp"},
}


def write(name, content):
    """An entry a line, so that a new pin shows as such in a diff."""
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    (PINNED / name).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def rounded(figures):
    return json.loads(json.dumps(figures), parse_float=lambda number: float(f"{float(number):.7g}"))


def write_inputs():
    """They are stored, since ids hash them, and a later library might build other bytes."""
    tiny.build_encoder(PINNED / "encoder", hidden_size=16, layers=3, max_length=64)
    tiny.build_encoder(PINNED / "mpnet", "mpnet", hidden_size=16, layers=3, max_length=64)
    for seed, (split, per_class) in enumerate({"train": 10, "validation": 4, "test": 4}.items()):
        with (PINNED / f"{split}.csv").open("w", newline="", encoding="utf-8") as file:
            rows = zip(*tiny.toy_rows(per_class, seed), strict=True)
            csv.writer(file, lineterminator="\n").writerows([("text", "label"), *rows])
    page = (WORKSHOP / "docs" / "own-method.md").read_text(encoding="utf-8")
    (PINNED / "head.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], encoding="utf-8")


def write_output():
    write("study.yaml", STUDY)
    result = search.run(PINNED / "study.yaml", PINNED / "output", workers=0, threads=1, progress=False)
    assert result.failed and not result.stopped
    counts = {"failed": result.failed, "variants": list(VARIANTS)}
    write("output.json", counts | {"table": pins.means(PINNED / "output")})


def write_exports():
    exports = PINNED / "exports"
    for name in VARIANTS:
        search.export(PINNED / "output", exports / name, where={"variant": name})
    # Its LSTM takes over a megabyte on any encoder, so it is kept once, and not in the output too.
    p_tuning = ["variants=null", "baseline=null", "method=prompt", "prompt=p_tuning"]
    search.run(PINNED / "study.yaml", WORKSHOP / "out", overrides=p_tuning, workers=0, progress=False)
    search.export(WORKSHOP / "out", exports / "p_tuning")
    write(
        "exports.json", {folder.name: rounded(pins.predicted(folder)) for folder in sorted(exports.iterdir())}
    )
    for copy in exports.glob("*/encoder"):
        assert contents(copy) == contents(PINNED / "encoder"), "the tests put it back from there"
        shutil.rmtree(copy)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def main():
    assert models.__file__.startswith(str(WORKSHOP)) and search.__file__.startswith(str(WORKSHOP))
    socket.gethostname = lambda: "release"
    torch.set_num_threads(1)
    write_inputs()
    write_output()
    write_exports()


if __name__ == "__main__":
    main()
