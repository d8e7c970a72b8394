"""All that a user says when submitting a study, checked once."""

import os
import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from cluster.limits import JobLimits
from search.errors import StudyError
from search.study.spec import Duration

HUB_TOKEN = "HF_TOKEN"


class JobRequest(BaseModel):
    """It is kept with the job, so that the study can be resumed as it was submitted."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    study: str | None
    """The absolute path of its file, or a shipped name. None for a study given as a mapping."""
    out: str = Field(min_length=1)
    overrides: tuple[str, ...] = ()
    folder: str
    """Where it was submitted from. The paths of a shipped study, and those in overrides, start there."""
    workers: int | None = Field(None, ge=1)
    threads: int | None = Field(None, ge=1)
    gpus_per_trial: float | None = Field(None, ge=0, le=1)
    fuse: int | None = Field(None, ge=1)
    wait: float | None = Field(None, ge=0)
    retry_failed: bool = False
    track: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    """The names of variables to pass on. Their values are not kept here."""
    limits: JobLimits = JobLimits()

    def run_options(self) -> list[str]:
        """For `episweep run` on the head."""
        given = self.model_dump(
            include={"workers", "threads", "gpus_per_trial", "fuse", "wait"}, exclude_none=True
        )
        options = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
        options += [f"--track={name}" for name in self.track]
        return [*options, "--retry-failed"] if self.retry_failed else options


def passed_on(names: Sequence[str]) -> dict[str, str]:
    """These variables of this machine's environment. `hf auth login` stands in for the hub's."""
    known = dict(os.environ)
    if HUB_TOKEN in names and (token := local_hub_token()):
        known[HUB_TOKEN] = token
    for name in names:
        if name not in known:
            hint = "takes only a variable's name" if "=" in name else "names a variable that is not set"
            raise StudyError(f"--env {name.partition('=')[0]} {hint}")
    return {name: known[name] for name in names}


def checked_request(**fields: Any) -> JobRequest:
    """Errors name the options as the command line does."""
    try:
        return JobRequest(**fields)
    except ValidationError as error:
        fault = error.errors()[0]
        field, message = str(fault["loc"][-1]), fault["msg"].removeprefix("Value error, ")
        raise StudyError(
            message if field == "limits" else f"--{field.replace('_', '-')}: {message}"
        ) from None


def seconds_until(deadline: str | float | datetime | None) -> float | None:
    """A deadline is a duration (`90m`, `2h`), or a time (`2030-01-31T18:00`), local unless it has a zone."""
    if deadline is None:
        return None
    if not isinstance(deadline, datetime):
        try:
            return TypeAdapter(Duration).validate_python(deadline)
        except ValidationError:
            try:
                deadline = datetime.fromisoformat(str(deadline))
            except ValueError:
                raise StudyError(
                    f"--deadline {deadline}: expected a duration (2h) or a time (2030-01-31T18:00)"
                ) from None
    seconds = deadline.timestamp() - time.time()
    if seconds <= 0:
        raise StudyError(f"--deadline {deadline} has passed")
    return seconds


def local_hub_token() -> str | None:
    """From the variable, or from `hf auth login`."""
    from huggingface_hub import get_token

    return get_token()
