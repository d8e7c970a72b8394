"""`data` and `init`, which take the options under a study's `data:` as flags."""

import io
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import search
from data_prep.errors import DataError
from search.cli.options import Flags, with_flags
from search.cli.printing import Format
from search.terminal import tell

_FLAGS: Flags = {
    "text": (list[str], "COLUMN", "The text column, by name or number. Repeat it to join several."),
    "pair": (list[str], "A,B", "The two columns of a sentence pair."),
    "label": (list[str], "COLUMN", "The label column, by name or number. Repeat it for one-hot columns."),
    "target": (str, "classes|ordinal|number", "Whether the labels are classes, ordered classes or numbers."),
    "order": (list[str], "LOW,…,HIGH", "The order of the classes, where they are no numbers."),
    "preset": (str, "NAME", "Read SOURCE as a local copy of this preset."),
    "path": (str, "PATH", "A local copy of the preset that SOURCE names."),
    "train": (str, "FILE", "The training rows, in place of SOURCE."),
    "validation": (str, "FILE", "The validation rows; SOURCE then holds the training rows."),
    "test": (str, "FILE", "The test rows; SOURCE then holds the training rows."),
    "tests": (list[str], "NAME=FILE", "A further test set. Repeatable."),
    "label_file": (str, "FILE", "The labels of SOURCE or --train, one for each of its lines."),
    "validation_label_file": (str, "FILE", "The labels of --validation, one for each of its lines."),
    "test_label_file": (str, "FILE", "The labels of --test, one for each of its lines."),
    "hub": (str, "OWNER/NAME", "A data set on the hub, in place of SOURCE."),
    "config": (str, "NAME", "The hub data set's configuration."),
    "revision": (str, "NAME", "The hub data set's branch, tag or commit."),
    "encoding": (str, "NAME", "Such as utf-8, utf-16 or cp1250."),
    "separator": (str, "TEXT", "What stands between cells: any text, or tab, comma, semicolon, pipe, space."),
    "header": (bool, None, "Whether the first row names the columns."),
    "quoting": (bool, None, "Whether quotes enclose cells, or are plain text."),
    "skip": (int, "LINES", "Lines above the table."),
    "surplus": (str, "COLUMN", "The column whose text holds the separator without quotes."),
    "sheet": (str, "NAME", "The sheet of a workbook."),
    "records": (str, "KEY", "The key of a JSON document that holds the rows."),
    "clean": (bool, None, "Strip punctuation, digits, symbols and user mentions."),
    "max_characters": (int, "N", "Cut longer texts; 50,000 by default."),
    "names": (list[str], "A,B|FILE", "Names for the label ids in order, or a file that lists them."),
    "rename": (list[str], "OLD=NEW", "Rename a label. Repeatable."),
    "merge": (list[str], "NEW=A,B", "Make one class of several labels. Repeatable."),
    "drop": (list[str], "LABEL", "Leave a class out. Repeatable."),
    "keep": (list[str], "LABEL", "Keep only these classes. Repeatable."),
    "unknown": (list[str], "LABEL", "A class that models must tell apart, and never learn. Repeatable."),
    "keep_case": (bool, None, "Tell apart labels that differ only in case."),
    "several_labels": (str, "drop|first|keep|multi", "What becomes of rows with several labels."),
    "label_separator": (str, "TEXT", "What joins a row's labels: any text, or space, newline."),
    "missing_marks": (str, "zero|drop", "What a missing mark means, where each label has a column."),
    "words": (list[str], "LABEL=A,B", "A class's label words. Repeatable."),
    "tree": (list[str], "COLUMN|COARSE=A,B", "Coarse classes from a column, or listed. Repeatable."),
    "tree_separator": (str, "TEXT", "What follows the coarse class in a label, as the colon in LOC:city."),
    "level": (str, "fine|coarse", "With coarse, the tree's coarse classes are the classes."),
    "limit": (int, "ROWS", "Use a seeded, stratified sample of at most this many rows."),
    "split": (str, "A,B,C", "The shares of train, validation and test."),
    "split_column": (str, "COLUMN", "A column that says train, validation or test."),
    "folds": (int, "K", "Make K folds."),
    "group": (str, "COLUMN", "Rows with the same value here stay in one split."),
    "seed": (int, "N", "The seed of the splits and of --limit."),
}


@with_flags(_FLAGS)
def data(
    source: Annotated[
        str | None, typer.Argument(metavar="SOURCE", help="A file, folder, pattern, preset or study file.")
    ] = None,
    format: Annotated[Format, typer.Option("--format", "-f")] = Format.terminal,
    dataset: Annotated[str | None, typer.Option(metavar="NAME", help="One of a study's data sets.")] = None,
    **flags: Any,
) -> None:
    """Show what is read from your data, and what would spoil a comparison."""
    summary = search.data(source, dataset=dataset, **to_options(flags))
    if format == Format.json:
        print(json.dumps(asdict(summary), indent=2))
        return
    from search.onboarding.inspection import print_summary

    if isinstance(sys.stdout, io.TextIOWrapper):
        # The terminal's code page may lack the letters of the labels.
        sys.stdout.reconfigure(errors="backslashreplace")
    print_summary(summary)


@with_flags(_FLAGS)
def init(
    source: Annotated[
        str | None, typer.Argument(metavar="SOURCE", help="A file, folder, pattern or preset.")
    ] = None,
    to: Annotated[
        Path, typer.Option("--to", "--out", "-o", metavar="FILE", help="Where to write it; - only prints it.")
    ] = Path("study.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    **flags: Any,
) -> None:
    """Write a commented study for your data, and print it."""
    from search.onboarding.starter import draft

    options = to_options(flags)
    if to == Path("-") or _is_standard_output(to):
        sys.stdout.buffer.write(
            draft(source, Path("study.yaml") if to == Path("-") else to, options).encode()
        )
        return
    written = search.init(source, to, force=force, **options)
    sys.stdout.buffer.write(written.read_bytes())
    sys.stdout.flush()
    tell(f"\nWrote {written}. Its first lines say how to run it.")


def _is_standard_output(path: Path) -> bool:
    """True in `episweep init FILE > study.yaml`, where the shell has just made the file."""
    try:
        return os.path.samestat(os.fstat(sys.stdout.fileno()), path.stat())
    except OSError:
        return False


def to_options(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, in the shapes that a study has for them."""
    options = {name: value for name, value in flags.items() if value is not None and value != []}
    if "split" in options:
        options["split"] = options["split"].replace(",", " ").split()
    for name in ("names", "pair", "order"):
        if len(options.get(name, ())) == 1:
            options[name] = options[name][0].split(",")
    if len(options.get("tree", ())) == 1 and "=" not in options["tree"][0]:
        options["tree"] = options["tree"][0]
    for name in ("rename", "merge", "words", "tree", "tests"):
        if isinstance(options.get(name), list):
            options[name] = _mapping(name, options[name])
    return options


def _mapping(name: str, pairs: list[str]) -> dict[str, Any]:
    """A key that is given again adds to its list."""
    mapping: dict[str, Any] = {}
    for typed in pairs:
        key, equals, value = typed.partition("=")
        if not equals:
            raise DataError(f"--{name} takes {_FLAGS[name][1]}, not {typed!r}")
        if name not in ("rename", "tests"):
            mapping.setdefault(key, []).extend(value.split(","))
        elif mapping.setdefault(key, value) != value:
            raise DataError(
                f"--rename gives the label {key!r} two new names"
                if name == "rename"
                else f"--tests names {key!r} twice"
            )
    return mapping
