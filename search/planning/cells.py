"""A study's axes, multiplied out into cells, each with its space of points.

Combinations that train the same thing are one cell. A setting is tuned only at points that read it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product
from math import prod
from pathlib import Path
from typing import Any

import models
from models.errors import ModelError
from models.settings.declaration import IMPLIED, MAY_BE_PATHS
from search.errors import StudyError
from search.hashing import canonical, digest
from search.planning.lengths import Lengths
from search.planning.trials import Hardware, Setup, make_setup
from search.study import Dimension, Study, Variant
from search.study.spec import MAX_TRIALS

DEFAULT_TRIALS = 12

Point = dict[str, Any]

_MAX_PROBES = 128


@dataclass(frozen=True)
class Space:
    """Settings that stay, and dimensions in an order that puts each after those it depends on."""

    fixed: Mapping[str, Any]
    dimensions: Mapping[str, Dimension]
    base: Path
    hardware: Hardware
    lengths: Lengths
    keeps_shots: bool = False
    """Some candidates read no labels. They still get the others' rows, so that all are scored alike."""
    _last: dict[str, Setup] = field(default_factory=dict, init=False, compare=False, repr=False)
    """The latest setup, since a proposed point is first checked and then used."""

    def setup(self, point: Mapping[str, Any]) -> Setup:
        if (key := repr(point)) not in self._last:
            self._last.clear()
            self._last[key] = make_setup(
                {**self.fixed, **point}, self.base, self.hardware, self.lengths, self.keeps_shots
            )
        return self._last[key]

    def draw(self, choose: Callable[[str, Dimension], Any]) -> Point:
        """One point, asking `choose` for each setting that is live given the earlier ones."""
        point: Point = {}
        for name, dimension in self.dimensions.items():
            if self._is_live(name, point):
                point[name] = choose(name, dimension)
        return point

    def grid(self, values: Callable[[Dimension], Sequence[Any]] = Dimension.values) -> Iterator[Point]:
        """Every point, lazily."""

        def extend(point: Point, names: Sequence[str]) -> Iterator[Point]:
            if not names:
                yield point
            elif self._is_live(names[0], point):
                for value in values(self.dimensions[names[0]]):
                    yield from extend({**point, names[0]: value}, names[1:])
            else:
                yield from extend(point, names[1:])

        return extend({}, list(self.dimensions))

    def probes(self) -> list[Point]:
        """Points to check: combinations of the choices that are words, and each end of the numbers."""

        def words(dimension: Dimension) -> Sequence[Any]:
            numeric = all(type(value) in (int, float) for value in dimension.landmarks)
            return dimension.landmarks[:1] if numeric else dimension.landmarks

        points = list(islice(self.grid(words), _MAX_PROBES))
        for name, dimension in self.dimensions.items():
            home = next((point for point in points if name in point), points[0])
            points += [self._near({**home, name: value}) for value in dimension.landmarks[1:]]
        return points

    def _near(self, wanted: Point) -> Point:
        return self.draw(lambda name, dimension: wanted.get(name, dimension.landmarks[0]))

    def _is_live(self, name: str, point: Point) -> bool:
        settings = {**self.fixed, **point}
        when = self.dimensions[name].when
        defaults = self.setup(point).values if when.keys() - settings.keys() else {}
        if not self.dimensions[name].applies(defaults | settings):
            return False
        if name == "shots" and self.setup(point).shots is not None:
            return True
        stated = {name: self.dimensions[name].landmarks[0], **settings}  # For a method that takes any.
        return name == "validation" or name in models.reads(stated, base=self.base)


def in_order(dimensions: Mapping[str, Dimension], names: Sequence[str]) -> dict[str, Dimension]:
    """The dimensions in the order of `names`, but each after those that its `when` names."""
    waiting = [name for name in names if name in dimensions]
    ordered: dict[str, Dimension] = {}
    while waiting:
        name = next((name for name in waiting if not dimensions[name].when.keys() & set(waiting)), None)
        if name is None:
            raise StudyError(f"the `when` conditions of {', '.join(waiting)} depend on each other")
        waiting.remove(name)
        ordered[name] = dimensions[name]
    return ordered


