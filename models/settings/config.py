"""A trial's settings, checked and complete."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from importlib import import_module
from typing import Any

from models.encoders.description import Encoder
from models.encoders.recipe import FeatureRecipe
from models.settings.declaration import PAIRED, Method, Traits, target_in
from models.settings.lookup import find_method
from models.settings.paths import NamedPath, with_texts
from models.targets import Target
from models.user_code.importing import load_class
from models.user_code.source import Source

_VERSION = 3
"""Raised whenever a change to training would give any method another result."""
KERNEL_ANCHORS = 4096
"""With more rows, kernel ridge regression takes only so many as anchors, and its cost grows linearly."""


@dataclass(frozen=True)
class Settings:
    """Those that episweep's own code acts on. One that a trial does not read has the value here: off."""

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


class BaseConfig:
    """What holds for heads and for whole models alike."""

    values: Mapping[str, Any]
    """Exactly the settings that are read, in canonical form, as they are stored and shown."""
    source: Source | None
    """Set for a user's own method."""
    paths: tuple[NamedPath, ...]
    """The files and folders that the settings of a user's method name."""
    pretrained: Mapping[str, Encoder]
    """The models that must be on a worker's machine, by the setting that names each."""

    @property
    def encoders(self) -> tuple[Encoder, ...]:
        return tuple(self.pretrained.values())

    @property
    def llm(self) -> Encoder | None:
        """Set for `in_context`."""
        return self.pretrained.get("llm")

    @property
    def method(self) -> Method:
        return find_method(self.values["method"], self.source, self.values)

    @property
    def model(self) -> Any:
        """The class of its head or its whole model, or its function. This runs a user's source."""
        module, _, name = self.method.head.partition(":")
        return load_class(self.source) if self.source else getattr(import_module(module), name)

    @cached_property
    def settings(self) -> Settings:
        """As `method` does, this runs the source of a user's method."""
        return Settings.of(self.values, self.method if self.source else None)

    @property
    def target(self) -> Target:
        return target_in(self.values)

    @property
    def is_paired(self) -> bool:
        return PAIRED in self.values

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the result, whatever the method is called."""
        method = self.source.digest if self.source else f"{self.method.name}/{self.method.version}"
        contents = {
            own.name: own.name * own.may_be_a_word + own.revision for own in self.paths if own.revision
        }
        return {**with_texts(self.values, contents), "method": f"{method}/{_VERSION}"}

    @property
    def given(self) -> Mapping[str, Any]:
        """The values as the method gets them: a path leads to its files from any working folder."""
        places = {own.name: str(own.path) for own in self.paths if not own.may_be_a_word}
        return {**with_texts(self.values, places)}

    @property
    def novelty(self) -> str:
        """The setting, with `auto` resolved."""
        if self.settings.novelty != "auto":
            return self.settings.novelty
        if self.method.epistemic:
            return "epistemic"
        return "entropy" if self.method.base == "none" else "max_logit"

    def count(self, name: str, default: int = 0) -> int:
        """A size that built-in heads have. A user's method may lack it, or mean something else by it."""
        value = self.values.get(name)
        return value if type(value) is int and value > 0 else default


@dataclass(frozen=True)
class Config(BaseConfig):
    """All that a worker needs to run a trial of a head, on any machine."""

    values: Mapping[str, Any]
    encoder: Encoder
    source: Source | None = None
    paths: tuple[NamedPath, ...] = ()
    length_limit: int | None = field(default=None, compare=False)
    """Where `max_length` was `auto`: the most that it could have come to."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "encoder", self.encoder.under(self.values))
        object.__setattr__(self, "pretrained", {"encoder": self.encoder})

    @property
    def traits(self) -> Traits:
        return Traits(self.method, self.encoder, dict(self.values))

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the result, whatever the encoder and the method are called."""
        return super().identity | {"encoder": self.encoder.identity(self.settings.pooling)}

    @property
    def is_light(self) -> bool:
        """One core suits it, and it keeps no share of a GPU."""
        return not self.trains_encoder

    @property
    def trains_encoder(self) -> bool:
        """The encoder runs in training, so frozen features cannot serve."""
        return self.traits.trains_encoder

    @property
    def uses_labels(self) -> bool:
        return self.method.fit != "none"

    @property
    def needs_shots(self) -> bool:
        """It cannot be fitted without training rows, as `prototype` can from the classes' names."""
        return self.uses_labels and not (self.method.base == "prototype" and self.settings.name_weight)

    @cached_property
    def inputs(self) -> tuple[FeatureRecipe, ...]:
        """How the encoder reads a text, once for each template."""
        settings = self.settings
        typed = settings.template or ("{text} {pair}" if self.is_paired else "{text}")
        templates = [typed] if isinstance(typed, str) else typed
        if settings.prompt == "ptr":
            templates = [
                t.replace("{mask}", "{mask} {mask}") if t.count("{mask}") == 1 else t for t in templates
            ]
        first = FeatureRecipe(
            self.encoder,
            templates[0],
            settings.max_length,
            settings.pooling,
            precision=settings.feature_precision,
            prefix=settings.prefix,
        )
        *others, last = (replace(first, template=template) for template in templates)
        return *others, replace(last, layer_means=settings.layer_means)

    @property
    def room(self) -> int:
        """The tokens that its longest template leaves for a text. It loads the tokenizer."""
        from models.encoders.template import load_template

        learned = self.settings.prompt_length
        return min(load_template(recipe, learned).room_for_plain_text for recipe in self.inputs)

    def with_max_length(self, tokens: int) -> "Config":
        return replace(self, values={**self.values, "max_length": tokens})

    @property
    def recipes(self) -> tuple[FeatureRecipe, ...]:
        """The frozen features that serve this trial; none if the encoder runs in training."""
        return () if self.trains_encoder else self.inputs

    def with_pretrained(self, place: Callable[[Encoder], Encoder]) -> "Config":
        return replace(self, encoder=place(self.encoder))
