"""How long a run takes to end its first trial."""

import time
from collections.abc import Iterator
from statistics import median

from benchmarks.bench import MLP, Bench
from benchmarks.figures import Figure
from benchmarks.processes import run_python
from search.store.results import Results


def measure(bench: Bench) -> Iterator[Figure]:
    bench.warm_cache()
    arguments = bench.study(MLP, seeds=4).arguments
    at, seconds = arguments.index("--out") + 1, []
    for turn in range(1 if bench.quick else 5):
        arguments[at] = bench.scratch / f"start-{turn}"
        start = time.time()
        run_python(arguments, bench.environment)
        seconds.append(min(Results(str(arguments[at])).trials["ended"].to_pylist()) - start)
    how = f"`mlp` on cached features, with Ray. The median of {', '.join(f'{s:.1f}' for s in seconds)} s."
    yield Figure("from the command to the end of its first trial", f"{median(seconds):.1f} s", how=how)
