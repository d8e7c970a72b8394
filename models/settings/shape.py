"""Which trials can train as one batched model. Imports without torch."""

import json
import math
from collections.abc import Hashable, Mapping
from typing import Any

from models.settings.config import Config
from models.settings.whole import AnyConfig
from models.targets.one import OneClass

# These act outside the batched model: on a trial's start, its rows, its rates or its scores.
_OUTSIDE = frozenset(
    {
        *("method", "encoder", "without", "init", "epochs", "schedule", "pool_size"),
        *("select_epoch", "select_metric", "score_epochs"),
    }
)
# These only decide which tokens a text has, and the next what frozen features hold.
_OF_TOKENS = frozenset({"template", "max_length"})
_OF_FEATURES = _OF_TOKENS | {"pooling", "prefix", "feature_precision"}
# Any other number with a fraction can be a tensor with a value for each trial.
_SHARED_NUMBERS = frozenset({"curvature", "dropout"})
# These are read only while their loss term is kept.
_OF_TERMS = frozenset({"ratio_form", "distance", "anchors", "curvature"})
_INDEX_STEP = 128


def widest_index(size: int) -> int:
    """Epinets for which this is equal fuse. It bounds the work that padding adds."""
    return _INDEX_STEP * math.ceil(size / _INDEX_STEP)


def shared_settings(config: Config) -> Mapping[str, Any]:
    """The settings whose values all the fused trials that read them must share."""
    free = _OUTSIDE | (_OF_TOKENS if config.trains_encoder else _OF_FEATURES)
    shared = {
        name: value
        for name, value in config.values.items()
        if name not in free and (name in _SHARED_NUMBERS or not isinstance(value, float))
    }
    if config.settings.method == "epinet":
        shared["index_size"] = widest_index(shared["index_size"])
    return shared


def shape_of(config: AnyConfig, classes: int, rows: Mapping[str, int]) -> Hashable | None:
    """Equal for trials that can be fused. None for one that always runs alone.

    `rows` counts the rows of each part of the task that the trial has, by the names in `Task.parts`.
    """
    if not isinstance(config, Config) or config.traits.base == "prototype":
        return None
    settings = config.settings
    # The library's pass takes one set of weights, and as many texts for each trial.
    if not config.encoder.architecture.packed and (
        settings.train in ("top", "all") or config.traits.contrasts
    ):
        return None
    shared = dict(shared_settings(config))
    if config.source:
        # A user's head may do anything with the terms that it is told to keep.
        head = [config.source.digest, config.values.get("without")]
    else:
        head = [config.method.head]
        shared = {name: own for name, own in shared.items() if name not in _OF_TERMS}
    # Trials take their steps together. Each is scored with those that have as many rows.
    counts = [rows["train"], rows.get("pool", 0) * bool(settings.acquire_labels)]
    scored = sorted(part for part, count in rows.items() if count and part != "pool")
    width = sum(recipe.width for recipe in config.inputs)
    return json.dumps([head, config.encoder.revision, shared, width, classes, counts, scored], sort_keys=True)


def fuses_exactly(config: AnyConfig) -> bool:
    """Whether a CPU gives this trial the same bits in any company, and is quicker for the company."""
    # With one hidden unit, the layers' matrices are vectors, which torch multiplies in other ways.
    is_mlp = config.settings.method == "mlp" and config.count("hidden_size") > 1
    return is_mlp and config.is_light and isinstance(config.target, OneClass)
