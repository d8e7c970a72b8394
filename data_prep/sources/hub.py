"""Data sets on the Hugging Face hub, and local folders laid out like its repositories."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from data_prep import arrays, formats
from data_prep.errors import DataError
from data_prep.formats import exports
from data_prep.formats.cells import Table
from data_prep.names import SPLITS, fold, listed
from data_prep.notes import Notes
from data_prep.spec import DataSpec


def is_repository(folder: Path) -> bool:
    """Whether a folder has a data set card that says which files make which split, or names classes."""
    card = folder / "README.md"
    if not card.is_file() or (folder / "dataset_dict.json").exists() or (folder / "state.json").exists():
        return False
    text = card.read_text("utf-8", "replace")
    return text.startswith("---") and bool(re.search(r"^(configs|dataset_info):", text, re.MULTILINE))


def read(name: str, spec: DataSpec, notes: Notes) -> list[tuple[str | None, Table]]:
    try:
        tables = _tables(name, spec, notes)
    except DataError:
        raise
    except Exception as error:  # `datasets` and the hub's client raise many kinds, with no common base.
        cause = " ".join(str(error.__cause__ or error).split())[:400]
        raise DataError(
            f"cannot load the data set {name!r}: {cause} (`config` and `revision` pick a part of it, "
            "and `path` names a local copy)"
        ) from None
    if len(tables) == 1:
        return [(None, table) for table in tables.values()]
    if "train" not in map(SPLITS.get, map(fold, tables)):
        notes.add(f"{name} has no training split, so its splits {listed(tables)} were pooled.")
        return [(None, table) for table in tables.values()]
    if others := [split for split in tables if fold(split) not in SPLITS]:
        notes.add(f"Splits of {name} that were not used: {listed(others)}.")
    return [(SPLITS[fold(split)], table) for split, table in tables.items() if fold(split) in SPLITS]


def _tables(name: str, spec: DataSpec, notes: Notes) -> dict[str, Table]:
    import datasets

    asked = hashlib.sha256(json.dumps([name, spec.config, spec.revision]).encode()).hexdigest()[:32]
    listing = Path(datasets.config.HF_DATASETS_CACHE, "episweep", f"{asked}.json")
    try:
        builder = datasets.load_dataset_builder(name, spec.config, revision=spec.revision)
    except Exception:  # As `datasets` does, fall back on an earlier copy whatever kept the hub away.
        if not listing.is_file():
            raise
        builder = None
    # Offline, `datasets` knows only the sets that it converted itself, which those of CSV files are not.
    if builder is None or (type(builder).__name__ == "Cache" and listing.is_file()):
        notes.add(f"The hub cannot be reached, so {name} is read from the files that were fetched before.")
        return _of_files(name, json.loads(listing.read_text("utf-8")), spec, notes)
    if spec.config is None and len(builder.builder_configs) > 1:
        notes.add(
            f"Read {builder.config.name!r} of the configs {listed(builder.builder_configs)} (see `config`)."
        )
    if builder.name == "csv" and builder.info.features is None:
        # `datasets` would guess the columns' types, and turn the labels 1.10 and NA into 1.1 and nothing.
        files = datasets.DownloadManager().download(
            {str(k): list(v) for k, v in builder.config.data_files.items()}
        )
        if not Path(name).is_dir():
            _remember(files, listing)
        return _of_files(name, files, spec, notes)
    builder.download_and_prepare()
    tables = {}
    for split, rows in builder.as_dataset().items():
        table = rows.data.table.replace_schema_metadata(rows.features.arrow_schema.metadata)
        batches, own = table.to_batches(arrays.BATCH_ROWS), f"{name} ({split})"
        tables[str(split)] = Table.gather(own, exports.of_arrow(iter(batches), own, spec, notes))
    return tables


def _of_files(name: str, files: dict[str, list[str]], spec: DataSpec, notes: Notes) -> dict[str, Table]:
    return {
        split: Table.gather(
            f"{name} ({split})", (b for path in paths for b in formats.read_file(Path(path), spec, notes))
        )
        for split, paths in files.items()
    }


def _remember(files: dict[str, list[str]], listing: Path) -> None:
    """Notes where each split's files were fetched to. A cache that cannot be written only loses that."""
    with suppress(OSError):
        listing.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile("w", encoding="utf-8", dir=listing.parent, delete=False) as draft:
            json.dump({split: list(map(str, paths)) for split, paths in files.items()}, draft)
        Path(draft.name).replace(listing)
