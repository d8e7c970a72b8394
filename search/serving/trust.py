"""Whether the code that results name may run. The results may be anybody's, and so may every path in them."""

import os
from collections.abc import Sequence
from pathlib import Path

from models.errors import ModelError
from models.metrics.own import OwnMetric
from models.settings.whole import AnyConfig
from models.user_code.interactive import MAIN
from models.user_code.source import Source, read_source
from search.errors import StudyError
from search.store.results import Results

_REMEDY = "pass --trust-code (in Python, trust_code=True)"


def check_may_run(
    config: AnyConfig, metrics: Sequence[OwnMetric], results: Results, base: Path | None
) -> None:
    """Refuses to run any code but what the user's own study holds too. `base` is the user's word."""
    for encoder in (encoder for encoder in config.encoders if encoder.remote_code):
        raise StudyError(
            f"this export runs the Python code that comes with the encoder {encoder.name!r}; "
            f"read it, then {_REMEDY}"
        )
    # Not `config.settings`, which imports the method to learn what it declares.
    code = [("method", config.values["method"], config.source, "sources")]
    code += [("metric", metric.name, metric.source, "own_metrics") for metric in metrics]
    folder = base.resolve() if base else _study_folder(results)
    for kind, name, source, key in code:
        if source is None or _is_defined_here(name, source):
            continue
        if folder is None or not _holds(folder, name, source, results):
            raise StudyError(
                f"this export runs the {kind} {name!r} as these results hold it, and the same source does "
                "not lie beside your study. Name your study's folder with --base, or read the code under "
                f"`{key}` in {results.folder.path('manifest.json')}, then {_REMEDY}"
            )


def _is_defined_here(name: str, source: Source) -> bool:
    """Whether this notebook or script defines the very same code."""
    try:
        return name.startswith(f"{MAIN}:") and read_source(name, Path.cwd()) == source
    except ModelError:
        return False


def _study_folder(results: Results) -> Path | None:
    """A path that is relative or passes through a link could point at whatever came with the results."""
    folder = Path(results.manifest.base)
    if not folder.is_absolute() or not folder.is_dir() or folder.resolve() != folder:
        return None
    return folder if folder == Path.cwd() or any(folder.glob("*.y*ml")) else None


def _holds(folder: Path, name: str, source: Source, results: Results) -> bool:
    target = name.rpartition(":")[0]
    stem = target.partition(".")[0]
    places = [folder / target] if target.endswith(".py") else [folder / f"{stem}.py", folder / stem]
    path = next((place.resolve() for place in places if place.exists()), None)
    if path is None or not path.is_relative_to(folder) or path.stat().st_uid != os.getuid():
        return False
    if results.folder.is_local and path.is_relative_to(_came_with(Path(results.folder.root), folder)):
        return False
    try:
        return read_source(name, folder) == source
    except ModelError:
        return False


def _came_with(out: Path, folder: Path) -> Path:
    """The folder that may have been pulled or unpacked with the results, and is as foreign as they are."""
    return folder.joinpath(*out.relative_to(folder).parts[:1]) if out.is_relative_to(folder) else out
