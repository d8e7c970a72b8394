"""A function on a head and a worker that share no files."""

import pytest

from cluster.storage import Folder
from search.store.results import Results
from tests.cluster.machines import until
from tests.search.remote.test_two_nodes import lab  # noqa: F401

pytestmark = pytest.mark.cluster

CODE = """
import socket
from pathlib import Path

from gate import pass_through


def train(config, folder, report):
    mark = folder / "hosts.txt"
    with mark.open("a") as file:
        print(socket.gethostname(), file=file)
    print("on", socket.gethostname())
    report(rows=len(Path(config["rows"]).read_text().splitlines()))
    pass_through()
"""
STUDY = """
fixed: {method: "../heads/train.py:train", rows: ../data/my moods.csv}
metric: {name: rows, goal: maximize}
search: {checkpoint_every: 0.000001}
seeds: 2
"""


def test_its_folder_and_log_outlive_its_node_and_are_pulled(lab):  # noqa: F811
    project = lab.laptop.home / "project"
    (project / "heads" / "train.py").write_text(CODE)
    (project / "studies" / "own.yaml").write_text(STUDY)
    for node in (lab.head, lab.worker):
        (node.home / "gate").mkdir()
    lab.episweep("cluster", "check", "--wait=200")
    lab.episweep("cluster", "submit", "project/studies/own.yaml", "--out=own", "--env=GATE")
    lab.wait_at_gate(lab.head, lab.worker)
    logs = lab.head.home / "own" / "logs"
    until(lambda: "on worker\n" in [log.read_text() for log in logs.glob("*.log")], "the worker's log")
    lab.worker.switch_off()
    (lab.head.home / "gate").rename(lab.head.home / "open gate")
    lab.episweep("cluster", "logs", "--follow")
    lab.episweep("pull", "cluster.yaml", "--to=pulled")

    pulled = Folder(lab.laptop.home / "pulled")
    rows = len((project / "data" / "my moods.csv").read_text().splitlines())
    assert Results(pulled).scores("test", "rows@max").to_pylist() == [rows, rows]
    assert {
        (pulled.read(f"folders/{slot.trial_id}/hosts.txt"), pulled.read(f"logs/{slot.trial_id}.log"))
        for slot in Results(pulled).manifest.slots
    } == {(b"head\n", b"on head\n"), (b"worker\nhead\n", b"on worker\non head\n")}
