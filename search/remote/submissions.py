"""The studies that have been submitted to a cluster."""

from collections.abc import Callable
from typing import Self

from pydantic import BaseModel, ConfigDict

from cluster.head import HeadNode
from cluster.jobs import Job
from cluster.limits import GRACE
from search.errors import StudyError
from search.terminal import tell

METADATA_KEY = "episweep"


class Submission(BaseModel):
    """A study's job."""

    model_config = ConfigDict(frozen=True)

    id: str
    name: str
    out: str
    """A URI, or the folder's full path on the head."""
    outlives_cluster: bool
    request: str
    """A JobRequest, as JSON."""
    state: str = "pending"
    """`pending`, `running`, `succeeded`, `failed` or `stopped`."""
    started: float = 0.0
    ended: float | None = None
    exit_code: int | None = None
    """That of `episweep run`, once the job has ended."""

    @property
    def is_active(self) -> bool:
        return self.exit_code is None

    def as_of(self, job: Job) -> Self:
        code = 0 if job.state == "succeeded" else 2 if job.exit_code == 2 else 1
        progress = {"state": job.state, "started": job.started, "ended": job.ended}
        return self.model_copy(update={**progress, "exit_code": None if job.is_active else code})


def submissions(head: HeadNode) -> list[Submission]:
    """Oldest first."""
    jobs = [job for job in head.jobs.all() if METADATA_KEY in job.metadata]
    return [Submission.model_validate_json(job.metadata[METADATA_KEY]).as_of(job) for job in jobs]


def find(head: HeadNode, wanted: str | None = None) -> Submission:
    """The job with this id, or the latest of the study with this name, or the latest of all."""
    known = submissions(head)
    for submission in reversed(known):
        if wanted in (None, submission.id, submission.name):
            return submission
    if not known:
        raise StudyError("no study has been submitted to this cluster since its Ray started")
    raise StudyError(f"the cluster has no job {wanted}; its latest are {', '.join(s.id for s in known[-5:])}")


def follow(
    head: HeadNode, submission: Submission, write: Callable[[str], object] | None = None
) -> Submission:
    """Pass on the job's log until it ends. Leaving early leaves the job running."""
    job = head.jobs.follow(submission.id, write or _to_stdout)
    if job.state == "failed" and job.exit_code is None:
        # Ray could not run the command, so the reason is not in the log.
        tell(job.message)
    return submission.as_of(job)


def stop(head: HeadNode, submission: Submission) -> Submission:
    """Stop the study cleanly, and wait until it has."""
    head.jobs.stop(submission.id)
    return submission.as_of(head.jobs.wait(submission.id, GRACE + 30))


def _to_stdout(text: str) -> None:
    print(text, end="", flush=True)
