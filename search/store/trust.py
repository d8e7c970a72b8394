"""Whether code that results hold may run. They may be anybody's, so neither they nor a path can vouch for it.

What vouches is that this user has run that very source: an empty file, named by its hash, in their home.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cluster.storage import Folder
from models.metrics.own import OwnMetric
from models.settings.whole import AnyConfig
from models.user_code.source import Source
from search.errors import StudyError
from search.store import schema
from search.store.manifest import Manifest

_REMEDY = "pass --trust-code (in Python, trust_code=True)"


def _marks() -> Folder:
    """Not in the cache, which users clear, and share with others."""
    return Folder(Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "episweep", "code-that-ran"))


def trust_code_of(planned: Manifest) -> None:
    """For a study that the user runs or submits, never for a manifest that was read."""
    for source in [*planned.sources.values(), *(own.source for own in planned.own_metrics.values())]:
        with suppress(OSError):  # With a home that cannot be written to, `export` asks.
            _marks().write(Source(**source).digest, b"")


def check_may_run(config: AnyConfig, metrics: Sequence[OwnMetric], results: Folder) -> None:
    for encoder in (encoder for encoder in config.encoders if encoder.remote_code):
        raise StudyError(
            f"this export runs the Python code that comes with the encoder {encoder.name!r}; "
            f"read it, then {_REMEDY}"
        )
    # Not `config.settings`, which imports the method to learn what it declares.
    code = [("method", config.values["method"], config.source, "sources")]
    code += [("metric", metric.name, metric.source, "own_metrics") for metric in metrics]
    for kind, name, source, key in code:
        if source and not _marks().exists(source.digest):
            raise StudyError(
                f"this export runs the {kind} {name!r} as these results hold it, and there is no record "
                f"that you have run or submitted that code from this account. Read it under `{key}` in "
                f"{results.path(schema.MANIFEST)}, then {_REMEDY}"
            )
