import os

import pytest

from search.errors import StudyError
from search.running import resources
from search.running.resources import Layout, Node, Request, lay_out


@pytest.mark.parametrize(
    ("request_", "nodes", "trains_encoder", "layout"),
    [
        (Request(), [Node(8, 0)], False, Layout(8, 1, 1, 0)),
        (Request(workers=2), [Node(8, 0)], True, Layout(2, 4, 4, 0)),
        (Request(threads=4), [Node(8, 0)], True, Layout(2, 4, 4, 0)),
        (Request(workers=4), [Node(2, 0)], False, Layout(4, 1, 0.5, 0)),
        (Request(), [Node(16, 0, memory=16e9)], True, Layout(4, 4, 4, 0)),
        (Request(), [Node(32, 4)], True, Layout(4, 8, 8, 1)),
        (Request(), [Node(32, 4)], False, Layout(16, 2, 2, 0.25)),
        (Request(), [Node(2, 4)], False, Layout(4, 1, 0.5, 1)),
        (Request(), [Node(4, 3)], False, Layout(3, 1, 1, 1)),
        (Request(), [Node(4, 2)], False, Layout(4, 1, 1, 0.5)),
        (Request(workers=2), [Node(8, 2)], False, Layout(2, 4, 4, 1)),
        (Request(gpus_per_trial=0.4), [Node(8, 2)], False, Layout(4, 2, 2, 0.4)),
        (Request(gpus_per_trial=0), [Node(4, 2)], False, Layout(4, 1, 1, 0)),
        (Request(), [Node(0, 0), Node(4, 0), Node(8, 1), Node(16, 4)], True, Layout(5, 4, 4, 1)),
    ],
)
def test_cores_and_gpus_are_divided_among_workers(request_, nodes, trains_encoder, layout):
    assert lay_out(request_, nodes, trains_encoder) == layout


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"gpus_per_trial": 2}, "one GPU"),
        ({"gpus_per_trial": float("nan")}, "one GPU"),
        ({"workers": 5, "gpus_per_trial": 0.4}, "never run at once: 4 fit"),
        ({"threads": 0}, "at least 1"),
    ],
)
def test_a_request_that_can_never_be_met_is_refused(options, said):
    with pytest.raises(StudyError, match=said):
        lay_out(Request(**options), [Node(8, 2)], False)


@pytest.mark.parametrize(("visible", "count"), [(None, 3), ("0,2", 2), ("", 0), ("-1", 0), ("GPU-ab", 1)])
def test_visible_gpus_are_found_with_no_flag(tmp_path, monkeypatch, visible, count):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\nfor n in 0 1 2; do echo GPU $n: Card; done\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(resources.metadata, "version", lambda name: "2.13.0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert resources.this_machine().gpus == count
