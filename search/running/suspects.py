"""Which nodes, or which GPUs, are to blame, and so get no jobs for a while. It does no input or output.

A broken one fails trials far quicker than a sound one runs them, so left alone it would drain the queue.
"""

import re
import time
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from search.store.records import Record

Site = TypeVar("Site")

_STRIKES = 2
"""Trials in a row that must fail on a site and pass on another. One could be chance."""
_MOST_TRIES = 3
"""On one site, for a trial that no other will take."""


@dataclass(frozen=True)
class Terms:
    pause: float
    """Seconds until a site is tried again. They double each time that it fails again."""
    tries_alone: int = 1
    """After so many a failure is believed, where there is no other site."""
    sites: int = 0
    """How many are known to exist, with or without workers."""
    remembers: bool = True
    """An error that was once a trial's own is believed from then on. CUDA's are too alike for that."""


class Suspects(Generic[Site]):
    def __init__(
        self,
        pending: Container[str],
        present: Callable[[], set[Site]],
        more_will_come: Callable[[], bool],
        terms: Terms,
    ) -> None:
        """`pending` holds the ids of the trials that have yet to end. `present` gives sites with workers."""
        self.aside: dict[Site, str] = {}
        """With the reason."""
        self.times_aside: Counter[Site] = Counter()
        """Since a trial last passed there."""
        self._pending = pending
        self._present = present
        self._more_will_come = more_will_come
        self._terms = terms
        self._until: dict[Site, float] = {}
        self._proven: set[tuple[Site, str]] = set()
        """A trial of this method has passed on this site, and none has been in doubt there since."""
        self._own_faults: set[tuple[str, str]] = set()
        """Methods, and kinds of error of theirs that turned out to be no site's."""
        self._doubted: dict[str, dict[Site, str]] = {}
        """For each trial that runs again to be sure: where it failed, and how."""
        self._tries: Counter[tuple[str, Site]] = Counter()
        self._strikes: Counter[Site] = Counter()

    def set_aside(self, site: Site, reason: str) -> None:
        if site not in self.aside:
            self.aside[site] = reason
            self._until[site] = time.monotonic() + self._terms.pause * 2 ** self.times_aside[site]
            self.times_aside[site] += 1

    def try_again(self) -> None:
        self.aside = {site: why for site, why in self.aside.items() if time.monotonic() < self._until[site]}

    def waiting(self) -> set[Site]:
        """Those with a failure in doubt get no job meanwhile. If that is all of them, those of the latest."""
        doubts = [set(sites) for trial, sites in self._doubted.items() if trial in self._pending]
        if not doubts:
            return set()
        doubted = set().union(*doubts)
        for sites in (doubted, doubts[-1]):
            if self._others_than(sites):
                return sites
        return doubted if self._more_will_come() else set()

    def passed(self, trial_id: str, method: str, site: Site) -> None:
        self._proven.add((site, method))
        self._strikes[site] = self.times_aside[site] = 0
        self._blame(self._doubted.pop(trial_id, {}), site)

    def doubt(self, trial_id: str, site: Site, error: str) -> None:
        self._doubted[trial_id] = self._doubted.pop(trial_id, {}) | {site: error}

    def believes(self, record: Record, method: str, site: Site) -> bool:
        """False for a failure that may be the site's: its trial must then run again, on another."""
        error, earlier = record.error or "", self._doubted.get(record.trial_id, {})
        fault = method, _kind(error)
        self._tries[record.trial_id, site] += 1
        tries = self._tries[record.trial_id, site]
        # A trial that timed out has no traceback.
        if not record.traceback or error.startswith(FloatingPointError.__name__) or fault in self._own_faults:
            return True
        has_others = self._others_than({site, *earlier})
        if any(_kind(words) == fault[1] for where, words in earlier.items() if where != site):
            if (site, method) in self._proven or not has_others:
                if self._terms.remembers:
                    self._own_faults.add(fault)
                return True
        elif tries >= (_MOST_TRIES if has_others or self._more_will_come() else self._terms.tries_alone):
            if (site, method) in self._proven or self._terms.sites <= len({site, *earlier, *self.aside}):
                return True
            self.set_aside(site, error.splitlines()[0])  # So that a worker is started on another.
        self._proven.discard((site, method))
        self.doubt(record.trial_id, site, error)
        return False

    def settle(self, trial_id: str) -> None:
        """Its failure has been believed."""
        self._doubted.pop(trial_id, None)

    def _others_than(self, sites: set[Site]) -> set[Site]:
        return self._present() - self.aside.keys() - sites

    def _blame(self, failures: Mapping[Site, str], passed_on: Site) -> None:
        for site, error in failures.items():
            self._strikes[site] += site != passed_on
            if self._strikes[site] >= _STRIKES:
                self.set_aside(site, f"trials fail there that pass elsewhere: {error.splitlines()[0]}")


def _kind(error: str) -> str:
    """Its type alone would not do: CUDA's faults and a method's mistakes are both a RuntimeError."""
    return re.sub(r"\d+", "", error)[:60]
