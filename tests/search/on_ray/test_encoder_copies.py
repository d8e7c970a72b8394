"""Encoders for machines that cannot reach the hub."""

import os
import shutil
from dataclasses import replace

import pytest

import models
import search
from cluster.storage import Folder
from search.on_ray import nodes
from search.on_ray.nodes import bring_encoder
from search.planning.design import Design
from search.study import load_study


class FlakyHead:
    def __init__(self, folder, faults):
        self.folder, self.faults, self.reads = Folder(folder), faults, 0

    def read_part(self, name, start, length):
        self.reads += 1
        if self.reads in self.faults:
            raise ConnectionError("the head does not answer")
        return self.folder.read(name)[start : start + length]


@pytest.fixture
def encoder(toy, monkeypatch):
    monkeypatch.setattr(nodes, "RETRY_PAUSES", (0, 0))
    monkeypatch.setattr(nodes, "_PIECE", 5000)
    [encoder] = Design.of(load_study(toy.study())).encoders
    return replace(encoder, name="lab/tiny", folder=None)


def test_a_node_with_the_hub_spares_the_head(toy, encoder, monkeypatch):
    monkeypatch.setattr(models, "fetch", lambda _: None)
    head = FlakyHead(toy.encoder, ())
    assert bring_encoder(encoder, head, head.folder.list()) is None and head.reads == 0


def test_without_the_hub_it_comes_from_the_head_through_passing_faults(toy, encoder, monkeypatch):
    asked = []

    def no_hub(encoder):
        asked.append(encoder)
        raise models.ModelError("no network")

    monkeypatch.setattr(models, "fetch", no_hub)
    head = FlakyHead(toy.encoder, {1, 2, 3, 6, 9})
    sizes = head.folder.list()
    with pytest.raises(ConnectionError):
        bring_encoder(encoder, head, sizes)
    copy = Folder(bring_encoder(encoder, head, sizes))
    assert {name: copy.read(name) for name in copy.list()} == {name: head.folder.read(name) for name in sizes}
    reads = head.reads
    assert bring_encoder(encoder, head, sizes) == copy.root and head.reads == reads and len(asked) == 1


@pytest.mark.real
def test_after_fetch_a_study_runs_from_a_copy_of_the_cache_with_the_hub_out_of_reach(toy, real_encoder):
    name = real_encoder("sentence-transformers/all-MiniLM-L6-v2")
    study, login, node = toy.study({"encoder": name}), toy.folder / "login", toy.folder / "node"
    fetched = toy.command("fetch", study, env=os.environ | {"HF_HOME": str(login)})
    assert f"encoder {name}: {login}" in fetched.stdout and str(login) in fetched.stderr
    shutil.move(login, node)
    offline = os.environ | {"HF_HOME": str(node), "HF_HUB_OFFLINE": "1"}
    done = toy.command("run", study, "--out=out", "--workers=0", env=offline)
    assert done.returncode == 0, done.stderr
    assert search.status(toy.out).state == "done"
