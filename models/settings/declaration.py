"""How settings and methods declare themselves."""

import difflib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, Literal

from models.encoders.description import Encoder
from models.encoders.sentence import Sentence
from models.errors import ModelError
from models.targets import ONE_CLASS, TARGETS, Target

PAIRED, READS_VALIDATION = "data.pair", "fit.validation"
OF_TARGETS = {name: f"data.{name}" for name in TARGETS if name != ONE_CLASS.name}
FACTS = (PAIRED, *OF_TARGETS.values(), READS_VALIDATION)
"""What the data and a whole model are like. Each stands among a trial's settings, as true, where it holds."""
PRETRAINED = ("encoder", "llm")
"""The settings that name a pretrained model: on the hub, or by a path that differs between machines."""
MAY_BE_PATHS = (*PRETRAINED, "method")
"""With the one that names a user's own code."""
IMPLIED = "study.implied"
"""Among the values to resolve, it lists those that the study does not state, such as a preset's template."""


def suggest(typed: object, valid: Iterable[str]) -> str:
    """The end of a message that lists the valid names, with the nearest first."""
    valid = list(valid)
    nearest = difflib.get_close_matches(str(typed), valid, n=1)
    return (f"did you mean {nearest[0]!r}? " if nearest else "") + f"Valid: {', '.join(valid)}"


def target_in(values: Mapping[str, Any]) -> Target:
    return next((TARGETS[name] for name, fact in OF_TARGETS.items() if fact in values), ONE_CLASS)


@dataclass(frozen=True)
class Traits:
    """What follows from a method, its encoder and the settings so far. It decides if the next one is read."""

    method: "Method"
    encoder: Encoder | None
    """None when it cannot be found, and the question is only which settings are read."""
    values: dict[str, Any]

    @property
    def sentence(self) -> Sentence | None:
        """Set where texts are read as sentence-transformers reads them."""
        return self.encoder.sentence if self.encoder and self.values.get("pooling") == "sentence" else None

    @property
    def is_paired(self) -> bool:
        return PAIRED in self.values

    @property
    def target(self) -> Target:
        return target_in(self.values)

    @property
    def base(self) -> str:
        """`prototype` or `contrastive`, for those methods and for a head on top of them. Otherwise `none`."""
        return self.values.get("on_top_of", "none") if self.method.stacks else self.method.base

    @property
    def has_prototypes(self) -> bool:
        return self.base != "none"

    @property
    def contrasts(self) -> bool:
        return self.base == "contrastive"

    @property
    def uses_cross_entropy(self) -> bool:
        return self.method.fit != "none" and self.method.base == "none" and not self.method.has_own_loss

    @property
    def learns_prompt(self) -> bool:
        return self.values.get("prompt") in ("soft", "p_tuning")

    @property
    def trains_encoder(self) -> bool:
        """The encoder runs in training, whether or not its own weights change."""
        return self.values.get("train", "head") != "head" or self.learns_prompt

    @property
    def takes_steps(self) -> bool:
        return self.method.fit == "steps" or (self.method.fit == "exact" and self.trains_encoder)

    @property
    def head_learns(self) -> bool:
        return self.method.has_parameters or self.values.get("lm_head", "frozen") != "frozen"

    @property
    def terms(self) -> tuple[str, ...]:
        """The loss terms that the method has here, dropped or not."""
        return (*self.method.terms, "l2") if self.takes_steps else ()

    def keeps(self, term: str) -> bool:
        return term in self.terms and term not in self.values.get("without", ())


@dataclass(frozen=True)
class Condition:
    """A test of the traits, with its wording for the reference."""

    text: str
    holds: Callable[[Traits], bool]


def when(name: str, *values: object) -> Condition:
    """Holds when an earlier setting is read and has one of these values."""
    wording = " or ".join(f"`{str(value).lower() if isinstance(value, bool) else value}`" for value in values)
    return Condition(f"`{name}` is {wording}", lambda now: name in now.values and now.values[name] in values)


def keeps(term: str) -> Condition:
    return Condition(f"`{term}` is not dropped", lambda now: now.keeps(term))


