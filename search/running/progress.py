"""Live progress: a bar on a terminal or in a notebook, and a line now and then in a log."""

import html
import time
from collections.abc import Iterator, Mapping, Sequence
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from search.comparison.wording import in_sentence
from search.running.dispatcher import Dispatcher
from search.scheduling.outlook import Timed, best_of, best_scores, score_text, seconds_left, time_left
from search.scheduling.schedule import Schedule
from search.terminal import duration, printable


class _Log:
    seconds = 10.0
    """Between two drawings."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def start(self) -> None:
        pass

    def draw(self, done: int, total: int, words: str) -> None:
        self._console.print(f"{done}/{total} trials; {words}", soft_wrap=True)

    def stop(self) -> None:
        pass


class _TerminalBar:
    seconds = 0.5

    def __init__(self, console: Console) -> None:
        self._bar = Progress(
            BarColumn(bar_width=12),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            # In a narrow window only the words are cut, so the most wanted come first.
            TextColumn("{task.description}", markup=False, table_column=Column(ratio=1, no_wrap=True)),
            expand=True,
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("starting", total=None)

    def start(self) -> None:
        self._bar.start()

    def draw(self, done: int, total: int, words: str) -> None:
        self._bar.update(self._task, completed=done, total=total, description=words, refresh=True)

    def stop(self) -> None:
        self._bar.stop()


class _NotebookBar:
    """One output of the cell, which is replaced in place. It needs no widgets."""

    seconds = 0.5

    def start(self) -> None:
        from IPython.display import display

        self._started = time.monotonic()
        self._output = display({"text/plain": "starting"}, raw=True, display_id=True)

    def draw(self, done: int, total: int, words: str) -> None:
        line = f"{done:,}/{total:,} trials in {duration(time.monotonic() - self._started)}; {words}"
        bar = f'<progress value="{done}" max="{total}"></progress> {html.escape(line)}'
        self._output.update({"text/plain": line, "text/html": bar}, raw=True)

    def stop(self) -> None:
        self._output.update({"text/plain": "", "text/html": ""}, raw=True)


class Display:
    def __init__(self, enabled: bool) -> None:
        is_notebook = enabled and Console().is_jupyter
        # A notebook shows standard error as plain text, and rich would make an output of each line.
        self._console = Console(
            stderr=True,
            quiet=not enabled,
            markup=False,
            highlight=False,
            emoji=False,
            force_jupyter=False,
            force_terminal=False if is_notebook else None,
        )
        plain = _TerminalBar if self._console.is_terminal else _Log
        self._meter = _NotebookBar() if is_notebook else plain(self._console)
        self._next_update = 0.0

    def __enter__(self) -> Self:
        self._meter.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._meter.stop()

    def say(self, line: str) -> None:
        self._console.print(printable(line), soft_wrap=True)

    def update(self, dispatcher: Dispatcher, workers: int, timed: Sequence[Timed]) -> None:
        start, spent = time.monotonic(), time.thread_time()
        if start < self._next_update or self._console.quiet:
            return
        schedule, features = dispatcher.schedule, dispatcher.features
        counts, remaining = schedule.counts, schedule.remaining()
        parts = [*_best(schedule), *_time_left(schedule, timed, remaining)]
        working = f"{workers} working" if workers else "waiting for workers"
        parts.append(f"waiting for room: {printable(dispatcher.awaits)}" if dispatcher.awaits else working)
        if dispatcher.trials_running > max(workers, 1):
            parts[-1] += f" on {dispatcher.trials_running:,} trials"
        parts += [f"{counts[status]} {status}" for status in ("pruned", "failed") if counts[status]]
        if compared := len(schedule.design.comparisons):
            parts.append(f"{len(schedule.rounds.open)} of {compared} comparisons open")
        if features.encoded or features.outstanding:
            parts.append(f"{features.encoded:,} texts encoded")
        self._meter.draw(counts.total(), counts.total() + remaining.total(), ", ".join(parts))
        # By the processor's time, or one wait for a busy machine would stop the bar for a minute.
        self._next_update = start + max(self._meter.seconds, 100 * (time.thread_time() - spent))


def _best(schedule: Schedule) -> Iterator[str]:
    study = schedule.design.study
    metric = study.search.objectives(study.metrics)[0]
    at = study.validation_scores.index(metric)
    scores = {
        key: each.scores[at] for key, each in schedule.ended.items() if each.status == "ok" and each.scores
    }
    if (best := best_of(best_scores(schedule.slots(), scores, metric).values(), metric)) is not None:
        yield printable(f"best {in_sentence(metric)} {score_text(best)}")


def _time_left(
    schedule: Schedule, timed: Sequence[Timed], remaining: Mapping[tuple[int, str], int]
) -> Iterator[str]:
    if (left := seconds_left(timed, remaining, time.time())) is not None:
        yield time_left(min(left, schedule.budget.seconds_left), may_grow=bool(schedule.rounds.open))
