"""`episweep evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from search.cli import answers
from search.cli.printing import Format, print_columns, print_json
from search.errors import StudyError

if TYPE_CHECKING:
    from search.serving import Evaluation


def command(
    model: answers.Model,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Labelled texts, as a file or a folder.")],
    format: Annotated[
        Format, typer.Option("--format", "-f", help="json adds the confusion matrix.")
    ] = Format.terminal,
    text: answers.Text = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="The label column.")] = None,
    label_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The labels, a line for each of FILE's texts.")
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Score only train, validation or test, if it has splits."),
    ] = None,
    metric: Annotated[
        list[str] | None, typer.Option(metavar="FILE.py:FUNCTION", help="A metric of your own. Repeatable.")
    ] = None,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Count a label as one of the model's classes.")
    ] = None,
    drop: Annotated[list[str] | None, typer.Option(metavar="LABEL", help="Leave its rows out.")] = None,
    label_separator: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What joins a row's labels. By default as in training.")
    ] = None,
    missing_marks: Annotated[
        str | None, typer.Option(metavar="zero|drop", help="What a missing mark for a label means.")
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
    """Score an exported model on labelled texts, overall and for each class."""
    from search.serving import evaluate

    reading: dict[str, Any] = {"encoding": encoding, "separator": separator, "header": header, "sheet": sheet}
    reading |= {"skip": skip, "quoting": quoting, "surplus": surplus, "records": records}
    reading |= {"text": text, "label": label, "label_file": label_file}
    reading |= {"label_separator": label_separator, "missing_marks": missing_marks}
    reading |= {"rename": dict(map(_pair, rename or ())) or None, "drop": drop}
    result = evaluate(
        model, file, split=split, metrics=metric or (), device=device, trust_code=trust_code, **reading
    )
    (print_json if format == Format.json else _print)(result)


def _pair(typed: str) -> tuple[str, str]:
    old, equals, new = typed.partition("=")
    if not equals:
        raise StudyError(f"--rename takes OLD=NEW, got {typed!r}")
    return old, new


def _print(result: "Evaluation") -> None:
    from models import METRICS
    from search.comparison.grid import one_line
    from search.comparison.values import NOT_READ
    from search.comparison.wording import Numbers, counted, number

    def share(value: float | None) -> str:
        return NOT_READ if value is None else number(value, 3)

    margins = {name: Numbers(3).spread(half) if half else "" for name, half in result.margins.items()}
    print_columns(
        [
            [METRICS[name].title if name in METRICS else name, number(score, 3), margins[name]]
            for name, score in result.scores.items()
        ]
    )
    unknown = f", and {result.unknown_rows:,} of unknown classes" * bool(result.unknown_rows)
    print(
        f"\nOn {counted(result.rows, 'row')}{unknown}. ± is a 95% interval for this one model, over the rows."
    )
    if result.answered:
        print(f"These scores count its likeliest class on every row. Abstaining, it {result.answered}.")
    classes = [
        [one_line(name), f"{own.rows:,}", *map(share, (own.precision, own.recall, own.f1))]
        for name, own in result.classes.items()
    ]
    if classes:
        print()
        print_columns([["class", "rows", "precision", "recall", "F1"], *classes])
