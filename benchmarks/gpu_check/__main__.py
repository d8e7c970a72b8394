"""Runs all that needs a real GPU, in under 10 minutes, and writes one JSON file.

It needs no network, no Ray and no install. Each part has a process and a deadline of its own, so one that
crashes, hangs or lacks a library costs the others nothing. A missed target of speed is marked in the file.
The file is written after each part, and has the status `unfinished` until the last. The exit status is 1
if a part fails.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.figures import Figure, markdown
from benchmarks.gpu_check.parts import PARTS, Setup, run_part

_STAND_IN_SLACK = 4
"""The tiny form takes about a minute, but must not fail on a busy machine."""


def check(setup: Setup, file: Path) -> dict[str, Any]:
    start = deadline = time.time()
    parts: dict[str, dict[str, Any]] = {}

    def written(status: str) -> dict[str, Any]:
        report = {"format": 1, "status": status, "seconds": round(time.time() - start, 1), "parts": parts}
        _write(report, file)
        return report

    for name, part in PARTS.items():
        # What a part leaves over goes to those after it.
        deadline += part.seconds * (_STAND_IN_SLACK if setup.stand_in else 1)
        print(f"Checking {name}", file=sys.stderr)
        parts[name] = run_part(name, setup, deadline)
        written("unfinished")
        if part.needed and parts[name]["status"] != "ok":
            break
    statuses = {part["status"] for part in parts.values()}
    return written(next(each for each in ("failed", "no GPU", "incomplete", "ok") if each in statuses))


def _write(report: dict[str, Any], file: Path) -> None:
    """Whenever the check is stopped, the file is whole."""
    draft = file.with_name(f"{file.name}.draft")
    draft.write_text(json.dumps(report, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    draft.replace(file)


def summary(report: dict[str, Any]) -> str:
    parts = report["parts"]
    if report["status"] == "no GPU":
        return f"There is no GPU, so nothing was checked: {parts['machine']['reason']}."
    figures = [Figure(**figure) for part in parts.values() for figure in part["figures"]]
    lines = (
        f"{name}: {part['status']} in {part['seconds']:.0f} s. {part['reason']}"
        for name, part in parts.items()
    )
    return "\n".join([markdown(figures), "", *(line.rstrip() for line in lines)])


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--to", type=Path, default=Path("out/gpu-check.json"), metavar="FILE")
    parser.add_argument("--data", type=Path, metavar="DIR", help="a folder that may hold emotion/")
    parser.add_argument(
        "--stand-in",
        action="store_true",
        help="a tiny form on the tests' second device, whose times mean nothing",
    )
    options = parser.parse_args()
    options.to.parent.mkdir(parents=True, exist_ok=True)
    # A part has a session of its own, which would outlive the check and keep the GPU.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    data = str(options.data.absolute()) if options.data else None
    with tempfile.TemporaryDirectory() as scratch:
        report = check(Setup(scratch, data, options.stand_in), options.to)
    print(f"{summary(report)}\nWrote {options.to}")
    # CI has every library and all the time that it needs, so there nothing may be left out.
    return int(report["status"] == "failed" or (report["status"] == "incomplete" and "CI" in os.environ))


if __name__ == "__main__":
    sys.exit(main())
