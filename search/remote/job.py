"""What a submitted job runs on the head: `python -m search.remote.job ID LIMITS STUDY OUT [OPTION...]`."""

import sys

from cluster.limits import JobLimits
from cluster.onhead.supervisor import supervise


def main(job_id: str, limits: str, study: str, out: str, *options: str) -> int:
    command = [sys.executable, "-P", "-m", "search", "run", study, f"--out={out}", "--address=auto", *options]
    return supervise(command, JobLimits.model_validate_json(limits), job_id, (out, f"logs/{job_id}.log"))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