@dataclass(frozen=True)
class Cell:
    dataset: str
    axes: Mapping[str, Any]
    """None on an axis that the cell does not read."""
    also: Mapping[str, Sequence[Any]]
    """Other values of an axis that come to this cell."""
    space: Space
    probes: Sequence[Setup]
    """Its setups at the corners of its space: just one when nothing is tuned."""
    key: str
    """A hash of what it trains, whatever the study calls it. It seeds the cell's sampler."""
    grid: Sequence[Point] | None = None
    """Every point of its space, when the budget covers them all or the sampler is `grid`."""
    budget: int = 0
    """Its tuning trials for each repeat."""
    tuned_by: int | None = None

    @property
    def title(self) -> str:
        return title(self.axes)

    @property
    def settings(self) -> dict[str, Any]:
        """What it reads and does not tune."""
        values = {name: value for setup in reversed(self.probes) for name, value in setup.values.items()}
        return {name: value for name, value in values.items() if name not in self.space.dimensions}

    @property
    def length_limit(self) -> int | None:
        """As in `CellInfo`."""
        return min(setup.config.length_limit or 0 for setup in self.probes) or None

    def has(self, axis: str, value: Any) -> bool:
        return self.axes[axis] is None or self.axes[axis] == value or value in self.also.get(axis, ())


def title(axes: Mapping[str, Any]) -> str:
    """A cell's name in messages."""
    parts = [f"{axis}={spell(value)}" for axis, value in axes.items() if value is not None]
    return " ".join(parts) or "the only cell"


