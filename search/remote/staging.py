"""A study and the files that it names, gathered into a bundle."""

import posixpath
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cluster.bundle import Bundle
from models.encoders.files import encoder_files
from models.settings.declaration import PRETRAINED
from models.settings.paths import NamedPath, with_texts
from models.user_code.interactive import MAIN
from models.user_code.source import read_source
from search.study import Study
from search.study.document import as_yaml

_STUDY_FILE = "submitted-study.yaml"
_NO_SETTINGS = ("name", "description", "paper", "data", "datasets", "seeds")
_CODE = ("method", "metric", "report", "tune_on", "select_metric")


def stage(study: Study, paths: Iterable[NamedPath] = ()) -> tuple[Bundle, str]:
    """The bundle, and the path of the study file in it. `paths` are those of the study's design."""
    bundle = Bundle(study.base)
    sent = {path.name: _send_path(path, bundle, study.base) for path in paths if path.revision}

    def send(settings: Any, key: str | None) -> Any:
        return _send_settings(with_texts(settings, sent), key, bundle, study.base)

    content = {key: value if key in _NO_SETTINGS else send(value, key) for key, value in study.raw.items()}
    content["name"] = study.name
    for name, spec in study.data_specs.items():
        places: dict[str, Any] = {
            field: bundle.add_matches(typed) for field, typed in spec.local_paths().items()
        }
        if (hub := spec.hub) and (study.base / Path(hub).expanduser()).is_dir():
            places["hub"] = bundle.add_path(hub)
        tests = {test: dict(options) for test, options in spec.tests.items()}
        for (test, field), typed in spec.test_paths().items():
            tests[test][field] = bundle.add_path(typed)
        places |= {"tests": tests} if tests else {}
        if content.get("data") is not None:
            content["data"] = {**content["data"], **places}
            continue
        described = {**content["datasets"][name], **places}
        if "fixed" in described:
            described["fixed"] = send(described["fixed"], None)
        content["datasets"] = {**content["datasets"], name: described}
    bundle.add(_STUDY_FILE, as_yaml(content).encode())
    return bundle, f"{bundle.base}/{_STUDY_FILE}"


def _send_settings(value: Any, setting: str | None, bundle: Bundle, base: Path) -> Any:
    """The value, with each local encoder and user's code in it added to the bundle, and renamed to suit."""
    if isinstance(value, Mapping):
        return {
            key: _send_settings(item, setting if key == "choices" else key, bundle, base)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_send_settings(item, setting, bundle, base) for item in value]
    if (
        isinstance(value, str)
        and setting in PRETRAINED
        and (folder := base / Path(value).expanduser()).is_dir()
    ):
        return bundle.add_path(value, encoder_files(folder))
    if isinstance(value, str) and setting in _CODE and ":" in value:
        return _send_method(value, bundle, base)
    return value


def _send_path(path: NamedPath, bundle: Bundle, base: Path) -> str:
    typed = base / Path(path.name).expanduser()
    return bundle.add_path(path.name, (typed / file.relative_to(path.folder) for file in path.members()))


def _send_method(name: str, bundle: Bundle, base: Path) -> str:
    """A package goes beside the study, where it is looked for first, even if it is installed here."""
    source = read_source(name, base)
    target, files, folder = name.rpartition(":")[0], dict(source.files), "."
    if target == MAIN:
        target = f"./episweep_{source.digest[:8]}/{source.attribute}.py"
        bundle.add(target, files.pop(f"{source.module}.py").encode())
        folder = posixpath.dirname(target)
    elif target.endswith(".py"):
        target = bundle.add_path(target)
        folder = posixpath.dirname(target) or "."
        del files[f"{source.module}.py"]
    for file, text in files.items():
        bundle.add(f"{folder}/{file}", text.encode())
    return f"{target}:{source.attribute}"
