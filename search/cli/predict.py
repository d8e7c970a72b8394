"""`episweep predict`."""

from typing import Annotated, Any

import typer

from search.cli import answers


def command(
    model: answers.Model,
    file: answers.File,
    to: answers.To = None,
    text: answers.Text = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Columns to carry over, between commas.")
    ] = None,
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
    """Label texts: CSV with the prediction, probabilities, uncertainty and text of each row."""
    from search.serving import predict

    target = answers.destination(to, model, file)
    reading: dict[str, Any] = {"encoding": encoding, "separator": separator, "header": header, "sheet": sheet}
    reading |= {"skip": skip, "quoting": quoting, "surplus": surplus, "records": records}
    kept = [name.strip() for names in keep or () for name in names.split(",") if name.strip()]
    batches = predict(model, file, text=text, keep=kept, device=device, trust_code=trust_code, **reading)
    answers.write_csv(batches.schema.names, batches, target, len(set(kept)))
