"""A trial's settings, checked and complete."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import ceil, inf
from pathlib import Path
from typing import Any

from models.encoders.description import Encoder
from models.encoders.recipe import FeatureRecipe
from models.methods.lookup import find_method
from models.methods.source import Source
from models.settings.common import FREE_NAMES
from models.settings.declaration import PAIRED, SEVERAL_LABELS, Method, Situation
from models.settings.paths import NamedPath, with_texts
from models.targets import Target, target_of

_VERSION = 1
"""Raised whenever a change to training would give any method another result."""
_OFF: Mapping[str, Any] = {
    "label_smoothing": 0.0,
    "feature_precision": "fp32",
    "prefix": "",
    "on_top_of": "none",
    "class_weight": "none",
    "calibrate": "none",
    "novelty": "auto",
    "thresholds": "each",
}
"""At these values a setting stays out of a trial's id, so records that lack it still count."""
_EXACT_FIT_PASSES, _EXACT_FIT_STEPS = 60, 20
"""An exact fit has the arithmetic of so many passes, and beside that the overhead of so many steps."""
KERNEL_ANCHORS = 4096
"""With more rows, kernel ridge regression takes only so many as anchors, and its cost grows linearly."""
_UPDATE_FLOPS = 150
"""An optimiser's update of one parameter is bound by memory: it takes as long as this much arithmetic."""


def without_off(values: Mapping[str, Any]) -> dict[str, Any]:
    """Equal for the same settings, also if one side is from a version that lacked some that are off."""
    return {name: value for name, value in values.items() if name not in _OFF or value != _OFF[name]}


@dataclass(frozen=True)
class Cost:
    """A rough count of a trial's work, frozen features aside."""

    flops: float
    steps: int


class BaseConfig:
    """What holds for heads and for whole models alike."""

    values: Mapping[str, Any]
    source: Source | None
    paths: tuple[NamedPath, ...]
    """The files and folders that the settings of a user's method name."""

    @property
    def method(self) -> Method:
        return find_method(self.values["method"], self.source)

    @property
    def target(self) -> Target:
        return target_of(SEVERAL_LABELS in self.values)

    @property
    def is_paired(self) -> bool:
        return PAIRED in self.values

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the result, whatever the method is called."""
        method = self.source.digest if self.source else f"{self.method.name}/{self.method.version}"
        values = {**without_off(self.values), **self.own_free_names}
        contents = {
            own.name: own.name * own.may_be_a_word + own.revision for own in self.paths if own.revision
        }
        return {**with_texts(values, contents), "method": f"{method}/{_VERSION}"}

    @property
    def given(self) -> Mapping[str, Any]:
        """The values as the method gets them: a path leads to its files from any working folder."""
        places = {own.name: str(own.path) for own in self.paths if not own.may_be_a_word}
        return {**with_texts(self.values, places)}

    @property
    def own_free_names(self) -> dict[str, Any]:
        """The values of an own method's settings that have the name of a shared one."""
        names = FREE_NAMES.intersection(each.name for each in self.method.settings) if self.source else ()
        return {name: self.values[name] for name in names if name in self.values}

    def shared(self, name: str) -> Any:
        """A shared setting that may be off."""
        return _OFF[name] if name in self.own_free_names else self.values.get(name, _OFF[name])


