"""MLflow: an experiment for the study, and a run for each trial, tagged with its cell."""

import os
import shlex
import tempfile
from pathlib import Path

import mlflow
from mlflow.entities import Metric, Param, ViewType
from mlflow.utils.uri import is_databricks_uri

from cluster.storage import Folder
from search.store import schema
from search.tracking.clients import fields
from search.tracking.declared import MLFLOW_URI
from search.tracking.record import Tracker, TrackerError, TrialRecord, without_password

_KEY = "episweep.key"
_STATUS = {"ok": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
_LONGEST_NAME = 250


class Log(Tracker):
    def __init__(self, folder: Folder, study: str) -> None:
        self._is_own = not os.environ.get(MLFLOW_URI)
        self._uri = _own_database(folder) if self._is_own else os.environ[MLFLOW_URI]
        self._client = mlflow.MlflowClient(self._uri)
        self._experiment = self._find_experiment(study)
        self._unfinished: dict[str, str] = {}
        """The runs that a kill has left open, by their records' keys."""

    def logged(self) -> list[str]:
        """With the runs that the user has deleted, which would otherwise come back."""
        keys, token = [], None
        while True:
            page = self._client.search_runs(
                [self._experiment.experiment_id], f"tags.`{_KEY}` != ''", ViewType.ALL, page_token=token
            )
            for run in page:
                if run.info.status == "RUNNING" and run.info.lifecycle_stage == "active":
                    self._unfinished[run.data.tags[_KEY]] = run.info.run_id
                else:
                    keys.append(run.data.tags[_KEY])
            if not (token := page.token):
                return keys

    def __call__(self, record: TrialRecord) -> None:
        ended = int(record.ended * 1000)
        steps = fields.steps(record)
        metrics = [
            Metric(name, value, ended, step) for step, own in steps.items() for name, value in own.items()
        ]
        if run_id := self._unfinished.get(record.key):
            metrics = self._lacking(run_id, metrics)
        else:
            run_id = self._create_run(record)
        parameters = [Param(name, str(value)) for name, value in fields.parameters(record).items()]
        self._client.log_batch(run_id, metrics, parameters, synchronous=True)
        self._client.set_terminated(run_id, _STATUS[record.status], ended)

    def where(self) -> str:
        experiment = f"the experiment {self._experiment.name!r}"
        if not self._is_own:
            return f"{experiment} at {without_password(self._uri)}"
        viewer = f"uvx mlflow@{mlflow.__version__} ui --backend-store-uri {shlex.quote(self._uri)}"
        return f"{experiment}. To see them: {viewer}"

    def _find_experiment(self, study: str) -> mlflow.entities.Experiment:
        name, number = os.environ.get("MLFLOW_EXPERIMENT_NAME"), os.environ.get("MLFLOW_EXPERIMENT_ID")
        if number and not name:
            found = self._client.get_experiment(number)
        else:
            name = name or fields.shortened(study, _LONGEST_NAME)
            if is_databricks_uri(self._uri) and not name.startswith("/"):
                raise TrackerError(
                    f"on Databricks an experiment's name is a path in the workspace, and {name!r} is none; "
                    "set MLFLOW_EXPERIMENT_NAME to one such as /Users/you@example.com/my-study"
                )
            found = self._client.get_experiment_by_name(name) or self._client.get_experiment(
                self._client.create_experiment(name)
            )
        if found.lifecycle_stage != "active":
            raise TrackerError(
                f"the experiment {found.name!r} was deleted; restore it, or set MLFLOW_EXPERIMENT_NAME"
            )
        return found

    def _create_run(self, record: TrialRecord) -> str:
        tags = fields.place(record) | {_KEY: record.key}
        tags |= {"error": fields.value_of(record.error)} if record.error else {}
        run = self._client.create_run(
            self._experiment.experiment_id,
            int((record.ended - record.seconds) * 1000),
            {name: str(value) for name, value in tags.items()},
            fields.shortened(f"{record.cell}: {fields.run_name(record)}", _LONGEST_NAME),
        )
        return str(run.info.run_id)

    def _lacking(self, run_id: str, metrics: list[Metric]) -> list[Metric]:
        names = self._client.get_run(run_id).data.metrics
        held = {(name, each.step) for name in names for each in self._client.get_metric_history(run_id, name)}
        return [each for each in metrics if (each.key, each.step) not in held]


def _own_database(folder: Folder) -> str:
    if not folder.exists(schema.MLFLOW):
        # MLflow makes its tables in many steps, and cannot open a database whose making was cut short.
        with tempfile.TemporaryDirectory() as scratch:
            empty = Path(scratch, schema.MLFLOW)
            mlflow.MlflowClient(f"sqlite:///{empty}").search_experiments()
            folder.write(schema.MLFLOW, empty.read_bytes())
    path = folder.path(schema.MLFLOW)
    return f"sqlite:///{path.replace('%', '%25').replace('?', '%3F')}"
