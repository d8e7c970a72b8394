"""A study like an output's own, with the winners fixed and nothing left to tune."""

import glob
import os
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cluster.bundle import original_path
from cluster.storage import Folder
from cluster.writing import Destination
from data_prep.spec import checked
from models.settings.keywords import with_nones
from models.settings.paths import NamedPath, texts_in, with_texts
from models.user_code.interactive import MAIN
from models.user_code.source import Source
from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.grid import one_line
from search.comparison.sweep import grouped
from search.comparison.tuning import Choice, settings_at
from search.comparison.values import describe
from search.comparison.views.axes import varying
from search.comparison.wording import listed
from search.deciding.baselines import LABEL_BUDGETS
from search.errors import StudyError
from search.store import schema
from search.store.manifest import Manifest
from search.study.document import as_yaml
from search.terminal import tell

Settings = dict[str, Any]

_REWRITTEN = (
    "name",
    "data",
    "datasets",
    "fixed",
    "compare",
    "variants",
    "tune",
    "search",
    "baseline",
    "decide",
)
_KEPT_OF_SEARCH = ("repeats", "time", "gpu_hours", "timeout", "checkpoint_every")


def write_study(
    analysis: Analysis, found: Sequence[Choice], to: Path, force: bool, base: str | Path | None
) -> Path:
    if to.suffix.lower() not in (".yaml", ".yml"):
        raise StudyError("--to writes a study, so name a file such as best.yaml. --format json gives data")
    remedy = "name another file with --to, or replace it with --force"
    file = Destination(to, replace=force, remedy=remedy, error=StudyError)
    sweep, manifest = analysis.sweep, analysis.sweep.manifests[0]
    winners = {each.cell: each for each in found}
    cells = [cell for cell in analysis.shown if cell in winners or not sweep.cells[cell].info.space]
    move = _Relocation(manifest, to.parent, base)
    content = _content(analysis, {cell: _settings(analysis, cell, winners.get(cell)) for cell in cells}, move)
    notes = list(_notes(analysis, cells))
    notes += [
        f"{to.parent / place} holds the code of {name}, as it ran." for name, place in move.copied.items()
    ]
    lines = [f"The study {manifest.name}, with its best hyperparameters fixed.", *notes]
    text = "".join(f"# {one_line(line)}\n" for line in lines) + as_yaml(content)
    move.write_code()
    file.write(text.encode())
    for note in notes:
        tell(f"note: {note}")
    return to


def _settings(analysis: Analysis, position: int, winner: Choice | None) -> Settings:
    """What the study gave this cell and the cell read, each in place of those that it overrules."""
    sweep = analysis.sweep
    info, manifest = sweep.cells[position].info, sweep.manifests[0]
    study, read = manifest.study, info.settings
    if winner:
        read = settings_at(sweep, sweep.finals[position, winner.repeat].max())
    compared = {axis: read.get(axis) if value is None else value for axis, value in info.axes.items()}
    layers = [
        study.get("fixed"),
        {axis: value for axis, value in compared.items() if axis in (study.get("compare") or ())},
        (study.get("datasets") or {}).get(info.dataset, {}).get("fixed"),
        (study.get("variants") or {}).get(info.axes.get("variant")),
        winner and winner.values,
    ]
    given = {name: value for layer in layers for name, value in (layer or {}).items() if name in read}
    return with_nones(with_texts(given, {key: own.name for key, own in manifest.own_metrics.items()}))


