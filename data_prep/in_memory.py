"""DataFrames and `datasets` objects as Parquet files, so that they are read just as files are."""

import hashlib
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, TypeGuard

from data_prep.errors import DataError

_SUFFIX = ".parquet"


class _HasColumns(Protocol):
    @property
    def columns(self) -> Any: ...


class _HasColumnNames(Protocol):
    @property
    def column_names(self) -> Any: ...


Frame = _HasColumns | _HasColumnNames
"""A DataFrame of pandas or Polars, an Arrow table, or a `Dataset` or `DatasetDict` of `datasets`."""


def is_frame(value: Any) -> TypeGuard[Frame]:
    is_table = hasattr(value, "columns") and hasattr(value, "__arrow_c_stream__")
    return is_table or _is_of_datasets(
        value, "Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict"
    )


@dataclass(frozen=True)
class Copy:
    """A frame as the content of one Parquet file, or of a folder with one for each split."""

    kind: str
    parts: Mapping[str, bytes]
    """By what follows the stem in each file's path."""

    @classmethod
    def of(cls, frame: Any) -> "Copy":
        kind = type(frame).__name__
        if _is_of_datasets(frame, "IterableDataset", "IterableDatasetDict"):
            raise DataError(f"an {kind} is a stream, and may have no end; load it without `streaming=True`")
        if not isinstance(frame, Mapping):
            return cls(kind, {_SUFFIX: _as_parquet(frame)})
        splits = {re.sub(r"[^\w-]", "_", str(split)): rows for split, rows in frame.items()}
        return cls(kind, {f"/{split}{_SUFFIX}": _as_parquet(rows) for split, rows in splits.items()})

    @property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for name, content in self.parts.items():
            digest.update(name.encode() + content)
        return digest.hexdigest()[:32]

    def save(
        self, folder: Path, stem: str, write: Callable[[Path, bytes], object] = Path.write_bytes
    ) -> Path:
        """Gives the file or folder to read."""
        for name, content in self.parts.items():
            path = folder / f"{stem}{name}"
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                write(path, content)
            except OSError as error:
                raise DataError(f"cannot write the {self.kind}'s rows to {path}: {error.strerror}") from None
        return folder / (stem + _SUFFIX * (_SUFFIX in self.parts))


@contextmanager
def on_disk(value: Any) -> Iterator[Any]:
    """The value, with a temporary file's path in place of each frame in it."""
    with ExitStack() as stack:

        def saved(frame: Frame) -> Path:
            copy = Copy.of(frame)
            return copy.save(Path(stack.enter_context(TemporaryDirectory())), copy.kind)

        yield with_paths(value, saved)


def with_paths(value: Any, saved: Callable[[Frame], Path]) -> Any:
    """Frames may stand in mappings too, as those of `train` and `tests` do."""
    if is_frame(value):
        return saved(value)
    if isinstance(value, Mapping):
        return {key: with_paths(item, saved) for key, item in value.items()}
    return value


def _is_of_datasets(value: Any, *kinds: str) -> bool:
    library = sys.modules.get("datasets")
    return any(isinstance(value, getattr(library, kind, ())) for kind in kinds)


def as_table(frame: Any) -> Any:
    """The frame's rows in Arrow, with their types."""
    import pyarrow as pa

    if not _is_of_datasets(frame, "Dataset"):
        return _of_pandas(frame) if hasattr(frame, "iloc") else pa.table(frame)
    if frame.format["type"] == "custom":
        raise DataError("the Dataset has a transform that runs only on access; apply it with `map` instead")
    # Its own table still holds the rows that `filter` and `select` took out.
    return frame.with_format("arrow")[:].replace_schema_metadata(frame.features.arrow_schema.metadata)


def _as_parquet(frame: Frame) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = as_table(frame)
    if not table.num_columns:
        raise DataError(f"the {type(frame).__name__} has no columns")
    sink = pa.BufferOutputStream()
    pq.write_table(table.combine_chunks(), sink)
    return bytes(sink.getvalue())


def _of_pandas(frame: Any) -> Any:
    """Column by column, since pandas allows what Arrow does not: repeated names and mixed types."""
    import pyarrow as pa

    def array(column: Any) -> Any:
        kind = getattr(column.dtype, "categories", column).dtype.name
        # Arrow keeps these two as bare numbers.
        if not kind.startswith(("interval", "period")):
            with suppress(pa.ArrowException, OverflowError):
                return pa.array(column, from_pandas=True)
        cells = zip(column, column.isna(), strict=True)
        return _of_objects(column.name, [None if is_missing else cell for cell, is_missing in cells])

    named = [
        at for at, name in enumerate(frame.index.names) if name is not None and name not in frame.columns
    ]
    frame = frame.reset_index(named, allow_duplicates=True) if named else frame
    names = [".".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    return pa.Table.from_arrays([array(column) for _, column in frame.items()], names)


def _of_objects(name: str, cells: list[Any]) -> Any:
    """As text. A list of labels is written as Python writes it, which is read as a list again."""
    import pyarrow as pa

    def text(cell: Any) -> str:
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)

    try:
        return pa.array([None if cell is None else text(cell) for cell in cells])
    except UnicodeEncodeError as error:
        context = ascii(error.object[max(error.start - 30, 0) : error.end])
        raise DataError(f"in the column {name!r}, the text {context} holds half of a character") from None
