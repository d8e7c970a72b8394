"""A study like an output's own, with the winners fixed and nothing left to tune."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

from cluster.writing import Destination
from models.settings.keywords import with_nones
from models.settings.paths import with_texts
from search.comparison import naming
from search.comparison.analysis import Analysis
from search.comparison.best.paths import Move
from search.comparison.grid import one_line
from search.comparison.tuning import Choice, settings_at
from search.comparison.values import describe
from search.comparison.views.axes import varying
from search.comparison.wording import listed
from search.deciding.baselines import LABEL_BUDGETS
from search.errors import StudyError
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
    move = Move(manifest, to.parent, base)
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


def _content(analysis: Analysis, cells: Mapping[int, Settings], move: Move) -> dict[str, Any]:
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
    arms: dict[str, list[int]] = {}
    for cell in cells:
        arms.setdefault(describe(_without(sweep.cells[cell].axes, budgets)), []).append(cell)
    variants: dict[str, Settings] = {}
    names: dict[int, str] = {}
    for members in arms.values():
        shared = [_without(cells[cell], budgets) for cell in members]
        is_open = len(members) == prod(map(len, budgets.values())) == shared.count(shared[0])
        for cell in members:
            settings = shared[0] if is_open else cells[cell]
            name = naming.arm(sweep, cell, ["dataset", *(budgets if is_open else ())]).removeprefix(
                "variant="
            )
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
