"""The hub's token, which a study may need on the cluster as it does on this machine."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from search.planning.design import Design

VARIABLE = "HF_TOKEN"


def local_token() -> str | None:
    """From the variable, or from `hf auth login`."""
    from huggingface_hub import get_token

    return get_token()


def needing_token(design: Design) -> list[str]:
    """The study's encoders and data sets that the hub gives only to someone who has logged in."""
    from huggingface_hub import auth_check
    from huggingface_hub.errors import RepositoryNotFoundError

    found = []
    for name, kind in dict.fromkeys(_on_the_hub(design)) if local_token() else ():
        with suppress(Exception):  # A hub that cannot be reached tells nothing.
            try:
                auth_check(name, repo_type=kind, token=False)
            except RepositoryNotFoundError:  # Gated ones too.
                found.append(name)
    return sorted(found)


def _on_the_hub(design: Design) -> Iterator[tuple[str, str]]:
    yield from ((encoder.name, "model") for encoder in design.encoders if encoder.folder is None)
    for spec in design.study.data_specs.values():
        if (name := spec.hub) and not (design.study.base / Path(name).expanduser()).is_dir():
            yield name, "dataset"
