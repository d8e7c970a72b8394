"""The confidence below which an exported model gives no answer."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import models
from data_prep.types import Dataset
from search.errors import StudyError
from search.serving.inputs import answers_on
from search.store import schema
from search.store.predictions import Answers


@dataclass(frozen=True)
class Answered:
    """What a threshold does to some labelled rows. An answer on a row of an unknown class is wrong."""

    rows: int
    coverage: float
    """The share of the rows that get an answer."""
    precision: float | None
    """The share of those answers that are right. None if there are none."""

    @classmethod
    def of(cls, confidence: NDArray[np.floating], right: NDArray[np.bool_], threshold: float) -> "Answered":
        kept = right[confidence.astype(float) >= threshold]
        return cls(len(right), len(kept) / len(right), float(kept.mean()) if len(kept) else None)

    def __str__(self) -> str:
        share = "" if self.precision is None else f", with precision {self.precision:.3f}"
        return f"answers {self.coverage:.1%} of {self.rows:,} rows{share}"


def check_precision(precision: float) -> None:
    if not 0 < precision < 1:
        hint = f"; for {precision:g}%, write {precision / 100:g}" if 1 < precision < 100 else ""
        raise StudyError(f"--precision must be above 0 and below 1, not {precision:g}{hint}")


def lowest_threshold(confidence: NDArray[np.floating], right: NDArray[np.bool_], precision: float) -> float:
    """The one that answers the most rows while their precision, less a standard error, is at least this.

    That is Wilson's bound at z = 1. With no such margin, new texts would fall short half of the time.
    """
    order = np.argsort(-confidence, kind="stable")
    confidence, hits, answered = confidence[order], np.cumsum(right[order]), np.arange(1, len(order) + 1)
    bounds = (hits + 0.5 - np.sqrt(hits * (answered - hits) / answered + 0.25)) / (answered + 1)
    # A threshold cannot part rows of equal confidence.
    bounds[np.flatnonzero(np.diff(confidence) == 0)] = 0
    reaching = np.flatnonzero(bounds >= precision)
    if not len(reaching):
        raise StudyError(
            f"no threshold gives a precision of {precision:g} on the {len(order):,} validation rows: the "
            f"most that they vouch for is {np.floor(1000 * bounds.max()) / 1000:g}. Ask for that or less, or "
            "give the study more shots or validation rows"
        )
    last = reaching[-1]
    # Halfway to the next row, so that rounding on another machine does not move the last one across.
    return float(confidence[last : last + 2].mean(dtype=float)) if last + 1 < len(order) else 0.0


def choose_threshold(
    folder: Path, dataset: Dataset, precision: float, stored: pa.Table | None
) -> tuple[float, dict[str, Answered]]:
    """The threshold, chosen on the whole validation split. Test rows only show how it does."""
    known, unknown = dataset.validation, dataset.unknown_validation
    texts = pa.concat_arrays([split.texts for split in (known, unknown) if split])
    found = answers_on(models.load_model(folder, trust_code=True), texts)
    labels = np.append(known.labels, np.full(len(texts) - len(known), schema.UNKNOWN))
    judged = {"validation": (found.probabilities.max(1), found.prediction == labels)}
    threshold = lowest_threshold(*judged["validation"], precision)
    if stored is not None and dataset.test is not None:
        tested = Answers(stored).scored()
        judged["test"] = tested.confidence.astype(np.float32), tested.right
    return threshold, {split: Answered.of(*own, threshold) for split, own in judged.items()}


def about_threshold(dataset: Dataset) -> str:
    labels = len(dataset.validation) + len(dataset.unknown_validation or ())
    note = f"The threshold was chosen on all {labels:,} labelled validation rows, whatever the trial read."
    if dataset.unknown_test and not dataset.unknown_validation:
        note += " None is of an unknown class, so it makes no allowance for such texts."
    return note
