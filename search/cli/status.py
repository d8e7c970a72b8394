"""`episweep status`."""

from collections import Counter
from typing import Annotated

import typer

from search.cli.no_pandas import keep_pandas_out
from search.cli.options import OutArgument
from search.cli.printing import Format, duration, print_columns, print_json
from search.terminal import show

_FAILURES_SHOWN = 10


def command(
    out: OutArgument,
    tracebacks: Annotated[
        bool, typer.Option("--tracebacks", help="Show every failure, with its traceback.")
    ] = False,
    format: Format = Format.terminal,
) -> None:
    """Show progress and failures, also while the study runs."""
    from search.monitoring import status

    keep_pandas_out()
    found = status(out)
    if format is Format.json:
        print_json(found)
        return
    show(
        f"{found.name}: {found.state}"
        + (f" ({found.reason or found.driver})" if found.reason or found.driver else "")
    )
    show(
        f"{found.ok + found.pruned + found.failed:,} of {found.trials:,} trials ended: {found.ok:,} ok, "
        f"{found.pruned:,} pruned, {found.failed:,} failed, in {duration(found.seconds)} of trial time\n"
    )
    verdicts = Counter(cell.verdict for cell in found.cells if cell.verdict)
    if verdicts:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        show(f"Comparisons: {counts}.{' Open ones may add further rounds.' * bool(verdicts['open'])}\n")
    rows = [
        (
            cell.title,
            f"{cell.tuned}/{cell.tuning_trials}",
            f"{cell.final}/{cell.final_trials}",
            cell.pruned,
            cell.failed,
            *(["" if cell.verdict is None else f"{cell.verdict} after {cell.repeats}"] if verdicts else []),
        )
        for cell in found.cells
    ]
    print_columns([("cell", "tuning", "final", "pruned", "failed", *["comparison"] * bool(verdicts)), *rows])
    shown = found.failures if tracebacks else found.failures[:_FAILURES_SHOWN]
    for failure in shown:
        show(f"\n{len(failure.trial_ids)} failed: {failure.error}")
        show(f"  in {'; '.join(failure.cells[:3])}{' and others' * (len(failure.cells) > 3)}")
        if tracebacks and failure.traceback:
            show(failure.traceback)
    if len(shown) < len(found.failures):
        show(f"\n{len(found.failures) - len(shown)} more causes: --tracebacks shows all")
