"""Whether time a trial and memory stay flat as a study of tiny trials grows."""

from collections.abc import Iterator

from benchmarks.bench import FROZEN, SPACE, Bench
from benchmarks.figures import Figure, estimate, pace

_TINY = FROZEN | {"lm_head": "words", "epochs": 1, "batch_size": 64}


def measure(bench: Bench) -> Iterator[Figure]:
    bench.warm_cache()
    few, many = bench.sizes.tiny_trials
    small, large = (
        bench.study(_TINY, watch=True, tune=SPACE, search={"trials": trials}, seeds=1)
        for trials in (few, many)
    )
    what = f"{many:,} tiny trials against {few:,}"
    change = pace(large.trials) / pace(small.trials) - 1
    how = (
        f"{1000 * pace(large.trials):.1f} ms against {1000 * pace(small.trials):.1f} ms after start-up; "
        f"{large.ran.seconds:.0f} s and {small.ran.seconds:.0f} s in all. One cell, tuned by TPE."
    )
    yield Figure(f"{what}: time a trial", f"{change:+.0%}", "at most +20%", change <= 0.2, how)
    growth = large.ran.peak_bytes / small.ran.peak_bytes - 1
    how = f"{large.ran.peak_bytes / 1e9:.2f} GB against {small.ran.peak_bytes / 1e9:.2f} GB, all processes."
    yield Figure(f"{what}: peak memory", f"{growth:+.0%}", "flat: at most +10%", growth <= 0.1, how)
    yield estimate(f"{many:,} tiny trials", large.planned_seconds, large.ran.seconds)
