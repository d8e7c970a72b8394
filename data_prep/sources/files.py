"""Files, patterns and folders to tables, each with its split."""

import glob
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from data_prep import arrays, formats, limits
from data_prep.errors import DataError
from data_prep.formats.cells import Table
from data_prep.names import SPLITS, choices, in_order, listed, split_in
from data_prep.notes import Notes
from data_prep.sources import hub, parallel
from data_prep.spec import LABEL_FILES, DataSpec

Part = tuple[str | None, Table]
"""A table, and the split that it was given as, if any."""

_PACKED = {".gz", ".bz2", ".xz"}
_HIDDEN = re.compile(r"\.|~\$|__MACOSX$|__pycache__$|thumbs\.db$|desktop\.ini$", re.IGNORECASE)
_PAPERWORK = re.compile(
    r"(README|LICEN[CS]E|NOTICE)(\.\w+)?|(?i:readme)\.\w+|dataset_(dict|infos?)\.json|.+\.ya?ml"
)


def read(spec: DataSpec, base: Path, notes: Notes) -> list[Part]:
    if spec.train is not None:
        return [
            (split, table)
            for split, option in LABEL_FILES.items()
            if (texts := getattr(spec, split)) is not None
            for table in _named(texts, getattr(spec, option), base, spec, notes)
        ]
    typed = spec.file or spec.path
    if typed is None:
        assert spec.hub is not None
        local = base / Path(spec.hub).expanduser()
        return hub.read(str(local) if local.is_dir() else spec.hub, spec, notes)
    if spec.label_file is not None:
        return [(None, table) for table in _named(typed, spec.label_file, base, spec, notes)]
    paths = locate(typed, base)
    if len(paths) == 1 and paths[0].is_dir():
        return _folder(paths[0], spec, notes)
    if len(set(map(_split_of, paths)) - {None}) > 1:
        notes.add(
            f"The files that {typed!r} matches were pooled, though their names hold splits; "
            "`train`, `validation` and `test` keep them apart."
        )
    return [(None, table) for table in _pooled(paths, spec, notes)]


def _named(typed: str, labels: str | None, base: Path, spec: DataSpec, notes: Notes) -> Iterable[Table]:
    """The tables of a path or pattern, whose labels may be in a file of their own."""
    if labels is None:
        return _pooled(locate(typed, base), spec, notes)
    pair = [*locate(typed, base), *locate(labels, base)]
    if len(pair) != 2 or any(path.is_dir() for path in pair):
        raise DataError(f"{typed!r} and {labels!r} must be one file of texts and one file of their labels")
    return [parallel.read(pair[0], pair[1], spec, notes)]


def locate(typed: str, base: Path) -> list[Path]:
    """The file or folder that a path names, or the files that it matches as a pattern."""
    path = base / Path(typed).expanduser()
    if path.exists():
        return [path]
    pattern = str(Path(typed).expanduser())
    if matches := in_order(glob.glob(pattern, root_dir=base, recursive=True)):  # noqa: PTH207
        return [base / match for match in matches]
    beside = [entry.name for entry in _entries(path.parent)] if path.parent.is_dir() else []
    raise DataError(
        f"there is no file or folder {path}. {choices(path.name, beside) if beside else ''}".strip()
    )


def _visible(folder: Path) -> list[Path]:
    try:
        names = in_order(entry.name for entry in folder.iterdir())
    except OSError as error:
        raise DataError(f"cannot read {folder}: {error.strerror}") from None
    return [folder / name for name in names if not _HIDDEN.match(name)]


def _entries(folder: Path) -> list[Path]:
    """What may hold data. Where `datasets` saved a split, that is its shards and not its cache files."""
    entries = _visible(folder)
    if folder / "state.json" in entries and (
        shards := [path for path in entries if path.match("data*.arrow")]
    ):
        return shards
    return [path for path in entries if path.is_dir() or not _PAPERWORK.fullmatch(path.name)]


def _split_of(path: Path) -> str | None:
    return SPLITS.get(path.name.lower()) if path.is_dir() else split_in(path.name)


def _class_of(path: Path) -> str:
    """A file's name less its extensions. Other dots belong to the class, as in `comp.graphics.txt`."""
    return (path.with_suffix("") if path.suffix.lower() in _PACKED else path).stem


