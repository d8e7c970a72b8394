"""`episweep plan`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from search.cli.options import Fuse, GpusPerTrial, Overrides, StudyArgument, Threads, Workers
from search.cli.printing import Format, print_json, print_wrapped
from search.terminal import show

if TYPE_CHECKING:
    from search.running.plan import Plan


def command(
    study: StudyArgument,
    out: Annotated[str | None, typer.Option(help="An output, to count what is already done.")] = None,
    overrides: Overrides = None,
    workers: Workers = None,
    threads: Threads = None,
    gpus_per_trial: GpusPerTrial = None,
    fuse: Fuse = None,
    price: Annotated[float | None, typer.Option(help="What one GPU costs for an hour.")] = None,
    format: Format = Format.terminal,
) -> None:
    """Check a study, and show its cells, trials and time."""
    from search.running.plan import plan

    options: dict[str, Any] = {"workers": workers, "threads": threads, "gpus_per_trial": gpus_per_trial}
    planned = plan(study, out, overrides=overrides or (), fuse=fuse, price=price, **options)
    if format is Format.json:
        print_json(planned)
    else:
        _print(planned)


def _print(plan: "Plan") -> None:
    from search.running import plan as words

    common = words.common_settings(plan)
    print_wrapped(f"In every cell: {words.listed(common)}")
    for cell in plan.cells:
        done = f", {cell.done} done" if cell.done else ""
        more = f", up to {cell.most_trials} in all" * (
            cell.most_trials > cell.tuning_trials + cell.final_trials
        )
        show(f"\n{cell.title}: {cell.tuning_trials} tuning and {cell.final_trials} final trials{more}{done}")
        if own := words.own_settings(cell, common):
            print_wrapped(own, indent=2)
        if cell.tuned:
            print_wrapped(f"tuned: {words.tuned(cell)}", indent=2)
    show()
    for warning in plan.warnings:
        print_wrapped(f"note: {warning}")
    show("\n".join(words.totals(plan)))
