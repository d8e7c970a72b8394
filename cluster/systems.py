"""The operating systems that episweep runs on."""

import sys

from cluster.errors import ClusterError


def refuse_windows(what: str) -> None:
    """Trials need POSIX signals, and Ray's launcher needs a POSIX shell and rsync."""
    if sys.platform == "win32":
        raise ClusterError(f"{what} needs Linux or macOS. On Windows, install and run episweep inside WSL 2")
