"""A user's project: a study whose data, encoder and method lie in other folders."""

import csv
import shutil

from search.store.results import Results
from tests.tiny import toy_rows

STUDY = """\
name: moods
data: {file: ../data/my moods.csv, text: text, label: label}
fixed: {encoder: ../tiny, shots: 4, epochs: 3}
compare:
  method: [../heads/mine.py:Mine]
  weight_decay: [0, 0.1]
tune:
  lr: {low: 1e-3, high: 1e-1, log: true}
search: {trials: 2}
seeds: 2
metric: nll
"""

METHOD = """\
from torch import nn

from gate import pass_through
from models.head import Head, Output


class Mine(Head):
    def __init__(self, context):
        super().__init__(context)
        self.linear = nn.Linear(context.width, context.classes)

    def prepare(self, sample):
        pass_through()

    def forward(self, x):
        return Output(self.linear(x.flatten(1)), x.flatten(1))
"""

GATE = '''\
import os
import time
from pathlib import Path


def pass_through():
    """Where the folder $GATE exists, a trial takes a ticket from it, or waits there for one."""
    gate = Path(os.environ.get("GATE", "/no/gate"))
    while gate.is_dir():
        for ticket in gate.glob("ticket*"):
            ticket.unlink()
            return time.sleep(1)  # Quick trials would go several to a job, and leave a node with none.
        (gate / "waiting").touch()
        time.sleep(0.2)
'''


def write_project(folder, encoder):
    """Returns the study's file."""
    for part in ("data", "heads", "studies"):
        (folder / part).mkdir(parents=True)
    with (folder / "data" / "my moods.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *dict(zip(*toy_rows(40), strict=True)).items()])
    shutil.copytree(encoder, folder / "tiny")
    (folder / "heads" / "mine.py").write_text(METHOD)
    (folder / "heads" / "gate.py").write_text(GATE)
    (folder / "studies" / "moods.yaml").write_text(STUDY)
    return folder / "studies" / "moods.yaml"


def slots(out):
    """Each slot's status and trial id, by its cell's axes and its place there."""
    results = Results(out)
    axes = [str(cell.axes) for cell in results.manifest.cells]
    return {
        (axes[row["cell"]], row["stage"], row["number"], row["seed"]): (row["status"], row["trial_id"])
        for row in results.select([]).to_pylist()
    }
