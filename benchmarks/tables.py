"""Time and peak memory of `episweep table`, by the number of trials.

    python -m benchmarks.tables [--trials 10000 100000]

Each table is made by the command in a fresh process, so its figures include Python's start and the imports.
A cell has 14 tuning trials and 6 final ones, with learning curves. It exits with 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from multiprocessing import get_context
from pathlib import Path

from benchmarks.processes import usage_of

TARGETS = {10_000: (3, 1000), 100_000: (20, 1000)}
"""The most seconds and megabytes, by trials."""
OPTIONS = ("", "--format csv", "--columns shots --format latex")
TUNING_TRIALS, SEEDS, EPOCHS, TEST_ROWS = 14, 6, 10, 2000
SHOTS, METHODS = [5, 10, 20, 50, 100], ["prompt", "tml", "tara", "tara_tml", "probe"]

TABLE = """
import sys
from search.cli import main
try:
    main()
finally:
    assert not {"torch", "ray"} & set(sys.modules), "the table imported torch or Ray"
"""


def write(path: Path, trials: int) -> int:
    """An output folder of about this many trials. Returns their number."""
    import numpy as np

    from models import SCORES
    from models.targets import ONE_CLASS
    from tests.synthetic import LR, Scored, Trial, build

    rng, names = np.random.default_rng(0), list(filter(ONE_CLASS.has, SCORES))

    def score(trial: Trial) -> Scored:
        values = rng.normal(0.5 + trial.cell % len(METHODS) / 50, 0.02, len(names) + EPOCHS).tolist()
        curves = [{"epoch": epoch, "loss": values[-epoch]} for epoch in range(1, EPOCHS + 1)]
        return Scored(dict(zip(names, values, strict=False)), curves=curves)

    each = len(SHOTS) * len(METHODS) * (TUNING_TRIALS + SEEDS)
    variants = [f"v{number}" for number in range(max(trials // each, 1))]
    fixed = {f"setting_{number}": number / 7 for number in range(25)}
    design = {"space": LR, "trials": TUNING_TRIALS, "seeds": SEEDS, "rows": TEST_ROWS, "fixed": fixed}
    axes = {"variant": variants, "shots": SHOTS, "method": METHODS}
    build(path, axes, score, index=True, baseline={"method": "prompt"}, **design)
    return len(variants) * each


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, nargs="+", default=list(TARGETS))
    print("| trials | options | time (s) | CPU (s) | peak memory (MB) | target |")
    print("| ---: | --- | ---: | ---: | ---: | --- |")
    missed = False
    for wanted in parser.parse_args().trials:
        with tempfile.TemporaryDirectory() as folder:
            # A child starts from its parent's peak memory, so this process must stay small.
            with get_context("spawn").Pool(1) as pool:
                trials = pool.apply(write, (Path(folder), wanted))
            for options in OPTIONS:
                seconds, cpu, memory = usage_of(TABLE, "table", folder, *options.split())
                verdict = ""
                if trials in TARGETS:
                    most_seconds, most_memory = TARGETS[trials]
                    met = seconds < most_seconds and memory < most_memory
                    verdict = f"{most_seconds} s, {most_memory:,} MB: {'met' if met else 'missed'}"
                    missed |= not met
                figures = f"{seconds:.1f} | {cpu:.1f} | {memory:.0f}"
                print(f"| {trials:,} | {options or 'none'} | {figures} | {verdict} |", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
