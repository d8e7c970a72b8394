"""Runs a Python module in a process of its own, and measures it."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_REPOSITORY = Path(__file__).parents[1]
_WATCH_EVERY = 1.0
"""Seconds. Reading a large process's memory map takes time from the work that is measured."""


@dataclass(frozen=True)
class Ran:
    seconds: float
    stdout: str
    stderr: str
    peak_bytes: int
    """The most that it and its descendants held at once, if that was watched."""


def run_python(arguments: Sequence[object], environment: Mapping[str, str], *, watch: bool = False) -> Ran:
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start, peak = time.perf_counter(), 0
        with subprocess.Popen(
            command, stdout=out, stderr=err, cwd=_REPOSITORY, env={**os.environ, **environment}
        ) as process:
            while watch and process.poll() is None:
                peak = max(peak, tree_bytes(process.pid))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_WATCH_EVERY)
        seconds = time.perf_counter() - start
        out.seek(0)
        err.seek(0)
        ran = Ran(seconds, out.read(), err.read(), peak)
    if process.returncode:
        raise RuntimeError(f"{' '.join(command)} ended with {process.returncode}:\n{ran.stderr[-3000:]}")
    return ran


def usage_of(script: str, *arguments: object) -> tuple[float, float, float]:
    """Of a script that starts no other process: seconds on the clock, seconds of CPU, and peak MB."""
    command, start = [sys.executable, "-c", script, *map(str, arguments)], time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"the run on {' '.join(command[3:])} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e6


def tree_bytes(pid: int) -> int:
    """Summed PSS, which counts a shared page once. Where there is no PSS, summed RSS."""
    total, root = 0, psutil.Process(pid)
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.rss)
    return total
