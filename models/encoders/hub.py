"""An encoder's files in the model hub's cache. Imports without torch."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from models.encoders import files
from models.errors import ModelError

_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]


def cached_snapshot(name: str, revision: str | None) -> Path | None:
    """The cache's folder for this model if it has a configuration and a tokenizer. No network."""
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:
        return None
    if isinstance(config, str) and files.has_tokenizer(Path(config).parent):
        return Path(config).parent
    return None


def listing(name: str, commit: str) -> set[str] | None:
    """The names of all the files that the hub has for this commit, if the cache knows them. No network."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        return {file.path for file in get_cached_repo_tree(name, revision=commit)}
    except CachedRepoTreeNotFoundError:
        return None


def snapshot(name: str, revision: str | None, *, code: bool = False) -> Path:
    """The folder of the model's files but its weights.

    A cached commit is kept, and completed: another program may have fetched only the files that it reads.
    """
    patterns = [*files.SMALL, files.CHAT_TEMPLATE] + ["*.py"] * code
    cached = cached_snapshot(name, revision)
    if cached is None:
        return _download(name, revision, patterns)
    with suppress(ModelError):
        _download(name, cached.name, patterns, is_cached=listing(name, cached.name) is not None)
    return cached


def fetch_weights(name: str, folder: Path, modules: Iterable[str] = ()) -> None:
    """Adds to a snapshot the weights of the transformer and of these modules: pickles only if need be."""
    for prefix in ("", *(f"{module}/" for module in modules)):
        for patterns in (files.SAFETENSORS, files.PICKLES):
            if not files.has_all_weights(folder / prefix):
                _download(name, folder.name, [prefix + pattern for pattern in patterns])


def tensor_names(name: str, folder: Path) -> list[str]:
    """The names of a snapshot's tensors, without downloading safetensors."""
    from huggingface_hub import get_safetensors_metadata

    if not files.has_all_weights(folder):
        # Pickles have no header, and some mirrors serve no byte ranges. The whole file is needed soon anyway.
        with suppress(Exception):
            return list(get_safetensors_metadata(name, revision=folder.name).weight_map)
        fetch_weights(name, folder)
    return files.all_tensor_names(folder)


def _download(name: str, revision: str | None, patterns: list[str], is_cached: bool = False) -> Path:
    """With `is_cached`, the hub is asked only if some of the files are missing."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import IncompleteSnapshotError

    def download(offline: bool) -> Path:
        wanted: dict[str, Any] = {"allow_patterns": patterns, "ignore_patterns": _OTHER_RUNTIMES}
        return Path(snapshot_download(name, revision=revision, local_files_only=offline, **wanted))

    try:
        if is_cached:
            with suppress(IncompleteSnapshotError):
                return download(offline=True)
        return download(offline=False)
    # The hub's client raises its own errors, its HTTP library's and the file system's.
    except Exception as error:
        pinned = f"{name}@{revision}" if revision else name
        raise ModelError(
            f"encoder {pinned!r} is not a folder, and the model hub did not give it: {_cause(error)}"
        ) from error


def _cause(error: BaseException) -> str:
    """The client's first line has only the status, which is 401 for gated and misspelt models alike."""
    from huggingface_hub import errors

    # It reports some refusals as a lost connection.
    refusal = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
    if not isinstance(refusal, errors.HfHubHTTPError):
        return (str(error).strip() or type(error).__name__).splitlines()[0]
    status = refusal.response.status_code
    said = f"the hub says {status}, {refusal.server_message or refusal.response.reason_phrase!r}"
    if isinstance(refusal, errors.GatedRepoError):
        return f"the model is gated ({said}). Ask for access on its page, and run `hf auth login`"
    if isinstance(refusal, errors.RepositoryNotFoundError) or (status == 401 and "credentials" not in said):
        return f"no such model was found ({said}). Check the spelling; if it is private, run `hf auth login`"
    if isinstance(refusal, errors.RevisionNotFoundError):
        return f"the model has no such revision ({said})"
    return said + ". Run `hf auth login` with a token that may read it" * (status in (401, 403))
