"""Live progress on standard error: a bar on a terminal, and a line now and then in a log."""

import time
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from search.running.dispatcher import Dispatcher
from search.terminal import printable

_LOG_SECONDS = 10.0


class Display:
    def __init__(self, enabled: bool) -> None:
        self._console = Console(stderr=True, quiet=not enabled, markup=False, highlight=False, emoji=False)
        self._bar = Progress(
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("starting", total=None)
        self._next_update = 0.0

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def say(self, line: str) -> None:
        self._console.print(printable(line), soft_wrap=True)

    def update(self, dispatcher: Dispatcher, workers: int) -> None:
        start = time.monotonic()
        if start < self._next_update:
            return
        counts, features = dispatcher.schedule.counts, dispatcher.features
        done = counts.total()
        total = done + dispatcher.schedule.remaining().total()
        parts = [f"{workers} working" if workers else "waiting for workers"]
        if dispatcher.trials_running > max(workers, 1):
            parts[0] += f" on {dispatcher.trials_running:,} trials"
        parts += [f"{counts[status]} {status}" for status in ("pruned", "failed") if counts[status]]
        if compared := len(dispatcher.schedule.design.comparisons):
            parts.append(f"{len(dispatcher.schedule.rounds.open)} of {compared} comparisons open")
        if features.encoded or features.outstanding:
            parts.append(f"{features.encoded:,} texts encoded")
        if self._console.is_terminal:
            self._bar.update(
                self._task, completed=done, total=total, description=", ".join(parts), refresh=True
            )
            self._next_update = start + max(0.5, 100 * (time.monotonic() - start))
        else:
            self.say(f"{done}/{total} trials; {', '.join(parts)}")
            self._next_update = start + _LOG_SECONDS
