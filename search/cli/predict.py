"""`episweep predict`."""

from search.cli import answers


def command(
    model: answers.Model,
    file: answers.File,
    to: answers.To = None,
    text: answers.Text = None,
    encoding: answers.Encoding = None,
    separator: answers.Separator = None,
    header: answers.Header = None,
    sheet: answers.Sheet = None,
    device: answers.Device = None,
    trust_code: answers.TrustCode = False,
) -> None:
    """Label texts: CSV with the prediction, probabilities and uncertainty, in the input's order."""
    from search.serving import predict

    reading = {"encoding": encoding, "separator": separator, "header": header, "sheet": sheet}
    batches = predict(model, file, text=text, device=device, trust_code=trust_code, **reading)
    answers.write_csv(batches.schema.names, batches, to, file)
