"""The trackers that `--track` names, and what each needs. No client is imported here."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec

from search.errors import StudyError
from search.tracking.record import STAGES, TrialRecord

MLFLOW_URI = "MLFLOW_TRACKING_URI"


@dataclass(frozen=True)
class Client:
    packages: tuple[str, ...]
    """Any of them brings it. The first is the one that the extra installs."""
    defaults: Mapping[str, str] = field(default_factory=dict)
    """Variables that its process gets, unless the user has set them."""
    hidden: tuple[str, ...] = ()
    """Variables that its process does not get, since they tie it to a run of the user's own."""


CLIENTS = {
    "tensorboard": Client(("tensorboard",)),
    "mlflow": Client(
        ("mlflow-skinny", "mlflow"),
        # MLflow would try a server that is down for four minutes, at each request.
        {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2"},
    ),
    "wandb": Client(
        ("wandb",),
        {"WANDB_ERROR_REPORTING": "false"},
        tuple(
            f"WANDB_{name}"
            for name in ("SERVICE", "RUN_ID", "RESUME", "SWEEP_ID", "SWEEP_PARAM_PATH", "LAUNCH")
        ),
    ),
}
CHOICES = {"": None, "all": STAGES, "final": ("final",)}
"""The stages that a word after the client's name asks for, as in `wandb:all`. With none, the client says."""


def tracker_names(track: str | Sequence[str]) -> tuple[str, ...]:
    """One for each client, as it was last named."""
    names = {}
    for name in [track] if isinstance(track, str) else track:
        client, _, choice = name.partition(":")
        if client not in CLIENTS or choice not in CHOICES:
            raise StudyError(
                f"--track {name}: there is no such tracker. Choose from {', '.join(CLIENTS)}, "
                "with one --track for each. Add :all or :final to choose the trials"
            )
        names[client] = name
    return tuple(names.values())


def clients_of(names: Sequence[str]) -> list[str]:
    return [name.partition(":")[0] for name in names]


def check_installed(names: Sequence[str]) -> None:
    for name in clients_of(names):
        # A folder of logs with the client's name would pass for a package, though one with no origin.
        if (found := find_spec(name)) is None or found.origin is None:
            raise StudyError(
                f"--track {name} needs a library that is not installed: run `pip install '.[{name}]'` "
                f"in episweep's folder, or `pip install {CLIENTS[name].packages[0]}`"
            )


def check_destinations(names: Sequence[str], is_bucket: bool, variables: Collection[str]) -> None:
    """`variables` are the names of those that the run has."""
    if "mlflow" in clients_of(names) and is_bucket and MLFLOW_URI not in variables:
        raise StudyError(
            f"--track mlflow cannot keep its database in a bucket; set {MLFLOW_URI} to a tracking server, "
            "and on a cluster pass it on with --env"
        )


def check_callback(on_record: Callable[[TrialRecord], object] | None) -> None:
    if on_record is not None and (not callable(on_record) or inspect.iscoroutinefunction(on_record)):
        raise StudyError(f"on_record must be a plain function, or another callable, but is {on_record!r}")
