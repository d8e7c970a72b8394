"""The points that Optuna has proposed. They are kept, since another version of it would propose others."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from cluster.storage import Folder
from models.errors import ModelError
from search.errors import StudyError
from search.hashing import canonical
from search.planning.cells import with_budget
from search.planning.design import Design
from search.planning.points import Point
from search.store.manifest import Manifest, Slot
from search.store.points import read_points
from search.store.records import read_records
from search.study.spec import SearchSpec


@dataclass
class Proposals:
    by_key: dict[str, Point] = field(default_factory=dict)
    """The key is a hash of all that the sampler knew when it was asked."""
    recorded: Mapping[tuple[int, int], Sequence[Point]] = field(default_factory=dict)
    """For an output that has no file of points: those that its records show, by cell and repeat."""


def sampler_settings(search: SearchSpec, metrics: Sequence[str]) -> list[object]:
    """What the study says that bears on the proposals, beside the cell."""
    return [search.sampler, search.generation, search.seed, search.seeds, search.objectives(metrics)]


def read_proposals(folder: Folder, design: Design, previous: Manifest | None) -> Proposals:
    stored = read_points(folder)
    if stored or previous is None or not any(slot.stage == "tune" for slot in previous.slots):
        return Proposals(stored)
    return Proposals(recorded=_recorded(folder, design, previous))


def _recorded(folder: Folder, design: Design, previous: Manifest) -> dict[tuple[int, int], list[Point]]:
    """A record's settings are taken as the point only where they give the very same trial again."""
    search, before = design.study.search, SearchSpec.model_validate(previous.study.get("search") or {})
    if before.early_stopping != search.early_stopping or (
        sampler_settings(before, previous.metrics) != sampler_settings(search, design.study.metrics)
    ):
        return {}
    now, then = (
        [canonical([cell.dataset, cell.settings, cell.space]) for cell in manifest.cells]
        for manifest in (design.manifest(), previous)
    )
    earlier = replace(design.study, search=before)
    positions = {
        description: position
        for position, (description, cell) in enumerate(zip(now, design.cells, strict=True))
        if not with_budget(cell, earlier).grid  # A grid's points were not Optuna's.
    }
    records = read_records(folder, ["trial_id", "settings"])
    settings = dict(zip(records["trial_id"].to_pylist(), records["settings"].to_pylist(), strict=True))
    found: dict[tuple[int, int], list[Point]] = {}
    for slot in previous.slots:
        position = positions.get(then[slot.cell])
        if slot.stage == "tune" and position is not None and slot.trial_id in settings:
            points = found.setdefault((position, slot.repeat), [])
            if slot.number == len(points):
                points += filter(None, [_point(design, position, slot, json.loads(settings[slot.trial_id]))])
    return found


def _point(design: Design, position: int, slot: Slot, settings: Point) -> Point | None:
    cell = design.cells[position]
    try:
        point = cell.space.draw(lambda name, dimension: settings[name])
        trial = design.trial(cell, cell.space.setup(point), "tune", slot.repeat, slot.seed)
    except (KeyError, ModelError, StudyError):
        return None
    is_inside = all(cell.space.dimensions[name].holds(value) for name, value in point.items())
    return point if is_inside and trial.id == slot.trial_id else None
