"""What is checked before a study is sent: the launch file, the nodes, the trackers and the hub's token."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from cluster.errors import ClusterError, Findings
from cluster.head import DEFAULT_FILE, HeadNode
from cluster.launch.checking import check_launch_file
from cluster.launch.file import LaunchFile, cost_line, prices_of
from cluster.storage import is_uri
from cluster.survey import Survey, take_survey
from search.errors import StudyError
from search.planning.design import Design
from search.remote import submissions
from search.remote.request import HUB_TOKEN, JobRequest, local_hub_token, passed_on
from search.remote.submissions import Submission
from search.terminal import tell
from search.tracking.declared import CLIENTS, MLFLOW_URI, check_destinations, clients_of

_WANDB_LOGINS = {"WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"}


class ClusterCheck(BaseModel):
    model_config = ConfigDict(frozen=True)

    problems: list[str]
    warnings: list[str]
    most_per_hour: float | None = None
    """What the cluster can cost, at the launch file's prices. None where it lacks one."""
    cost: str | None = None
    """The same in words."""
    survey: Survey | None = None
    """None when only the file was checked."""


def check(
    cluster: str | Path | None = None,
    *,
    address: str | None = None,
    live: bool = False,
    out: str | None = None,
    wait: float = 0,
    env: Sequence[str] = (),
) -> ClusterCheck:
    """The nodes are asked if the file is sound, and `live`, `address`, `out` or `wait` is given."""
    launch = None if address else LaunchFile.read(cluster or DEFAULT_FILE)
    offline = check_launch_file(launch) if launch else Findings()
    money: dict[str, Any] = {}
    if launch and not offline.problems and (prices := prices_of(launch)):
        money = {"most_per_hour": prices.most, "cost": cost_line(launch, prices)}
    if offline.problems or not (live or address or out or wait):
        return ClusterCheck(problems=offline.problems, warnings=offline.warnings, **money)
    with HeadNode(cluster, address) as head:
        survey = take_survey(head, out, wait, passed_on(env))
    found = survey.findings()
    # A study can start without its workers, but this cluster is not yet what was asked for.
    problems = [*found.problems, *found.warnings, *filter(None, [survey.other_version])]
    warnings = offline.warnings
    if len(survey.nodes) == 1 and not survey.nodes[0].cpus and not survey.expected_workers:
        warnings.append("no worker is running, so none was checked; --wait 1200 starts one")
    if out and not survey.out_outlives_cluster:
        warnings.append(f"{survey.out} ends with the cluster, so pull it before `ray down`")
    return ClusterCheck(problems=problems, warnings=warnings, survey=survey, **money)


def check_request(head: HeadNode, request: JobRequest, discard: bool, allow_other_version: bool) -> Survey:
    """Refuse what would fail, or lose results, before anything is trained."""
    tell("Checking the nodes and the output...")
    earlier = submissions.submissions(head)
    survey = take_survey(head, request.out, environment=passed_on(request.env))
    found = survey.findings()
    if found.problems:
        raise ClusterError("; ".join(found.problems))
    if survey.other_version and not allow_other_version:
        raise ClusterError(f"{survey.other_version}, or give --allow-other-version")
    found.warnings += check_trackers(request.track, survey)
    for other in earlier:
        if other.is_active and other.out == survey.out:
            raise StudyError(f"{other.id} is still writing to {other.out}; stop it, or choose another --out")
    reserve = request.limits.reserve(survey.scaling)
    if request.limits.max_cost is not None and request.limits.max_cost <= reserve:
        raise ClusterError(f"--max-cost leaves nothing for trials: stopping the nodes can cost {reserve:.2f}")
    if survey.rented and survey.scaling.least_workers and not request.limits.down:
        found.warnings.append(f"{survey.scaling.least_workers} workers will stay up after the study")
    if request.limits.down:
        _check_takedown(survey, [] if discard else earlier)
    elif survey.rented and (request.limits.seconds or request.limits.max_cost):
        found.warnings.append("the head costs money after the study has ended, unless --down is given")
    for warning in found.warnings:
        tell(f"warning: {warning}")
    return survey


def _check_takedown(survey: Survey, earlier: Sequence[Submission]) -> None:
    if not survey.launched:
        raise ClusterError("--down needs a cluster that `ray up` started")
    if not survey.out_outlives_cluster:
        raise ClusterError(
            f"--down would delete {survey.out} with the cluster; send --out to a bucket or a network disk"
        )
    if doomed := sorted({other.out for other in earlier if not other.outlives_cluster}):
        raise ClusterError(
            f"--down would delete earlier results with the head: {', '.join(doomed)}. "
            "Pull them, and give --discard-head-results"
        )


def check_trackers(names: Sequence[str], survey: Survey) -> list[str]:
    """Gives warnings. A head with an older episweep tells of no packages, and knows no trackers."""
    names = clients_of(names)
    for name in names:
        packages = CLIENTS[name].packages
        if not {*packages} & {*survey.packages}:
            raise ClusterError(
                f"--track {name} needs {packages[0]} on the head. Add `--pip {packages[0]}` to "
                "`episweep cluster init` and run `ray up` again, or install it in the head's own environment"
            )
    check_destinations(names, is_uri(survey.out or ""), survey.variables)
    warnings = []
    if "mlflow" in names and MLFLOW_URI not in survey.variables:
        warnings.append(
            f"MLflow's database will stay on the head, in {survey.out}; --env {MLFLOW_URI} names a server"
        )
    if "wandb" in names and not _WANDB_LOGINS & {*survey.variables}:
        warnings.append(
            "nothing reaches W&B unless `wandb login` was run on the head; "
            "--env WANDB_API_KEY passes your key on"
        )
    return warnings


def check_needs_no_token(design: Design) -> None:
    """Refuse encoders and data sets that the hub gives only to someone who has logged in."""
    from huggingface_hub import auth_check
    from huggingface_hub.errors import RepositoryNotFoundError

    private = []
    for name, kind in dict.fromkeys(_on_the_hub(design)) if local_hub_token() else ():
        with suppress(Exception):  # A hub that cannot be reached tells nothing.
            try:
                auth_check(name, repo_type=kind, token=False)
            except RepositoryNotFoundError:  # Gated ones too.
                private.append(name)
    if private:
        raise StudyError(
            f"the hub gives {' and '.join(sorted(private))} only with your token, which the cluster lacks; "
            f"--env {HUB_TOKEN} passes it on"
        )


def _on_the_hub(design: Design) -> Iterator[tuple[str, str]]:
    yield from ((encoder.name, "model") for encoder in design.encoders if encoder.folder is None)
    for spec in design.study.data_specs.values():
        if (name := spec.hub) and not (design.study.base / Path(name).expanduser()).is_dir():
            yield name, "dataset"