@dataclass(frozen=True)
class Config(BaseConfig):
    """All that a worker needs to run a trial of a head, on any machine."""

    values: Mapping[str, Any]
    """Exactly the settings that are read, in canonical form."""
    encoder: Encoder
    source: Source | None = None
    """Set for a user's own method."""
    paths: tuple[NamedPath, ...] = ()
    length_limit: int | None = field(default=None, compare=False)
    """Where `max_length` was `auto`: the most that it could have come to."""

    @property
    def situation(self) -> Situation:
        return Situation(self.method, self.encoder, dict(self.values))

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the result, whatever the encoder and the method are called."""
        return super().identity | {"encoder": self.encoder.identity(self.values.get("pooling"))}

    @property
    def encoders(self) -> tuple[Encoder, ...]:
        """Those that must be on a worker's machine."""
        return (self.encoder,)

    @property
    def is_light(self) -> bool:
        """One core suits it, and it keeps no share of a GPU."""
        return not self.trains_encoder

    @property
    def acquires(self) -> bool:
        return bool(self.values.get("acquire", "none") != "none")

    @property
    def trains_encoder(self) -> bool:
        """The encoder runs in training, so frozen features cannot serve."""
        return self.situation.trains_encoder

    @property
    def live_encoder(self) -> Encoder:
        """The encoder as it runs in training.

        Under the methods of format 1, MPNet runs in the library: their stored models hold its tensor names,
        and their stored trials its dropout draws.
        """
        is_pinned = self.encoder.architecture.family == "mpnet" and not self.situation.has_prototypes
        return self.encoder.through_library() if is_pinned else self.encoder

    @property
    def uses_labels(self) -> bool:
        return self.method.fit != "none"

    @property
    def needs_shots(self) -> bool:
        """It cannot be fitted without training rows, as `prototype` can from the classes' names."""
        return self.uses_labels and not (self.method.base == "prototype" and self.values["name_weight"])

    @property
    def novelty(self) -> str:
        """The setting, with `auto` resolved."""
        if (typed := self.shared("novelty")) != "auto":
            return typed
        return (
            "epistemic" if self.method.epistemic else "max_logit" if self.method.base != "none" else "entropy"
        )

    @property
    def pool_size(self) -> int:
        return self.values.get("pool_size", 0)

    @property
    def epochs(self) -> int:
        return self.values.get("epochs", 0)

    def count(self, name: str, default: int = 0) -> int:
        """A size that built-in heads have. A user's head may lack it, or mean something else by its name."""
        value = self.values.get(name)
        return value if type(value) is int and value > 0 else default

    @property
    def inputs(self) -> tuple[FeatureRecipe, ...]:
        """How the encoder reads a text, once for each template."""
        typed = self.values.get("template", "{text} {pair}" if self.is_paired else "{text}")
        templates = [typed] if isinstance(typed, str) else typed
        if self.values.get("prompt") == "ptr":
            templates = [
                t.replace("{mask}", "{mask} {mask}") if t.count("{mask}") == 1 else t for t in templates
            ]
        pooling = self.values.get("pooling", "mask")
        precision = self.shared("feature_precision")
        max_length, prefix = self.values["max_length"], self.shared("prefix")
        *others, last = (
            FeatureRecipe(self.encoder, t, max_length, pooling, precision=precision, prefix=prefix)
            for t in templates
        )
        return *others, replace(last, layer_means=self.values.get("layer_means", False))

    @property
    def room(self) -> int:
        """The tokens that its longest template leaves for a text. It loads the tokenizer."""
        from models.prompts.template import load_template

        learned = self.values.get("prompt_length", 0)
        return min(load_template(recipe, learned).room_for_plain_text for recipe in self.inputs)

    def with_max_length(self, tokens: int) -> "Config":
        return replace(self, values={**self.values, "max_length": tokens})

    @property
    def recipes(self) -> tuple[FeatureRecipe, ...]:
        """The frozen features that serve this trial; none if the encoder runs in training."""
        return () if self.trains_encoder else self.inputs

    def with_encoder_folder(self, path: str | Path) -> "Config":
        return replace(self, encoder=self.encoder.at(path))

    def cost(
        self, n_train: int, n_eval: int, mean_tokens: float, n_classes: int, n_pool: float = inf
    ) -> Cost:
        """`n_eval` counts validation and test rows; `mean_tokens` is a text's, without the template.

        `n_pool` is the number of unlabelled rows, where there are fewer than `pool_size`.
        """
        values = self.values
        rounds = values.get("acquire_rounds", 0)
        n_train += values.get("acquire_labels", 0)
        if self.epochs:
            passes, steps = self.epochs, self.epochs * ceil(n_train / values["batch_size"])
        else:
            passes, steps = (_EXACT_FIT_PASSES, _EXACT_FIT_STEPS) if self.uses_labels else (0, 0)
        scorings = self.epochs if self.epochs and values.get("score_epochs", True) else 1
        # Validation rows, taken as half of `n_eval`, are the ones scored after each epoch.
        scored = n_eval * (scorings + 1) / 2 + rounds * min(self.pool_size, n_pool)
        head = self.head_parameters(n_classes)
        forward, backward, trained = self._encoder_work(mean_tokens)
        training = passes * n_train * (6 * head + forward + backward)
        if self.situation.has_prototypes:
            pool, width = min(self.pool_size, n_pool), sum(recipe.width for recipe in self.inputs)
            anchors, near = min(n_train + n_classes, KERNEL_ANCHORS), pool * self.inputs[0].size
            answering = 2 * (width * (width + anchors) + near * values["unlabelled"])
            solved = n_train + pool * values["unlabelled"]
            training = training * bool(self.epochs) + 2 * width**3 + solved * (answering + forward)
            forward += answering
        if self.epochs:
            training += steps * _UPDATE_FLOPS * (head + trained)
        if "orth_weight" in values:
            training += steps * 4 * self.count("directions") ** 2 * self.encoder.hidden_size
        indexed = 8 * self.count("eval_indices") * self.count("hidden_size") * (n_classes + 20)
        scoring = scored * (2 * head + forward) + n_eval * indexed * (1 + scorings / 20)
        if values.get("train") == "top":
            lower = self.encoder.layers - values["top_layers"]
            scoring += self.encoder.flops((n_train + n_eval) * self.tokens(mean_tokens), lower)
        return Cost((1 + rounds) * training + scoring, (1 + rounds) * steps)

    def tokens(self, mean_tokens: float) -> float:
        extra = 2 + self.values.get("prompt_length", 0)
        extra += len(self.shared("prefix").split())
        return sum(min(mean_tokens + len(r.template.split()) + extra, r.max_length) for r in self.inputs)

    def head_parameters(self, n_classes: int) -> int:
        size = self.encoder.hidden_size
        width = sum(recipe.width for recipe in self.inputs)
        if self.method.cloze and self.epochs:
            return width * (size + n_classes + 3 * self.count("directions"))
        networks = 2 * self.count("members") or (3 if self.count("index_size") else 1)
        return width * networks * self.count("hidden_size", n_classes)

    def _encoder_work(self, mean_tokens: float) -> tuple[float, float, float]:
        """A row's forward and backward work, and the encoder's trained parameters."""
        if not self.trains_encoder:
            return 0.0, 0.0, 0.0
        cached_below = "top_layers" in self.values and not self.situation.learns_prompt
        layers = self.values["top_layers"] if cached_below else self.encoder.layers
        forward = self.encoder.flops(self.tokens(mean_tokens), layers)
        if self.values["train"] in ("head", "lora"):
            return forward, forward, 0.0
        return forward, 2 * forward, self.encoder.flops(1, layers) / 2
