"""`fetch`: download all that a study needs, so that it can then run with no network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from search.planning.design import Design
from search.study import Study, load_study


@dataclass(frozen=True)
class Fetched:
    encoders: Mapping[str, Path]
    """Each one's folder, by its name."""
    datasets: Sequence[str]
    """Their names in the study. Each has been read whole."""


def fetch(study: str | Path | Mapping[str, Any] | Study, *, overrides: Sequence[str] = ()) -> Fetched:
    """The files go into the hub's cache, which `HF_HOME` places."""
    design = Design.of(load_study(study, overrides))
    encoders = {each.name: each.locate() for each in sorted(design.encoders, key=lambda each: each.name)}
    return Fetched(encoders, list(design.study.data_specs))
