"""The keys of a study file, and the shape of each."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictFloat,
    StrictInt,
    field_validator,
    model_validator,
)

from models.metrics.declared import returned_key

MAX_TRIALS = 1_000_000
MAX_GENERATION = 10_000
MAX_SIZE = 1_000_000
"""Of a built-in setting that counts epochs, units, indices or the like."""
MAX_INTEGER = 10**15
"""Of one where a very large number is a way to say `all`, and of the ends of a range."""
MAX_TIMEOUT = 10**9
"""In seconds. The operating system's timers overflow not far above it."""
MAX_DECIDING_REPEATS = 1000

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}

Number = StrictInt | StrictFloat


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+\.?\d*)\s*([a-z]*)", value.strip())
    if not match or match[2] not in _UNITS:
        raise ValueError("expected seconds, or a number and a unit, as in 90s, 45m, 2h or 1d")
    return float(match[1]) * _UNITS[match[2]]


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _metrics(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


def _metric(value: Any) -> Any:
    """A name with a goal becomes the key of a function's score."""
    if not isinstance(value, dict):
        return value
    name, goal = value.get("name"), value.get("goal")
    if (
        value.keys() - {"name", "goal"}
        or not isinstance(name, str)
        or goal not in (None, "minimize", "maximize")
    ):
        raise ValueError("expected {name: NAME, goal: minimize} or {name: NAME, goal: maximize}")
    if goal and not re.fullmatch("[^:,@]+", name):
        raise ValueError(f"a score's name must be text without : , or @, not {name!r}")
    return returned_key(name, goal == "maximize") if goal else name


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _no_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    return value


def _is_off(value: Any) -> bool:
    return value is False or value == "none"


Count = Annotated[StrictInt, Field(ge=1)]
Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0, allow_inf_nan=False)]
MetricName = Annotated[str, BeforeValidator(_metric)]
Names = Annotated[tuple[MetricName, ...], BeforeValidator(_metrics)]
Text = Annotated[str, BeforeValidator(_text)]


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


@lru_cache(maxsize=16)
def _steps(low: float, step: float, count: int) -> Sequence[float]:
    return tuple(float(f"{low + index * step:.12g}") for index in range(count))


class Dimension(Strict):
    """Of one tuned setting: either `choices`, or a range. A range of two integers holds integers."""

    choices: tuple[Any, ...] | None = Field(None, min_length=1)
    low: Number | None = None
    high: Number | None = None
    log: bool = False
    step: Number | None = None
    when: dict[str, Any] = Field(default_factory=dict)
    """Tuned only where each of these settings has its value, or one of its listed values."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.choices is not None:
            if self.log or (self.low, self.high, self.step) != (None, None, None):
                raise ValueError("give either choices, or low and high")
        elif self.low is None or self.high is None:
            raise ValueError("a range needs both low and high")
        elif self.low >= self.high:
            raise ValueError(f"low ({self.low}) must be below high ({self.high})")
        elif self.log and self.low <= 0:
            raise ValueError("a log range must be above zero")
        elif self.step is not None and (self.log or not 0 < self.step <= self.high - self.low):
            raise ValueError("step must be positive and fit the range, and cannot go with log")
        elif self.is_integer and max(-self.low, self.high) > MAX_INTEGER:
            raise ValueError(f"a range of integers must lie within ±{MAX_INTEGER:,}")
        elif not self.is_integer and self.step and (self.high - self.low) / self.step >= MAX_TRIALS:
            raise ValueError(f"this step makes over {MAX_TRIALS:,} values; leave it out")
        return self

    @property
    def is_integer(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    @property
    def landmarks(self) -> tuple[Any, ...]:
        """The choices, or the range's ends: what to try when checking a study."""
        return self.choices or (self.low, self.high)

    @property
    def size(self) -> int | None:
        """The number of values, or None when they are continuous."""
        if self.choices is not None:
            return len(self.choices)
        assert self.low is not None and self.high is not None
        if self.step is None and not self.is_integer:
            return None
        return int(round((self.high - self.low) / (self.step or 1), 9)) + 1

    def values(self) -> Sequence[Any]:
        """Every value of a dimension that is not continuous."""
        if self.choices is not None:
            return self.choices
        assert self.low is not None and self.size is not None
        if self.is_integer:
            stride = int(self.step or 1)
            return range(int(self.low), int(self.low) + self.size * stride, stride)
        return _steps(self.low, self.step or 1, self.size)

    def holds(self, value: Any) -> bool:
        return self.low <= value <= self.high if self.size is None else value in self.values()

    def applies(self, settings: Mapping[str, Any]) -> bool:
        """Whether `when` holds. A checked dimension has a list of values for each of its conditions."""
        return all(settings.get(name) in allowed for name, allowed in self.when.items())

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


class EarlyStopping(Strict):
    """Asynchronous successive halving: at `grace` × `factor`ᵏ epochs, the best 1/`factor` go on."""

    grace: Count = 1
    factor: Annotated[StrictInt, Field(ge=2)] = 3


