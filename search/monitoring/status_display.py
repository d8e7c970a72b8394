"""A study's status in words, for the terminal and for notebooks."""

from collections import Counter
from typing import TYPE_CHECKING

from search.scheduling.outlook import score_text, time_left
from search.store.schema import log_file
from search.terminal import duration

if TYPE_CHECKING:
    from search.comparison.grid import Page
    from search.monitoring.progress import Failure, Status

FAILURES_SHOWN = 10


def heading(status: "Status") -> str:
    cause = status.reason or status.driver
    return f"{status.name}: {status.state}" + (f" ({cause})" if cause else "")


def totals(status: "Status") -> list[str]:
    lines = [
        f"{status.ok + status.pruned + status.failed:,} of {status.trials:,} trials ended: {status.ok:,} ok, "
        f"{status.pruned:,} pruned, {status.failed:,} failed, in {duration(status.seconds)} of trial time."
    ]
    verdicts = Counter(cell.verdict for cell in status.cells if cell.verdict)
    if status.seconds_left is not None:
        lines.append(f"{time_left(status.seconds_left, may_grow=bool(verdicts['open'])).capitalize()}.")
    if status.best is not None:
        leader = next(cell.title for cell in status.cells if cell.best == status.best)
        where = f", in {leader}" * (len(status.cells) > 1)
        so_far = " so far" * (status.state != "done")
        lines.append(f"Best validation score{so_far}: {status.metric} {_score(status.best)}{where}.")
    if verdicts:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        lines.append(f"Comparisons: {counts}.{' Open ones may add further rounds.' * bool(verdicts['open'])}")
    return lines


def columns(status: "Status") -> dict[str, list[str]]:
    cells = status.cells
    verdicts = [f"{cell.verdict} after {cell.repeats}" if cell.verdict else "" for cell in cells]
    return {
        "cell": [cell.title for cell in cells],
        "tuning": [f"{cell.tuned}/{cell.tuning_trials}" for cell in cells],
        "final": [f"{cell.final}/{cell.final_trials}" for cell in cells],
        "pruned": [str(cell.pruned) for cell in cells],
        "failed": [str(cell.failed) for cell in cells],
        "best": [_score(cell.best) for cell in cells],
    } | ({"comparison": verdicts} if any(verdicts) else {})


def _score(value: float | None) -> str:
    return "" if value is None else score_text(value)


def described(failure: "Failure") -> tuple[str, str]:
    """Its cause, and where it happened."""
    cells = f"in {'; '.join(failure.cells[:3])}{' and others' * (len(failure.cells) > 3)}"
    return f"{len(failure.trial_ids)} failed: {failure.error}", cells


def last_printed(failure: "Failure") -> list[str]:
    heading = f"  The last lines of {log_file(failure.trial_ids[0])}:"
    return [heading, *(f"    {line}" for line in failure.printed)] if failure.printed else []


def page(status: "Status") -> "Page":
    from search.comparison.grid import Grid, Page, text_column  # The command does without that import.

    cell, *values = (
        text_column(title, texts, numeric=title not in ("cell", "comparison"))
        for title, texts in columns(status).items()
    )
    failures = [", ".join(described(failure)) for failure in status.failures[:FAILURES_SHOWN]]
    if more := len(status.failures) - len(failures):
        failures.append(f"{more} more causes: see `failures`")
    grids = [Grid(heading(status), [cell], values)]
    for failure in (failure for failure in status.failures[:FAILURES_SHOWN] if failure.printed):
        grids.append(Grid(failure.error, [text_column("last printed", list(failure.printed))], []))
    return Page(grids, answer=totals(status) + failures)
