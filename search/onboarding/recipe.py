"""What the study that `episweep init` writes compares."""

from statistics import median

from data_prep.summary import Summary

ENCODER = "FacebookAI/roberta-base"
TRAIN = "head"
METHODS = ("zero_shot", "probe", "blend")
BASELINE = "probe"
TEMPLATE = "{text} This is about {mask}."
PENALTIES = (10, 100, 1000)
TUNE_ON = "nll"
"""For these methods and penalties, the winner of benchmarks/tuning_luck.py."""
SEEDS = 2
MARGIN, MOST_REPEATS = 0.02, 12
METRIC = "weighted_f1"

_SHOTS = (5, 20, 100)
_MOST_TRAINING_ROWS = 5000


def shots(summary: Summary) -> list[int | str]:
    """Counts that most classes can fill with rows to spare, so that seeds differ; `all` if that is cheap."""
    counts = list(summary.splits["train"].values())
    affordable = [n for n in _SHOTS if n == _SHOTS[0] or n * len(counts) <= _MOST_TRAINING_ROWS]
    chosen: list[int | str] = [n for n in affordable if 1.5 * n <= median(counts)]
    return [*chosen, "all"] if sum(counts) <= _MOST_TRAINING_ROWS or not chosen else chosen
