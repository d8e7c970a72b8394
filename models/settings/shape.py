"""Which trials can train as one batched model. Imports without torch."""

import json
from collections.abc import Hashable, Mapping
from typing import Any

from models.settings.config import Config
from models.settings.whole import AnyConfig

# These act outside the batched model: on a trial's start, its rows, its rates or its scores.
_OUTSIDE = frozenset(
    {
        *("method", "encoder", "without", "init", "epochs", "schedule", "pool_size"),
        *("select_epoch", "select_metric", "score_epochs"),
    }
)
# These only decide what frozen features hold.
_OF_FEATURES = frozenset({"template", "pooling", "prefix", "max_length", "feature_precision"})
# Any other number with a fraction can be a tensor with a value for each trial.
_SHARED_NUMBERS = frozenset({"curvature", "dropout"})
# These are read only while their loss term is kept.
_OF_TERMS = frozenset({"ratio_form", "distance", "anchors", "curvature"})


def shared_settings(config: Config) -> Mapping[str, Any]:
    """The settings whose values all the fused trials that read them must share."""
    free = _OUTSIDE if config.trains_encoder else _OUTSIDE | _OF_FEATURES
    return {
        name: value
        for name, value in config.values.items()
        if name not in free and (name in _SHARED_NUMBERS or not isinstance(value, float))
    }


def shape_of(config: AnyConfig, classes: int, rows: Mapping[str, int]) -> Hashable | None:
    """Equal for trials that can be fused. None for a whole model, prototypes, or an encoder's own weights.

    `rows` counts the rows of each part of the task that the trial has, by the names in `Task.parts`.
    """
    values = config.values
    if (
        not isinstance(config, Config)
        or values.get("train") in ("top", "all")
        or config.situation.has_prototypes
    ):
        return None
    settings = dict(shared_settings(config))
    if config.source:
        # A user's head may do anything with the terms that it is told to keep.
        head = [config.source.digest, values.get("without")]
    else:
        settings = {name: value for name, value in settings.items() if name not in _OF_TERMS}
        # The exact ratio term draws from the stream that the encoder's dropout draws from.
        head = [config.method.head, config.trains_encoder and values.get("ratio_form") == "exact"]
    reads_pool = "acquire_labels" in values or values.get("class_frequencies") == "estimated"
    counts = {part: count for part, count in rows.items() if count and (reads_pool or part != "pool")}
    width = sum(recipe.width for recipe in config.inputs)
    return json.dumps([head, config.encoder.revision, settings, width, classes, counts], sort_keys=True)


def fuses_exactly(config: AnyConfig) -> bool:
    """Whether a CPU gives this trial the same bits in any company, and is quicker for the company."""
    # With one hidden unit, the layers' matrices are vectors, which torch multiplies in other ways.
    is_mlp = config.settings.method == "mlp" and config.values["hidden_size"] > 1
    return is_mlp and config.is_light and not config.target.has_several
