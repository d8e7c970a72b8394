"""What a search itself costs: a function that returns at once, against Ray Tune."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.baselines import bowl
from benchmarks.bench import SPACE, WORKERS, Bench
from benchmarks.figures import Figure, speed_up
from benchmarks.processes import run_python
from search.store.results import Results


def measure(bench: Bench) -> Iterator[Figure]:
    trials, folder = bench.sizes.tiny_trials[0], Path(tempfile.mkdtemp(dir=bench.scratch))
    study = {"fixed": {"method": f"{bowl.__file__}:train"}, "metric": {"name": "loss", "goal": "minimize"}}
    (folder / "study.yaml").write_text(json.dumps(study | {"tune": SPACE, "search": {"trials": trials}}))
    run = ["-m", "search", "run", folder / "study.yaml", "--out", folder / "out", "--workers", WORKERS]
    ours = run_python([*run, "--gpus-per-trial", 0], bench.environment)
    theirs = run_python(["-m", "benchmarks.baselines.tune_function", trials, WORKERS, json.dumps(SPACE)], {})
    own = Results(folder / "out").scores("validation", "loss@min").drop_null().to_pylist()
    rival = json.loads(theirs.stdout.splitlines()[-1])
    assert len(own) == len(rival) == trials
    what = f"{trials:,} trials of a function that returns at once, against Ray Tune with OptunaSearch"
    how = (
        "Whole processes, each with the start of its Ray; TPE on two ranges; Tune reuses its actors and "
        f"writes no logs. The best losses are {min(own):.1g} and {min(rival):.1g}."
    )
    yield speed_up(what, ours.seconds, theirs.seconds, 2, how)
