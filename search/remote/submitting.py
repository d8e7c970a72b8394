"""Sending a study to a cluster through Ray's jobs API."""

import re
import shlex
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import chdir
from datetime import datetime
from pathlib import Path
from typing import Any

from cluster.head import DEFAULT_FILE, HeadNode
from cluster.launch.file import LaunchFile, Prices, prices_of
from cluster.limits import GRACE
from search.errors import StudyError
from search.planning.design import Design
from search.remote import submissions
from search.remote.preflight import check_needs_no_token, check_request
from search.remote.request import HUB_TOKEN, JobRequest, checked_request, passed_on, seconds_until
from search.remote.staging import stage
from search.remote.submissions import Submission
from search.store.trust import trust_code_of
from search.study import Study, load_study
from search.terminal import tell
from search.tracking.declared import tracker_names

_CLOUD_WAIT = 1200.0
"""Seconds for a cloud's first worker, which has to boot and install everything."""


def submit(
    study: str | Path | Mapping[str, Any],
    out: str | Path,
    *,
    cluster: str | Path | None = None,
    address: str | None = None,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    threads: int | None = None,
    gpus_per_trial: float | None = None,
    fuse: int | None = None,
    wait: float | None = None,
    retry_failed: bool = False,
    track: str | Sequence[str] = (),
    env: Sequence[str] = (),
    deadline: str | float | datetime | None = None,
    max_cost: float | None = None,
    worker_price: float | None = None,
    head_price: float | None = None,
    down: bool = False,
    discard_head_results: bool = False,
    allow_other_version: bool = False,
    follow: bool = False,
) -> Submission:
    """Start the study on the cluster of a launch file, or on the one whose dashboard is at `address`.

    `out` is a URI or a folder on the head. The call returns once the job is accepted, or with `follow`
    once it has ended.
    """
    source = None if isinstance(study, Mapping) else Path(study).expanduser()
    prices = {"max_cost": max_cost, "worker_price": worker_price, "head_price": head_price}
    if not address and (stated := _stated_prices(cluster)):
        defaults = {"worker_price": stated.worker, "head_price": stated.head}
        prices |= {name: price for name, price in defaults.items() if prices[name] is None}
    request = checked_request(
        study=source and str(source.absolute() if source.is_file() else source),
        out=str(out),
        overrides=overrides,
        folder=str(Path.cwd()),
        workers=workers,
        threads=threads,
        gpus_per_trial=gpus_per_trial,
        fuse=fuse,
        wait=wait,
        retry_failed=retry_failed,
        track=tracker_names(track),
        env=env,
        limits={"seconds": seconds_until(deadline), "down": down, **prices},
    )
    loaded = load_study(study, overrides)
    with HeadNode(cluster, address) as head:
        started = _start(head, loaded, request, discard_head_results, allow_other_version)
        return submissions.follow(head, started) if follow else started


def resume(
    job: str | None = None,
    *,
    cluster: str | Path | None = None,
    address: str | None = None,
    retry_failed: bool = False,
    discard_head_results: bool = False,
    allow_other_version: bool = False,
    follow: bool = False,
) -> Submission:
    """Submit a job's study again, from its files as they are now. Its limits count afresh."""
    with HeadNode(cluster, address) as head:
        earlier = submissions.find(head, job)
        request = JobRequest.model_validate_json(earlier.request).model_copy(
            update={"retry_failed": retry_failed}
        )
        if request.study is None or not Path(request.folder).is_dir():
            raise StudyError(
                f"the study of {earlier.id} is not a file here; submit it with --out {earlier.out}"
            )
        with chdir(request.folder):
            study = load_study(request.study, request.overrides)
        started = _start(head, study, request, discard_head_results, allow_other_version)
        return submissions.follow(head, started) if follow else started


def _stated_prices(cluster: str | Path | None) -> Prices | None:
    file = Path(cluster or DEFAULT_FILE).expanduser()
    return prices_of(LaunchFile.read(file)) if file.is_file() else None


def _start(
    head: HeadNode, study: Study, request: JobRequest, discard: bool, allow_other_version: bool
) -> Submission:
    environment = passed_on(request.env)
    # A mistake in the data or the cells is cheaper to find here than on machines that are paid for.
    design = Design.of(study, gpu=True)
    trust_code_of(design.manifest())
    bundle, study_file = stage(study, design.paths)
    survey = check_request(head, request, discard, allow_other_version)
    if HUB_TOKEN not in environment and not survey.has_hub_token:
        check_needs_no_token(design)
    slug = re.sub("[^a-z0-9]+", "-", study.name.lower()).strip("-")[:30] or "study"
    submission = Submission(
        id=f"{slug}-{uuid.uuid4().hex[:6]}",
        name=study.name,
        out=str(survey.out),
        outlives_cluster=survey.out_outlives_cluster,
        request=request.model_dump_json(),
        started=time.time(),
    )
    with tempfile.TemporaryDirectory() as folder:
        runtime_env, prologue = head.send(bundle.write(Path(folder)))
    if request.wait is None and survey.launched and survey.rented:
        request = request.model_copy(update={"wait": _CLOUD_WAIT})
    arguments = [submission.id, request.limits.model_dump_json(), study_file, submission.out]
    command = shlex.join(["python", "-P", "-m", "search.remote.job", *arguments, *request.run_options()])
    head.jobs.submit(
        submission.id,
        f"{prologue}exec {command}",
        {**runtime_env, "env_vars": {**environment, "RAY_JOB_STOP_WAIT_TIME_S": str(GRACE)}},
        {submissions.METADATA_KEY: submission.model_dump_json()},
    )
    tell(f"Submitted {submission.id}. It runs on without this machine, and writes to {submission.out}.")
    tell(f"  episweep cluster logs {submission.id} --follow {head.option}")
    return submission