class Finalists(Strict):
    """A second stage: the `count` leading candidates run again, on `seeds` further draws of rows."""

    count: Annotated[StrictInt, Field(ge=2)] = 2
    seeds: Count = 2


class DecideSpec(Strict):
    """Repeats are added until each comparison is better, worse or within `margin`, or has had `most`."""

    margin: Annotated[float, BeforeValidator(_no_switch), Field(gt=0, allow_inf_nan=False)]
    most: Annotated[StrictInt, Field(ge=2, le=MAX_DECIDING_REPEATS)] = 40


class SearchSpec(Strict):
    """How each cell is tuned, and the limits of a run."""

    sampler: Literal["tpe", "random", "grid", "qmc", "cmaes", "gp", "nsga2"] = "tpe"
    trials: Count | None = None
    """For each cell. Left out, it is 12, or the whole grid."""
    generation: Annotated[Count, Field(le=MAX_GENERATION)] = 4
    seed: Annotated[StrictInt, Field(ge=0)] = 0
    seeds: Count = 1
    repeats: Count = 1
    finalists: Finalists | None = None
    tune_on: MetricName | None = None
    """The score that picks each cell's settings, in place of the study's metric."""
    share: dict[str, Any] = {}
    """Axes along which cells share a tuning, each with the value that is tuned (None: the first)."""
    early_stopping: EarlyStopping | None = None
    time: Duration | None = None
    gpu_hours: Annotated[float, Field(gt=0)] | None = None
    timeout: Annotated[Duration, Field(le=MAX_TIMEOUT)] | None = None
    checkpoint_every: Duration = 120.0

    @field_validator("sampler", mode="before")
    @classmethod
    def _as_people_spell_it(cls, value: Any) -> Any:
        spelt = re.sub("[-_]", "", value.lower()) if isinstance(value, str) else value
        return "nsga2" if spelt == "nsgaii" else spelt

    @field_validator("share", mode="before")
    @classmethod
    def _axes_alone(cls, value: Any) -> Any:
        value = _listed(value)
        return dict.fromkeys(map(str, value)) if isinstance(value, list) else value

    @field_validator("early_stopping", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        if value is True or value == "asha":
            return {}
        if _is_off(value):
            return None
        if isinstance(value, str):
            raise ValueError("expected asha, none, or a mapping with grace and factor")
        return value

    @field_validator("finalists", mode="before")
    @classmethod
    def _count_alone(cls, value: Any) -> Any:
        return None if _is_off(value) else {"count": value} if type(value) is int else value

    def objectives(self, metrics: Sequence[str]) -> list[str]:
        """What the sampler is told. Only NSGA-II weighs several metrics."""
        return [self.tune_on] if self.tune_on else list(metrics if self.sampler == "nsga2" else metrics[:1])


class StudySpec(Strict):
    """The top level. What stands under `data` and among the settings is checked by those who read it."""

    name: Text | None = None
    description: Text | None = None
    paper: Text | None = None
    """The published table that the study reruns."""
    data: dict[str, Any] | None = None
    datasets: dict[str, dict[str, Any]] = {}
    fixed: dict[str, Any] = {}
    compare: dict[str, list[Any]] = {}
    variants: dict[str, dict[str, Any]] = {}
    tune: dict[str, Any] = {}
    search: SearchSpec = SearchSpec()
    seeds: tuple[Annotated[StrictInt, Field(ge=0, lt=2**63)], ...] = Field((0, 1, 2, 3, 4), min_length=1)
    metric: Names = Field(("weighted_f1",), min_length=1)
    report: Names = ()
    baseline: dict[str, Any] = {}
    decide: DecideSpec | None = None
    keep_models: bool = True

    @field_validator("decide", mode="before")
    @classmethod
    def _with_a_margin(cls, value: Any) -> Any:
        if value is None or _is_off(value):
            return None
        if not isinstance(value, dict) or not value.keys() - {"most"}:
            raise ValueError(
                "it needs a margin, the smallest difference that matters, as in {margin: 0.01, most: 40}"
            )
        return value

    @field_validator("fixed", "compare", "tune", "search", "baseline", "variants", "datasets", mode="before")
    @classmethod
    def _left_empty(cls, value: Any) -> Any:
        return {} if value is None else value

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_or_list(cls, value: Any) -> Any:
        if type(value) is int:
            if not 1 <= value <= MAX_TRIALS:
                raise ValueError(
                    f"expected 1 to {MAX_TRIALS:,} seeds, which is the limit on a study's trials"
                )
            return range(value)
        if not isinstance(value, list | tuple):
            raise ValueError("expected a count or a list of seeds")
        return value

    @field_validator("seeds", "metric")
    @classmethod
    def _each_once(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(set(values)) < len(values):
            raise ValueError("a value is repeated")
        return values
