"""Checking a launch file, and the cluster that runs from it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from cluster.findings import Findings
from cluster.head import DEFAULT_FILE, Head
from cluster.launch.checking import check_launch_file
from cluster.launch.file import LaunchFile
from cluster.launch.prices import cost_line, prices_of
from cluster.survey import Survey, take_survey
from search.remote.request import passed_on


class Checked(BaseModel):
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
) -> Checked:
    """The nodes are asked if the file is sound, and `live`, `address`, `out` or `wait` is given."""
    launch = None if address else LaunchFile.read(cluster or DEFAULT_FILE)
    offline = check_launch_file(launch) if launch else Findings()
    money: dict[str, Any] = {}
    if launch and not offline.problems and (prices := prices_of(launch)):
        money = {"most_per_hour": prices.most, "cost": cost_line(launch, prices)}
    if offline.problems or not (live or address or out or wait):
        return Checked(problems=offline.problems, warnings=offline.warnings, **money)
    with Head(cluster, address) as head:
        survey = take_survey(head, out, wait, passed_on(env))
    found = survey.findings()
    # A study can start without its workers, but this cluster is not yet what was asked for.
    problems = [*found.problems, *found.warnings, *filter(None, [survey.other_version])]
    warnings = offline.warnings
    if len(survey.nodes) == 1 and not survey.nodes[0].cpus and not survey.expected_workers:
        warnings.append("no worker is running, so none was checked; --wait 1200 starts one")
    if out and not survey.out_outlives_cluster:
        warnings.append(f"{survey.out} ends with the cluster, so pull it before `ray down`")
    return Checked(problems=problems, warnings=warnings, survey=survey, **money)
