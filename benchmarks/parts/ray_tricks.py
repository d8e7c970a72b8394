"""What cutting down a run's own Ray saves, and what telling its workers to collect garbage rarely saves."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.bench import FROZEN, SPACE, Bench
from benchmarks.figures import Figure
from benchmarks.processes import run_python

_RUN = """
from contextlib import nullcontext
from search.garbage import collect_rarely
collect_rarely()
from search.on_ray import lean_ray
{undo}
from search.cli import main
main()
"""
_UNDO = {
    "": "",
    "`lean_ray`": "lean_ray.lean_start = lambda _: nullcontext(); "
    "lean_ray.SYSTEM_CONFIG = {k: v for k, v in lean_ray.SYSTEM_CONFIG.items() if 'preload' in k}",
    "`preload`": "del lean_ray.SYSTEM_CONFIG['preload_python_modules']",
}
_WORTH_KEEPING = 0.05


def measure(bench: Bench) -> Iterator[Figure]:
    bench.warm_cache()
    _, _, *arguments = bench.study(
        FROZEN, tune=SPACE, search={"trials": bench.sizes.trials}, seeds=4
    ).arguments
    # Ray reads this as it is imported, and would otherwise look for the machine's public address.
    environment = bench.environment | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    seconds: dict[str, list[float]] = {trick: [] for trick in _UNDO}
    for _ in range(1 if bench.quick else 3):
        for trick, undo in _UNDO.items():
            shutil.rmtree(Path(str(arguments[arguments.index("--out") + 1])))
            seconds[trick].append(run_python(["-c", _RUN.format(undo=undo), *arguments], environment).seconds)
    ours = seconds.pop("")
    for trick, plain in seconds.items():
        saved = median(1 - own / other for own, other in zip(ours, plain, strict=True))
        how = (
            f"{bench.sizes.trials} trials of the masked-language head on cached features, in turns: "
            + " against ".join(", ".join(f"{each:.1f}" for each in side) for side in (ours, plain))
        )
        yield Figure(
            trick, f"saves {saved:.1%}", f"{_WORTH_KEEPING:.0%}", saved >= _WORTH_KEEPING, f"{how} s."
        )
