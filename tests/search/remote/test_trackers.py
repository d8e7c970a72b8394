"""`--track` on its way to a cluster."""

import shlex
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

import search
from cluster.onhead import probe
from search.cli import build
from search.remote.preflight import check_trackers
from search.remote.submitting import resume
from tests.search.remote.test_submitting import head

__all__ = ["head"]


def test_trackers_reach_the_job_and_its_resumption(head, study):
    head.facts = {"packages": ["tensorboard", "mlflow", "wandb"]}
    options = ["--track=tensorboard", "--track=mlflow", "--track=wandb:all"]
    result = CliRunner().invoke(build(), ["cluster", "submit", str(study), "--out", "/out", *options])
    resume()
    assert [shlex.split(command)[-3:] for _, command, _, _ in head.sent] == [options] * 2
    assert "--env WANDB_API_KEY" in result.stderr and "--env MLFLOW_TRACKING_URI" in result.stderr


def test_a_head_that_knows_its_servers_is_not_warned_of(head, study, capsys):
    head.facts = {
        "packages": ["mlflow-skinny", "wandb"],
        "variables": ["MLFLOW_TRACKING_URI", "WANDB_API_KEY"],
    }
    search.submit(study, "s3://bucket/out", track=["mlflow", "wandb"])
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("track", "message"),
    [("wandb", "--pip wandb"), ("mlflow", "MLFLOW_TRACKING_URI"), ("neptune", "no such tracker")],
)
def test_a_tracker_that_the_head_cannot_use_is_refused(head, study, track, message):
    head.facts = {"packages": ["mlflow-skinny"]}
    with pytest.raises(ValueError, match=message):
        search.submit(study, "s3://bucket/out", track=track)
    assert head.sent == []


def test_the_head_tells_of_its_libraries_and_of_its_variables_names_only(monkeypatch):
    monkeypatch.setattr(probe, "ray", SimpleNamespace(init=lambda **_: None))
    monkeypatch.setattr(probe, "_ask_nodes", lambda out: [])
    monkeypatch.setenv("WANDB_API_KEY", "hunter2")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://tracker")
    survey = probe.survey(0, "s3://bucket/out")
    assert check_trackers(["tensorboard", "mlflow", "wandb"], survey) == []
    assert "hunter2" not in survey.model_dump_json()