def _content(analysis: Analysis, cells: Mapping[int, Settings], move: "_Relocation") -> dict[str, Any]:
    sweep, manifest = analysis.sweep, analysis.sweep.manifests[0]
    study = manifest.study
    cells = {cell: move.settings(settings) for cell, settings in cells.items()}
    first, *others = cells.values()
    fixed = {name: value for name, value in first.items() if all(_has(own, name, value) for own in others)}
    cells = {cell: _without(own, fixed) for cell, own in cells.items()}
    by_dataset = {sweep.cells[cell].info.dataset: own for cell, own in cells.items()}
    if len(by_dataset) > 1 and (len(by_dataset) < len(cells) or not study.get("datasets")):
        raise StudyError(
            "one study cannot fix other values for each cell of each data set. Write one for each, as with "
            f"--where dataset={next(iter(by_dataset))}"
        )
    compared = _as_variants(analysis, cells) if len(cells) > len(by_dataset) else {}

    def data(name: str) -> dict[str, Any]:
        entry = move.data(_without(_data_of(study, name), ["fixed"]))
        # `decide` makes folds unasked, and the rows are to be the same without it.
        folds = manifest.datasets[name].folds
        return entry | {"folds": folds} if folds > 1 else entry

    content: dict[str, Any] = {"name": f"{manifest.name}-best"}
    if len(by_dataset) > 1:
        content["datasets"] = {name: data(name) | {"fixed": own} for name, own in by_dataset.items()}
    elif _data_of(study, name := next(iter(by_dataset))):
        content["data"] = data(name)
    content |= ({"fixed": fixed} if fixed else {}) | compared
    if search := {key: value for key, value in (study.get("search") or {}).items() if key in _KEPT_OF_SEARCH}:
        content["search"] = search
    if manifest.decide and "baseline" in compared:
        content["decide"] = study["decide"]
    rest = _without(study, _REWRITTEN)
    return content | rest | move.settings({key: rest[key] for key in ("metric", "report") if key in rest})


def _has(settings: Settings, name: str, value: Any) -> bool:
    return name in settings and repr(settings[name]) == repr(value)


def _data_of(study: Mapping[str, Any], name: str) -> dict[str, Any]:
    return dict((study.get("datasets") or {}).get(name) or study.get("data") or {})


def _as_variants(analysis: Analysis, cells: Mapping[int, Settings]) -> dict[str, Any]:
    """A variant for each cell, since each has its own winner.

    Budgets of labels stay axes too, so that a cell is still compared only with one that had as many.
    A variant leaves them open if its settings are the same at all of them.
    """
    sweep = analysis.sweep
    budgets = {
        axis: list(dict.fromkeys(own[axis] for own in cells.values() if axis in own))
        for axis in varying(sweep, list(cells))
        if axis in LABEL_BUDGETS and not any(axis in baseline for baseline in analysis.baselines.values)
    }
    budgets = {axis: values for axis, values in budgets.items() if values}
    arms = grouped(cells, lambda cell: describe(_without(sweep.cells[cell].axes, budgets)))
    variants: dict[str, Settings] = {}
    names: dict[int, str] = {}
    for members in arms.values():
        shared = [_without(cells[cell], budgets) for cell in members]
        is_open = len(members) == prod(map(len, budgets.values())) == shared.count(shared[0])
        for cell in members:
            settings = shared[0] if is_open else cells[cell]
            unnamed = ["dataset", *(budgets if is_open else ())]
            name = naming.arm(sweep, cell, unnamed).removeprefix("variant=")
            names[cell] = name if variants.get(name, settings) == settings else sweep.label(cell)
            variants[names[cell]] = settings
    found: dict[str, Any] = {"variants": variants} | ({"compare": budgets} if budgets else {})
    baselines = [names[other] for other in analysis.baselines.of[list(cells)].tolist() if other in cells]
    if len(set(baselines)) > 1:
        tell(
            f"note: only the variant {baselines[0]!r} stays a baseline, since a study has just one. "
            "To compare other cells with their own, write a study for each, with --where."
        )
    return found | ({"baseline": {"variant": baselines[0]}} if baselines else {})


