"""The share of the demo's time that goes to verdicts, in one process: python -m benchmarks.verdicts.cost"""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

import search

PARTS = {
    "the jackknife of each final trial": "search.workers.worker._sensitivities",
    "the schedule's looks": "search.scheduling.rounds.Rounds.add",
    "the tables, with the further metrics' jackknives": "search.running.driver.write_tables",
}


def main() -> None:
    seconds: Counter[str] = Counter()

    def timed(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.perf_counter()
            found = function(*arguments)
            seconds[part] += time.perf_counter() - start
            return found

        return call

    with tempfile.TemporaryDirectory() as out, ExitStack() as stack:
        for part, name in PARTS.items():
            stack.enter_context(patch(name, timed(part, resolve_name(name))))
        timed("all", lambda: search.run("demo", out, workers=0, progress=False))()
    for part, own in seconds.items():
        print(f"{part}: {own:.1f} s, {own / seconds['all']:.1%}")


if __name__ == "__main__":
    main()
