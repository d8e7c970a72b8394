"""Why the trials of an output's earlier run do not count for the study as it is now."""

from collections.abc import Iterator, Mapping
from typing import Any

from models.settings.declaration import PRETRAINED
from models.settings.paths import texts_in, with_texts
from models.types import Labels
from search.hashing import canonical
from search.planning.cells import spell, title
from search.store.manifest import CellInfo, DatasetInfo, Manifest

_MOST_NAMED = 3


def reasons_to_retrain(earlier: Manifest | None, planned: Manifest) -> list[str]:
    """A sentence for each change that gives trials new ids. What was only added to the study gets none."""
    if earlier is None:
        return []
    if earlier.edition < planned.edition:
        return [
            "An earlier version of episweep made this output, so the study is trained again. The old records "
            "stay, but its tables are replaced: use a new --out to keep both."
        ]
    pairs = {name: name for name in planned.datasets if name in earlier.datasets}
    if len(earlier.datasets) == len(planned.datasets) == 1:
        pairs = dict(zip(planned.datasets, earlier.datasets, strict=True))
    reasons = []
    for name, before in pairs.items():
        if change := _data_change(earlier.datasets[before], planned.datasets[name]):
            where = f"In {name}, " if len(planned.datasets) > 1 else "In the data, "
            reasons.append(where + change)
        old, new = (
            {test.part for test in own.tests.values()}
            for own in (earlier.datasets[before], planned.datasets[name])
        )
        if old != new:
            reasons.append("The further test sets changed, so final trials are trained again.")
    reasons += _edited_files(earlier, planned)
    reasons += _changed_settings(earlier, planned, pairs)
    return reasons


def _labels_change(old: Labels, new: Labels) -> str | None:
    if old.names != new.names:
        gone, added = sorted({*old.names} - {*new.names}), sorted({*new.names} - {*old.names})
        parts = [
            f"{how} {_few(list(map(repr, own)))}" for how, own in (("gone:", gone), ("new:", added)) if own
        ]
        return f"the classes changed ({'; '.join(parts) or 'their order'})"
    if (old.coarse_names, old.coarse_of) != (new.coarse_names, new.coarse_of):
        return "the label tree changed"
    return None if old == new else "the label words changed"


def _data_change(old: DatasetInfo, new: DatasetInfo) -> str | None:
    again = ", so its trials are trained again."
    if change := _labels_change(old.labels, new.labels):
        return change + again
    if old.folds != new.folds:
        return f"the number of folds changed from {old.folds} to {new.folds}{again}"
    if old.fingerprint == new.fingerprint:
        return None
    again = "Trials that now get other rows are trained again, and their scores may differ."
    if old.clean != new.clean:
        return f"`clean` was turned {'on' if new.clean else 'off'}. {again}"
    sizes = [
        f"{split} {old.rows.get(split, 0):,} to {new.rows.get(split, 0):,}"
        for split in old.rows | new.rows
        if old.rows.get(split) != new.rows.get(split)
    ]
    if sizes:
        return f"the number of rows changed ({', '.join(sizes)}). {again}"
    return (
        "the rows or their order changed: a text or label was edited, the file was sorted, or the splits "
        f"were drawn anew. A seed picks its shots by position. {again}"
    )


def _edited_files(earlier: Manifest, planned: Manifest) -> Iterator[str]:
    named = {str(name): own for own in PRETRAINED for cell in planned.cells for name in _values(cell, own)}
    for name, setting in named.items():
        if name in earlier.versions and earlier.versions[name] != planned.versions.get(name):
            yield f"The files of the {setting} {name} changed, so its trials are trained again."
    texts = (
        set(texts_in([(cell.settings, cell.space) for cell in earlier.cells])) if planned.named_paths else ()
    )
    for name, revision in planned.named_paths.items():
        if name in texts and earlier.named_paths.get(name, "") != revision:
            how = "changed" if name in earlier.hashed_paths else "was not hashed before"
            yield f"{name} {how}, so the trials whose settings name it are trained again."
    for name, source in planned.sources.items():
        if name in earlier.sources and canonical(earlier.sources[name]) != canonical(source):
            yield f"The code of the method {name} changed, so its trials are trained again."


def _values(cell: CellInfo, setting: str) -> list[str]:
    return (
        [cell.settings[setting]]
        if setting in cell.settings
        else cell.space.get(setting, {}).get("choices", [])
    )


def _changed_settings(earlier: Manifest, planned: Manifest, datasets: Mapping[str, str]) -> Iterator[str]:
    """Cells are matched by their axes. One with all the settings of some earlier cell has not changed."""
    before = {(cell.dataset, canonical(cell.axes)): cell for cell in earlier.cells}
    known = {(cell.dataset, canonical(_described(cell, earlier))) for cell in earlier.cells}
    cells_of: dict[str, list[str]] = {}
    for cell in planned.cells:
        dataset, new = datasets.get(cell.dataset, ""), _described(cell, planned)
        match = before.get((dataset, canonical(cell.axes)))
        if match is None or (dataset, canonical(new)) in known:
            continue
        old = _described(match, earlier)
        names = [name for name in old | new if old.get(name) != new.get(name)]
        # Another method brings other settings with it, which would bury the cause.
        for name in ["method"] if "method" in names else names:
            shown = _shown(match, name), _shown(cell, name)
            if shown[0] != shown[1]:
                cells_of.setdefault(f"`{name}` changed from {shown[0]} to {shown[1]}", []).append(
                    title(cell.axes)
                )
    for change, cells in cells_of.items():
        where = "" if len(cells) == len(planned.cells) else f" in {_few(cells)}"
        yield f"{change}{where}, so the earlier trials with the old value do not count."


def _described(cell: CellInfo, manifest: Manifest) -> dict[str, Any]:
    """What a cell trains. An encoder, a method or a file that only moved is the same one."""
    described = dict(with_texts(cell.settings | cell.space, manifest.hashed_paths))
    for setting in PRETRAINED:
        if isinstance(name := cell.settings.get(setting), str) and name in manifest.versions:
            described[setting] = manifest.versions[name]
    if cell.settings.get("method") in manifest.sources:
        described["method"] = manifest.sources[cell.settings["method"]]
    return {name: canonical(value) for name, value in described.items()}


def _shown(cell: CellInfo, name: str) -> str:
    if name not in cell.space:
        return spell(cell.settings.get(name, "unset"))
    return "{" + ", ".join(f"{key}: {spell(value)}" for key, value in cell.space[name].items()) + "}"


def _few(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
