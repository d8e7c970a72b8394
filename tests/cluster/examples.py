"""The options behind cluster/examples. `python -m tests.cluster.examples` writes the files again."""

from pathlib import Path

import cluster
from cluster.launch.options import launch_options
from cluster.launch.writing import render

FOLDER = Path(cluster.__file__).parent / "examples"
OPTIONS = {
    "aws": {"ssh_from": ["203.0.113.0/24"], "bucket": ["my-results"], "spot": True},
    "gcp": {"ssh_from": ["203.0.113.0/24"], "project": "my-project", "spot": True},
    "ssh": {"head": "gpu1", "worker": ["gpu2", "gpu3"], "ssh_user": "me", "ssh_key": "~/.ssh/lab", "gpus": 2},
}


def example(provider):
    return render(launch_options(provider, **OPTIONS[provider]), f"{provider}.yaml", f"~/{provider}.install")


if __name__ == "__main__":
    for name in OPTIONS:
        (FOLDER / f"{name}.yaml").write_text(example(name))
