"""Checking a launch file, and the cluster that runs from it."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from cluster.findings import Findings
from cluster.head import DEFAULT_FILE, Head
from cluster.launch.checking import check_launch_file
from cluster.launch.file import LaunchFile
from cluster.survey import Survey, take_survey
from search.remote.request import passed_on


class Checked(BaseModel):
    model_config = ConfigDict(frozen=True)

    problems: list[str]
    warnings: list[str]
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
    offline = Findings() if address else check_launch_file(LaunchFile.read(cluster or DEFAULT_FILE))
    if offline.problems or not (live or address or out or wait):
        return Checked(problems=offline.problems, warnings=offline.warnings)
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
    return Checked(problems=problems, warnings=warnings, survey=survey)
