"""How long `status` and `plan` take on a large study that was killed before it could end."""

import json
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.bench import FROZEN, SPACE, Bench
from benchmarks.figures import Figure
from benchmarks.processes import run_python
from cluster.storage import Folder
from search.store import schema
from search.store.index import IndexKeeper
from search.store.manifest import write_manifest
from search.store.records import Record, read_records, write_records
from search.store.results import Results

_TINY = FROZEN | {"lm_head": "words", "epochs": 1, "batch_size": 64}
_TRIALS, _QUICK_TRIALS = 20_000, 70
_TURNS = 3


def measure(bench: Bench) -> Iterator[Figure]:
    trials = _QUICK_TRIALS if bench.quick else _TRIALS
    search = {"trials": trials, "sampler": "random", "generation": 64}
    arguments = bench.study(_TINY, workers=0, tune=SPACE, search=search, seeds=1).arguments
    file, out = arguments[arguments.index("run") + 1], Path(str(arguments[arguments.index("--out") + 1]))
    indexing = _leave_as_if_killed(out)

    def timed(*command: object) -> tuple[float, dict]:
        runs = [
            run_python(["-m", "search", *command, "--format", "json"], bench.environment)
            for _ in range(_TURNS)
        ]
        return median(ran.seconds for ran in runs), json.loads(runs[0].stdout)

    what = f"on {trials:,} trials in as many files, killed in mid-run"
    seconds, status = timed("status", out)
    how = (
        f"The median of {_TURNS} new processes; it counts {status['ok']:,} as ended. "
        f"Keeping the index took the run {1000 * indexing / trials:.1f} ms a file."
    )
    yield Figure(f"`status` {what}", f"{seconds:.1f} s", "under 2 s", seconds < 2, how)
    (seconds, plan), (fresh, _) = timed("plan", file, "--out", out), timed("plan", file)
    how = f"It counts {plan['done']:,} as done. With no output to read it takes {fresh:.1f} s."
    yield Figure(f"`plan` {what}", f"{seconds:.1f} s", how=how)


def _leave_as_if_killed(out: Path) -> float:
    """Stores the tuning's records again, one to a file, as a run would. Gives the seconds of indexing."""
    folder = Folder(out)
    manifest, records = Results(folder).manifest, read_records(folder).drop_columns("file").to_pylist()
    shutil.rmtree(out / schema.RECORDS)
    folder.delete(schema.INDEX)
    keeper, seconds = IndexKeeper(folder), 0.0
    for row in records:
        if row["stage"] == "tune":
            name, start = write_records(folder, [Record(**row)]), time.perf_counter()
            keeper.update([name])
            seconds += time.perf_counter() - start
    write_manifest(folder, manifest.model_copy(update={"state": "running"}))
    return seconds
