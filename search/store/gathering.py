"""Stores what travels with the records, many trials to a file."""

import time
from collections.abc import Sequence
from contextlib import suppress

from cluster.storage import Folder
from search.store.records import Record
from search.store.sensitivity import write_sensitivities
from search.store.validated import numbers_in, write_validated

_SECONDS, _NUMBERS = 30.0, 2**22
"""They are gathered for so long, or up to so many, before they make a file."""


class Gatherer:
    """For one thread at a time. What a kill loses costs only time."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._waiting: list[Record] = []
        self._numbers, self._written = 0, time.monotonic()

    def add(self, records: Sequence[Record]) -> None:
        self._waiting += records
        self._numbers += sum(numbers_in(each.validated) for each in records if each.validated)
        if self._numbers > _NUMBERS or time.monotonic() - self._written > _SECONDS:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting, self._numbers, self._written = self._waiting, [], 0, time.monotonic()
        validated = {(each.trial_id, each.ended): each.validated for each in waiting if each.validated}
        sensitivities = {
            (each.trial_id, each.ended, "test", metric): found
            for each in waiting
            for metric, found in each.sensitivities.items()
        }
        with suppress(OSError):
            if validated:
                write_validated(self._folder, validated)
            if sensitivities:
                write_sensitivities(self._folder, sensitivities)
