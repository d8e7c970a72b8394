"""How often a study has a false verdict, and how much it decides.

python -m benchmarks.verdicts [--sets 200] [--only KIND ...] [--rows N ...] [--rivals N ...] [--whole]
"""

import argparse
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import search
from benchmarks.verdicts import reader
from benchmarks.verdicts.cases import Case, cases
from benchmarks.verdicts.running import Runner


class Outcome(NamedTuple):
    has_false: bool
    decided: float
    """The share of its comparisons."""
    at_once: float
    """The share that its first round decided."""
    repeats: float


def write_rows(file: Path, rows: int, seed: int) -> Path:
    texts, labels = reader.draw(rows, seed)
    pq.write_table(pa.table({"text": texts, "label": np.array(["no", "yes"])[labels]}), file)
    return file


def on_one_set(chosen: Sequence[Case], whole: bool, seed: int) -> list[Outcome]:
    found, runner = [], Runner()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = {n: write_rows(folder / f"{n}.parquet", n, seed) for n in {case.rows for case in chosen}}
        for number, case in enumerate(chosen):
            study, out = case.study(files[case.rows], seed), folder / str(number)
            table = (
                search.run(study, out, workers=0, progress=False).table if whole else runner.run(study, out)
            )
            assert table is not None
            _, *rivals = table.analysis.estimates[study["metric"]].values()
            decided = np.array([each.verdict != "unclear" for each in rivals])
            repeats = np.array([each.pairs for each in rivals])
            is_first = repeats == table.analysis.sweep.cells[0].data.folds
            has_false = any(case.is_false(each.diff.verdict) for each in rivals)
            found.append(Outcome(has_false, decided.mean(), (decided & is_first).mean(), repeats.mean()))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sets", type=int, default=200, help="data sets for each case")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    parser.add_argument("--only", nargs="+", metavar="KIND")
    parser.add_argument("--rows", nargs="+", type=int)
    parser.add_argument("--rivals", nargs="+", type=int)
    parser.add_argument("--whole", action="store_true", help="through `episweep.run`, which is far slower")
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    wanted = {"kind": options.only, "rows": options.rows, "rivals": options.rivals}
    chosen = [c for c in cases() if all(not some or getattr(c, n) in some for n, some in wanted.items())]
    print("| case | rows | shots | rivals | design | any false | decided | in the first round | repeats |")
    print("| --- | ---: | ---: | ---: | --- | ---: | ---: | ---: | ---: |")
    seeds = range(options.first, options.first + options.sets)
    with ProcessPoolExecutor(options.processes) as pool:
        for rows in sorted({case.rows for case in chosen}):
            some = [case for case in chosen if case.rows == rows]
            means = np.mean(list(pool.map(partial(on_one_set, some, options.whole), seeds)), axis=0)
            for case, (false, decided, at_once, repeats) in zip(some, means, strict=True):
                rounds = f"{at_once:.0%} | {repeats:.0f}" if case.decides else " | "
                print(
                    f"| {case.kind} | {rows:,} | {case.shots} | {case.rivals} | "
                    f"{'decide' if case.decides else 'seeds'} | {false:.1%} | {decided:.0%} | {rounds} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
