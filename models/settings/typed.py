"""The settings that episweep's own code acts on, with their types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from models.settings.declaration import Method


@dataclass(frozen=True)
class Settings:
    """A setting that a trial does not read has the value here, which turns it off."""

    method: str
    train: str = "head"
    prompt: str = "manual"
    prompt_length: int = 0
    template: str | Sequence[str] = ()
    prefix: str = ""
    pooling: str = "mask"
    layer_means: bool = False
    max_length: int = 0
    trust_remote_code: bool = False
    top_layers: int = 0
    lora_rank: int = 0
    lora_alpha: float = 0.0
    precision: str = "fp32"
    feature_precision: str = "fp32"
    head_first: bool = False
    head_epochs: int = 0
    epochs: int = 0
    batch_size: int = 0
    micro_batch_size: int = 0
    lr: float = 0.0
    encoder_lr: float = 0.0
    weight_decay: float = 0.0
    schedule: str = "constant"
    warmup: float = 0.0
    max_grad_norm: float = 0.0
    label_smoothing: float = 0.0
    class_weight: str = "none"
    select_epoch: str = "last"
    select_metric: str = ""
    score_epochs: bool = False
    class_frequencies: str = "training"
    calibrate: str = "none"
    thresholds: str = "each"
    novelty: str = "auto"
    joint_form: str = "dyadic"
    acquire: str = "none"
    acquire_labels: int = 0
    acquire_rounds: int = 0
    pool_size: int = 0
    name_weight: float = 0.0
    unlabelled: bool = False
    contrast_temperature: float = 0.0

    @classmethod
    def of(cls, values: Mapping[str, Any], own: Method | None) -> "Settings":
        """`own` is a user's method. What it declares has a meaning of its own, whatever its name."""
        names = {each.name for each in fields(cls)} - {each.name for each in (own.settings if own else ())}
        return cls(**{name: value for name, value in values.items() if name in names})
