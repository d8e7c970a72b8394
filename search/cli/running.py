"""The commands that check and run a study: `run`, `plan`, `doctor`, `fetch`, `studies` and `cache`."""

import json
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

import search
from cluster.writing import Destination
from search.caching import cache_root
from search.cli.options import Fuse, GpusPerTrial, Overrides, StudyArgument, Threads, Track, Workers
from search.cli.printing import Format, print_columns, print_json, print_wrapped
from search.errors import StudyError
from search.garbage import keep_freed_memory
from search.terminal import printable, show, tell

cache = typer.Typer(help="Inspect or clear the cache of frozen features.", invoke_without_command=True)


def run(
    study: StudyArgument,
    out: Annotated[str | None, typer.Option(help="A folder, or an s3:// or gs:// URI.")] = None,
    overrides: Overrides = None,
    address: Annotated[
        str | None, typer.Option(help="A Ray cluster: auto, HOST:PORT, or its dashboard's http:// address.")
    ] = None,
    workers: Workers = None,
    threads: Threads = None,
    gpus_per_trial: GpusPerTrial = None,
    fuse: Fuse = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Run failed trials again.")] = False,
    wait: Annotated[
        float | None,
        typer.Option(
            min=1,
            help="Seconds to wait for a worker [default: 600], or for room on a GPU [default: no limit].",
        ),
    ] = None,
    track: Track = None,
    debug: Annotated[
        bool, typer.Option("--debug", help="Run one trial without Ray, and store nothing.")
    ] = False,
) -> None:
    """Run, resume or extend a study, and print its table and its best hyperparameters."""
    options: dict[str, Any] = {
        "overrides": overrides or (),
        "threads": threads,
        "gpus_per_trial": gpus_per_trial,
    }
    if debug and track:
        raise StudyError("--debug stores nothing, so it cannot go with --track")
    if debug:
        _debug(study, options)
        return
    if out is None:
        raise StudyError("say where the results go, with --out")
    options |= {
        "address": address,
        "workers": workers,
        "fuse": fuse,
        "retry_failed": retry_failed,
        "wait": wait,
        "track": track or (),
    }
    if address and address.startswith(("http://", "https://")):
        raise typer.Exit(search.submit(study, out, follow=True, **options).exit_code or 0)

    keep_freed_memory()  # Trials may run in this process.
    result = search.run(study, out, **options)
    tell(f"{result.trained:,} trials ran, {result.reused:,} were done before.")
    if result.table is not None:
        result.table.print()
    if winners := result.winners():
        show("\n" + "\n".join(winners))
    if result.failed:
        _show_commonest_failure(result.out)
        tell(f"{result.failed:,} trials failed: `episweep status` says why, and --retry-failed reruns them.")
    if result.stopped:
        tell(f"The run stopped: {result.stopped}. The same command carries on from here.")
    raise typer.Exit(result.exit_code)


def _show_commonest_failure(out: str) -> None:
    from search.monitoring import progress as words
    from search.monitoring import status

    with suppress(OSError, StudyError):  # The run may have stopped because its output is gone.
        for failure in status(out).failures[:1]:
            tell("\n".join([", ".join(words.described(failure)), *words.last_printed(failure)]))


def _debug(study: str, options: dict[str, Any]) -> None:
    trial, outcome = search.debug(study, **options)
    found = {"trial_id": trial.id, "stage": trial.stage, "seed": trial.seed, "settings": trial.setup.values}
    scores = {"validation": outcome.validation, "test": outcome.test, "curves": outcome.curves}
    print(json.dumps(found | scores, indent=2))


def plan(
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
    options: dict[str, Any] = {"workers": workers, "threads": threads, "gpus_per_trial": gpus_per_trial}
    planned = search.plan(study, out, overrides=overrides or (), fuse=fuse, price=price, **options)
    if format is Format.json:
        print_json(planned)
    else:
        _print_plan(planned)


def _print_plan(planned: "search.Plan") -> None:
    from search.running import plan as words

    common = words.common_settings(planned)
    print_wrapped(f"In every cell: {words.spelt_out(common)}")
    for cell in planned.cells:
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
    for warning in planned.warnings:
        print_wrapped(f"note: {warning}")
    show("\n".join(words.totals(planned)))


def doctor(format: Format = Format.terminal) -> None:
    """Show what this machine has, what a run will use, and how to mend the difference."""
    checkup = search.doctor()
    if format is Format.json:
        print_json(checkup)
    else:
        show("\n".join(map(printable, str(checkup).splitlines())))


def fetch(study: StudyArgument, overrides: Overrides = None) -> None:
    """Download a study's encoders and data, for machines with no internet."""
    from huggingface_hub.constants import HF_HOME

    fetched = search.fetch(study, overrides=overrides or ())
    for name, folder in fetched.encoders.items():
        show(f"encoder {name}: {folder}")
    if not fetched.datasets:
        tell("The study's method is a function. Whatever that downloads itself was not fetched.")
        return
    show(f"data: {', '.join(fetched.datasets)}")
    tell(f"The study now runs with no network wherever HF_HOME is {HF_HOME}, or a copy of it.")


def studies(
    name: Annotated[str | None, typer.Argument(help="A study to print, or to copy with --to.")] = None,
    to: Annotated[Path | None, typer.Option(help="The new file to copy it to.")] = None,
) -> None:
    """List the studies that ship with episweep, or copy one out to edit."""
    from search.study.document import nearest, read_document, shipped_studies

    shipped = shipped_studies()
    if name is None:
        if to is not None:
            raise StudyError("name the study to copy")
        for each, path in shipped.items():
            print(f"{each:{max(map(len, shipped))}}  {read_document(path).content['description']}")
        return
    if name not in shipped:
        raise StudyError(f"no study named {name!r} ships with episweep; {nearest(name, shipped)}")
    text = shipped[name].read_text(encoding="utf-8")
    if to is None:
        print(text, end="")
    else:
        Destination(to).write(text.encode())


@cache.callback()
def _list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_entries()


@cache.command("list")
def list_entries() -> None:
    """Show each entry, the most recently used first."""
    from search.features.cache import cache_limit

    entries = search.cache_entries()
    total = sum(entry.size for entry in entries)
    show(f"{cache_root()}: {total / 1e6:,.1f} MB of at most {cache_limit() / 1e6:,.0f} MB")
    rows = [
        (
            f"{entry.key[:8]}  {entry.recipe}",
            f"{entry.size / 1e6:,.1f}",
            f"{datetime.fromtimestamp(entry.last_used):%F %R}",
        )
        for entry in entries
    ]
    if rows:
        print_columns([("key       content", "MB", "last used"), *rows])


@cache.command()
def clear(
    key: Annotated[str, typer.Argument(help="The start of an entry's key. Left out, all go.")] = "",
) -> None:
    """Remove entries. Their features are computed again when a study needs them."""
    removed = search.clear_cache(key)
    if key and not removed:
        raise StudyError(f"no entry starts with {key!r}, or a run is writing to it")
    show(f"Removed {len(removed)} entries, {sum(entry.size for entry in removed) / 1e6:,.1f} MB.")
