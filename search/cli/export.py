"""`episweep export`."""

from pathlib import Path
from typing import Annotated

import typer

from search.cli.options import OutArgument
from search.terminal import tell


def command(
    out: OutArgument,
    to: Annotated[Path, typer.Option(metavar="MODEL", help="The new folder.")],
    format: Annotated[
        str,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="episweep, for predict; onnx, for onnxruntime; or transformers, for its pipeline.",
        ),
    ] = "episweep",
    dataset: Annotated[str | None, typer.Option(help="One of the study's data sets.")] = None,
    where: Annotated[
        list[str] | None,
        typer.Option("--where", "--cell", metavar="AXIS=VALUE", help="Choose among these cells only."),
    ] = None,
    refit: Annotated[
        bool, typer.Option("--refit", help="Train it again on all rows. It is then unscored.")
    ] = False,
    precision: Annotated[
        float | None,
        typer.Option(
            "--precision",
            "--abstain",
            metavar="SHARE",
            help="Abstain where unsure, so that this share of the answers is right, such as 0.95.",
        ),
    ] = None,
    base: Annotated[Path | None, typer.Option(help="The study file's folder, if it has moved.")] = None,
    trust_code: Annotated[
        bool, typer.Option("--trust-code", help="Run Python code in the results that is not your own.")
    ] = False,
) -> None:
    """Save the winner on validation rows as a self-contained folder."""
    from search.comparison.values import parse_pairs
    from search.serving import export

    saved = export(
        out,
        to,
        format=format,
        dataset=dataset,
        where=parse_pairs(where or ()),
        refit=refit,
        precision=precision,
        base=base,
        trust_code=trust_code,
    )
    how = "refitted on all rows, unscored" if saved.test is None else f"trial {saved.trial_id}"
    tell(f"Saved {saved.cell} ({how}) in {saved.folder}")
    if saved.checked:
        tell(f"Checked: {saved.checked}. {saved.folder / 'README.md'} has the lines that load it.")
    for split, answered in saved.answered.items():
        tell(f"On the {split} split it {answered}.")