@dataclass(frozen=True)
class Setting:
    """A value that a study can fix, compare or tune. Its type is that of its default."""

    name: str
    default: Any
    help: str = ""
    choices: tuple[str, ...] = ()
    low: float | None = None
    high: float | None = None
    exclusive: bool = False
    """The bounds themselves are refused."""
    when: Condition | None = None
    """It is read only when this holds."""
    unless: tuple[tuple[Condition, Any], ...] = ()
    """Other defaults; the first whose condition holds is taken."""
    parse: Callable[[Any], Any] | None = None
    """Checks a value that is not a plain number, flag or word."""

    def check(self, value: Any) -> Any:
        """The value in its canonical form."""
        if self.parse:
            return self.parse(value)
        if isinstance(self.default, bool):
            if str(value).lower() not in ("true", "false"):
                raise ModelError(f"{self.name} must be true or false, not {value!r}")
            return str(value).lower() == "true"
        if isinstance(self.default, int | float):
            return self._number(value)
        if self.choices and value not in self.choices:
            raise ModelError(f"{self.name} cannot be {value!r}: {suggest(value, self.choices)}")
        if not isinstance(value, str) or not value.strip():
            raise ModelError(f"{self.name} must be text, not {value!r}")
        return value

    @property
    def allowed(self) -> str:
        """The valid values of a number, in words."""
        words = ["a whole number" if isinstance(self.default, int) else "a number"]
        if self.low is not None:
            words.append(f"{'above' if self.exclusive else 'from'} {self.low:g}")
        if self.high is not None:
            words.append(f"{'and below' if self.exclusive else 'up to'} {self.high:g}")
        return " ".join(words)

    def _number(self, value: Any) -> int | float:
        try:
            number = (
                float(value) if isinstance(value, Real | str) and not isinstance(value, bool) else math.nan
            )
        except (ValueError, OverflowError):
            number = math.nan
        low, high = -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high
        inside = low < number < high if self.exclusive else low <= number <= high
        whole = isinstance(self.default, int)
        if not inside or not math.isfinite(number) or (whole and not number.is_integer()):
            raise ModelError(f"{self.name} must be {self.allowed}, not {value!r}")
        # Adding zero turns -0.0 into 0.0, which would otherwise give another trial id.
        return int(number) if whole else number + 0.0


@dataclass(frozen=True)
class Method:
    """What a study needs to know of a method, without importing it."""

    name: str
    head: str
    """`module:Class` of its `Head`, or of the whole model."""
    summary: str
    settings: tuple[Setting, ...] = ()
    terms: tuple[str, ...] = ()
    """Loss terms beside cross-entropy. Each gets a setting `<term>_weight`, and `without` can drop it."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Its own defaults for settings that it shares."""
    cloze: bool = False
    """It scores label words at a mask, with the encoder's masked-language head."""
    centres_scores: bool = False
    """It removes the label words' priors in a way of its own."""
    prefers_mask: bool = False
    """`pooling: auto` reads the mask where the encoder was trained to fill one."""
    epistemic: bool = False
    fit: Literal["steps", "exact", "none"] = "steps"
    """How its head is fitted on frozen features."""
    has_parameters: bool = True
    """False if it adds none to the masked-language head's."""
    base: Literal["none", "prototype", "contrastive"] = "none"
    """Set for the two methods that score by class means."""
    stacks: bool = False
    """It can stand on top of those two."""
    version: int = 1
    """Raised whenever the same settings would give another result."""
    has_own_loss: bool = False
    """Its `losses` gives the term `classification`, in place of the cross-entropy."""
    whole: bool = False
    """It is no head, but a model that fits and predicts from texts, or a function."""
    answers_with: tuple[str, ...] = ("predict_proba",)
    """Which a whole model has of `predict_proba`, for classes, and `predict`, for numbers."""
    is_function: bool = False
    """It finds its own data, and returns its own scores."""
    takes_any: bool = False
    """Whatever a study sets is a setting of its own: it is a function, or takes `**keywords`."""
    asks: frozenset[str] = frozenset()
    """The special keywords that a function or a whole model's `fit` declares, such as `report`."""
    uses_gpu: bool = False
    """A whole model that gets a share of a GPU, where the run has some."""
    writes: tuple[str, ...] = ()
    """The settings of a user's method that name a file or a folder which it writes to."""

    @cached_property
    def own_settings(self) -> tuple[Setting, ...]:
        weights = (
            Setting(f"{term}_weight", 1.0, f"The weight of the `{term}` term.", low=0, when=keeps(term))
            for term in self.terms
        )
        return (*self.settings, *weights)
