"""A trial, and the id that its content gives it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import models
from models.settings.declaration import READS_VALIDATION
from models.settings.whole import AnyConfig
from search.errors import StudyError
from search.hashing import digest, stream
from search.planning.lengths import Lengths
from search.planning.rows import RowSet, RowSource
from search.store.manifest import Stage
from search.study.settings import ROW_SETTINGS

HALF_PRECISIONS = ("bf16", "fp16", None)
"""The best first. A device that does one natively does those after it."""
USUAL = "usual"
"""For a device that was not asked: a GPU is taken to have bf16, and a CPU no half precision."""


class Hardware(NamedTuple):
    """What ids depend on in the machines: it decides what `auto` means for the two precisions."""

    gpu: bool
    half: str | None
    """The half precision that every device which runs the encoder does natively."""
    fp32_features: bool = False
    """Frozen features stay in full precision whatever `half` is."""

    @classmethod
    def of(cls, gpu: bool, half: str | None) -> "Hardware":
        return cls(gpu, ("bf16" if gpu else None) if half == USUAL else half)

    def emulates(self, precision: str) -> bool:
        return precision in HALF_PRECISIONS[: HALF_PRECISIONS.index(self.half)]


def least_half(halves: Iterable[str | None]) -> str | None:
    return max(halves, key=HALF_PRECISIONS.index)


@dataclass(frozen=True)
class Setup:
    """Every setting of a trial: the model's, and the two that choose its rows."""

    config: AnyConfig
    shots: int | str | None
    """None for a method that reads no labels."""
    validation: int | str | None
    """None for a function."""
    key: str
    """Equal for two setups exactly when they train the same thing."""

    @classmethod
    def of(cls, config: AnyConfig, shots: int | str | None, validation: int | str | None) -> "Setup":
        return cls(config, shots, validation, digest(config.identity, shots, validation))

    @property
    def values(self) -> dict[str, Any]:
        rows = {"shots": self.shots, "validation": self.validation}
        return {**self.config.values, **{name: value for name, value in rows.items() if value is not None}}


def model_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in ROW_SETTINGS}


def chooses_epoch(settings: Mapping[str, Any]) -> bool:
    """That is tuning too: the best of many epochs' scores holds luck."""
    return bool(settings.get("select_epoch") == "best" or settings.get(READS_VALIDATION))


def make_setup(
    settings: Mapping[str, Any], base: Path, hardware: Hardware, lengths: Lengths, keeps_shots: bool
) -> Setup:
    typed = dict(settings)
    if hardware.fp32_features and typed.get("feature_precision") == "auto":
        typed["feature_precision"] = "fp32"
    config = models.resolve(
        typed, base=base, gpu=hardware.gpu, half=hardware.half, tokens=lengths.of_nearly_all
    )
    if config.method.is_function:
        return Setup.of(config, None, None)
    shots = settings.get("shots", "all") if config.uses_labels or keeps_shots else None
    if shots == "all" and config.settings.acquire != "none":
        raise StudyError("`acquire` adds labels to a few shots, but with `shots: all` none are left to add")
    if shots == 0 and config.needs_shots and not config.settings.acquire_labels:
        raise StudyError(
            "with `shots: 0` there is nothing to fit this method to. Use `acquire` to choose some labels, or "
            "method: prototype, which starts from the classes' names unless name_weight is 0. Labels that "
            "are ids need `names` or `words` for that"
        )
    has_partners = shots != 1 or config.settings.name_weight or config.settings.acquire_labels
    if isinstance(config, models.Config) and config.traits.contrasts and not has_partners:
        raise StudyError("contrastive needs two rows of a class, but `shots` is 1 and name_weight is 0")
    validation = settings.get("validation", "shots")
    if validation == "shots" and not (isinstance(shots, int) and shots):
        validation = "full"
    return Setup.of(config, shots, validation)


@dataclass(frozen=True, slots=True)
class Trial:
    """One training. Its id is a hash of all that decides its result."""

    id: str
    stage: Stage
    repeat: int
    seed: int
    setup: Setup
    source: RowSource
    row_sets: Mapping[str, RowSet]
    """By the names in `models.Task.parts`. A tuning trial has no `test`."""

    @property
    def model_seed(self) -> int:
        if self.setup.config.method.whole and (self.stage, self.repeat) == ("final", 0):
            return self.seed  # So that a plain script can repeat it.
        return stream("model", self.stage, self.repeat, self.seed)


def make_trial(
    setup: Setup, source: RowSource, stage: Stage, repeat: int, seed: int, *, ranked: bool = True
) -> Trial:
    """A trial that is not `ranked` against other cells' holds no validation rows out."""
    if setup.validation is None:
        parts = ("train", "validation", "test") if stage == "final" else ("train", "validation")
        row_sets = dict.fromkeys(parts, source.test)  # They are all empty.
        return Trial(digest(setup.key, stage, repeat, seed), stage, repeat, seed, setup, source, row_sets)
    rows_seed = stream("rows", stage, repeat, seed)
    for_tuning, held_out = source.divided(repeat)
    chooses = stage == "tune" or chooses_epoch(setup.config.values)
    validating = for_tuning if ranked and chooses else source
    row_sets = {
        "train": source.train(setup.shots, rows_seed),
        "validation": validating.validation(setup.validation, setup.shots, rows_seed),
    }
    if stage == "final":
        row_sets["test"] = source.test
    if unknown := validating.unknown_validation(setup.validation, setup.shots, rows_seed):
        row_sets["unknown_validation"] = unknown
    if stage == "final" and source.unknown_test:
        row_sets["unknown_test"] = source.unknown_test
    if setup.config.settings.pool_size:
        shots = setup.shots if setup.config.settings.acquire != "none" else None
        row_sets["pool"] = source.pool(setup.config.settings.pool_size, shots, rows_seed)
    if stage == "final":
        row_sets |= source.further
    if stage == "final" and ranked:
        row_sets |= held_out
        if setup.validation != "full":
            row_sets |= source.whole_validation
    rows = {part: row_set.digest for part, row_set in row_sets.items()}
    trial_id = digest(setup.key, source.labels_digest, rows, stage, repeat, seed)
    return Trial(trial_id, stage, repeat, seed, setup, source, row_sets)
