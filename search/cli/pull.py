"""`episweep pull`."""

import shlex
from typing import Annotated

import typer

from search.cli.cluster import Address, Cluster
from search.terminal import tell


def command(
    to: Annotated[str, typer.Option(metavar="OUT", help="The folder to bring the results into.")],
    source: Annotated[
        str | None,
        typer.Argument(
            help="A URI; a folder; LAUNCH.yaml:FOLDER on that cluster's head; or LAUNCH.yaml for the study "
            "submitted last. With --cluster or --address, a folder on the head."
        ),
    ] = None,
    tables: Annotated[
        bool, typer.Option("--tables", help="Fetch just the tables, of the trials so far.")
    ] = False,
    weights: Annotated[bool, typer.Option(help="Fetch the trained weights too.")] = True,
    cluster: Cluster = None,
    address: Address = None,
) -> None:
    """Bring results home from a bucket or a head node: only what is new, also while the study runs."""
    from rich.filesize import decimal

    from search.remote.pulling import pull

    pulled = pull(source, to, cluster=cluster, address=address, tables=tables, weights=weights)
    merged = ", merged with the trials that were there" if pulled.merged else ""
    tell(
        f"Pulled {pulled.files} files ({decimal(pulled.size)}) into {pulled.out}{merged}. "
        f"The study is {pulled.state}."
    )
    for name in pulled.left_behind:
        tell(
            f"note: the files of {name} stay in the source. To log the pulled trials here, "
            f"run the study with --out {shlex.quote(pulled.out)} --track {name}"
        )
