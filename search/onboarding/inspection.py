"""`episweep data`, from Python."""

import os
from pathlib import Path
from typing import Any

from data_prep.errors import DataError
from data_prep.in_memory import Frame, on_disk
from data_prep.presets import PRESETS
from data_prep.spec import PATH_FIELDS, DataSpec, checked
from data_prep.summary import Summary, summarise

_STUDY_SUFFIXES = (".yaml", ".yml")


def data(source: str | Path | Frame | None = None, *, dataset: str | None = None, **options: Any) -> Summary:
    """What a file, folder, preset, DataFrame or study holds. `options` are those under a study's `data:`.

    `dataset` picks one of a study's several data sets.
    """
    with on_disk(source) as path, on_disk(options) as typed:
        return _summary(path, dataset, typed)


def _summary(source: str | Path | None, dataset: str | None, options: dict[str, Any]) -> Summary:
    if not isinstance(source, str | os.PathLike | None):
        raise DataError(f"expected a path, a preset, a DataFrame or a Dataset, not a {type(source).__name__}")
    if source is not None and Path(source).suffix.lower() in _STUDY_SUFFIXES:
        return summarise(*_of_study(Path(source), dataset, options))
    if dataset is not None:
        raise DataError(f"`dataset` picks one of a study's data sets, but {source} is no study file")
    return summarise(describe(source, options))


def describe(source: str | Path | None, options: dict[str, Any]) -> DataSpec:
    """The spec of a file, a folder or a preset's name."""
    if source is None:
        return checked(options)
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (`checked` refuses an unknown home)
    if isinstance(source, str) and source in PRESETS and (options.get("path") or not path.exists()):
        field = "preset"
    elif options.get("validation") or options.get("test"):
        field = "train"
    else:
        field = "path" if path.is_dir() else "file"
    if options.get(field) is not None:
        raise DataError(f"both {source} and `{field}` say where the rows are; keep one")
    return checked({**options, field: str(source)})


def _of_study(path: Path, dataset: str | None, options: dict[str, Any]) -> tuple[DataSpec, Path]:
    from search.study import load_study

    study = load_study(path)
    if not study.has_data:
        raise DataError(f"{path} has no data to show: its method is a function, which finds its own")
    if dataset is None and len(study.datasets) == 1:
        dataset = next(iter(study.datasets))
    if dataset is None or dataset not in study.datasets:
        raise DataError(f"set `dataset` to one of the data sets of {path}: {', '.join(study.datasets)}")
    # A path among the options is the caller's, so it is not relative to the study.
    paths = {name: Path(options[name]).expanduser().absolute() for name in PATH_FIELDS if options.get(name)}
    own = study.data_specs[dataset]
    spec = checked(own.model_dump(exclude_unset=True) | options | paths)
    return spec.with_default_folds(own.default_folds), study.base
