"""The commands that put a winner to use: `export`, `predict`, `evaluate` and `rank`."""

import csv
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from io import TextIOWrapper
from math import isfinite
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer

import search
from cluster.writing import Destination
from search.cli.options import Flags, OutArgument, with_flags
from search.cli.printing import Format, print_columns, print_json
from search.errors import StudyError
from search.terminal import inert, inert_unless_id, printable, tell

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A folder that `export` wrote.")]
File = Annotated[Path, typer.Argument(metavar="FILE", help="Texts, in any format that `data` reads.")]
Text = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="The text column, or several. By default those of training."),
]
Device = Annotated[str | None, typer.Option(help="cpu or cuda. By default a GPU, if there is one.")]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Run the Python code in the model's folder.")]
To = Annotated[Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")]
_READING: Flags = {
    "encoding": (str, None, "The file's encoding, if it is not found."),
    "separator": (str, None, "The file's separator, if it is not found."),
    "header": (bool, None, "Whether the first row is a header."),
    "sheet": (str, None, "The sheet of a workbook."),
    "skip": (int, None, "Lines above the table."),
    "quoting": (bool, None, "Whether quotes enclose cells."),
    "surplus": (str, "COLUMN", "The column that holds the separator without quotes."),
    "records": (str, "KEY", "The key of a JSON file that holds the rows."),
}
_READING_LABELS: Flags = {
    "drop": (list[str], "LABEL", "Leave its rows out."),
    "label_separator": (str, "TEXT", "What joins a row's labels. By default as in training."),
    "missing_marks": (str, "zero|drop", "What a missing mark for a label means."),
    **_READING,
}


def export(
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

    saved = search.export(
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


@with_flags(_READING)
def predict(
    model: Model,
    file: File,
    to: To = None,
    text: Text = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Columns to carry over, between commas.")
    ] = None,
    *,
    device: Device = None,
    trust_code: TrustCode = False,
    **reading: Any,
) -> None:
    """Label texts: CSV with the prediction, probabilities, uncertainty and text of each row."""
    target = _destination(to, model, file)
    kept = [name.strip() for names in keep or () for name in names.split(",") if name.strip()]
    batches = search.predict(
        model, file, text=text, keep=kept, device=device, trust_code=trust_code, **reading
    )
    write_csv(batches.schema.names, batches, target, len(set(kept)))


@with_flags(_READING_LABELS)
def evaluate(
    model: Model,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Labelled texts, as a file or a folder.")],
    format: Annotated[
        Format, typer.Option("--format", "-f", help="json adds the confusion matrix.")
    ] = Format.terminal,
    text: Text = None,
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
    *,
    device: Device = None,
    trust_code: TrustCode = False,
    **reading: Any,
) -> None:
    """Score an exported model on labelled texts, overall and for each class."""
    reading |= {"text": text, "label": label, "label_file": label_file}
    reading |= {"rename": dict(map(_old_and_new, rename or ())) or None}
    result = search.evaluate(
        model, file, split=split, metrics=metric or (), device=device, trust_code=trust_code, **reading
    )
    (print_json if format == Format.json else _print_evaluation)(result)


def _old_and_new(typed: str) -> tuple[str, str]:
    old, equals, new = typed.partition("=")
    if not equals:
        raise StudyError(f"--rename takes OLD=NEW, got {typed!r}")
    return old, new


def _print_evaluation(result: "search.Evaluation") -> None:
    from models import METRICS
    from search.comparison.grid import one_line
    from search.comparison.values import NOT_READ
    from search.comparison.wording import Numbers, counted, decimals, number

    def share(value: float | None) -> str:
        return NOT_READ if value is None else number(value, 3)

    def line(name: str, score: float) -> list[str]:
        metric, half = METRICS.get(name), result.margins[name]
        numbers = Numbers(3 if metric and isfinite(metric.span) else decimals(abs(score)))
        return [metric.title if metric else name, numbers.plain(score), numbers.spread(half) if half else ""]

    print_columns([line(name, score) for name, score in result.scores.items()])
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


@with_flags(_READING)
def rank(
    model: Model,
    file: File,
    acquire: Annotated[
        str, typer.Option(help="margin, entropy, bald, variance, or diverse_margin for a varied batch.")
    ] = "margin",
    top: Annotated[int, typer.Option(help="How many texts to list.")] = 100,
    to: To = None,
    text: Text = None,
    *,
    device: Device = None,
    trust_code: TrustCode = False,
    **reading: Any,
) -> None:
    """List the unlabelled texts that are most worth labelling next."""
    target = _destination(to, model, file)
    ranked = search.rank(
        model, file, acquire=acquire, top=top, text=text, device=device, trust_code=trust_code, **reading
    )
    write_csv(ranked.schema.names, ranked.to_batches(), target)


def _destination(to: Path | None, model: Path, file: Path) -> Destination | None:
    from models.saved.folder import PARTS

    inputs = [file, *(model / part for part in PARTS)]
    return None if to is None else Destination(to, replace=True, inputs=inputs, error=StudyError)


def write_csv(names: Sequence[str], batches: Iterable[Any], to: Destination | None, kept: int = 0) -> None:
    if to is None:
        if isinstance(sys.stdout, TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8")
        try:
            _write(sys.stdout, names, batches, kept)
        except BrokenPipeError:  # The reader, such as `head`, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    with to.making() as path, path.open("w", encoding="utf-8", newline="") as file:
        _write(file, names, batches, kept)


def _write(file: TextIO, names: Sequence[str], batches: Iterable[Any], kept: int) -> None:
    """The last `kept` columns are the user's own."""
    writer = csv.writer(file, lineterminator="\n")
    shown = printable if file.isatty() else str
    guards = [inert] * (len(names) - kept) + [inert_unless_id] * kept
    writer.writerow(inert(shown(name)) for name in names)
    for batch in batches:
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            writer.writerow(_field(value, shown, guard) for value, guard in zip(row, guards, strict=True))
        file.flush()


def _field(
    value: str | int | float | None, shown: Callable[[str], str], guard: Callable[[str], str]
) -> str | int | None:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.7g}"
    return guard(shown(value)) if isinstance(value, str) else value
