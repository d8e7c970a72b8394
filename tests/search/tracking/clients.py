"""Keeps the real clients on this machine, and reads back what they wrote."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.search.tracking.mock_wandb import wandb_server

KEY = "a" * 40


class Run(NamedTuple):
    group: str
    status: str
    parameters: dict
    scores: dict
    losses: list
    """Each epoch, with its loss."""


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch, tmp_path):
    """Nor any login, server or setting of the person who runs the tests."""
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    private = ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CREDENTIALS_FILE")
    variables = {name: str(tmp_path / "home" / name) for name in private} | {
        "WANDB_MODE": "offline",
        "WANDB_BASE_URL": "http://127.0.0.1:9",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def wandb_online(monkeypatch, no_telemetry):
    """The server's runs."""
    with wandb_server() as (address, runs):
        for name, value in {"MODE": "online", "BASE_URL": address, "API_KEY": KEY}.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        yield runs


def in_tensorboard(out):
    from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
    from tensorboard.plugins.hparams import api_pb2, metadata

    events, runs = EventMultiplexer().AddRunsFromDirectory(str(out / "tensorboard")).Reload(), []
    for name, tags in events.Runs().items():
        about = events.GetAccumulator(name).PluginTagToContent("hparams")
        start = metadata.parse_session_start_info_plugin_data(about[metadata.SESSION_START_INFO_TAG])
        end = metadata.parse_session_end_info_plugin_data(about[metadata.SESSION_END_INFO_TAG])
        series = {
            tag: [(each.step, each.value) for each in events.Scalars(name, tag)] for tag in tags["scalars"]
        }
        scores = {tag: points[-1][1] for tag, points in series.items()}
        status, losses = api_pb2.Status.Name(end.status), series.get("curve/loss", [])
        parameters = {key: getattr(each, each.WhichOneof("kind")) for key, each in start.hparams.items()}
        runs.append(Run(str(Path(name).parent), status, parameters, scores, losses))
    return runs


def mlflow_client(out):
    import mlflow

    return mlflow.MlflowClient(f"sqlite:///{out}/mlflow.db")


def in_mlflow(out):
    client = mlflow_client(out)
    return [
        Run(
            run.data.tags["cell"],
            run.info.status,
            run.data.params,
            run.data.metrics,
            sorted(
                (each.step, each.value) for each in client.get_metric_history(run.info.run_id, "curve/loss")
            ),
        )
        for run in client.search_runs([each.experiment_id for each in client.search_experiments()])
    ]


def in_wandb(out):
    """Uploads the offline runs as a user would."""
    with wandb_server() as (address, runs):
        online = {"WANDB_MODE": "online", "WANDB_BASE_URL": address, "WANDB_API_KEY": KEY}
        folders = list((out / "wandb").glob("offline-run-*"))
        command = [sys.executable, "-m", "wandb", "sync", "--yes", *folders]
        subprocess.run(command, env=os.environ | online, cwd=out, check=True, stdin=subprocess.DEVNULL)
    assert len(runs) == len(folders)
    return on_server(runs)


def on_server(runs):
    return [
        Run(
            run["groupName"],
            f"{','.join(run['tags'])} {run['exit_code']}",
            {name: each["value"] for name, each in json.loads(run["config"]).items()},
            run["summary"],
            [(row["_step"], float(row["curve/loss"])) for row in run["history"] if "curve/loss" in row],
        )
        for run in runs.values()
    ]


READERS = {"tensorboard": in_tensorboard, "mlflow": in_mlflow, "wandb": in_wandb}
