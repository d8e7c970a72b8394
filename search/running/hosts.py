"""Which nodes are to blame, and so get no more jobs. It does no input or output.

A broken node fails trials far quicker than a sound one runs them, so left alone it would drain the queue.
"""

import re
from collections import Counter
from collections.abc import Callable, Container, Mapping

from search.store.records import Record
from search.workers.backend import Host

_STRIKES = 2
"""Trials in a row that must fail on a node and pass on another. One could be chance."""


class Hosts:
    def __init__(
        self, pending: Container[str], present: Callable[[], set[Host]], more_will_come: Callable[[], bool]
    ) -> None:
        """`pending` holds the ids of the trials that have yet to end. `present` gives nodes with workers."""
        self.set_aside: dict[Host, str] = {}
        """With the reason."""
        self._pending = pending
        self._present = present
        self._more_will_come = more_will_come
        self._proven: set[tuple[Host, str]] = set()
        """A trial of this method has passed on this node, and none has been in doubt there since."""
        self._own_faults: set[tuple[str, str]] = set()
        """Methods, and kinds of error of theirs that turned out to be no node's."""
        self._doubted: dict[str, dict[Host, str]] = {}
        """For each trial that runs again to be sure: where it failed, and how."""
        self._strikes: Counter[Host] = Counter()

    def waiting(self) -> set[Host]:
        """Those with a failure in doubt get no job meanwhile. If that is all of them, those of the latest."""
        doubts = [set(hosts) for trial, hosts in self._doubted.items() if trial in self._pending]
        if not doubts:
            return set()
        doubted = set().union(*doubts)
        for hosts in (doubted, doubts[-1]):
            if self._others_than(hosts):
                return hosts
        return doubted if self._more_will_come() else set()

    def believes(self, record: Record, method: str, host: Host) -> bool:
        """False for a failure that may be the node's: its trial must then run again, on another."""
        earlier = self._doubted.pop(record.trial_id, {})
        if record.status != "failed":
            self._proven.add((host, method))
            self._strikes[host] = 0
            self._blame(earlier, host)
            return True
        error = record.error or ""
        fault = method, _kind(error)
        # A trial that timed out has no traceback.
        if not record.traceback or error.startswith(FloatingPointError.__name__) or fault in self._own_faults:
            return True
        has_others = self._others_than({host, *earlier})
        if any(_kind(words) == fault[1] for where, words in earlier.items() if where != host):
            if (host, method) in self._proven or not has_others:
                self._own_faults.add(fault)
                return True
        elif not (has_others or self._more_will_come()):
            return True
        self._proven.discard((host, method))
        self._doubted[record.trial_id] = earlier | {host: error}
        return False

    def _others_than(self, hosts: set[Host]) -> set[Host]:
        return self._present() - self.set_aside.keys() - hosts

    def _blame(self, failures: Mapping[Host, str], passed_on: Host) -> None:
        for host, error in failures.items():
            self._strikes[host] += host != passed_on
            if self._strikes[host] >= _STRIKES:
                self.set_aside.setdefault(host, f"trials fail there that pass on other nodes: {error}")


def _kind(error: str) -> str:
    """Its type alone would not do: CUDA's faults and a method's mistakes are both a RuntimeError."""
    return re.sub(r"\d+", "", error)[:60]
