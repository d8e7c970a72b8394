"""The settings of a trial whose method is a whole model, which reads the texts itself, or a function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from models.encoders.description import Encoder
from models.errors import ModelError
from models.settings.config import BaseConfig, Config
from models.settings.declaration import PRETRAINED
from models.settings.keywords import missing_keywords
from models.settings.methods import IN_CONTEXT
from models.settings.paths import NamedPath
from models.settings.refusals import check_numbers
from models.user_code.source import Source

FILES = "files/"
"""Among a whole model's weights, the bytes of each file that its `save` wrote stand under this."""


@dataclass(frozen=True)
class WholeConfig(BaseConfig):
    values: Mapping[str, Any]
    source: Source | None = None
    """None for a built-in one."""
    pretrained: Mapping[str, Encoder] = field(default_factory=dict)
    """They travel, and count in its id. Of a user's, only a folder that its keyword `encoder` names does."""
    paths: tuple[NamedPath, ...] = ()

    inputs = recipes = ()
    room = 0
    length_limit = None

    @property
    def identity(self) -> dict[str, Any]:
        return super().identity | {setting: own.revision for setting, own in self.pretrained.items()}

    def with_pretrained(self, place: Callable[[Encoder], Encoder]) -> "WholeConfig":
        return replace(self, pretrained={setting: place(own) for setting, own in self.pretrained.items()})

    @property
    def uses_labels(self) -> bool:
        return bool(self.values["examples"]) if self.llm else not self.method.is_function

    @property
    def needs_shots(self) -> bool:
        """A user's own may answer from the classes' names, as a language model does."""
        return self.source is None and self.llm is None

    @property
    def is_light(self) -> bool:
        return not self.method.uses_gpu

    def check_can_be_saved(self) -> None:
        if not all(hasattr(self.model, name) for name in ("save", "load")):
            raise ModelError(
                f"{self.values['method']} cannot be exported, since episweep never pickles a model: give it "
                "`save(self, folder)` and a classmethod `load(cls, folder)`"
            )


AnyConfig = Config | WholeConfig


def pretrained_in(values: Mapping[str, Any], find: Callable[[str], Encoder]) -> dict[str, Encoder]:
    """Of a built-in whole model, which never runs their code. `find` gives the one that a setting names."""
    return {setting: find(setting).under({}) for setting in PRETRAINED if setting in values}


def refuse_for_whole(config: WholeConfig, raw: Mapping[str, Any]) -> None:
    name = config.settings.method
    if config.method.is_function:
        return
    check_numbers(config)
    if name == IN_CONTEXT and config.target.has_several:
        raise ModelError(
            f"method {name} lets the classes compete for one answer, so it cannot give a row several labels; "
            "use a method that pools, such as probe or prototype"
        )
    if config.target.has_classes and "predict_proba" not in config.method.answers_with:
        raise ModelError(
            f"{name} needs `predict_proba` to choose among classes. Its `predict` serves `target: number`"
        )
    if config.source and (missing := missing_keywords(config.model, config.values)):
        raise ModelError(f"{name} has no default for {', '.join(missing)}; set it under `fixed`")
    if "acquire" not in config.values and raw.get("acquire", "none") != "none":
        raise ModelError(
            f"{name} is a whole model, which cannot acquire labels; give `acquire` to the other methods in "
            "variants of their own"
        )
