"""All that a study can say under `data:`."""

import codecs
import math
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from data_prep.errors import DataError
from data_prep.names import choices, fold
from data_prep.presets import PRESETS
from data_prep.reading import LAYOUT_OPTIONS

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
SEPARATOR_NAMES |= {"newline": "\n", "\\n": "\n"}
NOT_LABELLED = "(not labelled)"
"""Where an empty cell means that no label applies, this marks a row that nobody has judged."""
LABEL_FILES = {"train": "label_file", "validation": "validation_label_file", "test": "test_label_file"}
PATH_FIELDS = ("path", "file", "train", "validation", "test", *LABEL_FILES.values())
TEST_OPTIONS = (
    *("file", "label_file", "split", "text", "pair", "label", "names", "rename", "merge", "drop", "keep"),
    *("encoding", *LAYOUT_OPTIONS, "label_separator", "missing_marks"),
)
"""What an entry under `tests` can say. `split` there picks one of the file's own splits."""
_NOT_WITH: dict[str | None, tuple[str, ...]] = {
    "ordinal": ("several_labels", "label_separator", "unknown", "level"),
    "number": (
        *("several_labels", "label_separator", "unknown", "level"),
        *("order", "keep", "names", "words", "tree", "tree_separator"),
    ),
}
"""The options that each target refuses."""
_VALUES = {"multi": "several_labels: multi", "ordinal": "target: ordinal", "number": "target: number"}


def _one_or_many(value: Any) -> Any:
    return (value,) if isinstance(value, str | int | float) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_one_or_many)]
Location = Annotated[
    str, BeforeValidator(lambda value: str(value) if hasattr(value, "__fspath__") else value)
]
TestEntry = Annotated[
    dict[str, Any], BeforeValidator(lambda value: value if isinstance(value, Mapping) else {"file": value})
]


