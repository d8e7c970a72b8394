"""WOS-5736, from its original files or from any Web of Science table that names domains and areas."""

from pathlib import Path

import numpy as np

from data_prep import arrays, columns, formats
from data_prep.errors import DataError
from data_prep.formats.cells import Table
from data_prep.names import fold
from data_prep.notes import Notes
from data_prep.presets import WOS_AREAS
from data_prep.sources import files, hub
from data_prep.spec import DataSpec

_PAIRS = [(domain, area) for domain, areas in WOS_AREAS.items() for area in areas]
_COLUMNS = ("abstract", "domain", "area")


def read(spec: DataSpec, base: Path, notes: Notes) -> list[files.Part]:
    typed = spec.path or spec.file
    folder = files.locate(typed, base)[0] if typed else None
    if folder is not None and folder.is_dir() and not hub.is_repository(folder):
        if (folder / "Y.txt").exists():
            return [(None, _original(folder, spec, notes))]
        # The original archive calls its sheet Data.xlsx.
        if sheets := sorted(path for path in folder.glob("Data*") if path.is_file()):
            notes.add(f"Read {sheets[0].name}, the Web of Science sheet in {folder.name}.")
            spec = spec.model_copy(update={"path": str(sheets[0].absolute()), "file": None})
    parts = files.read(spec, base, notes)
    return [(split if spec.train else None, _selected(table, notes)) for split, table in parts]


def _selected(table: Table, notes: Notes) -> Table:
    """Areas are matched with their domains, since Medical has a "Depression" too."""
    texts, domains, typed = (table.columns[columns.named(table, name, "preset")] for name in _COLUMNS)
    wanted = {(fold(domain), fold(area)): area for domain, area in _PAIRS}
    pairs = zip(domains.to_pylist(), typed.to_pylist(), strict=True)
    areas = [wanted.get((fold(domain), fold(area)), "") for domain, area in pairs]
    rows = np.flatnonzero([bool(area) for area in areas])
    notes.tally("Rows outside the 11 areas of WOS-5736, left out", count=len(table) - len(rows))
    return Table(
        table.name, {"text": arrays.take(texts, rows), "label": arrays.take(arrays.strings(areas), rows)}
    )


def _original(folder: Path, spec: DataSpec, notes: Notes) -> Table:
    paths = (folder / name for name in ("X.txt", "Y.txt", "YL1.txt"))
    texts, ids, domains = (formats.read_lines(path, spec.encoding, notes) for path in paths)
    if not len(texts) == len(ids) == len(domains):
        raise DataError(
            f"X.txt, Y.txt and YL1.txt in {folder} have {len(texts):,}, {len(ids):,} and {len(domains):,} "
            "lines, but need a line each for every row"
        )
    known = {(str(n), str(list(WOS_AREAS).index(domain))): area for n, (domain, area) in enumerate(_PAIRS)}
    areas = [known.get((own.strip(), domain.strip()), "") for own, domain in zip(ids, domains, strict=True)]
    if "" in areas:
        raise DataError(
            f"line {areas.index('') + 1} of Y.txt and YL1.txt in {folder} is no class of WOS-5736"
        )
    return Table("X.txt", {"text": arrays.strings(texts), "label": arrays.strings(areas)})
