"""What a plan warns of: code that no trial's id covers, and settings that will disappoint."""

from collections.abc import Iterable, Mapping, Sequence

from models.methods.importing import untracked_modules
from models.methods.source import Source
from search.planning.cells import Cell
from search.planning.hardware import Hardware
from search.planning.trials import Setup
from search.study import Study


def emulated_precisions(hardware: Hardware, setups: Sequence[Setup]) -> list[str]:
    asked = {
        (name, setup.values.get(name)) for setup in setups for name in ("precision", "feature_precision")
    }
    return sorted(
        f"{name} is {value}, which not every {'GPU' if hardware.gpu else 'CPU'} here supports natively. "
        f"Emulating it can be many times slower than `{name}: fp32`."
        for name, value in asked
        if value and hardware.emulates(value)
    )


def untracked_code(sources: Mapping[str, Source | None]) -> list[str]:
    """`sources` are those of methods and metrics, by name."""
    return [
        f"{name} imports {module} from {place}, which is not part of its trials' ids. After an edit "
        "there, the old results are reused: put it beside the method, or use a new --out."
        for name, source in sources.items()
        for module, place in (untracked_modules(source) if source else ())
    ]


def settings_passed_over(study: Study, cells: Iterable[Cell]) -> list[str]:
    """Values that some cells, or all, do not get."""
    methods = {setup.values["method"] for cell in cells for setup in cell.probes}
    variants = [each.fixed.keys() | each.tune.keys() for each in study.variants.values()]
    return [
        *(
            f"{', '.join(sorted(own))} declares its own `{name}`, so the other methods do not get that "
            "setting. Rename it there, if they should."
            for name, own in study.claimed.items()
            if methods - own
        ),
        *(
            f"Every variant sets `{name}` itself, so the value under `fixed` changes nothing."
            for name in study.fixed
            if variants and all(name in own for own in variants)
        ),
    ]


def settings_drawn_at_random(sampler: str, cells: Iterable[Cell]) -> list[str]:
    """CMA-ES moves only through ranges of numbers that every trial of the cell has."""
    spaces = [cell.space.dimensions for cell in cells if cell.budget and not cell.grid and sampler == "cmaes"]
    names = {
        name for space in spaces for name, each in space.items() if each.choices is not None or each.when
    }
    if not names:
        return []
    is_all = all(names >= space.keys() for space in spaces)
    return [
        f"The sampler cmaes cannot search lists of choices or settings with `when`, so it draws "
        f"{', '.join(sorted(names))} at random{', which makes it the same as `random`' * is_all}. "
        "Give ranges with `low` and `high`, or use tpe."
    ]
