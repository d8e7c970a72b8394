"""The tests of `models` that use the device: first those that need a GPU, then the rest while time lasts."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pytest

from benchmarks.figures import Figure
from benchmarks.gpu_check.parts import Setup

_TIME_TO_END = 10
"""Seconds before the deadline, after which no further test starts."""
_STAND_IN_TESTS = 3


class Tally:
    """A plugin for pytest."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.outcomes: dict[str, str] = {}
        self.needing_a_gpu: set[str] = set()
        self.failures: dict[str, str] = {}

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        using = [item for item in items if "device" in item.fixturenames]
        using.sort(key=lambda item: not item.get_closest_marker("gpu"))
        # `make test-slow` has run them all on the stand-in.
        items[:] = using[:_STAND_IN_TESTS] if self._setup.stand_in else using
        self.needing_a_gpu = {item.nodeid for item in items if item.get_closest_marker("gpu")}
        self.outcomes |= {item.nodeid: "not reached" for item in items}

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self._note_failure(report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self._note_failure(report)
        elif report.when == "call" or report.skipped:
            self.outcomes[report.nodeid] = report.outcome

    def pytest_runtest_teardown(self, item: Any) -> None:
        if time.time() > self._setup.deadline - _TIME_TO_END:
            item.session.shouldstop = "the check's time is up"

    def _note_failure(self, report: Any) -> None:
        if lacking := re.search(r"ModuleNotFoundError: No module named '(\w+)'", report.longreprtext):
            self.outcomes[report.nodeid] = f"lacking {lacking[1]}"
        else:
            self.outcomes[report.nodeid] = "failed"
            self.failures[report.nodeid] = " ".join(
                re.findall(r"^E +(.*)", report.longreprtext, re.MULTILINE)
            )


def run(setup: Setup) -> Iterator[Figure]:
    tally = Tally(setup)
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--continue-on-collection-errors"]
    chosen = ["tests/models", "--device", setup.device, "-m", "not long and not real"]
    ended = pytest.main([*chosen, *options], [tally])
    if not tally.needing_a_gpu:
        raise RuntimeError(f"pytest found no test that needs a GPU, and ended with {ended!r}")
    for what, needs in (("Tests that need a GPU", True), ("Other tests that use the device", False)):
        own = {
            test: outcome
            for test, outcome in tally.outcomes.items()
            if (test in tally.needing_a_gpu) == needs
        }
        if counts := Counter(own.values()):
            measured = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
            how = " ".join(f"{test}: {tally.failures[test][:300]}" for test in own if test in tally.failures)
            yield Figure(what, measured, "none fails", not counts["failed"], how)
    if any(tally.outcomes[test] == "not reached" for test in tally.needing_a_gpu):
        raise TimeoutError
