"""From what a study names (files, folders, a hub set or a preset) to tables, each with its split."""

from pathlib import Path

from data_prep.errors import DataError
from data_prep.names import choices, fold
from data_prep.notes import Notes
from data_prep.presets import DEMO_FILE, PRESETS, Preset
from data_prep.sources import files, hub, wos
from data_prep.spec import DataSpec


def read(spec: DataSpec, base: Path, notes: Notes) -> tuple[DataSpec, list[files.Part]]:
    """The tables that a spec names, and the spec with its preset's options, if it has a preset."""
    if spec.preset is None:
        return spec, files.read(spec, base, notes)
    preset = PRESETS[spec.preset]
    spec = _with_options(spec, preset, base)
    parts = wos.read(spec, base, notes) if spec.preset == "wos" else files.read(spec, base, notes)
    present = {role: name for role, name in preset.columns.items() if name in parts[0][1].columns}
    return _filled(spec, {role: (name,) if role == "text" else name for role, name in present.items()}), parts


def _with_options(spec: DataSpec, preset: Preset, base: Path) -> DataSpec:
    options = dict(preset.options)
    if spec.several_labels == "multi":
        options.pop("drop", None)  # Published results with several labels keep them all.
    local = spec.path or spec.file
    if not (local or spec.train or spec.hub):
        options |= {"hub": preset.hub} if preset.hub else {"file": str(DEMO_FILE)}
    if hub.is_repository(base / Path(local).expanduser()) if local else not spec.train:
        options["config"] = preset.config
    if spec.words and isinstance(words := options.get("words"), dict):
        typed = set(map(fold, spec.words))
        options["words"] = {name: own for name, own in words.items() if fold(name) not in typed} | spec.words
        spec = _unset(spec, "words")
    if isinstance(spec.tree, str) and preset.trees:
        if spec.tree not in preset.trees:
            raise DataError(f"the preset has no tree {spec.tree!r}. {choices(spec.tree, preset.trees)}")
        options["tree"] = preset.trees[spec.tree]
        spec = _unset(spec, "tree")
    elif preset.trees and spec.tree_separator is None:
        options["tree"] = next(iter(preset.trees.values()))
    return _filled(spec, options)


def _unset(spec: DataSpec, option: str) -> DataSpec:
    return DataSpec.model_construct(spec.model_fields_set - {option}, **dict(spec))


def _filled(spec: DataSpec, options: dict[str, object]) -> DataSpec:
    """Options that the study left out are filled in, and still count as not typed by the user."""
    typed = {name: getattr(spec, name) for name in spec.model_fields_set if getattr(spec, name) is not None}
    return DataSpec.model_construct(spec.model_fields_set, **(dict(spec) | options | typed))
