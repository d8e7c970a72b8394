"""`episweep studies`."""

from pathlib import Path
from typing import Annotated

import typer

from cluster.writing import Destination
from search.errors import StudyError


def command(
    name: Annotated[str | None, typer.Argument(help="A study to print, or to copy with --to.")] = None,
    to: Annotated[Path | None, typer.Option(help="The new file to copy it to.")] = None,
) -> None:
    """List the studies that ship with episweep, or copy one out to edit."""
    from search.study.document import nearest, read_document, shipped_studies

    studies = shipped_studies()
    if name is None:
        if to is not None:
            raise StudyError("name the study to copy")
        for each, path in studies.items():
            print(f"{each:{max(map(len, studies))}}  {read_document(path).content['description']}")
        return
    if name not in studies:
        raise StudyError(f"no study named {name!r} ships with episweep; {nearest(name, studies)}")
    text = studies[name].read_text(encoding="utf-8")
    if to is None:
        print(text, end="")
    else:
        Destination(to).write(text.encode())
