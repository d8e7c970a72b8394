"""What a plan warns of: cut texts, code that no trial's id covers, and settings that will disappoint."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_prep.types import Dataset
from models.methods.importing import untracked_modules
from models.methods.source import Source
from models.methods.whole import SEEDS
from models.prompts.template import Template, load_template
from models.settings.whole import AnyConfig
from search.planning.cells import Cell
from search.planning.hardware import Hardware
from search.planning.trials import Setup
from search.study import Study

_BYTES_TOKENISED = 1_000_000
"""For one note, which then takes under a second. Beyond that, a sample of the texts gives an estimate."""


def cut_texts(dataset: Dataset, configs: Iterable[AnyConfig]) -> list[str]:
    """A note for each encoder and `max_length` that cuts texts, under its longest template."""
    templates: dict[tuple[str, int], list[Template]] = {}
    for config in configs:
        for recipe in config.inputs:
            template = load_template(recipe, config.values.get("prompt_length", 0))
            templates.setdefault((recipe.encoder.name, recipe.max_length), []).append(template)
    splits = (dataset.train, dataset.validation, dataset.test, *dataset.tests.values())
    texts = pa.chunked_array([split.texts for split in splits if split is not None])
    notes = []
    for (name, max_length), alike in templates.items():
        count, is_exact = _count_cut(texts, max(alike, key=lambda template: template.length))
        if count:
            share = f"{count / len(texts):.0%}" if 100 * count >= len(texts) else "under 1%"
            notes.append(
                f"{'' if is_exact else 'About '}{count:,} of {len(texts):,} texts ({share}) "
                f"{'is' if count == 1 else 'are'} cut at the end to fit max_length: {max_length} with {name}."
            )
    return notes


def _count_cut(texts: pa.ChunkedArray, template: Template) -> tuple[int, bool]:
    """How many are cut, and whether all that could be were tokenised."""
    sizes = pc.binary_length(texts).to_numpy()
    long = np.flatnonzero(sizes > template.surely_fitting)
    if not len(long):
        return 0, True
    # Even steps through the texts by their size stand for them better than a random draw.
    long = long[np.argsort(sizes[long], kind="stable")]
    work = np.minimum(sizes[long], template.most_characters).sum()
    step = int(np.ceil(work / _BYTES_TOKENISED))
    sample = texts.take(long[step // 2 :: step]).to_pylist()
    return round(template.count_cut(sample) * len(long) / len(sample)), step == 1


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


def own_models(configs: Iterable[AnyConfig]) -> Iterator[str]:
    own = {config.values["method"]: config for config in configs if config.source and config.method.whole}
    for name, config in own.items():
        for keyword in (keyword for keyword in SEEDS if keyword in config.values):
            yield (
                f"{name} has a default for `{keyword}`, so seeds change its rows but not that. "
                f"With `{keyword}=None` in its constructor, it gets each trial's seed."
            )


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
