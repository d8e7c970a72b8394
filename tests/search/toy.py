"""A folder with toy data, a tiny encoder and a method that misbehaves on request."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq

import search
from tests import tiny

EPISWEEP = str(Path(sys.executable).with_name("episweep"))

ODD = """
import ctypes, os, time
from pathlib import Path
import torch
from models import Head, Output, Setting


class Odd(Head):
    settings = (
        Setting("act", "well", choices=("well", "crash", "nan", "sleep", "stick", "die", "die_once")),
        Setting("pause", 0.0),
        Setting("flavour", 0),
        Setting("diary", "none"),
    )
    writes = ("diary",)

    def __init__(self, context):
        super().__init__(context)
        self.linear = torch.nn.Linear(context.width, context.classes)
        self.own = context.settings
        self.note("start")
        if self.own.act == "crash":
            raise RuntimeError(f"broken at {time.time()}")
        if self.own.act == "sleep":
            time.sleep(600)
        if self.own.act == "stick":
            libc = ctypes.PyDLL(None)
            while True:
                libc.system(b"sleep 30")
        if self.own.act == "die" or (self.own.act == "die_once" and self.notes() == 1):
            os._exit(9)

    def note(self, word):
        if self.own.diary != "none":
            with open(self.own.diary, "a") as file:
                file.write(f"{word} {os.getpid()} {time.time()}\\n")

    def notes(self):
        return len(Path(self.own.diary).read_text().splitlines())

    def forward(self, x):
        if self.training:
            self.note("step")
            time.sleep(self.own.pause)
        x = x.flatten(1)
        return Output(self.linear(x) * (float("nan") if self.own.act == "nan" else 1.0), x)
"""


class Toy:
    def __init__(self, folder, encoder):
        self.folder, self.encoder, self.out = folder, str(encoder), folder / "out"
        self.diary = folder / "diary.txt"
        for seed, (split, per_class) in enumerate({"train": 30, "validation": 10, "test": 10}.items()):
            with (folder / f"{split}.csv").open("w", newline="") as file:
                csv.writer(file).writerows(
                    [("text", "label"), *zip(*tiny.toy_rows(per_class, seed), strict=True)]
                )
        (folder / "odd.py").write_text(ODD)

    def study(self, fixed=None, **keys):
        """Writes a study file. Unless it says otherwise it trains an `mlp` on 5 shots, with 2 seeds."""
        defaults = {"encoder": self.encoder, "method": "mlp", "shots": 5, "epochs": 3, "lr": 0.01}
        elsewhere = {*keys.get("compare", ()), *keys.get("tune", ())}
        settings = {name: value for name, value in defaults.items() if name not in elsewhere} | (fixed or {})
        data = {split: f"{split}.csv" for split in ("train", "validation", "test")}
        content = {"data": data, "fixed": settings, "seeds": 2} | keys
        path = self.folder / "study.yaml"
        path.write_text(
            json.dumps({key: value for key, value in content.items() if value is not None}, indent=1)
        )
        return path

    def odd_study(self, fixed=None, **keys):
        return self.study({"method": "./odd.py:Odd", "diary": str(self.diary)} | (fixed or {}), **keys)

    def run(self, study, out=None, **options):
        return search.run(study, out or self.out, **{"workers": 0, "progress": False} | options)

    def trials(self, out=None, stage=None):
        rows = pq.read_table(Path(out or self.out) / "trials.parquet").to_pylist()
        return [row for row in rows if stage in (None, row["stage"])]

    def scores(self, out=None):
        """Every trial's scores, by id."""
        return {
            row["trial_id"]: {
                name: value for name, value in row.items() if name.startswith(("val_", "test_"))
            }
            for row in self.trials(out)
        }

    def noted(self, word):
        lines = self.diary.read_text().splitlines() if self.diary.exists() else []
        return [line.split()[1:] for line in lines if line.startswith(word)]

    def command(self, *arguments, **options):
        return subprocess.run(
            [EPISWEEP, *map(str, arguments)], capture_output=True, text=True, **{"cwd": self.folder} | options
        )
