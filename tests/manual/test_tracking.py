"""The examples of the page on tracking run, and do what it says."""

import re

import pytest

from tests import tiny
from tests.manual.pages import blocks, follow
from tests.search.tracking.clients import READERS, no_telemetry

pytestmark = pytest.mark.slow

__all__ = ["no_telemetry"]

PAGE = "docs/tracking.md"


def test_the_guides_study_reaches_every_tracker_once(tmp_path):
    # A folder of this name stands in for the hub's model.
    tiny.build_encoder(tmp_path / "sentence-transformers" / "all-MiniLM-L6-v2", "sentence")
    (tmp_path / "study.yaml").write_text(*blocks(PAGE, "yaml"))
    printed = follow(PAGE, tmp_path)
    assert sorted(re.findall(r"^(shots=\d+), seed 3: accuracy", printed, re.MULTILINE)) == [
        "shots=20",
        "shots=5",
    ]
    assert "\n{}\n" in printed
    assert len((tmp_path / "trials.jsonl").read_text().splitlines()) == 10
    for name, trials in {"tensorboard": 6, "mlflow": 5, "wandb": 5}.items():
        runs = READERS[name](tmp_path / "out")
        assert sorted(run.group for run in runs) == ["shots=20"] * trials + ["shots=5"] * trials
        assert {len(run.losses) for run in runs} == {10}
