"""`episweep run`."""

from contextlib import suppress
from typing import Annotated, Any

import typer

from search.cli.options import Fuse, GpusPerTrial, Overrides, StudyArgument, Threads, Track, Workers
from search.errors import StudyError
from search.garbage import keep_freed_memory
from search.terminal import show, tell


def command(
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
        from search.remote.submitting import submit

        raise typer.Exit(submit(study, out, follow=True, **options).exit_code or 0)

    from search.running.driver import run

    keep_freed_memory()  # Trials may run in this process.
    result = run(study, out, **options)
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
    import json

    from search.running.alone import debug

    trial, outcome = debug(study, **options)
    found = {"trial_id": trial.id, "stage": trial.stage, "seed": trial.seed, "settings": trial.setup.values}
    scores = {"validation": outcome.validation, "test": outcome.test, "curves": outcome.curves}
    print(json.dumps(found | scores, indent=2))
