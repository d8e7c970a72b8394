"""Peak memory while every worker trains a whole encoder."""

from collections.abc import Iterator

from benchmarks.bench import FINE_TUNED, WORKERS, Bench
from benchmarks.figures import Figure, estimate


def measure(bench: Bench) -> Iterator[Figure]:
    study = bench.study(FINE_TUNED | {"epochs": 1}, watch=True, seeds=WORKERS)
    what, peak = f"{WORKERS} workers fine-tuning", study.ran.peak_bytes / 1e9
    how = f"PSS of the driver, Ray and the workers, read each second; batches of {FINE_TUNED['batch_size']}."
    yield Figure(f"{what}: peak memory", f"{peak:.1f} GB", "under 8 GB", peak < 8, how)
    yield estimate(what, study.planned_seconds, study.ran.seconds)