class DataSpec(BaseModel):
    """Where the rows are, how to read them, and how to turn them into classes and splits."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    preset: str | None = None
    path: Location | None = None
    file: Location | None = None
    train: Location | None = None
    validation: Location | None = None
    test: Location | None = None
    tests: dict[str, TestEntry] = {}
    label_file: Location | None = None
    validation_label_file: Location | None = None
    test_label_file: Location | None = None
    hub: str | None = None
    config: str | None = None
    revision: str | None = None

    encoding: str | None = None
    separator: str | None = Field(None, min_length=1)
    quoting: bool | None = None
    header: bool | None = None
    skip: int | None = Field(None, ge=0)
    surplus: str | None = None
    sheet: str | None = None
    records: str | None = None

    text: Names | None = Field(None, min_length=1)
    pair: Names | None = None
    clean: bool = False
    max_characters: int = Field(50_000, ge=1)

    label: str | tuple[str, ...] | None = None
    """Several columns are one-hot."""
    target: Literal["classes", "ordinal", "number"] | None = None
    """Left out, it is `classes`, unless the labels look like measurements."""
    order: Names = ()
    names: Names | None = None
    rename: dict[str, str] = {}
    merge: dict[str, Names] = {}
    drop: Names = ()
    keep: Names | None = None
    unknown: Names = ()
    keep_case: bool = False
    several_labels: Literal["drop", "first", "keep", "multi"] = "drop"
    label_separator: str | None = Field(None, min_length=1)
    missing_marks: Literal["zero", "drop"] | None = None
    words: dict[str, Names] = {}
    tree: dict[str, Names] | str | None = None
    tree_separator: str | None = Field(None, min_length=1)
    level: Literal["fine", "coarse"] = "fine"

    limit: int | None = Field(None, ge=1)
    split: tuple[float, ...] | None = None
    split_column: str | None = None
    folds: int | None = Field(None, ge=2, le=100)
    group: str | None = None
    seed: int = Field(0, ge=0, lt=2**63)

    _default_folds: int = 1

    @property
    def default_folds(self) -> int:
        """The most folds to make where neither the data nor an option says how to split. One is none."""
        return self._default_folds

    def with_default_folds(self, count: int) -> Self:
        """This is the study's to say, so it is no option under `data:`."""
        copy = self.model_copy()
        copy._default_folds = count
        return copy

    @property
    def says_labels_are_classes(self) -> bool:
        """Whatever they look like."""
        lists = self.several_labels != "drop" or self.label_separator
        classes = self.names or self.merge or self.keep or self.tree_separator
        return bool(self.target or self.preset or classes or lists)

    def local_paths(self) -> dict[str, str]:
        """The fields that name local files or folders, with their paths as typed."""
        paths = {name: getattr(self, name) for name in PATH_FIELDS if getattr(self, name) is not None}
        if self.names is not None and len(self.names) == 1:
            paths["names"] = self.names[0]
        return paths

    def test_paths(self) -> dict[tuple[str, str], str]:
        """The same for the entries under `tests`, by their names and fields."""
        entries = self.tests.items()
        return {(name, key): str(own[key]) for name, own in entries for key in TEST_OPTIONS[:2] if key in own}

    def label_columns(self) -> tuple[str, ...]:
        """The folded names or the numbers that `label` gives."""
        return tuple(map(fold, (self.label,) if isinstance(self.label, str) else self.label or ()))

    def named_columns(self) -> set[str]:
        """The folded names or the numbers of all the columns that an option names."""
        texts = self.pair or self.text or ()
        typed = [*texts, *self.label_columns(), self.group, self.split_column, self.tree]
        return {fold(name) for name in typed if isinstance(name, str) and name}

    def named_labels(self) -> set[str]:
        """The folded labels that an option renames or leaves out."""
        merged = (old for olds in self.merge.values() for old in olds)
        return set(map(fold, [*self.rename, *merged, *self.drop, *self.unknown]))

    @field_validator("label")
    @classmethod
    def _one_or_several(cls, typed: str | tuple[str, ...] | None) -> str | tuple[str, ...] | None:
        if not isinstance(typed, tuple):
            return typed
        if not typed or len(set(map(fold, typed))) < len(typed):
            raise ValueError("name the label column, or each one-hot column once")
        return typed[0] if len(typed) == 1 else typed

    @field_validator("pair")
    @classmethod
    def _two_columns(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names is not None and not len(names) == len(set(map(fold, names))) == 2:
            raise ValueError("name two different columns, as in [premise, hypothesis]")
        return names

    @field_validator("tests")
    @classmethod
    def _test_sets(cls, tests: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        for name, options in tests.items():
            if fold(name) in ("", "test", "validation") or "," in name:
                raise ValueError(f"a further test set cannot be called {name!r}; give it another name")
            for key in options.keys() - TEST_OPTIONS:
                raise ValueError(f"{name} has the unknown key {key!r}. {choices(key, TEST_OPTIONS)}")
            if not isinstance(options.get("file"), str | PathLike):
                raise ValueError(
                    f"{name} needs one file, as in {{{name}: b.csv}} or {{{name}: {{file: b.csv}}}}"
                )
        return tests

    @field_validator(*PATH_FIELDS, "hub")
    @classmethod
    def _known_home(cls, typed: str | None) -> str | None:
        try:
            Path(typed or "").expanduser()
        except RuntimeError:
            raise ValueError(f"{typed} starts in no user's home folder; begin it with ~/ or ./~") from None
        return typed

    @field_validator("preset")
    @classmethod
    def _known_preset(cls, name: str | None) -> str | None:
        if name is not None and name not in PRESETS:
            raise ValueError(f"there is no preset {name!r}. {choices(name, PRESETS)}")
        return name

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        if name is None:
            return None
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"there is no encoding {name!r}; try utf-8, utf-16, cp1250 or cp1252") from None
        return codecs.lookup(name).name

    @field_validator("separator", "label_separator")
    @classmethod
    def _separator_by_name(cls, typed: str | None, info: ValidationInfo) -> str | None:
        mark = typed and SEPARATOR_NAMES.get(typed.lower(), typed)
        if info.field_name == "separator" and set(mark or "") & set('"\r\n'):
            raise ValueError("a separator cannot hold a quote or a line break")
        return mark

    @field_validator("words")
    @classmethod
    def _no_empty_words(cls, words: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        for name, own in words.items():
            if not own or not all(word.strip() for word in own):
                raise ValueError(f"the label words of {name!r} cannot be empty")
        return words

    @field_validator("split")
    @classmethod
    def _shares(cls, shares: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if shares is None:
            return None
        total = sum(shares)
        if len(shares) not in (2, 3) or min(shares[:2]) <= 0 or shares[-1] < 0:
            raise ValueError("give the shares of train, validation and test, such as [0.7, 0.15, 0.15]")
        if not any(math.isclose(total, whole, rel_tol=0.011) for whole in (1, 100)):
            raise ValueError(f"the shares add up to {total:g}, not to 1")
        return tuple(share for share in shares if share)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        sources = [name for name in ("path", "file", "train", "hub") if getattr(self, name) is not None]
        if len(sources) > 1:
            raise ValueError(f"`{sources[0]}` and `{sources[1]}` both say where the rows are; keep one")
        if self.train is None and (self.validation or self.test):
            raise ValueError("`validation` and `test` go with `train`; name the training file as `train`")
        if not sources and self.preset is None:
            raise ValueError("say where the rows are, with `file`, `train`, `path`, `hub` or `preset`")
        for split, option in LABEL_FILES.items():
            texts = getattr(self, split) or (split == "train" and self.file)
            if getattr(self, option) is not None and not texts:
                where = "`file` or `train`" if split == "train" else f"`{split}`"
                raise ValueError(f"`{option}` labels the lines of a file of texts; name that file as {where}")
        if both := set(map(fold, self.unknown)).intersection(map(fold, self.drop)):
            raise ValueError(f"`drop` and `unknown` both name {min(both)!r}; keep one")
        if self.revision and sources not in ([], ["hub"]):
            raise ValueError("`revision` is for data on the hub, and this data is local")
        if self.several_labels == "multi" and self.unknown:
            raise ValueError("`unknown` sets whole rows apart, so it needs one label to a row; use `drop`")
        if self.several_labels == "multi" and isinstance(self.tree, str) and self.preset is None:
            raise ValueError(
                "a column cannot give the coarse classes of several labels; list them under `tree`"
            )
        for option in _NOT_WITH.get(self.target, ()):
            if getattr(self, option) != DataSpec.model_fields[option].default:
                raise ValueError(f"`{option}` does not go with `target: {self.target}`; remove one of them")
        if self.target == "number" and isinstance(self.label, tuple):
            raise ValueError("`target: number` predicts one number, so `label` must name one column")
        if len(set(self.order)) < len(self.order):
            raise ValueError("`order` names a class twice")
        for one, other in (("split", "folds"), ("tree", "tree_separator"), ("text", "pair")):
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise ValueError(f"`{one}` and `{other}` exclude each other; keep one")
        return self


def meant_as_value(key: str) -> str | None:
    """The option and its value, where an unknown key is such a value, as in `multi: true`."""
    return _VALUES.get(re.sub(r"[-_ ]?labels?$", "", key))


def checked(options: Mapping[str, Any]) -> DataSpec:
    """A DataSpec from the options that are not None, with a short message for a wrong one."""
    try:
        return DataSpec(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "extra_forbidden":
            name = str(first["loc"][0])
            meant = meant_as_value(name)
            hint = f"Did you mean `{meant}`?" if meant else choices(name, DataSpec.model_fields)
            raise DataError(f"there is no option {name!r}. {hint}") from None
        where = f"`{first['loc'][0]}`: " if first["loc"] else ""
        raise DataError(where + first["msg"].removeprefix("Value error, ")) from None
