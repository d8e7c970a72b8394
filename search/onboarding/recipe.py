"""What the study that `episweep init` writes compares."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from data_prep.loading import Summary
from data_prep.names import number_in
from data_prep.numbers import is_named_as_measured


class Encoders(NamedTuple):
    """One of each family. Neither wins on every kind of text."""

    sentence: str
    masked: str


ENGLISH = Encoders("sentence-transformers/all-mpnet-base-v2", "FacebookAI/roberta-base")
MULTILINGUAL = Encoders(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "FacebookAI/xlm-roberta-base"
)
TEMPLATE = "{text} This is about {mask}."
PAIR_TEMPLATE = "{text} {pair} This is about {mask}."
PENALTIES, PENALTIES_OF_NUMBERS = (10, 100, 1000), (100, 1000, 10000)
VALIDATION_ROWS = 500
SEEDS = 2
MARGIN, MOST_REPEATS = 0.02, 40
METRICS = {
    "classes": ("weighted_f1", "accuracy, mcc, auroc, nll"),
    "several_labels": ("macro_f1", "accuracy, mcc, auroc, nll"),
    "ordinal": ("mae", "kappa, spearman, accuracy"),
    "number": ("mae", "rmse, pearson, spearman"),
}
"""For each target, the study's metric and some others."""
FEWEST_TEST_ROWS = 200
"""On fewer test rows, an accuracy is uncertain by more than ±0.06."""

_MARGIN_IN_DEVIATIONS = 0.05
_SHOTS = (5, 20, 100)
_MOST_TRAINING_ROWS = 5000
_UNLABELLED_A_CLASS, _UNLABELLED_RANGE = 100, (2000, 20_000)
_JUDGED_CHARACTERS, _ENGLISH_SHARE = 50, 0.85
"""Texts are joined until they are this long, since a few words do not show their language."""


def _class_sizes(summary: Summary) -> list[int]:
    return [count for name, count in summary.splits["train"].items() if name not in summary.unknown]


def shots(summary: Summary) -> list[int | str]:
    """Counts that most classes can fill with rows to spare, so that seeds differ; `all` if that is cheap."""
    counts = _class_sizes(summary)
    affordable = [n for n in _SHOTS if n == _SHOTS[0] or n * len(counts) <= _MOST_TRAINING_ROWS]
    chosen: list[int | str] = [n for n in affordable if 1.5 * n <= median(counts)]
    return [*chosen, "all"] if sum(counts) <= _MOST_TRAINING_ROWS or not chosen else chosen


def margin(summary: Summary) -> float:
    """For an error, a round share of the labels' standard deviation."""
    return float(f"{_MARGIN_IN_DEVIATIONS * summary.spread:.1g}") or MARGIN


def are_numbered(summary: Summary) -> bool:
    return (
        summary.target == "classes"
        and len(summary.classes) > 2
        and None not in map(number_in, summary.classes)
    )


def are_ratings(summary: Summary) -> bool:
    """Numbers that no list of ids has, or that stand under a name such as `stars`."""
    if not are_numbered(summary):
        return False
    are_ids = all(name.removesuffix(".0").isdecimal() or name == "-1" for name in summary.classes)
    return not are_ids or is_named_as_measured(summary.label)


def pool_size(summary: Summary) -> int:
    least, most = _UNLABELLED_RANGE
    return min(max(_UNLABELLED_A_CLASS * len(_class_sizes(summary)), least), most)


def _tested(summary: Summary) -> dict[str, int]:
    return summary.splits.get("test") or summary.splits["validation"]


def has_tiny_test_split(summary: Summary) -> bool:
    rows = summary.sizes.get("test") or summary.sizes["validation"]
    return rows - sum(_tested(summary)[name] for name in summary.unknown) < FEWEST_TEST_ROWS


def tests_unknown_rows(summary: Summary) -> bool:
    """In every fold. The summary shows only the first, and another may have a row less."""
    return any(_tested(summary)[name] > (summary.folds > 1) for name in summary.unknown)


def is_english(texts: Sequence[str]) -> bool:
    import py3langid

    passages = [""]
    for text in texts:
        if len(passages[-1]) >= _JUDGED_CHARACTERS:
            passages.append("")
        passages[-1] += f" {text[:1000]}"
    english = sum(py3langid.classify(passage)[0] == "en" for passage in passages)
    return bool(english >= _ENGLISH_SHARE * len(passages))
