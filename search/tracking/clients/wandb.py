"""Weights & Biases: a project for the study, a group for each cell and a run for each trial."""

import json
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path, PurePosixPath

import wandb

from cluster.storage import Folder
from search.hashing import digest
from search.store import schema
from search.tracking.clients import fields
from search.tracking.record import STAGES, Tracker, TrackerError, TrialRecord

_LONGEST_NAME = 128
_REFUSED = re.compile(r'filestream: fatal error: (.*?)(?:url=|")')
_SETTINGS = {
    # What W&B would collect describes this process, and not the one that trained.
    "console": "off",
    "disable_git": True,
    "save_code": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
    "sagemaker_disable": True,
    "silent": True,
    "symlink": False,
    "use_dot_wandb": False,
}


class Log(Tracker):
    """Offline runs may be removed once they are synced, so an empty file notes each run that is whole."""

    def __init__(self, folder: Folder, study: str) -> None:
        settings = wandb.setup().settings
        if settings.mode == "disabled":
            raise TrackerError("W&B is disabled; run `wandb enabled`, or change WANDB_MODE")
        self._study = study
        self._project = settings.project or fields.plain_name(study, _LONGEST_NAME)
        self._is_offline = settings.mode in ("offline", "dryrun")
        destination = digest(settings.base_url, settings.entity, self._project, study)
        if self._is_offline:
            self._folder = Folder(os.environ.get("WANDB_DIR") or str(folder))
            if not self._folder.is_local:
                raise TrackerError("offline runs cannot be kept in a bucket; set WANDB_DIR to a folder")
            self._receipts = f"{schema.WANDB}/{schema.TRACKED}/{destination}"
        else:
            if not wandb.login(prompt=False, verify=True):
                raise TrackerError(
                    "you are not logged in; run `wandb login`, or set WANDB_API_KEY or WANDB_MODE=offline"
                )
            self._folder, self._receipts = folder, f"{schema.TRACKED}/{destination}"
        self._address = settings.app_url

    def logged(self) -> list[str]:
        return [PurePosixPath(name).stem for name in self._folder.list(self._receipts)]

    def __call__(self, record: TrialRecord) -> None:
        # A kill may have left a part of this very run. Online it is resumed, and offline it is replaced.
        run_id = digest(self._study, self._project, record.key)
        if self._is_offline:
            for part in Path(self._folder.path(schema.WANDB)).glob(f"offline-run-*-{run_id}"):
                shutil.rmtree(part)
            self._log(record, run_id, self._folder.root)
        else:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                self._log(record, run_id, scratch)
        self._folder.write(f"{self._receipts}/{record.key}.txt", b"")

    def stages(self) -> tuple[str, ...]:
        """Online, a run takes seconds to open and to close, and most trials are tuning trials."""
        return STAGES if self._is_offline else ("final",)

    def where(self) -> str:
        if not self._is_offline:
            return f"the project {self._project!r} at {self._address}"
        path = self._folder.path(schema.WANDB)
        return f"{path}. To upload them: wandb sync {shlex.quote(path)}/offline-run-*"

    def _log(self, record: TrialRecord, run_id: str, folder: str) -> None:
        run = wandb.init(
            project=self._project,
            group=fields.shortened(record.cell, _LONGEST_NAME),
            job_type=record.stage,
            name=fields.run_name(record),
            id=run_id,
            tags=[*(wandb.setup().settings.run_tags or ()), record.status],
            notes=str(fields.value_of(record.error)) if record.error else None,
            config={name: _as_text(value) for name, value in fields.parameters(record).items()},
            dir=folder,
            resume=None if self._is_offline else "allow",
            reinit="create_new",
            settings=_SETTINGS,
        )
        first = run.step if run.resumed else 0
        for step, values in fields.steps(record).items():
            if step >= first:
                run.log(values, step=step, commit=True)
        log = Path(run.settings.log_internal)
        run.finish(exit_code=int(record.status == "failed"))
        # `finish` returns as usual when the server has refused the scores. Only the client's log says so.
        if refusal := _REFUSED.search(log.read_text(errors="replace")):
            raise TrackerError(f"the server did not take the run's scores: {refusal[1].strip()}")


def _as_text(value: fields.Value) -> fields.Value:
    """W&B would fetch what such a text names."""
    return json.dumps(value) if str(value).startswith("wandb-artifact://") else value
