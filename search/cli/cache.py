"""`episweep cache`."""

from datetime import datetime
from typing import Annotated

import typer

from search.caching import cache_root
from search.cli.printing import print_columns
from search.errors import StudyError
from search.terminal import show

app = typer.Typer(help="Inspect or clear the cache of frozen features.", invoke_without_command=True)


@app.callback()
def _default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_entries()


@app.command("list")
def list_entries() -> None:
    """Show each entry, the most recently used first."""
    from search.features.cache import cache_entries, cache_limit

    entries = cache_entries()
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


@app.command()
def clear(
    key: Annotated[str, typer.Argument(help="The start of an entry's key. Left out, all go.")] = "",
) -> None:
    """Remove entries. Their features are computed again when a study needs them."""
    from search.features.cache import clear_cache

    removed = clear_cache(key)
    if key and not removed:
        raise StudyError(f"no entry starts with {key!r}, or a run is writing to it")
    show(f"Removed {len(removed)} entries, {sum(entry.size for entry in removed) / 1e6:,.1f} MB.")
