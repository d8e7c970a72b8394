"""The manifest: what the current study is, which trial ids make it up, and under which libraries they ran."""

import json
import platform
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import metadata
from typing import Any, Literal, NamedTuple

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from cluster.storage import Folder
from data_prep.reading import Reading
from models.metrics.declared import stored_as
from models.targets import TARGETS, Target
from models.types import Labels
from search.errors import DamagedFileError
from search.store import schema

Stage = Literal["tune", "final"]

_LABEL_KEYS = {
    "classes": "names",
    "coarse_classes": "coarse_names",
    "coarse_of": "coarse_of",
    "words": "words",
    "coarse_words": "coarse_words",
}
"""The fields of `Labels`, by the keys that they have in the file, among a data set's others."""

_LIBRARIES = ("episweep", "torch", "transformers", "geoopt", "ray", "optuna", "numpy")


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class TestInfo(_Frozen):
    """A further test set."""

    part: str
    """`test:` and a hash of its rows. Records and predictions know it by that."""
    rows: int


class OwnMetricInfo(_Frozen):
    name: str
    """As the study has it."""
    source: dict[str, Any]


class DatasetInfo(_Frozen):
    """A data set of the study. Counts are those of the first fold, when there are folds."""

    labels: Labels
    clean: bool = False
    """Whether its texts were cleaned, as new ones then must be."""
    reading: Reading | None = None
    """The columns and options that its rows were read with."""
    rows: dict[str, int]
    """By split: `train`, `validation`, and `test` when there is one. Rows of unknown classes are apart."""
    fingerprint: str
    scored_on: Literal["test", "validation"]
    """With no test split, the `test` scores of final trials are those of the whole validation split."""
    folds: int = 1
    """With several, repeat r is scored on the test rows of fold `r % folds`."""
    notes: list[str] = []
    tests: dict[str, TestInfo] = {}

    @model_validator(mode="before")
    @classmethod
    def _gather_labels(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "classes" not in fields:
            return fields
        return fields | {"labels": {name: fields.get(key, ()) for key, name in _LABEL_KEYS.items()}}

    @model_serializer(mode="wrap")
    def _spread_labels(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields: dict[str, Any] = serialize(self)
        labels = fields.pop("labels")
        return {key: labels[name] for key, name in _LABEL_KEYS.items()} | fields

    @property
    def has_rows(self) -> bool:
        """A function finds its own, of which the results know nothing."""
        return any(self.rows.values())

    @property
    def target(self) -> Target:
        return TARGETS[(self.reading or Reading()).target].of_classes(self.labels.names)


class CellInfo(_Frozen):
    """One combination of the compared values."""

    dataset: str
    axes: dict[str, Any]
    """A value for each axis of the study; None where the cell does not read that axis."""
    also: dict[str, list[Any]] = {}
    """Other values of an axis that come to this same cell, as `without: [metric]` does to `[]` for TARA."""
    settings: dict[str, Any]
    """The settings that it reads and does not tune, defaults included."""
    space: dict[str, dict[str, Any]] = {}
    """Each tuned setting: `choices`, or `low`, `high`, `log` and `step`; and perhaps `when`."""
    tuned_by: int | None = None
    """The position of the cell whose tuning this one shares."""
    tuning_trials: int = 0
    """The tuning trials planned for each repeat."""
    reruns: int = 0
    """The further ones that `search.finalists` adds to each repeat."""
    repeats: int | None = None
    """Under `decide`, how many have been asked of it so far. Otherwise it has the study's."""
    limits: list[str] = []
    """Sentences that whoever reads its scores must see too, its data set's among them."""
    length_limit: int | None = None
    """Where `max_length` is `auto`: the most that it could have come to with this encoder."""


class Decide(_Frozen):
    """The study's `decide`."""

    margin: float
    most: int
    fewest: int = 1
    """`search.repeats`."""


class Slot(NamedTuple):
    """A place in the study and the trial that fills it. One trial may fill several places."""

    trial_id: str
    cell: int
    """A position in `Manifest.cells`."""
    repeat: int
    stage: Stage
    number: int
    """The tuning trial's number, from 0. For a final trial the winner's, or -1 with no tuning."""
    seed: int
    rating: float | None = None
    """What its tuning chose by, for a candidate that was in the running when that ended."""


class Manifest(_Frozen):
    """Tuning slots are added as Optuna proposes them, final slots when a cell's winner is known."""

    format: int
    edition: int = 1
    """Of the code that planned it. The trials of an earlier one open, but do not count for a new run."""
    name: str
    state: Literal["running", "done", "stopped"]
    reason: str = ""
    """Why it stopped, or why its tuning was cut short."""
    digest: str = ""
    """A hash of all that decides the slots."""
    study: dict[str, Any]
    """The study file's content, with `--set` applied."""
    base: str
    """The folder that the study's paths are relative to."""
    metrics: list[str]
    """The objectives. The first picks each cell's winner and heads the table."""
    report: list[str] = []
    """Further metrics that tables show by default."""
    axes: dict[str, list[Any]]
    """Each axis and its values, in the study's order; `dataset` and `variant` are axes too."""
    baseline: dict[str, Any] = {}
    """Values of some axes. A cell's baseline has these, and the cell's own on the others that it reads."""
    datasets: dict[str, DatasetInfo]
    cells: list[CellInfo]
    seeds: list[int]
    repeats: int = 1
    """Each repeat tunes afresh and has its own draw of every seed. Trials pair on (repeat, seed)."""
    decide: Decide | None = None
    """With it, cells differ in their repeats, and `repeats` is the most that any has."""
    tuning_seeds: int | None = None
    """With finalists: a tuning slot whose seed is this or higher is a finalist's rerun."""
    tuned_on: str | None = None
    """The score that picked each cell's settings, where it is not the first metric."""
    versions: dict[str, str] = {}
    """Of episweep, Python and the main libraries, and the revision of each encoder."""
    earlier_versions: dict[str, str] | None = None
    """The libraries under which the records with no `versions` were made. None if `versions` has them."""
    folder_encoders: list[str] = []
    """The encoders that are local folders."""
    named_paths: dict[str, str] = {}
    """The hash of each file or folder that a setting of the user's methods names. Empty for a huge folder."""
    sources: dict[str, dict[str, Any]] = {}
    """The source of each of the user's own methods, so that a model can be exported after it has changed."""
    whole_models: list[str] = []
    """The methods that are no heads."""
    own_metrics: dict[str, OwnMetricInfo] = {}
    """The user's metrics, by the keys that `metrics`, `report` and the records know them by."""
    slots: list[Slot] = []

    @property
    def hashed_paths(self) -> dict[str, str]:
        return {name: revision for name, revision in self.named_paths.items() if revision}

    @property
    def has_data(self) -> bool:
        """Otherwise its methods are functions."""
        return any(data.has_rows for data in self.datasets.values())

    @property
    def named_metrics(self) -> list[str]:
        return list(dict.fromkeys([*self.metrics, *self.report, *filter(None, [self.tuned_on])]))

    @property
    def metric_names(self) -> dict[str, str]:
        """The name in the study of each metric that has another key."""
        keys = [*self.own_metrics, *self.named_metrics]
        return {key: self.typed(key) for key in keys if self.typed(key) != key}

    def typed(self, metric: str) -> str:
        """A metric's name in the study."""
        return self.own_metrics[metric].name if metric in self.own_metrics else stored_as(metric)

    def repeats_of(self, cell: CellInfo) -> int:
        return self.repeats if cell.repeats is None else cell.repeats


def read_manifest(folder: Folder) -> Manifest | None:
    content = folder.read(schema.MANIFEST)
    return None if content is None else parse_manifest(content, folder.path(schema.MANIFEST))


def parse_manifest(content: bytes, name: str) -> Manifest:
    try:
        fields = json.loads(content)
        schema.check_format(fields["format"], name)
        return Manifest.model_validate(fields)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, ValidationError) as error:
        raise DamagedFileError(
            f"{name} is not a manifest of episweep's, or is damaged. "
            "`episweep run` makes a damaged one again from the study file, and keeps the trials"
        ) from error


def write_manifest(folder: Folder, manifest: Manifest) -> None:
    folder.write(schema.MANIFEST, manifest.model_dump_json().encode())


def installed_versions() -> dict[str, str]:
    """A run in one process needs no Ray, and a checkout need not be installed."""
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions


def earlier_versions(manifest: Manifest) -> dict[str, str]:
    """Those of the records that name none. The first release noted them in the manifest alone."""
    if manifest.earlier_versions is not None:
        return manifest.earlier_versions
    return {name: version for name, version in manifest.versions.items() if name in ("python", *_LIBRARIES)}


def carried_over(manifest: Manifest, previous: Manifest | None) -> Manifest:
    """The manifest to write in place of `previous`, still knowing the versions behind the older records."""
    return manifest.model_copy(update={"earlier_versions": earlier_versions(previous) if previous else {}})


def joined_versions(each: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Every version of each library, as in `2.12.0, 2.13.0`."""
    found: dict[str, set[str]] = {}
    for versions in each:
        for name, version in versions.items():
            found.setdefault(name, set()).update(version.split(", "))
    return {name: ", ".join(sorted(versions)) for name, versions in found.items()}
