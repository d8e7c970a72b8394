"""`episweep rank`."""

from typing import Annotated, Any

import typer

from search.cli import answers


def command(
    model: answers.Model,
    file: answers.File,
    acquire: Annotated[
        str, typer.Option(help="margin, entropy, bald, variance, or diverse_margin for a varied batch.")
    ] = "margin",
    top: Annotated[int, typer.Option(help="How many texts to list.")] = 100,
    to: answers.To = None,
    text: answers.Text = None,
    encoding: answers.Encoding = None,
    separator: answers.Separator = None,
    header: answers.Header = None,
    sheet: answers.Sheet = None,
    skip: answers.Skip = None,
    quoting: answers.Quoting = None,
    surplus: answers.Surplus = None,
    records: answers.Records = None,
    device: answers.Device = None,
    trust_code: answers.TrustCode = False,
) -> None:
    """List the unlabelled texts that are most worth labelling next."""
    from search.serving import rank

    target = answers.destination(to, model, file)
    reading: dict[str, Any] = {"encoding": encoding, "separator": separator, "header": header, "sheet": sheet}
    reading |= {"skip": skip, "quoting": quoting, "surplus": surplus, "records": records}
    ranked = rank(
        model, file, acquire=acquire, top=top, text=text, device=device, trust_code=trust_code, **reading
    )
    answers.write_csv(ranked.schema.names, ranked.to_batches(), target)