def spell(value: Any) -> str:
    """A setting's value as it would be typed."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spell, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


def check_size(study: Study, repeats: int) -> None:
    """Refuse a study that is too large, from its counts alone."""
    spaces = [study.tune, *({**study.tune, **variant.tune} for variant in study.variants.values())]
    tuning = max(_most_trials(study, space) for space in spaces)
    cells = prod(len(values) for values in study.axes.values())
    trials = cells * repeats * (tuning * study.search.seeds + reruns(study, tuning) + len(study.seeds))
    if trials > MAX_TRIALS:
        raise StudyError(
            f"the study expands to up to {trials:,} trials in {cells:,} cells; the limit is {MAX_TRIALS:,}"
        )


def reruns(study: Study, candidates: int) -> int:
    """The trials that `search.finalists` adds to a tuning. A lone candidate has nothing to be chosen from."""
    finalists = study.search.finalists
    return min(finalists.count, candidates) * finalists.seeds if finalists and candidates > 1 else 0


def _most_trials(study: Study, dimensions: Mapping[str, Dimension]) -> int:
    if not dimensions:
        return 0
    if study.search.sampler != "grid":
        return study.search.trials or DEFAULT_TRIALS
    for name, dimension in dimensions.items():
        if dimension.size is None:
            raise StudyError(
                f"the grid sampler cannot cover the range of {name}: list choices, or give a step"
            )
    return prod(dimension.size or 1 for dimension in dimensions.values())


def expand(
    study: Study, presets: Mapping[str, Mapping[str, Any]], lengths: Mapping[str, Lengths], hardware: Hardware
) -> list[Cell]:
    """The cells, in the order of the axes. `presets` holds the settings that each data set suggests."""
    alike: dict[tuple[str, str | None, str], list[Cell]] = {}
    for values in product(*study.axes.values()):
        axes = dict(zip(study.axes, values, strict=True))
        try:
            cell = _cell(study, axes, presets, lengths, hardware)
        except (ModelError, StudyError) as error:
            raise StudyError(f"{title(axes)}: {error}" if axes else str(error)) from None
        group = alike.setdefault((cell.dataset, axes.get("variant"), cell.key), [])
        if group:
            _check_distinct(group[0], cell)
        group.append(cell)
    return _share([_with_budget(_merge(group, study), study) for group in alike.values()], study)


def _cell(
    study: Study,
    axes: Mapping[str, Any],
    presets: Mapping[str, Mapping[str, Any]],
    lengths: Mapping[str, Lengths],
    hardware: Hardware,
) -> Cell:
    dataset = axes.get("dataset", next(iter(study.datasets)))
    variant = study.variants.get(axes.get("variant", ""), Variant())
    compared = {axis: value for axis, value in axes.items() if axis not in ("dataset", "variant")}
    later = {**study.datasets[dataset].fixed, **variant.fixed}
    implied, stated = (
        {"select_metric": study.metrics[0], **presets[dataset]},
        {**study.fixed, **compared, **later},
    )
    tuned = {name: each for name, each in study.tune.items() if name not in later} | dict(variant.tune)
    if not study.has_data and "method" not in stated | tuned:
        raise StudyError("it names no method, and with no data that must be a function")
    fixed = {**implied, **stated, IMPLIED: sorted(implied.keys() - stated.keys() - tuned.keys())}
    dimensions = in_order(tuned, study.setting_names)
    space = Space(fixed, dimensions, study.base, hardware, lengths[dataset])

    points = space.probes()
    live = {name: each for name, each in space.dimensions.items() if any(name in point for point in points)}
    setups = list(map(space.setup, points))
    if len({setup.shots is None for setup in setups}) > 1:
        space = replace(space, keeps_shots=True)
        setups = list(map(space.setup, points))
    setups = list({setup.key: setup for setup in setups}.values())
    # The setups stand for the choices of these, whose paths differ from machine to machine.
    ranges = {name: each.as_json() for name, each in live.items() if name not in MAY_BE_PATHS}
    read = {name for setup in setups for name in setup.values} - later.keys() - live.keys()
    return Cell(
        dataset=dataset,
        axes={axis: None if axis in compared and axis not in read else value for axis, value in axes.items()},
        also={},
        space=replace(space, dimensions=live),
        probes=setups,
        key=digest([setup.key for setup in setups], ranges),
    )


def _check_distinct(first: Cell, other: Cell) -> None:
    for axis in MAY_BE_PATHS:
        if first.axes.get(axis) != other.axes.get(axis):
            raise StudyError(f"compare.{axis}: {first.axes[axis]} and {other.axes[axis]} are the same {axis}")


def _merge(group: Sequence[Cell], study: Study) -> Cell:
    """One cell for combinations that train the same thing, named by the values that it really has."""
    cell = group[0]
    axes, also = dict(cell.axes), {}
    for axis, all_values in study.axes.items():
        values = list({canonical(other.axes[axis]): other.axes[axis] for other in group}.values())
        if len(values) == len(all_values) > 1:
            axes[axis] = None
        elif len(values) > 1:
            real = cell.probes[0].values.get(axis)
            axes[axis] = real if real in values else values[0]
            also[axis] = [value for value in values if value != axes[axis]]
    return replace(cell, axes=axes, also=also)


def _with_budget(cell: Cell, study: Study) -> Cell:
    dimensions = cell.space.dimensions.values()
    if not dimensions:
        return cell
    is_grid = study.search.sampler == "grid"
    budget = study.search.trials or (MAX_TRIALS if is_grid else DEFAULT_TRIALS)
    if all(dimension.size is not None and dimension.size <= MAX_TRIALS for dimension in dimensions):
        points = list(islice(cell.space.grid(), None if is_grid else 4 * budget + 1))
        if is_grid or len(points) <= 4 * budget:
            # Points that differ only in what the method ignores are one point.
            distinct = list({cell.space.setup(point).key: point for point in points}.values())
            if is_grid or len(distinct) <= budget:
                return replace(cell, grid=distinct, budget=min(budget, len(distinct)))
    return replace(cell, budget=budget)


def _share(cells: list[Cell], study: Study) -> list[Cell]:
    """Point each cell at the one whose tuning it uses."""
    if not study.share:
        return cells
    leaders = [
        (position, cell)
        for position, cell in enumerate(cells)
        if cell.budget and all(cell.has(axis, value) for axis, value in study.share.items())
    ]
    tuned = {position for position, _ in leaders}
    for position, cell in enumerate(cells):
        if position in tuned or not cell.budget:
            continue
        own = {
            axis: value for axis, value in cell.axes.items() if axis not in study.share and value is not None
        }
        found = next((pair for pair in leaders if all(pair[1].has(*item) for item in own.items())), None)
        offered = found[1].space.dimensions if found else {}
        unshared = [name for name, each in cell.space.dimensions.items() if offered.get(name) != each]
        if found is None or unshared:
            raise StudyError(
                f"search.share: {cell.title} tunes {', '.join(unshared)}, "
                f"but its cell at {title(study.share)} does not tune the same"
            )
        cells[position] = replace(cell, tuned_by=found[0], budget=0, grid=None)
    return cells
