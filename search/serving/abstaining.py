"""The confidence below which an exported model gives no answer."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from search.errors import StudyError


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
