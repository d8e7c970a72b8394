"""What a saved model's description must hold. It may have been edited, or come from elsewhere."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from models.encoders.description import Encoder
from models.errors import ModelError
from models.settings.common import ENCODER, METHOD, settings_of
from models.settings.declaration import FACTS, Method, Traits
from models.types import Labels

_ADDED_LATER = (
    *("label_smoothing", "feature_precision", "prefix", "on_top_of"),
    *("class_weight", "calibrate", "novelty", "thresholds", "global_attention"),
)
"""The oldest models lack these settings, which are then off."""


def check_inside(name: object, what: str) -> None:
    """Refuses a file's name unless it stays below the folder that it is joined to, on any system."""
    parts = name.split("/") if isinstance(name, str) else [""]
    if any(part in ("", ".", "..") or set(part) & set("\\:\0") for part in parts):
        raise ModelError(f"{what} lists the file {name!r}, whose name leads out of its folder")


def check_settings(values: Mapping[str, Any], method: Method, encoder: Encoder | None) -> None:
    """Every setting that is read is there and valid, and none is unknown."""
    # Those versions had no `prefix`. The head would now be given other vectors than it was trained on.
    if encoder and encoder.architecture.scales_words and "prefix" not in values:
        raise ModelError("an earlier episweep misread its encoder's word vectors; run the study again")
    now = Traits(method, encoder, {"method": values["method"], "encoder": values.get("encoder")})
    now.values.update({fact: True for fact in FACTS if fact in values})
    declared = settings_of(method)
    for setting in declared:
        if setting.when and not setting.when.holds(now):
            continue
        if setting.name in values:
            setting.check(values[setting.name])
        elif setting.name not in _ADDED_LATER:
            raise ModelError(f"it lacks the setting {setting.name!r}")
        now.values[setting.name] = values.get(setting.name, setting.default)
    if encoder and values["max_length"] == "auto":
        raise ModelError("its max_length must be a number")
    for name in values.keys() - {*FACTS, *(setting.name for setting in (METHOD, ENCODER, *declared))}:
        raise ModelError(f"it has the setting {name!r}, which this episweep lacks")


def abstention_threshold(about: Mapping[str, Any]) -> float | None:
    if (abstain := about.get("abstain")) is None:
        return None
    threshold = abstain.get("threshold") if isinstance(abstain, Mapping) else None
    if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
        raise ModelError(f"the model's threshold for abstaining must be from 0 to 1, not {threshold!r}")
    return float(threshold)


def checked_labels(found: Mapping[str, Any]) -> Labels:
    labels = Labels(*(_tuples(found[field.name]) for field in fields(Labels)))
    names = labels.names
    if not names or not isinstance(names, tuple) or not all(isinstance(name, str) for name in names):
        raise ModelError("its classes are not a list of names")
    if not len(set(names)) == len(names) == len(labels.words) == len(labels.coarse_of):
        raise ModelError("its lists of classes, label words and coarse classes differ in length")
    return labels


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
