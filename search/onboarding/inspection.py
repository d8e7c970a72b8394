"""`episweep data`: the summary of a file, a preset or a study's data, and how the terminal shows it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_prep.errors import DataError
from data_prep.in_memory import Frame, on_disk
from data_prep.loading import Summary, summarise
from data_prep.presets import PRESETS
from data_prep.spec import PATH_FIELDS, DataSpec, checked

if TYPE_CHECKING:
    from rich.table import Table

_STUDY_SUFFIXES = (".yaml", ".yml")
_MOST_CLASSES = 150


def data(source: str | Path | Frame | None = None, *, dataset: str | None = None, **options: Any) -> Summary:
    """What a file, folder, preset, DataFrame or study holds. `options` are those under a study's `data:`.

    `dataset` picks one of a study's several data sets.
    """
    with on_disk(source) as path, on_disk(options) as typed:
        return _summary(path, dataset, typed)


def _summary(source: str | Path | None, dataset: str | None, options: dict[str, Any]) -> Summary:
    if not isinstance(source, str | os.PathLike | None):
        raise DataError(f"expected a path, a preset, a DataFrame or a Dataset, not a {type(source).__name__}")
    if source is not None and Path(source).suffix.lower() in _STUDY_SUFFIXES:
        return summarise(*_of_study(Path(source), dataset, options))
    if dataset is not None:
        raise DataError(f"`dataset` picks one of a study's data sets, but {source} is no study file")
    return summarise(describe(source, options))


def describe(source: str | Path | None, options: dict[str, Any]) -> DataSpec:
    """The spec of a file, a folder or a preset's name."""
    if source is None:
        return checked(options)
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (`checked` refuses an unknown home)
    if isinstance(source, str) and source in PRESETS and (options.get("path") or not path.exists()):
        field = "preset"
    elif options.get("validation") or options.get("test"):
        field = "train"
    else:
        field = "path" if path.is_dir() else "file"
    if options.get(field) is not None:
        raise DataError(f"both {source} and `{field}` say where the rows are; keep one")
    return checked({**options, field: str(source)})


def _of_study(path: Path, dataset: str | None, options: dict[str, Any]) -> tuple[DataSpec, Path]:
    from search.study import load_study

    study = load_study(path)
    if not study.has_data:
        raise DataError(f"{path} has no data to show: its method is a function, which finds its own")
    if dataset is None and len(study.datasets) == 1:
        dataset = next(iter(study.datasets))
    if dataset is None or dataset not in study.datasets:
        raise DataError(f"set `dataset` to one of the data sets of {path}: {', '.join(study.datasets)}")
    # A path among the options is the caller's, so it is not relative to the study.
    paths = {name: Path(options[name]).expanduser().absolute() for name in PATH_FIELDS if options.get(name)}
    own = study.data_specs[dataset]
    spec = checked(own.model_dump(exclude_unset=True) | options | paths)
    return spec.with_default_folds(own.default_folds), study.base


def print_summary(summary: Summary) -> None:
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False)
    used = f"{summary.rows:,}" + (f" of {summary.rows_read:,}" if summary.rows < summary.rows_read else "")
    counted = f"{used} {summary.of_what}; fingerprint {summary.fingerprint}"
    console.print(counted, summary.roles, sep="\n", soft_wrap=True)
    console.print(_table_of_classes(summary, console.width))
    sections = {
        "How it was read": summary.notes,
        "What could spoil a comparison": [finding.message for finding in summary.findings]
        or ["Nothing found."],
    }
    for title, sentences in sections.items():
        if sentences:
            console.print(title, style="bold")
        for sentence in sentences:
            console.print(f"- {on_one_line(sentence)}", soft_wrap=True)


def on_one_line(text: str) -> str:
    """Keeps a text's line breaks and control codes from acting on the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _table_of_classes(summary: Summary, width: int) -> "Table":
    from rich import box
    from rich.table import Table
    from rich.text import Text

    parent = {name: coarse for coarse, names in summary.tree.items() for name in names}
    counts = {"rows": summary.classes, **summary.splits}
    names = list(parent or summary.classes)
    shown = names[:_MOST_CLASSES]
    table = Table(box=box.SIMPLE, show_footer=True, pad_edge=False, collapse_padding=True)
    if len(names) > len(shown):
        table.caption = f"and {len(names) - len(shown):,} more classes; --format json lists all"
    if parent:
        table.add_column("coarse", overflow="fold")
    table.add_column("range" if summary.target == "number" else "class", "all", overflow="fold")
    for title in counts:
        table.add_column(title, f"{summary.sizes.get(title, summary.rows):,}", justify="right", no_wrap=True)
    room = width - max(len(name) + len(parent.get(name, "")) for name in shown) - 10 * len(counts) - 8
    if room >= 15:
        table.add_column("first text", no_wrap=True, max_width=room)
    for name in shown:
        cells = [parent[name]] if parent else []
        cells += [name, *(f"{by_class[name]:,}" for by_class in counts.values())]
        cells += [summary.examples[name]] if room >= 15 else []
        table.add_row(*(Text(on_one_line(cell)) for cell in cells))
    return table
