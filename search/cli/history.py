"""`episweep history`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from search.cli.options import OutArgument


def command(
    out: OutArgument, to: Annotated[Path, typer.Option(help="The SQLite file to write.")] = Path("history.db")
) -> None:
    """Export the tuning history for optuna-dashboard."""
    from search.monitoring import history

    url = f"sqlite:///{history(out, to)}"
    print(f"Open it with: optuna-dashboard {shlex.quote(url)}", file=sys.stderr)
