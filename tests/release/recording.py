"""What is pinned. `make.py` runs this file inside a copy of the release."""

import csv
import json
import re
import shutil
import socket
from dataclasses import asdict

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
MODES = ("head", "top", "lora", "all")

FURTHER_TRAININGS = (
    *({"method": "tara", "init": init} for init in ("xavier", "eye")),
    # At this start, the gradients of both terms are rounding errors, which differ between processors.
    {"method": "tara", "init": "orthogonal", "without": ["orth", "ratio"]},
    *({"method": "tara", "tara_form": form} for form in ("paper", "product", "residual")),
    *({"method": "tara_tml", "without": [term]} for term in ("orth", "ratio", "metric", "l2")),
    {"method": "tara_tml", "ratio_form": "exact", "decoder": "mlp", "lm_head": "words"},
    {"method": "tara_tml", "ratio_form": "exact", "train": "lora"},
    {"method": "tml", "curvature": 0.5, "anchors": "fine", "metric_scale": 0.5, "max_grad_norm": 0.1},
    {"method": "tml", "train": "all", "micro_batch_size": 4},
    {"method": "prompt", "verbalizer": "kpt", "prior_correction": True},
    {"method": "prompt", "template": ["{text} it {mask}", "{mask} {text}"], "label_smoothing": 0.1},
    {"method": "prompt", "train": "top", "top_layers": 1, "prompt": "soft"},
    {"method": "mlp", "schedule": "cosine", "warmup": 0.5, "weight_decay": 0.5, "pooling": "mean"},
    {"method": "mlp", "class_frequencies": "estimated", "layer_means": True},
    {"method": "mlp", "train": "lora", "head_first": True, "head_epochs": 2},
    {"method": "probe", "penalty": 1.0, "standardize": False},
    {"method": "probe", "acquire": "margin", "acquire_labels": 4, "acquire_rounds": 2},
    {"method": "epinet", "acquire": "bald", "acquire_labels": 4, "acquire_rounds": 2},
    {"method": "epinet", "epinet_form": "concat", "joint_form": "both_rows", "score_epochs": False},
    {"method": "dropout", "select_epoch": "best", "select_metric": "nll", "epochs": 3},
    *({"method": "mlp", "encoder": "./mpnet", "train": train} for train in MODES),
)
CHECKPOINTS = {
    "tara_tml": {"method": "tara_tml"},
    "epinet-best": {"method": "epinet", "select_epoch": "best", "select_metric": "accuracy"},
    "lora": {"method": "mlp", "train": "lora"},
    "soft": {"method": "prompt", "prompt": "soft"},
    "top": {"method": "tara", "train": "top", "top_layers": 1},
    "all": {"method": "tara_tml", "train": "all"},
    "own": {"method": OWN},
}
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
    write("labels.json", asdict(tiny.LABELS))
    page = (WORKSHOP / "docs" / "own-method.md").read_text(encoding="utf-8")
    (PINNED / "head.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], encoding="utf-8")


def trainings():
    yield {"method": "zero_shot"}
    learning = [name for name, method in models.METHODS.items() if method.fit != "none"]
    for method in (*learning, OWN):
        yield from ({"method": method, "train": train} for train in MODES)
    for method in ("prompt", "tara_tml", "blend"):
        yield from ({"method": method, "prompt": prompt} for prompt in ("soft", "p_tuning", "ptr"))
    yield from ({"method": "tara", "prompt": "p_tuning", "train": train} for train in MODES[1:])
    yield from FURTHER_TRAININGS


def complete(settings):
    """With the short training's settings, as far as they are read."""
    read = models.reads(SHORT | settings, PINNED)
    return {name: value for name, value in SHORT.items() if name in read} | settings


def write_trainings():
    cases = {"-".join(map(str, settings.values())): complete(settings) for settings in trainings()}
    pinned = {
        name: {"settings": case, "figures": rounded(pins.trained(case))} for name, case in cases.items()
    }
    write("trainings.json", pinned)


def write_checkpoints():
    """Each is taken after two epochs of four."""
    (PINNED / "checkpoints").mkdir()
    finished = {}
    for name, own in CHECKPOINTS.items():
        settings, saved = complete(own) | {"epochs": 4}, []
        figures = pins.trained(settings, save_checkpoint=saved.append, checkpoint_seconds=0)
        (PINNED / "checkpoints" / f"{name}.safetensors").write_bytes(saved[1])
        finished[name] = {"settings": settings, "figures": rounded(figures)}
    accuracies = [epoch["val_accuracy"] for epoch in finished["epinet-best"]["figures"]["curves"]]
    assert max(accuracies[:2]) == max(accuracies), "the best epoch must be one that the checkpoint holds"
    write("checkpoints.json", finished)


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


def documented(names):
    pages = " ".join(page.read_text(encoding="utf-8") for page in (WORKSHOP / "docs").glob("*.md"))
    return [
        name for name in names if re.search(rf"(`|episweep\.|models\.|data_prep\.|import .*){name}\b", pages)
    ]


def main():
    assert models.__file__.startswith(str(WORKSHOP)) and search.__file__.startswith(str(WORKSHOP))
    socket.gethostname = lambda: "release"
    torch.set_num_threads(1)
    write_inputs()
    write("names.json", {package: documented(names) for package, names in pins.python_names().items()})
    write("flags.json", pins.flags())
    write("keys.json", pins.study_keys())
    write_checkpoints()
    write_output()
    write_exports()
    write_trainings()


if __name__ == "__main__":
    main()
