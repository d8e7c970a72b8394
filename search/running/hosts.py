"""Which nodes are to blame, and so get no more jobs. It does no input or output.

A broken node fails trials far quicker than a sound one runs them, so left alone it would drain the queue.
"""

from collections import Counter
from collections.abc import Callable, Container, Mapping

from search.store.records import Record
from search.workers.backend import Host

_STRIKES = 2
"""Trials that must fail on a node and pass on another. One could be chance."""


class Hosts:
    def __init__(self, pending: Container[str], present: Callable[[], set[Host]]) -> None:
        """`pending` holds the ids of the trials that have yet to end. `present` gives nodes with workers."""
        self.set_aside: dict[Host, str] = {}
        """With the reason."""
        self._pending = pending
        self._present = present
        self._proven: set[tuple[Host, str]] = set()
        """A trial of this method has passed on this node."""
        self._own_faults: set[tuple[str, str]] = set()
        """Methods, and kinds of error of theirs that turned out to be no node's."""
        self._doubted: dict[str, dict[Host, str]] = {}
        """For each trial that runs again to be sure: where it failed, and how."""
        self._strikes: Counter[Host] = Counter()

    def waiting(self) -> set[Host]:
        """Those with a failure in doubt. They get no job meanwhile, unless no other node could go on."""
        doubted = self._in_doubt()
        return doubted if doubted and self._others_than(doubted) else set()

    def believes(self, record: Record, method: str, host: Host) -> bool:
        """False for a failure that may be the node's: its trial must then run again, on another."""
        if record.status != "failed":
            self._proven.add((host, method))
            self._blame(self._doubted.pop(record.trial_id, {}), host)
            return True
        error = record.error or ""
        fault = method, error.partition(":")[0]
        # A trial that timed out has no traceback.
        is_own = not record.traceback or fault[1] == FloatingPointError.__name__ or fault in self._own_faults
        earlier = self._doubted.pop(record.trial_id, {})
        if is_own or (host, method) in self._proven or not self._others_than({host, *earlier}):
            if earlier:
                self._own_faults.add(fault)
            return True
        self._doubted[record.trial_id] = earlier | {host: error}
        return False

    def _in_doubt(self) -> set[Host]:
        return {host for trial, hosts in self._doubted.items() if trial in self._pending for host in hosts}

    def _others_than(self, hosts: set[Host]) -> set[Host]:
        return self._present() - self.set_aside.keys() - self._in_doubt() - hosts

    def _blame(self, failures: Mapping[Host, str], passed_on: Host) -> None:
        for host, error in failures.items():
            self._strikes[host] += host != passed_on
            if self._strikes[host] >= _STRIKES:
                self.set_aside.setdefault(host, f"trials fail there that pass on other nodes: {error}")
