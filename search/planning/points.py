"""The points of a cell's space. A setting is tuned only at points that read it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import models
from search.errors import StudyError
from search.planning.hardware import Hardware
from search.planning.lengths import Lengths
from search.planning.trials import Setup, make_setup
from search.study import Dimension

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
    _last: dict[str, Setup] = field(default_factory=dict, init=False, compare=False, repr=False)
    """The latest setup, since a proposed point is first checked and then used."""

    def setup(self, point: Mapping[str, Any]) -> Setup:
        if (key := repr(point)) not in self._last:
            self._last.clear()
            self._last[key] = make_setup({**self.fixed, **point}, self.base, self.hardware, self.lengths)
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