def _without(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _notes(analysis: Analysis, cells: Sequence[int]) -> Iterator[str]:
    sweep = analysis.sweep
    if lacking := [naming.full(sweep, cell) for cell in analysis.shown if cell not in cells]:
        yield f"Left out, for lack of a winner: {listed(lacking)}."
    if any(sweep.cells[cell].data.folds > 1 for cell in cells):
        yield (
            "Each fold was tuned on rows that the others are tested on. With one winner for all folds, "
            "scores on this data are a little flattered: report those of the search."
        )


class _Relocation:
    """The paths and the code that an output's study names, as seen from another folder.

    It runs none of the study's code, and needs none of its files.
    """

    def __init__(self, manifest: Manifest, folder: Path, base: str | Path | None) -> None:
        self.copied: dict[str, str] = {}
        """Code that no path leads to, such as a notebook's, and the folder that is to hold a copy."""
        self._folder = folder.resolve()
        self._base = Path(base or original_path(manifest.base)).expanduser().resolve()
        self._sources = manifest.sources | {own.name: own.source for own in manifest.own_metrics.values()}
        named = (name for name in manifest.named_paths if not NamedPath(name, "", "").may_be_a_word)
        self._paths = {*manifest.folder_encoders, *named}
        self._files: dict[str, str] = {}

    def settings(self, values: Mapping[str, Any]) -> dict[str, Any]:
        named = list(texts_in(values))
        places = {name: self._path(name) for name in named if name in self._paths}
        places |= {name: self._code(name) for name in named if name in self._sources}
        return dict(with_texts(values, places))

    def data(self, entry: Mapping[str, Any]) -> dict[str, Any]:
        spec = checked(entry)
        places: dict[str, Any] = {field: self._pattern(typed) for field, typed in spec.local_paths().items()}
        if spec.hub and (self._base / spec.hub).is_dir():
            places["hub"] = self._path(spec.hub)
        tests = {test: dict(options) for test, options in spec.tests.items()}
        for (test, field), typed in spec.test_paths().items():
            tests[test][field] = self._pattern(typed)
        return {**entry, **places} | ({"tests": tests} if tests else {})

    def write_code(self) -> None:
        """A copy's folder is named by its hash, so a file that is there already is the user's edit of it."""
        folder = Folder(self._folder)
        for name, text in self._files.items():
            if not folder.exists(name):
                folder.write(name, text.encode())

    def _pattern(self, typed: str) -> str:
        return self._path(typed, is_pattern=glob.escape(typed) != typed and not (self._base / typed).exists())

    def _path(self, typed: str, is_pattern: bool = False) -> str:
        if typed.startswith(("/", "~")) or self._base == self._folder:
            return typed
        if not self._base.is_dir():
            raise StudyError(
                f"{typed} lay in {self._base}, which is gone. Name the study's folder with --base"
            )
        is_near = os.path.commonpath([self._base, self._folder]) != self._base.anchor
        way = os.path.relpath(self._base, self._folder) if is_near else str(self._base)
        way = way if way.startswith(("/", "..")) else f"./{way}"
        return posixpath.join(glob.escape(way) if is_pattern else way, typed.removeprefix("./"))

    def _code(self, name: str) -> str:
        target, _, attribute = name.rpartition(":")
        if target.endswith(".py"):
            moved = f"{self._path(target)}:{attribute}"
            return moved if (self._base / target).is_file() else self._copy(name)
        if target == MAIN:
            return self._copy(name)
        top = target.partition(".")[0]
        if (self._base / f"{top}.py").is_file():
            return f"{self._path(f'./{top}.py')}:{attribute}" if self._base != self._folder else name
        return self._copy(name) if (self._base / top).is_dir() and self._base != self._folder else name

    def _copy(self, name: str) -> str:
        try:
            source = TypeAdapter(Source).validate_python(self._sources[name])
        except ValidationError as error:
            raise StudyError(f"a source in {schema.MANIFEST} is damaged") from error
        place = self.copied[name] = f"episweep_{source.digest[:8]}"
        files, entry = dict(source.files), f"{source.module}.py"
        if entry not in files:
            entry = "episweep_entry.py"
            files[entry] = f"from {source.module} import {source.attribute}\n"
        self._files |= {f"{place}/{file}": text for file, text in files.items()}
        return f"./{place}/{entry}:{source.attribute}"
