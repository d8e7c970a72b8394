"""What is pinned in `pinned/encoders`: trained encoders whose tensors have other names today.

`make.py` runs this file inside an old commit.
"""

import shutil
import socket

import torch

import search
from tests import tiny
from tests.release import pins
from tests.release.make import WORKSHOP
from tests.release.pins import ENCODERS
from tests.release.recording import rounded, write

VARIANTS = {
    f"{family}-{train}": {"encoder": folder, "train": train}
    for family, folder in {"mpnet": "../mpnet", "modernbert": "./modernbert"}.items()
    for train in ("top", "lora", "all")
}
STUDY = {
    "name": "encoders",
    "data": {split: f"../{split}.csv" for split in ("train", "validation", "test")},
    "fixed": {"method": "mlp", "hidden_size": 8, "shots": 3, "epochs": 2, "batch_size": 6},
    "variants": VARIANTS,
    "seeds": 1,
}
STUDY["fixed"] |= {"encoder_lr": 1e-2, "top_layers": 1}


def main():
    assert search.__file__.startswith(str(WORKSHOP))
    socket.gethostname = lambda: "release"
    torch.set_num_threads(1)
    tiny.build_encoder(ENCODERS / "modernbert", "modernbert", hidden_size=16, max_length=64)
    write(ENCODERS / "study.yaml", STUDY)
    out = ENCODERS / "output"
    assert not search.run(ENCODERS / "study.yaml", out, workers=0, threads=1, progress=False).failed
    predicted = {}
    for name in VARIANTS:
        folder = ENCODERS / "exports" / name
        search.export(out, folder, where={"variant": name})
        predicted[name] = rounded(pins.predicted(folder))
        shutil.rmtree(folder / "untuned_encoder")  # The tests put it back.
    write(ENCODERS / "predicted.json", predicted)


if __name__ == "__main__":
    main()
