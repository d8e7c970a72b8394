"""How busy the sound GPUs of a box stay, when others are full, broken, exclusive or tiny.

The driver and Ray are real. NVML is the tests' stand-in, and trials sleep.
"""

from collections import defaultdict
from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.figures import Figure
from benchmarks.processes import run_python
from tests.search import gpu_box

_LEAST_BUSY = 0.9


def measure(bench: Bench) -> Iterator[Figure]:
    folder = bench.scratch / "box"
    folder.mkdir()
    box, (seeds, seconds) = gpu_box.troubled(folder), (2, 0.1) if bench.quick else (32, 2.0)
    run = ["-m", "search", "run", gpu_box.study(folder, seconds, seeds), "--out", folder / "out"]
    with gpu_box.once(lambda: len(box.ran()) > 4 * seeds, lambda: box.change(gpu_box.FILLS, used=39.5e9)):
        # It raises if a trial fails.
        run_python([*run, "--gpus-per-trial", 1 if bench.quick else 0.5], box.environment)
    trials = defaultdict(list)
    for gpu, process, start, end in box.ran():
        trials[gpu, process].append((start, end))
    last_start = max(start for *_, start, _ in box.ran())
    shares = [
        sum(min(end, last_start) - start for start, end in own) / max(last_start - own[0][0], 1e-9)
        for (gpu, _), own in trials.items()
        if gpu in gpu_box.GOOD
    ]
    how = (
        f"{len(box.ran())} of {11 * seeds} trials of {seconds:g} s passed. The least of {len(shares)} "
        "workers on four sound GPUs, each from its first trial until no trial is left to start."
    )
    least = min(shares, default=0.0)
    yield Figure("the sound GPUs of a troubled box", f"{least:.1%} busy", "90%", least >= _LEAST_BUSY, how)
