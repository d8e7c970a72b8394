"""The baselines of a table: those that its studies state, or the one that it was asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from search.comparison.sweep import Sweep
from search.comparison.values import Spell, describe, resolve, show
from search.comparison.wording import listed
from search.deciding.baselines import ROW_AXES, assumed_baselines, baselines_of
from search.errors import StudyError


@dataclass(frozen=True)
class Baselines:
    of: NDArray[np.int64]
    """The position of each cell's baseline; -1 where it has none, or is its own."""
    values: tuple[Mapping[str, Any], ...]
    """Such as `{"method": "prompt"}`. Several folders may each bring their own, and two may be assumed."""
    assumed: bool
    """Nobody stated a baseline."""

    @property
    def axes(self) -> list[str]:
        """Those that a baseline names alone. The verdicts say whether they matter."""
        return [axis for values in self.values if len(values) == 1 for axis in values]

    def name(self, spell: Spell = describe) -> str:
        if self.assumed and len(self.values) > 1:
            first, second = self.values
            return (
                f"{spell(first)}, and within it {spell({n: v for n, v in second.items() if n not in first})}"
            )
        return listed(list(map(spell, self.values)))


def find_baselines(sweep: Sweep, chosen: Mapping[str, Any]) -> Baselines:
    """`chosen` replaces the studies' own baselines. A folder that states none takes the first one stated."""
    override = {name: _one_value(sweep, name, typed) for name, typed in chosen.items()}
    stated = next((manifest.baseline for manifest in sweep.manifests if manifest.baseline), {})
    placed = [cell.placed for cell in sweep.cells]
    of = np.full(len(sweep.cells), -1)
    values = {}
    for source in sweep.sources:
        named = override or source.manifest.baseline or stated
        for turn, baseline in enumerate([named] if named else assumed_baselines(sweep.axes)):
            found = baselines_of(placed, list(sweep.axes), baseline)
            lacking = [cell for cell in found if sweep.cells[cell].results is source and of[cell] < 0]
            of[lacking] = [found[cell] for cell in lacking]
            if lacking or not turn:
                values[describe(baseline)] = baseline
    return Baselines(of, tuple(values.values()), assumed=not (override or stated))


def _one_value(sweep: Sweep, name: str, typed: Any) -> Any:
    if name in ROW_AXES:
        raise StudyError(
            "a baseline cannot name a data set or a test set: scores on different rows are never paired"
        )
    values = resolve(sweep.axes, name, typed)
    if len(values) > 1:
        raise StudyError(f"a baseline has one value of {name}, got {show(typed)!r}")
    return values[0]