def _folder(folder: Path, spec: DataSpec, notes: Notes) -> list[Part]:
    if hub.is_repository(folder) or spec.config is not None:
        return hub.read(str(folder), spec, notes)
    entries = _entries(folder)
    if (folder / "data").is_dir() and not any(map(_split_of, entries)):
        inner = _entries(folder / "data")
        entries = inner if any(map(_split_of, inner)) else entries
    splits = {entry: _split_of(entry) for entry in entries}
    if "train" not in splits.values():
        return [(None, table) for table in _without_side_files(list(_pooled([folder], spec, notes)), notes)]
    others = [entry.name for entry in entries if splits[entry] is None]
    if others and spec.preset is None:
        notes.add(f"Not read, since their names hold no split: {listed(others)}.")
    parts: list[Part] = []
    for split in ("train", "validation", "test"):
        own = [entry for entry in entries if splits[entry] == split]
        if len({re.sub(r"\d+", "", entry.name) for entry in own}) > 1 and not parallel.find(own, spec):
            raise DataError(
                f"{listed(entry.name for entry in own)} in {folder} could each be the {split} split; "
                "name the files with `train`, `validation` and `test`"
            )
        parts += [(split, table) for table in _pooled(own, spec, notes)]
    return parts


def _without_side_files(tables: list[Table], notes: Notes) -> list[Table]:
    """Beside a file that holds all the splits, one with none of its columns is about something else."""
    whole = [table for table in tables if "split" in table.columns]
    if len(whole) != 1:
        return tables
    apart = [
        table.name for table in tables if table.headed and whole[0].columns.keys().isdisjoint(table.columns)
    ]
    if apart:
        notes.add(f"Not read, since {whole[0].name} holds the splits and has other columns: {listed(apart)}.")
    return [table for table in tables if table.name not in apart]


def _pooled(paths: list[Path], spec: DataSpec, notes: Notes) -> Iterator[Table]:
    """The tables of files and folders that make up one split, or one unsplit set."""
    if pair := parallel.find(paths, spec):
        notes.add(f"The texts of {pair[0].name} have their labels on the same lines of {pair[1].name}.")
        yield parallel.read(*pair, spec, notes)
        return
    kinds: dict[bool, str] = {}
    for path in paths:
        if not path.is_dir():
            table = Table.gather(path.name, formats.read_file(path, spec, notes))
            if not len(table):
                raise DataError(f"{path} holds no rows")
            is_class = len(paths) > 1 and len(table.columns) == 1 and _split_of(path) is None
            if is_class or len(table.columns) > 1:
                kinds.setdefault(is_class, path.name)
            if len(kinds) > 1:
                raise DataError(
                    f"{kinds[False]} is a table and {kinds[True]} has one column, so they cannot be pooled; "
                    "name the files to read, with a pattern such as '*.csv'"
                )
            if is_class:
                notes.add("Each file holds texts only, so its name is their label.")
                table = Table(
                    table.name,
                    {
                        "text": next(iter(table.columns.values())),
                        "label": arrays.repeat(_class_of(path), len(table)),
                    },
                )
            yield table
            continue
        entries = _entries(path)
        folders = [entry for entry in entries if entry.is_dir()]
        if not entries:
            raise DataError(f"{path} holds no data files")
        if not folders:
            yield from _pooled(entries, spec, notes)
            continue
        if loose := [entry.name for entry in entries if not entry.is_dir()]:
            notes.add(f"Not read, since they are in no class's folder: {listed(loose)}.")
        yield _folder_per_class(path, folders, spec, notes)


def _folder_per_class(parent: Path, folders: list[Path], spec: DataSpec, notes: Notes) -> Table:
    texts, labels = [], []
    for folder in folders:
        for path in _documents(folder):
            if formats.is_named_as_table(path):
                raise DataError(
                    f"{parent} is no folder of classes, as {path.relative_to(parent)} is a table; "
                    "name a file, a pattern such as '*/*.csv', or a folder inside it"
                )
            texts.append(_document(path, spec, notes))
            labels.append(folder.name)
    if len(set(labels)) < 2:
        raise DataError(f"{parent} holds folders, but not one of texts for each class; name a file in it")
    return Table(parent.name, {"text": arrays.strings(texts), "label": arrays.strings(labels)})


def _documents(folder: Path, depth: int = 1) -> Iterator[Path]:
    limits.check(depth, limits.NESTING, f"levels of folders above {folder}")
    for entry in _visible(folder):
        yield from _documents(entry, depth + 1) if entry.is_dir() else [entry]


def _document(path: Path, spec: DataSpec, notes: Notes) -> str:
    guessed = Notes()
    text = "\n".join(formats.read_lines(path, spec.encoding, guessed))
    limits.check(len(text), limits.CELL_CHARACTERS, f"characters in {path}")
    notes.tally("Files that are not UTF-8, whose `encoding` was guessed", path.name, len(list(guessed)))
    return text
