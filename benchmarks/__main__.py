"""Measures episweep against its speed and memory targets, and prints the figures as Markdown.

Run it on an idle machine. `finetuning`, `precision`, `agreement`, `flops`, `tricks`, `many_rows` and
`launches` need no Ray. CUDA is used when there is one.
`tricks` and `ray_tricks` run only if `--only` names them.
A missed target is marked in the table. The exit status is 1 if a part fails.
"""

import argparse
import platform
import shlex
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path

import psutil
import torch

from benchmarks.bench import WORKERS, Bench
from benchmarks.figures import Figure, markdown
from search.garbage import keep_freed_memory
from search.placement.machines import this_machine

PARTS = (
    "frozen",
    "finetuning",
    "precision",
    "agreement",
    "flops",
    "tricks",
    "ray_tricks",
    "overhead",
    "function",
    "start",
    "troubled_box",
    "scaling",
    "dispatch",
    "killed",
    "memory",
    "many_rows",
)
# The tricks are checked when one is added or doubted. They say nothing of what a user gets.
USUAL = [name for name in PARTS if not name.endswith("tricks")]
# These print tables of their own. Each has its arguments for a whole run and for a quick one.
PROGRAMS = {
    "launches": ([], ["--quick"]),
    "loading": ([], ["--rows", "1000", "--formats", "csv"]),
    "tables": ([], ["--trials", "200"]),
}


def hardware() -> str:
    processor = platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line.partition(": ")[2] for line in lines if line.startswith("model name"))
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    libraries = ", ".join(f"{n} {metadata.version(n)}" for n in ("torch", "transformers", "ray", "optuna"))
    return (
        f"{processor}, {this_machine().cpus:g} cores, {psutil.virtual_memory().total / 1e9:.0f} GB, {gpu}; "
        f"{platform.system()}, Python {platform.python_version()}, {libraries}"
    )


def measure(bench: Bench, names: list[str]) -> tuple[list[Figure], bool]:
    """The figures, and whether a part failed. One that fails costs no other its figures."""
    figures, failed = [], False
    for name in names:
        print(f"Measuring {name}", file=sys.stderr)
        try:
            for figure in import_module(f"benchmarks.parts.{name}").measure(bench):
                print(f"  {figure.what}: {figure.measured}", file=sys.stderr)
                figures.append(figure)
        except Exception:
            traceback.print_exc()
            figures.append(Figure(name, "failed to run", met=False))
            failed = True
    return figures, failed


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, metavar="DIR", help="a folder that holds emotion/"
    )
    parser.add_argument("--only", nargs="+", choices=[*PARTS, *PROGRAMS], default=[*USUAL, *PROGRAMS])
    parser.add_argument("--encoder", default="FacebookAI/roberta-base", help="a hub name or a folder")
    parser.add_argument("--quick", action="store_true", help="a smoke test, whose figures mean nothing")
    options = parser.parse_args()
    if not (options.data / "emotion").is_dir():
        parser.error(f"{options.data} has no folder emotion/ with the Emotion data set")

    print(f"`python -m benchmarks {shlex.join(sys.argv[1:])}`\n\nHardware: {hardware()}.\n", flush=True)
    keep_freed_memory()  # As a study's workers do.
    failed = False
    if names := [name for name in PARTS if name in options.only]:
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(options.data.absolute(), options.encoder, options.quick, Path(scratch))
            figures, failed = measure(bench, names)
        print(
            f"{options.encoder} on a sample of Emotion. Studies and scripts have {WORKERS} workers of one "
            f"thread. Threads elsewhere: {torch.get_num_threads()}. episweep's figure comes first.\n"
        )
        print(markdown(figures))
    for name, (whole, quick) in PROGRAMS.items():
        if name in options.only:
            print(f"\n## {name.capitalize()}\n", flush=True)
            command = [sys.executable, "-m", f"benchmarks.{name}", *(quick if options.quick else whole)]
            failed |= subprocess.run(command, check=False).returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
