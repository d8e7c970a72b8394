"""What a plan warns of: code that no trial's id covers, and settings that will disappoint."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from models.metrics.declared import metric_of
from models.settings.config import Config
from models.settings.paths import is_written_to
from models.user_code.importing import untracked_modules
from models.user_code.keys import keys_read
from models.user_code.source import Source
from search.deciding.finals import ScoredRows, may_collapse
from search.deciding.rule import Prospects
from search.planning.cells import Cell
from search.planning.design import Design
from search.planning.trials import Hardware, Setup
from search.study import Study

_OF_TUNING = ("trials", "finalists", "tune_on", "early_stopping")


def warnings_of(design: Design) -> list[str]:
    """The data sets' notes, and settings that do less than the study seems to expect.

    They are for whoever runs the study. What its readers must know too is among the cells' limits.
    """
    study, setups = design.study, design.setups
    found = [f"{name}: {note}" for name, folds in design.sources.items() for note in folds[0].dataset.notes]
    found += _settings_drawn_at_random(study.search.sampler, design.cells)
    sources = {setup.values["method"]: setup.config.source for setup in setups}
    found += _untracked_code(sources | {own.name: own.source for own in study.own_metrics.values()})
    found += _paths_as_typed(setups, study.base)
    named = {*study.fixed, *study.tune, *study.axes} - {"dataset", "variant"}
    named.update(*(variant.tune.keys() | variant.fixed.keys() for variant in study.variants.values()))
    if study.fixed.get("feature_precision") == "auto":
        named.discard("feature_precision")  # It asks for nothing in particular.
    if unread := named.difference(*(setup.values for setup in setups)):
        found.append(f"No cell reads {', '.join(sorted(unread))}, which therefore changes nothing.")
    found += _settings_passed_over(study) + _settings_never_read(setups)
    found += _idle_search_keys(study, design.cells)
    found += _poor_prospects(design)
    if design.present:
        found.append(
            "`auto` keeps the precision of this output's earlier trials, so that they still count. "
            "These machines would choose another: name a precision, or a new --out, to change it."
        )
    return found + _emulated_precisions(design.present or design.hardware, setups)


def _poor_prospects(design: Design) -> Iterator[str]:
    """Nothing tells beforehand how a metric varies unless it runs from 0 to 1."""
    if design.decide is None or metric_of(design.study.metrics[0]).span != 1:
        return
    for name, data in design.dataset_infos.items():
        is_risky = any(may_collapse(cell) for cell in design.cell_infos if cell.dataset == name)
        size = len(design.comparisons), ScoredRows.of(name, data), len(design.study.seeds)
        if warning := Prospects(design.decide, *size, is_risky).warning():
            yield f"{name}: " * (len(design.sources) > 1) + warning


def precisions(setups: Sequence[Setup]) -> set[tuple[str, str]]:
    """The settings of precision that these use, with their values."""
    return {
        (name, setup.values[name])
        for setup in setups
        for name in ("precision", "feature_precision")
        if (isinstance(setup.config, Config) or setup.config.llm) and setup.values.get(name)
    }


def _emulated_precisions(hardware: Hardware, setups: Sequence[Setup]) -> list[str]:
    return sorted(
        f"{name} is {value}, which not every {'GPU' if hardware.gpu else 'CPU'} here supports natively. "
        f"Emulating it can be many times slower than `{name}: fp32`."
        for name, value in precisions(setups)
        if hardware.emulates(value)
    )


def _untracked_code(sources: Mapping[str, Source | None]) -> list[str]:
    """`sources` are those of methods and metrics, by name."""
    return [
        f"{name} imports {module} from {place}, which is not part of its trials' ids. After an edit "
        "there, the old results are reused: put it beside the method, or use a new --out."
        for name, source in sources.items()
        for module, place in (untracked_modules(source) if source else ())
    ]


def _paths_as_typed(setups: Sequence[Setup], base: Path) -> list[str]:
    """Values that name something in the study's folder, and that the method still gets as mere text."""
    configs = [setup.config for setup in setups if setup.config.source]
    words = [
        f"{path.name} is a word, and also the name of a file or folder beside the study. It is hashed, but "
        f"the method gets the word. If it means the path, write ./{path.name}."
        for config in configs
        for path in config.paths
        if path.may_be_a_word
    ]
    outputs = [
        f"By its name, `{name}` is a place that {config.method.name} writes to, so {value} is neither hashed "
        "nor sent. If it is an input, give the setting another name."
        for config in configs
        for name in (setting.name for setting in config.method.settings)
        if is_written_to(config.method, name) and name not in config.method.writes
        if isinstance(value := config.values.get(name), str) and value and os.path.exists(base / value)  # noqa: PTH110
    ]
    return list(dict.fromkeys(words + outputs))


def _settings_passed_over(study: Study) -> list[str]:
    variants = [each.fixed.keys() | each.tune.keys() for each in study.variants.values()]
    return [
        f"Every variant sets `{name}` itself, so the value under `fixed` changes nothing."
        for name in study.fixed
        if variants and all(name in own for own in variants)
    ]


def _settings_never_read(setups: Sequence[Setup]) -> list[str]:
    """By any of the study's functions. They take any name, so this is what finds a misspelt one."""
    given: dict[str, bool] = {}
    for config in (setup.config for setup in setups if setup.config.method.is_function):
        keys = keys_read(config.model)
        for name in (setting.name for setting in config.method.settings):
            given[name] = given.get(name) or keys is None or name in keys
    return [
        f"No function reads config[{name!r}], which therefore changes nothing."
        for name, is_read in given.items()
        if not is_read
    ]


def _idle_search_keys(study: Study, cells: Sequence[Cell]) -> list[str]:
    search, tuned = study.search, [cell for cell in cells if cell.space.dimensions]
    if not tuned:
        idle = [f"search.{key}" for key in _OF_TUNING if getattr(search, key)]
        return [f"Nothing is tuned, so {key} changes nothing." for key in idle]
    configs = [setup.config for cell in tuned for setup in cell.probes] if search.early_stopping else []
    stopped = {
        config.settings.method
        for config in configs
        if config.settings.epochs or "report" in config.method.asks
    }
    causes = {
        config.settings.method: "it does not declare `report`"
        if config.source and config.method.whole
        else "it has no epochs"
        for config in configs
        if config.settings.method not in stopped
    }
    return [f"search.early_stopping cannot stop {name}, since {cause}." for name, cause in causes.items()]


def _settings_drawn_at_random(sampler: str, cells: Iterable[Cell]) -> list[str]:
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
