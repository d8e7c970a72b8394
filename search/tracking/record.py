"""What `on_record` is given, the kind of callback that can catch up, and what is said when one fails."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

STAGES = ("tune", "final")
_LONGEST_CAUSE = 700


@dataclass(frozen=True, kw_only=True)
class TrialRecord:
    """A trial that has ended, and whose result is stored."""

    key: str
    """Names this attempt at the trial. A failed trial that runs again keeps its id, and gets a new key."""
    trial_id: str
    study: str
    data_fingerprint: str
    """That of its data set, which changes with the rows and with how they are read."""
    cell: str
    """The name of its combination of compared values, such as `method=mlp, shots=5`."""
    axes: Mapping[str, Any]
    """Those values."""
    stage: Literal["tune", "final"]
    number: int
    """A tuning trial's number. For a final trial the winner's, or -1 with no tuning."""
    repeat: int
    seed: int
    status: Literal["ok", "pruned", "failed"]
    error: str | None
    settings: Mapping[str, Any]
    """Every setting that it read, tuned or not."""
    curves: Sequence[Mapping[str, float]]
    """For each epoch: `epoch`, `loss`, each `loss_<term>` and, if it was scored, each `val_<metric>`."""
    validation: Mapping[str, float]
    """Each metric on the trial's validation rows."""
    test: Mapping[str, float]
    """Each metric on the test rows. Only final trials have them."""
    further_tests: Mapping[str, Mapping[str, float]]
    """The same for each set under `data.tests`, by its name."""
    whole_validation: Mapping[str, float]
    """In place of `test` when the data has no test split: each metric on the whole validation split."""
    seconds: float
    ended: float
    """Seconds since 1970, UTC."""

    @property
    def scores(self) -> dict[str, float]:
        """All of them, under names such as `val_accuracy` and `test_accuracy`."""
        splits = {"val": self.validation, "whole_val": self.whole_validation, "test": self.test}
        splits |= {f"test_{name}": scores for name, scores in self.further_tests.items()}
        return {f"{split}_{name}": score for split, own in splits.items() for name, score in own.items()}


class Tracker(ABC):
    """A callback that can say which trials it holds. It is given the study's other trials, old and new."""

    @abstractmethod
    def logged(self) -> Iterable[str]:
        """The `key` of each record that it holds whole. A run asks once, before its first call."""

    @abstractmethod
    def __call__(self, record: TrialRecord) -> None:
        """Log the trial, or raise."""

    def stages(self) -> Collection[str]:
        """It is given only trials of these."""
        return STAGES

    def where(self) -> str:
        """Where the trials are to be seen, for the line that ends a run."""
        return ""


class TrackerError(Exception):
    """Its message gives the whole cause."""


def cause_of(error: BaseException) -> str:
    """One line. A client's message may quote its server's address, with the password in it."""
    text = str(error) if isinstance(error, TrackerError) else f"{type(error).__name__}: {error}"
    return " ".join(without_password(text).split())[:_LONGEST_CAUSE]


def without_password(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)
